//! HOTKEYS.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tessera_protocol::{Reply, SLOTS, parse_integer};
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, Flags as F, Reach};

use super::{Action, Call};
use crate::cluster::SlotSet;
use crate::diagnosis::hot_keys::{Findings, HotKeys, Plan};

const FLAGS: &[F] = &[F::ADMIN, F::NOSCRIPT];
const TIPS: &[&str] = &["request_policy:special"];

// START and STOP hold all shards, so that exactly the commands between them are counted.
pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("hotkeys|start", -2, Action::Sequenced(start))
        .flags(FLAGS)
        .reach(Reach::All)
        .tips(TIPS)
        .doc(
            "METRICS count [CPU] [NET] [COUNT k] [DURATION seconds] [SAMPLE ratio] [SLOTS count slot [slot ...]]",
            "Begins to look for the keys that take the most time or traffic.",
        ),
    Command::new("hotkeys|stop", 2, Action::Sequenced(stop))
        .flags(FLAGS)
        .reach(Reach::All)
        .tips(TIPS)
        .doc("", "Stops looking, and keeps what has been found."),
    Command::new("hotkeys|get", 2, Action::Sequenced(get))
        .flags(FLAGS)
        .follows_all()
        .tips(&[
            "nondeterministic_output",
            "request_policy:special",
            "response_policy:special",
        ])
        .doc("", "Lists the hottest keys so far."),
    Command::new("hotkeys|reset", 2, Action::Sequenced(reset))
        .flags(FLAGS)
        .reach(Reach::All)
        .tips(TIPS)
        .doc("", "Forgets what has been found."),
];

fn refuse<T>(text: &'static str) -> CommandResult<T> {
    Err(CommandError::Message(text))
}

/// As of this command's time.
fn hot_keys(call: &Call) -> &'static HotKeys {
    let hot_keys = &call.server.diagnosis.hot_keys;
    hot_keys.end_if_due(call.now());
    hot_keys
}

/// HOTKEYS START METRICS count [CPU] [NET] [COUNT k] [DURATION seconds] [SAMPLE ratio] [SLOTS count slot ...]
fn start(call: &mut Call, _: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    if hot_keys(call).is_active() {
        return refuse("ERR hotkey tracking session already in progress");
    }
    let mut plan = read_metrics(&mut args)?;
    while args.len() >= 2 {
        if args.keyword("COUNT") {
            plan.count = within(&mut args, 1..=64, "ERR COUNT must be between 1 and 64")? as usize;
        } else if args.keyword("DURATION") {
            let refusal = "ERR DURATION must be between 1 and 1000000";
            plan.seconds = Some(within(&mut args, 1..=1_000_000, refusal)?);
        } else if args.keyword("SAMPLE") {
            let refusal = "ERR SAMPLE ratio must be positive";
            plan.ratio = within(&mut args, 1..=i32::MAX.into(), refusal)? as u32;
        } else if args.keyword("SLOTS") {
            read_slots(call, &mut args, &mut plan.slots)?;
        } else {
            break;
        }
    }
    args.finish()?;
    hot_keys(call).replace(Some(plan), call.now());
    reply.ok();
    Ok(())
}

fn within(
    args: &mut Args,
    range: RangeInclusive<i64>,
    refusal: &'static str,
) -> CommandResult<i64> {
    let number = args.next().and_then(parse_integer);
    (number.filter(|number| range.contains(number))).ok_or(CommandError::Message(refusal))
}

/// As in Redis, a word that is no metric is passed over.
fn read_metrics(args: &mut Args) -> CommandResult<Plan> {
    if args.len() < 2 || !args.keyword("METRICS") {
        return refuse("ERR METRICS parameter is required");
    }
    let count = within(args, 1..=2, "ERR METRICS count must be > 0 and <= 2")?;
    let Some(words) = args.split_off(count as usize) else {
        return refuse("ERR METRICS count does not match number of metric types provided");
    };
    let times = |name: &[u8]| words.filter(|word| word.eq_ignore_ascii_case(name)).count();
    match (times(b"CPU"), times(b"NET")) {
        (0, 0) => refuse("ERR METRICS no valid metrics passed. Supported: CPU|NET"),
        (2, _) => refuse("ERR METRICS CPU defined more than once!"),
        (_, 2) => refuse("ERR METRICS NET defined more than once!"),
        (cpu, net) => Ok(Plan {
            by_time: cpu > 0,
            by_bytes: net > 0,
            count: 10,
            seconds: None,
            ratio: 1,
            slots: BTreeSet::new(),
        }),
    }
}

