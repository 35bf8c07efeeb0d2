//! INFO replication.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Report;
use crate::client::Conditions;
use crate::config::replication::HostPort;
use crate::replication::{FailoverState, History, LinkStatus, Phase};

fn seconds_since(then: Option<Instant>) -> i64 {
    then.map_or(-1, |then| then.elapsed().as_secs() as i64)
}

pub(super) fn section(report: &mut Report) {
    let replication = &report.server.replication;
    let (primary, failover) = (replication.primary(), replication.failover_state());
    replication.read(|state| {
        report.field("role", primary.as_ref().map_or("master", |_| "slave"));
        if let Some((primary, status)) = primary {
            link(report, primary, status, state.history.offset());
        }
        report.field("connected_slaves", state.replicas.len());
        if let Some(count) = state.good_replicas() {
            report.field("min_slaves_good_slaves", count);
        }
        for (number, replica) in state.replicas.iter().enumerate() {
            let ((ip, port), state) = (replica.address(), replica.state());
            let offset = replica.acknowledged.unwrap_or(0);
            let lag = seconds_since(replica.is_online().then_some(replica.acknowledged_at)).max(0);
            report.field(
                &format!("slave{number}"),
                format_args!("ip={ip},port={port},state={state},offset={offset},lag={lag}"),
            );
        }
        let failover = match failover {
            FailoverState::None => "no-failover",
            FailoverState::WaitingForSync => "waiting-for-sync",
            FailoverState::InProgress => "failover-in-progress",
        };
        report.field("master_failover_state", failover);
        history(report, &state.history);
    });
}

fn link(report: &mut Report, (host, port): HostPort, status: LinkStatus, offset: u64) {
    let (server, settings) = (report.server, &report.config.replication);
    let (is_up, is_syncing) = (
        status.phase == Phase::Connected,
        status.phase == Phase::Sync,
    );
    report.field("master_host", host);
    report.field("master_port", port);
    report.field("master_link_status", if is_up { "up" } else { "down" });
    let silence = seconds_since(status.heard_at);
    report.field(
        "master_last_io_seconds_ago",
        if is_up { silence } else { -1 },
    );
    report.field("master_sync_in_progress", u8::from(is_syncing));
    report.field("slave_read_repl_offset", offset);
    report.field("slave_repl_offset", offset);
    report.field("master_total_sync_attempts", status.attempts);
    if is_syncing {
        let progress = &server.persistence.progress;
        report.field(
            "master_sync_total_bytes",
            progress.total_bytes.load(Relaxed),
        );
        report.field(
            "master_sync_read_bytes",
            progress.loaded_bytes.load(Relaxed),
        );
        report.field("master_sync_last_io_seconds_ago", silence);
    }
    let age = seconds_since(status.changed_at);
    match is_up {
        true => report.field("master_link_up_since_seconds", age),
        false => report.field("master_link_down_since_seconds", age),
    }
    if let Some(fault) = &status.fault {
        report.field("tessera_replication_stopped", fault);
    }
    // Sentinel never promotes a replica whose priority is zero.
    let has_diverged = server.gate.conditions().contains(Conditions::DIVERGED);
    let is_unfit = has_diverged || status.fault.is_some();
    report.field(
        "slave_priority",
        if is_unfit { 0 } else { settings.priority },
    );
    report.field("slave_read_only", u8::from(settings.read_only));
    report.field("replica_announced", u8::from(settings.announced));
}

fn history(report: &mut Report, history: &History) {
    let (id, end) = match &history.previous {
        Some((id, end)) => (id.clone(), *end as i64 + 1),
        None => ("0".repeat(history.id.len()), -1),
    };
    let (backlog, is_active) = (&history.backlog, u64::from(history.is_active));
    report.field("master_replid", &history.id);
    report.field("master_replid2", id);
    report.field("master_repl_offset", history.offset());
    report.field("second_repl_offset", end);
    report.field("repl_backlog_active", is_active);
    report.field(
        "repl_backlog_size",
        report.config.replication.backlog_size.0,
    );
    report.field(
        "repl_backlog_first_byte_offset",
        (backlog.start() + 1) * is_active,
    );
    report.field("repl_backlog_histlen", backlog.end() - backlog.start());
}
