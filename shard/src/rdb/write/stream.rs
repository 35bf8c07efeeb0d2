//! Streams, laid out as [`crate::rdb::stream`] shows.

use super::Writer;
use super::listpack::Builder;
use crate::Settings;
use crate::rdb::stream::{SAME_NAMES, UNKNOWN};
use crate::rdb::tag;
use crate::types::stream::{Consumer, Entry, Group, Id, Stream, Text, Window};

fn id_bytes(id: Id) -> [u8; 16] {
    (u128::from(id.ms) << 64 | u128::from(id.seq)).to_be_bytes()
}

impl Writer {
    fn id(&mut self, id: Id) -> &mut Self {
        self.number(id.ms).number(id.seq)
    }
}

/// The oldest encoding from which a reader works out the same stream.
pub(super) fn oldest_tag(stream: &Stream, settings: &Settings) -> u8 {
    let (log, groups) = (stream.log(), || stream.groups().map(|(_, group)| group));
    let windows = [settings, &Settings::default()].map(|settings| Stream::new(settings).window());
    let differs = |consumer: &Consumer| consumer.active_at != Some(consumer.seen_at);
    if groups().any(|group| group.pending.released_count() > 0) {
        tag::STREAM_RELEASED
    } else if stream.producers().is_some() || windows != [stream.window(); 2] {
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

pub(super) fn write(stream: &Stream, settings: &Settings, out: &mut Writer) -> u8 {
    let (tag, log) = (oldest_tag(stream, settings), stream.log());
    out.count(log.nodes().count());
    for entries in log.nodes() {
        out.string(&id_bytes(entries[0].id)).string(&node(&entries));
    }
    out.count(log.len()).id(log.last_id());
    if tag >= tag::STREAM_COUNTERS {
        out.id(log.first_id())
            .id(log.max_deleted_id())
            .number(log.entries_added());
    }
    out.count(stream.groups().len());
    for (name, group) in stream.groups() {
        write_group(tag, group, out.string(name));
    }
    if tag >= tag::STREAM_PRODUCERS {
        write_producers(stream, out);
    }
    tag
}

/// The listpack for some entries, of which the first gives the base id and the shared names.
fn node(entries: &[Entry]) -> Vec<u8> {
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

fn write_group(tag: u8, group: &Group, out: &mut Writer) {
    let pending = &group.pending;
    out.id(group.last_delivered);
    if tag >= tag::STREAM_COUNTERS {
        out.number(group.entries_read.unwrap_or(UNKNOWN));
    }
    out.count(pending.len());
    for (id, delivery) in pending.range(Id::ALL) {
        out.raw(&id_bytes(id))
            .time(delivery.time)
            .number(delivery.count as u64);
    }
    out.count(pending.consumers().len());
    for consumer in pending.consumers() {
        out.string(&consumer.name).time(consumer.seen_at);
        if tag >= tag::STREAM_ACTIVITY {
            out.time(consumer.active_at.unwrap_or(-1));
        }
        out.count(consumer.pending_count());
        for (id, _) in pending.owned_range(consumer, Id::ALL) {
            out.raw(&id_bytes(id));
        }
    }
    if tag >= tag::STREAM_RELEASED {
        out.count(pending.released_count());
        pending.released().for_each(|id| _ = out.raw(&id_bytes(id)));
    }
}

fn write_producers(stream: &Stream, out: &mut Writer) {
    let (Window { seconds, size }, none) = (stream.window(), Default::default());
    let producers = stream.producers().unwrap_or(&none);
    out.number(seconds.into())
        .number(size.into())
        .count(producers.len());
    for (name, messages) in producers.iter() {
        out.string(name).count(messages.len());
        messages.for_each(|(message, id)| _ = out.string(message).id(id));
    }
    out.number(producers.added()).number(producers.duplicates());
}
