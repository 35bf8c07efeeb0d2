//! The view of the keyspace that commands are written against.
//!
//! A `Db` covers the shards that are held for a command: one, or several at a rendezvous. A handler
//! names keys and never learns which.

mod allowance;
mod databases;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) use allowance::{Allowance, MAX_ALLOCATION};
use fastrand::Rng;
use tessera_protocol::{Reply, Shared, Span};
pub(crate) use write::{Expiry, Write};

use crate::table::{Entry, Location};
use crate::topology::shard_of;
use crate::value::{Stored, Str, ValueType};
use crate::waiters::WaitRequest;
use crate::{
    Args, Cause, ClientId, Command, CommandResult, Effects, Event, Expiring, Garbage, Handler,
    Inquiry, Millis, Pushes, Reach, Settings, Shard, ShardSet, Summons,
};

/// What comes into a shard from outside while it runs commands, and what goes out besides replies.
#[derive(Default)]
pub struct Context {
    /// The batch's time.
    pub now: Millis,
    /// The time at which the batch was published, which `now` passes if the batch has waited.
    pub published: Option<Millis>,
    /// How many bytes `maxmemory` still leaves after evicting all that may be; `None` for no limit.
    pub headroom: Option<usize>,
    /// The batch's turn in the journal, while there is an append-only file.
    pub ticket: Option<u64>,
    /// A call of the running script may have made, or seen, a change that is not stored.
    pub script_shows_unstored: bool,
    /// A large request of the batch, whose buffer a key may keep in place of a copy.
    pub large_request: Option<Shared>,
    pub pushes: Pushes,
    /// What a gathering command has found, if not all shards are held.
    pub partial: Option<crate::Partial>,
    /// What the shards share of the running command, if it is an inquiry that does not hold them all.
    pub inquiry: Option<Arc<Inquiry>>,
    pub summonses: Vec<Summons>,
    /// Gives microseconds, for the timeouts of inquiries. Without it there are none.
    pub clock: Option<fn() -> i64>,
    /// As of the last tick. Indexes then take in no existing keys.
    pub is_out_of_memory: bool,
    /// The running part's place in the serial order, and how many of its writes indexes have seen.
    pub(crate) indexing_order: (u64, u32),
    pub findings: Vec<crate::Findings>,
    pub garbage: Vec<Garbage>,
    pub partner_notes: Vec<crate::PartnerNote>,
    /// FLUSHALL has run on the first shard.
    pub is_emptied: bool,
    pub effects: Effects,
    pub expiring: Expiring,
    /// The running handler has changed something. It is reset only while effects are on.
    pub(crate) is_changed: bool,
    /// The running handler has recorded its own effects.
    pub(crate) is_rewritten: bool,
    /// As in the running command's `Caller`.
    pub(crate) no_touch: bool,
    /// The client whose command is running.
    pub(crate) writer: Option<ClientId>,
    /// The fields that the change under way concerns, if they are announced.
    pub(crate) subkeys: Vec<Box<[u8]>>,
    /// Changed keys that have waiters, with the first change of each.
    pub(crate) ready: VecDeque<(u16, Box<[u8]>, Cause)>,
    pub(crate) request: Option<WaitRequest>,
}

impl Context {
    /// The time with which the running command stamps the keys that it uses, if it does.
    #[inline]
    pub(crate) fn time_of_use(&self) -> Option<Millis> {
        (!self.no_touch).then_some(self.now)
    }
}

/// Who a command runs for.
#[derive(Clone, Copy, Default)]
pub struct Caller {
    pub client: ClientId,
    pub database: u16,
    /// False inside a transaction or script.
    pub can_block: bool,
    pub is_script: bool,
    /// It caches the keys that this command reads.
    pub is_tracking: bool,
    /// Its lookups do not count as uses of the keys.
    pub no_touch: bool,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Replied,
    Failed,
    /// It wrote nothing; its reply will come as a `Wakeup`.
    Blocked {
        deadline: Option<Millis>,
    },
}

pub struct Db<'a> {
    /// In ascending order, and never empty.
    pub(crate) shards: &'a mut [Box<Shard>],
    pub(crate) held: ShardSet,
    /// How many shards the server has.
    pub(crate) total: usize,
    pub(crate) context: &'a mut Context,
    pub(crate) caller: Caller,
}

impl<'a> Db<'a> {
    /// A view of some of the server's shards, given in ascending order.
    pub fn new(shards: &'a mut [Box<Shard>], context: &'a mut Context) -> Self {
        let total = shards[0].total;
        let held = ShardSet(shards.iter().map(|shard| 1 << shard.number).sum());
        let caller = Caller::default();
        Self {
            shards,
            held,
            total,
            context,
            caller,
        }
    }

