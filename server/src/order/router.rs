//! Splits a batch into parts.
//!
//! A command goes to its shard's part, or in pieces to several. If it needs several shards together
//! it goes to the batch's one rendezvous, which runs after the parts, and so do the later commands
//! that `conflicts` names.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use tessera_protocol::slot;
use tessera_shard::{Asker, Flags, Inquiry, MAX_SHARDS, Merge, Reach, ShardSet, shard_of_slot};

use super::Rank;
use super::batch::{Batch, PartSet, Parts, Piece, RENDEZVOUS, Step};
use super::conflicts::Conflicts;
use super::inquiries::Asked;
use super::links::Links;
use super::part::{Input, Op, Scope};
use super::wholes::Wholes;
use crate::command::Action;
use crate::host::cache;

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
    wholes: &'a mut Wholes,
    inquiries: &'a mut Vec<Asked>,
    /// The batch's key.
    key: usize,
    /// Of the last op whose need was found, if it has a run of keys.
    key_shards: &'a mut Vec<u8>,
    meeting: ShardSet,
    /// Whatever may take memory needs all shards.
    is_contested: bool,
    /// So does every script and function, since the libraries may change before their turn.
    has_outdated_calls: bool,
    /// As in the batch.
    has_partner_uses: bool,
    widened: &'a [u32],
    /// Of the current slice: the first piece that may be extended, and the parts that it has used.
    first_piece: usize,
    needs: PartSet,
    /// Its replies have their places among pushes, which cannot wait for an inquiry's rounds.
    listens: bool,
}

impl Batch {
    /// Fills the parts and the plan of replies, afresh if it has been done before.
    pub(super) fn route(&mut self, links: &Links, own: usize, total: usize) {
        self.pieces.clear();
        self.ranks.clear();
        self.input.wholes.clear();
        self.input.inquiries.clear();
        self.parts.at_home().for_each(|part| {
            part.ops.clear();
            part.planned = 0;
        });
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
            inquiries: &mut self.input.inquiries,
            key: self.key,
            key_shards: &mut self.key_shards,
            meeting: ShardSet::EMPTY,
            is_contested: self.is_contested,
            has_outdated_calls,
            has_partner_uses: false,
            widened: &self.widened,
            first_piece: 0,
            needs: PartSet::default(),
            listens: false,
        };
        for slice in &mut self.slices {
            (router.first_piece, router.needs) = (router.pieces.len(), PartSet::default());
            let (first_piece, first_rank) = (router.first_piece, self.ranks.len());
            let steps = &self.steps[slice.steps.clone()];
            let first_inquiry = router.inquiries.len();
            router.listens = slice.listens;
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
                for step in router.place_on_only_shard(steps) {
                    router.step(step, &self.queued);
                }
            }
            (slice.pieces, slice.needs) = (first_piece..router.pieces.len(), router.needs);
            slice.unanswered = (router.inquiries.len() - first_inquiry) as u32;
            slice.ranks = first_rank..self.ranks.len();
        }
        if router.conflicts.is_spoiled {
            self.must_be_late = true;
            return self.route(links, own, total);
        }
        self.has_partner_uses = router.has_partner_uses;
        (self.meeting, self.is_in_order) = (router.meeting, router.conflicts.is_in_order());
        if self.parts.is_needed(RENDEZVOUS) && self.parts.get(RENDEZVOUS).evict {
            self.meeting = ShardSet::first_n(total);
        }
        self.unanswered = self.input.inquiries.len();
        self.answers.resize(self.unanswered, 0..0);
        let is_plain = |input: &Input| input.wholes.is_empty() && input.inquiries.is_empty();
        if !(is_plain(&self.input) && is_plain(&self.shared)) {
            let shared = Arc::get_mut(&mut self.shared).expect("no part is away");
            std::mem::swap(&mut shared.wholes, &mut self.input.wholes);
            std::mem::swap(&mut shared.inquiries, &mut self.input.inquiries);
        }
    }
}

