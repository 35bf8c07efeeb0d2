//! LATENCY.

use hdrhistogram::Histogram;
use indexmap::IndexSet;
use tessera_protocol::{Aggregate, Reply};
use tessera_shard::{Args, Command, CommandError, CommandResult, Db};

use super::{ADMIN, Action, Call, SequencedHandler};
use crate::command::{Entry, registry};
use crate::diagnosis::Series;

/// The characters in the longest bar of LATENCY GRAPH.
const BAR: u64 = 50;

const fn subcommand(name: &'static str, arity: i32, run: SequencedHandler) -> Command<Action> {
    Command::new(name, arity, Action::Sequenced(run))
        .flags(ADMIN)
        .follows_all()
        .tips(&[
            "nondeterministic_output",
            "request_policy:all_nodes",
            "response_policy:special",
        ])
}

pub(super) static COMMANDS: &[Command<Action>] = &[
    subcommand("latency|latest", 2, latest).doc("", "Lists each event's latest and worst spike."),
    subcommand("latency|history", 3, history).doc("event", "Lists an event's recent spikes."),
    subcommand("latency|graph", 3, graph).doc("event", "Draws an event's recent spikes."),
    subcommand("latency|doctor", 2, doctor).doc("", "Sums up the spikes, and says where to look."),
    subcommand("latency|histogram", -2, histogram).doc(
        "[command [command ...]]",
        "Gives the distribution of each command's times.",
    ),
    subcommand("latency|reset", -2, reset)
        .tips(&["request_policy:all_nodes", "response_policy:agg_sum"])
        .doc(
            "[event [event ...]]",
            "Forgets the spikes of some events, or of all.",
        ),
];

/// LATENCY LATEST
fn latest(call: &mut Call, _: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    let events = call.server.diagnosis.latency.lock();
    reply.array(events.all().len());
    for (event, series) in events.all() {
        let (time, millis) = series.latest();
        reply.array(4);
        reply.bulk(event);
        reply.integer(time);
        reply.integer(millis as i64);
        reply.integer(series.worst as i64);
    }
    Ok(())
}

/// LATENCY HISTORY event
fn history(call: &mut Call, _: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let events = call.server.diagnosis.latency.lock();
    let series = events.get(args.arg()?).cloned().unwrap_or_default();
    reply.array(series.samples.len());
    for (time, millis) in series.samples {
        reply.array(2);
        reply.integer(time);
        reply.integer(millis as i64);
    }
    Ok(())
}

/// LATENCY RESET [event ...]
fn reset(call: &mut Call, _: &mut Db, names: Args, reply: &mut Reply) -> CommandResult {
    let is_chosen =
        |event: &str| names.is_empty() || { names }.any(|name| name == event.as_bytes());
    reply.count(call.server.diagnosis.latency.lock().remove(is_chosen));
    Ok(())
}

fn spikes(series: &Series) -> impl Iterator<Item = u64> {
    series.samples.iter().map(|(_, millis)| *millis)
}

/// LATENCY GRAPH event
fn graph(call: &mut Call, _: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (event, events) = (args.arg()?, call.server.diagnosis.latency.lock());
    let series = (events.get(event))
        .ok_or_else(|| CommandError::echoing("ERR No samples available for event '", event, "'"))?;
    let [high, low] = [spikes(series).max(), spikes(series).min()].map(|end| end.unwrap_or(1));
    let mut text = format!(
        "{} - high {high} ms, low {low} ms (all time high {} ms)\n",
        event.escape_ascii(),
        series.worst
    );
    for (time, millis) in &series.samples {
        let age = (call.now() / 1000 - time).max(0);
        let bar = "#".repeat((millis * BAR).div_ceil(high) as usize);
        text += &format!("{age:>7} s ago {millis:>7} ms {bar}\n");
    }
    reply.verbatim(text);
    Ok(())
}

