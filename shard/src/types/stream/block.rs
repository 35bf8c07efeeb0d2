//! A run of consecutive entries in one allocation.
//!
//! ```text
//! block: | weight: 4 | number of names | their size | the first entry's names, as texts | entry | ... |
//! entry: | ms − base.ms | seq, less base.seq if the ms is the same | size × 2 + has_names | body |
//! body:  a text for each value; with has_names, each follows its field's name
//! text:  | length × 2 | bytes |   or   | a canonical non-negative integer × 2 + 1 |
//! ```
//!
//! All numbers are varints, so a typical entry costs three or four bytes and one more for each
//! value. The size lets a seek step over an entry without reading it. Deleted entries are cut out.
//!
//! Clients see where blocks end, because `~` trims whole blocks. So a block also counts the entries
//! and bytes that Redis's node would hold, deleted ones included, and is full when that would be.
//! Those bytes are its weight.

use std::ops::Range;

use tessera_protocol::parse_integer;

use super::Id;
use crate::Settings;
use crate::memory::allocated_size;
use crate::types::packed::{Reader, push_varint, varint_len};
use crate::types::text::{EMPTY_WEIGHT, Item};

const WEIGHT: usize = size_of::<u32>();

/// The most bytes of fields and values in one entry, and the limit on a block when none is set.
pub(crate) const MAX_ENTRY_BYTES: usize = 1 << 30;

/// The fields and values of a new entry.
pub(crate) trait Pairs<'a>: ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone {
    /// The bytes of all its fields and values.
    #[inline]
    fn bytes(&self) -> usize {
        (self.clone().map(|(name, value)| name.len() + value.len())).sum()
    }
}

impl<'a, T: ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone> Pairs<'a> for T {}

/// A field's name or value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Text<'a> {
    Bytes(&'a [u8]),
    /// Stands for its decimal digits.
    Number(u64),
}

impl<'a> Text<'a> {
    #[inline]
    fn new(bytes: &'a [u8]) -> Self {
        let number = parse_integer(bytes).and_then(|number| number.try_into().ok());
        number.map_or(Self::Bytes(bytes), Self::Number)
    }

    #[inline]
    fn read(reader: &mut Reader<'a>) -> Self {
        match reader.varint() {
            head if head & 1 == 1 => Self::Number(head >> 1),
            head => Self::Bytes(reader.raw(head as usize >> 1)),
        }
    }

    #[inline]
    fn parts(self) -> (u64, &'a [u8]) {
        match self {
            Self::Bytes(bytes) => ((bytes.len() as u64) << 1, bytes),
            Self::Number(number) => (number << 1 | 1, &[]),
        }
    }

    #[inline]
    fn size(self) -> usize {
        let (head, bytes) = self.parts();
        varint_len(head) + bytes.len()
    }

    #[inline]
    fn push(self, out: &mut Vec<u8>) {
        let (head, bytes) = self.parts();
        push_varint(out, head);
        out.extend_from_slice(bytes);
    }

    /// As `Item::weight`.
    #[inline]
    fn weight(self) -> usize {
        match self {
            Self::Bytes(bytes) => Item::new(bytes).weight(),
            Self::Number(number) => integer_weight(number as i64),
        }
    }
}

#[inline]
fn integer_weight(value: i64) -> usize {
    Item::Integer(value).weight()
}

/// An entry, borrowed from its block.
#[derive(Clone, Copy)]
pub(crate) struct StreamEntry<'a> {
    pub(crate) id: Id,
    /// Empty if the body has names of its own.
    shared_names: &'a [u8],
    shared_count: u32,
    body: &'a [u8],
}

impl<'a> StreamEntry<'a> {
    #[inline]
    pub(crate) fn field_count(&self) -> usize {
        match self.shared_names {
            [] => self.fields().count(),
            _ => self.shared_count as usize,
        }
    }

