//! Registers as runs of equal values.
//!
//! | Code | Run |
//! |---|---|
//! | `00llllll` | 1 to 64 zeros |
//! | `01llllll llllllll` | 1 to 16,384 zeros |
//! | `1vvvvvll` | 1 to 4 registers with a value from 1 to 32 |
//!
//! The same registers can be coded in several ways. A change splits one run and then joins equal
//! neighbours only within five steps of the run before it, which gives the bytes that Redis gives.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::{Histogram, Invalid, REGISTERS, Registers};

const MAX_VALUE: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
const MAX_SHORT_ZEROS: usize = 64;
const JOIN_STEPS: usize = 5;

/// The run before a change (2 bytes), the three that replace one (5), and what joining can reach.
type Window = ArrayVec<u8, { 7 + 2 * JOIN_STEPS }>;

#[derive(Clone, Copy)]
struct Run {
    value: u8,
    len: usize,
    /// The size of its code.
    bytes: usize,
}

impl Run {
    #[inline]
    fn read(code: &[u8]) -> Option<Self> {
        let (value, len, bytes) = match *code {
            [byte @ 0x80..=0xff, ..] => ((byte >> 2 & 31) + 1, usize::from(byte & 3), 1),
            [byte @ ..0x40, ..] => (0, usize::from(byte), 1),
            [high, low, ..] => (0, usize::from(high & 63) << 8 | usize::from(low), 2),
            _ => return None,
        };
        let len = len + 1;
        Some(Self { value, len, bytes })
    }
}

fn value_code(value: u8, len: usize) -> u8 {
    0x80 | (value - 1) << 2 | (len - 1) as u8
}

fn write_run(window: &mut Window, value: u8, len: usize) {
    match (value, len) {
        (_, 0) => {}
        (0, ..=MAX_SHORT_ZEROS) => window.push((len - 1) as u8),
        (0, _) => window.extend((0x4000 | (len - 1) as u16).to_be_bytes()),
        _ => window.push(value_code(value, len)),
    }
}

/// Visits each run's registers and value. The runs must cover the registers exactly.
#[inline]
fn for_each_run(mut body: &[u8], mut visit: impl FnMut(Range<usize>, u8)) -> Result<(), Invalid> {
    let mut first = 0;
    while let Some(run) = Run::read(body).filter(|run| first + run.len <= REGISTERS) {
        visit(first..first + run.len, run.value);
        first += run.len;
        body = &body[run.bytes..];
    }
    (first == REGISTERS && body.is_empty())
        .then_some(())
        .ok_or(Invalid::Registers)
}

/// Damage may make the body long, but no sound one has more runs than registers.
pub(super) fn describe(mut body: &[u8]) -> String {
    let runs = std::iter::from_fn(|| {
        let Run { value, len, bytes } = Run::read(body)?;
        body = &body[bytes..];
        Some(match (value, bytes) {
            (0, 1) => format!("z:{len}"),
            (0, _) => format!("Z:{len}"),
            _ => format!("v:{value},{len}"),
        })
    });
    runs.take(REGISTERS).collect::<Vec<_>>().join(" ")
}

pub(super) fn histogram(body: &[u8]) -> Result<Histogram, Invalid> {
    let mut histogram = [0; 64];
    for_each_run(body, |run, value| {
        histogram[usize::from(value)] += run.len() as u32;
    })?;
    Ok(histogram)
}

pub(super) fn merge_into(body: &[u8], registers: &mut Registers) -> Result<(), Invalid> {
    for_each_run(body, |run, value| {
        if value > 0 {
            for register in &mut registers[run] {
                *register = value.max(*register);
            }
        }
    })
}

/// How to raise a register.
pub(super) enum Plan {
    /// It is high enough.
    Keep,
    Replace(Range<usize>, Window),
    MakeDense,
}

