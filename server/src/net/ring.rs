//! The io_uring socket driver.
//!
//! Each socket has one multishot receive into shared buffers. A turn's sends go out in the same
//! system call that waits for the next turn's input.
//!
//! A socket that fills a buffer is polled and read instead, which takes bulk in fewer and larger
//! steps, and a large value without a copy.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use io_uring::types::{Fd, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use tessera_protocol::Output;
use tessera_shard::Millis;

use super::buffers::{self, Buffers};
use super::driver::{Driver, Event, MAX_PIECES, place};
use super::inflow::{Inflow, Reader, Reading};
use super::worker::Inlet;
use crate::order::ConnectionId;

const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 1024;
/// A send's length is 32 bits.
const MAX_SEND: usize = 1 << 30;
/// A send of this size may well not fit at once, and its rest must not wait for another event.
const LARGE_SEND: usize = 16 * 1024;
/// After so many reads in a row that a shared buffer would have held, a socket goes back to those.
const SMALL_READS: u8 = 16;

/// What a completion belongs to. It is the low bits of the user data; the rest is a connection or a time.
mod tag {
    pub(super) const BITS: u32 = 3;
    pub(super) const RECEIVE: u64 = 0;
    pub(super) const SEND: u64 = 1;
    pub(super) const WAKER: u64 = 2;
    pub(super) const TIMER: u64 = 3;
    pub(super) const CANCEL: u64 = 4;

    pub(super) fn with(tag: u64, value: u64) -> u64 {
        value << BITS | tag
    }
}

struct Socket {
    descriptor: socket2::Socket,
    wants_input: bool,
    /// A receive or a poll is in the ring.
    is_receiving: bool,
    /// That is a poll.
    is_polling: bool,
    /// While this is above zero, the socket is polled.
    small_reads_left: u8,
    /// The bytes under way, and how many of them are sent. The kernel reads them until it completes.
    sending: Option<(Output, usize)>,
    /// Where those bytes are, if they are in several places.
    message: Option<Box<Message>>,
    is_closing: bool,
    is_released: bool,
}

impl Socket {
    fn is_quiet(&self) -> bool {
        !self.is_receiving && self.sending.is_none()
    }
}

struct Message {
    header: libc::msghdr,
    pieces: Vec<libc::iovec>,
}

impl Message {
    #[inline(never)]
    fn new(output: &Output, sent: usize) -> Box<Self> {
        let pieces = output
            .after(sent)
            .take(MAX_PIECES)
            .map(|piece| libc::iovec {
                iov_base: piece.as_ptr().cast_mut().cast(),
                iov_len: piece.len(),
            });
        let mut message = Box::new(Self {
            // SAFETY: it holds only numbers and pointers, and zeros mean no address and no options.
            header: unsafe { std::mem::zeroed() },
            pieces: pieces.collect(),
        });
        message.header.msg_iov = message.pieces.as_mut_ptr();
        message.header.msg_iovlen = message.pieces.len() as _;
        message
    }
}

/// A core's ring. It lives until the process ends, so no operation outlives its memory.
pub(super) struct Ring {
    ring: IoUring,
    enter_flags: EnterFlags,
    buffers: Buffers,
    reader: Reader,
    sockets: Vec<Option<Socket>>,
    inlet: Arc<Inlet>,
    /// The time that the earliest timeout in the ring is for.
    timer: Option<Millis>,
    timer_span: Box<Timespec>,
    /// Completions that the next submission yields at once, and so are no reason to wake.
    prompt: usize,
    /// Those completions are a reason to wake after all.
    is_urgent: bool,
    /// Sockets that are closed or quiet, of which the core has not been told.
    finished: Vec<Event>,
    /// Those not reported yet. A turn inside a slow script goes on with them.
    completions: VecDeque<cqueue::Entry>,
}

