//! Publishing, and questions about subscriptions. Subscribing is the server's part.

use tessera_protocol::Reply;

use crate::{
    Args, Command, CommandError, CommandResult, Db, Flags as F, Gather, KeyFlags, KeySpec, Push,
    Reach, Readers, Rules, Topic, glob_matches, subscribed_names,
};

const PUBLISH: &[F] = &[F::PUBSUB, F::LOADING, F::STALE, F::FAST];
const QUESTION: &[F] = &[F::PUBSUB, F::LOADING, F::STALE];

pub(super) static COMMANDS: &[Command] = &[
    Command::data("publish", 3, |db, args, reply| {
        publish(db, args, reply, Topic::Channel)
    })
    .reach(Reach::Named(|args, total| {
        Topic::Channel.publisher(args, total)
    }))
    .flags(PUBLISH)
    .rule(Rules::PUBLISHES)
    .rule(Rules::HAS_EFFECTS)
    .doc(
        "channel message",
        "Sends a message to a channel's subscribers.",
    ),
    Command::data("spublish", 3, |db, args, reply| {
        publish(db, args, reply, Topic::ShardChannel)
    })
    .reach(Reach::Named(|args, total| {
        Topic::ShardChannel.publisher(args, total)
    }))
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

type Names = Vec<Box<[u8]>>;

const fn topic(is_sharded: bool) -> Topic {
    match is_sharded {
        true => Topic::ShardChannel,
        false => Topic::Channel,
    }
}

/// PUBLISH channel message, and SPUBLISH
fn publish(db: &mut Db, mut args: Args, reply: &mut Reply, topic: Topic) -> CommandResult {
    let (channel, payload) = (args.arg()?, args.arg()?);
    match topic {
        Topic::Channel if db.settings().cluster_enabled => db
            .context
            .pushes
            .add(Push::Relay([channel.into(), payload.into()])),
        Topic::Channel => db.record_except(Readers::FILE, &[&"PUBLISH", &channel, &payload]),
        _ => db.record_except(Readers::FILE, &[&"SPUBLISH", &channel, &payload]),
    }
    reply.count(db.publish_here(topic, channel, payload));
    Ok(())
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
        let names = subscribed_names(db.shards, topic(IS_SHARDED));
        let matching = names.filter(|name| pattern.is_none_or(|it| glob_matches(it, name)));
        Ok(matching.map(Box::from).collect())
    }

    fn merge(partials: impl Iterator<Item = Names>, reply: &mut Reply) {
        let mut names = Names::from_iter(partials.flatten());
        names.sort_unstable();
        reply.array(names.len());
        names.into_iter().for_each(|name| reply.bulk(name));
    }

    fn reply_bytes(names: &Names) -> usize {
        names.iter().map(|name| name.len()).sum()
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
    type Partial = usize;

    fn collect(db: &mut Db, _: Args) -> CommandResult<usize> {
        Ok(subscribed_names(db.shards, Topic::Pattern).count())
    }

    fn merge(counts: impl Iterator<Item = usize>, reply: &mut Reply) {
        reply.count(counts.sum());
    }
}
