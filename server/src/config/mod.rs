//! The server's settings, in Redis's names and formats.

use tessera_shard::Settings;

/// One class of `client-output-buffer-limit`. Zero turns a limit off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OutputLimit {
    pub(crate) hard: usize,
    pub(crate) soft: usize,
    pub(crate) soft_seconds: u64,
}

/// `client-output-buffer-limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OutputLimits {
    pub(crate) normal: OutputLimit,
    pub(crate) replica: OutputLimit,
    pub(crate) pubsub: OutputLimit,
}

/// Each field is the setting of the same name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Config {
    /// The settings that shards obey.
    pub(crate) keyspace: Settings,
    /// Zero stands for one shard for each CPU that the process may use.
    pub(crate) shards: usize,
    pub(crate) pin_shards: bool,
    pub(crate) port: u16,
    /// `*` and `::*` are the wildcards; a leading `-` makes an address optional.
    pub(crate) bind: Vec<String>,
    pub(crate) protected_mode: bool,
    pub(crate) tcp_backlog: i32,
    pub(crate) tcp_keepalive: u64,
    pub(crate) timeout: u64,
    pub(crate) maxclients: usize,
    /// Empty when no password is needed.
    pub(crate) requirepass: Vec<u8>,
    pub(crate) client_query_buffer_limit: usize,
    pub(crate) client_output_buffer_limit: OutputLimits,
    pub(crate) hz: u32,
}

impl Default for Config {
    fn default() -> Self {
        let limit = |hard_mb: usize, soft_mb: usize| OutputLimit {
            hard: hard_mb << 20,
            soft: soft_mb << 20,
            soft_seconds: 60,
        };
        Self {
            keyspace: Settings::default(),
            shards: 0,
            pin_shards: true,
            port: 6379,
            bind: vec!["*".into(), "-::*".into()],
            protected_mode: true,
            tcp_backlog: 511,
            tcp_keepalive: 300,
            timeout: 0,
            maxclients: 10_000,
            requirepass: Vec::new(),
            client_query_buffer_limit: 1 << 30,
            client_output_buffer_limit: OutputLimits {
                normal: OutputLimit::default(),
                replica: limit(256, 64),
                pubsub: limit(32, 8),
            },
            hz: 10,
        }
    }
}
