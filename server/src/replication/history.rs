//! The stream of commands that the data results from, and the ids that it goes by.
//!
//! Two servers with the same id and offset have the same data. So an id names only bytes that one
//! server made, and whoever goes on from there by itself takes a new one.

use tessera_protocol::{IntegerText, encode_request};
use tessera_shard::Dialect;

use super::backlog::Backlog;
use crate::order::Addition;
use crate::persistence::position::{Position, id_after, random_id};

pub(crate) struct History {
    pub(crate) id: String,
    /// The id before this one, and the offset up to which that holds.
    pub(crate) previous: Option<(String, u64)>,
    pub(crate) backlog: Backlog,
    /// Changes are being recorded.
    pub(crate) is_active: bool,
    /// The data is not known to be what any stream gives.
    pub(super) is_blank: bool,
    /// Another server may know the id.
    pub(super) is_shared: bool,
    /// On a replica, the number of the link that may extend it.
    pub(super) link: Option<u64>,
    /// Where the last effects end. Only pings and the like follow.
    pub(super) written: u64,
    /// Where the last command ends that a Valkey replica was found to lack.
    pub(super) valkey_start: u64,
    /// The id is of no lineage: a cluster node has taken it at its start, and has yet to serve.
    is_provisional: bool,
    /// A replica that is behind the offset at which its id began ranks by this id until it is there.
    predecessor: Option<(String, u64)>,
    /// The id and offset of the snapshot that is being loaded in the place of data already freed.
    pub(super) incoming: Option<(String, u64)>,
    /// What every new id begins with.
    prefix: String,
    database: u16,
    must_select: bool,
}

impl Default for History {
    fn default() -> Self {
        Self {
            id: random_id(),
            previous: None,
            backlog: Backlog::default(),
            is_active: false,
            is_blank: true,
            is_shared: false,
            link: None,
            written: 0,
            valkey_start: 0,
            is_provisional: false,
            predecessor: None,
            incoming: None,
            prefix: String::new(),
            database: 0,
            must_select: true,
        }
    }
}

impl History {
    pub(crate) fn offset(&self) -> u64 {
        self.backlog.end()
    }

    pub(crate) fn position(&self) -> Option<Position> {
        (!self.is_blank).then(|| Position {
            id: self.id.clone(),
            offset: self.offset(),
            database: self.database,
        })
    }

    /// The id and offset by which an election ranks the data. A new id counts once it names a write
    /// or another server knows it. What expires under a provisional one does not count.
    pub(super) fn rank(&self) -> Option<(&str, u64)> {
        let offset = self.offset();
        if let Some((id, _)) = self.predecessor.as_ref().filter(|(_, end)| offset < *end) {
            return Some((id, offset));
        }
        match &self.previous {
            _ if self.is_blank => None,
            Some((id, end)) if self.is_provisional || (!self.is_shared && *end == offset) => {
                Some((id, *end))
            }
            _ => Some((&self.id, offset)),
        }
    }

    /// As `position`, but with the rank that the data has.
    pub(crate) fn ranked_position(&self) -> Option<Position> {
        let (id, offset) = self.rank()?;
        Some(match offset == self.offset() {
            true => Position {
                id: id.into(),
                offset,
                database: self.database,
            },
            false => Position::ranking_as((id, offset)),
        })
    }

    pub(super) fn add(&mut self, addition: Addition) {
        match addition {
            _ if self.is_blank => {}
            Addition::Own(commands, [first, last]) => {
                if std::mem::take(&mut self.must_select) || self.database != first {
                    self.say(&["SELECT", IntegerText::new().format(first)]);
                }
                self.backlog.push(commands);
                (self.database, self.written) = (last, self.offset());
            }
            Addition::Applied(commands, database) => {
                self.backlog.push(commands);
                (self.database, self.written) = (database, self.offset());
            }
            Addition::Divergence => self.forget(),
        }
    }

    /// Adds a command that changes no data, unless the stream is another server's.
    pub(super) fn say(&mut self, words: &[&str]) {
        if self.link.is_none() && !self.is_blank {
            let mut command = Vec::new();
            encode_request(&mut command, words);
            self.backlog.push(&command);
        }
    }

