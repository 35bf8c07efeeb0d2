//! Load on a cluster, through resharding and failover.
//!
//! The workers share one map of slots to nodes. Whatever can block runs on other threads, so that a
//! dead node delays only its own requests: each node has a thread that opens links to it, and one
//! more reads the map again after any setback.
//!
//! A single server that may go away is driven as a cluster of one node, whose map never changes.

mod client;
mod lane;
mod request;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tessera_protocol::{Frame, SLOTS};

use self::client::Client;
use crate::engine::connection::{Connection, Service};
use crate::engine::job::Job;
use crate::net::address::Address;
use crate::net::link::Link;
use crate::net::target::Target;
use crate::options::Settings;

const MAX_NODES: usize = 4096;
const UNSERVED: u16 = u16::MAX;
/// The least time between two readings of the map, and between two tries of a node that is down.
const PAUSE: Duration = Duration::from_millis(100);
/// How long `--reconnect` waits for a server that is away, unless the timeout is longer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Asks for a link that has run these commands.
type Order = (Vec<String>, Sender<Result<Link, String>>);

struct Node {
    target: Target,
    orders: Sender<Order>,
}

pub(crate) struct Cluster {
    seed: Target,
    /// For each slot, a place in `nodes`.
    owners: Box<[AtomicU16]>,
    /// Every node that was ever named. It only grows.
    nodes: Mutex<Vec<Node>>,
    doubts: SyncSender<()>,
    is_single: bool,
    /// How long all nodes may be away.
    patience: Duration,
    /// No node has answered for that long.
    is_lost: AtomicBool,
}

impl Cluster {
    pub(crate) fn discover(seed: &Target, settings: &Settings) -> Result<Arc<Self>> {
        let (doubts, doubted) = mpsc::sync_channel(1);
        let cluster = Arc::new(Self {
            seed: seed.clone(),
            owners: (0..SLOTS).map(|_| UNSERVED.into()).collect(),
            nodes: Mutex::default(),
            doubts,
            is_single: !settings.cluster,
            patience: match settings.reconnect {
                true => seed.timeout.max(PATIENCE),
                false => seed.timeout,
            },
            is_lost: false.into(),
        });
        if cluster.is_single {
            let node = cluster.node_at(seed.address.clone())?;
            (0..SLOTS as u16).for_each(|slot| cluster.set_owner(slot, node));
        }
        cluster.read_map(seed)?;
        ensure!(!cluster.primaries().is_empty(), "no node serves a slot");
        let weak = Arc::downgrade(&cluster);
        thread::Builder::new().spawn(move || follow(&weak, &doubted))?;
        Ok(cluster)
    }

    fn nodes(&self) -> MutexGuard<'_, Vec<Node>> {
        self.nodes.lock().expect("no thread panics")
    }

    fn target(&self, node: usize) -> Target {
        self.nodes()[node].target.clone()
    }

    fn owner(&self, slot: u16) -> Option<usize> {
        let node = self.owners[usize::from(slot)].load(Relaxed);
        (node != UNSERVED).then_some(node.into())
    }

    fn set_owner(&self, slot: u16, node: usize) {
        self.owners[usize::from(slot)].store(node as u16, Relaxed);
    }

    fn primaries(&self) -> Vec<usize> {
        let mut owners: Vec<_> = (0..SLOTS as u16)
            .filter_map(|slot| self.owner(slot))
            .collect();
        owners.dedup();
        owners.sort_unstable();
        owners.dedup();
        owners
    }

    /// Has the map read again soon.
    fn doubt(&self) {
        let _ = self.doubts.try_send(());
    }

    /// The number of a node that `speaker` named. Without a host, it is on the speaker's own.
    fn node(&self, host: &[u8], port: u16, speaker: &Target) -> Result<usize> {
        let host = match host {
            b"" => speaker.address.host().into(),
            host => host.escape_ascii().to_string(),
        };
        self.node_at(Address::Tcp { host, port })
    }

    fn node_at(&self, address: Address) -> Result<usize> {
        let mut nodes = self.nodes();
        if let Some(known) = nodes.iter().position(|node| node.target.address == address) {
            return Ok(known);
        }
        ensure!(
            nodes.len() < MAX_NODES,
            "more than {MAX_NODES} nodes were named"
        );
        let ((orders, ordered), target) = (mpsc::channel(), self.seed.at(address));
        let dialed = target.clone();
        thread::Builder::new().spawn(move || dial(&dialed, &ordered))?;
        nodes.push(Node { target, orders });
        Ok(nodes.len() - 1)
    }

    fn order_link(&self, node: usize, commands: Vec<String>) -> Receiver<Result<Link, String>> {
        let (sender, receiver) = mpsc::channel();
        (self.nodes()[node].orders.send((commands, sender))).expect("the node's thread runs");
        receiver
    }

    fn read_map(&self, speaker: &Target) -> Result<()> {
        const MALFORMED: &str = "the reply to CLUSTER SLOTS is not a map of slots";
        let mut link = speaker.open(&[])?;
        if self.is_single {
            return Ok(());
        }
        let Frame::Array(ranges) = speaker.call(&mut link, "CLUSTER SLOTS")? else {
            bail!(MALFORMED);
        };
        for range in &ranges {
            let (slots, endpoints) = read_range(range).context(MALFORMED)?;
            // Replicas are remembered too: one of them may be the only node left to ask.
            for (rank, (host, port)) in endpoints.into_iter().enumerate() {
                if host != b"?" {
                    let node = self.node(host, port, speaker)?;
                    (slots.clone().filter(|_| rank == 0))
                        .for_each(|slot| self.set_owner(slot, node));
                }
            }
        }
        Ok(())
    }

    fn call(&self, command: &str) -> Result<()> {
        let words: Vec<_> = command.split(' ').map(str::as_bytes).collect();
        let slot = request::slot_of(words.into_iter()).unwrap_or_default();
        let node = self
            .owner(slot)
            .with_context(|| format!("no node serves slot {slot}"))?;
        self.target(node).call_all(&[command.into()])
    }
}

