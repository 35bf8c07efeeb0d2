//! The commands that start and end subscriptions.

use tessera_protocol::{Aggregate, Reply};
use tessera_shard::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags, KeySpec, Rules, Topic,
};

use super::{Action, Call, SequencedHandler};

const SHARD_CHANNELS: &[KeySpec] = &[KeySpec::range(1, -1, 1, KeyFlags::NOT_KEY)];

const fn joins(name: &'static str, handler: SequencedHandler) -> Command<Action> {
    Command::new(name, -2, Action::Sequenced(handler)).flags(&[
        F::DENYOOM,
        F::PUBSUB,
        F::NOSCRIPT,
        F::LOADING,
        F::STALE,
    ])
}

const fn leaves(name: &'static str, handler: SequencedHandler) -> Command<Action> {
    Command::new(name, -1, Action::Sequenced(handler)).flags(&[
        F::PUBSUB,
        F::NOSCRIPT,
        F::LOADING,
        F::STALE,
    ])
}

pub(super) static COMMANDS: &[Command<Action>] = &[
    joins("subscribe", |call, db, args, reply| {
        subscribe(call, db, args, reply, Topic::Channel)
    })
    .rule(Rules::SUBSCRIBES)
    .rule(Rules::FOR_SUBSCRIBERS)
    .doc("channel [channel ...]", "Listens to channels."),
    joins("psubscribe", |call, db, args, reply| {
        subscribe(call, db, args, reply, Topic::Pattern)
    })
    .rule(Rules::SUBSCRIBES_TO_PATTERNS)
    .rule(Rules::FOR_SUBSCRIBERS)
    .doc(
        "pattern [pattern ...]",
        "Listens to the channels that match patterns.",
    ),
    joins("ssubscribe", |call, db, args, reply| {
        subscribe(call, db, args, reply, Topic::ShardChannel)
    })
    .keys(SHARD_CHANNELS)
    .rule(Rules::SUBSCRIBES)
    .rule(Rules::FOR_SUBSCRIBERS)
    .doc(
        "shardchannel [shardchannel ...]",
        "Listens to shard channels.",
    ),
    leaves("unsubscribe", |call, db, args, reply| {
        unsubscribe(call, db, args, reply, Topic::Channel)
    })
    .rule(Rules::UNSUBSCRIBES)
    .rule(Rules::FOR_SUBSCRIBERS)
    .doc(
        "[channel [channel ...]]",
        "Stops listening to these channels, or to all.",
    ),
    leaves("punsubscribe", |call, db, args, reply| {
        unsubscribe(call, db, args, reply, Topic::Pattern)
    })
    .rule(Rules::UNSUBSCRIBES)
    .rule(Rules::FOR_SUBSCRIBERS)
    .doc(
        "[pattern [pattern ...]]",
        "Stops listening to these patterns, or to all.",
    ),
    leaves("sunsubscribe", |call, db, args, reply| {
        unsubscribe(call, db, args, reply, Topic::ShardChannel)
    })
    .keys(SHARD_CHANNELS)
    .rule(Rules::UNSUBSCRIBES)
    .rule(Rules::FOR_SUBSCRIBERS)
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
