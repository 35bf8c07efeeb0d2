//! Runs that fail, fall behind or are stopped, and what they leave in the files.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::mock::{hang_up, record, say, serve};
use crate::{Run, assert_fails, program, report};

#[test]
fn a_missed_rate_fails_the_run_unless_that_is_allowed() {
    let (port, load) = (record("+OK\r\n").0, "--rate 500M -d 100ms -c 2");
    let missed = report(port, load, 4);
    assert_eq!(missed["rate_missed"], true);
    let count = |field: &str| missed[field].as_u64().unwrap();
    assert_eq!(count("operations") + count("unsent"), 50_000_000);
    let allowed = Run::new(port, &format!("{load} --allow-missed-rate"));
    assert!(allowed.code == 0 && allowed.stderr.contains("the rate was missed"));
}

#[test]
fn a_run_without_results_leaves_every_file_as_it_was() {
    // Nothing else can take the port while this holds it, and it accepts no connection.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_port = silent.local_addr().unwrap().port();
    for port in [silent_port, serve(|_, stream| hang_up(stream))] {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let options = ["json", "html", "hdr-log"];
        options
            .iter()
            .for_each(|it| fs::write(path(it), "old").unwrap());
        let files = options.map(|it| format!("--{it} {}", path(it).display()));
        let run = Run::new(port, &format!("--timeout 200ms {}", files.join(" ")));
        assert_eq!(run.code, 1);
        assert!(
            options
                .iter()
                .all(|it| fs::read(path(it)).unwrap() == b"old")
        );
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), options.len());
    }
}

#[test]
fn a_report_goes_through_a_link_and_keeps_the_files_mode() {
    let (port, folder) = (record("+OK\r\n").0, tempfile::tempdir().unwrap());
    let (file, link) = (folder.path().join("file"), folder.path().join("link"));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    let (file_name, link_name) = (file.display(), link.display());
    assert_eq!(Run::new(port, &format!("-n 1 --json {link_name}")).code, 0);
    assert!(link.is_symlink() && fs::read(&file).unwrap().starts_with(b"{"));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_fails(
        port,
        &format!("--json {link_name} --html {file_name}"),
        "two reports",
    );
    assert_fails(port, &format!("--html {file_name}/a"), "cannot write");
}

#[test]
fn a_server_that_dies_leaves_partial_results() {
    let mut answers = 0..100;
    let port = serve(move |_, stream| match answers.next() {
        Some(_) => say(stream, "+OK\r\n"),
        None => hang_up(stream),
    });
    let partial = report(port, "-n 1000 -c 1", 1);
    assert!(
        partial["partial"]
            .as_str()
            .unwrap()
            .contains("connection lost")
    );
    assert_eq!(
        (&partial["operations"], &partial["unanswered"]),
        (&100.into(), &1.into())
    );
}

#[test]
fn a_signal_leaves_partial_results() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let (sender, commands) = mpsc::channel();
        let port = serve(move |_, stream| {
            _ = sender.send(());
            say(stream, "+OK\r\n");
        });
        let mut child = program(&format!("-p {port} -d 100s --rate 100 -c 1 --json -"));
        let child = child.spawn().unwrap();
        commands.recv_timeout(Duration::from_secs(100)).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        let partial: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert_eq!(partial["partial"], "interrupted");
        assert_eq!(partial["operations"], 1 + commands.try_iter().count());
    }
}
