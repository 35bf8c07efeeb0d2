//! Scripts on several cores: which shards they hold, slow ones, and the sandbox's limits.

use std::thread;

use tessera_protocol::Frame;

use crate::support::client::Client;
use crate::support::server::Server;

const SHARDS: usize = 4;
const BUSY: &str = "(error) BUSY Redis is busy running a script...";
const KILLED: &str = "(error) ERR Script killed by user...";

/// One client on each core.
fn on_each_core(server: &Server) -> Vec<Client> {
    let mut clients: Vec<_> = (0..SHARDS).map(|_| server.connect()).collect();
    clients
        .iter_mut()
        .for_each(|client| client.check("PING", "PONG"));
    clients
}

#[test]
fn info_tells_how_scripts_ran() {
    let server = Server::tessera(SHARDS, &[]);
    let mut client = server.connect();
    for _ in 0..3 {
        client.run(r#"EVAL "return redis.call('incr', KEYS[1])" 1 a"#);
        client.run(r#"EVAL "KEYS[1] = 'b' return redis.call('incr', KEYS[1])" 1 a"#);
    }
    client.check("MGET a b", r#"["3", "3"]"#);
    // A script's first EVAL holds every shard.
    assert_eq!(client.info("tessera_scripts_on_declared_keys"), 2);
    assert_eq!(client.info("tessera_scripts_on_all_shards"), 4);
}

#[test]
fn racing_scripts_are_atomic() {
    let declared =
        "local from, to = KEYS[1], KEYS[2] redis.call('decr', from) redis.call('incr', to)";
    let undeclared = "redis.call('decr', ARGV[1]) redis.call('incr', ARGV[2])";
    let sum = "return redis.call('incrby', 'a', 0) + redis.call('incrby', 'b', 0) + redis.call('incrby', 'c', 0)";
    let server = Server::tessera(SHARDS, &[]);
    thread::scope(|scope| {
        for (mut client, keys) in on_each_core(&server)
            .into_iter()
            .zip(["a b", "b c", "c a", "a c"])
        {
            scope.spawn(move || {
                for _ in 0..100 {
                    let replies = client.pipeline([
                        format!("EVAL \"{declared}\" 2 {keys}"),
                        format!("EVAL \"{undeclared}\" 0 {keys}"),
                        format!("EVAL \"{sum}\" 0"),
                    ]);
                    assert_eq!(replies[2], Frame::Integer(0));
                }
            });
        }
    });
    server
        .connect()
        .check("MGET a b c", r#"["-200", "0", "200"]"#);
}

#[test]
fn the_cache_drops_the_least_recently_used_of_eval_s_scripts() {
    let server = Server::tessera(SHARDS, &[]);
    let mut client = server.connect();
    let mut digest = |number: usize| {
        let Frame::Bulk(digest) = client.run(&format!(
            "EVAL \"return redis.sha1hex(ARGV[1])\" 0 \"return {number}\""
        )) else {
            panic!("a digest is a string");
        };
        String::from_utf8(digest).unwrap()
    };
    let [loaded, used, unused] = [0, 1, 2].map(&mut digest);
    client.pipeline(["SCRIPT FLUSH", "SCRIPT LOAD \"return 0\""]);
    for number in 1..=1200 {
        client.pipeline([
            format!("EVAL \"return {number}\" 0"),
            format!("EVALSHA {used} 0"),
        ]);
    }
    client.check(
        &format!("SCRIPT EXISTS {loaded} {used} {unused}"),
        "[1, 1, 0]",
    );
    assert_eq!(client.info("number_of_cached_scripts"), 501);
    assert_eq!(client.info("evicted_scripts"), 700);
}

#[test]
fn a_library_has_one_state_on_all_cores() {
    let server = Server::tessera(SHARDS, &[]);
    let mut clients = on_each_core(&server);
    let library = "#!lua name=l\nlocal n = 0 redis.register_function('next', function() n = n + 1 return n end)";
    clients[0].call(&["FUNCTION", "LOAD", library]);
    for (count, client) in (1..).zip(&mut clients) {
        assert_eq!(client.integer("FCALL next 0"), count);
    }
}

#[test]
fn every_core_answers_busy_and_can_kill() {
    let server = Server::tessera(SHARDS, &["--busy-reply-threshold", "10"]);
    let (mut runner, mut others) = (server.connect(), on_each_core(&server));
    let endless = [
        "while true do end",
        "while true do pcall(function() while true do redis.call('get', 'a') end end) end",
        "local function spin() while true do end end while true do xpcall(spin, spin) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "local function spawn() while true do pcall(coroutine.wrap(spawn)) end end spawn()",
        "return ('a'):rep(100):find(('a*'):rep(50) .. 'b')",
        "while true do pcall(string.gsub, ('a'):rep(1e6), '.-b', '') end",
        "while true do string.rep('', 2^31 - 1) end",
        "while true do string.rep('x', 1e7) end",
    ];
    for (killer, script) in (0..SHARDS).cycle().zip(endless) {
        runner.call(&["SCRIPT", "LOAD", script]);
        runner.send(&["EVAL", script, "0"]);
        others
            .iter_mut()
            .for_each(|client| client.wait_for("PING", BUSY));
        server.connect().check("GET a", BUSY);
        others[killer].check("FUNCTION KILL", BUSY);
        others[killer].check("SCRIPT KILL", "OK");
        runner.expect(KILLED);
        others[killer].check("SCRIPT KILL", "(error) NOTBUSY...");
    }
}

#[test]
fn commands_that_wait_behind_a_slow_script_get_busy_and_never_run() {
    let server = Server::tessera(SHARDS, &["--busy-reply-threshold", "1000"]);
    let (mut runner, mut others) = (server.connect(), on_each_core(&server));
    others[0].check("WATCH a", "OK");
    runner.send(&["EVAL", "while true do end", "0"]);
    // No reply can show that the script has begun, until it is slow.
    thread::sleep(std::time::Duration::from_millis(500));
    others[0].write(b"MULTI\r\nINCR a\r\nEXEC\r\n");
    others[1].write(b"MSET a 1 b 1 c 1 d 1\r\n");
    others[2].write(b"BLPOP a b 0\r\n");
    others[3].write(b"RENAME a b\r\n");
    ["OK", "*", "(error) EXECABORT..."]
        .iter()
        .for_each(|reply| others[0].expect(reply));
    others[1..]
        .iter_mut()
        .for_each(|client| client.expect(BUSY));
    others[1].check("SCRIPT KILL", "OK");
    runner.expect(KILLED);
    others
        .iter_mut()
        .for_each(|client| client.check("DBSIZE", "(integer) 0"));
    assert_eq!(runner.info("total_watched_keys"), 0);
}

#[test]
fn nothing_overtakes_a_cross_shard_command_that_waits_behind_a_slow_script() {
    let server = Server::tessera(SHARDS, &["--busy-reply-threshold", "1000"]);
    let (mut runner, mut other) = (server.connect(), server.connect());
    runner.call(&["SCRIPT", "LOAD", "while true do end"]);
    runner.send(&["EVAL", "while true do end", "1", "a"]);
    // No reply can show that the script has begun, until it is slow.
    thread::sleep(std::time::Duration::from_millis(500));
    other.write(b"RENAME a b\r\nSET c 1\r\nGET d\r\nSET e 1\r\n");
    (0..4).for_each(|_| other.expect(BUSY));
    other.check("SCRIPT KILL", "OK");
    runner.expect(KILLED);
    other.check("DBSIZE", "(integer) 0");
}

#[test]
fn listeners_get_busy_for_any_shard_and_can_reset() {
    let server = Server::tessera(SHARDS, &["--busy-reply-threshold", "1000"]);
    let (mut runner, mut trackers) = (server.connect(), on_each_core(&server));
    let (mut newcomers, mut subscriber) = (on_each_core(&server), server.connect());
    for tracker in &mut trackers {
        tracker.check("CLIENT TRACKING on", "OK");
    }
    subscriber.run("SUBSCRIBE news");
    let endless = "redis.call('get', KEYS[1]) while true do end";
    runner.call(&["SCRIPT", "LOAD", endless]);
    runner.send(&["EVAL", endless, "1", "a"]);
    // No reply can show that the script has begun, until it is slow.
    thread::sleep(std::time::Duration::from_millis(500));
    for (at, key) in ["a", "b", "c", "d"].into_iter().enumerate() {
        trackers[at].send(&["SET", key, "1"]);
        newcomers[at].send(&["SUBSCRIBE", key]);
    }
    for client in trackers.iter_mut().chain(&mut newcomers) {
        client.expect(BUSY);
    }
    subscriber.check("RESET", "RESET");
    subscriber.check("SCRIPT KILL", "OK");
    runner.expect(KILLED);
    subscriber.check("DBSIZE", "(integer) 0");
    runner.check("PUBLISH news 1", "(integer) 0");
    subscriber.run("SUBSCRIBE news");
    runner.check("PUBLISH news 2", "(integer) 1");
    subscriber.expect(r#"["message", "news", "2"]"#);
}

#[test]
fn reads_that_span_a_slow_script_s_shard_get_busy() {
    for read in ["MGET a b c d", "SCAN 0", "INFO keyspace"] {
        let server = Server::tessera(SHARDS, &["--busy-reply-threshold", "500"]);
        let (mut clients, mut runner) = (on_each_core(&server), server.connect());
        let script = r#""while ARGV[1] == 'spin' do end return redis.call('get', KEYS[1])""#;
        runner.check(&format!("EVAL {script} 1 a once"), "(nil)");
        runner.write(format!("EVAL {script} 1 a spin\r\n").as_bytes());
        for client in &mut clients {
            // Until the script has begun, the reads are answered.
            while matches!(client.run(read), Frame::Array(_) | Frame::Bulk(_)) {}
        }
        for client in &mut clients {
            client.check(read, BUSY);
        }
        clients[0].check("SCRIPT KILL", "OK");
        runner.expect(KILLED);
        // What the shards said for a withdrawn INFO is not used.
        for (count, client) in (1..).zip(&mut clients) {
            client.check(&format!("SET {count} 1"), "OK");
            client.check("INFO keyspace", &format!(r#""...db0:keys={count},...""#));
        }
    }
}

#[test]
fn commands_that_take_their_session_along_do_not_wait_for_a_slow_script() {
    for shards in [1, SHARDS] {
        let mut server = Server::tessera(shards, &["--busy-reply-threshold", "1000"]);
        let (mut runner, mut others) = (server.connect(), on_each_core(&server));
        let mut begin = |script| {
            runner.send(&["EVAL", script, "0"]);
            thread::sleep(std::time::Duration::from_millis(500));
        };
        begin("while true do end");
        others[0].write(b"INFO\r\n");
        others[1].write(b"SET a 1\r\nSUBSCRIBE news\r\n");
        others[2].write(b"CONFIG SET maxmemory 1\r\n");
        for at in [0, 1, 1, 2] {
            others[at].expect(BUSY);
        }
        others[0].check("SCRIPT KILL", "OK");
        others[1].wait_for("GET a", "(nil)");
        others[2].check("CONFIG GET maxmemory", r#"["maxmemory", "0"]"#);
        begin("redis.call('set', 'a', 1) while true do end");
        others[0].check("SHUTDOWN NOSAVE", "(closed)");
        assert_eq!(server.wait_for_exit().code(), Some(0));
    }
}

#[test]
fn eval_caches_a_script_that_its_own_pipeline_has_evicted() {
    let server = Server::tessera(SHARDS, &[]);
    let mut client = server.connect();
    client.run("EVAL \"return 1\" 0");
    client.run("MULTI");
    client.pipeline(
        (1..=501)
            .rev()
            .map(|number| format!("EVAL \"return {number}\" 0")),
    );
    client.run("EXEC");
    client.check(
        "EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0",
        "(integer) 1",
    );
    assert_eq!(client.info("number_of_cached_scripts"), 500);
}

#[test]
fn the_collector_s_settings_end_with_the_script() {
    let server = Server::tessera(1, &[]);
    let mut client = server.connect();
    for setting in ["setpause", "setstepmul"].repeat(2) {
        let call = format!("EVAL \"return collectgarbage('{setting}', 9999)\" 0");
        assert_eq!(client.integer(&call), 200);
    }
    client.run("EVAL \"collectgarbage('stop')\" 0");
    assert!(client.integer("EVAL \"for i = 1, 3e5 do local t = {} end return gcinfo()\" 0") < 4096);
}

#[test]
fn a_weak_table_makes_a_whole_reply() {
    let server = Server::tessera(1, &[]);
    let mut client = server.connect();
    // The last string leaves the collector behind, so that it works while the reply is written.
    let script = "local reply, long = { set = setmetatable({}, { __mode = 'k' }) }, ('x'):rep(1e6)
        collectgarbage() collectgarbage('stop')
        for i = 1, 1000 do reply.set[{}] = true end
        collectgarbage('restart') long = long .. long return reply";
    client.call(&["EVAL", script, "0"]);
    client.check("PING", "PONG");
}

#[test]
fn a_slow_function_is_described_and_killed() {
    let server = Server::tessera(1, &["--busy-reply-threshold", "10"]);
    let (mut runner, mut other) = (server.connect(), server.connect());
    let library = "#!lua name=l\nredis.register_function('spin', function() while true do end end)";
    runner.call(&["FUNCTION", "LOAD", library]);
    runner.send(&["FCALL", "spin", "0"]);
    other.wait_for("PING", "(error) BUSY ... FUNCTION KILL ...");
    other.check("FUNCTION STATS", r#"["running_script", ["name", "spin", "command", ["fcall", "spin", "0"], "duration_ms", *], ...]"#);
    other.check("SCRIPT KILL", BUSY);
    other.check("FUNCTION KILL", "OK");
    runner.expect(KILLED);
}

#[test]
fn only_shutdown_nosave_ends_a_script_that_has_written() {
    for shards in [1, SHARDS] {
        let mut server = Server::tessera(shards, &["--busy-reply-threshold", "10"]);
        let (mut runner, mut other) = (server.connect(), server.connect());
        runner.send(&["EVAL", "redis.call('set', 'a', 1) while true do end", "0"]);
        other.wait_for("PING", BUSY);
        other.check("SCRIPT KILL", "(error) UNKILLABLE...");
        other.check("SHUTDOWN", BUSY);
        other.check("SHUTDOWN NOSAVE", "(closed)");
        assert_eq!(server.wait_for_exit().code(), Some(0));
    }
}

#[test]
fn line_breaks_in_an_error_cannot_forge_a_reply() {
    let server = Server::tessera(1, &[]);
    let mut client = server.connect();
    for script in [
        r"error('x\r\n+OK')",
        r"error({err='ERR x\r\n+OK'})",
        r"loadstring('error()', 'x\r\n+OK')()",
    ] {
        client.send(&["EVAL", script, "0"]);
        client.expect("(error) ERR ...x  +OK...");
        client.check("PING", "PONG");
    }
}

#[test]
fn scripts_that_pass_a_limit_end_in_an_error() {
    let server = Server::tessera(1, &[]);
    let mut client = server.connect();
    for (script, error) in [
        (
            "local s = ('x'):rep(2^20) while true do s = s .. s .. s .. s .. s .. s .. s .. s .. s .. s .. s end",
            "not enough memory",
        ),
        (
            "local function f() return (string.gsub('a', 'a', f)) end f()",
            "stack overflow",
        ),
        (
            "local function f() coroutine.wrap(f)() end f()",
            "stack overflow",
        ),
        (
            "return ('a'):rep(1e6):match(('a?'):rep(1e6))",
            "pattern too complex",
        ),
        ("return unpack({}, -2, 2147483647)", "too many results"),
        (
            "assert(loadstring(string.dump(function() end)))",
            "binary chunk",
        ),
        (
            "local code = string.dump(function() end) assert(load(code:gmatch('.')))",
            "binary chunk",
        ),
        ("\x1bLua", "Error compiling"),
        (&"(".repeat(100_000), "too many syntax levels"),
    ] {
        client.send(&["EVAL", script, "0"]);
        client.expect(&format!("(error) ERR ...{error}..."));
    }
    assert!(client.info("allocator_allocated") < 64 << 20);
    client.check("EVAL \"return 1\" 0", "(integer) 1");
}
