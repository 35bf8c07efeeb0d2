//! A command that reads an index in rounds, while the shards go on with later commands.
//!
//! Each shard opens a view when it comes to the command's place, and has its share of the first round
//! there. The shard that ends a round advances the command, and summons the shards of the next. Where all
//! shards are held, the rounds simply follow one another.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use tessera_protocol::Reply;
use tessera_search::execution::{Answer, Asking, Budget, Execution, Party, Step, Task};
use tessera_search::index::Epoch;
use tessera_search::words::Code;

use super::IndexId;
use super::cluster::Member;
use crate::{Args, CommandError, CommandResult, Context, Db, Shard, ShardSet};

/// No further cursor opens while the open ones hold more, or more than an eighth of `maxmemory`.
const MAX_CURSOR_BYTES: usize = 4 << 30;

/// Who waits for an inquiry's reply.
#[derive(Clone, Copy, Default)]
pub struct Asker {
    pub core: usize,
    /// A batch of that core's, and the inquiry's number in it.
    pub batch: usize,
    pub number: usize,
}

/// Asks for `Inquiry::visit` on some shards. With none, the inquiry has ended.
pub struct Summons {
    pub inquiry: Arc<Inquiry>,
    pub shards: ShardSet,
    /// It is worth waking their threads.
    pub is_heavy: bool,
}

pub struct Inquiry {
    asker: Asker,
    all: ShardSet,
    ticks: AtomicU64,
    has_ended: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The shards that have come to its place, and their views.
    arrived: ShardSet,
    epochs: Vec<Epoch>,
    /// The shards that have yet to do their share of the round.
    pending: ShardSet,
    running: Option<Running>,
    /// An error stands here from when it happens. The inquiry ends with that round.
    outcome: Option<CommandResult<Answer>>,
}

pub(super) struct Running {
    index: IndexId,
    execution: Execution,
    task: Arc<dyn Task>,
    /// Present if the query is another node's, or for more nodes than this.
    member: Option<Box<Member>>,
}

impl Running {
    pub(super) fn new(
        index: IndexId,
        mut execution: Execution,
        member: Option<Box<Member>>,
    ) -> CommandResult<Self> {
        let Step::Round(round) = execution.advance()? else {
            unreachable!("the first round is for all shards");
        };
        Ok(Self {
            index,
            execution,
            task: round.task,
            member,
        })
    }
}

/// Reads a request, from the word after the index's name.
pub(crate) type Prepare = fn(Asking, &[&[u8]]) -> tessera_search::Result<Execution>;

/// The handler of a command that has `Rules::INQUIRES`.
pub(crate) fn inquire(
    db: &mut Db,
    args: Args,
    reply: &mut Reply,
    prepare: Prepare,
) -> CommandResult {
    let is_resp3 = reply.is_resp3();
    inquire_with(db, reply, |db, home| {
        let words = Vec::from_iter(args);
        let id = db.find_index(words[0])?;
        let execution = prepare(asking(db, id, is_resp3, home), &words[1..])?;
        db.require_all_slots()?;
        Running::new(id, execution, None)
    })
}

/// Only the first shard that comes to the command calls `begin`, with the asker's core.
pub(super) fn inquire_with(
    db: &mut Db,
    reply: &mut Reply,
    begin: impl FnOnce(&mut Db, usize) -> CommandResult<Running>,
) -> CommandResult {
    let shared = db.context.inquiry.take();
    let inquiry = (shared.clone()).unwrap_or_else(|| Inquiry::new(Asker::default(), db.total));
    let mut state = inquiry.lock();
    if state.running.is_none() && state.outcome.is_none() {
        match begin(db, inquiry.asker.core) {
            Ok(running) => (state.running, state.epochs) = (Some(running), vec![0; db.total]),
            Err(error) => state.outcome = Some(Err(error)),
        }
    }
    let index = state.running.as_ref().map(|running| running.index);
    drop(state);
    let summonses = db.context.summonses.len();
    for shard in db.shards.iter_mut() {
        inquiry.arrive(shard, db.context, index);
    }
    if shared.is_some() {
        (db.shards.iter_mut()).for_each(|shard| inquiry.visit(shard, db.context));
        return Ok(());
    }
    inquiry.run_to_end(db);
    db.context.summonses.truncate(summonses);
    inquiry.reply(reply)
}

