//! The commands that start and end subscriptions.

use tessera_protocol::{Aggregate, Reply};
use tessera_shard::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags, KeySpec, Reach, Rules,
    Topic,
};

use super::{Action, Call, SequencedHandler};

const SHARD_CHANNELS: &[KeySpec] = &[KeySpec::range(1, -1, 1, KeyFlags::NOT_KEY)];

const fn changing<const TOPIC: usize>(
    name: &'static str,
    arity: i32,
    handler: SequencedHandler,
) -> Command<Action> {
    Command::new(name, arity, Action::Sequenced(handler))
        .flags(&[F::PUBSUB, F::NOSCRIPT, F::LOADING, F::STALE])
        .rule(Rules::FOR_SUBSCRIBERS)
        .reach(Reach::Named(|names, total| {
            Topic::ALL[TOPIC].shards_of_all(names, total)
        }))
}

const fn joins<const TOPIC: usize>(name: &'static str) -> Command<Action> {
    changing::<TOPIC>(name, -2, |call, db, names, reply| {
        subscribe(call, db, names, reply, Topic::ALL[TOPIC])
    })
    .flags(&[F::DENYOOM])
    .rule(Rules::LISTENS)
}

const fn leaves<const TOPIC: usize>(name: &'static str) -> Command<Action> {
    changing::<TOPIC>(name, -1, |call, db, names, reply| {
        unsubscribe(call, db, names, reply, Topic::ALL[TOPIC])
    })
    .rule(Rules::UNSUBSCRIBES)
}

pub(super) static COMMANDS: &[Command<Action>] = &[
    joins::<{ Topic::Channel as usize }>("subscribe")
        .rule(Rules::SUBSCRIBES)
        .doc("channel [channel ...]", "Listens to channels."),
    joins::<{ Topic::Pattern as usize }>("psubscribe")
        .rule(Rules::SUBSCRIBES_TO_PATTERNS)
        .doc(
            "pattern [pattern ...]",
            "Listens to the channels that match patterns.",
        ),
    joins::<{ Topic::ShardChannel as usize }>("ssubscribe")
        .keys(SHARD_CHANNELS)
        .rule(Rules::SUBSCRIBES)
        .doc(
            "shardchannel [shardchannel ...]",
            "Listens to shard channels.",
        ),
    leaves::<{ Topic::Channel as usize }>("unsubscribe").doc(
        "[channel [channel ...]]",
        "Stops listening to these channels, or to all.",
    ),
    leaves::<{ Topic::Pattern as usize }>("punsubscribe").doc(
        "[pattern [pattern ...]]",
        "Stops listening to these patterns, or to all.",
    ),
    leaves::<{ Topic::ShardChannel as usize }>("sunsubscribe")
        .keys(SHARD_CHANNELS)
        .doc(
            "[shardchannel [shardchannel ...]]",
            "Stops listening to these shard channels, or to all.",
        ),
];

/// SUBSCRIBE channel [channel ...]
fn subscribe(
    call: &mut Call,
    db: &mut Db,
    names: Args,
    reply: &mut Reply,
    topic: Topic,
) -> CommandResult {
    if topic == Topic::ShardChannel && !db.caller().can_block {
        return Err(CommandError::Message(
            "ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client",
        ));
    }
    for name in names {
        call.session.subscriptions[topic as usize].insert(name.into());
        db.subscribe(topic, name);
        confirm(call, reply, topic, Some(name));
    }
    Ok(())
}

/// UNSUBSCRIBE [channel ...]
fn unsubscribe(
    call: &mut Call,
    db: &mut Db,
    names: Args,
    reply: &mut Reply,
    topic: Topic,
) -> CommandResult {
    let names: Vec<Box<[u8]>> = match names.is_empty() {
        true => call.session.subscriptions[topic as usize]
            .iter()
            .cloned()
            .collect(),
        false => names.map(Box::from).collect(),
    };
    if names.is_empty() {
        confirm(call, reply, topic, None);
    }
    for name in names {
        call.session.subscriptions[topic as usize].remove(&name);
        db.unsubscribe(topic, &name);
        confirm(call, reply, topic, Some(&name));
    }
    Ok(())
}

fn confirm(call: &Call, reply: &mut Reply, topic: Topic, name: Option<&[u8]>) {
    let [channels, patterns, shard_channels] = call.session.subscription_counts();
    reply.aggregate(Aggregate::Push, 3);
    reply.bulk(call.entry.command.name);
    reply.bulk_or_null(name);
    reply.count(if topic == Topic::ShardChannel {
        shard_channels
    } else {
        channels + patterns
    });
}
