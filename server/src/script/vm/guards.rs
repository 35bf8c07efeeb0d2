//! Stand-ins for those of Lua's own functions that could get around the sandbox, or that some
//! arguments would crash. `sandbox.lua` puts them in place.

use std::ffi::c_int;

use mlua::ffi::{
    LUA_MULTRET, LUA_TNIL, LUA_TTABLE, LUA_TUSERDATA, lua_CFunction, lua_upvalueindex,
};

use super::strings::repeating;
use super::{consult_host, with_visit};
use crate::script::stack::{Stack, native};

/// Its address is the key under which a read-only view's metatable has the table behind it.
pub(super) static BEHIND: u8 = 0;

/// More than Lua's stack has room for.
const MAX_UNPACKED: i64 = 1 << 20;

/// Each of the first seven takes a function of Lua's and returns its guarded form.
pub(super) const FUNCTIONS: &[(&str, lua_CFunction)] = &[
    ("writing", native!(|stack| enclose(stack, native!(writing)))),
    ("reading", native!(|stack| enclose(stack, native!(reading)))),
    (
        "repeating",
        native!(|stack| enclose(stack, native!(repeating))),
    ),
    (
        "spawning",
        native!(|stack| enclose(stack, native!(spawning))),
    ),
    (
        "collecting",
        native!(|stack| enclose(stack, native!(collecting))),
    ),
    (
        "unpacking",
        native!(|stack| enclose(stack, native!(unpacking))),
    ),
    ("iterating", native!(|stack| enclose(stack, native!(pairs)))),
    ("pcall", native!(pcall)),
    ("random", native!(random)),
    ("randomseed", native!(randomseed)),
    ("is_stopped", native!(is_stopped)),
];

fn enclose(stack: Stack, guard: lua_CFunction) -> c_int {
    stack.push_function(guard, stack.top());
    1
}

/// Pushes the table behind the first argument, if that is a read-only view.
#[inline]
fn push_behind(stack: Stack) -> bool {
    if stack.top() == 0 || !stack.push_metatable(1) {
        return false;
    }
    stack.push_address(&BEHIND);
    let is_view = stack.get(-2) == LUA_TTABLE;
    stack.insert(-2);
    stack.pop(if is_view { 1 } else { 2 });
    is_view
}

fn writing(stack: Stack) -> c_int {
    if push_behind(stack) {
        stack.complain("Attempt to modify a readonly table");
    }
    stack.delegate()
}

fn reading(stack: Stack) -> c_int {
    if push_behind(stack) {
        stack.replace(1);
    }
    stack.delegate()
}

/// Its upvalues are Lua's `next` and the one that reads through views.
fn pairs(stack: Stack) -> c_int {
    stack.check_kind(1, LUA_TTABLE);
    stack.push_copy(lua_upvalueindex(1 + c_int::from(push_behind(stack))));
    stack.push_copy(1);
    stack.push_nil();
    3
}

/// Each coroutine counts its own instructions, so new ones could keep a killed script going.
fn spawning(stack: Stack) -> c_int {
    consult_host(stack);
    stack.delegate()
}

fn collecting(stack: Stack) -> c_int {
    with_visit(|visit| visit.has_used_collector = true);
    stack.delegate()
}

/// Lua's own count of the results can overflow.
fn unpacking(stack: Stack) -> c_int {
    stack.check_kind(1, LUA_TTABLE);
    let given =
        |index| (stack.kind(index) > LUA_TNIL).then(|| stack.integer_argument(index) as i32);
    let (first, last) = (given(2).unwrap_or(1), given(3));
    let last = last.unwrap_or_else(|| stack.length(1) as i32);
    if i64::from(last) - i64::from(first) > MAX_UNPACKED {
        stack.complain("too many results to unpack");
    }
    stack.delegate()
}

/// As in Redis, it yields the text of an error table.
fn pcall(stack: Stack) -> c_int {
    stack.check_any(1);
    stack.push_boolean(true);
    stack.insert(1);
    if stack.protected_call(stack.top() - 2, LUA_MULTRET, 0) == 0 {
        return stack.top();
    }
    stack.push_boolean(false);
    let is_described = match stack.kind(2) {
        LUA_TTABLE => stack.push_field(2, "err", mlua::ffi::LUA_TSTRING),
        LUA_TUSERDATA => stack.push_description(2),
        _ => false,
    };
    if !is_described {
        stack.push_copy(2);
    }
    2
}

/// POSIX's `lrand48`, so that a seed gives the numbers that it gives in Redis.
fn random(stack: Stack) -> c_int {
    let drawn = with_visit(|visit| {
        let state = &mut visit.scratch.random;
        *state = state.wrapping_mul(0x5_DEEC_E66D).wrapping_add(0xB) % (1 << 48);
        *state >> 17
    });
    let fraction = (drawn % i32::MAX as u64) as f64 / f64::from(i32::MAX);
    let (low, high) = match stack.top() {
        0 => {
            stack.push_number(fraction);
            return 1;
        }
        1 => (1, stack.integer_argument(1) as i32),
        2 => (
            stack.integer_argument(1) as i32,
            stack.integer_argument(2) as i32,
        ),
        _ => stack.complain("wrong number of arguments"),
    };
    if low > high {
        stack.refuse_argument(stack.top(), format_args!("interval is empty"));
    }
    let (low, high) = (f64::from(low), f64::from(high));
    stack.push_number((fraction * (high - low + 1.0)).floor() + low);
    1
}

fn randomseed(stack: Stack) -> c_int {
    let seed = stack.integer_argument(1) as u32;
    with_visit(|visit| visit.scratch.random = u64::from(seed) << 16 | 0x330E);
    0
}

fn is_stopped(stack: Stack) -> c_int {
    stack.push_boolean(with_visit(|visit| visit.is_stopped));
    1
}