pub(super) fn asking(db: &mut Db, id: IndexId, is_resp3: bool, home: usize) -> Asking {
    let seed = db.rng().u64(..);
    let index = db.index(id);
    Asking {
        schema: index.schema().clone(),
        activity: index.activity.clone(),
        settings: db.settings().search.clone(),
        dictionaries: db.indexes().dictionaries.clone(),
        cursor_room: match db.settings().maxmemory {
            0 => MAX_CURSOR_BYTES,
            limit => (limit / 8).min(MAX_CURSOR_BYTES),
        },
        is_resp3,
        shards: db.total,
        home,
        now: db.now(),
        seed,
        clock: db.context.clock.unwrap_or(|| 0),
        party: Party::Sole,
    }
}

impl Inquiry {
    pub fn new(asker: Asker, shards: usize) -> Arc<Self> {
        let all = ShardSet::first_n(shards);
        Arc::new(Self {
            asker,
            all,
            ticks: AtomicU64::new(0),
            has_ended: AtomicBool::new(false),
            state: Mutex::new(State {
                pending: all,
                ..State::default()
            }),
        })
    }

    pub fn asker(&self) -> Asker {
        self.asker
    }

    /// The time that the shards have spent on it, in the caller's unit.
    pub fn ticks(&self) -> u64 {
        self.ticks.load(Relaxed)
    }

