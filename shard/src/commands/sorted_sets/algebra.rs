//! Unions, intersections and differences of sorted sets. A plain set counts as one with scores of 1.

use foldhash::{HashMap, HashSet};
use tessera_protocol::{Reply, parse_double};

use super::{Destination, Listing, record_stored};
use crate::table::Entry;
use crate::types::set::{Member, Set};
use crate::types::sorted_set::{Scored, SortedSet};
use crate::value::Stored;
use crate::{Args, CommandError, CommandResult, Db};

#[derive(Clone, Copy)]
enum ScoredInput<'a> {
    Sorted(Stored<'a, SortedSet>),
    Plain(Stored<'a, Set>),
}

impl<'a> ScoredInput<'a> {
    fn new(entry: Option<Entry<'a>>) -> CommandResult<Self> {
        let Some(entry) = entry else {
            return Ok(Self::Sorted(Stored::<SortedSet>::EMPTY));
        };
        (entry.typed().map(Self::Sorted)).or_else(|_| entry.typed().map(Self::Plain))
    }

    fn len(self) -> usize {
        match self {
            Self::Sorted(set) => set.len(),
            Self::Plain(set) => set.len(),
        }
    }

    fn score(self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Sorted(set) => set.score(member),
            Self::Plain(set) => set.contains(member).then_some(1.0),
        }
    }

    fn entries(self) -> Box<dyn Iterator<Item = (Member<'a>, f64)> + 'a> {
        match self {
            Self::Sorted(set) => Box::new((set.entries()).map(|entry| (entry.member, entry.score))),
            Self::Plain(set) => Box::new(set.iter().map(|member| (member, 1.0))),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights of the sets that have the member.
    Count,
}

impl Aggregate {
    const WORDS: [(&str, Self); 4] = [
        ("SUM", Self::Sum),
        ("MIN", Self::Min),
        ("MAX", Self::Max),
        ("COUNT", Self::Count),
    ];

    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Self::Count {
            weight
        } else {
            score * weight
        }
    }

    fn combine(self, total: f64, next: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => zero_if_nan(total + next),
            Self::Min if next < total => next,
            Self::Max if next > total => next,
            Self::Min | Self::Max => total,
        }
    }
}

fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

/// The operands of a command, each with its weight.
struct Operands<'a> {
    sources: Vec<(ScoredInput<'a>, f64)>,
    aggregate: Aggregate,
}

impl<'a> Operands<'a> {
    /// Reads `numkeys key [key ...]` for the named command, and looks the keys up.
    fn read(db: &'a mut Db, args: &mut Args, name: &str) -> CommandResult<Self> {
        let count = usize::try_from(args.integer()?).unwrap_or(0);
        if count == 0 {
            return Err(format!("ERR at least 1 input key is needed for '{name}' command").into());
        }
        let keys = args.split_off(count).ok_or(CommandError::Syntax)?;
        for key in keys {
            ScoredInput::new(db.entry(key))?;
        }
        let sources = keys.map(|key| Ok((ScoredInput::new(db.peek(key))?, 1.0)));
        Ok(Self {
            sources: sources.collect::<CommandResult<_>>()?,
            aggregate: Aggregate::Sum,
        })
    }

    /// Reads WEIGHTS or AGGREGATE, one of which must be next.
    fn read_option(&mut self, args: &mut Args) -> CommandResult {
        if args.len() > self.sources.len() && args.keyword("WEIGHTS") {
            for ((_, weight), text) in self.sources.iter_mut().zip(args) {
                *weight = parse_double(text)
                    .ok_or(CommandError::Message("ERR weight value is not a float"))?;
            }
            return Ok(());
        }
        let aggregate = args
            .keyword("AGGREGATE")
            .then(|| args.choice(&Aggregate::WORDS));
        self.aggregate = aggregate.flatten().ok_or(CommandError::Syntax)?;
        Ok(())
    }

    /// Floating-point sums depend on their order, and this is the one that Redis adds in.
    fn sort_by_size(&mut self) {
        self.sources.sort_by_cached_key(|(source, _)| source.len());
    }

    fn union(mut self) -> Vec<(Member<'a>, f64)> {
        self.sort_by_size();
        let mut totals = HashMap::default();
        totals.reserve(self.sources.last().map_or(0, |(largest, _)| largest.len()));
        for (source, weight) in self.sources {
            for (member, score) in source.entries() {
                let score = zero_if_nan(self.aggregate.weigh(score, weight));
                (totals.entry(member))
                    .and_modify(|total| *total = self.aggregate.combine(*total, score))
                    .or_insert(score);
            }
        }
        totals.into_iter().collect()
    }

    fn intersection(mut self) -> impl Iterator<Item = (Member<'a>, f64)> {
        self.sort_by_size();
        let (aggregate, (smallest, weight)) = (self.aggregate, self.sources.remove(0));
        smallest.entries().filter_map(move |(member, score)| {
            let mut total = zero_if_nan(aggregate.weigh(score, weight));
            for (source, weight) in &self.sources {
                total = aggregate.combine(total, aggregate.weigh(source.score(&member)?, *weight));
            }
            Some((member, total))
        })
    }

    fn difference(self) -> Vec<(Member<'a>, f64)> {
        let first = self.sources[0].0;
        let others = self.sources[1..].iter().map(|(source, _)| *source);
        // A set that is smaller than the first is cheaper to list than to ask about each member.
        let len = first.len();
        let (listed, asked): (Vec<_>, Vec<_>) = others.partition(|other| other.len() < len);
        let excluded: HashSet<Member> = (listed.into_iter().flat_map(ScoredInput::entries))
            .map(|(member, _)| member)
            .collect();
        let is_kept = |member: &Member<'a>| {
            !excluded.contains(member) && asked.iter().all(|other| other.score(member).is_none())
        };
        first
            .entries()
            .filter(|(member, _)| is_kept(member))
            .collect()
    }
}

