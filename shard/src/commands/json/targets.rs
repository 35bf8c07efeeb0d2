//! The values that a write selects, in an order in which each change leaves the next one's trail valid.

use smallvec::SmallVec;
use tessera_protocol::Reply;

use crate::db::Allowance;
use crate::types::json::{Address, Json, MAX_SIZE, Path, Trail, Work};
use crate::{CommandError, CommandResult};

/// What a further entry costs beyond its own bytes, at most.
const HEADS: usize = 16;

pub(super) struct Target<T> {
    pub(super) trail: Trail,
    /// Its number among all that the path selects.
    number: usize,
    pub(super) data: T,
}

impl<T> Target<T> {
    fn is_inside(&self, other: &Self) -> bool {
        self.trail.len() > other.trail.len() && self.trail.starts_with(&other.trail)
    }
}

pub(super) struct Targets<T> {
    /// From the document's end to its start, with a value's insides before it.
    pub(super) list: SmallVec<[Target<T>; 1]>,
    /// With those that the command passes over.
    selected: usize,
    is_legacy: bool,
}

impl<T> Targets<T> {
    /// `accept` gives `None` for a value that the command does not apply to.
    #[inline]
    pub(super) fn find(
        root: Json,
        path: &Path,
        work: &mut Work,
        accept: impl Fn(Json) -> Option<T>,
    ) -> CommandResult<Self> {
        let (mut list, mut selected) = (SmallVec::<[Target<T>; 1]>::new(), 0);
        path.visit(root, work, |value, trail| {
            if let Some(data) = accept(value) {
                let (trail, number) = (Trail::from_slice(trail), selected);
                list.push(Target {
                    trail,
                    number,
                    data,
                });
            }
            selected += 1;
        })?;
        list.sort_by(|one, other| other.trail.cmp(&one.trail));
        // A union may name one value again and again, and a change may copy all of a long one.
        let repeats = list
            .windows(2)
            .filter(|pair| pair[0].trail == pair[1].trail);
        work.spend(repeats.count().saturating_mul(root.size() / 64))?;
        Ok(Self {
            list,
            selected,
            is_legacy: path.is_legacy(),
        })
    }

    pub(super) fn has_repeats(&self) -> bool {
        (self.list.windows(2)).any(|pair| pair[0].trail == pair[1].trail)
    }

    /// Whether any lies inside another.
    pub(super) fn has_nested(&self) -> bool {
        (self.list.windows(2)).any(|pair| pair[0].is_inside(&pair[1]))
    }

    /// Drops those that lie inside another.
    #[inline]
    pub(super) fn drop_nested(&mut self) {
        self.list.reverse();
        self.list.dedup_by(|inner, outer| inner.is_inside(outer));
        self.list.reverse();
    }

    #[inline]
    pub(super) fn drop_repeats(&mut self) {
        self.list.dedup_by(|one, other| one.trail == other.trail);
    }

    /// In the order of selection.
    pub(super) fn addresses(mut self, root: Json, work: &mut Work) -> CommandResult<Vec<Address>> {
        self.list.sort_unstable_by_key(|target| target.number);
        let address = |target: &Target<T>| Ok(Address::of(root, &target.trail, work)?);
        self.list.iter().map(address).collect()
    }

    /// Has a legacy path answer for the target with the last address, as Redis does where a change
    /// moves elements.
    #[inline]
    pub(super) fn answer_by_address(&mut self, root: Json, work: &mut Work) -> CommandResult {
        if !self.is_legacy || self.list.len() < 2 {
            return Ok(());
        }
        let mut last: Option<(Address, &mut usize)> = None;
        for Target { trail, number, .. } in &mut self.list {
            let address = Address::of(root, trail, work)?;
            if (last.as_ref()).is_none_or(|(known, _)| address.compare(known).is_ge()) {
                last = Some((address, number));
            }
        }
        *last.expect("there are targets").1 = self.selected;
        self.selected += 1;
        Ok(())
    }

    /// A legacy path must select a value that the command applies to.
    pub(super) fn or_if_legacy(self, error: CommandError) -> CommandResult<Self> {
        match self.is_legacy && self.is_empty() {
            true => Err(error),
            false => Ok(self),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// How many containers the deepest lies in.
    pub(super) fn depth(&self) -> usize {
        (self.list.iter().map(|target| target.trail.len()).max()).unwrap_or(0)
    }

    /// Refuses to add so many bytes at each, if that cannot fit.
    #[inline]
    pub(super) fn check_growth(
        &self,
        root: Json,
        bytes: usize,
        work: &mut Work,
        allowance: &mut Allowance,
    ) -> CommandResult {
        let total = self.list.len().saturating_mul(bytes + HEADS);
        work.extend(bytes);
        work.spend_on_bytes(total)?;
        check_size(root.size() + total)?;
        self.spend_on_splits(root, bytes, work)?;
        // The request itself accounts for one copy.
        allowance.take(self.list.len().saturating_sub(1) * bytes)
    }

    /// Each kilobyte that further targets gain may split a run, which moves the runs that follow.
    #[inline]
    pub(super) fn spend_on_splits(
        &self,
        root: Json,
        bytes: usize,
        work: &mut Work,
    ) -> CommandResult {
        let gained = self.list.len().saturating_sub(1) * bytes;
        Ok(work.spend((gained >> 10) * (root.size() >> 10))?)
    }

    /// In the order of selection, with `None` for a value that was passed over.
    pub(super) fn outcomes(&mut self) -> impl ExactSizeIterator<Item = Option<&T>> {
        self.list.sort_unstable_by_key(|target| target.number);
        let mut targets = self.list.iter().peekable();
        (0..self.selected).map(move |number| Some(&targets.next_if(|it| it.number == number)?.data))
    }

    /// Answers for each selected value, or for the last target of a legacy path.
    pub(super) fn reply(&mut self, reply: &mut Reply, write: impl Fn(&mut Reply, &T)) {
        if self.is_legacy {
            let last = self.outcomes().flatten().last();
            return write(reply, last.expect("a legacy path has a target"));
        }
        reply.array(self.selected);
        for outcome in self.outcomes() {
            match outcome {
                Some(data) => write(reply, data),
                None => reply.null(),
            }
        }
    }
}

#[inline]
pub(super) fn check_size(bytes: usize) -> CommandResult {
    let too_large = CommandError::Message("ERR the document would be above the limit of 4 GiB");
    (bytes <= MAX_SIZE).then_some(()).ok_or(too_large)
}
