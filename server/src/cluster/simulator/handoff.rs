//! A model of atomic migrations: the steps of `resharding`, with the production machines between them.

use super::data::keys_of;
use super::faults::InjectedFault;
use super::host::Process;
use super::{Flaw, Happening, World};
use crate::cluster::change::{Change, Handoff};
use crate::cluster::node::Node;
use crate::cluster::position::DataPosition;

/// A target's attempt.
#[derive(Clone, Copy)]
pub(super) struct Import {
    pub(super) slot: u16,
    token: u64,
    is_sealed: bool,
    /// It has asked its machine to rule the handoff out.
    is_renouncing: bool,
}

#[derive(Clone)]
enum ExportStage {
    Copying,
    Quoting,
    Quoted(String),
    /// Writes are held, and the target has all as of this position.
    Holding(String, DataPosition),
    Committing,
}

/// A source's attempt.
#[derive(Clone)]
pub(super) struct Export {
    slot: u16,
    target: usize,
    token: u64,
    stage: ExportStage,
}

impl World {
    /// Whether a source runs no command on a slot that it owns.
    pub(super) fn withholds(&self, process: &Process, slot: u16) -> bool {
        let is_held = process.moves.export.as_ref().is_some_and(|export| {
            export.slot == slot
                && matches!(
                    export.stage,
                    ExportStage::Holding(..) | ExportStage::Committing
                )
        });
        let is_in_doubt = (process.serving_state.iter()).any(|it| it.withheld.contains(&slot));
        is_held || is_in_doubt && !self.has(Flaw::SourcesHaveNoDoubt)
    }

    /// Begins an attempt, unless either end has one. Tells whether the slot has arrived.
    pub(super) fn migrate_atomically(&mut self, slot: u16, from: usize, to: usize) -> bool {
        let owns = |world: &mut Self, at| {
            let serving_state = world.process(at).serving_state.as_ref();
            serving_state.is_some_and(|it| it.view.myself.slots.contains(&slot))
        };
        if self.process(from).moves.export.is_some() || self.process(to).moves.import.is_some() {
            return false;
        }
        let (token, is_clean) = (
            self.scheduled,
            self.process(to).store.first_in(slot).is_none(),
        );
        match (owns(self, from), owns(self, to)) {
            (true, false) if is_clean && self.reaches(from, to) => {
                self.trace(|| format!("host {to} imports slot {slot} from host {from}"));
                self.process(to).moves.import = Some(Import {
                    slot,
                    token,
                    is_sealed: false,
                    is_renouncing: false,
                });
                self.process(from).moves.export = Some(Export {
                    slot,
                    target: to,
                    token,
                    stage: ExportStage::Copying,
                });
                false
            }
            ends => ends == (false, true),
        }
    }

    /// A target gives up when it hears that its source has, and at times loses patience before.
    pub(super) fn review_import(&mut self, at: usize) {
        let process = self.process(at);
        let Some(import) = process.moves.import.filter(|it| !it.is_renouncing) else {
            return;
        };
        let view = &process.serving_state.as_ref().expect("it leads").view;
        let has_arrived = view.myself.slots.contains(&import.slot);
        let mut exports =
            (self.hosts.iter()).filter_map(|it| it.running.as_ref()?.moves.export.as_ref());
        let is_wanted = exports.any(|export| export.token == import.token);
        let is_impatient =
            self.operator.is_active && self.rng.u8(..if import.is_sealed { 2 } else { 30 }) == 0;
        if !has_arrived && is_wanted && !is_impatient {
            return;
        }
        let must_renounce =
            import.is_sealed && !has_arrived && !self.has(Flaw::TargetsGiveUpFreely);
        let process = self.process(at);
        let is_renouncing = must_renounce && !process.has_request;
        process.moves.import = must_renounce.then_some(Import {
            is_renouncing,
            ..import
        });
        if is_renouncing {
            self.request(at, Change::Renounce);
        }
    }

    /// Gives the target the slot as the source has it, if it still imports that.
    fn ingest(&mut self, at: usize, export: &Export) -> Option<DataPosition> {
        let (process, _) = self.hosts[export.target].serving(self.now)?;
        let import = process.moves.import.filter(|it| it.token == export.token)?;
        (self.reaches(at, export.target) && process.pause.is_none()).then_some(())?;
        keys_of(import.slot).fold(None, |_, key| {
            let value = self.process(at).store.values[key];
            Some(self.change(export.target, key, value))
        })
    }

