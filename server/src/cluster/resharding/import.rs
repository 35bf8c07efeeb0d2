//! The target's side of an atomic migration. It makes way for the slots, has their owner send them, and
//! answers that node's questions until they are its own.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};
use tessera_shard::{Spoilage, StagedKey};

use super::hold::Hold;
use super::link::{Link, plain_request};
use super::task::{Ending, Setback, Stage, TaskHandle};
use super::{Asked, ENDED, TICK, check_peer, owner, source};
use crate::client::Extent;
use crate::cluster::change::refuse;
use crate::cluster::{Change, Cluster, Id, SlotSet, View, moves};
use crate::config::persistence::Fsync;
use crate::host::process::clock_millis;
use crate::persistence::{self, Task};

/// The pause between attempts doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
/// Once the slots are here, how long the task waits for the source to say that it has let them go.
const FAREWELL: Duration = Duration::from_secs(1);

/// What a source asks besides CLUSTER INGEST.
pub(crate) enum Question {
    /// Of a large key's record. After the last, the key is staged.
    Piece { bytes: Vec<u8>, is_last: bool },
    /// Answered once the heirs have all that came before.
    Confirm,
    /// The snapshot has ended. Answered with whether this node's files have it yet.
    Store,
    /// As `Confirm`, and the copies then stay for as long as the source could commit the handoff.
    Seal,
}

/// How far the snapshot is on its way to the disk.
enum Storing {
    Saving(Receiver<io::Result<()>>),
    /// The journal's count of records after it.
    Syncing(u64),
    Done,
}

pub(super) fn run(
    cluster: &'static Cluster,
    task: &TaskHandle,
    slots: &SlotSet,
    may_retry: bool,
) -> Ending {
    let mut pause = PAUSES[0];
    loop {
        let setback = match attempt(cluster, task, slots) {
            Err(setback @ Setback::Failure(_)) if may_retry => setback,
            ending => return ending,
        };
        if task.edit(|task| !task.last_error.starts_with(&setback.to_string()))? {
            tracing::warn!("The import of slots {slots} has failed, and is tried again: {setback}");
        }
        task.edit(|task| task.suffer(&setback))?;
        let began = Instant::now();
        while began.elapsed() < pause {
            std::thread::sleep(TICK);
            task.check()?;
        }
        pause = PAUSES[1].min(2 * pause);
        task.edit(|task| task.retries += 1)?;
    }
}

fn attempt(cluster: &'static Cluster, task: &TaskHandle, slots: &SlotSet) -> Ending {
    let view = cluster.view()?;
    let source = source(&view, slots).map_err(|error| {
        Setback::Cancellation(format!(
            "a change of the topology: {}",
            Setback::from(error)
        ))
    })?;
    task.edit(|task| {
        (task.stage, task.source) = (Stage::Connecting, source.id);
        task.started_at = Some(clock_millis());
    })?;
    moves::check_service(cluster)?;
    let link = Link::open(cluster, check_peer(&view, source.id)?, "source")?;
    // It lets a client write to the slots, so none may guess it.
    let token = getrandom::u64().expect("the system gave random bytes at start-up") >> 1;
    moves::begin_import(cluster, slots, token)?;
    let (sender, questions) = crossbeam_channel::unbounded();
    *cluster.resharding.questions.lock() = Some((token, sender));
    let mut importer = Importer {
        cluster,
        task,
        slots,
        token,
        source: source.id,
        link,
        pieces: Vec::new(),
        storing: None,
        hold: None,
    };
    let ending = importer.run(view.myself.id, &questions);
    *cluster.resharding.questions.lock() = None;
    (questions.try_iter()).for_each(|(_, promise)| promise.keep(|_| Err(ENDED)));
    cluster.resharding.input_bytes.store(0, Relaxed);
    importer.end(ending)
}

struct Importer<'a> {
    cluster: &'static Cluster,
    task: &'a TaskHandle,
    slots: &'a SlotSet,
    token: u64,
    source: Id,
    /// Its one request is answered when the source's attempt has ended.
    link: Link,
    pieces: Vec<u8>,
    storing: Option<Storing>,
    /// Present from the seal on.
    hold: Option<Hold>,
}

