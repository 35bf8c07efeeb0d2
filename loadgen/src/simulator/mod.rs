//! Runs the production engine against a server of known delays and capacity, on a virtual clock.
//!
//! The sockets are real. The server runs inside the worker's wait, and time moves only there, so
//! the results are the same however busy the machine is.

mod studies;
mod tests;

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use tessera_protocol::Frame;

use crate::engine::clock::{Clock, Poller, TICK, Usage, nanos};
use crate::engine::connection::{Connection, Direct, Service};
use crate::engine::job::Job;
use crate::engine::phase::Phase;
use crate::net::link::Link;
use crate::net::target::Target;
use crate::options::{Options, Settings};
use crate::run::Run;
use crate::study::trial::measure;
use crate::workload::Load;

const MS: u64 = 1_000_000;

/// A server that runs one command at a time. Times are nanoseconds.
#[derive(Clone, Default)]
struct Model {
    /// What each command takes, so the capacity is its inverse.
    service: u64,
    /// What the network adds to each reply.
    distance: u64,
    /// It runs nothing in this time.
    pause: Range<u64>,
    /// What the load generator spends on each command.
    generator_cost: u64,
}

#[derive(Default)]
struct Server {
    /// Each connection, and what has arrived of its next command.
    streams: Vec<(UnixStream, Vec<u8>)>,
    free_at: u64,
    /// When each reply is due, and on which connection.
    replies: VecDeque<(u64, usize)>,
    /// Each command, with its time of arrival and its connection.
    log: Vec<(u64, usize, String)>,
}

struct Simulation {
    model: Model,
    target: Target,
    now: AtomicU64,
    running: AtomicU64,
    server: Mutex<Server>,
}

impl Model {
    fn run(&self, options: &str) -> Run {
        self.simulate(&Options::of(options).settings).0
    }

    fn simulate(&self, settings: &Settings) -> (Run, Server) {
        let simulation = Simulation {
            model: self.clone(),
            target: Target::all(&Options::of("").access, settings)
                .unwrap()
                .remove(0),
            now: 0.into(),
            running: 0.into(),
            server: Mutex::default(),
        };
        let phase = Phase {
            name: None,
            settings,
            service: &simulation,
            clock: &simulation,
            is_stopped: || false,
        };
        let run = measure(phase, &Load::new(settings).unwrap()).unwrap();
        (run, simulation.server.into_inner().unwrap())
    }
}

impl Server {
    fn receive(&mut self, model: &Model, now: u64) -> u64 {
        let before = self.log.len();
        for (number, (stream, input)) in self.streams.iter_mut().enumerate() {
            _ = stream.read_to_end(input);
            while let Ok((Frame::Array(words), len)) = Frame::parse(input) {
                input.drain(..len);
                let words = words.iter().map(|word| match word {
                    Frame::Bulk(word) => String::from_utf8_lossy(word),
                    other => panic!("not an argument: {other:?}"),
                });
                self.log
                    .push((now, number, words.collect::<Vec<_>>().join(" ")));
                let start = match self.free_at.max(now) {
                    start if model.pause.contains(&start) => model.pause.end,
                    start => start,
                };
                self.free_at = start + model.service;
                self.replies
                    .push_back((self.free_at + model.distance, number));
            }
        }
        (self.log.len() - before) as u64
    }

    fn answer(&mut self, now: u64) {
        while let Some(&(_, number)) = self.replies.front().filter(|(due, _)| *due <= now) {
            self.replies.pop_front();
            self.streams[number].0.write_all(b"+OK\r\n").unwrap();
        }
    }
}

impl Clock for Simulation {
    fn now(&self) -> u64 {
        self.now.load(Relaxed)
    }

    fn usage(&self) -> Usage {
        Usage {
            running: self.running.load(Relaxed),
            waiting: 0,
        }
    }

    fn wait(&self, poller: &mut Poller, wake: u64) -> io::Result<()> {
        let mut server = self.server.lock().unwrap();
        let cost = server.receive(&self.model, self.now()) * self.model.generator_cost;
        self.running.fetch_add(cost, Relaxed);
        let now = self.now() + cost;
        let next_reply = server.replies.front().map_or(u64::MAX, |(due, _)| *due);
        let now = now.max(wake.min(next_reply).min(now + nanos(TICK)));
        self.now.store(now, Relaxed);
        server.answer(now);
        poller.poll(Duration::ZERO)
    }
}

impl Service for Simulation {
    fn connect<'a>(&'a self, job: Box<dyn Job + 'a>, _: usize) -> Result<Box<dyn Connection + 'a>> {
        let (ours, theirs) = UnixStream::pair()?;
        theirs.set_nonblocking(true)?;
        (self.server.lock().unwrap().streams).push((theirs, Vec::new()));
        let link = Link::new(OwnedFd::from(ours).into(), None)?;
        Ok(Box::new(Direct::new(&self.target, link, job)))
    }

    fn call_all(&self, _: &[String]) -> Result<()> {
        Ok(())
    }
}
