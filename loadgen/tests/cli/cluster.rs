//! `--cluster`, against two nodes that redirect, refuse and fail as a test decides.

use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use socket2::{Domain, Socket, Type};
use tessera_protocol::slot;

use crate::mock::{hang_up, record, say, serve};
use crate::{assert_fails, report};

#[derive(Default)]
struct Nodes {
    ports: Vec<u16>,
    /// What CLUSTER SLOTS says: the first node has the slots below this, and the second the rest.
    split: u16,
    /// Each command that either node got, with the node's number.
    log: Vec<(usize, String)>,
}

impl Nodes {
    /// `answer` gives the reply to the last command of the log, or nothing to hang up.
    fn start(split: u16, answer: fn(&mut Nodes, usize, &str) -> String) -> (u16, Arc<Mutex<Self>>) {
        let nodes = Arc::new(Mutex::new(Self {
            split,
            ..Self::default()
        }));
        let ports = [0, 1].map(|node| {
            let nodes = Arc::clone(&nodes);
            serve(move |command, stream| {
                let command = String::from_utf8(command.join(&b' ')).unwrap();
                nodes.lock().unwrap().handle(node, &command, stream, answer);
            })
        });
        nodes.lock().unwrap().ports = ports.into();
        (ports[0], nodes)
    }

    fn handle(
        &mut self,
        node: usize,
        command: &str,
        stream: &TcpStream,
        answer: fn(&mut Nodes, usize, &str) -> String,
    ) {
        if command == "CLUSTER SLOTS" {
            let ranges = [(0, self.split), (self.split, 16384)]
                .into_iter()
                .zip(&self.ports);
            let ranges: Vec<_> = (ranges.filter(|((first, end), _)| first < end))
                .map(|((first, end), port)| {
                    format!("*3\r\n:{first}\r\n:{}\r\n*2\r\n$-1\r\n:{port}\r\n", end - 1)
                })
                .collect();
            return say(stream, format!("*{}\r\n{}", ranges.len(), ranges.concat()));
        }
        self.log.push((node, command.into()));
        match answer(self, node, command) {
            reply if reply.is_empty() => hang_up(stream),
            reply => say(stream, reply + "\r\n"),
        }
    }

    fn got(&self, node: usize) -> Vec<&str> {
        let own = self.log.iter().filter(|(at, _)| *at == node);
        own.map(|(_, command)| command.as_str()).collect()
    }
}

fn slot_of(command: &str) -> u16 {
    slot(command.split(' ').nth(1).unwrap().as_bytes())
}

#[test]
fn each_command_goes_to_the_owner_of_its_key() {
    let (port, nodes) = Nodes::start(8000, |_, _, _| "$-1".into());
    let report = report(port, "--cluster -s cache-aside -n 300 -c 3 -t 2 -P 8", 0);
    assert_eq!(report["operations"], 300);
    let log = &nodes.lock().unwrap().log;
    assert_eq!(log.len(), 600);
    assert!(
        log.iter()
            .all(|(node, command)| *node == usize::from(slot_of(command) >= 8000))
    );
}

#[test]
fn a_moved_transaction_is_sent_again_whole_and_the_slot_stays_moved() {
    let (port, nodes) = Nodes::start(16384, |nodes, node, command| match (node, command) {
        (1, _) | (_, "MULTI") => "+OK".into(),
        (_, "EXEC") => "-EXECABORT".into(),
        _ => {
            nodes.split = 0;
            format!("-MOVED {} :{}", slot_of(command), nodes.ports[1])
        }
    });
    let report = report(port, "--cluster -s rate-limit-counter -n 5 -c 1 -k 1", 0);
    assert_eq!(
        (&report["cluster"]["moved"], &report["total"]["count"]),
        (&1.into(), &20.into())
    );
    let nodes = nodes.lock().unwrap();
    assert_eq!(nodes.got(1), nodes.got(0).repeat(5));
}

#[test]
fn ask_is_followed_for_one_command_only() {
    let (port, nodes) = Nodes::start(16384, |nodes, node, command| match node {
        0 => format!("-ASK {} 127.0.0.1:{}", slot_of(command), nodes.ports[1]),
        _ => "+OK".into(),
    });
    let report = report(port, "--cluster --mix get -n 3 -c 1 -k 1", 0);
    assert_eq!(
        (&report["cluster"]["ask"], &report["total"]["count"]),
        (&3.into(), &3.into())
    );
    assert_eq!(
        nodes.lock().unwrap().got(1),
        ["ASKING", "GET key:000000000000"].repeat(3)
    );
}

