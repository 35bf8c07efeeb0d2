//! Brings the primaries to the same definitions, and changes those.
//!
//! A change is made first on the owner of the first slot, and only while all primaries agree. From there
//! it spreads as any difference is mended, by whichever node notices it.

use tessera_search::wire;

use super::copy::union;
use super::edition::{Action, Catalog, Edit, Survey};
use super::slots::{Slots, UNCOVERED};
use super::{Primaries, has_code, request};
use crate::{CommandError, CommandResult};

/// How often a step is tried while other changes come between.
const ATTEMPTS: u32 = 50;
/// How long an edit may take, since one with DD deletes keys.
const EDIT_MS: u64 = 60_000;

const CONTENDED: CommandError =
    CommandError::Message("TRYAGAIN The definitions of indexes keep changing");

struct Agreement<'a> {
    primaries: &'a mut dyn Primaries,
    /// By number, whether it must answer. One that need not is left out once it has failed to.
    nodes: Vec<Option<bool>>,
}

impl<'a> Agreement<'a> {
    fn new(primaries: &'a mut dyn Primaries) -> CommandResult<Self> {
        let nodes = primaries.list()?.into_iter().map(Some).collect();
        Ok(Self { primaries, nodes })
    }

    /// Sends some nodes a subcommand with one word each.
    fn ask<T: serde::de::DeserializeOwned>(
        &mut self,
        (subcommand, work_ms): (&str, u64),
        words: &[(usize, impl AsRef<[u8]>)],
    ) -> CommandResult<Vec<(usize, T)>> {
        let requests =
            (words.iter()).map(|(node, word)| request(*node, subcommand, &[word.as_ref()]));
        let replies = self.primaries.ask(&Vec::from_iter(requests), work_ms);
        let mut answers = Vec::new();
        for ((node, _), reply) in words.iter().zip(replies) {
            match reply {
                Err(_) if self.nodes[*node] != Some(true) => self.nodes[*node] = None,
                reply => answers.push((*node, wire::decode(&reply?)?)),
            }
        }
        Ok(answers)
    }

    /// Gives the surveys once they agree, or once all with slots have `enough` for a stamp.
    fn reach(&mut self, enough: Option<u64>) -> CommandResult<Vec<(usize, Survey)>> {
        for attempts in 0..ATTEMPTS {
            let nodes = (0..self.nodes.len()).filter(|node| self.nodes[*node].is_some());
            let words = Vec::from_iter(nodes.map(|node| (node, "SURVEY")));
            let surveys: Vec<(usize, Survey)> = self.ask(("INDEXES", 0), &words)?;
            let sources = || surveys.iter().filter(|(_, it)| it.has_slots);
            let Some((source, best)) = sources().max_by_key(|(_, it)| (it.stamp, it.digest)) else {
                return Ok(surveys);
            };
            let lags =
                |it: &Survey| it.digest != best.digest || it.has_slots && it.stamp < best.stamp;
            let is_enough = |stamp| attempts > 0 && sources().all(|(_, it)| it.stamp >= stamp);
            if !surveys.iter().any(|(_, it)| lags(it)) || enough.is_some_and(is_enough) {
                return Ok(surveys);
            } else if attempts > 1 {
                self.primaries.pause(attempts);
            }
            let edits = match best.stamp == 0 && sources().any(|(_, it)| lags(it)) {
                true => self.unite(&surveys)?,
                false => self.follow((*source, best), surveys.iter().filter(|it| lags(&it.1)))?,
            };
            self.ask::<bool>(("DEFINE", EDIT_MS), &edits)?;
        }
        Err(CONTENDED)
    }

