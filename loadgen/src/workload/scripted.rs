//! Runs a recipe: each operation is one of its steps, drawn by weight.

use anyhow::Result;
use tessera_protocol::parse_integer;

use super::recipes::{LIMIT, Step, When};
use crate::engine::job::{Context, Job, Outbox, Sent, Workload, serial};
use crate::engine::keys::Turn;
use crate::engine::template::{Catalog, Operation, Template};
use crate::net::reply::Reply;
use crate::options::Settings;

/// The `step` of a command that nothing follows.
const FINAL: usize = usize::MAX;

struct Compiled {
    /// The sum of the weights up to and including this step's.
    weight_end: u64,
    commands: Vec<Template>,
    when: When,
    then: Vec<Template>,
    turn: Turn,
}

pub(super) struct Scripted {
    names: Vec<String>,
    steps: Vec<Compiled>,
    weight: u64,
    drivers: usize,
}

impl Scripted {
    pub(super) fn new(settings: &Settings, recipe: &[Step]) -> Result<Self> {
        let mut catalog = Catalog::new(settings);
        let mut compile = |commands: &[String]| -> Result<Vec<_>> {
            commands
                .iter()
                .map(|command| catalog.compile(command))
                .collect()
        };
        let (mut steps, mut weight) = (Vec::new(), 0);
        for step in recipe {
            weight += u64::from(step.weight);
            steps.push(Compiled {
                weight_end: weight,
                commands: compile(&step.commands)?,
                when: step.when,
                then: compile(&step.then)?,
                turn: Turn::default(),
            });
        }
        Ok(Self {
            names: catalog.names,
            steps,
            weight,
            drivers: settings.connections as usize,
        })
    }
}

impl Workload for Scripted {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn jobs(&self) -> Vec<Box<dyn Job + '_>> {
        (0..self.drivers)
            .map(|driver| {
                Box::new(Driver {
                    script: self,
                    serial: serial(driver, 0),
                }) as _
            })
            .collect()
    }
}

struct Driver<'a> {
    script: &'a Scripted,
    serial: u64,
}

impl Job for Driver<'_> {
    fn start(&mut self, start: u64, outbox: &mut Outbox, context: &mut Context) {
        let Scripted { steps, weight, .. } = self.script;
        let ticket = if steps.len() > 1 {
            context.keys.below(*weight)
        } else {
            0
        };
        let step = steps.partition_point(|step| step.weight_end <= ticket);
        let operation = Operation {
            key: context.keys.draw(&steps[step].turn),
            serial: self.serial,
            start,
        };
        self.serial += 1;
        for command in &steps[step].commands {
            outbox.send(command, operation, context).step = step;
        }
    }

    fn resume(
        &mut self,
        sent: &Sent,
        reply: &Reply,
        outbox: &mut Outbox,
        context: &mut Context,
    ) -> Result<()> {
        let Some(step) = self.script.steps.get(sent.step) else {
            return Ok(());
        };
        let follows = match step.when {
            When::Never => false,
            When::Miss => reply.misses > 0,
            When::Hit => reply.misses == 0,
            When::OverLimit(position) => {
                let over = reply.leaves().nth(position).and_then(parse_integer) > Some(LIMIT);
                context.stats.refused += u64::from(over && context.measures(sent.operation.start));
                over
            }
        };
        if follows {
            for command in &step.then {
                outbox.send(command, sent.operation, context).step = FINAL;
            }
        }
        Ok(())
    }
}
