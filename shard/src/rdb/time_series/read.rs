//! Reads a series. Its chunks are built anew from their samples, so no bit of a file is trusted.

use std::collections::BTreeMap;

use super::NO_BUCKET;
use crate::rdb::module::Input;
use crate::rdb::{Error, Result, ensure};
use crate::types::time_series::aggregator::{Accumulator, Aggregator, Area, Buckets, State};
use crate::types::time_series::chunk::{Chunk, Decoder, PLAIN_SAMPLE};
use crate::types::time_series::rule::Rule;
use crate::types::time_series::samples::Samples;
use crate::types::time_series::settings::{MAX_CHUNK_SIZE, MIN_CHUNK_SIZE};
use crate::types::time_series::{DuplicatePolicy, Encoding, MAX_TIME, Sample, Series};

/// That of RedisTimeSeries 1.4, the first to save chunks.
pub(super) const FIRST_VERSION: u16 = 2;
/// It adds the duplicate policy, and to a state of one value whether that is unset.
const POLICY_VERSION: u16 = 3;
/// It adds whether an average has overflowed.
const OVERFLOW_VERSION: u16 = 4;
/// It adds a rule's alignment, and drops whether extremes are unset.
const ALIGNMENT_VERSION: u16 = 6;
/// From here on only `first` saves whether it is unset.
const UNSET_VERSION: u16 = 7;
const IGNORE_VERSION: u16 = 8;
/// It adds whether an open bucket has a sample that counts.
pub(super) const NAN_VERSION: u16 = 9;

/// The most samples of one series that may be out of order.
const MAX_STRAYS: usize = 100_000;

fn time(input: &mut Input) -> Result<u64> {
    let time = input.unsigned()?;
    ensure(time <= MAX_TIME).map(|()| time)
}

fn flag(input: &mut Input) -> Result<bool> {
    Ok(input.unsigned()? != 0)
}

fn numbers<const N: usize>(input: &mut Input) -> Result<[u64; N]> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = input.unsigned()?;
    }
    Ok(numbers)
}

/// One of some choices, counting from 1.
fn choice<T: Copy>(choices: &[(&str, T)], number: u64) -> Result<T> {
    let found = choices.get((number as usize).wrapping_sub(1));
    found.map(|(_, choice)| *choice).ok_or(Error::Damaged)
}

pub(super) fn series(version: u16, input: &mut Input) -> Result<Series> {
    input.string()?;
    let (retention, [chunk_size, options, _last_time]) = (time(input)?, numbers(input)?);
    // Early releases take any size.
    let chunk_size = (chunk_size as usize / 8 * 8).clamp(MIN_CHUNK_SIZE, MAX_CHUNK_SIZE);
    let encoding = match options & Encoding::Uncompressed as u64 {
        0 => Encoding::Compressed,
        _ => Encoding::Uncompressed,
    };
    let mut series = Series::new(Samples::new(chunk_size, encoding), retention);
    let (_last_value, _count) = (input.double()?, input.unsigned()?);
    if version >= POLICY_VERSION
        && let policy @ 1.. = input.unsigned()?
    {
        series.duplicate_policy = Some(choice(&DuplicatePolicy::ALL, policy)?);
    }
    if flag(input)? {
        series.source = Some(input.string()?.into());
    }
    if version >= IGNORE_VERSION {
        series.ignore = (time(input)?, input.double()?);
    }
    let labels = (0..input.unsigned()?).map(|_| Ok([input.string()?, input.string()?]));
    let labels: Vec<_> = labels.collect::<Result<_>>()?;
    ensure((labels.iter().flatten()).all(|text| u32::try_from(text.len()).is_ok()))?;
    series.labels = (labels.iter().map(|[name, value]| (&name[..], &value[..]))).collect();
    series.rules = (0..input.unsigned()?)
        .map(|_| rule(version, input))
        .collect::<Result<_>>()?;
    series.rules.shrink_to_fit();
    let mut found = Found {
        samples: &mut series.samples,
        strays: BTreeMap::new(),
    };
    for _ in 0..input.unsigned()? {
        match encoding {
            Encoding::Compressed => compressed(input, &mut found)?,
            Encoding::Uncompressed => uncompressed(input, &mut found)?,
        }
    }
    if !found.strays.is_empty() {
        *found.samples = found.samples.with_all(found.strays);
    }
    series.review_rules();
    Ok(series)
}