    /// Each field's name and value.
    #[inline]
    pub(crate) fn fields(&self) -> impl Iterator<Item = [Text<'a>; 2]> + use<'a> {
        let (mut names, mut body) = (Reader::new(self.shared_names), Reader::new(self.body));
        std::iter::from_fn(move || {
            (!body.is_empty()).then(|| {
                let source = if names.is_empty() {
                    &mut body
                } else {
                    &mut names
                };
                [Text::read(source), Text::read(&mut body)]
            })
        })
    }
}

/// When a block is full.
#[derive(Clone, Copy)]
pub(super) struct BlockLimits {
    bytes: usize,
    entries: usize,
}

impl From<&Settings> for BlockLimits {
    #[inline]
    fn from(settings: &Settings) -> Self {
        let or_none = |limit| if limit == 0 { usize::MAX } else { limit };
        Self {
            bytes: or_none(settings.stream_node_max_bytes).min(MAX_ENTRY_BYTES),
            entries: or_none(settings.stream_node_max_entries),
        }
    }
}

#[derive(Clone)]
pub(super) struct Block {
    pub(super) bytes: Vec<u8>,
    /// The first id that was added to it.
    pub(super) base: Id,
    /// The last id that was added to it.
    pub(super) last: Id,
    len: u32,
    /// How many entries were ever added.
    added: u32,
}

impl Block {
    /// An empty block for entries like this one.
    pub(super) fn new<'a>(base: Id, pairs: impl Pairs<'a>, capacity: usize) -> Self {
        let (count, names) = (pairs.len(), pairs.map(|(name, _)| Text::new(name)));
        let size: usize = names.clone().map(Text::size).sum();
        let mut bytes = Vec::with_capacity(capacity);
        reserve(
            &mut bytes,
            WEIGHT + varint_len(count as u64) + varint_len(size as u64) + size,
        );
        bytes.resize(WEIGHT, 0);
        push_varint(&mut bytes, count as u64);
        push_varint(&mut bytes, size as u64);
        names.clone().for_each(|name| name.push(&mut bytes));
        let mut block = Self {
            bytes,
            base,
            last: base,
            len: 0,
            added: 0,
        };
        // Redis adds two counts of entries, the names' count and their terminator.
        let counts = 2 + 2 + integer_weight(count as i64) + 2;
        block.add_weight(EMPTY_WEIGHT + counts + names.map(Text::weight).sum::<usize>());
        block
    }

    #[inline]
    fn weight(&self) -> usize {
        u32::from_ne_bytes(*self.bytes.first_chunk().expect("a block has a weight")) as usize
    }

    /// A weight that is cut short is still above any limit.
    #[inline]
    fn add_weight(&mut self, more: usize) {
        let weight = u32::try_from(self.weight() + more).unwrap_or(u32::MAX);
        self.bytes[..WEIGHT].copy_from_slice(&weight.to_ne_bytes());
    }

    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        allocated_size(self.bytes.capacity())
    }

    /// Whether an entry with this many bytes of fields and values belongs in this block.
    #[inline]
    pub(super) fn has_room(&self, bytes: usize, limits: BlockLimits) -> bool {
        // Redis's count of entries widens as it grows.
        let weight = self.weight() + integer_weight(self.len.into()) - 2;
        weight + bytes < limits.bytes && (self.added as usize) < limits.entries
    }

    /// Adds an entry whose id is above all the others.
    #[inline]
    pub(super) fn push<'a>(&mut self, id: Id, pairs: impl Pairs<'a>) {
        let has_names = !self.shares_names(pairs.clone());
        let (mut size, mut weight) = (0, 0);
        for_each_text(pairs.clone(), has_names, |text| {
            size += text.size();
            weight += text.weight();
        });
        let (ms, seq) = (id.ms - self.base.ms, id.seq.wrapping_sub(self.base.seq));
        let head = [
            ms,
            if ms == 0 { seq } else { id.seq },
            (size as u64) << 1 | u64::from(has_names),
        ];
        let head_size: usize = head.into_iter().map(varint_len).sum();
        reserve(&mut self.bytes, head_size + size);
        for number in head {
            push_varint(&mut self.bytes, number);
        }
        let count = pairs.len() as i64;
        for_each_text(pairs, has_names, |text| text.push(&mut self.bytes));

        // Redis adds flags, the id, a count of fields if they are named, and a count of elements.
        weight += 2 + integer_weight(ms as i64) + integer_weight(seq as i64);
        weight += match has_names {
            true => integer_weight(count) + integer_weight(2 * count + 4),
            false => integer_weight(count + 3),
        };
        self.add_weight(weight);
        (self.last, self.len, self.added) = (id, self.len + 1, self.added + 1);
    }

    #[inline]
    fn shares_names<'a>(&self, mut pairs: impl Pairs<'a>) -> bool {
        let entries = self.entries();
        let mut names = Reader::new(entries.names);
        pairs.len() == entries.name_count as usize
            && pairs.all(|(name, _)| Text::read(&mut names) == Text::new(name))
    }

    /// Gives up its spare capacity.
    pub(super) fn shrink(&mut self) {
        // Shrinking in place would free nothing: the allocator keeps a block that stays half full.
        if allocated_size(self.bytes.len()) < self.memory() {
            self.bytes = self.bytes.to_vec();
        }
    }

    #[inline]
    pub(super) fn entries(&self) -> BlockEntries<'_> {
        let mut reader = Reader::new(&self.bytes);
        reader.raw(WEIGHT);
        BlockEntries {
            name_count: reader.varint() as u32,
            names: reader.item(),
            base: self.base,
            reader,
        }
    }

    /// Offers the entries in order to `judge`, and tells how many it removed.
    pub(super) fn remove_where(&mut self, mut judge: impl FnMut(Id) -> Verdict) -> usize {
        let (mut from, before) = (self.entries().reader.offset(), self.len);
        // The bytes to close up. Entries that are kept move down across it.
        let mut gap: Range<usize> = from..from;
        while from < self.bytes.len() {
            let mut reader = Reader::new(&self.bytes[from..]);
            let (id, ..) = read_entry(&mut reader, self.base);
            let end = from + reader.offset();
            match judge(id) {
                Verdict::Stop => break,
                Verdict::Remove => (gap.end, self.len) = (end, self.len - 1),
                Verdict::Keep if gap.is_empty() => gap = end..end,
                Verdict::Keep => {
                    self.bytes.copy_within(from..end, gap.start);
                    gap = gap.start + (end - from)..end;
                }
            }
            from = end;
        }
        self.bytes.drain(gap);
        if self.bytes.len() < self.bytes.capacity() / 3 {
            self.shrink();
        }
        (before - self.len) as usize
    }
}

