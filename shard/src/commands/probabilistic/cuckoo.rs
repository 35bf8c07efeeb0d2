//! Cuckoo filter commands.

use std::ops::RangeInclusive;

use tessera_protocol::Reply;

use super::{
    ITEM_EXISTS, KEY_RW, KEY_RW_ACCESS_UPDATE, MAX_CAPACITY, NOT_FOUND, after, check_arity,
    check_work, chunk_offset, element_error, ensure, insert_options, integer, probe, read, reader,
    size, store, within, write_chunk, write_counts, writer,
};
use crate::command::growth::any_size;
use crate::db::{Allowance, Write};
use crate::types::cuckoo::{
    Cuckoo, HEADER_LEN, Header, ItemHash, MAX_BUCKET_SIZE, MAX_EXPANSION, MAX_ITERATIONS, Shape,
};
use crate::types::sketch::Lookahead;
use crate::{Args, Command, CommandError, CommandResult, Db, Flags as F, Rules};

const INSERT_SYNTAX: &str = "key [CAPACITY capacity] [NOCREATE] ITEMS item [item ...]";

pub(crate) static COMMANDS: &[Command] = &[
    writer("cf.reserve", -3, reserve).grows_by(any_size).categories(&["fast"]).doc(
        "key capacity [BUCKETSIZE bucketsize] [MAXITERATIONS maxiterations] [EXPANSION expansion]",
        "Makes an empty Cuckoo filter.",
    ),
    writer("cf.add", 3, |db, args, reply| {
        add(db, args, reply, Copies::Many, "cf.add")
    })
    .doc("key item", "Adds a copy of an item to a Cuckoo filter."),
    writer("cf.addnx", 3, |db, args, reply| {
        add(db, args, reply, Copies::One, "cf.addnx")
    })
    .doc(
        "key item",
        "Adds an item to a Cuckoo filter, unless it seems to be there.",
    ),
    writer("cf.insert", -4, |db, args, reply| {
        insert(db, args, reply, Copies::Many, "cf.insert")
    })
    .doc(
        INSERT_SYNTAX,
        "Adds a copy of each item to a Cuckoo filter.",
    ),
    writer("cf.insertnx", -4, |db, args, reply| {
        insert(db, args, reply, Copies::One, "cf.insertnx")
    })
    .doc(
        INSERT_SYNTAX,
        "Adds to a Cuckoo filter the items that it does not seem to hold.",
    ),
    reader("cf.exists", 3, exists).flags(&[F::FAST]).doc(
        "key item",
        "Tells whether a Cuckoo filter may hold an item.",
    ),
    reader("cf.mexists", -3, mexists).flags(&[F::FAST]).doc(
        "key item [item ...]",
        "Tells for each item whether a Cuckoo filter may hold it.",
    ),
    reader("cf.count", 3, count).flags(&[F::FAST]).doc(
        "key item",
        "Estimates how many copies of an item a Cuckoo filter holds.",
    ),
    Command::data("cf.del", 3, del)
        .flags(&[F::WRITE, F::MODULE, F::FAST])
        .keys(KEY_RW)
        .doc(
            "key item",
            "Removes one copy of an item from a Cuckoo filter.",
        ),
    reader("cf.compact", -1, compact)
        .flags(&[F::FAST])
        .keys(KEY_RW_ACCESS_UPDATE)
        .rule(Rules::HAS_EFFECTS).doc(
            "key",
            "Moves a Cuckoo filter's items into as few of its tables as it can.",
        ),
    reader("cf.info", 2, info)
        .flags(&[F::FAST])
        .categories(&["fast"])
        .doc("key", "Describes a Cuckoo filter."),
    reader("cf.debug", -1, debug)
        .flags(&[F::FAST])
        .keys(KEY_RW_ACCESS_UPDATE)
        .doc("key", "Describes a Cuckoo filter in one line."),
    reader("cf.scandump", 3, scandump)
        .flags(&[F::FAST])
        .keys(KEY_RW)
        .doc(
            "key iterator",
            "Gives the next chunk of a Cuckoo filter's dump.",
        ),
    writer("cf.loadchunk", 4, loadchunk).grows_by(any_size).doc(
        "key iterator data",
        "Loads a chunk of a Cuckoo filter's dump.",
    ),
];

const FULL: CommandError = CommandError::Message("Filter is full");

