//! A run of samples, each coded against the one before, in the bits that RedisTimeSeries saves.
//!
//! ```text
//! time:  | k ones, and a zero unless k is 6 | change of the interval, in WIDTHS[k] bits |
//! value: | 0 |                                               the same again
//!        | 1 0 | the window's bits |                          XOR with the last
//!        | 1 1 | leading zeros: 5 | length - 1: 6 | bits |    the same, in a new window
//! ```
//!
//! The first sample is kept apart. Words fill from their lowest bit. An uncompressed chunk has its
//! times in the same code, and the 64 bits of each value.

use std::hint::select_unpredictable;

use super::{Encoding, Sample};
use crate::defragmentation::Mover;
use crate::memory::allocated_size;

const WIDTHS: [u32; 7] = [0, 5, 8, 11, 15, 32, 64];
/// What a sample of an uncompressed chunk counts for, and takes in a file.
pub(crate) const PLAIN_SAMPLE: usize = 16;

/// The state of the code after some samples.
#[derive(Clone, Copy)]
pub(crate) struct Tail {
    pub(crate) last: Sample,
    pub(crate) interval: u64,
    pub(crate) bits: u32,
    pub(crate) count: u32,
    /// The zeros on either side of the window.
    pub(crate) leading: u8,
    pub(crate) trailing: u8,
}

impl Tail {
    pub(crate) fn after(first: Sample) -> Self {
        Self {
            last: first,
            interval: 0,
            bits: 0,
            count: 1,
            leading: 32,
            trailing: 32,
        }
    }

    /// Whether the same samples have the same code after both.
    fn is_like(&self, other: &Self) -> bool {
        let state = |it: &Self| {
            let last = (it.last.time, it.last.value.to_bits());
            (last, it.interval, it.leading, it.trailing)
        };
        state(self) == state(other)
    }

    /// What a chunk that ends here counts for against the chunk size.
    #[inline]
    pub(crate) fn size(&self, encoding: Encoding) -> usize {
        match encoding {
            Encoding::Compressed => self.bits.div_ceil(64) as usize * 8,
            Encoding::Uncompressed => self.count as usize * PLAIN_SAMPLE,
        }
    }

    #[inline(always)]
    fn window(&self) -> u32 {
        64u32.saturating_sub((self.leading + self.trailing).into())
    }

    /// Moves past a sample, and gives its code as fields with their widths.
    #[inline(always)]
    fn code(&mut self, sample: Sample, encoding: Encoding) -> [(u64, u32); 4] {
        let interval = sample.time - self.last.time;
        let change = interval.wrapping_sub(self.interval) as i64;
        let needed = 65 - (change ^ (change >> 63)).leading_zeros();
        let ones = match change {
            0 => 0,
            _ => WIDTHS.partition_point(|width| *width < needed) as u32,
        };
        let width = WIDTHS[ones as usize];
        let [head, body] = match encoding {
            Encoding::Compressed => self.code_value(sample.value),
            Encoding::Uncompressed => [(0, 0), (sample.value.to_bits(), 64)],
        };
        let fields = [
            (mask(ones), (ones + 1).min(6)),
            (change as u64 & mask(width), width),
            head,
            body,
        ];
        (self.last, self.interval, self.count) = (sample, interval, self.count + 1);
        self.bits += fields.iter().map(|(_, width)| width).sum::<u32>();
        fields
    }

    #[inline(always)]
    fn code_value(&mut self, value: f64) -> [(u64, u32); 2] {
        let xor = value.to_bits() ^ self.last.value.to_bits();
        if xor == 0 {
            return [(0, 1), (0, 0)];
        }
        let (leading, trailing) = (xor.leading_zeros().min(31), xor.trailing_zeros());
        let length = 64 - leading - trailing;
        let is_inside = leading >= self.leading.into() && trailing >= self.trailing.into();
        if is_inside && self.window() < length + 11 {
            return [(0b01, 2), (xor >> self.trailing, self.window())];
        }
        (self.leading, self.trailing) = (leading as u8, trailing as u8);
        let head = 0b11 | leading << 2 | (length - 1) << 7;
        [(head.into(), 13), (xor >> trailing, length)]
    }
}

