//! Splits a batch into parts.
//!
//! A command goes to its shard's part, or in pieces to several. If it needs several shards together
//! it goes to the batch's one rendezvous, which runs after the parts, and so do the later commands
//! that `conflicts` names.

use std::ops::Range;
use std::sync::Arc;

use tessera_protocol::slot;
use tessera_shard::{Args, Flags, Merge, Reach, ShardSet, shard_of_slot};

use super::Rank;
use super::accounts::Whole;
use super::batch::{Batch, PartSet, Parts, Piece, RENDEZVOUS, Step};
use super::conflicts::Conflicts;
use super::links::Links;
use super::part::{Input, Op, Scope};
use crate::command::Action;

/// The shards that an op needs. One without keys runs on its connection's own.
#[derive(Clone, Copy)]
struct Need {
    shards: ShardSet,
    /// It can run in pieces, one shard at a time.
    is_divisible: bool,
}

struct Router<'a> {
    input: &'a Input,
    links: &'a Links,
    conflicts: Conflicts<'a>,
    /// The shards of all linked slots, if there are several.
    linked: ShardSet,
    own: usize,
    total: usize,
    parts: &'a mut Parts,
    pieces: &'a mut Vec<Piece>,
    wholes: &'a mut Vec<Whole>,
    meeting: ShardSet,
    /// Whatever may take memory needs all shards.
    is_contested: bool,
    /// So does every script and function, since the libraries may change before their turn.
    has_outdated_calls: bool,
    /// Of the current slice: the first piece that may be extended, and the parts that it has used.
    first_piece: usize,
    needs: PartSet,
}

impl Batch {
    /// Fills the parts and the plan of replies, afresh if it has been done before.
    pub(super) fn route(&mut self, links: &Links, own: usize, total: usize) {
        self.pieces.clear();
        self.ranks.clear();
        self.input.wholes.clear();
        self.parts.at_home().for_each(|part| part.ops.clear());
        let has_outdated_calls = self.shared.scripts.iter().any(|it| it.is_outdated());
        let mut router = Router {
            input: &self.shared,
            links,
            conflicts: Conflicts::new(
                &self.shared,
                links,
                self.must_be_late || self.is_contested || has_outdated_calls,
            ),
            linked: links.shards(),
            own,
            total,
            parts: &mut self.parts,
            pieces: &mut self.pieces,
            wholes: &mut self.input.wholes,
            meeting: ShardSet::EMPTY,
            is_contested: self.is_contested,
            has_outdated_calls,
            first_piece: 0,
            needs: PartSet::default(),
        };
        for slice in &mut self.slices {
            (router.first_piece, router.needs) = (router.pieces.len(), PartSet::default());
            let (first_piece, first_rank) = (router.first_piece, self.ranks.len());
            let steps = &self.steps[slice.steps.clone()];
            if slice.listens {
                for (step, number) in steps.iter().zip(slice.steps.start as u32 + 1..) {
                    // Its replies wait for a script wherever its commands run. So what it changes
                    // waits too, and can then get BUSY, or see the time as it is.
                    if self.follows_script && !step.ops(&self.queued).iter().all(Op::only_reads) {
                        router.conflicts.make_late();
                        (router.needs.rendezvous, router.meeting) =
                            (true, ShardSet::first_n(total));
                    }
                    router.step(step, &self.queued);
                    // A push may come between this step's pieces and the next's.
                    router.first_piece = router.pieces.len();
                    let rank = Rank {
                        is_late: router.needs.rendezvous && !router.conflicts.is_in_order(),
                        step: number,
                    };
                    self.ranks.push((rank, router.first_piece));
                }
            } else {
                for step in steps {
                    router.step(step, &self.queued);
                }
            }
            (slice.pieces, slice.needs) = (first_piece..router.pieces.len(), router.needs);
            slice.ranks = first_rank..self.ranks.len();
        }
        if router.conflicts.is_spoiled {
            self.must_be_late = true;
            return self.route(links, own, total);
        }
        (self.meeting, self.is_in_order) = (router.meeting, router.conflicts.is_in_order());
        if self.parts.is_needed(RENDEZVOUS) && self.parts.get(RENDEZVOUS).evict {
            self.meeting = ShardSet::first_n(total);
        }
        if !self.input.wholes.is_empty() || !self.shared.wholes.is_empty() {
            let shared = Arc::get_mut(&mut self.shared).expect("no part is away");
            std::mem::swap(&mut shared.wholes, &mut self.input.wholes);
        }
    }
}

