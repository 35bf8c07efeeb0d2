//! One session with one member of etcd: a listing, a watch from there on, and calls.
//!
//! It holds no policy. It has one connection, so all that it reports comes from one run of one
//! member, and it ends at the first failure that leaves a call's outcome open.

mod connection;
mod failure;

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{
    Compare, CompareOp, EventType, GetOptions, KeyValue, LeaseKeepAliveStream, LeaseKeeper,
    LeaseTimeToLiveOptions, PutOptions, ResponseHeader, Txn, TxnOp, WatchOptions, WatchResponse,
    WatchStream,
};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

pub(super) use self::connection::Credentials;
use self::connection::{Connection, PATIENCE};
use self::failure::{Failure, within};
use super::mirror::ALIVE;
use super::wire::{Call, Pair, Put, Report};
use crate::config::cluster::Settings;

/// The largest answer that is read. A record takes about 250 bytes, and 6 more for each range.
const MAX_MESSAGE: usize = 256 << 20;

/// Checks the URLs, and that the files which the settings name can be read.
pub(super) fn check(settings: &Settings) -> Result<(), String> {
    if settings.etcd_urls().next().is_none() {
        return Err("cluster-enabled needs cluster-etcd, such as http://127.0.0.1:2379".into());
    }
    let scheme = match settings.etcd_ca_cert_file.is_empty() {
        true => "http://",
        false => "https://",
    };
    if let Some(url) = settings.etcd_urls().find(|url| !url.starts_with(scheme)) {
        return Err(format!(
            "cluster-etcd: {url:?} must begin with {scheme}; https goes with cluster-etcd-ca-cert-file"
        ));
    }
    connection::read_certificates(settings).map(drop)
}

/// Returns after it has reported `Broken`, or once `calls` is closed. Calls wait for the listing.
pub(super) async fn run(
    url: String,
    settings: Settings,
    credentials: Credentials,
    calls: UnboundedReceiver<Call>,
    report: impl Fn(Report) + Send + Sync + 'static,
) {
    let prefix = format!("/tessera/1/{}/", settings.name);
    let renewal_patience = PATIENCE.min(Duration::from_millis(settings.node_timeout / 2));
    let (outcome, is_costly) = match Connection::open(url, settings, credentials).await {
        Ok(connection) => {
            let session = Session {
                connection,
                prefix,
                renewal_patience,
                report: &report,
            };
            let outcome = session.serve(calls).await;
            (outcome, session.connection.has_fruitless_login())
        }
        Err(failure) => (Err(failure), false),
    };
    if let Err(Failure { cause, .. }) = outcome {
        report(Report::Broken { cause, is_costly });
    }
}

struct Session<'a> {
    connection: Connection,
    prefix: String,
    renewal_patience: Duration,
    report: &'a (dyn Fn(Report) + Sync),
}

/// The stream on which one lease is renewed.
type Renewals = (LeaseKeeper, LeaseKeepAliveStream);

