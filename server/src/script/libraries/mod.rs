//! The libraries that scripts have besides Lua's own: `bit`, `cjson`, `cmsgpack` and `struct`.
//!
//! They work on Lua's stack directly, so that their errors are plain strings and a value costs no
//! handle. Nesting is kept on that stack and output in Lua's heap, so the state's limits bound both.

mod bit;
mod cjson;
mod cmsgpack;
mod structs;
#[cfg(test)]
mod tests;

pub(crate) use cjson::Settings as JsonSettings;
use mlua::Lua;

use super::stack;

/// Sets each library's table as a global.
pub(crate) fn install(lua: &Lua) -> mlua::Result<()> {
    let libraries: [(&str, stack::Function); 4] = [
        ("bit", bit::open),
        ("cjson", cjson::open),
        ("cmsgpack", cmsgpack::open),
        ("struct", structs::open),
    ];
    for (name, open) in libraries {
        lua.globals().raw_set(name, stack::build(lua, open)?)?;
    }
    Ok(())
}
