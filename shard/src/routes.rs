//! Cluster mode as a shard sees it: which hash slots this node serves, and where the others are.
//!
//! Every shard has the same `Routes`. They are replaced while all shards are held, so a change has
//! its place in the order of commands.

use std::sync::Arc;

use tessera_protocol::{SLOTS, slot};

use crate::{CommandError, CommandResult, Db, Garbage, Settings, Shard, SlotMask, shard_of_slot};

/// Who serves a slot. The numbers are places in the list of endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Unassigned,
    Here,
    /// It is here, but the keys that are not are at the target.
    Migrating {
        target: u16,
    },
    Elsewhere {
        owner: u16,
    },
    /// It is elsewhere, but is served here after ASKING.
    Importing {
        owner: u16,
    },
    /// It belongs to this node's primary, and may be read here after READONLY.
    Replicated {
        owner: u16,
    },
}

/// Why commands do not run in a slot that its route would let them use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bar {
    /// Its keys here are left from an earlier time, and are being removed.
    Strays,
    /// It is migrating and its target may have some of the same keys, so it takes no writes.
    Doubt,
    /// Its keys here are the copies of an atomic migration that has yet to end.
    Import,
    /// This node may have given it away, and has yet to learn that.
    Handoff,
}

/// What is still served while the cluster is down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outage {
    pub allows_reads: bool,
    pub allows_channels: bool,
    /// Why, if it is this node that cannot serve.
    pub reason: Option<&'static str>,
}

/// What a command does in its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Channel,
    Read,
    Write,
    Migrate,
}

/// A command's slot, with what its connection has said about redirects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotAccess {
    pub slot: u16,
    pub is_asking: bool,
    pub accepts_replica: bool,
}

/// Which of a command's keys are on this node.
#[derive(Clone, Copy, Default)]
pub struct Presence {
    some_exist: bool,
    some_are_missing: bool,
    /// The command names more than one key, not counting repeats.
    are_several: bool,
}

