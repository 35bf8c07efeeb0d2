//! Bitmaps: strings whose bit 0 is the most significant bit of the first byte.
//!
//! The loops over whole strings are plain Rust that the compiler vectorises. Each is compiled for
//! several instruction sets, and the best that the processor has is chosen at run time.

use std::ops::Range;

use multiversion::multiversion;

/// BITOP works on this many bytes at a time, so that its partial result stays in the cache.
const BLOCK: usize = 8 * 1024;

/// A run of 1 to 64 bits.
#[derive(Clone, Copy)]
pub(crate) struct BitField {
    pub(crate) offset: usize,
    pub(crate) width: u32,
}

impl BitField {
    /// The length of the shortest string that holds it.
    pub(crate) fn end(self) -> usize {
        (self.offset + self.width as usize).div_ceil(8)
    }

    /// The bytes that it touches.
    #[inline]
    pub(crate) fn span(self) -> Range<usize> {
        self.offset / 8..self.end()
    }

    /// The bytes that it touches as a number, and the count of bits after it in the last of them.
    fn window(self, bytes: &[u8]) -> (u128, usize) {
        let window = self.span().fold(0, |window, at| {
            window << 8 | u128::from(bytes.get(at).copied().unwrap_or(0))
        });
        (window, self.end() * 8 - self.offset - self.width as usize)
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    /// Bits past the end of the string are zero.
    #[inline]
    pub(crate) fn get(self, bytes: &[u8]) -> u64 {
        let (window, after) = self.window(bytes);
        (window >> after) as u64 & self.mask()
    }

    /// Writes the low bits of `value` into the bytes of its `span`, and returns the old ones.
    #[inline]
    pub(crate) fn replace(self, span: &mut [u8], value: u64) -> u64 {
        let offset = self.offset % 8;
        let (window, after) = Self { offset, ..self }.window(span);
        let old = (window >> after) as u64 & self.mask();
        let mut flips = u128::from((old ^ value) & self.mask()) << after;
        for byte in span.iter_mut().rev() {
            *byte ^= flips as u8;
            flips >>= 8;
        }
        old
    }
}

/// The number of set bits in a range of bits that lies within the string.
pub(crate) fn count(bytes: &[u8], bits: Range<usize>) -> usize {
    if bits.is_empty() {
        return 0;
    }
    let (first, last) = (bits.start / 8, (bits.end - 1) / 8);
    let before = bytes[first] & !(0xff >> (bits.start % 8));
    let after = bytes[last] & (0x7f >> ((bits.end - 1) % 8));
    count_all(&bytes[first..=last]) - (before.count_ones() + after.count_ones()) as usize
}

#[multiversion(targets(
    "x86_64+avx512f+avx512vpopcntdq",
    "x86_64+avx2+popcnt",
    "x86_64+popcnt"
))]
fn count_all(bytes: &[u8]) -> usize {
    let (words, rest) = bytes.as_chunks();
    let mut count = 0;
    for word in words {
        count += u64::from_ne_bytes(*word).count_ones() as usize;
    }
    for byte in rest {
        count += byte.count_ones() as usize;
    }
    count
}

/// The first position of `bit` in a range of bits that lies within the string.
pub(crate) fn find(bytes: &[u8], bits: Range<usize>, bit: bool) -> Option<usize> {
    let bytes = &bytes[..bits.end.div_ceil(8)];
    let filler = if bit { 0 } else { 0xff };
    let mut at = bits.start / 8;
    let mut found = (bytes.get(at)? ^ filler) & (0xff >> (bits.start % 8));
    if found == 0 {
        at += 1 + leading_run(&bytes[at + 1..], filler);
        found = bytes.get(at)? ^ filler;
    }
    Some(at * 8 + found.leading_zeros() as usize).filter(|position| *position < bits.end)
}

/// How many bytes at the start equal `filler`.
#[multiversion(targets("x86_64+avx512bw", "x86_64+avx2"))]
fn leading_run(bytes: &[u8], filler: u8) -> usize {
    let mut skipped = 0;
    for chunk in bytes.as_chunks::<256>().0 {
        let mut differences = 0;
        for byte in chunk {
            differences |= byte ^ filler;
        }
        if differences != 0 {
            break;
        }
        skipped += chunk.len();
    }
    skipped
        + bytes[skipped..]
            .iter()
            .take_while(|byte| **byte == filler)
            .count()
}

/// Which bits BITOP sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    And,
    Or,
    Xor,
    Not,
    /// Those in the first source and in no other.
    Diff,
    /// Those in another source but not in the first.
    Diff1,
    /// Those in the first source and in another.
    AndOr,
    /// Those in exactly one source.
    One,
}

/// The result has `len` bytes; a shorter source is padded with zeros.
pub(crate) fn combine(operator: Operator, first: &[u8], others: &[&[u8]], len: usize) -> Vec<u8> {
    let mut result = vec![0; len];
    let lens = others.iter().map(|source| source.len());
    let end = match operator {
        Operator::And => lens.fold(first.len(), usize::min),
        _ => len,
    };
    let (mut first, mut others) = (first, others.to_vec());
    let mut repeated = Vec::new();
    for block in result[..end].chunks_mut(BLOCK) {
        combine_block(operator, block, first, &others, &mut repeated);
        first = first.get(BLOCK..).unwrap_or_default();
        // Spent sources go, so that many short ones cost nothing beside a long one.
        others.retain_mut(|source| source.split_off(..BLOCK).is_some());
    }
    result
}