/// LATENCY DOCTOR
fn doctor(call: &mut Call, _: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    let events = call.server.diagnosis.latency.lock();
    let mut text = match (call.config.diagnosis.latency_monitor_threshold, events.all().len()) {
        (0, _) => "The latency monitor is off. CONFIG SET latency-monitor-threshold <milliseconds> turns it on.\n".into(),
        (threshold, 0) => format!("Nothing has taken {threshold} ms or more.\n"),
        (threshold, _) => format!("The threshold is {threshold} ms.\n"),
    };
    for (event, series) in events.all() {
        let count = series.samples.len() as u64;
        text += &format!(
            "\n{event}: {count} recent samples, {} ms on average. The worst ever took {} ms.\n{}\n",
            spikes(series).sum::<u64>() / count.max(1),
            series.worst,
            advice(event)
        );
    }
    reply.verbatim(text);
    Ok(())
}

fn advice(event: &str) -> &'static str {
    match event {
        "command" => {
            "SLOWLOG GET names the commands. Each delays all that is behind it on its shards."
        }
        "fast-command" => {
            "These commands are quick unless they are given very many arguments. If SLOWLOG GET shows \
             none, the thread was kept from its CPU: look for other processes, a CPU quota or swapping."
        }
        "expire-cycle" => {
            "One step of expiry was slow. Look for many keys or fields with one deadline."
        }
        "eviction-cycle" => "Much was evicted at once. Look for very large writes near maxmemory.",
        "aof-write" | "aof-fsync-always" => {
            "The disk was slow, and replies waited for it. Look for other writers to it."
        }
        "active-defrag-cycle" => "Defragmentation moves a string in one step. Look for large ones.",
        "snapshot-step" => {
            "One step of a snapshot was slow. Look for huge stream entries or packed collections."
        }
        _ => "LATENCY HISTORY gives the times, to compare with the log and the machine's load.",
    }
}

/// LATENCY HISTOGRAM [command ...]
fn histogram(call: &mut Call, _: &mut Db, names: Args, reply: &mut Reply) -> CommandResult {
    let commands = call.server.diagnosis.commands.totals();
    let chosen: IndexSet<usize> = match names.is_empty() {
        true => commands.iter().map(|(entry, _)| entry.number).collect(),
        false => (names.filter_map(named))
            .flat_map(|entry| [entry].into_iter().chain(&entry.subcommands))
            .map(|entry| entry.number)
            .collect(),
    };
    let found: Vec<_> = (chosen.into_iter())
        .filter_map(|number| commands.iter().find(|(entry, _)| entry.number == number))
        .filter_map(|(entry, totals)| Some((entry.command.name, totals.histogram()?)))
        .collect();
    reply.map(found.len());
    for (name, histogram) in found {
        reply.bulk(name);
        write_distribution(&histogram, reply);
    }
    Ok(())
}

/// A command, or a `container|subcommand`.
fn named(name: &[u8]) -> Option<&'static Entry> {
    let mut words = name.splitn(2, |byte| *byte == b'|');
    let entry = registry().get(words.next()?)?;
    words
        .next()
        .map_or(Some(entry), |word| entry.subcommand(word))
}

/// Cumulative counts up to each doubling of 1,024 ns that adds calls.
fn write_distribution(histogram: &Histogram<u64>, reply: &mut Reply) {
    reply.map(2);
    reply.bulk("calls");
    reply.integer(histogram.len() as i64);
    reply.bulk("histogram_usec");
    reply.counted(Aggregate::Map, |reply| {
        let (mut calls, mut pairs) = (0, 0);
        for step in histogram.iter_log(1024, 2.0) {
            if step.count_since_last_iteration() > 0 {
                (calls, pairs) = (calls + step.count_since_last_iteration(), pairs + 1);
                reply.integer((step.value_iterated_to() / 1000) as i64);
                reply.integer(calls as i64);
            }
        }
        pairs
    });
}
