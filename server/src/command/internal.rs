//! Commands that no client can name. They carry a connection's own changes through the order.

use std::sync::LazyLock;

use tessera_protocol::Reply;
use tessera_shard::{
    Args, Command, CommandError, CommandResult, Db, Detail, Findings, Flags, Gather, Group,
    Handler, KeyFlags, KeySpec, Merge, OwnedArgs, Reach, Rules, ShardSet, Topic, gather,
};

use super::{Action, Entry};

pub(crate) const READ_ONLY: &str = "READONLY You can't write against a read only replica.";

/// A command whose arguments are all keys.
fn on_keys(action: Action, reach: Reach) -> Entry {
    const KEYS: &[KeySpec] = &[KeySpec::range(1, -1, 1, KeyFlags::RO)];
    Entry::new(
        Command::new("", -2, action).keys(KEYS).reach(reach),
        Group::Connection,
    )
}

fn on_watches(handler: Handler) -> Entry {
    let mut entry = on_keys(Action::Data(handler), Reach::EachKey(Merge::Ok));
    entry.command.rules |= Rules::SHOWS_NO_DATA;
    entry
}

pub(crate) static WATCH: LazyLock<Entry> = LazyLock::new(|| {
    on_watches(|db, keys, _| {
        keys.for_each(|key| db.watch(key));
        Ok(())
    })
});

pub(crate) static UNWATCH: LazyLock<Entry> = LazyLock::new(|| {
    on_watches(|db, keys, _| {
        keys.for_each(|key| _ = db.unwatch(db.caller(), key));
        Ok(())
    })
});

pub(crate) static CHECK_WATCH: LazyLock<Entry> =
    LazyLock::new(|| on_keys(Action::CheckWatch, Reach::Keys));

/// Ends the caller's wait, as a timeout does. The keys are those of the blocked command.
pub(crate) static CANCEL_WAIT: LazyLock<Entry> = LazyLock::new(|| {
    let cancel: Handler = |db, _, _| {
        db.cancel_wait(db.caller().client, None);
        Ok(())
    };
    on_keys(Action::Data(cancel), Reach::Keys)
});

/// Ends the caller's wait with an error, which follows the keys.
pub(crate) static REFUSE_WAIT: LazyLock<Entry> = LazyLock::new(|| {
    const KEYS: &[KeySpec] = &[KeySpec::range(1, -2, 1, KeyFlags::RO)];
    let refuse: Handler = |db, mut args, _| {
        let error = String::from_utf8_lossy(args.next_back().unwrap_or_default());
        db.cancel_wait(db.caller().client, Some(&error));
        Ok(())
    };
    Entry::new(
        Command::new("", -2, Action::Data(refuse)).keys(KEYS),
        Group::Connection,
    )
});

/// Runs the caller's blocked command again. The keys are that command's.
pub(crate) static RETRY_WAIT: LazyLock<Entry> = LazyLock::new(|| {
    let retry: Handler = |db, _, _| {
        db.retry_wait(db.caller().client);
        Ok(())
    };
    on_keys(Action::Data(retry), Reach::Keys)
});

fn removal(handler: Handler) -> Entry {
    let mut entry = on_keys(Action::Data(handler), Reach::Keys);
    entry.command.flags |= Flags::WRITE;
    entry
}

/// Removes the keys that MIGRATE's target has taken.
pub(crate) static REMOVE_EXPORTED: LazyLock<Entry> = LazyLock::new(|| {
    removal(|db, keys, _| {
        db.remove_exported(keys.collect());
        Ok(())
    })
});

/// As `Db::remove_barred`.
pub(crate) static REMOVE_BARRED: LazyLock<Entry> = LazyLock::new(|| {
    removal(|db, keys, _| {
        db.remove_barred(keys.collect());
        Ok(())
    })
});

/// A command whose arguments are not keys.
fn on_names(handler: Handler, reach: Reach) -> Entry {
    Entry::new(
        Command::new("", -2, Action::Data(handler)).reach(reach),
        Group::Connection,
    )
}

/// Ends subscriptions in one step. Each argument is the number of a `Topic` in one byte, and a name.
pub(crate) static UNSUBSCRIBE: LazyLock<Entry> = LazyLock::new(|| {
    fn split(arg: &[u8]) -> (Topic, &[u8]) {
        (Topic::ALL[usize::from(arg[0])], &arg[1..])
    }
    let unsubscribe: Handler = |db, args, _| {
        (args.map(split)).for_each(|(topic, name)| db.unsubscribe(topic, name));
        Ok(())
    };
    let reach = Reach::Named(|args, total| {
        let mut shards = ShardSet::EMPTY;
        (args.map(split)).for_each(|(topic, name)| shards |= topic.shards(name, total));
        shards
    });
    let mut entry = on_names(unsubscribe, reach);
    entry.command.rules |= Rules::UNSUBSCRIBES;
    entry
});

/// Drops the temporary indexes that have not been used for their time, with their documents.
pub(crate) static DROP_UNUSED_INDEXES: LazyLock<Entry> = LazyLock::new(|| {
    let drop: Handler = |db, _, _| {
        db.drop_unused_indexes();
        Ok(())
    };
    let mut entry = on_names(drop, Reach::All);
    entry.command.flags |= Flags::WRITE;
    entry
});

struct StopTracking;

impl Gather for StopTracking {
    type Partial = ();

    fn collect(db: &mut Db, prefixes: Args) -> CommandResult {
        db.stop_tracking(prefixes);
        Ok(())
    }

    fn merge(_: impl Iterator<Item = ()>, _: &mut Reply) {}
}

pub(crate) static STOP_TRACKING: LazyLock<Entry> =
    LazyLock::new(|| on_names(gather::<StopTracking>, Reach::gather::<StopTracking>()));

struct TakeReadings;

impl Gather for TakeReadings {
    type Partial = ();

    fn collect(db: &mut Db, mut args: Args) -> CommandResult {
        let (survey, detail) = (args.integer()? as u64, args.integer()? as u8);
        let findings = Findings {
            client: db.caller().client,
            survey,
            readings: db.readings(Detail::from_bits_retain(detail)),
        };
        db.context().findings.push(findings);
        Ok(())
    }

    fn merge(_: impl Iterator<Item = ()>, _: &mut Reply) {}
}

/// Has every shard give the caller's session a reading.
pub(crate) static SURVEY: LazyLock<Entry> = LazyLock::new(|| {
    let mut entry = on_names(gather::<TakeReadings>, Reach::gather::<TakeReadings>());
    entry.command.rules |= Rules::SHOWS_NO_DATA;
    entry
});

pub(crate) fn survey_args(number: u64, detail: Detail) -> OwnedArgs {
    OwnedArgs::from_iter([number.to_string(), detail.bits().to_string()])
}

/// Gives a command that needs no shard its place among the lines that monitors get.
pub(crate) static SHOW: LazyLock<Entry> = LazyLock::new(|| {
    let mut entry = on_names(|_, _, _| Ok(()), Reach::Keys);
    entry.command.rules |= Rules::ECHOES;
    entry
});

/// These two take the place of a write that was dispatched just before the server became a replica.
pub(crate) static REFUSE_WRITE: LazyLock<Entry> =
    LazyLock::new(|| on_names(|_, _, _| Err(CommandError::Message(READ_ONLY)), Reach::Keys));

pub(crate) static REFUSE_TRANSACTION: LazyLock<Entry> = LazyLock::new(|| {
    let refuse: Handler =
        |_, _, _| Err(format!("EXECABORT Transaction discarded because of: {READ_ONLY}").into());
    on_names(refuse, Reach::Keys)
});