#[test]
fn refusals_are_tried_again() {
    let (port, _) = Nodes::start(16384, |nodes, _, _| {
        ["-TRYAGAIN", "-CLUSTERDOWN", "-LOADING", "+OK"][nodes.log.len() - 1].into()
    });
    let counts = &report(port, "--cluster -n 1 -c 1", 0)["cluster"];
    assert_eq!(
        (&counts["try_again"], &counts["down"]),
        (&1.into(), &2.into())
    );
}

#[test]
fn endless_refusals_and_redirections_become_errors() {
    let (down, _) = Nodes::start(16384, |_, _, _| "-CLUSTERDOWN".into());
    let (circular, _) = Nodes::start(16384, |nodes, node, _| {
        format!("-MOVED 1 :{}", nodes.ports[1 - node])
    });
    for port in [down, circular] {
        let report = report(port, "--cluster -n 2 -c 2 --timeout 1", 3);
        assert_eq!(report["total"]["errors"], 2);
    }
}

#[test]
fn a_command_in_flight_on_a_lost_connection_fails_and_is_not_repeated() {
    let (port, nodes) = Nodes::start(16384, |nodes, _, _| match nodes.log.len() {
        3 => String::new(),
        _ => ":1".into(),
    });
    let report = report(port, "--cluster --mix incr -n 10 -c 1", 3);
    assert_eq!(
        (&report["total"]["errors"], &report["cluster"]["lost_links"]),
        (&1.into(), &1.into())
    );
    assert_eq!(nodes.lock().unwrap().log.len(), 10);
}

#[test]
fn a_server_that_is_no_cluster_is_refused() {
    for (reply, cause) in [
        (
            "-ERR no cluster\r\n",
            "CLUSTER SLOTS failed: ERR no cluster",
        ),
        ("*0\r\n", "no node serves a slot"),
        ("*1\r\n*2\r\n:0\r\n:16384\r\n", "not a map of slots"),
    ] {
        assert_fails(record(reply).0, "--cluster", cause);
    }
}

#[test]
fn a_primary_that_cannot_be_reached_counts_as_down_for_as_long_as_it_is() {
    // This port is bound but does not listen, so it refuses connections.
    let dead = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    dead.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let dead_port = dead.local_addr().unwrap().as_socket().unwrap().port();
    let (port, nodes) = Nodes::start(16384, |nodes, _, _| {
        nodes.split = 0;
        format!("-MOVED 1 :{}", nodes.ports[1])
    });
    nodes.lock().unwrap().ports[1] = dead_port;
    let report = report(port, "--cluster -n 1 -c 1 --timeout 2s", 3);
    assert!(report["cluster"]["down"].as_u64() > Some(0));
    assert!(report["outages"][0]["seconds"].as_f64() > Some(1.0));
}

#[test]
fn wait_follows_its_write_and_does_not_make_it_run_again() {
    let (port, nodes) = Nodes::start(8000, |_, _, command| match command {
        "WAIT 1 0" => "-UNBLOCKED".into(),
        _ => ":1".into(),
    });
    report(
        port,
        "--cluster --command 'INCR {key}' --command 'WAIT 1 0' -n 20 -c 1",
        3,
    );
    let log = &nodes.lock().unwrap().log;
    assert_eq!(log.len(), 40);
    assert!(log.chunks(2).all(|pair| pair[0].0 == pair[1].0));
}

#[test]
fn a_replay_keeps_a_clients_order_across_nodes() {
    let (port, nodes) = Nodes::start(8000, |_, _, _| "+OK".into());
    let commands: Vec<_> = (0..50).map(|key| format!("get {key}")).collect();
    let lines = commands
        .iter()
        .map(|it| format!("1.0 [0 a] {it}\n1.0 [1 a] del other\n"));
    let capture = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&capture, lines.collect::<String>()).unwrap();
    let options = format!(
        "--cluster -c 2 --speed max --replay {}",
        capture.path().display()
    );
    assert_eq!(
        report(port, &options, 0)["replay"]["skipped"][0]["count"],
        50
    );
    let log = &nodes.lock().unwrap().log;
    assert!(log.iter().map(|(_, command)| command).eq(&commands));
    assert!(
        log.iter()
            .all(|(node, it)| *node == usize::from(slot_of(it) >= 8000))
    );
}
