//! Best-first walks through one layer.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use crate::space::Point;
use crate::{Node, Reader};

/// Clearing a bit for each of more nodes than this takes longer than hashing the visited ones.
const MOST_BITS: u32 = 1 << 23;
/// How much of each of a node's neighbours is asked for before any is measured.
const FIRST_BYTES: usize = 512;
const AHEAD_BYTES: usize = 4096;

/// A node with its distance. They are ordered by distance, with NaN last, and then by number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Candidate(u64);

impl Candidate {
    pub(crate) const FARTHEST: Self = Self(u64::MAX);
    pub(crate) const NEAREST: Self = Self(0);

    #[inline(always)]
    pub(crate) fn new(distance: f32, node: Node) -> Self {
        let bits = distance.to_bits();
        let rank = if distance < 0.0 {
            !bits
        } else {
            bits | 1 << 31
        };
        Self(u64::from(rank) << 32 | u64::from(node))
    }

    #[inline(always)]
    pub(crate) fn node(self) -> Node {
        self.0 as Node
    }

    #[inline(always)]
    pub(crate) fn distance(self) -> f32 {
        let rank = (self.0 >> 32) as u32;
        f32::from_bits(if rank >> 31 == 0 {
            !rank
        } else {
            rank ^ 1 << 31
        })
    }
}

/// Keeps the least of what it is given.
pub(crate) struct Least<T> {
    heap: BinaryHeap<T>,
    limit: usize,
}

impl<T: Ord + Copy> Least<T> {
    pub(crate) fn new(limit: usize) -> Self {
        let heap = BinaryHeap::with_capacity(limit.min(512));
        Self { heap, limit }
    }

    /// What a new item must be less than, once there are enough.
    #[inline(always)]
    pub(crate) fn bound(&self) -> Option<T> {
        self.heap
            .peek()
            .copied()
            .filter(|_| self.heap.len() == self.limit)
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) {
        if self.heap.len() < self.limit {
            self.heap.push(item);
        } else if let Some(mut greatest) = self.heap.peek_mut().filter(|greatest| item < **greatest)
        {
            *greatest = item;
        }
    }

    pub(crate) fn sorted(self) -> Vec<T> {
        let mut items = self.heap.into_vec();
        items.sort_unstable();
        items
    }
}

/// A bit for each of the first nodes, and a set for those that a large or growing graph has besides.
pub(crate) struct Visited {
    bits: Vec<u64>,
    others: HashSet<Node>,
    pub(crate) count: usize,
}

impl Visited {
    fn new(slots: u32) -> Self {
        let bits = if slots <= MOST_BITS { slots } else { 0 };
        Self {
            bits: vec![0; bits.div_ceil(64) as usize],
            others: HashSet::new(),
            count: 0,
        }
    }

    /// Tells whether the node is new.
    #[inline(always)]
    pub(crate) fn insert(&mut self, node: Node) -> bool {
        match self.bits.get_mut(node as usize / 64) {
            Some(word) => std::mem::replace(word, *word | 1 << (node % 64)) >> (node % 64) & 1 == 0,
            None => self.others.insert(node),
        }
    }
}

pub(crate) struct Walk<'a> {
    reader: &'a Reader<'a>,
    query: Point<'a>,
    layer: usize,
    pub(crate) visited: Visited,
    /// The nodes whose links have yet to be followed.
    pub(crate) frontier: BinaryHeap<Reverse<Candidate>>,
    /// The `ef` nearest so far.
    pub(crate) beam: Least<Candidate>,
    fresh: Vec<Node>,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(
        reader: &'a Reader,
        query: Point<'a>,
        layer: usize,
        start: Candidate,
        ef: usize,
    ) -> Self {
        let mut walk = Self {
            reader,
            query,
            layer,
            visited: Visited::new(reader.graph.store.slots()),
            frontier: BinaryHeap::with_capacity(512),
            beam: Least::new(ef.max(1)),
            fresh: vec![0; reader.capacity(layer)],
        };
        walk.visited.insert(start.node());
        walk.frontier.push(Reverse(start));
        walk.beam.push(start);
        walk
    }

    #[inline(always)]
    fn bound(&self, reach: Candidate) -> Candidate {
        self.beam.bound().unwrap_or(Candidate::FARTHEST).max(reach)
    }

    /// The nearest node of the frontier, if it is in the beam or within `reach`.
    #[inline(always)]
    pub(crate) fn next(&mut self, reach: Candidate) -> Option<Candidate> {
        let Reverse(nearest) = self.frontier.pop()?;
        if let Some(Reverse(likely_next)) = self.frontier.peek() {
            self.reader.pinned.prefetch_links(likely_next.node());
        }
        (nearest <= self.bound(reach)).then_some(nearest)
    }

    /// Measures a node's new neighbours, and keeps those that are in the beam or within `reach`.
    pub(crate) fn expand(&mut self, node: Node, reach: Candidate) {
        let (reader, mut count) = (self.reader, 0);
        for link in reader.links(node, self.layer) {
            self.fresh[count] = link;
            count += usize::from(self.visited.insert(link));
        }
        self.visited.count += count;
        let (beam, frontier) = (&mut self.beam, &mut self.frontier);
        reader.measure(self.query, &self.fresh[..count], |candidate| {
            if candidate <= beam.bound().unwrap_or(Candidate::FARTHEST).max(reach) {
                beam.push(candidate);
                frontier.push(Reverse(candidate));
            }
        });
    }
}

impl Reader<'_> {
    #[inline(always)]
    pub(crate) fn candidate(&self, query: Point, node: Node) -> Option<Candidate> {
        let distance = self.space.between(query, self.point(node)?);
        Some(Candidate::new(distance as f32, node))
    }

    /// Visits those of the nodes that are there. Waiting for memory takes longer than the arithmetic,
    /// so their vectors are asked for ahead.
    #[inline(always)]
    pub(crate) fn measure(&self, query: Point, nodes: &[Node], mut visit: impl FnMut(Candidate)) {
        nodes
            .iter()
            .for_each(|node| self.pinned.prefetch(*node, FIRST_BYTES));
        let is_long = query.bytes.len() > FIRST_BYTES;
        for (at, node) in nodes.iter().enumerate() {
            if is_long && let Some(next) = nodes.get(at + 1) {
                self.pinned.prefetch(*next, AHEAD_BYTES);
            }
            if let Some(candidate) = self.candidate(query, *node) {
                visit(candidate);
            }
        }
    }

    /// Goes greedily from the entry through the layers above `layer`. Tells where that ends, and the
    /// entry's level.
    pub(crate) fn descend(&self, query: Point, layer: usize) -> Option<(Candidate, usize)> {
        let (mut nearest, top) = loop {
            let entry = self.graph.entry();
            match self.candidate(query, entry).zip(self.level(entry)) {
                Some(start) => break start,
                None if self.graph.entry() == entry => return None,
                None => {}
            }
        };
        let mut links = Vec::new();
        for layer in (layer + 1..=top).rev() {
            let mut last = None;
            while last.replace(nearest) != Some(nearest) {
                links.clear();
                links.extend(self.links(nearest.node(), layer));
                self.measure(query, &links, |candidate| nearest = nearest.min(candidate));
            }
        }
        Some((nearest, top))
    }
}
