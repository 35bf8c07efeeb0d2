use super::is_confined;
use crate::script::vm::{Purpose, Vm};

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
    "local x; x, KEYS[1] = 1, 'other'",
    "local KEYS = {'other'} redis.call('get', KEYS[1])",
    "local alias = KEYS alias[1] = 'other'",
    "table.insert(KEYS, 1, 'other')",
    "local _, alias = ipairs(KEYS)",
    "for _ in ipairs(KEYS), 1 do end",
    "local _ = #KEYS ^ setmetatable({}, { __pow = rawset })",
    "local unpack = table.remove unpack(KEYS)",
    "local key = KEYS[1] key = 'other' redis.call('get', key)",
    "local key = KEYS[1] while 1 do redis.call('get', key) key = 'other' end",
    "local key = KEYS[1] local function f(key) redis.call('get', key) end",
    "local key = KEYS[1] for key in next, ARGV do redis.call('get', key) end",
    "local key = KEYS[1] repeat local key = 'other' until redis.call('get', key)",
    "local key = 'other' if x then local key = KEYS[1] else redis.call('get', key) end",
    "local self, t = KEYS[1], {} function t:f() redis.call('get', self) end",
    "local arg = KEYS[1] local function f(...) redis.call('get', arg) end",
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
];

#[test]
fn the_proof_holds_only_for_scripts_that_stay_on_their_keys() {
    let mut vm = Vm::new(Purpose::Scripts);
    for (scripts, expected) in [(CONFINED, true), (UNCONFINED, false)] {
        for script in scripts {
            assert!(vm.compile(script.as_bytes()).is_ok(), "{script}");
            assert_eq!(is_confined(script.as_bytes()), expected, "{script}");
        }
    }
}

#[test]
fn a_stray_call_is_found_wherever_it_stands() {
    let (mut vm, mut tried) = (Vm::new(Purpose::Scripts), 0);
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
