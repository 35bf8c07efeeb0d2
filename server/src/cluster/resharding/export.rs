//! The source's side of an atomic migration. It sends the snapshot and the stream, and commits the
//! handoff itself, so that it knows when it must no longer serve the slots.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::cargo::{Delivery, SlotSnapshot, SlotStream, overflow};
use super::hold::Hold;
use super::link::{Link, plain_request};
use super::task::{Ending, Setback, Stage, TaskHandle};
use super::{TICK, check_peer};
use crate::client::Extent;
use crate::cluster::change::Handoff;
use crate::cluster::{Change, Cluster, Id, SlotSet, moves};
use crate::host::process::clock_millis;

/// After this many bytes the target waits for its replicas, so that they never fall far behind.
const CONFIRM_EVERY: usize = 16 << 20;

/// What a target asks for.
pub(crate) struct Export {
    pub(crate) slots: SlotSet,
    pub(crate) target: Id,
    /// Names this attempt, at the target.
    pub(crate) token: u64,
    /// How many the target has.
    pub(crate) shards: usize,
}

struct Exporter<'a> {
    cluster: &'static Cluster,
    task: &'a TaskHandle,
    export: &'a Export,
    /// As the attempt began. A node that has been a replica since has a gap in its stream.
    role_changes: u64,
    link: Link,
    /// The most bytes that may wait to be sent.
    limit: usize,
    snapshot: Option<SlotSnapshot>,
    stream: Option<SlotStream>,
    unconfirmed_bytes: usize,
    hold: Option<Hold>,
}

pub(super) fn run(cluster: &'static Cluster, task: &TaskHandle, export: &Export) -> Ending {
    task.edit(|task| (task.stage, task.started_at) = (Stage::Connecting, Some(clock_millis())))?;
    // The target may have heard of a change that this node has not.
    cluster.change(Change::Refresh)?;
    let view = cluster.view()?;
    let limit = cluster.config.get().client_output_buffer_limit.replica.hard;
    let mut exporter = Exporter {
        cluster,
        task,
        export,
        role_changes: moves::role_changes(cluster),
        link: Link::open(cluster, check_peer(&view, export.target)?, "target")?,
        limit: if limit == 0 { usize::MAX } else { limit },
        snapshot: None,
        stream: None,
        unconfirmed_bytes: 0,
        hold: None,
    };
    let ending = exporter.run();
    if let Some(hold) = exporter.hold.take() {
        _ = task.edit(|task| task.held_for = hold.since.elapsed().as_millis() as i64);
    }
    cluster.resharding.output_bytes.store(0, Relaxed);
    ending
}

