//! Compares the command table and the settings table with what real Redis says of itself.

use std::collections::{BTreeMap, BTreeSet};

use tessera_protocol::{Frame, parse_integer};

use crate::generated_docs::assert_current;
use crate::support::client::Client;
use crate::support::grammar::{Audience, Grammars};
use crate::support::notation::show;
use crate::support::server::{Program, Server};

/// Runs a test with RESP3 connections to Tessera and to Redis.
fn with_both(test: impl FnOnce(&mut Client, &mut Client)) {
    let servers = [Server::tessera(1, &[]), Server::start(Program::Redis, &[])];
    let [mut tessera, mut redis] = servers.each_ref().map(Server::connect);
    tessera.run("HELLO 3");
    redis.run("HELLO 3");
    test(&mut tessera, &mut redis);
}

fn items(frame: &Frame) -> &[Frame] {
    match frame {
        Frame::Array(items) | Frame::Set(items) | Frame::Map(items) => items,
        _ => &[],
    }
}

fn text(frame: &Frame) -> String {
    match frame {
        Frame::Bulk(text) | Frame::Status(text) => String::from_utf8_lossy(text).into_owned(),
        other => show(Some(other)),
    }
}

fn field<'a>(map: &'a Frame, name: &str) -> Option<&'a Frame> {
    let pair = items(map).chunks(2).find(|pair| text(&pair[0]) == name)?;
    Some(&pair[1])
}

fn names(client: &mut Client) -> BTreeSet<String> {
    items(&client.run("COMMAND LIST"))
        .iter()
        .map(text)
        .collect()
}

/// A command's COMMAND INFO, less its subcommands and the notes of its key specifications.
fn info(client: &mut Client, name: &str) -> Vec<Frame> {
    let mut fields = items(&items(&client.call(&["COMMAND", "INFO", name]))[0]).to_vec();
    fields.truncate(9);
    if let Some(Frame::Set(specs)) = fields.last_mut() {
        for spec in specs {
            let pairs = items(spec)
                .chunks(2)
                .filter(|pair| text(&pair[0]) != "notes");
            *spec = Frame::Map(pairs.flatten().cloned().collect());
        }
    }
    fields
}

fn docs(client: &mut Client, name: &str) -> Frame {
    items(&client.call(&["COMMAND", "DOCS", name]))[1].clone()
}

/// The literals anywhere in a command's arguments.
fn tokens(docs: &Frame) -> BTreeSet<String> {
    let nested = field(docs, "arguments").into_iter().flat_map(items);
    let own = field(docs, "token").map(|token| text(token).to_ascii_uppercase());
    nested.flat_map(tokens).chain(own).collect()
}

