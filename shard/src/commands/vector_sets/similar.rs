//! VSIM.

use std::cell::Cell;

use tessera_protocol::{Reply, parse_double};
use tessera_vectors::{Limits, Neighbour};

use super::{INVALID_VECTOR, POSITIVE, ef, option, projected, read, vector, within};
use crate::types::vector_set::VectorSet;
use crate::types::vector_set::filter::Filter;
use crate::{Args, CommandError, CommandResult, Db};

/// For each result that is wanted, how many nodes a filtered search passes beyond EF before it gives up.
const FILTER_EF_PER_RESULT: usize = 1000;

struct Query<'a> {
    count: usize,
    ef: usize,
    epsilon: f32,
    filter: Option<Filter<'a>>,
    filter_ef: Option<usize>,
    is_exact: bool,
    with_scores: bool,
    with_attributes: bool,
}

impl<'a> Query<'a> {
    fn parse(mut args: Args<'a>) -> CommandResult<Self> {
        let mut query = Self {
            count: 10,
            ef: 100,
            epsilon: 2.0,
            filter: None,
            filter_ef: None,
            is_exact: false,
            with_scores: false,
            with_attributes: false,
        };
        let positive = |text, error| within(text, POSITIVE).ok_or(CommandError::Message(error));
        while !args.is_empty() {
            if let Some(text) = option(&mut args, "COUNT") {
                query.count = positive(text, "ERR invalid COUNT")?;
            } else if let Some(text) = option(&mut args, "EF") {
                query.ef = ef(text)?;
            } else if let Some(text) = option(&mut args, "EPSILON") {
                let epsilon = parse_double(text).filter(|epsilon| *epsilon > 0.0);
                query.epsilon = epsilon.ok_or(CommandError::Message("ERR invalid EPSILON"))? as f32;
            } else if let Some(text) = option(&mut args, "FILTER") {
                query.filter = Some(Filter::parse(text)?);
            } else if let Some(text) = option(&mut args, "FILTER-EF") {
                query.filter_ef = Some(positive(text, "ERR invalid FILTER-EF")?);
            } else if args.keyword("WITHSCORES") {
                query.with_scores = true;
            } else if args.keyword("WITHATTRIBS") {
                query.with_attributes = true;
            } else if args.keyword("TRUTH") {
                query.is_exact = true;
            } else if !args.keyword("NOTHREAD") {
                return Err(CommandError::Message("ERR syntax error in VSIM command"));
            }
        }
        Ok(query)
    }

    fn run(&self, set: &VectorSet, numbers: Vec<f32>) -> CommandResult<Vec<Neighbour>> {
        let (reader, (vector, _)) = (set.graph().read(), set.quantisation.encode(numbers));
        let search = |limits: Limits| match self.is_exact {
            true => reader.nearest_exactly(&vector, self.count, limits),
            false => reader.nearest(&vector, self.count, self.ef, limits),
        };
        let Some(mut tester) = self.filter.as_ref().map(Filter::tester) else {
            return Ok(search(Limits::default()).neighbours);
        };
        let effort = (self.filter_ef).unwrap_or(self.count.saturating_mul(FILTER_EF_PER_RESULT));
        let steps_left = Cell::new(match self.is_exact {
            true => usize::MAX,
            false => effort.saturating_add(self.ef.max(self.count)),
        });
        let mut outcome = Ok(());
        let found = search(Limits {
            accept: Some(&mut |node| match &set.element(node).attributes {
                Some(attributes) if outcome.is_ok() => {
                    tester.passes(attributes).unwrap_or_else(|error| {
                        outcome = Err(error);
                        steps_left.set(0);
                        false
                    })
                }
                _ => false,
            }),
            stop: Some(&mut || steps_left.replace(steps_left.get().saturating_sub(1)) == 0),
        });
        outcome.map(|()| found.neighbours)
    }

    fn reply(&self, set: &VectorSet, found: &[Neighbour], reply: &mut Reply) {
        let details = usize::from(self.with_scores) + usize::from(self.with_attributes);
        match reply.is_resp3() && details > 0 {
            true => reply.map(found.len()),
            false => reply.array(found.len() * (1 + details)),
        }
        for Neighbour { node, distance } in found {
            let element = set.element(*node);
            reply.bulk(&element.name);
            if reply.is_resp3() && details == 2 {
                reply.array(2);
            }
            if self.with_scores {
                reply.double(1.0 - distance / 2.0);
            }
            if self.with_attributes {
                reply.bulk_or_null(element.attributes.as_ref());
            }
        }
    }
}

/// VSIM key <ELE element | FP32 blob | VALUES count value ...> [option ...]
pub(super) fn vsim(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let Some(set) = read(db, args.key()?)? else {
        reply.array(0);
        return Ok(());
    };
    let numbers = match option(&mut args, "ELE") {
        Some(name) => {
            let node = set
                .find(name)
                .ok_or(CommandError::Message("ERR element not found in set"));
            set.numbers(node?)
        }
        // A vector of the set's own dimension counts as reduced already.
        None => match vector(&mut args).ok_or(INVALID_VECTOR)? {
            numbers if numbers.len() == set.dimension() => numbers,
            numbers => projected(set, numbers)?,
        },
    };
    let query = Query::parse(args)?;
    let found = query.run(set, numbers)?;
    let too_far = (found.iter()).position(|found| found.distance as f32 / 2.0 > query.epsilon);
    query.reply(set, &found[..too_far.unwrap_or(found.len())], reply);
    Ok(())
}
