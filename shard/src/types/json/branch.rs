//! A large array or object.
//!
//! An entry is found by its place, with a binary search of the runs and then a walk through one. An
//! object also maps the hashes of its names to places. Its last member takes the place of one that
//! is removed, as in Redis, so no other place changes.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::runs::{Cutter, Run, Sifter};
use super::{Container, Edit, MAX_PACKED, RUN_SIZE, cbor, edit};
use crate::defragmentation::Mover;
use crate::memory::allocated_size;

/// Keyed once for the process, so that equal objects take equal memory.
#[inline]
pub(super) fn hash_name(name: &[u8]) -> u32 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(name) as u32
}

#[derive(Clone, Copy)]
struct Member {
    hash: u32,
    place: u32,
}

/// The table reads both ends of a hash.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[derive(Default)]
pub(crate) struct Branch {
    is_object: bool,
    runs: Vec<Run>,
    members: HashTable<Member>,
    /// The sums of the runs' sizes, and of their memory.
    entries_size: usize,
    runs_memory: usize,
}

/// The clone shares the runs. It keeps the capacities, so a snapshot changes no count of memory.
impl Clone for Branch {
    fn clone(&self) -> Self {
        self.map_runs(Run::clone)
    }
}

impl Branch {
    /// Of the first so many entries of `bytes`.
    pub(super) fn of_entries(is_object: bool, bytes: &[u8], count: usize) -> Self {
        let mut cutter = Cutter::new(is_object);
        cutter.cut(bytes, count);
        let (runs, mut branch) = (cutter.finish(), Self::default());
        (branch.is_object, branch.runs) = (is_object, Vec::with_capacity(runs.len()));
        branch.replace_runs(0..0, runs);
        if is_object {
            let mut members = HashTable::with_capacity(count);
            for (place, (name, _)) in Container::of_branch(&branch).entries().enumerate() {
                add_member(&mut members, name, place);
            }
            branch.members = members;
        }
        branch
    }

    fn map_runs(&self, copy: impl Fn(&Run) -> Run) -> Self {
        let mut runs = Vec::with_capacity(self.runs.capacity());
        runs.extend(self.runs.iter().map(copy));
        Self {
            runs,
            members: self.members.clone(),
            ..*self
        }
    }

    /// A copy that shares nothing.
    pub(super) fn duplicate(&self) -> Self {
        self.map_runs(Run::duplicate)
    }

    #[inline]
    pub(super) fn is_object(&self) -> bool {
        self.is_object
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.runs.last().map_or(0, Run::end)
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        cbor::head_len(self.len()) + self.entries_size
    }

    pub(super) fn memory(&self) -> usize {
        allocated_size(self.runs.capacity() * size_of::<Run>())
            + allocated_size(self.members.allocation_size())
            + self.runs_memory
    }

    pub(super) fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The run that has a place; or the last one, for a place beyond all.
    #[inline]
    fn run_of(&self, place: usize) -> usize {
        (self.runs.partition_point(|run| run.start() <= place)).saturating_sub(1)
    }

    #[inline]
    pub(super) fn runs_from(&self, place: usize) -> &[Run] {
        &self.runs[self.run_of(place)..]
    }

