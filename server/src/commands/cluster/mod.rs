//! CLUSTER, and the commands with which a connection answers redirects.

mod changes;
mod resharding;
mod search;
mod slot_stats;
mod topology;
mod transfer;

use tessera_protocol::{Reply, SLOTS, slot};
use tessera_shard::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, Handler, Reach, Rules, ShardSet,
    Topic, shard_of_slot,
};

pub(crate) use self::changes::EXEC_OF_CHANGES;
pub(super) use self::search::ask_cluster;
use super::{Action, Call, LocalHandler};
use crate::cluster::Id;

const ANY_TIME: &[F] = &[F::LOADING, F::STALE];
const ADMIN: &[F] = &[F::ADMIN, F::STALE, F::NO_ASYNC_LOADING];
const VARIES: &[&str] = &["nondeterministic_output"];

const fn question(name: &'static str, arity: i32, handler: LocalHandler) -> Command<Action> {
    Command::new(name, arity, Action::Local(handler))
        .flags(ANY_TIME)
        .tips(VARIES)
}

const fn change(name: &'static str, arity: i32) -> Command<Action> {
    Command::new(name, arity, Action::Sequenced(changes::change))
        .flags(ADMIN)
        .rule(Rules::CHANGES_TOPOLOGY)
        .reach(Reach::All)
}

const fn on_slot(name: &'static str, arity: i32, handler: Handler) -> Command<Action> {
    Command::new(name, arity, Action::Data(handler))
        .flags(&[F::STALE])
        .reach(Reach::Named(|mut args, total| {
            // The handler refuses a bad slot on any shard.
            let slot = args.integer().ok().and_then(checked_slot);
            ShardSet::only(shard_of_slot(slot.unwrap_or(0), total))
        }))
}

const fn mode(name: &'static str, handler: LocalHandler) -> Command<Action> {
    Command::new(name, 1, Action::Local(handler))
        .flags(&[F::FAST])
        .categories(&["connection"])
}

