//! Functions on several cores: which shards they hold, and how an operator learns that.

use std::thread;

use tessera_protocol::Frame;

use crate::support::client::{Client, request};
use crate::support::server::Server;

const SHARDS: usize = 4;

const MIXED: &str = "#!lua name=mixed
redis.log(redis.LOG_WARNING, 'the library loads')
local calls = 0
local function add(key, amount) return redis.call('incrby', key, amount) end
redis.register_function('add', function(keys, args) return add(keys[1], args[1]) end)
redis.register_function('count', function() calls = calls + 1 return calls end)
redis.register_function('stray', function(keys) return add(keys[1] .. ':x', 1) end)
redis.register_function('spin', function(keys) while true do redis.call('get', keys[1]) end end)";

fn load(client: &mut Client, library: &str) {
    let reply = client.call(&["FUNCTION", "LOAD", "REPLACE", library]);
    assert!(matches!(reply, Frame::Bulk(_)), "{reply:?}");
}

fn scripts_section(client: &mut Client) -> Vec<String> {
    let Frame::Bulk(text) = client.run("INFO scripts") else {
        panic!("INFO gives a string");
    };
    let text = String::from_utf8(text).unwrap();
    text.lines().skip(1).map(String::from).collect()
}

#[test]
fn only_the_functions_without_state_hold_just_their_keys() {
    let server = Server::tessera(SHARDS, &[]);
    let mut client = server.connect();
    load(&mut client, MIXED);
    for (count, key) in (1..).zip(["a", "b", "c", "d"]) {
        assert_eq!(client.integer(&format!("FCALL ADD 1 {key} 5")), 5);
        assert_eq!(client.integer(&format!("FCALL count 1 {key}")), count);
    }
    assert_eq!(client.info("tessera_scripts_on_declared_keys"), 4);
    assert_eq!(client.info("tessera_scripts_on_all_shards"), 4);
    assert_eq!(server.log().matches("the library loads").count(), 1);
}

#[test]
fn info_tells_what_holds_all_shards_and_why() {
    let server = Server::tessera(SHARDS, &[]);
    let mut client = server.connect();
    load(&mut client, MIXED);
    client.pipeline(["FCALL count 0"; 3]);
    client.pipeline(["FCALL stray 1 a", "FCALL stray 1 a", "FCALL add 1 a 1"]);
    let script = "local n = 1\nreturn redis.call('DBSIZE')";
    client.call(&["EVAL", script, "0"]);
    let digest = sha1_smol::Sha1::from(script).digest();
    assert_eq!(
        scripts_section(&mut client),
        [
            "unproven_scripts:3",
            "function_count:calls=3,reason=state,library=mixed,line=6,subject=calls",
            "function_stray:calls=2,reason=undeclared-key,library=mixed,line=4,subject=incrby",
            &format!("script_{digest}:calls=1,reason=wide-command,line=2,subject=dbsize"),
        ]
    );
    client.check("CONFIG RESETSTAT", "OK");
    assert_eq!(scripts_section(&mut client), ["unproven_scripts:0"]);
}

#[test]
fn a_library_that_is_costly_to_load_is_not_copied() {
    let server = Server::tessera(SHARDS, &[]);
    let mut client = server.connect();
    for work in ["for _ = 1, 2e6 do end", "local big = ('x'):rep(1e7)"] {
        let other = "redis.register_function('g', function() return big end)";
        let function = "redis.register_function('f', function() return 1 end)";
        load(
            &mut client,
            &format!("#!lua name=l\n{work} {function} {other}"),
        );
        assert_eq!(client.integer("FCALL f 0"), 1);
        assert_eq!(
            scripts_section(&mut client)[1],
            "function_f:calls=1,reason=costly-load,library=l"
        );
    }
}

#[test]
fn a_call_runs_the_library_of_its_place_in_the_order() {
    // Even versions are proven. Odd ones read a key that is not declared.
    let library = |version: usize| {
        let key = ["keys[1]", "'version'"][version % 2];
        let body = format!("redis.call('get', {key}) return {version}");
        format!("#!lua name=l\nredis.register_function('f', function(keys) {body} end)")
    };
    let server = Server::tessera(SHARDS, &[]);
    let mut loader = server.connect();
    load(&mut loader, &library(0));
    loader.check("SET version 0", "OK");
    const LAST: usize = 200;
    thread::scope(|scope| {
        for key in ["a", "b", "c"] {
            let mut client = server.connect();
            scope.spawn(move || {
                let call = format!("FCALL f 1 {key}");
                loop {
                    let replies = client.pipeline(["MULTI", &call, "INCRBY version 0", "EXEC"]);
                    let Frame::Array(versions) = &replies[3] else {
                        panic!("{replies:?}");
                    };
                    assert_eq!(versions[0], versions[1]);
                    if versions[0] == Frame::Integer(LAST as i64) {
                        break;
                    }
                }
            });
        }
        for version in 1..=LAST {
            let replace = request(&["FUNCTION", "LOAD", "REPLACE", &library(version)]);
            loader.write(&[b"MULTI\r\n", &replace[..], b"INCR version\r\nEXEC\r\n"].concat());
            (0..4).for_each(|_| _ = loader.read());
        }
    });
}

#[test]
fn functions_are_proven_again_after_a_reload_and_on_a_replica() {
    let primary = Server::tessera(SHARDS, &["--enable-debug-command", "yes"]);
    let port = primary.port().to_string();
    let replica = Server::tessera(SHARDS, &["--replicaof", "127.0.0.1", &port]);
    let (mut writer, mut reader) = (primary.connect(), replica.connect());
    reader.await_info("master_link_status:up");
    for version in ["1", "2"] {
        let library = format!(
            "#!lua name=l\nredis.register_function{{function_name='f', flags={{'no-writes'}},
             callback=function() return {version} end}}"
        );
        load(&mut writer, &library);
        reader.wait_for("FCALL_RO f 0", &format!("(integer) {version}"));
    }
    writer.check("DEBUG RELOAD", "OK");
    for client in [&mut writer, &mut reader] {
        client.check("CONFIG RESETSTAT", "OK");
        let is_proven = |_| {
            client.check("FCALL_RO f 1 a", "(integer) 2");
            client.info("tessera_scripts_on_declared_keys") > 0
        };
        assert!((0..1000).any(is_proven));
    }
}

#[test]
fn every_core_describes_and_kills_a_slow_function_on_its_keys() {
    let server = Server::tessera(SHARDS, &["--busy-reply-threshold", "10"]);
    let mut runner = server.connect();
    load(&mut runner, MIXED);
    for key in ["a", "b", "c", "d"] {
        let mut other = server.connect();
        runner.send(&["FCALL", "spin", "1", key]);
        other.wait_for("PING", "(error) BUSY ... FUNCTION KILL ...");
        other.check(
            "FUNCTION STATS",
            r#"["running_script", ["name", "spin", ...], ...]"#,
        );
        other.check("FUNCTION KILL", "OK");
        runner.expect("(error) ERR Script killed by user...");
    }
    assert_eq!(runner.info("tessera_scripts_on_declared_keys"), 4);
}
