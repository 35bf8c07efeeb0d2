//! The sums behind distances, for each set of vector instructions.
//!
//! Each sum is written once, in a form that the compiler vectorises, and is compiled for each set.
//! The order of additions is fixed and nothing is fused, so every processor gives the same result.
//! Fewer than `LANES` elements are summed one by one.

use std::ops::{Add, Mul, Sub};

use crate::Element;

const LANES: usize = 32;

/// What is summed over two vectors of little-endian elements.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Sum {
    Products(Element),
    SquaredDifferences(Element),
    DifferingBits,
}

type Function = unsafe fn(&[u8], &[u8]) -> f64;

/// A sum in instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel(Function);

impl Kernel {
    pub(crate) fn fastest(sum: Sum) -> Self {
        Self::all(sum).next().expect("one is portable")
    }

    fn all(sum: Sum) -> impl Iterator<Item = Self> {
        let choices = [
            #[cfg(target_arch = "x86_64")]
            avx512::function(sum),
            #[cfg(target_arch = "x86_64")]
            avx2::function(sum),
            Some(portable(sum)),
        ];
        choices.into_iter().flatten().map(Self)
    }

    #[inline(always)]
    pub(crate) fn sum(self, a: &[u8], b: &[u8]) -> f64 {
        // SAFETY: a function is chosen only if the processor has its instructions.
        unsafe { (self.0)(a, b) }
    }
}

/// Asks for the cache line of an address, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
    let _ = address;
}

trait Float: Copy + Default + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}
impl Float for f32 {}
impl Float for f64 {}

#[inline(always)]
fn term<T: Float, const IS_L2: bool>(a: T, b: T) -> T {
    if IS_L2 { (a - b) * (a - b) } else { a * b }
}

/// `widen` decodes a block of elements, and `decode` one.
#[inline(always)]
fn floats<T: Float, const SIZE: usize, const IS_L2: bool>(
    (a, b): (&[u8], &[u8]),
    widen: impl Fn(&[[u8; SIZE]; LANES]) -> [T; LANES],
    decode: impl Fn([u8; SIZE]) -> T,
) -> T {
    let (a_blocks, a_rest) = a.as_chunks::<SIZE>().0.as_chunks::<LANES>();
    let (b_blocks, b_rest) = b.as_chunks::<SIZE>().0.as_chunks::<LANES>();
    let mut total = T::default();
    if !a_blocks.is_empty() {
        let mut lanes = [T::default(); LANES];
        for (a, b) in a_blocks.iter().zip(b_blocks) {
            let (a, b) = (widen(a), widen(b));
            for lane in 0..LANES {
                lanes[lane] = lanes[lane] + term::<T, IS_L2>(a[lane], b[lane]);
            }
        }
        // Seeing the sum below, the compiler would split the loop above into narrow vectors.
        let mut lanes = std::hint::black_box(lanes);
        for width in [16, 8, 4, 2, 1] {
            for lane in 0..width {
                lanes[lane] = lanes[lane] + lanes[lane + width];
            }
        }
        total = lanes[0];
    }
    for (a, b) in a_rest.iter().zip(b_rest) {
        total = total + term::<T, IS_L2>(decode(*a), decode(*b));
    }
    total
}

#[inline(always)]
fn each<T: Float, const SIZE: usize>(
    block: &[[u8; SIZE]; LANES],
    decode: impl Fn([u8; SIZE]) -> T,
) -> [T; LANES] {
    let mut numbers = [T::default(); LANES];
    for lane in 0..LANES {
        numbers[lane] = decode(block[lane]);
    }
    numbers
}

#[inline(always)]
fn plain<T: Float + Into<f64>, const SIZE: usize, const IS_L2: bool>(
    vectors: (&[u8], &[u8]),
    decode: impl Fn([u8; SIZE]) -> T + Copy,
) -> f64 {
    floats::<T, SIZE, IS_L2>(vectors, |block| each(block, decode), decode).into()
}

#[inline(always)]
fn from_bfloat16(bytes: [u8; 2]) -> f32 {
    f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)
}

#[inline(always)]
fn from_float16(bytes: [u8; 2]) -> f32 {
    let bits = u32::from(u16::from_le_bytes(bytes));
    let (sign, rest) = (bits >> 15 << 31, bits & 0x7fff);
    let magnitude = match rest {
        ..0x400 => (rest as f32 / (1 << 24) as f32).to_bits(),
        0x400..0x7c00 => (rest << 13) + ((127 - 15) << 23),
        _ => rest << 13 | 0x7f80_0000,
    };
    f32::from_bits(sign | magnitude)
}

