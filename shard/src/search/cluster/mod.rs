//! Search in a cluster. docs/cluster-design.md gives the design.
//!
//! The node that a client asks makes a `ClusterCommand` of the request, and runs it on a thread that may
//! wait. That is the `coordinator` of a query, or it brings the primaries to an `agreement` on their
//! definitions. Each primary answers as a `member`, for the `slots` that it has, and keeps an `edition`
//! of the definitions, which it may have to `copy` from another. Time series' queries by label use the same
//! `requests`.

mod agreement;
mod coordinator;
mod copy;
mod edition;
mod member;
mod requests;
mod slots;

use tessera_search::execution::Answer;

pub use self::agreement::reconcile;
use self::coordinator::Query;
pub(super) use self::edition::Edition;
pub use self::edition::{answer_about_indexes, needs_all_shards, take_definition};
pub(super) use self::member::Member;
pub use self::member::answer_query;
pub(crate) use self::requests::Requests;
pub(crate) use self::slots::{Coverage, Moves};
use crate::commands::time_series::cluster::{KeyCheck, ask_for_series};
use crate::{Args, CommandError, CommandResult, Db, OwnedArgs};

/// The first argument of each request to a peer. It changes with the form of any message.
const FORMAT: &[u8] = b"1";

/// A coordinator's way to the primaries of its cluster, among them its own node if that is one.
pub trait Primaries {
    /// Numbers them as they are now, and tells of each whether it must answer: it owns or imports slots.
    fn list(&mut self) -> CommandResult<Vec<bool>>;

    /// Sends each request to the primary with that number, and gives the replies in the same order.
    /// `work_ms` is how long a primary may need for one.
    ///
    /// The error is CLUSTERDOWN for one that does not answer, and TRYAGAIN for one that does not serve.
    fn ask(&mut self, requests: &[Request], work_ms: u64) -> Vec<CommandResult<Vec<u8>>>;

    /// Waits before another attempt, for longer the more there have been.
    fn pause(&mut self, attempts: u32);
}

pub type Request<'a> = (usize, Vec<&'a [u8]>);

fn request<'a>(node: usize, subcommand: &'a str, words: &[&'a [u8]]) -> Request<'a> {
    let head = [b"CLUSTER", subcommand.as_bytes(), FORMAT];
    (node, [&head[..], words].concat())
}

/// Reads the start of a peer's request.
pub(crate) fn open_request(db: &Db, args: &mut Args) -> CommandResult {
    db.settings().require_cluster()?;
    Ok(tessera_search::wire::check(args.arg()? == FORMAT)?)
}

fn has_code(error: &CommandError, code: &str) -> bool {
    error.text("").starts_with(code.as_bytes())
}

/// A command that has `Rules::SPANS_CLUSTER`, with what it needs of the node that was asked.
pub struct ClusterCommand {
    name: &'static str,
    args: OwnedArgs,
    kind: Kind,
}

enum Kind {
    Query(Box<Query>),
    ByLabel(KeyCheck),
    Definition {
        now: u64,
        /// The digest of the definitions by which the user's rights were checked, if they depend on any.
        checked: Option<u64>,
    },
}

impl ClusterCommand {
    /// It needs any one shard. `is_restricted` tells that the user may not use every index.
    pub fn new(
        db: &mut Db,
        (name, args): (&'static str, Args),
        is_resp3: bool,
        is_restricted: bool,
    ) -> CommandResult<Self> {
        let kind = match edition::definer(name.as_bytes()) {
            Some(_) => Kind::Definition {
                now: db.now().max(0) as u64,
                checked: is_restricted.then(|| db.digest_of_all()),
            },
            None => Kind::Query(Query::new(db, args, is_resp3)?.into()),
        };
        let args = args.collect();
        Ok(Self { name, args, kind })
    }

    /// For a command that has `Rules::READS_BY_LABEL`.
    pub fn by_label((name, args): (&'static str, Args), check: KeyCheck) -> Self {
        let (args, kind) = (args.collect(), Kind::ByLabel(check));
        Self { name, args, kind }
    }

    /// It waits for the primaries.
    pub fn run(self, primaries: &mut dyn Primaries) -> CommandResult<Answer> {
        let words = Vec::from_iter([self.name.as_bytes()].into_iter().chain(self.args.args()));
        match self.kind {
            Kind::Query(query) => query.run(primaries, &words),
            Kind::ByLabel(check) => ask_for_series(primaries, (self.name, self.args.args()), check),
            Kind::Definition { now, checked } => {
                agreement::define(primaries, &words, now, checked)?;
                Ok(Box::new(|reply| {
                    reply.ok();
                    Ok(())
                }))
            }
        }
    }
}

impl Db<'_> {
    /// Refuses a command that has `Rules::SPANS_CLUSTER` and is about to run on this node alone, unless
    /// that is all of the cluster.
    pub(crate) fn require_all_slots(&self) -> CommandResult {
        if !self.settings().cluster_enabled || self.routes().has_all_slots() {
            return Ok(());
        }
        Err(CommandError::Message(match self.caller().can_block {
            true => "TRYAGAIN The slots of this node have just changed",
            false => {
                "ERR This command needs other nodes of the cluster, so it cannot run in a transaction or a script"
            }
        }))
    }
}
