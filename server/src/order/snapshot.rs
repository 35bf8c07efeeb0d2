//! Gathers one instant of all shards, while they go on running commands.
//!
//! The instant is a `Mark` in every inbox. The thread that wants the snapshot then asks each shard
//! for a few steps at a time, so a slow disk slows the walk. What is about to change is kept
//! regardless; if that takes too much memory, the gate holds writers back.
//!
//! While a large key is on its way into the file, the shard that has it is always asked for more. So
//! the snapshot goes on whatever the writers do, and they wait for it, never it for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::CachePadded;
use tessera_shard::{
    Arrival, Chunk, Collator, Dialect, KeyId, MAX_SHARDS, MemoryGauge, Millis, Outline, Shard,
    SlotMask,
};

use super::background::{Background, ShardTurn};
use super::loan::answered;
use super::mailbox::{Job, ShardMessage};
use super::sequencer::{JournalMode, Mark};
use super::{Order, Tap};
use crate::client::Conditions;

/// The steps that a shard may be asked for in advance.
const STEPS_AHEAD: usize = 4;
/// The other shards go on until so many bytes wait for the end of a large key.
const READ_AHEAD: usize = 4 << 20;
/// A snapshot may add this part of the data to the process, or `MIN_ALLOWANCE` if that is more.
const ALLOWED_PART: usize = 16;
const MIN_ALLOWANCE: usize = 12 << 20;
/// Writers that wait go on when it is this far within that.
const MARGIN: usize = 1 << 20;

#[derive(Clone)]
pub(super) enum SnapshotStep {
    /// With the only slots that it takes, if not all.
    Begin(Millis, Dialect, Option<Arc<SlotMask>>),
    /// With the key that the file is waiting for.
    Continue(Option<KeyId>),
    /// Continue, but make no more chunks.
    Abandon,
}

pub(crate) enum Event {
    /// The first shard also brings the function libraries.
    Begun(Outline, Vec<Box<[u8]>>),
    Chunk(usize, Chunk),
    Arrival(usize, Arrival),
    Stepped {
        shard: usize,
        has_ended: bool,
    },
}

/// The bytes of a shard's data.
#[derive(Default)]
struct DataSize {
    at_mark: AtomicUsize,
    now: AtomicUsize,
}

/// The shards' way to the snapshot under way. There is one at a time.
pub(crate) struct SnapshotSink {
    pub(crate) events: (Sender<Event>, Receiver<Event>),
    is_open: AtomicBool,
    pub(crate) gauge: MemoryGauge,
    sizes: Box<[CachePadded<DataSize>]>,
}

impl Default for SnapshotSink {
    fn default() -> Self {
        Self {
            events: crossbeam_channel::unbounded(),
            is_open: AtomicBool::new(false),
            gauge: MemoryGauge::default(),
            sizes: (0..MAX_SHARDS).map(|_| CachePadded::default()).collect(),
        }
    }
}

impl SnapshotSink {
    /// The bytes that only a snapshot keeps alive: what has been encoded, what changes have set
    /// aside, and deleted or flushed data that is still due. None of them counts as data.
    pub(crate) fn memory(&self) -> usize {
        self.gauge.bytes()
    }

    fn send(&self, event: Event) {
        self.events.0.send(event).expect("the receiver is alive");
    }

    /// Whether the snapshot is within `margin` of its allowance. Keeping what has been deleted adds
    /// nothing to the process until writers take that room again.
    fn is_behind(&self, shards: usize, margin: usize) -> bool {
        let kept = self.memory() + margin;
        if kept <= MIN_ALLOWANCE {
            return false;
        }
        let (at_mark, now) = (self.sizes[..shards].iter()).fold((0, 0), |sums, size| {
            (
                sums.0 + size.at_mark.load(Relaxed),
                sums.1 + size.now.load(Relaxed),
            )
        });
        kept > MIN_ALLOWANCE.max(at_mark / ALLOWED_PART) + at_mark.saturating_sub(now)
    }

    /// Any thread may close the gate. The snapshot's thread opens it, at the latest as it ends.
    fn review(&self, order: &Order, may_open: bool) {
        let is_closed = (order.below.gate.conditions()).contains(Conditions::SNAPSHOT_BEHIND);
        if !is_closed && self.is_behind(order.shards(), 0) {
            order.below.gate.set(Conditions::SNAPSHOT_BEHIND, true);
            if !self.is_open.load(SeqCst) {
                order.below.gate.set(Conditions::SNAPSHOT_BEHIND, false);
            }
        } else if is_closed && may_open && !self.is_behind(order.shards(), MARGIN) {
            order.below.gate.set(Conditions::SNAPSHOT_BEHIND, false);
        }
    }

