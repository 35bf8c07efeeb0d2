//! The servers that follow this one.
//!
//! A replica stays a connection of its core, which pulls the next bytes whenever the last are sent.
//! What a slow one has yet to get is only a longer backlog.

use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, TryRecvError};
use tessera_shard::{ClientId, Dialect};

use super::spool::{MAX_EXCESS, Spool};
use super::transfer::{self, Portion};
use super::valkey::{Lacked, Screen};
use super::{Replication, State};
use crate::client::{Address, Client, Conditions, Greeting};
use crate::core::FeedProgress;
use crate::diagnosis::Counter;
use crate::order::CoreMessage;

/// The most that a core copies for one send.
pub(super) const MAX_SEND: usize = 256 * 1024;

pub(crate) enum Request {
    /// SYNC. It never acknowledges anything.
    Legacy,
    /// An id, and the offset of the next byte, counting from 1.
    From(Vec<u8>, i64),
}

pub(super) enum Stage {
    /// The journal has yet to reach its request.
    Arriving,
    /// It is to be told that it can go on.
    Resuming(Vec<u8>),
    Transfer(Arc<Spool>, Receiver<Portion>),
    /// It could take further bytes for part of the snapshot, so they wait for its first word.
    Loading,
    Online,
}

pub(crate) struct Replica {
    pub(super) client: Arc<Client>,
    pub(super) greeting: Greeting,
    pub(super) is_legacy: bool,
    pub(super) stage: Stage,
    /// How much of the stream it has, or will have with its snapshot.
    pub(super) sent: Option<u64>,
    /// How much it has applied, and how much its append-only file has synced.
    pub(crate) acknowledged: Option<u64>,
    pub(super) stored: Option<u64>,
    /// When it last acknowledged, or else came online.
    pub(crate) acknowledged_at: Instant,
    /// How many bytes have come from it, and since when.
    pub(super) heard: (u64, Instant),
    pub(super) over_soft_limit_since: Option<Instant>,
    screen: Option<Screen>,
    /// Its core will not look again until it is told to.
    is_idle: bool,
}

impl Replica {
    /// Where it says that it listens.
    pub(crate) fn address(&self) -> (String, i64) {
        let ip = match (&self.greeting.ip, self.client.endpoints.remote) {
            (Some(ip), _) => ip.clone(),
            (None, Address::Tcp(address)) => address.ip().to_canonical().to_string(),
            (None, Address::Unix(path)) => path.into(),
        };
        (ip, self.greeting.port)
    }

    pub(crate) fn node(&self) -> Option<&[u8]> {
        self.greeting.node.as_deref()
    }

    pub(super) fn name(&self) -> String {
        let (ip, port) = self.address();
        format!("{ip}:{port}")
    }

    pub(crate) fn is_online(&self) -> bool {
        matches!(
            self.stage,
            Stage::Resuming(_) | Stage::Loading | Stage::Online
        )
    }

    /// As INFO names it.
    pub(crate) fn state(&self) -> &'static str {
        match &self.stage {
            _ if self.is_online() => "online",
            Stage::Transfer(spool, _) if spool.is_whole() => "send_bulk",
            _ => "wait_bgsave",
        }
    }

    /// The bytes of the backlog that are kept for it.
    fn behind(&self, offset: u64) -> usize {
        self.sent.map_or(0, |sent| (offset - sent) as usize)
    }

    /// What counts towards its `client-output-buffer-limit`.
    pub(super) fn buffered(&self, offset: u64) -> usize {
        self.behind(offset) + self.excess()
    }

    /// The bytes of its snapshot that are in memory for lack of a disk.
    fn excess(&self) -> usize {
        match &self.stage {
            Stage::Transfer(spool, _) => spool.excess(self.client.id),
            _ => 0,
        }
    }

    fn come_online(&mut self, stage: Stage) {
        (self.stage, self.acknowledged_at, self.heard.1) = (stage, Instant::now(), Instant::now());
    }

    fn nudge(&mut self, replication: &'static Replication) {
        if std::mem::take(&mut self.is_idle) {
            replication
                .order
                .tell(self.client.id, CoreMessage::Replicate(self.client.id));
        }
    }
}

