//! `cjson`: the library's table and its settings.

mod decode;
mod encode;
mod number;

use std::cell::Cell;
use std::ops::RangeInclusive;

use crate::script::stack::{Function, Stack, Value};

/// A table is an array, even an empty one, if its metatable has this field.
const ARRAY_MARK: &str = "__is_cjson_array";

const FUNCTIONS: &[(&str, Function)] = &[
    ("encode", |stack| encode::encode(stack, settings(stack))),
    ("decode", |stack| decode::decode(stack, settings(stack))),
    ("new", new),
    ("encode_sparse_array", encode_sparse_array),
    ("encode_max_depth", |stack| {
        configure(stack, 1, |all| {
            integer(stack, 1, &mut all.encode_max_depth, 1..=i32::MAX)
        })
    }),
    ("decode_max_depth", |stack| {
        configure(stack, 1, |all| {
            integer(stack, 1, &mut all.decode_max_depth, 1..=i32::MAX)
        })
    }),
    ("encode_number_precision", |stack| {
        configure(stack, 1, |all| {
            integer(stack, 1, &mut all.precision, 1..=14)
        })
    }),
    ("encode_keep_buffer", |stack| {
        configure(stack, 1, |all| switch(stack, &mut all.keep_buffer))
    }),
    ("encode_invalid_numbers", |stack| {
        configure(stack, 1, |all| non_finite(stack, &mut all.non_finite))
    }),
    ("decode_invalid_numbers", |stack| {
        configure(stack, 1, |all| {
            switch(stack, &mut all.decode_invalid_numbers)
        })
    }),
    ("decode_array_with_array_mt", |stack| {
        configure(stack, 1, |all| switch(stack, &mut all.mark_arrays))
    }),
];

/// What becomes of NaN and the infinities, which JSON lacks.
#[derive(Clone, Copy, PartialEq)]
enum NonFinite {
    Refuse,
    Write,
    Null,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Settings {
    /// Whether an array that is too sparse becomes an object, and not an error.
    convert_sparse: bool,
    /// An array is too sparse if it is longer than `sparse_safe` and than this many times its
    /// count of items. 0 allows any array.
    sparse_ratio: i32,
    sparse_safe: i32,
    encode_max_depth: i32,
    decode_max_depth: i32,
    precision: i32,
    /// Only reported: no buffer outlives its call.
    keep_buffer: bool,
    non_finite: NonFinite,
    decode_invalid_numbers: bool,
    mark_arrays: bool,
}

const DEFAULTS: Settings = Settings {
    convert_sparse: false,
    sparse_ratio: 2,
    sparse_safe: 10,
    encode_max_depth: 1000,
    decode_max_depth: 1000,
    precision: 14,
    keep_buffer: true,
    non_finite: NonFinite::Refuse,
    decode_invalid_numbers: true,
    mark_arrays: false,
};

thread_local! {
    /// The global `cjson`'s settings. A table from `cjson.new` carries its own.
    static GLOBAL: Cell<Settings> = const { Cell::new(DEFAULTS) };
}

impl Default for Settings {
    fn default() -> Self {
        DEFAULTS
    }
}

impl Settings {
    /// Makes these the global `cjson`'s while `action` runs, and keeps its changes.
    #[inline]
    pub(crate) fn during<T>(&mut self, action: impl FnOnce() -> T) -> T {
        GLOBAL.set(*self);
        let result = action();
        *self = GLOBAL.get();
        result
    }

    /// Whether the library's function of this name changes a setting.
    pub(crate) fn has_setter(name: &[u8]) -> bool {
        name.contains(&b'_') && FUNCTIONS.iter().any(|(own, _)| own.as_bytes() == name)
    }
}

pub(super) fn open(stack: &Stack) -> i32 {
    stack.push_library(FUNCTIONS);
    add_constants(stack)
}

/// cjson.new()
fn new(stack: &Stack) -> i32 {
    stack.push_library_sharing(FUNCTIONS, DEFAULTS);
    add_constants(stack)
}

fn add_constants(stack: &Stack) -> i32 {
    stack.push_null();
    stack.set_field("null");
    stack.push_text(b"cjson");
    stack.set_field("_NAME");
    stack.push_text(b"2.1.0");
    stack.set_field("_VERSION");
    1
}

fn own_settings(stack: &Stack) -> Option<&Cell<Settings>> {
    // SAFETY: `new` is the only function that gives `FUNCTIONS` a shared value.
    unsafe { stack.shared() }
}

fn settings(stack: &Stack) -> Settings {
    own_settings(stack).map_or_else(|| GLOBAL.get(), Cell::get)
}

fn expect_one_argument(stack: &Stack) {
    if stack.top() != 1 {
        stack.refuse_argument(1, format_args!("expected 1 argument"));
    }
}

/// Runs a function that takes `count` optional settings, and returns their values.
fn configure(stack: &Stack, count: i32, change: impl FnOnce(&mut Settings)) -> i32 {
    if stack.top() > count {
        stack.refuse_argument(count + 1, format_args!("found too many arguments"));
    }
    (stack.top()..count).for_each(|_| stack.push_nil());
    let mut settings = settings(stack);
    change(&mut settings);
    match own_settings(stack) {
        Some(own) => own.set(settings),
        None => GLOBAL.set(settings),
    }
    count
}

/// cjson.encode_sparse_array([convert [, ratio [, safe]]])
fn encode_sparse_array(stack: &Stack) -> i32 {
    configure(stack, 3, |all| {
        switch(stack, &mut all.convert_sparse);
        integer(stack, 2, &mut all.sparse_ratio, 0..=i32::MAX);
        integer(stack, 3, &mut all.sparse_safe, 0..=i32::MAX);
    })
}

fn integer(stack: &Stack, position: i32, setting: &mut i32, range: RangeInclusive<i32>) {
    *setting = stack.integer_argument_or(position, (*setting).into()) as i32;
    if !range.contains(setting) {
        let (low, high) = range.into_inner();
        // Redis blames the first argument, whichever it is.
        stack.refuse_argument(1, format_args!("expected integer between {low} and {high}"));
    }
    stack.push_number(*setting);
}

/// The first argument, as a boolean, "on" or "off".
fn switch_argument(stack: &Stack) -> Option<bool> {
    match stack.value(1) {
        Value::Nil => None,
        Value::Boolean(is_on) => Some(is_on),
        _ => match stack.c_string_argument(1).to_bytes() {
            b"on" => Some(true),
            b"off" => Some(false),
            other => {
                stack.refuse_argument(1, format_args!("invalid option '{}'", other.escape_ascii()))
            }
        },
    }
}

fn switch(stack: &Stack, setting: &mut bool) {
    *setting = switch_argument(stack).unwrap_or(*setting);
    stack.push_boolean(*setting);
}

fn non_finite(stack: &Stack, setting: &mut NonFinite) {
    if let Value::String(b"null") = stack.value(1) {
        *setting = NonFinite::Null;
    } else if let Some(is_on) = switch_argument(stack) {
        *setting = if is_on {
            NonFinite::Write
        } else {
            NonFinite::Refuse
        };
    }
    match setting {
        NonFinite::Refuse => stack.push_boolean(false),
        NonFinite::Write => stack.push_boolean(true),
        NonFinite::Null => stack.push_text(b"null"),
    }
}
