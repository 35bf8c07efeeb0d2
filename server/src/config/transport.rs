//! The settings of TLS, Unix sockets and the socket driver.

use super::setting::Setting;
use super::setting::Syntax::{Choice, Flag, Integer, Text, Words};
use super::table::{INT, PATH, field, inert};
use super::tls::Tls;
use super::values::{Value, worded_value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IoDriver {
    Auto,
    IoUring,
    Mio,
}

/// Whether a client must show a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientAuth {
    No,
    Yes,
    Optional,
}

/// The part of a client's certificate that names its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CertificateUser {
    CommonName,
    Uri,
    Off,
}

worded_value!(CertificateUser, CERTIFICATE_USERS, [
    "CN" => CertificateUser::CommonName,
    "URI" => CertificateUser::Uri,
    "off" => CertificateUser::Off,
]);

worded_value!(IoDriver, IO_DRIVERS, [
    "auto" => IoDriver::Auto,
    "io_uring" => IoDriver::IoUring,
    "mio" => IoDriver::Mio,
]);

worded_value!(ClientAuth, CLIENT_AUTH, [
    "no" => ClientAuth::No,
    "yes" => ClientAuth::Yes,
    "optional" => ClientAuth::Optional,
]);

/// A file's permissions, written in octal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mode(pub(crate) u32);

impl Value for Mode {
    fn text(&self) -> Vec<u8> {
        format!("{:o}", self.0).into_bytes()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let mode = u32::from_str_radix(&String::from_utf8_lossy(text), 8).ok();
        self.0 = (mode.filter(|mode| *mode <= 0o777))
            .ok_or("argument must be an octal number between 0 and 777")?;
        Ok(())
    }
}