/// Makes a connection a replica. Its core sends the answer, as the first bytes that it pulls.
pub(crate) fn attach(
    replication: &'static Replication,
    client: Arc<Client>,
    greeting: Greeting,
    request: Request,
) {
    let (id, now) = (client.id, Instant::now());
    replication.state.lock().replicas.push(Replica {
        client,
        screen: (greeting.dialect() == Dialect::Valkey).then(Screen::default),
        greeting,
        is_legacy: matches!(request, Request::Legacy),
        stage: Stage::Arriving,
        sent: None,
        acknowledged: None,
        stored: None,
        acknowledged_at: now,
        heard: (0, now),
        over_soft_limit_since: None,
        is_idle: true,
    });
    replication.alarm.notify_one();
    // A promotion may be on its way through the journal.
    replication.note(move |replication| replication.state.lock().answer(replication, id, request));
}

impl State {
    fn find(&self, client: ClientId) -> Option<usize> {
        (self.replicas.iter()).position(|replica| replica.client.id == client)
    }

    fn answer(&mut self, replication: &'static Replication, client: ClientId, request: Request) {
        let Some(at) = self.find(client) else {
            return;
        };
        let (history, replica) = (&mut self.history, &mut self.replicas[at]);
        let name = replica.name();
        if let Request::From(id, next) = request {
            let offset = u64::try_from(next.saturating_sub(1)).ok();
            if !replica.greeting.wants_only_snapshot
                && offset.is_some_and(|offset| {
                    history.continues(&id, offset, replica.greeting.dialect())
                })
            {
                let answer = match (replica.greeting.takes_new_id, replica.node()) {
                    // A cluster node must know when it has caught up, and where the id began.
                    (true, Some(_)) => {
                        let start = (history.previous.as_ref())
                            .map_or(String::new(), |(_, start)| format!(" {start}"));
                        format!("+CONTINUE {} {}{start}\r\n", history.id, history.offset())
                    }
                    (true, None) => format!("+CONTINUE {}\r\n", history.id),
                    (false, _) => "+CONTINUE\r\n".into(),
                };
                (replica.sent, replica.acknowledged, history.is_shared) = (offset, offset, true);
                replica.come_online(Stage::Resuming(answer.into()));
                replica.nudge(replication);
                let missed = replica.behind(history.offset());
                tracing::info!(
                    "Partial resynchronization request from {name} accepted: {missed} bytes follow"
                );
                replication.counters.add(0, Counter::PartialSyncs, 1);
                return self.review_acknowledgements(replication);
            }
            (replication.counters).add(0, Counter::RefusedPartialSyncs, u64::from(id != b"?"));
        }
        tracing::info!("Full resync requested by replica {name}");
        replication.counters.add(0, Counter::FullSyncs, 1);
        if let Err(error) = transfer::begin(replication, self, at) {
            let cause = format!("its transfer cannot start: {error}");
            self.drop_replicas(replication, |replica| {
                (replica.client.id == client).then_some(&cause)
            });
        }
    }

    /// Call it when the stream has grown.
    pub(super) fn spread(&mut self, replication: &'static Replication) {
        let (offset, size) = (self.history.offset(), self.settings.backlog_size.0);
        // A replica that may go on from the backlog must not be dropped for that.
        let limit = match self.output_limit.hard {
            0 => usize::MAX,
            hard => hard.max(size),
        };
        let is_blank = self.history.is_blank;
        self.drop_replicas(replication, |replica| {
            if replica.buffered(offset) > limit {
                replication
                    .counters
                    .add(0, Counter::OutputBufferDisconnections, 1);
                return Some("it has reached client-output-buffer-limit");
            }
            if replica.excess() > MAX_EXCESS {
                return Some("too much of its snapshot waits in memory, since dir takes no file");
            }
            (is_blank && replica.sent.is_some()).then_some("the data has another history now")
        });
        let mut needed = offset.saturating_sub(size as u64);
        for replica in &mut self.replicas {
            needed = needed.min(replica.sent.unwrap_or(offset));
            if matches!(replica.stage, Stage::Online) && replica.behind(offset) > 0 {
                replica.nudge(replication);
            }
        }
        self.history.backlog.trim(needed);
        if self.overflows() {
            replication.overflow.notify_one();
        }
    }