    fn begin(&self, order: &Order, shard: &mut Shard, now: Millis, dialect: Dialect) {
        let (size, bytes) = (&self.sizes[shard.number()], shard.usage().dataset);
        size.at_mark.store(bytes, Relaxed);
        size.now.store(bytes, Relaxed);
        // Libraries change only while all shards are held, so this one is enough to pin them.
        let libraries = match shard.number() {
            0 => order.below.scripts.functions.sources(),
            _ => Vec::new(),
        };
        let outline = shard.begin_snapshot(now, dialect, &self.gauge);
        self.send(Event::Begun(outline, libraries));
    }

    /// Call it after commands have run on these shards, before any is handed back.
    #[inline]
    pub(crate) fn collect(&self, order: &Order, shards: &mut [Box<Shard>]) {
        if self.is_open.load(SeqCst) {
            self.gather(order, shards);
        }
    }

    #[inline(never)]
    fn gather(&self, order: &Order, shards: &mut [Box<Shard>]) {
        for shard in shards {
            let (number, (chunk, arrivals)) = (shard.number(), shard.take_captured());
            (self.sizes[number].now).store(shard.usage().dataset, Relaxed);
            let chunk = chunk.map(|chunk| Event::Chunk(number, chunk));
            let arrivals = (arrivals.into_iter()).map(|arrival| Event::Arrival(number, arrival));
            arrivals.chain(chunk).for_each(|event| self.send(event));
        }
        self.review(order, false);
    }
}

impl Background for SnapshotStep {
    fn event(&self) -> &'static str {
        "snapshot-step"
    }

    fn step(&self, turn: ShardTurn) -> bool {
        let ShardTurn {
            order,
            shard,
            context,
            ..
        } = turn;
        let (sink, number) = (&order.snapshots, shard.number());
        let wanted = match *self {
            Self::Begin(now, dialect, ref slots) => {
                sink.begin(order, shard, now, dialect);
                (slots.iter()).for_each(|slots| shard.restrict_snapshot(now, slots.clone()));
                return true;
            }
            Self::Continue(wanted) => wanted,
            Self::Abandon => {
                shard.abandon_snapshot();
                None
            }
        };
        let send = |chunk| sink.send(Event::Chunk(number, chunk));
        let has_ended = shard.continue_snapshot(context, wanted, send);
        sink.send(Event::Stepped {
            shard: number,
            has_ended,
        });
        !has_ended
    }
}

/// How a shard's part stands, by the events that have been received.
#[derive(Clone, Copy, Default)]
struct ShardProgress {
    steps_due: usize,
    has_ended: bool,
}

/// A snapshot under way, as an iterator that waits for its chunks. Dropping it early abandons it.
pub(crate) struct Snapshot {
    order: &'static Order,
    /// These two are complete once `wait_for_outline` has returned.
    pub(crate) outline: Outline,
    pub(crate) libraries: Vec<Box<[u8]>>,
    /// How many shards have yet to reach the mark.
    awaited: usize,
    shards: Vec<ShardProgress>,
    is_abandoned: bool,
    chunks: Collator,
    /// The shard that has each large key that has been begun or moved.
    homes: BTreeMap<KeyId, usize>,
}