impl Ring {
    /// The inlet's waker ends a wait.
    pub(super) fn new(inlet: Arc<Inlet>) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)?;
        let buffers = Buffers::register(&ring)?;
        // A wait for clients is no wait for a disk. Linux can be told so from version 6.15.
        let mut enter_flags = EnterFlags::GETEVENTS;
        enter_flags.set(EnterFlags::NO_IOWAIT, ring.params().is_feature_no_iowait());
        let mut ring = Self {
            ring,
            enter_flags,
            buffers,
            reader: Reader::default(),
            sockets: Vec::new(),
            inlet,
            timer: None,
            timer_span: Box::default(),
            prompt: 0,
            is_urgent: false,
            finished: Vec::new(),
            completions: VecDeque::new(),
        };
        ring.listen_for_waker();
        // A seccomp profile may allow a ring to be made, and not to be used.
        ring.submit(false)?;
        Ok(ring)
    }

    /// Makes sure that a wait ends by `deadline`. A timeout in the ring serves many waits, which is
    /// cheaper than giving each its own.
    pub(super) fn set_timer(&mut self, deadline: Millis, now: Millis) {
        if self.timer.is_none_or(|timer| deadline < timer) {
            self.timer = Some(deadline);
            *self.timer_span = Duration::from_millis((deadline - now).max(0) as u64).into();
            let timeout = opcode::Timeout::new(&*self.timer_span).build();
            self.push(&timeout.user_data(tag::with(tag::TIMER, deadline as u64)));
        }
    }

    /// Submits what is queued, and if `wait` is set, returns only when something new has happened.
    fn submit(&mut self, wait: bool) -> io::Result<()> {
        let prompt = std::mem::take(&mut self.prompt);
        let wait = wait
            && !(self.is_urgent && prompt > 0)
            && self.finished.is_empty()
            && prompt < COMPLETIONS as usize / 2;
        let wanted = if wait { prompt as u32 + 1 } else { 0 };
        let queued = self.ring.submission().len() as u32;
        // SAFETY: the call passes no argument structure.
        let result = unsafe {
            self.ring
                .submitter()
                .enter::<()>(queued, wanted, self.enter_flags.bits(), None)
        };
        match result {
            Err(error)
                if !matches!(
                    error.raw_os_error(),
                    Some(libc::EINTR | libc::EBUSY | libc::EAGAIN)
                ) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn has_events(&mut self) -> bool {
        !self.finished.is_empty()
            || !self.completions.is_empty()
            || !self.ring.completion().is_empty()
    }

    /// Has the kernel signal an eventfd for every event, or stop doing so.
    pub(super) fn signal_through(&mut self, eventfd: Option<RawFd>) -> io::Result<()> {
        match eventfd {
            Some(eventfd) => self.ring.submitter().register_eventfd(eventfd),
            None => self.ring.submitter().unregister_eventfd(),
        }
    }

    #[inline]
    fn entry(&mut self, id: ConnectionId) -> &mut Socket {
        self.sockets[id]
            .as_mut()
            .expect("a socket outlives its operations")
    }

    #[inline]
    fn received(
        &mut self,
        id: ConnectionId,
        result: i32,
        flags: u32,
        inflow: &mut impl Inflow,
    ) -> Event {
        if self.entry(id).is_polling {
            return self.polled(id, result, inflow);
        }
        let mut event = Event::Other;
        if let Some(buffer) = cqueue::buffer_select(flags) {
            (self.buffers).consume(buffer, result.max(0) as usize, |bytes| {
                inflow.take(id, bytes)
            });
            event = Event::Received(id);
            let socket = self.entry(id);
            if socket.is_closing {
                self.reset_at_close(id);
            } else if result as usize == buffers::SIZE && socket.small_reads_left == 0 {
                socket.small_reads_left = SMALL_READS;
                self.cancel(tag::RECEIVE, id);
            }
        }
        if cqueue::more(flags) {
            return event;
        }
        self.entry(id).is_receiving = false;
        if result <= 0 && !matches!(-result, libc::ENOBUFS | libc::ECANCELED | libc::EINTR) {
            self.entry(id).wants_input = false;
            event = Event::InputEnded(id);
        }
        self.review(id);
        event
    }

    #[inline(never)]
    fn polled(&mut self, id: ConnectionId, result: i32, inflow: &mut impl Inflow) -> Event {
        let socket = self.sockets[id].as_mut().expect("it outlives its poll");
        socket.is_receiving = false;
        let reading = if !socket.wants_input || result == -libc::ECANCELED {
            Reading::Nothing
        } else {
            self.reader.read(&socket.descriptor, id, inflow)
        };
        let event = match reading {
            Reading::Drained(len) if len < buffers::SIZE => {
                socket.small_reads_left -= 1;
                Event::Received(id)
            }
            Reading::Drained(_) | Reading::Full => {
                socket.small_reads_left = SMALL_READS;
                Event::Received(id)
            }
            Reading::Nothing => Event::Other,
            Reading::Ended => {
                socket.wants_input = false;
                Event::InputEnded(id)
            }
        };
        self.review(id);
        event
    }

    /// To close a socket with unread input resets it. Here a receive has taken that input, and a
    /// socket that is shut down announces no new room, so a peer that waits to write would wait on.
    #[cold]
    fn reset_at_close(&mut self, id: ConnectionId) {
        let _ = self.entry(id).descriptor.set_linger(Some(Duration::ZERO));
    }

    #[inline]
    fn sent(&mut self, id: ConnectionId, result: i32) -> Event {
        let socket = self.entry(id);
        let (output, sent) = socket.sending.take().expect("a send was under way");
        socket.message = None;
        let len = result.max(0) as usize;
        if socket.is_closing {
            self.review(id);
            Event::Other
        } else if result < 0 && !matches!(-result, libc::EAGAIN | libc::EINTR) {
            self.review_if_released(id);
            Event::SendFailed(id)
        } else if sent + len == output.len() {
            self.review_if_released(id);
            Event::Sent(id, len, Some(output.bytes))
        } else {
            self.start_send(id, output, sent + len, 0);
            Event::Sent(id, len, None)
        }
    }

    #[inline]
    fn start_send(&mut self, id: ConnectionId, output: Output, sent: usize, flags: i32) {
        let socket = self.entry(id);
        let (descriptor, flags) = (
            Fd(socket.descriptor.as_raw_fd()),
            libc::MSG_NOSIGNAL | flags,
        );
        let output = &socket.sending.insert((output, sent)).0;
        let send = if output.inserts.is_empty() {
            let rest = &output.bytes[sent..];
            let len = rest.len().min(MAX_SEND) as u32;
            (opcode::Send::new(descriptor, rest.as_ptr(), len).flags(flags)).build()
        } else {
            let header = &socket.message.insert(Message::new(output, sent)).header;
            (opcode::SendMsg::new(descriptor, header).flags(flags as u32)).build()
        };
        self.push(&send.user_data(tag::with(tag::SEND, id as u64)));
    }

    /// Starts a receive if one is wanted, or closes the socket once nothing refers to it.
    fn review(&mut self, id: ConnectionId) {
        let socket = self.entry(id);
        if socket.is_receiving {
        } else if socket.wants_input {
            (socket.is_receiving, socket.is_polling) = (true, socket.small_reads_left > 0);
            let descriptor = Fd(socket.descriptor.as_raw_fd());
            let receive = if socket.is_polling {
                opcode::PollAdd::new(descriptor, libc::POLLIN as u32).build()
            } else {
                opcode::RecvMulti::new(descriptor, buffers::GROUP).build()
            };
            self.push(&receive.user_data(tag::with(tag::RECEIVE, id as u64)));
        } else if socket.is_closing && socket.sending.is_none() {
            self.sockets[id] = None;
            self.finished.push(Event::Closed(id));
        } else if socket.is_released && socket.is_quiet() {
            self.finished.push(Event::Quiet(id));
        }
    }

    /// TLS may have had something of its own to send.
    #[inline]
    fn review_if_released(&mut self, id: ConnectionId) {
        if self.entry(id).is_released {
            self.review(id);
        }
    }

    fn cancel(&mut self, kind: u64, id: ConnectionId) {
        self.push(
            &opcode::AsyncCancel::new(tag::with(kind, id as u64))
                .build()
                .user_data(tag::CANCEL),
        );
    }

    fn listen_for_waker(&mut self) {
        // Every write to an eventfd ends a poll, so its count never needs to be read.
        let poll =
            opcode::PollAdd::new(Fd(self.inlet.waker.as_raw_fd()), libc::POLLIN as u32).multi(true);
        self.push(&poll.build().user_data(tag::WAKER));
    }

    #[inline]
    fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: an entry points only to `timer_span`, which the kernel reads at submission, or to
        // a socket's `sending` and `message`, which are kept until the entry's completion.
        while unsafe { self.ring.submission().push(entry) }.is_err() {
            let prompt = self.prompt;
            self.submit(false).expect("the ring accepts submissions");
            self.prompt = prompt;
        }
    }
}

