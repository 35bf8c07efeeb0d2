//! The registry of connected clients, through which any core can list or end one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
use dashmap::DashMap;
use parking_lot::Mutex;
use tessera_protocol::Protocol;
use tessera_shard::{ClientId, Millis};

use super::active_cores::ActiveCores;
use super::directory::{Directory, Locations};
use super::{Address, TrackingMode};
use crate::command::Entry;

/// What a client has said about itself.
#[derive(Clone, Default)]
pub(crate) struct Labels {
    pub(crate) name: Vec<u8>,
    pub(crate) library_name: Vec<u8>,
    pub(crate) library_version: Vec<u8>,
    /// Absent until it logs in as anyone.
    pub(crate) user: Option<Box<[u8]>>,
}

impl Labels {
    pub(crate) fn user(&self) -> &[u8] {
        self.user.as_deref().unwrap_or(crate::acl::DEFAULT_USER)
    }
}

/// A connection's state as of the end of its core's last turn.
#[derive(Clone, Copy, Default)]
pub(crate) struct Activity {
    pub(crate) last_active: Millis,
    pub(crate) last_command: Option<&'static Entry>,
    pub(crate) database: u16,
    pub(crate) protocol: Protocol,
    pub(crate) is_blocked: bool,
    /// It is blocked on keys, and not for ever.
    pub(crate) has_timeout: bool,
    pub(crate) is_monitor: bool,
    /// It gets the replication stream, or is the link that brings it.
    pub(crate) is_replica: bool,
    pub(crate) is_primary: bool,
    /// Its next command waits for a pause to end, or its last for acknowledgements.
    pub(crate) is_paused: bool,
    pub(crate) no_evict: bool,
    pub(crate) no_touch: bool,
    /// The number and the bytes of the queued commands, inside MULTI.
    pub(crate) queued: Option<(usize, usize)>,
    pub(crate) watched_keys: usize,
    /// Channels, patterns and shard channels.
    pub(crate) subscriptions: [usize; 3],
    pub(crate) tracking: Option<TrackingMode>,
    pub(crate) is_redirect_broken: bool,
    pub(crate) redirect: Option<ClientId>,
    pub(crate) input_bytes: usize,
    /// The size of the buffer that holds them.
    pub(crate) input_memory: usize,
    pub(crate) output_bytes: usize,
    pub(crate) total_input_bytes: u64,
    pub(crate) total_output_bytes: u64,
    pub(crate) total_commands: u64,
}

impl Activity {
    /// What counts against `maxmemory-clients`. The connection itself, each watched key and each
    /// subscription count as a fixed size.
    #[inline]
    pub(crate) fn memory(&self) -> usize {
        let names = self.watched_keys + self.subscriptions.iter().sum::<usize>();
        1024 + names * 128 + self.buffers()
    }

    #[inline]
    pub(crate) fn buffers(&self) -> usize {
        self.queued.map_or(0, |(_, bytes)| bytes) + self.input_memory + self.output_bytes
    }

    #[inline]
    pub(crate) fn is_subscribed(&self) -> bool {
        self.subscriptions != [0; 3]
    }
}

/// The two ends of a client's socket.
#[derive(Clone, Copy)]
pub(crate) struct Endpoints {
    pub(crate) remote: Address,
    pub(crate) local: Address,
    pub(crate) descriptor: i32,
}

pub(crate) struct Client {
    pub(crate) id: ClientId,
    pub(crate) endpoints: Endpoints,
    pub(crate) connected_at: Millis,
    pub(crate) labels: Mutex<Labels>,
    pub(crate) activity: Mutex<Activity>,
    /// Some client has had its invalidations sent to this one.
    pub(crate) is_redirect_target: AtomicBool,
    /// The last target of its own invalidations that was found gone.
    pub(crate) broken_redirect: AtomicU64,
}

impl Client {
    fn new(id: ClientId, endpoints: Endpoints, now: Millis) -> Arc<Self> {
        Arc::new(Self {
            id,
            endpoints,
            connected_at: now,
            is_redirect_target: AtomicBool::new(false),
            broken_redirect: AtomicU64::new(0),
            labels: Mutex::default(),
            activity: Mutex::new(Activity {
                last_active: now,
                ..Activity::default()
            }),
        })
    }

    pub(crate) fn is_local(&self) -> bool {
        self.endpoints.remote.is_local()
    }

    /// A client that has no socket and is in no list.
    pub(crate) fn unconnected() -> Arc<Self> {
        let nowhere = ([0; 4], 0).into();
        Self::new(
            0,
            Endpoints {
                remote: nowhere,
                local: nowhere,
                descriptor: -1,
            },
            0,
        )
    }
}

pub(crate) struct Clients {
    by_id: DashMap<ClientId, Arc<Client>>,
    len: AtomicUsize,
    admitted: AtomicU64,
    pub(crate) active: ActiveCores,
    /// It keeps a client that has been removed until its core lets go of the connection.
    pub(crate) directory: CachePadded<Directory>,
}

impl Clients {
    pub(crate) fn new(cores: usize) -> Self {
        Self {
            by_id: DashMap::new(),
            len: AtomicUsize::new(0),
            admitted: AtomicU64::new(0),
            active: ActiveCores::new(cores),
            directory: Directory::new(Locations::new(cores)).into(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// The core that a client is on for the moment.
    pub(crate) fn core_of(&self, id: ClientId) -> usize {
        self.directory.read().core_of(id)
    }

    /// Registers a client on the next active core.
    pub(crate) fn admit(&self, endpoints: Endpoints, now: Millis) -> Arc<Client> {
        let serial = self.admitted.fetch_add(1, Relaxed) + 1;
        let core = self.active.next_core(self.active.deal());
        self.len.fetch_add(1, Relaxed);
        let client = Client::new(self.directory.read().new_id(serial, core), endpoints, now);
        self.by_id.insert(client.id, client.clone());
        client
    }

    /// Forgets a client, and tells whether it was still known.
    pub(crate) fn remove(&self, id: ClientId) -> bool {
        let was_known = self.by_id.remove(&id).is_some();
        self.len.fetch_sub(usize::from(was_known), Relaxed);
        was_known
    }

    pub(crate) fn contains(&self, id: ClientId) -> bool {
        self.by_id.contains_key(&id)
    }

    pub(crate) fn get(&self, id: ClientId) -> Option<Arc<Client>> {
        Some(self.by_id.get(&id)?.clone())
    }

    /// Every client, oldest first.
    pub(crate) fn all(&self) -> Vec<Arc<Client>> {
        let mut clients: Vec<_> = self.by_id.iter().map(|client| client.clone()).collect();
        clients.sort_by_key(|client| client.id);
        clients
    }
}
