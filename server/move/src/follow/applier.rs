//! Keeps some slots of the target as one of the source's shards has them.
//!
//! It writes only to the slots that it **holds**, and no two appliers hold the same. So a slot that moves
//! within the source is let go by one, and is stale for the other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tessera_protocol::Frame;
use tessera_shard::{Definitions, Millis};

use super::ledger::Ledger;
use super::spool::Item;
use super::stream::Stream;
use super::{Link, Plan, Shared};
use crate::client::{Reply, Router};
use crate::scratch::Scratch;

/// The wait for a cluster to recover, and for work.
pub(super) const PAUSE: Duration = Duration::from_millis(20);
/// With more doubted keys, the stream waits while they are copied.
const MANY_DOUBTS: usize = 100_000;

/// How far an applier has come.
#[derive(Clone, Default)]
pub(super) struct Status {
    /// The edition of the plan that it works by.
    pub(super) edition: u64,
    /// The replication id and the offset of what it has applied. There is none without a whole snapshot.
    pub(super) position: Option<(String, u64)>,
    /// Of the last snapshot.
    pub(super) keys_loaded: u64,
    pub(super) keys_copied_again: u64,
    pub(super) doubted: usize,
    /// With those that another applier has yet to let go.
    pub(super) stale_slots: usize,
    /// The target has exactly what the source had at the position.
    pub(super) is_exact: bool,
    pub(super) trouble: Option<String>,
    pub(super) definitions: Arc<Definitions>,
}

pub(super) struct Applier<'a> {
    pub(super) shared: &'a Shared,
    pub(super) link: &'a Link,
    pub(super) plan: Arc<Plan>,
    pub(super) source: Router<'a>,
    pub(super) target: Router<'a>,
    pub(super) held: BTreeSet<u16>,
    awaited: Vec<u16>,
    pub(super) ledger: Ledger,
    pub(super) scratch: Scratch,
    /// There is none without a whole snapshot.
    pub(super) stream: Option<Stream>,
    pub(super) status: Status,
    /// When an offset and a time were last read on the source, and those two.
    pub(super) landmark: (Instant, Option<(u64, Millis)>),
}

pub(super) fn run(shared: &Shared, link: &Link) -> Result<()> {
    let plan = shared.plan();
    let mut applier = Applier {
        shared,
        link,
        source: Router::new(&shared.source, plan.source.clone(), 0),
        target: Router::new(&shared.target, plan.target.clone(), 0),
        plan,
        held: BTreeSet::new(),
        awaited: Vec::new(),
        ledger: Ledger::default(),
        scratch: Scratch::default(),
        stream: None,
        status: Status::default(),
        landmark: (Instant::now(), None),
    };
    let mut repair_at = Instant::now();
    while applier.status.edition == 0 || applier.plan.primary(link).is_some() {
        let patience = match applier.status.doubted + applier.status.stale_slots {
            1.. if applier.stream.is_some() => repair_at.saturating_duration_since(Instant::now()),
            _ => PAUSE,
        };
        let mut item = applier.next_item(patience)?;
        let is_current = link.spool.is_empty();
        let _working = shared.work.read();
        applier.prepare();
        while let Some(taken) = item {
            item = applier.take(taken)?;
        }
        while applier.ledger.doubted() > MANY_DOUBTS && applier.repair()? {
            applier.prepare();
        }
        // What is copied while the stream is behind would only be kept waiting for it.
        if repair_at <= Instant::now() && is_current {
            let has_more = applier.repair()?;
            repair_at = Instant::now() + if has_more { Duration::ZERO } else { PAUSE };
        }
        applier.publish();
    }
    Ok(())
}

impl Applier<'_> {
    pub(super) fn next_item(&self, patience: Duration) -> Result<Option<Item>> {
        (self.link.spool.take(patience)).context("a temporary file cannot be read")
    }

    /// Gives any item that has cut a snapshot short.
    fn take(&mut self, item: Item) -> Result<Option<Item>> {
        match (item, &mut self.stream) {
            (Item::Snapshot { history, offset }, _) => return self.load_snapshot(history, offset),
            (Item::Bytes(bytes), Some(_)) => self.apply(&bytes)?,
            (Item::Resumed(history), Some(stream)) if history != stream.history => {
                self.ledger.fork(stream.position);
                (stream.history, self.landmark.1) = (history, None);
            }
            _ => {}
        }
        Ok(None)
    }

    /// Takes up the latest plan, and waits until all the target's primaries answer.
    pub(super) fn prepare(&mut self) {
        loop {
            self.plan = self.shared.plan();
            self.source.layout = self.plan.source.clone();
            if !Arc::ptr_eq(&self.target.layout, &self.plan.target) {
                let old = std::mem::replace(&mut self.target.layout, self.plan.target.clone());
                let new = &self.plan.target;
                for &slot in &self.held {
                    if new.moving.contains(&slot) || !old.owner(slot).goes_on_as(new.owner(slot)) {
                        self.ledger.mark_stale(slot);
                    }
                }
            }
            let Err(error) = self.target.connect_all() else {
                break;
            };
            self.status.trouble = Some(format!("{error:#}"));
            self.publish();
            thread::sleep(5 * PAUSE);
            self.status.trouble = None;
        }
        if self.status.edition != self.plan.edition || !self.awaited.is_empty() {
            self.trade_slots();
            self.status.edition = self.plan.edition;
        }
    }

    /// Nothing that it has sent may still be on its way.
    fn trade_slots(&mut self) {
        let own = self.plan.primary(self.link).into_iter();
        let wanted = BTreeSet::from_iter(own.flat_map(|node| node.slots()));
        let mut taken = self.shared.taken.lock();
        for slot in &self.held - &wanted {
            self.held.remove(&slot);
            self.ledger.release(slot);
            taken.remove(&slot);
        }
        self.awaited.clear();
        for slot in &wanted - &self.held {
            if taken.insert(slot) {
                self.held.insert(slot);
                self.ledger.mark_stale(slot);
            } else {
                self.awaited.push(slot);
            }
        }
    }

    pub(super) fn mark_all_stale(&mut self) {
        (self.held.iter()).for_each(|slot| self.ledger.mark_stale(*slot));
    }

    /// Whether none of the replies is an error. One that will not pass ends the move.
    pub(super) fn succeeded(&mut self, replies: &[Frame], role: &str) -> Result<bool> {
        for (reply, error) in replies.iter().filter_map(|it| Some((it, it.error()?))) {
            anyhow::ensure!(reply.is_passing(), "the {role} answers: {error}");
            self.note_trouble(role, &error);
        }
        Ok(replies.iter().all(|reply| reply.code().is_none()))
    }

    pub(super) fn note_trouble(&mut self, role: &str, error: &str) {
        self.status.trouble = Some(match error.strip_prefix("IOERR ") {
            Some(cause) => cause.into(),
            None => format!("the {role} answers: {error}"),
        });
    }

    pub(super) fn publish(&mut self) {
        let (status, stream) = (&mut self.status, self.stream.as_ref());
        status.position = stream.map(|stream| (stream.history.clone(), stream.position));
        status.doubted = self.ledger.doubted();
        status.stale_slots = self.ledger.stale().len() + self.awaited.len();
        status.is_exact =
            self.awaited.is_empty() && stream.is_some_and(|it| self.ledger.is_exact(it.position));
        status.trouble.take_if(|_| status.is_exact);
        self.link.status.lock().clone_from(status);
    }
}
