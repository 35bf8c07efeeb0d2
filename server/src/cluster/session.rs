//! One session with one member of etcd: a listing, a watch from there on, and calls.
//!
//! It holds no policy. It has one connection, so all that it reports comes from one run of one
//! member, and it ends at the first failure that leaves a call's outcome open.

mod client;
mod connection;
mod failure;
mod messages;

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

pub(super) use self::client::Credentials;
use self::client::RpcStream;
use self::connection::{EtcdConnection, PATIENCE};
use self::failure::{EtcdFailure, within};
use self::messages::{
    Compare, KeyValue, LeaseGrantRequest, LeaseKeepAliveRequest, LeaseTimeToLiveRequest,
    PutRequest, RangeRequest, RequestOp, ResponseHeader, TxnRequest, WatchCreateRequest,
    WatchRequest, WatchResponse,
};
use super::mirror::ALIVE;
use super::wire::{EtcdCall, EtcdReport, Put, StoredKey};
use crate::config::cluster::Settings;

/// Checks the URLs, and that the files which the settings name can be read.
pub(crate) fn check(settings: &Settings) -> Result<(), String> {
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
    calls: UnboundedReceiver<EtcdCall>,
    report: impl Fn(EtcdReport) + Send + Sync + 'static,
) {
    let prefix = format!("/tessera/1/{}/", settings.name);
    let renewal_patience = PATIENCE.min(Duration::from_millis(settings.node_timeout / 2));
    let (outcome, is_costly) = match EtcdConnection::open(url, settings, credentials).await {
        Ok(connection) => {
            let session = EtcdSession {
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
    if let Err(EtcdFailure { cause, .. }) = outcome {
        report(EtcdReport::Broken { cause, is_costly });
    }
}

struct EtcdSession<'a> {
    connection: EtcdConnection,
    prefix: String,
    renewal_patience: Duration,
    report: &'a (dyn Fn(EtcdReport) + Sync),
}

type WatchStream = RpcStream<WatchRequest>;
type Renewals = RpcStream<LeaseKeepAliveRequest>;

impl EtcdSession<'_> {
    async fn serve(&self, mut calls: UnboundedReceiver<EtcdCall>) -> Result<(), EtcdFailure> {
        self.connection.get_token().await?;
        let (revision, pairs) = self.connection.call(|| self.list()).await?;
        let watch = self.connection.call(|| self.watch(revision + 1)).await?;
        self.connection.forget_login();
        (self.report)(EtcdReport::Listing { revision, pairs });

        let ((renewals, leases), (others, requests)) = (unbounded_channel(), unbounded_channel());
        let sort = async {
            // The receivers live as long as this does.
            while let Some(call) = calls.recv().await {
                match call {
                    EtcdCall::Renew { lease } => _ = renewals.send(lease),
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

    /// The first key after all that have the prefix, which ends in a slash.
    fn prefix_end(&self) -> String {
        format!("{}0", &self.prefix[..self.prefix.len() - 1])
    }

    /// None for what is not text, which no node has written.
    fn pair(&self, stored: KeyValue, exists: bool) -> Option<StoredKey> {
        let key = str::from_utf8(&stored.key).ok()?;
        let value = String::from_utf8(stored.value).ok()?;
        Some(StoredKey {
            key: key.strip_prefix(&self.prefix)?.into(),
            value: exists.then_some(value),
            revision: stored.mod_revision,
            lease: stored.lease,
        })
    }

    async fn list(&self) -> Result<(i64, Vec<StoredKey>), EtcdFailure> {
        let everything = RangeRequest {
            key: self.prefix.clone(),
            range_end: self.prefix_end(),
            ..RangeRequest::default()
        };
        let all = self.connection.client.call(everything).await?;
        let pairs = (all.kvs.into_iter()).filter_map(|stored| self.pair(stored, true));
        Ok((revision(all.header)?, pairs.collect()))
    }

    /// Returns once etcd has accepted the watch, which it tells in a message without events.
    async fn watch(&self, start_revision: i64) -> Result<WatchStream, EtcdFailure> {
        let create_request = WatchCreateRequest {
            key: self.prefix.clone(),
            range_end: self.prefix_end(),
            start_revision,
        };
        let request = WatchRequest { create_request };
        let mut watch = self.connection.client.open(request).await?;
        match next(&mut watch).await?.created {
            true => Ok(watch),
            false => Err(EtcdFailure::broken("etcd has not confirmed the watch")),
        }
    }

    async fn follow(&self, mut watch: WatchStream) -> Result<Infallible, EtcdFailure> {
        loop {
            let pairs: Vec<_> = (next(&mut watch).await?.events.into_iter())
                .filter_map(|event| self.pair(event.kv?, !event.is_deletion))
                .collect();
            if !pairs.is_empty() {
                (self.report)(EtcdReport::Changes(pairs));
            }
        }
    }

    async fn renew_each(&self, mut leases: UnboundedReceiver<i64>) -> Result<(), EtcdFailure> {
        let mut kept: Option<Renewals> = None;
        while let Some(lease) = leases.recv().await {
            let renewal = self.connection.call(|| self.renew(lease, kept.take()));
            let (seconds, stream) = within(self.renewal_patience, renewal).await?;
            kept = Some(stream);
            let has_alive_key = self.connection.call(|| self.has_alive_key(lease)).await?;
            (self.report)(EtcdReport::Renewed {
                seconds,
                has_alive_key,
            });
        }
        Ok(())
    }

    async fn has_alive_key(&self, id: i64) -> Result<bool, EtcdFailure> {
        let request = LeaseTimeToLiveRequest { id, keys: true };
        let (answer, alive_keys) = (self.connection.client.call(request).await?, self.key(ALIVE));
        Ok((answer.keys.iter()).any(|key| key.starts_with(alive_keys.as_bytes())))
    }

    async fn renew(&self, id: i64, open: Option<Renewals>) -> Result<(u64, Renewals), EtcdFailure> {
        let request = LeaseKeepAliveRequest { id };
        let mut stream = match open {
            Some(open) => {
                open.send(request);
                open
            }
            None => self.connection.client.open(request).await?,
        };
        let answer = (stream.responses.message().await?)
            .ok_or_else(|| EtcdFailure::broken("etcd has stopped taking renewals"))?;
        Ok((seconds(answer.ttl), stream))
    }

    async fn answer_each(&self, mut calls: UnboundedReceiver<EtcdCall>) -> Result<(), EtcdFailure> {
        while let Some(call) = calls.recv().await {
            (self.report)(match self.connection.call(|| self.answer(&call)).await {
                Ok(answer) => answer,
                Err(failure) if failure.is_refusal() => EtcdReport::Refused(failure.cause),
                Err(failure) => return Err(failure),
            });
        }
        Ok(())
    }

    async fn answer(&self, call: &EtcdCall) -> Result<EtcdReport, EtcdFailure> {
        let client = &self.connection.client;
        Ok(match call {
            EtcdCall::Grant { seconds: term } => {
                let ttl = i64::try_from(*term).unwrap_or(i64::MAX);
                let grant = client.call(LeaseGrantRequest { ttl }).await?;
                EtcdReport::Granted {
                    lease: grant.id,
                    seconds: seconds(grant.ttl),
                }
            }
            EtcdCall::Commit { conditions, puts } => {
                let answer = client.call(self.transaction(conditions, puts)).await?;
                EtcdReport::Committed {
                    revision: answer.succeeded.then_some(revision(answer.header)?),
                }
            }
            EtcdCall::Revision { key } => {
                let bare = RangeRequest {
                    key: self.key(key),
                    keys_only: true,
                    ..RangeRequest::default()
                };
                let found = client.call(bare).await?.kvs;
                EtcdReport::Revision(found.first().map_or(0, |stored| stored.mod_revision))
            }
            EtcdCall::Renew { .. } => unreachable!("renewals have a queue of their own"),
        })
    }

    fn transaction(&self, conditions: &[(String, i64)], puts: &[Put]) -> TxnRequest {
        let compare =
            |(key, revision): &(String, i64)| Compare::last_changed_at(self.key(key), *revision);
        let write = |put: &Put| RequestOp {
            request_put: PutRequest {
                key: self.key(&put.key),
                value: put.value.clone(),
                lease: put.lease,
            },
        };
        TxnRequest {
            compare: conditions.iter().map(compare).collect(),
            success: puts.iter().map(write).collect(),
        }
    }
}

async fn next(watch: &mut WatchStream) -> Result<WatchResponse, EtcdFailure> {
    let news = (watch.responses.message().await?)
        .ok_or_else(|| EtcdFailure::broken("the watch has ended"))?;
    if news.compact_revision > 0 {
        Err(EtcdFailure::broken("the watch fell behind a compaction"))
    } else if news.canceled {
        Err(EtcdFailure::of_cancelled_watch(&news.cancel_reason))
    } else {
        Ok(news)
    }
}

fn revision(header: Option<ResponseHeader>) -> Result<i64, EtcdFailure> {
    (header.map(|header| header.revision))
        .ok_or_else(|| EtcdFailure::broken("an answer has no header"))
}

fn seconds(term: i64) -> u64 {
    term.try_into().unwrap_or(0)
}
