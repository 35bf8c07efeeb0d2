//! A core's turn: from the bytes that its connections received to the bytes that they send.
//!
//! A [`Core`] parses its connections' input into a batch (`dispatch`), has its origin publish that and
//! the shards run it (`publication`), and puts the replies and pushes that come back into the
//! connections' output (`delivery`, `pushes`). Nothing here touches a socket.

mod client_memory;
mod cluster;
mod connection;
mod delivery;
mod dispatch;
mod holds;
mod input;
mod logins;
mod moves;
mod ordinary;
mod patience;
#[cfg(test)]
mod probe;
mod publication;
mod pushes;
mod replicas;
mod settlement;
mod turn;
mod upkeep;
mod waits;
mod withdrawal;

use tessera_shard::ClientId;

pub(crate) use self::client_memory::ClientMemory;
pub(crate) use self::cluster::ClusterNode;
pub(crate) use self::moves::ReleasedSocket;
pub(crate) use self::patience::Patience;
pub(crate) use self::replicas::{FeedProgress, ReplicaFeed};
pub(crate) use self::turn::{Core, Sockets};
use crate::acl::Access;
use crate::client::{Clients, Gate, Handlers};
use crate::config::LiveConfig;
use crate::diagnosis::Diagnosis;
use crate::host::Upcall;
use crate::order::Order;
use crate::script::Scripts;

/// What every core works with.
pub(crate) struct Cores {
    pub(crate) config: &'static LiveConfig,
    pub(crate) access: &'static Access,
    pub(crate) clients: &'static Clients,
    pub(crate) gate: &'static Gate,
    pub(crate) handlers: &'static Upcall<dyn Handlers>,
    pub(crate) diagnosis: &'static Diagnosis,
    pub(crate) scripts: &'static Scripts,
    pub(crate) order: &'static Order,
    pub(crate) replicas: &'static dyn ReplicaFeed,
    pub(crate) cluster: &'static dyn ClusterNode,
    pub(crate) client_memory: ClientMemory,
}

impl Cores {
    /// Closes a client's connection without more replies, and tells whether there was one.
    pub(crate) fn kill(&self, client: ClientId) -> bool {
        let was_known = self.order.close(client);
        self.replicas.disconnected(client);
        was_known
    }
}
