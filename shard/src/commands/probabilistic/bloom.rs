//! Bloom filter commands.

use tessera_protocol::{Aggregate, DoubleText, Reply};

use super::{
    ITEM_EXISTS, KEY_RW, KEY_RW_ACCESS_UPDATE, MAX_CAPACITY, NOT_FOUND, after, check_arity,
    check_work, chunk_offset, double, element_error, ensure, insert_options, integer, probe,
    proportion, read, reader, size, store, within, write_chunk, writer,
};
use crate::command::growth::any_size;
use crate::db::{Allowance, Write};
use crate::types::bloom::{Added, Bloom, Hashes, Header, Layer, MAX_EXPANSION, Shape};
use crate::types::sketch::Lookahead;
use crate::types::sketch::chunks::ChunkError;
use crate::{Args, Command, CommandError, CommandResult, Db, Flags as F, Settings};

pub(crate) static COMMANDS: &[Command] = &[
    writer("bf.reserve", -4, reserve).grows_by(any_size)
        .categories(&["fast"])
        .doc("key error_rate capacity [EXPANSION expansion] [NONSCALING]", "Makes an empty Bloom filter."),
    writer("bf.add", 3, add).doc("key item", "Adds an item to a Bloom filter."),
    writer("bf.madd", -3, madd).doc("key item [item ...]", "Adds several items to a Bloom filter."),
    writer("bf.insert", -4, insert).doc(
        "key [CAPACITY capacity] [ERROR error] [EXPANSION expansion] [NOCREATE] [NONSCALING] ITEMS item [item ...]",
        "Adds items to a Bloom filter, which is made as described if it is missing.",
    ),
    reader("bf.exists", 3, exists)
        .flags(&[F::FAST])
        .doc("key item", "Tells whether a Bloom filter may hold an item."),
    reader("bf.mexists", -3, mexists)
        .flags(&[F::FAST])
        .doc("key item [item ...]", "Tells for each item whether a Bloom filter may hold it."),
    reader("bf.card", 2, card)
        .flags(&[F::FAST])
        .categories(&["fast"])
        .doc("key", "Counts the items that a Bloom filter took for new."),
    reader("bf.info", -2, info)
        .flags(&[F::FAST])
        .categories(&["fast"])
        .doc("key [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]", "Describes a Bloom filter."),
    reader("bf.debug", -1, debug)
        .flags(&[F::FAST])
        .keys(KEY_RW_ACCESS_UPDATE)
        .doc("key", "Describes each layer of a Bloom filter."),
    reader("bf.scandump", 3, scandump)
        .flags(&[F::FAST])
        .keys(KEY_RW)
        .doc("key iterator", "Gives the next chunk of a Bloom filter's dump."),
    writer("bf.loadchunk", 4, loadchunk).grows_by(any_size)
        .doc("key iterator data", "Loads a chunk of a Bloom filter's dump."),
];

const FULL: CommandError = CommandError::Message("ERR non scaling filter is full");
const BAD_DATA: CommandError = CommandError::Message("ERR received bad data");

/// What a client asks of a new filter.
#[derive(Clone, Copy)]
struct FilterOptions {
    capacity: usize,
    error_rate: f64,
    expansion: usize,
    non_scaling: bool,
}

impl FilterOptions {
    fn default(settings: &Settings) -> Self {
        Self {
            capacity: settings.bf_initial_size,
            error_rate: settings.bf_error_rate,
            expansion: settings.bf_expansion_factor,
            non_scaling: false,
        }
    }

    fn rate_text(&self) -> DoubleText {
        DoubleText::new(self.error_rate)
    }

    fn build(&self, allowance: &mut Allowance) -> CommandResult<Bloom> {
        let scales = !self.non_scaling && self.expansion > 0;
        let shape = Shape::first(self.capacity, self.error_rate, scales)
            .ok_or(CommandError::Message("ERR could not create filter"))?;
        allowance.take(shape.bytes)?;
        Ok(Bloom::new(shape, self.expansion, scales))
    }
}

