//! Streams. Each later encoding adds to the one before it, so their type bytes are compared.
//!
//! ```text
//! stream: | nodes | length | last id | counters | groups | producers |
//! node:   its base id, and a listpack of | live | deleted | n | n names | 0 | entry ... |
//! entry:  | flags | ms − base | seq − base | n values, or a count and pairs | its element count |
//! group:  | name | last id | entries read | pending entries | consumers | released ids |
//! ```

use tessera_protocol::parse_integer;

use super::wire::Strings;
use super::{Error, Loading, Reader, Result, ensure, listpack, tag};
use crate::types::stream::{
    ConsumerGroup, Delivery, Id, Log, MAX_ENTRY_BYTES, Pairs, Pending, Stream, Window,
};
use crate::{Millis, Settings};

const DELETED: i64 = 1;
pub(super) const SAME_NAMES: i64 = 2;
/// Stands for a count of entries read that is not known.
pub(super) const UNKNOWN: u64 = u64::MAX;

/// The ranges of XCFGSET.
const MAX_WINDOW: Window = Window {
    seconds: 86_400,
    size: 10_000,
};

fn id_from(bytes: [u8; 16]) -> Id {
    let both = u128::from_be_bytes(bytes);
    Id::new((both >> 64) as u64, both as u64)
}

impl Reader<'_> {
    fn id(&mut self) -> Result<Id> {
        Ok(Id::new(self.number()?, self.number()?))
    }

    fn past_time(&mut self) -> Result<Millis> {
        self.time()
            .and_then(|time| ensure(time >= 0).map(|()| time))
    }

    /// A number that a reply can hold.
    fn counter(&mut self) -> Result<i64> {
        self.number()?.try_into().map_err(|_| Error::Damaged)
    }
}

pub(super) fn read(tag: u8, reader: &mut Reader, loading: &Loading) -> Result<Stream> {
    let mut stream = Stream::new(loading.settings);
    for _ in 0..reader.number()? {
        read_node(reader, &mut stream, loading.settings)?;
    }
    let (len, last_id) = (reader.number()?, reader.id()?);
    ensure(len == stream.log().len() as u64 && last_id >= stream.log().last_id())?;
    let (mut max_deleted_id, mut entries_added) = (Id::ZERO, len);
    if tag >= tag::STREAM_COUNTERS {
        // The first id follows from the entries.
        reader.id()?;
        (max_deleted_id, entries_added) = (reader.id()?, reader.number()?);
    }
    stream.set_counters(last_id, entries_added, max_deleted_id);
    for _ in 0..reader.number()? {
        let name = reader.string()?;
        let group = read_group(tag, reader, stream.log())?;
        ensure(stream.insert_group(&name, group))?;
    }
    if tag >= tag::STREAM_PRODUCERS {
        read_producers(reader, &mut stream, loading.now)?;
    }
    Ok(stream)
}

/// The unread elements of a node.
struct Elements<I>(I);

impl<'a, I: ExactSizeIterator<Item = &'a [u8]>> Elements<I> {
    fn integer(&mut self) -> Result<i64> {
        self.0.next().and_then(parse_integer).ok_or(Error::Damaged)
    }

    fn count(&mut self) -> Result<usize> {
        let count = self.integer()? as usize;
        ensure(count <= self.0.len()).map(|()| count)
    }

    fn text(&mut self) -> Result<&'a [u8]> {
        self.0.next().ok_or(Error::Damaged)
    }
}

