//! Runs inquiries as the server does: shard by shard, with other commands between their rounds.

use std::sync::Arc;

use fastrand::Rng;
use tessera_protocol::{Frame, Protocol, Reply};
use tessera_shard::{Asker, Db, Inquiry, OwnedArgs};
use tessera_testkit::node::{Node, command_for};

/// The inquiries under way, each with what the caller keeps about it.
pub(crate) struct Inquiries<T> {
    asked: Vec<Option<T>>,
    visits: Vec<(Arc<Inquiry>, usize)>,
    /// How many visits there have been.
    pub(crate) visited: usize,
}

impl<T> Inquiries<T> {
    pub(crate) fn new() -> Self {
        Self {
            asked: Vec::new(),
            visits: Vec::new(),
            visited: 0,
        }
    }

    /// Gives a request its place on every shard.
    pub(crate) fn ask(&mut self, node: &mut Node, request: &[Vec<u8>], note: T) {
        let asker = Asker {
            core: self.asked.len() % node.shards.len(),
            batch: 0,
            number: self.asked.len(),
        };
        self.asked.push(Some(note));
        let (inquiry, command) = (
            Inquiry::new(asker, node.shards.len()),
            command_for(request).unwrap(),
        );
        let args: OwnedArgs = request[1..].iter().collect();
        for shard in node.shards.chunks_mut(1) {
            node.context.inquiry = Some(inquiry.clone());
            let reply = &mut Reply::new(Protocol::Resp2);
            Db::new(shard, &mut node.context).call(
                command,
                command.handler,
                node.caller,
                args.args(),
                reply,
            );
            assert!(reply.bytes.is_empty());
        }
    }

    pub(crate) fn are_all_answered(&self) -> bool {
        self.asked.iter().all(Option::is_none)
    }

    /// Lets one shard have one visit, and gives the replies of the inquiries that have ended.
    pub(crate) fn step(&mut self, node: &mut Node, rng: &mut Rng) -> Vec<(T, Frame)> {
        if !self.visits.is_empty() {
            let (inquiry, shard) = self.visits.swap_remove(rng.usize(..self.visits.len()));
            inquiry.visit(&mut node.shards[shard], &mut node.context);
            self.visited += 1;
        }
        let mut answered = Vec::new();
        for summons in node.context.summonses.drain(..) {
            (self.visits).extend(
                summons
                    .shards
                    .iter()
                    .map(|shard| (summons.inquiry.clone(), shard)),
            );
            if summons.shards.is_empty() {
                let mut reply = Reply::new(Protocol::Resp2);
                if let Err(error) = summons.inquiry.reply(&mut reply) {
                    error.write("", &mut reply, 0);
                }
                let note = self.asked[summons.inquiry.asker().number]
                    .take()
                    .expect("it ends once");
                answered.push((note, Frame::parse(&reply.bytes).unwrap().0));
            }
        }
        answered
    }
}
