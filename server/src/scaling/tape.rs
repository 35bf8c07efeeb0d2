//! Requests that are encoded beforehand, so that a trial spends its time in the server.

use std::ops::Range;

use tessera_protocol::encode_request;

const KEY_PREFIX: &str = "key:";
const KEY_DIGITS: usize = 12;

pub(super) fn key(number: u32) -> Vec<u8> {
    format!("{KEY_PREFIX}{number:0KEY_DIGITS$}").into_bytes()
}

#[derive(Default)]
pub(super) struct Pipeline {
    requests: Range<usize>,
    pub(super) commands: usize,
    pub(super) reply_bytes: usize,
}

/// Keys that are drawn anew each time they are played. A cache would learn those that repeat.
struct Redrawn {
    keys: u32,
    random: fastrand::Rng,
    /// Where each command's key has its digits.
    digits: Vec<usize>,
    /// Every group of four digits, by its value.
    groups: Vec<[u8; 4]>,
}

#[derive(Default)]
pub(super) struct Tape {
    bytes: Vec<u8>,
    pipelines: Vec<Pipeline>,
    /// The commands in a pipeline.
    depth: usize,
    played: usize,
    repeats: bool,
    redrawn: Option<Redrawn>,
}

impl Tape {
    pub(super) fn new(depth: u16) -> Self {
        Self {
            depth: depth.into(),
            ..Self::default()
        }
    }

    pub(super) fn repeat(&mut self) {
        self.repeats = true;
    }

    /// Call it before adding commands, each of which must then have a key.
    pub(super) fn redraw_keys(&mut self, keys: u32, seed: u64) {
        let group = |value: u32| [1000, 100, 10, 1].map(|unit| b'0' + (value / unit % 10) as u8);
        self.redrawn = Some(Redrawn {
            keys,
            random: fastrand::Rng::with_seed(seed),
            digits: Vec::new(),
            groups: (0..10_000).map(group).collect(),
        });
    }

    /// Whether it cannot know which of its GETs will miss.
    pub(super) fn may_miss(&self) -> bool {
        self.redrawn.is_some()
    }

    pub(super) fn add(&mut self, command: &[&[u8]], reply_bytes: usize) {
        let start = self.bytes.len();
        if (self.pipelines.last()).is_none_or(|last| last.commands == self.depth) {
            self.pipelines.push(Pipeline {
                requests: start..start,
                ..Pipeline::default()
            });
        }
        encode_request(&mut self.bytes, command);
        if let Some(redrawn) = &mut self.redrawn {
            let key = memchr::memmem::find(&self.bytes[start..], KEY_PREFIX.as_bytes());
            (redrawn.digits).push(start + key.expect("it has a key") + KEY_PREFIX.len());
        }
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
        if let Some(redrawn) = &mut self.redrawn {
            for &at in &redrawn.digits[self.played * self.depth..][..pipeline.commands] {
                let number = redrawn.random.u32(..redrawn.keys) as usize;
                let groups =
                    [100_000_000, 10_000, 1].map(|unit| redrawn.groups[number / unit % 10_000]);
                self.bytes[at..at + KEY_DIGITS].copy_from_slice(groups.as_flattened());
            }
        }
        self.played += 1;
        Some((&self.bytes[pipeline.requests.clone()], pipeline))
    }
}
