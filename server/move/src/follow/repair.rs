//! Copies doubted keys and stale slots again, with the commands of a client, while the stream goes on.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use tessera_protocol::{Frame, slot};
use tessera_shard::{Attributes, Millis, has_timed_fields};

use super::applier::Applier;
use super::ledger::{Expiry, Window};
use super::log;
use crate::client::{Batch, Info, Reply};
use crate::quoted;
use crate::restore::Value;

const BATCH_SLOTS: usize = 512;
const LISTED_KEYS: usize = 16_384;
const BATCH_KEYS: usize = 512;
const BATCH_BYTES: usize = 8 << 20;
/// How often the ledger drops the deadlines of keys that have gone without a DEL.
const TIDYING: Duration = Duration::from_secs(60);

impl Applier<'_> {
    /// Does a bounded share, and tells whether more could be done at once.
    pub(super) fn repair(&mut self) -> Result<bool> {
        let Some(position) = self.stream.as_ref().map(|stream| stream.position) else {
            return Ok(false);
        };
        self.tidy(position);
        let has_listed = self.ledger.doubted() < BATCH_KEYS && self.list_slots()?;
        let has_more = self.copy_keys()?;
        self.ledger.pass(position);
        Ok(has_listed || has_more)
    }

    fn tidy(&mut self, position: u64) {
        let (true, Some(&slot)) = (self.landmark.0.elapsed() > TIDYING, self.held.first()) else {
            return;
        };
        match self.landmark.1 {
            Some((offset, _)) if position < offset => return,
            Some((_, time)) => self.ledger.forget_deadlines_before(time),
            None => {}
        }
        let read = self.read_source(slot, |batch| batch.push(slot, &[&"TIME"]));
        let landmark = read.and_then(|(window, replies)| {
            let seconds: Millis = replies[0].item(0).integer()?;
            Some((window.end, (seconds - 1) * 1000))
        });
        self.landmark = (Instant::now(), landmark);
    }

    /// Gives the replies to some requests and their window, if they come from the stream's own primary.
    fn read_source(
        &mut self,
        slot: u16,
        fill: impl FnOnce(&mut Batch),
    ) -> Option<(Window, Vec<Frame>)> {
        let mut batch = Batch::default();
        batch.push(slot, &[&"INFO", &"replication"]);
        fill(&mut batch);
        batch.push(slot, &[&"INFO", &"replication"]);
        let mut replies = self.source.exchange(&batch);
        let (last, first) = (replies.pop()?, replies.remove(0));
        if let Some(error) = last.error() {
            self.note_trouble("source", &error);
        }
        let history = &self.stream.as_ref()?.history;
        let offset =
            |info: Info| (info.is_primary() && info.history() == history).then(|| info.offset());
        let (start, end) = (offset(Info::of(&first))?, offset(Info::of(&last))?);
        Some((Window { start, end }, replies))
    }

    /// Removes the target's keys in some slots, and tells whether that has succeeded.
    pub(super) fn clear(&mut self, slots: &[u16]) -> Result<bool> {
        let mut slots = slots.to_vec();
        while !slots.is_empty() {
            let (mut listing, mut removal) = (Batch::default(), Batch::default());
            slots.iter().for_each(|slot| list(&mut listing, *slot, 256));
            let lists = self.target.exchange(&listing);
            if !self.succeeded(&lists, "target")? {
                return Ok(false);
            }
            for (slot, keys) in std::mem::take(&mut slots).into_iter().zip(&lists) {
                if let keys @ [_, ..] = keys.items() {
                    removal.push(
                        slot,
                        &[&"UNLINK", &Vec::from_iter(keys.iter().map(Reply::bytes))],
                    );
                    slots.push(slot);
                }
            }
            let replies = self.target.exchange(&removal);
            if !self.succeeded(&replies, "target")? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Turns some stale slots into doubted keys. No one node has all keys of a slot that is moving.
    fn list_slots(&mut self) -> Result<bool> {
        let layouts = [&self.plan.source, &self.plan.target];
        let is_still = |slot: &u16| !layouts.iter().any(|it| it.moving.contains(slot));
        let stale = self.ledger.stale().iter().copied();
        let mut slots = Vec::from_iter(stale.filter(is_still).take(BATCH_SLOTS));
        let mut counting = Batch::default();
        for &slot in &slots {
            counting.push(slot, &[&("CLUSTER", "COUNTKEYSINSLOT"), &i64::from(slot)]);
        }
        slots.truncate(fitting(&self.source.exchange(&counting), LISTED_KEYS).0);
        let Some(&first) = slots.first() else {
            return Ok(false);
        };
        let fill = |batch: &mut Batch| {
            slots
                .iter()
                .for_each(|slot| list(batch, *slot, i32::MAX.into()))
        };
        let Some((window, lists)) = self.read_source(first, fill) else {
            return Ok(false);
        };
        if !self.succeeded(&lists, "source")? || !self.clear(&slots)? {
            return Ok(false);
        }
        for (slot, keys) in slots.into_iter().zip(lists) {
            self.ledger.begin_slot(slot, window.end);
            (keys.items().iter()).for_each(|key| self.ledger.doubt(key.bytes(), false));
        }
        Ok(true)
    }

    /// Tells whether more could be copied at once.
    fn copy_keys(&mut self) -> Result<bool> {
        let due = self
            .ledger
            .due(BATCH_KEYS, self.shared.is_hurried.load(Relaxed));
        let mut keys = Vec::from_iter(due.iter().map(|key| &**key));
        let (count, expected) = fitting(
            &self.source.ask_each(&keys, &("MEMORY", "USAGE")),
            BATCH_BYTES,
        );
        keys.truncate(count);
        let fill = |batch: &mut Batch| {
            batch.expected = expected;
            for key in &keys {
                for command in ["TYPE", "PEXPIRETIME", "DUMP"] {
                    batch.push(slot(key), &[&command, key]);
                }
            }
        };
        let read = keys
            .first()
            .and_then(|key| self.read_source(slot(key), fill));
        let Some((window, mut replies)) = read else {
            return Ok(false);
        };
        let (mut values, mut series) = (Vec::new(), Vec::new());
        for (&key, replies) in keys.iter().zip(replies.as_chunks_mut().0) {
            self.ledger.postpone(key);
            if !self.succeeded(replies, "source")? {
                continue;
            }
            let [kind, deadline, dumped] = replies;
            if kind.bytes() == b"TSDB-TYPE" {
                series.push(key);
            } else if self.ledger.was_series(key) {
                self.ledger.mark_stale(slot(key));
            }
            values.push(value(key, deadline, dumped));
        }
        let infos = self.source.ask_each(&series, &"TS.INFO");
        if infos.iter().any(Reply::is_passing) {
            return Ok(false);
        } else if let Some((key, _)) = series.iter().zip(infos).find(|(_, it)| it.tells_of_rules())
        {
            log(format_args!(
                "Only a snapshot has the compaction rules of {}",
                quoted(key)
            ));
            self.stream = None;
            self.link.wants_snapshot.store(true, Relaxed);
            return Ok(false);
        }
        for (value, is_there) in values.iter().zip(self.restore(&values)?) {
            if is_there {
                self.ledger.copied(&value.key, window, value.size());
                self.status.keys_copied_again += 1;
            }
        }
        Ok(keys.len() < due.len() || due.len() == BATCH_KEYS)
    }

    /// Tells of each whether the target has it now.
    pub(super) fn restore(&mut self, values: &[Value]) -> Result<Vec<bool>> {
        let errors =
            (self.shared.restorer).restore((&mut self.target, &mut self.scratch), values)?;
        for (value, error) in values.iter().zip(&errors) {
            let expiry = Expiry {
                deadline: value.attributes.deadline,
                has_timed_fields: value.payload.as_deref().is_some_and(has_timed_fields),
            };
            match error {
                None => self.ledger.set_expiry(&value.key, expiry),
                Some(error) => self.note_trouble("target", error),
            }
        }
        Ok(errors.iter().map(Option::is_none).collect())
    }
}

/// How many of some sizes it takes to fill this room, and their sum. One that is not told counts as none.
fn fitting(sizes: &[Frame], room: usize) -> (usize, usize) {
    let (mut count, mut sum) = (0, 0_usize);
    while sum < room && count < sizes.len() {
        sum = sum.saturating_add(sizes[count].integer().unwrap_or(0) as usize);
        count += 1;
    }
    (count, sum)
}

fn list(batch: &mut Batch, slot: u16, most: i64) {
    batch.push(
        slot,
        &[&("CLUSTER", "GETKEYSINSLOT"), &i64::from(slot), &most],
    );
}

/// From the replies to PEXPIRETIME and DUMP. If the key has changed between them, the window has that write.
fn value(key: &[u8], deadline: &Frame, dumped: &mut Frame) -> Value {
    let payload = match dumped {
        Frame::Bulk(payload) => Some(std::mem::take(payload)),
        _ => None,
    };
    let deadline = deadline
        .integer()
        .filter(|time| *time >= 0 && payload.is_some());
    Value {
        key: key.into(),
        payload,
        attributes: Attributes {
            deadline,
            ..Attributes::default()
        },
    }
}
