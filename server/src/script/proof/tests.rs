use std::sync::LazyLock;

use super::{Reason, Verdict, judge_library, judge_script};
use crate::script::functions::register;
use crate::script::vm::{Isolated, Purpose, Vm};

/// The proof looks up commands, which a server registers.
fn new_vm(purpose: Purpose) -> Vm {
    LazyLock::force(&COMMANDS);
    Vm::new(purpose)
}

static COMMANDS: LazyLock<()> = LazyLock::new(|| _ = crate::startup::idle_server(1));

fn is_confined(code: &[u8]) -> bool {
    judge_script(code).flaw().is_none()
}

const CONFINED: &[&str] = &[
    "",
    "return redis.call('incr', KEYS[1])",
    "if redis.call('get', KEYS[1]) == ARGV[1] then return server.call(\"DEL\", KEYS[1]) else return 0 end",
    "local token = redis.call('get', KEYS[1])
     if not token or token ~= ARGV[1] then return 0 end
     local left = redis.call('pttl', KEYS[1])
     if left < 0 then return 0 elseif ARGV[3] == '0' then left = left + ARGV[2] end
     redis.call('pexpire', KEYS[1], left); return 1;",
    "local key, limit = KEYS[1], tonumber(ARGV[1]) -- redis.call('get', 'other')
     local now = redis.call('time')[1] * 1e+3 --[==[ KEYS[1] = ]] 'x' ]==]
     redis.call('zremrangebyscore', key, '-inf', now - .5)
     if redis.pcall('zcard', key) >= limit then return redis.error_reply 'It\\'s full: _G' end
     return { ok = redis.call('zadd', key, now, unpack(ARGV)), [1] = #KEYS; KEYS = 1 }",
    "for i = 1, #KEYS do redis.call('expire', KEYS[i], 1) end",
    "for _, key in ipairs(KEYS) do redis.call('del', key) end",
    "local a, b = unpack(KEYS) return redis.call('mget', a, (b), unpack(KEYS, 3))",
    "redis.call('mset', KEYS[1], ARGV[1], KEYS[2], 'x') redis.call('rename', KEYS[1], KEYS[2])",
    "local key = KEYS[1] local function put(v) return redis.call('set', key, v, 'NX') end put(1)",
    "local key = KEYS[1] do local key = 1 key = 2 end repeat until redis.call('get', key)",
    "local call, keys, r = redis.call, KEYS, server call('get', keys[1]) r.pcall('get', keys[#keys])",
    "local unpack, json, GET = unpack, cjson, 'mget' return json.encode(redis.call(GET, unpack(KEYS)))",
    "return pcall(redis.call, 'get', KEYS[1])",
    "local function run(name, key, ...) return redis.call(name, key, ...) end
     run('set', KEYS[1], 1) return pcall(run, 'incr', KEYS[2])",
    "local function drop(keys, i) if keys[i] then redis.call('del', keys[i]) drop(keys, i + 1) end end
     drop(KEYS, 1)",
    "local function each(keys, visit) for _, key in ipairs(keys) do visit(key) end end
     each(KEYS, function(key) redis.call('del', key) end)",
    "redis.call('set', KEYS[1], table.concat(KEYS) .. table.getn(KEYS) .. math.random()) return KEYS",
    "return { KEYS, ARGV, redis.call('time') }",
];

