//! Writes a series, at once or a chunk at a time.

use super::NO_BUCKET;
use crate::rdb::module::Output;
use crate::rdb::write::steps::{Body, Step, object};
use crate::rdb::write::stored_object;
use crate::table::{Entry, Spill};
use crate::types::time_series::aggregator::{Aggregator, State};
use crate::types::time_series::chunk::Chunk;
use crate::types::time_series::rule::Rule;
use crate::types::time_series::{Encoding, Sample, Series};

impl Output<'_> {
    fn numbers<const N: usize>(&mut self, numbers: [u64; N]) -> &mut Self {
        self.unsigned(&numbers.map(|number| number as usize))
    }
}

pub(super) fn series(entry: Entry, has_partners: bool, out: &mut Output) {
    let series: &Series = stored_object(entry);
    let mut body = head(entry.key(), series, has_partners, out);
    (series.samples.chunks().iter()).for_each(|chunk| body.chunk(chunk, out));
}

pub(super) fn begin(value: &mut Spill, step: &mut Step) -> Box<dyn Body> {
    let series: &mut Series = object(value);
    series.samples.freeze(&step.freeze);
    Box::new(head(&step.key, series, true, &mut Output(&mut step.out)))
}

/// Writes all that precedes the samples.
fn head(key: &[u8], series: &Series, has_partners: bool, out: &mut Output) -> Chunks {
    let (samples, last) = (&series.samples, series.samples.last().unwrap_or_default());
    let (size, encoding) = (samples.chunk_size, samples.encoding);
    out.string(key)
        .numbers([series.retention(), size as u64, encoding as u64, last.time])
        .double(last.value)
        .unsigned(&[samples.len()])
        .numbers([series.duplicate_policy.map_or(0, |policy| policy as u64)]);
    match series.source.as_ref().filter(|_| has_partners) {
        Some(source) => out.numbers([1]).string(source),
        None => out.numbers([0]),
    };
    out.numbers([series.ignore.0]).double(series.ignore.1);
    out.unsigned(&[series.labels.len()]);
    (series.labels.iter()).for_each(|(name, value)| _ = out.string(name).string(value));
    let rules = if has_partners { &series.rules[..] } else { &[] };
    out.unsigned(&[rules.len()]);
    rules.iter().for_each(|it| rule(it, out));
    let left = samples.chunks().len();
    out.unsigned(&[left.max(1)]);
    // RedisTimeSeries needs a chunk to append to.
    if left == 0 {
        let mut empty = Chunk::new(Sample::default(), encoding);
        empty.tail.count = 0;
        chunk(&empty, size, out);
    }
    Chunks { left, size }
}

fn rule(rule: &Rule, out: &mut Output) {
    let (buckets, accumulator) = (rule.buckets, rule.accumulator);
    out.string(&rule.destination).numbers([
        buckets.duration,
        buckets.alignment,
        accumulator.aggregator as u64,
        rule.open.map_or(NO_BUCKET, |open| open.start),
        accumulator.is_used.into(),
    ]);
    match accumulator.state {
        State::Extremes { max, min } => out.double(max).double(min),
        State::Value(first) if accumulator.aggregator == Aggregator::First => {
            out.double(first).numbers([(!accumulator.is_used).into()])
        }
        State::Value(value) => out.double(value),
        State::Mean {
            total,
            count,
            is_mean,
        } => out.double(total).double(count).numbers([is_mean.into()]),
        State::Moments {
            sum,
            squares,
            count,
        } => out.double(sum).double(squares).numbers([count]),
        State::Area(area) => (out.double(area.sum).numbers([area.previous.time]))
            .double(area.previous.value)
            .numbers(area.edges)
            .numbers(area.covered)
            .numbers([(!area.has_neighbour).into(), area.count, 0]),
    };
}

/// Its bytes are padded to `size`.
fn chunk(chunk: &Chunk, size: usize, out: &mut Output) {
    let (first, tail, mut bytes) = (chunk.first, chunk.tail, Vec::with_capacity(size));
    match chunk.encoding {
        Encoding::Uncompressed => {
            let words = chunk.iter().flat_map(|it| [it.time, it.value.to_bits()]);
            words.for_each(|word| bytes.extend(word.to_le_bytes()));
            out.numbers([first.time, tail.count.into(), size as u64])
        }
        Encoding::Compressed => {
            (chunk.words().iter()).for_each(|word| bytes.extend(word.to_le_bytes()));
            out.numbers([size as u64, tail.count.into(), tail.bits.into()])
                .numbers([first.value.to_bits(), first.time])
                .numbers([tail.last.time, tail.interval, tail.last.value.to_bits()])
                .numbers([tail.leading.into(), tail.trailing.into()])
        }
    };
    bytes.resize(size, 0);
    out.string(&bytes);
}

impl Chunk {
    /// Its size in a file and for TS.INFO. The last one has room to reach its series' chunk size.
    pub(crate) fn saved_size(&self, is_last: bool, chunk_size: usize) -> usize {
        let used = self.tail.size(self.encoding).max(8);
        used.max(if is_last { chunk_size } else { 0 })
    }
}

/// The chunks that have yet to be written.
struct Chunks {
    left: usize,
    size: usize,
}

impl Chunks {
    fn chunk(&mut self, next: &Chunk, out: &mut Output) {
        self.left -= 1;
        chunk(next, next.saved_size(self.left == 0, self.size), out);
    }
}

impl Body for Chunks {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        object::<Series>(value).samples.read_frozen(|chunk| {
            // Compressing it takes time, however little comes of it.
            step.spent += chunk.map_or(0, |it| step.out.cost(it.saved_size(false, 0)));
            step.put(|out| {
                chunk
                    .into_iter()
                    .for_each(|it| self.chunk(it, &mut Output(out)))
            })
        })
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        object::<Series>(value).samples.thaw()
    }
}
