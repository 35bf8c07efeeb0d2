//! MONITOR: who is watching, and the lines that they get. The herald puts the lines in order.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tessera_shard::{ClientId, Flags};

use crate::commands::{Action, Entry};
use crate::order::{News, Notice};
use crate::server::Server;

#[derive(Default)]
struct Audience {
    exists: CachePadded<AtomicBool>,
    clients: Mutex<Vec<ClientId>>,
}

#[derive(Default)]
pub(crate) struct Monitors(Arc<Audience>);

/// A client is a monitor for as long as its session holds this.
pub(crate) struct Monitoring {
    client: ClientId,
    audience: Arc<Audience>,
}

impl Drop for Monitoring {
    fn drop(&mut self) {
        let mut clients = self.audience.clients.lock();
        clients.retain(|client| *client != self.client);
        self.audience.exists.store(!clients.is_empty(), SeqCst);
    }
}

impl Monitors {
    #[inline]
    pub(crate) fn exist(&self) -> bool {
        self.0.exists.load(SeqCst)
    }

    pub(crate) fn add(&self, client: ClientId) -> Monitoring {
        let mut clients = self.0.clients.lock();
        clients.push(client);
        self.0.exists.store(true, SeqCst);
        let audience = self.0.clone();
        Monitoring { client, audience }
    }

    pub(crate) fn feed(&self, server: &Server, lines: Vec<u8>) {
        let lines = Arc::new(lines);
        for &client in self.0.clients.lock().iter() {
            server.tell(client, News::Notice(client, Notice::Feed(lines.clone())));
        }
    }
}

impl Entry {
    /// Whether a monitor is refused it.
    pub(crate) fn uses_keyspace(&self) -> bool {
        self.may_write() || self.command.flags.contains(Flags::READONLY)
    }

    /// Whether monitors see it. A script's flag says only that it is shown before its calls.
    pub(crate) fn is_monitored(&self) -> bool {
        matches!(self.command.handler, Action::Script(_))
            || !(self.command.flags).intersects(Flags::ADMIN | Flags::SKIP_MONITOR)
    }
}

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
