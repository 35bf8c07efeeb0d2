//! Keyspace notifications: the messages that `notify-keyspace-events` asks for. They are built only
//! while a subscription could match them.

use tessera_protocol::IntegerText;

use super::{Before, Change, ChangeContext, DatabaseChange, Observer};
use crate::kinds::Kind;
use crate::subscriptions::Subscriptions;
use crate::tables::Tables;
use crate::{Event, EventClass, Settings, Topic};

/// Room for a longer channel and payload is not kept.
const MAX_KEPT_SCRATCH: usize = 4096;
/// Each field's own channel repeats the key. An event gets none if that would take more bytes.
const MAX_ITEM_CHANNEL_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(crate) struct Notifications {
    pub(crate) subscriptions: Subscriptions,
    /// Where a channel and its payload are put together.
    scratch: Vec<u8>,
}

impl Observer for Notifications {
    #[inline(always)]
    fn is_idle(&self, settings: &Settings) -> bool {
        settings.notify_keyspace_events.is_empty() || !self.subscriptions.may_hear_events()
    }

    #[inline(always)]
    fn key_changed(
        &mut self,
        scope: &mut ChangeContext,
        database: u16,
        key: &[u8],
        change: Change,
    ) {
        let forms = scope.settings.notify_keyspace_events;
        if forms.is_empty() || !self.subscriptions.may_hear_events() {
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
    fn databases_changed(&mut self, _: &mut ChangeContext, _: DatabaseChange) {}

    #[inline(always)]
    fn announced(&mut self, scope: &mut ChangeContext, database: u16, key: &[u8], event: Event) {
        let forms = scope.settings.notify_keyspace_events;
        if forms.intersects(event.class) && self.subscriptions.may_hear_events() {
            self.notify(scope, database, key, event);
        }
    }
}

#[cold]
fn holds(tables: &Tables, database: u16, key: &[u8], kind: Kind) -> bool {
    (tables.entry(database, key)).is_some_and(|entry| entry.kind() == kind)
}

impl Notifications {
    #[inline(never)]
    fn notify(&mut self, scope: &mut ChangeContext, database: u16, key: &[u8], event: Event) {
        let (forms, name) = (scope.settings.notify_keyspace_events, event.name.as_bytes());
        let (pushes, mut number) = (&mut scope.context.pushes, IntegerText::new());
        let database = number.format(database).as_bytes();
        let mut send = |form, label: &str, subject: &[&[u8]], payload: &[&[u8]]| {
            if !forms.contains(form) {
                return;
            }
            let text = &mut self.scratch;
            for piece in [b"__", label.as_bytes(), b"@", database, b"__:"]
                .iter()
                .chain(subject)
            {
                text.extend_from_slice(piece);
            }
            let channel_len = text.len();
            payload
                .iter()
                .for_each(|piece| text.extend_from_slice(piece));
            let message = text.split_at(channel_len).into();
            (self.subscriptions).publish(pushes, Topic::Channel, message);
            text.clear();
            text.shrink_to(MAX_KEPT_SCRATCH);
        };
        send(EventClass::KEYSPACE, "keyspace", &[key], &[name]);
        send(EventClass::KEYEVENT, "keyevent", &[name], &[key]);
        let fields = &scope.context.subkeys;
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
