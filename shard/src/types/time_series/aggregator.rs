//! Turns the samples of a bucket into one value.
//!
//! The order of the arithmetic is that of RedisTimeSeries, which decides the last digits.

use super::Sample;

/// Each has the number that it has in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aggregator {
    Min = 1,
    Max,
    Sum,
    Avg,
    Count,
    First,
    Last,
    Range,
    StdP,
    StdS,
    VarP,
    VarS,
    Twa,
    CountNan,
    CountAll,
}

impl Aggregator {
    pub(crate) const ALL: [(&str, Self); 15] = [
        ("min", Self::Min),
        ("max", Self::Max),
        ("sum", Self::Sum),
        ("avg", Self::Avg),
        ("count", Self::Count),
        ("first", Self::First),
        ("last", Self::Last),
        ("range", Self::Range),
        ("std.p", Self::StdP),
        ("std.s", Self::StdS),
        ("var.p", Self::VarP),
        ("var.s", Self::VarS),
        ("twa", Self::Twa),
        ("countnan", Self::CountNan),
        ("countall", Self::CountAll),
    ];

    pub(crate) fn name(self) -> &'static str {
        Self::ALL[self as usize - 1].0
    }

    /// What a change makes of a bucket's value, given the values of only its later samples before and
    /// after that change. It stays if it does not follow from those.
    pub(super) fn amend(self, whole: f64, [before, after]: [f64; 2]) -> f64 {
        match self {
            _ if whole == before => after,
            Self::Sum | Self::Count | Self::CountNan | Self::CountAll => whole + (after - before),
            Self::Min => whole.min(after),
            Self::Max => whole.max(after),
            Self::Last if !after.is_nan() => after,
            _ => whole,
        }
    }

    pub(crate) fn counts(self) -> bool {
        matches!(self, Self::Count | Self::CountNan | Self::CountAll)
    }
}

/// The times from `start` up to, but without, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bucket {
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl Bucket {
    #[inline]
    pub(crate) fn contains(self, time: u64) -> bool {
        (self.start..self.end).contains(&time)
    }
}

/// A division of time. Neither number is above `MAX_TIME`, and the duration is not zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Buckets {
    pub(crate) duration: u64,
    pub(crate) alignment: u64,
}

impl Buckets {
    /// The first bucket starts at zero, and may be short.
    #[inline]
    pub(crate) fn of(self, time: u64) -> Bucket {
        let offset = (time + self.duration - self.alignment % self.duration) % self.duration;
        self.ending_at(time + (self.duration - offset))
    }

    #[inline]
    pub(super) fn ending_at(self, end: u64) -> Bucket {
        let start = end.saturating_sub(self.duration);
        Bucket { start, end }
    }
}

/// The value at a time between two samples, which come in either order.
pub(super) fn interpolate(one: Sample, other: Sample, time: u64) -> Sample {
    let (early, late) = match one.time < other.time {
        true => (one, other),
        false => (other, one),
    };
    let rise = time.abs_diff(early.time) as f64 * (late.value - early.value);
    let value = early.value + rise / (late.time - early.time) as f64;
    Sample { time, value }
}

/// The area under the line through a bucket's samples, for their time-weighted average.
#[derive(Clone, Copy, Default)]
pub(crate) struct Area {
    pub(crate) sum: f64,
    /// The last sample so far, or else the neighbour.
    pub(crate) previous: Sample,
    /// The bucket's edges, in the order in which they are passed.
    pub(crate) edges: [u64; 2],
    /// The first and the last time that `sum` covers.
    pub(crate) covered: [u64; 2],
    /// A sample precedes the bucket, so the line begins at the edge.
    pub(crate) has_neighbour: bool,
    pub(crate) count: u64,
}

impl Area {
    fn cover(&mut self, from: Sample, to: Sample) {
        self.sum += (from.value + to.value) * from.time.abs_diff(to.time) as f64 / 2.0;
        self.covered[1] = to.time;
    }

