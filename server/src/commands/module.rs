//! MODULE. None can be loaded, but programs look for RedisBloom in the list before they use its types.

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandResult, Flags as F};

use super::{Action, Call};

/// RedisBloom's own name, and its number for version 8.8.0.
pub(super) const NAME: &str = "bf";
pub(super) const VERSION: i64 = 80800;

pub(super) static COMMANDS: &[Command<Action>] =
    &[Command::new("module|list", 2, Action::Local(list))
        .flags(&[F::ADMIN, F::NOSCRIPT])
        .tips(&["nondeterministic_output_order"])
        .doc("", "Lists `bf`, which stands for the probabilistic types.")];

/// MODULE LIST
fn list(_: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    write_modules(reply);
    Ok(())
}

/// As for Redis's own built-in module, the path is empty.
pub(super) fn write_modules(reply: &mut Reply) {
    reply.array(1);
    reply.map(4);
    for text in ["name", NAME, "ver"] {
        reply.bulk(text);
    }
    reply.integer(VERSION);
    for text in ["path", "", "args"] {
        reply.bulk(text);
    }
    reply.array(0);
}