const UNCONFINED: &[&str] = &[
    "redis.call('get', 'other')",
    "redis.call('get', ARGV[1])",
    "redis.call('get', KEYS[1] .. ':x')",
    "redis.call('get', KEYS[1]:sub(2))",
    "redis.call('get', KEYS[9] or 'other')",
    "redis.call('del', KEYS[1], ARGV[1])",
    "redis.call('del', KEYS[1], unpack(ARGV))",
    "redis.call('mset', KEYS[1], unpack(ARGV))",
    "redis.call('mset', unpack(KEYS), 1, 'other', 2)",
    "redis.call('rename', KEYS[1], ...)",
    "redis.call('lmove', KEYS[1], 'other', 'left', 'left')",
    "redis.call(ARGV[1], KEYS[1])",
    "redis.call('\\107eys', KEYS[1])",
    "redis.call('sort', KEYS[1], 'by', 'weight:*')",
    "redis.call('zunionstore', KEYS[1], 1, 'other')",
    "redis.call('georadius', KEYS[1], 0, 0, 1, 'm', 'store', 'other')",
    "redis.call('object', 'freq', 'other')",
    "redis.call('publish', KEYS[1], 1)",
    "redis.call 'dbsize'",
    "redis.call('info')",
    "KEYS[1] = 'other' redis.call('get', KEYS[1])",
    "local KEYS = {'other'} redis.call('get', KEYS[1])",
    "local key = KEYS[1] key = 'other' redis.call('get', key)",
    "local key = KEYS[1] while 1 do redis.call('get', key) key = 'other' end",
    "local key = KEYS[1] local function f(key) redis.call('get', key) end f('other')",
    "local key = KEYS[1] for key in next, ARGV do redis.call('get', key) end",
    "local key = KEYS[1] repeat local key = 'other' until redis.call('get', key)",
    "local key = 'other' if x then local key = KEYS[1] else redis.call('get', key) end",
    "local self, t = KEYS[1], {} function t:f() redis.call('get', self) end",
    "local arg = KEYS[1] local function f(...) redis.call('get', arg) end f()",
    "for index in ipairs(KEYS) do redis.call('get', index) end",
    "local a, b = KEYS[1], next(ARGV) redis.call('get', b)",
    "local call = redis.call call('get', 'other')",
    "local alias = redis alias.call('get', 'other')",
    "redis['call']('get', 'other')",
    "(redis).call('get', 'other')",
    "pcall(redis.call, 'get', 'other')",
    "local t = { redis.pcall }",
    "_G.redis.call('get', 'other')",
    "loadstring(ARGV[1])()",
    "--[ comment\rredis.call('get', 'other')",
    "local s = '\\\\' redis.call('get', 'other') --'",
    "local s = [=[ ]] ]=] redis.call('get', 'other') --]]",
    "local call = redis.call call = print call('get', KEYS[1])",
    "local name = 'get' name = 'keys' redis.call(name, KEYS[1])",
    "local function f(key) redis.call('get', key) end f(KEYS[1]) f('other')",
    "local function f(key) redis.call('get', key) end f(KEYS[1]) table.foreach(ARGV, f)",
    "local function f(key) key = 'other' redis.call('get', key) end f(KEYS[1])",
    "local function f(key, again) redis.call('get', key) if again then f('other') end end f(KEYS[1], 1)",
    "local function f(key) return function() redis.call('get', key) end end f(KEYS[1]) f('other')()",
    "local function f(key, g) if g then g() else f(KEYS[1], function() redis.call('get', key) end) end end
     f('other')",
    "local function f(a, b) redis.call('get', b) end f(KEYS[1], unpack(ARGV))",
    "local function f(...) (...)('get', 'other') end f(redis.call)",
    "local function f() return redis end f().call('get', 'other')",
    "local function f() redis.call('get', 'other') end local t = { [f] = 1 } next(t)()",
    "local function f() redis.call('get', 'other') end (f or 1)()",
    "local g local function f() redis.call('get', 'other') end g = f g()",
    "local t = {} function t.f() redis.call('get', 'other') end t.f()",
    "xpcall(error, function() redis.call('get', 'other') end)",
    "pcall(pcall, redis.call, 'get', 'other')",
    "for _ in redis.call, 'get', 'other' do end",
    "local pcall = function(f) f('get', 'other') end pcall(redis.call, 'get', KEYS[1])",
    "local _, key = pcall(unpack, ARGV) redis.call('get', key)",
    "cjson.encode_max_depth(1)",
    "local json = cjson json['encode_' .. 'max_depth'](1)",
    "local function f(g) f(function() g() end) end f(f)",
];

/// After each of these, `KEYS[1]` may be any key.
const CHANGES_OF_KEYS: &[&str] = &[
    "local x; x, KEYS[1] = 1, 'other'",
    "local alias = KEYS alias[1] = 'other'",
    "local alias = KEYS alias = alias alias[1] = 'other'",
    "(KEYS)[1] = 'other'",
    "table.insert(KEYS, 1, 'other')",
    "local _, alias = ipairs(KEYS)",
    "local _, _, alias = pcall(ipairs, KEYS)",
    "for _ in ipairs(KEYS), 1 do end",
    "local _ = #KEYS ^ setmetatable({}, { __pow = rawset })",
    "local unpack = table.remove unpack(KEYS)",
    "local table = { concat = table.remove } table.concat(KEYS)",
    "local function f(keys) keys[1] = 'other' end f(KEYS)",
    "local function f(...) arg[1][1] = 'other' end f(KEYS)",
    "local function f(_, keys) keys[1] = 'other' end f(ipairs(KEYS))",
    "local function f() return KEYS end f()[1] = 'other'",
    "function KEYS.f() end",
    "KEYS:f()",
];

