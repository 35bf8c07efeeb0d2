//! Keyspace events: the names that changes are announced under.

use crate::{Context, Settings, Shard};

/// Each field's own channel repeats the key. An event gets none if that would take more bytes.
const MAX_ITEM_CHANNEL_BYTES: usize = 256 << 20;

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

    pub(crate) const fn new(class: EventClass, name: &'static str) -> Self {
        Self { class, name }
    }

    pub(crate) const fn generic(name: &'static str) -> Self {
        Self::new(EventClass::GENERIC, name)
    }
}

/// Room for more is given back after a burst, since it counts against `maxmemory`.
const MAX_KEPT_NOTIFICATIONS: usize = 1024;

/// A message that announces an event.
pub struct Notification {
    pub channel: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Context {
    #[inline]
    pub(crate) fn end_subkeys(&mut self) {
        if !self.subkeys.is_empty() {
            self.subkeys = Vec::new();
        }
    }
}

impl Shard {
    /// Whether `notify-keyspace-events` asks for events of this kind.
    #[inline]
    pub(crate) fn announces(&self, event: Event) -> bool {
        self.settings.notify_keyspace_events.intersects(event.class)
    }

    #[inline]
    pub(crate) fn announce(&self, context: &mut Context, database: u16, key: &[u8], event: Event) {
        if self.announces(event) {
            self.notify(context, database, key, event);
        }
    }

    #[cold]
    fn notify(&self, context: &mut Context, database: u16, key: &[u8], event: Event) {
        let (forms, name) = (self.settings.notify_keyspace_events, event.name.as_bytes());
        if context.notifications.is_empty() {
            context.notifications.shrink_to(MAX_KEPT_NOTIFICATIONS);
        }
        let mut send = |form, label: &str, subject: &[&[u8]], payload: &[&[u8]]| {
            if forms.contains(form) {
                let mut channel = format!("__{label}@{database}__:").into_bytes();
                subject.iter().for_each(|piece| channel.extend(*piece));
                let payload = payload.concat();
                context
                    .notifications
                    .push(Notification { channel, payload });
            }
        };
        send(EventClass::KEYSPACE, "keyspace", &[key], &[name]);
        send(EventClass::KEYEVENT, "keyevent", &[name], &[key]);
        let fields = &context.subkeys;
        if event.class != EventClass::HASH || fields.is_empty() {
            return;
        }
        let list: Vec<_> = fields.iter().map(|field| with_length(field)).collect();
        let list = &list.join(&b',');
        send(
            EventClass::SUBKEYSPACE,
            "subkeyspace",
            &[key],
            &[name, b"|", list],
        );
        send(
            EventClass::SUBKEYEVENT,
            "subkeyevent",
            &[name],
            &[&with_length(key), b"|", list],
        );
        if !key.contains(&b'\n') && key.len().saturating_mul(fields.len()) <= MAX_ITEM_CHANNEL_BYTES
        {
            for field in fields {
                send(
                    EventClass::SUBKEYSPACE_ITEM,
                    "subkeyspaceitem",
                    &[key, b"\n", field],
                    &[name],
                );
            }
        }
        send(
            EventClass::SUBKEYSPACE_EVENT,
            "subkeyspaceevent",
            &[name, b"|", key],
            &[list],
        );
    }
}

/// A name in the form `3:abc`, which lets it hold any byte.
fn with_length(name: &[u8]) -> Vec<u8> {
    [format!("{}:", name.len()).as_bytes(), name].concat()
}
