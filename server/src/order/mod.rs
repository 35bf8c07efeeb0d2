//! Ordered batches: how many cores give the answers that one would.
//!
//! A core's [`Origin`] splits its batch into one part for each shard and at most one rendezvous
//! (`router`), and publishes it (`sequencer`). Every shard runs its inbox in order (`executor`), and
//! the parts come back with their replies (`replies`). Their effects go to the `journal`, and their
//! pushes to the `notifier`.
//!
//! Nothing here touches a socket or a connection, and no reply to a data command depends on a clock
//! that is read here, so the simulator drives exactly this code.

mod accounts;
mod background;
mod batch;
mod budget;
mod conflicts;
mod executor;
mod fence;
mod inquiries;
mod journal;
mod links;
mod loan;
mod mailbox;
mod notice;
mod notifier;
mod origin;
mod parcel;
mod part;
mod partners;
mod places;
mod prefetch;
pub(crate) mod probe;
mod promise;
mod pushback;
mod quotas;
mod record;
mod relocation;
mod rendezvous;
mod reorder;
mod replicated;
mod replies;
mod reply_sizes;
mod router;
mod run;
mod sequencer;
mod slots;
mod snapshot;
mod spending;
mod tap;
mod transfer;
mod upcalls;
mod wholes;
mod withdrawal;

use tessera_shard::{ClientId, Pushes};

#[cfg(test)]
pub(crate) use self::batch::RENDEZVOUS;
pub(crate) use self::batch::{Batch, ConnectionId, Step};
pub(crate) use self::budget::BASE as BASE_MEMORY;
use self::budget::Budget;
pub(crate) use self::fence::Fence;
use self::journal::Journal;
pub(crate) use self::journal::{JournalChunk, Stored, WriteOutcome};
pub(crate) use self::mailbox::{CoreMessage, Mailbox, Waker};
pub(crate) use self::notice::Notice;
use self::notifier::Notifier;
pub(crate) use self::origin::{ALWAYS_ALLOWED_OUTPUT, Origin};
pub(crate) use self::parcel::{Item, Parcel, Rank};
pub(crate) use self::part::{Op, Part, Scope, recycle};
use self::partners::Partners;
pub(crate) use self::promise::Promise;
pub(crate) use self::relocation::Departure;
pub(crate) use self::replicated::{Divergence, Guard, ReplicatedBatch, quoted};
pub(crate) use self::replies::{MAX_COPIED_REPLIES, abort_text};
pub(crate) use self::sequencer::JournalMode;
use self::sequencer::Sequencer;
pub(crate) use self::snapshot::Snapshot;
use self::snapshot::SnapshotSink;
pub(crate) use self::tap::Tap;
pub(crate) use self::upcalls::{Addition, FlushListener, MessageRelay, ReplicationStream};
use crate::acl::Access;
use crate::client::{Clients, Gate, Handlers, InternalCommand};
use crate::config::LiveConfig;
use crate::diagnosis::{Diagnosis, ShardLoad};
use crate::host::{Reclaimer, Upcall, allocator};
use crate::script::Scripts;

/// What running a batch takes from the layers below.
pub(crate) struct Dependencies {
    /// Gives microseconds since the Unix epoch.
    pub(crate) clock: fn() -> i64,
    pub(crate) config: &'static LiveConfig,
    pub(crate) reclaimer: &'static Reclaimer,
    pub(crate) access: &'static Access,
    pub(crate) clients: &'static Clients,
    pub(crate) gate: &'static Gate,
    pub(crate) handlers: &'static Upcall<dyn Handlers>,
    pub(crate) diagnosis: &'static Diagnosis,
    pub(crate) scripts: &'static Scripts,
}

pub(crate) struct Order {
    below: Dependencies,
    /// One for each core and its shard.
    pub(crate) mailboxes: &'static [Mailbox],
    sequencer: Sequencer,
    partners: Partners,
    backfills: background::Backfills,
    pub(crate) budget: Budget,
    pub(crate) journal: Journal,
    pub(crate) notifier: Notifier,
    pub(crate) snapshots: SnapshotSink,
    pub(crate) replication: Upcall<dyn ReplicationStream>,
    pub(crate) flush_listener: Upcall<dyn FlushListener>,
    pub(crate) relay: Upcall<dyn MessageRelay>,
}

impl Order {
    pub(crate) fn new(mailboxes: &'static [Mailbox], below: Dependencies) -> Self {
        Self {
            below,
            mailboxes,
            sequencer: Sequencer::new(mailboxes.len()),
            partners: Partners::default(),
            backfills: background::Backfills::new(),
            budget: Budget::new(mailboxes.len()),
            journal: Journal::default(),
            notifier: Notifier::default(),
            snapshots: SnapshotSink::default(),
            replication: Upcall::default(),
            flush_listener: Upcall::default(),
            relay: Upcall::default(),
        }
    }

    #[inline]
    pub(crate) fn shards(&self) -> usize {
        self.mailboxes.len()
    }

    /// How many changes there have been since the start.
    pub(crate) fn changes(&self) -> u64 {
        self.mailboxes.iter().map(Mailbox::changes).sum()
    }

    pub(crate) fn loads(&self) -> Vec<ShardLoad> {
        (self.below.diagnosis.shards.iter().zip(self.mailboxes))
            .map(|(gauges, mailbox)| gauges.read(mailbox.inbox_len()))
            .collect()
    }

    /// Sends a message to the core that a client lives on.
    pub(crate) fn tell(&self, client: ClientId, message: CoreMessage) {
        let locations = self.below.clients.directory.read();
        let mailbox = &self.mailboxes[locations.core_of(client)];
        mailbox.post(message);
        drop(locations);
        mailbox.wake();
    }

    /// Ends waits at no particular place in the order.
    #[inline]
    fn wake_waiters(&self, pushes: &mut Pushes) {
        for (client, wakeup) in pushes.take_wakeups() {
            self.tell(client, CoreMessage::Wakeup(client, wakeup));
        }
    }

    pub(crate) fn notify(&self, client: ClientId, notice: Notice) {
        self.tell(client, CoreMessage::Notice(client, notice));
    }

    /// Closes a client's connection without more replies, and tells whether there was one.
    pub(crate) fn close(&self, client: ClientId) -> bool {
        let was_known = self.below.clients.remove(client);
        self.tell(client, CoreMessage::Kill(client));
        was_known
    }

    /// Has a core sequence an internal command, for a thread that is no core.
    pub(crate) fn run_internal(&self, command: InternalCommand) {
        self.mailboxes[0].tell(CoreMessage::Internal(command));
    }

    /// What one thread frees stays in the heap of the thread that allocated it. This has every core
    /// give that up, and return its empty pages to the kernel. The last one runs `sequel`.
    pub(crate) fn collect_heaps_and(&self, sequel: impl FnOnce() + Send + Sync + 'static) {
        let shares = Fence::shares(self.shards(), || {
            // A core returns no pages while another is at it.
            allocator::collect(true);
            sequel();
        });
        for (mailbox, share) in self.mailboxes.iter().zip(shares) {
            mailbox.tell(CoreMessage::Collect(share));
        }
    }

    /// As `collect_heaps_and`, for a thread that is no core and is about to load. It waits.
    pub(crate) fn collect_heaps(&self) {
        let (done, is_done) = crossbeam_channel::bounded(1);
        self.collect_heaps_and(move || _ = done.send(()));
        is_done.recv().expect("every core collects");
        allocator::collect(true);
    }
}