#[test]
fn any_way_to_change_the_keys_fails_the_proof() {
    let mut vm = new_vm(Purpose::Scripts);
    for change in CHANGES_OF_KEYS {
        let script = format!("{change}; redis.call('get', KEYS[1])");
        assert!(vm.compile(script.as_bytes()).is_ok(), "{script}");
        let verdict = judge_script(script.as_bytes());
        let reason = verdict.flaw().map(|flaw| flaw.reason);
        assert_eq!(reason, Some(Reason::ChangeableKeys), "{script}");
    }
}

#[test]
fn a_slot_is_enough_only_if_every_command_is_known() {
    LazyLock::force(&COMMANDS);
    for (code, holds) in [
        ("return redis.call('get', KEYS[1] .. ':x')", true),
        ("local r = redis.call return r('SET', ARGV[1], 1)", true),
        ("return redis.call('zunion', 1, 'a')", true),
        ("redis.call('get', 'a') redis.call('dbsize')", false),
        ("local r = redis.call; return r('keys', 'a')", false),
        ("return redis.call(ARGV[1], KEYS[1])", false),
        ("return redis.call('get' .. 'x')", false),
        ("return redis['call']('dbsize')", false),
        ("return _G.redis.call('get', 'a')", false),
    ] {
        let verdict = judge_script(code.as_bytes());
        assert_eq!(!matches!(verdict, Verdict::All(_)), holds, "{code}");
    }
}

/// The verdict on the function `f`.
fn judge_f(library: &str) -> Verdict {
    let (mut vm, code) = (new_vm(Purpose::Functions), library.as_bytes());
    let registered = register(&mut vm, code, &mut Isolated(|| Ok(())));
    assert!(
        registered.is_ok_and(|all| all.contains_key(&b"f"[..])),
        "{library}"
    );
    judge_library(code, &[b"f"[..].into()]).remove(0)
}

