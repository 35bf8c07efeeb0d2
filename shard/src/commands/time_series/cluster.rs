//! A query by label in a cluster. As in a search, each primary answers for the slots that it has, and the
//! node that was asked takes the answers if they cover each slot once.

use tessera_protocol::{Reply, slot};
use tessera_search::execution::Answer;
use tessera_search::wire;

use super::by_label::{ByLabel, Findings, Found, Latest, Names, Ranges};
use crate::search::cluster::{Coverage, Moves, Requests, open_request};
use crate::{Args, CommandError, CommandResult, Db, Gather, Primaries, Route};

/// How long a primary may need for its share. These commands have no timeout.
const WORK_MS: u64 = 60_000;

/// A command's name and arguments.
type Request<'a> = (&'a str, Args<'a>);

/// A series between nodes: its key, its labels and what was read.
type Sent<'a, T> = (&'a [u8], Vec<(&'a [u8], &'a [u8])>, T);

/// Refuses a query that has found these keys, if its user may not read them.
pub type KeyCheck = Box<dyn FnOnce(&[&[u8]]) -> CommandResult + Send>;

/// The two ends of one command.
struct Ends {
    share: fn(&mut Db, &Moves, Args) -> CommandResult<SeriesShare>,
    coordinate: fn(&mut dyn Primaries, Request, KeyCheck) -> CommandResult<Answer>,
}

fn ends(command: &[u8]) -> CommandResult<Ends> {
    fn of<R: ByLabel>() -> Ends {
        Ends {
            share: SeriesShare::of::<R>,
            coordinate: coordinate::<R>,
        }
    }
    Ok(match command {
        b"ts.queryindex" => of::<Names>(),
        b"ts.mget" => of::<Latest>(),
        b"ts.mrange" => of::<Ranges<false>>(),
        b"ts.mrevrange" => of::<Ranges<true>>(),
        _ => return Err(wire::malformed().into()),
    })
}

/// CLUSTER SERIES format arriving command [argument ...]
pub struct SeriesShare {
    coverage: Coverage,
    posts: Vec<u8>,
}

impl SeriesShare {
    fn of<R: ByLabel>(db: &mut Db, arriving: &Moves, args: Args) -> CommandResult<Self> {
        let mut coverage = Coverage::of(db);
        let is_wanted = |key: &[u8]| {
            let slot = slot(key);
            let listed = arriving.get(&slot);
            let is_unlisted =
                listed.map(|keys| keys.binary_search_by(|it| (**it).cmp(key)).is_err());
            match db.routes().of(slot) {
                Route::Here => is_unlisted.unwrap_or(true),
                Route::Migrating { .. } => {
                    coverage.leaving.entry(slot).or_default().push(key.into());
                    true
                }
                Route::Importing { .. } => is_unlisted.unwrap_or(false),
                _ => false,
            }
        };
        let Findings { all, filled, .. } = Findings::<R>::of(db, args, is_wanted)?;
        (coverage.leaving.values_mut()).for_each(|keys| keys.sort_unstable());
        let sent =
            (all.iter()).map(|it| (&*it.key, Vec::from_iter(it.labels.iter()), &it.contents));
        let posts = wire::encode(&(filled, Vec::<Sent<_>>::from_iter(sent)));
        Ok(Self { coverage, posts })
    }
}

impl Gather for SeriesShare {
    type Partial = Self;

    fn collect(db: &mut Db, mut args: Args) -> CommandResult<Self> {
        open_request(db, &mut args)?;
        let (arriving, ends) = (wire::decode(args.arg()?)?, ends(args.arg()?)?);
        (ends.share)(db, &arriving, args)
    }

    fn merge(partials: impl Iterator<Item = Self>, reply: &mut Reply) {
        let (mut coverage, mut posts) = (Coverage::default(), Vec::new());
        for share in partials {
            coverage.add(share.coverage);
            posts.extend(share.posts);
        }
        reply.bulk([wire::encode(&coverage), posts].concat());
    }

    fn reply_bytes(share: &Self) -> usize {
        share.posts.len()
    }
}

/// Runs a query by label on all primaries, and waits for them.
pub(crate) fn ask_for_series(
    primaries: &mut dyn Primaries,
    request: Request,
    check: KeyCheck,
) -> CommandResult<Answer> {
    (ends(request.0.as_bytes())?.coordinate)(primaries, request, check)
}

fn coordinate<R: ByLabel>(
    primaries: &mut dyn Primaries,
    (command, args): Request,
    check: KeyCheck,
) -> CommandResult<Answer> {
    let named = |error: CommandError| CommandError::Composed(error.text(command).into());
    let mut sum = Findings {
        request: R::parse(args).map_err(named)?.0,
        all: Vec::new(),
        filled: 0,
    };
    let requests = Requests {
        subcommand: "SERIES",
        header: &|_, arriving| wire::encode(arriving),
        words: &Vec::from_iter([command.as_bytes()].into_iter().chain(args)),
        work_ms: WORK_MS,
    };
    for posts in requests.ask_all(primaries)? {
        let mut posts = &posts[..];
        while !posts.is_empty() {
            let (filled, sent): (usize, Vec<Sent<R::Contents>>) = wire::take(&mut posts)?;
            wire::check(sent.iter().all(|it| sum.request.fits(&it.2)))?;
            sum.filled = sum.filled.saturating_add(filled);
            (sum.all).extend(sent.into_iter().map(|(key, labels, contents)| Found {
                key: key.into(),
                labels: labels.into_iter().collect(),
                contents,
            }));
        }
    }
    check(&Vec::from_iter(sum.all.iter().map(|it| &*it.key)))?;
    Ok(Box::new(move |reply| {
        sum.write(reply);
        Ok(())
    }))
}
