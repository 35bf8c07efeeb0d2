//! The time and the bytes that each hash slot's commands have taken, for CLUSTER SLOT-STATS.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use tessera_protocol::SLOTS;
use tessera_shard::{Settings, SlotStats};

use super::Usage;

/// Ticks, bytes in and bytes out. Neighbouring slots are on different shards, so each has a cache line.
#[derive(Default)]
#[repr(align(64))]
struct Counts([AtomicU64; 3]);

#[derive(Default)]
pub(crate) struct SlotUsage {
    /// The bits of `SlotStats` that are counted here.
    kinds: AtomicU8,
    slots: OnceLock<Box<[Counts]>>,
}

impl SlotUsage {
    pub(crate) fn configure(&self, settings: &Settings) {
        let mut kinds = settings.cluster_slot_stats_enabled - SlotStats::MEMORY;
        if !settings.cluster_enabled {
            kinds = SlotStats::empty();
        }
        self.kinds.store(kinds.bits(), Relaxed);
    }

    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.kinds.load(Relaxed) != 0
    }

    pub(super) fn record(&self, usage: &Usage) {
        let kinds = SlotStats::from_bits_retain(self.kinds.load(Relaxed));
        let Some(slot) = (!kinds.is_empty()).then(|| usage.slot()).flatten() else {
            return;
        };
        let slots = (self.slots).get_or_init(|| (0..SLOTS).map(|_| Counts::default()).collect());
        let [ticks, input, output] = &slots[usize::from(slot)].0;
        if kinds.contains(SlotStats::CPU) {
            ticks.fetch_add(usage.ticks, Relaxed);
        }
        if kinds.contains(SlotStats::NETWORK) {
            input.fetch_add(usage.input_bytes() as u64, Relaxed);
            output.fetch_add(usage.output_bytes as u64, Relaxed);
        }
    }

    /// Ticks, bytes in and bytes out.
    pub(crate) fn of(&self, slot: u16) -> [u64; 3] {
        let read =
            |slots: &[Counts]| (slots[usize::from(slot)].0.each_ref()).map(|it| it.load(Relaxed));
        self.slots.get().map_or([0; 3], |slots| read(slots))
    }

    /// Begins the counts of the slots that `is_meant` picks afresh.
    pub(crate) fn reset(&self, is_meant: impl Fn(u16) -> bool) {
        let slots = self.slots.get().into_iter().flatten().zip(0..);
        for (counts, _) in slots.filter(|(_, slot)| is_meant(*slot)) {
            counts.0.iter().for_each(|count| count.store(0, Relaxed));
        }
    }
}
