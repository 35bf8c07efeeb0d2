//! One node of the order tree: a short sorted run of keys, each with a child.
//!
//! Scores, members and children lie in separate arrays, so a search reads only the scores.

use std::ops::Range;

use crate::table::{Handle, prefetch};

const HANDLE_BYTES: usize = 5;
const CACHE_LINE: usize = 64;

/// What the tree knows of a member.
#[derive(Clone, Copy)]
pub(super) struct SortKey {
    pub(super) score: f64,
    pub(super) member: Handle,
}

/// A place in the order of keys.
pub(super) struct Target<F> {
    /// Without one, every key is a tie.
    pub(super) score: Option<f64>,
    /// Whether a member that ties on the score comes before the place.
    pub(super) follows: F,
}

#[derive(Clone)]
pub(super) struct Node<C, const N: usize> {
    len: u8,
    scores: [f64; N],
    members: [[u8; HANDLE_BYTES]; N],
    children: [C; N],
}

impl<C: Default, const N: usize> Node<C, N> {
    pub(super) fn new() -> Box<Self> {
        Box::new(Self {
            len: 0,
            scores: [0.0; N],
            members: [[0; HANDLE_BYTES]; N],
            children: std::array::from_fn(|_| C::default()),
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    pub(super) fn children(&self) -> &[C] {
        &self.children[..self.len()]
    }

    #[inline]
    pub(super) fn children_mut(&mut self) -> &mut [C] {
        &mut self.children[..self.len.into()]
    }

    #[inline]
    pub(super) fn key(&self, at: usize) -> SortKey {
        let (score, member) = (self.scores[at], handle(&self.members[at]));
        SortKey { score, member }
    }

    #[inline]
    pub(super) fn set_key(&mut self, at: usize, key: SortKey) {
        self.scores[at] = key.score;
        self.members[at].copy_from_slice(&key.member.to_le_bytes()[..HANDLE_BYTES]);
    }

    /// Starts to load the whole node, so that its cache misses overlap.
    #[inline]
    pub(super) fn prefetch(&self) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        for offset in (0..size_of::<Self>()).step_by(CACHE_LINE) {
            prefetch(start.wrapping_add(offset));
        }
    }

    /// How many keys come before the target.
    #[inline]
    pub(super) fn count_before(&self, target: &Target<impl Fn(Handle) -> bool>) -> usize {
        let ties = (target.score).map_or(0..self.len(), |score| self.places_of(score));
        ties.start + self.members[ties].partition_point(|member| (target.follows)(handle(member)))
    }

    #[inline]
    fn places_of(&self, score: f64) -> Range<usize> {
        let scores = &self.scores[..self.len()];
        // Counting has no branch to mispredict and no load that waits for another.
        let start = scores.iter().filter(|other| **other < score).count();
        let ties = scores[start..].iter().take_while(|other| **other == score);
        start..start + ties.count()
    }

    /// The node must have room.
    #[inline]
    pub(super) fn insert(&mut self, at: usize, key: SortKey, child: C) {
        let len = self.len();
        self.scores.copy_within(at..len, at + 1);
        self.members.copy_within(at..len, at + 1);
        self.set_key(at, key);
        self.children[len] = child;
        self.children[at..=len].rotate_right(1);
        self.len += 1;
    }

    #[inline]
    pub(super) fn remove(&mut self, at: usize) -> C {
        let len = self.len();
        self.scores.copy_within(at + 1..len, at);
        self.members.copy_within(at + 1..len, at);
        self.children[at..len].rotate_left(1);
        self.len -= 1;
        std::mem::take(&mut self.children[len - 1])
    }

    /// Moves keys to or from the next node until this one has `len`.
    pub(super) fn share(&mut self, next: &mut Self, len: usize) {
        let lens = (self.len(), next.len(), len);
        share(&mut self.scores, &mut next.scores, lens);
        share(&mut self.members, &mut next.members, lens);
        share(&mut self.children, &mut next.children, lens);
        (self.len, next.len) = (len as u8, self.len + next.len - len as u8);
    }
}

#[inline]
fn handle(bytes: &[u8; HANDLE_BYTES]) -> Handle {
    let mut word = [0; 8];
    word[..HANDLE_BYTES].copy_from_slice(bytes);
    Handle::from_le_bytes(word)
}

fn share<T>(left: &mut [T], right: &mut [T], (left_len, right_len, wanted): (usize, usize, usize)) {
    let moved = left_len.abs_diff(wanted);
    if wanted > left_len {
        left[left_len..wanted].swap_with_slice(&mut right[..moved]);
        right[..right_len].rotate_left(moved);
    } else {
        right[..right_len + moved].rotate_right(moved);
        left[wanted..left_len].swap_with_slice(&mut right[..moved]);
    }
}
