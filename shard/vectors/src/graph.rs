//! A hierarchical navigable small world (Malkov and Yashunin), whose links all go both ways.
//!
//! Every node is in layer 0, with up to 2M links, and one in M of a layer's nodes is also in the
//! next, with up to M. Since a node knows all that lead to it, it can be removed outright.
//!
//! Searches take no lock. An insertion searches and chooses its links without one too, and takes the
//! graph's lock to make them. A removal holds it throughout.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::linking::Editor;
use crate::space::Point;
use crate::store::{Locked, Pinned, Store};
use crate::{Space, Vector};

/// A vector's number in its graph. It is used again after the vector's removal.
pub type Node = u32;

/// Is called before a node's links change.
pub type BeforeChange<'a> = &'a mut dyn FnMut(&Reader, Node);

pub const MAX_M: usize = 4096;
pub const MAX_LEVEL: usize = 16;
const NO_NODE: Node = Node::MAX;

pub struct Graph {
    pub(crate) space: Space,
    pub(crate) store: Store,
    /// Where searches start: a node in the highest layer. It changes under the lock, as `len` does.
    entry: AtomicU32,
    len: AtomicU32,
}

impl Graph {
    /// `m` is brought into the range from 2 to [`MAX_M`]. `allocated_size` tells what a request for
    /// so many bytes takes from the allocator.
    pub fn new(space: Space, m: usize, allocated_size: fn(usize) -> usize) -> Self {
        Self::with(
            space,
            Store::new(space.vector_len(), m.clamp(2, MAX_M), allocated_size),
        )
    }

    pub(crate) fn with(space: Space, store: Store) -> Self {
        let (entry, len) = (AtomicU32::new(NO_NODE), AtomicU32::new(0));
        Self {
            space,
            store,
            entry,
            len,
        }
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    pub fn m(&self) -> usize {
        self.store.m()
    }

    pub fn len(&self) -> usize {
        self.len.load(Relaxed) as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its bytes on the heap, including the slots that [`Self::remove`] has left for later vectors.
    pub fn memory(&self) -> usize {
        self.store.memory()
    }

    /// While a reader lives, no node that it has seen loses its number to another.
    pub fn read(&self) -> Reader<'_> {
        Reader {
            graph: self,
            space: self.space,
            pinned: self.store.pin(),
        }
    }

    /// Adds a vector of the graph's space, unless the graph has 2³² - 1. Its links are chosen among
    /// the `ef` nearest, and `random` decides its level. Searches see the labels from the start.
    pub fn insert(
        &self,
        vector: &Vector,
        labels: [u64; 2],
        ef: usize,
        random: u64,
    ) -> Option<Node> {
        self.insert_observed(vector, labels, ef, random, &mut |_, _| {})
    }

    pub fn insert_observed(
        &self,
        vector: &Vector,
        labels: [u64; 2],
        ef: usize,
        random: u64,
        before_change: BeforeChange,
    ) -> Option<Node> {
        let level = (u64::MAX / random.max(1)).ilog(self.m() as u64) as usize;
        let (reader, point, level) = (self.read(), vector.point(), level.min(MAX_LEVEL));
        let mut plan = reader.plan(point, level, ef);
        let mut locked = self.store.lock();
        if !self.is_empty() && !reader.is_feasible(&plan) {
            plan = reader.plan(point, level, ef);
        }
        let node = locked.add(point, level + 1, labels)?;
        Editor::new(&reader, before_change).link_in(node, &plan);
        self.count_in(&reader, node);
        Some(node)
    }

    /// Adds a node that has no links yet.
    pub(crate) fn append(&mut self, point: Point, level: usize, labels: [u64; 2]) -> Option<Node> {
        let node = self.store.lock().add(point, level + 1, labels)?;
        self.count_in(&self.read(), node);
        Some(node)
    }

    fn count_in(&self, reader: &Reader, node: Node) {
        if reader.level(node) > reader.level(self.entry()) {
            self.set_entry(node);
        }
        self.len.fetch_add(1, Relaxed);
    }

    pub(crate) fn entry(&self) -> Node {
        self.entry.load(Acquire)
    }

    pub(crate) fn set_entry(&self, node: Node) {
        self.entry.store(node, Release);
    }

    /// Tells whether the node was there.
    pub fn remove(&self, node: Node) -> bool {
        let mut locked = self.store.lock();
        let is_there = self.take_out(&locked, node, &mut |_, _| {});
        if is_there {
            locked.remove(node);
            locked.reclaim();
        }
        is_there
    }

    /// Removes a node and gives its number to the last one, so that the numbers have no gaps and the
    /// memory is returned. The graph must never have used [`Self::remove`].
    pub fn swap_remove(&mut self, node: Node, before_change: BeforeChange) {
        let is_there = self.take_out(&self.store.lock(), node, before_change);
        assert!(is_there, "the node is live");
        let last = self.store.slots() - 1;
        if last != node {
            Editor::new(&self.read(), before_change).renumber(last, node);
        }
        if self.entry() == last {
            self.set_entry(node);
        }
        self.store.swap_remove(node);
    }

    /// Leaves nothing that leads to a node.
    fn take_out(&self, _: &Locked, node: Node, before_change: BeforeChange) -> bool {
        let reader = self.read();
        let Some(level) = reader.level(node) else {
            return false;
        };
        if self.entry() == node {
            let neighbours = (0..=level).flat_map(|layer| reader.links(node, layer));
            let highest = neighbours.max_by_key(|other| (reader.level(*other), *other));
            let any = || reader.nodes().find(|other| *other != node);
            self.set_entry(highest.or_else(any).unwrap_or(NO_NODE));
        }
        let mut editor = Editor::new(&reader, before_change);
        (0..=level).for_each(|layer| editor.bypass(node, layer));
        self.len.fetch_sub(1, Relaxed);
        true
    }
}

/// A view of a graph, which goes on changing. Its methods give nothing for a node that is not there.
pub struct Reader<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) space: Space,
    pub(crate) pinned: Pinned<'a>,
}