impl Session<'_> {
    async fn serve(&self, mut calls: UnboundedReceiver<Call>) -> Result<(), Failure> {
        self.connection.get_token().await?;
        let (revision, pairs) = self.connection.call(|| self.list()).await?;
        let watch = self.connection.call(|| self.watch(revision + 1)).await?;
        self.connection.forget_login();
        (self.report)(Report::Listing { revision, pairs });

        let ((renewals, leases), (others, requests)) = (unbounded_channel(), unbounded_channel());
        let sort = async {
            // The receivers live as long as this does.
            while let Some(call) = calls.recv().await {
                match call {
                    Call::Renew { lease } => _ = renewals.send(lease),
                    call => _ = others.send(call),
                }
            }
        };
        tokio::select! {
            () = sort => Ok(()),
            Err(failure) = self.follow(watch) => Err(failure),
            outcome = self.renew_each(leases) => outcome,
            outcome = self.answer_each(requests) => outcome,
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// None for what is not text, which no node has written.
    fn pair(&self, stored: &KeyValue, exists: bool) -> Option<Pair> {
        let (key, value) = (stored.key_str().ok()?, stored.value_str().ok()?);
        Some(Pair {
            key: key.strip_prefix(&self.prefix)?.into(),
            value: exists.then(|| value.into()),
            revision: stored.mod_revision(),
            lease: stored.lease(),
        })
    }

    async fn list(&self) -> Result<(i64, Vec<Pair>), Failure> {
        let mut reader =
            (self.connection.client.kv_client()).max_decoding_message_size(MAX_MESSAGE);
        let everything = Some(GetOptions::new().with_prefix());
        let all = reader.get(&*self.prefix, everything).await?;
        let pairs = (all.kvs().iter()).filter_map(|stored| self.pair(stored, true));
        Ok((revision(all.header())?, pairs.collect()))
    }

    /// Returns once etcd has accepted the watch, which it tells in a message without events.
    async fn watch(&self, from: i64) -> Result<WatchStream, Failure> {
        let changes = WatchOptions::new().with_prefix().with_start_revision(from);
        let mut watcher =
            (self.connection.client.watch_client()).max_decoding_message_size(MAX_MESSAGE);
        let mut watch = watcher.watch(&*self.prefix, Some(changes)).await?;
        match next(&mut watch).await?.created() {
            true => Ok(watch),
            false => Err(Failure::broken("etcd has not confirmed the watch")),
        }
    }

    async fn follow(&self, mut watch: WatchStream) -> Result<Infallible, Failure> {
        loop {
            let news = next(&mut watch).await?;
            let pairs: Vec<_> = (news.events().iter())
                .filter_map(|event| self.pair(event.kv()?, event.event_type() == EventType::Put))
                .collect();
            if !pairs.is_empty() {
                (self.report)(Report::Changes(pairs));
            }
        }
    }

    async fn renew_each(&self, mut leases: UnboundedReceiver<i64>) -> Result<(), Failure> {
        let mut kept: Option<Renewals> = None;
        while let Some(lease) = leases.recv().await {
            let mut open = kept.take().filter(|(keeper, _)| keeper.id() == lease);
            let renewal = self.connection.call(|| self.renew(lease, open.take()));
            let seconds;
            (seconds, kept) = within(self.renewal_patience, renewal).await?;
            let has_sign = self.connection.call(|| self.has_sign(lease)).await?;
            (self.report)(Report::Renewed { seconds, has_sign });
        }
        Ok(())
    }

    async fn has_sign(&self, lease: i64) -> Result<bool, Failure> {
        let with_keys = Some(LeaseTimeToLiveOptions::new().with_keys());
        let mut leases = self.connection.client.lease_client();
        let (answer, signs) = (
            leases.time_to_live(lease, with_keys).await?,
            self.key(ALIVE),
        );
        Ok((answer.keys().iter()).any(|key| key.starts_with(signs.as_bytes())))
    }

    async fn renew(
        &self,
        lease: i64,
        open: Option<Renewals>,
    ) -> Result<(u64, Option<Renewals>), Failure> {
        let (mut keeper, mut answers) = match open {
            Some(open) => open,
            // This renews too, but does not tell the term.
            None => match self
                .connection
                .client
                .lease_client()
                .keep_alive(lease)
                .await
            {
                Err(etcd_client::Error::LeaseKeepAliveError(_)) => return Ok((0, None)),
                opened => opened?,
            },
        };
        // If the stream has ended, the answer tells why.
        _ = keeper.keep_alive().await;
        let answer = (answers.message().await?)
            .ok_or_else(|| Failure::broken("etcd has stopped taking renewals"))?;
        Ok((seconds(answer.ttl()), Some((keeper, answers))))
    }

    async fn answer_each(&self, mut calls: UnboundedReceiver<Call>) -> Result<(), Failure> {
        while let Some(call) = calls.recv().await {
            (self.report)(match self.connection.call(|| self.answer(&call)).await {
                Ok(answer) => answer,
                Err(failure) if failure.is_refusal() => Report::Refused(failure.cause),
                Err(failure) => return Err(failure),
            });
        }
        Ok(())
    }

    async fn answer(&self, call: &Call) -> Result<Report, Failure> {
        let client = &self.connection.client;
        Ok(match call {
            Call::Grant { seconds: term } => {
                let term = i64::try_from(*term).unwrap_or(i64::MAX);
                let grant = client.lease_client().grant(term, None).await?;
                Report::Granted {
                    lease: grant.id(),
                    seconds: seconds(grant.ttl()),
                }
            }
            Call::Commit { conditions, puts } => {
                let transaction = self.transaction(conditions, puts);
                let answer = client.kv_client().txn(transaction).await?;
                Report::Committed {
                    revision: answer.succeeded().then_some(revision(answer.header())?),
                }
            }
            Call::Revision { key } => {
                let bare = Some(GetOptions::new().with_keys_only());
                let answer = client.kv_client().get(self.key(key), bare).await?;
                Report::Revision(answer.kvs().first().map_or(0, KeyValue::mod_revision))
            }
            Call::Renew { .. } => unreachable!("renewals have a queue of their own"),
        })
    }

    fn transaction(&self, conditions: &[(String, i64)], puts: &[Put]) -> Txn {
        let compare = |(key, revision): &(String, i64)| {
            Compare::mod_revision(self.key(key), CompareOp::Equal, *revision)
        };
        let write = |put: &Put| {
            let leased = PutOptions::new().with_lease(put.lease);
            TxnOp::put(self.key(&put.key), &*put.value, Some(leased))
        };
        Txn::new()
            .when(conditions.iter().map(compare).collect::<Vec<_>>())
            .and_then(puts.iter().map(write).collect::<Vec<_>>())
    }
}

async fn next(watch: &mut WatchStream) -> Result<WatchResponse, Failure> {
    let news = (watch.message().await?).ok_or_else(|| Failure::broken("the watch has ended"))?;
    if news.compact_revision() > 0 {
        Err(Failure::broken("the watch fell behind a compaction"))
    } else if news.canceled() {
        Err(Failure::of_cancelled_watch(news.cancel_reason()))
    } else {
        Ok(news)
    }
}

fn revision(header: Option<&ResponseHeader>) -> Result<i64, Failure> {
    (header.map(ResponseHeader::revision)).ok_or_else(|| Failure::broken("an answer has no header"))
}

fn seconds(term: i64) -> u64 {
    term.try_into().unwrap_or(0)
}
