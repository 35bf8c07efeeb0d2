//! The text of INFO. It has those of Redis's fields that mean something here, under Redis's names.

mod clients;
mod cluster;
mod cpu;
mod diagnosis;
pub(super) mod keyspace;
mod memory;
mod persistence;
mod replication;
mod scripts;
mod search;
mod server;
mod stats;

use std::fmt::{Display, Write};

use tessera_shard::{Millis, Reading};

use crate::config::Config;
use crate::diagnosis::Counter;
use crate::server::Server;

type Section = fn(&mut Report);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server::section),
    ("Clients", clients::section),
    ("Memory", memory::section),
    ("Persistence", persistence::section),
    ("Stats", stats::section),
    ("Replication", replication::section),
    ("CPU", cpu::section),
    ("Hotkeys", diagnosis::hot_keys),
    ("Modules", server::modules),
    ("Commandstats", diagnosis::commands),
    ("Errorstats", diagnosis::errors),
    ("Latencystats", diagnosis::latencies),
    ("Cluster", cluster::section),
    ("Keyspace", keyspace::section),
    ("Keysizes", keyspace::sizes),
    ("Shards", diagnosis::shards),
    ("Scripts", scripts::section),
    ("Search", search::section),
];

pub(crate) struct Report<'a> {
    server: &'a Server,
    config: &'a Config,
    /// Microseconds since the Unix epoch.
    micros: i64,
    shards: &'a [&'a Reading],
    text: String,
}

impl<'a> Report<'a> {
    pub(crate) fn new(
        server: &'a Server,
        config: &'a Config,
        micros: i64,
        shards: &'a [&'a Reading],
    ) -> Self {
        Self {
            server,
            config,
            micros,
            shards,
            text: String::new(),
        }
    }

    /// The sections whose titles are wanted.
    pub(crate) fn sections(mut self, is_wanted: impl Fn(&str) -> bool) -> String {
        for (title, section) in SECTIONS.iter().filter(|(title, _)| is_wanted(title)) {
            let gap = if self.text.is_empty() { "" } else { "\r\n" };
            self.text += &format!("{gap}# {title}\r\n");
            section(&mut self);
        }
        self.text
    }

    fn now(&self) -> Millis {
        self.micros / 1000
    }

    fn field(&mut self, name: &str, value: impl Display) {
        // A line break, in a path for example, would forge a field.
        let value = value.to_string().replace(['\r', '\n'], " ");
        write!(self.text, "{name}:{value}\r\n").expect("a string takes any text");
    }

    /// A number of bytes, and the same for people.
    fn size(&mut self, name: &str, bytes: u64) {
        self.field(name, bytes);
        self.field(&format!("{name}_human"), human(bytes));
    }

    fn sum<T: Display + std::iter::Sum>(&mut self, name: &str, of: fn(&Reading) -> T) {
        self.field(name, self.shards.iter().copied().map(of).sum::<T>());
    }

    fn total(&mut self, name: &str, counter: Counter) {
        self.field(name, self.server.diagnosis.counters.total(counter));
    }

    /// Fields that count things which this server never does or has, such as forks.
    fn zeros(&mut self, names: &[&str]) {
        names.iter().for_each(|name| self.field(name, 0));
    }
}

fn percent(part: u64, whole: u64) -> String {
    format!(
        "{:.2}",
        part.min(whole) as f64 * 100.0 / whole.max(1) as f64
    )
}

fn human(bytes: u64) -> String {
    match bytes.checked_ilog2().unwrap_or(0) as usize / 10 {
        power @ 1..=5 => {
            let unit = ["K", "M", "G", "T", "P"][power - 1];
            format!("{:.2}{unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
        }
        _ => format!("{bytes}B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_in_redis() {
        let sizes = [0, 1023, 1_023_808, 13_230_080, 25_273_532_416, 1 << 60].map(human);
        let expected = [
            "0B",
            "1023B",
            "999.81K",
            "12.62M",
            "23.54G",
            "1152921504606846976B",
        ];
        assert_eq!(sizes, expected);
    }
}
