//! Watches both clusters, keeps the plan, and has a link for each of the source's shards.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tessera_shard::Definitions;

use super::control::Listener;
use super::definitions::Installer;
use super::progress::Progress;
use super::{Link, Plan, Shared, applier, log, receiver};
use crate::client::{Layout, Node, Survey};

/// The time between two readings of the clusters, and what each node adds to it.
const POLL: Duration = Duration::from_millis(100);
const POLL_PER_NODE: Duration = Duration::from_millis(10);
const DEFINITIONS_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Supervisor<'a> {
    pub(super) shared: &'a Arc<Shared>,
    surveys: [Survey<'a>; 2],
    /// As last read. The plan has the same primaries, with older figures.
    pub(super) source: Arc<Layout>,
    pub(super) target: Arc<Layout>,
    /// The count of evicted keys, by the run id of a node of the target.
    evictions: HashMap<String, u64>,
    installer: Installer,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(shared: &'a Arc<Shared>, surveys: [Survey<'a>; 2]) -> Self {
        let plan = shared.plan();
        Self {
            shared,
            surveys,
            source: plan.source.clone(),
            target: plan.target.clone(),
            evictions: HashMap::new(),
            installer: Installer::default(),
        }
    }

    /// Returns after a cutover, or with the fault that ends the move.
    pub(super) fn run(&mut self, control: &Listener, interval: Duration) -> Result<()> {
        let (mut told, mut installed) = (("", Instant::now()), None::<(Instant, Option<String>)>);
        self.note_target();
        self.replan();
        loop {
            let polled = self.poll();
            if let Some(fault) = self.shared.fault.lock().take() {
                return Err(fault);
            }
            let mut progress = self.progress();
            let is_due =
                (installed.as_ref()).is_none_or(|(at, _)| at.elapsed() > DEFINITIONS_INTERVAL);
            if is_due && progress.copying == 0 {
                let failure = self.install_definitions().err();
                installed = Some((Instant::now(), failure.map(|error| format!("{error:#}"))));
            }
            (progress.troubles).extend(installed.as_ref().and_then(|(_, failure)| failure.clone()));
            (progress.troubles).extend(polled.err().map(|error| format!("{error:#}")));
            if progress.phase() != told.0 || told.1.elapsed() >= interval {
                told = (progress.phase(), Instant::now());
                log(format_args!("{}: {progress}", told.0));
            }
            match control.request().map(|request| self.cut_over(request)) {
                Some(true) => return Ok(()),
                Some(false) => {}
                None => {
                    let nodes = self.source.nodes.len() + self.target.nodes.len();
                    thread::sleep(POLL + POLL_PER_NODE * nodes as u32);
                }
            }
        }
    }

    /// While a cluster has no settled layout, its last one stays in force.
    pub(super) fn poll(&mut self) -> Result<()> {
        let read = self.surveys[0]
            .read()
            .map(|layout| self.source = Arc::new(layout));
        if let Some(database) = self.source.databases().keys().find(|it| **it != 0) {
            (self.shared).fail(anyhow!(
                "the source has keys in database {database}, which cannot be moved"
            ));
        }
        self.replan();
        read.and(self.poll_target())
    }

    pub(super) fn poll_target(&mut self) -> Result<()> {
        self.target = Arc::new(self.surveys[1].read()?);
        self.note_target();
        self.replan();
        Ok(())
    }

    fn note_target(&mut self) {
        let lead = self.target.primaries().map(|node| node.clock_lead).max();
        self.shared.clock_lead.store(lead.unwrap_or(0), Relaxed);
        for node in &self.target.nodes {
            let count = node.info.number("evicted_keys");
            let before = self
                .evictions
                .insert(node.info.text("run_id").into(), count);
            if before.is_some_and(|before| before < count) {
                let address = node.address();
                self.shared.fail(anyhow!(
                    "the target's node {address} has evicted keys; raise its maxmemory"
                ));
            }
        }
    }

    /// A link stays with its node, or else goes to one that has got some of its slots and has no link.
    /// If that is not its successor, the link gets a snapshot from it.
    fn replan(&mut self) {
        let old = self.shared.plan();
        if old.edition > 0 && old.source.is_like(&self.source) && old.target.is_like(&self.target) {
            return;
        }
        let (mut links, mut new) = (HashMap::new(), Vec::new());
        let mut spare = old.links.clone();
        for node in self.source.primaries() {
            links.extend(spare.remove_entry(node.id()));
        }
        for node in self.source.primaries() {
            links.entry(node.id().into()).or_insert_with(|| {
                let inherited = node
                    .slots()
                    .find_map(|it| spare.remove(old.source.owner(it).id()));
                inherited.unwrap_or_else(|| {
                    new.push(Arc::<Link>::default());
                    new[new.len() - 1].clone()
                })
            });
        }
        let is_lost = |slot: &u16| !old.target.owner(*slot).goes_on_as(self.target.owner(*slot));
        let mut changed = self
            .target
            .primaries()
            .flat_map(Node::slots)
            .filter(is_lost);
        if changed.nth(1).is_some() {
            log("Some of the target's slots have another primary, or one that has restarted");
        }
        *self.shared.plan.lock() = Arc::new(Plan {
            edition: old.edition + 1,
            source: self.source.clone(),
            target: self.target.clone(),
            links,
        });
        for link in new {
            for work in [receiver::run, applier::run] {
                let (shared, link) = (self.shared.clone(), link.clone());
                thread::spawn(move || work(&shared, &link).unwrap_or_else(|it| shared.fail(it)));
            }
        }
    }

    pub(super) fn progress(&self) -> Progress {
        let (plan, mut progress) = (self.shared.plan(), Progress::default());
        for node in self.source.primaries() {
            let link = &plan.links[node.id()];
            progress.add(node, &link.status.lock(), plan.edition);
            progress.troubles.extend(link.break_cause.lock().clone());
        }
        progress
    }

    pub(super) fn install_definitions(&mut self) -> Result<()> {
        let (shared, plan) = (self.shared, self.shared.plan());
        let links = self.source.primaries().map(|node| &plan.links[node.id()]);
        let all = Vec::from_iter(links.map(|link| link.status.lock().definitions.clone()));
        // Of the indexes that have one name, the last counts.
        let wanted = all.iter().flat_map(|it| Definitions::clone(it)).collect();
        let ends = [
            (&shared.source, &*self.source),
            (&shared.target, &*self.target),
        ];
        self.installer.install(ends, &wanted)
    }
}
