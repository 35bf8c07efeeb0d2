//! SLOWLOG and MONITOR.

use tessera_protocol::{Reply, parse_integer};
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, Flags as F, Reach, Rules};

use super::{ADMIN, Action, Call, EVERY_NODE, help};

const FLAGS: &[F] = &[F::ADMIN, F::LOADING, F::STALE];

pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("slowlog|get", -2, Action::Sequenced(get))
        .flags(FLAGS)
        .follows_all()
        .tips(&["request_policy:all_nodes", "nondeterministic_output"])
        .doc(
            "[count]",
            "Lists the latest slow commands: ten by default, or all for -1.",
        ),
    Command::new("slowlog|len", 2, Action::Sequenced(len))
        .flags(FLAGS)
        .follows_all()
        .tips(&[
            "request_policy:all_nodes",
            "response_policy:agg_sum",
            "nondeterministic_output",
        ])
        .doc("", "Counts the slow log's entries."),
    Command::new("slowlog|reset", 2, Action::Sequenced(reset))
        .flags(FLAGS)
        .follows_all()
        .tips(EVERY_NODE)
        .doc("", "Empties the slow log."),
    // It holds all shards, so that no earlier command is shown.
    Command::new("monitor", 1, Action::Sequenced(monitor))
        .rule(Rules::LISTENS)
        .flags(ADMIN)
        .reach(Reach::All)
        .doc(
            "",
            "Streams the commands of all clients, in the order of their effects.",
        ),
];

/// SLOWLOG GET [count]
fn get(call: &mut Call, _: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    if args.len() > 1 {
        return Err(help::misuse("SLOWLOG", b"get"));
    }
    let count = match args.next().map(parse_integer) {
        None => 10,
        Some(Some(-1)) => usize::MAX,
        Some(Some(count @ 0..)) => count as usize,
        Some(_) => {
            return Err(CommandError::Message(
                "ERR count should be greater than or equal to -1",
            ));
        }
    };
    let slowlog = call.server.diagnosis.slowlog.lock();
    let records = slowlog.records.iter().take(count);
    reply.array(records.len());
    for (id, record) in records {
        reply.array(6);
        reply.integer(*id as i64);
        reply.integer(record.time);
        reply.integer(record.micros as i64);
        reply.array(record.words.args().len());
        record.words.args().for_each(|word| reply.bulk(word));
        reply.bulk(&record.address);
        reply.bulk(&record.name);
    }
    Ok(())
}

/// SLOWLOG LEN
fn len(call: &mut Call, _: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    reply.count(call.server.diagnosis.slowlog.lock().records.len());
    Ok(())
}

/// SLOWLOG RESET
fn reset(call: &mut Call, _: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    call.server.diagnosis.slowlog.lock().records = Default::default();
    reply.ok();
    Ok(())
}

/// MONITOR. As in Redis, a repeat gets no reply.
fn monitor(call: &mut Call, db: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    if !db.caller().can_block {
        return Err(CommandError::Message(
            "ERR MONITOR isn't allowed for DENY BLOCKING client",
        ));
    }
    let session = &mut *call.session;
    if session.monitoring.is_none() {
        session.monitoring = Some(call.server.diagnosis.monitors.add(session.client.id));
        reply.ok();
    }
    Ok(())
}