/// Replies with the result, or stores it if the command's name says so.
fn combine(
    db: &mut Db,
    mut args: Args,
    operation: Operation,
    name: &'static str,
    reply: &mut Reply,
) -> CommandResult {
    let destination = match name.ends_with("store") {
        true => Some(Destination::new(db, args.key()?, name)),
        false => None,
    };
    let (mut operands, mut with_scores) = (Operands::read(db, &mut args, name)?, false);
    let mut has_count = false;
    while !args.is_empty() {
        if destination.is_none() && args.keyword("WITHSCORES") {
            with_scores = true;
        } else if operation == Operation::Difference {
            return Err(CommandError::Syntax);
        } else {
            operands.read_option(&mut args)?;
            has_count |= operands.aggregate == Aggregate::Count;
        }
    }
    let result = match operation {
        Operation::Union => operands.union(),
        Operation::Intersection => operands.intersection().collect(),
        Operation::Difference => operands.difference(),
    };
    let mut entries: Vec<Scored> = (result.iter())
        .map(|(member, score)| Scored::new(member, *score))
        .collect();
    if let Some(destination) = destination {
        let (key, built) = (destination.key, destination.build(entries));
        destination.store(db, built, reply);
        if has_count {
            record_stored(db, key);
        }
    } else {
        entries.sort_unstable_by(Scored::order);
        Listing::new(with_scores, reply).write(
            reply,
            entries.len(),
            entries.into_iter().map(Into::into),
        );
    }
    Ok(())
}

/// ZUNION numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE how] [WITHSCORES]
pub(super) fn zunion(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    combine(db, args, Operation::Union, "zunion", reply)
}

/// ZUNIONSTORE destination numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE how]
pub(super) fn zunionstore(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    combine(db, args, Operation::Union, "zunionstore", reply)
}

/// ZINTER numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE how] [WITHSCORES]
pub(super) fn zinter(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    combine(db, args, Operation::Intersection, "zinter", reply)
}

/// ZINTERSTORE destination numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE how]
pub(super) fn zinterstore(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    combine(db, args, Operation::Intersection, "zinterstore", reply)
}

/// ZDIFF numkeys key [key ...] [WITHSCORES]
pub(super) fn zdiff(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    combine(db, args, Operation::Difference, "zdiff", reply)
}

/// ZDIFFSTORE destination numkeys key [key ...]
pub(super) fn zdiffstore(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    combine(db, args, Operation::Difference, "zdiffstore", reply)
}

/// ZINTERCARD numkeys key [key ...] [LIMIT limit]
pub(super) fn zintercard(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (operands, mut limit) = (Operands::read(db, &mut args, "zintercard")?, 0);
    while args.keyword("LIMIT") {
        limit = args.at_least(0, "ERR LIMIT can't be negative")?;
    }
    args.finish()?;
    let limit = if limit == 0 { usize::MAX } else { limit };
    reply.count(operands.intersection().take(limit).count());
    Ok(())
}
