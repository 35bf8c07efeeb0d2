//! The connections on which a node asks the primaries about a search, itself among them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tessera_protocol::{SLOTS, encode_request};
use tessera_shard::{CommandError, CommandResult, PeerRequest, Primaries};

use super::contact::log_in;
use super::{Cluster, Id, Node};
use crate::config::Config;
use crate::net::peer::{Failure, Peer};

/// A connection is closed after this long without a request.
const KEEP_OPEN: Duration = Duration::from_secs(10);
/// A change of the view wakes no thread that waits for a reply.
const LOOK_EVERY_MS: u16 = 100;
const MAX_PAUSE_MICROS: u64 = 100_000;

/// The idle ones, which have logged in, each with the time of its last use.
#[derive(Default)]
pub(super) struct Connections(Mutex<BTreeMap<Id, Vec<(Peer, Instant)>>>);

impl Connections {
    fn take(&self, node: &Node) -> Peer {
        let address = (node.address.ip.clone(), node.address.port);
        let kept = self.0.lock().get_mut(&node.id).and_then(Vec::pop);
        (kept
            .map(|(peer, _)| peer)
            .filter(|it| it.address == address))
        .unwrap_or_else(|| Peer::new(address.0, address.1))
    }

    fn keep(&self, node: &Node, peer: Peer) {
        (self.0.lock().entry(node.id).or_default()).push((peer, Instant::now()));
    }

    pub(super) fn close_idle(&self) {
        self.0.lock().retain(|_, peers| {
            peers.retain(|(_, used)| used.elapsed() < KEEP_OPEN);
            !peers.is_empty()
        });
    }
}

pub(super) struct Peers {
    cluster: &'static Cluster,
    nodes: Vec<Arc<Node>>,
    /// The nodes were given, and all must answer.
    are_fixed: bool,
}

impl Node {
    pub(super) fn has_keys_to_search(&self) -> bool {
        !self.slots.is_empty() || !self.importing.is_empty()
    }

    fn trouble(&self, code: &str, what: &str, cause: &[u8]) -> CommandError {
        let (ip, port) = (&self.address.ip, self.address.port);
        CommandError::echoing(
            &format!("{code} The primary at {ip}:{port} {what}"),
            cause,
            "",
        )
    }

    fn silence(&self, failure: Failure) -> CommandError {
        let cause = match failure.is_timeout() {
            true => " in time".into(),
            false => format!(": {}", failure.cause),
        };
        self.trouble("CLUSTERDOWN", "does not answer", cause.as_bytes())
    }

    /// An error about the query or the index is passed on as it is.
    fn refusal(&self, text: Vec<u8>) -> CommandError {
        let has = |codes: &[&str]| codes.iter().any(|it| text.starts_with(it.as_bytes()));
        if has(&["NOAUTH ", "NOPERM ", "WRONGPASS ", "ERR unknown "]) {
            self.trouble("ERR", "refuses this node: ", &text)
        } else if has(&[
            "CLUSTERDOWN ",
            "MASTERDOWN ",
            "READONLY ",
            "LOADING ",
            "BUSY ",
        ]) {
            self.trouble("TRYAGAIN", "does not serve: ", &text)
        } else {
            CommandError::Composed(text.into())
        }
    }
}

impl Peers {
    /// For all primaries, or for these.
    pub(super) fn new(cluster: &'static Cluster, only: Option<Vec<Arc<Node>>>) -> Self {
        Self {
            cluster,
            are_fixed: only.is_some(),
            nodes: only.unwrap_or_default(),
        }
    }

    fn send(&self, config: &Config, (node, words): &PeerRequest) -> CommandResult<Peer> {
        let (node, patience) = (&self.nodes[*node], config.cluster.node_timeout);
        let (mut peer, mut requests) = (self.cluster.search.connections.take(node), Vec::new());
        let silence = |failure| node.silence(failure);
        if (peer.reach(config, Duration::from_millis(patience))).map_err(silence)? {
            let logs_in = log_in(config, &mut requests);
            encode_request(&mut requests, &["CLUSTER", "MYID"]);
            peer.send(&std::mem::take(&mut requests)).map_err(silence)?;
            // A node that needs no password refuses AUTH, and what counts is whether it then answers.
            let login = logs_in
                .then(|| peer.receive())
                .transpose()
                .map_err(silence)?;
            let id = (peer.receive().map_err(silence)?)
                .map_err(|text| node.refusal(login.and_then(Result::err).unwrap_or(text)))?;
            if id != node.id.as_ref() {
                return Err(node.trouble(
                    "CLUSTERDOWN",
                    "is gone: ",
                    b"another node has its address",
                ));
            }
        }
        encode_request(&mut requests, words);
        peer.send(&requests).map_err(silence).map(|()| peer)
    }

    /// However long the query may take, a node is not waited for once it has failed or been replaced.
    fn receive(&self, node: &Node, mut peer: Peer, deadline: Instant) -> CommandResult<Vec<u8>> {
        while !peer.has_news(LOOK_EVERY_MS) {
            let view = self.cluster.view()?;
            let leads = (view.members.get(&node.id)).is_some_and(|it| it.primary.is_none());
            if !leads || view.failed.contains(&node.id) || Instant::now() >= deadline {
                return Err(node.trouble("CLUSTERDOWN", "does not answer in time", b""));
            }
        }
        let reply = peer.receive().map_err(|failure| node.silence(failure))?;
        self.cluster.search.connections.keep(node, peer);
        reply.map_err(|text| node.refusal(text))
    }
}

impl Primaries for Peers {
    fn list(&mut self) -> CommandResult<Vec<bool>> {
        if self.are_fixed {
            return Ok(vec![true; self.nodes.len()]);
        }
        let view = self.cluster.view()?;
        self.nodes.clear();
        for node in view.members.values().filter(|node| node.primary.is_none()) {
            match (view.failed.contains(&node.id), node.has_keys_to_search()) {
                (false, _) => self.nodes.push(node.clone()),
                (true, true) => return Err(node.trouble("CLUSTERDOWN", "has failed", b"")),
                (true, false) => {}
            }
        }
        if view.coverage().0 < SLOTS {
            return Err(CommandError::Message(
                "CLUSTERDOWN A search needs every hash slot, and some are not served",
            ));
        }
        // Ties between documents go by this order, which a failover keeps.
        self.nodes.sort_by_key(|node| node.shard);
        Ok(self
            .nodes
            .iter()
            .map(|it| it.has_keys_to_search())
            .collect())
    }

    fn ask(&mut self, requests: &[PeerRequest], work_ms: u64) -> Vec<CommandResult<Vec<u8>>> {
        let config = self.cluster.config.get();
        let sent = Vec::from_iter(requests.iter().map(|it| self.send(&config, it)));
        let patience = config.cluster.node_timeout.min(u32::MAX.into()) + work_ms;
        let deadline = Instant::now() + Duration::from_millis(patience);
        let receive = |((node, _), peer): (&PeerRequest, CommandResult<Peer>)| {
            self.receive(&self.nodes[*node], peer?, deadline)
        };
        requests.iter().zip(sent).map(receive).collect()
    }

    fn pause(&mut self, attempts: u32) {
        let most = MAX_PAUSE_MICROS.min(1000 << attempts.min(10));
        std::thread::sleep(Duration::from_micros(fastrand::u64(most / 2..=most)));
    }
}
