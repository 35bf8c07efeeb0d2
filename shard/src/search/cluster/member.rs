//! A primary's part in a query that some node coordinates.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tessera_protocol::{Reply, SLOTS, slot};
use tessera_search::execution::{self, Answer, Hiding, Party};
use tessera_search::settings::{SearchSettings, UNLIMITED_RESULTS};
use tessera_search::wire;

use super::open_request;
use super::slots::{Coverage, Moves, Slots};
use crate::search::inquiry::{Prepare, Running, asking, inquire_with};
use crate::search::{DATABASE, IndexId};
use crate::{Args, CommandError, CommandResult, Db, Millis, Route, Routes, Shard, shard_of_slot};

/// The most keys that a shard lists for a query: those of the slots that move key by key.
const MAX_UNSETTLED_KEYS: usize = 1 << 16;

/// The query behind the count of documents in FT.INFO.
pub(super) const COUNT: &[u8] = b"count";

pub(super) fn query_named(name: &[u8]) -> CommandResult<Prepare> {
    Ok(match name {
        b"ft.search" => execution::search,
        b"ft.aggregate" => execution::aggregate,
        b"ft.hybrid" => execution::hybrid,
        b"ft.profile" => execution::profile,
        b"ft.tagvals" => execution::tag_values,
        COUNT => execution::count_documents,
        _ => return Err(wire::malformed().into()),
    })
}

/// What a coordinator sends with the client's words.
#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    /// Of the coordinator's definition of the index.
    pub(super) digest: u64,
    pub(super) number: u16,
    pub(super) is_resp3: bool,
    pub(super) settings: SearchSettings,
    pub(super) sums: Vec<u8>,
    /// The member is to answer for the other keys of these slots.
    pub(super) arriving: Moves,
}

/// What the shards find out about their slots as they come to the query's place.
pub(in crate::search) struct Member {
    arriving: Moves,
    coverage: Coverage,
    /// By shard.
    hidden: Vec<Arc<Hidden>>,
}

/// The keys that a shard leaves out.
#[derive(Default)]
pub(in crate::search) struct Hidden {
    /// In order.
    keys: Vec<Vec<u8>>,
    /// Those of the slots that these hide, if they are too many to list.
    routes: Option<Arc<Routes>>,
}

impl Hiding for Hidden {
    fn keys(&self) -> &[Vec<u8>] {
        &self.keys
    }

    fn has_unlisted(&self) -> bool {
        self.routes.is_some()
    }

    fn is_unlisted(&self, key: &[u8]) -> bool {
        (self.routes.as_ref()).is_some_and(|routes| routes.hides(slot(key)))
    }
}

/// CLUSTER SEARCH format header command index [argument ...]
pub fn answer_query(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    inquire_with(db, reply, |db, home| {
        open_request(db, &mut args)?;
        let (header, prepare): (Header, _) =
            (wire::decode(args.arg()?)?, query_named(args.arg()?)?);
        let (settings, sums, number) = (header.settings, header.sums, header.number);
        let most_results = (settings.max_search_results).max(settings.max_aggregate_results);
        wire::check((1..=4).contains(&settings.dialect) && most_results <= UNLIMITED_RESULTS)?;
        let id = db.same_index(args.arg()?, header.digest)?;
        let mut asking = asking(db, id, header.is_resp3, home);
        (asking.settings, asking.party) = (settings, Party::Member { number, sums });
        let member = Member {
            arriving: header.arriving,
            coverage: Coverage {
                whole: Slots(db.routes().open.into()),
                ..Coverage::default()
            },
            hidden: vec![Arc::default(); db.total],
        };
        let execution = prepare(asking, &Vec::from_iter(args))?;
        Running::new(id, execution, Some(member.into()))
    })
}

impl Shard {
    /// Its slots that are on the move, and those of other nodes that it has keys of. Only a change of the
    /// routes or a load adds to them.
    pub(super) fn unsettled_slots(&mut self) -> Arc<[u16]> {
        let (routes, tables) = (&self.routes, &mut self.tables);
        let is_unsettled = |slot: &u16| match routes.of(*slot) {
            Route::Here => false,
            Route::Migrating { .. } | Route::Importing { .. } => true,
            _ if routes.is_barred(*slot) => true,
            _ => (tables.get_mut(DATABASE)).is_some_and(|table| table.count_in_slot(*slot) > 0),
        };
        let own = (0..SLOTS as u16).filter(|slot| shard_of_slot(*slot, self.total) == self.number);
        let unsettled = &mut self.observers.indexes.edition.unsettled;
        (unsettled.get_or_insert_with(|| own.filter(is_unsettled).collect())).clone()
    }

    /// Those of a slot's keys that an index could have.
    fn keys_for(&mut self, id: IndexId, slot: u16, now: Millis) -> Vec<Vec<u8>> {
        let schema = self.observers.indexes.all[id].schema().clone();
        let keys = self.table(DATABASE).keys_in_slot(slot, usize::MAX);
        let covered = keys.into_iter().filter(|key| schema.covers(key));
        let mut keys = Vec::from_iter(covered.map(Vec::from));
        keys.retain(|key| (self.tables.entry(DATABASE, key)).is_some_and(|it| !it.is_expired(now)));
        keys
    }
}

impl Member {
    /// Notes what a shard answers for, and tells whether it has keys to hide.
    pub(in crate::search) fn arrive(
        &mut self,
        shard: &mut Shard,
        (id, now): (IndexId, Millis),
    ) -> CommandResult<bool> {
        let (slots, routes) = (shard.unsettled_slots(), shard.routes.clone());
        let (table, mut counts) = (shard.table(DATABASE), [0, 0]);
        for &slot in &*slots {
            counts[usize::from(routes.hides(slot))] += table.count_in_slot(slot);
        }
        // Listing a key costs several times as much as testing a document's.
        let lists_all = counts[1] <= (table.len() / 8).min(MAX_UNSETTLED_KEYS);
        if counts[0] > MAX_UNSETTLED_KEYS {
            return Err(CommandError::Message(
                "TRYAGAIN A node has too many keys in slots that are moving",
            ));
        }
        let own = (self.arriving.iter())
            .filter(|(slot, _)| shard_of_slot(**slot, shard.total) == shard.number);
        let mut hidden = Vec::from_iter(own.flat_map(|(_, keys)| keys).cloned());
        for &slot in &*slots {
            self.coverage.note(slot, &routes);
            if let Some(leaving) = self.coverage.leaving.get_mut(&slot) {
                *leaving = shard.keys_for(id, slot, now);
            } else if !self.arriving.contains_key(&slot) && (lists_all || !routes.hides(slot)) {
                hidden.extend(shard.keys_for(id, slot, now));
            }
        }
        hidden.sort_unstable();
        let has_any = !hidden.is_empty() || !lists_all;
        self.hidden[shard.number] = Arc::new(Hidden {
            keys: hidden,
            routes: (!lists_all).then_some(routes),
        });
        Ok(has_any)
    }

    pub(in crate::search) fn hidden(&self, shard: usize) -> Arc<Hidden> {
        self.hidden[shard].clone()
    }

    pub(in crate::search) fn answer(self, posts: Vec<u8>) -> Answer {
        Box::new(move |reply| {
            reply.bulk([wire::encode(&self.coverage), posts].concat());
            Ok(())
        })
    }
}