fn read_node(reader: &mut Reader, stream: &mut Stream, settings: &Settings) -> Result {
    let base = id_from(reader.string()?.try_into().map_err(|_| Error::Damaged)?);
    let mut strings = Strings::default();
    listpack::read(&reader.string()?, &mut strings)?;
    let mut node = Elements(strings.iter());
    let (live, deleted, before) = (node.count()?, node.count()?, stream.log().len());
    let names: Vec<_> = (0..node.count()?)
        .map(|_| node.text())
        .collect::<Result<_>>()?;
    ensure(node.integer()? == 0)?;
    let mut pairs = Vec::new();
    for _ in 0..live + deleted {
        let (start, flags) = (node.0.len(), node.integer()?);
        let ms = base.ms.wrapping_add_signed(node.integer()?);
        let id = Id::new(ms, base.seq.wrapping_add_signed(node.integer()?));
        pairs.clear();
        if flags & SAME_NAMES != 0 {
            // Long names that many entries share may be stored again for each.
            reader.expand(names.iter().map(|name| name.len()).sum())?;
            for &name in &names {
                pairs.push((name, node.text()?));
            }
        } else {
            for _ in 0..node.count()? {
                pairs.push((node.text()?, node.text()?));
            }
        }
        let used = start - node.0.len();
        ensure(node.integer()? == used as i64 && !pairs.is_empty())?;
        if flags & DELETED == 0 {
            let pairs = pairs.iter().copied();
            ensure(id > stream.log().last_id() && pairs.bytes() <= MAX_ENTRY_BYTES)?;
            stream.push(id, pairs, settings);
        }
    }
    ensure(node.0.len() == 0 && stream.log().len() - before == live)
}

fn read_group(tag: u8, reader: &mut Reader, log: &Log) -> Result<ConsumerGroup> {
    let last_delivered = reader.id()?;
    let entries_read = match tag {
        tag::STREAM => log.added_up_to(last_delivered),
        _ => Some(reader.number()?).filter(|read| *read != UNKNOWN),
    };
    let mut pending = Pending::default();
    for before in 0..reader.number()? {
        let (id, time, count) = (
            id_from(reader.array()?),
            reader.past_time()?,
            reader.counter()?,
        );
        let owner = None;
        pending.set(id, Delivery { owner, time, count });
        ensure(pending.len() as u64 > before)?;
    }
    for _ in 0..reader.number()? {
        let (name, seen_at) = (reader.string()?, reader.past_time()?);
        ensure(pending.find_consumer(&name).is_none())?;
        let consumer = pending.add_consumer(&name, seen_at);
        let active_at = if tag >= tag::STREAM_ACTIVITY {
            reader.time()?
        } else {
            seen_at
        };
        pending.consumer_mut(consumer).active_at = (active_at >= 0).then_some(active_at);
        for _ in 0..reader.number()? {
            ensure(pending.assign(id_from(reader.array()?), consumer))?;
        }
    }
    let released = match tag >= tag::STREAM_RELEASED {
        true => reader.number()?,
        false => 0,
    };
    ensure(released == pending.released_count() as u64)?;
    for _ in 0..released {
        let id = id_from(reader.array()?);
        let delivery = pending.get(id).filter(|delivery| delivery.owner.is_none());
        let (delivery, time) = (delivery.ok_or(Error::Damaged)?, 0);
        pending.set(id, Delivery { time, ..delivery });
    }
    // An id that is listed twice stands in for one that is not listed.
    let is_settled = |(_, delivery): (Id, Delivery)| delivery.owner.is_some() || delivery.time == 0;
    ensure(released == 0 || pending.range(Id::ALL).all(is_settled))?;
    Ok(ConsumerGroup {
        last_delivered,
        entries_read,
        pending,
    })
}

fn read_producers(reader: &mut Reader, stream: &mut Stream, now: Millis) -> Result {
    let mut up_to = |most: u32| {
        let number = reader.number()?;
        ensure((1..=most.into()).contains(&number)).map(|()| number as u32)
    };
    let (seconds, size) = (up_to(MAX_WINDOW.seconds)?, up_to(MAX_WINDOW.size)?);
    stream.set_window(Window { seconds, size });
    for _ in 0..reader.number()? {
        let producer = reader.string()?;
        for _ in 0..reader.number()? {
            // Each message costs a search for the producer's name.
            reader.expand(producer.len())?;
            let (message, id) = (reader.string()?, reader.id()?);
            ensure(stream.recall(&producer, &message).is_none())?;
            if id.ms.saturating_add(u64::from(seconds) * 1000) > now as u64 {
                stream.remember(&producer, &message, id, now);
            }
        }
    }
    stream.set_message_counts(reader.counter()? as u64, reader.counter()? as u64);
    Ok(())
}
