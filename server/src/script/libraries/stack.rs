//! Lua's stack, as a library function sees it.
//!
//! The rules of Lua's C API bind the functions in this folder, and no other code gets a [`Stack`]:
//!
//! - An index names a slot that exists, with a table in it where one is needed. A function that
//!   pushes more than 20 values reserves room first. Debug builds of Lua assert all this.
//! - Borrowed bytes are not used after their string has left the stack.
//! - An error, such as a failed allocation, jumps out of the function, so no local has a destructor.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::io::{Cursor, Write};
use std::ptr::{self, NonNull};
use std::{fmt, mem, slice};

use mlua::{Lua, Table, ffi};

/// Takes its arguments from the stack, and returns how many results it has pushed.
pub(super) type Function = fn(&Stack) -> i32;

pub(super) struct Stack(*mut ffi::lua_State);

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Absent,
    Nil,
    /// `cjson.null`.
    Null,
    Boolean(bool),
    Number(f64),
    String(&'a [u8]),
    Table,
    Other,
}

/// Calls Lua's C API on a stack's state.
macro_rules! api {
    ($stack:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: the state is running the current function, which keeps this module's rules.
        unsafe { ffi::$function($stack.0, $($argument),*) }
    };
}

/// Returns the table that `open` pushes.
pub(super) fn build(lua: &Lua, open: Function) -> mlua::Result<Table> {
    // SAFETY: the closure runs as a protected C function, and has nothing to drop.
    unsafe { lua.exec_raw((), |state| _ = open(&Stack(state))) }
}

unsafe extern "C-unwind" fn enter(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: only `set_functions` makes closures of `enter`, with a `Function` as first upvalue.
    let function = unsafe {
        let address = ffi::lua_touserdata(state, ffi::lua_upvalueindex(1));
        mem::transmute::<*mut c_void, Function>(address)
    };
    function(&Stack(state))
}

/// Arguments and errors.
impl Stack {
    pub(super) fn number_argument(&self, position: i32) -> f64 {
        api!(self.luaL_checknumber(position))
    }

    pub(super) fn integer_argument(&self, position: i32) -> i64 {
        api!(self.luaL_checkinteger(position))
    }

    pub(super) fn integer_argument_or(&self, position: i32, default: i64) -> i64 {
        api!(self.luaL_optinteger(position, default))
    }

    pub(super) fn string_argument(&self, position: i32) -> &[u8] {
        let mut length = 0;
        let start = api!(self.luaL_checklstring(position, &mut length));
        // SAFETY: Lua gives the string's extent, and does not move or change strings.
        unsafe { slice::from_raw_parts(start.cast(), length) }
    }

    /// A string up to its first zero byte.
    pub(super) fn c_string_argument(&self, position: i32) -> &CStr {
        // SAFETY: Lua puts a zero byte after each string.
        unsafe { CStr::from_ptr(self.string_argument(position).as_ptr().cast()) }
    }

    /// Raises a string that starts with the caller's place in the script.
    #[cold]
    pub(super) fn fail(&self, message: fmt::Arguments) -> ! {
        api!(self.luaL_where(1));
        self.push_message(message);
        api!(self.lua_concat(2));
        api!(self.lua_error())
    }

    #[cold]
    pub(super) fn refuse_argument(&self, position: i32, reason: fmt::Arguments) -> ! {
        self.push_message(reason);
        let reason = self.c_string_argument(-1).as_ptr();
        api!(self.luaL_argerror(position, reason));
        unreachable!("luaL_argerror raises an error")
    }

    fn push_message(&self, message: fmt::Arguments) {
        let mut text = Cursor::new([0; 256]);
        // A longer message is cut short.
        _ = text.write_fmt(message);
        self.push_string(&text.get_ref()[..text.position() as usize]);
    }
}

/// Slots. A positive index counts from the first argument, and a negative one from the top.
impl Stack {
    pub(super) fn height(&self) -> i32 {
        api!(self.lua_gettop())
    }

    /// Makes room for more values, unless that passes Lua's limit of 8,000 for a function.
    pub(super) fn reserve(&self, slots: i32) -> bool {
        api!(self.lua_checkstack(slots)) != 0
    }

    pub(super) fn pop(&self, count: i32) {
        api!(self.lua_pop(count));
    }

    /// Pops a value into a slot.
    pub(super) fn replace(&self, index: i32) {
        api!(self.lua_replace(index));
    }