/// CF.RESERVE key capacity [BUCKETSIZE bucketsize] [MAXITERATIONS maxiterations] [EXPANSION expansion]
fn reserve(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    check_arity(args.len().is_multiple_of(2))?;
    let (key, capacity) = (args.key()?, integer(args.arg()?, "Bad capacity")?);
    let settings = db.settings();
    let max_iterations =
        option(args, "MAXITERATIONS", 1..=MAX_ITERATIONS)?.unwrap_or(settings.cf_max_iterations);
    let bucket_size =
        option(args, "BUCKETSIZE", 1..=MAX_BUCKET_SIZE)?.unwrap_or(settings.cf_bucket_size);
    let expansion =
        option(args, "EXPANSION", 0..=MAX_EXPANSION)?.unwrap_or(settings.cf_expansion_factor);
    let capacity = within(
        capacity,
        2 * bucket_size..=MAX_CAPACITY,
        "Capacity must be in the range [2 * BUCKETSIZE, 1073741824]",
    )?;
    if probe::<Cuckoo>(db, key)?.is_some() {
        return Err(ITEM_EXISTS);
    }
    let shape = Shape::new(capacity, bucket_size, max_iterations, expansion);
    db.check_allocation(shape.table_bytes(0))?;
    store(db, key, Cuckoo::new(shape), "cf.reserve");
    record_reserve(db, key, (capacity, shape));
    reply.ok();
    Ok(())
}

/// Records the making of a filter, with nothing left to the settings.
fn record_reserve(db: &mut Db, key: &[u8], (capacity, shape): (usize, Shape)) {
    let bucket_size = ("BUCKETSIZE", shape.bucket_size);
    let rest = (
        ("MAXITERATIONS", shape.max_iterations),
        ("EXPANSION", shape.expansion),
    );
    db.rewrite_if_changed(&[&"CF.RESERVE", &key, &capacity, &bucket_size, &rest]);
}

fn option(args: Args, word: &str, range: RangeInclusive<usize>) -> CommandResult<Option<usize>> {
    let Some(mut rest) = after(args, word) else {
        return Ok(None);
    };
    let value = rest
        .integer()
        .map_err(|_| format!("Couldn't parse {word}"))?;
    match usize::try_from(value) {
        Ok(value) if range.contains(&value) => Ok(Some(value)),
        _ => {
            let (low, high) = range.into_inner();
            Err(format!("{word}: value must be in the range [{low}, {high}]").into())
        }
    }
}

/// How many copies of an item a command lets a filter hold.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Copies {
    One,
    Many,
}

/// A filter that is open for adding items.
struct Inserter<'w> {
    filter: Write<'w, Cuckoo>,
    allowance: Allowance,
    max_tables: usize,
    /// The capacity and shape that it was made with, if it is new.
    made: Option<(usize, Shape)>,
    changed: bool,
}

impl<'w> Inserter<'w> {
    /// A missing filter is made with the capacity.
    #[inline]
    fn open(db: &'w mut Db, key: &'w [u8], capacity: Option<usize>) -> CommandResult<Self> {
        let (mut allowance, mut max_tables) = (db.allowance(), db.settings().cf_max_expansions);
        let (is_replaying, mut made) = (db.is_replaying(), None);
        let mut filter = db.write_or_create(key)?;
        let changed = filter.is_new();
        if changed {
            let settings = filter.settings();
            let capacity = capacity.ok_or(NOT_FOUND)?.max(2 * settings.cf_bucket_size);
            let shape = Shape::new(
                capacity,
                settings.cf_bucket_size,
                settings.cf_max_iterations,
                settings.cf_expansion_factor,
            );
            allowance.take(shape.table_bytes(0))?;
            filter.set_object(Cuckoo::new(shape));
            made = Some((capacity, shape));
        }
        // The effect's source had a higher limit, so there was room for another table.
        if is_replaying {
            max_tables = max_tables.max(filter.sketch().tables() + 1);
        }
        ensure(
            filter.sketch().tables() < max_tables,
            "Maximum expansions reached",
        )?;
        Ok(Self {
            filter,
            allowance,
            max_tables,
            made,
            changed,
        })
    }

    /// Tells whether a copy was added.
    #[inline]
    fn add(&mut self, mark: ItemHash, copies: Copies) -> CommandResult<bool> {
        let filter = self.filter.sketch();
        if copies == Copies::One && filter.contains(mark) {
            return Ok(false);
        }
        while !filter.add(mark) {
            let bytes = (filter.growth_bytes()).filter(|_| filter.tables() < self.max_tables);
            self.allowance.take(bytes.ok_or(FULL)?)?;
            filter.grow();
        }
        self.changed = true;
        Ok(true)
    }

