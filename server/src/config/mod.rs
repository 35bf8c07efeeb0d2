//! The server's settings, in Redis's names and formats.
//!
//! [`table`] declares each setting once. The file and flag parser, CONFIG GET and SET, `--help` and
//! the manual all derive from it.

pub(crate) mod access;
mod arrays;
pub(crate) mod cluster;
pub(crate) mod diagnosis;
mod foreign;
mod live;
mod manual;
mod maxmemory;
mod modules;
pub(crate) mod persistence;
mod probabilistic;
pub(crate) mod replication;
pub(crate) mod rewrite;
mod search;
pub(crate) mod service;
mod setting;
mod startup;
mod suggestion;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod time_series;
pub(crate) mod tls;
pub(crate) mod transport;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use tessera_shard::{Settings, glob_matches};
use tracing::level_filters::LevelFilter;

pub(crate) use self::live::LiveConfig;
use self::maxmemory::MaxMemory;
pub(crate) use self::maxmemory::most_shards;
pub(crate) use self::modules::Module;
use self::setting::{Change, Setting};
pub(crate) use self::startup::{ConfigError, Startup, from_command_line, lines, read_bounded};
use self::values::Value;
use crate::host::process::Placement;

/// The Redis release whose behaviour this server has.
pub(crate) const REDIS_VERSION: &str = "8.8.0";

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
    pub(crate) persistence: persistence::Settings,
    pub(crate) replication: replication::Settings,
    pub(crate) access: access::Settings,
    pub(crate) diagnosis: diagnosis::Settings,
    pub(crate) transport: transport::Settings,
    pub(crate) service: service::Settings,
    pub(crate) cluster: cluster::Settings,
    /// Zero stands for one shard for each CPU that the process may use.
    pub(crate) shards: usize,
    pub(crate) pin_shards: bool,
    /// Zero follows the load.
    active_cores: usize,
    pub(crate) port: u16,
    /// `*` and `::*` are the wildcards; a leading `-` makes an address optional.
    pub(crate) bind: Vec<String>,
    pub(crate) protected_mode: bool,
    pub(crate) tcp_backlog: i32,
    pub(crate) tcp_keepalive: u64,
    pub(crate) timeout: u64,
    pub(crate) maxclients: usize,
    /// As it was given. `fit_maxmemory` puts the bytes into `keyspace`.
    maxmemory: MaxMemory,
    /// Empty when no password is needed.
    pub(crate) requirepass: Vec<u8>,
    pub(crate) client_query_buffer_limit: usize,
    pub(crate) client_output_buffer_limit: OutputLimits,
    pub(crate) hz: u32,
    pub(crate) busy_reply_threshold: u64,
    /// Absolute once the server has started.
    dir: PathBuf,
    loglevel: LevelFilter,
    /// The absolute path of the file that the server started with.
    pub(crate) file: Option<PathBuf>,
    /// What settings that have no effect were set to, for CONFIG GET.
    inert: BTreeMap<&'static str, Vec<u8>>,
    /// What the other `search-*` settings were set to. `keyspace` has what that means.
    search: BTreeMap<&'static str, Vec<u8>>,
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
            persistence: Default::default(),
            replication: Default::default(),
            access: Default::default(),
            diagnosis: Default::default(),
            transport: Default::default(),
            service: Default::default(),
            cluster: Default::default(),
            shards: 0,
            pin_shards: false,
            active_cores: 0,
            port: 6379,
            bind: vec!["*".into(), "-::*".into()],
            protected_mode: true,
            tcp_backlog: 511,
            tcp_keepalive: 300,
            timeout: 0,
            maxclients: 10_000,
            maxmemory: MaxMemory::Auto,
            requirepass: Vec::new(),
            client_query_buffer_limit: 1 << 30,
            client_output_buffer_limit: OutputLimits {
                normal: OutputLimit::default(),
                replica: limit(256, 64),
                pubsub: limit(32, 8),
            },
            hz: 10,
            busy_reply_threshold: 5000,
            dir: PathBuf::new(),
            loglevel: LevelFilter::INFO,
            file: None,
            inert: BTreeMap::new(),
            search: BTreeMap::new(),
        }
    }
}

/// Why CONFIG SET changed nothing.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum SetError<'a> {
    Unknown(&'a [u8]),
    Refused { name: &'a [u8], cause: String },
}

impl Config {
    pub(crate) fn log_level(&self) -> LevelFilter {
        self.loglevel
    }

    pub(crate) fn placement(&self) -> Placement {
        Placement {
            shards: self.shards,
            pins: self.pin_shards,
            port: self.port,
        }
    }

    /// How many cores serve connections, unless that follows the load.
    pub(crate) fn fixed_active_cores(&self) -> Option<usize> {
        (self.active_cores > 0).then(|| self.active_cores.min(self.shards))
    }

    /// Moves the process into `dir`, if that is not `old`'s.
    pub(crate) fn enter_dir(&self, old: &Self) -> Result<(), SetError<'static>> {
        match self.dir == old.dir {
            true => Ok(()),
            false => std::env::set_current_dir(&self.dir).map_err(|error| SetError::Refused {
                name: b"dir",
                cause: error.to_string(),
            }),
        }
    }

    pub(crate) fn policy_name(&self) -> String {
        String::from_utf8_lossy(&self.keyspace.maxmemory_policy.text()).into_owned()
    }

    /// The names and values that CONFIG GET finds. A name without wildcards keeps its spelling.
    pub(crate) fn matching<'a>(
        &self,
        patterns: impl Iterator<Item = &'a [u8]>,
    ) -> Vec<(&'a [u8], Vec<u8>)> {
        let mut found = BTreeMap::new();
        for pattern in patterns {
            let lower = pattern.to_ascii_lowercase();
            let is_glob = pattern.iter().any(|byte| b"*?[".contains(byte));
            for setting in table::settings() {
                for name in setting.names().map(str::as_bytes) {
                    if is_glob && glob_matches(&lower, name) {
                        found.entry(name).or_insert((name, setting));
                    } else if lower == name {
                        found.entry(name).or_insert((pattern, setting));
                    }
                }
            }
        }
        (found.into_values())
            .map(|(name, setting)| (name, setting.show(self)))
            .collect()
    }

    /// A copy with the changes that CONFIG SET asks for. All names are checked before any value.
    pub(crate) fn with_changes<'a>(
        &self,
        changes: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        may_change_protected: bool,
    ) -> Result<Self, SetError<'a>> {
        let mut checked: Vec<(&Setting, &str, &[u8])> = Vec::new();
        for (name, value) in changes {
            let (setting, spelling) = table::find(name).ok_or(SetError::Unknown(name))?;
            let cause = match setting.change {
                Change::Fixed => "can't set immutable config",
                Change::Protected if !may_change_protected => "can't set protected config",
                _ if checked.iter().any(|(_, seen, _)| *seen == spelling) => "duplicate parameter",
                _ => {
                    checked.push((setting, spelling, value));
                    continue;
                }
            };
            let cause = cause.into();
            return Err(SetError::Refused { name, cause });
        }
        let mut changed = self.clone();
        changed.persistence.save.is_open = false;
        for (setting, spelling, value) in checked {
            let name = spelling.as_bytes();
            (setting.set(&mut changed, value))
                .and_then(|()| arrays::check_thresholds(spelling, &changed))
                .map_err(|cause| SetError::Refused { name, cause })?;
        }
        changed
            .check_for_cluster()
            .and_then(|()| self.check_slot_stats(&changed))
            .map_err(|(name, cause)| SetError::Refused {
                name: name.as_bytes(),
                cause: cause.into(),
            })?;
        Ok(changed)
    }
}
