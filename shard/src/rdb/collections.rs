//! Lists, sets, sorted sets and hashes, in every encoding that Redis has had.

use tessera_protocol::parse_integer;

use super::wire::{Reader, Strings, take, take_array, take_integer};
use super::{Error, Loading, Result, VALKEY_VERSION, ensure, listpack, tag, ziplist};
use crate::Millis;
use crate::types::hash::{Field, Hash, MAX_DEADLINE};
use crate::types::list::List;
use crate::types::set::{Member, Set};
use crate::types::sorted_set::{Scored, SortedSet};
use crate::value::Value;

/// The kinds of a list's node.
const ONE_ITEM: u64 = 1;
const LISTPACK: u64 = 2;

/// Reads a count, and has `read` add that many records.
fn counted(
    reader: &mut Reader,
    mut read: impl FnMut(&mut Reader, &mut Strings) -> Result,
) -> Result<Strings> {
    let mut strings = Strings::default();
    (0..reader.count()?).try_for_each(|_| read(reader, &mut strings))?;
    Ok(strings)
}

fn one(reader: &mut Reader, strings: &mut Strings) -> Result {
    reader.string().map(|string| strings.push(&string))
}

fn two(reader: &mut Reader, strings: &mut Strings) -> Result {
    one(reader, strings).and_then(|()| one(reader, strings))
}

/// Reads a string that holds all the elements.
fn block(reader: &mut Reader, read: fn(&[u8], &mut Strings) -> Result) -> Result<Strings> {
    let mut strings = Strings::default();
    read(&reader.string()?, &mut strings).map(|()| strings)
}

/// There is at least one name, and none comes twice.
fn ensure_distinct<'a>(mut names: impl ExactSizeIterator<Item = &'a [u8]>) -> Result {
    if names.len() == 0 {
        return Err(Error::Empty);
    }
    let mut seen = foldhash::HashSet::with_capacity_and_hasher(names.len(), Default::default());
    ensure(names.all(|name| seen.insert(name)))
}

pub(super) fn read_list(tag: u8, reader: &mut Reader, loading: &Loading) -> Result<Value<'static>> {
    let items = match tag {
        tag::LIST => counted(reader, one),
        tag::LIST_ZIPLIST => block(reader, ziplist::read),
        tag::LIST_ZIPLISTS => counted(reader, |reader, items| {
            ziplist::read(&reader.string()?, items)
        }),
        _ => counted(reader, |reader, items| match reader.number()? {
            ONE_ITEM => one(reader, items),
            LISTPACK => listpack::read(&reader.string()?, items),
            _ => Err(Error::Damaged),
        }),
    }?;
    if items.len() == 0 {
        return Err(Error::Empty);
    }
    Ok(List::value(items.iter(), loading.settings))
}

/// `| width: 4 | count: 4 | the integers in ascending order |`
fn read_intset(mut rest: &[u8], members: &mut Strings) -> Result {
    let width = u32::from_le_bytes(take_array(&mut rest)?) as usize;
    let count = u32::from_le_bytes(take_array(&mut rest)?) as usize;
    ensure(matches!(width, 2 | 4 | 8) && rest.len() == width * count)?;
    let mut previous = None;
    while !rest.is_empty() {
        let value = take_integer(&mut rest, width)?;
        ensure(previous.replace(value) < Some(value))?;
        members.push_integer(value);
    }
    Ok(())
}

pub(super) fn read_set(
    tag: u8,
    reader: &mut Reader,
    loading: &mut Loading,
) -> Result<Value<'static>> {
    let strings = match tag {
        tag::SET => counted(reader, one),
        tag::SET_INTSET => block(reader, read_intset),
        _ => block(reader, listpack::read),
    }?;
    ensure_distinct(strings.iter())?;
    let members: Vec<_> = strings.iter().map(Member::Borrowed).collect();
    Ok(Set::value_of(
        &members,
        loading.settings,
        loading.rng.fork(),
    ))
}

fn parse_score(text: &[u8]) -> Result<f64> {
    let score = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    score.ok_or(Error::Damaged)
}

fn read_score(tag: u8, reader: &mut Reader) -> Result<f64> {
    if tag == tag::ZSET {
        return reader.double();
    }
    match reader.byte()? {
        253 => Ok(f64::NAN),
        254 => Ok(f64::INFINITY),
        255 => Ok(f64::NEG_INFINITY),
        len => parse_score(reader.raw(len.into())?),
    }
}