/// BF.RESERVE key error_rate capacity [EXPANSION expansion] [NONSCALING]
fn reserve(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    check_arity(args.len() <= 6)?;
    let (key, mut request) = (args.key()?, FilterOptions::default(db.settings()));
    request.error_rate = double(args.arg()?, "ERR bad error rate")?;
    ensure(
        request.error_rate > 0.0 && request.error_rate < 1.0,
        "ERR error rate must be in the range (0.000000, 1.000000)",
    )?;
    request.capacity = within(
        integer(args.arg()?, "ERR bad capacity")?,
        1..=MAX_CAPACITY,
        "ERR capacity must be in the range [1, 1073741824]",
    )?;
    request.non_scaling = after(args, "NONSCALING").is_some();
    if let Some(mut rest) = after(args, "EXPANSION") {
        let text = rest
            .next()
            .ok_or(CommandError::Message("ERR no expansion"))?;
        request.expansion = within(
            integer(text, "ERR bad expansion")?,
            0..=MAX_EXPANSION,
            "ERR expansion must be in the range [0, 32768]",
        )?;
        let agrees = !request.non_scaling || request.expansion == 0;
        ensure(agrees, "Nonscaling filters cannot expand")?;
    }
    if probe::<Bloom>(db, key)?.is_some() {
        return Err(ITEM_EXISTS);
    }
    store(db, key, request.build(&mut db.allowance())?, "bf.reserve");
    let expands = !request.non_scaling || request.expansion == 0;
    let expansion = expands.then_some(("EXPANSION", request.expansion));
    let options = (expansion, request.non_scaling.then_some("NONSCALING"));
    let rate = request.rate_text();
    db.rewrite_if_changed(&[
        &"BF.RESERVE",
        &key,
        &rate.as_bytes(),
        &request.capacity,
        &options,
    ]);
    reply.ok();
    Ok(())
}

/// A filter that is open for adding items.
struct Adder<'w> {
    filter: Write<'w, Bloom>,
    allowance: Allowance,
    changed: bool,
}

impl<'w> Adder<'w> {
    /// A missing filter is made as requested.
    #[inline]
    fn open(db: &'w mut Db, key: &'w [u8], request: Option<FilterOptions>) -> CommandResult<Self> {
        let mut allowance = db.allowance();
        let mut filter = db.write_or_create(key)?;
        let changed = filter.is_new();
        if changed {
            filter.set_object(request.ok_or(NOT_FOUND)?.build(&mut allowance)?);
        }
        Ok(Self {
            filter,
            allowance,
            changed,
        })
    }

    /// Tells whether the item is new.
    #[inline]
    fn add(&mut self, hashes: Hashes) -> CommandResult<bool> {
        let filter = self.filter.sketch();
        loop {
            match filter.add(hashes) {
                Added::Yes => break,
                Added::AlreadyThere => return Ok(false),
                Added::Full => return Err(FULL),
                Added::RateExhausted => {
                    return Err(CommandError::Message("ERR problem inserting into filter"));
                }
                Added::NeedsLayer(shape) => {
                    self.allowance.take(shape.bytes)?;
                    filter.grow(shape);
                }
            }
        }
        self.changed = true;
        Ok(true)
    }

    /// The reply ends with the first item that a non-scaling filter has no room for. Tells how
    /// many items came before the first that was refused; no later one changes anything.
    fn add_all(
        mut self,
        items: Args,
        event: &'static str,
        reply: &mut Reply,
    ) -> CommandResult<usize> {
        let mut accepted = items.len();
        check_work(items.len(), self.filter.sketch().steps_per_item())?;
        let mut items = Lookahead::new(items);
        reply.counted(Aggregate::Array, |reply| {
            let mut len = 0;
            while let Some(hashes) = items.next(|item| self.filter.sketch().prepare(item)) {
                len += 1;
                match self.add(hashes) {
                    Ok(is_new) => reply.boolean(is_new),
                    Err(error) => {
                        accepted = accepted.min(len - 1);
                        element_error(reply, &error);
                        if error == FULL {
                            break;
                        }
                    }
                }
            }
            len
        });
        self.finish(event);
        Ok(accepted)
    }