    /// Makes this a place that a replica can start from, if it can be one.
    pub(super) fn cut(&mut self) -> Option<Position> {
        if self.is_blank && self.link.is_none() {
            (self.is_blank, self.previous) = (false, None);
        }
        self.is_provisional = false;
        (self.is_active, self.is_shared, self.must_select) = (true, true, true);
        self.position()
    }

    /// The data has changed in a way that the stream does not show.
    pub(super) fn forget(&mut self) {
        *self = Self {
            id: id_after(&self.prefix),
            prefix: std::mem::take(&mut self.prefix),
            backlog: Backlog::at(self.offset()),
            is_active: self.is_active,
            link: self.link,
            written: self.offset(),
            ..Self::default()
        };
    }

    /// Whether the snapshot that this link has loaded becomes the history. One for which the old data
    /// was freed does so even if the link has been replaced, as when the primary has a new address.
    pub(super) fn takes_snapshot(&self, link: u64, position: &Position) -> bool {
        let is_it = |(id, offset): &(String, u64)| (id, offset) == (&position.id, &position.offset);
        self.link == Some(link) || self.incoming.as_ref().is_some_and(is_it)
    }

    /// The data is now that of this position.
    pub(super) fn adopt(&mut self, position: Position) {
        *self = Self {
            id: position.id,
            previous: None,
            backlog: Backlog::at(position.offset),
            is_active: true,
            is_blank: false,
            is_shared: true,
            link: self.link,
            written: position.offset,
            valkey_start: 0,
            is_provisional: false,
            predecessor: None,
            incoming: None,
            prefix: std::mem::take(&mut self.prefix),
            database: position.database,
            must_select: true,
        };
    }

    /// The server starts with the data of this position.
    pub(super) fn restore(&mut self, position: Position, is_in_cluster: bool) {
        self.adopt(position);
        // The stream may have gone on after the snapshot.
        if self.link.is_none() {
            self.lead();
            self.is_provisional = is_in_cluster && self.prefix.is_empty();
        }
    }

    /// Tells whether a primary has given up an id that replicas may know.
    pub(super) fn set_prefix(&mut self, prefix: String) -> bool {
        (self.prefix, self.is_provisional) = (prefix, false);
        if self.link.is_some() || self.id.starts_with(&self.prefix) {
            return false;
        }
        let was_shared = self.is_shared;
        match was_shared {
            true => self.lead(),
            false => self.id = id_after(&self.prefix),
        }
        was_shared
    }

    /// What follows goes by another id.
    fn rename(&mut self, id: String) {
        self.previous = Some((std::mem::replace(&mut self.id, id), self.offset()));
    }

    /// The primary goes by another id, which began at the offset `start` if it has told that.
    pub(super) fn take_primarys_id(&mut self, id: String, start: Option<u64>) {
        let start = start.unwrap_or(0);
        self.predecessor = Some(match self.predecessor.take() {
            Some((earlier, end)) if self.offset() < end => (earlier, end.min(start)),
            _ => (self.id.clone(), start),
        });
        self.rename(id);
    }

    pub(super) fn lead(&mut self) {
        (self.predecessor, self.incoming) = (None, None);
        self.rename(id_after(&self.prefix));
        (self.link, self.is_shared, self.must_select) = (None, false, true);
    }

    pub(super) fn follow(&mut self, link: u64) {
        if self.is_provisional
            && let Some(position) = self.ranked_position()
        {
            self.adopt(position);
        }
        // An id that nobody knows and that names no bytes would only bring a full sync.
        let offset = self.offset();
        if !self.is_shared
            && let Some((id, _)) = self.previous.take_if(|(_, end)| *end == offset)
        {
            self.id = id;
        }
        (self.link, self.is_active, self.is_shared) = (Some(link), true, true);
    }

