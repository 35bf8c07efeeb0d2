//! The HELP subcommand, which every container has and which lists its entries in the table.

use tessera_protocol::Reply;
use tessera_shard::{Args, CommandError, CommandResult};

use super::Call;
use crate::command::registry;

/// container HELP
pub(super) fn help(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    let name = call.entry.command.name.trim_end_matches("|help");
    let container = (registry().get(name.as_bytes())).expect("HELP belongs to a container");
    let lines = container.subcommands.iter().map(|entry| {
        let name = entry.short_name().to_ascii_uppercase();
        (
            format!("{name} {}", entry.command.syntax),
            entry.command.summary,
        )
    });
    write(&name.to_ascii_uppercase(), lines, reply);
    Ok(())
}

pub(super) fn container_alone(_: &mut Call, _: Args, _: &mut Reply) -> CommandResult {
    Err(CommandError::WrongArity)
}

/// Each line is a subcommand's syntax and summary.
pub(super) fn write(
    container: &str,
    lines: impl ExactSizeIterator<Item = (String, &'static str)>,
    reply: &mut Reply,
) {
    reply.array(1 + 2 * lines.len());
    reply.status(format!(
        "{container} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"
    ));
    for (syntax, summary) in lines {
        reply.status(syntax.trim_end());
        reply.status(format!("    {summary}"));
    }
}

/// The error for a subcommand whose arguments fit none of its forms.
pub(super) fn misuse(container: &str, name: &[u8]) -> CommandError {
    CommandError::echoing(
        "ERR unknown subcommand or wrong number of arguments for '",
        &name[..name.len().min(128)],
        &format!("'. Try {container} HELP."),
    )
}
