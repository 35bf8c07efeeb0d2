//! Publishing, and questions about subscriptions. Subscribing is the server's part.

use tessera_protocol::Reply;

use crate::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags, KeySpec, Reach, Readers,
    Rules, Topic, glob_matches, subscribed_names,
};

const PUBLISH: &[F] = &[F::PUBSUB, F::LOADING, F::STALE, F::FAST];
const QUESTION: &[F] = &[F::PUBSUB, F::LOADING, F::STALE];

pub(super) static COMMANDS: &[Command] = &[
    Command::data("publish", 3, |db, args, reply| {
        publish(db, args, reply, Topic::Channel)
    })
    .flags(PUBLISH)
    .reach(Reach::EachShard)
    .rule(Rules::PUBLISHES)
    .rule(Rules::HAS_EFFECTS)
    .doc(
        "channel message",
        "Sends a message to a channel's subscribers.",
    ),
    Command::data("spublish", 3, |db, args, reply| {
        publish(db, args, reply, Topic::ShardChannel)
    })
    .flags(PUBLISH)
    .keys(&[KeySpec::at(1, KeyFlags::NOT_KEY)])
    .reach(Reach::EachShard)
    .rule(Rules::PUBLISHES)
    .rule(Rules::HAS_EFFECTS)
    .doc(
        "shardchannel message",
        "Sends a message to a shard channel's subscribers.",
    ),
    Command::data("pubsub|channels", -2, |db, args, reply| {
        channels(db, args, reply, Topic::Channel)
    })
    .flags(QUESTION)
    .reach(Reach::All)
    .doc("[pattern]", "Lists the channels that have subscribers."),
    Command::data("pubsub|shardchannels", -2, |db, args, reply| {
        channels(db, args, reply, Topic::ShardChannel)
    })
    .flags(QUESTION)
    .reach(Reach::All)
    .doc(
        "[pattern]",
        "Lists the shard channels that have subscribers.",
    ),
    Command::data("pubsub|numsub", -2, |db, args, reply| {
        numsub(db, args, reply, Topic::Channel)
    })
    .flags(QUESTION)
    .reach(Reach::All)
    .doc(
        "[channel [channel ...]]",
        "Counts the subscribers of channels.",
    ),
    Command::data("pubsub|shardnumsub", -2, |db, args, reply| {
        numsub(db, args, reply, Topic::ShardChannel)
    })
    .flags(QUESTION)
    .reach(Reach::All)
    .doc(
        "[shardchannel [shardchannel ...]]",
        "Counts the subscribers of shard channels.",
    ),
    Command::data("pubsub|numpat", 2, numpat)
        .flags(QUESTION)
        .reach(Reach::All)
        .doc("", "Counts the distinct patterns that have subscribers."),
];

/// PUBLISH channel message
fn publish(db: &mut Db, mut args: Args, reply: &mut Reply, topic: Topic) -> CommandResult {
    let (channel, payload) = (args.arg()?, args.arg()?);
    // Every shard runs this, so the first alone passes it on.
    if db.shards[0].number == 0 {
        match topic {
            Topic::Channel if db.settings().cluster_enabled => {
                db.context.relayed.push([channel.into(), payload.into()])
            }
            Topic::Channel => db.record_except(Readers::FILE, &[&"PUBLISH", &channel, &payload]),
            _ => db.record_except(Readers::FILE, &[&"SPUBLISH", &channel, &payload]),
        }
    }
    reply.count(db.publish_here(topic, channel, payload));
    Ok(())
}

/// PUBSUB CHANNELS [pattern]
fn channels(db: &mut Db, mut args: Args, reply: &mut Reply, topic: Topic) -> CommandResult {
    let pattern = args.next();
    if !args.is_empty() {
        let name = if topic == Topic::Channel {
            "CHANNELS"
        } else {
            "SHARDCHANNELS"
        };
        let text = format!(
            "ERR unknown subcommand or wrong number of arguments for '{name}'. Try PUBSUB HELP."
        );
        return Err(CommandError::from(text));
    }
    let mut names = subscribed_names(db.shards, topic);
    names.retain(|name| pattern.is_none_or(|pattern| glob_matches(pattern, name)));
    reply.array(names.len());
    names.into_iter().for_each(|name| reply.bulk(name));
    Ok(())
}

/// PUBSUB NUMSUB [channel ...]
fn numsub(db: &mut Db, names: Args, reply: &mut Reply, topic: Topic) -> CommandResult {
    reply.array(names.len() * 2);
    for name in names {
        reply.bulk(name);
        reply.count(db.subscriber_count(topic, name));
    }
    Ok(())
}

/// PUBSUB NUMPAT
fn numpat(db: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    reply.count(subscribed_names(db.shards, Topic::Pattern).len());
    Ok(())
}
