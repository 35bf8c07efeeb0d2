//! Where a command's keys are among its arguments: Redis's key specifications.

use tessera_protocol::parse_integer;

use super::Args;

bitflags::bitflags! {
    /// What a command does with a key. COMMAND INFO lists these in this order.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct KeyFlags: u16 {
        const RO = 1 << 0;
        const RW = 1 << 1;
        const OW = 1 << 2;
        const RM = 1 << 3;
        const ACCESS = 1 << 4;
        const UPDATE = 1 << 5;
        const INSERT = 1 << 6;
        const DELETE = 1 << 7;
        const NOT_KEY = 1 << 8;
        const INCOMPLETE = 1 << 9;
        const VARIABLE_FLAGS = 1 << 10;
    }
}

impl KeyFlags {
    pub const RO_ACCESS: Self = Self::RO.union(Self::ACCESS);
    pub const RW_UPDATE: Self = Self::RW.union(Self::UPDATE);
    pub const RW_INSERT: Self = Self::RW.union(Self::INSERT);
    pub const RW_DELETE: Self = Self::RW.union(Self::DELETE);
    pub const RW_ACCESS_UPDATE: Self = Self::RW_UPDATE.union(Self::ACCESS);
    pub const RW_ACCESS_DELETE: Self = Self::RW_DELETE.union(Self::ACCESS);
    pub const OW_UPDATE: Self = Self::OW.union(Self::UPDATE);
    pub const OW_INSERT: Self = Self::OW.union(Self::INSERT);
    pub const RM_DELETE: Self = Self::RM.union(Self::DELETE);
}

/// Where a run of keys begins. Positions count the command's name as 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Begin {
    Index(usize),
    /// After the first occurrence of `word` at or after position `from`. A negative one counts
    /// from the end, and needs a key finder.
    Keyword {
        word: &'static str,
        from: isize,
    },
    /// Only the command's own key finder knows.
    Unknown,
}

/// How far a run of keys goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Find {
    /// Up to `last` places after the beginning, or if that is negative, from the end. With a `limit`,
    /// only `1 / limit` of the remaining arguments are keys.
    Range {
        last: isize,
        step: usize,
        limit: usize,
    },
    /// The first argument is the number of keys, and they follow it.
    Counted { step: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeySpec {
    pub flags: KeyFlags,
    pub begin: Begin,
    pub find: Find,
}

impl KeySpec {
    /// One key at a fixed position.
    pub const fn at(position: usize, flags: KeyFlags) -> Self {
        Self::range(position, 0, 1, flags)
    }

    /// Every `step`-th argument from `position`; see [`Find::Range`].
    pub const fn range(position: usize, last: isize, step: usize, flags: KeyFlags) -> Self {
        let (begin, limit) = (Begin::Index(position), 0);
        let find = Find::Range { last, step, limit };
        Self { flags, begin, find }
    }

    /// The number of keys at `position`, then the keys, `step` apart.
    pub const fn counted(position: usize, step: usize, flags: KeyFlags) -> Self {
        let (begin, find) = (Begin::Index(position), Find::Counted { step });
        Self { flags, begin, find }
    }

    /// The keys' indices in `args`, which lacks the first `skipped` words of the request. `None`
    /// means that the arguments are malformed.
    #[inline]
    pub(super) fn indices(
        &self,
        args: Args,
        skipped: usize,
    ) -> Option<impl Iterator<Item = usize>> {
        let first = match self.begin {
            Begin::Index(position) => position - skipped,
            Begin::Keyword { word, from } => {
                let mut candidates = (args.enumerate().take(args.len().saturating_sub(1)))
                    .skip(from.unsigned_abs() - skipped);
                match candidates.find(|(_, arg)| arg.eq_ignore_ascii_case(word.as_bytes())) {
                    Some((index, _)) => index + 1,
                    None => return Some((0..0).step_by(1)),
                }
            }
            Begin::Unknown => return None,
        };
        let (first, end, step) = match self.find {
            Find::Range { last, step, .. } if last >= 0 => (first, first + last as usize + 1, step),
            Find::Range { last, step, limit } => {
                let available = args.len().checked_sub(first)? / limit.max(1);
                (
                    first,
                    (first + available).checked_add_signed(last + 1)?,
                    step,
                )
            }
            Find::Counted { step } => {
                let count = usize::try_from(parse_integer(args.get(first)?)?).ok()?;
                (
                    first + 1,
                    count.checked_mul(step)?.checked_add(first + 1)?,
                    step,
                )
            }
        };
        (end <= args.len()).then(|| (first..end).step_by(step))
    }
}
