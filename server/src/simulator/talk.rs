//! Lets a test talk to a machine in lines of text.

use tessera_shard::EventClass;

use super::machine::{Address, Event, Machine, START_MICROS};
use crate::config::Config;

pub(super) fn send(machine: &Machine, client: Address, lines: &str) {
    let bytes = format!("{}\r\n", lines.replace("; ", "\r\n"));
    machine.report(client, Event::Received(bytes.into()));
}

pub(super) fn output(machine: &Machine, client: Address) -> String {
    machine.settle(START_MICROS);
    let text = String::from_utf8(machine.take_output(client)).unwrap();
    text.trim_end().replace("\r\n", " ")
}

pub(super) fn run(machine: &Machine, client: Address, lines: &str) -> String {
    send(machine, client, lines);
    output(machine, client)
}

pub(super) fn announcing() -> Config {
    let mut config = Config::default();
    config.keyspace.notify_keyspace_events = EventClass::all() - EventClass::KEY_MISS;
    config
}

/// Asserts that some pipelines get the same replies and events from several shards as from one, and
/// gives those events.
pub(super) fn check_against_one_shard(seed: u64, pipelines: &[String]) -> Vec<String> {
    let [one, several] = [1, [2, 5, 16][seed as usize % 3]].map(|shards| {
        let machine = Machine::new(announcing(), shards, seed);
        let (listener, client) = (machine.connect(), machine.connect());
        run(&machine, listener, "PSUBSCRIBE __keyspace*");
        Vec::from_iter(pipelines.iter().map(|pipeline| {
            let replies = run(&machine, client, pipeline);
            (pipeline, replies, output(&machine, listener))
        }))
    });
    for (expected, actual) in one.iter().zip(&several) {
        assert_eq!(actual, expected, "seed {seed}");
    }
    one.into_iter().map(|(.., events)| events).collect()
}
