//! Keeps the generated parts of the pages under docs/ equal to the tables that they come from.

use std::path::Path;
use std::{env, fs};

const END: &str = "<!-- End of the generated part -->\n";

/// Fails unless the page has `generated` between its markers. With `TESSERA_WRITE_DOCS` set, it
/// puts the text there instead. `test` holds the arguments with which `cargo test` runs the caller.
pub(crate) fn assert_current(page: &str, test: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../docs")
        .join(page);
    let command = format!("TESSERA_WRITE_DOCS=1 cargo test {test}");
    let begin = format!("<!-- Generated: {command} -->\n");
    let text = fs::read_to_string(&path).unwrap();
    let (before, rest) = text.split_once(&begin).expect("the opening marker");
    let (_, after) = rest.split_once(END).expect("the closing marker");
    let current = format!("{before}{begin}\n{generated}\n{END}{after}");
    if env::var_os("TESSERA_WRITE_DOCS").is_some() {
        fs::write(&path, current).unwrap();
    } else {
        assert!(text == current, "docs/{page} is stale; run: {command}");
    }
}
