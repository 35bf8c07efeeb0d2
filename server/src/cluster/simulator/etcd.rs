//! A model of etcd, and of the nodes' connections to it.

use std::collections::BTreeMap;

use super::{Happening, Time, World};
use crate::cluster::machine::MachineEvent;
use crate::cluster::mirror::{alive_key, record_puts};
use crate::cluster::view::Nodes;
use crate::cluster::wire::{EtcdCall, EtcdReport, Put, StoredKey};

/// What a backup holds.
#[derive(Clone, Default)]
pub(super) struct EtcdContents {
    revision: i64,
    pub(super) keys: BTreeMap<String, StoredKey>,
    /// Each with its seconds and its end.
    leases: BTreeMap<i64, (u64, Time)>,
}

#[derive(Debug, Default)]
pub(super) struct EtcdLoad {
    listings: usize,
    renewals: usize,
    grants: usize,
    pub(super) commits: usize,
    bytes_sent: usize,
}

pub(super) struct ModelConnection {
    host: usize,
    process: u64,
    session: u64,
    /// Which start of etcd it leads to.
    incarnation: u64,
    /// Nothing more reaches the node through it.
    is_closed: bool,
    is_watching: bool,
    changes: Vec<StoredKey>,
}

#[derive(Default)]
pub(super) struct Etcd {
    pub(super) contents: EtcdContents,
    pub(super) backup: EtcdContents,
    incarnation: u64,
    last_lease: i64,
    /// How many faults have it stopped, not answering, and out of space.
    pub(super) stops: u32,
    pub(super) stalls: u32,
    pub(super) fills: u32,
    /// The write that fills it has been made, and refused.
    pub(super) has_alarm: bool,
    /// How many faults delay calls and watches by seconds.
    pub(super) delays: u32,
    connections: Vec<ModelConnection>,
    pub(super) losses: usize,
    pub(super) load: EtcdLoad,
}

fn size(pairs: &[StoredKey]) -> usize {
    let size = |pair: &StoredKey| pair.key.len() + pair.value.as_ref().map_or(0, String::len);
    pairs.iter().map(size).sum()
}

impl Etcd {
    pub(super) fn holding(records: &Nodes) -> Self {
        let mut etcd = Self::default();
        etcd.contents
            .write(record_puts(&Vec::from_iter(records.values().cloned())));
        etcd.backup = etcd.contents.clone();
        etcd
    }

    pub(super) fn is_sound(&self) -> bool {
        self.stops + self.stalls + self.fills + self.delays == 0
    }
}

impl EtcdContents {
    fn write(&mut self, puts: Vec<Put>) -> Vec<StoredKey> {
        self.revision += 1;
        let pairs = puts.into_iter().map(|Put { key, value, lease }| StoredKey {
            key,
            value: Some(value),
            revision: self.revision,
            lease,
        });
        let pairs: Vec<_> = pairs.collect();
        (self.keys).extend(pairs.iter().map(|pair| (pair.key.clone(), pair.clone())));
        pairs
    }

    fn delete(&mut self, is_doomed: impl Fn(&StoredKey) -> bool) -> Vec<StoredKey> {
        let revision = self.revision + 1;
        let deleted =
            (self.keys.extract_if(.., |_, pair| is_doomed(pair))).map(|(key, _)| StoredKey {
                key,
                value: None,
                revision,
                lease: 0,
            });
        let deleted: Vec<_> = deleted.collect();
        self.revision += i64::from(!deleted.is_empty());
        deleted
    }

    fn revision_of(&self, key: &str) -> i64 {
        self.keys.get(key).map_or(0, |pair| pair.revision)
    }
}

impl World {
    pub(super) fn connect(&mut self, host: usize, session: u64) {
        self.disconnect(host);
        let number = self.etcd.connections.len();
        self.etcd.connections.push(ModelConnection {
            host,
            process: self.hosts[host].process,
            session,
            incarnation: self.etcd.incarnation,
            is_closed: false,
            is_watching: false,
            changes: Vec::new(),
        });
        self.hosts[host].connection = Some(number);
        let delay = 4 * self.latency();
        self.after(delay, Happening::Connect(number));
    }