    pub fn shards(&mut self) -> &mut [Box<Shard>] {
        self.shards
    }

    #[inline]
    pub fn context(&mut self) -> &mut Context {
        self.context
    }

    pub fn caller(&self) -> Caller {
        self.caller
    }

    #[inline]
    pub fn holds_all(&self) -> bool {
        self.shards.len() == self.total
    }

    /// Field by field, since one wide load of what was just stored in pieces would stall.
    #[inline(always)]
    pub fn set_caller(&mut self, caller: Caller) {
        let Caller {
            client,
            database,
            can_block,
            is_script,
            is_tracking,
            no_touch,
        } = caller;
        let own = &mut self.caller;
        (own.client, own.database, own.can_block) = (client, database, can_block);
        (own.is_script, own.is_tracking, own.no_touch) = (is_script, is_tracking, no_touch);
        (self.context.writer, self.context.no_touch) = (Some(client), no_touch);
    }

    /// The held shard that owns the key.
    #[inline]
    fn shard(&self, key: &[u8]) -> &Shard {
        &self.shards[self.position(key)]
    }

    /// Loads keys that are about to be looked up in this order. The shards take each stage in turn, so
    /// that their loads overlap.
    pub fn prefetch(&mut self, database: u16, keys: &[&[u8]]) {
        let mut placed = Vec::from_iter(keys.iter().map(|key| (shard_of(key, self.total), *key)));
        placed.retain(|(shard, _)| self.held.contains(ShardSet::only(*shard)));
        placed.sort_by_key(|(shard, _)| *shard);
        let keys = Vec::from_iter(placed.iter().map(|(_, key)| *key));
        for stage in 0..3 {
            let mut rest = &keys[..];
            for group in placed.chunk_by(|one, next| one.0 == next.0) {
                let own = rest.split_off(..group.len()).filter(|_| stage == 0);
                self.shards[self.held.rank(group[0].0)].prefetch(database, own.unwrap_or_default());
            }
        }
    }

    /// Whether the shards that a command needs are among those held.
    #[inline]
    pub fn covers<H: Copy>(&self, command: &Command<H>, args: Args) -> bool {
        if self.holds_all() {
            return true;
        }
        let mut shards = ShardSet::EMPTY;
        let add = |index, _| {
            shards |= ShardSet::only(shard_of(args.get(index).unwrap_or_default(), self.total))
        };
        match command.reach {
            Reach::All | Reach::Gather(_) => false,
            Reach::Named(shards) => self.held.contains(shards(args, self.total)),
            Reach::AllIf(test) if test(args) => false,
            _ if args.is_empty() => true,
            _ => command.find_keys(args, add).is_some() && self.held.contains(shards),
        }
    }

    /// Runs one command. `command` describes it and `handler` does it.
    #[inline(always)]
    pub fn call<H: Copy>(
        &mut self,
        command: &Command<H>,
        handler: Handler,
        caller: Caller,
        args: Args,
        reply: &mut Reply,
    ) -> Outcome {
        self.set_caller(caller);
        let start = reply.bytes.len();
        let result = self.run((command.name, command.words), handler, args, reply);
        if caller.is_tracking {
            self.track_keys(command, args.parts());
        }
        if let Err(error) = result {
            error.write(command.name, reply, start);
            return Outcome::Failed;
        }
        if self.context.request.is_none() {
            return Outcome::Replied;
        }
        self.block(command, handler, args.parts(), reply)
    }

    #[cold]
    fn track_keys<H: Copy>(&mut self, command: &Command<H>, (bytes, spans): (&[u8], &[Span])) {
        let args = Args::new(bytes, spans);
        command.find_keys(args, |index, _| {
            self.track(args.get(index).unwrap_or_default())
        });
    }

    #[cold]
    fn block<H: Copy>(
        &mut self,
        command: &Command<H>,
        handler: Handler,
        (bytes, spans): (&[u8], &[Span]),
        reply: &Reply,
    ) -> Outcome {
        let args = Args::new(bytes, spans);
        let request = self
            .context
            .request
            .take()
            .expect("the handler asked to wait");
        let (deadline, mut shards) = (request.deadline, ShardSet::EMPTY);
        command.find_keys(args, |index, _| {
            shards |= ShardSet::only(shard_of(args.get(index).unwrap_or_default(), self.total));
        });
        self.enqueue(
            (command.name, handler),
            args,
            reply.protocol,
            request,
            shards,
        );
        Outcome::Blocked { deadline }
    }

