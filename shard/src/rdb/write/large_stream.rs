//! A stream in steps. The bytes are those of [`super::stream`].

use std::collections::{BTreeMap, VecDeque};

use super::Writer;
use super::steps::{Body, OutputField, Step, object};
use super::stream::{
    id_bytes, node, oldest_tag, write_consumer_head, write_counters, write_delivery,
    write_group_head, write_message_counts, write_producer, write_producers_head,
};
use crate::Settings;
use crate::rdb::codec::Begun;
use crate::rdb::tag;
use crate::snapshot::{Charge, MemoryGauge};
use crate::table::Spill;
use crate::types::frozen::Queue;
use crate::types::packed::{Gap, Reader, varint_len};
use crate::types::stream::{ConsumerId, Id, Pending, Stream};

/// What finding a pending entry costs, in bytes of a step.
const COST_OF_A_DELIVERY: usize = 32;

enum Section {
    /// What was small enough to be written when the stream was frozen.
    Bytes(Vec<u8>),
    /// With the base id and listpack of one that takes several steps.
    Nodes(Option<([u8; 16], Vec<u8>)>),
    /// Of the group with this name, from its first pending entry on.
    Group(Box<[u8]>, Box<GroupBody>),
    Producers,
}

struct StreamBody {
    tag: u8,
    sections: VecDeque<Section>,
}

pub(crate) fn begin(stream: &mut Stream, settings: &Settings, step: &mut Step) -> Begun {
    let (tag, mut out) = (oldest_tag(stream, settings), Writer(Vec::new(), step.out.1));
    let cut = |out: &mut Writer| Section::Bytes(std::mem::take(&mut out.0));
    step.out.count(stream.log().node_count());
    let mut sections = VecDeque::from([Section::Nodes(None)]);
    write_counters(tag, stream, &mut out);
    for (name, group) in stream.groups() {
        write_group_head(tag, name, group, &mut out);
        let body = GroupBody::new(&group.pending, &step.freeze.gauge);
        sections.extend([cut(&mut out), Section::Group(name.into(), body)]);
    }
    if tag >= tag::STREAM_PRODUCERS {
        write_producers_head(stream, &mut out);
        sections.extend([cut(&mut out), Section::Producers]);
        write_message_counts(stream, &mut out);
    }
    sections.push_back(cut(&mut out));
    stream.freeze(&step.freeze);
    (tag, Box::new(StreamBody { tag, sections }))
}

impl Body for StreamBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let stream: &mut Stream = object(value);
        while step.has_room()
            && let Some(section) = self.sections.front_mut()
        {
            let is_complete = match section {
                Section::Bytes(bytes) => step.element(&[OutputField::Raw(bytes)]),
                Section::Nodes(current) => write_node(stream, current, step),
                Section::Group(name, body) => {
                    let is_complete = body.write(self.tag, stream.frozen_pending(name), step);
                    (step.garbage)
                        .extend(is_complete.then(|| stream.release_group(name)).flatten());
                    is_complete
                }
                Section::Producers => stream.read_frozen_producers(|name, producer| {
                    step.put(|out| _ = producer.map(|it| write_producer(name, it, out)))
                }),
            };
            if is_complete {
                self.sections.pop_front();
            }
        }
        self.sections.is_empty()
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        Box::new(object::<Stream>(value).thaw())
    }
}

/// Tells whether there were no more.
fn write_node(
    stream: &mut Stream,
    current: &mut Option<([u8; 16], Vec<u8>)>,
    step: &mut Step,
) -> bool {
    let has_ended = current.is_none()
        && stream.read_frozen_node(|entries| {
            *current = Some((id_bytes(entries[0].id), node(entries)));
        });
    step.spent += COST_OF_A_DELIVERY;
    current.take_if(|(base, node)| {
        step.element(&[OutputField::String(base), OutputField::String(node)])
    });
    has_ended
}

/// Ascending ids, in a few bytes each.
struct Ids {
    gaps: Queue,
    len: usize,
    pushed: Id,
    popped: Id,
}

impl Ids {
    fn new(gauge: &MemoryGauge) -> Self {
        Self {
            gaps: Queue::new(gauge),
            len: 0,
            pushed: Id::ZERO,
            popped: Id::ZERO,
        }
    }

