//! INFO commandstats, errorstats, latencystats, hotkeys and shards.

use super::Report;
use crate::config::diagnosis::Percentile;

fn millis(micros: u64) -> String {
    format!("{:.2}", micros as f64 / 1000.0)
}

pub(super) fn commands(report: &mut Report) {
    let diagnosis = &report.server.diagnosis;
    for (entry, totals) in diagnosis.commands.totals() {
        let (calls, time) = (totals.calls, totals.time());
        let mut line = format!(
            "calls={calls},usec={},usec_per_call={:.2},rejected_calls={},failed_calls={}",
            time.as_micros(),
            time.as_secs_f64() * 1e6 / calls.max(1) as f64,
            totals.rejected,
            totals.failed
        );
        if let Some(slow) = diagnosis.slowlog.lock().sums_of(entry) {
            line += &format!(
                ",slowlog_count={},slowlog_time_ms_sum={},slowlog_time_ms_max={}",
                slow.count,
                millis(slow.total),
                millis(slow.longest)
            );
        }
        report.field(&format!("cmdstat_{}", entry.command.name), line);
    }
}

pub(super) fn errors(report: &mut Report) {
    let counts = report.server.diagnosis.errors.by_code();
    for (code, count) in counts {
        let code = code.replace(['#', ':', '\r', '\n'], "_");
        report.field(&format!("errorstat_{code}"), format!("count={count}"));
    }
}

pub(super) fn latencies(report: &mut Report) {
    let settings = &report.config.diagnosis;
    let percentiles = &settings.latency_tracking_info_percentiles;
    if !settings.latency_tracking || percentiles.is_empty() {
        return;
    }
    for (entry, totals) in report.server.diagnosis.commands.totals() {
        let Some(histogram) = totals.histogram() else {
            continue;
        };
        let figure = |percentile: &Percentile| {
            let nanos = histogram.value_at_percentile(percentile.0);
            format!("p{percentile}={:.3}", nanos as f64 / 1000.0)
        };
        let figures: Vec<_> = percentiles.iter().map(figure).collect();
        let name = format!("latency_percentiles_usec_{}", entry.command.name);
        report.field(&name, figures.join(","));
    }
}

/// The fields of INFO stats that concern errors and slow commands.
pub(super) fn totals(report: &mut Report) {
    let diagnosis = &report.server.diagnosis;
    let (errors, slow) = (diagnosis.errors.total(), diagnosis.slowlog.lock().sums);
    report.field("total_error_replies", errors);
    report.field("slowlog_commands_count", slow.count);
    report.field("slowlog_commands_time_ms_max", millis(slow.longest));
    report.field("slowlog_commands_time_ms_sum", millis(slow.total));
}

pub(super) fn hot_keys(report: &mut Report) {
    if let Some((is_active, cost)) = report.server.diagnosis.hot_keys.state() {
        report.field("hotkeys-tracking-active", u8::from(is_active));
        report.field("hotkeys-cmd-cpu-time", cost.as_millis());
    }
}

pub(super) fn shards(report: &mut Report) {
    let loads = report.server.order.loads();
    for (load, reading) in loads.iter().zip(report.shards) {
        let line = format!(
            "keys={},memory={},commands={},usec={},queue_depth={},queue_depth_peak={},\
             rendezvous={},rendezvous_usec={}",
            reading.keys(),
            reading.usage.dataset,
            load.commands,
            load.busy.as_micros(),
            load.queue_depth,
            load.queue_depth_peak,
            load.rendezvous,
            load.in_rendezvous.as_micros()
        );
        report.field(&format!("shard{}", reading.shard), line);
    }
}
