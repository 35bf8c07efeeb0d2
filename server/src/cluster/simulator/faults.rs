//! What goes wrong, and for how long.

use super::etcd::EtcdContents;
use super::{FAULTS_END, Flaw, Happening, Time, World};
use crate::cluster::change::Change;
use crate::cluster::machine::MachineEvent;
use crate::cluster::node::Durability;
use crate::cluster::succession::FailoverMode;

#[derive(Clone, Copy, Debug)]
pub(super) enum InjectedFault {
    Down(usize),
    /// The whole machine, whose address then answers nothing.
    PoweredOff(usize),
    Stopped(usize),
    CutFromEtcd(usize),
    Cut([usize; 2]),
    EtcdDown,
    EtcdStalled,
    EtcdFull,
    EtcdSlow,
}

impl World {
    fn begin(&mut self, fault: InjectedFault, duration: Time) {
        self.trace(|| format!("{fault:?} for {duration} ms"));
        match fault {
            InjectedFault::Down(host) => self.kill(host),
            InjectedFault::PoweredOff(at) => {
                let host = &mut self.hosts[at];
                (host.disk, host.is_sealed) = (host.synced_disk.clone(), false);
                host.stops += 1;
                self.observed.is_fragile[host.shard] = true;
                self.kill(at);
            }
            InjectedFault::Stopped(host) => self.hosts[host].stops += 1,
            InjectedFault::CutFromEtcd(host) => self.hosts[host].etcd_cuts += 1,
            InjectedFault::Cut(pair) => self.cuts.push(pair),
            InjectedFault::EtcdDown => {
                self.etcd.stops += 1;
                self.restart_etcd();
            }
            InjectedFault::EtcdStalled => self.etcd.stalls += 1,
            InjectedFault::EtcdFull => self.etcd.fills += 1,
            InjectedFault::EtcdSlow => self.etcd.delays += 1,
        }
        self.after(duration, Happening::End(fault));
    }

    /// As `begin`, unless that could touch a host that is to be spared.
    pub(super) fn begin_if_open(&mut self, fault: InjectedFault, duration: Time) {
        let is_gone =
            matches!(fault, InjectedFault::Down(host) if self.hosts[host].running.is_none());
        if !is_gone && self.hosts.iter().all(|host| self.now >= host.spared_until) {
            self.begin(fault, duration);
        }
    }

    pub(super) fn end_fault(&mut self, fault: InjectedFault) {
        self.trace(|| format!("{fault:?} ends"));
        match fault {
            InjectedFault::Down(host) => self.start(host),
            InjectedFault::PoweredOff(host) => {
                self.hosts[host].stops -= 1;
                self.start(host);
            }
            InjectedFault::Stopped(host) => {
                self.hosts[host].stops -= 1;
                self.wake(host);
            }
            InjectedFault::CutFromEtcd(host) => self.hosts[host].etcd_cuts -= 1,
            InjectedFault::Cut(pair) => {
                _ = self
                    .cuts
                    .remove(self.cuts.iter().position(|it| *it == pair).unwrap())
            }
            InjectedFault::EtcdDown => {
                self.etcd.stops -= 1;
                self.restart_etcd();
            }
            InjectedFault::EtcdStalled => self.etcd.stalls -= 1,
            InjectedFault::EtcdFull => {
                (self.etcd.fills, self.etcd.has_alarm) = (self.etcd.fills - 1, false)
            }
            InjectedFault::EtcdSlow => self.etcd.delays -= 1,
        }
    }

    /// The process ends in good order.
    pub(super) fn retire(&mut self, at: usize) {
        let (store, host) = (self.process(at).store.clone(), &mut self.hosts[at]);
        if host.durability == Durability::Snapshots {
            host.disk = store;
        }
        let duration = self.rng.u64(..3000);
        self.begin(InjectedFault::Down(at), duration);
    }

    pub(super) fn restart_at_once(&mut self, host: usize) {
        if self.is_awake(host) && self.now >= self.hosts[host].spared_until {
            self.begin(InjectedFault::Down(host), 1);
        }
    }