#[test]
fn functions_without_state_are_proven_however_they_are_written() {
    for library in [
        "local function f(keys, args) return keys[0] end server.register_function('f', f)",
        "redis.register_function('f', function(keys) return keys end)",
        "local f = function(k) return redis.call('get', k[1]) end
         redis.register_function{ function_name = 'f', callback = f, flags = { 'no-writes' } }",
        "local function check(keys)
           local problem = nil
           if table.getn(keys) ~= 1 then problem = 'one key' end
           if problem then redis.log(redis.LOG_WARNING, problem) return redis.error_reply(problem) end
         end
         local function stamp(key, ...) return redis.call('HSET', key, 'at', redis.call('TIME')[1], ...) end
         local function f(keys, args) return check(keys) or stamp(keys[1], unpack(args)) end
         redis.register_function('f', f)",
        "local HOUR, NAME, LEVEL = 60 * 60, 'f', redis.LOG_NOTICE
         local LIMITS, register = { free = 10, [2] = HOUR, 'x' }, redis.register_function
         redis.log(LEVEL, 'loading')
         do register(NAME, function(keys, args)
           for _, limit in pairs(LIMITS) do redis.call('rpush', keys[1], limit, unpack(LIMITS)) end
           return redis.call('expire', keys[1], math.floor(LIMITS[args[1]] or HOUR + #LIMITS))
         end) end",
        "local calls, seen = 0, {}
         local function get(key) return cjson.decode(redis.call('get', key)) end
         redis.register_function('g', function(keys) calls = calls + 1 seen[calls] = get('other') end)
         redis.register_function('f', function(keys) return get(keys[1]) end)",
    ] {
        assert_eq!(judge_f(library), Verdict::Keys, "{library}");
    }
}

#[test]
fn whatever_may_last_between_calls_is_state() {
    // The library's variables, the body of `f`, and that of another function.
    for (variables, own, other) in [
        ("local n = 0", "n = 1", ""),
        ("local n = 0", "return n", "n = n + 1"),
        ("local n", "return n", "function n() end"),
        ("local n = 0 local m = 0", "return m", "n, m = 1, 1"),
        ("local t = {}", "t[1] = 1", ""),
        ("local t = {}", "return t.x", "t.x = 1"),
        ("local t = {}", "return t.x", "(t).x = 1"),
        ("local t = {}", "return t.x", "function t.x() end"),
        ("local t = {}", "return #t", "table.insert(t, 1)"),
        (
            "local t = {}",
            "return #t",
            "local _, u = pairs(t) u[1] = 1",
        ),
        (
            "local t = {}",
            "return #t",
            "local unpack = rawset unpack(t, 1, 1)",
        ),
        ("local t = {}", "return #t", "local _ = #t ^ 1"),
        ("local t = {}", "return #t", "t:f()"),
        ("local t = {} local u = t", "return #u", "t[1] = 1"),
        ("local t = {} local u = 1 and t", "return #u", "t[1] = 1"),
        (
            "local t = { {} }",
            "return t[1][1]",
            "table.insert(t[1], 1)",
        ),
        (
            "local t = { [{}] = 1 }",
            "for k in pairs(t) do k[#k + 1] = 1 end",
            "",
        ),
        ("local word = ('a b'):gmatch('%a')", "return word()", ""),
        (
            "local n = 0 local function get() return n end",
            "return get()",
            "n = 1",
        ),
        (
            "local n = 0 local function get() return n end",
            "return ('x'):gsub('x', get)",
            "n = 1",
        ),
        ("local function get() end", "return get()", "get = error"),
        (
            "local g = (function() local n = 0 return function() n = n + 1 end end)()",
            "g()",
            "",
        ),
        ("", "return math.random()", ""),
        ("", "local m = math m['randomseed'](1)", ""),
        ("", "cjson.encode_max_depth(1)", ""),
        ("", "return collectgarbage('count')", ""),
    ] {
        let library = format!(
            "{variables} redis.register_function('f', function() {own} end)
             redis.register_function('g', function() {other} end)"
        );
        assert!(
            matches!(judge_f(&library), Verdict::All(flaw) if flaw.reason == Reason::State),
            "{library}"
        );
    }
}

#[test]
fn only_a_registration_that_has_surely_run_names_a_callback() {
    for registration in [
        "if false then redis.register_function('f', good) end redis.register_function('f' .. '', bad)",
        "redis.register_function('f' .. '', bad) do return end redis.register_function('f', good)",
        "redis.register_function('\\102', bad) if 1 then return end redis.register_function('f', good)",
        "redis.register_function{ function_name = 'f', callback = good, callback = bad }",
        "redis.register_function{ function_name = 'f', callback = good, CALLBACK = bad }",
        "redis.register_function{ function_name = 'f', callback = good, ['callback'] = bad }",
        "local real = redis
         local redis = { register_function = function(name) real.register_function(name, bad) end }
         redis.register_function('f', good)",
        "local chosen = good chosen = bad redis.register_function('f', chosen)",
    ] {
        let library = format!(
            "local function good() end local function bad() redis.call('dbsize') end {registration}"
        );
        assert_eq!(
            judge_f(&library),
            Verdict::all(Reason::Registration),
            "{library}"
        );
    }
}

#[test]
fn the_proof_holds_only_for_scripts_that_stay_on_their_keys() {
    let mut vm = new_vm(Purpose::Scripts);
    for (scripts, expected) in [(CONFINED, true), (UNCONFINED, false)] {
        for script in scripts {
            assert!(vm.compile(script.as_bytes()).is_ok(), "{script}");
            assert_eq!(is_confined(script.as_bytes()), expected, "{script}");
        }
    }
}

#[test]
fn a_stray_call_is_found_wherever_it_stands() {
    let (mut vm, mut tried) = (new_vm(Purpose::Scripts), 0);
    for script in CONFINED.iter().filter(|script| !script.contains("--")) {
        for (at, _) in script.match_indices(' ') {
            for stray in [" redis.call('get', 0) ", " redis.call('get', 0) or "] {
                let changed = [&script[..at], stray, &script[at..]].concat();
                if vm.compile(changed.as_bytes()).is_ok() {
                    assert!(!is_confined(changed.as_bytes()), "{changed}");
                    tried += 1;
                }
            }
        }
    }
    assert!(tried > 50, "{tried}");
}
