//! Sends batches of requests to the owners of their slots. It follows no redirect, and repeats nothing.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tessera_protocol::{Frame, slot};
use tessera_shard::Words;

use super::connection::encode;
use super::{Address, Connection, Endpoint, Layout, PATIENCE, Reply};

/// A node gets another second for this many bytes.
const SLOWEST_PACE: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Batch {
    bytes: Vec<u8>,
    requests: Vec<(u16, Range<usize>)>,
    /// The size of the values that the replies will hold, if that is large.
    pub(crate) expected: usize,
}

impl Batch {
    pub(crate) fn push(&mut self, slot: u16, words: &[&dyn Words]) {
        let start = self.bytes.len();
        encode(&mut self.bytes, words);
        self.requests.push((slot, start..self.bytes.len()));
    }

    pub(crate) fn push_encoded(&mut self, slot: u16, request: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(request);
        self.requests.push((slot, start..self.bytes.len()));
    }

    pub(crate) fn len(&self) -> usize {
        self.requests.len()
    }
}

pub(crate) struct Router<'a> {
    endpoint: &'a Endpoint,
    pub(crate) layout: Arc<Layout>,
    database: u64,
    connections: HashMap<Address, Connection>,
    /// The id and the address by which each node knows the last connection to it.
    identities: HashMap<Address, [String; 2]>,
}

impl<'a> Router<'a> {
    pub(crate) fn new(endpoint: &'a Endpoint, layout: Arc<Layout>, database: u64) -> Self {
        Self {
            endpoint,
            layout,
            database,
            connections: HashMap::new(),
            identities: HashMap::new(),
        }
    }

    /// When this succeeds, no primary can still run a request from a connection that was lost.
    pub(crate) fn connect_all(&mut self) -> Result<()> {
        let layout = self.layout.clone();
        (layout.primaries()).try_for_each(|node| self.connection(node.address()).map(drop))
    }

    fn connection(&mut self, address: &Address) -> Result<&mut Connection> {
        if !self.connections.contains_key(address) {
            let connection = self.connect(address)?;
            self.connections.insert(address.clone(), connection);
        }
        Ok(self.connections.get_mut(address).expect("it is there"))
    }

    fn connect(&mut self, address: &Address) -> Result<Connection> {
        let mut connection = self.endpoint.connect(address, PATIENCE)?;
        if let Some([id, from]) = self.identities.get(address) {
            connection.call(&[&("CLIENT", "KILL"), &("ID", &**id), &("ADDR", &**from)])?;
        }
        if self.database != 0 {
            connection.call(&[&"SELECT", &self.database])?;
        }
        let line = connection.call(&[&"CLIENT", &"INFO"])?.text();
        let field = |name| line.split(' ').find_map(|it| it.strip_prefix(name));
        let identity = ["id=", "addr="].map(|name| field(name).unwrap_or_default().into());
        self.identities.insert(address.clone(), identity);
        Ok(connection)
    }

    pub(crate) fn role(&self) -> &'static str {
        self.endpoint.role
    }

    /// Sends a command with each of some keys.
    pub(crate) fn ask_each(&mut self, keys: &[&[u8]], command: &dyn Words) -> Vec<Frame> {
        let mut batch = Batch::default();
        keys.iter()
            .for_each(|key| batch.push(slot(key), &[command, key]));
        self.exchange(&batch)
    }

    /// The replies, in the order of the requests. One that may or may not have run gets IOERR.
    pub(crate) fn exchange(&mut self, batch: &Batch) -> Vec<Frame> {
        let layout = self.layout.clone();
        let mut parts = BTreeMap::<usize, (Vec<u8>, Vec<usize>)>::new();
        for (at, (slot, range)) in batch.requests.iter().enumerate() {
            let (bytes, places) = parts.entry(layout.place(*slot)).or_default();
            bytes.extend_from_slice(&batch.bytes[range.clone()]);
            places.push(at);
        }
        let more =
            Duration::from_secs(((batch.bytes.len() + batch.expected) / SLOWEST_PACE) as u64);
        let sent = Vec::from_iter(parts.into_iter().map(|(node, (bytes, places))| {
            let address = layout.nodes[node].address();
            let outcome = self.connection(address).and_then(|connection| {
                connection.set_patience(PATIENCE + more)?;
                connection.write(&bytes)
            });
            (address, places, outcome)
        }));
        let mut replies = vec![Frame::Null; batch.len()];
        for (address, places, outcome) in sent {
            let mut owed = &places[..];
            let outcome = outcome.and_then(|()| {
                let connection = self.connection(address)?;
                while let [at, rest @ ..] = owed {
                    (replies[*at], owed) = (connection.receive()?, rest);
                }
                Ok(())
            });
            if let Err(error) = outcome {
                self.connections.remove(address);
                let error = Frame::Error(format!("IOERR {error:#}").into());
                owed.iter().for_each(|at| replies[*at] = error.clone());
            }
        }
        replies
    }
}
