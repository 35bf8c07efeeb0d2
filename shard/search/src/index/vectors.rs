//! One partition's vectors of one field.
//!
//! Those of a FLAT field are the partition's own. Those of an HNSW field are nodes of a graph that all
//! partitions share, so that a query walks one graph however many shards there are. The walk runs on
//! any shard, and learns from a node's labels whose it is, and which views see it.
//!
//! A vector that a write leaves as it was passes from the old version of its document to the new one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use smallvec::SmallVec;
use tessera_vectors::{Graph, Node, Space, Vector};

use super::extract::Texts;
use super::pages::{Numbers, Pages};
use super::{DocumentId, Epoch};

const PAGE_BYTES: usize = 256 * 1024;
/// What linking a node costs for each candidate of `EF_CONSTRUCTION`, in the units of a step.
const COST_OF_A_CANDIDATE: usize = 8;

/// ```text
/// | born: 56 | shard: 8 |    | is retired: 1 | when: 31 | document: 32 |
/// ```
///
/// A retired node goes long before 2³⁰ further views have opened, so the low bits tell when.
#[derive(Clone, Copy)]
pub(crate) struct Labels([u64; 2]);

impl Labels {
    #[inline]
    pub(crate) fn read(labels: &[AtomicU64; 2]) -> Self {
        Self([labels[0].load(Relaxed), labels[1].load(Relaxed)])
    }

    #[inline]
    pub(crate) fn shard(self) -> usize {
        self.0[0] as u8 as usize
    }

    /// The latest version that has held it.
    #[inline]
    pub(crate) fn document(self) -> DocumentId {
        self.0[1] as DocumentId
    }

    /// The same for all vectors of one document.
    #[inline]
    pub(crate) fn holder(self) -> (u64, DocumentId) {
        (self.0[0], self.document())
    }

    /// `view` is of its own shard.
    #[inline]
    pub(crate) fn is_visible(self, view: Epoch) -> bool {
        let outlives = |when: u32| (when.wrapping_sub(view as u32) << 1) as i32 > 0;
        self.0[0] >> 8 <= view && (self.0[1] >> 63 == 0 || outlives((self.0[1] >> 32) as u32))
    }
}

/// One document's vectors.
#[derive(Clone, Default)]
pub(super) struct Held {
    fingerprint: u64,
    nodes: SmallVec<[Node; 2]>,
}

#[derive(Default)]
struct Flat {
    pages: Vec<Vec<u8>>,
    scales: Pages<f32>,
    numbers: Numbers,
}

enum Store {
    Flat(Flat),
    Graph { graph: Arc<Graph>, ef: usize },
}

pub(crate) struct VectorColumn {
    space: Space,
    store: Store,
    held: Pages<Held>,
    /// Nodes that only open views need, each with the first epoch that does not see it.
    retired: VecDeque<(Epoch, Node)>,
    /// The bytes of its nodes.
    memory: usize,
    len: usize,
}

/// Who adds vectors, and when.
pub(super) struct Owner<'a> {
    pub(super) shard: usize,
    pub(super) document: DocumentId,
    pub(super) born: Epoch,
    pub(super) rng: &'a mut Rng,
}

impl Flat {
    #[inline]
    fn place(node: Node, len: usize) -> (usize, std::ops::Range<usize>) {
        let per_page = (PAGE_BYTES / len).max(1);
        let start = node as usize % per_page * len;
        (node as usize / per_page, start..start + len)
    }

    fn add(&mut self, vector: &Vector) -> Node {
        let node = self.numbers.take();
        let (page, range) = Self::place(node, vector.bytes.len());
        self.pages
            .resize_with(self.pages.len().max(page + 1), Vec::new);
        let page = &mut self.pages[page];
        if page.capacity() < range.end {
            page.reserve_exact((range.end * 2).min(PAGE_BYTES).max(range.end) - page.len());
        }
        page.resize(page.len().max(range.end), 0);
        page[range].copy_from_slice(&vector.bytes);
        self.scales[node] = vector.scale;
        node
    }

    #[inline]
    fn get(&self, node: Node, len: usize) -> Vector<'_> {
        let (page, range) = Self::place(node, len);
        Vector {
            bytes: self.pages[page][range].into(),
            scale: self.scales[node],
        }
    }
}

impl VectorColumn {
    /// A graph comes with its `EF_CONSTRUCTION`.
    pub(super) fn new(space: Space, graph: Option<(Arc<Graph>, usize)>) -> Self {
        Self {
            space,
            store: match graph {
                Some((graph, ef)) => Store::Graph { graph, ef },
                None => Store::Flat(Flat::default()),
            },
            held: Pages::default(),
            retired: VecDeque::new(),
            memory: 0,
            len: 0,
        }
    }

