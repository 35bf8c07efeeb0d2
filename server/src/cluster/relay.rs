//! Passes published messages on to the other nodes, as CLUSTER RELAY over client connections.
//!
//! Each peer has a thread, which connects at the first message. Delivery is in order and at most once:
//! what a peer cannot take is dropped, so that it never slows a publisher.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::RwLock;
use tessera_protocol::encode_request;

use super::contact::log_in;
use super::{Address, Cluster, Id, View};
use crate::host::process;
use crate::net::peer::Peer;

/// While this many bytes are waiting for a peer, further messages to it are dropped.
const MAX_QUEUED: usize = 64 << 20;
/// The most bundles that are sent before their replies are read.
const MAX_AT_ONCE: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(5);

/// The requests for the messages of one batch, or a few.
struct Bundle {
    requests: Vec<u8>,
    count: usize,
}

impl Bundle {
    fn size(&self) -> usize {
        self.requests.capacity() + 2 * size_of::<Self>()
    }
}

struct Link {
    address: Address,
    /// Dropping it ends the thread.
    queue: Sender<Arc<Bundle>>,
    queued: Arc<AtomicUsize>,
}

#[derive(Default)]
pub(crate) struct Relay {
    links: RwLock<BTreeMap<Id, Link>>,
}

impl Relay {
    pub(super) fn set_peers(&self, cluster: &'static Cluster, view: &View) {
        let is_current = |id: &Id, link: &mut Link| {
            (view.members.get(id)).is_some_and(|node| node.address == link.address)
        };
        let had_peers = !self.links.read().is_empty();
        self.links.write().retain(is_current);
        for node in view
            .others()
            .filter(|node| !self.links.read().contains_key(&node.id))
        {
            match Link::open(cluster, node.address.clone()) {
                Ok(link) => _ = self.links.write().insert(node.id, link),
                Err(error) => tracing::warn!("Cannot relay messages to node {}: {error}", node.id),
            }
        }
        // The peers get their messages through the notifier, which puts them in order.
        if self.links.read().is_empty() == had_peers {
            cluster.order.notifier.count_listener(!had_peers);
        }
    }

    /// Takes channels with their messages.
    #[cold]
    pub(crate) fn send(&self, messages: impl ExactSizeIterator<Item = [Box<[u8]>; 2]>) {
        let (count, mut requests) = (messages.len(), Vec::new());
        for [channel, payload] in messages {
            encode_request(
                &mut requests,
                &[&b"CLUSTER"[..], b"RELAY", &channel, &payload],
            );
        }
        let bundle = Arc::new(Bundle { requests, count });
        for link in self.links.read().values() {
            if link.queued.load(Relaxed) < MAX_QUEUED {
                link.queued.fetch_add(bundle.size(), Relaxed);
                _ = link.queue.send(bundle.clone());
            }
        }
    }
}

impl Link {
    fn open(cluster: &'static Cluster, address: Address) -> std::io::Result<Self> {
        let (queue, bundles) = crossbeam_channel::unbounded();
        let (to, queued) = (address.clone(), Arc::<AtomicUsize>::default());
        let counter = queued.clone();
        process::spawn("relay", move || forward(cluster, &to, &bundles, &counter))?;
        Ok(Self {
            address,
            queue,
            queued,
        })
    }
}

fn forward(
    cluster: &'static Cluster,
    to: &Address,
    bundles: &Receiver<Arc<Bundle>>,
    queued: &AtomicUsize,
) {
    let (mut peer, mut was_failing) = (Peer::new(to.ip.clone(), to.port), false);
    while let Ok(first) = bundles.recv() {
        let (config, mut requests) = (cluster.config.get(), Vec::new());
        let mut count = usize::from(log_in(&config, &mut requests));
        for bundle in [first]
            .into_iter()
            .chain(bundles.try_iter().take(MAX_AT_ONCE))
        {
            queued.fetch_sub(bundle.size(), Relaxed);
            requests.extend_from_slice(&bundle.requests);
            count += bundle.count;
        }
        let mut refusal = None;
        let outcome = peer.exchange(&config, PATIENCE, &requests, count, |reply| {
            refusal = reply.err().map(|text| text.escape_ascii().to_string());
        });
        let trouble = outcome
            .err()
            .map(|failure| failure.cause.to_string())
            .or(refusal);
        if let Some(cause) = trouble.as_ref().filter(|_| !was_failing) {
            tracing::warn!(
                "Published messages do not reach {}:{}: {cause}",
                to.ip,
                to.port
            );
        }
        was_failing = trouble.is_some();
    }
}