    #[inline]
    fn finish(self, event: &'static str) {
        if self.changed {
            self.filter.commit(event);
        }
    }
}

/// Records an insertion that made the filter as requested, or else found it.
fn record_insert(db: &mut Db, key: &[u8], made: Option<FilterOptions>, items: Args) {
    let Some(request) = made else {
        return db.rewrite_if_changed(&[&"BF.MADD", &key, &items]);
    };
    let rate = request.rate_text();
    let size = (("CAPACITY", request.capacity), ("ERROR", rate.as_bytes()));
    let growth = (
        ("EXPANSION", request.expansion),
        request.non_scaling.then_some("NONSCALING"),
    );
    db.rewrite_if_changed(&[&"BF.INSERT", &key, &size, &growth, &"ITEMS", &items]);
}

fn add_items(
    db: &mut Db,
    (key, mut items): (&[u8], Args),
    request: Option<FilterOptions>,
    event: &'static str,
    reply: &mut Reply,
) -> CommandResult {
    let adder = Adder::open(db, key, request)?;
    let made = request.filter(|_| adder.filter.is_new());
    let accepted = adder.add_all(items, event, reply)?;
    record_insert(db, key, made, items.split_off(accepted).unwrap_or(items));
    Ok(())
}

/// BF.ADD key item
fn add(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let request = FilterOptions::default(db.settings());
    let (key, items) = (args.key()?, args);
    let mut adder = Adder::open(db, key, Some(request))?;
    let is_new = adder.filter.is_new();
    reply.boolean(adder.add(Hashes::of(args.arg()?))?);
    adder.finish("bf.add");
    if is_new {
        record_insert(db, key, Some(request), items);
    }
    Ok(())
}

/// BF.MADD key item [item ...]
fn madd(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let request = FilterOptions::default(db.settings());
    add_items(db, (args.key()?, args), Some(request), "bf.madd", reply)
}

/// BF.INSERT key [CAPACITY capacity] [ERROR error] [EXPANSION expansion] [NOCREATE] [NONSCALING]
/// ITEMS item [item ...]
fn insert(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, mut request, mut creates) =
        (args.key()?, FilterOptions::default(db.settings()), true);
    let words = ["CAPACITY", "EXPANSION", "ERROR", "NONSCALING", "NOCREATE"];
    insert_options(&mut args, &words, |word, value| {
        match word {
            "CAPACITY" => request.capacity = size(value()?, 1..=MAX_CAPACITY, "Bad capacity")?,
            "EXPANSION" => request.expansion = size(value()?, 0..=MAX_EXPANSION, "Bad expansion")?,
            "ERROR" => request.error_rate = proportion(value()?, "Bad error rate")?,
            "NONSCALING" => request.non_scaling = true,
            _ => creates = false,
        }
        Ok(())
    })?;
    add_items(
        db,
        (key, args),
        creates.then_some(request),
        "bf.insert",
        reply,
    )
}

/// BF.EXISTS key item
///
/// A key of another type holds no item.
fn exists(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, item) = (args.key()?, args.arg()?);
    let filter = read::<Bloom>(db, key).unwrap_or(None);
    reply.boolean(filter.is_some_and(|filter| filter.contains(Hashes::of(item))));
    Ok(())
}

/// BF.MEXISTS key item [item ...]
fn mexists(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let filter = read::<Bloom>(db, args.key()?).unwrap_or(None);
    reply.array(args.len());
    let Some(filter) = filter else {
        args.for_each(|_| reply.boolean(false));
        return Ok(());
    };
    check_work(args.len(), filter.steps_per_item())?;
    let mut items = Lookahead::new(args);
    while let Some(hashes) = items.next(|item| filter.prepare(item)) {
        reply.boolean(filter.contains(hashes));
    }
    Ok(())
}

/// BF.CARD key
fn card(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.count(read(db, args.key()?)?.map_or(0, Bloom::items));
    Ok(())
}