    fn push(&mut self, id: Id) {
        let ms = id.ms - self.pushed.ms;
        let seq = id.seq - if ms == 0 { self.pushed.seq } else { 0 };
        let record = self.gaps.push_back(varint_len(ms) + varint_len(seq));
        Gap(record).varint(ms).varint(seq);
        (self.pushed, self.len) = (id, self.len + 1);
    }

    fn pop(&mut self) -> Option<Id> {
        let mut record = Reader::new(self.gaps.front()?);
        let (ms, seq) = (record.varint(), record.varint());
        self.gaps.pop_front(record.offset());
        let seq = seq + if ms == 0 { self.popped.seq } else { 0 };
        self.popped = Id::new(self.popped.ms + ms, seq);
        Some(self.popped)
    }
}

enum Stage {
    Entries,
    Consumers,
    /// The entries of the consumer that has just been written.
    Owned(Ids),
    Released,
}

/// The pending entries are read once, in order of id, and sorted out for the lists that follow them.
struct GroupBody {
    stage: Stage,
    consumers: usize,
    owned: BTreeMap<ConsumerId, Ids>,
    /// By their order of release.
    released: BTreeMap<u64, Id>,
    charge: Charge,
}

impl GroupBody {
    /// The trees' nodes are about half full.
    const BYTES_PER_OWNER: usize = 2 * size_of::<Ids>();
    const BYTES_PER_RELEASED: usize = 2 * size_of::<(u64, Id)>();

    fn new(pending: &Pending, gauge: &MemoryGauge) -> Box<Self> {
        Box::new(Self {
            stage: Stage::Entries,
            consumers: pending.consumers().len(),
            owned: BTreeMap::new(),
            released: BTreeMap::new(),
            charge: gauge.charge(0),
        })
    }

    /// Writes a little more, and tells whether the group is complete.
    fn write(&mut self, tag: u8, pending: &mut Pending, step: &mut Step) -> bool {
        match &mut self.stage {
            Stage::Entries => self.write_entries(pending, step),
            Stage::Consumers => self.write_consumer(tag, pending, step),
            Stage::Owned(ids) => {
                if write_ids(|| ids.pop(), step) {
                    self.stage = Stage::Consumers;
                }
            }
            Stage::Released => return write_ids(|| Some(self.released.pop_first()?.1), step),
        }
        (self.charge).set(
            self.owned.len() * Self::BYTES_PER_OWNER
                + self.released.len() * Self::BYTES_PER_RELEASED,
        );
        false
    }

    fn write_entries(&mut self, pending: &mut Pending, step: &mut Step) {
        let has_ended = pending.read_frozen_entries(|id, entry| {
            step.spent += COST_OF_A_DELIVERY;
            let Some((delivery, turn)) = entry else {
                return step.has_room();
            };
            match delivery.owner {
                Some(owner) => (self.owned.entry(owner))
                    .or_insert_with(|| Ids::new(&step.freeze.gauge))
                    .push(id),
                None => _ = self.released.insert(turn, id),
            }
            step.put(|out| write_delivery(id, delivery, out))
        });
        if has_ended {
            step.out.count(self.consumers);
            self.stage = Stage::Consumers;
        }
    }

    fn write_consumer(&mut self, tag: u8, pending: &mut Pending, step: &mut Step) {
        let has_ended = pending.read_frozen_consumers(|name, activity| {
            step.spent += COST_OF_A_DELIVERY;
            let Some(activity) = activity else {
                return step.has_room();
            };
            let owned = self.owned.remove(&activity.consumer);
            let times = (activity.seen_at, activity.active_at);
            let count = owned.as_ref().map_or(0, |ids| ids.len);
            step.put(|out| write_consumer_head(tag, name, times, count, out));
            self.stage = owned.map_or(Stage::Consumers, Stage::Owned);
            false
        });
        if has_ended {
            if tag >= tag::STREAM_RELEASED {
                step.out.count(self.released.len());
            }
            self.stage = Stage::Released;
        }
    }
}

/// Tells whether it came to the end.
fn write_ids(mut next: impl FnMut() -> Option<Id>, step: &mut Step) -> bool {
    while let Some(id) = next() {
        if !step.put(|out| _ = out.raw(&id_bytes(id))) {
            return false;
        }
    }
    true
}
