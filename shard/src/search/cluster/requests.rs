//! Asks the primaries until their answers cover each slot once.

use tessera_search::wire;

use super::edition::DIFFERS;
use super::slots::{self, Coverage, Moves, UNCOVERED};
use super::{Primaries, has_code, reconcile, request};
use crate::CommandResult;

/// How often the primaries are asked, while slots or definitions change, before the query fails.
const ATTEMPTS: u32 = 10;

/// Repeats an attempt, with the primaries that must answer, while it fails with TRYAGAIN.
pub(super) fn persist<T>(
    primaries: &mut dyn Primaries,
    mut attempt: impl FnMut(&mut dyn Primaries, &[usize]) -> CommandResult<T>,
) -> CommandResult<T> {
    let mut attempts = 0;
    loop {
        let listed = primaries.list()?.into_iter().enumerate();
        let nodes = Vec::from_iter(listed.filter_map(|(node, counts)| counts.then_some(node)));
        attempts += 1;
        match attempt(primaries, &nodes) {
            Err(error) if attempts < ATTEMPTS && has_code(&error, "TRYAGAIN") => {
                if error.text("") == DIFFERS.text("") {
                    reconcile(primaries)?;
                }
                primaries.pause(attempts);
            }
            outcome => return outcome,
        }
    }
}

/// What all requests of one query share.
pub(crate) struct Requests<'a> {
    pub(crate) subcommand: &'a str,
    /// Encodes what comes before the words, for a member and the slots that are moving to it.
    pub(crate) header: &'a dyn Fn(u16, &Moves) -> Vec<u8>,
    pub(crate) words: &'a [&'a [u8]],
    pub(crate) work_ms: u64,
}

impl Requests<'_> {
    /// The posts of members that have answered for every key once.
    pub(crate) fn ask_all(&self, primaries: &mut dyn Primaries) -> CommandResult<Vec<Vec<u8>>> {
        persist(primaries, |primaries, nodes| self.posts(primaries, nodes))
    }

    /// Each member is given as its place among the nodes, with the slots that are moving to it.
    fn ask<'m>(
        &self,
        (primaries, nodes): (&mut dyn Primaries, &[usize]),
        members: impl Iterator<Item = (usize, &'m Moves)>,
    ) -> CommandResult<Vec<(Coverage, Vec<u8>)>> {
        let headers = Vec::from_iter(
            members.map(|(member, moves)| (nodes[member], (self.header)(member as u16, moves))),
        );
        let requests = Vec::from_iter(headers.iter().map(|(node, header)| {
            request(
                *node,
                self.subcommand,
                &[&[&header[..]], self.words].concat(),
            )
        }));
        let split = |reply: CommandResult<Vec<u8>>| {
            let mut reply = reply?;
            let mut posts = &reply[..];
            let coverage = wire::take(&mut posts)?;
            let start = reply.len() - posts.len();
            reply.drain(..start);
            Ok((coverage, reply))
        };
        let replies = primaries.ask(&requests, self.work_ms);
        replies.into_iter().map(split).collect()
    }

    fn posts(&self, primaries: &mut dyn Primaries, nodes: &[usize]) -> CommandResult<Vec<Vec<u8>>> {
        let none = Moves::new();
        let first = self.ask((primaries, nodes), (0..nodes.len()).map(|it| (it, &none)))?;
        let (mut coverages, mut posts): (Vec<_>, Vec<_>) = first.into_iter().unzip();
        let targets = slots::targets(&mut coverages).ok_or(UNCOVERED)?;
        let again = targets.iter().map(|(target, moves)| (*target, moves));
        for (target, answer) in targets.keys().zip(self.ask((primaries, nodes), again)?) {
            (coverages[*target], posts[*target]) = answer;
        }
        (slots::are_complete(&mut coverages, &targets).then_some(posts)).ok_or(UNCOVERED)
    }
}