#[inline(always)]
fn mask(width: u32) -> u64 {
    u64::MAX.checked_shr(64 - width).unwrap_or(0)
}

/// It has at least one sample.
#[derive(Clone)]
pub(crate) struct Chunk {
    /// The bits beyond `tail.bits` are zero.
    words: Vec<u64>,
    pub(crate) first: Sample,
    pub(crate) tail: Tail,
    pub(crate) encoding: Encoding,
}

impl Chunk {
    pub(crate) fn new(first: Sample, encoding: Encoding) -> Self {
        Self {
            words: Vec::new(),
            first,
            tail: Tail::after(first),
            encoding,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.tail.count as usize
    }

    pub(crate) fn words(&self) -> &[u64] {
        &self.words
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        allocated_size(self.words.capacity() * 8)
    }

    /// Appends a later sample, unless the chunk would then pass `size` bytes.
    #[inline]
    pub(crate) fn push(&mut self, sample: Sample, size: usize) -> bool {
        let mut tail = self.tail;
        let fields = tail.code(sample, self.encoding);
        let fits = tail.size(self.encoding) <= size;
        if fits {
            self.extend(fields, tail, size);
        }
        fits
    }

    /// Appends the fields that lead to a tail. Its room grows in steps, up to `size` bytes.
    #[inline]
    fn extend(&mut self, fields: impl IntoIterator<Item = (u64, u32)>, tail: Tail, size: usize) {
        let words = tail.bits.div_ceil(64) as usize;
        if words > self.words.capacity() {
            let room = allocated_size((words * 9 + 16).min(size)) / 8;
            self.words.reserve_exact(room.max(words) - self.words.len());
        }
        self.words.resize(words, 0);
        let mut at = self.tail.bits;
        for (field, width) in fields.into_iter().filter(|(_, width)| *width > 0) {
            let (word, shift) = ((at / 64) as usize, at % 64);
            self.words[word] |= field << shift;
            if shift + width > 64 {
                self.words[word + 1] = field >> (64 - shift);
            }
            at += width;
        }
        self.tail = tail;
    }

    /// A copy with a sample of any time, which may pass `size` bytes. If there is one of that time, `merge`
    /// gets its value and gives what takes its place.
    ///
    /// Only the samples next to it are coded anew. The bits of the others are copied.
    pub(super) fn with(
        &self,
        mut sample: Sample,
        merge: impl FnOnce(f64) -> Option<Sample>,
        size: usize,
    ) -> Option<Self> {
        let mut old = Decoder::new(&self.words, self.first, self.encoding);
        let (mut earlier, mut next) = (old.tail(), None);
        while old.state.count < self.tail.count {
            let own = old.next()?;
            if own.time >= sample.time {
                next = Some(own);
                break;
            }
            earlier = old.tail();
        }
        if let Some(same) = next.take_if(|next| next.time == sample.time) {
            sample = merge(same.value)?;
        }
        let mut new = Self::new(sample, self.encoding);
        new.words.reserve_exact(self.words.capacity());
        let push = |new: &mut Self, sample| {
            let mut tail = new.tail;
            let fields = tail.code(sample, self.encoding);
            new.extend(fields, tail, size);
        };
        if earlier.count > 0 {
            new.first = self.first;
            (new.words).extend_from_slice(&self.words[..earlier.bits.div_ceil(64) as usize]);
            new.rewind(earlier);
            push(&mut new, sample);
        }
        next.inspect(|next| push(&mut new, *next));
        while old.state.count < self.tail.count && !new.tail.is_like(&old.state) {
            push(&mut new, old.next()?);
        }
        if old.state.count < self.tail.count {
            let left = self.tail.bits - old.tail().bits;
            let tail = Tail {
                bits: new.tail.bits + left,
                count: new.tail.count + self.tail.count - old.state.count,
                ..self.tail
            };
            let widths = (0..left).step_by(64).map(|at| (left - at).min(64));
            new.extend(widths.map(|width| (old.field(width), width)), tail, size);
        }
        Some(new)
    }

    /// Drops the samples that have been pushed since it had this tail.
    pub(super) fn rewind(&mut self, tail: Tail) {
        self.words.truncate(tail.bits.div_ceil(64) as usize);
        if let Some(partial) = self.words.get_mut((tail.bits / 64) as usize) {
            *partial &= mask(tail.bits % 64);
        }
        self.tail = tail;
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Sample> {
        Decoder::new(&self.words, self.first, self.encoding).take(self.len())
    }

    pub(super) fn defragment(&mut self, mover: &mut Mover) {
        mover.vec(&mut self.words);
    }
}

/// Reads samples without end. Any words will do, and zeros follow them.
pub(crate) struct Decoder<'a> {
    words: &'a [u64],
    at: usize,
    /// After the samples that have been given. `at` stands for its bits.
    state: Tail,
    encoding: Encoding,
}

impl<'a> Decoder<'a> {
    #[inline]
    pub(crate) fn new(words: &'a [u64], first: Sample, encoding: Encoding) -> Self {
        let (at, count) = (0, 0);
        let state = Tail {
            count,
            ..Tail::after(first)
        };
        Self {
            words,
            at,
            state,
            encoding,
        }
    }

