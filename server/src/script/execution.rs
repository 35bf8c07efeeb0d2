//! A running script's side of the server: the commands that it calls, and the watch on its time.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tessera_protocol::Reply;
use tessera_shard::{Args, Caller, CommandError, CommandResult, Flags, Outcome, Readers, Rules};

use super::ScriptContext;
use super::busy::{CodeKind, Fate, Slow};
use super::shebang::ScriptFlags;
use super::slots::SlotGuard;
use super::vm::{Host, Invocation, Vm};
use crate::acl::Login;
use crate::admission::{Admission, ScriptCaller};
use crate::client::{Client, Session, SessionCall};
use crate::command::slots::PackedAccess;
use crate::command::{Action, Entry, Form, Naming, names};
use crate::config::{Config, LiveConfig};
use crate::diagnosis::{Counter, Request, Source, clock, write_line};

/// How often a slow script's thread serves its connections.
const TURN_PERIOD: Duration = Duration::from_millis(1);
const KILLED: &str = "ERR Script killed by user with SCRIPT KILL...";

/// A thread's own references to what commands with a session need, so that a call takes no lock.
struct Surroundings {
    /// The address and the version of the configuration in force.
    taken_from: (usize, u64),
    config: Arc<Config>,
    /// Stands in for the caller, who may be gone.
    client: Arc<Client>,
}

thread_local! {
    static SURROUNDINGS: RefCell<Option<Rc<Surroundings>>> = const { RefCell::new(None) };
}

fn surroundings(live: &LiveConfig) -> Rc<Surroundings> {
    let taken_from = (std::ptr::from_ref(live).addr(), live.version());
    SURROUNDINGS.with_borrow_mut(|kept| {
        kept.take_if(|kept| kept.taken_from != taken_from);
        let new = || Surroundings {
            taken_from,
            config: live.get(),
            client: Client::unconnected(),
        };
        kept.get_or_insert_with(|| new().into()).clone()
    })
}

pub(super) struct Execution<'a, 'd> {
    context: ScriptContext<'a, 'd>,
    kind: CodeKind,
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

impl<'a> ScriptContext<'a, '_> {
    #[inline]
    fn admission(&self) -> Admission<'a> {
        Admission {
            gate: self.scripts.gate,
            diagnosis: self.scripts.diagnosis,
            conditions: self.conditions,
            micros: self.micros,
        }
    }
}

