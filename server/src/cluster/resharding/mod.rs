//! Atomic migrations: whole slots move by snapshot and stream, and change owner in one transaction.
//! docs/cluster-design.md gives the steps and the reasons.
//!
//! A node has one `task` at a time, which one thread carries out. A target's is an `import`, and a
//! source's an `export`. The source packs its `cargo` for the target to `ingest`, and sends it over a
//! `link`. Both `hold` the slots' commands while those change hands. A `rebalance` asks for many.

mod cargo;
mod export;
mod hold;
mod import;
pub(crate) mod ingest;
mod link;
mod rebalance;
mod task;

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use crossbeam_channel::Sender;
use parking_lot::{Mutex, RwLock};
use tessera_shard::{CommandError, CommandResult};

pub(crate) use self::export::Export;
pub(crate) use self::import::Question;
pub(crate) use self::rebalance::Rebalance;
pub(crate) use self::task::Task;
use self::task::{Ending, Operation, Setback, Stage, TaskHandle, Tasks};
use super::change::refuse;
use super::moves::Queue;
use super::{Cluster, Id, Node, SlotSet, View};
use crate::host::process;
use crate::order::Promise;

/// How often a task that waits looks whether it should go on.
const TICK: Duration = Duration::from_millis(5);
const ENDED: CommandError = CommandError::Message("ERR That import has ended");
const UNSTABLE: &str = "ERR all slot states must be STABLE to start a slot migration task.";

type Job = Box<dyn FnOnce() + Send>;
type Asked = (Question, Promise);

#[derive(Default)]
pub(crate) struct Resharding {
    tasks: Mutex<Tasks>,
    jobs: Queue<Job>,
    /// The token of the import under way, and the way to its thread.
    questions: Mutex<Option<(u64, Sender<Asked>)>>,
    held: RwLock<Option<hold::Held>>,
    is_rebalancing: AtomicBool,
    /// The bytes that a source has yet to send.
    pub(crate) output_bytes: AtomicUsize,
    /// Those of the large key that a target is receiving, and the most that there have been.
    pub(crate) input_bytes: AtomicUsize,
    pub(crate) peak_input_bytes: AtomicUsize,
}

impl Resharding {
    /// Passes a source's question to the import that it names.
    pub(crate) fn ask(&self, token: u64, question: Question, promise: Promise) {
        match &*self.questions.lock() {
            Some((own, questions)) if *own == token => {
                (questions.send((question, promise))).expect("the import still listens")
            }
            _ => promise.keep(|_| Err(ENDED)),
        }
    }
}

pub(super) fn start(cluster: &'static Cluster) -> io::Result<()> {
    let jobs = &cluster.resharding.jobs.1;
    process::spawn("resharding", || jobs.iter().for_each(|job| job()))
}

/// The one node that has all these slots.
fn owner<'a>(view: &'a View, slots: &SlotSet) -> CommandResult<&'a Node> {
    let (mut free, mut owners) = (slots.clone(), Vec::new());
    for node in view.members.values() {
        let share = node.slots.intersection(slots);
        owners.extend((!share.is_empty()).then_some(&**node));
        free.remove_all(&share);
    }
    match (free.iter().next(), &owners[..]) {
        (Some(slot), _) => refuse(format!("ERR slot has no owner: {slot}")),
        (None, [owner]) => Ok(owner),
        _ => refuse("ERR slots belong to different source nodes"),
    }
}

/// The node from which this one may import the slots.
fn source<'a>(view: &'a View, slots: &SlotSet) -> CommandResult<&'a Node> {
    if view.myself.primary.is_some() {
        return refuse("ERR slot migration not allowed on replica.");
    } else if view.myself.has_moves() {
        return refuse(UNSTABLE);
    }
    match owner(view, slots)? {
        owner if owner.id == view.myself.id => {
            refuse("ERR this node is already the owner of the slot range")
        }
        owner => Ok(owner),
    }
}