impl Router<'_> {
    #[inline(always)]
    fn step(&mut self, step: &Step, queued: &[Op]) {
        match step {
            Step::Command { op, is_muted } => self.command(op, *is_muted),
            Step::Transaction { ops, is_muted } => {
                self.transaction(&queued[ops.clone()], *is_muted)
            }
            Step::Reply(bytes) => self.local(bytes.clone()),
        }
    }

    #[inline(always)]
    fn command(&mut self, op: &Op, is_muted: bool) {
        match self.plain_shard(op) {
            Some(shard) => self.place(shard, op, is_muted),
            None => self.other_command(op, is_muted),
        }
    }

    /// The shard of a command that surely runs alone in that shard's part.
    #[inline(always)]
    fn plain_shard(&self, op: &Op) -> Option<usize> {
        let command = &op.entry.command;
        if op.scope != Scope::Alone {
            return None;
        } else if self.total == 1 {
            return (!self.needs.rendezvous).then_some(0);
        }
        let run = (op.entry.key_run).filter(|run| run.is_single && !self.is_contested)?;
        let slot = match (op.claim.slot(), command.reach) {
            (Some(slot), Reach::Keys) => slot,
            (None, Reach::Keys) => slot(self.input.args(op).get(run.first)?),
            _ => return None,
        };
        (self.conflicts.spares(slot, self.needs.rendezvous)
            && (self.linked.is_empty() || !self.links.contains(slot)))
        .then(|| shard_of_slot(slot, self.total))
    }

    #[inline(never)]
    fn other_command(&mut self, op: &Op, is_muted: bool) {
        let need = self.need(op);
        let must_meet = op.scope.has_session() || (need.shards.has_several() && !need.is_divisible);
        if (self.conflicts).joins(std::slice::from_ref(op), must_meet, self.needs.rendezvous) {
            self.meeting |= need.shards;
            self.place(RENDEZVOUS, op, is_muted);
        } else {
            self.spread(op, need.shards, is_muted);
        }
    }

    fn transaction(&mut self, ops: &[Op], is_muted: bool) {
        let (mut shards, mut is_divisible, mut needs_session) = (ShardSet::EMPTY, true, false);
        for op in ops {
            if matches!(op.entry.command.handler, Action::Exec) && ops.len() > 1 {
                // EXEC itself can run wherever its commands do. A redirect is one decision for all.
                is_divisible &= op.claim.slot().is_none();
                continue;
            }
            let need = self.need(op);
            shards |= need.shards;
            // Whether a watched transaction runs is one decision for all its shards.
            is_divisible &= (need.is_divisible || !need.shards.has_several())
                && !matches!(op.entry.command.handler, Action::CheckWatch);
            needs_session |= op.scope.has_session();
        }
        let must_meet = needs_session || (shards.has_several() && !is_divisible);
        let part = if self.conflicts.joins(ops, must_meet, self.needs.rendezvous) {
            self.meeting |= shards;
            RENDEZVOUS
        } else if shards.has_several() {
            self.plan(Piece::ArrayHeader(ops.len() as u32 - 1), is_muted);
            // A slot that has been linked since will have the batch routed again.
            let linked = std::mem::take(&mut self.linked);
            for op in &ops[1..] {
                self.spread(op, self.need(op).shards, is_muted);
            }
            self.linked = linked;
            return self.wholes.push(Whole::new(&ops[0], shards));
        } else {
            shards.first()
        };
        ops.iter().for_each(|op| self.place(part, op, is_muted));
    }

    #[inline(always)]
    fn need(&self, op: &Op) -> Need {
        if self.total == 1 {
            return Need {
                shards: ShardSet::only(0),
                is_divisible: false,
            };
        }
        let (command, args) = (&op.entry.command, self.input.args(op));
        let all = |is_divisible| Need {
            shards: ShardSet::first_n(self.total),
            is_divisible,
        };
        match command.reach {
            _ if self.is_contested && op.may_grow() => return all(false),
            // A WAIT that can block finds its place in the journal without the shards.
            Reach::All if op.scope == Scope::Session && command.flags.contains(Flags::BLOCKING) => {
            }
            Reach::All if op.scope == Scope::Session && command.survey.is_some() => {}
            Reach::All
                if !self.input.script(op).is_some_and(|script| {
                    !self.has_outdated_calls && script.is_confined(op.claim)
                }) =>
            {
                return all(false);
            }
            Reach::Gather(_) => return all(true),
            Reach::Named(shards) => {
                return Need {
                    shards: shards(args, self.total),
                    is_divisible: false,
                };
            }
            Reach::AllIf(test) if test(args) => return all(false),
            _ => {}
        }
        let (mut shards, mut is_linked) = (ShardSet::EMPTY, false);
        let may_fill =
            !self.linked.is_empty() && (command.flags.contains(Flags::WRITE) || op.script != 0);
        let slot_at = |index: usize| slot(args.get(index).unwrap_or_default());
        let mut add = |slot: u16| {
            shards |= ShardSet::only(shard_of_slot(slot, self.total));
            is_linked |= may_fill && self.links.contains(slot);
        };
        match (op.claim.slot(), op.entry.key_run) {
            (Some(slot), _) => add(slot),
            (_, Some(run)) if run.is_single => add(slot_at(run.first)),
            // A malformed command is refused by its handler, wherever that looks first.
            _ if command
                .find_keys(args, |index, _| add(slot_at(index)))
                .is_none() =>
            {
                return all(false);
            }
            _ => {}
        }
        if shards.is_empty() || matches!(command.handler, Action::Sequenced(_)) {
            shards |= ShardSet::only(self.own);
        }
        if is_linked {
            shards |= self.linked;
        }
        let is_divisible = matches!(command.reach, Reach::EachKey(_))
            && !is_linked
            && op
                .entry
                .key_run
                .is_some_and(|run| args.len() % run.step == 0);
        Need {
            shards,
            is_divisible,
        }
    }

    /// Places an op that needs no rendezvous.
    #[inline(always)]
    fn spread(&mut self, op: &Op, shards: ShardSet, is_muted: bool) {
        if !shards.has_several() {
            return self.place(shards.first(), op, is_muted);
        }
        self.wholes.push(Whole::new(op, shards));
        let op = &Op {
            is_piece: true,
            ..*op
        };
        match (op.entry.command.reach, op.entry.key_run) {
            (Reach::EachKey(merge), Some(run)) => {
                self.scatter(op, self.input.args(op), run.step, merge, is_muted)
            }
            (Reach::Gather(merge), _) => {
                for shard in shards.iter() {
                    let (part, op) = (shard as u8, self.push(shard, op));
                    self.plan(Piece::Partial { part, op }, is_muted);
                }
                self.plan(Piece::Merge(merge, op.protocol), is_muted);
            }
            _ => unreachable!("no other command is divisible"),
        }
    }

    fn scatter(&mut self, op: &Op, args: Args, step: usize, merge: Merge, is_muted: bool) {
        if merge == Merge::Array {
            self.plan(Piece::ArrayHeader((args.len() / step) as u32), is_muted);
        }
        for (first_span, key) in (op.first_span..).zip(args).step_by(step) {
            let shard = shard_of_slot(slot(key), self.total);
            let piece = Op {
                first_span,
                span_count: step as u32,
                ..*op
            };
            let (part, op) = (shard as u8, self.push(shard, &piece));
            match merge {
                Merge::Array => self.plan(Piece::Element { part, op }, is_muted),
                Merge::Sum => self.plan(Piece::Term { part, op }, is_muted),
                Merge::Ok => {}
            }
        }
        match merge {
            Merge::Array => {}
            Merge::Sum => self.plan(Piece::Sum, is_muted),
            Merge::Ok => self.plan(Piece::Ok, is_muted),
        }
    }

    /// Adds an op to a part, and returns its place there.
    #[inline(always)]
    fn push(&mut self, part: usize, op: &Op) -> u32 {
        self.needs.insert(part);
        let ops = &mut self.parts.get_mut(part).ops;
        ops.push(*op);
        ops.len() as u32 - 1
    }

    /// Adds an op whose reply goes to the client as it is.
    #[inline(always)]
    fn place(&mut self, number: usize, op: &Op, is_muted: bool) {
        let at = self.push(number, op);
        match self.pieces[self.first_piece..].last_mut() {
            _ if is_muted => {}
            Some(Piece::Replies { part, ops }) if usize::from(*part) == number && ops.end == at => {
                ops.end += 1
            }
            _ => self.pieces.push(Piece::Replies {
                part: number as u8,
                ops: at..at + 1,
            }),
        }
    }

    fn local(&mut self, bytes: Range<usize>) {
        match self.pieces[self.first_piece..].last_mut() {
            Some(Piece::Local(last)) if last.end == bytes.start => last.end = bytes.end,
            _ => self.pieces.push(Piece::Local(bytes)),
        }
    }

    #[inline]
    fn plan(&mut self, piece: Piece, is_muted: bool) {
        if !is_muted {
            self.pieces.push(piece);
        }
    }
}
