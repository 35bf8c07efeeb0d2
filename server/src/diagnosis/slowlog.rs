//! The slow log.

use std::collections::{BTreeMap, VecDeque};

use tessera_shard::OwnedArgs;

use crate::command::Entry;
use crate::config::diagnosis::Settings;

pub(crate) struct SlowCommand {
    /// Seconds since the Unix epoch.
    pub(crate) time: i64,
    pub(crate) micros: u64,
    pub(crate) words: OwnedArgs,
    pub(crate) address: String,
    pub(crate) name: Vec<u8>,
}

impl SlowCommand {
    /// As much of a request as the settings keep, with notes of what is left out.
    pub(super) fn abridge<'a>(
        words: impl ExactSizeIterator<Item = &'a [u8]>,
        settings: &Settings,
    ) -> OwnedArgs {
        let (total, most) = (words.len(), settings.slowlog_entry_max_argc);
        let kept = if total > most { most - 1 } else { total };
        let shorten =
            |word: &[u8]| match word.split_at_checked(settings.slowlog_entry_max_string_len) {
                Some((start, rest @ [_, ..])) => {
                    [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
                }
                _ => word.to_vec(),
            };
        let note = (kept < total).then(|| format!("... ({} more arguments)", total - kept));
        (words.take(kept).map(shorten))
            .chain(note.map(String::into_bytes))
            .collect()
    }
}

/// Of the calls that have been logged. Times are in microseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sums {
    pub(crate) count: u64,
    pub(crate) total: u64,
    pub(crate) longest: u64,
}

impl Sums {
    fn add(&mut self, micros: u64) {
        self.count += 1;
        self.total += micros;
        self.longest = self.longest.max(micros);
    }
}

#[derive(Default)]
pub(crate) struct SlowLog {
    /// Each with its id, newest first.
    pub(crate) records: VecDeque<(u64, SlowCommand)>,
    pub(crate) next_id: u64,
    pub(crate) sums: Sums,
    by_command: BTreeMap<usize, Sums>,
}

impl SlowLog {
    pub(super) fn add(&mut self, entry: &Entry, record: SlowCommand, max_len: usize) {
        self.sums.add(record.micros);
        (self.by_command.entry(entry.number).or_default()).add(record.micros);
        self.records.push_front((self.next_id, record));
        self.records.truncate(max_len);
        self.next_id += 1;
    }

    pub(crate) fn sums_of(&self, entry: &Entry) -> Option<Sums> {
        self.by_command.get(&entry.number).copied()
    }

    pub(super) fn reset_sums(&mut self) {
        (self.sums, self.by_command) = Default::default();
    }
}
