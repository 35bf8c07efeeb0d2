//! Snapshots and the append-only file.
//!
//! One thread takes the tasks that need a snapshot, one at a time, and starts those that the
//! settings call for. Two more write and sync the append-only file. No core waits for a disk.

mod annotation;
mod aof;
pub(crate) mod load;
mod locks;
pub(crate) mod position;
mod replace;
mod rewrite;
mod save;
mod shutdown;
mod start;
mod status;
mod transfer;

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(crate) use annotation::Annotation;
pub(crate) use load::stored_position;
use parking_lot::{Condvar, Mutex};
pub(crate) use replace::{Replacement, reload};
use rewrite::rewrite;
pub(crate) use save::save;
pub(crate) use shutdown::plan_stop;
pub(crate) use start::{prepare, start};
pub(crate) use status::{History, Status};
pub(crate) use transfer::write_for_replicas;

use self::load::Progress;
use self::position::Position;
use crate::client::{Conditions, Gate};
use crate::config::LiveConfig;
use crate::diagnosis::Diagnosis;
use crate::host::Upcall;
use crate::host::process::clock_millis;
use crate::order::{FlushListener, Order, Stored, Waker};
use crate::script::Scripts;

/// How often the settings' conditions are looked at.
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    Save,
    Rewrite,
    /// The save that follows FLUSHALL. In Redis it is over before the reply, so it refuses nothing.
    SaveEmptied,
    Shutdown,
    Other,
}

