//! Plays the disk: it stores the journal at its own pace, and takes snapshots at random instants.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tessera_protocol::Frame;
use tessera_shard::{Expiring, Outline};
use tessera_testkit::node::{Node, Request, show};

use super::machine::{Machine, START_MICROS};
use super::{Scenario, TRACE};
use crate::order::{JournalChunk, Snapshot, WriteOutcome};
use crate::persistence::load;
use crate::server::Server;

type Data = BTreeMap<(u16, Vec<u8>), Vec<Frame>>;

pub(super) struct Recorder {
    server: &'static Server,
    /// The journal between cuts. Each but the last ends at a snapshot's instant.
    increments: Vec<Vec<u8>>,
    is_writing: bool,
    /// How much of the last increment there was when the last write ended.
    stored: usize,
    under_way: Option<Snapshot>,
    /// For each snapshot, how many steps of the trace precede it.
    pub(super) instants: Vec<usize>,
    snapshots: Vec<Data>,
}

fn node(server: &Server) -> Node {
    let mut node = Node::new(
        server.order.shards().min(2),
        &server.config.get().keyspace,
        0,
        Expiring::Never,
    );
    (node.context.now, node.context.effects.is_on) = (START_MICROS / 1000, false);
    node
}

impl Recorder {
    pub(super) fn new(machine: &Machine) -> Self {
        machine.server.order.cut_journal(true);
        Self {
            server: machine.server,
            increments: Vec::new(),
            is_writing: false,
            stored: 0,
            under_way: None,
            instants: Vec::new(),
            snapshots: Vec::new(),
        }
    }

    pub(super) fn act(&mut self, rng: &mut Rng) {
        match rng.u16(..600) {
            0 if self.under_way.is_none() => self.begin_snapshot(),
            1..30 => self.follow_snapshot(),
            30..400 => self.write(),
            _ => {}
        }
    }

    /// Begins a write, or ends one.
    pub(super) fn write(&mut self) {
        let journal = &self.server.order.journal;
        if std::mem::take(&mut self.is_writing) {
            self.stored = self.increments.last().map_or(0, Vec::len);
            return journal.written(WriteOutcome::Stored, self.server.order);
        }
        self.is_writing = true;
        for chunk in journal.take(Duration::ZERO, self.server.order).0 {
            match chunk {
                JournalChunk::Commands(bytes) => self.increments.last_mut().unwrap().extend(bytes),
                JournalChunk::Cut => self.increments.push(Vec::new()),
            }
        }
    }

    /// How many stored commands since the last cut have this first argument.
    pub(super) fn stored_changes_of(&self, key: &str) -> usize {
        let units = units(&self.increments.last().unwrap()[..self.stored]);
        let requests = units.iter().flatten();
        requests
            .filter(|(_, words)| words[1] == key.as_bytes())
            .count()
    }

    /// Stores all that waits, and tells whether there was anything.
    pub(super) fn flush(&mut self) -> bool {
        let size =
            |increments: &[Vec<u8>]| increments.len() + increments.last().map_or(0, Vec::len);
        let (was_writing, before) = (self.is_writing, size(&self.increments));
        (0..2 + usize::from(was_writing)).for_each(|_| self.write());
        was_writing || size(&self.increments) != before
    }

    pub(super) fn begin_snapshot(&mut self) {
        self.instants.push(TRACE.with_borrow(Vec::len));
        self.under_way = Some(Snapshot::begin(self.server.order, 0, Some(true), || ()).0);
    }

    fn follow_snapshot(&mut self) {
        let Some(snapshot) = &mut self.under_way else {
            return;
        };
        (self.server.order.snapshots.events.1.try_iter()).for_each(|event| snapshot.receive(event));
        let Some(mut snapshot) = self.under_way.take_if(|snapshot| snapshot.has_ended()) else {
            return;
        };
        let mut file = snapshot.outline.header(&[], &[]);
        file.extend(snapshot.by_ref().flat_map(|chunk| chunk.bytes));
        file.extend(Outline::END.into_iter().chain([0; 8]));
        let mut node = node(self.server);
        let options = load::Options {
            settings: &self.server.config.get().keyspace,
            shards: node.shards.len(),
            now: node.context.now,
            drop_expired: false,
            verify_checksum: false,
            size: None,
        };
        node.shards = load::rdb(&mut &file[..], options, &Default::default())
            .unwrap()
            .shards;
        self.snapshots.push(node.data());
    }

    /// Runs the machine until it rests with everything stored.
    pub(super) fn settle(&mut self, mut settle: impl FnMut()) {
        loop {
            settle();
            let had_snapshot = self.under_way.is_some();
            self.follow_snapshot();
            if !self.flush() && !had_snapshot {
                return;
            }
        }
    }

    /// Each snapshot must be what the journal up to it makes.
    pub(super) fn check_snapshots(&self, scenario: Scenario) {
        let mut node = node(self.server);
        assert_eq!(self.increments.len(), self.snapshots.len() + 1);
        for (increment, snapshot) in self.increments.iter().zip(&self.snapshots) {
            units(increment)
                .iter()
                .for_each(|unit| replay(&mut node, unit));
            assert_eq!(
                &node.data(),
                snapshot,
                "{scenario:?}: a snapshot is not its journal"
            );
        }
    }

    /// Every snapshot, and every prefix of the journal, must be as with one shard.
    pub(super) fn check_against(&self, serial: &Self, scenario: Scenario) {
        assert_eq!(
            self.snapshots, serial.snapshots,
            "{scenario:?}: snapshots differ"
        );
        let [ours, theirs] = [self, serial].map(|recorder| units(&recorder.increments.concat()));
        let [mut our_node, mut their_node] = [self.server; 2].map(node);
        for (our_unit, their_unit) in ours.iter().zip(&theirs) {
            replay(&mut our_node, our_unit);
            replay(&mut their_node, their_unit);
            let shown = |unit: &Unit| {
                unit.iter()
                    .map(|(_, request)| show(request))
                    .collect::<Vec<_>>()
            };
            // The pieces of a scattered command differ from the whole only in form.
            assert!(
                our_unit == their_unit || our_node.data() == their_node.data(),
                "{scenario:?}: the journal has {:?}, not {:?}",
                shown(our_unit),
                shown(their_unit)
            );
        }
        assert_eq!(ours.len(), theirs.len(), "{scenario:?}");
    }
}

/// A command or a transaction, with each command's database.
type Unit = Vec<(u16, Request)>;

fn units(mut journal: &[u8]) -> Vec<Unit> {
    let (mut units, mut database, mut is_open) = (Vec::<Unit>::new(), None, false);
    while !journal.is_empty() {
        let (frame, len) = Frame::parse(journal).unwrap();
        journal = &journal[len..];
        let request = tessera_testkit::node::texts(frame);
        match &request[0][..] {
            b"SELECT" => database = str::from_utf8(&request[1]).unwrap().parse().ok(),
            b"MULTI" => {
                assert!(!std::mem::replace(&mut is_open, true));
                units.push(Unit::new());
            }
            b"EXEC" => assert!(std::mem::take(&mut is_open)),
            _ if is_open => units.last_mut().unwrap().push((database.unwrap(), request)),
            _ => units.push(vec![(database.unwrap(), request)]),
        }
    }
    assert!(!is_open, "a transaction is cut");
    units
}

fn replay(node: &mut Node, unit: &Unit) {
    for (database, request) in unit {
        node.caller.database = *database;
        let is_known = node.call(request).is_some();
        assert!(
            is_known || request[0].eq_ignore_ascii_case(b"function"),
            "{}",
            show(request)
        );
    }
}
