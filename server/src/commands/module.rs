//! MODULE. None can be loaded, but consoles and monitoring agents ask for the list.

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandResult, Flags as F};

use super::{Action, Call};

pub(super) static COMMANDS: &[Command<Action>] =
    &[Command::new("module|list", 2, Action::Local(list))
        .flags(&[F::ADMIN, F::NOSCRIPT])
        .tips(&["nondeterministic_output_order"])
        .doc(
            "",
            "Lists the loaded modules. There are none: the probabilistic types are built in.",
        )];

/// MODULE LIST
fn list(_: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    reply.array(0);
    Ok(())
}