    #[inline]
    fn finish(self, event: &'static str) {
        if self.changed {
            self.filter.commit(event);
        }
    }
}

/// CF.ADD key item, and CF.ADDNX
fn add(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    copies: Copies,
    event: &'static str,
) -> CommandResult {
    let capacity = db.settings().cf_initial_size;
    let (key, item) = (args.key()?, args.arg()?);
    let mut inserter = Inserter::open(db, key, Some(capacity))?;
    reply.boolean(inserter.add(ItemHash::of(item), copies)?);
    let made = inserter.made;
    inserter.finish(event);
    made.into_iter()
        .for_each(|made| record_reserve(db, key, made));
    db.rewrite_if_changed(&[&"CF.ADD", &key, &item]);
    Ok(())
}

/// CF.INSERT key [CAPACITY capacity] [NOCREATE] ITEMS item [item ...], and CF.INSERTNX
fn insert(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    copies: Copies,
    event: &'static str,
) -> CommandResult {
    let (key, mut capacity, mut creates) = (args.key()?, db.settings().cf_initial_size, true);
    insert_options(&mut args, &["CAPACITY", "NOCREATE"], |word, value| {
        if word == "NOCREATE" {
            creates = false;
            return Ok(());
        }
        capacity = within(
            integer(value()?, "Bad capacity")?,
            2 * db.settings().cf_bucket_size..=MAX_CAPACITY,
            "Capacity must be in the range [cf-bucket-size * 2, 1073741824]",
        )?;
        Ok(())
    })?;
    let is_replaying = db.is_replaying();
    let mut inserter = Inserter::open(db, key, creates.then_some(capacity))?;
    let shape = inserter.filter.sketch().shape();
    if !is_replaying {
        check_work(
            args.len(),
            shape.steps(2 * (inserter.max_tables + shape.max_iterations)),
        )?;
    }
    let as_booleans = copies == Copies::Many && reply.is_resp3();
    reply.array(args.len());
    let (mut items, mut added) = (Lookahead::new(args), Vec::new());
    while let Some(mark) = items.next(|item| inserter.filter.sketch().prepare(item)) {
        let (item, tables) = (args.arg()?, inserter.filter.sketch().tables());
        let outcome = inserter.add(mark, copies);
        if outcome == Ok(true) && inserter.filter.is_recording() {
            added.push((tables.min(inserter.max_tables - 1), item));
        }
        match outcome {
            Err(error) if error != FULL => element_error(reply, &error),
            outcome if as_booleans => reply.boolean(outcome.is_ok()),
            outcome => reply.integer(outcome.map_or(-1, i64::from)),
        }
    }
    let made = inserter.made;
    inserter.finish(event);
    made.into_iter()
        .for_each(|made| record_reserve(db, key, made));
    // Each effect adds at most one table, which a replay allows whatever its own limit. None begins
    // at this server's limit, where Redis would refuse it.
    for run in added.chunk_by(|one, next| one.0 == next.0) {
        let items: Vec<_> = run.iter().map(|(_, item)| *item).collect();
        db.rewrite_if_changed(&[&"CF.INSERT", &key, &"NOCREATE", &"ITEMS", &items]);
    }
    Ok(())
}

/// To a lookup, a key of another type holds no item.
fn read_or_absent<'d>(db: &'d mut Db, key: &[u8]) -> Option<&'d Cuckoo> {
    read(db, key).unwrap_or(None)
}

/// CF.EXISTS key item
fn exists(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (filter, mark) = (read_or_absent(db, args.key()?), ItemHash::of(args.arg()?));
    reply.boolean(filter.is_some_and(|filter| filter.contains(mark)));
    Ok(())
}

/// CF.MEXISTS key item [item ...]
fn mexists(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let filter = read_or_absent(db, args.key()?);
    reply.array(args.len());
    let Some(filter) = filter else {
        args.for_each(|_| reply.boolean(false));
        return Ok(());
    };
    check_work(args.len(), filter.shape().steps(2 * filter.tables()))?;
    let mut items = Lookahead::new(args);
    while let Some(mark) = items.next(|item| filter.prepare(item)) {
        reply.boolean(filter.contains(mark));
    }
    Ok(())
}

