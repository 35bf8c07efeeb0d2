//! `maxmemory` as it is given, and the bytes that this comes to on a host.

use tessera_protocol::parse_integer;

use super::Config;
use super::setting::parse_memory;
use super::values::{Value, with_unit};
use crate::host::HostMemory;

/// What a server under load needs beside the data, however little that is: the program, and the
/// queues of snapshots, events and the journal.
const PROCESS_RESERVE: usize = 24 << 20;
/// And for each shard: its buffers, and the unused ends of its pages.
const SHARD_RESERVE: usize = 4 << 20;
/// Unless `shards` is given, there is at most one for so much of a cgroup's limit.
const LIMIT_PER_SHARD: usize = 8 * SHARD_RESERVE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MaxMemory {
    /// What fits inside a cgroup's limit. Without one, there is no limit.
    Auto,
    Bytes(usize),
    /// Of the host's memory.
    Percent(usize),
}

impl Value for MaxMemory {
    fn text(&self) -> Vec<u8> {
        match *self {
            Self::Auto => "auto".into(),
            Self::Bytes(bytes) => with_unit(bytes as u64).into(),
            Self::Percent(share) => format!("{share}%").into(),
        }
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        *self = match text.strip_suffix(b"%").and_then(parse_integer) {
            Some(0) => Self::Bytes(0),
            Some(share @ 1..=100) => Self::Percent(share as usize),
            Some(_) => return Err("percentage argument must be between 0 and 100".into()),
            None if text.eq_ignore_ascii_case(b"auto") => Self::Auto,
            None => {
                Self::Bytes(parse_memory(text).ok_or("argument must be a memory value")? as usize)
            }
        };
        Ok(())
    }
}

/// How many shards leave most of the host's memory to the data.
pub(crate) fn most_shards(host: HostMemory) -> usize {
    match host {
        HostMemory::Cgroup(limit) => (limit / LIMIT_PER_SHARD).max(1),
        HostMemory::Machine(_) => usize::MAX,
    }
}

impl Config {
    /// Works out the bytes of `maxmemory`, and logs them unless they were given.
    pub(crate) fn fit_maxmemory(&mut self, host: HostMemory, shards: usize) {
        self.keyspace.maxmemory = match (self.maxmemory, host) {
            (MaxMemory::Bytes(bytes), _) => bytes,
            (MaxMemory::Auto, HostMemory::Machine(_)) => 0,
            (MaxMemory::Auto, HostMemory::Cgroup(limit)) => {
                let bytes = self.budget_inside(limit, shards);
                tracing::info!(
                    "Set maxmemory to {bytes} bytes, to stay inside {host}; the policy is {}. \
                     Give maxmemory to choose another size, or 0 for none.",
                    self.policy_name()
                );
                bytes
            }
            (MaxMemory::Percent(share), _) => {
                let bytes = (host.bytes() as u128 * share as u128 / 100).max(1) as usize;
                tracing::info!("Set maxmemory to {bytes} bytes, {share}% of {host}");
                bytes
            }
        };
    }

    /// A third of what the reserves leave is for fragmentation, snapshots, clients and replicas.
    fn budget_inside(&self, limit: usize, shards: usize) -> usize {
        let reserve = (PROCESS_RESERVE + shards * SHARD_RESERVE)
            .saturating_add(self.replication.backlog_size.0);
        if reserve >= limit {
            tracing::warn!(
                "Under load, the server may need {} MiB beside its data. Raise the memory limit, \
                 or lower shards or repl-backlog-size.",
                reserve >> 20
            );
        }
        // The reserves are seldom all in use, so even a tight limit has room for some data.
        (limit.saturating_sub(reserve) / 3 * 2).max(limit / 8 + 1)
    }
}
