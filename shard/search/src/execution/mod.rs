//! Runs a query on all partitions of an index, in rounds.
//!
//! A query is an `async` function that awaits **rounds**. A round is a task for some shards, each of which
//! runs it on its view. The caller has them do that, and then advances the function, on any thread.
//!
//! 1. In the **census**, each shard counts the query's terms and expands its patterns. Scores come from the
//!    sums, so they do not depend on where documents are.
//! 2. Each vector clause finds its documents.
//! 3. Each shard matches, scores and keeps its best, or its share of a pipeline.
//! 4. The shards that have the page's documents read them.
//!
//! `cluster` spreads the same functions over several nodes.

mod activity;
mod aggregate;
mod best;
mod budget;
mod census;
mod clause;
mod cluster;
mod explanation;
mod hybrid;
mod lookup;
mod matching;
mod nearest;
mod page;
mod profile;
mod reading;
mod retrieval;
mod scoring;
mod search;
mod spelling;
mod trace;

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};

use tessera_protocol::Reply;

pub use self::activity::Activity;
pub use self::aggregate::aggregate;
pub use self::budget::Budget;
use self::budget::Watch;
pub use self::census::tag_values;
use self::cluster::Mail;
pub use self::cluster::{Party, count_documents};
pub use self::hybrid::hybrid;
pub use self::lookup::documents;
pub use self::profile::profile;
pub use self::search::search;
pub use self::spelling::spellcheck;
use crate::Result;
use crate::content::{Keyspace, Millis};
use crate::dictionaries::Dictionaries;
use crate::index::{Epoch, Partition, Schema, View};
use crate::settings::SearchSettings;

/// A shard's share of a round is worth another thread from so many documents or postings on.
const HEAVY: usize = 20_000;

/// What a query is asked of, and how.
pub struct Asking {
    pub schema: Arc<Schema>,
    pub activity: Arc<Activity>,
    pub settings: SearchSettings,
    pub dictionaries: Dictionaries,
    /// No cursor is opened while the others hold more bytes.
    pub cursor_room: usize,
    pub is_resp3: bool,
    pub shards: usize,
    /// The shard that does what any could.
    pub home: usize,
    pub now: Millis,
    pub seed: u64,
    /// Gives microseconds.
    pub clock: fn() -> i64,
    pub party: Party,
}

pub type Answer = Box<dyn FnOnce(&mut Reply) -> Result + Send>;

/// The keys whose documents a view is to lack.
pub trait Hiding {
    /// In order.
    fn keys(&self) -> &[Vec<u8>];

    /// Whether there are more, for which every document must be tested.
    fn has_unlisted(&self) -> bool;

    fn is_unlisted(&self, key: &[u8]) -> bool;
}

pub trait Task: Send + Sync {
    fn run(
        &self,
        partition: &Partition,
        view: Epoch,
        keyspace: &dyn Keyspace,
        hidden: Option<&dyn Hiding>,
    );
}

pub struct Round {
    /// A bit for each, and never none.
    pub shards: u64,
    pub is_heavy: bool,
    pub task: Arc<dyn Task>,
}

pub enum Step {
    Round(Round),
    Done(Answer),
    /// A member's part has ended, with this for its coordinator.
    Posted(Vec<u8>),
}

/// A query under way. Its first round is for all shards.
pub struct Execution {
    future: Pin<Box<dyn Future<Output = Result<Answer>> + Send>>,
    rounds: Arc<Rounds>,
}

