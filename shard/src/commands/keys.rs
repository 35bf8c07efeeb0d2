//! Commands for keys of any type.

use tessera_protocol::Reply;

use crate::{Args, Command, CommandResult, Db, Flags as F, KeyFlags as K, KeySpec, Merge, Reach};

pub(super) static COMMANDS: &[Command] = &[Command::data("del", -2, del)
    .flags(&[F::WRITE])
    .keys(&[KeySpec::range(1, -1, 1, K::RM_DELETE)])
    .reach(Reach::EachKey(Merge::Sum))
    .tips(&["request_policy:multi_shard", "response_policy:agg_sum"])
    .doc("key [key ...]", "Deletes keys.")];

/// DEL key [key ...]
fn del(db: &mut Db, keys: Args, reply: &mut Reply) -> CommandResult {
    reply.count(keys.filter(|key| db.remove(key)).count());
    Ok(())
}
