//! The pages of SCAN and its kin.
//!
//! A page is a stretch of the hash order, which no resize disturbs. So a scan meets each element
//! that lasts exactly once.
//!
//! A cursor is the position where the next page starts, with its bits reversed. Pages end at multiples
//! of the usual distance between two hashes, so a position has only as many leading bits as the
//! number of elements has, and the cursor is a number of about that size.

use std::ops::RangeInclusive;

/// Past the last position.
const END: u128 = 1 << 64;
/// Keeps cursors below 2^48 whatever the hashes are, because some clients hold them in doubles.
const MIN_SPACING: u128 = 1 << 16;
/// Chance never puts this many more than twice the expected number of elements into a stretch.
const SURPLUS: usize = 32;

/// At least `count` of `len` elements, unless they are the last, and the next cursor, which is 0 at
/// the end. `within` gives the elements whose hashes lie in a range.
pub(crate) fn scan_page<I: Iterator>(
    cursor: u64,
    count: usize,
    len: usize,
    within: impl Fn(RangeInclusive<u64>) -> I,
) -> (Vec<I::Item>, u64) {
    let start = cursor.reverse_bits();
    if count >= len {
        return (within(start..=u64::MAX).collect(), 0);
    }
    let (mut from, mut spacing) = (u128::from(start), END / len.next_power_of_two() as u128);
    let mut page = Vec::new();
    while page.len() < count && from < END {
        let (before, missing) = (page.len(), count - page.len());
        let to = ((from / spacing + missing as u128) * spacing).min(END);
        let too_many = match spacing {
            MIN_SPACING => usize::MAX,
            _ => 2 * missing + SURPLUS,
        };
        page.extend(within(from as u64..=(to - 1) as u64).take(too_many));
        // A scan that deletes what it finds leaves the order empty behind it and crowded ahead.
        let found = page.len() - before;
        if found == too_many {
            page.truncate(before);
            spacing = (spacing / 4).max(MIN_SPACING);
            continue;
        }
        if found * 4 < missing {
            spacing = (spacing * 2).min(END);
        }
        from = to;
    }
    (page, (from as u64).reverse_bits())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeSet;

    use super::*;

    /// A page of the hashes, checked for its size and for the work that it takes.
    fn page(hashes: &BTreeSet<u64>, cursor: u64, count: usize) -> (Vec<u64>, u64) {
        let work = Cell::new(0);
        let (page, next) = scan_page(cursor, count, hashes.len(), |range| {
            work.set(work.get() + 1);
            let found = hashes.range(range).copied();
            found.inspect(|_| work.set(work.get() + 1))
        });
        assert!(
            page.len() >= count || next == 0,
            "{} of {count}",
            page.len()
        );
        assert!(page.len() <= 2 * count + SURPLUS);
        assert!(work.get() <= 16 * (2 * count + SURPLUS), "{}", work.get());
        (page, next)
    }

    fn random_hashes(len: usize, rng: &mut fastrand::Rng) -> BTreeSet<u64> {
        (0..len).map(|_| rng.u64(..)).collect()
    }

    #[test]
    fn cursors_are_below_the_next_power_of_two_of_the_size() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (len, count) in [(11, 10), (600, 1), (5000, 10), (4097, 1000), (8192, 100)] {
            let hashes = random_hashes(len, &mut rng);
            let (mut seen, mut cursor) = page(&hashes, 0, count);
            while cursor != 0 {
                assert!(cursor < len.next_power_of_two() as u64, "{cursor}");
                let (found, next) = page(&hashes, cursor, count);
                seen.extend(found);
                cursor = next;
            }
            assert!(seen.iter().eq(&hashes));
        }
    }

    #[test]
    fn what_lasts_is_met_once_through_growth_and_shrinking() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut hashes = random_hashes(rng.usize(..3000), &mut rng);
            let (mut lasting, mut seen, mut cursor) = (hashes.clone(), BTreeSet::new(), 0);
            loop {
                let (found, next) = page(&hashes, cursor, rng.usize(1..100));
                assert!(found.into_iter().all(|hash| seen.insert(hash)), "{seed}");
                if next == 0 {
                    break;
                }
                cursor = next;
                match rng.u8(..12) {
                    0 => hashes.extend(random_hashes(rng.usize(..5000), &mut rng)),
                    1 => {
                        let kept = rng.u8(..);
                        hashes.retain(|_| rng.u8(..) < kept);
                        lasting.retain(|hash| hashes.contains(hash));
                    }
                    _ => {}
                }
            }
            assert!(lasting.is_subset(&seen), "{seed}");
        }
    }

    #[test]
    fn pages_keep_their_size_while_a_scan_deletes_what_it_finds() {
        let mut rng = fastrand::Rng::with_seed(2);
        for starts_over in [false, true] {
            let (mut hashes, mut cursor) = (random_hashes(20_000, &mut rng), 0);
            while !hashes.is_empty() {
                let (found, next) = page(&hashes, cursor, 10);
                assert!(found.iter().all(|hash| hashes.remove(hash)));
                assert!(next < 1 << 17 && (next != 0 || hashes.is_empty()));
                cursor = if starts_over { 0 } else { next };
            }
        }
    }

    #[test]
    fn any_cursor_and_colliding_hashes_end() {
        let hashes: BTreeSet<u64> = (0..100).chain(u64::MAX - 99..=u64::MAX).collect();
        let page = |cursor| scan_page(cursor, 10, 200, |range| hashes.range(range));
        let (first, cursor) = page(0);
        assert!(first.len() == 100 && cursor < 1 << 48);
        assert_eq!((page(cursor).0.len(), page(cursor).1), (100, 0));
        assert_eq!(page(u64::MAX), (vec![&u64::MAX], 0));
    }
}
