//! Which links a new node gets, and which take the place of a removed one's.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::space::Point;
use crate::walk::{Candidate, Walk};
use crate::{BeforeChange, Node, Reader};

/// A removed node's neighbours are each compared with up to so many of the others on either side.
const REPAIR_WINDOW: usize = 32;

/// A link for a new node to have.
pub(crate) struct Planned {
    layer: usize,
    neighbour: Node,
    /// If the neighbour has no room, the node whose link to it goes through the new one instead. So
    /// an insertion never cuts anything off from layer 0.
    displaced: Option<Node>,
}

impl Reader<'_> {
    pub(crate) fn plan(&self, point: Point, level: usize, ef: usize) -> Vec<Planned> {
        let mut plan = Vec::new();
        let Some((mut start, top)) = self.descend(point, level) else {
            return plan;
        };
        for layer in (0..=level.min(top)).rev() {
            let mut walk = Walk::new(self, point, layer, start, ef.max(self.graph.m()));
            while let Some(nearest) = walk.next(Candidate::NEAREST) {
                walk.expand(nearest.node(), Candidate::NEAREST);
            }
            let candidates = walk.beam.sorted();
            start = candidates[0];
            self.choose(point, &candidates, layer, &mut plan);
        }
        plan
    }

    /// Takes the nearest candidates that lie in different directions: none is nearer to one that is
    /// already taken than to the new node.
    fn choose(
        &self,
        point: Point,
        candidates: &[Candidate],
        layer: usize,
        plan: &mut Vec<Planned>,
    ) {
        let mut taken: Vec<(Point, f32)> = Vec::new();
        for candidate in candidates {
            let (neighbour, distance) = (candidate.node(), candidate.distance());
            let Some(other) = self.point(neighbour) else {
                continue;
            };
            // Of several copies of the new vector, one is enough.
            let hides = |&(taken, its_distance): &(Point, f32)| {
                let between = self.space.between(other, taken) as f32;
                between < distance || between == distance && distance == its_distance
            };
            let is_displaced = || {
                plan.iter()
                    .any(|link| (link.layer, link.displaced) == (layer, Some(neighbour)))
            };
            if taken.iter().any(hides) || is_displaced() {
                continue;
            }
            let is_full = !self.has_room(neighbour, layer);
            let displaced = is_full
                .then(|| self.to_displace(point, neighbour, layer))
                .flatten();
            plan.push(Planned {
                layer,
                neighbour,
                displaced,
            });
            taken.push((other, distance));
            if taken.len() == self.graph.m() {
                break;
            }
        }
    }

    /// The one of a node's neighbours that has the most to gain from a link to `point` instead.
    fn to_displace(&self, point: Point, node: Node, layer: usize) -> Option<Node> {
        let (links, mut best) = (Vec::from_iter(self.links(node, layer)), None::<Candidate>);
        self.measure(self.point(node)?, &links, |old| {
            if let Some(new) = self.candidate(point, old.node()) {
                best = best.max(Some(Candidate::new(
                    old.distance() - new.distance(),
                    old.node(),
                )));
            }
        });
        best.map(Candidate::node)
    }

    fn has_room(&self, node: Node, layer: usize) -> bool {
        self.links(node, layer).len() < self.capacity(layer)
    }

    fn are_linked(&self, a: Node, b: Node, layer: usize) -> bool {
        self.links(a, layer).any(|link| link == b)
    }

    fn can_make(&self, link: &Planned) -> bool {
        let Planned {
            layer,
            neighbour,
            displaced,
        } = *link;
        self.level(neighbour) >= Some(layer)
            && (self.has_room(neighbour, layer)
                || displaced.is_some_and(|displaced| self.are_linked(neighbour, displaced, layer)))
    }

    /// Whether other writers have left a plan any of its links in layer 0.
    pub(crate) fn is_feasible(&self, plan: &[Planned]) -> bool {
        plan.iter()
            .any(|link| link.layer == 0 && self.can_make(link))
    }
}

/// Changes links, under the graph's lock. A reader of a list that is changing may miss one link.
pub(crate) struct Editor<'a, 'b> {
    reader: &'a Reader<'a>,
    before_change: BeforeChange<'b>,
}

impl<'a, 'b> Editor<'a, 'b> {
    pub(crate) fn new(reader: &'a Reader, before_change: BeforeChange<'b>) -> Self {
        Self {
            reader,
            before_change,
        }
    }

    fn open(&mut self, node: Node, layer: usize) -> (&'a AtomicU32, &'a [AtomicU32]) {
        (self.before_change)(self.reader, node);
        let list = self.reader.pinned.list(node, layer);
        list.and_then(<[_]>::split_first)
            .expect("the node is in the layer")
    }

