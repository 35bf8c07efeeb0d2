//! Packs a source's snapshot and stream into requests for the target.
//!
//! Each request is for one of the target's shards, and short enough to delay none of its clients.
//! Keys of different slots do not depend on each other, so only each shard's order is kept.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use tessera_protocol::slot;
use tessera_shard::{
    Chunk, Flags, Group, Reach, SlotMask, dump_libraries, shard_of_slot, slot_of_key, split_keys,
};

use super::Export;
use super::ingest::for_each_command;
use super::link::request;
use super::task::{Ending, Setback};
use crate::client::Conditions;
use crate::cluster::Cluster;
use crate::command::slots;
use crate::host::process::clock_millis;
use crate::order::{Snapshot, Tap};
use crate::persistence::Task;

/// About how much a request holds. From 32 KiB, the target would run each in a batch of its own.
const LOAD: usize = 24 << 10;
/// A key with a longer record goes in pieces, and no shard of the target decodes it.
const PIECE: usize = 256 << 10;
/// How far the snapshot is made ahead of its sending, unless writers would have to wait for that.
const AHEAD: usize = 4 << 20;

pub(super) fn overflow() -> Setback {
    Setback::failure(
        "The target is further behind than client-output-buffer-limit allows a replica",
    )
}

struct Packer {
    token: String,
    verb: &'static str,
    /// By the target's shard.
    loads: Vec<Vec<u8>>,
    requests: VecDeque<Vec<u8>>,
    /// In both of those.
    bytes: usize,
}

impl Packer {
    fn new(export: &Export, verb: &'static str) -> Self {
        Self {
            token: export.token.to_string(),
            verb,
            loads: vec![Vec::new(); export.shards],
            requests: VecDeque::new(),
            bytes: 0,
        }
    }

    fn push(&mut self, words: &[&[u8]]) {
        self.requests.push_back(request(words));
        self.bytes += self.requests.back().map_or(0, Vec::len);
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        (self.requests.pop_front()).inspect(|request| self.bytes -= request.len())
    }

    fn ingest(&mut self, shard: &str, rest: &[&[u8]]) {
        let token = self.token.clone();
        let first = ["CLUSTER", "INGEST", &token, shard].map(str::as_bytes);
        self.push(&[&first, rest].concat());
    }

    #[inline]
    fn add(&mut self, slot: u16, bytes: &[u8]) {
        let shard = shard_of_slot(slot, self.loads.len());
        self.loads[shard].extend_from_slice(bytes);
        self.bytes += bytes.len();
        if self.loads[shard].len() >= LOAD {
            self.close(shard);
        }
    }

    fn close(&mut self, shard: usize) {
        let mut load = std::mem::take(&mut self.loads[shard]);
        if !load.is_empty() {
            self.bytes -= load.len();
            self.ingest(&shard.to_string(), &[self.verb.as_bytes(), &load]);
        }
        load.clear();
        load.shrink_to(2 * LOAD);
        self.loads[shard] = load;
    }

    fn close_all(&mut self) {
        (0..self.loads.len()).for_each(|shard| self.close(shard));
    }

    /// `last_of` is the key's slot, if its record ends with these bytes.
    fn add_pieces(&mut self, bytes: &[u8], last_of: Option<u16>) {
        let (token, count) = (self.token.clone(), bytes.len().div_ceil(PIECE).max(1));
        for number in 1..=count {
            let piece = &bytes[(number - 1) * PIECE..bytes.len().min(number * PIECE)];
            let is_last = number == count && last_of.is_some();
            let words = [
                b"CLUSTER",
                b"HANDOFF",
                &b"PIECE"[..],
                token.as_bytes(),
                piece,
                b"LAST",
            ];
            self.push(&words[..5 + usize::from(is_last)]);
        }
        if let Some(slot) = last_of {
            let shard = shard_of_slot(slot, self.loads.len());
            self.ingest(&shard.to_string(), &[b"STAGED"]);
        }
    }
}

/// The key of which the snapshot has given some pieces.
#[derive(Default)]
struct OpenKey {
    /// Those that have yet to be packed.
    bytes: Vec<u8>,
    /// Present once some have been.
    slot: Option<u16>,
}

impl Packer {
    fn add_keys(&mut self, bytes: &[u8]) -> Ending {
        Ok(split_keys(bytes, |slot, record| match record.len() {
            ..=PIECE => self.add(slot, record),
            _ => self.add_pieces(record, Some(slot)),
        })?)
    }

    fn add_chunk(&mut self, chunk: &Chunk, open: &mut OpenKey) -> Ending {
        if chunk.piece_of.is_none() {
            return self.add_keys(&chunk.bytes);
        }
        open.bytes.extend_from_slice(&chunk.bytes);
        match (chunk.leaves_open().is_some(), open.slot) {
            (true, _) if open.bytes.len() < PIECE => return Ok(()),
            (true, slot) => {
                open.slot = Some(slot.map_or_else(|| slot_of_key(&open.bytes), Ok)?);
                self.add_pieces(&open.bytes, None);
            }
            (false, None) => self.add_keys(&open.bytes)?,
            (false, Some(_)) => self.add_pieces(&open.bytes, open.slot.take()),
        }
        open.bytes.clear();
        Ok(())
    }
}

/// What the persistence thread has for the export, in this order.
pub(super) enum Delivery {
    /// The stream from the snapshot's instant.
    Tap(Tap),
    Request(Vec<u8>),
    End(Ending),
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    is_abandoned: AtomicBool,
}

