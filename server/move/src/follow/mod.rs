//! Keeps the target a copy of the source, until the cutover. docs/moving.md gives the design.
//!
//! Each of the source's shards has a **link**, with two threads. Its `receiver` is a replica, and fills its
//! `spool`. Its `applier` empties that into the target. The `supervisor` reads both clusters, and tells the
//! links by a **plan** which node each follows and where the slots are. Nothing is kept on disk, so a new
//! process starts from new snapshots.

mod applier;
mod control;
mod cutover;
mod definitions;
mod ledger;
mod progress;
mod receiver;
mod repair;
mod snapshot;
mod spool;
mod stream;
mod supervisor;
mod write;

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::{Duration, SystemTime};

use anyhow::Result;
pub(crate) use control::request_cutover;
pub(crate) use definitions::index_names;
use parking_lot::{Mutex, RwLock};

use crate::client::{Endpoint, Layout, Node, Survey};
use crate::restore::Restorer;
use crate::{Outcome, say};

struct Plan {
    /// It rises with each change of a primary, of its history or of its slots, in either cluster.
    edition: u64,
    source: Arc<Layout>,
    target: Arc<Layout>,
    /// By the id of the primary that each follows.
    links: HashMap<String, Arc<Link>>,
}

impl Plan {
    /// A link that has none is over.
    fn primary(&self, link: &Link) -> Option<&Node> {
        (self.source.primaries()).find(|node| std::ptr::eq(&*self.links[node.id()], link))
    }
}

#[derive(Default)]
struct Link {
    spool: spool::Spool,
    status: Mutex<applier::Status>,
    /// Why the receiver gets nothing.
    break_cause: Mutex<Option<String>>,
    wants_snapshot: AtomicBool,
}

struct Shared {
    source: Endpoint,
    target: Endpoint,
    restorer: Restorer,
    plan: Mutex<Arc<Plan>>,
    /// The slots that appliers hold.
    taken: Mutex<HashSet<u16>>,
    /// Appliers share it while they work, and a cutover takes it to stop them.
    work: RwLock<()>,
    /// The source is closed, and its clients are waiting.
    is_hurried: AtomicBool,
    /// The most by which a clock of the target is ahead of this machine's, in milliseconds.
    clock_lead: AtomicI64,
    /// The subjects that the log has told of.
    told: Mutex<HashSet<&'static str>>,
    /// What ends the move.
    fault: Mutex<Option<anyhow::Error>>,
}

impl Shared {
    fn plan(&self) -> Arc<Plan> {
        self.plan.lock().clone()
    }

    fn tell_once(&self, subject: &'static str, line: impl Display) {
        if self.told.lock().insert(subject) {
            log(line);
        }
    }

    fn fail(&self, fault: anyhow::Error) {
        self.fault.lock().get_or_insert(fault);
    }
}

fn log(line: impl Display) {
    let time = humantime::format_rfc3339_seconds(SystemTime::now());
    say(format_args!("{time} {line}"));
}

pub(crate) fn run(source: Endpoint, target: Endpoint, interval: Duration) -> Result<Outcome> {
    let control = control::Listener::bind()?;
    let mut surveys = [Survey::new(&source), Survey::new(&target)];
    let plan = Plan {
        edition: 0,
        source: Arc::new(surveys[0].settled()?),
        target: Arc::new(surveys[1].settled()?),
        links: HashMap::new(),
    };
    let shared = Arc::new(Shared {
        source: source.clone(),
        target: target.clone(),
        restorer: Restorer::new(&target, &plan.target)?,
        plan: Mutex::new(Arc::new(plan)),
        taken: Mutex::default(),
        work: RwLock::default(),
        is_hurried: AtomicBool::default(),
        clock_lead: AtomicI64::default(),
        told: Mutex::default(),
        fault: Mutex::default(),
    });
    supervisor::Supervisor::new(&shared, surveys).run(&control, interval)?;
    Ok(Outcome::Done)
}
