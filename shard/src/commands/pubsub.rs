//! Publishing, and questions about subscriptions. Subscribing is the server's part.

use std::collections::BTreeSet;

use tessera_protocol::Reply;

use crate::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, Gather, KeyFlags, KeySpec, Readers,
    Rules, Topic, glob_matches, subscribed_names,
};

const PUBLISH: &[F] = &[F::PUBSUB, F::LOADING, F::STALE, F::FAST];
const QUESTION: &[F] = &[F::PUBSUB, F::LOADING, F::STALE];

pub(super) static COMMANDS: &[Command] = &[
    Command::gather::<Publish<false>>("publish", 3)
        .flags(PUBLISH)
        .rule(Rules::PUBLISHES)
        .rule(Rules::HAS_EFFECTS)
        .doc(
            "channel message",
            "Sends a message to a channel's subscribers.",
        ),
    Command::gather::<Publish<true>>("spublish", 3)
        .flags(PUBLISH)
        .keys(&[KeySpec::at(1, KeyFlags::NOT_KEY)])
        .rule(Rules::PUBLISHES)
        .rule(Rules::HAS_EFFECTS)
        .doc(
            "shardchannel message",
            "Sends a message to a shard channel's subscribers.",
        ),
    Command::gather::<Channels<false>>("pubsub|channels", -2)
        .flags(QUESTION)
        .doc("[pattern]", "Lists the channels that have subscribers."),
    Command::gather::<Channels<true>>("pubsub|shardchannels", -2)
        .flags(QUESTION)
        .doc(
            "[pattern]",
            "Lists the shard channels that have subscribers.",
        ),
    Command::gather::<NumSub<false>>("pubsub|numsub", -2)
        .flags(QUESTION)
        .doc(
            "[channel [channel ...]]",
            "Counts the subscribers of channels.",
        ),
    Command::gather::<NumSub<true>>("pubsub|shardnumsub", -2)
        .flags(QUESTION)
        .doc(
            "[shardchannel [shardchannel ...]]",
            "Counts the subscribers of shard channels.",
        ),
    Command::gather::<NumPat>("pubsub|numpat", 2)
        .flags(QUESTION)
        .doc("", "Counts the distinct patterns that have subscribers."),
];

/// Names that have subscribers. One name may have some on several shards.
type Names = Vec<Box<[u8]>>;

const fn topic(is_sharded: bool) -> Topic {
    match is_sharded {
        true => Topic::ShardChannel,
        false => Topic::Channel,
    }
}

fn bytes_of(names: &Names) -> usize {
    names.iter().map(|name| name.len()).sum()
}

/// PUBLISH channel message, and SPUBLISH
struct Publish<const IS_SHARDED: bool>;

impl<const IS_SHARDED: bool> Gather for Publish<IS_SHARDED> {
    type Partial = usize;

    fn collect(db: &mut Db, mut args: Args) -> CommandResult<usize> {
        let (topic, channel, payload) = (topic(IS_SHARDED), args.arg()?, args.arg()?);
        // Every shard runs this, so the first alone passes it on.
        if db.shards[0].number == 0 {
            match topic {
                Topic::Channel if db.settings().cluster_enabled => {
                    db.context.relayed.push([channel.into(), payload.into()])
                }
                Topic::Channel => {
                    db.record_except(Readers::FILE, &[&"PUBLISH", &channel, &payload])
                }
                _ => db.record_except(Readers::FILE, &[&"SPUBLISH", &channel, &payload]),
            }
        }
        Ok(db.publish_here(topic, channel, payload))
    }

    fn merge(receivers: impl Iterator<Item = usize>, reply: &mut Reply) {
        reply.count(receivers.sum());
    }
}

/// PUBSUB CHANNELS [pattern], and SHARDCHANNELS
struct Channels<const IS_SHARDED: bool>;

impl<const IS_SHARDED: bool> Gather for Channels<IS_SHARDED> {
    type Partial = Names;

    fn collect(db: &mut Db, mut args: Args) -> CommandResult<Names> {
        let pattern = args.next();
        if !args.is_empty() {
            let name = if IS_SHARDED {
                "SHARDCHANNELS"
            } else {
                "CHANNELS"
            };
            let text = format!(
                "ERR unknown subcommand or wrong number of arguments for '{name}'. Try PUBSUB HELP."
            );
            return Err(CommandError::from(text));
        }
        let names = subscribed_names(db.shards, topic(IS_SHARDED)).into_iter();
        let matching = names.filter(|name| pattern.is_none_or(|it| glob_matches(it, name)));
        Ok(matching.map(Box::from).collect())
    }

    fn merge(partials: impl Iterator<Item = Names>, reply: &mut Reply) {
        let names = BTreeSet::from_iter(partials.flatten());
        reply.array(names.len());
        names.into_iter().for_each(|name| reply.bulk(name));
    }

    fn reply_bytes(names: &Names) -> usize {
        bytes_of(names)
    }
}

/// PUBSUB NUMSUB [channel ...], and SHARDNUMSUB
struct NumSub<const IS_SHARDED: bool>;

impl<const IS_SHARDED: bool> Gather for NumSub<IS_SHARDED> {
    /// The names, which only the first shard gives, and the count for each.
    type Partial = (Names, Vec<usize>);

    fn collect(db: &mut Db, names: Args) -> CommandResult<Self::Partial> {
        let counts = names.map(|name| db.subscriber_count(topic(IS_SHARDED), name));
        let names = names.filter(|_| db.shards[0].number == 0);
        Ok((names.map(Box::from).collect(), counts.collect()))
    }

    fn merge(mut partials: impl Iterator<Item = Self::Partial>, reply: &mut Reply) {
        let (names, mut sums) = partials.next().unwrap_or_default();
        for (_, counts) in partials {
            (sums.iter_mut().zip(counts)).for_each(|(sum, count)| *sum += count);
        }
        reply.array(names.len() * 2);
        for (name, sum) in names.into_iter().zip(sums) {
            reply.bulk(name);
            reply.count(sum);
        }
    }
}

/// PUBSUB NUMPAT
struct NumPat;

impl Gather for NumPat {
    type Partial = Names;

    fn collect(db: &mut Db, _: Args) -> CommandResult<Names> {
        let patterns = subscribed_names(db.shards, Topic::Pattern);
        Ok(patterns.into_iter().map(Box::from).collect())
    }

    fn merge(partials: impl Iterator<Item = Names>, reply: &mut Reply) {
        reply.count(BTreeSet::from_iter(partials.flatten()).len());
    }
}