/// Plans to raise a register to `rank`, with at most `room` more bytes.
pub(super) fn plan(body: &[u8], index: usize, rank: u8, room: usize) -> Result<Plan, Invalid> {
    if rank > MAX_VALUE {
        return Ok(Plan::MakeDense);
    }
    let (mut at, mut first) = skip_towards(body, index);
    let mut previous = at;
    let run = loop {
        let run = Run::read(&body[at..]).ok_or(Invalid::Registers)?;
        if index < first + run.len {
            break run;
        }
        (previous, at, first) = (at, at + run.bytes, first + run.len);
    };
    if run.value >= rank {
        return Ok(Plan::Keep);
    }
    let after = at + run.bytes;
    let mut window: Window = body[previous..at].iter().copied().collect();
    write_run(&mut window, run.value, index - first);
    write_run(&mut window, rank, 1);
    write_run(&mut window, run.value, first + run.len - index - 1);
    if window.len().saturating_sub(after - previous) > room {
        return Ok(Plan::MakeDense);
    }
    let end = body.len().min(after + 2 * JOIN_STEPS);
    window.extend(body[after..end].iter().copied());
    join_neighbours(&mut window);
    Ok(Plan::Replace(previous..end, window))
}

fn join_neighbours(window: &mut Window) {
    let mut at = 0;
    for _ in 0..JOIN_STEPS {
        let Some(run) = Run::read(&window[at..]) else {
            return;
        };
        let twin = Run::read(&window[at + run.bytes..]).filter(|next| {
            run.value > 0 && next.value == run.value && run.len + next.len <= MAX_VALUE_RUN
        });
        match twin {
            Some(twin) => {
                window[at] = value_code(run.value, run.len + twin.len);
                window.remove(at + 1);
            }
            None => at += run.bytes,
        }
    }
}

/// The offset and first register of a run shortly before the one that holds `index`, or else of the
/// first run. It passes eight bytes at a step.
#[inline]
fn skip_towards(body: &[u8], index: usize) -> (usize, usize) {
    let (mut behind, mut at, mut first) = ((0, 0), 0, 0);
    while let Some(word) = body[at..].first_chunk() {
        let (bytes, registers) = measure(u64::from_le_bytes(*word));
        if first + registers > index {
            break;
        }
        behind = (at, first);
        (at, first) = (at + bytes, first + registers);
    }
    behind
}

/// How many bytes and registers the whole runs in eight bytes cover. A run starts at the first byte.
/// Each mask has a 1 in the lowest bit of the bytes that it selects.
#[inline]
fn measure(word: u64) -> (usize, usize) {
    const ONES: u64 = u64::MAX / 0xff;
    const PAIRS: u64 = u64::MAX / 0xffff;
    let sum = |bytes: u64| {
        let pairs = (bytes & (PAIRS * 0xff)) + (bytes >> 8 & (PAIRS * 0xff));
        (pairs.wrapping_mul(PAIRS) >> 48) as usize
    };
    let top_bit = word >> 7 & ONES;
    let like_long = word >> 6 & ONES & !top_bit;
    // In a row of bytes that look like the start of a two-byte code, every other one is.
    let follows_another = like_long & like_long << 8;
    let mut long = like_long & !follows_another;
    for _ in 0..3 {
        long |= long << 16 & follows_another;
    }
    let second = long << 8;
    let single = ONES & !long & !second;
    let low_bits = second * 0xff + (single & top_bit) * 3 + (single & !top_bit) * 63;
    let high_bits = (second >> 8) * 63;
    let runs = ((single | second).wrapping_mul(ONES) >> 56) as usize;
    let registers = sum(word & high_bits) * 256 + sum(word & low_bits) + runs;
    (8 - (long >> 56) as usize, registers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_measures_as_its_runs_do() {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..50_000 {
            let mut word = rng.u64(..).to_le_bytes();
            for byte in word.iter_mut().filter(|_| rng.u32(..4) < round % 4) {
                *byte = *byte & 63 | 0x40;
            }
            let (mut bytes, mut registers) = (0, 0);
            while let Some(run) = Run::read(&word[bytes..]) {
                (bytes, registers) = (bytes + run.bytes, registers + run.len);
            }
            assert_eq!(measure(u64::from_le_bytes(word)), (bytes, registers));
        }
    }
}
