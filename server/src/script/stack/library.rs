//! What library functions need of the stack: their arguments, Lua's kind of errors, and the tables
//! that they are in.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::io::{Cursor, Write};
use std::ptr::{self, NonNull};
use std::{fmt, mem, slice};

use mlua::{Lua, Table, ffi};

use super::{Borrowed, Stack};

/// Takes its arguments from the stack, and returns how many results it has pushed.
pub(in crate::script) type Function = fn(&Stack) -> i32;

#[derive(Clone, Copy)]
pub(in crate::script) enum Value<'a> {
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

/// Returns the table that `open` pushes.
pub(in crate::script) fn build(lua: &Lua, open: Function) -> mlua::Result<Table> {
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

api! { state;
    fn number_argument(position: c_int) -> f64 { ffi::luaL_checknumber(state, position) }
    fn integer_argument(position: c_int) -> i64 { ffi::luaL_checkinteger(state, position) }
    fn integer_argument_or(position: c_int, default: i64) -> i64 {
        ffi::luaL_optinteger(state, position, default)
    }
    fn string_argument(position: c_int) -> Borrowed {
        let mut len = 0;
        let start = ffi::luaL_checklstring(state, position, &mut len);
        slice::from_raw_parts(start.cast(), len)
    }
    /// A string up to its first zero byte.
    fn c_string_argument(position: c_int) -> &'static CStr {
        CStr::from_ptr(ffi::luaL_checklstring(state, position, ptr::null_mut()))
    }
    fn type_name(index: c_int) -> &'static str {
        CStr::from_ptr(ffi::luaL_typename(state, index)).to_str().unwrap_or_default()
    }
    /// The address of a block, and otherwise null.
    fn address(index: c_int) -> *mut c_void { ffi::lua_touserdata(state, index) }
    fn push_pointer(pointer: *mut c_void) { ffi::lua_pushlightuserdata(state, pointer) }
    /// Pushes a block of uninitialised memory, which lives as long as Lua refers to it.
    fn push_block(size: usize) -> *mut u8 { ffi::lua_newuserdata(state, size).cast() }
    /// Like `get`, but it heeds the table's metatable.
    fn look_up(table: c_int) { ffi::lua_gettable_(state, table) }
    /// Pops a metatable for the table below it.
    fn set_metatable() { ffi::lua_setmetatable(state, -2); }
    /// Pushes the caller's place in the script.
    fn push_place() { ffi::luaL_where(state, 1) }
    /// Raises an error about an argument, with the string on top as the reason.
    fn blame_argument(position: c_int) {
        ffi::luaL_argerror(state, position, ffi::lua_tostring(state, -1));
    }
}

impl Stack {
    /// Raises a string that starts with the caller's place in the script.
    #[cold]
    pub(in crate::script) fn fail_here(self, message: fmt::Arguments) -> ! {
        self.push_place();
        self.push_message(message);
        self.concatenate(2);
        self.raise()
    }

    #[cold]
    pub(in crate::script) fn refuse_argument(self, position: i32, reason: fmt::Arguments) -> ! {
        self.push_message(reason);
        self.blame_argument(position);
        unreachable!("luaL_argerror raises an error")
    }

    fn push_message(&self, message: fmt::Arguments) {
        let mut text = Cursor::new([0; 256]);
        // A longer message is cut short.
        _ = text.write_fmt(message);
        self.push_text(&text.get_ref()[..text.position() as usize]);
    }

    #[inline]
    pub(in crate::script) fn value(&self, index: i32) -> Value<'_> {
        match self.kind(index) {
            ffi::LUA_TNONE => Value::Absent,
            ffi::LUA_TNIL => Value::Nil,
            ffi::LUA_TBOOLEAN => Value::Boolean(self.is_true(index)),
            ffi::LUA_TNUMBER => Value::Number(self.number(index)),
            ffi::LUA_TSTRING => Value::String(self.string_argument(index)),
            ffi::LUA_TTABLE => Value::Table,
            ffi::LUA_TLIGHTUSERDATA if self.address(index).is_null() => Value::Null,
            _ => Value::Other,
        }
    }

    pub(in crate::script) fn push_null(self) {
        self.push_pointer(ptr::null_mut());
    }

    /// Whether a table's metatable has or inherits a field that is neither nil nor false.
    pub(in crate::script) fn is_marked(self, table: i32, field: &str) -> bool {
        if !self.push_metatable(table) {
            return false;
        }
        self.push_text(field.as_bytes());
        self.look_up(-2);
        let is_marked = self.is_true(-1);
        self.pop(2);
        is_marked
    }

    /// Pushes a table of functions.
    pub(in crate::script) fn push_library(&self, functions: &[(&str, Function)]) {
        self.push_nil();
        self.set_functions(functions);
    }

    /// Pushes a table of functions that have a value in common.
    pub(in crate::script) fn push_library_sharing<T: Copy>(
        &self,
        functions: &[(&str, Function)],
        value: T,
    ) {
        const { assert!(align_of::<T>() <= align_of::<f64>()) };
        let block = self.push_block(size_of::<T>());
        // SAFETY: the block has the value's size, and Lua aligns blocks for a double.
        unsafe { block.cast::<T>().write(value) };
        self.set_functions(functions);
    }

    /// Replaces the top value with a table of functions that have it as their second upvalue.
    fn set_functions(&self, functions: &[(&str, Function)]) {
        self.push_table(0, 0);
        for &(name, function) in functions {
            self.push_pointer(function as *mut c_void);
            self.push_copy(-3);
            self.push_function(enter, 2);
            self.set_field(name);
        }
        self.replace(-2);
    }

    /// The value that the running function has in common with the rest of its library, if any.
    ///
    /// # Safety
    ///
    /// If the library came from [`Self::push_library_sharing`], `T` is the type of that value.
    pub(in crate::script) unsafe fn shared<T: Copy>(&self) -> Option<&Cell<T>> {
        let block = NonNull::new(self.address(ffi::lua_upvalueindex(2)))?;
        // SAFETY: the block holds a `T`, and the running function keeps it alive.
        Some(unsafe { block.cast().as_ref() })
    }
}
