//! Definitions as the fields of RediSearch's auxiliary record in a snapshot.

mod read;
mod write;

pub use read::{Loaded, load};
pub use write::save;

/// The version of the module type `ft_index0` that is written.
pub const RDB_VERSION: u32 = 26;

/// The versions in which parts of the layout first appear.
mod since {
    pub(super) const DEFINITIONS: u32 = 17;
    pub(super) const PATHS: u32 = 18;
    pub(super) const VECTOR_SIZE: u32 = 20;
    pub(super) const MULTI_VECTORS: u32 = 21;
    pub(super) const TIERED: u32 = 22;
    pub(super) const SPHERES: u32 = 23;
    pub(super) const INDEX_ALL: u32 = 24;
    pub(super) const EPSILON: u32 = 25;
}

mod index {
    pub(super) const OFFSETS: u64 = 0x1;
    pub(super) const FIELD_MASKS: u64 = 0x2;
    pub(super) const STOP_WORDS: u64 = 0x8;
    pub(super) const FREQUENCIES: u64 = 0x10;
    pub(super) const HIGHLIGHTING: u64 = 0x40;
    pub(super) const WIDE: u64 = 0x80;
    pub(super) const SYNONYMS: u64 = 0x100;
    pub(super) const TEMPORARY: u64 = 0x200;
    pub(super) const PHONETIC: u64 = 0x400;
    pub(super) const SKIP_INITIAL_SCAN: u64 = 0x1000;
    pub(super) const RENAMED_FIELD: u64 = 0x4000;
    pub(super) const VECTORS: u64 = 0x8000;
    pub(super) const SUFFIX_TRIE: u64 = 0x1_0000;
    pub(super) const UNDEFINED_ORDER: u64 = 0x2_0000;
    pub(super) const SHAPES: u64 = 0x4_0000;
    pub(super) const SKIPS_EMPTY: u64 = 0x8_0000;
}

mod field {
    pub(super) const TEXT: u64 = 1;
    pub(super) const NUMERIC: u64 = 2;
    pub(super) const GEO: u64 = 4;
    pub(super) const TAG: u64 = 8;
    pub(super) const VECTOR: u64 = 16;
    pub(super) const GEOSHAPE: u64 = 32;

    pub(super) const SORTABLE: u64 = 0x1;
    pub(super) const NOSTEM: u64 = 0x2;
    pub(super) const NOINDEX: u64 = 0x4;
    pub(super) const PHONETIC: u64 = 0x8;
    pub(super) const UNF: u64 = 0x20;
    pub(super) const SUFFIX_TRIE: u64 = 0x40;
    pub(super) const UNDEFINED_ORDER: u64 = 0x80;
    pub(super) const INDEX_EMPTY: u64 = 0x100;
    pub(super) const INDEX_MISSING: u64 = 0x200;

    /// Every TAG field has these flags. The lowest bit is CASESENSITIVE.
    pub(super) const TAG_FLAGS: u64 = 0x6;
}

mod algorithm {
    pub(super) const FLAT: u64 = 0;
    pub(super) const HNSW: u64 = 1;
    pub(super) const TIERED: u64 = 2;
    pub(super) const SVS: u64 = 3;
}

/// One value that a module saves.
#[derive(Clone, Debug, PartialEq)]
pub enum RdbField {
    Unsigned(u64),
    Signed(i64),
    Double(f64),
    Float(f32),
    String(Vec<u8>),
}
