//! A connection to another node, on which several requests are under way.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tessera_protocol::encode_request;

use super::TICK;
use super::task::{Ending, Setback, in_words};
use crate::cluster::contact::log_in;
use crate::cluster::{Cluster, Node};
use crate::net::peer::Peer;

/// The bytes of the requests that may await their replies.
const WINDOW: usize = 1 << 20;
/// And their number. All the replies fit in the reader's buffer, so none waits unseen inside TLS.
const MAX_UNANSWERED: usize = 512;

pub(super) fn request(words: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(words.iter().map(|word| word.len() + 16).sum());
    encode_request(&mut bytes, words);
    bytes
}

/// The same for words that have no blanks.
pub(super) fn plain_request(line: &str) -> Vec<u8> {
    request(&Vec::from_iter(line.split(' ').map(str::as_bytes)))
}

pub(super) struct Link {
    cluster: &'static Cluster,
    peer: Peer,
    /// What the other end is to this one, for messages.
    role: &'static str,
    /// The length of each request that awaits its reply, and their sum.
    unanswered: VecDeque<usize>,
    unanswered_bytes: usize,
    /// When the other node last answered, or was asked after that.
    waits_since: Instant,
    last_reply: Vec<u8>,
}

impl Link {
    pub(super) fn open(cluster: &'static Cluster, node: &Node, role: &'static str) -> Ending<Self> {
        let (config, mut login) = (cluster.config.get(), Vec::new());
        let mut peer = Peer::new(node.address.ip.clone(), node.address.port);
        peer.connect(&config, Duration::from_millis(config.cluster.node_timeout))?;
        // A node that needs no password refuses AUTH, and what counts is whether it then answers.
        let count = usize::from(log_in(&config, &mut login));
        peer.go_on(&login, count, |_| {})?;
        Ok(Self {
            cluster,
            peer,
            role,
            unanswered: VecDeque::new(),
            unanswered_bytes: 0,
            waits_since: Instant::now(),
            last_reply: Vec::new(),
        })
    }

    /// Limits how long one write may wait from now on. No reply may be due.
    pub(super) fn limit_writes(&mut self, timeout: Duration) -> Ending {
        let timeout = timeout.max(Duration::from_millis(1));
        Ok(self.peer.connect(&self.cluster.config.get(), timeout)?)
    }

    pub(super) fn send(&mut self, request: &[u8]) -> Ending {
        if self.unanswered.is_empty() {
            self.waits_since = Instant::now();
        }
        self.unanswered.push_back(request.len());
        self.unanswered_bytes += request.len();
        Ok(self.peer.send(request)?)
    }

    pub(super) fn is_full(&self) -> bool {
        self.unanswered_bytes >= WINDOW || self.unanswered.len() >= MAX_UNANSWERED
    }

    /// How long a reply has been due.
    pub(super) fn silence(&self) -> Duration {
        match self.unanswered.is_empty() {
            true => Duration::ZERO,
            false => self.waits_since.elapsed(),
        }
    }

    /// The last reply, once every request has had one.
    pub(super) fn answer(&self) -> Option<&[u8]> {
        self.unanswered.is_empty().then_some(&self.last_reply)
    }

    pub(super) fn has_news(&self) -> bool {
        self.peer.has_news(0)
    }

    /// Reads a reply, if one comes within a tick. An error ends the attempt.
    pub(super) fn listen(&mut self) -> Ending {
        if self.unanswered.is_empty() || !self.peer.has_news(TICK.as_millis() as u16) {
            return Ok(());
        }
        self.last_reply = self.peer.receive()?.map_err(|error| {
            Setback::Failure(format!("The {} replied: {}", self.role, in_words(&error)))
        })?;
        self.unanswered_bytes -= self.unanswered.pop_front().unwrap_or(0);
        self.waits_since = Instant::now();
        Ok(())
    }
}
