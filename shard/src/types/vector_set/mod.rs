//! Vector sets: named vectors, each perhaps with attributes, in a graph that finds the most similar.
//!
//! An element's number is that of its node. The numbers have no gaps, since the last element takes
//! the place of a removed one. So memory follows the size, and a saved set loads as it was.
//!
//! A node's level comes from its name, so the same commands build the same graph on every server.

mod attributes;
pub(crate) mod filter;
mod frozen;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use tessera_vectors::{
    Graph, Links, MalformedLinks, Node, Projection, Quantisation, Space, Vector,
};
use xxhash_rust::xxh3::xxh3_64;

use self::frozen::Originals;
pub(crate) use self::frozen::Saved;
use super::frozen::Frozen;
use crate::allocated_size;
use crate::defragmentation::{Defragment, Mover};
use crate::value::Object;

/// Elements lie in pages of so many, so that growth never moves them all.
const PAGE: usize = 1024;
/// About what the tree of names takes: its first leaf, and then for each name.
const TREE_BYTES: (usize, usize) = (256, 40);

#[derive(Clone)]
pub(crate) struct Element {
    pub(crate) name: Arc<[u8]>,
    /// Never empty.
    pub(crate) attributes: Option<Arc<[u8]>>,
    /// What its vector was divided by.
    pub(crate) norm: f32,
}

impl Element {
    pub(crate) fn new(name: &[u8], attributes: &[u8], norm: f32) -> Self {
        let (name, attributes) = (name.into(), unless_empty(attributes));
        Self {
            name,
            attributes,
            norm,
        }
    }

    fn memory(&self) -> usize {
        let shared = |bytes: &Arc<[u8]>| allocated_size(2 * size_of::<usize>() + bytes.len());
        shared(&self.name) + self.attributes.as_ref().map_or(0, shared)
    }
}

fn unless_empty(bytes: &[u8]) -> Option<Arc<[u8]>> {
    (!bytes.is_empty()).then(|| bytes.into())
}

#[derive(Clone, Default)]
struct Elements {
    pages: Vec<Vec<Element>>,
    numbers: BTreeMap<Arc<[u8]>, Node>,
    /// What the elements own.
    bytes: usize,
    with_attributes: usize,
}

impl Elements {
    fn get(&self, node: Node) -> &Element {
        &self.pages[node as usize / PAGE][node as usize % PAGE]
    }

    fn count_in(&mut self, element: &Element) {
        self.bytes += element.memory();
        self.with_attributes += usize::from(element.attributes.is_some());
    }

    fn count_out(&mut self, element: &Element) {
        self.bytes -= element.memory();
        self.with_attributes -= usize::from(element.attributes.is_some());
    }

    /// Its name is new.
    fn push(&mut self, element: Element) {
        let node = self.numbers.len();
        self.count_in(&element);
        self.numbers.insert(element.name.clone(), node as Node);
        match self.pages.get_mut(node / PAGE) {
            Some(page) => page.push(element),
            None => self.pages.push(vec![element]),
        }
    }

    fn replace(&mut self, node: Node, element: Element) -> Element {
        self.count_in(&element);
        let place = &mut self.pages[node as usize / PAGE][node as usize % PAGE];
        let old = std::mem::replace(place, element);
        self.count_out(&old);
        old
    }

    fn swap_remove(&mut self, node: Node) -> Element {
        let page = self.pages.last_mut().expect("there is an element");
        let mut element = page.pop().expect("no page is empty");
        if page.len() <= page.capacity() / 4 {
            page.shrink_to(2 * page.len());
        }
        self.pages.pop_if(|page| page.is_empty());
        self.count_out(&element);
        if node as usize + 1 < self.numbers.len() {
            self.numbers.insert(element.name.clone(), node);
            element = self.replace(node, element);
        }
        self.numbers.remove(&element.name);
        element
    }

    fn memory(&self) -> usize {
        let page = |len| allocated_size(len * size_of::<Element>());
        let pages = (self.pages.split_last()).map_or(0, |(last, full)| {
            page(last.capacity()) + full.len() * page(PAGE)
        });
        let directory = allocated_size(self.pages.capacity() * size_of::<Vec<Element>>());
        self.bytes + pages + directory + TREE_BYTES.0 + TREE_BYTES.1 * self.numbers.len()
    }
}

pub(crate) struct VectorSet {
    graph: Graph,
    elements: Elements,
    pub(crate) quantisation: Quantisation,
    pub(crate) projection: Option<Projection>,
    /// How many vectors it has been given, which is at least its size.
    pub(crate) insertions: u64,
    frozen: Frozen<Originals>,
}

