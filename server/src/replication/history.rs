//! The stream of commands that the data results from, and the ids that it goes by.
//!
//! Two servers with the same id and offset have the same data. So an id names only bytes that one
//! server made, and whoever goes on from there by itself takes a new one.

use tessera_protocol::{IntegerText, encode_request, parse_integer};

use super::backlog::Backlog;
use crate::process::fill_with_random_hex;

pub(super) const ID_LEN: usize = 40;
/// An offset from elsewhere is below this, so that no sum overflows.
const MAX_OFFSET: u64 = 1 << 62;

pub(super) fn random_id() -> String {
    let mut digits = [0; ID_LEN];
    fill_with_random_hex(&mut digits).expect("the system gave random bytes at start-up");
    digits.into_iter().map(char::from).collect()
}

pub(super) fn parse_id(text: &[u8]) -> Option<String> {
    (text.len() == ID_LEN && text.iter().all(u8::is_ascii_alphanumeric))
        .then(|| String::from_utf8_lossy(text).into())
}

pub(super) fn parse_offset(text: &[u8]) -> Option<u64> {
    (u64::try_from(parse_integer(text)?).ok()).filter(|offset| *offset < MAX_OFFSET)
}

/// A place in a stream.
#[derive(Clone)]
pub(crate) struct Position {
    pub(super) id: String,
    pub(super) offset: u64,
    /// The one that the stream has selected there.
    pub(super) database: u16,
}

impl Position {
    /// For the snapshot of this place.
    pub(crate) fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("repl-stream-db", self.database.to_string()),
            ("repl-id", self.id.clone()),
            ("repl-offset", self.offset.to_string()),
        ]
    }

    pub(super) fn of_snapshot(fields: &[(Vec<u8>, Vec<u8>)], databases: usize) -> Option<Self> {
        let field = |name: &str| Some(&*fields.iter().find(|field| field.0 == name.as_bytes())?.1);
        let database = u16::try_from(parse_integer(field("repl-stream-db")?)?).ok();
        Some(Self {
            id: parse_id(field("repl-id")?)?,
            offset: parse_offset(field("repl-offset")?)?,
            database: database.filter(|number| usize::from(*number) < databases)?,
        })
    }
}

/// What a batch means for the stream.
pub(crate) enum Addition<'a> {
    /// This server's effects, with the database that they need and the one that they leave selected.
    Own(&'a [u8], [u16; 2]),
    /// The primary's bytes, which have been applied, and the database that they leave selected.
    Applied(&'a [u8], u16),
    /// Some of the primary's commands have failed.
    Divergence,
}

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
        self.is_blank &= self.link.is_some();
        (self.is_active, self.is_shared, self.must_select) = (true, true, true);
        self.position()
    }

    /// The data has changed in a way that the stream does not show.
    pub(super) fn forget(&mut self) {
        *self = Self {
            backlog: Backlog::at(self.offset()),
            is_active: self.is_active,
            link: self.link,
            written: self.offset(),
            ..Self::default()
        };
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
            database: position.database,
            must_select: true,
        };
    }

    /// What follows goes by another id.
    pub(super) fn rename(&mut self, id: String) {
        self.previous = Some((std::mem::replace(&mut self.id, id), self.offset()));
    }

    pub(super) fn lead(&mut self) {
        self.rename(random_id());
        (self.link, self.is_shared, self.must_select) = (None, false, true);
    }

    pub(super) fn follow(&mut self, link: u64) {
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
    pub(super) fn continues(&self, id: &[u8], offset: u64) -> bool {
        let is_named = |known: &String| known.as_bytes().eq_ignore_ascii_case(id);
        let was_named = |(known, end): &(String, u64)| is_named(known) && offset <= *end;
        !self.is_blank
            && (is_named(&self.id) || self.previous.as_ref().is_some_and(was_named))
            && (self.backlog.start()..=self.offset()).contains(&offset)
    }
}
