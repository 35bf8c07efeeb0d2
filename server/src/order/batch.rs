//! The requests that a core publishes together, and the plan for putting their replies in order.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use tessera_protocol::{Protocol, Reply, Shared, Span};
use tessera_shard::{MAX_SHARDS, Merger, OwnedArgs, ShardSet};

use super::part::{Input, Op, Part, bytes, recycle};
use super::partners::Warnings;
use super::record::Journaling;
use super::rendezvous::Rendezvous;
use super::{Rank, ReplicatedBatch, Scope};
use crate::client::Session;
use crate::host::cache;
use crate::script::Announcement;

/// A batch is published as soon as it is this large, so that it runs while it is still in the cache.
/// With many shards it takes more steps, since each part costs about as much as a command or two.
const FULL_STEPS: RangeInclusive<usize> = 256..=2048;
const FULL_STEPS_PER_SHARD: usize = 64;
const FULL_BYTES: usize = 128 * 1024;

/// The part number that stands for the rendezvous.
pub(crate) const RENDEZVOUS: usize = MAX_SHARDS;

/// A connection's number on its core.
pub(crate) type ConnectionId = usize;

/// One thing that a connection asked for.
#[derive(Clone)]
pub(crate) enum Step {
    /// A reply that is known already, in `Batch::local`.
    Reply(Range<usize>),
    Command {
        op: Op,
        is_muted: bool,
    },
    /// The ops of an EXEC, in `Batch::queued`: checks of watched keys, EXEC itself, the commands.
    Transaction {
        ops: Range<usize>,
        is_muted: bool,
    },
}

/// One stretch of a connection's output.
#[derive(Clone)]
pub(crate) enum Piece {
    Local(Range<usize>),
    /// A run of a part's replies.
    Replies {
        part: u8,
        run: Range<u32>,
    },
    /// An integer reply, to be added up until the next `Sum`.
    Term {
        part: u8,
        reply: u32,
    },
    Sum,
    /// A partial result in the place of a reply. A run of them ends with a `Merge`.
    Partial {
        part: u8,
        reply: u32,
    },
    Merge(Merger, Protocol),
    /// The reply of the inquiry with this number.
    Answer(u32),
    ArrayHeader(u32),
    Ok,
}

/// The parts that something waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct PartSet {
    pub(crate) shards: ShardSet,
    pub(crate) rendezvous: bool,
}

impl PartSet {
    #[inline]
    pub(crate) fn insert(&mut self, part: usize) {
        match part {
            RENDEZVOUS => self.rendezvous = true,
            shard => self.shards |= ShardSet::only(shard),
        }
    }

    #[inline]
    pub(crate) fn contains(self, other: Self) -> bool {
        self.shards.contains(other.shards) && (self.rendezvous || !other.rendezvous)
    }
}

/// One connection's share of a batch.
pub(crate) struct Slice {
    /// The connection to deliver to. It is gone once that is done, and absent for internal commands.
    pub(crate) connection: Option<ConnectionId>,
    pub(crate) steps: Range<usize>,
    pub(crate) pieces: Range<usize>,
    pub(super) needs: PartSet,
    /// Its connection is a listener, so it is delivered with the batch's parcel.
    pub(crate) listens: bool,
    /// Then these are the steps of `Batch::ranks` that have yet to be delivered.
    pub(super) ranks: Range<usize>,
    /// It has made or seen a change that the append-only file has yet to store.
    pub(crate) awaits_file: bool,
    /// How many of its inquiries have yet to end.
    pub(super) unanswered: u32,
}

impl Slice {
    #[inline]
    pub(crate) fn needs_shards(&self) -> bool {
        self.needs != PartSet::default()
    }
}

/// A batch's parts, by shard and then the rendezvous. A part is absent while it is away.
pub(crate) struct Parts(Vec<Option<Box<Part>>>);

impl Parts {
    #[inline]
    fn index(&self, part: usize) -> usize {
        part.min(self.0.len() - 1)
    }

    #[inline]
    pub(crate) fn get(&self, part: usize) -> &Part {
        self.0[self.index(part)]
            .as_ref()
            .expect("the part is at home")
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, part: usize) -> &mut Part {
        let index = self.index(part);
        match &mut self.0[index] {
            Some(part) => part,
            vacant => vacant.insert(Self::new_part()),
        }
    }

    #[cold]
    fn new_part() -> Box<Part> {
        Box::default()
    }

    /// About how many commands' worth of work a shard's part is.
    #[inline]
    pub(crate) fn load(&self, shard: usize) -> usize {
        self.0[shard]
            .as_ref()
            .map_or(0, |part| part.planned as usize)
    }

    #[inline]
    pub(super) fn is_needed(&self, number: usize) -> bool {
        (self.0[self.index(number)].as_ref()).is_some_and(|part| part.is_needed())
    }

    /// Takes a part away, if it has anything to do.
    pub(super) fn take_needed(&mut self, number: usize) -> Option<Box<Part>> {
        let index = self.index(number);
        let mut part = self.0[index].take_if(|part| part.is_needed())?;
        part.number = number;
        Some(part)
    }

