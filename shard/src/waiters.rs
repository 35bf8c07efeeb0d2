//! Blocked commands.
//!
//! A command that cannot be answered yet is kept under each key that it waits for. When such a key
//! changes, its waiters are run again, in arrival order, after the command or transaction that
//! changed it. A waiter runs only while all its shards are held.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use tessera_protocol::{Protocol, Reply, parse_double, parse_integer};

use crate::key_map::KeyMap;
use crate::kinds::Kind;
use crate::observers::{Change, ChangeContext, DatabaseChange, Observer};
use crate::{
    Args, Caller, ClientId, CommandError, CommandResult, Context, Db, Handler, Millis, OwnedArgs,
    Push, Settings, ShardSet, Stage,
};

/// What a handler asks for when it cannot answer yet.
pub(crate) struct Wait<'a> {
    pub(crate) keys: Args<'a>,
    /// The command runs again when one of the keys changes and holds this type.
    pub(crate) kind: Kind,
    /// It also runs again when one of them is deleted or gets another type.
    pub(crate) also_on_loss: bool,
    pub(crate) deadline: Option<Millis>,
    /// The arguments to run it with, if they differ from the original ones.
    pub(crate) retry_with: Option<OwnedArgs>,
}

impl<'a> Wait<'a> {
    pub(crate) fn new(keys: Args<'a>, kind: Kind, deadline: Option<Millis>) -> Self {
        let (also_on_loss, retry_with) = (false, None);
        Self {
            keys,
            kind,
            also_on_loss,
            deadline,
            retry_with,
        }
    }
}

/// A `Wait` on its way from the handler to `Db::call`.
pub(crate) struct WaitRequest {
    keys: OwnedArgs,
    kind: Kind,
    also_on_loss: bool,
    pub(crate) deadline: Option<Millis>,
    retry_with: Option<OwnedArgs>,
}

struct Waiter {
    /// Its place in the arrival order of each of its keys.
    arrival: u64,
    caller: Caller,
    protocol: Protocol,
    name: &'static str,
    handler: Handler,
    args: OwnedArgs,
    request: WaitRequest,
    shards: ShardSet,
}

#[derive(Default)]
struct WaitQueue {
    waiters: BTreeMap<u64, Arc<Waiter>>,
    /// How many of them care about the key's loss.
    on_loss: usize,
    is_ready: bool,
}

#[derive(Default)]
pub(crate) struct Waiters {
    queues: KeyMap<WaitQueue>,
    /// Each waiter is listed on the shard of its first key.
    by_client: HashMap<ClientId, Arc<Waiter>>,
    next_arrival: u64,
}

impl Waiters {
    pub(crate) fn key_count(&self) -> usize {
        self.queues.len()
    }

    pub(crate) fn on_loss_count(&self) -> usize {
        self.queues
            .values()
            .filter(|queue| queue.on_loss > 0)
            .count()
    }

    /// The clients that are listed here, each with the keys that it waits for.
    pub(crate) fn waits(&self) -> impl Iterator<Item = (ClientId, Args<'_>)> {
        (self.by_client.iter()).map(|(client, waiter)| (*client, waiter.request.keys.args()))
    }

    fn mark_ready(&mut self, context: &mut Context, database: u16, key: &[u8]) {
        if let Some(queue) = self.queues.get_mut(database, key)
            && !std::mem::replace(&mut queue.is_ready, true)
        {
            context
                .ready
                .push_back((database, key.into(), context.pushes.cause));
        }
    }
}

impl Observer for Waiters {
    #[inline(always)]
    fn is_idle(&self, _: &Settings) -> bool {
        self.queues.len() == 0
    }

    /// A stream that has aged may have an entry for a blocked reader to claim.
    #[inline(always)]
    fn key_changed(
        &mut self,
        scope: &mut ChangeContext,
        database: u16,
        key: &[u8],
        change: Change,
    ) {
        if self.queues.len() > 0 && (change.is_seen_by_clients() || change == Change::Aged) {
            self.mark_ready(scope.context, database, key);
        }
    }

    fn databases_changed(&mut self, scope: &mut ChangeContext, change: DatabaseChange) {
        for (database, key) in scope.concerned(change, |database| self.queues.keys(database)) {
            self.mark_ready(scope.context, database, &key);
        }
    }
}

