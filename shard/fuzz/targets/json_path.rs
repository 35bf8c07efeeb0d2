//! Reads and writes at a path, in a packed document and in a large one.

#![no_main]

use tessera_fuzz::{JSON, run, seed};
use tessera_testkit::node::words;

const DOCUMENT: &str = r#"{"a":"tea2","b":true,"n":-1.5,"list":[1,"é",[2.5,0.5],{"a":"^t","n":1}],"map":{"a":null,"m":{}},"pad":"PAD"}"#;
const FILTERS: [&str; 3] = [
    r#"$..[?(@.n>=1.5&&(@["a"]!='x\''||$.list[0]==@))].*"#,
    r#"list[?@..*=~"^(?i)[a-c\\p{Greek}]+\\d{1,3}?\\b$"]"#,
    "$.*[?(@[?(@<$.n)]||$.a=~@.a)][-3::2]",
];

fn seed_paths() {
    let paths = (JSON.requests().into_iter()).filter_map(|request| request.get(2).cloned());
    seed(FILTERS.map(Vec::from).into_iter().chain(paths));
}

fn check(path: &[u8]) {
    let at_path = |start: &str| [words(start), vec![path.into()]].concat();
    let set = |padding: usize| {
        let document = DOCUMENT.replace("PAD", &"x".repeat(padding));
        words(&format!("JSON.SET k $ {document}"))
    };
    let write = match path.len() % 4 {
        0 => at_path("JSON.DEL k"),
        1 => [at_path("JSON.SET k"), words("[0]")].concat(),
        2 => [at_path("JSON.MERGE k"), words(r#"{"a":null,"m":{"n":1}}"#)].concat(),
        _ => [at_path("JSON.NUMINCRBY k"), words("0.1")].concat(),
    };
    for padding in [1, 1100] {
        run([set(padding), at_path("JSON.GET k"), write.clone()]);
    }
}

libfuzzer_sys::fuzz_target!(init: seed_paths(), |path: &[u8]| check(path));
