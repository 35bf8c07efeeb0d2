//! Compares two servers or clusters key by key, while they serve.
//!
//! A thread scans each primary of either. One of the source's compares the keys' fingerprints, and one of
//! the target's only looks for keys that the source lacks. A key that differs is a **suspect**, and is read
//! again until it agrees or the patience is over.

mod fingerprint;
mod hyperloglog;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tessera_protocol::{Frame, slot};

use self::fingerprint::Fingerprint;
use crate::client::{Endpoint, Layout, Node, PATIENCE, Reply, Router, Survey};
use crate::scratch::Scratch;
use crate::{Outcome, quoted, say};

/// So many are kept before they are read again.
const SUSPECTS: usize = 4096;
const FIRST_PAUSE: Duration = Duration::from_millis(10);

struct Comparison<'a> {
    endpoints: [&'a Endpoint; 2],
    layouts: [Arc<Layout>; 2],
    patience: Duration,
    limit: u64,
    compared: AtomicU64,
    different: AtomicU64,
    changing: AtomicU64,
}

struct Suspect {
    key: Box<[u8]>,
    /// What the source has been seen to have. A target that follows it has one of these a moment later.
    seen: Vec<Fingerprint>,
    target: Fingerprint,
    /// Either side has changed in the second half of the wait.
    is_changing: bool,
}

struct Worker<'a> {
    comparison: &'a Comparison<'a>,
    routers: [Router<'a>; 2],
    database: u64,
    scratch: Scratch,
    suspects: Vec<Suspect>,
}

pub(crate) fn run(endpoints: [&Endpoint; 2], patience: Duration, limit: u64) -> Result<Outcome> {
    let mut surveys = endpoints.map(Survey::new);
    let layouts = [surveys[0].settled()?, surveys[1].settled()?].map(Arc::new);
    for (endpoint, layout) in endpoints.iter().zip(&layouts) {
        ensure!(
            layout.moving.is_empty(),
            "slots are moving within the {}",
            endpoint.role
        );
    }
    let comparison = Comparison {
        endpoints,
        layouts,
        patience,
        limit,
        compared: AtomicU64::default(),
        different: AtomicU64::default(),
        changing: AtomicU64::default(),
    };
    comparison.compare_databases()?;
    for ((survey, layout), endpoint) in surveys.iter_mut().zip(&comparison.layouts).zip(endpoints) {
        let (now, role) = (survey.settled()?, endpoint.role);
        let is_same = |old: &Node| old.slots().all(|slot| now.owner(slot).id() == old.id());
        let is_whole = now.moving.is_empty() && layout.primaries().all(is_same);
        ensure!(
            is_whole,
            "the {role}'s slots have changed hands meanwhile, so keys may have been missed"
        );
    }
    let counts = [
        &comparison.compared,
        &comparison.different,
        &comparison.changing,
    ];
    let [compared, different, changing] = counts.map(|count| count.load(Relaxed));
    say(format_args!(
        "Compared {compared} keys: {different} differ, and {changing} changed too often to tell."
    ));
    if different >= limit {
        say("That is the --limit, so there may be more.");
    }
    Ok(match (different, changing) {
        (0, 0) => Outcome::Done,
        (0, _) => Outcome::Unsure,
        _ => Outcome::Refused,
    })
}

impl Comparison<'_> {
    fn compare_databases(&self) -> Result<()> {
        let counts = self.layouts.each_ref().map(|layout| layout.databases());
        for &database in BTreeSet::from_iter(counts.iter().flat_map(|it| it.keys())) {
            // A cluster may be unable to select it.
            let lacks = |side: &usize| {
                self.layouts[*side].is_cluster() && !counts[*side].contains_key(&database)
            };
            if let Some(side) = [0, 1].into_iter().find(lacks).filter(|_| database != 0) {
                let (role, keys) = (self.endpoints[1 - side].role, counts[1 - side][&database]);
                say(format_args!(
                    "database {database}: its {keys} keys are only on the {role}"
                ));
                self.different.fetch_add(keys, Relaxed);
                continue;
            }
            thread::scope(|scope| {
                let nodes =
                    [0, 1].map(|side| self.layouts[side].primaries().map(move |it| (side, it)));
                let start = |(side, node)| {
                    scope.spawn(move || Worker::new(self, database).scan(side, node))
                };
                let threads = Vec::from_iter(nodes.into_iter().flatten().map(start));
                (threads.into_iter()).try_for_each(|it| it.join().expect("a scan does not panic"))
            })?;
        }
        Ok(())
    }
}