    pub(crate) fn push(&mut self, node: Node, layer: usize, link: Node) {
        let (count, links) = self.open(node, layer);
        let len = count.load(Relaxed);
        links[len as usize].store(link, Release);
        count.store(len + 1, Release);
    }

    /// Replaces a link, or drops it.
    fn replace(&mut self, node: Node, layer: usize, old: Node, new: Option<Node>) {
        let (count, links) = self.open(node, layer);
        let links = &links[..count.load(Relaxed) as usize];
        let place = links.iter().find(|link| link.load(Relaxed) == old);
        let last = links.len() - 1;
        (place.expect("links go both ways"))
            .store(new.unwrap_or(links[last].load(Relaxed)), Release);
        if new.is_none() {
            count.store(last as u32, Release);
        }
    }

    /// Links two nodes if both have room, and tells whether they are linked.
    fn link(&mut self, a: Node, b: Node, layer: usize) -> bool {
        let reader = self.reader;
        if reader.are_linked(a, b, layer) {
            return true;
        }
        let is_possible = reader.has_room(a, layer) && reader.has_room(b, layer);
        if is_possible {
            self.push(a, layer, b);
            self.push(b, layer, a);
        }
        is_possible
    }

    pub(crate) fn link_in(&mut self, node: Node, plan: &[Planned]) {
        let reader = self.reader;
        // From the bottom up, so that a search that comes down through the node can go on.
        for layer in plan.chunk_by(|a, b| a.layer == b.layer).rev() {
            for link in layer {
                let Planned {
                    layer,
                    neighbour,
                    displaced,
                } = *link;
                if reader.can_make(link)
                    && !self.link(node, neighbour, layer)
                    && reader.has_room(node, layer)
                    && let Some(displaced) = displaced
                {
                    self.replace(neighbour, layer, displaced, None);
                    self.replace(displaced, layer, neighbour, None);
                    self.link(node, neighbour, layer);
                    self.link(node, displaced, layer);
                }
            }
        }
    }

    /// Drops the links to a node, and links its neighbours to each other instead. It keeps its own,
    /// for the searches that are passing through it.
    pub(crate) fn bypass(&mut self, node: Node, layer: usize) {
        let reader = self.reader;
        let mut orphans = Vec::from_iter(reader.links(node, layer));
        orphans.sort_unstable();
        for orphan in &orphans {
            reader.pinned.prefetch(*orphan, usize::MAX);
            self.replace(*orphan, layer, node, None);
        }
        let mut groups = Groups(Vec::from_iter(0..orphans.len()));
        let mut pairs = Vec::new();
        for (a, orphan) in orphans.iter().enumerate() {
            let point = reader.point(*orphan).expect("links lead to live nodes");
            let links = Vec::from_iter(reader.links(*orphan, layer));
            for (b, other) in orphans.iter().enumerate().skip(a + 1).take(REPAIR_WINDOW) {
                if links.contains(other) {
                    groups.join(a, b);
                } else {
                    pairs.extend(
                        reader
                            .candidate(point, *other)
                            .map(|distance| (distance, a, b)),
                    );
                }
            }
        }
        pairs.sort_unstable();
        // First the shortest links that keep them connected, then one for each two that have got none.
        let mut is_mended = vec![false; orphans.len()];
        for &(_, a, b) in &pairs {
            if groups.of(a) != groups.of(b) && self.link(orphans[a], orphans[b], layer) {
                groups.join(a, b);
                (is_mended[a], is_mended[b]) = (true, true);
            }
        }
        for &(_, a, b) in &pairs {
            if !is_mended[a] && !is_mended[b] && self.link(orphans[a], orphans[b], layer) {
                (is_mended[a], is_mended[b]) = (true, true);
            }
        }
    }

    /// Makes the links to a node lead to another number.
    pub(crate) fn renumber(&mut self, old: Node, new: Node) {
        let reader = self.reader;
        for layer in 0..=reader.level(old).expect("the node is live") {
            (reader.links(old, layer)).for_each(|other| self.replace(other, layer, old, Some(new)));
        }
    }
}

/// Disjoint sets of positions, each with the position of its parent.
struct Groups(Vec<usize>);

impl Groups {
    fn of(&mut self, mut at: usize) -> usize {
        while self.0[at] != at {
            self.0[at] = self.0[self.0[at]];
            at = self.0[at];
        }
        at
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.of(a), self.of(b));
        self.0[b] = a;
    }
}
