//! Histograms of latencies, in nanoseconds, and the form in which reports keep them.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};
use serde::{Deserialize, Serialize};

/// Longer latencies are recorded as one hour.
const MAX_LATENCY: u64 = 3600 * 1_000_000_000;

/// No saved count is larger, so thousands of them add up without overflow.
pub(crate) const MAX_SAVED: u64 = 1_000_000_000_000_000;

/// It grows with the longest latency.
#[derive(Clone)]
pub(crate) struct Latencies(Histogram<u64>);

impl Latencies {
    /// With three significant digits.
    pub(crate) fn fine() -> Self {
        Self::new(1, 3)
    }

    /// With two significant digits and nothing under a microsecond, in a twentieth of the memory.
    pub(crate) fn coarse() -> Self {
        Self::new(1000, 2)
    }

    fn new(unit: u64, digits: u8) -> Self {
        let histogram = Histogram::new_with_bounds(unit, 2 * unit, digits);
        let mut histogram = histogram.expect("the bounds are valid");
        histogram.auto(true);
        Self(histogram)
    }

    #[inline]
    pub(crate) fn record(&mut self, latency: u64, count: u64) {
        (self.0.record_n(latency.min(MAX_LATENCY), count)).expect("it grows as needed");
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("it grows as needed");
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.len()
    }

    pub(crate) fn mean_micros(&self) -> f64 {
        self.0.mean() / 1e3
    }

    pub(crate) fn micros_at(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e3
    }

    pub(crate) fn histogram(&self) -> &Histogram<u64> {
        &self.0
    }

    pub(crate) fn encode(&self) -> Encoded {
        let mut bytes = Vec::new();
        (V2Serializer::new().serialize(&self.0, &mut bytes)).expect("the counts fit");
        Encoded(BASE64_STANDARD.encode(bytes))
    }
}

/// HdrHistogram's uncompressed V2 encoding, in Base64.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Encoded(String);

impl Encoded {
    pub(crate) fn decode(&self) -> Result<Latencies> {
        const DAMAGED: &str = "a histogram is damaged";
        let bytes = BASE64_STANDARD.decode(&self.0).context(DAMAGED)?;
        // The library would allocate whatever the header asks for.
        let (header, counts) = bytes.split_at_checked(40).context(DAMAGED)?;
        let number = |at: usize, len: usize| {
            (header[at..at + len].iter()).fold(0, |number, byte| number << 8 | u64::from(*byte))
        };
        let (cookie, len, digits) = (number(0, 4), number(4, 4), number(12, 4));
        let (lowest, highest) = (number(16, 8), number(24, 8));
        ensure!(
            (cookie, len) == (0x1c84_9313, counts.len() as u64)
                && matches!((lowest, digits), (1, 3) | (1000, 2))
                && highest <= 4 * MAX_LATENCY,
            DAMAGED
        );
        let histogram = Deserializer::new().deserialize(&mut &bytes[..]);
        let mut histogram: Histogram<u64> = histogram.context(DAMAGED)?;
        ensure!(histogram.len() <= MAX_SAVED, DAMAGED);
        histogram.auto(true);
        Ok(Latencies(histogram))
    }
}
