//! Where an executor, a script or a core reports the commands that it runs.

use std::sync::atomic::Ordering::Relaxed;

use tessera_shard::{ClientId, Flags, OwnedArgs};

use super::clock::{self, Ticks};
use super::ledger::{Ledger, account};
use super::slowlog::SlowCommand;
use super::{Diagnosis, Request, Usage};
use crate::command::Entry;
use crate::host::process::clock_micros;

const LONGEST_BRIEF_MICROS: u64 = 5;

/// A command that has blocked, and the time that it took to get there.
pub(super) struct Unfinished {
    entry: &'static Entry,
    words: OwnedArgs,
    ticks: Ticks,
}

#[derive(Clone, Copy)]
pub(crate) struct Meter<'a> {
    diagnosis: &'a Diagnosis,
    ledger: &'a Ledger,
}

impl<'a> Meter<'a> {
    /// For the thread that runs this executor at present.
    #[inline]
    pub(crate) fn of_executor(diagnosis: &'a Diagnosis, number: usize) -> Self {
        let ledger = diagnosis.commands.of_executor(number);
        Self { diagnosis, ledger }
    }

    /// For this core's own thread.
    #[inline]
    pub(crate) fn of_core(diagnosis: &'a Diagnosis, number: usize) -> Self {
        let ledger = diagnosis.commands.of_core(number);
        Self { diagnosis, ledger }
    }

    /// For commands that no client sent, such as those of a file that is being loaded.
    pub(crate) fn uncounted(diagnosis: &'a Diagnosis) -> Self {
        let ledger = &diagnosis.commands.discarded;
        Self { diagnosis, ledger }
    }

    /// Counts a call. `request` is asked for only if the call may be slow.
    #[inline(always)]
    pub(crate) fn record<'r>(
        self,
        entry: &Entry,
        ticks: Ticks,
        request: impl FnOnce() -> (ClientId, Request<'r>),
    ) {
        let (account, thresholds) = (account(self.ledger, entry), &self.diagnosis.thresholds);
        account.calls.add(1);
        account.ticks.add(ticks);
        if thresholds.tracks_latency.load(Relaxed) {
            account.sample(ticks, 1);
        }
        if ticks >= thresholds.notable_from.load(Relaxed) {
            let (client, request) = request();
            note_slow(self.diagnosis, client, request, ticks);
        }
    }

    /// Counts all but the last of a run of brief calls, and gives the time that is left for that one.
    /// So a pause shows as one slow call.
    #[inline(always)]
    pub(crate) fn record_brief(self, entry: &Entry, calls: u64, ticks: Ticks) -> Ticks {
        if calls == 0 {
            return ticks;
        }
        let each = (ticks / (calls + 1)).min(clock::fewest_ticks_in(LONGEST_BRIEF_MICROS));
        let account = account(self.ledger, entry);
        account.calls.add(calls);
        account.ticks.add(each * calls);
        if self.diagnosis.thresholds.tracks_latency.load(Relaxed) {
            account.sample(each, calls);
        }
        ticks - each * calls
    }

    /// Reports what a call has used. It is for while `Diagnosis::measures_usage`.
    #[inline(never)]
    pub(crate) fn used(self, usage: Usage) {
        self.diagnosis.hot_keys.record(&usage);
        self.diagnosis.slots.record(&usage);
    }

    /// Counts a call whose time will be part of a later call's.
    #[inline]
    pub(crate) fn record_untimed(self, entry: &Entry) {
        account(self.ledger, entry).calls.add(1);
    }

    /// A call has ended with this error.
    #[cold]
    pub(crate) fn fail(self, entry: &Entry, error: &[u8]) {
        self.mark_failed(entry);
        self.diagnosis.count_error(error);
    }

    /// A call has ended with errors that are counted already.
    pub(crate) fn mark_failed(self, entry: &Entry) {
        account(self.ledger, entry).failed.add(1);
    }

    /// A request gets this error instead of a call.
    #[cold]
    pub(crate) fn reject(self, entry: Option<&Entry>, error: &[u8]) {
        if let Some(entry) = entry {
            account(self.ledger, entry).rejected.add(1);
        }
        self.diagnosis.count_error(error);
    }

    /// A call has blocked. It counts when `resume` is told of its reply.
    pub(crate) fn suspend(self, client: ClientId, request: Request, ticks: Ticks) {
        let unfinished = Unfinished {
            entry: request.entry,
            words: request.words().collect(),
            ticks,
        };
        self.diagnosis.blocked.insert(client, unfinished);
    }

    pub(crate) fn resume(self, client: ClientId, reply: &[u8], more: Ticks) {
        let Some((_, call)) = self.diagnosis.blocked.remove(&client) else {
            return;
        };
        if reply.starts_with(b"-NOPERM ") {
            return self.reject(Some(call.entry), reply);
        } else if reply.starts_with(b"-") {
            self.fail(call.entry, reply);
        }
        let request = || (client, Request::from_words(call.entry, call.words.args()));
        self.record(call.entry, call.ticks + more, request);
    }
}

#[cold]
#[inline(never)]
fn note_slow(diagnosis: &Diagnosis, client: ClientId, request: Request, ticks: Ticks) {
    let (entry, duration) = (request.entry, clock::duration(ticks));
    if entry.is_internal() {
        return;
    }
    let flags = entry.command.flags;
    let event = match flags.contains(Flags::FAST) {
        true => "fast-command",
        false => "command",
    };
    diagnosis.report_latency(event, duration);
    let (settings, micros) = (
        &diagnosis.config.get().diagnosis,
        duration.as_micros() as u64,
    );
    let threshold = u64::try_from(settings.slowlog_log_slower_than);
    if flags.contains(Flags::SKIP_SLOWLOG)
        || settings.slowlog_max_len == 0
        || !threshold.is_ok_and(|least| micros >= least)
    {
        return;
    }
    let (address, name) = diagnosis
        .clients
        .get(client)
        .map_or_else(Default::default, |client| {
            let name = client.labels.lock().name.clone();
            (client.endpoints.remote.to_string(), name)
        });
    let record = SlowCommand {
        time: clock_micros() / 1_000_000,
        micros,
        words: SlowCommand::abridge(request.words(), settings),
        address,
        name,
    };
    (diagnosis.slowlog.lock()).add(entry, record, settings.slowlog_max_len);
}
