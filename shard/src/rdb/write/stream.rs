//! Streams, laid out as [`crate::rdb::stream`] shows.

use super::Writer;
use super::listpack::Builder;
use crate::rdb::stream::{SAME_NAMES, UNKNOWN};
use crate::rdb::tag;
use crate::types::stream::{
    Consumer, ConsumerGroup, Delivery, Id, Pending, Producer, Producers, Stream, StreamEntry, Text,
    Window,
};
use crate::{Dialect, Millis, Settings};

pub(super) fn id_bytes(id: Id) -> [u8; 16] {
    (u128::from(id.ms) << 64 | u128::from(id.seq)).to_be_bytes()
}

impl Writer {
    fn id(&mut self, id: Id) -> &mut Self {
        self.number(id.ms).number(id.seq)
    }
}

/// The oldest encoding from which a reader works out the same stream. Valkey has no idempotent
/// producers, so their limits and counters are nothing to it, though what they remember is data.
pub(crate) fn oldest_tag(stream: &Stream, settings: &Settings) -> u8 {
    let (log, groups) = (stream.log(), || stream.groups().map(|(_, group)| group));
    let windows = [settings, &Settings::default()].map(|settings| Stream::new(settings).window());
    let differs = |consumer: &Consumer| consumer.active_at != Some(consumer.seen_at);
    let needs_producers = match settings.rdb_dialect {
        Dialect::Redis => stream.producers().is_some() || windows != [stream.window(); 2],
        Dialect::Valkey => stream.producers().is_some_and(|all| all.tracked() > 0),
    };
    if groups().any(|group| group.pending.released_count() > 0) {
        tag::STREAM_RELEASED
    } else if needs_producers {
        tag::STREAM_PRODUCERS
    } else if groups().any(|group| group.pending.consumers().any(differs)) {
        tag::STREAM_ACTIVITY
    } else if (log.entries_added(), log.max_deleted_id()) != (log.len() as u64, Id::ZERO)
        || groups().any(|group| group.entries_read != log.added_up_to(group.last_delivered))
    {
        tag::STREAM_COUNTERS
    } else {
        tag::STREAM
    }
}

pub(crate) fn write(stream: &Stream, settings: &Settings, out: &mut Writer) -> u8 {
    let tag = oldest_tag(stream, settings);
    out.count(stream.log().node_count());
    for entries in stream.log().nodes() {
        out.string(&id_bytes(entries[0].id)).string(&node(&entries));
    }
    write_counters(tag, stream, out);
    for (name, group) in stream.groups() {
        write_group_head(tag, name, group, out);
        write_pending(tag, &group.pending, out);
    }
    if tag >= tag::STREAM_PRODUCERS {
        write_producers_head(stream, out);
        for (name, producer) in stream.producers().into_iter().flat_map(Producers::iter) {
            write_producer(name, producer, out);
        }
        write_message_counts(stream, out);
    }
    tag
}

/// What lies between the nodes and the groups.
pub(super) fn write_counters(tag: u8, stream: &Stream, out: &mut Writer) {
    let log = stream.log();
    out.count(log.len()).id(log.last_id());
    if tag >= tag::STREAM_COUNTERS {
        out.id(log.first_id())
            .id(log.max_deleted_id())
            .number(log.entries_added());
    }
    out.count(stream.groups().len());
}

/// The listpack for some entries, of which the first gives the base id and the shared names.
pub(super) fn node(entries: &[StreamEntry]) -> Vec<u8> {
    let (mut node, base) = (Builder::new(), entries[0].id);
    let push = |node: &mut Builder, text| match text {
        Text::Bytes(bytes) => node.string(bytes),
        Text::Number(number) => node.integer(number as i64),
    };
    let names: Vec<_> = entries[0].fields().map(|[name, _]| name).collect();
    for count in [entries.len(), 0, names.len()] {
        node.integer(count as i64);
    }
    names.iter().for_each(|name| push(&mut node, *name));
    node.integer(0);
    for entry in entries {
        let is_same = entry
            .fields()
            .map(|[name, _]| name)
            .eq(names.iter().copied());
        let count = entry.field_count() as i64;
        node.integer(if is_same { SAME_NAMES } else { 0 });
        node.integer(entry.id.ms.wrapping_sub(base.ms) as i64);
        node.integer(entry.id.seq.wrapping_sub(base.seq) as i64);
        if is_same {
            entry.fields().for_each(|[_, value]| push(&mut node, value));
            node.integer(count + 3);
        } else {
            node.integer(count);
            entry
                .fields()
                .flatten()
                .for_each(|text| push(&mut node, text));
            node.integer(2 * count + 4);
        }
    }
    node.finish()
}

/// A group up to its first pending entry.
pub(super) fn write_group_head(tag: u8, name: &[u8], group: &ConsumerGroup, out: &mut Writer) {
    out.string(name).id(group.last_delivered);
    if tag >= tag::STREAM_COUNTERS {
        out.number(group.entries_read.unwrap_or(UNKNOWN));
    }
    out.count(group.pending.len());
}

pub(super) fn write_delivery(id: Id, delivery: Delivery, out: &mut Writer) {
    out.raw(&id_bytes(id))
        .time(delivery.time)
        .number(delivery.count as u64);
}

/// A consumer up to its first pending entry.
pub(super) fn write_consumer_head(
    tag: u8,
    name: &[u8],
    (seen_at, active_at): (Millis, Option<Millis>),
    pending: usize,
    out: &mut Writer,
) {
    out.string(name).time(seen_at);
    if tag >= tag::STREAM_ACTIVITY {
        out.time(active_at.unwrap_or(-1));
    }
    out.count(pending);
}

fn write_pending(tag: u8, pending: &Pending, out: &mut Writer) {
    for (id, delivery) in pending.range(Id::ALL) {
        write_delivery(id, delivery, out);
    }
    out.count(pending.consumers().len());
    for consumer in pending.consumers() {
        let times = (consumer.seen_at, consumer.active_at);
        write_consumer_head(tag, &consumer.name, times, consumer.pending_count(), out);
        for (id, _) in pending.owned_range(consumer, Id::ALL) {
            out.raw(&id_bytes(id));
        }
    }
    if tag >= tag::STREAM_RELEASED {
        out.count(pending.released_count());
        pending.released().for_each(|id| _ = out.raw(&id_bytes(id)));
    }
}

pub(super) fn write_producers_head(stream: &Stream, out: &mut Writer) {
    let Window { seconds, size } = stream.window();
    out.number(seconds.into())
        .number(size.into())
        .count(stream.producers().map_or(0, Producers::len));
}

pub(super) fn write_producer(name: &[u8], producer: &Producer, out: &mut Writer) {
    out.string(name).count(producer.messages().len());
    for (message, id) in producer.messages() {
        out.string(message).id(id);
    }
}

pub(super) fn write_message_counts(stream: &Stream, out: &mut Writer) {
    for count in [Producers::added, Producers::duplicates] {
        out.number(stream.producers().map_or(0, count));
    }
}
