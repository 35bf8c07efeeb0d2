//! Producers and consumers. Each message carries its serial and the time at which it was due.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context as _, Result, bail};

use super::ledger::Ledger;
use crate::engine::job::{Context, Job, Outbox, Role, Sent, Workload};
use crate::engine::template::{
    Catalog, Operation, Template, read_stamp, write_argument, write_length,
};
use crate::net::reply::{Reply, excerpt};
use crate::options::Settings;
use crate::stats::outcomes::Deliveries;

const GROUP: &str = "workers";
/// Entries that a stream's consumer asks for at once.
const BATCH: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Medium {
    Queue,
    Stream,
    Channel,
}

pub(super) struct Messaging {
    medium: Medium,
    /// The lists, the stream or the channel. No other run has these names.
    places: Vec<String>,
    /// A command for each place.
    produce: Vec<Template>,
    /// A blocking read for each worker. Subscribers have none.
    consume: Vec<Template>,
    ack_row: usize,
    names: Vec<String>,
    ledger: Ledger,
    producers: usize,
    consumers: usize,
    pipeline: u32,
}

impl Messaging {
    pub(super) fn new(settings: &Settings, medium: Medium) -> Result<Self> {
        let producers = settings.connections as usize;
        let consumers = settings.consumers.unwrap_or(settings.connections) as usize;
        let run = RandomState::new().hash_one(()) as u32;
        let count = if medium == Medium::Queue {
            settings.queues
        } else {
            1
        };
        // The number is a hash tag, so that the lists fall in the same slots in every run.
        // In a cluster, lists that a worker waits on together must share a slot.
        let places: Vec<_> = (0..count)
            .map(|place| match settings.cluster {
                true => format!("{{prefix}}loadgen:{run:08x}:{{0}}:{place}"),
                false => format!("{{prefix}}loadgen:{run:08x}:{{{place}}}"),
            })
            .collect();

        let mut catalog = Catalog::new(settings);
        let produce = places.iter().map(|place| {
            catalog.compile(&match medium {
                Medium::Queue => format!("LPUSH {place} {{message}}"),
                Medium::Stream => format!("XADD {place} * m {{message}}"),
                Medium::Channel => format!("PUBLISH {place} {{message}}"),
            })
        });
        let produce = produce.collect::<Result<_>>()?;
        let all = places.join(" ");
        let reads = (0..consumers).filter_map(|consumer| match medium {
            Medium::Queue => Some(format!("BRPOP {all} 0")),
            Medium::Stream => Some(format!(
                "XREADGROUP GROUP {GROUP} c{consumer} COUNT {BATCH} BLOCK 0 STREAMS {all} >"
            )),
            Medium::Channel => None,
        });
        let consume = reads
            .map(|read| catalog.compile(&read))
            .collect::<Result<_>>()?;
        let prefix = settings.key_prefix.as_deref().unwrap_or_default();
        Ok(Self {
            medium,
            places: places
                .iter()
                .map(|place| place.replace("{prefix}", prefix))
                .collect(),
            produce,
            consume,
            ack_row: catalog.row("XACK"),
            names: catalog.names,
            ledger: Ledger::new(
                producers,
                if medium == Medium::Channel {
                    consumers
                } else {
                    1
                },
            ),
            producers,
            consumers,
            pipeline: settings.pipeline,
        })
    }

    fn receive(
        &self,
        audience: usize,
        message: Option<&[u8]>,
        reply: &Reply,
        context: &mut Context,
    ) -> Result<()> {
        let delivery = message
            .and_then(read_stamp)
            .and_then(|(serial, start)| Some((self.ledger.deliver(audience, serial)?, start)));
        let (is_new, start) = delivery.with_context(|| {
            format!(
                "a consumer got what no producer sent: \"{}\"",
                reply.excerpt()
            )
        })?;
        if is_new && context.measures(start) {
            let latency = context.now.saturating_sub(start);
            context.stats.end_to_end.latencies.record(latency, 1);
        }
        Ok(())
    }
}

