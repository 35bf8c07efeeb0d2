//! INFO.

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandResult, Db, Detail, Flags as F, Rules};

use super::{Action, Call};
use crate::report::info::Report;

pub(super) static COMMANDS: &[Command<Action>] =
    &[Command::new("info", -1, Action::Sequenced(info))
        .flags(&[F::LOADING, F::STALE])
        .surveys(detail)
        .categories(&["dangerous"])
        .tips(&[
            "nondeterministic_output",
            "request_policy:all_shards",
            "response_policy:special",
        ])
        .rule(Rules::SHOWS_NO_DATA)
        .doc(
            "[section [section ...]]",
            "Reports the server's state and counters.",
        )];

/// The sections that INFO leaves out by default.
const LONG_SECTIONS: [&str; 5] = [
    "Commandstats",
    "Latencystats",
    "Shards",
    "Scripts",
    "Search",
];

fn is_wanted(title: &str, args: Args) -> bool {
    let is_named = |name: &str| { args }.any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let wants_default = args.is_empty() || is_named("default");
    [title, "all", "everything"].into_iter().any(is_named)
        || (title == "Search" && is_named("modules"))
        || (wants_default && !LONG_SECTIONS.contains(&title))
}

fn detail(args: Args) -> Detail {
    let mut detail = Detail::empty();
    detail.set(Detail::SIZES, is_wanted("Keysizes", args));
    detail.set(Detail::STATS, is_wanted("Stats", args));
    detail.set(Detail::WAITERS, is_wanted("Clients", args));
    detail.set(Detail::INDEXES, is_wanted("Search", args));
    detail
}

/// INFO [section ...]
fn info(call: &mut Call, db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let readings = call.session.survey.readings(db, detail(args));
    let is_behind = call.server.replication.is_offset_behind(db);
    let shards = Vec::from_iter(&readings);
    let report = Report::new(call.server, call.config, call.micros, &shards);
    let text = report.sections(|title| is_wanted(title, args));
    match is_behind {
        true => reply_with_offset(call, db, text, reply),
        false => reply.verbatim(text),
    }
    Ok(())
}

/// Holds a report back until the stream has the writes before it, and gives it that offset. A client
/// compares a replica's with it, to know that its own writes are there.
fn reply_with_offset(call: &mut Call, db: &Db, mut text: String, reply: &mut Reply) {
    const FIELD: &str = "\r\nmaster_repl_offset:";
    let start = text.find(FIELD).map(|at| at + FIELD.len());
    let Some((start, promise)) = start.and_then(|start| Some((start, call.promise(db)?))) else {
        return reply.verbatim(text);
    };
    call.server.replication.with_offset(move |offset| {
        let len = text[start..].bytes().take_while(u8::is_ascii_digit).count();
        text.replace_range(start..start + len, &offset.to_string());
        promise.keep(|reply| {
            reply.verbatim(text);
            Ok(())
        });
    });
}