/// CF.COUNT key item
fn count(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (filter, mark) = (read_or_absent(db, args.key()?), ItemHash::of(args.arg()?));
    reply.count(filter.map_or(0, |filter| filter.count(mark)));
    Ok(())
}

/// CF.DEL key item
fn del(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let filter = db.write::<Cuckoo>(args.key()?).unwrap_or(None);
    let mut filter = filter.ok_or(CommandError::Message("Not found"))?;
    let is_removed = filter.sketch().remove(ItemHash::of(args.arg()?));
    if is_removed {
        filter.commit("cf.del");
    }
    reply.boolean(is_removed);
    Ok(())
}

/// CF.COMPACT key
fn compact(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    const MISSING: CommandError = CommandError::Message("Cuckoo filter was not found");
    check_arity(args.len() == 1)?;
    let key = args.key()?;
    probe::<Cuckoo>(db, key).unwrap_or(None).ok_or(MISSING)?;
    if db.lets_readers_tidy()
        && let Some(mut filter) = db.write::<Cuckoo>(key)?
    {
        filter.sketch().compact(true);
        filter.commit("cf.compact");
    }
    reply.ok();
    Ok(())
}

/// CF.INFO key
fn info(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let filter: &Cuckoo = read(db, args.key()?)?.ok_or(NOT_FOUND)?;
    let shape = filter.shape();
    // RedisBloom's figure, so that it compares across servers. MEMORY USAGE has the cost here.
    let size = 40 + filter.array_lens().map(|slots| 16 + slots).sum::<usize>();
    let fields = [
        ("Size", size),
        ("Number of buckets", shape.buckets),
        ("Number of filters", filter.tables()),
        ("Number of items inserted", filter.items()),
        ("Number of items deleted", filter.deletes()),
        ("Bucket size", shape.bucket_size),
        ("Expansion rate", shape.expansion),
        ("Max iterations", shape.max_iterations),
    ];
    reply.map(fields.len());
    write_counts(reply, &fields);
    Ok(())
}

/// CF.DEBUG key
fn debug(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    check_arity(args.len() == 1)?;
    let filter: &Cuckoo = read(db, args.key()?)?.ok_or(NOT_FOUND)?;
    let Shape {
        buckets,
        bucket_size,
        max_iterations,
        expansion,
    } = filter.shape();
    let (items, deletes, tables) = (filter.items(), filter.deletes(), filter.tables());
    reply.bulk(format!(
        "bktsize:{bucket_size} buckets:{buckets} items:{items} deletes:{deletes} filters:{tables} \
         max_iterations:{max_iterations} expansion:{expansion}"
    ));
    Ok(())
}

/// CF.SCANDUMP key iterator
fn scandump(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, cursor) = (
        args.key()?,
        size(args.arg()?, 0..=usize::MAX, "Invalid position")?,
    );
    let filter: &Cuckoo = read(db, key)?.ok_or(NOT_FOUND)?;
    let header = filter.header();
    let chunk = match cursor {
        0 => Some(&header[..]),
        _ => filter.chunk(cursor - 1),
    };
    match chunk.filter(|_| filter.items() > 0) {
        Some(chunk) => write_chunk(reply, cursor, chunk),
        None => {
            reply.array(2);
            reply.integer(0);
            reply.null();
        }
    }
    Ok(())
}

/// CF.LOADCHUNK key iterator data
fn loadchunk(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, cursor, data) = (
        args.key()?,
        integer(args.arg()?, "Invalid position")?,
        args.arg()?,
    );
    ensure(cursor != 0, "Invalid position")?;
    if cursor == 1 {
        if probe::<Cuckoo>(db, key)?.is_some() {
            return Err(ITEM_EXISTS);
        }
        let header = <&[u8; HEADER_LEN]>::try_from(data)
            .map_err(|_| CommandError::Message("Invalid header"))?;
        let header =
            Header::parse(header).ok_or(CommandError::Message("Couldn't create filter!"))?;
        db.check_allocation(header.bytes())?;
        store(db, key, header.into_filter(), "cf.loadchunk");
    } else {
        let mut filter = db.write::<Cuckoo>(key)?.ok_or(NOT_FOUND)?;
        let is_loaded = !data.is_empty()
            && chunk_offset(cursor, data)
                .is_some_and(|offset| filter.sketch().load_chunk(offset, data).is_ok());
        ensure(is_loaded, "Couldn't load chunk!")?;
        filter.commit("cf.loadchunk");
    }
    reply.ok();
    Ok(())
}
