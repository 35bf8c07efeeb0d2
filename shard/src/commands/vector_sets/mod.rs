//! Vector set commands. As in Redis, none has a keyspace event of its own.

mod inspect;
mod similar;
mod write;

use std::ops::RangeInclusive;

use tessera_protocol::{parse_double, parse_integer};
use tessera_vectors::MAX_DIMENSION;

use crate::types::vector_set::VectorSet;
use crate::value::Stored;
use crate::{
    Args, Command, CommandError, CommandResult, Db, Flags, Handler, KeyFlags, KeySpec, Rules,
};

const fn command(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::data(name, arity, handler)
        .flags(&[Flags::MODULE])
        .rule(Rules::NAMED_IN_CAPITALS)
}

const fn reader(name: &'static str, arity: i32, handler: Handler) -> Command {
    command(name, arity, handler)
        .flags(&[Flags::READONLY])
        .keys(const { &[KeySpec::at(1, KeyFlags::RO_ACCESS)] })
}

const fn writer(name: &'static str, arity: i32, handler: Handler) -> Command {
    command(name, arity, handler)
        .flags(&[Flags::WRITE])
        .keys(const { &[KeySpec::at(1, KeyFlags::RW_ACCESS_UPDATE)] })
}

const FAST: &[Flags] = &[Flags::FAST];

pub(crate) static COMMANDS: &[Command] = &[
    writer("vadd", -5, write::vadd).flags(&[Flags::DENYOOM]).grows_by(write::growth).doc(
        "key [REDUCE dimension] <FP32 blob | VALUES count value [value ...]> element [CAS] [NOQUANT | Q8 | BIN] [EF effort] [SETATTR attributes] [M links]",
        "Adds an element to a vector set, or replaces its vector.",
    ),
    writer("vrem", 3, write::vrem).doc("key element", "Removes an element from a vector set."),
    writer("vsetattr", 4, write::vsetattr).flags(FAST).doc(
        "key element attributes",
        "Sets an element's attributes, or removes them if they are empty.",
    ),
    reader("vsim", -4, similar::vsim).doc(
        "key <ELE element | FP32 blob | VALUES count value [value ...]> [WITHSCORES] [WITHATTRIBS] [COUNT count] [EPSILON distance] [EF effort] [FILTER expression] [FILTER-EF effort] [TRUTH] [NOTHREAD]",
        "Returns the elements that are most similar to a vector or to an element.",
    ),
    reader("vcard", 2, inspect::vcard).flags(FAST).doc("key", "Counts a vector set's elements."),
    reader("vdim", 2, inspect::vdim).flags(FAST).doc("key", "Returns the dimension of a set's vectors."),
    reader("vemb", -3, inspect::vemb).flags(FAST).doc(
        "key element [RAW]",
        "Returns an element's vector, as nearly as it is kept.",
    ),
    reader("vgetattr", 3, inspect::vgetattr).flags(FAST).doc("key element", "Returns an element's attributes."),
    reader("vinfo", 2, inspect::vinfo).flags(FAST).doc("key", "Describes a vector set."),
    reader("vismember", 3, inspect::vismember).doc("key element", "Tells whether a vector set has an element."),
    reader("vlinks", -3, inspect::vlinks).flags(FAST).doc(
        "key element [WITHSCORES]",
        "Returns an element's neighbours in each layer of the graph.",
    ),
    reader("vrandmember", -2, inspect::vrandmember).doc("key [count]", "Returns random elements of a vector set."),
    reader("vrange", -4, inspect::vrange).doc(
        "key start end [count]",
        "Returns a vector set's elements in a range of names.",
    ),
];

const INVALID_VECTOR: CommandError = CommandError::Message("ERR invalid vector specification");
const POSITIVE: RangeInclusive<usize> = 1..=usize::MAX;

fn read<'d>(db: &'d mut Db, key: &[u8]) -> CommandResult<Option<&'d VectorSet>> {
    Ok(db.read::<VectorSet>(key)?.map(|stored| match stored {
        Stored::Object(set) => set,
        Stored::Packed(_) => unreachable!("a vector set is always an object"),
    }))
}

/// Reads a word and its value, if the word is next and is not the last argument.
fn option<'a>(args: &mut Args<'a>, word: &str) -> Option<&'a [u8]> {
    (args.len() > 1 && args.keyword(word)).then(|| args.next())?
}

fn within(text: &[u8], range: RangeInclusive<usize>) -> Option<usize> {
    let number = usize::try_from(parse_integer(text)?).ok();
    number.filter(|number| range.contains(number))
}

fn ef(text: &[u8]) -> CommandResult<usize> {
    within(text, 1..=1_000_000).ok_or(CommandError::Message("ERR invalid EF"))
}

/// Reads `FP32 blob` or `VALUES count value ...`.
fn vector(args: &mut Args) -> Option<Vec<f32>> {
    if let Some(blob) = option(args, "FP32") {
        let (numbers, rest) = blob.as_chunks();
        let is_valid = rest.is_empty() && (1..=MAX_DIMENSION).contains(&numbers.len());
        return is_valid.then(|| numbers.iter().copied().map(f32::from_le_bytes).collect());
    }
    let count = within(option(args, "VALUES")?, 1..=MAX_DIMENSION)?;
    let values = args.split_off(count)?;
    values
        .map(|value| Some(parse_double(value)? as f32))
        .collect()
}

fn wrong_dimension(given: usize, set: &VectorSet) -> CommandError {
    let dimension = set.dimension();
    format!("ERR Vector dimension mismatch - got {given} but set has {dimension}").into()
}

/// Applies the set's projection, if it has one.
fn projected(set: &VectorSet, numbers: Vec<f32>) -> CommandResult<Vec<f32>> {
    let given = numbers.len();
    match &set.projection {
        None if given == set.dimension() => Ok(numbers),
        None => Err(wrong_dimension(given, set)),
        Some(projection) if given == projection.input_dimension() => Ok(projection.apply(&numbers)),
        Some(projection) => Err(format!(
            "ERR Input dimension mismatch for projection - got {given} but projection expects {}",
            projection.input_dimension()
        )
        .into()),
    }
}
