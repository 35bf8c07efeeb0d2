//! Logging in, TLS, Unix sockets, and reports on several targets.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::{fs, thread};

use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::mock::{array, each_command, hang_up, record, serve};
use crate::{Run, assert_fails, report};

/// Answers each command with its last argument.
fn echo(stream: impl Read + Write) {
    each_command(stream, |command, stream| {
        _ = stream.write_all(&array(&[command.last().unwrap()]));
    });
}

#[test]
fn credentials_are_sent_but_never_shown() {
    let (port, log) = record("+OK\r\n");
    let variables = [
        ("TESSERA_LOADGEN_USER", "alice"),
        ("TESSERA_LOADGEN_PASSWORD", "secret 1"),
    ];
    let targets =
        format!("--target 127.0.0.1:{port} --target redis://:secret%402@127.0.0.1:{port}");
    for output in ["-q", "--json -", "--html -", "--help"] {
        let run = Run::with(&variables, &format!("{targets} -n 1 -c 1 {output}"));
        assert_eq!(run.code, 0, "{}", run.stderr);
        assert!(!run.stdout.contains("secret") && !run.stdout.contains("alice"));
    }
    let log = log.lock().unwrap();
    assert!(log.contains(&"AUTH alice secret 1".into()) && log.contains(&"AUTH secret@2".into()));

    let port = record("-ERR unknown command 'AUTH', with args beginning with: 'secret'\r\n").0;
    assert_fails(port, "-a secret", "AUTH failed: ERR unknown command\n");
    assert_fails(port, "--user alice", "--user needs a --password");
}

/// A server that demands a client certificate. One self-signed certificate serves both sides, and
/// is written to `NAME.crt` and `NAME.key`.
fn serve_tls(name: &str) -> u16 {
    let made = rcgen::generate_simple_self_signed(["cache.test".to_owned()]).unwrap();
    let stem = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(stem.with_extension("crt"), made.cert.pem()).unwrap();
    fs::write(stem.with_extension("key"), made.signing_key.serialize_pem()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "it is the provider that the program has")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
    let config = (ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions())
    .unwrap()
    .with_client_cert_verifier(clients.build().unwrap())
    .with_single_cert(vec![made.cert.der().clone()], key);
    let config = Arc::new(config.unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            socket.set_nodelay(true).unwrap();
            let tls = ServerConnection::new(config.clone()).unwrap();
            thread::spawn(move || echo(StreamOwned::new(tls, socket)));
        }
    });
    port
}

#[test]
fn tls_carries_small_and_large_values_both_ways() {
    let port = serve_tls("both");
    let tls = "--cacert both.crt --sni cache.test --cert both.crt --key both.key --timeout 60";
    for (count, size) in [(500, 10), (6, 1_000_000)] {
        let load = format!("{tls} -n {count} -c 2 -P 3 --mix set --value-size {size}");
        for load in [format!("{load} --reconnect-interval {}", count / 5), load] {
            assert_eq!(report(port, &load, 0)["total"]["count"], count);
        }
    }
}

#[test]
fn tls_checks_the_server_unless_told_not_to() {
    let port = serve_tls("checked");
    serve_tls("other");
    let client = "-n 1 -c 1 --cert checked.crt --key checked.key";
    let refuses = |options, cause| assert_fails(port, &format!("{client} {options}"), cause);
    refuses("--cacert checked.crt", "not valid for name");
    refuses(
        "--cacert other.crt --sni cache.test",
        "invalid peer certificate",
    );
    refuses("--cacert checked.key", "checked.key has no certificate");
    let mismatch = "--insecure --cert checked.crt --key other.key";
    assert_fails(port, mismatch, "not the key of --cert");
    report(port, &format!("{client} --insecure"), 0);
    assert_fails(port, "--insecure", "PING failed");
}

#[test]
fn a_unix_socket_is_a_target() {
    let path = std::env::temp_dir().join(format!("tessera-loadgen-{}", std::process::id()));
    let listener = UnixListener::bind(&path).unwrap();
    thread::spawn(move || listener.incoming().flatten().for_each(echo));
    let runs = ["--socket ", "--target unix://"]
        .map(|option| Run::with(&[], &format!("{option}{} -n 20 -c 1", path.display())));
    fs::remove_file(&path).unwrap();
    for run in runs {
        let heading = format!("{}: 20 operations", path.display());
        assert!(run.stdout.starts_with(&heading), "{}", run.stderr);
    }
}

#[test]
fn a_target_that_fails_does_not_lose_the_others() {
    let (good, bad) = (record("+OK\r\n").0, serve(|_, stream| hang_up(stream)));
    let targets = [("a", good), ("b", bad), ("c", good)]
        .map(|(label, port)| format!("--target {label}=127.0.0.1:{port}"));
    let run = Run::with(&[], &format!("{} -n 9 -c 1 --json -", targets.join(" ")));
    assert!(run.code == 1 && run.stderr.contains("b: connection lost"));
    let reports: Vec<Value> = serde_json::from_str(&run.stdout).unwrap();
    let labels: Vec<_> = reports.iter().map(|report| &report["target"]).collect();
    assert_eq!(labels, ["a", "c"]);
}

#[test]
fn the_terminal_and_the_page_compare_the_same_rates() {
    let port = record("$-1\r\n").0;
    let targets = format!("--target a=127.0.0.1:{port} --target b=127.0.0.1:{port}");
    let files = "--html same.html --json same.json";
    let run = Run::with(
        &[],
        &format!("{targets} -s cache-aside -n 200 -c 2 {files}"),
    );
    let read =
        |name| fs::read_to_string(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)).unwrap();
    let reports: Value = serde_json::from_str(&read("same.json")).unwrap();
    let last_line = run
        .stdout
        .lines()
        .rfind(|line| line.starts_with("b "))
        .unwrap();
    let shown = last_line.split_whitespace().nth(1).unwrap();
    let rate: f64 = shown.replace(',', "").parse().unwrap();
    assert!((rate - reports[1]["operations_per_second"].as_f64().unwrap()).abs() <= 0.5);
    assert!(read("same.html").contains(&format!(">{shown}</td>")));
}

#[test]
fn the_page_has_charts_and_keeps_text_as_text() {
    let port = record("-ERR <img>\r\n").0;
    // One request leaves the charts with next to nothing to draw.
    for load in ["-n 1", "-n 50 --rate 1000"] {
        let arguments = format!("--target <script>=127.0.0.1:{port} --command <i> -c 1 {load}");
        let page = Run::with(&[], &format!("{arguments} --html -")).stdout;
        assert!(page.matches("<svg").count() >= 3);
        for tag in ["script", "img", "i", "I"] {
            assert!(
                page.contains(&format!("&lt;{tag}&gt;")) && !page.contains(&format!("<{tag}>"))
            );
        }
    }
}