/// Up to `MAX_DIMENSION`, a signed sum fits in 32 bits with its sign, and the others without.
#[inline(always)]
fn integers<const IS_SIGNED: bool, const IS_L2: bool>(a: &[u8], b: &[u8]) -> f64 {
    let widen = |byte: u8| match IS_SIGNED {
        true => i16::from(byte as i8),
        false => i16::from(byte),
    };
    let mut total = 0i32;
    for (a, b) in a.iter().zip(b) {
        let (a, b) = (widen(*a), widen(*b));
        let difference = a.wrapping_sub(b);
        let (a, b) = if IS_L2 {
            (difference, difference)
        } else {
            (a, b)
        };
        total = total.wrapping_add(i32::from(a).wrapping_mul(i32::from(b)));
    }
    match IS_SIGNED && !IS_L2 {
        true => total.into(),
        false => (total as u32).into(),
    }
}

#[inline(always)]
fn differing_bits(a: &[u8], b: &[u8]) -> f64 {
    let mut total = 0u64;
    for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        let differing = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        total = total.wrapping_add(differing.count_ones().into());
    }
    (total as u32).into()
}

/// The function for a sum, compiled with the given attribute.
macro_rules! compiled {
    ($sum:expr, #[$attribute:meta], $widen_float16:expr) => {{
        #[$attribute]
        fn of<const ELEMENT: u8, const IS_L2: bool>(a: &[u8], b: &[u8]) -> f64 {
            match const { Element::ALL[ELEMENT as usize] } {
                Element::Float32 => plain::<_, 4, IS_L2>((a, b), f32::from_le_bytes),
                Element::Float64 => plain::<_, 8, IS_L2>((a, b), f64::from_le_bytes),
                Element::BFloat16 => plain::<_, 2, IS_L2>((a, b), from_bfloat16),
                Element::Float16 => {
                    floats::<_, 2, IS_L2>((a, b), $widen_float16, from_float16).into()
                }
                Element::Int8 => integers::<true, IS_L2>(a, b),
                Element::UInt8 => integers::<false, IS_L2>(a, b),
            }
        }
        #[$attribute]
        fn bits(a: &[u8], b: &[u8]) -> f64 {
            differing_bits(a, b)
        }
        fn all<const L2: bool>() -> [Function; 6] {
            [
                of::<0, L2>,
                of::<1, L2>,
                of::<2, L2>,
                of::<3, L2>,
                of::<4, L2>,
                of::<5, L2>,
            ]
        }
        match $sum {
            Sum::Products(element) => all::<false>()[element as usize],
            Sum::SquaredDifferences(element) => all::<true>()[element as usize],
            Sum::DifferingBits => bits as Function,
        }
    }};
}