    pub fn add_ticks(&self, ticks: u64) {
        self.ticks.fetch_add(ticks, Relaxed);
    }

    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Acquire)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    /// Each shard calls this before the handler, if the command may not run.
    pub fn refuse(&self, error: CommandError) {
        self.lock().outcome = Some(Err(error));
    }

    fn arrive(self: &Arc<Self>, shard: &mut Shard, context: &Context, index: Option<IndexId>) {
        let (number, (indexes, keys)) = (shard.number, shard.indexes_and_keys(context.now));
        let epoch = index.map(|id| indexes.edit(id, |index| index.open_view(keys, self.clone())));
        let mut state = self.lock();
        state.arrived |= ShardSet::only(number);
        epoch.inspect(|epoch| state.epochs[number] = *epoch);
        if let Some(running) = &mut state.running
            && let Some(member) = &mut running.member
        {
            match member.arrive(shard, (running.index, context.now)) {
                Ok(false) => {}
                Ok(true) => running.execution.expect_hidden_keys(),
                Err(error) => state.outcome = Some(Err(error)),
            }
        }
    }

    /// Does a shard's share of the current round, if it has one, and of those that need no other shard.
    pub fn visit(self: &Arc<Self>, shard: &mut Shard, context: &mut Context) {
        let (own, mut state) = (ShardSet::only(shard.number), self.lock());
        while state.pending.contains(own) {
            if let (Some(running), None) = (&state.running, &state.outcome) {
                let (id, task, epoch) = (
                    running.index,
                    running.task.clone(),
                    state.epochs[shard.number],
                );
                let budget = running.execution.budget().clone();
                let hidden = running.member.as_ref().map(|it| it.hidden(shard.number));
                drop(state);
                let is_built = wait_for_backfill(shard, context, id, &budget);
                match is_built {
                    Ok(true) => task.run(
                        &shard.observers.indexes.all[id].partition,
                        epoch,
                        &shard.tables,
                        hidden.as_deref().map(|it| it as _),
                    ),
                    Ok(false) => return self.summon(context, own, false),
                    Err(_) => {}
                }
                state = self.lock();
                _ = is_built.map_err(|error| state.outcome = Some(Err(error)));
            }
            state.pending = ShardSet(state.pending.0 & !own.0);
            if !state.pending.is_empty() {
                return;
            }
            let is_heavy = self.advance(&mut state);
            if state.pending != own {
                return self.summon(context, state.pending, is_heavy);
            }
        }
    }

    /// Begins the next round and tells whether it is heavy, or ends.
    fn advance(&self, state: &mut State) -> bool {
        if let (Some(running), None) = (&mut state.running, &state.outcome) {
            match running.execution.advance() {
                Ok(Step::Round(round)) => {
                    (state.pending, running.task) = (ShardSet(round.shards), round.task);
                    return round.is_heavy;
                }
                Ok(Step::Done(answer)) => state.outcome = Some(Ok(answer)),
                Ok(Step::Posted(posts)) => {
                    state.outcome = running.member.take().map(|it| Ok(it.answer(posts)))
                }
                Err(error) => state.outcome = Some(Err(error.into())),
            }
        }
        self.end(state);
        false
    }

    fn end(&self, state: &mut State) {
        (state.pending, state.running) = Default::default();
        self.has_ended.store(true, Release);
    }

    fn summon(self: &Arc<Self>, context: &mut Context, shards: ShardSet, is_heavy: bool) {
        context.summonses.push(Summons {
            inquiry: self.clone(),
            shards,
            is_heavy,
        });
    }

    /// Call it when every shard is past its place. Tells whether this has ended it, because some did not
    /// stop there.
    pub fn abandon_if_skipped(&self) -> bool {
        let mut state = self.lock();
        let is_skipped = state.arrived != self.all && !self.has_ended();
        if is_skipped {
            self.end(&mut state);
        }
        is_skipped
    }

    /// All shards are held, and past its place.
    fn run_to_end(self: &Arc<Self>, db: &mut Db) {
        if self.has_ended() {
            return;
        }
        let (summonses, _) = (db.context.summonses.len(), self.abandon_if_skipped());
        while !self.has_ended() {
            (db.shards.iter_mut()).for_each(|shard| self.visit(shard, db.context));
            db.context.summonses.truncate(summonses);
        }
        self.summon(db.context, ShardSet::EMPTY, false);
    }

    /// Call it once, when it has ended. One that was abandoned has no reply.
    pub fn reply(&self, reply: &mut Reply) -> CommandResult {
        let outcome = self.lock().outcome.take();
        outcome.map_or(Ok(()), |answer| Ok(answer?(reply)?))
    }
}

/// Takes a step of the index's backfill, if it has one, and tells whether that is complete.
fn wait_for_backfill(
    shard: &mut Shard,
    context: &Context,
    id: IndexId,
    budget: &Budget,
) -> CommandResult<bool> {
    let (indexes, keys) = shard.indexes_and_keys(context.now);
    if !indexes.all[id].is_building() {
        return Ok(true);
    } else if context.is_out_of_memory {
        let text = "The index is incomplete, since there is no memory left for the existing keys";
        return Err(Code::OutOfMemory.error(text).into());
    } else if budget.is_spent() {
        let text = "Timeout limit was reached while existing keys were being indexed; see FT.INFO";
        return Err(Code::Timeout.error(text).into());
    }
    let _watch = budget.watch();
    indexes.edit(id, |index| index.build(keys));
    Ok(!indexes.all[id].is_building())
}

impl Db<'_> {
    /// Runs an index's inquiries to their ends, before a change that their views could not hide.
    pub(super) fn finish_inquiries(&mut self, id: IndexId) {
        let views = (self.shards.iter()).flat_map(|shard| &shard.observers.indexes.all[id].views);
        for inquiry in Vec::from_iter(views.map(|(_, inquiry)| inquiry.clone())) {
            inquiry.run_to_end(self);
        }
        for shard in self.shards.iter_mut() {
            (shard.observers.indexes).edit(id, |index| index.close_views());
        }
    }
}