type Work = Box<dyn FnOnce(&'static Persistence) + Send>;

/// The tasks in order. The first is under way, or about to be.
#[derive(Default)]
pub(crate) struct Agenda(VecDeque<(Task, Option<Work>)>);

impl Agenda {
    /// The tasks that clients can notice.
    fn shown(&self) -> impl Iterator<Item = Task> {
        (self.0.iter().map(|(task, _)| *task)).filter(|task| *task != Task::SaveEmptied)
    }

    pub(crate) fn position(&self, task: Task) -> Option<usize> {
        self.shown().position(|listed| listed == task)
    }

    pub(crate) fn is_clear(&self) -> bool {
        self.shown().next().is_none()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether such a task has yet to take its snapshot.
    fn awaits(&self, task: Task) -> bool {
        (self.0.iter()).any(|(listed, work)| *listed == task && work.is_some())
    }

    pub(crate) fn add(
        &mut self,
        task: Task,
        work: impl FnOnce(&'static Persistence) + Send + 'static,
    ) {
        self.0.push_back((task, Some(Box::new(work))));
    }

    pub(crate) fn add_save(&mut self) {
        if !self.awaits(Task::Save) {
            self.add(Task::Save, |persistence| _ = save(persistence, || {}));
        }
    }

    pub(crate) fn add_rewrite(&mut self) {
        if !self.awaits(Task::Rewrite) {
            self.add(Task::Rewrite, |persistence| _ = rewrite(persistence));
        }
    }
}

/// What persistence asks of replication, whose place in the stream the files record.
pub(crate) trait StreamHistory: Sync {
    /// Where the stream is. A restart from a snapshot of this place can go on from there.
    fn position(&self) -> Option<Position>;
    /// Takes up the history of the files that the server is about to start from.
    fn start_at(&'static self, position: Position);
    /// The append-only file has synced so much of the journal, and is or is not whole.
    fn stored(&'static self, synced: Stored, is_whole: bool);
    /// The data has been replaced behind the journal's back, so full syncs must follow on both sides.
    fn forget(&'static self);
}

pub(crate) struct Persistence {
    config: &'static LiveConfig,
    gate: &'static Gate,
    diagnosis: &'static Diagnosis,
    scripts: &'static Scripts,
    order: &'static Order,
    pub(crate) history: Upcall<dyn StreamHistory>,
    /// Has the main thread end the process.
    stop: Waker,
    agenda: Mutex<Agenda>,
    has_work: Condvar,
    /// A shutdown waits, so the task under way gives up.
    is_interrupted: AtomicBool,
    /// No thread holds this lock while it waits for a disk.
    pub(crate) status: Mutex<Status>,
    pub(crate) progress: Progress,
    aof: aof::Aof,
    locks: locks::FileLocks,
}

impl FlushListener for Persistence {
    fn flushed_all(&'static self) {
        self.save_replaced();
    }
}

impl Persistence {
    /// Sees to it that a crash after FLUSHALL or a full sync does not bring the old keys back.
    pub(crate) fn save_replaced(&'static self) {
        if self.config.get().persistence.save.points.is_empty() {
            return;
        }
        self.plan(|agenda| {
            if !agenda.awaits(Task::SaveEmptied) {
                agenda.add(Task::SaveEmptied, |persistence| {
                    _ = save(persistence, || {})
                });
            }
        });
    }
}

impl Persistence {
    pub(crate) fn new(
        config: &'static LiveConfig,
        gate: &'static Gate,
        diagnosis: &'static Diagnosis,
        scripts: &'static Scripts,
        order: &'static Order,
        stop: Waker,
    ) -> Self {
        Self {
            config,
            gate,
            diagnosis,
            scripts,
            order,
            history: Upcall::default(),
            stop,
            agenda: Mutex::default(),
            has_work: Condvar::new(),
            is_interrupted: AtomicBool::new(false),
            status: Mutex::default(),
            progress: Progress::default(),
            aof: Default::default(),
            locks: Default::default(),
        }
    }

    /// Ends the process, without saving anything more.
    pub(crate) fn exit(&self) {
        (self.stop)();
    }

    pub(crate) fn plan<T>(&self, change: impl FnOnce(&mut Agenda) -> T) -> T {
        let outcome = change(&mut self.agenda.lock());
        self.has_work.notify_one();
        outcome
    }

    /// A task calls this before it answers a client, whose next command must not find it listed.
    pub(crate) fn end_task(&self) {
        let tasks = &mut self.agenda.lock().0;
        if tasks.front().is_some_and(|(_, work)| work.is_none()) {
            tasks.pop_front();
        }
    }

    pub(crate) fn tasks<T>(&self, read: impl FnOnce(&Agenda) -> T) -> T {
        read(&self.agenda.lock())
    }

    /// Acts on a change of the settings. `appendonly` was `was_appending` before it.
    pub(crate) fn reconfigured(&'static self, was_appending: bool) {
        self.review_gate();
        match (was_appending, self.config.get().persistence.appendonly) {
            (false, true) => self.plan(Agenda::add_rewrite),
            (true, false) => self.plan(|agenda| agenda.add(Task::Other, aof::stop_if_off)),
            _ => {}
        }
    }

    fn review_gate(&'static self) {
        let status = self.status.lock();
        let settings = &self.config.get().persistence;
        let applies = settings.stop_writes_on_bgsave_error && !settings.save.points.is_empty();
        self.gate.set(
            Conditions::SAVE_FAILED,
            applies && status.saves.failures > 0,
        );
    }

    /// Whether another task waits for the one under way, or the settings call for one.
    pub(crate) fn is_awaited(&'static self) -> bool {
        let mut agenda = self.agenda.lock();
        if agenda.0.len() == 1 {
            self.add_due_tasks(&mut agenda);
        }
        agenda.0.len() > 1
    }

    pub(crate) fn check_interruption(&self) -> std::io::Result<()> {
        match self.is_interrupted.load(Relaxed) {
            true => Err(std::io::Error::new(
                std::io::ErrorKind::Interrupted,
                "the server is stopping",
            )),
            false => Ok(()),
        }
    }

    fn run(&'static self) -> ! {
        loop {
            let mut agenda = self.agenda.lock();
            if agenda.is_empty() {
                self.has_work.wait_for(&mut agenda, TICK);
            }
            if agenda.is_empty() {
                self.add_due_tasks(&mut agenda);
            }
            let Some(work) = agenda.0.front_mut().and_then(|(_, work)| work.take()) else {
                continue;
            };
            drop(agenda);
            work(self);
            self.end_task();
        }
    }

    fn add_due_tasks(&'static self, agenda: &mut Agenda) {
        if self.gate.conditions().contains(Conditions::LOADING) {
            return;
        }
        let (settings, status) = (&self.config.get().persistence, self.status.lock());
        if status.wants_rewrite(settings) {
            agenda.add_rewrite();
        }
        if status.wants_save(settings, self.order.changes(), clock_millis()) {
            agenda.add_save();
        }
    }
}
