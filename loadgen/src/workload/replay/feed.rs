//! One thread's schedule in a replay. It reads the whole capture, and keeps its own connections'.
//!
//! Operations that are due wait in a queue for each connection. While the queues are full, reading
//! stops; what is read later still counts from when it was due.

use std::collections::VecDeque;

use anyhow::{Result, ensure};

use super::reader::{Reader, Recorded};
use super::{Pace, Replay};
use crate::engine::extent::{Extent, Share};
use crate::engine::schedule::{Schedule, Window};

const MAX_QUEUED: usize = 16 << 10;
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// So many operations are queued in one turn at most, so that replies are read meanwhile.
const BATCH: usize = 256;

pub(super) struct Feed<'a> {
    replay: &'a Replay<'a>,
    reader: Reader<'a>,
    window: Window,
    share: Share,
    /// How many operations have been read, and may be.
    read: u64,
    count: u64,
    /// The next of this thread's, with its due time for its time.
    upcoming: Option<Recorded>,
    queues: Vec<VecDeque<Recorded>>,
    queued: usize,
    queued_bytes: usize,
    /// The drivers that this turn's batch has something for, once it has been queued.
    ready: Option<Vec<usize>>,
}

impl<'a> Feed<'a> {
    pub(super) fn open(replay: &'a Replay<'a>, extent: Extent, share: Share) -> Result<Self> {
        let drivers = share.drivers.div_ceil(share.threads);
        let mut feed = Self {
            replay,
            reader: Reader::open(&replay.capture.path, replay.settings)?,
            window: extent.window,
            share,
            read: 0,
            count: extent.count.unwrap_or(u64::MAX),
            upcoming: None,
            queues: (0..drivers).map(|_| VecDeque::new()).collect(),
            queued: 0,
            queued_bytes: 0,
            ready: None,
        };
        feed.upcoming = feed.read_own()?;
        Ok(feed)
    }

    fn read_own(&mut self) -> Result<Option<Recorded>> {
        while self.read < self.count {
            let operation = self.reader.next()?;
            let is_same = self.reader.names.len() <= self.replay.capture.names.len();
            ensure!(
                operation.is_some() && is_same,
                "the capture has changed since it was checked"
            );
            let mut operation = operation.unwrap_or_default();
            operation.time = match self.replay.pace {
                Pace::Recorded(speed) => (operation.time as f64 / speed) as u64,
                Pace::Rate(rate) => (self.read as f64 * 1e9 / rate as f64) as u64,
                Pace::ClosedLoop => 0,
            };
            self.read += 1;
            if operation.time >= self.window.cutoff {
                self.count = self.read;
            } else if operation.connection % self.share.threads == self.share.thread {
                return Ok(Some(operation));
            }
        }
        Ok(None)
    }

    fn has_room(&self) -> bool {
        self.queued < MAX_QUEUED && self.queued_bytes < MAX_QUEUED_BYTES
    }

    fn is_over(&self, now: u64) -> bool {
        !self.window.is_paced && now >= self.window.end
    }

    fn queue_batch(&mut self, now: u64) -> Result<Vec<usize>> {
        let mut ready = Vec::new();
        while ready.len() < BATCH
            && self.has_room()
            && let Some(operation) = self.upcoming.take_if(|it| it.time <= now)
        {
            let driver = operation.connection / self.share.threads;
            self.queued += 1;
            self.queued_bytes += operation.bytes.len();
            self.queues[driver].push_back(operation);
            ready.push(driver);
            self.upcoming = self.read_own()?;
        }
        // They are taken from the end, and different clients' commands should keep their order too.
        ready.reverse();
        Ok(ready)
    }
}

impl Schedule for Feed<'_> {
    fn take(&mut self, driver: usize, now: u64) -> Option<u64> {
        if self.is_over(now) {
            return None;
        }
        let operation = self.queues[driver].pop_front()?;
        self.queued -= 1;
        self.queued_bytes -= operation.bytes.len();
        let due = if self.window.is_paced {
            operation.time
        } else {
            now
        };
        self.replay.hand_over(operation);
        Some(due)
    }

    fn next_ready(&mut self, now: u64) -> Result<Option<usize>> {
        let mut ready = match self.ready.take() {
            Some(ready) => ready,
            None => self.queue_batch(now)?,
        };
        let driver = ready.pop();
        self.ready = driver.map(|_| ready);
        Ok(driver)
    }

    fn next_wake(&self, now: u64) -> Option<u64> {
        let upcoming = self.upcoming.as_ref().filter(|_| self.has_room());
        upcoming.map(|operation| operation.time.max(now))
    }

    fn oldest_due(&self, now: u64) -> Option<u64> {
        match self.queued {
            _ if self.is_over(now) => None,
            0 => self.upcoming.as_ref().map(|operation| operation.time),
            // Until the end it matters only that there is one.
            _ if now < self.window.end => Some(now),
            _ => (self.queues.iter())
                .filter_map(|queue| Some(queue.front()?.time))
                .min(),
        }
    }

    fn close(&mut self, time: u64) -> Result<u64> {
        let mut unsent = std::mem::take(&mut self.queued) as u64;
        self.queues.iter_mut().for_each(VecDeque::clear);
        while self.upcoming.take().is_some_and(|it| it.time <= time) && self.window.is_paced {
            unsent += 1;
            self.upcoming = self.read_own()?;
        }
        Ok(unsent * u64::from(self.window.is_paced))
    }
}
