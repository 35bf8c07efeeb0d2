//! How a node of a Redis or Valkey cluster records that it has dropped slots. No client can name these.

use std::sync::LazyLock;

use tessera_protocol::SLOTS;
use tessera_shard::{Args, Command, CommandError, CommandResult, Flags, Group, Handler, Reach};

use super::{Action, Entry};

fn entry(handler: Handler) -> Entry {
    let command = Command::new("", -2, Action::Data(handler));
    Entry::new(
        command.flags(&[Flags::WRITE]).reach(Reach::All),
        Group::Connection,
    )
}

fn read_slot(args: &mut Args) -> CommandResult<usize> {
    let slot = usize::try_from(args.integer()?).ok();
    slot.filter(|slot| *slot < SLOTS)
        .ok_or(CommandError::Syntax)
}

/// TRIMSLOTS RANGES numranges first last [first last ...]
static TRIM: LazyLock<Entry> = LazyLock::new(|| {
    entry(|db, mut args, _| {
        if !args.keyword("RANGES") || args.integer()? != args.len() as i64 / 2 {
            return Err(CommandError::Syntax);
        }
        let mut is_meant = vec![false; SLOTS];
        while !args.is_empty() {
            let range = read_slot(&mut args)?..=read_slot(&mut args)?;
            is_meant
                .get_mut(range)
                .ok_or(CommandError::Syntax)?
                .fill(true);
        }
        db.remove_slots(|slot| is_meant[usize::from(slot)]);
        Ok(())
    })
});

/// CLUSTER FLUSHSLOT slot [ASYNC | SYNC]
static FLUSH: LazyLock<Entry> = LazyLock::new(|| {
    entry(|db, mut args, _| {
        args.next();
        let meant = read_slot(&mut args)?;
        db.remove_slots(|slot| usize::from(slot) == meant);
        Ok(())
    })
});

/// CLUSTER SYNCSLOTS tells replicas how a move of slots stands. The keys have commands of their own.
static PROGRESS: LazyLock<Entry> = LazyLock::new(|| entry(|_, _, _| Ok(())));

#[cold]
pub(super) fn resolve(mut words: Args) -> Option<&'static Entry> {
    if words.keyword("TRIMSLOTS") {
        return Some(&TRIM);
    }
    let subcommands = [("FLUSHSLOT", &FLUSH), ("SYNCSLOTS", &PROGRESS)];
    words
        .keyword("CLUSTER")
        .then(|| words.choice(&subcommands))?
        .map(|entry| &**entry)
}