impl Exporter<'_> {
    fn run(&mut self) -> Ending {
        self.ask("CONFIRM")?;
        self.send_snapshot()?;
        self.task.enter(Stage::SendingStream)?;
        while self.ask("STORE")? != b"OK" {
            std::thread::sleep(TICK);
            self.send_stream()?;
        }
        let terms = self.catch_up()?;
        self.hand_off(terms)
    }

    /// Fails if the attempt is to end, and otherwise takes in the stream.
    fn review(&mut self) -> Ending {
        let (cluster, slots) = (self.cluster, &self.export.slots);
        let (view, config) = (cluster.view()?, cluster.config.get());
        self.task.check()?;
        moves::check_service(cluster)?;
        check_peer(&view, self.export.target)?;
        if view.myself.slots.intersection(slots) != *slots
            || moves::role_changes(cluster) != self.role_changes
        {
            return Err(Setback::failure("This node does not own all the slots"));
        } else if self.link.silence() > Duration::from_secs(config.replication.timeout) {
            return Err(Setback::failure(
                "The target has not answered within repl-timeout",
            ));
        } else if self.hold.as_ref().is_some_and(Hold::is_overdue) {
            return Err(Setback::failure(
                "The target has not caught up within cluster-slot-migration-write-pause-timeout",
            ));
        }
        (self.stream.iter_mut()).try_for_each(|stream| stream.take_in(cluster))?;
        let waiting = self.lag() + self.snapshot.as_ref().map_or(0, SlotSnapshot::bytes);
        cluster.resharding.output_bytes.store(waiting, Relaxed);
        (self.lag() <= self.limit)
            .then_some(())
            .ok_or_else(overflow)
    }

    fn lag(&self) -> usize {
        self.stream.as_ref().map_or(0, SlotStream::bytes)
    }

    fn question(&self, verb: &str) -> Vec<u8> {
        plain_request(&format!("CLUSTER HANDOFF {verb} {}", self.export.token))
    }

    fn send(&mut self, request: &[u8]) -> Ending {
        self.review()?;
        while self.link.is_full() {
            self.link.listen()?;
            self.review()?;
        }
        self.link.send(request)?;
        self.unconfirmed_bytes += request.len();
        if self.unconfirmed_bytes >= CONFIRM_EVERY {
            self.unconfirmed_bytes = 0;
            self.link.send(&self.question("CONFIRM"))?;
        }
        Ok(())
    }

    /// Gives the answer, once all earlier requests have succeeded.
    fn ask(&mut self, verb: &str) -> Ending<Vec<u8>> {
        self.unconfirmed_bytes = 0;
        self.link.send(&self.question(verb))?;
        loop {
            self.link.listen()?;
            self.review()?;
            if let Some(answer) = self.link.answer() {
                return Ok(answer.into());
            }
        }
    }

    fn send_snapshot(&mut self) -> Ending {
        self.task.enter(Stage::AwaitingSnapshot)?;
        self.snapshot = Some(SlotSnapshot::request(self.cluster, self.export, self.limit));
        loop {
            match self.snapshot.as_ref().and_then(|it| it.next(TICK)) {
                Some(Delivery::Tap(tap)) => {
                    self.stream = Some(SlotStream::new(tap, self.export));
                    self.task.enter(Stage::SendingSnapshot)?;
                }
                Some(Delivery::Request(request)) => self.send(&request)?,
                Some(Delivery::End(ending)) => return ending,
                None => {
                    self.link.listen()?;
                    self.review()?;
                }
            }
        }
    }

    /// Sends what the journal has had so far.
    fn send_stream(&mut self) -> Ending {
        self.review()?;
        let requests = self.stream.as_mut().map(SlotStream::take_out);
        (requests.into_iter().flatten()).try_for_each(|request| self.send(&request))
    }

    /// Goes on until the target and its replicas lack little, and gives the terms of the handoff. Asking
    /// for those also shows that etcd works, before any write waits for it.
    fn catch_up(&mut self) -> Ending<String> {
        let began = Instant::now();
        loop {
            let terms = self.cluster.change(Change::Quote(self.export.target))?;
            self.send_stream()?;
            self.ask("CONFIRM")?;
            let settings = &self.cluster.config.get().cluster.migration;
            if self.lag() <= settings.handoff_max_lag_bytes {
                return Ok(terms);
            } else if began.elapsed() > Duration::from_millis(settings.sync_buffer_drain_timeout) {
                return Err(Setback::failure(
                    "The target has not caught up within cluster-slot-migration-sync-buffer-drain-timeout",
                ));
            }
        }
    }

    fn hand_off(&mut self, terms: String) -> Ending {
        let (cluster, slots) = (self.cluster, &self.export.slots);
        self.task.enter(Stage::Holding)?;
        let hold = self
            .hold
            .insert(Hold::begin(cluster, slots, Extent::Writes));
        self.link.limit_writes(hold.limit)?;
        cluster.order.await_publication();
        let journaled = cluster.order.note(|| {});
        while journaled.recv_timeout(TICK).is_err() {
            self.review()?;
        }
        self.send_stream()?;
        self.ask("SEAL")?;
        self.task.enter(Stage::Committing)?;
        self.hold.as_ref().inspect(|hold| hold.take_in_reads());
        let handoff = Handoff {
            slots: slots.clone(),
            target: self.export.target,
            terms,
        };
        let outcome =
            moves::while_handing_off(cluster, slots, || cluster.change(Change::HandOff(handoff)));
        Ok(outcome.map(drop)?)
    }
}
