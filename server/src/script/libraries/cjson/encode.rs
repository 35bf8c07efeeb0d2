//! `cjson.encode`.
//!
//! Each open table has three slots on Lua's stack: the table, its length, and the last position
//! written. An object has nil for a length, and its last key for a position.

use super::{ARRAY_MARK, NonFinite, Settings, expect_one_argument, number};
use crate::script::stack::{Buffer, Stack, Value};

/// For each byte, the letter that follows the backslash, or 0 if the byte stands for itself.
const ESCAPES: [u8; 256] = {
    let mut letters = [0; 256];
    let (controls, _) = letters.split_at_mut(32);
    controls.copy_from_slice(b"uuuuuuuubtnufruuuuuuuuuuuuuuuuuu");
    letters[b'"' as usize] = b'"';
    letters[b'/' as usize] = b'/';
    letters[b'\\' as usize] = b'\\';
    letters[0x7f] = b'u';
    letters
};

pub(super) fn encode(stack: &Stack, settings: Settings) -> i32 {
    expect_one_argument(stack);
    let output = Buffer::new(stack);
    let mut encoder = Encoder {
        stack,
        settings,
        output,
        depth: 0,
    };
    stack.push_copy(1);
    loop {
        encoder.value();
        while encoder.depth > 0 && !encoder.advance() {
            encoder.depth -= 1;
        }
        if encoder.depth == 0 {
            encoder.output.finish();
            return 1;
        }
    }
}

struct Encoder<'a> {
    stack: &'a Stack,
    settings: Settings,
    output: Buffer<'a>,
    depth: i32,
}

impl Encoder<'_> {
    /// Writes and pops the scalar on top, or opens the table on top.
    fn value(&mut self) {
        let stack = self.stack;
        match stack.value(-1) {
            Value::Table => return self.open(),
            Value::String(bytes) => self.string(bytes),
            Value::Number(number) => self.number(number),
            Value::Boolean(true) => self.output.add(b"true"),
            Value::Boolean(false) => self.output.add(b"false"),
            Value::Nil | Value::Null => self.output.add(b"null"),
            Value::Absent | Value::Other => self.refuse(stack.type_name(-1), "type not supported"),
        }
        stack.pop(1);
    }

    fn open(&mut self) {
        let stack = self.stack;
        self.depth += 1;
        if self.depth > self.settings.encode_max_depth || !stack.has_room(8) {
            stack.fail_here(format_args!(
                "Cannot serialise, excessive nesting ({})",
                self.depth
            ));
        }
        if let Some(length) = self.array_length() {
            self.output.add(b"[");
            stack.push_number(length);
            stack.push_number(0);
        } else {
            self.output.add(b"{");
            stack.push_nil();
            stack.push_nil();
        }
    }

    /// The length of the table on top, unless it is an object.
    fn array_length(&self) -> Option<f64> {
        let (stack, settings) = (self.stack, &self.settings);
        if stack.is_marked(-1, ARRAY_MARK) {
            return Some(stack.length(-1) as f64);
        }
        let (mut count, mut length) = (0.0, 0);
        stack.push_nil();
        while stack.next(-2) {
            match stack.value(-2) {
                Value::Number(key) if key >= 1.0 && f64::from(key as i32) == key => {
                    length = length.max(key as i32);
                }
                _ => {
                    stack.pop(2);
                    return None;
                }
            }
            count += 1.0;
            stack.pop(1);
        }
        let is_sparse = settings.sparse_ratio > 0
            && f64::from(length) > count * f64::from(settings.sparse_ratio)
            && length > settings.sparse_safe;
        if is_sparse && !settings.convert_sparse {
            self.refuse("table", "excessively sparse array");
        }
        (length > 0 && !is_sparse).then_some(length.into())
    }

    /// Pushes the innermost table's next value, or else closes the table.
    fn advance(&mut self) -> bool {
        let stack = self.stack;
        let Value::Number(length) = stack.value(-2) else {
            return self.advance_in_object();
        };
        let done = stack.number(-1);
        if done == length {
            self.output.add(b"]");
            stack.pop(3);
            return false;
        }
        if done > 0.0 {
            self.output.add(b",");
        }
        stack.pop(1);
        stack.push_number(done + 1.0);
        stack.get_item(-3, (done + 1.0) as i32);
        true
    }

    fn advance_in_object(&mut self) -> bool {
        let stack = self.stack;
        let is_first = matches!(stack.value(-1), Value::Nil);
        if !stack.next(-3) {
            self.output.add(b"}");
            stack.pop(2);
            return false;
        }
        if !is_first {
            self.output.add(b",");
        }
        match stack.value(-2) {
            Value::String(key) => self.string(key),
            Value::Number(key) => {
                self.output.add(b"\"");
                self.number(key);
                self.output.add(b"\"");
            }
            _ => self.refuse(stack.type_name(-2), "table key must be a number or string"),
        }
        self.output.add(b":");
        true
    }

    fn number(&mut self, number: f64) {
        match self.settings.non_finite {
            NonFinite::Refuse if !number.is_finite() => {
                self.refuse("number", "must not be NaN or Inf")
            }
            NonFinite::Null if !number.is_finite() => self.output.add(b"null"),
            _ if number.is_nan() => self.output.add(b"nan"),
            _ => number::write(&mut self.output, number, self.settings.precision),
        }
    }

    fn string(&mut self, mut rest: &[u8]) {
        let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
        self.output.add(b"\"");
        while let Some(at) = rest
            .iter()
            .position(|byte| ESCAPES[usize::from(*byte)] != 0)
        {
            self.output.add(&rest[..at]);
            let byte = rest[at];
            match ESCAPES[usize::from(byte)] {
                b'u' => {
                    (self.output).add(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)])
                }
                letter => self.output.add(&[b'\\', letter]),
            }
            rest = &rest[at + 1..];
        }
        self.output.add(rest);
        self.output.add(b"\"");
    }

    fn refuse(&self, type_name: &str, reason: &str) -> ! {
        (self.stack).fail_here(format_args!("Cannot serialise {type_name}: {reason}"))
    }
}
