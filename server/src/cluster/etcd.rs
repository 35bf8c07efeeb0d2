//! One connection to etcd, and the copy of the cluster's keys that its watch keeps current.
//!
//! docs/cluster.md describes the keys. After any error the connection is dropped and the next one
//! reads them all again, which is also how a watch resumes after compaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, EventType, GetOptions, Identity,
    KeyValue, PutOptions, TlsOptions, Txn, TxnOp, WatchOptions, WatchStream,
};

use super::node::{Id, Node};
use super::view::Nodes;
use crate::config::cluster::Settings;

pub(super) type Error = Box<dyn std::error::Error>;

/// How long one request may take before the next member of etcd is tried.
const PATIENCE: Duration = Duration::from_secs(3);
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
    term: Duration,
}

impl Lease {
    /// Renews it until that fails.
    pub(super) async fn keep(mut self) -> Result<std::convert::Infallible, Error> {
        let (mut requests, mut answers) = self.client.lease_keep_alive(self.id).await?;
        loop {
            tokio::time::sleep(self.term / 4).await;
            requests.keep_alive().await?;
            let patience = PATIENCE.min(self.term / 2);
            let answer = tokio::time::timeout(patience, answers.message()).await??;
            if answer.is_none_or(|answer| answer.ttl() <= 0) {
                return Err("this node's lease has lapsed".into());
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Mirror {
    prefix: String,
    /// The revision of the last change to any record.
    version: i64,
    pub(super) nodes: Nodes,
    /// The nodes that hold a lease, each with the revision at which it took it.
    pub(super) alive: BTreeMap<Id, i64>,
}

impl Mirror {
    fn note(&mut self, pair: &KeyValue, exists: bool) -> Result<(), Error> {
        let name = pair.key_str()?.strip_prefix(&self.prefix).unwrap_or("");
        let (kind, id) = name.split_once('/').unwrap_or((name, ""));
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
            ("alive", Some(id), true) => _ = self.alive.insert(id, pair.mod_revision()),
            ("alive", Some(id), false) => _ = self.alive.remove(&id),
            _ => {}
        }
        Ok(())
    }
}

pub(super) struct Etcd {
    client: Client,
    watch: WatchStream,
    pub(super) mirror: Mirror,
}

impl Etcd {
    /// Connects to one member, shows that this node is alive, and reads the keys.
    pub(super) async fn connect(
        url: &str,
        settings: &Settings,
        me: Id,
    ) -> Result<(Self, Lease), Error> {
        let mut client = Client::connect([url], Some(options(settings)?)).await?;
        let prefix = format!("/tessera/1/{}/", settings.name);
        let seconds = settings.node_timeout.div_ceil(1000).clamp(1, 86_400);
        let grant = client.lease_grant(seconds as i64, None).await?;
        // The key leaves any earlier lease, whose end then does not remove it.
        let leased = PutOptions::new().with_lease(grant.id());
        (client.put(format!("{prefix}alive/{me}"), "", Some(leased))).await?;
        let lease = Lease {
            client: client.clone(),
            id: grant.id(),
            term: Duration::from_secs(grant.ttl().unsigned_abs()),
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
                mirror,
            },
            lease,
        ))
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

    /// Writes records, unless one has changed since the mirror's version, and tells whether it did.
    /// Either way the mirror is then current. With no records, this is a linearizable read.
    pub(super) async fn commit(&mut self, records: &[&Node]) -> Result<bool, Error> {
        let Mirror {
            prefix, version, ..
        } = &self.mirror;
        let key = format!("{prefix}version");
        let put =
            |node: &&Node| TxnOp::put(format!("{prefix}nodes/{}", node.id), node.to_string(), None);
        let mut writes: Vec<TxnOp> = records.iter().map(put).collect();
        if !writes.is_empty() {
            writes.push(TxnOp::put(&*key, "", None));
            let is_unchanged = Compare::mod_revision(&*key, CompareOp::Equal, *version);
            let answer = (self.client)
                .txn(Txn::new().when([is_unchanged]).and_then(writes))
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
