//! The order of a large sorted set: a B+tree whose branches count the members below them.
//!
//! A leaf is 512 bytes of scores and member handles. A branch has, for each child, its number of
//! members and its first key. Members' bytes are read only to break ties, through the caller's
//! [`Target`], so with distinct scores a descent misses the cache about once, at the leaf.
//!
//! A full node hands keys to a neighbour before it splits. That keeps nodes over 80% full under
//! random insertion and over 90% under ascending insertion, where plain splitting gives 69% and 50%.

mod allocations;

use std::ops::Range;

use super::Direction;
use super::node::{Node, SortKey, Target};
use crate::memory::allocated_size;
use crate::table::Handle;

/// These capacities fill the allocator's classes of 512 and 1,280 bytes.
const LEAF_KEYS: usize = 39;
const BRANCH_KEYS: usize = 34;
/// A node with fewer keys takes some from a neighbour, or joins it.
const MIN_KEYS: usize = 15;
/// Less room than this is not worth moving keys for.
const USEFUL_ROOM: usize = 4;

type Leaf = Node<(), LEAF_KEYS>;
type Branch = Node<Subtree, BRANCH_KEYS>;

#[derive(Clone, Default)]
enum Link {
    /// An empty tree, or an unused place in a branch.
    #[default]
    None,
    Leaf(Box<Leaf>),
    Branch(Box<Branch>),
}

impl Link {
    /// How many keys the node has, and how many more it has room for.
    #[inline]
    fn fill(&self) -> (usize, usize) {
        match self {
            Self::None => (0, 0),
            Self::Leaf(leaf) => (leaf.len(), LEAF_KEYS - leaf.len()),
            Self::Branch(branch) => (branch.len(), BRANCH_KEYS - branch.len()),
        }
    }

    #[inline]
    fn room(&self) -> usize {
        self.fill().1
    }

    #[inline]
    fn first(&self) -> SortKey {
        match self {
            Self::None => unreachable!("a child has keys"),
            Self::Leaf(leaf) => leaf.key(0),
            Self::Branch(branch) => branch.key(0),
        }
    }

    /// The bytes of the node itself.
    fn memory(&self) -> usize {
        allocated_size(match self {
            Self::None => 0,
            Self::Leaf(_) => size_of::<Leaf>(),
            Self::Branch(_) => size_of::<Branch>(),
        })
    }

    /// Branches are few enough to stay in the cache.
    #[inline]
    fn prefetch(&self) {
        if let Self::Leaf(leaf) = self {
            leaf.prefetch();
        }
    }
}

#[derive(Clone, Default)]
struct Subtree {
    len: usize,
    link: Link,
}

fn total(subtrees: &[Subtree]) -> usize {
    subtrees.iter().map(|subtree| subtree.len).sum()
}

impl Branch {
    /// The child that holds the last key before the target, or else the first child.
    #[inline]
    fn child_for(&self, target: &Target<impl Fn(Handle) -> bool>) -> usize {
        let at = self.count_before(target).saturating_sub(1);
        self.children()[at].link.prefetch();
        at
    }

    /// Moves keys between the children at `at` and after it, until the former has `len`.
    fn share_children(&mut self, at: usize, len: usize) {
        let [left, right, ..] = &mut self.children_mut()[at..] else {
            unreachable!("the child has a next one");
        };
        let both = left.len + right.len;
        left.len = match (&mut left.link, &mut right.link) {
            (Link::Leaf(left), Link::Leaf(right)) => {
                left.share(right, len);
                len
            }
            (Link::Branch(left), Link::Branch(right)) => {
                left.share(right, len);
                total(left.children())
            }
            _ => unreachable!("all leaves are equally deep"),
        };
        right.len = both - left.len;
        let first = right.link.first();
        self.set_key(at + 1, first);
    }

    /// The keys in the children at `at` and after it.
    fn pair_keys(&self, at: usize) -> usize {
        let pair = &self.children()[at..at + 2];
        pair.iter().map(|child| child.link.fill().0).sum()
    }

    /// Takes keys from a full child. This branch must have room for another.
    fn relieve(&mut self, at: usize, memory: &mut usize) {
        let has_room = |at: usize| {
            (self.children().get(at)).is_some_and(|child| child.link.room() >= USEFUL_ROOM)
        };
        let left = at.checked_sub(1).filter(|left| has_room(*left));
        if left.is_none() && !has_room(at + 1) {
            let link = match self.children()[at].link {
                Link::Branch(_) => Link::Branch(Node::new()),
                _ => Link::Leaf(Node::new()),
            };
            *memory += link.memory();
            self.insert(at + 1, self.key(at), Subtree { len: 0, link });
        }
        let left = left.unwrap_or(at);
        self.share_children(left, self.pair_keys(left) / 2);
    }

    /// Gives a sparse child some of a neighbour's keys, or joins the two.
    fn replenish(&mut self, at: usize, memory: &mut usize) {
        let left = at.saturating_sub(1);
        let (keys, (len, room)) = (self.pair_keys(left), self.children()[left].link.fill());
        if keys + USEFUL_ROOM > len + room {
            return self.share_children(left, keys / 2);
        }
        self.share_children(left, keys);
        *memory -= self.remove(left + 1).link.memory();
    }
}