impl Driver for Ring {
    fn attach(&mut self, id: ConnectionId, descriptor: socket2::Socket) {
        *place(&mut self.sockets, id) = Some(Socket {
            descriptor,
            wants_input: true,
            is_receiving: false,
            is_polling: false,
            small_reads_left: 0,
            sending: None,
            message: None,
            is_closing: false,
            is_released: false,
        });
        self.review(id);
    }

    fn socket(&self, id: ConnectionId) -> &socket2::Socket {
        &self.sockets[id].as_ref().expect("it is open").descriptor
    }

    fn gather(&mut self, wait: Option<(Millis, Millis)>) -> io::Result<()> {
        if let Some((deadline, now)) = wait {
            self.set_timer(deadline, now);
        }
        self.submit(wait.is_some())?;
        self.is_urgent = false;
        self.completions.extend(self.ring.completion());
        Ok(())
    }

    #[inline]
    fn next_event(&mut self, inflow: &mut impl Inflow) -> Option<Event> {
        let Some(completion) = self.completions.pop_front() else {
            return self.finished.pop();
        };
        let (data, result, flags) = (
            completion.user_data(),
            completion.result(),
            completion.flags(),
        );
        let (kind, value) = (data % (1 << tag::BITS), data >> tag::BITS);
        Some(match kind {
            tag::RECEIVE => self.received(value as ConnectionId, result, flags, inflow),
            tag::SEND => self.sent(value as ConnectionId, result),
            tag::TIMER => {
                self.timer.take_if(|timer| *timer == value as Millis);
                Event::Timer
            }
            tag::WAKER if !cqueue::more(flags) => {
                self.listen_for_waker();
                Event::Other
            }
            _ => Event::Other,
        })
    }

