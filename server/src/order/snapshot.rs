//! Gathers one instant of all shards, while they go on running commands.
//!
//! The instant is a `Mark` in every inbox. The thread that wants the snapshot then asks each shard
//! for a few steps at a time, so a slow disk slows the walk. Keys that are about to change are
//! captured regardless; if too many of those wait, the gate holds writers back.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crossbeam_channel::{Receiver, Sender};
use tessera_shard::{Chunk, Context, Millis, Outline, Shard};

use super::loan::answered;
use super::sequencer::{Mark, Regime};
use super::station::{Job, Work};
use crate::gate::Conditions;
use crate::server::Server;

/// The steps that a shard may be asked for in advance.
const STEPS_AHEAD: usize = 4;
/// Writers wait from this many bytes of chunks, until half are gone.
const MAX_QUEUED: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(super) enum Step {
    Begin(Millis),
    Continue,
    /// Continue, but make no more chunks.
    Abandon,
}

pub(super) enum Event {
    /// The first shard also brings the function libraries.
    Begun(Outline, Vec<Box<[u8]>>),
    Chunk(Chunk),
    Stepped {
        shard: usize,
        has_ended: bool,
    },
}

/// The shards' way to the snapshot under way. There is one at a time.
pub(crate) struct Feed {
    pub(super) events: (Sender<Event>, Receiver<Event>),
    is_open: AtomicBool,
    queued: AtomicUsize,
}

impl Default for Feed {
    fn default() -> Self {
        Self {
            events: crossbeam_channel::unbounded(),
            is_open: AtomicBool::new(false),
            queued: AtomicUsize::new(0),
        }
    }
}

impl Feed {
    fn send(&self, event: Event) {
        self.events.0.send(event).expect("the receiver is alive");
    }

    fn add(&self, server: &Server, chunk: Chunk) {
        // The chunk is sent afterwards, so its reader is sure to look at the gate again.
        if self.queued.fetch_add(chunk.bytes.len(), SeqCst) > MAX_QUEUED {
            server.set_conditions(Conditions::SNAPSHOT_BEHIND, true);
        }
        self.send(Event::Chunk(chunk));
    }

    pub(super) fn step(
        &self,
        server: &Server,
        shard: &mut Shard,
        context: &mut Context,
        step: Step,
    ) {
        if let Step::Begin(now) = step {
            // Libraries change only while all shards are held, so this one is enough to pin them.
            let libraries = match shard.number() {
                0 => server.scripts.functions.sources(),
                _ => Vec::new(),
            };
            return self.send(Event::Begun(shard.begin_snapshot(now), libraries));
        }
        if let Step::Abandon = step {
            shard.abandon_snapshot();
        }
        let has_ended = server.diagnosis.timed("snapshot-step", || {
            shard.continue_snapshot(context, |chunk| self.add(server, chunk))
        });
        self.send(Event::Stepped {
            shard: shard.number(),
            has_ended,
        });
    }

    /// Call it after commands have run on a shard.
    #[inline]
    pub(super) fn collect(&self, server: &Server, shard: &mut Shard) {
        if self.is_open.load(SeqCst) {
            shard.take_captured(|chunk| self.add(server, chunk));
        }
    }
}

/// A snapshot under way, as an iterator that waits for its chunks. Dropping it early abandons it.
pub(crate) struct Snapshot<'s> {
    server: &'s Server,
    /// These two are complete once `wait_for_outline` has returned.
    pub(crate) outline: Outline,
    pub(crate) libraries: Vec<Box<[u8]>>,
    /// How many shards have yet to reach the mark.
    awaited: usize,
    steps_due: usize,
    next_step: Step,
    chunks: VecDeque<Chunk>,
}

impl<'s> Snapshot<'s> {
    /// The instant lies between the batches published before this call and those after. With `cut`,
    /// the journal is cut there, and is on or off from then on.
    pub(crate) fn begin(server: &'s Server, now: Millis, cut: Option<bool>) -> Self {
        Self::begin_at(
            server,
            now,
            Mark {
                cut,
                ..Mark::default()
            },
        )
    }

    /// The same, with a note as for `Server::note`. With `streams`, the journal feeds the
    /// replication stream from there on.
    pub(crate) fn begin_noted<T: Send + 'static>(
        server: &'s Server,
        now: Millis,
        streams: bool,
        note: impl FnOnce(&Server) -> T + Send + 'static,
    ) -> (Self, Receiver<T>) {
        let (note, answer) = answered(note);
        let mark = Mark {
            change: Some(&|regime: &mut Regime| regime.is_streaming |= streams),
            note,
            ..Mark::default()
        };
        (Self::begin_at(server, now, mark), answer)
    }

    fn begin_at(server: &'s Server, now: Millis, mark: Mark) -> Self {
        assert!(
            !server.feed.is_open.swap(true, SeqCst),
            "there is one snapshot at a time"
        );
        server.sequencer.mark(
            server,
            Mark {
                job: Some(&|| Job::Snapshot(Step::Begin(now))),
                ..mark
            },
        );
        Self {
            server,
            outline: Outline::default(),
            libraries: Vec::new(),
            awaited: server.shards(),
            steps_due: 0,
            next_step: Step::Continue,
            chunks: VecDeque::new(),
        }
    }

    pub(crate) fn wait_for_outline(&mut self) {
        while self.awaited > 0 {
            self.wait();
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.awaited == 0 && self.steps_due == 0
    }

    fn wait(&mut self) {
        self.receive(
            self.server
                .feed
                .events
                .1
                .recv()
                .expect("the sender is alive"),
        );
    }

    pub(super) fn receive(&mut self, event: Event) {
        match event {
            Event::Begun(outline, libraries) => {
                self.outline.merge(&outline);
                self.libraries.extend(libraries);
                self.awaited -= 1;
                if self.awaited == 0 {
                    (0..self.server.shards() * STEPS_AHEAD)
                        .for_each(|nth| self.ask(nth / STEPS_AHEAD));
                }
            }
            Event::Chunk(chunk) => self.chunks.push_back(chunk),
            Event::Stepped { shard, has_ended } => {
                self.steps_due -= 1;
                if !has_ended {
                    self.ask(shard);
                }
            }
        }
    }

    fn ask(&mut self, shard: usize) {
        self.steps_due += 1;
        let station = &self.server.stations[shard];
        station.assign(Work::Job(Job::Snapshot(self.next_step)));
        station.wake();
    }
}

impl Iterator for Snapshot<'_> {
    type Item = Chunk;

    fn next(&mut self) -> Option<Chunk> {
        while self.chunks.is_empty() && !self.has_ended() {
            self.wait();
        }
        let chunk = self.chunks.pop_front()?;
        let len = chunk.bytes.len();
        if self.server.feed.queued.fetch_sub(len, SeqCst) - len < MAX_QUEUED / 2
            && self
                .server
                .gate
                .conditions()
                .contains(Conditions::SNAPSHOT_BEHIND)
        {
            self.server
                .set_conditions(Conditions::SNAPSHOT_BEHIND, false);
        }
        Some(chunk)
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        self.next_step = Step::Abandon;
        if !std::thread::panicking() {
            self.for_each(drop);
        }
        self.server.feed.is_open.store(false, SeqCst);
    }
}
