//! Which of a batch's commands must follow its rendezvous, and so join it.
//!
//! No other batch comes between a batch's commands, so those that cannot affect each other may run in
//! any order. If all commands from the first cross-shard one on use only the keys that they name, just
//! those that share a hash slot with the rendezvous join it. The outcome is that of running all of
//! them as dispatched.
//!
//! Otherwise the rendezvous is **late**: it takes all that a connection has sent after a command of
//! it, and follows all the parts in the serial order.

use tessera_protocol::slot;
use tessera_shard::Reach;

use super::links::Links;
use super::part::{Input, Op};
use crate::command::Action;

/// Slots that are this far apart count as one.
const BITS: usize = 4096;

#[expect(clippy::large_enum_variant, reason = "there is one, on the stack")]
enum State {
    NoRendezvous,
    /// The slots of the rendezvous's commands.
    InOrder([u64; BITS / 64]),
    Late,
}

pub(super) struct Conflicts<'a> {
    input: &'a Input,
    links: &'a Links,
    state: State,
    /// Commands were placed in order before the rendezvous turned out to be late.
    pub(super) is_spoiled: bool,
}

#[inline(always)]
fn bit(slot: u16) -> (usize, u64) {
    (usize::from(slot) % BITS / 64, 1 << (slot % 64))
}

impl<'a> Conflicts<'a> {
    #[inline]
    pub(super) fn new(input: &'a Input, links: &'a Links, must_be_late: bool) -> Self {
        Self {
            input,
            links,
            state: match must_be_late {
                true => State::Late,
                false => State::NoRendezvous,
            },
            is_spoiled: false,
        }
    }

    #[inline]
    pub(super) fn is_in_order(&self) -> bool {
        matches!(self.state, State::InOrder(_))
    }

    /// Whether a command of one key can surely stay in its shard's part. `has_joined` tells whether an
    /// earlier command of its slice is at the rendezvous.
    #[inline(always)]
    pub(super) fn spares(&self, slot: u16, has_joined: bool) -> bool {
        match &self.state {
            State::InOrder(taken) => {
                let (word, mask) = bit(slot);
                taken[word] & mask == 0 && !self.links.contains(slot)
            }
            _ => !has_joined,
        }
    }

    /// Whether a command or a transaction goes to the rendezvous, which it `must` or may not need.
    #[inline(always)]
    pub(super) fn joins(&mut self, ops: &[Op], must: bool, has_joined: bool) -> bool {
        match self.state {
            State::NoRendezvous if !must => false,
            State::Late => must || has_joined,
            _ => self.joins_by_slots(ops, must).unwrap_or_else(|| {
                self.make_late();
                must || has_joined
            }),
        }
    }

    pub(super) fn make_late(&mut self) {
        self.is_spoiled |= self.is_in_order();
        self.state = State::Late;
    }

    #[inline(never)]
    fn joins_by_slots(&mut self, ops: &[Op], must: bool) -> Option<bool> {
        let (input, links, mut joins) = (self.input, self.links, must);
        if let State::NoRendezvous = self.state {
            for_each_slot(input, links, ops, |_| {})?;
            self.state = State::InOrder([0; _]);
        }
        let State::InOrder(taken) = &mut self.state else {
            return None;
        };
        if !joins {
            for_each_slot(input, links, ops, |(word, mask)| {
                joins |= taken[word] & mask != 0
            })?;
        }
        if joins {
            for_each_slot(input, links, ops, |(word, mask)| taken[word] |= mask)?;
        }
        Some(joins)
    }
}

/// Gives `None` if some op may reach beyond the slots of its keys, as it can through a linked one.
#[inline]
fn for_each_slot(
    input: &Input,
    links: &Links,
    ops: &[Op],
    mut visit: impl FnMut((usize, u64)),
) -> Option<()> {
    for op in ops {
        let (command, args) = (&op.entry.command, input.args(op));
        let mut is_confined = match (command.handler, command.reach) {
            _ if op.scope.has_session() => return None,
            (Action::Exec, _) => continue,
            (_, Reach::Keys | Reach::Partners | Reach::EachKey(_)) => true,
            _ => false,
        };
        let mut has_keys = false;
        command.find_keys(args, |index, _| {
            let slot = slot(args.get(index).unwrap_or_default());
            (has_keys, is_confined) = (true, is_confined && !links.contains(slot));
            visit(bit(slot));
        })?;
        (has_keys && is_confined).then_some(())?;
    }
    Some(())
}
