//! Whose the memory is. INFO, MEMORY STATS and the metrics all show this one reading.

use std::sync::atomic::Ordering::Relaxed;

use tessera_shard::Reading;

use crate::host::allocator;
use crate::host::process::Resident;
use crate::order::BASE_MEMORY;
use crate::replication::{stream_memory, transfer_memory};
use crate::script;
use crate::server::Server;

/// In bytes.
#[derive(Default)]
pub(crate) struct Memory {
    /// What is compared with `maxmemory`.
    pub(crate) data: usize,
    /// Input that has not run, queued transactions, and unread replies.
    pub(crate) clients: usize,
    pub(crate) snapshot: usize,
    pub(crate) events: usize,
    pub(crate) journal: usize,
    /// The stream, as far as `repl-backlog-size` keeps it, and what else waits for replicas.
    pub(crate) backlog: usize,
    pub(crate) replicas: usize,
    pub(crate) scripts: script::Usage,
    pub(crate) garbage: usize,
    /// What the server had allocated before it had any data or clients.
    pub(crate) fixed: usize,
    pub(crate) spare_buffers: usize,
    /// Room in the key tables for keys to come.
    pub(crate) slack: usize,
    pub(crate) allocated: usize,
    pub(crate) resident: Option<usize>,
    /// Of that, the heap and the stacks.
    pub(crate) anonymous: Option<usize>,
    /// The most that `used` is known to have been.
    pub(crate) peak: usize,
}

impl Memory {
    pub(crate) fn read(server: &Server, shards: &[&Reading]) -> Self {
        let dataset: usize = shards.iter().map(|shard| shard.usage.dataset).sum();
        let (gauges, marks) = (&server.diagnosis.shards, &server.diagnosis.memory);
        let stream = stream_memory();
        let backlog = stream.min(server.config.get().replication.backlog_size.0);
        let resident = Resident::read();
        let mut memory = Self {
            data: BASE_MEMORY + dataset,
            clients: client_buffers(server),
            snapshot: server.order.snapshots.memory(),
            events: server.order.notifier.memory(),
            journal: server.order.journal.memory(),
            backlog,
            replicas: stream - backlog + transfer_memory(),
            scripts: server.scripts.usage(),
            garbage: server.reclaimer.waiting_bytes(),
            fixed: marks.at_start(),
            spare_buffers: (gauges.iter().map(|core| core.spare_bytes.load(Relaxed))).sum(),
            slack: shards.iter().map(|shard| shard.usage.slack).sum(),
            allocated: allocator::allocated(),
            resident: resident.map(|resident| resident.total),
            anonymous: resident.map(|resident| resident.anonymous),
            peak: 0,
        };
        let peak = memory.used().max(server.order.budget.peak());
        memory.peak = marks.note_use(peak);
        memory
    }

    /// Redis's `used_memory`. It leaves out what the server would hold without any data or traffic,
    /// so that a `maxmemory` just above it leaves just that much room.
    pub(crate) fn used(&self) -> usize {
        self.data + self.not_counted()
    }

    /// Of `used`, what causes no eviction.
    pub(crate) fn not_counted(&self) -> usize {
        self.clients + self.snapshot + self.events + self.journal + self.backlog + self.replicas
    }

    pub(crate) fn owners(&self) -> [(&'static str, usize); 11] {
        [
            ("data", self.data),
            ("clients", self.clients),
            ("snapshot", self.snapshot),
            ("events", self.events),
            ("journal", self.journal),
            ("replication", self.backlog + self.replicas),
            ("scripts", self.scripts.total()),
            ("lazyfree", self.garbage),
            ("fixed", self.fixed),
            ("spare_buffers", self.spare_buffers),
            ("table_slack", self.slack),
        ]
    }
}

fn client_buffers(server: &Server) -> usize {
    let clients = server.clients.all();
    let activities = clients.iter().map(|client| *client.activity.lock());
    (activities.filter(|activity| !activity.is_replica))
        .map(|activity| activity.buffers())
        .sum()
}