    /// The places at which a name may be.
    #[inline]
    pub(super) fn candidates(&self, name: &[u8]) -> impl Iterator<Item = usize> {
        let hash = hash_name(name);
        (self.members.iter_hash(spread(hash)))
            .filter(move |member| member.hash == hash)
            .map(|member| member.place as usize)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.size());
        cbor::push_container_head(out, self.is_object, self.len());
        for run in &self.runs {
            out.extend_from_slice(&run.bytes);
            run.child.iter().for_each(|child| child.encode(out));
        }
    }

    /// Changes what lies at `trail` inside one entry's value. As the other changes do, it tells how
    /// many bytes it may have left to a snapshot.
    pub(super) fn edit_entry(&mut self, place: usize, trail: &[u32], edit: Edit) -> usize {
        let number = self.run_of(place);
        let run = &mut self.runs[number];
        let (size, memory) = (run.size(), run.memory());
        let Some(child) = &mut run.child else {
            return self.edit_run(number, place, trail, edit);
        };
        if let ([], Edit::Replace(value)) = (trail, edit) {
            let entry = [&run.bytes, value].concat();
            return self.replace_entry(place, |cutter| cutter.add(&entry, 1));
        }
        let is_shared = Arc::strong_count(child) > 1;
        let mut retired = usize::from(is_shared) * (child.memory() - child.runs_memory);
        let child = Arc::make_mut(child);
        retired += match trail.split_first() {
            Some((place, rest)) => child.edit_entry(*place as usize, rest, edit),
            None => child.edit_itself(edit),
        };
        let shrunk = (child.size() <= RUN_SIZE && run.bytes.len() <= MAX_PACKED).then(|| {
            let mut entry = run.bytes.to_vec();
            child.encode(&mut entry);
            entry
        });
        self.entries_size = self.entries_size - size + run.size();
        self.runs_memory = self.runs_memory - memory + run.memory();
        retired + shrunk.map_or(0, |entry| self.replace_entry(place, |to| to.add(&entry, 1)))
    }

    fn edit_run(&mut self, number: usize, place: usize, trail: &[u32], edit: Edit) -> usize {
        let run = &mut self.runs[number];
        let before = cbor::items(place - run.start(), self.is_object) + usize::from(self.is_object);
        let patch = edit::patch(&run.bytes, cbor::skip(&run.bytes, 0, before), trail, edit);
        let retired = run.retired();
        if patch.bytes.len() == patch.range.len() && patch.bytes.len() <= MAX_PACKED {
            Arc::make_mut(&mut run.bytes)[patch.range].copy_from_slice(&patch.bytes);
        } else {
            let mut cutter = Cutter::new(self.is_object);
            cutter.add(&patch.applied_to(&run.bytes), run.count());
            self.replace_runs(number..number + 1, cutter.finish());
        }
        retired
    }

    fn edit_itself(&mut self, edit: Edit) -> usize {
        match edit {
            Edit::Insert { at, count, entries } => {
                if self.is_object {
                    add_member(&mut self.members, cbor::split_string(entries).0, at);
                }
                let gap = at..at;
                self.splice(&[gap], |cutter| cutter.add(entries, count))
            }
            Edit::RemoveElements(ranges) => self.splice(ranges, |_| {}),
            Edit::RemoveMember(place) => self.remove_member(place),
            Edit::Replace(_) => unreachable!("the parent replaces a branch"),
        }
    }

    fn remove_member(&mut self, place: usize) -> usize {
        let last = self.len() - 1;
        let hash_at = |place| spread(self.runs_from(place)[0].hash_at(place));
        let (hash, last_hash) = (hash_at(place), hash_at(last));
        let is_at = |place| move |member: &Member| member.place as usize == place;
        if let Ok(member) = self.members.find_entry(hash, is_at(place)) {
            member.remove();
        }
        if let Some(member) = self.members.find_mut(last_hash, is_at(last)) {
            member.place = place as u32;
        }
        if self.members.len() < self.members.num_buckets() / 4 {
            self.members.shrink_to_fit(|member| spread(member.hash));
        }
        let moved = self.runs_from(last)[0].last_member();
        let mut retired = self.replace_entry(last, |_| {});
        if place != last {
            retired += self.replace_entry(place, |cutter| cutter.add_run(&moved));
        }
        retired
    }

    fn replace_entry(&mut self, place: usize, add: impl FnOnce(&mut Cutter)) -> usize {
        let entry = place..place + 1;
        self.splice(&[entry], add)
    }

    /// Removes some ascending ranges of entries, and puts others where the first was. The run before
    /// them takes part, so that short runs join.
    fn splice(&mut self, removed: &[Range<usize>], add: impl FnOnce(&mut Cutter)) -> usize {
        let (start, end) = (removed[0].start, removed[removed.len() - 1].end);
        let last = self.run_of(end.saturating_sub(1).max(start));
        let numbers = self.run_of(start).saturating_sub(1)..self.runs.len().min(last + 1);
        let mut sifter = Sifter::new(&self.runs[numbers.clone()], self.is_object);
        sifter.advance(start, true);
        add(&mut sifter.kept);
        for range in removed {
            sifter.advance(range.start, true);
            sifter.advance(range.end, false);
        }
        sifter.advance(usize::MAX, true);
        let (runs, retired) = (sifter.kept.finish(), sifter.retired);
        self.replace_runs(numbers, runs);
        retired
    }

    fn replace_runs(&mut self, numbers: Range<usize>, runs: Vec<Run>) {
        let (first, added) = (numbers.start, runs.len());
        self.entries_size += runs.iter().map(Run::size).sum::<usize>();
        self.runs_memory += runs.iter().map(Run::memory).sum::<usize>();
        for old in self.runs.splice(numbers, runs) {
            self.entries_size -= old.size();
            self.runs_memory -= old.memory();
        }
        let mut place = self.runs[..first].last().map_or(0, Run::end);
        for (nth, run) in self.runs[first..].iter_mut().enumerate() {
            if nth >= added && run.start() == place {
                break;
            }
            run.move_to(place);
            place = run.end();
        }
        if self.runs.len() < self.runs.capacity() / 4 {
            self.runs.shrink_to(2 * self.runs.len());
        }
    }

    /// Shows the mover one run, and gives the next position. A position's lowest digit, to the base
    /// of the number of runs, is a run; the others are a position in that run's child. What a
    /// snapshot shares stays where it is.
    pub(super) fn defragment_at(&mut self, position: u128, mover: &mut Mover) -> Option<u128> {
        let base = self.runs.len() as u128;
        let (number, inside) = (position.checked_rem(base)?, position / base);
        if position == 0 {
            mover.vec(&mut self.runs);
            let (bytes, any) = (self.members.allocation_size(), self.members.iter().next());
            if any.is_some_and(|member| mover.should_move(member, bytes)) {
                self.members = self.members.clone();
            }
        }
        let Run { bytes, child, .. } = &mut self.runs[number as usize];
        if inside == 0 && Arc::strong_count(bytes) == 1 && mover.should_move(&**bytes, bytes.len())
        {
            *bytes = Arc::from(&**bytes);
        }
        let deeper = child.as_mut().and_then(|child| {
            let branch = Arc::get_mut(child)?;
            let next = branch.defragment_at(inside, mover);
            if inside == 0 && mover.should_move(branch, size_of::<Self>()) {
                *child = Arc::new(std::mem::take(branch));
            }
            next?.checked_mul(base)?.checked_add(number)
        });
        deeper.or((number + 1 < base).then_some(number + 1))
    }
}

fn add_member(members: &mut HashTable<Member>, name: &[u8], place: usize) {
    let (hash, place) = (hash_name(name), place as u32);
    members.insert_unique(spread(hash), Member { hash, place }, |other| {
        spread(other.hash)
    });
}
