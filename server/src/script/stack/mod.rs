//! Lua's C API, for code that is too hot for mlua's checked one.
//!
//! Lua checks neither indices nor types here, so these rules bind whatever holds a [`Stack`], and
//! are why one never leaves `script`:
//!
//! - An index names a slot that exists, with a table in it where one is needed. A function that
//!   pushes more than 20 values makes room first. Debug builds of Lua assert all this.
//! - Borrowed bytes are not used once Lua no longer refers to their string.
//! - An error, such as a failed allocation, is a `longjmp`. So the code runs inside a protected
//!   call, and owns nothing with a destructor while it uses the stack.

use std::ffi::{CStr, c_int};

use mlua::ffi::{self, lua_CFunction, lua_State};

/// Makes a C function of a `fn(Stack) -> c_int`, which returns the number of its results.
macro_rules! native {
    ($function:expr) => {{
        extern "C-unwind" fn native(state: *mut mlua::ffi::lua_State) -> std::ffi::c_int {
            $function($crate::script::stack::Stack(state))
        }
        native as mlua::ffi::lua_CFunction
    }};
}
pub(super) use native;

/// Defines methods that are each one use of the API on the state `$state`.
macro_rules! api {
    ($state:ident; $($(#[$doc:meta])* fn $name:ident($($arg:ident: $kind:ty),*) $(-> $result:ty)? $body:block)*) => {
        impl Stack {$(
            $(#[$doc])*
            #[inline]
            pub(in crate::script) fn $name(self, $($arg: $kind),*) $(-> $result)? {
                let $state = self.0;
                // SAFETY: the state is live, and the caller keeps to the module's rules.
                unsafe { $body }
            }
        )*}
    };
}

mod buffer;
mod library;

pub(super) use self::buffer::Buffer;
pub(super) use self::library::{Function, Value, build};

#[derive(Clone, Copy)]
pub(super) struct Stack(pub(super) *mut lua_State);

/// Bytes that Lua owns. They last for as long as their string is on the stack or in a table.
pub(super) type Borrowed = &'static [u8];

api! { state;
    fn top() -> c_int { ffi::lua_gettop(state) }
    fn set_top(top: c_int) { ffi::lua_settop(state, top) }
    fn pop(count: c_int) { ffi::lua_pop(state, count) }
    fn has_room(slots: c_int) -> bool { ffi::lua_checkstack(state, slots) != 0 }
    /// Moves the top value down to `index`.
    fn insert(index: c_int) { ffi::lua_insert(state, index) }
    fn replace(index: c_int) { ffi::lua_replace(state, index) }

    fn kind(index: c_int) -> c_int { ffi::lua_type(state, index) }
    fn number(index: c_int) -> f64 { ffi::lua_tonumber(state, index) }
    fn is_number(index: c_int) -> bool { ffi::lua_isnumber(state, index) != 0 }
    fn is_true(index: c_int) -> bool { ffi::lua_toboolean(state, index) != 0 }
    /// A string, or a number, which becomes a string in its place.
    fn text(index: c_int) -> Option<Borrowed> {
        let mut len = 0;
        let start = ffi::lua_tolstring(state, index, &mut len);
        (!start.is_null()).then(|| std::slice::from_raw_parts(start.cast(), len))
    }
    fn check_kind(index: c_int, kind: c_int) { ffi::luaL_checktype(state, index, kind) }
    fn check_any(index: c_int) { ffi::luaL_checkany(state, index) }
    fn length(index: c_int) -> usize { ffi::lua_objlen(state, index) }

    fn push_copy(index: c_int) { ffi::lua_pushvalue(state, index) }
    fn push_nil() { ffi::lua_pushnil(state) }
    fn push_boolean(value: bool) { ffi::lua_pushboolean(state, value.into()) }
    fn push_number(value: impl Into<f64>) { ffi::lua_pushnumber(state, value.into()) }
    fn push_text(text: &[u8]) { ffi::lua_pushlstring_(state, text.as_ptr().cast(), text.len()) }
    fn push_address(of: &'static u8) {
        ffi::lua_pushlightuserdata(state, std::ptr::from_ref(of).cast_mut().cast())
    }
    fn push_table(items: usize, fields: usize) {
        ffi::lua_createtable(state, items as c_int, fields as c_int)
    }
    /// It takes the top `upvalues` values with it.
    fn push_function(function: lua_CFunction, upvalues: c_int) {
        ffi::lua_pushcclosure(state, function, upvalues)
    }
    fn push_metatable(index: c_int) -> bool { ffi::lua_getmetatable(state, index) != 0 }
    /// Pushes what the value's `__tostring` returns, if it has one.
    fn push_description(index: c_int) -> bool {
        ffi::luaL_callmeta(state, index, c"__tostring".as_ptr()) != 0
    }
    fn concatenate(count: c_int) { ffi::lua_concat(state, count) }

    /// Replaces the key on top with its value, and tells the value's kind.
    fn get(table: c_int) -> c_int { ffi::lua_rawget(state, table) }
    fn get_item(table: c_int, item: c_int) -> c_int {
        ffi::lua_rawgeti_(state, table, item);
        ffi::lua_type(state, -1)
    }
    fn set(table: c_int) { ffi::lua_rawset(state, table) }
    fn set_item(table: c_int, item: c_int) { ffi::lua_rawseti_(state, table, item) }
    fn next(table: c_int) -> bool { ffi::lua_next(state, table) != 0 }
    /// Moves the top value into the registry, and returns its item number there.
    fn keep() -> c_int { ffi::luaL_ref(state, ffi::LUA_REGISTRYINDEX) }
    fn release(kept: c_int) { ffi::luaL_unref(state, ffi::LUA_REGISTRYINDEX, kept) }

    /// Pushes the compiled chunk, or else the error. `source` must not be bytecode.
    fn compile(source: &[u8], name: &CStr) -> bool {
        ffi::luaL_loadbuffer(state, source.as_ptr().cast(), source.len(), name.as_ptr()) == 0
    }
    fn call(arguments: c_int, results: c_int) { ffi::lua_call(state, arguments, results) }
    /// Returns Lua's status. `handler` is an index, or 0 for none.
    fn protected_call(arguments: c_int, results: c_int, handler: c_int) -> c_int {
        ffi::lua_pcall(state, arguments, results, handler)
    }
    /// Runs the C function that is the first upvalue, in the frame of the running one.
    fn delegate() -> c_int {
        ffi::lua_tocfunction(state, ffi::lua_upvalueindex(1)).map_or(0, |function| function(state))
    }
    /// Raises the top value.
    fn raise() -> ! { ffi::lua_error(state) }
    fn collector(request: c_int) -> c_int { ffi::lua_gc(state, request, 0) }
    /// Starts the collector, at Lua's default pace.
    fn reset_collector() {
        ffi::lua_gc(state, ffi::LUA_GCSETPAUSE, 200);
        ffi::lua_gc(state, ffi::LUA_GCSETSTEPMUL, 200);
        ffi::lua_gc(state, ffi::LUA_GCRESTART, 0);
    }

    fn hook_period() -> c_int { ffi::lua_gethookcount(state) }
    fn set_hook(hook: ffi::lua_Hook, period: c_int) {
        ffi::lua_sethook(state, Some(hook), ffi::LUA_MASKCOUNT, period);
    }
    /// The chunk's name and the current line, which C functions lack, at a level of the call stack.
    fn position(level: c_int) -> Option<(Borrowed, c_int)> {
        let mut frame: ffi::lua_Debug = std::mem::zeroed();
        (ffi::lua_getstack(state, level, &mut frame) != 0).then(|| {
            ffi::lua_getinfo(state, c"Sl".as_ptr(), &mut frame);
            (CStr::from_ptr(frame.source).to_bytes(), frame.currentline)
        })
    }
}

impl Stack {
    /// Pushes a field of the table at a positive index if it is of the given kind.
    #[inline]
    pub(super) fn push_field(self, table: c_int, name: &str, kind: c_int) -> bool {
        self.push_text(name.as_bytes());
        let is_found = self.get(table) == kind;
        if !is_found {
            self.pop(1);
        }
        is_found
    }

    /// A string field of the table at a positive index.
    #[inline]
    pub(super) fn text_field(self, table: c_int, name: &str) -> Option<Borrowed> {
        self.push_field(table, name, ffi::LUA_TSTRING).then(|| {
            let text = self.text(-1).unwrap_or_default();
            self.pop(1);
            text
        })
    }

    /// Moves the top value into a field of the table below it.
    #[inline]
    pub(super) fn set_field(self, name: &str) {
        self.push_text(name.as_bytes());
        self.insert(-2);
        self.set(-3);
    }

    /// Replaces the top value with a table that has it as its one field.
    #[inline]
    pub(super) fn wrap(self, name: &str) {
        self.push_table(0, 1);
        self.insert(-2);
        self.set_field(name);
    }

    pub(super) fn push_error(self, text: &[u8]) {
        self.push_text(text);
        self.wrap("err");
    }

    /// Raises an error table, whose text begins with the error's code.
    pub(super) fn fail(self, text: &str) -> ! {
        self.push_error(text.as_bytes());
        self.raise()
    }

    /// Raises a string, as Lua's own libraries do.
    pub(super) fn complain(self, text: &str) -> ! {
        self.push_text(text.as_bytes());
        self.raise()
    }
}
