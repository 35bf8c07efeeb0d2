//! Lists, sets, sorted sets and hashes. The elements of a small one are gathered, and then packed as
//! the settings say. Those of a large one go into its object one by one.

use tessera_protocol::parse_integer;

use super::wire::{Source, Strings, take, take_array, take_integer};
use super::{Error, Loading, Reader, Result, VALKEY_VERSION, ensure, listpack, tag, ziplist};
use crate::types::compact;
use crate::types::dict::Dict;
use crate::types::hash::{Field, Hash, MAX_DEADLINE};
use crate::types::hashtable::Hashtable;
use crate::types::list::List;
use crate::types::set::{Member, Set};
use crate::types::sorted_set::{Large, Scored, SortedSet};
use crate::value::Value;
use crate::{Millis, PackLimits, Settings};

/// The kinds of a list's node.
const ONE_ITEM: u64 = 1;
const LISTPACK: u64 = 2;

/// The text of any integer fits.
const MAX_DIGITS: usize = 20;
/// No setting packs a list of more bytes.
const MAX_PACKED_LIST: usize = 64 << 10;

/// Elements, each of some strings and an `E`.
enum Elements<T, E> {
    /// Few and short enough to be packed or compact. They may not be distinct.
    Gathered(Strings, Vec<E>),
    Object(T),
}

/// Reads a count, and has `read` give that many elements. Beyond `limits` and those of a compact
/// table they go into a full one, of which `insert` tells whether it lacked the element.
fn counted<T, E, const N: usize>(
    reader: &mut Reader,
    limits: PackLimits,
    mut read: impl FnMut(&mut Reader, &mut [Vec<u8>; N]) -> Result<E>,
    new: impl FnOnce() -> T,
    insert: impl Fn(&mut T, [&[u8]; N], E) -> bool,
) -> Result<Elements<T, E>> {
    let (count, mut element) = (reader.number()?, [const { Vec::new() }; N]);
    let (mut strings, mut extras) = (Strings::default(), Vec::new());
    let (mut is_packed, mut bytes) = (count <= limits.entries as u64, 0);
    for later in (0..count).rev() {
        let extra = read(reader, &mut element)?;
        is_packed &= element.iter().all(|text| text.len() <= limits.value);
        bytes += element.iter().map(Vec::len).sum::<usize>();
        if is_packed || (count <= compact::max_len(limits) as u64 && bytes <= compact::MAX_BYTES) {
            element.iter().for_each(|text| strings.push(text));
            extras.push(extra);
            continue;
        }
        let mut object = new();
        let mut add = |texts: [&[u8]; N], extra| ensure(insert(&mut object, texts, extra));
        (strings.records()?.zip(extras)).try_for_each(|(texts, extra)| add(texts, extra))?;
        add(element.each_ref().map(Vec::as_slice), extra)?;
        for _ in 0..later {
            let extra = read(reader, &mut element)?;
            add(element.each_ref().map(Vec::as_slice), extra)?;
        }
        return Ok(Elements::Object(object));
    }
    Ok(Elements::Gathered(strings, extras))
}

/// Appends the elements that one string holds.
type Unpack = fn(&[u8], &mut Strings) -> Result;

/// Reads a string that holds all the elements.
fn block(reader: &mut Reader, read: Unpack) -> Result<Strings> {
    let mut strings = Strings::default();
    read(&reader.string()?, &mut strings).map(|()| strings)
}

/// There is at least one name, and none comes twice.
fn ensure_distinct<'a>(mut names: impl ExactSizeIterator<Item = &'a [u8]> + Clone) -> Result {
    /// Up to this many are quicker compared than hashed.
    const FEW: usize = 8;
    if names.len() == 0 {
        return Err(Error::Empty);
    }
    if names.len() <= FEW {
        while let Some(name) = names.next() {
            ensure(names.clone().all(|later| later != name))?;
        }
        return Ok(());
    }
    let mut seen = foldhash::HashSet::with_capacity_and_hasher(names.len(), Default::default());
    ensure(names.all(|name| seen.insert(name)))
}

/// A list in the making.
struct Items<'a> {
    gathered: Strings,
    /// The least that those take when packed.
    bytes: usize,
    /// It has all items, once they are too many to be packed.
    list: Option<List>,
    settings: &'a Settings,
}

impl Items<'_> {
    fn push(&mut self, item: &[u8]) {
        self.bytes += 2 + if item.len() > MAX_DIGITS {
            item.len()
        } else {
            0
        };
        if self.bytes <= MAX_PACKED_LIST {
            return self.gathered.push(item);
        }
        let list = self.list.get_or_insert_with(|| {
            let mut list = List::default();
            (self.gathered.iter()).for_each(|item| list.append(item, self.settings));
            list
        });
        list.append(item, self.settings);
    }
}

