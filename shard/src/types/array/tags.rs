//! Adds up the lengths that tags stand for, which is most of the work of finding an element.

use super::element::short_len;

/// The sum of `short_len`.
#[inline(always)]
pub(super) fn short_total(tags: &[u8]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if let Some(last) = tags.last_chunk() {
        // SAFETY: every x86-64 processor has SSE2.
        return unsafe { total_by_sixteens(tags, last) };
    }
    tags.iter().map(|tag| usize::from(short_len(*tag))).sum()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse2")]
fn total_by_sixteens(tags: &[u8], last: &[u8; 16]) -> usize {
    use std::arch::x86_64::*;

    use super::element::{LONG, WIDE_BYTES};

    let load = |bytes: &[u8; 16]| {
        let bits = u128::from_le_bytes(*bytes);
        _mm_set_epi64x((bits >> 64) as i64, bits as i64)
    };
    let zero = _mm_setzero_si128();
    let total = |tags| {
        let narrow = _mm_min_epu8(tags, _mm_sub_epi8(tags, _mm_set1_epi8(LONG as i8)));
        let is_wide = _mm_cmplt_epi8(tags, zero);
        let wide = _mm_and_si128(is_wide, _mm_set1_epi8(WIDE_BYTES as i8));
        _mm_sad_epu8(_mm_or_si128(wide, _mm_andnot_si128(is_wide, narrow)), zero)
    };
    let (chunks, rest) = tags.as_chunks();
    // The last sixteen count only as far as they are in no chunk.
    let places_from_end = load(&[15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]);
    let is_rest = _mm_cmplt_epi8(places_from_end, _mm_set1_epi8(rest.len() as i8));
    let mut halves = total(_mm_and_si128(is_rest, load(last)));
    for chunk in chunks {
        halves = _mm_add_epi64(halves, total(load(chunk)));
    }
    _mm_cvtsi128_si64(_mm_add_epi64(halves, _mm_srli_si128::<8>(halves))) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_tags_add_up() {
        let mut rng = fastrand::Rng::with_seed(1);
        let tags = Vec::from_iter((0..300).map(|_| rng.u8(..)));
        let mut expected = 0;
        for (count, tag) in tags.iter().enumerate() {
            assert_eq!(short_total(&tags[..count]), expected);
            expected += usize::from(short_len(*tag));
        }
    }
}