impl VectorSet {
    /// Gives nothing for a dimension that is out of range.
    pub(crate) fn new(
        quantisation: Quantisation,
        dimension: usize,
        m: usize,
        projection: Option<Projection>,
    ) -> Option<Self> {
        Some(Self {
            graph: Graph::new(
                Space::quantised(quantisation, dimension)?,
                m,
                allocated_size,
            ),
            elements: Elements::default(),
            quantisation,
            projection,
            insertions: 0,
            frozen: Frozen::default(),
        })
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(crate) fn len(&self) -> usize {
        self.graph.len()
    }

    pub(crate) fn dimension(&self) -> usize {
        self.graph.space().dimension()
    }

    pub(crate) fn with_attributes(&self) -> usize {
        self.elements.with_attributes
    }

    pub(crate) fn find(&self, name: &[u8]) -> Option<Node> {
        self.elements.numbers.get(name).copied()
    }

    pub(crate) fn element(&self, node: Node) -> &Element {
        self.elements.get(node)
    }

    /// In the order of their bytes.
    pub(crate) fn names_from(&self, start: Bound<&[u8]>) -> impl Iterator<Item = &[u8]> {
        let entries = (self.elements.numbers).range::<[u8], _>((start, Bound::Unbounded));
        entries.map(|(name, _)| &**name)
    }

    /// As near to an element's vector as the quantisation allows.
    pub(crate) fn numbers(&self, node: Node) -> Vec<f32> {
        let reader = self.graph.read();
        let vector = reader.vector(node).expect("an element has a node");
        (self.quantisation).decode(&vector, self.element(node).norm, self.dimension())
    }

    /// Adds an element or replaces its vector, and tells whether it is new. The numbers are of the
    /// set's dimension. Gives nothing if the set is full.
    pub(crate) fn insert(
        &mut self,
        name: &[u8],
        numbers: Vec<f32>,
        attributes: Option<&[u8]>,
        ef: usize,
    ) -> Option<bool> {
        let (vector, norm) = self.quantisation.encode(numbers);
        let old = self.find(name).map(|node| self.remove(node));
        let is_new = old.is_none();
        let mut element = Element::new(name, attributes.unwrap_or_default(), norm);
        if attributes.is_none() {
            element.attributes = old.and_then(|old| old.attributes);
        }
        let before_change = &mut frozen::link_keeper(&mut self.frozen);
        (self.graph).insert_observed(&vector, [0; 2], ef, xxh3_64(name), before_change)?;
        self.elements.push(element);
        self.insertions = self.insertions.saturating_add(1);
        Some(is_new)
    }

    pub(crate) fn remove(&mut self, node: Node) -> Element {
        self.preserve(node);
        self.preserve(self.len() as Node - 1);
        (self.graph).swap_remove(node, &mut frozen::link_keeper(&mut self.frozen));
        self.elements.swap_remove(node)
    }

    /// No bytes are no attributes.
    pub(crate) fn set_attributes(&mut self, node: Node, attributes: &[u8]) {
        self.preserve(node);
        let element = Element {
            attributes: unless_empty(attributes),
            ..self.element(node).clone()
        };
        self.elements.replace(node, element);
    }

    /// Adds a saved element for `connect` to link, unless it cannot be one of this set.
    pub(crate) fn push_unlinked(
        &mut self,
        element: Element,
        vector: &Vector,
        level: usize,
    ) -> Option<Node> {
        if self.find(&element.name).is_some() {
            return None;
        }
        let node = self.graph.push_unlinked(vector, level)?;
        self.elements.push(element);
        Some(node)
    }

    pub(crate) fn connect(&mut self, links: Vec<Links>) -> Result<(), MalformedLinks> {
        self.graph.connect(links)
    }
}

impl Object for VectorSet {
    fn memory(&self) -> usize {
        let matrix = self.projection.as_ref().map_or(0, |it| it.bytes().len());
        self.graph.memory() + self.elements.memory() + allocated_size(matrix)
    }

    fn is_empty(&self) -> bool {
        self.graph.is_empty()
    }

    fn encoding(&self) -> &'static str {
        "raw"
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(Self {
            graph: self.graph.duplicate(),
            elements: self.elements.clone(),
            projection: self.projection.clone(),
            frozen: Frozen::default(),
            ..*self
        })
    }
}

/// The graph's chunks never move, and names and attributes have several owners.
impl Defragment for VectorSet {
    fn defragment(&mut self, mover: &mut Mover) {
        let Elements { pages, numbers, .. } = &mut self.elements;
        mover.vec(pages);
        mover.small_map(numbers);
        mover.each(pages.len(), |mover, at| mover.vec(&mut pages[at]));
    }
}