pub(super) fn read_list(tag: u8, reader: &mut Reader, loading: &Loading) -> Result<Value<'static>> {
    let mut items = Items {
        gathered: Strings::default(),
        bytes: 0,
        list: None,
        settings: loading.settings,
    };
    let (mut node, mut unpacked) = (Vec::new(), Strings::default());
    let nodes = match tag {
        tag::LIST_ZIPLIST => 1,
        _ => reader.number()?,
    };
    for _ in 0..nodes {
        let unpack: Option<Unpack> = match tag {
            tag::LIST => None,
            tag::LIST_ZIPLIST | tag::LIST_ZIPLISTS => Some(ziplist::read),
            _ => match reader.number()? {
                ONE_ITEM => None,
                LISTPACK => Some(listpack::read),
                _ => return Err(Error::Damaged),
            },
        };
        reader.string_into(&mut node)?;
        let Some(unpack) = unpack else {
            items.push(&node);
            continue;
        };
        unpacked.clear();
        unpack(&node, &mut unpacked)?;
        unpacked.iter().for_each(|item| items.push(item));
    }
    match items.list {
        Some(list) => Ok(Value::object(list)),
        None if items.gathered.len() == 0 => Err(Error::Empty),
        None => Ok(List::value(items.gathered.iter(), loading.settings)),
    }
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
        tag::SET => {
            let (settings, packed) = (loading.settings, loading.settings.set_max_listpack);
            let limits = PackLimits {
                entries: packed.entries.max(settings.set_max_intset_entries),
                value: packed.value.max(MAX_DIGITS),
            };
            match counted(
                reader,
                limits,
                |reader, [member]| reader.string_into(member),
                || Set(Hashtable::Full(Box::new(Dict::new(loading.rng.u64(..))))),
                |set, [member], ()| set.insert(member),
            )? {
                Elements::Gathered(members, _) => Ok(members),
                Elements::Object(set) => return Ok(Value::object(set)),
            }
        }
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
        len => parse_score(reader.take(len.into())?),
    }
}

pub(super) fn read_sorted_set(
    tag: u8,
    reader: &mut Reader,
    loading: &mut Loading,
) -> Result<Value<'static>> {
    let (limits, seed) = (loading.settings.zset_max_listpack, loading.rng.u64(..));
    let (strings, scores) = match tag {
        tag::ZSET_ZIPLIST => (block(reader, ziplist::read)?, Vec::new()),
        tag::ZSET_LISTPACK => (block(reader, listpack::read)?, Vec::new()),
        _ => match counted(
            reader,
            limits,
            |reader, [member]| (reader.string_into(member)).and_then(|()| read_score(tag, reader)),
            || Box::new(Large::empty(seed)),
            |set, [member], score| !score.is_nan() && set.insert_new(Scored::new(member, score)),
        )? {
            Elements::Gathered(members, scores) => (members, scores),
            Elements::Object(set) => return Ok(Value::object(SortedSet::Large(set))),
        },
    };
    let entries: Vec<_> = if scores.is_empty() {
        let scored = |[member, score]: [_; 2]| Ok(Scored::new(member, parse_score(score)?));
        strings.records()?.map(scored).collect::<Result<_>>()?
    } else {
        let scored = |(member, score)| Scored::new(member, score);
        strings.iter().zip(scores).map(scored).collect()
    };
    ensure(entries.iter().all(|entry| !entry.score.is_nan()))?;
    ensure_distinct(entries.iter().map(|entry| entry.member))?;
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

/// Reads a field of a hash that is not packed, and gives its deadline.
fn read_field(
    (tag, version, earliest): (u8, u16, Millis),
    reader: &mut Reader,
    texts: &mut [Vec<u8>; 2],
) -> Result<Option<Millis>> {
    let is_valkey = tag == tag::HASH_TIMED_EARLY && version == VALKEY_VERSION;
    let stored = match tag == tag::HASH || is_valkey {
        true => 0,
        false => reader.number()?,
    };
    (texts.iter_mut()).try_for_each(|text| reader.string_into(text))?;
    if !is_valkey {
        return deadline(stored, earliest.saturating_sub(1));
    }
    let time = reader.time()?;
    ensure(time >= -1).map(|()| (time >= 0).then_some(time.min(MAX_DEADLINE)))
}

pub(super) fn read_hash(
    tag: u8,
    reader: &mut Reader,
    loading: &mut Loading,
) -> Result<Value<'static>> {
    fn timed<'a>(key: &'a [u8], value: &'a [u8], deadline: Option<Millis>) -> Field<'a> {
        Field {
            key,
            value,
            deadline,
        }
    }
    let (limits, seed) = (loading.settings.hash_max_listpack, loading.rng.u64(..));
    let earliest = match tag {
        tag::HASH_TIMED | tag::HASH_TIMED_LISTPACK => reader.time()?,
        _ => 1,
    };
    let (strings, deadlines) = match tag {
        tag::HASH | tag::HASH_TIMED_EARLY | tag::HASH_TIMED => match counted(
            reader,
            limits,
            |reader, texts| read_field((tag, loading.version, earliest), reader, texts),
            || Box::new(Dict::new(seed)),
            |dict, [key, value], deadline| dict.insert(timed(key, value, deadline)),
        )? {
            Elements::Gathered(texts, deadlines) => (texts, deadlines),
            Elements::Object(dict) => {
                return Ok(Value::object(Hash(Hashtable::Full(dict))));
            }
        },
        tag::HASH_ZIPMAP => (block(reader, read_zipmap)?, Vec::new()),
        tag::HASH_ZIPLIST => (block(reader, ziplist::read)?, Vec::new()),
        _ => (block(reader, listpack::read)?, Vec::new()),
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
    Ok(Hash::value(&fields, limits, seed))
}
