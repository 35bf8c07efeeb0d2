//! Times a part's ops, and reports them as the commands that the clients sent.
//!
//! The clock is read once between ops, so the end of one is the start of the next.

use tessera_protocol::{Output, Reply};
use tessera_shard::{Cause, ClientId, Merge, Push, Reach, Rules, Wakeup};

use super::Order;
use super::part::{BatchContext, Input, Op, Part, Scope};
use crate::command::Action;
use crate::diagnosis::clock::{self, Ticks};
use crate::diagnosis::{Meter, Request, Source, Usage, write_line};

impl Input {
    /// Whether other shards run other pieces of an op's command or transaction.
    pub(super) fn is_scattered(&self, op: &Op) -> bool {
        op.is_piece || self.wholes.contains((op.unit, usize::MAX))
    }

    pub(super) fn request(&self, op: &Op) -> (ClientId, Request<'_>) {
        let request = Request::from_bytes(op.entry, self.bytes_from(op), self.args(op));
        (op.client, request)
    }
}

/// The length of a whole's reply, given that of its pieces' replies. A sum counts as one digit.
#[inline]
fn merged_output(op: &Op, pieces: usize) -> usize {
    match op.entry.command.reach {
        _ if pieces == 0 => 0,
        Reach::EachKey(Merge::Array(_)) => Usage::header_len(op.span_count as usize) + pieces,
        Reach::EachKey(Merge::Sum) => ":1\r\n".len(),
        Reach::EachKey(Merge::Ok) => "+OK\r\n".len(),
        _ => pieces,
    }
}

/// What became of an op.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Ran,
    Blocked,
    /// Its transaction was aborted.
    Skipped,
}

pub(super) struct Accounts<'a> {
    order: &'a Order,
    input: &'a Input,
    pub(crate) meter: Meter<'a>,
    /// The lines of the current script's calls, if there are monitors.
    pub(super) script_lines: Option<Vec<u8>>,
    /// There are no monitors, usage is not measured, and each command needs its own time.
    is_usual: bool,
    times_runs: bool,
    measures_usage: bool,
    /// If it does, the length of the part's replies when the last op ended.
    replied: usize,
    began: Ticks,
    /// When the last op ended.
    mark: Ticks,
    /// The current transaction's EXEC, if that runs here, and the time so far.
    transaction: (Option<Op>, Ticks),
    /// How many of the context's pushes have been looked at.
    pushes: usize,
}

impl<'a> Accounts<'a> {
    #[inline]
    pub(crate) fn new(
        order: &'a Order,
        executor: usize,
        input: &'a Input,
        context: &BatchContext,
    ) -> Self {
        let now = clock::now();
        let mut accounts = Self {
            order,
            input,
            meter: Meter::of_executor(order.below.diagnosis, executor),
            script_lines: context.is_monitored.then(Vec::new),
            is_usual: false,
            times_runs: false,
            measures_usage: false,
            replied: 0,
            began: now,
            mark: now,
            transaction: (None, 0),
            pushes: 0,
        };
        accounts.follow_settings();
        accounts
    }

    /// Takes note of what is to be measured, which a command with a session may have changed.
    #[inline]
    pub(super) fn follow_settings(&mut self) {
        let diagnosis = self.order.below.diagnosis;
        self.measures_usage = diagnosis.measures_usage();
        let is_plain = self.script_lines.is_none() && !self.measures_usage;
        self.is_usual = is_plain && diagnosis.times_each_command();
        self.times_runs = is_plain && diagnosis.may_time_runs();
    }

    pub(crate) fn elapsed(&self) -> Ticks {
        self.mark.saturating_sub(self.began)
    }

    /// When the last op ended.
    #[inline(always)]
    pub(super) fn mark(&self) -> Ticks {
        self.mark
    }