impl<'a, 'd> Execution<'a, 'd> {
    /// `flags` are absent for a script without a shebang, which is refused only command by command.
    #[inline]
    pub(super) fn new(
        context: ScriptContext<'a, 'd>,
        claim: Option<PackedAccess>,
        form: Form,
        request: Args<'a>,
        flags: Option<ScriptFlags>,
    ) -> CommandResult<Self> {
        let slots = claim
            .map(|claim| SlotGuard::new(claim, flags))
            .transpose()?;
        let has = |flag| flags.is_some_and(|flags| flags.intersects(flag));
        let lacks_memory =
            context.is_out_of_memory && !has(ScriptFlags::ALLOW_OOM | ScriptFlags::NO_WRITES);
        if flags.is_some() && !has(ScriptFlags::NO_WRITES) {
            context.admission().check_write()?;
        }
        if !has(ScriptFlags::ALLOW_STALE) {
            context.conditions.check_freshness()?;
        }
        if flags.is_some() && lacks_memory {
            return Err(CommandError::OutOfMemory);
        } else if flags.is_some() && form.is_read_only && !has(ScriptFlags::NO_WRITES) {
            return Err(CommandError::Message(
                "ERR Can not execute a script with write flag using *_ro command.",
            ));
        }
        Ok(Self {
            context,
            kind: if form.naming == Naming::Function {
                CodeKind::Function
            } else {
                CodeKind::Script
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
        self.context.tally.add(counter, 1);
        self.name = call.name;
        let start = reply.bytes.len();
        let errors = match self.context.db.settings().locale_collate.locale() {
            Some(locale) => locale.during(|| vm.run(call, &mut self, reply)),
            None => vm.run(call, &mut self, reply),
        };
        self.set_readers(Readers::all());
        if !errors.is_empty() || reply.bytes.get(start) == Some(&b'-') {
            self.context.meter.mark_failed(self.context.entry);
        }
        for at in errors {
            (self.context.scripts.diagnosis).count_error(reply.bytes.get(at..).unwrap_or_default());
        }
        if let Some(slow) = &self.slow {
            self.context.scripts.busy.remove(slow);
        }
    }

    /// Finds a command, and admits it.
    #[inline]
    fn admit(&mut self, words: Args) -> CommandResult<&'static Entry> {
        let refuse = |text| Err(CommandError::Message(text));
        let entry = names::resolve(words).or(Err(CommandError::Message(
            "ERR Unknown Redis command called from script",
        )))?;
        let (flags, context) = (entry.command.flags, &self.context);
        let writes = flags.contains(Flags::WRITE);
        let script = ScriptCaller {
            client: context.caller.client,
            entry: context.entry,
            user: context.user,
            has_written: self.has_written,
        };
        context
            .admission()
            .admit_call(&script, (entry, words), || {
                if self.is_read_only && (writes || entry.has(Rules::HAS_EFFECTS)) {
                    refuse("ERR Write commands are not allowed from read-only scripts.")
                } else if self.lacks_memory && !self.has_written && flags.contains(Flags::DENYOOM) {
                    Err(CommandError::OutOfMemory)
                } else if writes
                    && (self.slow.as_ref()).is_some_and(|slow| !slow.seal(Fate::HasWritten))
                {
                    refuse(KILLED)
                } else {
                    Ok(())
                }
            })?;
        self.has_written |= writes;
        Ok(entry)
    }

    #[inline]
    fn command(&mut self, entry: &'static Entry, args: Args, reply: &mut Reply) -> CommandResult {
        let (command, context) = (&entry.command, &mut self.context);
        if let Some(slots) = &mut self.slots {
            slots.admit(context.db, entry, args)?;
        }
        if !context.db.covers(command, args) {
            return Err(CommandError::Message(
                "ERR Script attempted to access a key that it did not declare",
            ));
        }
        if let Some(user) = context.user {
            user.check_matches((context.db, context.caller.database), entry, args)?;
        }
        context.tally.add(Counter::Commands, 1);
        let Action::Data(handler) = command.handler else {
            return self.server_command(entry, args, reply);
        };
        let is_tracking = context.caller.is_tracking && command.flags.contains(Flags::READONLY);
        let caller = Caller {
            is_tracking,
            can_block: false,
            is_script: true,
            ..context.caller
        };
        if context.db.call(command, handler, caller, args, reply) == Outcome::Failed {
            context.meter.fail(entry, &reply.bytes);
        }
        let shared = context.db.context();
        if shared.ticket.is_some() && !shared.script_shows_unstored {
            context.db.context().script_shows_unstored =
                context.db.may_show_unstored(command, args);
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
        let ScriptContext {
            scripts, micros, ..
        } = self.context;
        let surroundings = surroundings(scripts.config);
        let mut session = Session::new(surroundings.client.clone(), Login::EXEMPT);
        (session.database, session.protocol) = (self.context.caller.database, reply.protocol);
        let call = SessionCall {
            config: &surroundings.config,
            session: &mut session,
            entry,
            micros,
        };
        self.context.db.set_caller(Caller {
            can_block: false,
            ..self.context.caller
        });
        match entry.command.handler {
            Action::Local(handler) => scripts
                .handlers
                .get()
                .run_local(handler, call, args, reply)?,
            Action::Sequenced(handler) => {
                self.context.db.context().script_shows_unstored = true;
                scripts
                    .handlers
                    .get()
                    .run_sequenced(handler, call, self.context.db, args, reply)?
            }
            _ => {
                return Err(CommandError::Message(
                    "ERR This Redis command is not allowed from script",
                ));
            }
        }
        self.context.caller.database = session.database;
        Ok(())
    }

    #[cold]
    fn become_slow(&mut self, since: Instant) {
        let name = self.context.entry.command.name;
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
        self.context.scripts.busy.add(slow.clone());
        self.slow = Some(slow);
    }
}

impl Host for Execution<'_, '_> {
    fn call(&mut self, mut words: Args, reply: &mut Reply) {
        let entry = match self.admit(words) {
            Ok(entry) => entry,
            Err(error) => {
                error.write("", reply, 0);
                return (self.context.meter).reject(names::resolve(words).ok(), &reply.bytes);
            }
        };
        let (request, began) = (words, clock::now());
        words.split_off(entry.command.words);
        if let Err(error) = self.command(entry, words, reply) {
            error.write(entry.command.name, reply, 0);
            self.context.meter.fail(entry, &reply.bytes);
        }
        let (context, request) = (&mut self.context, || Request::from_words(entry, request));
        (context.meter).record(entry, clock::since(began), || {
            (context.caller.client, request())
        });
        if let Some(lines) = context.lines.as_mut().filter(|_| entry.is_monitored()) {
            let source = Source {
                micros: context.micros,
                database: context.caller.database,
                peer: "lua",
            };
            write_line(lines, source, request().words());
        }
    }

    fn allows(&self, entry: &Entry, args: Args) -> bool {
        (self.context.user).is_none_or(|user| user.check(entry, args).is_ok())
    }

    fn set_readers(&mut self, readers: Readers) {
        self.context.db.context().effects.excluded = readers.complement();
    }

    fn check(&mut self) -> Result<(), &'static str> {
        let now = Instant::now();
        // Timing from the first check spares short scripts the clock.
        let (since, due) = *self.times.get_or_insert_with(|| {
            let surroundings = surroundings(self.context.scripts.config);
            let threshold = surroundings.config.busy_reply_threshold;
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
            (self.context.take_turn)();
            self.times = Some((since, Some(Instant::now() + TURN_PERIOD)));
        }
        match &self.slow {
            Some(slow) if *slow.fate.lock() == Fate::Killed => Err(KILLED),
            _ => Ok(()),
        }
    }
}
