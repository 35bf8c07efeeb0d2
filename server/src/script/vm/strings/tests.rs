use tessera_protocol::Reply;
use tessera_shard::Args;

use crate::script::vm::{Invocation, Isolated, Purpose, Vm};

/// Returns a line for each of many seeded calls, with its results or its error.
const CALLS: &str = r#"
    local seed, lines = 11, {}
    local function pick(from) seed = seed * 16807 % 2147483647 return from[seed % #from + 1] end
    local function join(from)
        local text = ''
        for _ = 1, pick{0, 1, 2, 2, 3, 3, 4, 5, 8} do text = text .. pick(from) end
        return text
    end
    local bytes = {'a', 'a', 'aa', 'b', 'ab', 'B', '1', ' ', '\v', '(', ')', ']', '-', '^', '\0', '\200'}
    local items = {'a', 'a', 'b', '.', '.', '*', '*', '+', '-', '?', '^', '$', '(', ')', '()', '(.)', '(a*)',
        '(.-)', '%', '%1', '%2', '%0', '%b()', '%baa', '%b', '%f[%w]', '%f[%z]', '%f', '[', ']', '[^', '[a-b]',
        '[^a]', '[]]', '[a-]', '[%a-]', '[+-%]]', '[a-%%]', '%a', '%c', '%d', '%l', '%p', '%s', '%u', '%w',
        '%x', '%z', '%A', '%S', '%(', '\0', ('()'):rep(17)}
    local numbers = {-2^63, -20, -2, -1, 0, 1, 1, 2, 3, 20, 2^40}
    local replacements = {'', 'x', '%0%0', '<%1>', '%2', '%%', 'x%', 7, true, {a = 'A', b = false, B = {}, 5},
        function(...) return table.concat({...}, ',') end, function() end}
    local function all(text, pattern)
        local found = {}
        for first, second in text:gmatch(pattern) do found[#found + 1] = first .. ':' .. tostring(second) end
        return unpack(found)
    end
    local function note(...)
        local words = {...}
        for at = 1, select('#', ...) do words[at] = string.format('%q', tostring(words[at])) end
        lines[#lines + 1] = table.concat(words, ' ')
    end
    for _ = 1, 2500 do
        local text, pattern = join(bytes), join(items)
        note(text, pattern, pcall(string.find, text, pattern))
        note(text, pattern, pcall(string.find, text, join(bytes), pick(numbers), pick{true, false}))
        note(text, pattern, pcall(string.match, text, pattern, pick(numbers)))
        note(text, pattern, pcall(all, text, pattern))
        note(text, pattern, pcall(string.gsub, text, pattern, pick(replacements)))
        note(text, pattern, pcall(string.gsub, text, pattern, pick(replacements), pick(numbers)))
    end
    return table.concat(lines, '\n')
"#;

#[test]
fn patterns_match_as_in_lua_s_own_library() {
    let lua = mlua::Lua::new();
    let own: mlua::BString = lua.load(CALLS).set_name("@user_script").eval().unwrap();
    let (mut vm, mut reply) = (Vm::new(Purpose::Scripts), Reply::default());
    let call = Invocation {
        code: vm.compile(CALLS.as_bytes()).unwrap(),
        name: b"",
        keys: Args::new(&[], &[]),
        args: Args::new(&[], &[]),
    };
    vm.run(call, &mut Isolated(|| Ok(())), &mut reply);
    let (own, ours) = (
        String::from_utf8_lossy(&own),
        String::from_utf8_lossy(&reply.bytes),
    );
    assert_eq!(ours.lines().count(), 1 + 15_000);
    for (ours, own) in ours.lines().skip(1).zip(own.lines()) {
        assert_eq!(ours, own);
    }
}