    fn add(&mut self, sample: Sample) {
        if self.count > 0 {
            self.cover(self.previous, sample);
        } else if self.has_neighbour {
            self.covered[0] = self.edges[0];
            self.cover(interpolate(self.previous, sample, self.edges[0]), sample);
        } else {
            self.covered = [sample.time; 2];
        }
        (self.previous, self.count) = (sample, self.count.saturating_add(1));
    }

    fn average(mut self, next: Option<Sample>) -> f64 {
        if let Some(next) = next.filter(Sample::is_number) {
            let last = self.previous;
            self.cover(last, interpolate(last, next, self.edges[1]));
        }
        match self.covered[0].abs_diff(self.covered[1]) {
            0 => self.previous.value,
            span => self.sum / span as f64,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum State {
    Extremes {
        max: f64,
        min: f64,
    },
    Value(f64),
    /// Once the sum would overflow, `total` is the mean.
    Mean {
        total: f64,
        count: f64,
        is_mean: bool,
    },
    Moments {
        sum: f64,
        squares: f64,
        count: u64,
    },
    Area(Area),
}

/// An aggregator at work on one bucket.
#[derive(Clone, Copy)]
pub(crate) struct Accumulator {
    pub(crate) aggregator: Aggregator,
    /// It has had a sample that counts. Most aggregators pass over NaN.
    pub(crate) is_used: bool,
    pub(crate) state: State,
}

impl Accumulator {
    #[inline]
    pub(crate) fn new(aggregator: Aggregator) -> Self {
        Self::between(aggregator, [0; 2], None)
    }

    /// For a bucket with these edges, whose samples follow `neighbour`.
    #[inline]
    pub(super) fn between(
        aggregator: Aggregator,
        edges: [u64; 2],
        neighbour: Option<Sample>,
    ) -> Self {
        use Aggregator::*;
        let neighbour = neighbour.filter(Sample::is_number);
        let state = match aggregator {
            Min | Max | Range => State::Extremes {
                max: f64::MIN,
                min: f64::MAX,
            },
            Sum | Count | First | Last | CountNan | CountAll => State::Value(0.0),
            Avg => State::Mean {
                total: 0.0,
                count: 0.0,
                is_mean: false,
            },
            StdP | StdS | VarP | VarS => State::Moments {
                sum: 0.0,
                squares: 0.0,
                count: 0,
            },
            Twa => State::Area(Area {
                edges,
                previous: neighbour.unwrap_or_default(),
                has_neighbour: neighbour.is_some(),
                ..Area::default()
            }),
        };
        Self {
            aggregator,
            is_used: false,
            state,
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, samples: &[Sample]) {
        use Aggregator::*;
        let numbers = samples.iter().copied().filter(Sample::is_number);
        let mut values = numbers.clone().map(|sample| sample.value);
        let was_used = self.is_used;
        self.is_used |= match self.aggregator {
            CountAll => !samples.is_empty(),
            CountNan => !samples.iter().all(Sample::is_number),
            _ => samples.iter().any(Sample::is_number),
        };
        match (&mut self.state, self.aggregator) {
            (State::Extremes { max, min }, aggregator) => {
                if aggregator != Min {
                    *max = (values.clone()).fold(*max, |max, it| if it > max { it } else { max });
                }
                if aggregator != Max {
                    *min = values.fold(*min, |min, it| if it < min { it } else { min });
                }
            }
            (State::Value(sum), Sum) => values.for_each(|value| *sum += value),
            (State::Value(count), Count) => *count += values.count() as f64,
            (State::Value(count), CountNan) => *count += (samples.len() - values.count()) as f64,
            (State::Value(count), CountAll) => *count += samples.len() as f64,
            (State::Value(_), First) if was_used => {}
            (State::Value(first), First) => *first = values.next().unwrap_or(*first),
            (State::Value(last), _) => *last = values.next_back().unwrap_or(*last),
            (
                State::Mean {
                    total,
                    count,
                    is_mean,
                },
                _,
            ) => values.for_each(|value| {
                *count += 1.0;
                if *is_mean {
                    *total += value / *count - *total / *count;
                } else if (*total + value).is_finite() {
                    *total += value;
                } else {
                    (*total, *is_mean) = (*total / *count + value / *count, true);
                }
            }),
            (
                State::Moments {
                    sum,
                    squares,
                    count,
                },
                _,
            ) => values.for_each(|value| {
                (*sum, *squares) = (*sum + value, *squares + value * value);
                *count = count.saturating_add(1);
            }),
            (State::Area(area), _) => numbers.for_each(|sample| area.add(sample)),
        }
    }

    /// For a time-weighted average, the last number that it has had.
    #[inline]
    pub(super) fn last_number(&self) -> Option<Sample> {
        match self.state {
            State::Area(area) if self.is_used => Some(area.previous),
            _ => None,
        }
    }

    /// As `Aggregator::amend`, for which the state of an open bucket has more to go on.
    pub(super) fn amend(&mut self, before: Self, after: Self) {
        use State::*;
        if !self.is_used {
            return *self = after;
        }
        let values = [before.value(None), after.value(None)];
        match (&mut self.state, before.state, after.state) {
            (Value(value), ..) => *value = self.aggregator.amend(*value, values),
            (
                Extremes { max, min },
                Extremes {
                    max: high,
                    min: low,
                },
                Extremes {
                    max: top,
                    min: bottom,
                },
            ) => {
                *max = Aggregator::Max.amend(*max, [high, top]);
                *min = Aggregator::Min.amend(*min, [low, bottom]);
            }
            (
                Mean {
                    total,
                    count,
                    is_mean: false,
                },
                Mean {
                    total: old,
                    count: had,
                    is_mean: false,
                },
                Mean {
                    total: new,
                    count: has,
                    is_mean: false,
                },
            ) => {
                *total = Aggregator::Sum.amend(*total, [old, new]);
                *count += has - had;
            }
            (
                Moments {
                    sum,
                    squares,
                    count,
                },
                Moments {
                    sum: old,
                    squares: old_squares,
                    count: had,
                },
                Moments {
                    sum: new,
                    squares: new_squares,
                    count: has,
                },
            ) => {
                *sum = Aggregator::Sum.amend(*sum, [old, new]);
                *squares = Aggregator::Sum.amend(*squares, [old_squares, new_squares]);
                *count = count.saturating_add(has).saturating_sub(had);
            }
            (Area(area), Area(old), Area(new)) if before.is_used && old.covered == new.covered => {
                (area.sum, area.previous) = (area.sum + (new.sum - old.sum), new.previous);
            }
            _ => {}
        }
    }

    /// `next` is the sample that follows the bucket's.
    #[inline]
    pub(crate) fn value(&self, next: Option<Sample>) -> f64 {
        use Aggregator::*;
        match (self.state, self.aggregator) {
            (_, aggregator) if !self.is_used && (aggregator.counts() || aggregator == Sum) => 0.0,
            _ if !self.is_used => f64::NAN,
            (State::Extremes { min, .. }, Min) => min,
            (State::Extremes { max, .. }, Max) => max,
            (State::Extremes { max, min }, _) => max - min,
            (State::Value(value), _) => value,
            (State::Mean { total, is_mean, .. }, _) if is_mean => total,
            (State::Mean { total, count, .. }, _) => total / count,
            (State::Moments { count: ..2, .. }, _) => 0.0,
            (
                State::Moments {
                    sum,
                    squares,
                    count,
                },
                aggregator,
            ) => {
                let (n, mean) = (count as f64, sum / count as f64);
                let mut variance = (squares - 2.0 * sum * sum / n + mean * mean * n) / n;
                if matches!(aggregator, StdS | VarS) {
                    variance = variance * n / (n - 1.0);
                }
                match aggregator {
                    // Rounding can take it below zero.
                    _ if variance < 0.0 => 0.0,
                    StdP | StdS => variance.sqrt(),
                    _ => variance,
                }
            }
            (State::Area(area), _) => area.average(next),
        }
    }
}
