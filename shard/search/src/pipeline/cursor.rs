//! The arguments and errors of FT.CURSOR.

use tessera_protocol::parse_integer;

use crate::{Error, Result};

/// What FT.CURSOR READ or DEL asks of a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CursorCommand {
    /// A `count` replaces the cursor's own for later reads too.
    Read {
        id: u64,
        count: Option<usize>,
    },
    Delete {
        id: u64,
    },
}

impl CursorCommand {
    /// Reads what follows `FT.CURSOR READ index`. A lone word after the id is ignored.
    pub fn read(arguments: &[&[u8]]) -> Result<Self> {
        let id = id(arguments)?;
        let count = match *arguments {
            [_, option, _, ..] if !option.eq_ignore_ascii_case(b"COUNT") => {
                return Err(Error::of(&[b"Unknown argument `", option, b"`"]));
            }
            [_, _, count, ..] => parse_integer(count)
                .ok_or_else(|| Error::of(&[b"Bad value for COUNT: `", count, b"`"]))?,
            _ => 0,
        };
        // A negative count reads all that is left.
        let count = (count != 0).then(|| usize::try_from(count).unwrap_or(usize::MAX));
        Ok(Self::Read { id, count })
    }

    /// Reads what follows `FT.CURSOR DEL index`.
    pub fn delete(arguments: &[&[u8]]) -> Result<Self> {
        Ok(Self::Delete { id: id(arguments)? })
    }

    /// The error if there is no such cursor.
    pub fn not_found(self) -> Error {
        match self {
            Self::Read { id, .. } => format!("Cursor not found, id: {}", id as i64).into(),
            Self::Delete { .. } => "Cursor does not exist".into(),
        }
    }
}

fn id(arguments: &[&[u8]]) -> Result<u64> {
    let id = arguments.first().and_then(|id| parse_integer(id));
    Ok(id.ok_or("Bad cursor ID")? as u64)
}

/// The error for WITHCURSOR on an index that has all the cursors that it may.
pub fn too_many_cursors(limit: usize) -> Error {
    format!("SEARCH_LIMIT_OVER INDEX_CURSOR_LIMIT of {limit} has been reached for an index").into()
}
