//! Those of the `string` functions that can run for long, in forms that SCRIPT KILL can stop.

mod matcher;
#[cfg(test)]
mod tests;

use std::ffi::c_int;
use std::ops::Range;

use mlua::ffi::{
    LUA_TFUNCTION, LUA_TNUMBER, LUA_TSTRING, LUA_TTABLE, lua_CFunction, lua_upvalueindex,
};

use self::matcher::{BAD_INDEX, Capture, Matcher, STRIDE};
use super::consult_host;
use super::convert::until_zero;
use crate::script::stack::{Borrowed, Buffer, Stack, native};

const SPECIAL: &[u8] = b"^$*+?.([%-";
/// The position of `gsub`'s replacement.
const REPLACEMENT: c_int = 3;

pub(super) const FUNCTIONS: &[(&str, lua_CFunction)] = &[
    ("find", native!(find)),
    ("match", native!(first_match)),
    ("gmatch", native!(gmatch)),
    ("gsub", native!(gsub)),
];

/// A pattern's matches in a text, and their captures as Lua values.
struct Search<F> {
    stack: Stack,
    matcher: Matcher<'static, F>,
    pattern: Borrowed,
    is_anchored: bool,
}

/// Lua 5.1's patterns end at a zero byte.
#[inline]
fn search(stack: Stack, text: Borrowed, pattern: Borrowed, may_anchor: bool) -> Search<impl Fn()> {
    let is_anchored = may_anchor && pattern.starts_with(b"^");
    let mut matcher = Matcher::new(text, move || consult_host(stack));
    matcher.spend(pattern.len());
    Search {
        stack,
        matcher,
        pattern: until_zero(&pattern[usize::from(is_anchored)..]),
        is_anchored,
    }
}

impl<F: Fn()> Search<F> {
    fn fail(&self, text: &str) -> ! {
        self.stack.fail_here(format_args!("{text}"))
    }

    /// The first match that starts at `from` or later.
    fn next(&mut self, from: usize) -> Option<Range<usize>> {
        let last = if self.is_anchored {
            from
        } else {
            self.matcher.text.len()
        };
        (from..last + 1).find_map(|start| {
            let end = self.matcher.attempt(start, self.pattern);
            Some(start..end.unwrap_or_else(|text| self.fail(text))?)
        })
    }

    /// Without captures, the whole match stands for the first.
    fn push_capture(&self, index: usize, whole: &Range<usize>) {
        let (stack, text) = (self.stack, self.matcher.text);
        match self.matcher.captures().get(index) {
            Some(&Capture::Closed(start, end)) => stack.push_text(&text[start..end]),
            Some(&Capture::Position(at)) => stack.push_number((at + 1) as f64),
            Some(Capture::Open(_)) => self.fail("unfinished capture"),
            None if index == 0 => stack.push_text(&text[whole.clone()]),
            None => self.fail(BAD_INDEX),
        }
    }

    fn push_captures(&self, at_least: usize, whole: &Range<usize>) -> c_int {
        let count = self.matcher.captures().len().max(at_least);
        // An error takes two slots more.
        if !self.stack.has_room(count as c_int + 2) {
            self.fail("stack overflow (too many captures)");
        }
        (0..count).for_each(|index| self.push_capture(index, whole));
        count as c_int
    }

    fn substitute(&mut self, whole: &Range<usize>, output: &mut Buffer) {
        let stack = self.stack;
        match stack.kind(REPLACEMENT) {
            LUA_TFUNCTION => {
                stack.push_copy(REPLACEMENT);
                stack.call(self.push_captures(1, whole), 1);
            }
            LUA_TTABLE => {
                self.push_capture(0, whole);
                stack.look_up(REPLACEMENT);
            }
            _ => return self.expand(stack.string_argument(REPLACEMENT), whole, output),
        }
        let text = match stack.text(-1) {
            Some(text) => text,
            None if !stack.is_true(-1) => &self.matcher.text[whole.clone()],
            None => stack.fail_here(format_args!(
                "invalid replacement value (a {})",
                stack.type_name(-1)
            )),
        };
        output.add(text);
        stack.pop(1);
    }

