//! The thread that sends pings, and ends what has taken too long.

use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::replicas::Stage;
use super::{Replication, State};
use crate::diagnosis::Counter;

const TICK: Duration = Duration::from_millis(250);

pub(super) fn run(replication: &'static Replication) -> ! {
    let (mut pinged_at, mut needed_at) = (Instant::now(), Instant::now());
    let mut state = replication.state.lock();
    loop {
        let now = Instant::now();
        let has_passed = |since: Instant, seconds| (now - since).as_secs() >= seconds;
        state.end_due_waits(replication, now);
        state.drop_laggards(replication, now);
        state.review_quorum(replication);
        // A replica that is ahead of the last snapshot could not go on after the restart.
        if state.replicas.is_empty() || state.handovers > 0 || replication.persistence.is_stopping()
        {
            pinged_at = now;
        } else if has_passed(pinged_at, state.settings.ping_replica_period) {
            state.history.say(&["PING"]);
            state.spread(replication);
            pinged_at = now;
        }
        let (history, ttl) = (&state.history, state.settings.backlog_ttl);
        if !history.is_active || history.link.is_some() || !state.replicas.is_empty() {
            needed_at = now;
        } else if ttl > 0 && !state.is_history_kept && has_passed(needed_at, ttl) {
            MutexGuard::unlocked(&mut state, || super::role::end_history(replication));
            needed_at = now;
        }
        let is_idle =
            !state.history.is_active && state.replicas.is_empty() && state.waits.is_empty();
        let next = (state.waits.next_deadline()).map_or(now + TICK, |next| next.min(now + TICK));
        state.next_alarm = (!is_idle).then_some(next);
        if is_idle {
            replication.alarm.wait(&mut state);
            (pinged_at, needed_at) = (Instant::now(), Instant::now());
        } else {
            replication.alarm.wait_until(&mut state, next);
        }
    }
}

impl State {
    fn drop_laggards(&mut self, replication: &'static Replication, now: Instant) {
        let (offset, timeout) = (self.history.offset(), self.settings.timeout);
        let limit = self.output_limit;
        let soft = (limit.soft > 0).then_some(limit.soft.max(self.settings.backlog_size.0));
        self.drop_replicas(replication, |replica| {
            let is_over = soft.is_some_and(|soft| replica.buffered(offset) > soft);
            let since = &mut replica.over_soft_limit_since;
            *since = is_over.then(|| since.unwrap_or(now));
            if since.is_some_and(|since| (now - since).as_secs() > limit.soft_seconds) {
                replication
                    .counters
                    .add(0, Counter::OutputBufferDisconnections, 1);
                return Some("it has stayed above the soft client-output-buffer-limit");
            }
            // One that loads a snapshot sends only line breaks, and one that receives it nothing.
            let input = replica.client.activity.lock().total_input_bytes;
            let is_excused = match &replica.stage {
                Stage::Transfer(_, pieces) => pieces.is_empty(),
                _ => replica.is_legacy,
            };
            if input != replica.heard.0 || is_excused {
                replica.heard = (input, now);
            }
            let silence = now.saturating_duration_since(replica.heard.1);
            (silence.as_secs() > timeout).then_some("it has been silent for repl-timeout")
        });
    }
}
