//! What CONFIG SET does to TLS and the listening sockets.

use super::listener::rebind;
use super::tls;
use crate::config::{Config, SetError};

/// Puts the settings in `names` into force, or changes nothing. To set a TLS setting rereads the
/// files, even if its value is the same.
pub(crate) fn reconfigure<'a>(
    old: &Config,
    new: &mut Config,
    names: impl Iterator<Item = &'a [u8]> + Clone,
) -> Result<(), SetError<'a>> {
    let find = |prefix: &str| {
        (names.clone()).find(|name| name.to_ascii_lowercase().starts_with(prefix.as_bytes()))
    };
    let refuse = |name, cause: &str| SetError::Refused {
        name,
        cause: cause.into(),
    };
    if let Some(name) = find("tls-") {
        new.transport.tls = tls::load(&new.transport).map_err(|cause| {
            tracing::warn!("Keeping the TLS configuration as it was: {cause}");
            refuse(
                name,
                "Unable to update TLS configuration. Check server logs.",
            )
        })?;
    }
    let no_port = "Unable to listen on this port. Check server logs.";
    let (name, cause) = if new.bind != old.bind {
        ("bind", "Failed to bind to specified addresses.")
    } else if new.port != old.port {
        ("port", no_port)
    } else if new.transport.tls_port != old.transport.tls_port {
        ("tls-port", no_port)
    } else {
        return Ok(());
    };
    rebind(old, new).map_err(|error| {
        tracing::warn!("Listening as before: {error}");
        refuse(name.as_bytes(), cause)
    })
}