    /// Runs something that is no part of the next op's time.
    pub(super) fn apart<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (began, outcome) = (clock::now(), work());
        self.mark += clock::now().saturating_sub(began);
        outcome
    }

    #[inline(always)]
    fn lap(&mut self) -> Ticks {
        let start = std::mem::replace(&mut self.mark, clock::now());
        self.mark.saturating_sub(start)
    }

    /// The bytes that have been replied since the last call, if usage is measured.
    #[inline]
    fn new_output(&mut self, reply: &mut Reply) -> usize {
        if !self.measures_usage {
            return 0;
        }
        let inserted = Output {
            bytes: Vec::new(),
            inserts: std::mem::take(&mut reply.inserts),
        };
        let len = reply.bytes.len() + inserted.len();
        reply.inserts = inserted.inserts;
        len.saturating_sub(std::mem::replace(&mut self.replied, len))
    }

    #[inline(always)]
    pub(super) fn end_op(&mut self, op: &Op, ending: Ending, following: &[Op], part: &mut Part) {
        if self.is_usual && op.scope == Scope::Alone && !op.is_piece && ending == Ending::Ran {
            let (ticks, input) = (self.lap(), self.input);
            self.meter.record(op.entry, ticks, || input.request(op));
        } else {
            self.end_unusual_op(op, ending, following.first(), part);
        }
    }

    /// Whether brief commands may be timed together.
    #[inline(always)]
    pub(super) fn times_runs(&self) -> bool {
        self.times_runs
    }

    /// Ends a brief op that has followed so many others of its command.
    #[inline(always)]
    pub(super) fn end_run(&mut self, last: &Op, others: usize) {
        let (ticks, input) = (self.lap(), self.input);
        let ticks = self.meter.record_brief(last.entry, others as u64, ticks);
        self.meter.record(last.entry, ticks, || input.request(last));
    }

    #[inline(never)]
    fn end_unusual_op(&mut self, op: &Op, ending: Ending, next: Option<&Op>, part: &mut Part) {
        let is_plain = |op: &Op| op.scope == Scope::Alone && !op.is_piece;
        match next {
            // A command's pieces in one part are adjacent.
            Some(next) if op.is_piece && next.is_piece && next.start == op.start => return,
            // Nothing needs more than the total time of each command.
            Some(next)
                if self.script_lines.is_none()
                    && !self.measures_usage
                    && ending == Ending::Ran
                    && is_plain(op)
                    && is_plain(next)
                    && std::ptr::eq(op.entry, next.entry) =>
            {
                return self.meter.record_untimed(op.entry);
            }
            _ => {}
        }
        let output = self.new_output(&mut part.reply);
        if matches!(op.entry.command.handler, Action::Exec) {
            self.transaction.0 = Some(*op);
        } else {
            self.end_command(op, ending, output, part);
        }
        if op.scope.is_transaction() && next.is_none_or(|next| next.unit != op.unit) {
            match std::mem::take(&mut self.transaction) {
                (Some(exec), ticks) => self.report(&exec, ticks, 0, part),
                (None, ticks) => part.piece_times.push(((op.unit, usize::MAX), ticks)),
            }
        }
    }

    #[inline]
    fn end_command(&mut self, op: &Op, ending: Ending, output: usize, part: &mut Part) {
        let ticks = self.lap();
        if op.scope.is_transaction() {
            self.transaction.1 += ticks;
        }
        match ending {
            Ending::Ran if op.is_piece => {
                part.piece_times.push((op.place(), ticks));
                if output > 0 {
                    self.input.wholes.add_output(op.place(), output);
                }
            }
            Ending::Ran => self.report(op, ticks, output, part),
            Ending::Blocked => {
                let (client, request) = self.input.request(op);
                self.meter.suspend(client, request, ticks);
                self.show(op, part);
            }
            Ending::Skipped => {}
        }
    }

    /// Adds the pieces' times to their wholes. That would hold up the commands if it came between them.
    #[inline]
    pub(super) fn end_part(&mut self, part: &mut Part) {
        let mut next = 0;
        for at in 0..part.piece_times.len() {
            let (place, ticks) = part.piece_times[at];
            if let Some((op, total, output)) = self.input.wholes.add_time(place, ticks, &mut next) {
                self.report(op, total, merged_output(op, output), part);
            }
        }
    }

    #[inline]
    fn report(&mut self, op: &Op, ticks: Ticks, output_bytes: usize, part: &mut Part) {
        self.meter
            .record(op.entry, ticks, || self.input.request(op));
        if self.measures_usage && !op.is_internal() {
            self.meter.used(Usage {
                entry: op.entry,
                args: self.input.args(op),
                ticks,
                output_bytes,
            });
        }
        if self.script_lines.is_some() {
            self.show(op, part);
        }
    }

    /// Gives monitors a command's line, and those of its script's calls.
    #[cold]
    fn show(&mut self, op: &Op, part: &mut Part) {
        let is_echo = op.entry.has(Rules::ECHOES);
        let is_shown = is_echo || (!op.is_internal() && op.entry.is_monitored());
        let Some(script_lines) = self.script_lines.as_mut().filter(|_| is_shown) else {
            return;
        };
        let session = (part.sessions.iter())
            .find(|session| op.scope.has_session() && session.client.id == op.client);
        let client = self.order.below.clients.get(op.client);
        let source = Source {
            micros: part.context.micros,
            database: session.map_or(op.database, |session| session.database),
            peer: &client.map_or("?:0".into(), |client| client.endpoints.remote.to_string()),
        };
        let mut lines = Vec::new();
        match is_echo {
            true => write_line(&mut lines, source, self.input.args(op)),
            false => write_line(&mut lines, source, self.input.request(op).1.words()),
        }
        lines.append(script_lines);
        part.lines.push((op.place(), lines));
    }

    /// Counts the blocked commands that have got their replies since the last op.
    #[inline(always)]
    pub(super) fn end_waits(&mut self, pushes: &[(Cause, Push)]) {
        if pushes.len() > self.pushes {
            self.end_new_waits(&pushes[self.pushes..]);
        }
    }

    #[inline(never)]
    fn end_new_waits(&mut self, pushes: &[(Cause, Push)]) {
        self.pushes += pushes.len();
        let served = pushes.iter().filter_map(|(_, push)| match push {
            Push::Wakeup(client, Wakeup::Served(reply)) => Some((*client, reply)),
            _ => None,
        });
        if let count @ 1.. = served.clone().count() {
            let share = self.lap() / count as Ticks;
            served.for_each(|(client, reply)| self.meter.resume(client, reply, share));
        }
    }
}
