//! A query, as the node that was asked takes it to all primaries.

use tessera_protocol::Reply;
use tessera_search::definition::Statistics;
use tessera_search::execution::{Answer, Asking, Party};
use tessera_search::wire;

use super::edition::Figures;
use super::member::{COUNT, Header, query_named};
use super::requests::{Requests, persist};
use super::slots::{Moves, Slots, UNCOVERED};
use super::{Primaries, request};
use crate::search::inquiry::asking;
use crate::{Args, CommandError, CommandResult, Db};

/// How long a primary is waited for on account of a query that has a longer timeout, or none.
const MAX_WORK_MS: u64 = 600_000;

pub(super) struct Query {
    asking: Asking,
    digest: u64,
    /// What FT.INFO tells of the use of the index on this node.
    usage: Statistics,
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
        let words = [&[command, &schema.definition.name], arguments].concat();
        let work_ms = execution.budget().limit_ms().min(MAX_WORK_MS);
        execution.coordinate::<CommandError>(|sums| {
            let header = |number, arriving: &Moves| {
                wire::encode(&Header {
                    digest: self.digest,
                    number,
                    is_resp3,
                    settings: settings.clone(),
                    sums: sums.into(),
                    arriving: arriving.clone(),
                })
            };
            let requests = Requests {
                subcommand: "SEARCH",
                header: &header,
                words: &words,
                work_ms,
            };
            requests.ask_all(primaries)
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
