//! What SRANDMEMBER, HRANDFIELD and ZRANDMEMBER share: their count, and fair picks by position.

use fastrand::Rng;
use foldhash::HashMap;
use tessera_protocol::Reply;

use crate::{Args, CommandError, CommandResult};

/// The longest reply of repeated picks, whose size nothing but the client's count bounds.
const MAX_REPLY: usize = 1 << 30;
const OUT_OF_RANGE: CommandError = CommandError::Message("ERR value is out of range");

/// Reads a count whose sign chooses a mode, and whose magnitude must therefore be an integer too.
pub(super) fn negatable(args: &mut Args) -> CommandResult<i64> {
    match args.integer()? {
        i64::MIN => Err(CommandError::Message(
            "ERR value is out of range, value must between -9223372036854775807 and 9223372036854775807",
        )),
        count => Ok(count),
    }
}

/// How many elements to pick. A negative count allows repeats.
#[derive(Clone, Copy)]
pub(super) struct Count {
    count: i64,
    /// Each element comes with its value or score.
    pub(super) paired: bool,
}

impl Count {
    /// Reads `count`.
    pub(super) fn parse(args: &mut Args) -> CommandResult<Self> {
        let (count, paired) = (negatable(args)?, false);
        Ok(Self { count, paired })
    }

    /// Reads `count [word]`, which end the arguments. The word asks for pairs.
    pub(super) fn parse_paired(mut args: Args, word: &str) -> CommandResult<Self> {
        let (count, paired) = (negatable(&mut args)?, args.keyword(word));
        args.finish()?;
        if paired && count.abs() > i64::MAX / 2 {
            return Err(OUT_OF_RANGE);
        }
        Ok(Self { count, paired })
    }

    /// Writes an array of picks among `len` elements. `element` writes the one at a position: one
    /// reply, or two if `paired`. A count that covers all elements gives them in order.
    pub(super) fn reply(
        self,
        reply: &mut Reply,
        len: usize,
        mut rng: Rng,
        mut element: impl FnMut(&mut Reply, usize),
    ) -> CommandResult {
        let nested = self.paired && reply.is_resp3();
        let width = if self.paired && !nested { 2 } else { 1 };
        let mut write = |reply: &mut Reply, position| {
            if nested {
                reply.array(2);
            }
            element(reply, position);
        };
        let wanted = self.count.unsigned_abs() as usize;
        if self.count >= 0 || len == 0 {
            reply.array(wanted.min(len) * width);
            distinct(wanted, len, rng).for_each(|position| write(reply, position));
            return Ok(());
        }
        let start = reply.bytes.len();
        if wanted >= len {
            // Measuring each element once refuses a hopeless count before it takes time or memory.
            let mut total = 0;
            for position in 0..len {
                write(reply, position);
                total += reply.bytes.drain(start..).len();
            }
            if total as u128 * wanted as u128 / len as u128 > MAX_REPLY as u128 {
                return Err(OUT_OF_RANGE);
            }
        }
        reply.array(wanted * width);
        for _ in 0..wanted {
            write(reply, rng.usize(..len));
            if reply.bytes.len() - start > MAX_REPLY {
                return Err(OUT_OF_RANGE);
            }
        }
        Ok(())
    }
}

/// `count` different positions below `len`, each subset with the same chance; or all, in order.
fn distinct(count: usize, len: usize, mut rng: Rng) -> impl Iterator<Item = usize> {
    // A Fisher–Yates shuffle that stores only the places that it has disturbed.
    let mut moved = HashMap::default();
    (0..count.min(len)).map(move |next| {
        if count >= len {
            return next;
        }
        let chosen = rng.usize(next..len);
        let displaced = moved.remove(&next).unwrap_or(next);
        if chosen == next {
            return displaced;
        }
        moved.insert(chosen, displaced).unwrap_or(chosen)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distinct_picks_are_distinct_and_fair() {
        let mut hits = [0; 10];
        for seed in 0..5000 {
            let mut picks: Vec<usize> = distinct(4, 10, Rng::with_seed(seed)).collect();
            picks.sort();
            picks.dedup();
            assert_eq!(picks.len(), 4);
            picks.into_iter().for_each(|position| hits[position] += 1);
        }
        assert!(hits.iter().all(|n| (1850..2150).contains(n)), "{hits:?}");
    }

    #[test]
    fn a_hopeless_count_is_refused_before_anything_is_written() {
        let (count, mut reply) = (
            Count {
                count: -200_000_000,
                paired: false,
            },
            Reply::default(),
        );
        let outcome = count.reply(&mut reply, 3, Rng::with_seed(1), |reply, _| reply.bulk("a"));
        assert_eq!((outcome, reply.bytes.len()), (Err(OUT_OF_RANGE), 0));
    }
}
