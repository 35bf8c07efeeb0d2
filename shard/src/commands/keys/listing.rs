//! KEYS, SCAN and RANDOMKEY. Each shard answers for itself, so none waits for another.

use tessera_protocol::Reply;

use crate::commands::scan::{self, ScanOptions};
use crate::routes::Veil;
use crate::table::{Entry, join_shares, scan_share};
use crate::{Args, CommandResult, Db, Gather, Millis, gather, glob_matches};

fn write_keys<'a>(entries: impl Iterator<Item = Entry<'a>>, reply: &mut Reply) -> usize {
    entries.inspect(|entry| reply.bulk(entry.key())).count()
}

/// KEYS pattern
pub(super) struct Keys;

impl Gather for Keys {
    /// How many keys match, and those as the reply's elements.
    type Partial = (usize, Vec<u8>);

    fn collect(db: &mut Db, mut args: Args) -> CommandResult<Self::Partial> {
        let (pattern, mut elements) = (args.arg()?, Reply::default());
        let veil = db.veil();
        let found = (db.entries())
            .filter(|entry| pattern == b"*" || glob_matches(pattern, entry.key()))
            .filter(|entry| !veil.hides(entry.key()));
        Ok((write_keys(found, &mut elements), elements.bytes))
    }

    fn merge(partials: impl Iterator<Item = Self::Partial>, reply: &mut Reply) {
        let partials = Vec::from_iter(partials);
        reply.array(partials.iter().map(|(count, _)| count).sum());
        (partials.into_iter()).for_each(|(_, elements)| reply.bytes.extend(elements));
    }

    fn reply_bytes((_, elements): &Self::Partial) -> usize {
        elements.len()
    }
}

struct ScanRequest<'a> {
    cursor: u64,
    options: ScanOptions<'a>,
    kind: Option<&'a [u8]>,
    horizon: Millis,
    veil: Veil,
    /// The matching keys that it has found expired.
    expired: Vec<Vec<u8>>,
}

impl<'a> ScanRequest<'a> {
    fn parse(db: &Db, mut args: Args<'a>) -> CommandResult<Self> {
        let (cursor, mut kind) = (scan::cursor(&mut args)?, None);
        let options = ScanOptions::parse(args, |args| {
            let is_type = args.keyword("TYPE");
            if is_type {
                kind = Some(args.arg()?);
            }
            Ok(is_type)
        })?;
        Ok(Self {
            cursor,
            options,
            kind,
            horizon: db.horizon(),
            veil: db.veil(),
            expired: Vec::new(),
        })
    }

    fn shows(&mut self, entry: Entry) -> bool {
        if !self.options.matches(entry.key()) || self.veil.hides(entry.key()) {
            return false;
        } else if entry.is_expired(self.horizon) {
            self.expired.push(entry.key().to_vec());
            return false;
        }
        (self.kind).is_none_or(|kind| kind.eq_ignore_ascii_case(entry.kind().name().as_bytes()))
    }

    /// Looking an expired key up removes it: operators run SCAN to reclaim such keys.
    fn reclaim(self, db: &mut Db) {
        for key in self.expired {
            db.probe(&key);
        }
    }
}

/// SCAN cursor [MATCH pattern] [COUNT count] [TYPE type]
pub(super) fn scan(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    if !db.holds_all() {
        return gather::<Scan>(db, args, reply);
    }
    let mut request = ScanRequest::parse(db, args)?;
    let (entries, next) = db.scan(request.cursor, request.options.count);
    let found = entries.into_iter().filter(|entry| request.shows(*entry));
    scan::reply_with(reply, next, |reply| write_keys(found, reply));
    request.reclaim(db);
    Ok(())
}

pub(super) struct Scan;

/// What one shard has for a page, and usually some more.
pub(super) struct Share {
    cursor: u64,
    count: usize,
    /// How many keys the shard has in the database.
    len: usize,
    /// The cursor up to which it has looked.
    next: u64,
    /// Each key's hash, and where its element ends. One that is filtered out has an empty element.
    keys: Vec<(u64, usize)>,
    elements: Vec<u8>,
}

impl Share {
    /// The elements of the keys that are shown, with their hashes.
    fn shown(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut start = 0;
        self.keys.iter().filter_map(move |&(hash, end)| {
            let element = &self.elements[std::mem::replace(&mut start, end)..end];
            (!element.is_empty()).then_some((hash, element))
        })
    }
}

impl Gather for Scan {
    type Partial = Share;

    fn collect(db: &mut Db, args: Args) -> CommandResult<Share> {
        let mut request = ScanRequest::parse(db, args)?;
        let (cursor, count, len) = (request.cursor, request.options.count, db.key_count());
        let (entries, next) = scan_share(cursor, count, len, db.total, |hashes| {
            db.tables().flat_map(move |table| {
                (table.scan(hashes.clone())).map(|entry| (table.hash(entry.key()), entry))
            })
        });
        let (mut keys, mut elements) = (Vec::with_capacity(entries.len()), Reply::default());
        for (hash, entry) in entries {
            if request.shows(entry) {
                elements.bulk(entry.key());
            }
            keys.push((hash, elements.bytes.len()));
        }
        request.reclaim(db);
        Ok(Share {
            cursor,
            count,
            len,
            next,
            keys,
            elements: elements.bytes,
        })
    }

    fn merge(shares: impl Iterator<Item = Share>, reply: &mut Reply) {
        let shares = Vec::from_iter(shares);
        // There is none if the client has passed its output limit.
        let Some(&Share { cursor, count, .. }) = shares.first() else {
            return;
        };
        let hashes = shares.iter().flat_map(|share| &share.keys);
        let next = join_shares(
            cursor,
            count,
            shares.iter().map(|share| share.len).sum(),
            hashes.map(|(hash, _)| *hash).collect(),
            shares.iter().map(|share| share.next),
        );
        let page = (shares.iter().flat_map(Share::shown))
            .filter(|(hash, _)| next == 0 || *hash < next.reverse_bits());
        scan::reply_with(reply, next, |reply| {
            (page.inspect(|(_, element)| reply.bytes.extend_from_slice(element))).count()
        });
    }

    fn reply_bytes(share: &Share) -> usize {
        share.elements.len()
    }
}

/// RANDOMKEY
pub(super) struct RandomKey;

impl Gather for RandomKey {
    /// As `Db::random_key` gives it.
    type Partial = Option<(f64, Vec<u8>)>;

    fn collect(db: &mut Db, _: Args) -> CommandResult<Self::Partial> {
        Ok(db.random_key())
    }

    fn merge(draws: impl Iterator<Item = Self::Partial>, reply: &mut Reply) {
        let first = (draws.flatten()).min_by(|(one, _), (other, _)| one.total_cmp(other));
        reply.bulk_or_null(first.map(|(_, key)| key));
    }
}