impl Subtree {
    /// The top node must have room.
    fn insert(
        &mut self,
        key: SortKey,
        target: &Target<impl Fn(Handle) -> bool>,
        memory: &mut usize,
    ) {
        self.len += 1;
        match &mut self.link {
            Link::None => unreachable!("the node has room"),
            Link::Leaf(leaf) => leaf.insert(leaf.count_before(target), key, ()),
            Link::Branch(branch) => {
                let mut at = branch.child_for(target);
                if branch.children()[at].link.room() == 0 {
                    branch.relieve(at, memory);
                    at = branch.child_for(target);
                }
                branch.children_mut()[at].insert(key, target, memory);
                if at == 0 {
                    branch.set_key(0, branch.children()[0].link.first());
                }
            }
        }
    }

    fn remove(&mut self, target: &Target<impl Fn(Handle) -> bool>, memory: &mut usize) {
        self.len -= 1;
        match &mut self.link {
            Link::None => unreachable!("the key is in the tree"),
            Link::Leaf(leaf) => leaf.remove(leaf.count_before(target) - 1),
            Link::Branch(branch) => {
                let at = branch.child_for(target);
                let child = &mut branch.children_mut()[at];
                child.remove(target, memory);
                let (first, (keys, _)) = (child.link.first(), child.link.fill());
                branch.set_key(at, first);
                if keys < MIN_KEYS {
                    branch.replenish(at, memory);
                }
            }
        }
    }
}

/// See the module's description.
#[derive(Clone, Default)]
pub(super) struct Tree {
    root: Subtree,
    memory: usize,
}

impl Tree {
    pub(super) fn len(&self) -> usize {
        self.root.len
    }

    pub(super) fn memory(&self) -> usize {
        self.memory
    }

    /// Adds a key at the target.
    pub(super) fn insert(&mut self, key: SortKey, target: &Target<impl Fn(Handle) -> bool>) {
        if self.root.link.room() == 0 {
            let old = std::mem::take(&mut self.root);
            self.root.len = old.len;
            self.root.link = if old.len == 0 {
                Link::Leaf(Node::new())
            } else {
                let mut branch = Branch::new();
                branch.insert(0, old.link.first(), old);
                Link::Branch(branch)
            };
            self.memory += self.root.link.memory();
        }
        self.root.insert(key, target, &mut self.memory);
    }

    /// Removes the last key before the target.
    pub(super) fn remove(&mut self, target: &Target<impl Fn(Handle) -> bool>) {
        self.root.remove(target, &mut self.memory);
        if let Link::Branch(branch) = &mut self.root.link
            && branch.len() == 1
        {
            let child = branch.remove(0);
            self.memory -= std::mem::replace(&mut self.root, child).link.memory();
        }
    }

    /// Gives the last key before the target, whose handle is `old`, the handle in `key`.
    pub(super) fn rename(
        &mut self,
        target: &Target<impl Fn(Handle) -> bool>,
        old: Handle,
        key: SortKey,
    ) {
        let mut link = &mut self.root.link;
        while let Link::Branch(branch) = link {
            let at = branch.child_for(target);
            if branch.key(at).member == old {
                branch.set_key(at, key);
            }
            link = &mut branch.children_mut()[at].link;
        }
        if let Link::Leaf(leaf) = link {
            leaf.set_key(leaf.count_before(target) - 1, key);
        }
    }

    /// How many keys come before the target.
    pub(super) fn count_before(&self, target: &Target<impl Fn(Handle) -> bool>) -> usize {
        let (mut link, mut count) = (&self.root.link, 0);
        loop {
            match link {
                Link::None => return 0,
                Link::Leaf(leaf) => return count + leaf.count_before(target),
                Link::Branch(branch) => {
                    let at = branch.child_for(target);
                    count += total(&branch.children()[..at]);
                    link = &branch.children()[at].link;
                }
            }
        }
    }

    /// The keys of `ranks` that lie in one leaf, at the end where `direction` starts.
    pub(super) fn run(&self, ranks: &Range<usize>, direction: Direction) -> Run<'_> {
        let mut rank = match direction {
            Direction::Up => ranks.start,
            Direction::Down => ranks.end - 1,
        };
        let mut link = &self.root.link;
        while let Link::Branch(branch) = link {
            for child in branch.children() {
                link = &child.link;
                if rank < child.len {
                    break;
                }
                rank -= child.len;
            }
        }
        link.prefetch();
        let Link::Leaf(leaf) = link else {
            unreachable!("the ranks are in the tree");
        };
        let places = match direction {
            Direction::Up => rank..leaf.len().min(rank + ranks.len()),
            Direction::Down => (rank + 1).saturating_sub(ranks.len())..rank + 1,
        };
        Run { leaf, places }
    }
}

/// Consecutive keys of one leaf.
pub(super) struct Run<'a> {
    leaf: &'a Leaf,
    places: Range<usize>,
}

impl Run<'_> {
    pub(super) fn keys(&self) -> impl Iterator<Item = SortKey> {
        self.places.clone().map(|at| self.leaf.key(at))
    }

    #[inline]
    pub(super) fn take(&mut self, direction: Direction) -> Option<SortKey> {
        Some(self.leaf.key(direction.take(&mut self.places)?))
    }
}

#[cfg(test)]
impl Tree {
    /// Asserts the invariants, and that the running totals are right.
    pub(super) fn check(&self) {
        fn memory(subtree: &Subtree) -> usize {
            let Link::Branch(branch) = &subtree.link else {
                assert_eq!(subtree.len, subtree.link.fill().0);
                return subtree.link.memory();
            };
            assert_eq!(subtree.len, total(branch.children()));
            for (at, child) in branch.children().iter().enumerate() {
                assert_eq!(branch.key(at).member, child.link.first().member);
                assert!(child.link.fill().0 >= MIN_KEYS);
            }
            subtree.link.memory() + branch.children().iter().map(memory).sum::<usize>()
        }
        assert_eq!(self.memory, memory(&self.root));
    }
}