type Range<'a> = (std::ops::RangeInclusive<u16>, Vec<(&'a [u8], u16)>);

/// Some slots, and the host and port of their primary and then of its replicas.
fn read_range(range: &Frame) -> Option<Range<'_>> {
    fn items(frame: &Frame) -> Option<&[Frame]> {
        match frame {
            Frame::Array(items) => Some(items),
            _ => None,
        }
    }
    let [Frame::Integer(first), Frame::Integer(last), nodes @ ..] = items(range)? else {
        return None;
    };
    let slot = |number: i64| {
        u16::try_from(number)
            .ok()
            .filter(|slot| *slot < SLOTS as u16)
    };
    let endpoints = nodes.iter().map(|node| match items(node)? {
        [Frame::Bulk(host), Frame::Integer(port), ..] => {
            Some((&host[..], (*port).try_into().ok()?))
        }
        [Frame::Null | Frame::NullBulk, Frame::Integer(port), ..] => {
            Some((&[][..], (*port).try_into().ok()?))
        }
        _ => None,
    });
    Some((
        slot(*first)?..=slot(*last)?,
        endpoints.collect::<Option<_>>()?,
    ))
}

/// Opens links to one node. A failure also answers the orders that queued up behind it.
fn dial(target: &Target, orders: &Receiver<Order>) {
    for (commands, answer) in orders {
        match target.open(&commands) {
            Ok(link) => _ = answer.send(Ok(link)),
            Err(error) => {
                let others = orders.try_iter().map(|(_, answer)| answer);
                for answer in [answer].into_iter().chain(others).collect::<Vec<_>>() {
                    let _ = answer.send(Err(format!("{target}: {error:#}")));
                }
                thread::sleep(PAUSE);
            }
        }
    }
}

/// Reads the map whenever it is in doubt. The nodes take turns, since one that is cut off from the
/// others goes on telling an old story.
fn follow(cluster: &Weak<Cluster>, doubts: &Receiver<()>) {
    let (mut turn, mut silent_since) = (0, None);
    while let Some(cluster) = doubts.recv().ok().and_then(|()| cluster.upgrade()) {
        let (began, count) = (Instant::now(), cluster.nodes().len());
        let is_answered = (0..count).any(|_| {
            turn = (turn + 1) % count;
            cluster.read_map(&cluster.target(turn)).is_ok()
        }) || cluster.read_map(&cluster.seed).is_ok();
        silent_since = (!is_answered).then(|| silent_since.unwrap_or(began));
        let is_lost = silent_since.is_some_and(|since| since.elapsed() > cluster.patience);
        cluster.is_lost.store(is_lost, Relaxed);
        thread::sleep(PAUSE);
    }
}

impl Service for Cluster {
    fn connect<'a>(
        &'a self,
        job: Box<dyn Job + 'a>,
        number: usize,
    ) -> Result<Box<dyn Connection + 'a>> {
        let client = Client::open(self, job, number).inspect_err(|_| self.doubt())?;
        Ok(Box::new(client))
    }

    fn call_all(&self, commands: &[String]) -> Result<()> {
        for command in commands {
            let began = Instant::now();
            while let Err(error) = self.call(command) {
                if began.elapsed() > self.seed.timeout {
                    return Err(error);
                }
                self.doubt();
                thread::sleep(PAUSE);
            }
        }
        Ok(())
    }
}
