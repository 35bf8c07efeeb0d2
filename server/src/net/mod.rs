//! Sockets: the listener, each core's thread, the two drivers that it can run on, the balancer, TLS,
//! and connections to other servers.

mod addresses;
mod balancer;
mod buffers;
mod driver;
mod epoll;
mod inflow;
mod listener;
mod outbound;
pub(crate) mod peer;
mod reconfigure;
mod ring;
pub(crate) mod tls;
mod transport;
mod worker;

pub(crate) use addresses::planned_addresses;
pub(crate) use balancer::Balancer;
pub(crate) use listener::{Listener, listen_on_each};
pub(crate) use outbound::{Stream, connect};
pub(crate) use reconfigure::reconfigure;
pub(crate) use worker::{Inlet, driver_in_use, spawn_cores};
