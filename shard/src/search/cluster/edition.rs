//! A primary's definitions as other nodes see and change them.
//!
//! Their **digest** tells whether two nodes have the same, and their **stamp** whose are the later. A
//! stamp is the time of the last change, or more. It is kept only in memory, and is 0 on a node that has
//! just started or taken over, or that has no slots.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tessera_protocol::{Reply, SLOTS};
use tessera_search::definition::Statistics;
use tessera_search::wire;

use super::copy::{Copied, digest, hash};
use super::open_request;
use super::slots::Slots;
use crate::commands::search::COMMANDS;
use crate::search::{IndexId, Indexes};
use crate::{
    Args, Command, CommandError, CommandResult, Db, Flags, Millis, OwnedArgs, Route, Routes, Rules,
};

pub(super) const DIFFERS: CommandError =
    CommandError::Message("TRYAGAIN The nodes' definitions of the index differ");

/// For so long after a change, a node that lacks only that one is sent the command itself. Later it
/// copies the outcome, so that no DD deletes keys that were written long after it.
const REPLAY_MS: Millis = 10_000;

#[derive(Default)]
pub(in crate::search) struct Edition {
    stamp: u64,
    /// Of the indexes that have not changed since they were asked for.
    digests: HashMap<IndexId, u64>,
    /// With the time at which it ended.
    last: Option<Arc<(LastChange, Millis)>>,
    /// The running command comes from a coordinator.
    is_agreed: bool,
    pub(super) unsettled: Option<Arc<[u16]>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LastChange {
    /// The digest of all definitions before it.
    pub(super) before: u64,
    pub(super) words: Vec<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Survey {
    pub(super) stamp: u64,
    pub(super) digest: u64,
    pub(super) has_indexes: bool,
    pub(super) owned: Slots,
    /// It owns or imports slots. Otherwise it only follows the others.
    pub(super) has_slots: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Catalog {
    pub(super) stamp: u64,
    pub(super) indexes: Vec<Copied>,
    pub(super) last: Option<LastChange>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Figures {
    pub(super) statistics: Statistics,
    pub(super) owned: Slots,
    /// It has no keys but those of its own slots, and none of those is moving.
    pub(super) is_settled: bool,
}

/// A change, which a node makes only if it still has the stamp and the digest that it was surveyed with.
#[derive(Serialize, Deserialize)]
pub(super) struct Edit {
    pub(super) surveyed: (u64, u64),
    pub(super) stamp: u64,
    pub(super) action: Action,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Action {
    /// A command that no other node has run. Only the owner of the first slot does that.
    Lead(Vec<Vec<u8>>),
    Replay(Vec<Vec<u8>>),
    Copy(Vec<Copied>),
    Stamp,
}

fn has_slots(routes: &Routes) -> bool {
    use Route::{Here, Importing, Migrating};
    (0..SLOTS as u16)
        .any(|slot| matches!(routes.of(slot), Here | Migrating { .. } | Importing { .. }))
}

/// The command with this name, if it changes definitions.
pub(super) fn definer(name: &[u8]) -> Option<&'static Command> {
    COMMANDS.iter().find(|it| {
        it.name.as_bytes() == name
            && it.rules.contains(Rules::SPANS_CLUSTER)
            && it.flags.contains(Flags::WRITE)
    })
}

impl Edition {
    /// An index has been made, changed or loaded.
    pub(in crate::search) fn forget(&mut self, id: IndexId) {
        self.digests.remove(&id);
        self.unsettled = None;
    }
}

impl Indexes {
    pub(crate) fn follow_routes(&mut self, routes: &Routes) {
        let edition = &mut self.edition;
        edition.unsettled = None;
        if edition.stamp != 0 && !has_slots(routes) {
            (edition.stamp, edition.last) = (0, None);
        }
    }
}

impl Db<'_> {
    fn edition(&mut self) -> &mut Edition {
        &mut self.shards[0].observers.indexes.edition
    }

    /// It leaves out the aliases.
    pub(super) fn digest_of(&mut self, id: IndexId) -> u64 {
        let Indexes { all, edition, .. } = &mut self.shards[0].observers.indexes;
        *(edition.digests.entry(id)).or_insert_with(|| digest(&all[id].schema().definition))
    }

    pub(super) fn digest_of_all(&mut self) -> u64 {
        let ids = Vec::from_iter(self.indexes().by_name.values().copied());
        hash(&Vec::from_iter(ids.into_iter().map(|id| {
            let mut aliases = self.index(id).schema().definition.aliases.clone();
            aliases.sort_unstable();
            (self.digest_of(id), aliases)
        })))
    }

    pub(super) fn same_index(&mut self, name: &[u8], digest: u64) -> CommandResult<IndexId> {
        (self
            .index_named(name)
            .filter(|id| self.digest_of(*id) == digest))
        .ok_or(DIFFERS)
    }

    fn set_stamp(&mut self, stamp: u64, last: Option<LastChange>) {
        let stamp = if has_slots(self.routes()) { stamp } else { 0 };
        let last = last.map(|last| Arc::new((last, self.wall_clock())));
        for shard in self.shards.iter_mut() {
            let edition = &mut shard.observers.indexes.edition;
            (edition.stamp, edition.last) = (stamp, last.clone());
        }
    }

    /// Unlike `now`, it moves while a command runs.
    fn wall_clock(&self) -> Millis {
        self.context
            .clock
            .map_or(self.now(), |clock| clock() / 1000)
    }

    /// This node is about to change its definitions by itself, and the others are to follow.
    pub(crate) fn stamp_definitions(&mut self) {
        if self.settings().cluster_enabled && !self.is_replaying() {
            let stamp = (self.edition().stamp.saturating_add(1)).max(self.now().max(0) as u64);
            self.set_stamp(stamp, None);
        }
    }

    /// Precedes every command that changes definitions.
    pub(crate) fn begin_definition(&mut self) -> CommandResult {
        if !self.is_replaying() && !self.edition().is_agreed {
            self.require_all_slots()?;
            self.stamp_definitions();
        }
        Ok(())
    }

    /// The words begin with the command's name, in lower case.
    pub(super) fn run_definer(&mut self, words: &[impl AsRef<[u8]>]) -> CommandResult {
        let command = (words.first().and_then(|name| definer(name.as_ref())))
            .filter(|command| command.accepts(words.len()))
            .ok_or_else(wire::malformed)?;
        let args = OwnedArgs::from_iter(&words[1..]);
        self.edition().is_agreed = true;
        let outcome = (command.handler)(self, args.args(), &mut Reply::default());
        self.edition().is_agreed = false;
        outcome.map_err(|error| CommandError::Composed(error.text(command.name).into()))
    }
}

/// Whether CLUSTER INDEXES does.
pub fn needs_all_shards(args: Args) -> bool {
    args.len() > 2
}

/// CLUSTER INDEXES format <SURVEY | CATALOG | FIGURES index digest>
pub fn answer_about_indexes(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    open_request(db, &mut args)?;
    let (stamp, now) = (db.edition().stamp, db.wall_clock());
    reply.bulk(match Vec::from_iter(args)[..] {
        [b"SURVEY"] => wire::encode(&Survey {
            stamp,
            digest: db.digest_of_all(),
            has_indexes: !db.indexes().by_name.is_empty(),
            owned: Slots::owned(db.routes()),
            has_slots: has_slots(db.routes()),
        }),
        [b"CATALOG"] => wire::encode(&Catalog {
            stamp,
            indexes: db.indexes().definitions().map(Copied::of).collect(),
            last: (db.edition().last.as_deref())
                .filter(|(_, ended)| now - ended < REPLAY_MS)
                .map(|(last, _)| last.clone()),
        }),
        [b"FIGURES", name, digest] => {
            let id = db.same_index(name, wire::decode(digest)?)?;
            wire::encode(&Figures {
                statistics: db.index_statistics(id),
                owned: Slots::owned(db.routes()),
                is_settled: (db.shards.iter_mut()).all(|shard| shard.unsettled_slots().is_empty()),
            })
        }
        _ => return Err(CommandError::Syntax),
    });
    Ok(())
}

/// CLUSTER DEFINE format edit
///
/// Its reply tells whether the edit was made.
pub fn take_definition(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    open_request(db, &mut args)?;
    let (edit, before): (Edit, _) = (wire::decode(args.arg()?)?, db.digest_of_all());
    let is_due = edit.surveyed == (db.edition().stamp, before)
        && (!matches!(edit.action, Action::Lead(_)) || Slots::owned(db.routes()).has(0));
    if is_due {
        let last = match edit.action {
            Action::Lead(words) | Action::Replay(words) => {
                db.run_definer(&words)?;
                Some(LastChange { before, words })
            }
            Action::Copy(indexes) => db.copy_indexes(&indexes).map(|()| None)?,
            Action::Stamp => None,
        };
        db.set_stamp(edit.stamp, last);
    }
    reply.bulk(wire::encode(&is_due));
    Ok(())
}