/// Each field but `tls` is the setting of the same name. An empty path is none.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) io_driver: IoDriver,
    pub(crate) unixsocket: Vec<u8>,
    pub(crate) unixsocketperm: Mode,
    pub(crate) unixsocketgroup: String,
    pub(crate) socket_mark_id: u32,
    pub(crate) bind_source_addr: Vec<u8>,
    pub(crate) tls_port: u16,
    pub(crate) tls_cert_file: Vec<u8>,
    pub(crate) tls_key_file: Vec<u8>,
    pub(crate) tls_key_file_pass: Vec<u8>,
    pub(crate) tls_client_cert_file: Vec<u8>,
    pub(crate) tls_client_key_file: Vec<u8>,
    pub(crate) tls_client_key_file_pass: Vec<u8>,
    pub(crate) tls_auto_reload_interval: u64,
    pub(crate) tls_ca_cert_file: Vec<u8>,
    pub(crate) tls_ca_cert_dir: Vec<u8>,
    pub(crate) tls_auth_clients: ClientAuth,
    pub(crate) tls_auth_clients_user: CertificateUser,
    pub(crate) tls_protocols: Vec<u8>,
    pub(crate) tls_ciphers: Vec<u8>,
    pub(crate) tls_ciphersuites: Vec<u8>,
    pub(crate) tls_prefer_server_ciphers: bool,
    pub(crate) tls_session_caching: bool,
    pub(crate) tls_session_cache_size: usize,
    pub(crate) tls_session_cache_timeout: u64,
    pub(crate) tls_handshake_timeout: i64,
    pub(crate) tls_replication: bool,
    pub(crate) tls_cluster: bool,
    pub(crate) tls: Tls,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            io_driver: IoDriver::Auto,
            unixsocket: Vec::new(),
            unixsocketperm: Mode(0),
            unixsocketgroup: String::new(),
            socket_mark_id: 0,
            bind_source_addr: Vec::new(),
            tls_port: 0,
            tls_cert_file: Vec::new(),
            tls_key_file: Vec::new(),
            tls_key_file_pass: Vec::new(),
            tls_client_cert_file: Vec::new(),
            tls_client_key_file: Vec::new(),
            tls_client_key_file_pass: Vec::new(),
            tls_auto_reload_interval: 0,
            tls_ca_cert_file: Vec::new(),
            tls_ca_cert_dir: Vec::new(),
            tls_auth_clients: ClientAuth::Yes,
            tls_auth_clients_user: CertificateUser::Off,
            tls_protocols: Vec::new(),
            tls_ciphers: Vec::new(),
            tls_ciphersuites: Vec::new(),
            tls_prefer_server_ciphers: false,
            tls_session_caching: true,
            tls_session_cache_size: 20 * 1024,
            tls_session_cache_timeout: 300,
            tls_handshake_timeout: 10,
            tls_replication: false,
            tls_cluster: false,
            tls: Tls::default(),
        }
    }
}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    field!("io-driver", Choice(IO_DRIVERS), transport.io_driver,
        "How sockets are driven. `auto` is io_uring, or `mio` (epoll) where the system refuses that.").fixed(),
    field!("unixsocket", PATH, transport.unixsocket, "A Unix socket to listen on.").fixed(),
    field!("unixsocketperm", Text("octal mode"), transport.unixsocketperm, "That socket's permissions. 0 leaves them to the umask.").fixed(),
    field!("unixsocketgroup", Text("group"), transport.unixsocketgroup, "That socket's group. Empty for the server's.").fixed(),
    field!("socket-mark-id", Integer(0, u32::MAX as i64), transport.socket_mark_id,
        "The mark of clients' TCP sockets, for routing and firewall rules. It needs `CAP_NET_ADMIN`. 0 is none.").fixed(),
    field!("bind-source-addr", Text("address"), transport.bind_source_addr, "The local address of connections to other servers."),

    field!("tls-port", Integer(0, 65535), transport.tls_port, "The port to listen on for TLS. 0 is none."),
    field!("tls-cert-file", PATH, transport.tls_cert_file, "The server's certificate, followed by any intermediate ones, in PEM format."),
    field!("tls-key-file", PATH, transport.tls_key_file, "That certificate's private key, in PEM format."),
    field!("tls-key-file-pass", Text("password"), transport.tls_key_file_pass, "That key's passphrase, if it is encrypted."),
    field!("tls-client-cert-file", PATH, transport.tls_client_cert_file, "The certificate to show to other servers, in place of `tls-cert-file`."),
    field!("tls-client-key-file", PATH, transport.tls_client_key_file, "That certificate's private key."),
    field!("tls-client-key-file-pass", Text("password"), transport.tls_client_key_file_pass, "That key's passphrase, if it is encrypted."),
    field!("tls-ca-cert-file", PATH, transport.tls_ca_cert_file, "The authorities that peers' certificates must come from."),
    field!("tls-ca-cert-dir", PATH, transport.tls_ca_cert_dir, "A directory of further authorities, prepared by `openssl rehash`."),
    field!("tls-auto-reload-interval", INT, transport.tls_auto_reload_interval,
        "After this many seconds, read those files again if one has changed. 0 is never."),
    field!("tls-auth-clients", Choice(CLIENT_AUTH), transport.tls_auth_clients,
        "Whether clients need a certificate. With `optional`, one that is shown must be valid."),
    field!("tls-auth-clients-user", Choice(CERTIFICATE_USERS), transport.tls_auth_clients_user,
        "A client is logged in as the user that has its certificate's common name, or one of its URIs."),
    field!("tls-protocols", Words("version ..."), transport.tls_protocols, "`TLSv1.2`, `TLSv1.3`, or by default both."),
    field!("tls-ciphers", Text("list"), transport.tls_ciphers, "The ciphers of TLS 1.2, in OpenSSL's notation."),
    field!("tls-ciphersuites", Text("list"), transport.tls_ciphersuites, "The cipher suites of TLS 1.3, separated by colons."),
    field!("tls-prefer-server-ciphers", Flag, transport.tls_prefer_server_ciphers, "Choose a cipher by the server's order instead of the client's."),
    field!("tls-session-caching", Flag, transport.tls_session_caching, "Let clients resume sessions, which shortens their handshakes."),
    field!("tls-session-cache-size", INT, transport.tls_session_cache_size, "About how many sessions are kept. 0, or more than 100000, counts as 100000."),
    field!("tls-session-cache-timeout", INT, transport.tls_session_cache_timeout, "For how many seconds a session can be resumed."),
    field!("tls-handshake-timeout", Integer(1, 3600), transport.tls_handshake_timeout, "Close a client whose handshake takes this many seconds."),
    field!("tls-replication", Flag, transport.tls_replication, "Use TLS to reach a master."),
    field!("tls-cluster", Flag, transport.tls_cluster, "Use TLS to reach the other nodes of a cluster, and for MIGRATE."),
    inert("tls-dh-params-file", PATH, "", "There is no finite-field Diffie-Hellman key exchange"),
];
