//! What a report says of one run in words.

use crate::run::{Run, Trial};
use crate::stats::Setbacks;
use crate::stats::outcomes::{Deliveries, Replayed};
use crate::text::{count, millis, or_absent, percent, rate};

/// The notes list this many outages.
const MAX_OUTAGES: usize = 5;

/// How a run went, unless there is nothing to say.
pub(super) fn outcome(run: &Run) -> Option<&'static str> {
    Some(match run.heading.trial {
        _ if run.heading.partial.is_some() => "partial",
        _ if run.rate_missed => "rate missed",
        Some(Trial::Probe) => "closed loop",
        Some(Trial::Held) => "holds",
        Some(Trial::Failed) => "fails",
        Some(Trial::Capacity) => "capacity",
        None => return None,
    })
}

/// A line for one of many runs.
pub(super) fn in_brief(run: &Run) -> String {
    let latency = run.main_line().latency_us;
    let [p50, p99] =
        [latency.map(|it| it.p50), latency.map(|it| it.p99)].map(|it| or_absent(it.map(millis)));
    let offered = (run.heading.offered_per_second).map(|it| format!(" of {}", rate(it)));
    format!(
        "{}{} a second, p50 {p50} ms, p99 {p99} ms{}",
        rate(run.operations_per_second),
        offered.unwrap_or_default(),
        outcome(run).map(|it| format!(": {it}")).unwrap_or_default(),
    )
}

/// What a run did, in a sentence.
pub(super) fn headline(run: &Run) -> String {
    let offered = (run.heading.offered_per_second).map(|it| format!(" of {} offered", rate(it)));
    let partial = run.heading.partial.as_ref().map(|_| " (partial)");
    format!(
        "{} operations in {:.2} s, {} a second{}{}",
        count(run.operations),
        run.seconds,
        rate(run.operations_per_second),
        offered.unwrap_or_default(),
        partial.unwrap_or_default(),
    )
}

/// What there is to say below a run's table.
pub(super) fn of_run(run: &Run) -> Vec<String> {
    let mut notes = Vec::new();
    notes.extend((run.heading.server.as_ref()).map(|server| format!("Server: {server}")));
    let machines = run.heading.machines;
    notes.extend((machines > 1).then(|| format!("Merged from {machines} load generators")));
    if let Some(ratio) = run.total.hit_ratio {
        let lookups = count(run.total.lookups);
        notes.push(format!(
            "Hit ratio: {} of {lookups} lookups",
            percent(ratio)
        ));
    }
    if let Some(messages) = &run.messages {
        let Deliveries {
            sent,
            delivered,
            lost,
            repeated,
        } = messages.deliveries;
        notes.push(format!(
            "Messages: {sent} sent, {delivered} delivered, {lost} lost, {repeated} repeated"
        ));
    }
    if let Some(Setbacks {
        moved,
        ask,
        try_again,
        down,
        lost_links,
    }) = run.cluster
    {
        let tail = format!("{down} down, {lost_links} connections lost");
        notes.push(
            match run.heading.settings.get("cluster") == Some(&true.into()) {
                true => format!("Cluster: {moved} MOVED, {ask} ASK, {try_again} TRYAGAIN, {tail}"),
                false => format!("Reconnecting: {tail}"),
            },
        );
    }
    if let Some(check) = &run.check {
        let [acknowledged, unconfirmed, lost, corrupt, unverified] = [
            check.acknowledged,
            check.unconfirmed,
            check.lost,
            check.corrupt,
            check.unverified,
        ]
        .map(count);
        notes.push(format!(
            "Writes: {acknowledged} acknowledged, {lost} of them lost; {unconfirmed} unconfirmed"
        ));
        notes.push(format!(
            "Reads: {corrupt} corrupt; {unverified} keys could not be read back"
        ));
        notes.extend(
            check
                .examples
                .iter()
                .map(|example| format!("Key {example}")),
        );
        notes.extend((run.outages.is_empty()).then(|| "Without service: never".into()));
    }
    notes.extend(run.replay.iter().flat_map(replayed));
    notes.extend(outages(run));
    for (what, number) in [
        ("Refused by the rate limiter", run.refused),
        ("Due but never sent", run.unsent),
        ("In flight when the run failed", run.unanswered),
    ] {
        notes.extend((number > 0).then(|| format!("{what}: {}", count(number))));
    }
    notes.extend((run.first_error.as_ref()).map(|error| format!("First error: {error}")));
    let (seconds, busy) = (run.cpu_seconds, run.generator.busy * 100.0);
    let each = seconds / run.total.count.max(1) as f64 * 1e6;
    notes.push(format!(
        "Load generator CPU: {seconds:.2} s, {each:.2} µs a command, {busy:.0}% busy"
    ));
    notes
}

fn outages(run: &Run) -> Option<String> {
    let mut longest = run.outages.clone();
    longest.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let each = (longest.iter().take(MAX_OUTAGES))
        .map(|outage| format!("{:.2} s from {:.2} s", outage.seconds, outage.from_seconds));
    let each = each.collect::<Vec<_>>().join(", ");
    let all = run.seconds_without_service();
    match longest.len() {
        0 => None,
        1 => Some(format!("Without service: {each}")),
        outages => Some(format!(
            "Without service: {all:.2} s in {outages} outages, the longest {each}"
        )),
    }
}

fn replayed(replay: &Replayed) -> Vec<String> {
    let length = replay.seconds.map(|seconds| format!(" in {seconds:.2} s"));
    let whole = format!(
        "Capture: {} operations{}",
        count(replay.operations),
        length.unwrap_or_default()
    );
    let by_reason = replay
        .skipped
        .chunk_by(|a, b| a.reason == b.reason)
        .map(|all| {
            let each = all.iter().map(|it| match &it.command {
                Some(command) => format!("{} {command}", count(it.count)),
                None => count(it.count),
            });
            format!(
                "Skipped {}: {}",
                all[0].reason.phrase(),
                each.collect::<Vec<_>>().join(", ")
            )
        });
    [whole].into_iter().chain(by_reason).collect()
}
