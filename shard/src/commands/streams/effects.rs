//! The effects of the stream commands that depend on the time, a setting or the layout of blocks.

use crate::db::Write;
use crate::effects::{BATCH, Words};
use crate::types::stream::{GroupMut, Id, References, Stream, Threshold, Trimmed, Window};
use crate::{Db, Millis, Settings};

impl Words for Id {
    fn write(&self, out: &mut Vec<u8>) {
        self.text().as_ref().write(out);
    }
}

/// The options of XADD or XTRIM that remove the same entries.
impl Words for Trimmed {
    fn count(&self) -> usize {
        2 + usize::from(self.references != References::Keep)
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self.threshold {
            Threshold::MaxLen(len) => ("MAXLEN", len).write(out),
            Threshold::MinId(id) => ("MINID", id).write(out),
        }
        match self.references {
            References::Keep => {}
            References::Delete => "DELREF".write(out),
            References::Respect => "ACKED".write(out),
        }
    }
}

/// Records the window that a new stream took from the settings. The usual one goes unsaid, because
/// older servers do not know XCFGSET.
pub(super) fn record_window(db: &mut Db, key: &[u8]) {
    let window = Window::from(db.settings());
    if window != Window::from(&Settings::default()) {
        let seconds = ("IDMP-DURATION", u64::from(window.seconds));
        let size = ("IDMP-MAXSIZE", u64::from(window.size));
        db.rewrite_if_changed(&[&"XCFGSET", &key, &seconds, &size]);
    }
}

/// What a consumer's read or claim changes in its group.
pub(super) struct Visit {
    is_recording: bool,
    is_new: bool,
    start: Id,
    is_touched: bool,
    /// Each entry with its last delivery's time and count, unless it is no longer pending.
    entries: Vec<(Id, Option<(Millis, i64)>)>,
    /// Where the group has moved to, and its count of entries read or -1.
    position: Option<(Id, i64)>,
}

impl Visit {
    #[inline]
    pub(super) fn begin(group: &GroupMut, is_new: bool, is_recording: bool) -> Self {
        Self {
            is_recording,
            is_new,
            start: group.position().0,
            is_touched: false,
            entries: Vec::new(),
            position: None,
        }
    }

    /// Notes that an entry has gone to the consumer, or is no longer pending.
    #[inline]
    pub(super) fn touch(&mut self, id: Id) {
        self.is_touched = true;
        if self.is_recording {
            self.entries.push((id, None));
        }
    }

    /// Tells whether anything changed.
    #[inline]
    pub(super) fn end(&mut self, group: GroupMut) -> bool {
        for (id, state) in &mut self.entries {
            *state = (group.pending().get(*id)).map(|delivery| (delivery.time, delivery.count));
        }
        let (id, read) = group.position();
        let read = read.and_then(|read| read.try_into().ok()).unwrap_or(-1);
        self.position = (id != self.start).then_some((id, read));
        self.is_new || self.is_touched || self.position.is_some()
    }

    #[inline]
    pub(super) fn record(self, db: &mut Db, key: &[u8], group: &[u8], consumer: &[u8]) {
        if !self.is_recording {
            return;
        }
        let group = (key, group);
        if self.is_new {
            db.rewrite_if_changed(&[&"XGROUP", &"CREATECONSUMER", &group, &consumer]);
        }
        let runs = self.entries.chunk_by(|one, next| one.1 == next.1);
        for run in runs.flat_map(|run| run.chunks(BATCH)) {
            let ids: Vec<Id> = run.iter().map(|(id, _)| *id).collect();
            let Some((time, count)) = run[0].1 else {
                db.rewrite_if_changed(&[&"XACK", &group, &ids]);
                continue;
            };
            let terms = ((("TIME", time), ("RETRYCOUNT", count)), ("FORCE", "JUSTID"));
            db.rewrite_if_changed(&[&"XCLAIM", &group, &consumer, &"0", &ids, &terms]);
        }
        if let Some((id, read)) = self.position {
            db.rewrite_if_changed(&[&"XGROUP", &"SETID", &group, &id, &"ENTRIESREAD", &read]);
        }
    }
}

impl Write<'_, Stream> {
    /// Ends a consumer's visit, which notes its time even if it changes nothing else.
    pub(super) fn commit_visit(self, has_changed: bool) {
        match has_changed {
            true => self.commit_unseen(),
            false => self.commit_note(),
        }
    }
}
