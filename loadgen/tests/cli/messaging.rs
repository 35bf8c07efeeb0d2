//! The scenarios with consumers, against a broker that can lose and repeat messages.

use std::collections::{HashSet, VecDeque};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use crate::mock::{Command, array, say, serve};
use crate::{assert_fails, report};

const SCENARIOS: [&str; 3] = ["queue", "consumer-group", "pubsub"];

#[derive(Default)]
struct Broker {
    /// How many times the first messages are delivered. The rest are delivered once.
    copies: VecDeque<usize>,
    messages: VecDeque<Vec<u8>>,
    /// Blocked workers, and whether each reads a stream.
    workers: VecDeque<(TcpStream, bool)>,
    subscribers: Vec<TcpStream>,
    entries: u64,
    unacknowledged: HashSet<Vec<u8>>,
}

impl Broker {
    fn start(copies: &[usize]) -> (u16, Arc<Mutex<Self>>) {
        let broker = Arc::new(Mutex::new(Self {
            copies: copies.to_vec().into(),
            ..Self::default()
        }));
        let shared = Arc::clone(&broker);
        (
            serve(move |command, stream| shared.lock().unwrap().handle(command, stream)),
            broker,
        )
    }

    fn handle(&mut self, command: &Command, stream: &TcpStream) {
        match &command[0][..] {
            name @ (b"BRPOP" | b"XREADGROUP") => {
                self.workers
                    .push_back((stream.try_clone().unwrap(), name != b"BRPOP"));
                return self.deliver();
            }
            b"SUBSCRIBE" => self.subscribers.push(stream.try_clone().unwrap()),
            b"XACK" => self.unacknowledged.retain(|id| !command[3..].contains(id)),
            b"LPUSH" | b"XADD" | b"PUBLISH" => {
                let copies = self.copies.pop_front().unwrap_or(1);
                self.messages
                    .extend(vec![command.last().unwrap().clone(); copies]);
                self.deliver();
            }
            _ => {}
        }
        say(stream, ":1\r\n");
    }

    fn deliver(&mut self) {
        while self.workers.len() + self.subscribers.len() > 0
            && let Some(message) = self.messages.pop_front()
        {
            for subscriber in &self.subscribers {
                say(subscriber, array(&[b"message", b"channel", &message]));
            }
            match self.workers.pop_front() {
                Some((worker, true)) => {
                    self.entries += 1;
                    let id = format!("{}-0", self.entries);
                    let head = format!("*1\r\n*2\r\n+stream\r\n*1\r\n*2\r\n+{id}\r\n");
                    say(
                        &worker,
                        [head.into_bytes(), array(&[b"m", &message])].concat(),
                    );
                    self.unacknowledged.insert(id.into_bytes());
                }
                Some((worker, false)) => say(&worker, array(&[b"list", &message])),
                None => {}
            }
        }
    }
}

#[test]
fn every_message_is_delivered_timed_and_acknowledged() {
    for (scenario, delivered) in SCENARIOS.into_iter().zip([200, 200, 600]) {
        let (port, broker) = Broker::start(&[]);
        let report = report(
            port,
            &format!("-s {scenario} -n 200 -c 2 -t 2 -P 4 --consumers 3"),
            0,
        );
        assert_eq!(report["messages"]["sent"], 200);
        assert_eq!(report["messages"]["delivered"], delivered);
        assert_eq!(report["messages"]["end_to_end"]["count"], delivered);
        assert!(broker.lock().unwrap().unacknowledged.is_empty());
    }
}

#[test]
fn lost_and_repeated_messages_fail_the_run() {
    for scenario in SCENARIOS {
        let port = Broker::start(&[1, 0, 3, 0, 0]).0;
        let report = report(port, &format!("-s {scenario} -n 20 -c 1 --timeout 1s"), 3);
        assert_eq!(report["messages"]["lost"], 3, "{scenario}");
        assert_eq!(report["messages"]["repeated"], 2, "{scenario}");
    }
}

#[test]
fn a_message_that_nobody_sent_is_refused() {
    let port = serve(|_, stream| say(stream, array(&[b"list", &[0xff; 32]])));
    assert_fails(port, "-s queue -n 5 -c 1", "what no producer sent");
}
