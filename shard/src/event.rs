//! Keyspace events: the names that changes are announced under.

use crate::{Context, Settings};

bitflags::bitflags! {
    /// The letters of `notify-keyspace-events`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct EventClass: u32 {
        const KEYSPACE = 1 << 0;
        const KEYEVENT = 1 << 1;
        const GENERIC = 1 << 2;
        const STRING = 1 << 3;
        const LIST = 1 << 4;
        const SET = 1 << 5;
        const HASH = 1 << 6;
        const SORTED_SET = 1 << 7;
        const EXPIRED = 1 << 8;
        const EVICTED = 1 << 9;
        const STREAM = 1 << 10;
        const MODULE = 1 << 11;
        const KEY_MISS = 1 << 12;
        const NEW = 1 << 13;
        const OVERWRITTEN = 1 << 14;
        const TYPE_CHANGED = 1 << 15;
        const ARRAY = 1 << 16;
        const SUBKEYSPACE = 1 << 17;
        const SUBKEYEVENT = 1 << 18;
        const SUBKEYSPACE_ITEM = 1 << 19;
        const SUBKEYSPACE_EVENT = 1 << 20;
    }
}

impl Settings {
    /// Whether the events of hashes are announced with their fields.
    #[inline]
    pub(crate) fn announces_subkeys(&self) -> bool {
        let forms = EventClass::SUBKEYSPACE
            | EventClass::SUBKEYEVENT
            | EventClass::SUBKEYSPACE_ITEM
            | EventClass::SUBKEYSPACE_EVENT;
        let classes = self.notify_keyspace_events;
        classes.intersects(forms) && classes.contains(EventClass::HASH)
    }
}

/// Something that happened to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Event {
    pub(crate) class: EventClass,
    pub(crate) name: &'static str,
}

impl Event {
    pub(crate) const DEL: Self = Self::generic("del");
    pub(crate) const EXPIRE: Self = Self::generic("expire");
    pub(crate) const PERSIST: Self = Self::generic("persist");
    pub(crate) const SET: Self = Self::new(EventClass::STRING, "set");
    pub(crate) const EXPIRED: Self = Self::new(EventClass::EXPIRED, "expired");
    pub(crate) const FIELDS_EXPIRED: Self = Self::new(EventClass::HASH, "hexpired");
    pub(crate) const EVICTED: Self = Self::new(EventClass::EVICTED, "evicted");
    pub(crate) const KEY_MISS: Self = Self::new(EventClass::KEY_MISS, "keymiss");
    pub(crate) const NEW: Self = Self::new(EventClass::NEW, "new");
    pub(crate) const OVERWRITTEN: Self = Self::new(EventClass::OVERWRITTEN, "overwritten");
    pub(crate) const TYPE_CHANGED: Self = Self::new(EventClass::TYPE_CHANGED, "type_changed");
    /// It is in no class, so nobody hears it.
    pub(crate) const UNANNOUNCED: Self = Self::new(EventClass::empty(), "");

    pub(crate) const fn new(class: EventClass, name: &'static str) -> Self {
        Self { class, name }
    }

    pub(crate) const fn generic(name: &'static str) -> Self {
        Self::new(EventClass::GENERIC, name)
    }
}

impl Context {
    #[inline]
    pub(crate) fn end_subkeys(&mut self) {
        if !self.subkeys.is_empty() {
            self.subkeys = Vec::new();
        }
    }
}