#[rustfmt::skip]
pub(super) static COMMANDS: &[Command<Action>] = &[
    mode("asking", asking).rule(Rules::KEEPS_ASKING).doc("", "Lets the next command use a slot that this node is importing."),
    mode("readonly", |call, _, reply| accept_replica(call, reply, true)).flags(ANY_TIME)
        .doc("", "Lets this connection read from a replica."),
    mode("readwrite", |call, _, reply| accept_replica(call, reply, false)).flags(ANY_TIME)
        .doc("", "Undoes READONLY."),
    question("cluster|info", 2, topology::info).doc("", "Tells the cluster's state."),
    question("cluster|nodes", 2, topology::nodes).doc("", "Describes each node in a line."),
    question("cluster|slots", 2, topology::slots).doc("", "Lists the ranges of slots with their nodes."),
    question("cluster|shards", 2, topology::shards).doc("", "Lists each primary with its slots and replicas."),
    question("cluster|replicas", 3, topology::replicas).flags(&[F::ADMIN]).doc("node-id", "Describes a primary's replicas."),
    question("cluster|slaves", 3, topology::replicas).flags(&[F::ADMIN]).doc("node-id", "The former name of CLUSTER REPLICAS."),
    question("cluster|myid", 2, topology::my_id).tips(&[]).doc("", "Tells this node's id."),
    question("cluster|myshardid", 2, topology::my_shard_id).doc("", "Tells the id that this node shares with its primary or replicas."),
    question("cluster|keyslot", 3, keyslot).tips(&[]).doc("key", "Tells a key's hash slot."),
    on_slot("cluster|countkeysinslot", 3, count_keys).doc("slot", "Counts this node's keys in a slot."),
    on_slot("cluster|getkeysinslot", 4, get_keys).tips(VARIES).doc("slot count", "Lists some of this node's keys in a slot."),
    Command::new("cluster|slot-stats", -4, Action::Sequenced(slot_stats::slot_stats))
        .flags(&[F::LOADING, F::STALE]).tips(&["nondeterministic_output", "request_policy:all_shards"]).reach(Reach::All)
        .doc("<SLOTSRANGE first last | ORDERBY metric [LIMIT count] [ASC | DESC]>", "Tells the keys, memory, time and traffic of this node's slots."),
    change("cluster|addslots", -3).doc("slot [slot ...]", "Gives free slots to this node."),
    change("cluster|addslotsrange", -4).doc("first last [first last ...]", "Gives ranges of free slots to this node."),
    change("cluster|delslots", -3).doc("slot [slot ...]", "Takes slots from their owners."),
    change("cluster|delslotsrange", -4).doc("first last [first last ...]", "Takes ranges of slots from their owners."),
    change("cluster|flushslots", 2).doc("", "Gives up the slots of this node, which must be empty."),
    change("cluster|setslot", -4).doc(
        "slot <IMPORTING node-id | MIGRATING node-id | NODE node-id | STABLE>",
        "Begins, finishes or calls off a slot's move.",
    ),
    change("cluster|meet", -4).doc("ip port [cluster-bus-port]", "Joins this node's cluster with another node's."),
    change("cluster|forget", 3).doc("node-id", "Removes a node from the cluster."),
    change("cluster|replicate", 3).doc("node-id", "Makes this node a replica of a primary."),
    change("cluster|failover", -2).doc("[FORCE | TAKEOVER]", "Has this replica take its primary's place."),
    Command::new("cluster|reset", -2, Action::Sequenced(changes::change))
        .flags(&[F::ADMIN, F::NOSCRIPT, F::STALE]).reach(Reach::All)
        .rule(Rules::CHANGES_TOPOLOGY).doc("[HARD | SOFT]", "Takes this node, which must be empty or a replica, out of its cluster. HARD gives it a new id."),
    change("cluster|set-config-epoch", 3).doc("config-epoch", "Sets the epoch of a new node."),
    change("cluster|bumpepoch", 2).tips(VARIES).doc("", "Makes this node's epoch the highest."),
    change("cluster|saveconfig", 2).doc("", "Writes cluster-config-file now."),
    Command::new("cluster|migration", -4, Action::Local(resharding::migration)).flags(ADMIN).doc(
        "<IMPORT first last [first last ...] | CANCEL <ID task-id | ALL> | STATUS <ID task-id | ALL>>",
        "Has this node take whole slots from their owner, calls that off, or tells how it stands.",
    ),
    Command::new("cluster|rebalance", -2, Action::Sequenced(resharding::rebalance)).flags(ADMIN).flags(&[F::NOSCRIPT]).doc(
        "[DRAIN node-id [DRAIN node-id ...]] [PLAN]",
        "Migrates slots until all primaries that are not drained have equal shares, and tells how many that were.",
    ),
    Command::new("cluster|handoff", -4, Action::Sequenced(resharding::handoff))
        .flags(&[F::ADMIN, F::NOSCRIPT, F::STALE, F::SKIP_SLOWLOG])
        .doc(
            "<TAKE node-id slots | EXPORT node-id slots task-id target-id token shards | PIECE token bytes [LAST] | CONFIRM token | STORE token | SEAL token>",
            "Begins a migration, or takes it a step further. Other nodes send it.",
        ),
    Command::new("cluster|ingest", -5, Action::Data(resharding::ingest))
        .flags(&[F::WRITE, F::DENYOOM, F::ADMIN, F::NOSCRIPT, F::SKIP_SLOWLOG]).reach(Reach::Named(resharding::ingesting_shards))
        .doc(
            "token <shard | ALL> <KEYS records | COMMANDS requests | STAGED>",
            "Stores or changes keys of the slots that this node imports. The source of a migration sends it.",
        ),
    Command::new("cluster|relay", 4, Action::Data(relay))
        .flags(&[F::ADMIN, F::NOSCRIPT, F::LOADING, F::STALE]).reach(Reach::Named(|args, total| Topic::Channel.publisher(args, total)))
        .doc("channel message", "Publishes on this node alone. Other nodes send it."),
    Command::new("cluster|pledge", 4, Action::Local(pledge))
        .flags(&[F::ADMIN, F::NOSCRIPT, F::LOADING, F::STALE, F::ALLOW_BUSY])
        .doc("replica-id primary-id", "Keeps this replica from taking over for two seconds. Its primary sends it. With this node's id twice, it tells whether the node serves."),
    Command::new("cluster|transfer", -3, Action::Sequenced(transfer::transfer))
        .flags(&[F::ADMIN, F::NOSCRIPT, F::STALE])
        .doc(
            "<AWAIT group stamp milliseconds | BEGIN slot | CONFIRM | RECALL node-id slot [key ...]>",
            "Tells which of a slot's keys have reached this node and its replicas. The source of a MIGRATE sends it.",
        ),
    Command::new("cluster|search", -6, Action::Data(tessera_shard::answer_query))
        .flags(&[F::ADMIN, F::NOSCRIPT]).rule(Rules::INQUIRES).rule(Rules::NEEDS_TENURE).reach(Reach::All)
        .doc("format header command index [argument ...]", "Gives this node's share of a query. The node that a client asks sends it."),
    Command::new("cluster|series", -6, Action::Data(tessera_shard::gather::<tessera_shard::SeriesShare>))
        .flags(&[F::ADMIN, F::NOSCRIPT]).rule(Rules::NEEDS_TENURE).reach(Reach::gather::<tessera_shard::SeriesShare>())
        .partners(tessera_shard::partners_by_label)
        .doc("format arriving command argument [argument ...]", "Gives this node's share of a query by label. The node that a client asks sends it."),
    Command::new("cluster|indexes", -4, Action::Data(tessera_shard::answer_about_indexes))
        .flags(&[F::ADMIN, F::NOSCRIPT]).rule(Rules::NEEDS_TENURE).reach(Reach::AllIf(tessera_shard::needs_all_shards))
        .doc("format <SURVEY | CATALOG | FIGURES index digest>", "Tells of this node's search indexes. Other nodes send it."),
    Command::new("cluster|define", 4, Action::Sequenced(search::define))
        .flags(&[F::WRITE, F::ADMIN, F::NOSCRIPT]).reach(Reach::All)
        .doc("format edit", "Changes the definitions of this node's search indexes. Other nodes send it."),
];

