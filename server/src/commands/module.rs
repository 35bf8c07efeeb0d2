//! MODULE. None can be loaded, but programs look for a module in the list before they use its types.

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandResult, Flags as F};

use super::{Action, Call};
use crate::config::Module;

pub(super) static COMMANDS: &[Command<Action>] =
    &[Command::new("module|list", 2, Action::Local(list))
        .flags(&[F::ADMIN, F::NOSCRIPT])
        .tips(&["nondeterministic_output_order"])
        .doc("", "Lists the modules of Redis whose types are built in.")];

/// MODULE LIST
fn list(_: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    write_modules(reply);
    Ok(())
}

/// As for Redis's own built-in module, the path is empty.
pub(super) fn write_modules(reply: &mut Reply) {
    reply.array(Module::built_in().count());
    for module in Module::built_in() {
        reply.map(4);
        for text in ["name", module.name, "ver"] {
            reply.bulk(text);
        }
        reply.integer(module.version);
        for text in ["path", "", "args"] {
            reply.bulk(text);
        }
        reply.array(0);
    }
}
