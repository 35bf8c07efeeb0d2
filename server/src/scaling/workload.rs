//! What each workload sends, and what it needs of the server.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;
use tessera_protocol::{encode_request, slot};
use tessera_shard::shard_of_slot;

use super::Options;
use super::tape::{Tape, key};
use crate::config::Config;
use crate::server::Server;

const VALUE: &[u8] = &[b'x'; 32];
const VALUE_REPLY: &[u8] = b"$32\r\nxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\r\n";
const OK: &[u8] = b"+OK\r\n";
const ONE: &[u8] = b":1\r\n";
/// The replies of a cache, in which a GET may miss.
pub(super) const CACHE_REPLIES: [&[u8]; 3] = [VALUE_REPLY, OK, b"$-1\r\n"];
const LIBRARY: &[u8] = b"#!lua name=bench
redis.register_function('read', function(keys) return redis.call('GET', keys[1]) end)";
const MGET_KEYS: usize = 10;
const ZIPF_EXPONENT: f64 = 0.99;
/// A thread's tapes name this many keys before they repeat: too many for its cache to hold.
const KEYS_ON_A_THREAD: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Workload {
    Get,
    Set,
    Zipf,
    /// Nine GETs to one SET, of twice as many keys as fit under allkeys-lru
    EvictingGet,
    /// SETs of twice as many keys as fit under allkeys-lru
    EvictingSet,
    /// SETs that go into the replication stream's backlog
    StreamedSet,
    /// SETs that go into an append-only file, in the working directory
    AppendedSet,
    Mget,
    #[value(name = "rendezvous-1")]
    Rendezvous1,
    #[value(name = "rendezvous-10")]
    Rendezvous10,
    /// A function that reads its one declared key
    Fcall,
    /// Messages to as many channels as there are publishers, each with one subscriber
    Publish,
}

impl Workload {
    pub(super) fn evicts(self) -> bool {
        matches!(self, Self::EvictingGet | Self::EvictingSet)
    }

    /// On each core.
    pub(super) fn subscribers(self, options: &Options) -> usize {
        match self {
            Self::Publish => options.connections.into(),
            _ => 0,
        }
    }

    pub(super) fn configure(self, config: &mut Config) {
        config.persistence.save.points.clear();
        config.persistence.appendonly = self == Self::AppendedSet;
        config.persistence.auto_aof_rewrite_percentage = 0;
    }

    /// A count that the load must raise, with its name. Other threads must be running the cores.
    pub(super) fn side_effect(self, server: &Server) -> Option<(&'static str, u64)> {
        let evicted = || {
            (server.order).with_all_shards(|db| {
                (db.shards().iter().map(|shard| shard.stats.evicted_keys)).sum()
            })
        };
        let offset = || server.replication.read(|state| state.history.offset());
        match self {
            Self::EvictingGet | Self::EvictingSet => Some(("evicted keys", evicted())),
            Self::StreamedSet => Some(("bytes in the replication stream", offset())),
            Self::AppendedSet => Some(("records in the file", server.order.journal.records())),
            _ => None,
        }
    }
}

fn channel(number: usize) -> Vec<u8> {
    format!("channel:{number:08}").into_bytes()
}

/// A subscriber's request, the reply to that, and each message that it then gets.
pub(super) fn subscription(number: usize) -> [Vec<u8>; 3] {
    let (channel, [mut request, mut reply, mut message]) = (channel(number), Default::default());
    encode_request(&mut request, &[b"SUBSCRIBE", &channel[..]]);
    encode_request(&mut reply, &[b"subscribe", &channel[..]]);
    // The count of subscriptions is a third element.
    reply[1] = b'3';
    reply.extend_from_slice(ONE);
    encode_request(&mut message, &[b"message", &channel[..], VALUE]);
    [request, reply, message]
}

/// Writes a core's share of the keys, once.
pub(super) fn fill(options: &Options, core: usize) -> Tape {
    let mut tape = Tape::new(options.pipeline);
    if options.workload != Workload::Publish {
        for number in (core as u32..options.keys).step_by(options.shards()) {
            tape.add(&[b"SET", &key(number), VALUE], OK.len());
        }
    }
    tape
}

