//! Moves slots atomically or as `redis-cli --cluster reshard` does, and takes a step again when it fails.

use std::sync::Arc;

use super::{SLOTS, World};
use crate::cluster::change::Change;
use crate::cluster::machine::MachineEvent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OperatorStep {
    Import,
    Migrate,
    MoveKeys,
    TellTarget,
    TellSource,
}

#[derive(Debug)]
struct Move {
    slot: u16,
    /// Shards.
    source: usize,
    target: usize,
    step: OperatorStep,
}

#[derive(Debug, Default)]
pub(super) struct Operator {
    /// Clients write, and new moves begin.
    pub(super) is_active: bool,
    current: Option<Move>,
    /// The host that has its request.
    asked: Option<usize>,
}

impl Operator {
    pub(super) fn is_moving(&self) -> bool {
        self.current.is_some()
    }

    /// Whether it has found the source empty.
    pub(super) fn is_assigning(&self) -> bool {
        (self.current.as_ref()).is_some_and(|it| {
            matches!(it.step, OperatorStep::TellTarget | OperatorStep::TellSource)
        })
    }

    pub(super) fn lose(&mut self, host: usize) {
        self.asked.take_if(|asked| *asked == host);
    }

    pub(super) fn hear(&mut self, host: usize, is_made: bool) {
        if self.asked.take_if(|asked| *asked == host).is_some() && is_made {
            let step = &mut self.current.as_mut().expect("it has asked").step;
            match step {
                OperatorStep::Import => *step = OperatorStep::Migrate,
                OperatorStep::Migrate => *step = OperatorStep::MoveKeys,
                OperatorStep::TellTarget => *step = OperatorStep::TellSource,
                _ => self.current = None,
            }
        }
    }
}

impl World {
    pub(super) fn primary_of(&self, shard: usize) -> Option<usize> {
        let size = self.scenario.replicas + 1;
        (shard * size..(shard + 1) * size).find(|at| self.hosts[*at].serving(self.now).is_some())
    }

    /// Tells whether the host took it.
    pub(super) fn request(&mut self, host: usize, change: Change) -> bool {
        let is_taken =
            self.is_awake(host) && !std::mem::replace(&mut self.process(host).has_request, true);
        if is_taken {
            self.trace(|| format!("host {host} is asked for {change:?}"));
            let since = self.hosts[host].time(self.now);
            self.step(host, MachineEvent::Request(Arc::from([Ok(change)]), since));
        }
        is_taken
    }

    pub(super) fn operate(&mut self) {
        let Some(Move {
            slot,
            source,
            target,
            step,
        }) = self.operator.current
        else {
            self.observed.settle();
            if self.operator.is_active && self.scenario.shards == 2 && self.rng.u8(..10) == 0 {
                let slot = self.rng.u16(..SLOTS);
                let source = self.observed.owners[usize::from(slot)];
                self.operator.current = Some(Move {
                    slot,
                    source,
                    target: 1 - source,
                    step: OperatorStep::Import,
                });
            }
            return;
        };
        let ends = self.primary_of(source).zip(self.primary_of(target));
        let Some((from, to)) =
            ends.filter(|ends| self.operator.asked.is_none() && self.is_awake(ends.0))
        else {
            return;
        };
        if self.scenario.moves_atomically {
            if self.migrate_atomically(slot, from, to) {
                self.operator.current = None;
            }
            return;
        }
        let name = |host: usize| Box::from(self.hosts[host].id.as_ref());
        let (source_name, owner, process) = (name(from), name(to), self.process(from));
        let (key, is_held) = (process.store.first_in(slot), process.moves.holds(slot));
        let (host, change) = match (step, key) {
            (OperatorStep::Import, _) if slot % 2 == 0 => (to, Change::Open(slot, source_name)),
            (OperatorStep::Import, _) => (to, Change::Import(slot, source_name)),
            (OperatorStep::Migrate, _) => (from, Change::Migrate(slot, owner)),
            (OperatorStep::MoveKeys, Some(key)) => return self.migrate(from, key),
            (OperatorStep::MoveKeys, None) if is_held => return,
            (OperatorStep::MoveKeys, None) => {
                self.observed.owners[usize::from(slot)] = target;
                self.observed.moves += 1;
                return self.operator.current.as_mut().expect("it is there").step =
                    OperatorStep::TellTarget;
            }
            (OperatorStep::TellTarget, _) => (
                to,
                Change::Assign {
                    slot,
                    owner,
                    has_keys: false,
                },
            ),
            (OperatorStep::TellSource, _) => (
                from,
                Change::Assign {
                    slot,
                    owner,
                    has_keys: key.is_some(),
                },
            ),
        };
        self.operator.asked = Some(host);
        if !self.request(host, change) {
            self.operator.asked = None;
        }
    }
}