    pub(crate) fn put_back(&mut self, part: Box<Part>) {
        let index = self.index(part.number);
        self.0[index] = Some(part);
    }

    /// Those at home, with their numbers.
    pub(crate) fn numbered(&mut self) -> impl Iterator<Item = (usize, &mut Part)> {
        let numbers = (0..self.0.len() - 1).chain([RENDEZVOUS]);
        (numbers.zip(&mut self.0)).filter_map(|(number, part)| Some((number, part.as_deref_mut()?)))
    }

    pub(super) fn at_home(&mut self) -> impl Iterator<Item = &mut Part> {
        self.0.iter_mut().flatten().map(|part| &mut **part)
    }
}

pub(crate) struct Batch {
    /// The input while the batch is built. Publication moves it into `shared`.
    pub(crate) input: Input,
    pub(crate) shared: Arc<Input>,
    /// The buffer that is being dispatched, if a large request may stay in it.
    pub(crate) lent: Option<Shared>,
    pub(crate) local: Reply,
    pub(crate) steps: Vec<Step>,
    pub(crate) queued: Vec<Op>,
    pub(crate) slices: Vec<Slice>,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) parts: Parts,
    /// Its key among its core's batches in flight.
    pub(super) key: usize,
    /// Where the reply of each of its inquiries is in `local`, and how many have yet to come.
    pub(super) answers: Vec<Range<usize>>,
    pub(super) unanswered: usize,
    full_steps: usize,
    /// The router's notes on one command: the shard of each key.
    pub(super) key_shards: Vec<u8>,
    /// Its rendezvous must be late, in the sense of `conflicts`.
    pub(super) must_be_late: bool,
    /// It has a rendezvous that is not.
    pub(crate) is_in_order: bool,
    /// It is among those that its core has yet to look at.
    pub(super) is_unattended: bool,
    /// The version of the links by which it was routed.
    pub(super) routed_at: u64,
    /// The shards that meet after their own parts.
    pub(super) meeting: ShardSet,
    /// Where its sessions are, if it carries any.
    pub(super) carrier: Option<Arc<Rendezvous>>,
    /// Its writes that may take memory need all shards.
    pub(super) is_contested: bool,
    /// A script that holds only some shards may be ahead of its commands.
    pub(super) follows_script: bool,
    /// Present from its publication on, if it may change the libraries of functions.
    pub(super) announcement: Option<Announcement>,
    /// Some of its commands may use the partners of their keys.
    pub(super) has_partner_uses: bool,
    /// The steps that need all shards for that, in order, and what later batches must allow for.
    pub(super) widened: Vec<u32>,
    pub(super) warnings: Option<Warnings>,
    /// Its turn with the notifier, while there are listeners.
    pub(crate) ticket: Option<u64>,
    /// It has slices of listeners, and its parcel has not come.
    pub(super) awaits_notifier: bool,
    /// For each step of those slices, its rank and the end of its pieces.
    pub(super) ranks: Vec<(Rank, usize)>,
    /// The append-only file has failed to store it.
    pub(super) is_unstored: bool,
    pub(super) journaling: Journaling,
    /// Present if its commands are the primary's.
    pub(crate) replicated: Option<ReplicatedBatch>,
    pub(super) sent: PartSet,
    pub(super) returned: PartSet,
}

