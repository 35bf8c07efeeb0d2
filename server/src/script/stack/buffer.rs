//! A growing string that has no destructor, so that a Lua error can jump over it.
//!
//! It starts inline, and moves to a block in Lua's heap, where the state's memory limit applies.

use std::{ptr, slice};

use super::Stack;

const INLINE: usize = 512;
/// A few tables that refer to each other can describe any length. This much still fits in a state,
/// along with the outgrown blocks and the finished string.
const LIMIT: usize = 256 << 20;

pub(crate) struct Buffer<'a> {
    stack: &'a Stack,
    /// The slot that keeps the block alive.
    slot: i32,
    inline: [u8; INLINE],
    block: *mut u8,
    capacity: usize,
    length: usize,
}

impl<'a> Buffer<'a> {
    /// Pushes one value, which stays on the stack for as long as the buffer is used.
    pub(crate) fn new(stack: &'a Stack) -> Self {
        stack.push_nil();
        Self {
            stack,
            slot: stack.top(),
            inline: [0; INLINE],
            block: ptr::null_mut(),
            capacity: INLINE,
            length: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub(crate) fn add(&mut self, bytes: &[u8]) {
        if bytes.len() > self.capacity - self.length {
            self.grow(self.length + bytes.len());
        }
        // SAFETY: there is room after `length`, and the buffer never lends its own bytes.
        unsafe {
            let end = self.start().add(self.length);
            end.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        self.length += bytes.len();
    }

    /// Pushes the content as a string, and empties the buffer.
    pub(crate) fn finish(&mut self) {
        // SAFETY: the first `length` bytes have been written.
        let content = unsafe { slice::from_raw_parts(self.start(), self.length) };
        self.stack.push_text(content);
        self.length = 0;
    }

    fn start(&mut self) -> *mut u8 {
        if self.block.is_null() {
            self.inline.as_mut_ptr()
        } else {
            self.block
        }
    }

    #[cold]
    fn grow(&mut self, needed: usize) {
        if needed > LIMIT {
            (self.stack).fail_here(format_args!("resulting string is longer than 256 MiB"));
        }
        let capacity = (needed + INLINE).max(self.capacity * 2).min(LIMIT);
        let block = self.stack.push_block(capacity);
        // SAFETY: the new block is larger than the content, and the old one is still in its slot.
        unsafe { block.copy_from_nonoverlapping(self.start(), self.length) };
        self.stack.replace(self.slot);
        (self.block, self.capacity) = (block, capacity);
    }
}
