//! A running script's side of the server: the commands that it calls, and the watch on its time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tessera_protocol::Reply;
use tessera_shard::{Args, Caller, CommandError, CommandResult, Flags, Outcome, Readers};

use super::busy::{Fate, Kind, Slow};
use super::shebang::ScriptFlags;
use super::slots::SlotGuard;
use super::vm::{Host, Invocation, Vm};
use super::{Form, Naming, Surroundings};
use crate::acl::Login;
use crate::cluster::redirect::Claim;
use crate::commands::{Action, Call, Entry, names};
use crate::diagnosis::{Request, Source, clock, write_line};
use crate::session::Session;
use crate::stats::Counter;

/// How often a slow script's thread serves its connections.
const TURN_PERIOD: Duration = Duration::from_millis(1);
const KILLED: &str = "ERR Script killed by user with SCRIPT KILL...";

pub(super) struct Execution<'a, 'd> {
    around: Surroundings<'a, 'd>,
    kind: Kind,
    /// The arguments of EVAL or its like.
    request: Args<'a>,
    name: &'a [u8],
    is_read_only: bool,
    /// Memory is short, and the script has not declared that it may run all the same.
    lacks_memory: bool,
    has_written: bool,
    /// Present in cluster mode.
    slots: Option<SlotGuard>,
    /// When it was first checked, and when the next check has something to do.
    times: Option<(Instant, Option<Instant>)>,
    slow: Option<Arc<Slow>>,
}

impl<'a, 'd> Execution<'a, 'd> {
    /// `flags` are absent for a script without a shebang, which is refused only command by command.
    #[inline]
    pub(super) fn new(
        around: Surroundings<'a, 'd>,
        claim: Option<Claim>,
        form: Form,
        request: Args<'a>,
        flags: Option<ScriptFlags>,
    ) -> CommandResult<Self> {
        let slots = claim
            .map(|claim| SlotGuard::new(claim, flags))
            .transpose()?;
        let has = |flag| flags.is_some_and(|flags| flags.intersects(flag));
        let lacks_memory =
            around.is_out_of_memory && !has(ScriptFlags::ALLOW_OOM | ScriptFlags::NO_WRITES);
        let gate = &around.server.gate;
        if flags.is_some() && !has(ScriptFlags::NO_WRITES) {
            gate.check_disk(gate.conditions())?;
            around.conditions.check_role()?;
        }
        if !has(ScriptFlags::ALLOW_STALE) {
            around.conditions.check_freshness()?;
        }
        if flags.is_some() && lacks_memory {
            return Err(CommandError::OutOfMemory);
        } else if flags.is_some() && form.is_read_only && !has(ScriptFlags::NO_WRITES) {
            return Err(CommandError::Message(
                "ERR Can not execute a script with write flag using *_ro command.",
            ));
        }
        Ok(Self {
            around,
            kind: if form.naming == Naming::Function {
                Kind::Function
            } else {
                Kind::Script
            },
            request,
            name: b"",
            is_read_only: form.is_read_only || has(ScriptFlags::NO_WRITES),
            lacks_memory,
            has_written: false,
            slots,
            times: None,
            slow: None,
        })
    }

    #[inline]
    pub(super) fn run(
        mut self,
        vm: &mut Vm,
        call: Invocation<'a>,
        is_confined: bool,
        reply: &mut Reply,
    ) {
        let counter = if is_confined {
            Counter::ConfinedScripts
        } else {
            Counter::UnconfinedScripts
        };
        self.around.tally.add(counter, 1);
        self.name = call.name;
        let start = reply.bytes.len();
        let errors = vm.run(call, &mut self, reply);
        self.set_readers(Readers::all());
        if !errors.is_empty() || reply.bytes.get(start) == Some(&b'-') {
            self.around.meter.mark_failed(self.around.entry);
        }
        for at in errors {
            (self.around.server.diagnosis).count_error(reply.bytes.get(at..).unwrap_or_default());
        }
        if let Some(slow) = &self.slow {
            self.around.server.scripts.busy.remove(slow);
        }
    }

