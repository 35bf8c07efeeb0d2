//! MEMORY's subcommands that concern the whole process. USAGE is the shard's.

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, Detail};

use super::{Action, Call};
use crate::order::BASE_MEMORY;
use crate::report::Memory;

const TIPS: &[&str] = &[
    "nondeterministic_output",
    "request_policy:all_shards",
    "response_policy:special",
];
/// MEMORY DOCTOR passes over fewer bytes than this.
const NOTABLE: usize = 32 << 20;

pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("memory|stats", 2, Action::Sequenced(stats))
        .surveys(|_| Detail::INDEXES)
        .tips(TIPS)
        .doc("", "Breaks down the memory in use."),
    Command::new("memory|doctor", 2, Action::Sequenced(doctor))
        .surveys(|_| Detail::empty())
        .tips(TIPS)
        .doc("", "Points out what is unusual about the memory in use."),
    Command::new("memory|malloc-stats", 2, Action::Local(malloc_stats))
        .tips(TIPS)
        .doc("", "Gives the allocator's own statistics."),
    Command::new("memory|purge", 2, Action::Sequenced(purge))
        .follows_all()
        .tips(&["request_policy:all_shards", "response_policy:all_succeeded"])
        .doc(
            "",
            "Has every core return its free pages to the kernel, and waits for them.",
        ),
];

/// In bytes, but for `keys`.
#[derive(Default)]
struct Breakdown {
    memory: Memory,
    keys: usize,
    dataset: usize,
    /// The part of `dataset` that is in search indexes, if the shards were asked.
    indexes: usize,
    largest_shard: usize,
}

fn breakdown(call: &mut Call, db: &Db, detail: Detail) -> Breakdown {
    let readings = call.session.survey.readings(db, detail);
    let mut breakdown = Breakdown {
        memory: Memory::read(call.server, &Vec::from_iter(&readings)),
        ..Breakdown::default()
    };
    for shard in readings {
        let dataset = shard.usage.dataset;
        breakdown.keys += shard.keys();
        breakdown.dataset += dataset;
        breakdown.indexes += shard.search.map_or(0, |search| search.memory);
        breakdown.largest_shard = breakdown.largest_shard.max(dataset);
    }
    breakdown
}

/// MEMORY STATS
fn stats(call: &mut Call, db: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    let Breakdown {
        memory,
        keys,
        dataset,
        indexes,
        ..
    } = breakdown(call, db, Detail::INDEXES);
    let (used, resident) = (memory.used(), memory.resident.unwrap_or(0));
    let counts = [
        ("peak.allocated", memory.peak),
        ("total.allocated", used),
        ("startup.allocated", BASE_MEMORY),
        ("replication.backlog", memory.backlog),
        ("clients.slaves", memory.replicas),
        ("clients.normal", memory.clients),
        ("aof.buffer", memory.journal),
        ("lua.caches", memory.scripts.script_sources),
        ("functions.caches", memory.scripts.library_sources),
        ("script.VMs", memory.scripts.states()),
        ("overhead.total", used.saturating_sub(dataset)),
        ("keys.count", keys),
        ("keys.bytes-per-key", dataset.checked_div(keys).unwrap_or(0)),
        ("dataset.bytes", dataset),
        ("dataset.search-indexes", indexes),
        ("allocator.allocated", memory.allocated),
    ];
    let ratio = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
    let ratios = [
        ("dataset.percentage", 100.0 * ratio(dataset, used)),
        ("peak.percentage", 100.0 * ratio(used, memory.peak)),
        ("fragmentation", ratio(resident, used)),
    ];
    let owners = memory.owners();
    reply.map(counts.len() + ratios.len() + 1 + owners.len());
    for (name, count) in counts {
        reply.bulk(name);
        reply.count(count);
    }
    for (name, ratio) in ratios {
        reply.bulk(name);
        reply.double(ratio);
    }
    reply.bulk("fragmentation.bytes");
    reply.integer(resident as i64 - used as i64);
    for (owner, bytes) in owners {
        reply.bulk(format!("tessera.{owner}"));
        reply.count(bytes);
    }
    Ok(())
}

/// MEMORY DOCTOR
fn doctor(call: &mut Call, db: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    reply.verbatim(breakdown(call, db, Detail::empty()).findings(call.server.order.shards()));
    Ok(())
}

impl Breakdown {
    fn findings(&self, shards: usize) -> String {
        // Each is an amount, what it would usually not exceed by half, and what the excess means.
        let checks = [
            (
                self.memory.peak,
                self.memory.used(),
                "less is in use than at the peak. The machine needs room for the peak.",
            ),
            (
                self.memory.resident.unwrap_or(0),
                self.memory.allocated,
                "more is resident than is allocated. MEMORY PURGE returns the pages that are wholly free.",
            ),
            (
                self.memory.clients,
                0,
                "is in clients' buffers. CLIENT LIST shows whose, as tot-mem.",
            ),
            (
                self.largest_shard,
                self.dataset / shards,
                "more is on one shard than on the average one. Look for a large key or a common hash tag.",
            ),
        ];
        let findings: String = (checks.into_iter())
            .filter(|(amount, usual, _)| *amount > usual + NOTABLE.max(usual / 2))
            .map(|(amount, usual, meaning)| format!("{} MiB {meaning}\n", (amount - usual) >> 20))
            .collect();
        match findings.is_empty() {
            true => "Nothing stands out in the peak, the resident size, clients' buffers or the shards' balance.\n".into(),
            false => findings,
        }
    }
}

/// MEMORY MALLOC-STATS
fn malloc_stats(_: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    let stats = mimalloc::stats_json()
        .ok_or(CommandError::Message("ERR The allocator has no statistics"))?;
    reply.verbatim(&*stats);
    Ok(())
}

/// MEMORY PURGE
fn purge(call: &mut Call, db: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    let promise = call.promise(db);
    if promise.is_none() {
        reply.ok();
    }
    call.server.order.collect_heaps_and(|| {
        if let Some(promise) = promise {
            promise.keep(|reply| {
                reply.ok();
                Ok(())
            });
        }
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_doctor_reports_only_large_excesses() {
        let mut breakdown = Breakdown {
            memory: Memory {
                data: 400 << 20,
                allocated: 410 << 20,
                peak: 500 << 20,
                resident: Some(450 << 20),
                clients: 1 << 20,
                ..Memory::default()
            },
            dataset: 400 << 20,
            largest_shard: 110 << 20,
            ..Breakdown::default()
        };
        assert!(breakdown.findings(4).starts_with("Nothing stands out"));
        breakdown.largest_shard = 300 << 20;
        assert!(
            breakdown
                .findings(4)
                .starts_with("200 MiB more is on one shard")
        );
        assert_eq!(breakdown.findings(4).lines().count(), 1);
    }
}
