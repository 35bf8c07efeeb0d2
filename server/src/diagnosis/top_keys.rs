//! The keys with the most weight in a stream, in bounded memory.
//!
//! This is Space-Saving, with the lighter half of the table dropped at once. A key enters with a credit
//! of the most that it can have had and lost, so a key that becomes hot late displaces those that were.
//! No credit exceeds the total weight divided by half the capacity, so a key with more than that is kept.
//! What is reported leaves the credit out: it is never too much, and exact for a key that never left.

use foldhash::HashMap;

const CAPACITY: usize = 2048;
/// A longer key is known by so many bytes and its length.
const MAX_KEY: usize = 1024;

#[derive(Default)]
pub(super) struct TopKeys {
    /// Each key's credit, and its weight since it entered.
    keys: HashMap<Box<[u8]>, (u64, u64)>,
    credit: u64,
}

impl TopKeys {
    pub(super) fn add(&mut self, key: &[u8], weight: u64) {
        let abridged;
        let key = match key.split_at_checked(MAX_KEY) {
            Some((start, rest @ [_, ..])) => {
                abridged = [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat();
                &abridged
            }
            _ => key,
        };
        if let Some((_, known)) = self.keys.get_mut(key) {
            *known += weight;
            return;
        }
        if self.keys.len() == CAPACITY {
            self.drop_lighter_half();
        }
        self.keys.insert(key.into(), (self.credit, weight));
    }

    #[cold]
    fn drop_lighter_half(&mut self) {
        let mut ranks = Vec::from_iter(self.keys.values().map(|(credit, weight)| credit + weight));
        let median = *ranks.select_nth_unstable(CAPACITY / 2).1;
        (self.keys).retain(|_, (credit, weight)| *credit + *weight > median);
        self.credit = median;
    }

    pub(super) fn weights(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.keys.iter().map(|(key, (_, weight))| (&**key, *weight))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_becomes_hot_late_is_found_and_none_is_overstated() {
        let (mut top, mut truth) = (TopKeys::default(), HashMap::<Vec<u8>, u64>::default());
        let mut rng = fastrand::Rng::with_seed(1);
        for step in 0..60_000 {
            let key = match step {
                _ if step % 100 == 0 => "steady".into(),
                30_000.. if step % 100 == 1 => "late".into(),
                ..30_000 => format!("early:{}", rng.u32(..1500)),
                _ => format!("noise:{step}"),
            };
            let weight = rng.u64(1..100);
            top.add(key.as_bytes(), weight);
            *truth.entry(key.into()).or_default() += weight;
            assert!(top.keys.len() <= CAPACITY);
        }
        let found = HashMap::from_iter(top.weights());
        assert!(found.iter().all(|(key, weight)| *weight <= truth[*key]));
        assert_eq!(found[&b"steady"[..]], truth[&b"steady"[..]]);
        let error = truth.values().sum::<u64>() / (CAPACITY as u64 / 2);
        assert!(found[&b"late"[..]] + error >= truth[&b"late"[..]]);
    }

    #[test]
    fn a_long_key_takes_bounded_room() {
        let mut top = TopKeys::default();
        [1, 2]
            .into_iter()
            .for_each(|weight| top.add(&[b'k'; 5000], weight));
        let name = format!("{}... (3976 more bytes)", "k".repeat(MAX_KEY));
        assert!(top.weights().eq([(name.as_bytes(), 3)]));
    }
}