#[test]
fn command_metadata_matches() {
    with_both(|tessera, redis| {
        let (known, mut differences) = (names(redis), Vec::new());
        for name in names(tessera) {
            let ours = info(tessera, &name);
            if !known.contains(&name) {
                // The oracle is built without Redis's modules, but for one whose names are in capitals.
                let is_module = items(&ours[2]).iter().any(|flag| text(flag) == "module");
                let is_expected = is_module || (name.strip_prefix("cluster|")).is_some_and(|it| {
                    "relay pledge transfer search series indexes define rebalance handoff ingest"
                        .split(' ')
                        .any(|own| own == it)
                });
                differences.extend((!is_expected).then(|| format!("{name}: Redis lacks it")));
                continue;
            }
            let (our_docs, their_docs) = (docs(tessera, &name), docs(redis, &name));
            let groups = field(&our_docs, "group").zip(field(&their_docs, "group"));
            let theirs = info(redis, &name);
            for (ours, theirs) in ours.iter().zip(&theirs).chain(groups) {
                if ours != theirs {
                    let (ours, theirs) = (show(Some(ours)), show(Some(theirs)));
                    differences.push(format!("{name}: {ours}\n  in Redis: {theirs}"));
                }
            }
            // SLAVE is the former spelling of REPLICA, and the empty string is a value of MIGRATE's key.
            let omitted = &tokens(&their_docs) - &tokens(&our_docs);
            let omitted = omitted
                .iter()
                .filter(|token| !["SLAVE", ""].contains(&token.as_str()));
            differences.extend(omitted.map(|token| format!("{name}: the syntax omits {token}")));
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    });
}

#[test]
fn the_same_keys_are_found() {
    let grammars = Grammars::load(Audience::Oracle);
    with_both(|tessera, redis| {
        let (known, mut differences) = (names(redis), BTreeMap::new());
        for command in grammars.generator(None, 1).take(4_000).flatten() {
            let name = command.arguments[0]
                .escape_ascii()
                .to_string()
                .to_lowercase();
            let prefix = [b"COMMAND".to_vec(), b"GETKEYSANDFLAGS".to_vec()];
            let request = [&prefix[..], &command.arguments].concat();
            let [ours, theirs] = [tessera.call(&request), redis.call(&request)];
            if ours == theirs || !known.contains(&name) {
                continue;
            }
            // Redis guesses at the keys of some malformed requests, and reports only the first STORE.
            let is_malformed = match (&ours, redis.call(&command.arguments)) {
                (Frame::Error(_), Frame::Error(_)) => true,
                // A script need have no keys, so a bad count finds none.
                (Frame::Array(keys), Frame::Error(_)) if keys.is_empty() => {
                    let count = command.arguments.get(2);
                    (name.starts_with("eval") || name.starts_with("fcall"))
                        && count.is_some_and(|count| parse_integer(count).is_none())
                }
                _ => false,
            };
            let stores_again = name.starts_with("georadius") && items(&ours).len() > 2;
            if !is_malformed && !stores_again {
                let (ours, theirs) = (text(&ours), text(&theirs));
                differences.insert(name, format!("{command}: {ours}\n  in Redis: {theirs}\n"));
            }
        }
        let differences: String = differences.into_values().collect();
        assert!(differences.is_empty(), "{differences}");
    });
}

#[test]
fn missing_commands_are_documented() {
    with_both(|tessera, redis| {
        let theirs = BTreeSet::from_iter(names(redis).iter().map(|name| name.to_lowercase()));
        let missing = &theirs - &names(tessera);
        let mut groups: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for name in &missing {
            if !(name.split_once('|')).is_some_and(|(container, _)| missing.contains(container)) {
                let group = text(field(&docs(redis, name), "group").unwrap());
                let name = name.to_ascii_uppercase().replace('|', " ");
                groups.entry(group).or_default().push(format!("`{name}`"));
            }
        }
        let mut table = "| Redis's group | Commands |\n|---|---|\n".to_owned();
        for (group, names) in groups {
            table += &format!("| {group} | {} |\n", names.join(", "));
        }
        assert_current("commands.md", "--test oracle missing_commands", &table);
    });
}

#[test]
fn settings_have_the_same_defaults_and_errors() {
    const SET_BY_THE_HARNESS: [&str; 3] = ["port", "bind", "dir"];
    with_both(|tessera, redis| {
        let mut differences = Vec::new();
        for pair in items(&redis.run("CONFIG GET *")).chunks(2) {
            let name = text(&pair[0]);
            if SET_BY_THE_HARNESS.contains(&&*name) {
                continue;
            }
            let mut lines = vec![format!("CONFIG GET {name}")];
            let default = text(&pair[1]);
            // Free text takes anything, and `maxmemory-clients` is refused for another reason.
            if !default.is_empty() && !default.contains(' ') && name != "maxmemory-clients" {
                lines.extend(["?", "-9999999999"].map(|bad| format!("CONFIG SET {name} {bad}")));
            }
            for line in lines {
                let [ours, theirs] =
                    [tessera.run(&line), redis.run(&line)].map(|reply| text(&reply));
                // `tls-auth-clients-user` also takes this choice of Valkey's.
                let ours = ours.replace("CN, URI, off", "CN, off");
                differences
                    .extend((ours != theirs).then(|| format!("{line}: {ours}, not {theirs}")));
            }
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    });
}

#[test]
fn a_rule_may_name_any_command_of_redis() {
    with_both(|tessera, redis| {
        for name in names(redis) {
            tessera.check(&format!("ACL SETUSER someone -{name} +{name}"), "OK");
        }
    });
}

#[test]
fn every_setting_of_valkey_is_known() {
    let servers = [Server::tessera(1, &[]), Server::start(Program::Valkey, &[])];
    let [mut tessera, mut valkey] = servers.each_ref().map(Server::connect);
    let settings = valkey.run("CONFIG GET *");
    let mut names: Vec<_> = items(&settings).iter().step_by(2).map(text).collect();
    assert!(names.len() > 200, "{names:?}");
    names.retain(|name| items(&tessera.call(&["CONFIG", "GET", name])).is_empty());
    assert!(names.is_empty(), "{names:?}");
}