    pub(super) fn disconnect(&mut self, host: usize) {
        if let Some(number) = self.hosts[host].connection.take() {
            self.etcd.connections[number].is_closed = true;
        }
    }

    /// Whether messages pass. If not, the connection ends.
    fn passes(&mut self, number: usize) -> bool {
        let connection = &self.etcd.connections[number];
        let is_gone = self.etcd.stops > 0 || connection.incarnation != self.etcd.incarnation;
        let is_silent = self.etcd.stalls > 0 || self.hosts[connection.host].etcd_cuts > 0;
        if is_gone || is_silent {
            let delay = if is_silent {
                self.rng.u64(1000..=3000)
            } else {
                self.latency()
            };
            self.close(number, delay);
        }
        !is_gone && !is_silent
    }

    fn close(&mut self, number: usize, delay: Time) {
        if !std::mem::replace(&mut self.etcd.connections[number].is_closed, true) {
            self.after(delay, Happening::Break(number));
        }
    }

    pub(super) fn report_break(&mut self, number: usize) {
        let (cause, is_costly) = ("it does not answer".into(), false);
        self.report(number, 0, EtcdReport::Broken { cause, is_costly });
    }

    fn report(&mut self, number: usize, delay: Time, report: EtcdReport) {
        let ModelConnection {
            host,
            process,
            session,
            ..
        } = self.etcd.connections[number];
        self.after(
            delay,
            Happening::Machine(host, process, MachineEvent::Etcd(session, report)),
        );
    }

    pub(super) fn accept(&mut self, number: usize) {
        if self.passes(number) && !self.etcd.connections[number].is_closed {
            let EtcdContents { revision, keys, .. } = &self.etcd.contents;
            let (revision, pairs) = (*revision, Vec::from_iter(keys.values().cloned()));
            self.etcd.load.listings += 1;
            self.etcd.load.bytes_sent += size(&pairs);
            self.etcd.connections[number].is_watching = true;
            self.report(number, 0, EtcdReport::Listing { revision, pairs });
        }
    }

    pub(super) fn send_call(&mut self, host: usize, call: EtcdCall) {
        let number = self.hosts[host].connection.expect("it has a session");
        let is_late = self.etcd.delays > 0 && self.rng.u8(..3) == 0;
        let delay = if is_late {
            self.rng.u64(..8000)
        } else {
            self.latency()
        };
        if delay > 1000 {
            self.close(number, 1000);
        }
        self.after(delay, Happening::Call(number, call));
    }

    /// A call is served even if its node has given up on it.
    pub(super) fn serve(&mut self, number: usize, call: EtcdCall) {
        if !self.passes(number) {
            return;
        }
        let (now, is_full) = (self.now, self.etcd.fills > 0);
        let full = || EtcdReport::Refused("its space quota is exceeded".into());
        let report = match call {
            EtcdCall::Grant { .. } if is_full => full(),
            EtcdCall::Grant { seconds } => {
                self.etcd.load.grants += 1;
                self.etcd.last_lease += 1;
                let lease = self.etcd.last_lease;
                (self.etcd.contents.leases).insert(lease, (seconds, now + seconds * 1000));
                EtcdReport::Granted { lease, seconds }
            }
            EtcdCall::Renew { lease } => {
                self.etcd.load.renewals += 1;
                let id = self.hosts[self.etcd.connections[number].host].id;
                let status = self.etcd.contents.keys.get(&alive_key(id));
                let has_alive_key = status.is_some_and(|pair| pair.lease == lease);
                let lease = self
                    .etcd
                    .contents
                    .leases
                    .get_mut(&lease)
                    .filter(|it| now < it.1);
                let seconds = lease.map_or(0, |(seconds, end)| {
                    *end = now + *seconds * 1000;
                    *seconds
                });
                EtcdReport::Renewed {
                    seconds,
                    has_alive_key,
                }
            }
            EtcdCall::Commit { .. } if is_full && self.etcd.has_alarm => full(),
            EtcdCall::Commit { conditions, puts } => {
                let report = self.commit(&conditions, puts);
                self.etcd.has_alarm = is_full;
                if is_full { full() } else { report }
            }
            EtcdCall::Revision { key } => {
                EtcdReport::Revision(self.etcd.contents.revision_of(&key))
            }
        };
        if self.etcd.delays > 0 && self.rng.u8(..8) == 0 {
            self.close(number, 1000);
        }
        if !self.etcd.connections[number].is_closed {
            let delay = self.latency();
            self.report(number, delay, report);
        }
    }

