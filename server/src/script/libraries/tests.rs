//! Round trips and limits, on a bare state. The `lua_libraries` transcript compares with Redis.

use mlua::Lua;

fn state() -> Lua {
    let lua = Lua::new();
    super::install(&lua).unwrap();
    lua.set_memory_limit(32 << 20).unwrap();
    lua
}

fn run(source: &str) {
    state().load(source).exec().unwrap();
}

/// Also checks that the error is a plain string, and that the state still works.
#[track_caller]
fn assert_fails(source: &str, expected: &str) {
    let lua = state();
    let script = format!("return select(2, pcall(function() {source} end))");
    let error: mlua::Value = lua.load(script).set_name("=script").eval().unwrap();
    assert_eq!(error.as_string().unwrap().to_string_lossy(), expected);
    lua.gc_collect().unwrap();
    lua.load("assert(cjson.encode({1}) == '[1]')")
        .exec()
        .unwrap();
}

/// Defines `draw(depth)`, which gives a seeded random value, and `same(a, b)`.
const VALUES: &str = "
    local seed = 7
    local function below(n) seed = seed * 16807 % 2147483647 return seed % n end
    local function text()
        local bytes = {}
        for i = 1, below(10) == 0 and below(700) or below(40) do bytes[i] = below(256) end
        return string.char(unpack(bytes))
    end
    local function draw(depth)
        local kind = below(depth > 0 and 7 or 4)
        if kind == 0 then return below(2) == 0 end
        if kind == 1 then return (below(3) - 1) * 2 ^ below(44) + below(3) - 1 end
        if kind == 2 then return below(100000) / 100 end
        if kind == 3 then return text() end
        local items = {}
        for i = 1, below(depth == 1 and 20 or 4) do
            items[kind == 4 and text() or i] = draw(depth - 1)
        end
        return items
    end
    local function same(a, b)
        if type(a) ~= 'table' or type(b) ~= 'table' then return a == b end
        for key, value in pairs(a) do if not same(value, b[key]) then return false end end
        for key in pairs(b) do if a[key] == nil then return false end end
        return true
    end
";

#[test]
fn random_values_survive_a_round_trip() {
    run(&format!(
        "{VALUES} for _ = 1, 500 do
            local value = draw(4)
            assert(same(value, cjson.decode(cjson.encode(value))))
            assert(same(value, cmsgpack.unpack(cmsgpack.pack(value))))
        end"
    ));
}

#[test]
fn damaged_input_gives_a_value_or_a_message() {
    run(&format!(
        "{VALUES} local refused = 0
        local function try(read, input, ...)
            local at = below(#input + 1)
            input = input:sub(1, at) .. string.char(below(256)) .. input:sub(at + below(4))
            local ok, message = pcall(read, input, ...)
            assert(ok or type(message) == 'string')
            if not ok then refused = refused + 1 end
        end
        for _ = 1, 1000 do
            local value = draw(2)
            try(cjson.decode, cjson.encode(value))
            try(cmsgpack.unpack, cmsgpack.pack(value))
            try(struct.unpack, '>!4bc0i3sI12dxc2', text(), below(5) - 1)
            try(struct.pack, '<!i3c2sI32fc0', 1, text(), text(), -1, 2, 3)
        end
        assert(refused > 1000 and refused < 3900, refused)"
    ));
}

#[test]
fn long_strings_and_tables_get_wide_headers() {
    run(
        "for tag, length in pairs {[0xd9] = 255, [0xda] = 65535, [0xdb] = 65536} do
            local packed = cmsgpack.pack(('x'):rep(length))
            assert(packed:byte() == tag and #cmsgpack.unpack(packed) == length)
        end
        local items = {}
        for i = 1, 65536 do items[i] = i end
        assert(cmsgpack.pack(items):byte() == 0xdd)
        assert(#cmsgpack.unpack(cmsgpack.pack(items)) == 65536)
        items.name = 'x'
        assert(cmsgpack.pack(items):byte() == 0xdf)
        assert(cmsgpack.unpack(cmsgpack.pack(items)).name == 'x')",
    );
}

#[test]
fn nesting_ends_in_an_error_whatever_the_settings() {
    assert_fails(
        "local json, t = cjson.new(), {} t.t = t json.encode_max_depth(2^31 - 1) json.encode(t)",
        "script:1: Cannot serialise, excessive nesting (2665)",
    );
    assert_fails(
        "local json = cjson.new() json.decode_max_depth(2^31 - 1) json.decode(('['):rep(1e6))",
        "script:1: Found too many nested data structures (3997) at character 3997",
    );
    for opening in [r"\145", r"\129", r"\129\1", r"\221\255\255\255\255"] {
        assert_fails(
            &format!("cmsgpack.unpack(('{opening}'):rep(1e5))"),
            "script:1: stack overflow (in function mp_decode_to_lua_array)",
        );
    }
}

#[test]
fn encoding_from_within_a_deep_encoding_does_not_exhaust_the_thread_stack() {
    assert_fails(
        "local t = {}
        local inherited = {__index = function() return cjson.encode(t) end}
        setmetatable(t, setmetatable({}, inherited))
        for i = 1, 900 do t = {t} end
        cjson.encode(t)",
        "C stack overflow",
    );
}

#[test]
fn output_counts_against_the_memory_limit() {
    let repeated = "local s, t = ('x'):rep(1e6), {} for i = 1, 5000 do t[i] = s end";
    for call in [
        "cjson.encode(t)",
        "cmsgpack.pack(t)",
        "struct.pack(('s'):rep(#t), unpack(t))",
    ] {
        assert_fails(&format!("{repeated} {call}"), "not enough memory");
    }
}

#[test]
fn output_has_a_limit_of_its_own() {
    let lua = state();
    lua.set_memory_limit(1 << 30).unwrap();
    let source = "local s = ('x'):rep(2^20) local t = {s, s} for i = 1, 8 do t = {t, t} end
        return select(2, pcall(cmsgpack.pack, t))";
    let error: String = lua.load(source).eval().unwrap();
    assert_eq!(error, "resulting string is longer than 256 MiB");
}

#[test]
fn counts_that_the_input_does_not_back_allocate_nothing() {
    for tag in [0xdb, 0xdd, 0xdf] {
        let source = format!(r"cmsgpack.unpack('\{tag}\255\255\255\255\1')");
        assert_fails(&source, "script:1: Missing bytes in input.");
    }
    assert_fails(
        "struct.pack('c2147483647', 'x')",
        "script:1: bad argument #3 to 'pack' (string too short)",
    );
}

#[test]
fn the_global_settings_are_those_lent_and_a_new_table_has_its_own() {
    let lua = state();
    let change = "own = cjson.new() own.encode_max_depth(5) cjson.encode_max_depth(7)";
    let depths = || -> (i32, i32) {
        let source = "return own.encode_max_depth(), cjson.encode_max_depth()";
        lua.load(source).eval().unwrap()
    };
    let mut changed = super::JsonSettings::default();
    changed.during(|| lua.load(change).exec().unwrap());
    assert_eq!(super::JsonSettings::default().during(depths), (5, 1000));
    assert_eq!(changed.during(depths), (5, 7));
}
