//! JSON text must be taken exactly if serde_json takes it, and what is printed must be JSON too.

#![no_main]

use serde_json::Value;
use tessera_fuzz::{JSON, run, seed};
use tessera_protocol::Frame;
use tessera_testkit::node::words;

fn seed_values() {
    let requests = JSON.requests().into_iter();
    seed(requests.filter_map(|it| it.get(3).filter(|_| it[0] == b"JSON.SET").cloned()));
}

fn check(text: &[u8]) {
    let set = |key: &str, options: &[&str]| {
        let options = options.iter().map(|word| Vec::from(*word)).collect();
        [
            words(&format!("JSON.SET {key} $")),
            vec![text.into()],
            options,
        ]
        .concat()
    };
    let precision = ["FP16", "BF16", "FP32", "FP64"][text.len() % 4];
    let mut node = run([set("plain", &[]), set("typed", &["FPHA", precision])]);
    let mut stored = |key: &str| match node.ask_of("JSON.GET", key.as_bytes()) {
        Frame::Bulk(printed) => Some(serde_json::from_slice::<Value>(&printed)),
        _ => None,
    };
    let (plain, typed) = (stored("plain"), stored("typed"));
    let verdicts = [Some(serde_json::from_slice(text)), plain, typed];
    // The other parser does not round exactly, which matters at the largest double.
    let is_range = |error: &serde_json::Error| error.to_string().starts_with("number out of range");
    if !(verdicts.iter().flatten()).any(|it| it.as_ref().is_err_and(is_range)) {
        let [theirs, plain, typed] = verdicts;
        assert_eq!(plain.map(Result::unwrap).is_some(), theirs.unwrap().is_ok());
        typed.map(Result::unwrap);
    }
}

libfuzzer_sys::fuzz_target!(init: seed_values(), |text: &[u8]| check(text));