fn portable(sum: Sum) -> Function {
    compiled!(sum, #[inline(never)], |block| each(block, from_float16))
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::*;

    pub(super) fn function(sum: Sum) -> Option<Function> {
        let is_present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("f16c")
            && is_x86_feature_detected!("popcnt");
        is_present.then(
            || compiled!(sum, #[target_feature(enable = "avx2,f16c,popcnt")], |block| widen(block)),
        )
    }

    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    fn widen(block: &[[u8; 2]; LANES]) -> [f32; LANES] {
        // SAFETY: both types are 64 bytes of any value.
        let [a, b, c, d] = unsafe { transmute::<[[u8; 2]; LANES], [__m128i; 4]>(*block) };
        let (a, b) = (_mm256_cvtph_ps(a), _mm256_cvtph_ps(b));
        let (c, d) = (_mm256_cvtph_ps(c), _mm256_cvtph_ps(d));
        // SAFETY: both types are 32 floats.
        unsafe { transmute([a, b, c, d]) }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::*;

    pub(super) fn function(sum: Sum) -> Option<Function> {
        let is_present = is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni")
            && is_x86_feature_detected!("popcnt");
        match sum {
            _ if !is_present => None,
            Sum::DifferingBits if !is_x86_feature_detected!("avx512vpopcntdq") => None,
            Sum::DifferingBits => Some(bits),
            Sum::Products(Element::Int8) => Some(signed_products),
            _ => Some(compiled!(
                sum,
                #[target_feature(enable = "avx512bw,avx512vl,avx512vnni,popcnt")],
                |block| widen(block)
            )),
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn widen(block: &[[u8; 2]; LANES]) -> [f32; LANES] {
        // SAFETY: both types are 64 bytes of any value.
        let [a, b] = unsafe { transmute::<[[u8; 2]; LANES], [__m256i; 2]>(*block) };
        // SAFETY: both types are 32 floats.
        unsafe { transmute([_mm512_cvtph_ps(a), _mm512_cvtph_ps(b)]) }
    }

    /// Visits two vectors 64 bytes at a time. The last bytes are followed by zeros.
    #[inline]
    #[target_feature(enable = "avx512bw")]
    fn blocks(a: &[u8], b: &[u8], mut visit: impl FnMut(__m512i, __m512i)) {
        // SAFETY: both types are 64 bytes of any value.
        let whole = |block: &[u8; 64]| unsafe { transmute::<[u8; 64], __m512i>(*block) };
        let part = |rest: &[u8]| {
            // SAFETY: the mask covers only the slice, which has under 64 bytes.
            unsafe { _mm512_maskz_loadu_epi8(!(u64::MAX << rest.len()), rest.as_ptr().cast()) }
        };
        let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks(), b.as_chunks());
        for (a, b) in a_blocks.iter().zip(b_blocks) {
            visit(whole(a), whole(b));
        }
        if !a_rest.is_empty() {
            visit(part(a_rest), part(b_rest));
        }
    }

    /// VNNI multiplies unsigned bytes by signed ones, so this takes (a + 128) b - 128 b.
    #[target_feature(enable = "avx512bw,avx512vnni")]
    fn signed_products(a: &[u8], b: &[u8]) -> f64 {
        let bias = _mm512_set1_epi8(i8::MIN);
        let (mut biased, mut excess) = (_mm512_setzero_si512(), _mm512_setzero_si512());
        blocks(a, b, |a, b| {
            biased = _mm512_dpbusd_epi32(biased, _mm512_xor_si512(a, bias), b);
            excess = _mm512_dpbusd_epi32(excess, bias, b);
        });
        _mm512_reduce_add_epi32(_mm512_sub_epi32(biased, excess)).into()
    }

    #[target_feature(enable = "avx512bw,avx512vpopcntdq")]
    fn bits(a: &[u8], b: &[u8]) -> f64 {
        let mut counts = _mm512_setzero_si512();
        blocks(a, b, |a, b| {
            counts = _mm512_add_epi32(counts, _mm512_popcnt_epi32(_mm512_xor_si512(a, b)));
        });
        _mm512_reduce_add_epi32(counts).into()
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::MAX_DIMENSION;

    /// An element's bytes, and its value.
    fn draw(element: Element, rng: &mut Rng) -> (Vec<u8>, f64) {
        let (byte, number) = (rng.u8(..), f64::from(rng.i8(..)) / 16.0);
        match element {
            Element::Float32 => ((number as f32).to_le_bytes().into(), number),
            Element::Float64 => (number.to_le_bytes().into(), number),
            Element::BFloat16 => ((number as f32).to_le_bytes()[2..].into(), number),
            Element::Float16 => {
                let (sign, exponent, fraction) = (rng.u16(..2), rng.u16(..18), rng.u16(..1024));
                let digits = f64::from(fraction + 1024 * exponent.min(1));
                let magnitude = digits * 2f64.powi(i32::from(exponent.max(1)) - 25);
                let bits = sign << 15 | exponent << 10 | fraction;
                (
                    bits.to_le_bytes().into(),
                    [magnitude, -magnitude][usize::from(sign)],
                )
            }
            Element::Int8 => (vec![byte], f64::from(byte as i8)),
            Element::UInt8 => (vec![byte], f64::from(byte)),
        }
    }

    fn check(sum: Sum, a: &[u8], b: &[u8], expected: f64, tolerance: f64) {
        let results = Vec::from_iter(Kernel::all(sum).map(|kernel| kernel.sum(a, b)));
        let is_right =
            |result: &f64| *result == results[0] && (result - expected).abs() <= tolerance;
        assert!(
            results.iter().all(is_right),
            "{sum:?}: {results:?}, not {expected}"
        );
    }

    #[test]
    fn every_set_of_instructions_gives_the_same_right_sums() {
        let mut rng = Rng::with_seed(1);
        for (element, len) in Element::ALL
            .into_iter()
            .flat_map(|e| (1..200).map(move |n| (e, n)))
        {
            let [(a, x), (b, y)]: [(Vec<_>, Vec<_>); 2] =
                [(); 2].map(|()| (0..len).map(|_| draw(element, &mut rng)).unzip());
            let (a, b, pairs) = (a.concat(), b.concat(), x.iter().zip(&y));
            let tolerance = if element == Element::Float16 {
                0.001
            } else {
                0.0
            };
            let products = pairs.clone().map(|(x, y)| x * y).sum();
            check(Sum::Products(element), &a, &b, products, tolerance);
            let squares = pairs.map(|(x, y)| (x - y) * (x - y)).sum();
            check(Sum::SquaredDifferences(element), &a, &b, squares, tolerance);
            if element == Element::Float64 {
                let bits: u32 = a.iter().zip(&b).map(|(a, b)| (a ^ b).count_ones()).sum();
                check(Sum::DifferingBits, &a, &b, bits.into(), 0.0);
            }
        }
    }

    #[test]
    fn the_longest_integer_vectors_do_not_overflow() {
        for (sum, a, b, each) in [
            (Sum::Products(Element::Int8), 128, 128, 128 * 128),
            (Sum::Products(Element::Int8), 127, 128, -127 * 128),
            (Sum::Products(Element::UInt8), 255, 255, 255 * 255),
            (Sum::SquaredDifferences(Element::Int8), 127, 128, 255 * 255),
            (Sum::SquaredDifferences(Element::UInt8), 0, 255, 255 * 255),
        ] {
            let [a, b] = [a, b].map(|byte| vec![byte; MAX_DIMENSION]);
            check(sum, &a, &b, f64::from(each) * MAX_DIMENSION as f64, 0.0);
        }
    }
}
