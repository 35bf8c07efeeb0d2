//! Sockets: the listener, each core's thread, and the io_uring driver that it runs on.

mod buffers;
mod listener;
mod ring;
mod worker;

pub(crate) use listener::Listener;
pub(crate) use worker::{Door, spawn_core};