    #[inline]
    pub(crate) fn nodes(&self, document: DocumentId) -> &[Node] {
        self.held.get(document).map_or(&[], |held| &held.nodes)
    }

    /// Takes a version's vectors, for `insert` or `retire`. A version that views still see keeps them too.
    pub(super) fn release(&mut self, document: DocumentId, is_viewed: bool) -> Held {
        match is_viewed {
            true => self.held.get(document).cloned().unwrap_or_default(),
            false => self.held.take(document),
        }
    }

    /// Gives a document the vectors of its last version, if they have this fingerprint.
    pub(super) fn inherit(
        &mut self,
        document: DocumentId,
        old: &mut Held,
        fingerprint: u64,
    ) -> bool {
        if old.nodes.is_empty() || old.fingerprint != fingerprint {
            return false;
        }
        old.nodes
            .iter()
            .for_each(|node| self.relabel(*node, |_| document.into()));
        self.held[document] = std::mem::take(old);
        true
    }

    fn relabel(&self, node: Node, change: impl FnOnce(u64) -> u64) {
        if let Store::Graph { graph, .. } = &self.store
            && let Some([_, label]) = graph.read().labels(node)
        {
            label.store(change(label.load(Relaxed)), Relaxed);
        }
    }

    /// Tells what that cost.
    pub(super) fn insert(&mut self, raw: &Texts, fingerprint: u64, owner: Owner) -> usize {
        let (mut nodes, mut cost) = (SmallVec::new(), 0);
        for vector in raw.iter().filter_map(|raw| self.space.vector(raw)) {
            let node = match &mut self.store {
                Store::Flat(flat) => Some(flat.add(&vector)),
                Store::Graph { graph, ef } => {
                    cost += (*ef).min(graph.len()) * COST_OF_A_CANDIDATE;
                    let labels = [owner.born << 8 | owner.shard as u64, owner.document.into()];
                    graph.insert(&vector, labels, *ef, owner.rng.u64(..))
                }
            };
            cost += vector.bytes.len() / 256;
            nodes.extend(node);
        }
        self.memory += nodes
            .iter()
            .map(|node| self.node_memory(*node))
            .sum::<usize>();
        self.len += nodes.len();
        if !nodes.is_empty() {
            self.held[owner.document] = Held { fingerprint, nodes };
        }
        cost
    }

    fn node_memory(&self, node: Node) -> usize {
        match &self.store {
            Store::Flat(_) => self.space.vector_len() + size_of::<f32>(),
            Store::Graph { graph, .. } => graph.read().node_memory(node).unwrap_or(0),
        }
    }

    /// The views from `epoch` on do not see them. `purge` removes them.
    pub(super) fn retire(&mut self, held: Held, epoch: Epoch) {
        for node in held.nodes {
            self.relabel(node, |label| label | 1 << 63 | epoch << 32);
            self.retired.push_back((epoch, node));
            self.len -= 1;
        }
    }

    /// Removes the nodes that no view from `oldest` on sees.
    pub(super) fn purge(&mut self, oldest: Epoch) {
        while let Some(&(_, node)) = self.retired.front().filter(|it| it.0 <= oldest) {
            self.retired.pop_front();
            self.memory -= self.node_memory(node);
            match &mut self.store {
                Store::Flat(flat) => flat.numbers.give_back(node),
                Store::Graph { graph, .. } => _ = graph.remove(node),
            }
        }
    }

    /// Gives each of the documents that has vectors, with the least of their distances, until `visit`
    /// fails.
    pub(crate) fn measure<E>(
        &self,
        query: &Vector,
        documents: &[DocumentId],
        mut visit: impl FnMut(DocumentId, f64) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut each = |distance: &dyn Fn(Node) -> Option<f64>| {
            documents.iter().try_for_each(|document| {
                let distances = self
                    .nodes(*document)
                    .iter()
                    .filter_map(|node| distance(*node));
                (distances.reduce(f64::min)).map_or(Ok(()), |least| visit(*document, least))
            })
        };
        match &self.store {
            Store::Flat(flat) => each(&|node| {
                Some((self.space).distance(query, &flat.get(node, self.space.vector_len())))
            }),
            Store::Graph { graph, .. } => {
                let reader = graph.read();
                each(&|node| reader.distance(query, node))
            }
        }
    }

    /// How many vectors its documents have.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn memory(&self) -> usize {
        self.memory + self.held.memory()
    }
}
