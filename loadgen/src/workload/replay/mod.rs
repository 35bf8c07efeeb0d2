//! Replays captured traffic. Each client's commands go to one connection, in their order.
//!
//! The capture is never held in memory. It is read through once to check it, and again in each run.

mod aof;
mod feed;
mod guard;
mod monitor;
mod reader;
mod source;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use self::feed::Feed;
use self::reader::{Reader, Recorded};
use crate::engine::extent::{Extent, FOREVER, Share};
use crate::engine::job::{Context, Job, Outbox, Sent, Workload};
use crate::engine::schedule::Schedule;
use crate::engine::template::Operation;
use crate::net::reply::Reply;
use crate::options::{Settings, Speed};
use crate::stats::Stats;
use crate::stats::outcomes::Replayed;

const LONG: Duration = Duration::from_secs(30);

/// What the first reading of a capture has found.
pub(super) struct Capture {
    path: PathBuf,
    names: Vec<String>,
    /// The time of its last operation, if it has times.
    length: Option<u64>,
    has_more_clients: bool,
    summary: Replayed,
}

impl Capture {
    pub(super) fn check(path: &Path, settings: &Settings) -> Result<Self> {
        guard::check_allowed(&settings.allow_commands)?;
        let (mut reader, mut operations, mut length) = (Reader::open(path, settings)?, 0, 0);
        while operations < settings.requests.unwrap_or(u64::MAX)
            && let Some(operation) = reader.next()?
        {
            (operations, length) = (operations + 1, operation.time);
        }
        ensure!(
            operations > 0,
            "{} has no command to replay",
            path.display()
        );
        let length = reader.origin.flatten().map(|_| length);
        Ok(Self {
            path: path.into(),
            length,
            has_more_clients: reader.has_more_clients,
            summary: Replayed {
                operations,
                seconds: length.map(|length| length as f64 / 1e9),
                skipped: reader.skipped(),
            },
            names: reader.names,
        })
    }

    /// A capture's idle hours are replayed too, which could pass for a hang.
    pub(super) fn forecast(&self, settings: &Settings) -> Option<String> {
        let Pace::Recorded(speed) = Replay::new(self, settings).ok()?.pace else {
            return None;
        };
        let time = Duration::from_secs((self.summary.seconds? / speed) as u64);
        let text = humantime::format_duration(time);
        (time > LONG && settings.duration.is_none())
            .then(|| format!("at this pace the replay takes {text}; see --speed and --duration"))
    }

    pub(super) fn warnings(&self, settings: &Settings) -> Vec<String> {
        let shares = format!(
            "the capture has more than {} clients, so some share a connection; see --connections",
            settings.connections
        );
        let untimed = "the capture has no times, so it is replayed as fast as the server allows";
        let is_untimed =
            self.length.is_none() && settings.speed.is_none() && settings.rate.is_none();
        let warnings = [
            self.has_more_clients.then_some(shares),
            is_untimed.then(|| untimed.into()),
        ];
        warnings.into_iter().flatten().collect()
    }
}

#[derive(Clone, Copy)]
enum Pace {
    /// The capture's own, times this.
    Recorded(f64),
    Rate(u64),
    ClosedLoop,
}

pub(super) struct Replay<'a> {
    capture: &'a Capture,
    settings: &'a Settings,
    pace: Pace,
    /// For each connection, the operation that the schedule has taken for it to start.
    taken: Vec<Mutex<Recorded>>,
}

impl<'a> Replay<'a> {
    pub(super) fn new(capture: &'a Capture, settings: &'a Settings) -> Result<Self> {
        let pace = match (settings.rate, settings.speed, capture.length) {
            (Some(rate), ..) => Pace::Rate(rate),
            (_, Some(Speed::Times(speed)), Some(_)) => Pace::Recorded(speed),
            (_, Some(Speed::Times(_)), None) => bail!(
                "the capture has no times, so it has no speed. Use --rate, or record it with \
                 aof-timestamp-enabled yes"
            ),
            (_, None, Some(_)) => Pace::Recorded(1.0),
            (_, Some(Speed::Max) | None, _) => Pace::ClosedLoop,
        };
        Ok(Self {
            capture,
            settings,
            pace,
            taken: (0..settings.connections)
                .map(|_| Mutex::default())
                .collect(),
        })
    }

    fn hand_over(&self, operation: Recorded) {
        let mut taken = self.taken[operation.connection]
            .lock()
            .expect("no thread panics");
        *taken = operation;
    }
}

impl Workload for Replay<'_> {
    fn names(&self) -> &[String] {
        &self.capture.names
    }

    fn jobs(&self) -> Vec<Box<dyn Job + '_>> {
        (self
            .taken
            .iter()
            .map(|taken| Box::new(Player { taken }) as _))
        .collect()
    }

    fn extent(&self, settings: &Settings) -> Extent {
        let mut extent = Extent::new(settings, Some(self.capture.summary.operations));
        if let (Pace::Recorded(speed), Some(length)) = (self.pace, self.capture.length) {
            let end = ((length as f64 / speed) as u64).min(FOREVER) + 1;
            extent.window.end = extent.window.cutoff.min(end);
            extent.window.is_paced = true;
        }
        extent
    }

    fn schedule(&self, extent: Extent, share: Share) -> Result<Box<dyn Schedule + '_>> {
        Ok(Box::new(Feed::open(self, extent, share)?))
    }

    fn account(&self, stats: &mut Stats) {
        stats.replayed = Some(self.capture.summary.clone());
    }
}

struct Player<'a> {
    taken: &'a Mutex<Recorded>,
}

impl Job for Player<'_> {
    fn start(&mut self, start: u64, outbox: &mut Outbox, context: &mut Context) {
        let recorded = std::mem::take(&mut *self.taken.lock().expect("no thread panics"));
        // In a cluster, this number picks the node for a command without a key.
        let key = context.keys.below(u64::MAX);
        outbox.bytes.extend_from_slice(&recorded.bytes);
        for row in recorded.rows {
            outbox.expect(
                row,
                Operation {
                    key,
                    serial: 0,
                    start,
                },
            );
        }
    }

    fn resume(&mut self, _: &Sent, _: &Reply, _: &mut Outbox, _: &mut Context) -> Result<()> {
        Ok(())
    }
}