    pub(crate) fn bits_read(&self) -> usize {
        self.at
    }

    #[inline(always)]
    fn tail(&self) -> Tail {
        let bits = self.at as u32;
        Tail { bits, ..self.state }
    }

    #[inline(always)]
    fn peek(&self) -> u64 {
        let word = |number: usize| u128::from(self.words.get(number).copied().unwrap_or(0));
        ((word(self.at / 64 + 1) << 64 | word(self.at / 64)) >> (self.at % 64)) as u64
    }

    #[inline(always)]
    fn field(&mut self, width: u32) -> u64 {
        let field = self.peek() & mask(width);
        self.at += width as usize;
        field
    }

    /// `head` has the next bits.
    #[inline(always)]
    fn value(&mut self, head: u64) -> u64 {
        let last = self.state.last.value.to_bits();
        if self.encoding == Encoding::Uncompressed {
            return self.field(64);
        } else if head & 1 == 0 {
            self.at += 1;
            return last;
        }
        // No processor foresees when the window changes.
        let (leading, length) = ((head >> 2) as u8 & 31, ((head >> 7) as u8 & 63) + 1);
        let (is_new, trailing) = (head & 2 != 0, 64u8.saturating_sub(leading + length));
        self.state.leading = select_unpredictable(is_new, leading, self.state.leading);
        self.state.trailing = select_unpredictable(is_new, trailing, self.state.trailing);
        self.at += select_unpredictable(is_new, 13, 2);
        last ^ self.field(self.state.window()) << self.state.trailing
    }
}

impl Iterator for Decoder<'_> {
    type Item = Sample;

    #[inline(always)]
    fn next(&mut self) -> Option<Sample> {
        self.state.count = self.state.count.wrapping_add(1);
        if self.state.count == 1 {
            return Some(self.state.last);
        }
        let mut head = self.peek();
        if head & 1 == 0 {
            (self.at, head) = (self.at + 1, head >> 1);
        } else {
            let ones = head.trailing_ones().min(6);
            self.at += (ones + 1).min(6) as usize;
            let spare = 64 - WIDTHS[ones as usize];
            let change = (self.field(64 - spare) << spare) as i64 >> spare;
            self.state.interval = self.state.interval.wrapping_add_signed(change);
            head = self.peek();
        }
        self.state.last = Sample {
            time: self.state.last.time.wrapping_add(self.state.interval),
            value: f64::from_bits(self.value(head)),
        };
        Some(self.state.last)
    }
}
