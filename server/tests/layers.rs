//! Holds the server's modules to the order in which `lib.rs` declares them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// From the bottom up.
fn layers() -> Vec<String> {
    let declared = |line: &str| {
        let name = line.trim_start_matches("pub ").strip_prefix("mod ")?;
        Some(name.strip_suffix(';')?.to_owned())
    };
    let text = fs::read_to_string(source().join("lib.rs")).unwrap();
    text.lines().filter_map(declared).collect()
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => (entries.flat_map(|entry| files(entry.unwrap().path()))).collect(),
        Err(_) => Vec::from_iter(
            path.extension()
                .is_some_and(|it| it == "rs")
                .then_some(path),
        ),
    }
}

/// A layer's code without comments, file by file. A unit test may build a whole server, so tests are
/// left out.
fn code_of(layer: &str) -> Vec<(PathBuf, String)> {
    let paths = [source().join(layer), source().join(format!("{layer}.rs"))];
    let read = |path: PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let lines = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines();
        let code: String = lines
            .filter(|line| !line.trim().starts_with("//"))
            .collect();
        (path.strip_prefix(source()).unwrap().to_owned(), code)
    };
    (paths
        .into_iter()
        .filter(|path| path.exists())
        .flat_map(files))
    .filter(|path| !path.ends_with("tests.rs"))
    .map(read)
    .collect()
}

/// The first words of the paths that follow `root` in the code.
fn named_after(root: &str, code: &str) -> BTreeSet<String> {
    let word = |text: &str| -> String {
        let letters = text.trim_start().chars();
        letters
            .take_while(|it| it.is_alphanumeric() || *it == '_')
            .collect()
    };
    let names = code
        .split(root)
        .skip(1)
        .flat_map(|rest| match rest.strip_prefix('{') {
            Some(list) => (list.split(';').next().unwrap().split(','))
                .map(word)
                .collect(),
            None => vec![word(rest)],
        });
    names.collect()
}

/// The layers that a file names, from the crate's root or by climbing to it.
fn imports(path: &Path, code: &str) -> BTreeSet<String> {
    let depth = path.components().count() - usize::from(path.ends_with("mod.rs"));
    &named_after("crate::", code) | &named_after(&"super::".repeat(depth), code)
}

#[test]
fn a_layer_imports_only_those_below_it() {
    let (layers, mut faults, mut count) = (layers(), Vec::new(), 0);
    for (at, layer) in layers.iter().enumerate() {
        for (path, code) in code_of(layer) {
            let imports = imports(&path, &code);
            count += imports.len();
            let above = layers[at + 1..].iter().filter(|it| imports.contains(*it));
            faults.extend(above.map(|above| format!("{} imports {above}", path.display())));
        }
    }
    assert!(layers.len() > 15 && count > 300, "too little was read");
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_way_to_name_a_layer_is_seen() {
    let code = "use crate::{net, cluster::View}; use super::super::order::Op; crate::acl::check()";
    let found = imports(Path::new("config/live.rs"), code);
    assert!(found.into_iter().eq(["acl", "cluster", "net", "order"]));
}