/// BF.INFO key [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]
fn info(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    check_arity(args.len() <= 2)?;
    let filter: &Bloom = read(db, args.key()?)?.ok_or(NOT_FOUND)?;
    // RedisBloom's figure, so that it compares across servers. MEMORY USAGE has the cost here.
    let size = 32 + filter.array_lens().map(|bytes| 64 + bytes).sum::<usize>();
    let fields = [
        ("CAPACITY", ("Capacity", Some(filter.capacity()))),
        ("SIZE", ("Size", Some(size))),
        (
            "FILTERS",
            ("Number of filters", Some(filter.layers().len())),
        ),
        ("ITEMS", ("Number of items inserted", Some(filter.items()))),
        ("EXPANSION", ("Expansion rate", filter.expansion())),
    ];
    let write = |reply: &mut Reply, value: Option<usize>| match value {
        Some(value) => reply.count(value),
        None => reply.null(),
    };
    if args.is_empty() {
        reply.map(fields.len());
        for (_, (name, value)) in fields {
            reply.status(name);
            write(reply, value);
        }
        return Ok(());
    }
    let (name, value) =
        (args.choice(&fields)).ok_or(CommandError::Message("Invalid information value"))?;
    if reply.is_resp3() {
        reply.map(1);
        reply.status(name);
    } else {
        reply.array(1);
    }
    write(reply, value);
    Ok(())
}

/// BF.DEBUG key
fn debug(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    check_arity(args.len() == 1)?;
    let filter: &Bloom = read(db, args.key()?)?.ok_or(NOT_FOUND)?;
    reply.array(1 + filter.layers().len());
    reply.bulk(format!("size:{}", filter.items()));
    for Layer { shape, items, .. } in filter.layers() {
        let Shape {
            bytes,
            hashes,
            capacity,
            ..
        } = shape;
        let (bits, ratio) = (bytes * 8, six_digits(shape.error_rate));
        reply.bulk(format!(
            "bytes:{bytes} bits:{bits} hashes:{hashes} hashwidth:64 capacity:{capacity} \
             size:{items} ratio:{ratio}"
        ));
    }
    Ok(())
}

/// A number between 0 and 1, as C's `%g` writes it.
fn six_digits(rate: f64) -> String {
    let text = format!("{rate:.5e}");
    match text.split_once("e-") {
        Some((digits, exponent)) if exponent.len() > 1 || exponent > "4" => {
            let digits = digits.trim_end_matches('0').trim_end_matches('.');
            format!("{digits}e-{exponent:0>2}")
        }
        _ => text.parse().unwrap_or(rate).to_string(),
    }
}

/// BF.SCANDUMP key iterator
fn scandump(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let filter: &Bloom = read(db, args.key()?)?.ok_or(NOT_FOUND)?;
    let cursor = integer(args.arg()?, "Second argument must be numeric")?;
    let cursor = usize::try_from(cursor).unwrap_or(usize::MAX);
    let chunk = match cursor {
        0 => Some(filter.header()),
        _ => filter.chunk(cursor - 1),
    };
    match chunk {
        Some(chunk) => write_chunk(reply, cursor, &chunk),
        None => {
            reply.array(2);
            reply.integer(0);
            reply.bulk("");
        }
    }
    Ok(())
}

/// BF.LOADCHUNK key iterator data
fn loadchunk(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let cursor = integer(args.arg()?, "ERR Second argument must be numeric")?;
    let data = args.arg()?;
    if cursor == 1 && probe::<Bloom>(db, key)?.is_none() {
        let header = Header::parse(data).ok_or(BAD_DATA)?;
        db.check_allocation(header.bytes())?;
        store(db, key, header.into_filter(), "bf.loadchunk");
    } else {
        let mut filter = db.write::<Bloom>(key)?.ok_or(NOT_FOUND)?;
        let offset = chunk_offset(cursor, data).ok_or(BAD_DATA)?;
        (filter.sketch().load_chunk(offset, data)).map_err(|misfit| {
            CommandError::Message(match misfit {
                ChunkError::PastTheEnd => "ERR invalid offset - no link found",
                ChunkError::TooLong => "ERR invalid chunk - Too big for current filter",
            })
        })?;
        filter.commit("bf.loadchunk");
    }
    reply.ok();
    Ok(())
}