impl Snapshot {
    /// The instant lies between the batches published before this call and those after. With `cut`,
    /// the journal is cut there, and is on or off from then on. The note is as for `Order::note`.
    pub(crate) fn begin<T: Send + 'static>(
        order: &'static Order,
        now: Millis,
        cut: Option<bool>,
        note: impl FnOnce() -> T + Send + 'static,
    ) -> (Self, Receiver<T>) {
        let (note, answer) = answered(note);
        let mark = Mark {
            cut,
            note,
            ..Mark::default()
        };
        (
            Self::begin_at(order, (now, Dialect::Redis, None), mark),
            answer,
        )
    }

    /// The same, without a cut. With `streams`, the journal feeds the
    /// replication stream from there on.
    pub(crate) fn begin_noted<T: Send + 'static>(
        order: &'static Order,
        now: Millis,
        dialect: Dialect,
        streams: bool,
        note: impl FnOnce() -> T + Send + 'static,
    ) -> (Self, Receiver<T>) {
        let (note, answer) = answered(note);
        let mark = Mark {
            change: Some(&|mode: &mut JournalMode| mode.is_streaming |= streams),
            note,
            ..Mark::default()
        };
        (Self::begin_at(order, (now, dialect, None), mark), answer)
    }

    /// Of the keys of some slots, with a tap that has all effects from its instant on, up to `limit` bytes.
    pub(crate) fn begin_for_slots(
        order: &'static Order,
        now: Millis,
        slots: SlotMask,
        limit: usize,
    ) -> (Self, Tap) {
        let (tap, open) = Tap::new(order, limit);
        let mark = Mark {
            change: Some(&|mode: &mut JournalMode| mode.taps += 1),
            note: Some(Box::new(open)),
            ..Mark::default()
        };
        let extent = (now, Dialect::Redis, Some(Arc::new(slots)));
        (Self::begin_at(order, extent, mark), tap)
    }

    fn begin_at(
        order: &'static Order,
        (now, dialect, slots): (Millis, Dialect, Option<Arc<SlotMask>>),
        mark: Mark,
    ) -> Self {
        let begin = SnapshotStep::Begin(now, dialect, slots);
        assert!(
            !order.snapshots.is_open.swap(true, SeqCst),
            "there is one snapshot at a time"
        );
        order.sequencer.mark(
            order,
            Mark {
                job: Some(&|| Job::Background(Box::new(begin.clone()))),
                ..mark
            },
        );
        Self {
            order,
            outline: Outline::default(),
            libraries: Vec::new(),
            awaited: order.shards(),
            shards: vec![ShardProgress::default(); order.shards()],
            is_abandoned: false,
            chunks: Collator::default(),
            homes: BTreeMap::new(),
        }
    }

    pub(crate) fn wait_for_outline(&mut self) {
        while self.awaited > 0 {
            self.wait();
        }
    }

    /// A key's arrival is received before the end of the shard that it left.
    pub(crate) fn has_ended(&self) -> bool {
        (self.shards.iter()).all(|shard| shard.has_ended && shard.steps_due == 0)
    }

    fn wait(&mut self) {
        self.receive(
            self.order
                .snapshots
                .events
                .1
                .recv()
                .expect("the sender is alive"),
        );
    }

    pub(crate) fn receive(&mut self, event: Event) {
        match event {
            Event::Begun(outline, libraries) => {
                self.outline.merge(&outline);
                self.libraries.extend(libraries);
                self.awaited -= 1;
            }
            Event::Chunk(..) if self.is_abandoned => {}
            Event::Chunk(shard, chunk) => {
                if let Some(key) = chunk.piece_of {
                    match chunk.leaves_open() {
                        Some(_) => self.homes.insert(key, shard),
                        None => self.homes.remove(&key),
                    };
                }
                self.chunks.push(chunk);
            }
            Event::Arrival(shard, arrival) => {
                self.homes.insert(arrival.key, shard);
                self.shards[shard].has_ended = false;
            }
            Event::Stepped { shard, has_ended } => {
                self.shards[shard].steps_due -= 1;
                self.shards[shard].has_ended = has_ended;
            }
        }
        self.ask_for_steps();
    }

    fn ask_for_steps(&mut self) {
        let wanted = self.chunks.open_key();
        let step = match self.is_abandoned {
            true => SnapshotStep::Abandon,
            false => SnapshotStep::Continue(wanted),
        };
        let home = wanted.map(|key| self.homes[&key]);
        for (number, shard) in self.shards.iter_mut().enumerate() {
            let is_wanted = self.chunks.held_bytes() < READ_AHEAD || home == Some(number);
            if self.awaited == 0 && is_wanted && !shard.has_ended && shard.steps_due < STEPS_AHEAD {
                let mailbox = &self.order.mailboxes[number];
                for _ in std::mem::replace(&mut shard.steps_due, STEPS_AHEAD)..STEPS_AHEAD {
                    mailbox.assign(ShardMessage::Job(Job::Background(Box::new(step.clone()))));
                }
                mailbox.wake();
            }
        }
    }
}

impl Iterator for Snapshot {
    type Item = Chunk;

    fn next(&mut self) -> Option<Chunk> {
        loop {
            self.order.snapshots.review(self.order, true);
            match self.chunks.pop() {
                None if !self.has_ended() => self.wait(),
                chunk => return chunk,
            }
        }
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        (self.is_abandoned, self.chunks) = (true, Collator::default());
        if !std::thread::panicking() {
            self.ask_for_steps();
            self.for_each(drop);
        }
        self.order.snapshots.is_open.store(false, SeqCst);
        if (self.order.below.gate.conditions()).contains(Conditions::SNAPSHOT_BEHIND) {
            self.order
                .below
                .gate
                .set(Conditions::SNAPSHOT_BEHIND, false);
        }
    }
}