    #[inline]
    pub(super) fn get(&self, index: i32) -> Value<'_> {
        match api!(self.lua_type(index)) {
            ffi::LUA_TNONE => Value::Absent,
            ffi::LUA_TNIL => Value::Nil,
            ffi::LUA_TBOOLEAN => Value::Boolean(api!(self.lua_toboolean(index)) != 0),
            ffi::LUA_TNUMBER => Value::Number(self.number(index)),
            ffi::LUA_TSTRING => Value::String(self.string_argument(index)),
            ffi::LUA_TTABLE => Value::Table,
            ffi::LUA_TLIGHTUSERDATA if api!(self.lua_touserdata(index)).is_null() => Value::Null,
            _ => Value::Other,
        }
    }

    /// Whether this is a number, or a string that reads as one.
    pub(super) fn is_numeric(&self, index: i32) -> bool {
        api!(self.lua_isnumber(index)) != 0
    }

    pub(super) fn number(&self, index: i32) -> f64 {
        api!(self.lua_tonumber(index))
    }

    pub(super) fn type_name(&self, index: i32) -> &'static str {
        // SAFETY: the names of types are constants.
        let name = unsafe { CStr::from_ptr(ffi::luaL_typename(self.0, index)) };
        name.to_str().unwrap_or_default()
    }

    pub(super) fn push_copy(&self, index: i32) {
        api!(self.lua_pushvalue(index));
    }

    pub(super) fn push_nil(&self) {
        api!(self.lua_pushnil());
    }

    pub(super) fn push_null(&self) {
        api!(self.lua_pushlightuserdata(ptr::null_mut()));
    }

    pub(super) fn push_boolean(&self, value: bool) {
        api!(self.lua_pushboolean(value.into()));
    }

    pub(super) fn push_number(&self, value: impl Into<f64>) {
        api!(self.lua_pushnumber(value.into()));
    }

    pub(super) fn push_string(&self, bytes: &[u8]) {
        api!(self.lua_pushlstring_(bytes.as_ptr().cast(), bytes.len()));
    }

    /// Pushes a block of uninitialised memory, which lives as long as Lua refers to it.
    pub(super) fn push_block(&self, size: usize) -> *mut u8 {
        api!(self.lua_newuserdata(size)).cast()
    }
}

/// Tables. Access is raw, except where it says otherwise.
impl Stack {
    pub(super) fn push_table(&self) {
        api!(self.lua_createtable(0, 0));
    }

    pub(super) fn length(&self, table: i32) -> usize {
        api!(self.lua_objlen(table))
    }

    /// Pops a key, and pushes the next key and its value if there is one. Nil precedes all keys.
    pub(super) fn next(&self, table: i32) -> bool {
        api!(self.lua_next(table)) != 0
    }

    pub(super) fn push_item(&self, table: i32, position: i32) {
        api!(self.lua_rawgeti_(table, position));
    }

    /// Pops a value into a table.
    pub(super) fn set_item(&self, table: i32, position: i32) {
        api!(self.lua_rawseti_(table, position));
    }

    /// Pops a value and its key into a table.
    pub(super) fn set_entry(&self, table: i32) {
        api!(self.lua_rawset(table));
    }

    /// Pops a value into the table below it, which has no metatable.
    pub(super) fn set_field(&self, name: &CStr) {
        api!(self.lua_setfield(-2, name.as_ptr()));
    }

    /// Pops a metatable for the table below it.
    pub(super) fn set_metatable(&self) {
        api!(self.lua_setmetatable(-2));
    }

    /// Whether a table's metatable has or inherits a field that is neither nil nor false.
    pub(super) fn is_marked(&self, table: i32, field: &CStr) -> bool {
        if api!(self.lua_getmetatable(table)) == 0 {
            return false;
        }
        api!(self.lua_getfield_(-1, field.as_ptr()));
        let is_marked = api!(self.lua_toboolean(-1)) != 0;
        self.pop(2);
        is_marked
    }

    /// Pushes a table of functions.
    pub(super) fn push_library(&self, functions: &[(&CStr, Function)]) {
        self.push_nil();
        self.set_functions(functions);
    }

    /// Pushes a table of functions that have a value in common.
    pub(super) fn push_library_sharing<T: Copy>(&self, functions: &[(&CStr, Function)], value: T) {
        const { assert!(align_of::<T>() <= align_of::<f64>()) };
        let block = self.push_block(size_of::<T>());
        // SAFETY: the block has the value's size, and Lua aligns blocks for a double.
        unsafe { block.cast::<T>().write(value) };
        self.set_functions(functions);
    }

    /// Replaces the top value with a table of functions that have it as their second upvalue.
    fn set_functions(&self, functions: &[(&CStr, Function)]) {
        self.push_table();
        for &(name, function) in functions {
            api!(self.lua_pushlightuserdata(function as *mut c_void));
            self.push_copy(-3);
            api!(self.lua_pushcclosure(enter, 2));
            self.set_field(name);
        }
        self.replace(-2);
    }

    /// The value that the running function has in common with the rest of its library, if any.
    ///
    /// # Safety
    ///
    /// If the library came from [`Self::push_library_sharing`], `T` is the type of that value.
    pub(super) unsafe fn shared<T: Copy>(&self) -> Option<&Cell<T>> {
        let block = NonNull::new(api!(self.lua_touserdata(ffi::lua_upvalueindex(2))))?;
        // SAFETY: the block holds a `T`, and the running function keeps it alive.
        Some(unsafe { block.cast().as_ref() })
    }
}