fn add_import(cluster: &'static Cluster, slots: &SlotSet) -> CommandResult<TaskHandle> {
    let view = cluster.view()?;
    let ends = (source(&view, slots)?.id, view.myself.id);
    let tasks = &mut *cluster.resharding.tasks.lock();
    if let Some(task) = tasks.active() {
        let overlaps = |range: &std::ops::RangeInclusive<u16>| {
            task.operation == Operation::Import && range.clone().any(|it| task.slots.contains(&it))
        };
        if let Some(range) = slots.ranges().find(overlaps) {
            let (first, last) = range.into_inner();
            return refuse(format!(
                "ERR overlapping import exists for slot range: {first}-{last}"
            ));
        }
        if task.stage != Stage::Failed || !tasks.cancel(cluster, "new import requested") {
            return refuse("ERR another ASM task is already in progress");
        }
    }
    let task = Task::new(Id::random(), Operation::Import, slots.clone(), ends);
    Ok(tasks.add(cluster, task))
}

/// Begins an import that is tried until it succeeds or is cancelled, and gives its id.
pub(crate) fn import(cluster: &'static Cluster, slots: SlotSet) -> CommandResult<Id> {
    let task = add_import(cluster, &slots)?;
    let id = task.id;
    let job = move || task.end(import::run(cluster, &task, &slots, true));
    cluster.resharding.jobs.push(Box::new(job));
    Ok(id)
}

/// Has the thread carry out a task, and tells its outcome.
fn submit(
    task: CommandResult<TaskHandle>,
    promise: Promise,
    run: impl FnOnce(&TaskHandle) -> Ending + Send + 'static,
) {
    let task = match task {
        Ok(task) => task,
        Err(error) => return promise.keep(|_| Err(error)),
    };
    (task.cluster.resharding.jobs).push(Box::new(move || {
        let ending = run(&task);
        task.end(ending.clone());
        promise.keep(|reply| match ending {
            Ok(()) => {
                reply.ok();
                Ok(())
            }
            Err(setback) => refuse(format!("ERR {setback}")),
        });
    }));
}

/// Tries an import once.
pub(crate) fn take(cluster: &'static Cluster, slots: SlotSet, promise: Promise) {
    submit(add_import(cluster, &slots), promise, move |task| {
        import::run(cluster, task, &slots, false)
    });
}

fn add_export(cluster: &'static Cluster, id: Id, export: &Export) -> CommandResult<TaskHandle> {
    let view = cluster.view()?;
    if view.myself.has_moves() {
        return refuse(UNSTABLE);
    }
    let tasks = &mut *cluster.resharding.tasks.lock();
    // The target may have noticed the end of its last attempt first.
    if let Some(task) = tasks.active()
        && (task.id != id || !tasks.cancel(cluster, "new migration requested"))
    {
        return refuse("ERR Another ASM task is already in progress");
    }
    let ends = (view.myself.id, export.target);
    let task = Task::new(id, Operation::Export, export.slots.clone(), ends);
    Ok(tasks.add(cluster, task))
}

pub(crate) fn export(cluster: &'static Cluster, id: Id, export: Export, promise: Promise) {
    submit(add_export(cluster, id, &export), promise, move |task| {
        export::run(cluster, task, &export)
    });
}

/// Tells whether it has cancelled the task under way.
pub(crate) fn cancel(cluster: &'static Cluster, is_meant: impl Fn(&Task) -> bool) -> bool {
    let tasks = &mut *cluster.resharding.tasks.lock();
    tasks.active().is_some_and(is_meant) && tasks.cancel(cluster, "user request")
}

/// Fails unless the other end is a primary in service.
fn check_peer(view: &View, id: Id) -> Ending<&Node> {
    match view.members.get(&id) {
        Some(node) if node.primary.is_none() && !view.failed.contains(&id) => Ok(node),
        _ => Err(Setback::failure(format!(
            "Node {id} is not a primary in service"
        ))),
    }
}