    fn commit(&mut self, conditions: &[(String, i64)], puts: Vec<Put>) -> EtcdReport {
        let contents = &self.etcd.contents;
        self.etcd.load.commits += 1;
        assert!(puts.len() <= 128);
        if (conditions.iter()).any(|(key, revision)| contents.revision_of(key) != *revision) {
            return EtcdReport::Committed { revision: None };
        } else if (puts.iter())
            .any(|put| put.lease != 0 && !contents.leases.contains_key(&put.lease))
        {
            return EtcdReport::Refused("the lease is not found".into());
        }
        self.check_commit(&puts);
        let pairs = self.etcd.contents.write(puts);
        self.announce(&pairs);
        let revision = Some(self.etcd.contents.revision);
        EtcdReport::Committed { revision }
    }

    fn announce(&mut self, pairs: &[StoredKey]) {
        for pair in pairs {
            self.trace(|| format!("etcd {}: {} = {:?}", pair.revision, pair.key, pair.value));
        }
        for host in 0..self.hosts.len() {
            let Some(number) = self.hosts[host].connection else {
                continue;
            };
            let connection = &mut self.etcd.connections[number];
            if connection.is_watching && !connection.is_closed && !pairs.is_empty() {
                let was_empty = connection.changes.is_empty();
                connection.changes.extend_from_slice(pairs);
                if was_empty {
                    let is_late = self.etcd.delays > 0 && self.rng.bool();
                    // etcd sends a busy watch its events in batches.
                    let usual = self.latency() + self.hosts.len() as u64 / 10;
                    let delay = if is_late { self.rng.u64(..4000) } else { usual };
                    self.after(delay, Happening::Watch(number));
                }
            }
        }
    }

    pub(super) fn deliver_changes(&mut self, number: usize) {
        let changes = std::mem::take(&mut self.etcd.connections[number].changes);
        if self.passes(number) && !self.etcd.connections[number].is_closed {
            self.etcd.load.bytes_sent += size(&changes);
            self.report(number, 0, EtcdReport::Changes(changes));
        }
    }

    pub(super) fn expire_leases(&mut self) {
        if self.etcd.stops + self.etcd.stalls > 0 {
            return;
        }
        let (now, leases) = (self.now, &mut self.etcd.contents.leases);
        let ended: Vec<_> = leases.extract_if(.., |_, (_, end)| *end <= now).collect();
        for (lease, _) in ended {
            let pairs = self.etcd.contents.delete(|pair| pair.lease == lease);
            self.announce(&pairs);
        }
    }

    /// Connections break, and leases begin their terms afresh.
    pub(super) fn restart_etcd(&mut self) {
        self.etcd.incarnation += 1;
        for (seconds, end) in self.etcd.contents.leases.values_mut() {
            *end = self.now + *seconds * 1000;
        }
        for host in 0..self.hosts.len() {
            self.hosts[host]
                .connection
                .inspect(|number| _ = self.passes(*number));
        }
    }

    pub(super) fn replace_etcd(&mut self, contents: EtcdContents) {
        (self.etcd.contents, self.etcd.losses) = (contents, self.etcd.losses + 1);
        self.restart_etcd();
    }

    /// Someone deletes the cluster's keys, and the leases go on.
    pub(super) fn wipe_etcd(&mut self) {
        self.etcd.losses += 1;
        let pairs = self.etcd.contents.delete(|_| true);
        self.announce(&pairs);
    }
}