/// What becomes of an entry in [`Block::remove_where`].
pub(super) enum Verdict {
    Keep,
    Remove,
    /// Keep it and all that follow.
    Stop,
}

/// Makes room in the allocator's own sizes, at least an eighth more.
#[inline]
fn reserve(bytes: &mut Vec<u8>, more: usize) {
    let needed = bytes.len() + more;
    if needed > bytes.capacity() {
        bytes
            .reserve_exact(allocated_size(needed.max(bytes.len() + bytes.len() / 8)) - bytes.len());
    }
}

#[inline]
fn for_each_text<'a>(pairs: impl Pairs<'a>, with_names: bool, mut visit: impl FnMut(Text<'a>)) {
    for (name, value) in pairs {
        if with_names {
            visit(Text::new(name));
        }
        visit(Text::new(value));
    }
}

/// An entry's id, whether it has names of its own, and its body.
#[inline]
fn read_entry<'a>(reader: &mut Reader<'a>, base: Id) -> (Id, bool, &'a [u8]) {
    let (ms, seq, size) = (reader.varint(), reader.varint(), reader.varint());
    let id = Id::new(base.ms + ms, if ms == 0 { base.seq + seq } else { seq });
    (id, size & 1 == 1, reader.raw(size as usize >> 1))
}

/// A block's entries, in order.
#[derive(Clone, Default)]
pub(super) struct BlockEntries<'a> {
    names: &'a [u8],
    name_count: u32,
    base: Id,
    reader: Reader<'a>,
}

impl BlockEntries<'_> {
    /// Steps over the entries below `start`.
    #[inline]
    pub(super) fn seek(mut self, start: Id) -> Self {
        let mut ahead = self.reader;
        while !ahead.is_empty() && read_entry(&mut ahead, self.base).0 < start {
            self.reader = ahead;
        }
        self
    }
}

impl<'a> Iterator for BlockEntries<'a> {
    type Item = StreamEntry<'a>;

    #[inline]
    fn next(&mut self) -> Option<StreamEntry<'a>> {
        if self.reader.is_empty() {
            return None;
        }
        let (id, has_names, body) = read_entry(&mut self.reader, self.base);
        Some(StreamEntry {
            id,
            shared_names: if has_names { &[] } else { self.names },
            shared_count: self.name_count,
            body,
        })
    }
}