/// What a blocked client is told.
pub enum Wakeup {
    /// Its command has run, with this reply.
    Served(Vec<u8>),
    /// One of its keys went while not all its shards were held: sequence `Db::retry_wait` on them.
    Retry,
}

impl Db<'_> {
    /// Reads a blocking command's timeout in seconds, and gives its deadline; 0 means none.
    pub(crate) fn timeout_deadline(&self, text: &[u8]) -> CommandResult<Option<Millis>> {
        let seconds = parse_double(text).ok_or(CommandError::Message(
            "ERR timeout is not a float or out of range",
        ))?;
        self.deadline_after((seconds * 1000.0).ceil() as Millis)
    }

    /// The same for a timeout in whole milliseconds.
    pub fn millis_deadline(&self, text: &[u8]) -> CommandResult<Option<Millis>> {
        self.deadline_after(parse_integer(text).ok_or(CommandError::Message(
            "ERR timeout is not an integer or out of range",
        ))?)
    }

    fn deadline_after(&self, millis: Millis) -> CommandResult<Option<Millis>> {
        match millis {
            ..0 => Err(CommandError::Message("ERR timeout is negative")),
            0 => Ok(None),
            _ => (self.now().checked_add(millis).map(Some))
                .ok_or(CommandError::Message("ERR timeout is out of range")),
        }
    }

    /// Blocks the caller, unless it is in a transaction or script. If this returns true the handler
    /// writes no reply.
    pub(crate) fn wait(&mut self, wait: Wait) -> bool {
        let Wait {
            keys,
            kind,
            also_on_loss,
            deadline,
            retry_with,
        } = wait;
        if self.caller.can_block {
            let keys = keys.collect();
            self.context.request = Some(WaitRequest {
                keys,
                kind,
                also_on_loss,
                deadline,
                retry_with,
            });
        }
        self.caller.can_block
    }

    /// Has the key's waiters run again after this command, for a change that WATCH does not see.
    pub(crate) fn wake_waiters(&mut self, key: &[u8]) {
        let database = self.caller.database;
        let (shard, context) = self.home(key);
        shard.observers.waiters.mark_ready(context, database, key);
    }

    /// Keeps a command that has asked to wait. `shards` are those of all its keys.
    pub(crate) fn enqueue(
        &mut self,
        (name, handler): (&'static str, Handler),
        args: Args,
        protocol: Protocol,
        mut request: WaitRequest,
        shards: ShardSet,
    ) {
        let tickets = self
            .shards
            .iter()
            .map(|shard| shard.observers.waiters.next_arrival);
        let (arrival, caller) = (tickets.max().unwrap_or(0), self.caller);
        let args = request.retry_with.take().unwrap_or_else(|| args.collect());
        let waiter = Arc::new(Waiter {
            arrival,
            caller,
            protocol,
            name,
            handler,
            args,
            request,
            shards,
        });
        self.listing(&waiter).insert(caller.client, waiter.clone());
        for key in waiter.request.keys.args() {
            let waiters = &mut self.home(key).0.observers.waiters;
            waiters.next_arrival = arrival + 1;

            let queue = waiters.queues.get_or_default(caller.database, key);
            if queue.waiters.insert(arrival, waiter.clone()).is_none() {
                queue.on_loss += usize::from(waiter.request.also_on_loss);
            }
        }
    }

    fn listing(&mut self, waiter: &Waiter) -> &mut HashMap<ClientId, Arc<Waiter>> {
        let key = waiter.request.keys.args().next().unwrap_or_default();
        &mut self.home(key).0.observers.waiters.by_client
    }

    fn dequeue(&mut self, waiter: &Waiter) {
        let Caller {
            client, database, ..
        } = waiter.caller;
        self.listing(waiter).remove(&client);
        for key in waiter.request.keys.args() {
            let waiters = &mut self.home(key).0.observers.waiters;
            if let Some(queue) = waiters.queues.get_mut(database, key)
                && queue.waiters.remove(&waiter.arrival).is_some()
            {
                queue.on_loss -= usize::from(waiter.request.also_on_loss);
                if queue.waiters.is_empty() {
                    waiters.queues.remove(database, key);
                }
            }
        }
    }

    fn waiter_of(&self, client: ClientId) -> Option<Arc<Waiter>> {
        (self.shards.iter())
            .find_map(|shard| shard.observers.waiters.by_client.get(&client).cloned())
    }

    /// Ends a client's wait with `error`, or else as its timeout does. Tells whether it was waiting.
    pub fn cancel_wait(&mut self, client: ClientId, error: Option<&str>) -> bool {
        let Some(waiter) = self.waiter_of(client) else {
            return false;
        };
        self.dequeue(&waiter);
        let mut reply = Reply::new(waiter.protocol);
        match error {
            Some(error) => reply.error(error),
            None => reply.null_array(),
        }
        self.context
            .pushes
            .add(Push::Wakeup(client, Wakeup::Served(reply.bytes)));
        true
    }

    /// Ends every wait with `error`, and gives the clients.
    pub fn cancel_all_waits(&mut self, error: &str) -> Vec<ClientId> {
        let lists = self
            .shards
            .iter()
            .map(|shard| &shard.observers.waiters.by_client);
        let mut clients: Vec<_> = lists.flat_map(HashMap::keys).copied().collect();
        clients.retain(|client| self.cancel_wait(*client, Some(error)));
        clients
    }

    /// Runs a client's blocked command again, if it is still waiting.
    pub fn retry_wait(&mut self, client: ClientId) {
        if let Some(waiter) = self.waiter_of(client) {
            self.run_waiter(&waiter);
        }
    }

    /// Serves the waiters of every key that has changed. Call it after each command or transaction.
    /// Tells whether there was such a key.
    #[inline]
    pub fn serve_waiters(&mut self) -> bool {
        let any = !self.context.ready.is_empty();
        if any {
            self.serve_ready_keys();
        }
        any
    }

    #[inline(never)]
    fn serve_ready_keys(&mut self) {
        self.context.effects.argument = u32::MAX;
        while let Some((database, key, cause)) = self.context.ready.pop_front() {
            let pushes = &mut self.context.pushes;
            pushes.cause = pushes.cause.max(cause.at(Stage::Waiters));
            self.serve_key(database, &key);
        }
    }

    fn serve_key(&mut self, database: u16, key: &[u8]) {
        let mut from = 0;
        loop {
            let (shard, context) = self.home(key);
            let location = shard.find(context, database, key).ok();
            let kind = location.map(|location| shard.table(database).entry(location).kind());
            let Some(queue) = shard.observers.waiters.queues.get_mut(database, key) else {
                return;
            };
            let is_due = |waiter: &&Arc<Waiter>| {
                waiter.request.also_on_loss || Some(waiter.request.kind) == kind
            };
            let next = (kind.is_some() || queue.on_loss > 0).then(|| {
                queue
                    .waiters
                    .range(from..)
                    .map(|(_, waiter)| waiter)
                    .find(is_due)
            });
            let Some(waiter) = next.flatten().cloned() else {
                queue.is_ready = false;
                return;
            };
            from = waiter.arrival + 1;
            if self.held.contains(waiter.shards) {
                self.run_waiter(&waiter);
            } else {
                self.context
                    .pushes
                    .add(Push::Wakeup(waiter.caller.client, Wakeup::Retry));
            }
        }
    }

    fn run_waiter(&mut self, waiter: &Waiter) {
        let mut reply = Reply::new(waiter.protocol);
        let first_push = self.context.pushes.list.len();
        self.set_caller(waiter.caller);
        let args = waiter.args.args();
        if let Err(error) = self.run((waiter.name, 1), waiter.handler, args, &mut reply) {
            error.write(waiter.name, &mut reply, 0);
        }
        if self.context.request.take().is_none() {
            if waiter.caller.is_tracking {
                waiter.request.keys.args().for_each(|key| self.track(key));
            }
            self.dequeue(waiter);
            // As after any command, the reply precedes the pushes that it causes.
            let (pushes, wakeup) = (&mut self.context.pushes, Wakeup::Served(reply.bytes));
            (pushes.list).insert(
                first_push,
                (pushes.cause, Push::Wakeup(waiter.caller.client, wakeup)),
            );
        }
    }
}
