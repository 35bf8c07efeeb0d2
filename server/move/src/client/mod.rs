//! A blocking client of servers and clusters.

mod connection;
mod layout;
mod reply;
mod router;
mod survey;

use std::hash::{BuildHasher, RandomState};

pub(crate) use connection::{Address, Connection, Endpoint, PATIENCE};
pub(crate) use layout::{Layout, Node};
pub(crate) use reply::{Info, Reply};
pub(crate) use router::{Batch, Router};
pub(crate) use survey::Survey;

/// What CLIENT LIST calls this program's connections, before the role of their cluster.
pub(crate) const NAME: &str = "tessera-move";
/// Those of `follow` have this and a number of their process, by which another finds them.
pub(crate) const FOLLOWER: &str = "tessera-move:follow:";

pub(crate) fn follower_name() -> String {
    format!("{FOLLOWER}{:x}", RandomState::new().hash_one(0))
}
