//! What HOTKEYS finds under load. Its replies are in transcripts/hotkeys.txt.

use std::thread;

use crate::support::server::Server;

/// The reply of HOTKEYS GET that ends with this list.
fn ending(name: &str, list: &str) -> String {
    format!(r#"[[..., "{name}", {list}]]"#)
}

#[test]
fn the_cores_counts_add_up_exactly_among_many_cold_keys() {
    let server = Server::tessera(
        4,
        &["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"],
    );
    let mut admin = server.connect();
    admin.check("HOTKEYS START METRICS 1 NET COUNT 2", "OK");
    thread::scope(|scope| {
        for writer in 0..4 {
            let mut client = server.connect();
            let round = move |at| {
                [
                    format!("GET {writer}:{at}"),
                    "GET hot".into(),
                    "MGET a a".into(),
                ]
            };
            scope.spawn(move || {
                for start in 0..30 {
                    client.pipeline((start * 100..(start + 1) * 100).flat_map(round));
                }
            });
        }
    });
    // The two commands and their replies have 27 and 42 bytes.
    let list = format!(r#"["a", {}, "hot", {}]"#, 12_000 * 42, 12_000 * 27);
    admin.check("HOTKEYS GET", &ending("by-net-bytes", &list));
}

#[test]
fn a_slow_key_leads_by_time() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    client.check("HOTKEYS START METRICS 1 CPU COUNT 1", "OK");
    client.check("GET quick", "(nil)");
    // On a loaded machine any one command may take long.
    let script = r#"EVAL "for i = 1, 100000 do end" 1 slow"#;
    assert!(crate::support::eventually(|| {
        client.check(script, "(nil)");
        let found = crate::support::notation::show(Some(&client.run("HOTKEYS GET")));
        found.contains("slow") && !found.contains("quick")
    }));
}

#[test]
fn a_command_of_a_transaction_counts_its_own_bytes() {
    let server = Server::tessera(4, &[]);
    let mut client = server.connect();
    client.pipeline(["MULTI", "HOTKEYS START METRICS 1 NET", "SET a 1", "EXEC"]);
    client.pipeline(["MULTI", "GET a", "MGET bb c", "EXEC"]);
    let list = r#"["a", 59, "bb", 21, "c", 21]"#;
    client.check("HOTKEYS GET", &ending("by-net-bytes", list));
}

#[test]
fn a_sample_is_about_its_share() {
    let server = Server::tessera(2, &[]);
    let mut client = server.connect();
    client.check("HOTKEYS START METRICS 1 NET SAMPLE 10", "OK");
    client.pipeline(["GET a"].repeat(5000));
    let expected = r#"[[..., "net-bytes-all-commands-all-slots", 125000, ..., "by-net-bytes", ["a", 8000..17000]]]"#;
    client.check("HOTKEYS GET", expected);
}
