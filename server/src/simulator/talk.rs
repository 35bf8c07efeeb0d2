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
