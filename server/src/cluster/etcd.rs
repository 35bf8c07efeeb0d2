//! One connection to etcd, and the copy of the cluster's keys that its watch keeps current.
//!
//! docs/cluster-design.md describes the keys. After any error the connection is dropped and the next one
//! reads them all again, which is also how a watch resumes after compaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, EventType, GetOptions, Identity,
    KeyValue, PutOptions, TlsOptions, Txn, TxnOp, WatchOptions, WatchStream,
};

use super::election::Sign;
use super::node::{Id, Node};
use super::tenure::Moment;
use super::view::Nodes;
use crate::config::cluster::Settings;

pub(super) type Error = Box<dyn std::error::Error>;

/// How long one request may take before the next member of etcd is tried.
const PATIENCE: Duration = Duration::from_secs(3);
/// The seconds of the longest lease.
const MAX_TERM: u64 = 86_400;
/// The largest answer that is read. A record takes about 250 bytes, and 6 more for each range.
const MAX_MESSAGE: usize = 256 << 20;
/// etcd allows 128 operations in a transaction by default, and one is for the version.
pub(super) const MAX_RECORDS_AT_ONCE: usize = 127;

/// Reads the files that the settings name.
pub(super) fn options(settings: &Settings) -> Result<ConnectOptions, Error> {
    let read = |path: &String| std::fs::read(path).map_err(|error| format!("{path:?}: {error}"));
    // A member that is cut off from the others ends its watches only for clients that ask for this.
    let mut options = (ConnectOptions::new().with_require_leader(true))
        .with_connect_timeout(PATIENCE)
        .with_timeout(PATIENCE);
    if !settings.etcd_user.is_empty() {
        options = options
            .with_user(&settings.etcd_user, &settings.etcd_password)
            .with_auto_token_refresh(true);
    }
    if !settings.etcd_ca_cert_file.is_empty() {
        let authority = Certificate::from_pem(read(&settings.etcd_ca_cert_file)?);
        let mut tls = TlsOptions::new().ca_certificate(authority);
        if !settings.etcd_cert_file.is_empty() {
            let (cert, key) = (
                read(&settings.etcd_cert_file)?,
                read(&settings.etcd_key_file)?,
            );
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        options = options.with_tls(tls);
    }
    Ok(options)
}

/// This node's sign of life.
pub(super) struct Lease {
    client: Client,
    id: i64,
    pub(super) term: Duration,
    /// Before it was asked for.
    pub(super) asked: Moment,
}

impl Lease {
    /// Renews it until that fails, and reports when each renewal was asked for.
    pub(super) async fn keep(
        mut self,
        renewed: impl Fn(Moment),
    ) -> Result<std::convert::Infallible, Error> {
        let (mut requests, mut answers) = self.client.lease_keep_alive(self.id).await?;
        loop {
            tokio::time::sleep(self.term / 4).await;
            let asked = Moment::now();
            requests.keep_alive().await?;
            let patience = PATIENCE.min(self.term / 2);
            let answer = tokio::time::timeout(patience, answers.message()).await??;
            if answer.is_none_or(|answer| answer.ttl() <= 0) {
                return Err("this node's lease has lapsed".into());
            }
            renewed(asked);
        }
    }
}

/// A node's `alive` key.
pub(super) struct Life {
    /// When it was last written.
    pub(super) revision: i64,
    pub(super) sign: Sign,
}

#[derive(Default)]
pub(super) struct Mirror {
    prefix: String,
    /// The revision of the last change to any record.
    version: i64,
    /// That of the last change to any key.
    pub(super) revision: i64,
    pub(super) nodes: Nodes,
    /// The nodes that hold a lease.
    pub(super) alive: BTreeMap<Id, Life>,
}

impl Mirror {
    pub(super) fn sign(&self, id: Id) -> Option<Sign> {
        self.alive.get(&id).map(|life| life.sign)
    }

    /// When a node's `alive` key was last written, or 0 if it is absent.
    pub(super) fn revision_of(&self, id: Id) -> i64 {
        self.alive.get(&id).map_or(0, |life| life.revision)
    }

    /// The condition that a node's `alive` key is as it is here, or absent as it is here.
    fn life_is_unchanged(&self, id: Id) -> Compare {
        Compare::mod_revision(
            format!("{}alive/{id}", self.prefix),
            CompareOp::Equal,
            self.revision_of(id),
        )
    }

    fn note(&mut self, pair: &KeyValue, exists: bool) -> Result<(), Error> {
        let name = pair.key_str()?.strip_prefix(&self.prefix).unwrap_or("");
        let (kind, id) = name.split_once('/').unwrap_or((name, ""));
        self.revision = self.revision.max(pair.mod_revision());
        match (kind, Id::parse(id.as_bytes()), exists) {
            ("version", ..) => self.version = if exists { pair.mod_revision() } else { 0 },
            ("nodes", Some(id), true) => {
                let node: Node = pair.value_str()?.parse()?;
                if node.id != id {
                    return Err(format!("the record of node {id} is another's").into());
                }
                self.nodes.insert(id, Arc::new(node));
            }
            ("nodes", Some(id), false) => _ = self.nodes.remove(&id),
            ("alive", Some(id), true) => {
                // A later release may have more to say.
                let sign = Sign::parse(pair.value_str()?).unwrap_or(Sign::Present);
                let revision = pair.mod_revision();
                self.alive.insert(id, Life { revision, sign });
            }
            ("alive", Some(id), false) => _ = self.alive.remove(&id),
            _ => {}
        }
        Ok(())
    }
}

pub(super) struct Etcd {
    client: Client,
    watch: WatchStream,
    me: Id,
    lease: i64,
    pub(super) mirror: Mirror,
}

impl Etcd {
    /// Connects to one member, takes a lease, and reads the keys.
    pub(super) async fn connect(
        url: &str,
        settings: &Settings,
        me: Id,
    ) -> Result<(Self, Lease), Error> {
        let mut client = Client::connect([url], Some(options(settings)?)).await?;
        let prefix = format!("/tessera/1/{}/", settings.name);
        let seconds = settings.node_timeout.div_ceil(1000).clamp(1, MAX_TERM);
        let asked = Moment::now();
        let grant = client.lease_grant(seconds as i64, None).await?;
        let lease = Lease {
            client: client.clone(),
            id: grant.id(),
            term: Duration::from_secs(grant.ttl().unsigned_abs().min(MAX_TERM)),
            asked,
        };

        let mut reader = client.kv_client().max_decoding_message_size(MAX_MESSAGE);
        let everything = Some(GetOptions::new().with_prefix());
        let all = tokio::time::timeout(PATIENCE, reader.get(&*prefix, everything)).await??;
        let revision = all.header().ok_or("an answer has no header")?.revision();
        let changes = WatchOptions::new()
            .with_prefix()
            .with_start_revision(revision + 1);
        let mut watcher = client.watch_client().max_decoding_message_size(MAX_MESSAGE);
        let watch = watcher.watch(&*prefix, Some(changes)).await?;
        let mut mirror = Mirror {
            prefix,
            ..Mirror::default()
        };
        (all.kvs().iter()).try_for_each(|pair| mirror.note(pair, true))?;
        Ok((
            Self {
                client,
                watch,
                me,
                lease: grant.id(),
                mirror,
            },
            lease,
        ))
    }

    /// Writes this node's `alive` key, which leaves any earlier lease. The mirror then has all
    /// changes before that, and the transactions of earlier connections can no longer succeed.
    pub(super) async fn show(&mut self, sign: Sign) -> Result<(), Error> {
        let key = format!("{}alive/{}", self.mirror.prefix, self.me);
        let leased = PutOptions::new().with_lease(self.lease);
        let put = Txn::new()
            .when([self.mirror.life_is_unchanged(self.me)])
            .and_then([TxnOp::put(key, sign.to_string(), Some(leased))]);
        let answer = self.client.txn(put).await?;
        if !answer.succeeded() {
            return Err("this node's key has changed meanwhile".into());
        }
        let revision = answer.header().ok_or("an answer has no header")?.revision();
        while self.mirror.revision < revision {
            tokio::time::timeout(PATIENCE, self.follow()).await??;
        }
        Ok(())
    }

    /// Waits for the next changes, which are whole transactions. It may be cancelled.
    pub(super) async fn follow(&mut self) -> Result<(), Error> {
        let news = self.watch.message().await?.ok_or("the watch has ended")?;
        if news.compact_revision() > 0 {
            return Err("the watch fell behind a compaction".into());
        } else if news.canceled() {
            return Err(format!("the watch was cancelled: {}", news.cancel_reason()).into());
        }
        for event in news.events() {
            let pair = event.kv().ok_or("an event has no key")?;
            self.mirror
                .note(pair, event.event_type() == EventType::Put)?;
        }
        Ok(())
    }

    /// Writes records, unless any record or a witness's `alive` key is no longer as in the mirror, and
    /// tells whether it did. Either way the mirror's records are then current. With no records, this
    /// is a linearizable read.
    pub(super) async fn commit(
        &mut self,
        records: &[Arc<Node>],
        witnesses: &[Id],
    ) -> Result<bool, Error> {
        let Mirror {
            prefix, version, ..
        } = &self.mirror;
        let key = format!("{prefix}version");
        let put = |node: &Arc<Node>| {
            TxnOp::put(format!("{prefix}nodes/{}", node.id), node.to_string(), None)
        };
        let mut writes: Vec<TxnOp> = records.iter().map(put).collect();
        if !writes.is_empty() {
            writes.push(TxnOp::put(&*key, "", None));
            let is_unchanged = Compare::mod_revision(&*key, CompareOp::Equal, *version);
            let lives = witnesses
                .iter()
                .map(|id| self.mirror.life_is_unchanged(*id));
            let conditions: Vec<Compare> = lives.chain([is_unchanged]).collect();
            let answer = (self.client)
                .txn(Txn::new().when(conditions).and_then(writes))
                .await?;
            if answer.succeeded() {
                let revision = answer.header().ok_or("an answer has no header")?.revision();
                return self.catch_up(revision).await.map(|()| true);
            }
        }
        let answer = self.client.get(key, None).await?;
        let latest = answer.kvs().first().map_or(0, KeyValue::mod_revision);
        let was_current = latest == self.mirror.version;
        self.catch_up(latest).await?;
        Ok(was_current && records.is_empty())
    }

    async fn catch_up(&mut self, version: i64) -> Result<(), Error> {
        while self.mirror.version < version || (version == 0 && self.mirror.version != 0) {
            tokio::time::timeout(PATIENCE, self.follow()).await??;
        }
        Ok(())
    }
}
