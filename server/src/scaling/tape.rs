//! Requests that are encoded beforehand, so that a trial spends its time in the server.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;
use tessera_protocol::{encode_request, slot};
use tessera_shard::shard_of_slot;

use super::Options;

const VALUE: &[u8] = &[b'x'; 32];
const VALUE_REPLY: usize = "$32\r\n\r\n".len() + VALUE.len();
const MGET_KEYS: usize = 10;
const ZIPF_EXPONENT: f64 = 0.99;
/// A thread's tapes name this many keys before they repeat: too many for its cache to hold.
const KEYS_ON_A_THREAD: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Workload {
    Get,
    Set,
    Zipf,
    Mget,
    #[value(name = "rendezvous-1")]
    Rendezvous1,
    #[value(name = "rendezvous-10")]
    Rendezvous10,
}

#[derive(Default)]
pub(super) struct Pipeline {
    requests: Range<usize>,
    pub(super) commands: usize,
    pub(super) reply_bytes: usize,
}

#[derive(Default)]
pub(super) struct Tape {
    bytes: Vec<u8>,
    pipelines: Vec<Pipeline>,
    played: usize,
    repeats: bool,
}

fn key(number: u32) -> Vec<u8> {
    format!("key:{number:012}").into_bytes()
}

impl Tape {
    /// Writes a core's share of the keys, once.
    pub(super) fn fill(options: &Options, core: usize) -> Self {
        let mut tape = Self::default();
        for number in (core as u32..options.keys).step_by(options.shards.into()) {
            tape.add(&[b"SET", &key(number), VALUE], "+OK\r\n".len(), options);
        }
        tape
    }

    /// The workload, without end.
    pub(super) fn load(options: &Options, core: usize) -> Self {
        let (workload, shards) = (options.workload, usize::from(options.shards));
        let zipf = Zipf::new(options.keys.into(), ZIPF_EXPONENT).expect("there are keys");
        let mut random = SmallRng::seed_from_u64(core as u64);
        let draw = |random: &mut SmallRng| match workload {
            Workload::Zipf => key((random.sample(zipf) as u32).clamp(1, options.keys) - 1),
            _ => key(random.random_range(0..options.keys)),
        };
        let (keys_in_command, rendezvous_percent) = match workload {
            Workload::Mget => (MGET_KEYS, 0),
            Workload::Rendezvous1 => (1, 1),
            Workload::Rendezvous10 => (1, 10),
            _ => (1, 0),
        };
        let keys = KEYS_ON_A_THREAD.min(options.keys as usize);
        let commands = keys / shards.div_ceil(options.threads.get()) / keys_in_command;
        let mut tape = Self {
            repeats: true,
            ..Self::default()
        };
        for _ in 0..commands.next_multiple_of(options.pipeline.into()) {
            let first = draw(&mut random);
            if random.random_ratio(rendezvous_percent, 100) {
                let shard = |key: &[u8]| shard_of_slot(slot(key), shards);
                let second = std::iter::repeat_with(|| draw(&mut random))
                    .find(|key| *key != first && (shards == 1 || shard(key) != shard(&first)))
                    .expect("the draws have no end");
                let command: [&[u8]; _] = [b"COPY", &first, &second, b"REPLACE"];
                tape.add(&command, ":1\r\n".len(), options);
            } else if workload == Workload::Mget {
                let others: Vec<_> = (1..MGET_KEYS).map(|_| draw(&mut random)).collect();
                let mut command: Vec<&[u8]> = vec![b"MGET", &first];
                command.extend(others.iter().map(Vec::as_slice));
                tape.add(&command, "*10\r\n".len() + MGET_KEYS * VALUE_REPLY, options);
            } else if workload == Workload::Set {
                tape.add(&[b"SET", &first, VALUE], "+OK\r\n".len(), options);
            } else {
                tape.add(&[b"GET", &first], VALUE_REPLY, options);
            }
        }
        tape
    }

    fn add(&mut self, command: &[&[u8]], reply_bytes: usize, options: &Options) {
        let is_full = |last: &Pipeline| last.commands == usize::from(options.pipeline);
        if self.pipelines.last().is_none_or(is_full) {
            self.pipelines.push(Pipeline {
                requests: self.bytes.len()..self.bytes.len(),
                ..Pipeline::default()
            });
        }
        encode_request(&mut self.bytes, command);
        let pipeline = self.pipelines.last_mut().expect("there is one by now");
        pipeline.requests.end = self.bytes.len();
        pipeline.commands += 1;
        pipeline.reply_bytes += reply_bytes;
    }

    pub(super) fn has_ended(&self) -> bool {
        !self.repeats && self.played == self.pipelines.len()
    }

    pub(super) fn next_pipeline(&mut self) -> Option<(&[u8], &Pipeline)> {
        if self.repeats && self.played == self.pipelines.len() {
            self.played = 0;
        }
        let pipeline = self.pipelines.get(self.played)?;
        self.played += 1;
        Some((&self.bytes[pipeline.requests.clone()], pipeline))
    }
}
