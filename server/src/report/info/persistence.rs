//! INFO persistence.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Report, percent};
use crate::client::Conditions;
use crate::diagnosis::Counter;
use crate::persistence::{History, Status, Task};

pub(super) fn section(report: &mut Report) {
    let (server, config) = (report.server, report.config);
    let tasks = [Task::Save, Task::Rewrite];
    let [save, rewrite] =
        (server.persistence).tasks(|agenda| tasks.map(|task| agenda.position(task)));
    let (status, conditions) = (
        server.persistence.status.lock().clone(),
        server.gate.conditions(),
    );
    let changes: u64 = report.shards.iter().map(|shard| shard.changes).sum();
    let is_loading = conditions.contains(Conditions::LOADING);
    let is_loading_beside = conditions.contains(Conditions::ASYNC_LOADING);
    report.field("loading", u8::from(is_loading));
    report.field("async_loading", u8::from(is_loading_beside));
    report.field(
        "current_fork_perc",
        percent(status.keys_done as u64, status.keys_total as u64),
    );
    report.field("current_save_keys_processed", status.keys_done);
    report.field("current_save_keys_total", status.keys_total);
    report.field(
        "rdb_changes_since_last_save",
        changes.saturating_sub(status.changes_saved),
    );
    report.field("rdb_bgsave_in_progress", u8::from(save.is_some()));
    report.field("rdb_last_save_time", status.saved_at / 1000);
    let [last, current] = seconds(&status.saves);
    report.field(
        "rdb_last_bgsave_status",
        verdict(status.saves.failures == 0),
    );
    report.field("rdb_last_bgsave_time_sec", last);
    report.field("rdb_current_bgsave_time_sec", current);
    report.field("rdb_saves", status.saves.count);
    report.field("rdb_saves_consecutive_failures", status.saves.failures);
    report.field("rdb_last_load_keys_expired", status.keys_expired);
    report.field("rdb_last_load_keys_loaded", status.keys_loaded);
    report.field("aof_enabled", u8::from(config.persistence.appendonly));
    report.field("aof_rewrite_in_progress", u8::from(rewrite == Some(0)));
    report.field("aof_rewrite_scheduled", u8::from(rewrite > Some(0)));
    let [last, current] = seconds(&status.rewrites);
    report.field("aof_last_rewrite_time_sec", last);
    report.field("aof_current_rewrite_time_sec", current);
    report.field(
        "aof_last_bgrewrite_status",
        verdict(status.rewrites.failures == 0),
    );
    report.field("aof_rewrites", status.rewrites.count);
    report.field(
        "aof_rewrites_consecutive_failures",
        status.rewrites.failures,
    );
    report.field(
        "aof_last_write_status",
        verdict(!conditions.contains(Conditions::AOF_FAILED)),
    );
    report.zeros(&[
        "current_cow_peak",
        "current_cow_size",
        "current_cow_size_age",
        "rdb_last_cow_size",
        "aof_last_cow_size",
        "module_fork_in_progress",
        "module_fork_last_cow_size",
    ]);
    if config.persistence.appendonly {
        report.field("aof_current_size", status.aof_size);
        report.field("aof_base_size", status.aof_base_size);
        report.field("aof_pending_rewrite", u8::from(rewrite > Some(0)));
        report.field("aof_buffer_length", status.aof_unwritten);
        report.field("aof_pending_bio_fsync", u8::from(status.is_syncing));
        report.total("aof_delayed_fsync", Counter::SlowSyncs);
    }
    if is_loading || is_loading_beside {
        loading(report, &status);
    }
}

fn loading(report: &mut Report, status: &Status) {
    let progress = &report.server.persistence.progress;
    let [total, loaded] =
        [&progress.total_bytes, &progress.loaded_bytes].map(|bytes| bytes.load(Relaxed));
    let spent = (report.now() - status.loading_since).max(0) as f64 / 1000.0;
    let remaining = spent * total.saturating_sub(loaded) as f64 / loaded.max(1) as f64;
    report.field("loading_start_time", status.loading_since / 1000);
    report.field("loading_total_bytes", total);
    report.field("loading_loaded_bytes", loaded);
    report.field("loading_loaded_perc", percent(loaded, total));
    report.field("loading_eta_seconds", remaining.ceil() as u64);
}

fn verdict(is_ok: bool) -> &'static str {
    if is_ok { "ok" } else { "err" }
}

/// How long the last took, and the current has taken; -1 for none.
fn seconds(history: &History) -> [i64; 2] {
    [
        history.last_duration,
        history.running_since.map(|since| since.elapsed()),
    ]
    .map(|time: Option<Duration>| time.map_or(-1, |time| time.as_secs() as i64))
}
