//! The effects of the stream commands that depend on the time, a setting or the layout of blocks,
//! or that Valkey lacks.

use crate::db::Write;
use crate::effects::{BATCH, Words};
use crate::types::stream::{Acknowledged, GroupMut, Id, Stream, Trimmed, Window};
use crate::{Db, Millis, Settings};

impl Words for Id {
    fn write(&self, out: &mut Vec<u8>) {
        self.text().as_ref().write(out);
    }
}

impl Acknowledged {
    pub(super) fn record(&self, db: &mut Db, key: &[u8]) {
        for (group, ids) in &self.0 {
            for ids in ids.chunks(BATCH) {
                db.rewrite_if_changed(&[&"XACK", &key, group, &ids]);
            }
        }
    }
}

pub(super) fn record_deletion(db: &mut Db, key: &[u8], ids: &[Id]) {
    for ids in ids.chunks(BATCH) {
        db.rewrite_if_changed(&[&"XDEL", &key, &ids]);
    }
}

impl Trimmed {
    /// Whether a trim to the length that remains does the same.
    pub(super) fn is_plain(&self) -> bool {
        self.gaps.is_empty() && self.acknowledged.0.is_empty()
    }

    /// Records exact commands, which remove the same entries wherever the blocks end.
    pub(super) fn record(&self, db: &mut Db, key: &[u8]) {
        let Some(Ok(stream)) = db.peek(key).map(|entry| entry.typed::<Stream>()) else {
            return;
        };
        let log = stream.stream().log();
        let (len, last, max_deleted) = (log.len(), log.last_id(), log.max_deleted_id());
        // XDEL raises the highest deleted id and a trim does not. XSETID cannot put 0-0 back.
        if let Some(gap) = self.gaps.last().filter(|_| max_deleted == Id::ZERO) {
            let threshold: &dyn Words = match gap.next() {
                Some(next) => &("MINID", next),
                None => &("MAXLEN", "0"),
            };
            return db.rewrite_if_changed(&[&"XTRIM", &key, threshold, &"ACKED"]);
        }
        self.acknowledged.record(db, key);
        if self.count > self.gaps.len() {
            db.rewrite_if_changed(&[&"XTRIM", &key, &"MAXLEN", &(len + self.gaps.len())]);
        }
        record_deletion(db, key, &self.gaps);
        if self.gaps.last().is_some_and(|gap| *gap > max_deleted) {
            db.rewrite_if_changed(&[&"XSETID", &key, &last, &"MAXDELETEDID", &max_deleted]);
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
