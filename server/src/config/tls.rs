//! What the TLS settings and their files came to when they were last read. It is part of the
//! configuration, so that CONFIG SET replaces both in one step.

use std::sync::Arc;
use std::{fmt, io};

use crossbeam_channel::Sender;
use parking_lot::{Mutex, MutexGuard};
use rustls::{ClientConfig, ServerConfig};

/// Empty while no use of TLS is on.
#[derive(Clone, Default)]
pub(crate) struct Tls(pub(crate) Option<Arc<Mutex<TlsContexts>>>);

pub(crate) struct TlsContexts {
    pub(crate) server: Arc<ServerConfig>,
    pub(crate) client: Arc<ClientConfig>,
    /// The thread that renews these ends when it is dropped.
    pub(crate) lifeline: Option<Sender<()>>,
}

impl Tls {
    pub(crate) fn contexts(&self) -> io::Result<MutexGuard<'_, TlsContexts>> {
        (self.0.as_deref().map(Mutex::lock))
            .ok_or_else(|| io::Error::other("TLS is not configured"))
    }
}

impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if self.0.is_some() { "on" } else { "off" })
    }
}