    pub(super) fn review_export(&mut self, at: usize) {
        let has_request = self.process(at).has_request;
        let Some(export) = (self.process(at).moves.export.clone()).filter(|_| !has_request) else {
            return;
        };
        let target = self.hosts[export.target].id;
        let step = match export.stage.clone() {
            _ if self.hosts[at].serving(self.now).is_none() => None,
            ExportStage::Copying => (self.ingest(at, &export))
                .map(|_| (ExportStage::Quoting, Some(Change::Quote(target)))),
            ExportStage::Quoted(terms) => (self.ingest(at, &export))
                .map(|position| (ExportStage::Holding(terms, position), None)),
            ExportStage::Holding(terms, position) => match self.seal(at, &export, position) {
                Some(false) => return,
                is_sealed => is_sealed.map(|_| {
                    let slots = export.slot.into();
                    let handoff = Handoff {
                        slots,
                        target,
                        terms,
                    };
                    (ExportStage::Committing, Some(Change::HandOff(handoff)))
                }),
            },
            ExportStage::Quoting | ExportStage::Committing => unreachable!("it has a request"),
        };
        let (stage, change) = step.unzip();
        self.process(at).moves.export = stage.map(|stage| Export { stage, ..export });
        (change.flatten().into_iter()).for_each(|change| _ = self.request(at, change));
    }

    /// Tells whether the target has sealed its copies yet, unless it never will.
    fn seal(&mut self, at: usize, export: &Export, position: DataPosition) -> Option<bool> {
        let Export { slot, target, .. } = *export;
        (self.hosts[target].serving(self.now)).filter(|_| self.reaches(at, target))?;
        if !self.is_replicated(target, position, false)? && !self.has(Flaw::HandoffsDoNotWait) {
            return Some(false);
        }
        let import = self.process(target).moves.import.as_mut();
        import.filter(|it| it.token == export.token)?.is_sealed = true;
        self.observed.rely_on(self.hosts[target].shard, position);
        self.trace(|| format!("host {target} seals slot {slot}"));
        self.strike_at_handoff(at, target);
        Some(true)
    }

    /// A commit takes too short a time for faults to meet it by chance.
    fn strike_at_handoff(&mut self, source: usize, target: usize) {
        let (delay, duration) = (self.rng.u64(..12), self.rng.u64(1..5000));
        let fault = match self.rng.u8(..16) {
            _ if !self.operator.is_active => return,
            0 | 1 => InjectedFault::EtcdSlow,
            _ if self.scenario.is_only_etcd_faulty => return,
            2 => InjectedFault::Down(source),
            3 => InjectedFault::Down(target),
            4 => return self.after(delay, Happening::Restart(target)),
            5 => InjectedFault::CutFromEtcd(source),
            6 => InjectedFault::Stopped(source),
            _ => return,
        };
        self.after(delay, Happening::Begin(fault, duration));
    }

    /// A machine has answered a request, with this text unless it has failed.
    pub(super) fn hear_of_migration(&mut self, at: usize, text: Option<String>) {
        let moves = &mut self.process(at).moves;
        if let Some(import) = moves.import.take_if(|it| it.is_renouncing) {
            let is_renouncing = false;
            moves.import = text.is_none().then_some(Import {
                is_renouncing,
                ..import
            });
        } else if let Some(export) = (moves.export)
            .take_if(|it| matches!(it.stage, ExportStage::Quoting | ExportStage::Committing))
            && let (ExportStage::Quoting, Some(terms)) = (&export.stage, text)
        {
            let stage = ExportStage::Quoted(terms);
            moves.export = Some(Export { stage, ..export });
        }
        self.check_writers(at);
    }

    /// etcd has stored a new record.
    pub(super) fn note_handoff(&mut self, node: &Node) {
        let shard = self.hosts[self.host_of(node.id)].shard;
        for slot in node.slots.iter().filter(|_| self.scenario.moves_atomically) {
            self.observed.note_owner(slot, shard);
        }
    }
}