    /// Whether a server that has come this far can go on from the backlog.
    pub(super) fn continues(&self, id: &[u8], offset: u64, dialect: Dialect) -> bool {
        let is_named = |known: &String| known.as_bytes().eq_ignore_ascii_case(id);
        let was_named = |(known, end): &(String, u64)| is_named(known) && offset <= *end;
        !self.is_blank
            && (dialect == Dialect::Redis || offset >= self.valkey_start)
            && (is_named(&self.id) || self.previous.as_ref().is_some_and(was_named))
            && (self.backlog.start()..=self.offset()).contains(&offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::persistence::position::{ID_LEN, LINEAGE_LEN};

    const SAVED: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
    const PREFIX: &str = "bbbbbbbbbbbbbbbbbbbbbbbbbbbb";

    fn restarted() -> History {
        let (mut history, id) = (History::default(), SAVED.into());
        let position = Position {
            id,
            offset: 100,
            database: 0,
        };
        history.restore(position, true);
        history
    }

    fn write(history: &mut History) {
        history.add(Addition::Own(b"*1\r\n$8\r\nFLUSHALL\r\n", [0, 0]));
    }

    #[test]
    fn a_restarted_primary_ranks_as_its_snapshot_until_it_writes() {
        let mut history = restarted();
        assert_eq!(history.rank(), Some((SAVED, 100)));
        assert!(!history.set_prefix(PREFIX.into()));
        assert_eq!(history.ranked_position().unwrap().id, SAVED);
        write(&mut history);
        let (id, offset) = history.rank().unwrap();
        assert!(id.starts_with(PREFIX) && id.len() == ID_LEN && offset > 100);
        assert!(history.continues(SAVED.as_bytes(), 100, Dialect::Redis));
    }

    #[test]
    fn expiry_before_a_node_serves_keeps_its_rank_but_not_its_id() {
        let mut history = restarted();
        write(&mut history);
        assert_eq!(history.rank(), Some((SAVED, 100)));
        let saved = history.ranked_position().unwrap();
        history.follow(1);
        for Position { id, offset, .. } in [saved, history.position().unwrap()] {
            assert!(id != SAVED && id.starts_with(&SAVED[..LINEAGE_LEN]));
            assert_eq!(offset, 100);
        }
    }

    #[test]
    fn a_replica_ranks_by_a_new_id_only_from_where_that_began() {
        let (mut history, new) = (restarted(), id_after(PREFIX));
        history.follow(1);
        history.take_primarys_id(new.clone(), Some(102));
        history.add(Addition::Applied(b"\n", 0));
        assert_eq!(history.rank(), Some((SAVED, 101)));
        history.add(Addition::Applied(b"\n", 0));
        assert_eq!(history.rank(), Some((&*new, 102)));
    }

    #[test]
    fn a_snapshot_that_replaces_freed_data_outlasts_its_link_but_not_a_promotion() {
        let (mut history, snapshot) = (History::default(), restarted().position().unwrap());
        history.follow(2);
        assert!(history.takes_snapshot(2, &snapshot) && !history.takes_snapshot(1, &snapshot));
        history.incoming = Some((snapshot.id.clone(), snapshot.offset));
        history.follow(3);
        assert!(history.takes_snapshot(2, &snapshot));
        history.lead();
        assert!(!history.takes_snapshot(2, &snapshot));
    }

    #[test]
    fn replicas_go_on_across_a_new_prefix_and_every_later_id_has_it() {
        let mut history = History::default();
        assert_eq!(history.rank(), None);
        let known = history.cut().unwrap();
        assert!(history.set_prefix(PREFIX.into()));
        assert!(!history.set_prefix(PREFIX.into()));
        assert!(
            history.id.starts_with(PREFIX)
                && history.continues(known.id.as_bytes(), 0, Dialect::Redis)
        );
        history.forget();
        assert!(history.id.starts_with(PREFIX) && history.rank().is_none());
        history.follow(1);
        history.adopt(known.clone());
        assert!(!history.set_prefix(PREFIX.into()));
        assert_eq!(history.id, known.id);
        history.lead();
        assert!(history.id.starts_with(PREFIX));
    }
}