    /// Finds a command, and makes the checks that Redis makes, in its order.
    #[inline]
    fn admit(&mut self, words: Args) -> CommandResult<&'static Entry> {
        let refuse = |text| Err(CommandError::Message(text));
        let Ok(entry) = names::resolve(words) else {
            return refuse("ERR Unknown Redis command called from script");
        };
        let (command, flags) = (&entry.command, entry.command.flags);
        let writes = flags.contains(Flags::WRITE);
        if !command.accepts(words.len()) {
            return refuse("ERR Wrong number of args calling Redis command from script");
        } else if flags.contains(Flags::NOSCRIPT) {
            return refuse("ERR This Redis command is not allowed from script");
        }
        if !flags.contains(Flags::STALE) && self.around.conditions.check_freshness().is_err() {
            return refuse("ERR Can not execute the command on a stale replica");
        }
        self.authorize(entry, words)?;
        if self.is_read_only && (writes || entry.has_effects()) {
            return refuse("ERR Write commands are not allowed from read-only scripts.");
        } else if self.lacks_memory && !self.has_written && flags.contains(Flags::DENYOOM) {
            // A script that has written goes on, since stopping it would leave its work half done.
            return Err(CommandError::OutOfMemory);
        } else if writes
            && self
                .slow
                .as_ref()
                .is_some_and(|slow| !slow.seal(Fate::HasWritten))
        {
            return refuse(KILLED);
        }
        if writes && !self.has_written {
            let gate = &self.around.server.gate;
            gate.check_disk(gate.conditions())?;
            self.around.conditions.check_role()?;
        }
        self.has_written |= writes;
        Ok(entry)
    }

    #[inline]
    fn authorize(&self, entry: &Entry, mut words: Args) -> CommandResult {
        let around = &self.around;
        let Some(user) = around.user else {
            return Ok(());
        };
        words.split_off(entry.command.words);
        user.check(entry, words).map_err(|denial| {
            denial.report_in_script(
                around.server,
                around.caller.client,
                around.entry,
                around.micros / 1000,
            );
            denial.error("ERR ACL failure in script:")
        })?;
        user.check_patterns(entry, words)
    }

    #[inline]
    fn command(&mut self, entry: &'static Entry, args: Args, reply: &mut Reply) -> CommandResult {
        let (command, around) = (&entry.command, &mut self.around);
        if let Some(slots) = &mut self.slots {
            slots.admit(around.db, entry, args)?;
        }
        if !around.db.covers(command, args) {
            return Err(CommandError::Message(
                "ERR Script attempted to access a key that it did not declare",
            ));
        }
        around.tally.add(Counter::Commands, 1);
        let Action::Data(handler) = command.handler else {
            return self.server_command(entry, args, reply);
        };
        let is_tracking = around.caller.is_tracking && command.flags.contains(Flags::READONLY);
        let caller = Caller {
            is_tracking,
            can_block: false,
            is_script: true,
            ..around.caller
        };
        if around.db.call(command, handler, caller, args, reply) == Outcome::Failed {
            around.meter.fail(entry, &reply.bytes);
        }
        let context = around.db.context();
        if context.ticket.is_some() && !context.script_shows_unstored {
            around.db.context().script_shows_unstored = around.db.may_show_unstored(command, args);
        }
        Ok(())
    }

    /// Runs a command that needs a session in one of its own, so that SELECT ends with the script.
    fn server_command(
        &mut self,
        entry: &'static Entry,
        args: Args,
        reply: &mut Reply,
    ) -> CommandResult {
        let Surroundings { server, micros, .. } = self.around;
        let mut session = Session::new(server.scripts.client.clone(), Login::EXEMPT);
        (session.database, session.protocol) = (self.around.caller.database, reply.protocol);
        let mut call = Call {
            server,
            config: &server.config(),
            session: &mut session,
            entry,
            micros,
        };
        self.around.db.set_caller(Caller {
            can_block: false,
            ..self.around.caller
        });
        match entry.command.handler {
            Action::Local(handler) => handler(&mut call, args, reply)?,
            Action::Sequenced(handler) => {
                self.around.db.context().script_shows_unstored = true;
                handler(&mut call, self.around.db, args, reply)?
            }
            _ => {
                return Err(CommandError::Message(
                    "ERR This Redis command is not allowed from script",
                ));
            }
        }
        self.around.caller.database = session.database;
        Ok(())
    }

    #[cold]
    fn become_slow(&mut self, since: Instant) {
        let name = self.around.entry.command.name;
        tracing::warn!(
            "Slow script detected: {} is still running after {} milliseconds",
            self.name.escape_ascii(),
            since.elapsed().as_millis()
        );
        let slow = Arc::new(Slow {
            kind: self.kind,
            name: self.name.into(),
            command: [name.as_bytes()].into_iter().chain(self.request).collect(),
            since,
            fate: if self.has_written {
                Fate::HasWritten
            } else {
                Fate::Open
            }
            .into(),
        });
        self.around.server.scripts.busy.add(slow.clone());
        self.slow = Some(slow);
    }
}

impl Host for Execution<'_, '_> {
    fn call(&mut self, mut words: Args, reply: &mut Reply) {
        let entry = match self.admit(words) {
            Ok(entry) => entry,
            Err(error) => {
                error.write("", reply, 0);
                return (self.around.meter).reject(names::resolve(words).ok(), &reply.bytes);
            }
        };
        let (request, began) = (words, clock::now());
        words.split_off(entry.command.words);
        if let Err(error) = self.command(entry, words, reply) {
            error.write(entry.command.name, reply, 0);
            self.around.meter.fail(entry, &reply.bytes);
        }
        let (around, request) = (&mut self.around, || Request::from_words(entry, request));
        (around.meter).record(entry, clock::since(began), || {
            (around.caller.client, request())
        });
        if let Some(lines) = around.lines.as_mut().filter(|_| entry.is_monitored()) {
            let source = Source {
                micros: around.micros,
                database: around.caller.database,
                peer: "lua",
            };
            write_line(lines, source, request().words());
        }
    }

    fn allows(&self, entry: &Entry, args: Args) -> bool {
        (self.around.user).is_none_or(|user| user.check(entry, args).is_ok())
    }

    fn set_readers(&mut self, readers: Readers) {
        self.around.db.context().effects.excluded = readers.complement();
    }

    fn check(&mut self) -> Result<(), &'static str> {
        let now = Instant::now();
        // Timing from the first check spares short scripts the clock.
        let (since, due) = *self.times.get_or_insert_with(|| {
            let threshold = self.around.server.config().busy_reply_threshold;
            (
                now,
                now.checked_add(Duration::from_millis(threshold))
                    .filter(|_| threshold > 0),
            )
        });
        if due.is_some_and(|due| now >= due) {
            if self.slow.is_none() {
                self.become_slow(since);
            }
            (self.around.take_turn)();
            self.times = Some((since, Some(Instant::now() + TURN_PERIOD)));
        }
        match &self.slow {
            Some(slow) if *slow.fate.lock() == Fate::Killed => Err(KILLED),
            _ => Ok(()),
        }
    }
}
