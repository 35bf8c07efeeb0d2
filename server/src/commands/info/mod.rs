//! INFO. It has those of Redis's fields that mean something here, under Redis's names.

mod clients;
mod cluster;
mod cpu;
mod diagnosis;
mod keyspace;
mod memory;
mod persistence;
mod replication;
mod scripts;
mod search;
mod server;
mod stats;

use std::fmt::{Display, Write};

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandResult, Db, Detail, Flags as F, Reading, Rules};

use super::{Action, Call};
use crate::diagnosis::Counter;

pub(super) static COMMANDS: &[Command<Action>] =
    &[Command::new("info", -1, Action::Sequenced(info))
        .flags(&[F::LOADING, F::STALE])
        .surveys(detail)
        .categories(&["dangerous"])
        .tips(&[
            "nondeterministic_output",
            "request_policy:all_shards",
            "response_policy:special",
        ])
        .rule(Rules::SHOWS_NO_DATA)
        .doc(
            "[section [section ...]]",
            "Reports the server's state and counters.",
        )];

type Section = fn(&mut Report);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server::section),
    ("Clients", clients::section),
    ("Memory", memory::section),
    ("Persistence", persistence::section),
    ("Stats", stats::section),
    ("Replication", replication::section),
    ("CPU", cpu::section),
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

/// The sections that INFO leaves out by default.
const LONG_SECTIONS: [&str; 5] = [
    "Commandstats",
    "Latencystats",
    "Shards",
    "Scripts",
    "Search",
];

fn is_wanted(title: &str, args: Args) -> bool {
    let is_named = |name: &str| { args }.any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let wants_default = args.is_empty() || is_named("default");
    [title, "all", "everything"].into_iter().any(is_named)
        || (title == "Search" && is_named("modules"))
        || (wants_default && !LONG_SECTIONS.contains(&title))
}

fn detail(args: Args) -> Detail {
    let mut detail = Detail::empty();
    detail.set(Detail::SIZES, is_wanted("Keysizes", args));
    detail.set(Detail::STATS, is_wanted("Stats", args));
    detail.set(Detail::WAITERS, is_wanted("Clients", args));
    detail.set(Detail::INDEXES, is_wanted("Search", args));
    detail
}

/// INFO [section ...]
fn info(call: &mut Call, db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let readings = call.session.survey.readings(db, detail(args));
    let is_behind = call.server.replication.is_offset_behind(db);
    let mut report = Report {
        call,
        shards: &readings,
        text: String::new(),
    };
    for (title, section) in SECTIONS {
        if is_wanted(title, args) {
            let gap = if report.text.is_empty() { "" } else { "\r\n" };
            report.text += &format!("{gap}# {title}\r\n");
            section(&mut report);
        }
    }
    let text = report.text;
    match is_behind {
        true => replication::reply_with_offset(call, db, text, reply),
        false => reply.verbatim(text),
    }
    Ok(())
}

struct Report<'a> {
    call: &'a Call<'a>,
    shards: &'a [Reading],
    text: String,
}

impl Report<'_> {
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
        self.field(name, self.shards.iter().map(of).sum::<T>());
    }

    fn total(&mut self, name: &str, counter: Counter) {
        self.field(name, self.call.server.diagnosis.counters.total(counter));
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