    pub(super) fn begin_fault(&mut self) {
        if self.now >= FAULTS_END - 3000 {
            return;
        }
        let pause = if self.rng.bool() {
            self.rng.u64(..500)
        } else {
            self.rng.u64(..4000)
        };
        self.after(pause, Happening::Fault);
        let longest = *self.rng.choice(&[500, 3000, 9000]).unwrap();
        let (duration, host) = (self.rng.u64(1..longest), self.rng.usize(..self.hosts.len()));
        let is_open =
            self.hosts[host].running.is_some() && self.now >= self.hosts[host].spared_until;
        let is_etcd_open = self.hosts.iter().all(|host| self.now >= host.spared_until);
        match self.rng.u8(..if self.scenario.is_only_etcd_faulty {
            10
        } else {
            26
        }) {
            0 => self.etcd.backup = self.etcd.contents.clone(),
            1 | 2 if is_etcd_open => self.lose_etcd(),
            3 if is_etcd_open => self.begin(InjectedFault::EtcdDown, duration),
            4 if is_etcd_open => self.begin(InjectedFault::EtcdStalled, duration),
            5 | 6 if is_etcd_open => self.begin(InjectedFault::EtcdFull, duration),
            7 if is_etcd_open => self.begin(InjectedFault::EtcdSlow, duration),
            _ if !is_open => {}
            8 => self.hosts[host].busy_until = self.now + duration,
            9 if self.process(host).following.is_some()
                && self.process(host).synced_at.is_some() =>
            {
                self.begin(InjectedFault::Down(host), duration % 800)
            }
            10..14 => self.begin(InjectedFault::Down(host), duration),
            14 => self.begin(InjectedFault::PoweredOff(host), duration),
            15 | 16 => self.begin(InjectedFault::Stopped(host), duration),
            17 | 18 => self.begin(InjectedFault::CutFromEtcd(host), duration),
            19 | 20 => {
                let other = self.rng.usize(..self.hosts.len());
                self.begin(
                    InjectedFault::Cut([host.min(other), host.max(other)]),
                    duration,
                );
            }
            21 | 22 => {
                self.begin(InjectedFault::CutFromEtcd(host), duration);
                for other in 0..self.hosts.len() {
                    self.begin(
                        InjectedFault::Cut([host.min(other), host.max(other)]),
                        duration,
                    );
                }
            }
            23 => _ = self.request(host, Change::Failover(FailoverMode::Plain)),
            24 if self.is_awake(host) && is_etcd_open => self.step(host, MachineEvent::Retire),
            25 if is_etcd_open => {
                for host in 0..self.hosts.len() {
                    let duration = self.rng.u64(..longest);
                    if self.hosts[host].running.is_some() {
                        self.begin(InjectedFault::Down(host), duration);
                    }
                }
            }
            _ => {}
        }
    }

    /// etcd is emptied or restored, while one node that knows all that it had can reach it.
    fn lose_etcd(&mut self) {
        let is_informed = |at: &usize| {
            let host = &self.hosts[*at];
            let process = host
                .running
                .as_ref()
                .filter(|_| host.stops + host.etcd_cuts == 0);
            process.is_some_and(|it| {
                it.machine.follows_etcd() && self.observed.is_known_to(it.machine.saved_state())
            })
        };
        let informed: Vec<_> = (0..self.hosts.len()).filter(is_informed).collect();
        let Some(witness) = self.rng.choice(informed).filter(|_| self.etcd.is_sound()) else {
            return;
        };
        self.hosts[witness].spared_until = self.now + 1500;
        let way = self.rng.u8(..4);
        self.trace(|| format!("etcd loses its data in way {way}"));
        match way {
            0 => self.wipe_etcd(),
            1 => self.replace_etcd(EtcdContents::default()),
            _ => self.replace_etcd(self.etcd.backup.clone()),
        }
        if self.has(Flaw::EtcdOutranksNodes) {
            self.believe_etcd();
        }
    }

    /// Nodes take whatever etcd has for the truth.
    fn believe_etcd(&mut self) {
        let records = self
            .etcd
            .contents
            .keys
            .iter()
            .filter(|(key, _)| key.starts_with("nodes/"));
        let records = records.filter_map(|(_, pair)| pair.value.as_ref()?.parse().ok());
        let records: Vec<crate::cluster::Node> = records.collect();
        for at in 0..self.hosts.len() {
            let known = records.iter().map(|node| (node.id, node.clone().into()));
            self.hosts[at].file.records.extend(known);
            if self.hosts[at].running.is_some() {
                self.begin(InjectedFault::Down(at), 0);
            }
        }
    }
}