    /// The edits by which some nodes get the definitions of another.
    fn follow<'s>(
        &mut self,
        (source, best): (usize, &Survey),
        lagging: impl Iterator<Item = &'s (usize, Survey)>,
    ) -> CommandResult<Vec<(usize, Vec<u8>)>> {
        let catalog = self.ask(("INDEXES", 0), &[(source, "CATALOG")])?.pop();
        let Some((_, catalog)) = catalog.filter(|it: &(_, Catalog)| it.1.stamp == best.stamp)
        else {
            return Ok(Vec::new());
        };
        let action = |survey: &Survey| match &catalog.last {
            _ if survey.digest == best.digest => Action::Stamp,
            Some(last) if last.before == survey.digest => Action::Replay(last.words.clone()),
            _ => Action::Copy(catalog.indexes.clone()),
        };
        Ok((lagging.map(|(node, it)| (*node, edit(it, best.stamp, action(it))))).collect())
    }

    /// The edits for when no node knows how recent its definitions are, as after a restart of all.
    fn unite(&mut self, surveys: &[(usize, Survey)]) -> CommandResult<Vec<(usize, Vec<u8>)>> {
        let sources = surveys.iter().filter(|(_, it)| it.has_slots);
        let words = Vec::from_iter(sources.map(|(node, _)| (*node, "CATALOG")));
        let catalogs = self.ask::<Catalog>(("INDEXES", 0), &words)?.into_iter();
        let all = Action::Copy(union(catalogs.flat_map(|(_, it)| it.indexes)));
        Ok((surveys
            .iter()
            .map(|(node, it)| (*node, edit(it, 0, all.clone()))))
        .collect())
    }

    /// Takes a change that has this stamp to all primaries, and waits for their replicas.
    fn spread(&mut self, stamp: u64) -> CommandResult {
        let surveys = self.reach(Some(stamp))?;
        let sources = surveys.iter().filter(|(_, it)| it.has_slots);
        if sources.clone().any(|(_, it)| it.stamp < stamp) {
            return Err(CommandError::Message("the first primary has lost it"));
        }
        let words = ["CLUSTER", "TRANSFER", "CONFIRM"].map(str::as_bytes);
        let requests = Vec::from_iter(sources.map(|(node, _)| (*node, words.to_vec())));
        (self.primaries.ask(&requests, 0).into_iter()).try_for_each(|reply| reply.map(drop))
    }
}

fn edit(survey: &Survey, stamp: u64, action: Action) -> Vec<u8> {
    wire::encode(&Edit {
        surveyed: (survey.stamp, survey.digest),
        stamp,
        action,
    })
}

/// Mends the differences between the primaries' definitions, and tells whether there are any indexes.
pub fn reconcile(primaries: &mut dyn Primaries) -> CommandResult<bool> {
    let surveys = Agreement::new(primaries)?.reach(None)?;
    Ok(surveys.iter().any(|(_, it)| it.has_indexes))
}

/// Its code keeps a client from sending the command again.
fn unfinished(cause: CommandError) -> CommandError {
    let before = "ERR The change has not reached every node, and may still take effect: ";
    CommandError::echoing(before, &cause.text(""), "")
}

/// Runs a command that changes definitions on all primaries.
pub(super) fn define(
    primaries: &mut dyn Primaries,
    words: &[&[u8]],
    now: u64,
    checked: Option<u64>,
) -> CommandResult {
    let (action, mut obstacle) = (
        Action::Lead(words.iter().map(|it| it.to_vec()).collect()),
        CONTENDED,
    );
    for attempts in 1..=ATTEMPTS {
        let mut agreement = Agreement::new(primaries)?;
        let surveys = agreement.reach(None)?;
        let is_covered = Slots::cover_all(surveys.iter().map(|(_, it)| &it.owned));
        match Vec::from_iter(surveys.iter().filter(|(_, it)| it.owned.has(0)))[..] {
            [(_, first)] if checked.is_some_and(|digest| digest != first.digest) => {
                return Err(CONTENDED);
            }
            [(node, first)] if is_covered => {
                let stamp = now.max(first.stamp.saturating_add(1));
                let lead = [(*node, edit(first, stamp, action.clone()))];
                agreement.nodes[*node] = Some(true);
                match agreement.ask::<bool>(("DEFINE", EDIT_MS), &lead) {
                    Ok(made) if made[0].1 => return agreement.spread(stamp).map_err(unfinished),
                    Ok(_) => obstacle = CONTENDED,
                    Err(error) if has_code(&error, "CLUSTERDOWN") => return Err(unfinished(error)),
                    Err(error) => return Err(error),
                }
            }
            _ => obstacle = UNCOVERED,
        }
        primaries.pause(attempts);
    }
    Err(obstacle)
}
