//! Runs a recipe: each operation is one of its steps, drawn by weight.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use tessera_protocol::parse_integer;

use super::Workload;
use super::recipes::{LIMIT, Step, When};
use crate::job::{Context, Job, Outbox, Sent, serial};
use crate::options::Options;
use crate::reply::Reply;
use crate::template::{Catalog, Operation, Template};

/// The `step` of a command that nothing follows.
const FINAL: usize = usize::MAX;

struct Compiled {
    /// The sum of the weights up to and including this step's.
    weight_end: u64,
    commands: Vec<Template>,
    when: When,
    then: Vec<Template>,
}

pub(super) struct Scripted {
    names: Vec<String>,
    steps: Vec<Compiled>,
    weight: u64,
    drivers: usize,
    /// With this, keys are taken in order instead of drawn.
    next_key: Option<AtomicU64>,
}

impl Scripted {
    pub(super) fn new(options: &Options, recipe: &[Step]) -> Result<Self> {
        let mut catalog = Catalog::new(options.value_size);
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
            });
        }
        Ok(Self {
            names: catalog.names,
            steps,
            weight,
            drivers: options.connections as usize,
            next_key: None,
        })
    }

    pub(super) fn each_key(options: &Options, commands: &[String]) -> Result<Self> {
        Ok(Self {
            next_key: Some(0.into()),
            ..Self::new(options, &[Step::new(1, commands)])?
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
        let Scripted {
            steps,
            weight,
            next_key,
            ..
        } = self.script;
        let ticket = if steps.len() > 1 {
            context.keys.below(*weight)
        } else {
            0
        };
        let step = steps.partition_point(|step| step.weight_end <= ticket);
        let key = match next_key {
            Some(next) => next.fetch_add(1, Ordering::Relaxed),
            None => context.keys.draw(),
        };
        let operation = Operation {
            key,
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