impl Execution {
    fn new<F>(asking: Asking, timeout_ms: u64, run: impl FnOnce(Arc<Rounds>) -> F) -> Self
    where
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        let rounds = Arc::new(Rounds {
            budget: Arc::new(Budget::new(asking.clock, timeout_ms)),
            asking,
            next: Mutex::default(),
            mail: Mutex::default(),
            hides_keys: AtomicBool::new(false),
        });
        Self {
            future: Box::pin(run(rounds.clone())),
            rounds,
        }
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.rounds.budget
    }

    /// Call it at first, and whenever all shards of the last round have run its task.
    pub fn advance(&mut self) -> Result<Step> {
        let step = match self.poll()? {
            Poll::Ready(answer) => self.rounds.is_sole().then(|| Step::Done(answer)),
            Poll::Pending => lock(&self.rounds.next).take().map(Step::Round),
        };
        let posts = || std::mem::take(&mut lock(&self.rounds.mail).posts);
        Ok(step.unwrap_or_else(|| Step::Posted(posts())))
    }

    fn poll(&mut self) -> Poll<Result<Answer>> {
        (self.future.as_mut()).poll(&mut std::task::Context::from_waker(Waker::noop()))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

/// Some shards, and about how many documents or postings they will read in all.
#[derive(Clone, Copy, Default)]
struct Workload {
    shards: u64,
    size: usize,
}

impl Workload {
    /// A shard that has nothing to read is left out.
    fn of(sizes: impl IntoIterator<Item = (usize, usize)>) -> Self {
        sizes
            .into_iter()
            .fold(Self::default(), |sum, (shard, size)| Self {
                shards: sum.shards | u64::from(size > 0) << shard,
                size: sum.size.saturating_add(size),
            })
    }
}

/// A query's way to its shards.
struct Rounds {
    asking: Asking,
    budget: Arc<Budget>,
    next: Mutex<Option<Round>>,
    mail: Mutex<Mail>,
    /// Some view lacks documents that a graph shows it.
    hides_keys: AtomicBool,
}

struct Asked<T, F> {
    task: F,
    budget: Arc<Budget>,
    results: Mutex<Vec<(usize, Result<T>)>>,
}

impl<T: Send, F: Fn(&View, &Watch) -> Result<T> + Send + Sync> Task for Asked<T, F> {
    fn run(
        &self,
        partition: &Partition,
        view: Epoch,
        keyspace: &dyn Keyspace,
        hidden: Option<&dyn Hiding>,
    ) {
        let mut view = View::new(partition, view, keyspace);
        if let Some(hidden) = hidden.filter(|it| it.has_unlisted() || !it.keys().is_empty()) {
            view.hidden.extend(view.find_all(hidden.keys()));
            if hidden.has_unlisted() {
                let (documents, all) = (view.documents, view.documents.present.to_vec());
                let unlisted = all
                    .iter()
                    .filter(|id| hidden.is_unlisted(documents.key(**id)));
                view.hidden.extend(unlisted);
            }
            view.hidden.sort_unstable();
            view.hidden.dedup();
        }
        let result = (self.task)(&view, &self.budget.watch());
        lock(&self.results).push((view.shard, result));
    }
}

impl Rounds {
    fn all(&self) -> Workload {
        Workload::of((0..self.asking.shards).map(|shard| (shard, 1)))
    }

    fn at_home(&self) -> Workload {
        Workload::of([(self.asking.home, 1)])
    }

    /// Gives each shard's number and result, in order.
    async fn ask<T: Send + 'static>(
        &self,
        workload: Workload,
        task: impl Fn(&View, &Watch) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<(usize, T)>> {
        let count = workload.shards.count_ones() as usize;
        if count == 0 {
            return Ok(Vec::new());
        }
        let asked = Arc::new(Asked {
            task,
            budget: self.budget.clone(),
            results: Mutex::new(Vec::with_capacity(count)),
        });
        *lock(&self.next) = Some(Round {
            shards: workload.shards,
            is_heavy: workload.size / count > HEAVY,
            task: asked.clone(),
        });
        let mut results = std::future::poll_fn(|_| match lock(&asked.results) {
            mut results if results.len() == count => Poll::Ready(std::mem::take(&mut *results)),
            _ => Poll::Pending,
        })
        .await;
        results.sort_unstable_by_key(|(shard, _)| *shard);
        (results
            .into_iter()
            .map(|(shard, result)| Ok((shard, result?))))
        .collect()
    }
}
