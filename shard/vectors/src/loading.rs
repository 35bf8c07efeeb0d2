//! Graphs whose links are given: from a file, or from another graph.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use crate::linking::Editor;
use crate::{Graph, MAX_LEVEL, Node, Reader, Vector};

/// A node's links in each of its layers, from layer 0.
pub type Links = Vec<Vec<Node>>;

/// A link is repeated, goes only one way, or does not lead to another node of its layer.
#[derive(Debug, PartialEq, Eq)]
pub struct MalformedLinks;

impl Graph {
    /// Adds a node for [`Self::connect`] to link, unless the vector or the level cannot be.
    pub fn push_unlinked(&mut self, vector: &Vector, level: usize) -> Option<Node> {
        let is_valid = vector.bytes.len() == self.space.vector_len() && level <= MAX_LEVEL;
        is_valid.then(|| self.append(vector.point(), level, [0; 2]))?
    }

    /// Gives every node its links, in a graph that has only been pushed to. A node with too many
    /// loses those to the neighbours that have the most.
    pub fn connect(&mut self, mut nodes: Vec<Links>) -> Result<(), MalformedLinks> {
        nodes
            .iter_mut()
            .flatten()
            .for_each(|links| links.sort_unstable());
        let reader = self.read();
        let is_sound = |(node, layers): (Node, &Links)| {
            reader.level(node).map(|level| level + 1) == Some(layers.len())
                && layers.iter().enumerate().all(|(layer, links)| {
                    let leads_back = |other: &Node| {
                        let theirs = nodes
                            .get(*other as usize)
                            .and_then(|layers| layers.get(layer));
                        *other != node
                            && theirs.is_some_and(|links| links.binary_search(&node).is_ok())
                    };
                    links.is_sorted_by(|a, b| a < b) && links.iter().all(leads_back)
                })
        };
        if nodes.len() != self.len() || !(0..).zip(&nodes).all(is_sound) {
            return Err(MalformedLinks);
        }

        let mut unobserved = |_: &Reader, _| {};
        let mut editor = Editor::new(&reader, &mut unobserved);
        let mut dropped = std::collections::HashSet::new();
        for (node, layers) in (0..).zip(&nodes) {
            for (layer, links) in layers.iter().enumerate() {
                if let Some(surplus @ 1..) = links.len().checked_sub(reader.capacity(layer)) {
                    let mut links = links.clone();
                    links.sort_by_key(|other| Reverse(nodes[*other as usize][layer].len()));
                    let ends = |other: &Node| (layer, node.min(*other), node.max(*other));
                    dropped.extend(links[..surplus].iter().map(ends));
                }
            }
        }
        for (node, layers) in (0..).zip(nodes) {
            for (layer, links) in layers.into_iter().enumerate() {
                let is_kept =
                    |other: &Node| !dropped.contains(&(layer, node.min(*other), node.max(*other)));
                (links.into_iter().filter(is_kept))
                    .for_each(|other| editor.push(node, layer, other));
            }
        }
        Ok(())
    }

    /// A copy with the same numbers and links. The graph must never have used [`Self::remove`].
    pub fn duplicate(&self) -> Self {
        let (mut copy, reader) = (Self::with(self.space, self.store.empty_like()), self.read());
        for node in 0..self.store.slots() {
            let slot = reader.pinned.get(node).expect("the numbers have no gaps");
            let labels = slot.labels().each_ref().map(|label| label.load(Relaxed));
            copy.append(slot.point(), slot.layers - 1, labels);
            let (copied, mut unobserved) = (copy.read(), |_: &Reader, _| {});
            let mut editor = Editor::new(&copied, &mut unobserved);
            for layer in 0..slot.layers {
                (reader.links(node, layer)).for_each(|other| editor.push(node, layer, other));
            }
        }
        copy.set_entry(self.entry());
        copy
    }
}
