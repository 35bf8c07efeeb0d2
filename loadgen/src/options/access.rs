//! Where the servers are, and how to log in. No report shows these options.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Targets")]
pub(crate) struct Access {
    /// Server name or address
    #[arg(long, default_value = "127.0.0.1")]
    pub(crate) host: String,
    /// Server port
    #[arg(short, long, default_value_t = 6379)]
    pub(crate) port: u16,
    /// A Unix socket, in place of the host and port
    #[arg(long, value_name = "PATH", conflicts_with_all = ["host", "port"])]
    pub(crate) socket: Option<PathBuf>,
    /// HOST:PORT, a redis:// or rediss:// URL, or a socket's path; repeat it to compare servers
    #[arg(long, value_name = "[LABEL=]ADDRESS", conflicts_with_all = ["host", "port", "socket"])]
    pub(crate) target: Vec<String>,
    /// User to log in as
    #[arg(long, env = "TESSERA_LOADGEN_USER", hide_env_values = true)]
    pub(crate) user: Option<String>,
    /// Password; the variable keeps it out of the list of processes
    #[arg(
        short = 'a',
        long,
        env = "TESSERA_LOADGEN_PASSWORD",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    pub(crate) password: Option<String>,
    /// Connect with TLS, as --cacert, --cert and --insecure also do
    #[arg(long)]
    pub(crate) tls: bool,
    /// Trust the authorities in this PEM file [default: the system's]
    #[arg(long, value_name = "PATH")]
    pub(crate) cacert: Option<PathBuf>,
    /// The client's certificate, in PEM
    #[arg(long, value_name = "PATH", requires = "key")]
    pub(crate) cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "PATH", requires = "cert")]
    pub(crate) key: Option<PathBuf>,
    /// The name that the server's certificate must have [default: its host]
    #[arg(long, value_name = "NAME")]
    pub(crate) sni: Option<String>,
    /// Accept any certificate from the server
    #[arg(long, conflicts_with = "cacert")]
    pub(crate) insecure: bool,
}
