//! The lines that monitors get. The notifier puts them in order.

use std::io::Write;

/// When and where a command ran.
pub(crate) struct Source<'a> {
    pub(crate) micros: i64,
    pub(crate) database: u16,
    /// The client's address, or `lua`.
    pub(crate) peer: &'a str,
}

pub(crate) fn write_line<'a>(
    out: &mut Vec<u8>,
    source: Source,
    words: impl Iterator<Item = &'a [u8]>,
) {
    let (seconds, fraction) = (source.micros / 1_000_000, source.micros % 1_000_000);
    // The path of a Unix socket could hold a line break.
    let (database, peer) = (source.database, source.peer.replace(['\r', '\n'], " "));
    write!(out, "+{seconds}.{fraction:06} [{database} {peer}]").expect("a vector takes any bytes");
    for word in words {
        out.extend_from_slice(b" \"");
        for byte in word {
            match byte {
                b'\x07' => out.extend_from_slice(b"\\a"),
                b'\x08' => out.extend_from_slice(b"\\b"),
                b'\'' => out.push(b'\''),
                _ => out.extend(byte.escape_ascii()),
            }
        }
        out.push(b'"');
    }
    out.extend_from_slice(b"\r\n");
}
