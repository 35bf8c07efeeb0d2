//! The HELP subcommand, which every container has and which lists its entries in the table.

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandResult, Flags as F};

use super::{Action, Call, Entry, registry};

/// The table is built once, so the name that this makes is kept for good.
pub(super) fn entry_for(container: &Entry) -> Entry {
    let name = format!("{}|help", container.command.name).leak();
    let command = Command::new(name, 2, Action::Local(help))
        .flags(&[F::LOADING, F::STALE])
        .categories(container.command.categories)
        .doc("", "Lists the subcommands.");
    Entry::new(command, container.group)
}

/// container HELP
fn help(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    let name = call.entry.command.name.trim_end_matches("|help");
    let container = (registry().get(name.as_bytes())).expect("HELP belongs to a container");
    reply.array(1 + 2 * container.subcommands.len());
    let name = name.to_ascii_uppercase();
    reply.status(format!(
        "{name} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"
    ));
    for entry in &container.subcommands {
        let name = entry.short_name().to_ascii_uppercase();
        reply.status(format!("{name} {}", entry.command.syntax).trim_end());
        reply.status(format!("    {}", entry.command.summary));
    }
    Ok(())
}
