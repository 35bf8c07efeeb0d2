//! How `cutover` talks to `follow`, on a Unix socket in their directory.
//!
//! The request is a line with the timeout in milliseconds. The reply is the exit status as one digit,
//! and then the text to print.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::{Outcome, say};

const SOCKET: &str = "tessera-move.sock";

pub(super) struct Listener(UnixListener);

pub(super) struct Request {
    pub(super) timeout: Duration,
    stream: UnixStream,
}

impl Listener {
    pub(super) fn bind() -> Result<Self> {
        match UnixStream::connect(SOCKET) {
            Ok(_) => bail!("another `tessera-move follow` runs in this directory"),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                let is_socket = fs::symlink_metadata(SOCKET)?.file_type().is_socket();
                ensure!(is_socket, "{SOCKET} is in the way");
                fs::remove_file(SOCKET)?;
            }
            Err(_) => {}
        }
        let listener = UnixListener::bind(SOCKET)
            .with_context(|| format!("{SOCKET} cannot be made; choose another --dir"))?;
        fs::set_permissions(SOCKET, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    pub(super) fn request(&self) -> Option<Request> {
        let ((stream, _), mut line) = (self.0.accept().ok()?, String::new());
        stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
        BufReader::new((&stream).take(16))
            .read_line(&mut line)
            .ok()?;
        let timeout = Duration::from_millis(line.trim().parse::<u32>().ok()?.into());
        Some(Request { timeout, stream })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        _ = fs::remove_file(SOCKET);
    }
}

impl Request {
    /// The log has the same text, in case the one who asked has gone.
    pub(super) fn answer(mut self, outcome: Outcome, text: &str) {
        text.lines().for_each(super::log);
        _ = write!(self.stream, "{}{text}", outcome as u8);
    }
}

pub(crate) fn request_cutover(timeout: Duration) -> Result<Outcome> {
    let mut stream = UnixStream::connect(SOCKET).context(
        "no `tessera-move follow` can be reached in this directory; give both the same --dir",
    )?;
    writeln!(stream, "{}", timeout.as_millis())?;
    let mut reply = String::new();
    _ = stream.read_to_string(&mut reply);
    let (digit, text) = reply.split_at_checked(1).context(
        "`tessera-move follow` has ended without an answer. Unless its log tells that it has cut over, \
        run `tessera-move reopen`",
    )?;
    say(text);
    Ok(match digit {
        "0" => Outcome::Done,
        "1" => Outcome::Refused,
        _ => Outcome::Failed,
    })
}