impl Reader<'_> {
    #[inline]
    pub fn labels(&self, node: Node) -> Option<&[AtomicU64; 2]> {
        Some(self.pinned.get(node)?.labels())
    }

    pub fn vector(&self, node: Node) -> Option<Vector<'_>> {
        let Point { bytes, scale } = self.point(node)?;
        let bytes = bytes.into();
        Some(Vector { bytes, scale })
    }

    #[inline(always)]
    pub(crate) fn point(&self, node: Node) -> Option<Point<'_>> {
        Some(self.pinned.get(node)?.point())
    }

    pub fn distance(&self, query: &Vector, node: Node) -> Option<f64> {
        Some(self.space.between(query.point(), self.point(node)?))
    }

    /// The highest layer that a node is in.
    pub fn level(&self, node: Node) -> Option<usize> {
        Some(self.pinned.get(node)?.layers - 1)
    }

    /// The layer in which searches start.
    pub fn top_level(&self) -> usize {
        self.level(self.graph.entry()).unwrap_or(0)
    }

    /// A node's share of [`Graph::memory`].
    pub fn node_memory(&self, node: Node) -> Option<usize> {
        Some(self.graph.store.node_memory(self.level(node)? + 1))
    }

    #[inline(always)]
    pub fn links(&self, node: Node, layer: usize) -> impl ExactSizeIterator<Item = Node> {
        let list = self.pinned.list(node, layer).and_then(<[_]>::split_first);
        let links = list.map_or(&[][..], |(count, links)| {
            &links[..count.load(Acquire) as usize]
        });
        links.iter().map(|link| link.load(Acquire))
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        (0..self.graph.store.slots()).filter(|node| self.pinned.get(*node).is_some())
    }

    /// How many links a node may have in a layer.
    pub fn capacity(&self, layer: usize) -> usize {
        self.graph.m() << usize::from(layer == 0)
    }
}