/// Readies a server that has its keys. One core plays the tape.
pub(super) fn prepare(options: &Options, server: &'static Server) -> Tape {
    let mut tape = Tape::new(options.pipeline);
    match options.workload {
        Workload::EvictingGet | Workload::EvictingSet => {
            let limit = server.order.budget.used().to_string();
            let policy: [&[u8]; _] = [b"CONFIG", b"SET", b"maxmemory-policy", b"allkeys-lru"];
            tape.add(&policy, OK.len());
            tape.add(
                &[b"CONFIG", b"SET", b"maxmemory", limit.as_bytes()],
                OK.len(),
            );
        }
        Workload::StreamedSet => crate::replication::keep_history(server.replication, true),
        Workload::Fcall => tape.add(&[b"FUNCTION", b"LOAD", LIBRARY], "$5\r\nbench\r\n".len()),
        _ => {}
    }
    tape
}

/// The workload, without end.
pub(super) fn load(options: &Options, core: usize) -> Tape {
    let (workload, shards) = (options.workload, options.shards());
    let zipf = Zipf::new(options.keys.into(), ZIPF_EXPONENT).expect("there are keys");
    let random = &mut SmallRng::seed_from_u64(core as u64);
    let draw = |random: &mut SmallRng| match workload {
        Workload::Zipf => key((random.sample(zipf) as u32).clamp(1, options.keys) - 1),
        Workload::Publish => {
            channel(random.random_range(0..shards * workload.subscribers(options)))
        }
        _ => key(random.random_range(0..options.keys)),
    };
    let (keys_in_command, set_percent, copy_percent) = match workload {
        Workload::Set | Workload::EvictingSet | Workload::StreamedSet | Workload::AppendedSet => {
            (1, 100, 0)
        }
        Workload::EvictingGet => (1, 10, 0),
        Workload::Mget => (MGET_KEYS, 0, 0),
        Workload::Rendezvous1 => (1, 0, 1),
        Workload::Rendezvous10 => (1, 0, 10),
        _ => (1, 0, 0),
    };
    let keys = KEYS_ON_A_THREAD.min(options.keys as usize);
    let cores_on_a_thread = match options.kind {
        super::Kind::Timed(_) => shards.div_ceil(options.threads()),
        super::Kind::Counted(_) => shards,
    };
    let commands = (keys / cores_on_a_thread / keys_in_command).max(1);
    let mut tape = Tape::new(options.pipeline);
    tape.repeat();
    if workload.evicts() {
        tape.redraw_keys(2 * options.keys, random.random());
    }
    for _ in 0..commands.next_multiple_of(options.pipeline.into()) {
        let first = draw(random);
        if random.random_ratio(copy_percent, 100) {
            let shard = |key: &[u8]| shard_of_slot(slot(key), shards);
            let second = std::iter::repeat_with(|| draw(random))
                .find(|key| *key != first && (shards == 1 || shard(key) != shard(&first)))
                .expect("the draws have no end");
            tape.add(&[b"COPY", &first, &second, b"REPLACE"], ONE.len());
        } else if random.random_ratio(set_percent, 100) {
            tape.add(&[b"SET", &first, VALUE], OK.len());
        } else if workload == Workload::Mget {
            let others: Vec<_> = (1..MGET_KEYS).map(|_| draw(random)).collect();
            let mut command: Vec<&[u8]> = vec![b"MGET", &first];
            command.extend(others.iter().map(Vec::as_slice));
            tape.add(&command, "*10\r\n".len() + MGET_KEYS * VALUE_REPLY.len());
        } else if workload == Workload::Fcall {
            tape.add(&[b"FCALL", b"read", b"1", &first], VALUE_REPLY.len());
        } else if workload == Workload::Publish {
            tape.add(&[b"PUBLISH", &first, VALUE], ONE.len());
        } else {
            tape.add(&[b"GET", &first], VALUE_REPLY.len());
        }
    }
    tape
}