impl Router<'_> {
    /// With one shard, places the plain commands with which a slice begins. Gives the other steps.
    #[inline(always)]
    fn place_on_only_shard<'s>(&mut self, steps: &'s [Step]) -> &'s [Step] {
        if self.total > 1 {
            return steps;
        }
        let (part, mut count) = (self.parts.get_mut(0), 0);
        while let Some(Step::Command { op, is_muted }) = steps.get(count)
            && !(is_muted | op.is_inquiry)
            && op.scope == Scope::Alone
        {
            part.ops.push(*op);
            count += 1;
        }
        if count > 0 {
            let run = part.planned..part.planned + count as u32;
            part.planned = run.end;
            self.pieces.push(Piece::Replies { part: 0, run });
            self.needs.insert(0);
        }
        &steps[count..]
    }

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
            return (!(self.needs.rendezvous || op.is_inquiry)).then_some(0);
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
        let inquires = op.is_inquiry && !self.listens;
        let must_meet = op.scope.has_session()
            || (need.shards.has_several() && !(need.is_divisible || inquires));
        if (self.conflicts).joins(std::slice::from_ref(op), must_meet, self.needs.rendezvous) {
            self.meeting |= need.shards;
            self.place(RENDEZVOUS, op, is_muted);
        } else if inquires {
            self.inquire(op, is_muted);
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
                let need = self.need(op);
                self.spread(op, need.shards, is_muted);
            }
            self.linked = linked;
            return self.wholes.add(&ops[0], shards);
        } else {
            shards.first()
        };
        ops.iter().for_each(|op| self.place(part, op, is_muted));
    }

    #[inline(always)]
    fn need(&mut self, op: &Op) -> Need {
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
        if self.input.may_use_partners(op) {
            self.has_partner_uses = true;
            if self.widened.binary_search(&op.unit).is_ok() {
                return all(false);
            }
        }
        match command.reach {
            _ if self.is_contested && op.may_grow() => return all(false),
            // A WAIT that can block finds its place in the journal without the shards.
            Reach::All if op.scope == Scope::Session && command.flags.contains(Flags::BLOCKING) => {
            }
            Reach::All | Reach::Gather(_) if op.is_surveyed || op.spans_cluster => {}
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
            let shard = shard_of_slot(slot, self.total);
            shards |= ShardSet::only(shard);
            is_linked |= may_fill && self.links.contains(slot);
            shard as u8
        };
        match (op.claim.slot(), op.entry.key_run) {
            (Some(slot), _) => _ = add(slot),
            (_, Some(run)) if run.is_single => _ = add(slot_at(run.first)),
            (_, Some(run)) if matches!(command.reach, Reach::EachKey(_)) => {
                let keys = (run.first..args.len()).step_by(run.step);
                self.key_shards.clear();
                (self.key_shards).extend(keys.map(|index| add(slot_at(index))));
            }
            // A malformed command is refused by its handler, wherever that looks first.
            _ if command
                .find_keys(args, |index, _| _ = add(slot_at(index)))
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
        self.wholes.add(op, shards);
        let op = &Op {
            is_piece: true,
            ..*op
        };
        match (op.entry.command.reach, op.entry.key_run) {
            (Reach::EachKey(Merge::Array(_)), _) => self.scatter_elements(op, is_muted),
            (Reach::EachKey(merge), Some(run)) => self.scatter(op, run.step, merge, is_muted),
            (Reach::Gather(merge), _) => {
                for shard in shards.iter() {
                    let (part, reply) = (shard as u8, self.push(shard, op));
                    self.plan(Piece::Partial { part, reply }, is_muted);
                }
                self.plan(Piece::Merge(merge, op.protocol), is_muted);
            }
            _ => unreachable!("no other command is divisible"),
        }
    }

    fn inquire(&mut self, op: &Op, is_muted: bool) {
        let op = Op {
            is_piece: true,
            ..*op
        };
        (0..self.total).for_each(|shard| _ = self.push(shard, &op));
        let asker = Asker {
            core: self.own,
            batch: self.key,
            number: self.inquiries.len(),
        };
        self.plan(Piece::Answer(asker.number as u32), is_muted);
        let inquiry = Inquiry::new(asker, self.total);
        self.inquiries.push(Asked { op, inquiry });
    }

    /// Gives each key an op.
    fn scatter(&mut self, op: &Op, step: usize, merge: Merge, is_muted: bool) {
        let is_sum = matches!(merge, Merge::Sum);
        for at in 0..self.key_shards.len() {
            let piece = Op {
                first_span: op.first_span + (at * step) as u32,
                span_count: step as u32,
                ..*op
            };
            let part = self.key_shards[at];
            let reply = self.push(part.into(), &piece);
            self.plan(Piece::Term { part, reply }, is_muted || !is_sum);
        }
        self.plan(if is_sum { Piece::Sum } else { Piece::Ok }, is_muted);
    }

    /// Gives each shard one op for its keys among each 32.
    fn scatter_elements(&mut self, op: &Op, is_muted: bool) {
        let (key_shards, mut first_span) = (std::mem::take(self.key_shards), op.first_span);
        self.plan(Piece::ArrayHeader(op.span_count), is_muted);
        for chunk in key_shards.chunks(u32::BITS as usize) {
            let (span_count, mut reached) = (chunk.len() as u32, ShardSet::EMPTY);
            let mut elements = [0; MAX_SHARDS];
            for (index, &number) in chunk.iter().enumerate() {
                elements[usize::from(number)] |= 1 << index;
                reached |= ShardSet::only(number.into());
                let planned = &mut self.parts.get_mut(number.into()).planned;
                let reply = std::mem::replace(planned, *planned + 1);
                self.plan_reply(number, reply, is_muted);
            }
            for shard in reached.iter() {
                self.parts.get_mut(shard).ops.push(Op {
                    first_span,
                    span_count,
                    elements: elements[shard],
                    ..*op
                });
            }
            self.needs.shards |= reached;
            first_span += span_count;
        }
        *self.key_shards = key_shards;
    }

    /// Adds an op to a part, and returns the number of its reply there.
    #[inline(always)]
    fn push(&mut self, part: usize, op: &Op) -> u32 {
        self.needs.insert(part);
        let part = self.parts.get_mut(part);
        part.ops.push(*op);
        cache::write_on(&mut part.ops);
        part.planned += 1;
        part.planned - 1
    }

    /// Adds an op whose reply goes to the client as it is.
    #[inline(always)]
    fn place(&mut self, number: usize, op: &Op, is_muted: bool) {
        let reply = self.push(number, op);
        self.plan_reply(number as u8, reply, is_muted);
    }

    #[inline(always)]
    fn plan_reply(&mut self, number: u8, reply: u32, is_muted: bool) {
        if is_muted {
            return;
        }
        // Whether a key is on the last one's shard is a toss of a coin, so nothing branches on that.
        let mut start = reply;
        if let [.., Piece::Replies { part, run }] = &self.pieces[self.first_piece..] {
            let extends = (*part == number) & (run.end == reply);
            start = select_unpredictable(extends, run.start, reply);
            (self.pieces).truncate(self.pieces.len() - usize::from(extends));
        }
        self.pieces.push(Piece::Replies {
            part: number,
            run: start..reply + 1,
        });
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
