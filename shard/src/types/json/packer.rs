//! Builds a packed value from input whose lengths are known only as each container ends.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::branch::hash_name;
use super::{Json, MAX_DEPTH, cbor};

/// A value of any size as one run of bytes, outside a document.
#[derive(Debug)]
pub(crate) struct Packed {
    pub(crate) bytes: Vec<u8>,
    /// How many containers lie inside one another.
    pub(crate) depth: usize,
}

impl Packed {
    #[inline]
    pub(crate) fn root(&self) -> Json<'_> {
        Json::Packed(&self.bytes)
    }
}

pub(super) struct Packer {
    pub(super) out: Vec<u8>,
    /// Where the members of the open objects start.
    members: SmallVec<[usize; 32]>,
    depth: usize,
    deepest: usize,
}

/// A container that has begun.
pub(super) struct Open {
    /// Where its entries start, after one byte for its head.
    pub(super) start: usize,
    first_member: usize,
}

impl Packer {
    #[inline]
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self {
            out: Vec::with_capacity(bytes),
            members: SmallVec::new(),
            depth: 0,
            deepest: 0,
        }
    }

    #[inline]
    pub(super) fn finish(self) -> Packed {
        let (bytes, depth) = (self.out, self.deepest);
        Packed { bytes, depth }
    }

    /// Begins an array or an object, unless that is too deep.
    #[inline]
    pub(super) fn open(&mut self) -> Option<Open> {
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
        self.out.push(0);
        (self.depth <= MAX_DEPTH).then(|| Open {
            start: self.out.len(),
            first_member: self.members.len(),
        })
    }

    /// Call it before each name.
    #[inline]
    pub(super) fn begin_member(&mut self) {
        self.members.push(self.out.len());
    }

    #[inline]
    pub(super) fn close_array(&mut self, open: Open, len: usize) {
        self.close(open, cbor::ARRAY, len);
    }

    /// Ends an array by dropping it, for the caller to write it in another form.
    pub(super) fn retract(&mut self, open: Open) {
        self.depth -= 1;
        self.out.truncate(open.start - 1);
    }

    #[inline]
    pub(super) fn close_object(&mut self, open: Open) {
        let starts = &self.members[open.first_member..];
        let (mut len, mut seen) = (starts.len(), [0_u64; 32]);
        let may_repeat = |start: &usize| {
            let hash = hash_name(cbor::split_string(&self.out[*start..]).0) as usize;
            let (word, bit) = (&mut seen[hash / 64 % 32], 1 << (hash % 64));
            std::mem::replace(word, *word | bit) & bit != 0
        };
        if len > 1 && starts.iter().any(may_repeat) {
            len = self.drop_repeated_names(&open);
        }
        self.members.truncate(open.first_member);
        self.close(open, cbor::MAP, len);
    }

    /// A name keeps its first place and its last value. Tells how many members are left.
    #[inline(never)]
    fn drop_repeated_names(&mut self, open: &Open) -> usize {
        let starts = &self.members[open.first_member..];
        let ends = starts[1..].iter().copied().chain([self.out.len()]);
        let members = (starts.iter().zip(ends)).map(|(start, end)| &self.out[*start..end]);
        let by_name: IndexMap<_, _, RandomState> =
            (members.map(|member| (cbor::split_string(member).0, member))).collect();
        let len = by_name.len();
        if len < starts.len() {
            let kept = Vec::from_iter(by_name.into_values()).concat();
            self.out.truncate(open.start);
            self.out.extend_from_slice(&kept);
        }
        len
    }

    #[inline]
    fn close(&mut self, open: Open, major: u8, len: usize) {
        self.depth -= 1;
        self.put_head(open.start, major, len);
    }

    /// Begins a string whose bytes the caller appends. Tells where they start.
    pub(super) fn begin_text(&mut self) -> usize {
        self.out.push(0);
        self.out.len()
    }

    pub(super) fn end_text(&mut self, start: usize) {
        self.put_head(start, cbor::TEXT, self.out.len() - start);
    }

    /// Into the one byte before `start`, and more if it needs them.
    #[inline]
    fn put_head(&mut self, start: usize, major: u8, len: usize) {
        if cbor::head_len(len) == 1 {
            self.out[start - 1] = major << 5 | len as u8;
        } else {
            let mut head = Vec::new();
            cbor::push_head(&mut head, major, len as u64);
            self.out.splice(start - 1..start, head);
        }
    }
}
