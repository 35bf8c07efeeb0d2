//! A vector set as a snapshot reads it: in the order of its numbers, as it was.
//!
//! A write changes the links of many nodes and little else, so links are set aside by themselves.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use tessera_vectors::{Links, Node, Reader, Vector};

use super::{Element, VectorSet};
use crate::snapshot::Charge;
use crate::types::frozen::{Freeze, Frozen};

pub(super) struct Originals {
    unread: Range<Node>,
    changed: BTreeMap<Node, Original>,
    charge: Charge,
}

struct Original {
    links: Links,
    content: Option<(Element, Vector<'static>)>,
}

impl Original {
    /// The tree's nodes are about half full.
    fn memory(&self) -> usize {
        let layer = |links: &Vec<Node>| size_of_val(links) + size_of_val(&links[..]);
        let content = |(element, vector): &(Element, Vector)| element.memory() + vector.bytes.len();
        2 * size_of::<Self>()
            + self.links.iter().map(layer).sum::<usize>()
            + self.content.as_ref().map_or(0, content)
    }
}

/// All that is saved of an element.
pub(crate) struct Saved<'a> {
    pub(crate) node: Node,
    pub(crate) element: &'a Element,
    pub(crate) vector: Cow<'a, Vector<'a>>,
    pub(crate) links: Cow<'a, Links>,
}

/// They are sorted, as a loaded set has them.
fn links_of(reader: &Reader, node: Node) -> Links {
    let layers = 0..=reader.level(node).expect("an element has a node");
    let mut links = Links::from_iter(layers.map(|layer| reader.links(node, layer).collect()));
    links.iter_mut().for_each(|links| links.sort_unstable());
    links
}

impl Originals {
    fn keep_links(&mut self, reader: &Reader, node: Node) {
        if self.unread.contains(&node) && !self.changed.contains_key(&node) {
            let (links, content) = (links_of(reader, node), None);
            let original = Original { links, content };
            self.charge.add(original.memory());
            self.changed.insert(node, original);
        }
    }
}

/// What the graph must call before it changes a node's links.
pub(super) fn link_keeper(frozen: &mut Frozen<Originals>) -> impl FnMut(&Reader, Node) {
    |reader, node| {
        _ = frozen
            .if_frozen()
            .map(|originals| originals.keep_links(reader, node))
    }
}

impl VectorSet {
    /// Call it before an element changes, moves or goes.
    pub(super) fn preserve(&mut self, node: Node) {
        let Some(originals) = self.frozen.if_frozen() else {
            return;
        };
        let reader = self.graph.read();
        originals.keep_links(&reader, node);
        if let Some(original @ Original { content: None, .. }) = originals.changed.get_mut(&node) {
            let vector = reader.vector(node).expect("an element has a node");
            originals.charge.remove(original.memory());
            original.content = Some((self.elements.get(node).clone(), vector.into_owned()));
            originals.charge.add(original.memory());
        }
    }

    pub(crate) fn saved<'a>(&'a self, reader: &'a Reader, node: Node) -> Saved<'a> {
        self.saved_with(reader, node, Cow::Owned(links_of(reader, node)))
    }

    fn saved_with<'a>(
        &'a self,
        reader: &'a Reader,
        node: Node,
        links: Cow<'a, Links>,
    ) -> Saved<'a> {
        let vector = Cow::Owned(reader.vector(node).expect("an element has a node"));
        let element = self.element(node);
        Saved {
            node,
            element,
            vector,
            links,
        }
    }

    pub(crate) fn freeze(&mut self, freeze: &Freeze) {
        self.frozen = Frozen::new(Originals {
            unread: 0..self.len() as Node,
            changed: BTreeMap::new(),
            charge: freeze.gauge.charge(0),
        });
    }

    /// The next element that it had when it was frozen: the same one until `advance_frozen`.
    pub(crate) fn frozen_element<'a>(&'a self, reader: &'a Reader) -> Option<Saved<'a>> {
        let originals = self.frozen.get();
        let node = originals.unread.clone().next()?;
        let Some(Original { links, content }) = originals.changed.get(&node) else {
            return Some(self.saved(reader, node));
        };
        let links = Cow::Borrowed(links);
        Some(match content {
            Some((element, vector)) => {
                let vector = Cow::Borrowed(vector);
                Saved {
                    node,
                    element,
                    vector,
                    links,
                }
            }
            None => self.saved_with(reader, node, links),
        })
    }

    pub(crate) fn advance_frozen(&mut self) {
        let Originals {
            unread,
            changed,
            charge,
        } = self.frozen.get_mut();
        if let Some(original) = unread.next().and_then(|node| changed.remove(&node)) {
            charge.remove(original.memory());
        }
    }

    pub(crate) fn thaw(&mut self) -> impl Send + use<> {
        self.frozen.thaw()
    }
}
