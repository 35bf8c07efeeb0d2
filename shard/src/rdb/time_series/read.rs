//! Reads a series. Its chunks are built anew from their samples, so no bit of a file is trusted.

use super::NO_BUCKET;
use crate::rdb::module::Input;
use crate::rdb::{Error, Result, ensure};
use crate::types::time_series::aggregator::{Accumulator, Aggregator, Area, Buckets, State};
use crate::types::time_series::chunk::{Chunk, Decoder, PLAIN_SAMPLE};
use crate::types::time_series::rule::Rule;
use crate::types::time_series::samples::Samples;
use crate::types::time_series::settings::{MAX_CHUNK_SIZE, is_chunk_size};
use crate::types::time_series::{DuplicatePolicy, Encoding, MAX_TIME, Sample, Series};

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

pub(super) fn series(input: &mut Input) -> Result<Series> {
    input.string()?;
    let (retention, [chunk_size, encoding, _last_time]) = (time(input)?, numbers(input)?);
    ensure(is_chunk_size(chunk_size as i64))?;
    let samples = Samples::new(chunk_size as usize, choice(&Encoding::ALL, encoding)?);
    let mut series = Series::new(samples, retention);
    let (_last_value, [_count, policy]) = (input.double()?, numbers(input)?);
    series.duplicate_policy = (policy != 0)
        .then(|| choice(&DuplicatePolicy::ALL, policy))
        .transpose()?;
    if flag(input)? {
        series.source = Some(input.string()?.into());
    }
    series.ignore = (time(input)?, input.double()?);
    let labels = (0..input.unsigned()?).map(|_| Ok([input.string()?, input.string()?]));
    let labels: Vec<_> = labels.collect::<Result<_>>()?;
    ensure((labels.iter().flatten()).all(|text| u32::try_from(text.len()).is_ok()))?;
    series.labels = (labels.iter().map(|[name, value]| (&name[..], &value[..]))).collect();
    series.rules = (0..input.unsigned()?)
        .map(|_| rule(input))
        .collect::<Result<_>>()?;
    series.rules.shrink_to_fit();
    for _ in 0..input.unsigned()? {
        match series.samples.encoding {
            Encoding::Compressed => compressed(input, &mut series.samples)?,
            Encoding::Uncompressed => uncompressed(input, &mut series.samples)?,
        }
    }
    Ok(series)
}

fn rule(input: &mut Input) -> Result<Rule> {
    let (destination, duration, alignment) = (input.string()?, time(input)?, time(input)?);
    let [aggregator, open] = numbers(input)?;
    ensure(duration > 0 && (open <= MAX_TIME || open == NO_BUCKET))?;
    let buckets = Buckets {
        duration,
        alignment,
    };
    let mut rule = Rule::new(&destination, choice(&Aggregator::ALL, aggregator)?, buckets);
    rule.open = (open != NO_BUCKET).then(|| buckets.of(open));
    rule.accumulator.is_used = flag(input)?;
    state(input, &mut rule.accumulator).map(|()| rule)
}

fn state(input: &mut Input, accumulator: &mut Accumulator) -> Result {
    let first = input.double()?;
    accumulator.state = match accumulator.state {
        State::Extremes { .. } => State::Extremes {
            max: first,
            min: input.double()?,
        },
        State::Value(_) if accumulator.aggregator == Aggregator::First => {
            flag(input).map(|_is_unset| State::Value(first))?
        }
        State::Value(_) => State::Value(first),
        State::Mean { .. } => State::Mean {
            total: first,
            count: input.double()?,
            is_mean: flag(input)?,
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

fn uncompressed(input: &mut Input, samples: &mut Samples) -> Result {
    let ([_first_time, count, _size], words) = (numbers(input)?, words(input)?);
    let records = words.as_chunks::<{ PLAIN_SAMPLE / 8 }>().0;
    let records = records.get(..count as usize).ok_or(Error::Damaged)?;
    let sample = |[time, value]: &[u64; 2]| Sample::new(*time, f64::from_bits(*value));
    append(records.iter().map(sample), samples)
}

fn compressed(input: &mut Input, samples: &mut Samples) -> Result {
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
    append(decoded.map(|it| Sample::new(it.time, it.value)), samples)?;
    ensure(decoder.bits_read() as u64 <= bits)
}

fn append(new: impl Iterator<Item = Sample>, samples: &mut Samples) -> Result {
    let (mut last, mut chunk) = (samples.last().map(|last| last.time), None::<Chunk>);
    for sample in new {
        ensure(sample.time <= MAX_TIME && last.replace(sample.time) < Some(sample.time))?;
        if !(chunk.as_mut()).is_some_and(|chunk| chunk.push(sample, MAX_CHUNK_SIZE))
            && let Some(full) = chunk.replace(Chunk::new(sample, samples.encoding))
        {
            samples.push_chunk(full);
        }
    }
    // A copy has no spare room.
    chunk.inspect(|chunk| samples.push_chunk(chunk.clone()));
    Ok(())
}