    fn trim_spares(&mut self, is_quiet: bool) -> usize {
        if is_quiet && !self.has_events() && !self.ring.submission().cq_overflow() {
            // SAFETY: every completion has been consumed, and a ring that defers its task work
            // receives only while this thread is inside `submit`.
            unsafe { self.buffers.release() };
        }
        self.buffers.memory() + self.reader.trim(is_quiet)
    }

    fn hurry(&mut self) {
        self.is_urgent = true;
    }

    #[inline]
    fn send(&mut self, id: ConnectionId, output: Output) {
        // The first try does not wait for room, so it is sure to complete during its submission.
        self.prompt += 1;
        self.is_urgent |= output.len() >= LARGE_SEND || self.entry(id).is_released;
        self.start_send(id, output, 0, libc::MSG_DONTWAIT);
    }

    fn set_reading(&mut self, id: ConnectionId, is_reading: bool) {
        let socket = self.entry(id);
        socket.wants_input = is_reading;
        if socket.is_receiving && !is_reading {
            self.cancel(tag::RECEIVE, id);
        }
        self.review(id);
    }

    fn release(&mut self, id: ConnectionId) {
        self.entry(id).is_released = true;
        self.set_reading(id, false);
    }

    fn detach(&mut self, id: ConnectionId) -> Option<socket2::Socket> {
        let is_ready = |it: &mut Socket| it.is_released && !it.is_closing && it.is_quiet();
        Some(self.sockets[id].take_if(is_ready)?.descriptor)
    }

    fn close(&mut self, id: ConnectionId) {
        let socket = self.entry(id);
        (socket.is_closing, socket.wants_input) = (true, false);
        // This ends whatever is under way; it fails only if the peer has reset, which does as well.
        let _ = socket.descriptor.shutdown(std::net::Shutdown::Both);
        self.review(id);
    }
}