/// `block` starts as zeros. The sources begin where it does, and may be longer or shorter.
#[multiversion(targets("x86_64+avx512bw", "x86_64+avx2"))]
fn combine_block(
    operator: Operator,
    block: &mut [u8],
    first: &[u8],
    others: &[&[u8]],
    repeated: &mut Vec<u8>,
) {
    let shared = block.len().min(first.len());
    match operator {
        Operator::Not => merge(block, &[first], |_, byte| !byte),
        Operator::Diff | Operator::Diff1 | Operator::AndOr => merge(block, others, |a, b| a | b),
        _ => block[..shared].copy_from_slice(&first[..shared]),
    }
    match operator {
        Operator::Not => {}
        Operator::And => merge(block, others, |a, b| a & b),
        Operator::Or => merge(block, others, |a, b| a | b),
        Operator::Xor => merge(block, others, |a, b| a ^ b),
        Operator::Diff => merge(block, &[first], |others, first| first & !others),
        Operator::Diff1 => merge(block, &[first], |others, first| others & !first),
        Operator::AndOr => merge(block, &[first], |others, first| others & first),
        Operator::One => {
            repeated.clear();
            repeated.resize(block.len(), 0);
            for source in others {
                for ((once, repeated), byte) in block.iter_mut().zip(&mut *repeated).zip(*source) {
                    *repeated |= *once & byte;
                    *once = (*once | byte) & !*repeated;
                }
            }
        }
    }
    if matches!(operator, Operator::Diff | Operator::AndOr) {
        block[shared..].fill(0);
    }
}

/// Always inlined, so that it is compiled with its caller's instruction set.
#[inline(always)]
fn merge(block: &mut [u8], sources: &[&[u8]], operation: impl Fn(u8, u8) -> u8) {
    for source in sources {
        for (target, byte) in block.iter_mut().zip(*source) {
            *target = operation(*target, *byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn bit(bytes: &[u8], at: usize) -> bool {
        bytes
            .get(at / 8)
            .is_some_and(|byte| byte & (0x80 >> (at % 8)) != 0)
    }

    fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
        (0..len).map(|_| rng.u8(..)).collect()
    }

    #[test]
    fn counts_and_finds_as_a_loop_over_bits_does() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..1500 {
            let len = [3, 20, 1200][rng.usize(..3)];
            let mut bytes = vec![[0, 0xff][rng.usize(..2)]; len];
            (0..rng.u8(..4)).for_each(|_| bytes[rng.usize(..len)] = rng.u8(..));
            let end = rng.usize(..=len * 8);
            let bits = rng.usize(..=end)..end;
            let ones = bits.clone().filter(|at| bit(&bytes, *at)).count();
            assert_eq!(count(&bytes, bits.clone()), ones);
            for wanted in [false, true] {
                let first = bits.clone().find(|at| bit(&bytes, *at) == wanted);
                assert_eq!(find(&bytes, bits.clone(), wanted), first);
            }
        }
    }

    #[test]
    fn a_field_changes_its_own_bits_only() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..3000 {
            let (offset, width, value) = (rng.usize(..=32), rng.u32(1..=64), rng.u64(..));
            let (field, end) = (BitField { offset, width }, offset + width as usize);
            let old = noise(&mut rng, 12);
            let mut new = old.clone();
            let held = (offset..end).fold(0, |sum, at| sum << 1 | u64::from(bit(&old, at)));
            assert_eq!(
                (
                    field.get(&old),
                    field.replace(&mut new[field.span()], value)
                ),
                (held, held)
            );
            for at in 0..96 {
                let expected = match (offset..end).contains(&at) {
                    true => value >> (end - 1 - at) & 1 == 1,
                    false => bit(&old, at),
                };
                assert_eq!(bit(&new, at), expected);
            }
        }
    }

    #[test]
    fn each_operator_follows_its_truth_table() {
        type Rule = fn(bool, usize, usize) -> bool;
        let rules: [(Operator, Rule); 8] = [
            (Operator::And, |first, set, others| first && set == others),
            (Operator::Or, |first, set, _| first || set > 0),
            (Operator::Xor, |first, set, _| first != (set % 2 == 1)),
            (Operator::Not, |first, _, _| !first),
            (Operator::Diff, |first, set, _| first && set == 0),
            (Operator::Diff1, |first, set, _| !first && set > 0),
            (Operator::AndOr, |first, set, _| first && set > 0),
            (Operator::One, |first, set, _| usize::from(first) + set == 1),
        ];
        let mut rng = Rng::with_seed(3);
        let pool = [0, 5, 300, BLOCK, BLOCK + 1, 2 * BLOCK + 77].map(|len| noise(&mut rng, len));
        for (operator, rule) in rules.repeat(25) {
            let count = if operator == Operator::Not {
                1
            } else {
                rng.usize(1..5)
            };
            let sources: Vec<&[u8]> = (0..count).map(|_| &*pool[rng.usize(..6)]).collect();
            let len = sources.iter().map(|source| source.len()).max().unwrap();
            let result = combine(operator, sources[0], &sources[1..], len);
            for at in (0..len * 8).rev().step_by(37) {
                let set = sources[1..].iter().filter(|source| bit(source, at)).count();
                let expected = rule(bit(sources[0], at), set, count - 1);
                assert_eq!(bit(&result, at), expected, "{operator:?} at {at}");
            }
        }
    }
}
