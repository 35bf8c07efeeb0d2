//! OBJECT's subcommands.

use tessera_protocol::Reply;

use crate::rdb::payload;
use crate::table::Entry;
use crate::{Args, CommandError, CommandResult, Db, Victim, access};

/// Replies with a fact about a key, or with null. A miss is counted, but is not an event.
fn describe(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    fact: impl FnOnce(&Db, Entry, &mut Reply) -> CommandResult,
) -> CommandResult {
    let key = args.key()?;
    let exists = db.probe(key).is_some();
    let stats = &mut db.home(key).0.stats;
    stats.keyspace_hits += u64::from(exists);
    stats.keyspace_misses += u64::from(!exists);
    match db.peek(key) {
        Some(entry) => fact(db, entry, reply)?,
        None => reply.null(),
    }
    Ok(())
}

fn encoding_of(entry: Entry) -> &'static str {
    if let Some(object) = entry.object() {
        return object.encoding();
    }
    let bytes = entry.bytes().unwrap_or_default();
    (entry.kind().descriptor().packed_encoding)(entry.key(), bytes)
}

fn counts_frequency(db: &Db) -> bool {
    db.settings().maxmemory_policy.victim == Victim::LeastFrequentlyUsed
}

/// The error for a fact that the eviction policy does not keep.
fn untracked(reason: &str) -> CommandError {
    let note = "Please note that when switching between policies at runtime LRU and LFU data will \
                take some time to adjust.";
    format!("ERR An LFU maxmemory policy is {reason} not tracked. {note}").into()
}

/// OBJECT ENCODING key
pub(super) fn encoding(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    describe(db, args, reply, |_, entry, reply| {
        reply.bulk(encoding_of(entry));
        Ok(())
    })
}

/// OBJECT FREQ key
pub(super) fn freq(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    describe(db, args, reply, |db, entry, reply| {
        if !counts_frequency(db) {
            return Err(untracked("not selected, access frequency"));
        }
        reply.integer(access::frequency(entry.access(), db.settings(), db.now()).into());
        Ok(())
    })
}

/// OBJECT IDLETIME key
pub(super) fn idletime(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    describe(db, args, reply, |db, entry, reply| {
        if counts_frequency(db) {
            return Err(untracked("selected, idle time"));
        }
        reply.integer((db.now() - access::last_use(entry.access(), db.now())) / 1000);
        Ok(())
    })
}

/// OBJECT REFCOUNT key
pub(super) fn refcount(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    describe(db, args, reply, |_, _, reply| {
        reply.integer(1);
        Ok(())
    })
}

impl Db<'_> {
    /// The line of DEBUG OBJECT. Clients parse Redis's fields, but no address is given away.
    pub fn describe_object(&mut self, key: &[u8]) -> Option<String> {
        /// What DUMP adds to a value: its type, a version and a checksum.
        const FRAME: usize = 1 + 2 + 8;
        const CLOCK_PERIOD: i64 = 1 << 24;
        self.probe(key)?;
        let entry = self.peek(key)?;
        let last_use = access::last_use(entry.access(), self.now());
        Some(format!(
            "Value at:0x0 refcount:1 encoding:{} serializedlength:{} lru:{} lru_seconds_idle:{}",
            encoding_of(entry),
            payload::dump_value(entry, self.settings()).len() - FRAME,
            last_use / 1000 % CLOCK_PERIOD,
            (self.now() - last_use) / 1000
        ))
    }
}