impl<'a> Worker<'a> {
    fn new(comparison: &'a Comparison<'a>, database: u64) -> Self {
        let Comparison {
            endpoints, layouts, ..
        } = comparison;
        Self {
            comparison,
            routers: [0, 1]
                .map(|side| Router::new(endpoints[side], layouts[side].clone(), database)),
            database,
            scratch: Scratch::default(),
            suspects: Vec::new(),
        }
    }

    fn scan(mut self, side: usize, node: &Node) -> Result<()> {
        let comparison = self.comparison;
        let mut connection = comparison.endpoints[side].connect(node.address(), PATIENCE)?;
        if self.database != 0 {
            connection.call(&[&"SELECT", &self.database])?;
        }
        connection.scan(|keys| {
            let is_own = |key: &&[u8]| comparison.layouts[side].owner(slot(key)).id() == node.id();
            let mut keys = Vec::from_iter(keys.iter().map(Reply::bytes).filter(is_own));
            if side == 1 {
                keys = self.absent_from_source(keys)?;
            }
            comparison.compared.fetch_add(keys.len() as u64, Relaxed);
            for (key, [source, target]) in keys.iter().zip(self.read(&keys)?) {
                if source != target {
                    self.suspects.push(Suspect {
                        key: (*key).into(),
                        seen: vec![source],
                        target,
                        is_changing: false,
                    });
                }
            }
            if self.suspects.len() >= SUSPECTS {
                self.settle()?;
            }
            Ok(comparison.different.load(Relaxed) < comparison.limit)
        })?;
        self.settle()
    }

    fn absent_from_source<'k>(&mut self, keys: Vec<&'k [u8]>) -> Result<Vec<&'k [u8]>> {
        let replies = self.routers[0].ask_each(&keys, &"EXISTS");
        if let Some(error) = replies.iter().find_map(Reply::error) {
            bail!("the source answers: {error}");
        }
        let absent = (keys.into_iter().zip(replies)).filter(|(_, it)| *it == Frame::Integer(0));
        Ok(absent.map(|(key, _)| key).collect())
    }

    /// The source is read first.
    fn read(&mut self, keys: &[&[u8]]) -> Result<Vec<[Fingerprint; 2]>> {
        let mut all = Vec::new();
        for keys in keys.chunks(fingerprint::KEYS) {
            let [source, target] = (self.routers.each_mut())
                .map(|router| fingerprint::read(router, &mut self.scratch, keys));
            all.extend(source?.into_iter().zip(target?).map(<[_; 2]>::from));
        }
        Ok(all)
    }

    fn settle(&mut self) -> Result<()> {
        let (comparison, mut suspects) = (self.comparison, std::mem::take(&mut self.suspects));
        let (start, patience, mut pause) = (Instant::now(), comparison.patience, FIRST_PAUSE);
        let mut is_last = false;
        while !suspects.is_empty() && !is_last {
            thread::sleep(pause);
            pause = (2 * pause).min(patience / 8);
            is_last = start.elapsed() >= patience;
            let is_late = start.elapsed() >= patience / 2;
            let keys = Vec::from_iter(suspects.iter().map(|suspect| &*suspect.key));
            let mut readings = self.read(&keys)?.into_iter();
            suspects.retain_mut(|suspect| {
                let [source, target] = readings.next().expect("each has been read");
                let has_changed = suspect.seen.last() != Some(&source) || suspect.target != target;
                suspect.is_changing |= has_changed && is_late;
                suspect.seen.push(source);
                suspect.target = target;
                !suspect.seen.contains(&suspect.target)
            });
        }
        suspects.iter().for_each(|suspect| self.report(suspect));
        Ok(())
    }

    fn report(&self, suspect: &Suspect) {
        let Comparison {
            different,
            changing,
            limit,
            ..
        } = self.comparison;
        let (count, what) = match suspect.seen.last().filter(|_| !suspect.is_changing) {
            Some(source) => (different, source.difference(&suspect.target)),
            None => (changing, "keeps changing".into()),
        };
        if count.fetch_add(1, Relaxed) < *limit {
            match self.database {
                0 => say(format_args!("{}: {what}", quoted(&suspect.key))),
                database => say(format_args!(
                    "{} in database {database}: {what}",
                    quoted(&suspect.key)
                )),
            }
        }
    }
}
