//! A query, as the node that was asked takes it to all primaries.

use tessera_protocol::Reply;
use tessera_search::definition::Statistics;
use tessera_search::execution::{Answer, Asking, Party};
use tessera_search::wire;

use super::edition::{DIFFERS, Figures};
use super::member::{COUNT, Header, query_named};
use super::slots::{self, Coverage, Moves, Slots, UNCOVERED};
use super::{Primaries, has_code, reconcile, request};
use crate::search::inquiry::asking;
use crate::{Args, CommandError, CommandResult, Db};

/// How often the primaries are asked, while slots or definitions change, before the query fails.
const ATTEMPTS: u32 = 10;
/// How long a primary is waited for on account of a query that has a longer timeout, or none.
const MAX_WORK_MS: u64 = 600_000;

pub(super) struct Query {
    asking: Asking,
    digest: u64,
    /// What FT.INFO tells of the use of the index on this node.
    usage: Statistics,
}

/// Repeats an attempt, with the primaries that must answer, while it fails with TRYAGAIN.
fn persist<T>(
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
struct Requests<'a> {
    header: Header,
    /// The command, the index's own name, and the rest.
    words: Vec<&'a [u8]>,
    work_ms: u64,
}

impl Requests<'_> {
    /// Each member is given as its place among the nodes, with the slots that are moving to it.
    fn ask<'m>(
        &mut self,
        (primaries, nodes): (&mut dyn Primaries, &[usize]),
        members: impl Iterator<Item = (usize, &'m Moves)>,
    ) -> CommandResult<Vec<(Coverage, Vec<u8>)>> {
        let headers = Vec::from_iter(members.map(|(member, moves)| {
            (self.header.number, self.header.arriving) = (member as u16, moves.clone());
            (nodes[member], wire::encode(&self.header))
        }));
        let requests = Vec::from_iter(headers.iter().map(|(node, header)| {
            request(*node, "SEARCH", &[&[&header[..]], &self.words[..]].concat())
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

    /// The posts of members that have answered for every key once.
    fn posts(
        &mut self,
        primaries: &mut dyn Primaries,
        nodes: &[usize],
    ) -> CommandResult<Vec<Vec<u8>>> {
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

impl Query {
    pub(super) fn new(db: &mut Db, mut args: Args, is_resp3: bool) -> CommandResult<Self> {
        let (id, mut usage) = (db.find_index(args.arg()?)?, Statistics::default());
        db.report_usage(id, &mut usage);
        let asking = Asking {
            shards: 0,
            party: Party::Coordinator,
            ..asking(db, id, is_resp3, 0)
        };
        let digest = db.digest_of(id);
        Ok(Self {
            asking,
            digest,
            usage,
        })
    }

    /// `words` begin with the command's name.
    pub(super) fn run(
        self,
        primaries: &mut dyn Primaries,
        words: &[&[u8]],
    ) -> CommandResult<Answer> {
        match words[0] {
            b"ft.info" => self.info(primaries),
            command => self.coordinate(primaries, command, &words[2..]),
        }
    }

    fn coordinate(
        self,
        primaries: &mut dyn Primaries,
        command: &[u8],
        arguments: &[&[u8]],
    ) -> CommandResult<Answer> {
        let (schema, is_resp3) = (self.asking.schema.clone(), self.asking.is_resp3);
        let settings = self.asking.settings.clone();
        let execution = query_named(command)?(self.asking, arguments)?;
        let mut requests = Requests {
            header: Header {
                digest: self.digest,
                number: 0,
                is_resp3,
                settings,
                sums: Vec::new(),
                arriving: Moves::new(),
            },
            words: [&[command, &schema.definition.name], arguments].concat(),
            work_ms: execution.budget().limit_ms().min(MAX_WORK_MS),
        };
        execution.coordinate::<CommandError>(|sums| {
            requests.header.sums = sums.into();
            persist(primaries, |primaries, nodes| {
                requests.posts(primaries, nodes)
            })
        })
    }

    fn info(mut self, primaries: &mut dyn Primaries) -> CommandResult<Answer> {
        let (schema, digest) = (self.asking.schema.clone(), wire::encode(&self.digest));
        let words = [&b"FIGURES"[..], &schema.definition.name, &digest];
        let all = persist(primaries, |primaries, nodes| {
            let requests = Vec::from_iter(nodes.iter().map(|it| request(*it, "INDEXES", &words)));
            let replies = primaries.ask(&requests, 0).into_iter();
            let all: CommandResult<Vec<Figures>> =
                replies.map(|it| Ok(wire::decode(&it?)?)).collect();
            all.and_then(
                |all| match Slots::cover_all(all.iter().map(|it| &it.owned)) {
                    true => Ok(all),
                    false => Err(UNCOVERED),
                },
            )
        })?;
        let is_settled = all.iter().all(|it| it.is_settled);
        let mut sum = std::mem::take(&mut self.usage);
        sum.add_nodes(all.into_iter().map(|it| it.statistics).collect());
        // Only a query counts each key once while slots move, but it would wait for a backfill.
        if !is_settled && sum.progress.is_none() {
            let mut count = Reply::default();
            self.coordinate(primaries, COUNT, &[])?(&mut count)?;
            sum.documents = wire::decode(&count.bytes)?;
        }
        Ok(Box::new(move |reply| {
            schema.definition.info(&sum, reply);
            Ok(())
        }))
    }
}