/// Why a command does not run on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Redirect {
    CrossSlot,
    Unserved,
    /// These two have their outage's reason.
    Down(Option<&'static str>),
    DownForWrites(Option<&'static str>),
    TryAgain,
    Barred(Bar),
    Moved(u16, Arc<str>),
    Ask(u16, Arc<str>),
}

impl From<Redirect> for CommandError {
    fn from(redirect: Redirect) -> Self {
        let down = |extent, reason: Option<&str>| {
            let reason = reason.map_or(String::new(), |reason| format!(", since {reason}"));
            format!("CLUSTERDOWN The cluster is down{extent}{reason}").into()
        };
        Self::Message(match redirect {
            Redirect::Moved(slot, to) => return format!("MOVED {slot} {to}").into(),
            Redirect::Ask(slot, to) => return format!("ASK {slot} {to}").into(),
            Redirect::CrossSlot => "CROSSSLOT Keys in request don't hash to the same slot",
            Redirect::Unserved => "CLUSTERDOWN Hash slot not served",
            Redirect::Down(reason) => return down("", reason),
            Redirect::DownForWrites(reason) => {
                return down(" and only accepts read commands", reason);
            }
            Redirect::TryAgain => "TRYAGAIN Multiple keys request during rehashing of slot",
            Redirect::Barred(Bar::Strays) => "TRYAGAIN This node is deleting old keys of the slot",
            Redirect::Barred(Bar::Import | Bar::Handoff) => {
                "TRYAGAIN The slot may have changed hands, which only etcd can tell"
            }
            Redirect::Barred(Bar::Doubt) => {
                "TRYAGAIN The slot takes no writes until the node that imports it has told which keys it has"
            }
        })
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Routes {
    /// A bit for each slot in which any command may run without further checks.
    pub open: [u64; SLOTS / 64],
    by_slot: Arc<[Route]>,
    /// Each is `host:port`.
    endpoints: Arc<[Arc<str>]>,
    pub outage: Option<Outage>,
    /// By slot, or empty.
    bars: Vec<Option<Bar>>,
    /// The slots whose keys here no client is shown.
    hidden: SlotMask,
    /// What the source of the slots with `Bar::Import` must name.
    pub import: Option<u64>,
}

impl Default for Routes {
    fn default() -> Self {
        Self::new(Vec::new(), Vec::new(), Some(Outage::default()))
    }
}

impl Routes {
    pub fn new(by_slot: Vec<Route>, endpoints: Vec<Arc<str>>, outage: Option<Outage>) -> Self {
        let (mut open, mut hidden) = ([0; SLOTS / 64], SlotMask::default());
        for (slot, route) in by_slot.iter().enumerate() {
            match route {
                Route::Here if outage.is_none() => open[slot / 64] |= 1 << (slot % 64),
                Route::Elsewhere { .. } => hidden.set(slot as u16, true),
                _ => {}
            }
        }
        Self {
            open,
            by_slot: by_slot.into(),
            endpoints: endpoints.into(),
            outage,
            bars: Vec::new(),
            hidden,
            import: None,
        }
    }

    /// These routes with further bars. Of two for one slot, the later counts.
    pub fn with_bars(mut self, bars: impl IntoIterator<Item = (u16, Bar)>) -> Self {
        for (slot, bar) in bars {
            self.bars.resize(SLOTS, None);
            self.bars[usize::from(slot)] = Some(bar);
            self.open[usize::from(slot) / 64] &= !(1 << (slot % 64));
            if bar == Bar::Strays {
                self.hidden.set(slot, true);
            }
        }
        self
    }

    /// Whether every slot is simply this node's.
    pub fn has_all_slots(&self) -> bool {
        self.open == [u64::MAX; SLOTS / 64]
    }

    pub fn is_barred(&self, slot: u16) -> bool {
        self.bar(slot).is_some()
    }

    #[inline]
    pub fn bar(&self, slot: u16) -> Option<Bar> {
        *self.bars.get(usize::from(slot))?
    }

    /// Whether a slot's keys here are only copies, or are left from an earlier time.
    #[inline]
    pub fn hides(&self, slot: u16) -> bool {
        self.hidden.contains(slot)
    }

    pub fn of(&self, slot: u16) -> Route {
        *(self.by_slot.get(usize::from(slot))).unwrap_or(&Route::Unassigned)
    }

    fn endpoint(&self, number: u16) -> Arc<str> {
        self.endpoints[usize::from(number)].clone()
    }

    /// Decides whether a command runs here. `keys` is asked only while the slot moves.
    pub fn check(
        &self,
        access: SlotAccess,
        purpose: Purpose,
        keys: impl FnOnce() -> Presence,
    ) -> Result<(), Redirect> {
        let route = self.of(access.slot);
        match (self.outage, purpose) {
            _ if route == Route::Unassigned => return Err(Redirect::Unserved),
            (None, _) => {}
            (Some(outage), Purpose::Channel) if outage.allows_channels => {}
            (Some(outage), Purpose::Read) if outage.allows_reads => {}
            (Some(outage), Purpose::Write | Purpose::Migrate) if outage.allows_reads => {
                return Err(Redirect::DownForWrites(outage.reason));
            }
            (Some(outage), _) => return Err(Redirect::Down(outage.reason)),
        }
        let is_for_here = match route {
            Route::Importing { .. } => access.is_asking || purpose == Purpose::Migrate,
            _ => matches!(route, Route::Here | Route::Migrating { .. }),
        };
        match (self.bar(access.slot).filter(|_| is_for_here), purpose) {
            (None, _) | (_, Purpose::Channel) => {}
            // MIGRATE waits for the doubt to end.
            (Some(Bar::Doubt), Purpose::Read | Purpose::Migrate) => {}
            (Some(bar), _) => return Err(Redirect::Barred(bar)),
        }
        match (route, purpose) {
            (Route::Here | Route::Unassigned, _)
            | (Route::Migrating { .. } | Route::Importing { .. }, Purpose::Migrate)
            | (Route::Migrating { .. } | Route::Replicated { .. }, Purpose::Channel) => Ok(()),
            (Route::Importing { .. }, Purpose::Channel) if access.is_asking => Ok(()),
            (Route::Replicated { .. }, Purpose::Read) if access.accepts_replica => Ok(()),
            (Route::Migrating { target }, _) => match keys() {
                keys if !keys.some_are_missing => Ok(()),
                keys if keys.some_exist => Err(Redirect::TryAgain),
                _ => Err(Redirect::Ask(access.slot, self.endpoint(target))),
            },
            (Route::Importing { .. }, _) if access.is_asking => match keys() {
                keys if keys.are_several && keys.some_are_missing => Err(Redirect::TryAgain),
                _ => Ok(()),
            },
            (
                Route::Elsewhere { owner }
                | Route::Importing { owner }
                | Route::Replicated { owner },
                _,
            ) => Err(Redirect::Moved(access.slot, self.endpoint(owner))),
        }
    }

    /// What ends the wait of a client that is blocked on a key of this slot.
    fn for_waiter(&self, slot: u16) -> Option<Redirect> {
        if let Some(outage) = self.outage {
            return Some(Redirect::Down(outage.reason));
        }
        match self.of(slot) {
            Route::Unassigned => Some(Redirect::Unserved),
            Route::Elsewhere { owner } => Some(Redirect::Moved(slot, self.endpoint(owner))),
            _ => None,
        }
    }
}

/// Tells which keys are hidden, at no cost for each if the held shards have none.
pub(crate) struct Veil(Option<Arc<Routes>>);

impl Veil {
    #[inline]
    pub(crate) fn hides(&self, key: &[u8]) -> bool {
        (self.0.as_ref()).is_some_and(|routes| routes.hides(slot(key)))
    }
}

impl Settings {
    pub fn require_cluster(&self) -> CommandResult {
        self.cluster_enabled
            .then_some(())
            .ok_or(CommandError::Message(
                "ERR This instance has cluster support disabled",
            ))
    }

    /// Refuses a command that needs a second database.
    pub fn refuse_in_cluster(&self, command: &str) -> CommandResult {
        match self.cluster_enabled {
            true => Err(format!("ERR {command} is not allowed in cluster mode").into()),
            false => Ok(()),
        }
    }
}

impl Db<'_> {
    pub fn routes(&self) -> &Routes {
        &self.shards[0].routes
    }

    /// Whether any command may run in the slot without further checks.
    #[inline]
    pub fn is_open(&self, slot: u16) -> bool {
        self.routes().open[usize::from(slot) % SLOTS / 64] >> (slot % 64) & 1 != 0
    }

    pub fn presence<'k>(&self, keys: impl IntoIterator<Item = &'k [u8]>) -> Presence {
        let (mut presence, mut first) = (Presence::default(), None);
        for key in keys {
            let exists = self.has_key(key);
            presence.some_exist |= exists;
            presence.some_are_missing |= !exists;
            presence.are_several |= *first.get_or_insert(key) != key;
        }
        presence
    }

    /// A look that leaves no trace.
    pub fn has_key(&self, key: &[u8]) -> bool {
        self.peek(key).is_some()
    }

    /// Puts routes into force on all shards, which must be held, redirects blocked clients, and ends the
    /// subscriptions to shard channels that are lost.
    pub fn set_routes(&mut self, routes: &Arc<Routes>) {
        let is_lost = |channel: &[u8]| {
            matches!(
                routes.of(slot(channel)),
                Route::Unassigned | Route::Elsewhere { .. }
            )
        };
        let has_same_owners = Arc::ptr_eq(&self.routes().by_slot, &routes.by_slot);
        for shard in self.shards.iter_mut() {
            if std::mem::replace(&mut shard.routes, routes.clone()).import != routes.import {
                let ended = std::mem::take(&mut shard.import);
                (self.context.garbage).extend(ended.staged.map(|it| Garbage::new(0, it)));
            }
            shard.observers.indexes.follow_routes(routes);
        }
        if has_same_owners {
            return;
        }
        for shard in self.shards.iter_mut() {
            (shard.observers.notifications.subscriptions)
                .end_shard_channels(is_lost, &mut self.context.pushes);
        }
        self.redirect_waiters(|key| routes.for_waiter(slot(key)));
    }

    /// Sends the clients that are blocked on these keys after them, if their slot is migrating.
    pub(crate) fn redirect_waiters_of(&mut self, keys: &[&[u8]]) {
        let routes = self.shards[0].routes.clone();
        if let Some(slot) = keys.first().map(|key| slot(key))
            && let Route::Migrating { target } = routes.of(slot)
        {
            let keys: foldhash::HashSet<_> = keys.iter().copied().collect();
            self.redirect_waiters(|key| {
                (keys.contains(key)).then(|| Redirect::Ask(slot, routes.endpoint(target)))
            });
        }
    }

    fn redirect_waiters(&mut self, redirect: impl Fn(&[u8]) -> Option<Redirect>) {
        let waiters = self
            .shards
            .iter()
            .flat_map(|shard| shard.observers.waiters.waits());
        let redirected: Vec<_> = waiters
            .filter_map(|(client, mut keys)| Some((client, keys.find_map(&redirect)?)))
            .collect();
        for (client, redirect) in redirected {
            let text = CommandError::from(redirect).text("");
            self.cancel_wait(client, Some(&String::from_utf8_lossy(&text)));
        }
    }

    fn shard_of_slot(&mut self, slot: u16) -> &mut Shard {
        &mut self.shards[self.position_of(shard_of_slot(slot, self.total))]
    }

    /// The number of keys in a slot, with those that have expired unnoticed.
    pub fn count_in_slot(&mut self, slot: u16) -> usize {
        self.shard_of_slot(slot).table(0).count_in_slot(slot)
    }

    /// What they take, if `cluster-slot-stats-enabled` has that counted.
    pub fn memory_in_slot(&mut self, slot: u16) -> usize {
        self.shard_of_slot(slot).table(0).weight_of_slot(slot)
    }

    /// The held shards' slots that have keys and are hidden, or else shown, each with its count.
    pub(crate) fn occupied_slots(&self, are_hidden: bool) -> impl Iterator<Item = (u16, usize)> {
        let hidden = &self.routes().hidden;
        (self.tables()).flat_map(move |table| table.occupied_slots(hidden, are_hidden))
    }

    /// As `key_count`, without the keys of hidden slots.
    pub fn shown_key_count(&self) -> usize {
        self.key_count() - (self.occupied_slots(true).map(|(_, keys)| keys)).sum::<usize>()
    }

    /// The same, without only those that are sure to be removed or replaced.
    pub fn lasting_key_count(&self) -> usize {
        let barred = (self.occupied_slots(true)).filter(|(slot, _)| self.routes().is_barred(*slot));
        self.key_count() - barred.map(|(_, keys)| keys).sum::<usize>()
    }

    pub(crate) fn veil(&self) -> Veil {
        Veil((self.occupied_slots(true).next()).map(|_| self.shards[0].routes.clone()))
    }

    /// Up to `count` of a slot's keys.
    pub fn keys_in_slot(&mut self, slot: u16, count: usize) -> Vec<&[u8]> {
        self.shard_of_slot(slot).table(0).keys_in_slot(slot, count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_serves_reads_only_after_readonly() {
        let routes = Routes::new(
            vec![Route::Replicated { owner: 0 }],
            vec!["host:1".into()],
            None,
        );
        let runs = |accepts_replica, purpose| {
            let access = SlotAccess {
                slot: 0,
                is_asking: false,
                accepts_replica,
            };
            routes.check(access, purpose, Presence::default).is_ok()
        };
        assert!(runs(true, Purpose::Read) && runs(false, Purpose::Channel));
        assert!(!runs(false, Purpose::Read) && !runs(true, Purpose::Write));
    }
}