impl Workload for Messaging {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn jobs(&self) -> Vec<Box<dyn Job + '_>> {
        let producers =
            (0..self.producers).map(|index| Box::new(Producer { run: self, index }) as _);
        let consumers =
            (0..self.consumers).map(|index| Box::new(Consumer { run: self, index }) as _);
        producers.chain(consumers).collect()
    }

    fn set_up(&self) -> Vec<String> {
        match self.medium {
            Medium::Stream => vec![format!(
                "XGROUP CREATE {} {GROUP} $ MKSTREAM",
                self.places[0]
            )],
            Medium::Queue | Medium::Channel => Vec::new(),
        }
    }

    /// This also tells a server that has stalled from one that has lost messages.
    fn tear_down(&self) -> Vec<String> {
        vec![format!("UNLINK {}", self.places.join(" "))]
    }

    fn deliveries(&self) -> Option<Deliveries> {
        Some(self.ledger.totals())
    }
}

struct Producer<'a> {
    run: &'a Messaging,
    index: usize,
}

impl Job for Producer<'_> {
    fn start(&mut self, start: u64, outbox: &mut Outbox, context: &mut Context) {
        let place = context.keys.below(self.run.produce.len() as u64) as usize;
        let operation = Operation {
            key: 0,
            serial: self.run.ledger.issue(self.index),
            start,
        };
        outbox.send(&self.run.produce[place], operation, context);
    }

    fn resume(&mut self, _: &Sent, reply: &Reply, _: &mut Outbox, _: &mut Context) -> Result<()> {
        if reply.error.is_none() {
            self.run.ledger.accept();
        }
        Ok(())
    }
}

struct Consumer<'a> {
    run: &'a Messaging,
    index: usize,
}

impl Consumer<'_> {
    /// The reply's leaves are the stream's name, then each entry's id, field and message.
    fn acknowledge(
        &self,
        sent: &Sent,
        reply: &Reply,
        outbox: &mut Outbox,
        context: &mut Context,
    ) -> Result<()> {
        let mut leaves = reply.leaves().skip(1);
        let (mut ids, mut count) = ([&[][..]; BATCH], 0);
        while let Some(id) = leaves.next() {
            self.run.receive(0, leaves.nth(1), reply, context)?;
            *ids.get_mut(count)
                .context("XREADGROUP gave more entries than its COUNT")? = id;
            count += 1;
        }
        if count > 0 {
            write_length(&mut outbox.bytes, b'*', 3 + count);
            for argument in [b"XACK", self.run.places[0].as_bytes(), GROUP.as_bytes()]
                .iter()
                .chain(&ids[..count])
            {
                write_argument(&mut outbox.bytes, argument);
            }
            outbox.expect(self.run.ack_row, sent.operation);
        }
        Ok(())
    }
}

impl Job for Consumer<'_> {
    fn role(&self) -> Role {
        let depth = match self.run.medium {
            Medium::Queue => self.run.pipeline,
            // An XACK behind a second blocked read would wait for ever.
            Medium::Stream => 1,
            Medium::Channel => 0,
        };
        Role::Consumer { depth }
    }

    fn set_up(&self) -> Vec<String> {
        match self.run.medium {
            Medium::Channel => vec![format!("SUBSCRIBE {}", self.run.places[0])],
            Medium::Queue | Medium::Stream => Vec::new(),
        }
    }

    fn start(&mut self, start: u64, outbox: &mut Outbox, context: &mut Context) {
        let operation = Operation {
            start,
            ..Operation::default()
        };
        outbox
            .send(&self.run.consume[self.index], operation, context)
            .blocks = true;
    }

    fn resume(
        &mut self,
        sent: &Sent,
        reply: &Reply,
        outbox: &mut Outbox,
        context: &mut Context,
    ) -> Result<()> {
        if let Some(error) = reply.error {
            bail!("{} failed: {}", self.run.names[sent.row], excerpt(error));
        }
        match self.run.medium {
            _ if !sent.blocks || reply.misses > 0 => Ok(()),
            Medium::Stream => self.acknowledge(sent, reply, outbox, context),
            Medium::Queue | Medium::Channel => {
                self.run.receive(0, reply.leaves().nth(1), reply, context)
            }
        }
    }

    fn hear(&mut self, reply: &Reply, context: &mut Context) -> Result<()> {
        let is_subscriber = self.run.medium == Medium::Channel;
        let message = reply.leaves().nth(2).filter(|_| is_subscriber);
        self.run.receive(self.index, message, reply, context)
    }
}
