//! The settings of TLS, Unix sockets and the socket driver.

use super::setting::Kind::Integer;
use super::setting::Setting;
use super::table::{PATH, only};

/// Each field is the setting of the same name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    only("tls-port", Integer(0, 65535), "0", "Tessera has no TLS"),
    only("unixsocket", PATH, "", "Tessera listens only on TCP").fixed(),
];
