//! The commands that change booleans and strings.

use tessera_protocol::Reply;

use super::targets::{Target, Targets};
use super::{NO_KEY, NOT_A_STRING, open, operand, path};
use crate::types::json::{Editable, Json, View, Work};
use crate::{Args, CommandError, CommandResult, Db};

/// JSON.TOGGLE key path
pub(super) fn toggle(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let mut document = open(db, args.key()?)?.ok_or(NO_KEY)?;
    let (path, root) = (path(args.arg()?, work)?, document.root_for(work));
    let is_bool = |value: Json| matches!(value.view(), View::Bool(_)).then_some(false);
    let mut targets = Targets::find(root, &path, work, is_bool)?.or_if_legacy(
        CommandError::Message("ERR Path does not exist or not a bool"),
    )?;
    for Target { trail, data, .. } in &mut targets.list {
        *data = matches!(document.root().at(trail).view(), View::Bool(false));
        document.set_bool(trail, *data);
    }
    targets.reply(reply, |reply, value| match path.is_legacy() {
        true => reply.bulk(if *value { "true" } else { "false" }),
        false => reply.integer((*value).into()),
    });
    document.end(!targets.is_empty(), "json.toggle");
    Ok(())
}

/// JSON.STRAPPEND key [path] value
pub(super) fn strappend(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    work: &mut Work,
) -> CommandResult {
    let allowance = &mut db.allowance();
    let mut document = open(db, args.key()?)?.ok_or(NO_KEY)?;
    let path = path(if args.len() > 1 { args.arg()? } else { b"." }, work)?;
    let root = document.root_for(work);
    let mut targets = Targets::find(root, &path, work, |value| value.string().map(<[u8]>::len))?
        .or_if_legacy(CommandError::Message(
            "ERR Path does not exist or not a string",
        ))?;
    if !targets.is_empty() {
        let suffix = operand(args.arg()?)?;
        let suffix = suffix.root().string().ok_or(NOT_A_STRING)?;
        targets.check_growth(root, suffix.len(), work, allowance)?;
        for Target { trail, data, .. } in &mut targets.list {
            *data = document.append_text(trail, suffix);
        }
    }
    targets.reply(reply, |reply, len| reply.count(*len));
    document.end(!targets.is_empty(), "json.strappend");
    Ok(())
}