/// A snapshot of the slots, which is made in its turn among saves and full syncs.
pub(super) struct SlotSnapshot {
    deliveries: Receiver<Delivery>,
    backlog: Arc<Backlog>,
}

impl SlotSnapshot {
    /// It fails rather than keep more than `limit` bytes.
    pub(super) fn request(cluster: &'static Cluster, export: &Export, limit: usize) -> Self {
        let ((sender, deliveries), backlog) = (crossbeam_channel::unbounded(), Arc::default());
        let mut producer = Producer {
            cluster,
            packer: Packer::new(export, "KEYS"),
            sender,
            backlog: Arc::clone(&backlog),
            limit,
        };
        let slots = export.slots.iter().collect();
        cluster.persistence.plan(|agenda| {
            agenda.add(Task::Other, move |_| {
                let ending = producer.run(slots);
                _ = producer.sender.send(Delivery::End(ending));
            })
        });
        Self {
            deliveries,
            backlog,
        }
    }

    pub(super) fn next(&self, patience: Duration) -> Option<Delivery> {
        let delivery = self.deliveries.recv_timeout(patience).ok()?;
        if let Delivery::Request(request) = &delivery {
            self.backlog.bytes.fetch_sub(request.len(), Relaxed);
        }
        Some(delivery)
    }

    pub(super) fn bytes(&self) -> usize {
        self.backlog.bytes.load(Relaxed)
    }
}

impl Drop for SlotSnapshot {
    fn drop(&mut self) {
        self.backlog.is_abandoned.store(true, Relaxed);
    }
}

struct Producer {
    cluster: &'static Cluster,
    packer: Packer,
    sender: Sender<Delivery>,
    backlog: Arc<Backlog>,
    limit: usize,
}

impl Producer {
    fn run(&mut self, slots: SlotMask) -> Ending {
        self.deliver()?;
        let (order, now) = (self.cluster.order, clock_millis());
        let (mut snapshot, tap) = Snapshot::begin_for_slots(order, now, slots, self.limit);
        _ = self.sender.send(Delivery::Tap(tap));
        snapshot.wait_for_outline();
        if !snapshot.libraries.is_empty() {
            let payload = dump_libraries(snapshot.libraries.iter().map(AsRef::as_ref));
            (self.packer).push(&[b"FUNCTION", b"RESTORE", &payload, b"REPLACE"]);
        }
        let mut open = OpenKey::default();
        for chunk in snapshot {
            self.packer.add_chunk(&chunk, &mut open)?;
            self.deliver()?;
        }
        self.packer.close_all();
        self.deliver()
    }

    /// Passes on the finished requests, and waits until there is room for more.
    fn deliver(&mut self) -> Ending {
        let (cluster, backlog) = (self.cluster, &self.backlog);
        while let Some(request) = self.packer.pop() {
            backlog.bytes.fetch_add(request.len(), Relaxed);
            _ = self.sender.send(Delivery::Request(request));
        }
        loop {
            let (bytes, conditions) = (backlog.bytes.load(Relaxed), cluster.gate.conditions());
            if backlog.is_abandoned.load(Relaxed)
                || cluster.persistence.check_interruption().is_err()
            {
                return Err(Setback::failure("The server is stopping"));
            } else if bytes <= AHEAD {
                return Ok(());
            } else if conditions.contains(Conditions::SNAPSHOT_BEHIND) {
                return (bytes <= self.limit).then_some(()).ok_or_else(overflow);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// The changes to the slots since the snapshot's instant.
pub(super) struct SlotStream {
    tap: Tap,
    slots: SlotMask,
    packer: Packer,
}

impl SlotStream {
    pub(super) fn new(tap: Tap, export: &Export) -> Self {
        Self {
            tap,
            slots: export.slots.iter().collect(),
            packer: Packer::new(export, "COMMANDS"),
        }
    }

    /// How much has been taken in, and not taken out.
    pub(super) fn bytes(&self) -> usize {
        self.packer.bytes
    }

    /// Takes in what the journal has had since the last call.
    pub(super) fn take_in(&mut self, cluster: &'static Cluster) -> Ending {
        let effects = self.tap.take().ok_or_else(overflow)?;
        let (settings, packer) = (&cluster.config.get().keyspace, &mut self.packer);
        for_each_command(&effects, settings, |entry, _, args, bytes| {
            let (command, keys) = (&entry.command, || slots::keys(entry, args));
            let slot = match slots::slot_of(entry, args) {
                _ if command.flags.contains(Flags::PUBSUB) => return Ok(()),
                Ok(Some(slot)) if self.slots.contains(slot) => slot,
                // Each node has its own definitions of indexes. Other writes without keys are flushes.
                Ok(None) if entry.group != Group::Search => {
                    return Err(Setback::Cancellation(command.name.into()));
                }
                Err(_) if keys().iter().any(|key| self.slots.contains(slot(key))) => {
                    return Err(Setback::failure("A command has changed several slots"));
                }
                _ => return Ok(()),
            };
            if matches!(command.reach, Reach::All | Reach::AllIf(_)) {
                packer.close_all();
                packer.ingest("ALL", &[packer.verb.as_bytes(), bytes]);
            } else {
                packer.add(slot, bytes);
            }
            Ok(())
        })
    }

    /// All that has been taken in.
    pub(super) fn take_out(&mut self) -> Vec<Vec<u8>> {
        self.packer.close_all();
        std::iter::from_fn(|| self.packer.pop()).collect()
    }
}
