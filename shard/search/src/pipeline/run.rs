//! Running a plan: a partial result for each shard, then their merge and the remaining steps.

use super::arrange::{Arrangement, Leaders};
use super::group::Groups;
use super::plan::{Gather, Input, Plan, RowStep, Step};
use super::{Order, Row, Rows, Watch};
use crate::expression::Work;
use crate::value::Value;
use crate::wire::MAX_COUNT;
use crate::{Error, Result};

/// The most partials of a cluster, of all shards of all nodes. Sums of so many cannot overflow.
const MAX_PARTIALS: usize = 1 << 17;

/// What one shard has made of its matches. It is only meaningful with the plan that made it.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Partial {
    /// The rows that passed the filters.
    count: usize,
    leaders: Leaders,
    groups: Groups,
    /// The failure of the earliest document.
    failure: Option<(Order, Error)>,
    /// Spares an allocation for each row that is not kept.
    #[serde(skip)]
    spare: Row,
}

impl Partial {
    /// Takes a match. Matches may come in any order. `load` gives the document's value for one of
    /// `Plan::inputs`, by position, and is called only for those that are needed now. `document`
    /// is any number by which `complete` may ask for more. Tells how many bytes of work that took.
    pub fn push(
        &mut self,
        plan: &Plan,
        order: Order,
        document: u64,
        mut load: impl FnMut(usize, &Input) -> Option<Value>,
    ) -> usize {
        if !self.wants(plan, order) {
            return 0;
        }
        let (row, work) = (&mut self.spare, &Work::default());
        (row.order, row.document) = (order, document);
        row.slots.clear();
        row.slots.resize(plan.width, None);
        let mut take = || -> Result {
            for step in &plan.head {
                if let RowStep::Load(input) = *step {
                    row.slots[plan.input_slots[input]] = load(input, &plan.inputs[input]);
                } else if !step.keeps(row, work)? {
                    return Ok(());
                }
            }
            self.count += 1;
            match &plan.gather {
                Gather::Rows(by) => self.leaders.offer(by, row),
                Gather::Groups(by, _) => {
                    work.add(by.cost(&row.slots))?;
                    self.groups.add(by, order, &row.slots)?
                }
            }
            Ok(())
        };
        if let Err(error) = take() {
            self.failure = Some((order, error));
        }
        work.bytes() + plan.width * size_of::<Value>()
    }

    /// False if neither this document nor any later one can change the result. A caller that goes
    /// through its matches in order may then stop.
    pub fn wants(&self, plan: &Plan, order: Order) -> bool {
        let bar = plan.prefix().and_then(|by| self.leaders.bar(by));
        bar.is_none_or(|bar| order < bar.order)
            && (self.failure.as_ref()).is_none_or(|(failed, _)| order < *failed)
    }

    /// Loads the remaining inputs for the rows that are left. Call it once, after the last `push`
    /// and before the documents change. `load` also gets the number that `push` was given.
    pub fn complete(
        &mut self,
        plan: &Plan,
        mut load: impl FnMut(u64, usize, &Input) -> Option<Value>,
    ) {
        if let Gather::Rows(by) = &plan.gather {
            let mut rows = std::mem::take(&mut self.leaders).rows;
            by.prune(&mut rows);
            for row in &mut rows {
                for &input in &plan.late_inputs {
                    let value = load(row.document, input, &plan.inputs[input]);
                    row.slots[plan.input_slots[input]] = value;
                }
            }
            self.leaders.rows = rows;
        }
    }
}

impl RowStep {
    /// Runs an APPLY or a FILTER.
    fn keeps(&self, row: &mut Row, work: &Work) -> Result<bool> {
        match self {
            Self::Load(_) => {}
            Self::Apply(expression, slot) => {
                row.slots[*slot] = Some(expression.evaluate(&row.slots, work)?.into_owned());
            }
            Self::Filter(expression) => {
                return Ok(expression.evaluate(&row.slots, work)?.is_true());
            }
        }
        Ok(true)
    }
}

impl Plan {
    /// Whether partials that other nodes have sent could be this plan's, so that `finish` may take them.
    pub fn fits(&self, partials: &[Partial]) -> bool {
        let fits = |partial: &Partial| {
            let rows = &partial.leaders.rows;
            (rows.len()..=MAX_COUNT).contains(&partial.count)
                && match &self.gather {
                    Gather::Rows(_) => rows.iter().all(|row| row.slots.len() == self.width),
                    Gather::Groups(by, _) => partial.groups.fit(by),
                }
        };
        partials.len() <= MAX_PARTIALS && partials.iter().all(fits)
    }

    /// A LIMIT that takes the earliest rows, if no count of the others is wanted.
    fn prefix(&self) -> Option<&Arrangement> {
        match &self.gather {
            Gather::Rows(by) if by.keys.is_empty() && by.end > 0 && !self.counts_all => Some(by),
            _ => None,
        }
    }

    /// Merges completed partials, in any order, and runs the remaining steps. If `should_stop`
    /// says so, it fails with `timed_out()`.
    pub fn finish(
        &self,
        partials: impl IntoIterator<Item = Partial>,
        should_stop: &mut dyn FnMut() -> bool,
    ) -> Result<Rows> {
        let watch = &mut Watch::new(should_stop);
        let (mut rows, mut total) = self.merge(partials, watch)?;
        for step in &self.tail {
            match step {
                Step::Row(step) => {
                    let mut kept = Vec::with_capacity(rows.len());
                    for mut row in rows {
                        let work = Work::default();
                        match step.keeps(&mut row, &work)? {
                            true => kept.push(row),
                            false => total -= 1,
                        }
                        watch.spend(work.bytes())?;
                    }
                    rows = kept;
                }
                Step::Gather(Gather::Rows(by)) => by.apply(&mut rows),
                Step::Gather(Gather::Groups(by, width)) => {
                    let mut groups = Groups::default();
                    for row in rows {
                        let cost = by.cost(&row.slots);
                        Work::default().add(cost)?;
                        watch.spend(cost)?;
                        groups.add(by, row.order, &row.slots)?;
                    }
                    rows = groups.finish(by, *width, watch)?;
                    total = rows.len();
                }
            }
        }
        Rows::new(rows, total, self.layout.clone())
    }

    /// The rows that leave the first gathering step, and the count that leads the reply.
    fn merge(
        &self,
        partials: impl IntoIterator<Item = Partial>,
        watch: &mut Watch,
    ) -> Result<(Vec<Row>, usize)> {
        let (mut rows, mut groups, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        let mut count = 0;
        for partial in partials {
            count += partial.count;
            rows.extend(partial.leaders.rows);
            groups.push(partial.groups);
            failures.extend(partial.failure);
        }
        if let Some((failed, error)) = failures.into_iter().min_by_key(|(order, _)| *order) {
            // A document past the end of a plain LIMIT is never reached.
            let earlier = rows.iter().filter(|row| row.order < failed).count();
            if self.prefix().is_none_or(|by| earlier < by.end) {
                return Err(error);
            }
        }
        match &self.gather {
            Gather::Rows(by) => {
                by.apply(&mut rows);
                Ok((rows, self.prefix().map_or(count, |by| count.min(by.end))))
            }
            Gather::Groups(by, width) => {
                let mut all = groups.pop().unwrap_or_default();
                (groups.into_iter()).try_for_each(|other| all.merge(by, other, watch))?;
                let rows = all.finish(by, *width, watch)?;
                let total = rows.len();
                Ok((rows, total))
            }
        }
    }
}
