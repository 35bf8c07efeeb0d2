//! The libraries that scripts have besides Lua's own: `bit`, `cjson`, `cmsgpack` and `struct`.

use mlua::Lua;

/// Sets each library's table as a global.
pub(crate) fn install(lua: &Lua) -> mlua::Result<()> {
    for name in ["bit", "cjson", "cmsgpack", "struct"] {
        lua.globals().raw_set(name, lua.create_table()?)?;
    }
    Ok(())
}