    #[inline]
    pub fn now(&self) -> Millis {
        self.context.now
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.shards[0].settings
    }

    /// A random generator for one command.
    pub(crate) fn rng(&mut self) -> Rng {
        self.shards[0].rng.fork()
    }

    /// Refuses, before it is made, an allocation whose size the client chose and that cannot fit.
    pub(crate) fn check_allocation(&self, bytes: usize) -> CommandResult {
        self.allowance().take(bytes)
    }

    #[inline]
    fn position(&self, key: &[u8]) -> usize {
        if self.shards.len() == 1 && !cfg!(debug_assertions) {
            return 0;
        }
        self.position_of(shard_of(key, self.total))
    }

    #[inline]
    pub(crate) fn position_of(&self, number: usize) -> usize {
        assert!(
            self.held.contains(ShardSet::only(number)),
            "a command declares its keys"
        );
        self.held.rank(number)
    }

    #[inline]
    pub(crate) fn home(&mut self, key: &[u8]) -> (&mut Shard, &mut Context) {
        let position = self.position(key);
        (&mut self.shards[position], self.context)
    }

    /// Looks a key up for a reading command, counting the hit or miss.
    #[inline(always)]
    fn find_counted(&mut self, key: &[u8], time: Option<Millis>) -> Option<(&mut Shard, Location)> {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        let Ok(location) = shard.find_to_use(context, database, key, time) else {
            shard.stats.keyspace_misses += 1;
            shard.announce(context, database, key, Event::KEY_MISS);
            return None;
        };
        shard.stats.keyspace_hits += 1;
        Some((shard, location))
    }

    /// Reads a key of any type. It counts as a hit or miss, and as a use.
    #[inline]
    pub(crate) fn entry(&mut self, key: &[u8]) -> Option<Entry<'_>> {
        let (database, time) = (self.caller.database, self.context.time_of_use());
        let (shard, location) = self.find_counted(key, time)?;
        Some(shard.tables[database].entry(location))
    }

    /// Reads facts about a key. It counts as a hit or miss, but not as a use.
    pub(crate) fn inspect(&mut self, key: &[u8]) -> Option<Entry<'_>> {
        let database = self.caller.database;
        let (shard, location) = self.find_counted(key, None)?;
        Some(shard.table(database).entry(location))
    }

    /// Reads a key to decide about a write. It counts as neither a hit, a miss nor a use.
    #[inline]
    pub(crate) fn probe(&mut self, key: &[u8]) -> Option<Entry<'_>> {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        let location = shard.find(context, database, key).ok()?;
        Some(shard.table(database).entry(location))
    }

    /// Counts a use of a key whose `probe` has led to no write. Eviction must spare a key that
    /// refuses writes, such as a lock.
    pub(crate) fn note_use(&mut self, key: &[u8]) {
        let (database, time) = (self.caller.database, self.context.time_of_use());
        let (shard, context) = self.home(key);
        _ = shard.find_to_use(context, database, key, time);
    }

    /// Reads again a key that this command has looked up, so that several can be borrowed at once.
    pub(crate) fn peek(&self, key: &[u8]) -> Option<Entry<'_>> {
        (self.shard(key).tables.entry(self.caller.database, key))
            .filter(|entry| !entry.is_expired(self.horizon()))
    }

    /// Reads a key of the given type, as `entry` does.
    #[inline(always)]
    pub(crate) fn read<T: ValueType>(
        &mut self,
        key: &[u8],
    ) -> CommandResult<Option<Stored<'_, T>>> {
        self.entry(key).map(Entry::typed).transpose()
    }

    #[inline(always)]
    pub(crate) fn string(&mut self, key: &[u8]) -> CommandResult<Option<&[u8]>> {
        Ok(self.read::<Str>(key)?.map(Stored::bytes))
    }

    /// Replies with a string that this command has looked up, and that the reply would share.
    #[inline(never)]
    pub(crate) fn share(&mut self, key: &[u8], reply: &mut Reply) {
        let database = self.caller.database;
        let table = self.home(key).0.table(database);
        let shared = (table.find(table.hash(key), key)).and_then(|location| table.share(location));
        reply.shared_bulk(shared.expect("it is a large string"));
    }

    /// Reads several keys of the given type at once.
    pub(crate) fn read_all<'k, T: ValueType>(
        &mut self,
        keys: impl Iterator<Item = &'k [u8]> + Clone,
    ) -> CommandResult<Vec<Option<Stored<'_, T>>>> {
        for key in keys.clone() {
            self.read::<T>(key)?;
        }
        keys.map(|key| self.peek(key).map(Entry::typed).transpose())
            .collect()
    }
}
