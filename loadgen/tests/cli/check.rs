//! `--check`, against a store that fails as a test decides.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::mock::{array, hang_up, say, serve};
use crate::report;

#[derive(Default)]
struct Store {
    values: HashMap<Vec<u8>, Vec<u8>>,
    /// What a replica that is behind has.
    copy: HashMap<Vec<u8>, Vec<u8>>,
    writes: u64,
}

/// After each write, `mishap` may change the store, and gives the reply or nothing to hang up.
fn check(options: &str, code: i32, mishap: fn(&mut Store) -> &'static str) -> Value {
    let store = Arc::new(Mutex::new(Store::default()));
    let shared = Arc::clone(&store);
    let port = serve(move |command, stream| {
        let store = &mut *shared.lock().unwrap();
        match &command[0][..] {
            b"GET" => match store.values.get(&command[1]) {
                Some(value) => say(stream, &array(&[value])[4..]),
                None => say(stream, "$-1\r\n"),
            },
            b"SET" => {
                store.values.insert(command[1].clone(), command[2].clone());
                store.writes += 1;
                match mishap(store) {
                    "" => hang_up(stream),
                    reply => say(stream, format!("{reply}\r\n")),
                }
            }
            b"WAIT" => say(
                stream,
                format!(":{}\r\n", u8::from(!(41..=60).contains(&store.writes))),
            ),
            _ => say(
                stream,
                format!(":{}\r\n", store.values.remove(&command[1]).iter().len()),
            ),
        }
    });
    let report = report(port, &format!("--check -n 100 {options}"), code);
    assert!(store.lock().unwrap().values.is_empty());
    let counts = [
        "acknowledged",
        "unconfirmed",
        "lost",
        "corrupt",
        "unverified",
    ];
    counts.map(|name| report["check"][name].clone()).into()
}

fn fail_over_after_60(store: &mut Store) -> &'static str {
    match store.writes {
        40 => store.copy = store.values.clone(),
        60 => store.values = store.copy.clone(),
        _ => {}
    }
    "+OK"
}

#[test]
fn a_sound_server_passes() {
    let options = "-k 12 -c 3 -t 2 -P 4 --distribution zipf --value-size 32-99 --random-values";
    assert_eq!(check(options, 0, |_| "+OK"), json!([100, 0, 0, 0, 0]));
}

#[test]
fn every_lost_write_is_counted_whether_or_not_its_key_is_used_again() {
    for keys in ["-k 1", "-k 7", "-k 1M"] {
        assert_eq!(
            check(&format!("-c 1 {keys}"), 3, fail_over_after_60),
            json!([100, 0, 20, 0, 0])
        );
    }
}

#[test]
fn a_write_that_no_replica_confirmed_may_be_lost() {
    assert_eq!(
        check("-c 1 -k 7 --wait 1", 0, fail_over_after_60),
        json!([80, 20, 0, 0, 0])
    );
}

#[test]
fn a_write_without_a_reply_may_be_kept_or_not() {
    let breaking = |store: &mut Store| {
        match store.writes {
            10 => return "",
            19 => store.copy = store.values.clone(),
            20 => {
                store.values = store.copy.clone();
                return "";
            }
            _ => {}
        }
        "+OK"
    };
    assert_eq!(check("-c 1 -k 3", 0, breaking), json!([98, 2, 0, 0, 0]));
}

#[test]
fn a_changed_value_and_a_server_that_takes_no_write_fail_the_check() {
    let corrupting = |store: &mut Store| {
        if store.writes == 50 {
            store.values.values_mut().for_each(|value| value.push(b'!'));
        }
        "+OK"
    };
    assert_eq!(check("-c 1 -k 2", 3, corrupting), json!([100, 0, 0, 2, 0]));
    assert_eq!(
        check("-c 1 -k 1M --wait 1", 3, |_| "-OOM"),
        json!([0, 100, 0, 0, 0])
    );
}