fn read_slots(call: &Call, args: &mut Args, slots: &mut BTreeSet<u16>) -> CommandResult {
    let Some(served) = served_slots(call) else {
        return refuse("ERR SLOTS parameter cannot be used in non-cluster mode");
    };
    if !slots.is_empty() {
        return refuse("ERR SLOTS parameter already specified");
    }
    let refusal = "ERR SLOTS count must be between 1 and 16384";
    let count = within(args, 1..=SLOTS as i64, refusal)? as usize;
    if args.len() < count {
        return refuse("ERR not enough slot numbers provided");
    }
    for _ in 0..count {
        let slot = within(
            args,
            0..=SLOTS as i64 - 1,
            "ERR Invalid or out of range slot",
        )? as u16;
        if !served.contains(&slot) {
            return Err(format!("ERR slot {slot} not handled by this node").into());
        } else if !slots.insert(slot) {
            return refuse("ERR duplicate slot number");
        }
    }
    Ok(())
}

/// In a cluster, this node's slots, or its primary's.
fn served_slots(call: &Call) -> Option<SlotSet> {
    let view = call.server.cluster.view().ok()?;
    let primary = (view.myself.primary).and_then(|id| view.members.get(&id));
    Some(primary.unwrap_or(&view.myself).slots.clone())
}

/// HOTKEYS STOP
fn stop(call: &mut Call, _: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    match hot_keys(call).stop(call.now()) {
        true => reply.ok(),
        false => reply.null(),
    }
    Ok(())
}

/// HOTKEYS RESET
fn reset(call: &mut Call, _: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    if hot_keys(call).is_active() {
        return refuse("ERR hotkey tracking session in progress, stop tracking first");
    }
    hot_keys(call).replace(None, call.now());
    reply.ok();
    Ok(())
}

/// HOTKEYS GET
fn get(call: &mut Call, _: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    let Some(findings) = hot_keys(call).findings(call.now()) else {
        reply.null();
        return Ok(());
    };
    let (plan, figures) = (&findings.plan, figures(&findings));
    let lists = [
        (plan.by_time).then_some(("by-cpu-time-us", &findings.by_time)),
        (plan.by_bytes).then_some(("by-net-bytes", &findings.by_bytes)),
    ];
    reply.array(1);
    reply.map(3 + figures.len() + lists.iter().flatten().count());
    reply.bulk("tracking-active");
    reply.integer(findings.is_active.into());
    reply.bulk("sample-ratio");
    reply.integer(plan.ratio.into());
    reply.bulk("selected-slots");
    write_slots(call, plan, reply);
    for (name, figure) in figures {
        reply.bulk(name);
        reply.count(figure as usize);
    }
    for (name, keys) in lists.into_iter().flatten() {
        reply.bulk(name);
        reply.array(2 * keys.len());
        for (key, weight) in keys {
            reply.bulk(key);
            reply.count(*weight as usize);
        }
    }
    Ok(())
}

fn write_slots(call: &Call, plan: &Plan, reply: &mut Reply) {
    let ranges = match served_slots(call) {
        None => vec![0..=SLOTS as u16 - 1],
        Some(served) if plan.slots.is_empty() => served.ranges().collect(),
        Some(_) => SlotSet::from_iter(plan.slots.iter().copied())
            .ranges()
            .collect(),
    };
    reply.array(ranges.len());
    for range in ranges {
        let ends = BTreeSet::from([*range.start(), *range.end()]);
        reply.array(ends.len());
        ends.into_iter().for_each(|slot| reply.integer(slot.into()));
    }
}

fn figures(findings: &Findings) -> Vec<(&'static str, u64)> {
    let Findings {
        plan, sums, cpu, ..
    } = findings;
    let selects = !plan.slots.is_empty();
    let samples = selects && plan.ratio > 1;
    #[rustfmt::skip]
    let figures = [
        (samples, "sampled-commands-selected-slots-us", sums.sampled.micros()),
        (selects, "all-commands-selected-slots-us", sums.selected.micros()),
        (true, "all-commands-all-slots-us", sums.all.micros()),
        (samples, "net-bytes-sampled-commands-selected-slots", sums.sampled.bytes),
        (selects, "net-bytes-all-commands-selected-slots", sums.selected.bytes),
        (true, "net-bytes-all-commands-all-slots", sums.all.bytes),
        (true, "collection-start-time-unix-ms", findings.started_at as u64),
        (true, "collection-duration-ms", findings.millis as u64),
        (plan.by_time, "total-cpu-time-user-ms", cpu.user.as_millis() as u64),
        (plan.by_time, "total-cpu-time-sys-ms", cpu.system.as_millis() as u64),
        (plan.by_bytes, "total-net-bytes", sums.shared.bytes),
    ];
    let shown = figures.into_iter().filter(|(is_shown, ..)| *is_shown);
    shown.map(|(_, name, figure)| (name, figure)).collect()
}