impl Batch {
    pub(crate) fn new(shards: usize) -> Box<Self> {
        Box::new(Self {
            input: Input::default(),
            shared: Arc::default(),
            lent: None,
            local: Reply::default(),
            steps: Vec::new(),
            queued: Vec::new(),
            slices: Vec::new(),
            pieces: Vec::new(),
            parts: Parts((0..=shards).map(|_| None).collect()),
            key: 0,
            answers: Vec::new(),
            unanswered: 0,
            full_steps: (shards * FULL_STEPS_PER_SHARD)
                .clamp(*FULL_STEPS.start(), *FULL_STEPS.end()),
            key_shards: Vec::new(),
            must_be_late: false,
            is_in_order: false,
            is_unattended: false,
            routed_at: 0,
            meeting: ShardSet::EMPTY,
            carrier: None,
            is_contested: false,
            follows_script: false,
            announcement: None,
            has_partner_uses: false,
            widened: Vec::new(),
            warnings: None,
            ticket: None,
            awaits_notifier: false,
            is_unstored: false,
            ranks: Vec::new(),
            journaling: Journaling::Done,
            replicated: None,
            sent: PartSet::default(),
            returned: PartSet::default(),
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.steps.len() >= self.full_steps
            || self.input.bytes.len() >= FULL_BYTES
            || self.input.large.is_some()
    }

    /// Copies a request in, and completes `op` with its place.
    #[inline(always)]
    pub(crate) fn add_input(&mut self, mut op: Op, bytes: &[u8], spans: &[Span]) -> Op {
        op.start = self.input.bytes.len();
        op.first_span = self.input.spans.len() as u32;
        op.span_count = spans.len() as u32;
        op.unit = self.steps.len() as u32;
        if !(Shared::suits_request(bytes.len()) && self.keep_in_place(bytes)) {
            self.input.bytes.extend_from_slice(bytes);
        }
        // One by one, as they have just been written.
        spans.iter().for_each(|span| self.input.spans.push(*span));
        cache::write_on(&mut self.input.bytes);
        cache::write_on(&mut self.input.spans);
        op
    }

    /// Refers to a request, if it is most of the lent buffer and the first such of the batch.
    #[inline(never)]
    fn keep_in_place(&mut self, bytes: &[u8]) -> bool {
        let may_stay = |lent: &&Shared| self.input.large.is_none() && bytes.len() > lent.len() / 2;
        let Some(request) =
            (self.lent.as_ref().filter(may_stay)).and_then(|lent| lent.narrow(bytes))
        else {
            return false;
        };
        self.input.large = Some((self.input.bytes.len(), request));
        // No other op may have the same start.
        self.input.bytes.push(0);
        true
    }

    /// Makes the steps since the last slice a connection's slice, if there are any.
    pub(crate) fn end_slice(&mut self, connection: Option<ConnectionId>) -> Option<&mut Slice> {
        let steps = self.slices.last().map_or(0, |slice| slice.steps.end)..self.steps.len();
        if steps.is_empty() {
            return None;
        }
        let (pieces, needs) = (0..0, PartSet::default());
        self.slices.push(Slice {
            connection,
            steps,
            pieces,
            needs,
            listens: false,
            ranks: 0..0,
            awaits_file: false,
            unanswered: 0,
        });
        self.slices.last_mut()
    }

    /// Whether a published batch of clients' commands has scripts that may run on only some shards.
    #[inline]
    pub(super) fn calls_scripts(&self) -> bool {
        !self.shared.scripts.is_empty() && self.replicated.is_none()
    }

    /// Whether a routed batch has a command that does. Such a command takes its session along.
    #[inline]
    pub(super) fn changes_libraries(&self) -> bool {
        self.parts.is_needed(RENDEZVOUS)
            && (self.parts.get(RENDEZVOUS).ops.iter())
                .any(|op| op.scope.has_session() && op.entry.changes_libraries())
    }

    /// The number of the part whose commands follow all others in the serial order, if there can be one.
    #[inline]
    pub(super) fn late_part(&self) -> Option<usize> {
        (!self.is_in_order).then_some(RENDEZVOUS)
    }

    /// Sends a session along to the rendezvous.
    pub(crate) fn carry(&mut self, session: Box<Session>) {
        self.parts.get_mut(RENDEZVOUS).sessions.push(session);
    }

    /// Exchanges `input` and `shared`, while no part refers to the latter.
    pub(super) fn swap_input(&mut self) {
        let shared = Arc::get_mut(&mut self.shared).expect("no part is away");
        std::mem::swap(shared, &mut self.input);
    }

    /// Readies a finished batch for reuse.
    pub(crate) fn clear(&mut self) {
        self.parts.at_home().for_each(Part::clear);
        self.swap_input();
        recycle(&mut self.input.bytes);
        recycle(&mut self.input.spans);
        recycle(&mut self.input.scripts);
        self.input.wholes.clear();
        self.input.users.clear();
        self.input.inquiries.clear();
        (self.input.latch, self.input.guard, self.input.large) = Default::default();
        recycle(&mut self.local.bytes);
        recycle(&mut self.steps);
        recycle(&mut self.queued);
        recycle(&mut self.pieces);
        self.slices.clear();
        self.widened.clear();
        recycle(&mut self.ranks);
        recycle(&mut self.key_shards);
        (self.is_unstored, self.is_unattended, self.must_be_late) = Default::default();
        (self.carrier, self.is_contested) = (None, false);
        (self.sent, self.returned) = Default::default();
    }

    /// Adds the internal commands that a session has gathered.
    #[inline]
    pub(crate) fn add_internal_commands(&mut self, session: &mut Session) {
        for command in std::mem::take(&mut session.internal_commands) {
            let op = Op {
                database: command.database,
                ..Op::new(command.entry, session, Scope::Alone)
            };
            self.add_internal(op, &command.args);
        }
    }

    pub(crate) fn add_internal(&mut self, op: Op, args: &OwnedArgs) {
        let (bytes, spans) = args.parts();
        let op = self.add_input(op, bytes, spans);
        self.steps.push(Step::Command { op, is_muted: true });
    }

    /// Of one that is at home.
    pub(super) fn memory(&mut self) -> usize {
        let parts: usize = self.parts.at_home().map(|part| part.memory()).sum();
        parts
            + bytes(&self.input.bytes)
            + bytes(&self.input.spans)
            + bytes(&self.local.bytes)
            + bytes(&self.steps)
            + bytes(&self.queued)
            + bytes(&self.pieces)
    }
}