    /// Disconnects those for which there is a cause.
    pub(super) fn drop_replicas<'a>(
        &mut self,
        replication: &'static Replication,
        mut cause: impl FnMut(&mut Replica) -> Option<&'a str>,
    ) {
        let count = self.replicas.len();
        self.replicas.retain_mut(|replica| {
            let Some(cause) = cause(replica) else {
                return true;
            };
            tracing::warn!("Connection with replica {} lost: {cause}", replica.name());
            if let Stage::Transfer(spool, _) = &replica.stage {
                spool.leave(replica.client.id);
            }
            replication.order.close(replica.client.id);
            false
        });
        if self.replicas.len() < count {
            self.review_acknowledgements(replication);
        }
    }

    /// Disconnects those that have been told an id, so that they come back to learn the next.
    pub(super) fn dismiss_replicas(&mut self, replication: &'static Replication) {
        self.spool = Default::default();
        self.drop_replicas(replication, |replica| {
            replica.sent.map(|_| "the replication id has changed")
        });
    }

    /// Those that count for `min-replicas-to-write`, if that applies.
    pub(crate) fn good_replicas(&self) -> Option<usize> {
        let max_lag = self.settings.min_replicas_max_lag;
        let is_good = |replica: &&Replica| {
            replica.is_online() && replica.acknowledged_at.elapsed().as_secs() <= max_lag
        };
        (self.settings.min_replicas_to_write > 0 && max_lag > 0)
            .then(|| self.replicas.iter().filter(is_good).count())
    }

    pub(super) fn review_quorum(&self, replication: &'static Replication) {
        let is_lacking = self.history.link.is_none()
            && (self.good_replicas())
                .is_some_and(|good| good < self.settings.min_replicas_to_write);
        if is_lacking
            != replication
                .gate
                .conditions()
                .contains(Conditions::LACKS_REPLICAS)
        {
            replication.gate.set(Conditions::LACKS_REPLICAS, is_lacking);
        }
    }
}

impl Replication {
    /// Puts a replica's next bytes into its empty output.
    pub(super) fn next_bytes(&'static self, client: ClientId, out: &mut Vec<u8>) -> FeedProgress {
        let state = &mut *self.state.lock();
        let Some(at) = state.find(client) else {
            return FeedProgress::Finished;
        };
        let (backlog, replica) = (&state.history.backlog, &mut state.replicas[at]);
        match &mut replica.stage {
            Stage::Resuming(answer) => {
                out.append(answer);
                replica.stage = Stage::Online;
            }
            Stage::Transfer(_, pieces) => match pieces.try_recv() {
                Ok(Portion::Bytes(bytes)) => {
                    (*out, replica.heard.1) = (bytes, Instant::now());
                    return FeedProgress::More;
                }
                Ok(Portion::End { .. }) if replica.greeting.wants_only_snapshot => {
                    return FeedProgress::Finished;
                }
                Ok(Portion::End { is_marked }) => {
                    tracing::info!("Synchronization with replica {} succeeded", replica.name());
                    replica.come_online(match is_marked && replica.acknowledged.is_none() {
                        true => Stage::Loading,
                        false => Stage::Online,
                    });
                }
                Ok(Portion::Refusal(cause)) => {
                    tracing::warn!("Replica {} is refused a full sync: {cause}", replica.name());
                    // With this code it logs the cause and asks again, where any other makes it try SYNC.
                    *out = format!("-NOMASTERLINK {cause}\r\n").into();
                    return FeedProgress::Finished;
                }
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => return FeedProgress::Finished,
            },
            _ => {}
        }
        if let (Stage::Online, Some(sent)) = (&replica.stage, &mut replica.sent) {
            let len = backlog.copy(*sent, MAX_SEND, out);
            *sent += len as u64;
            let (start, end) = (out.len() - len, *sent);
            if let Some(screen) = &mut replica.screen
                && let Err(Lacked { command, rest }) = screen.pass(&out[start..])
            {
                out.truncate(start);
                state.history.valkey_start = state.history.valkey_start.max(end - rest as u64);
                let cause = format!("Valkey cannot apply {command}");
                state.drop_replicas(self, |replica| {
                    (replica.client.id == client).then_some(&cause)
                });
                return FeedProgress::Finished;
            }
            if backlog.has_shelved() {
                self.overflow.notify_one();
            }
            if len > 0 && *sent < backlog.end() {
                return FeedProgress::More;
            }
        }
        replica.is_idle = true;
        FeedProgress::Waiting
    }

    /// REPLCONF ACK.
    pub(crate) fn acknowledged(&'static self, client: ClientId, offset: u64, stored: Option<u64>) {
        let state = &mut *self.state.lock();
        let Some(replica) = state.find(client).map(|at| &mut state.replicas[at]) else {
            return;
        };
        replica.acknowledged = replica.acknowledged.max(Some(offset));
        (replica.stored, replica.acknowledged_at) = (replica.stored.max(stored), Instant::now());
        if matches!(replica.stage, Stage::Loading) {
            replica.stage = Stage::Online;
            replica.nudge(self);
        }
        state.review_acknowledgements(self);
    }
}