fn rule(version: u16, input: &mut Input) -> Result<Rule> {
    let (destination, duration) = (input.string()?, time(input)?);
    let alignment = match version {
        ALIGNMENT_VERSION.. => time(input)?,
        _ => 0,
    };
    let [aggregator, open] = numbers(input)?;
    ensure(duration > 0 && (open <= MAX_TIME || open == NO_BUCKET))?;
    let buckets = Buckets {
        duration,
        alignment,
    };
    let mut rule = Rule::new(&destination, choice(&Aggregator::ALL, aggregator)?, buckets);
    rule.open = (open != NO_BUCKET).then(|| buckets.of(open));
    rule.accumulator.is_used = match version {
        NAN_VERSION.. => flag(input)?,
        _ => rule.open.is_some(),
    };
    state(version, input, &mut rule.accumulator).map(|()| rule)
}

fn state(version: u16, input: &mut Input, accumulator: &mut Accumulator) -> Result {
    let first = input.double()?;
    accumulator.state = match accumulator.state {
        State::Extremes { .. } => {
            let min = input.double()?;
            if version < ALIGNMENT_VERSION {
                let _is_unset = input.string()?;
            }
            State::Extremes { max: first, min }
        }
        State::Value(_) => {
            let is_first = accumulator.aggregator == Aggregator::First;
            if version >= POLICY_VERSION && (is_first || version < UNSET_VERSION) {
                let _is_unset = flag(input)?;
            }
            State::Value(first)
        }
        State::Mean { .. } => State::Mean {
            total: first,
            count: input.double()?,
            is_mean: version >= OVERFLOW_VERSION && flag(input)?,
        },
        State::Moments { .. } => State::Moments {
            sum: first,
            squares: input.double()?,
            count: input.unsigned()?,
        },
        State::Area(_) => {
            let area = Area {
                sum: first,
                previous: Sample::new(input.unsigned()?, input.double()?),
                edges: numbers(input)?,
                covered: numbers(input)?,
                has_neighbour: !flag(input)?,
                count: input.unsigned()?,
            };
            flag(input).map(|_is_reverse| State::Area(area))?
        }
    };
    Ok(())
}

fn words(input: &mut Input) -> Result<Vec<u64>> {
    let word =
        |bytes: &[u8]| (bytes.iter().rev()).fold(0, |word, byte| word << 8 | u64::from(*byte));
    Ok(input.string()?.chunks(8).map(word).collect())
}

fn uncompressed(input: &mut Input, found: &mut Found) -> Result {
    let ([_first_time, count, _size], words) = (numbers(input)?, words(input)?);
    let records = words.as_chunks::<{ PLAIN_SAMPLE / 8 }>().0;
    let records = records.get(..count as usize).ok_or(Error::Damaged)?;
    let sample = |[time, value]: &[u64; 2]| Sample::new(*time, f64::from_bits(*value));
    found.append(records.iter().map(sample))
}

fn compressed(input: &mut Input, found: &mut Found) -> Result {
    let [_size, count, bits, value, time, _, _, _, _, _] = numbers(input)?;
    let words = words(input)?;
    // Each sample but the first takes two bits or more.
    ensure(bits.div_ceil(64) <= words.len() as u64 && count <= 1 + bits / 2)?;
    let first = Sample {
        time,
        value: f64::from_bits(value),
    };
    let mut decoder = Decoder::new(&words, first, Encoding::Compressed);
    let decoded = decoder.by_ref().take(count as usize);
    found.append(decoded.map(|it| Sample::new(it.time, it.value)))?;
    ensure(decoder.bits_read() as u64 <= bits)
}

struct Found<'a> {
    samples: &'a mut Samples,
    /// Those that are no later than one before them. RedisTimeSeries leaves such in a rule's destination.
    strays: BTreeMap<u64, f64>,
}

impl Found<'_> {
    /// Takes the samples of one chunk.
    fn append(&mut self, new: impl Iterator<Item = Sample>) -> Result {
        let (mut last, mut chunk) = (self.samples.last().map(|last| last.time), None::<Chunk>);
        for sample in new {
            ensure(sample.time <= MAX_TIME && self.strays.len() <= MAX_STRAYS)?;
            if Some(sample.time) <= last {
                self.strays.insert(sample.time, sample.value);
                continue;
            }
            last = Some(sample.time);
            if !(chunk.as_mut()).is_some_and(|chunk| chunk.push(sample, MAX_CHUNK_SIZE))
                && let Some(full) = chunk.replace(Chunk::new(sample, self.samples.encoding))
            {
                self.samples.push_chunk(full);
            }
        }
        // A copy has no spare room.
        chunk.inspect(|chunk| self.samples.push_chunk(chunk.clone()));
        Ok(())
    }
}
