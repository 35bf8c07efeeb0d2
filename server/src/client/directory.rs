//! Which core each client is on.
//!
//! A client's id tells the core that it began on, so only those that are elsewhere take room.

use foldhash::HashMap;
use parking_lot::RwLock;
use tessera_shard::ClientId;

/// A message to a client is addressed and sent under one read lock, and so cannot cross a move.
pub(crate) type Directory = RwLock<Locations>;

pub(crate) struct Locations {
    cores: u64,
    moved: HashMap<ClientId, usize>,
    /// It changes with every move.
    version: u64,
}

impl Locations {
    pub(super) fn new(cores: usize) -> Self {
        Self {
            cores: cores as u64,
            moved: HashMap::default(),
            version: 0,
        }
    }

    /// Ids rise with the serial number, as Redis's do.
    pub(super) fn new_id(&self, serial: u64, core: usize) -> ClientId {
        serial * self.cores + core as u64
    }

    #[inline]
    fn first_core(&self, client: ClientId) -> usize {
        (client % self.cores) as usize
    }

    #[inline]
    pub(crate) fn core_of(&self, client: ClientId) -> usize {
        (self.moved.get(&client).copied()).unwrap_or_else(|| self.first_core(client))
    }

    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn has_moved(&self, client: ClientId) -> bool {
        self.moved.contains_key(&client)
    }

    pub(crate) fn move_to(&mut self, client: ClientId, core: usize) {
        self.version += 1;
        if core == self.first_core(client) {
            self.forget(client);
        } else {
            self.moved.insert(client, core);
        }
    }

    /// Nothing needs to reach the client any more.
    pub(crate) fn forget(&mut self, client: ClientId) {
        self.moved.remove(&client);
        if self.moved.len() < self.moved.capacity() / 8 {
            self.moved.shrink_to_fit();
        }
    }
}
