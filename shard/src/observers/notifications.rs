//! Keyspace notifications: the messages that `notify-keyspace-events` asks for.

use super::{Before, Change, DatabaseChange, Observer, Scope};
use crate::kinds::Kind;
use crate::tables::Tables;
use crate::{Context, Event, EventClass};

/// Each field's own channel repeats the key. An event gets none if that would take more bytes.
const MAX_ITEM_CHANNEL_BYTES: usize = 256 << 20;

/// Room for more is given back after a burst, since it counts against `maxmemory`.
const MAX_KEPT_NOTIFICATIONS: usize = 1024;

/// A message that announces an event.
pub struct Notification {
    pub channel: Vec<u8>,
    pub payload: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Notifier;

impl Observer for Notifier {
    #[inline(always)]
    fn key_changed(&mut self, scope: &mut Scope, database: u16, key: &[u8], change: Change) {
        let forms = scope.settings.notify_keyspace_events;
        if forms.is_empty() {
            return;
        }
        match change {
            // As in Redis, what an adopted value replaces is announced after the command's own events.
            Change::Written(Before::Nothing) | Change::Adopted => {
                self.announced(scope, database, key, Event::NEW);
            }
            Change::Written(Before::OtherValue(kind)) => {
                self.announced(scope, database, key, Event::OVERWRITTEN);
                if forms.contains(EventClass::TYPE_CHANGED)
                    && !holds(scope.tables, database, key, kind)
                {
                    self.announced(scope, database, key, Event::TYPE_CHANGED);
                }
            }
            _ => {}
        }
    }

    /// Redis has no event for these.
    fn databases_changed(&mut self, _: &mut Scope, _: DatabaseChange) {}

    #[inline(always)]
    fn announced(&mut self, scope: &mut Scope, database: u16, key: &[u8], event: Event) {
        let forms = scope.settings.notify_keyspace_events;
        if forms.intersects(event.class) {
            notify(scope.context, forms, database, key, event);
        }
    }
}

#[cold]
fn holds(tables: &Tables, database: u16, key: &[u8], kind: Kind) -> bool {
    (tables.entry(database, key)).is_some_and(|entry| entry.kind() == kind)
}

#[cold]
fn notify(context: &mut Context, forms: EventClass, database: u16, key: &[u8], event: Event) {
    let name = event.name.as_bytes();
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
    if !key.contains(&b'\n') && key.len().saturating_mul(fields.len()) <= MAX_ITEM_CHANNEL_BYTES {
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

/// A name in the form `3:abc`, which lets it hold any byte.
fn with_length(name: &[u8]) -> Vec<u8> {
    [format!("{}:", name.len()).as_bytes(), name].concat()
}
