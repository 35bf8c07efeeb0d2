//! A place in a replication stream, as snapshots and append-only files record it.

use tessera_protocol::parse_integer;

use crate::host::process::fill_with_random_hex;

pub(crate) const ID_LEN: usize = 40;
/// In a cluster, so many digits of an id name its lineage, within which offsets can be compared.
pub(crate) const LINEAGE_LEN: usize = 28;
/// An offset from elsewhere is below this, so that no sum overflows.
const MAX_OFFSET: u64 = 1 << 62;

pub(crate) fn random_id() -> String {
    let mut digits = [0; ID_LEN];
    fill_with_random_hex(&mut digits).expect("the system gave random bytes at start-up");
    digits.into_iter().map(char::from).collect()
}

/// An id that nobody knows, and that begins with the prefix.
pub(crate) fn id_after(prefix: &str) -> String {
    prefix
        .chars()
        .chain(random_id().chars())
        .take(ID_LEN)
        .collect()
}

pub(crate) fn parse_id(text: &[u8]) -> Option<String> {
    (text.len() == ID_LEN && text.iter().all(u8::is_ascii_alphanumeric))
        .then(|| String::from_utf8_lossy(text).into())
}

pub(crate) fn parse_offset(text: &[u8]) -> Option<u64> {
    (u64::try_from(parse_integer(text)?).ok()).filter(|offset| *offset < MAX_OFFSET)
}

/// A place in a stream.
#[derive(Clone)]
pub(crate) struct Position {
    pub(crate) id: String,
    pub(crate) offset: u64,
    /// The one that the stream has selected there.
    pub(crate) database: u16,
}

impl Position {
    /// For data that has all up to this place and perhaps more. It ranks as the place does, but no
    /// stream goes on from it.
    pub(crate) fn ranking_as((id, offset): (&str, u64)) -> Self {
        Self {
            id: id_after(&id[..LINEAGE_LEN]),
            offset,
            database: 0,
        }
    }

    pub(crate) fn into_pair(self) -> (String, u64) {
        (self.id, self.offset)
    }

    /// For the snapshot of this place.
    pub(crate) fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("repl-stream-db", self.database.to_string()),
            ("repl-id", self.id.clone()),
            ("repl-offset", self.offset.to_string()),
        ]
    }

    pub(crate) fn of_snapshot(fields: &[(Vec<u8>, Vec<u8>)], databases: usize) -> Option<Self> {
        let field = |name: &str| Some(&*fields.iter().find(|field| field.0 == name.as_bytes())?.1);
        let database = u16::try_from(parse_integer(field("repl-stream-db")?)?).ok();
        Some(Self {
            id: parse_id(field("repl-id")?)?,
            offset: parse_offset(field("repl-offset")?)?,
            database: database.filter(|number| usize::from(*number) < databases)?,
        })
    }
}
