//! The nearest nodes, and those within a radius.

use std::cmp::{Ordering, Reverse};

use crate::space::Point;
use crate::walk::{Candidate, Least, Walk};
use crate::{Node, Reader, Vector};

/// A graph of up to so many nodes is scanned, and so is one of up to `SCAN_FACTOR` times `ef`.
const SMALL: usize = 512;
const SCAN_FACTOR: usize = 8;
/// The beam that leads a range search to its range.
const RANGE_EF: usize = 64;
/// How many nodes a scan looks at between two questions whether to stop.
const SCAN_STEP: usize = 32;

/// They are ordered by distance, with NaN last, and then by number.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    pub node: Node,
    pub distance: f64,
}

impl Ord for Neighbour {
    fn cmp(&self, other: &Self) -> Ordering {
        let (a, b) = (self.distance, other.distance);
        let by_distance = a
            .partial_cmp(&b)
            .unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
        by_distance.then(self.node.cmp(&other.node))
    }
}

impl PartialOrd for Neighbour {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Neighbour {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Neighbour {}

#[derive(Default)]
pub struct Limits<'a> {
    /// Whether a node may be a result. A search also walks through the others, and goes on until it
    /// has enough. This is asked at most once of a node.
    pub accept: Option<&'a mut dyn FnMut(Node) -> bool>,
    /// Whether to give up. This is asked before each step, which measures up to 2M or 32 nodes.
    pub stop: Option<&'a mut dyn FnMut() -> bool>,
}

pub struct Found {
    /// The nearest first.
    pub neighbours: Vec<Neighbour>,
    /// False if the search was stopped.
    pub is_complete: bool,
}

/// Gathers up to some number of accepted nodes within a radius.
struct Search<'a, 'l> {
    reader: &'a Reader<'a>,
    query: Point<'a>,
    limits: Limits<'l>,
    radius: Option<f64>,
    /// How far the walk must go to find what is still wanted.
    reach: Candidate,
    found: Least<Neighbour>,
}

impl Reader<'_> {
    /// The `k` nearest nodes, as far as a beam of `ef` finds them. A small graph is scanned.
    pub fn nearest(&self, query: &Vector, k: usize, ef: usize, limits: Limits) -> Found {
        self.search(query, k, limits).run(ef.max(k))
    }

    /// The `k` nearest nodes, from a scan of all.
    pub fn nearest_exactly(&self, query: &Vector, k: usize, limits: Limits) -> Found {
        self.search(query, k, limits).run(usize::MAX)
    }

    /// The nodes at up to `radius`. The walk passes that by the fraction `epsilon`, and an infinite
    /// one scans all.
    pub fn within(&self, query: &Vector, radius: f64, epsilon: f64, limits: Limits) -> Found {
        let reach = (radius + radius.abs() * epsilon.max(0.0)) as f32;
        let search = Search {
            radius: Some(radius),
            reach: Candidate::new(reach, Node::MAX),
            ..self.search(query, usize::MAX, limits)
        };
        search.run(if reach.is_finite() {
            RANGE_EF
        } else {
            usize::MAX
        })
    }

    fn search<'a, 'l>(&'a self, query: &'a Vector, k: usize, limits: Limits<'l>) -> Search<'a, 'l> {
        Search {
            reader: self,
            query: query.point(),
            limits,
            radius: None,
            reach: if k == 0 {
                Candidate::NEAREST
            } else {
                Candidate::FARTHEST
            },
            found: Least::new(k),
        }
    }
}

impl Search<'_, '_> {
    fn run(mut self, ef: usize) -> Found {
        let graph = self.reader.graph;
        let (len, slots) = (graph.len(), graph.store.slots() as usize);
        let small = SMALL.max(ef.saturating_mul(SCAN_FACTOR));
        let is_complete = match len <= small {
            true if slots / 8 <= small => self.scan(|_| true),
            // The slots are mostly vacant, and a walk without a bound gets to all nodes sooner.
            true => self.walk(usize::MAX),
            false => self.walk(ef),
        };
        let neighbours = self.found.sorted();
        Found {
            neighbours,
            is_complete,
        }
    }

    fn should_stop(&mut self) -> bool {
        self.limits.stop.as_mut().is_some_and(|stop| stop())
    }

    fn accepts(&mut self, node: Node) -> bool {
        self.limits
            .accept
            .as_mut()
            .is_none_or(|accept| accept(node))
    }

    #[inline]
    fn wants(&self, neighbour: Neighbour) -> bool {
        self.radius
            .is_none_or(|radius| neighbour.distance <= radius)
            && self.found.bound().is_none_or(|worst| neighbour < worst)
    }

    fn measure(&self, node: Node) -> Option<Neighbour> {
        let distance = self
            .reader
            .space
            .between(self.query, self.reader.point(node)?);
        Some(Neighbour { node, distance })
    }

    #[inline]
    fn offer(&mut self, candidate: Candidate) {
        let (node, distance) = (candidate.node(), candidate.distance().into());
        let neighbour = match self.reader.space.is_double() {
            true => self.measure(node),
            false => Some(Neighbour { node, distance }),
        };
        if let Some(neighbour) = neighbour.filter(|neighbour| self.wants(*neighbour))
            && self.accepts(node)
        {
            self.found.push(neighbour);
            if let Some(worst) = self.found.bound() {
                self.reach = Candidate::new(worst.distance as f32, worst.node);
            }
        }
    }

    fn walk(&mut self, ef: usize) -> bool {
        let Some((start, _)) = self.reader.descend(self.query, 0) else {
            return true;
        };
        let (mut walk, len) = (
            Walk::new(self.reader, self.query, 0, start, ef),
            self.reader.graph.len(),
        );
        while let Some(nearest) = walk.next(self.reach) {
            self.offer(nearest);
            if self.should_stop() {
                return false;
            }
            walk.expand(nearest.node(), self.reach);
            if self.reach == Candidate::FARTHEST && walk.visited.count > len / 2 && ef < len {
                break;
            }
        }
        // Either few nodes are accepted and a scan is quicker, or the walk has found no way on.
        let is_short = self.reach == Candidate::FARTHEST || walk.beam.bound().is_none();
        if !is_short {
            return true;
        }
        for (at, Reverse(candidate)) in walk.frontier.drain().enumerate() {
            if at.is_multiple_of(SCAN_STEP) && self.should_stop() {
                return false;
            }
            self.offer(candidate);
        }
        walk.visited.count + 1 >= len || self.scan(|node| walk.visited.insert(node))
    }

    fn scan(&mut self, mut is_new: impl FnMut(Node) -> bool) -> bool {
        let reader = self.reader;
        for node in 0..reader.graph.store.slots() {
            if (node as usize).is_multiple_of(SCAN_STEP) && self.should_stop() {
                return false;
            }
            reader.pinned.prefetch(node.saturating_add(8), 0);
            if reader.pinned.get(node).is_some()
                && is_new(node)
                && self.accepts(node)
                && let Some(neighbour) = self
                    .measure(node)
                    .filter(|neighbour| self.wants(*neighbour))
            {
                self.found.push(neighbour);
            }
        }
        true
    }
}
