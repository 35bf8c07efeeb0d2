//! The pages of SCAN and its kin.
//!
//! A page is a stretch of the hash order, which no resize disturbs. So a scan meets each element
//! that lasts exactly once.
//!
//! A cursor is the position where the next page starts, with its bits reversed. Pages end at multiples
//! of the usual distance between two hashes, so a position has only as many leading bits as the
//! number of elements has, and the cursor is a number of about that size.
//!
//! Shards that are not held together each give a share, which reaches from the cursor to well past
//! the page's likely end, and the page is cut from those. No shard knows how many keys the others
//! have, but the cursor's last bit shows the spacing that the previous page found.

use std::ops::RangeInclusive;

/// Past the last position.
const END: u128 = 1 << 64;
/// Keeps cursors below 2^48 whatever the hashes are, because some clients hold them in doubles.
const MIN_SPACING: u128 = 1 << 16;
/// Chance never puts this many more than twice the expected number of elements into a stretch.
const SURPLUS: usize = 32;

fn usual_spacing(len: usize) -> u128 {
    END / len.next_power_of_two() as u128
}

/// Where the page that gave a cursor ends.
fn end_of(next: u64) -> u128 {
    match next {
        0 => END,
        _ => next.reverse_bits().into(),
    }
}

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
    let (mut from, mut spacing) = (u128::from(start), usual_spacing(len));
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

/// As `scan_page`, for one of so many shards, which has `len` elements. It stops where it has a page
/// by itself, or where all shards together have more than one.
pub(crate) fn scan_share<I: Iterator>(
    cursor: u64,
    count: usize,
    len: usize,
    shards: usize,
    within: impl Fn(RangeInclusive<u64>) -> I,
) -> (Vec<I::Item>, u64) {
    if cursor == 0 {
        return scan_page(cursor, count, len, within);
    }
    // A spacing has at least half an element on average.
    let (from, spacings) = (end_of(cursor), 3 * count as u128 + 2 * SURPLUS as u128);
    let enough = (from + (spacings.min(END) << from.trailing_zeros())).min(END);
    let (mut share, mut next) = (Vec::new(), cursor);
    while share.len() < count && end_of(next) < enough {
        let (found, end) = scan_page(next, count.div_ceil(shards), len, &within);
        share.extend(found);
        next = end;
    }
    (share, next)
}

/// The cursor at which a page ends, given the hashes of all shares and the cursors at which those end.
pub(crate) fn join_shares(
    cursor: u64,
    count: usize,
    len: usize,
    mut hashes: Vec<u64>,
    ends: impl Iterator<Item = u64>,
) -> u64 {
    let known = ends.map(end_of).min().unwrap_or(END);
    hashes.retain(|hash| u128::from(*hash) < known);
    hashes.sort_unstable();
    let place = |position: u128| hashes.partition_point(|hash| u128::from(*hash) < position);
    let (_, next) = scan_page(cursor, count, len, |range| {
        (place(u128::from(*range.start()))..place(u128::from(*range.end()) + 1)).map(drop)
    });
    let (mut end, spacing) = (end_of(next).min(known), usual_spacing(len));
    // A rounder position would make the next shares larger than they need be.
    if end.is_multiple_of(2 * spacing)
        && end + spacing <= known
        && place(end + spacing) - place(end) < SURPLUS / 4
    {
        end += spacing;
    }
    (end as u64).reverse_bits()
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

    /// A page from the shards' shares, with its cursor and the number of elements in the shares.
    fn shared_page(shards: &[BTreeSet<u64>], cursor: u64, count: usize) -> (Vec<u64>, u64, usize) {
        let (mut found, mut ends) = (Vec::new(), Vec::new());
        for hashes in shards {
            let within = |range| hashes.range(range).copied();
            let (share, next) = scan_share(cursor, count, hashes.len(), shards.len(), within);
            found.extend(share);
            ends.push(next);
        }
        let (len, work) = (shards.iter().map(BTreeSet::len).sum(), found.len());
        let next = join_shares(cursor, count, len, found.clone(), ends.into_iter());
        found.retain(|hash| u128::from(*hash) < end_of(next));
        assert!(found.len() <= count.saturating_mul(2).saturating_add(2 * SURPLUS));
        (found, next, work)
    }

    /// Only the first `used` shards get any.
    fn spread(len: usize, used: usize, shards: &mut [BTreeSet<u64>], rng: &mut fastrand::Rng) {
        (0..len).for_each(|_| _ = shards[rng.usize(..used)].insert(rng.u64(..)));
    }

    #[test]
    fn shares_make_full_pages_with_little_waste_however_the_keys_are_spread() {
        let mut rng = fastrand::Rng::with_seed(3);
        for (total, used) in [(2, 2), (7, 1), (16, 16), (64, 3), (64, 64)] {
            for (len, count) in [(10, 10), (11, 10), (600, 1), (4097, 10), (20_000, 200)] {
                for deletes in [false, true] {
                    let mut shards = vec![BTreeSet::new(); total];
                    spread(len, used, &mut shards, &mut rng);
                    let (mut seen, mut cursor, mut work) = (BTreeSet::new(), 0, 0);
                    let mut pages = 0;
                    while pages == 0 || cursor != 0 {
                        let (found, next, cost) = shared_page(&shards, cursor, count);
                        assert!(next == 0 || (found.len() >= count && len > count));
                        assert!(deletes || next < len.next_power_of_two() as u64);
                        assert!(found.iter().all(|hash| seen.insert(*hash)));
                        for hash in found.iter().filter(|_| deletes) {
                            shards.iter_mut().for_each(|shard| _ = shard.remove(hash));
                        }
                        (cursor, work, pages) = (next, work + cost, pages + 1);
                    }
                    assert_eq!(seen.len(), len);
                    let most = if deletes { 16 } else { 6 } * (count + SURPLUS + total);
                    assert!(work / pages <= most, "{work} for {pages} of {count}");
                }
            }
        }
    }

    #[test]
    fn shares_meet_what_lasts_once_through_growth_and_shrinking() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut shards = vec![BTreeSet::new(); rng.usize(2..=64)];
            spread(rng.usize(..3000), shards.len(), &mut shards, &mut rng);
            let mut lasting = BTreeSet::from_iter(shards.iter().flatten().copied());
            let (mut seen, mut cursor) = (BTreeSet::new(), 0);
            loop {
                let (found, next, _) = shared_page(&shards, cursor, rng.usize(1..100));
                assert!(found.into_iter().all(|hash| seen.insert(hash)), "{seed}");
                if next == 0 {
                    break;
                }
                cursor = next;
                match rng.u8(..12) {
                    0 => {
                        let used = rng.usize(1..=shards.len());
                        spread(rng.usize(..5000), used, &mut shards, &mut rng);
                    }
                    1 => {
                        let kept = rng.u8(..);
                        for shard in &mut shards {
                            let lost = shard.extract_if(.., |_| rng.u8(..) >= kept);
                            lost.for_each(|hash| _ = lasting.remove(&hash));
                        }
                    }
                    _ => {}
                }
            }
            assert!(lasting.is_subset(&seen), "{seed}");
        }
    }

    #[test]
    fn shares_move_on_from_any_cursor() {
        let mut rng = fastrand::Rng::with_seed(4);
        let mut shards = vec![BTreeSet::new(); 4];
        spread(200, 3, &mut shards, &mut rng);
        for cursor in (0..64).flat_map(|bits| [1 << bits, u64::MAX >> bits]) {
            for count in [1, 10, i64::MAX as usize] {
                assert!(end_of(shared_page(&shards, cursor, count).1) > end_of(cursor));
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