/// ASKING
fn asking(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    call.config.keyspace.require_cluster()?;
    call.session.is_asking = true;
    reply.ok();
    Ok(())
}

/// READONLY and READWRITE
fn accept_replica(call: &mut Call, reply: &mut Reply, accepts: bool) -> CommandResult {
    call.config.keyspace.require_cluster()?;
    call.session.accepts_replica = accepts;
    reply.ok();
    Ok(())
}

/// CLUSTER KEYSLOT key
fn keyslot(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    call.config.keyspace.require_cluster()?;
    reply.count(slot(args.arg()?).into());
    Ok(())
}

fn checked_slot(number: i64) -> Option<u16> {
    u16::try_from(number)
        .ok()
        .filter(|slot| usize::from(*slot) < SLOTS)
}

/// A tool that found such a slot's keys would take them for the only copies.
fn is_barred(db: &Db, slot: u16) -> bool {
    db.routes().hides(slot) && db.routes().is_barred(slot)
}

/// CLUSTER COUNTKEYSINSLOT slot
fn count_keys(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    db.settings().require_cluster()?;
    let slot = checked_slot(args.integer()?).ok_or(CommandError::Message("ERR Invalid slot"))?;
    reply.count(if is_barred(db, slot) {
        0
    } else {
        db.count_in_slot(slot)
    });
    Ok(())
}

/// CLUSTER GETKEYSINSLOT slot count
fn get_keys(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    db.settings().require_cluster()?;
    let (slot, count) = (checked_slot(args.integer()?).zip(usize::try_from(args.integer()?).ok()))
        .ok_or(CommandError::Message("ERR Invalid slot or number of keys"))?;
    let count = if is_barred(db, slot) { 0 } else { count };
    let keys = db.keys_in_slot(slot, count);
    reply.array(keys.len());
    keys.into_iter().for_each(|key| reply.bulk(key));
    Ok(())
}

/// CLUSTER RELAY channel message
fn relay(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    db.settings().require_cluster()?;
    reply.count(db.publish_here(Topic::Channel, args.arg()?, args.arg()?));
    Ok(())
}

/// CLUSTER PLEDGE replica-id primary-id
fn pledge(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    let me = call.server.cluster.view()?.myself.id;
    let is_me = me.as_ref() == args.arg()?;
    let primary = Id::parse(args.arg()?).filter(|_| is_me);
    let answer =
        primary.and_then(|primary| crate::cluster::answer(call.server.cluster, me, primary));
    reply.status(answer.ok_or(CommandError::Message(
        "ERR This node does not stand behind that primary",
    ))?);
    Ok(())
}
