//! Snapshots and the append-only file.
//!
//! One thread takes the tasks that need a snapshot, one at a time, and starts those that the
//! settings call for. Two more write and sync the append-only file. No core waits for a disk.

mod aof;
mod claims;
mod replace;
mod rewrite;
mod save;
mod shutdown;
mod start;
mod status;
mod transfer;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
pub(crate) use replace::{Replacement, reload};
use rewrite::rewrite;
pub(crate) use save::save;
pub(crate) use shutdown::shut_down;
pub(crate) use start::{prepare, start};
pub(crate) use status::{History, Status};
pub(crate) use transfer::write_for_replicas;

use crate::gate::Conditions;
use crate::load::Progress;
pub(crate) use crate::load::stored_position;
use crate::process::clock_millis;
use crate::server::Server;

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

type Work = Box<dyn FnOnce(&Server) + Send>;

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

    pub(crate) fn add(&mut self, task: Task, work: impl FnOnce(&Server) + Send + 'static) {
        self.0.push_back((task, Some(Box::new(work))));
    }

    pub(crate) fn add_save(&mut self) {
        if !self.awaits(Task::Save) {
            self.add(Task::Save, |server| _ = save(server, || {}));
        }
    }

    pub(crate) fn add_rewrite(&mut self) {
        if !self.awaits(Task::Rewrite) {
            self.add(Task::Rewrite, |server| _ = rewrite(server));
        }
    }
}

#[derive(Default)]
pub(crate) struct Persistence {
    agenda: Mutex<Agenda>,
    has_work: Condvar,
    /// A shutdown waits, so the task under way gives up.
    is_interrupted: AtomicBool,
    /// No thread holds this lock while it waits for a disk.
    pub(crate) status: Mutex<Status>,
    pub(crate) progress: Progress,
    aof: aof::Aof,
    claims: claims::Claims,
}

impl Persistence {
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
    pub(crate) fn reconfigured(&self, server: &Server, was_appending: bool) {
        self.review_gate(server);
        match (was_appending, server.config().persistence.appendonly) {
            (false, true) => self.plan(Agenda::add_rewrite),
            (true, false) => self.plan(|agenda| agenda.add(Task::Other, aof::stop_if_off)),
            _ => {}
        }
    }

    /// Sees to it that a crash after FLUSHALL does not bring the old keys back.
    #[cold]
    pub(crate) fn emptied(&self, server: &Server) {
        if server.config().persistence.save.points.is_empty() {
            return;
        }
        self.plan(|agenda| {
            if !agenda.awaits(Task::SaveEmptied) {
                agenda.add(Task::SaveEmptied, |server| _ = save(server, || {}));
            }
        });
    }

    fn review_gate(&self, server: &Server) {
        let status = self.status.lock();
        let settings = &server.config().persistence;
        let applies = settings.stop_writes_on_bgsave_error && !settings.save.points.is_empty();
        server.set_conditions(
            Conditions::SAVE_FAILED,
            applies && status.saves.failures > 0,
        );
    }

    /// Whether another task waits for the one under way, or the settings call for one.
    pub(crate) fn is_awaited(&self, server: &Server) -> bool {
        let mut agenda = self.agenda.lock();
        if agenda.0.len() == 1 {
            self.add_due_tasks(server, &mut agenda);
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

    fn run(&self, server: &Server) -> ! {
        loop {
            let mut agenda = self.agenda.lock();
            if agenda.is_empty() {
                self.has_work.wait_for(&mut agenda, TICK);
            }
            if agenda.is_empty() {
                self.add_due_tasks(server, &mut agenda);
            }
            let Some(work) = agenda.0.front_mut().and_then(|(_, work)| work.take()) else {
                continue;
            };
            drop(agenda);
            work(server);
            self.end_task();
        }
    }

    fn add_due_tasks(&self, server: &Server, agenda: &mut Agenda) {
        if server.gate.conditions().contains(Conditions::LOADING) {
            return;
        }
        let (settings, status) = (&server.config().persistence, self.status.lock());
        if status.wants_rewrite(settings) {
            agenda.add_rewrite();
        }
        if status.wants_save(settings, server.changes(), clock_millis()) {
            agenda.add_save();
        }
    }
}