    fn expand(&mut self, mut template: &[u8], whole: &Range<usize>, output: &mut Buffer) {
        self.matcher.spend(template.len());
        while let Some(at) = memchr::memchr(b'%', template) {
            output.add(&template[..at]);
            // Lua reads the zero byte that follows each of its strings.
            match template.get(at + 1).copied().unwrap_or(0) {
                b'0' => output.add(&self.matcher.text[whole.clone()]),
                digit @ b'1'..=b'9' => {
                    self.push_capture(usize::from(digit - b'1'), whole);
                    output.add(self.stack.string_argument(-1));
                    self.stack.pop(1);
                }
                other => output.add(&[other]),
            }
            template = template.get(at + 2..).unwrap_or_default();
        }
        output.add(template);
    }
}

/// The text, the pattern, and the offset to start from.
fn arguments(stack: Stack) -> (Borrowed, Borrowed, usize) {
    let (text, pattern) = (stack.string_argument(1), stack.string_argument(2));
    let from = match stack.integer_argument_or(3, 1) {
        from_end @ ..0 => text.len() as i64 + from_end,
        position => position - 1,
    };
    (text, pattern, from.clamp(0, text.len() as i64) as usize)
}

/// An empty match is followed by a step of one byte.
fn after(found: &Range<usize>) -> usize {
    found.end + usize::from(found.is_empty())
}

/// string.find(text, pattern [, start [, plain]])
fn find(stack: Stack) -> c_int {
    let (text, pattern, from) = arguments(stack);
    let mut search = search(stack, text, pattern, true);
    let is_special = |byte| SPECIAL.contains(byte);
    let found = if stack.is_true(4) || !until_zero(pattern).iter().any(is_special) {
        let offset = memchr::memmem::find(&text[from..], pattern);
        offset.map(|offset| from + offset..from + offset + pattern.len())
    } else {
        search.next(from)
    };
    let Some(found) = found else {
        stack.push_nil();
        return 1;
    };
    stack.push_number((found.start + 1) as f64);
    stack.push_number(found.end as f64);
    2 + search.push_captures(0, &found)
}

/// string.match(text, pattern [, start])
fn first_match(stack: Stack) -> c_int {
    let (text, pattern, from) = arguments(stack);
    let mut search = search(stack, text, pattern, true);
    let Some(found) = search.next(from) else {
        stack.push_nil();
        return 1;
    };
    search.push_captures(1, &found)
}

/// string.gmatch(text, pattern)
fn gmatch(stack: Stack) -> c_int {
    stack.string_argument(1);
    stack.string_argument(2);
    stack.set_top(2);
    stack.push_number(0);
    stack.push_function(native!(next_match), 3);
    1
}

fn next_match(stack: Stack) -> c_int {
    let [text, pattern, from] = [1, 2, 3].map(lua_upvalueindex);
    let mut search = search(
        stack,
        stack.string_argument(text),
        stack.string_argument(pattern),
        false,
    );
    let Some(found) = search.next(stack.number(from) as usize) else {
        return 0;
    };
    stack.push_number(after(&found) as f64);
    stack.replace(from);
    search.push_captures(1, &found)
}

/// string.gsub(text, pattern, replacement [, limit])
fn gsub(stack: Stack) -> c_int {
    let (text, pattern) = (stack.string_argument(1), stack.string_argument(2));
    let limit = stack.integer_argument_or(4, i32::MAX.into()) as i32;
    if ![LUA_TNUMBER, LUA_TSTRING, LUA_TFUNCTION, LUA_TTABLE].contains(&stack.kind(REPLACEMENT)) {
        stack.refuse_argument(REPLACEMENT, format_args!("string/function/table expected"));
    }
    let (mut search, mut output) = (search(stack, text, pattern, true), Buffer::new(&stack));
    let limit = if search.is_anchored {
        limit.min(1)
    } else {
        limit
    };
    let (mut count, mut copied, mut from) = (0, 0, 0);
    while count < limit
        && let Some(found) = search.next(from)
    {
        output.add(&text[copied..found.start]);
        search.substitute(&found, &mut output);
        (count, copied, from) = (count + 1, found.end, after(&found));
    }
    output.add(&text[copied..]);
    output.finish();
    stack.push_number(count);
    2
}

/// The guard of string.rep(text, count), which loops even if the text is empty.
pub(super) fn repeating(stack: Stack) -> c_int {
    let (text, count) = (stack.string_argument(1), stack.integer_argument(2) as i32);
    if text.is_empty() {
        stack.push_copy(1);
        return 1;
    }
    if text.len().saturating_mul(count.max(0) as usize) >= STRIDE {
        consult_host(stack);
    }
    stack.delegate()
}
