//! Six bits to a register, lowest bits first: four registers to three bytes.
//!
//! The loops over all registers use vector instructions that are chosen at run time. The compiler
//! finds good ones for the histogram, but not for groups of three bytes, so those are written out.

use multiversion::multiversion;

use super::{Histogram, REGISTERS, Registers};
use crate::table::prefetch;

pub(super) const BYTES: usize = REGISTERS / 4 * 3;

#[inline]
pub(super) fn prefetch_register(body: &[u8], index: usize) {
    prefetch(body.as_ptr().wrapping_add(index / 4 * 3));
}

/// Raises a register to `rank`, and tells whether it was lower.
#[inline]
pub(super) fn raise(body: &mut [u8], index: usize, rank: u8) -> bool {
    let group = &mut body.as_chunks_mut::<3>().0[index / 4];
    let bits = u32::from_le_bytes([group[0], group[1], group[2], 0]);
    let shift = index % 4 * 6;
    let is_lower = (bits >> shift) & 63 < u32::from(rank);
    if is_lower {
        let bits = bits & !(63 << shift) | u32::from(rank) << shift;
        group.copy_from_slice(&bits.to_le_bytes()[..3]);
    }
    is_lower
}

pub(super) fn merge_into(body: &[u8], registers: &mut Registers) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::merge_into(body, registers) };
    }
    merge_into_portably(body, registers);
}

fn merge_into_portably(body: &[u8], registers: &mut [u8]) {
    let (groups, _) = body.as_chunks::<3>();
    for (&[a, b, c], four) in groups.iter().zip(registers.as_chunks_mut::<4>().0) {
        *four = [
            four[0].max(a & 63),
            four[1].max(a >> 6 | (b & 15) << 2),
            four[2].max(b >> 4 | (c & 3) << 4),
            four[3].max(c >> 2),
        ];
    }
}

pub(super) fn pack(registers: &Registers, body: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::pack(registers, body) };
    }
    pack_portably(registers, body);
}

fn pack_portably(registers: &[u8], body: &mut [u8]) {
    let (fours, _) = registers.as_chunks::<4>();
    for (&[a, b, c, d], group) in fours.iter().zip(body.as_chunks_mut::<3>().0) {
        *group = [a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2];
    }
}

/// Registers cluster around a few values. So a vector comparison of a block with each value in its
/// range is quicker than an increment for each register, which waits for the one before.
#[multiversion(targets("x86_64+avx512bw", "x86_64+avx2"))]
pub(super) fn histogram(registers: &Registers) -> Histogram {
    const LANES: usize = 64;
    let mut histogram = [0; 64];
    // A block has too few rows to overflow a lane's byte.
    for block in registers.as_chunks::<{ LANES * 32 }>().0 {
        let lowest = block.iter().fold(u8::MAX, |low, &rank| low.min(rank));
        let highest = block.iter().fold(0, |high, &rank| rank.max(high));
        for value in lowest..=highest {
            let mut lanes = [0u8; LANES];
            for row in block.as_chunks::<LANES>().0 {
                for (lane, &rank) in lanes.iter_mut().zip(row) {
                    *lane += u8::from(rank == value);
                }
            }
            histogram[usize::from(value)] += lanes.iter().map(|&n| u32::from(n)).sum::<u32>();
        }
    }
    histogram
}

/// Each step handles 32 registers in 24 bytes, but loads or stores 32 bytes. So the last step is left
/// to the portable code.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{BYTES, REGISTERS, Registers};

    const STEPS: usize = REGISTERS / 32 - 1;

    #[target_feature(enable = "avx2")]
    fn load(bytes: &[u8]) -> __m256i {
        // SAFETY: the slice has 32 bytes, and the load needs no alignment.
        unsafe { _mm256_loadu_si256(bytes[..32].as_ptr().cast()) }
    }

    #[target_feature(enable = "avx2")]
    fn store(bytes: &mut [u8], vector: __m256i) {
        // SAFETY: the slice has 32 bytes, and the store needs no alignment.
        unsafe { _mm256_storeu_si256(bytes[..32].as_mut_ptr().cast(), vector) }
    }

    #[target_feature(enable = "avx2")]
    pub(super) fn merge_into(body: &[u8], registers: &mut Registers) {
        let body = &body[..BYTES];
        let to_halves = _mm256_setr_epi32(0, 1, 2, 0, 3, 4, 5, 0);
        // The bytes a b c become a b b c, so that each 16-bit word holds two whole registers.
        let to_words = _mm_setr_epi8(0, 1, 1, 2, 3, 4, 4, 5, 6, 7, 7, 8, 9, 10, 10, 11);
        let to_words = _mm256_broadcastsi128_si256(to_words);
        for step in 0..STEPS {
            let halves = _mm256_permutevar8x32_epi32(load(&body[step * 24..]), to_halves);
            let words = _mm256_shuffle_epi8(halves, to_words);
            let words = _mm256_blend_epi16::<0xaa>(words, _mm256_srli_epi16::<4>(words));
            let low = _mm256_and_si256(words, _mm256_set1_epi16(0x003f));
            let high = _mm256_and_si256(_mm256_slli_epi16::<2>(words), _mm256_set1_epi16(0x3f00));
            let merged = &mut registers[step * 32..];
            let highest = _mm256_max_epu8(load(merged), _mm256_or_si256(low, high));
            store(merged, highest);
        }
        super::merge_into_portably(&body[STEPS * 24..], &mut registers[STEPS * 32..]);
    }

    #[target_feature(enable = "avx2")]
    pub(super) fn pack(registers: &Registers, body: &mut [u8]) {
        let body = &mut body[..BYTES];
        let to_threes = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
        let to_threes = _mm256_broadcastsi128_si256(to_threes);
        let to_front = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0);
        for step in 0..STEPS {
            // Multiplying neighbours by 1 and 2^6, then by 1 and 2^12, and adding them joins them.
            let twos =
                _mm256_maddubs_epi16(load(&registers[step * 32..]), _mm256_set1_epi16(0x4001));
            let fours = _mm256_madd_epi16(twos, _mm256_set1_epi32(0x1000_0001));
            let packed =
                _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(fours, to_threes), to_front);
            store(&mut body[step * 24..], packed);
        }
        super::pack_portably(&registers[STEPS * 32..], &mut body[STEPS * 24..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_code_agrees_with_one_register_at_a_time() {
        let mut rng = fastrand::Rng::with_seed(1);
        let [first, second]: [Registers; 2] =
            [(); 2].map(|()| std::array::from_fn(|_| rng.u8(..64)));
        let (mut body, mut expected) = (vec![0xff; BYTES], vec![0; BYTES]);
        pack(&first, &mut body);
        for (index, &rank) in first.iter().enumerate() {
            raise(&mut expected, index, rank);
        }
        assert_eq!(body, expected);

        let (mut merged, mut counts) = (second, [0; 64]);
        merge_into(&body, &mut merged);
        for index in 0..REGISTERS {
            assert_eq!(merged[index], first[index].max(second[index]));
            counts[usize::from(merged[index])] += 1;
        }
        assert_eq!(histogram(&merged), counts);
    }
}