pub(super) fn read_sorted_set(
    tag: u8,
    reader: &mut Reader,
    loading: &mut Loading,
) -> Result<Value<'static>> {
    let mut scores = Vec::new();
    let strings = match tag {
        tag::ZSET_ZIPLIST => block(reader, ziplist::read),
        tag::ZSET_LISTPACK => block(reader, listpack::read),
        _ => counted(reader, |reader, members| {
            one(reader, members)?;
            read_score(tag, reader).map(|score| scores.push(score))
        }),
    }?;
    let entries: Vec<_> = if scores.is_empty() {
        let scored = |[member, score]: [_; 2]| Ok(Scored::new(member, parse_score(score)?));
        strings.records()?.map(scored).collect::<Result<_>>()?
    } else {
        let scored = |(member, score)| Scored::new(member, score);
        strings.iter().zip(scores).map(scored).collect()
    };
    ensure(entries.iter().all(|entry| !entry.score.is_nan()))?;
    ensure_distinct(entries.iter().map(|entry| entry.member))?;
    let (limits, seed) = (loading.settings.zset_max_listpack, loading.rng.u64(..));
    Ok(SortedSet::value(entries, limits, seed))
}

/// ```text
/// | pairs: 1, or 254 for "many" | length | name | length | spare: 1 | value | spare bytes | ... | 0xff |
/// length: | 0 to 253 |  or  | 254 | 4 bytes |
/// ```
fn read_zipmap(mut rest: &[u8], strings: &mut Strings) -> Result {
    let length = |rest: &mut &[u8]| match take_array(rest)? {
        [0xff] => Err(Error::Damaged),
        [254] => take_array(rest).map(|bytes| u32::from_le_bytes(bytes) as usize),
        [short] => Ok(short.into()),
    };
    let [count] = take_array(&mut rest)?;
    while rest != [0xff] {
        let len = length(&mut rest)?;
        strings.push(take(&mut rest, len)?);
        let (len, [spare]) = (length(&mut rest)?, take_array(&mut rest)?);
        strings.push(take(&mut rest, len)?);
        take(&mut rest, spare.into())?;
    }
    ensure(count == 254 || usize::from(count) * 2 == strings.len())
}

/// A field's deadline in Redis's forms, where 0 means none.
fn deadline(stored: u64, base: Millis) -> Result<Option<Millis>> {
    if stored == 0 {
        return Ok(None);
    }
    let time = base.saturating_add_unsigned(stored);
    ensure((0..=MAX_DEADLINE).contains(&time)).map(|()| Some(time))
}

/// The names and values of a hash, and the deadlines if the encoding has them apart from those.
fn read_fields(
    tag: u8,
    reader: &mut Reader,
    version: u16,
) -> Result<(Strings, Vec<Option<Millis>>)> {
    let mut deadlines = Vec::new();
    let earliest = match tag {
        tag::HASH_TIMED | tag::HASH_TIMED_LISTPACK => reader.time()?,
        _ => 1,
    };
    let strings = match tag {
        tag::HASH => counted(reader, two),
        tag::HASH_ZIPMAP => block(reader, read_zipmap),
        tag::HASH_ZIPLIST => block(reader, ziplist::read),
        tag::HASH_TIMED_EARLY if version == VALKEY_VERSION => counted(reader, |reader, strings| {
            two(reader, strings)?;
            let time = reader.time()?;
            deadlines.push((time >= 0).then_some(time.min(MAX_DEADLINE)));
            ensure(time >= -1)
        }),
        tag::HASH_TIMED_EARLY | tag::HASH_TIMED => counted(reader, |reader, strings| {
            deadlines.push(deadline(reader.number()?, earliest.saturating_sub(1))?);
            two(reader, strings)
        }),
        _ => block(reader, listpack::read),
    }?;
    Ok((strings, deadlines))
}

pub(super) fn read_hash(
    tag: u8,
    reader: &mut Reader,
    loading: &mut Loading,
) -> Result<Value<'static>> {
    let (strings, deadlines) = read_fields(tag, reader, loading.version)?;
    let timed = |key, value, deadline| Field {
        key,
        value,
        deadline,
    };
    let fields: Vec<_> = if matches!(
        tag,
        tag::HASH_TIMED_LISTPACK_EARLY | tag::HASH_TIMED_LISTPACK
    ) {
        let field = |[key, value, time]: [_; 3]| {
            let time = parse_integer(time).ok_or(Error::Damaged)?;
            Ok(timed(key, value, deadline(time as u64, 0)?))
        };
        strings.records()?.map(field).collect::<Result<_>>()?
    } else {
        let mut deadlines = deadlines.into_iter();
        let field = |[key, value]: [_; 2]| timed(key, value, deadlines.next().flatten());
        strings.records()?.map(field).collect()
    };
    ensure_distinct(fields.iter().map(|field| field.key))?;
    let (limits, seed) = (loading.settings.hash_max_listpack, loading.rng.u64(..));
    Ok(Hash::value(&fields, limits, seed))
}
