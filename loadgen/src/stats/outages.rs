//! The times without service: the union of those in which some request could not be served.

use std::ops::Range;

/// A server that owes a reply and sends nothing for this long is not serving.
pub(crate) const SILENCE: u64 = 1_000_000_000;
/// Service that returns for less than this has not returned.
const MIN_GAP: u64 = 100_000_000;

/// In order, and apart from each other.
#[derive(Default)]
pub(crate) struct Outages(pub(crate) Vec<Range<u64>>);

impl Outages {
    pub(crate) fn note(&mut self, mut outage: Range<u64>) {
        let first = (self.0).partition_point(|known| known.end + MIN_GAP < outage.start);
        let end = (self.0).partition_point(|known| known.start <= outage.end + MIN_GAP);
        if first < end {
            outage = outage.start.min(self.0[first].start)..outage.end.max(self.0[end - 1].end);
        }
        self.0.splice(first..end, [outage]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_and_close_times_are_one_outage() {
        let millis = |(start, end): (u64, u64)| start * 1_000_000..end * 1_000_000;
        let mut outages = Outages::default();
        for outage in [
            (5000, 6000),
            (0, 10),
            (2000, 2500),
            (2550, 3000),
            (2900, 5100),
            (9000, 9001),
        ] {
            outages.note(millis(outage));
        }
        assert_eq!(outages.0, [(0, 10), (2000, 6000), (9000, 9001)].map(millis));
    }
}