impl Importer<'_> {
    /// Returns when the copies are sealed.
    fn run(&mut self, me: Id, questions: &Receiver<Asked>) -> Ending {
        let (source, slots, id, token) = (self.source, self.slots, self.task.id, self.token);
        let shards = self.cluster.order.shards();
        let line = format!("CLUSTER HANDOFF EXPORT {source} {slots} {id} {me} {token} {shards}");
        self.link.send(&plain_request(&line))?;
        self.task.enter(Stage::ReceivingSnapshot)?;
        while self.hold.is_none() {
            if self.link.has_news() {
                self.link.listen()?;
                return Err(Setback::failure("The source has ended too early"));
            }
            self.review()?;
            if let Ok((question, promise)) = questions.recv_timeout(TICK) {
                let answer = self.answer(question);
                promise.keep(|reply| match &answer {
                    Ok(word) => {
                        reply.status(word);
                        Ok(())
                    }
                    Err(setback) => refuse(format!("ERR {setback}")),
                });
                answer?;
            }
        }
        Ok(())
    }

    fn review(&self) -> Ending {
        self.task.check()?;
        moves::check_service(self.cluster)?;
        check_peer(&*self.cluster.view()?, self.source)?;
        Ok(moves::check_import(self.cluster, self.token)?)
    }

    fn answer(&mut self, question: Question) -> Ending<&'static str> {
        match question {
            Question::Piece { bytes, is_last } => self.add_piece(&bytes, is_last)?,
            Question::Confirm => self.await_heirs()?,
            Question::Store if self.is_stored()? => {}
            Question::Store => return Ok("LATER"),
            Question::Seal => {
                self.await_heirs()?;
                let hold = Hold::begin(self.cluster, self.slots, Extent::All);
                // A flush that was let in before the hold must not come after the check.
                self.cluster.order.await_publication();
                self.task.enter(Stage::Sealed)?;
                moves::seal_import(self.cluster, self.token)?;
                self.hold = Some(hold);
            }
        }
        Ok("OK")
    }

    fn await_heirs(&self) -> Ending {
        let is_over = || self.link.has_news() || self.review().is_err();
        Ok(moves::await_heirs(self.cluster, is_over)?)
    }

    fn add_piece(&mut self, bytes: &[u8], is_last: bool) -> Ending {
        let (cluster, len) = (self.cluster, self.pieces.len() + bytes.len());
        let settings = &cluster.config.get().keyspace;
        if len > StagedKey::MAX_BYTES {
            return Err(Setback::Cancellation("a key of over 4 GiB".into()));
        }
        self.pieces.extend_from_slice(bytes);
        cluster.resharding.input_bytes.store(len, Relaxed);
        cluster.resharding.peak_input_bytes.fetch_max(len, Relaxed);
        if is_last {
            let record = std::mem::take(&mut self.pieces);
            let staged = StagedKey::decode(record, settings, clock_millis(), fastrand::u64(..))?;
            (cluster.order).with_all_shards(|db| db.stage(self.token, staged))?;
            cluster.resharding.input_bytes.store(0, Relaxed);
        }
        Ok(())
    }

    /// The source's files have the keys now. So that a crash loses no more afterwards, this node's must.
    fn is_stored(&mut self) -> Ending<bool> {
        let (cluster, settings) = (self.cluster, &self.cluster.config.get().persistence);
        let is_synced = settings.appendonly && settings.appendfsync != Fsync::Never;
        self.task.enter(Stage::ReceivingStream)?;
        let storing = self.storing.get_or_insert_with(|| {
            if is_synced {
                let records = cluster.order.note(|| cluster.order.journal.records());
                return Storing::Syncing(records.recv().expect("every note runs"));
            } else if settings.appendonly || settings.save.points.is_empty() {
                return Storing::Done;
            }
            let (sender, outcome) = crossbeam_channel::bounded(1);
            let save = move |it| _ = sender.send(persistence::save(it, || {}));
            (cluster.persistence).plan(|agenda| agenda.add(Task::Save, save));
            Storing::Saving(outcome)
        });
        let is_stored = match storing {
            Storing::Syncing(records) => !is_synced || cluster.replication.has_synced(*records),
            Storing::Saving(outcome) => match outcome.try_recv() {
                Ok(Err(error)) => {
                    return Err(Setback::Failure(format!(
                        "The keys cannot be saved: {error}"
                    )));
                }
                Ok(Ok(())) => true,
                Err(error) => error != TryRecvError::Empty,
            },
            Storing::Done => true,
        };
        if is_stored {
            *storing = Storing::Done;
        }
        Ok(is_stored)
    }

    /// A replica of this node may have taken over meanwhile.
    fn has_arrived(&self, view: &View) -> bool {
        owner(view, self.slots).is_ok_and(|owner| owner.shard == view.myself.shard)
    }

    fn end(mut self, ending: Ending) -> Ending {
        let ending = ending.and_then(|()| self.await_handoff());
        match (moves::end_import(self.cluster, self.token), ending) {
            (_, Ok(())) => Ok(()),
            (Some(Spoilage::Flushed), _) => Err(Setback::Cancellation("flushall".into())),
            (None, Err(Setback::Failure(cause))) if !cause.contains("OOM command not allowed") => {
                Err(Setback::Failure(cause))
            }
            (None, Err(cancellation @ Setback::Cancellation(_))) => Err(cancellation),
            // Another attempt would only evict or refuse this node's own keys again.
            _ => Err(Setback::Cancellation("the target's maxmemory".into())),
        }
    }

    /// Returns only when the handoff has been made, or can no longer be.
    fn await_handoff(&mut self) -> Ending {
        let (cluster, hold) = (self.cluster, self.hold.take().expect("it is sealed"));
        let mut verdict = Ok(());
        while verdict.is_ok() && !cluster.await_view(TICK, |view| self.has_arrived(view)) {
            verdict = match self.link.has_news() {
                _ if hold.is_overdue() => {
                    Err(Setback::failure("The source has not handed off in time"))
                }
                true => self.link.listen(),
                false => (cluster.view().map_err(Setback::from))
                    .and_then(|view| check_peer(&view, self.source).map(drop)),
            };
        }
        if verdict.is_ok() {
            // The view is set just before its routes, while the shards are held.
            cluster.order.with_all_shards(|_| {});
        }
        drop(hold);
        let began = Instant::now();
        while verdict.is_ok() && self.link.answer().is_none() && began.elapsed() < FAREWELL {
            if self.link.listen().is_err() {
                break;
            }
        }
        while verdict.is_err()
            && !self.has_arrived(&*cluster.view()?)
            && cluster.change(Change::Renounce).is_err()
        {
            std::thread::sleep(PAUSES[0]);
        }
        verdict.or_else(|setback| match self.has_arrived(&*cluster.view()?) {
            true => Ok(()),
            false => Err(setback),
        })
    }
}
