//! Replies as Lua values, and Lua values as replies.

use std::ffi::c_int;

use mlua::ffi::{LUA_TBOOLEAN, LUA_TNIL, LUA_TNUMBER, LUA_TSTRING, LUA_TTABLE};
use tessera_protocol::{Aggregate, Reply, parse_double, parse_integer};
use tessera_shard::Args;

use crate::script::stack::Stack;

/// Tables that share parts can stand for a reply of any size.
const MAX_REPLY: usize = 1 << 30;
/// The field of an error that has been counted already.
const COUNTED: &str = "ignore_error_stats_update";

#[inline]
pub(super) fn push_strings(stack: Stack, strings: Args) {
    stack.push_table(strings.len(), 0);
    for (item, string) in (1..).zip(strings) {
        stack.push_text(string);
        stack.set_item(-2, item);
    }
}

/// Pushes the reply at the front of `input`, which a command has written.
pub(super) fn push_reply(stack: Stack, input: &mut &[u8]) {
    let end = (input.iter().position(|byte| *byte == b'\r')).expect("a reply is whole");
    let (marker, line) = (input[0], &input[1..end]);
    *input = &input[end + 2..];
    let number = || parse_integer(line).unwrap_or_default();
    match marker {
        b':' => stack.push_number(number() as f64),
        b'$' | b'*' if line == b"-1" => stack.push_boolean(false),
        b'$' | b'=' => {
            let (text, rest) = input.split_at(number() as usize);
            *input = &rest[2..];
            if marker == b'$' {
                return stack.push_text(text);
            }
            stack.push_text(&text[4..]);
            stack.wrap("string");
            stack.push_text(&text[..3]);
            stack.set_field("format");
            stack.wrap("verbatim_string");
        }
        b'*' | b'%' | b'~' => push_aggregate(stack, marker, number() as usize, input),
        b'+' => {
            stack.push_text(line);
            stack.wrap("ok");
        }
        b'-' => {
            stack.push_error(line);
            stack.push_boolean(true);
            stack.set_field(COUNTED);
        }
        b'#' => stack.push_boolean(line == b"t"),
        b',' => {
            stack.push_number(parse_double(line).unwrap_or(f64::NAN));
            stack.wrap("double");
        }
        _ => stack.push_nil(),
    }
}

fn push_aggregate(stack: Stack, marker: u8, len: usize, input: &mut &[u8]) {
    if !stack.has_room(8) {
        stack.fail("ERR reached lua stack limit");
    }
    if marker == b'*' {
        stack.push_table(len, 0);
        for item in 1..=len {
            push_reply(stack, input);
            stack.set_item(-2, item as c_int);
        }
        return;
    }
    stack.push_table(0, 0);
    for _ in 0..len {
        push_reply(stack, input);
        match marker {
            b'%' => push_reply(stack, input),
            _ => stack.push_boolean(true),
        }
        stack.set(-3);
    }
    stack.wrap(if marker == b'%' { "map" } else { "set" });
}

/// Redis treats these texts as C strings.
pub(super) fn until_zero(text: &[u8]) -> &[u8] {
    text.split(|byte| *byte == 0).next().unwrap_or_default()
}

pub(super) fn without_final_breaks(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}

pub(super) fn is_counted(stack: Stack, error: c_int) -> bool {
    let is_counted = stack.push_field(error, COUNTED, LUA_TBOOLEAN) && stack.is_true(-1);
    stack.set_top(error);
    is_counted
}

/// Writes a script's result.
pub(super) struct Writer<'a> {
    pub(super) stack: Stack,
    pub(super) reply: &'a mut Reply,
    pub(super) start: usize,
    /// The script has chosen RESP3, in which `false` is no null.
    pub(super) has_booleans: bool,
    pub(super) errors: &'a mut Vec<usize>,
}

impl Writer<'_> {
    /// Writes the top value, and pops it.
    pub(super) fn value(&mut self) {
        let (stack, top) = (self.stack, self.stack.top());
        if self.reply.bytes.len() - self.start > MAX_REPLY {
            stack.fail("ERR The script's reply is too large");
        }
        match stack.kind(top) {
            LUA_TSTRING => self.reply.bulk(stack.text(top).unwrap_or_default()),
            LUA_TNUMBER => self.reply.integer(truncate(stack.number(top))),
            LUA_TBOOLEAN if self.has_booleans => self.reply.boolean(stack.is_true(top)),
            LUA_TBOOLEAN if stack.is_true(top) => self.reply.integer(1),
            LUA_TTABLE if !stack.has_room(6) => {
                self.errors.push(self.reply.bytes.len());
                self.reply.error("ERR reached lua stack limit");
            }
            LUA_TTABLE => self.table(top),
            _ => self.reply.null(),
        }
        stack.set_top(top - 1);
    }

    fn table(&mut self, table: c_int) {
        let stack = self.stack;
        if let Some(text) = stack.text_field(table, "err") {
            let start = self.reply.bytes.len();
            self.reply.error(without_final_breaks(until_zero(text)));
            self.errors
                .extend((!is_counted(stack, table)).then_some(start));
        } else if let Some(text) = stack.text_field(table, "ok") {
            self.reply.status(until_zero(text));
        } else if stack.push_field(table, "double", LUA_TNUMBER) {
            self.reply.double(stack.number(-1));
        } else if let Some(digits) = stack.text_field(table, "big_number") {
            self.reply.big_number(digits);
        } else if stack.push_field(table, "verbatim_string", LUA_TTABLE)
            && let Some(format) = stack.text_field(table + 1, "format")
            && let Some(text) = stack.text_field(table + 1, "string")
        {
            self.reply.verbatim_as(until_zero(format), text);
        } else if stack.push_field(table, "map", LUA_TTABLE) {
            self.entries(Aggregate::Map);
        } else if stack.push_field(table, "set", LUA_TTABLE) {
            self.entries(Aggregate::Set);
        } else {
            self.array(table);
        }
    }

    fn array(&mut self, table: c_int) {
        let (stack, mut len) = (self.stack, 0);
        while stack.get_item(table, len + 1) != LUA_TNIL {
            stack.pop(1);
            len += 1;
        }
        stack.pop(1);
        self.reply.array(len as usize);
        for item in 1..=len {
            stack.get_item(table, item);
            self.value();
        }
    }

    /// Writes the keys of the table on top, and for a map also its values.
    fn entries(&mut self, kind: Aggregate) {
        let (stack, table, mut len) = (self.stack, self.stack.top(), 0);
        if stack.push_metatable(table) {
            stack.pop(1);
            replace_with_copy(stack, table);
        }
        stack.push_nil();
        while stack.next(table) {
            stack.pop(1);
            len += 1;
        }
        self.reply.aggregate(kind, len);
        stack.push_nil();
        while stack.next(table) {
            stack.push_copy(-2);
            self.value();
            match kind {
                Aggregate::Map => self.value(),
                _ => stack.pop(1),
            }
        }
    }
}

/// A weak table could lose entries between their count and their writing. Its copy cannot.
#[cold]
fn replace_with_copy(stack: Stack, table: c_int) {
    stack.push_table(0, 0);
    stack.push_nil();
    while stack.next(table) {
        stack.push_copy(-2);
        stack.insert(-2);
        stack.set(table + 1);
    }
    stack.replace(table);
}

/// What is out of range becomes the least integer, as in Redis on x86-64.
#[inline]
fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 {
        number as i64
    } else {
        i64::MIN
    }
}
