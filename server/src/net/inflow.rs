//! Where a driver puts what a socket receives, and plain reads into that.

use std::io;

use socket2::Socket;

use crate::order::ConnectionId;

/// The most that one socket is read in a turn, unless it is in the middle of a large request.
const READ_SIZE: usize = 128 * 1024;
const DIRECT_READ_SIZE: usize = 1024 * 1024;

pub(super) trait Inflow {
    fn take(&mut self, id: ConnectionId, bytes: &[u8]);
    /// A buffer whose spare capacity is where the next bytes belong, if that saves copying many.
    fn room(&mut self, id: ConnectionId) -> Option<&mut Vec<u8>>;
    /// So many bytes have been added to the `room`.
    fn filled(&mut self, id: ConnectionId, len: usize);
}

pub(super) enum Reading {
    /// So many bytes came, and the socket has no more.
    Drained(usize),
    /// It may have more.
    Full,
    Nothing,
    Ended,
}

/// One buffer serves every read, so it stays in the CPU's cache.
#[derive(Default)]
pub(super) struct Reader(Vec<u8>);

impl Reader {
    /// As `Driver::trim_spares`.
    pub(super) fn trim(&mut self, is_quiet: bool) -> usize {
        if is_quiet {
            self.0 = Vec::new();
        }
        self.0.capacity()
    }

    /// It does not wait.
    #[inline]
    pub(super) fn read(
        &mut self,
        socket: &Socket,
        id: ConnectionId,
        inflow: &mut impl Inflow,
    ) -> Reading {
        let result = if let Some(room) = inflow.room(id) {
            append(socket, room).inspect(|&(len, _)| inflow.filled(id, len))
        } else {
            self.0.clear();
            self.0.reserve_exact(READ_SIZE);
            append(socket, &mut self.0).inspect(|_| inflow.take(id, &self.0))
        };
        match result {
            Ok((_, true)) => Reading::Full,
            Ok((len, false)) => Reading::Drained(len),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Reading::Nothing,
            Err(_) => Reading::Ended,
        }
    }
}

/// Tells how many bytes it added, which is at least one, and whether it had room for no more.
#[inline]
fn append(socket: &Socket, buffer: &mut Vec<u8>) -> io::Result<(usize, bool)> {
    let spare = buffer.spare_capacity_mut();
    let most = spare.len().min(DIRECT_READ_SIZE);
    let len = socket.recv_with_flags(&mut spare[..most], libc::MSG_DONTWAIT)?;
    if len == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // SAFETY: the kernel has written so many bytes at the start of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + len) };
    Ok((len, len == most))
}
