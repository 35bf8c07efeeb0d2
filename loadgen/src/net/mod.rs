//! Servers, the sockets to them, and their replies.

pub(crate) mod address;
pub(crate) mod link;
pub(crate) mod reply;
pub(crate) mod target;
mod tls;
