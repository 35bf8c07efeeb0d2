//! Bytes that have arrived on a connection and are not dispatched yet.

use tessera_protocol::Shared;

/// Room for what may follow a request's large argument, such as SET's options.
const SLACK: usize = 128;
/// Towards an announced size, the buffer grows to so many times what has arrived, up to `MAX_LEAP`.
/// Beyond that it doubles. So an announcement alone reserves little, and a value is seldom moved.
const LEAP: usize = 128;
const MAX_LEAP: usize = 4 << 20;
/// The most room that is made for reads to come, since `maxmemory-clients` counts it.
const MAX_HEADROOM: usize = 48 * 1024;

/// With no bytes, it owns no memory.
#[derive(Default)]
pub(super) struct InputBuffer {
    bytes: Vec<u8>,
    start: usize,
}

impl InputBuffer {
    #[inline]
    pub(super) fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub(crate) fn memory(&self) -> usize {
        self.bytes.capacity()
    }

    /// The first unread request is known to have at least `announced` bytes.
    #[inline]
    pub(crate) fn extend(&mut self, bytes: &[u8], announced: usize) {
        if bytes.len() > self.bytes.capacity() - self.bytes.len() {
            self.grow(bytes.len(), announced);
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// Its buffer, if the first unread request lacks many bytes that it has the capacity for.
    #[inline]
    pub(crate) fn room(&mut self, announced: usize) -> Option<&mut Vec<u8>> {
        let missing = announced.saturating_sub(self.unread().len());
        let spare = self.bytes.capacity() - self.bytes.len();
        Shared::suits(missing.min(spare)).then_some(&mut self.bytes)
    }

    fn grow(&mut self, more: usize, announced: usize) {
        let needed = self.unread().len() + more;
        if Shared::suits_request(announced) && needed <= announced + SLACK {
            self.bytes.drain(..std::mem::take(&mut self.start));
            let most = (needed * LEAP).min(MAX_LEAP).max(needed * 2);
            // A request of many large arguments must not grow by one at a time.
            let least = self.bytes.capacity() + self.bytes.capacity() / 2;
            // Stopping just short of the end would make the last step overshoot it.
            let whole = announced + SLACK;
            let wanted = if whole <= most + most / 2 {
                whole
            } else {
                most
            };
            (self.bytes).reserve_exact(wanted.max(least) - self.bytes.len());
        } else if more >= 4096 {
            // A deep pipeline comes in several reads.
            self.bytes.reserve(more + (more * 3).min(MAX_HEADROOM));
        }
    }

    pub(crate) fn consume(&mut self, len: usize) {
        self.start += len;
        // Moving the rest only when it is the smaller half keeps the cost linear.
        if self.start >= self.unread().len() {
            *self = Self::from(self.unread().to_vec());
        }
    }

    /// Gives its buffer away, if that is large and may begin with a large request.
    #[inline]
    pub(super) fn lend(&mut self) -> Option<Shared> {
        (self.start == 0 && Shared::suits_request(self.bytes.len()))
            .then(|| Shared::new(std::mem::take(&mut self.bytes)))
    }

    /// What is left of a lent buffer. If a request has kept that, it took at least half. The next
    /// request has at least `announced` bytes.
    pub(super) fn remainder(lent: Shared, used: usize, announced: usize) -> Self {
        let mut rest = match lent.try_into_vec() {
            Ok(bytes) => {
                let mut backlog = Self::from(bytes);
                backlog.consume(used);
                backlog
            }
            Err(kept) => Self::from(kept[used..].to_vec()),
        };
        // In a pipeline of large requests, each is read straight into a buffer of its own.
        if rest.start == 0 && Shared::suits_request(announced) && announced <= 2 * used {
            (rest.bytes).reserve_exact((announced + SLACK).saturating_sub(rest.bytes.len()));
        }
        rest
    }

    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, start: 0 }
    }
}
