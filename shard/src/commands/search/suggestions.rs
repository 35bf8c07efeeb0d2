//! The commands of suggestions. As in Redis, they announce no keyspace events.

use tessera_protocol::Reply;
use tessera_search::words::{Code, Words};

use crate::types::suggestions::{Suggestion, Suggestions, Text};
use crate::value::Stored;
use crate::{Args, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags, KeySpec};

/// In characters. As in Redis, a longer text is not added, and a longer prefix is an error.
const MAX_TEXT_LEN: usize = 255;
const MAX_PREFIX_LEN: usize = 99;
/// TRIM drops what scores less than this share of the best.
const TRIM_SHARE: f32 = 0.1;

const WRITTEN: &[KeySpec] = &[KeySpec::at(1, KeyFlags::RW_ACCESS_UPDATE)];
const READ: &[KeySpec] = &[KeySpec::at(1, KeyFlags::RO_ACCESS)];

#[rustfmt::skip]
pub(crate) static COMMANDS: &[Command] = &[
    Command::data("ft.sugadd", -4, sugadd).flags(&[F::WRITE, F::DENYOOM, F::MODULE]).keys(WRITTEN)
        .doc("key text score [INCR] [PAYLOAD payload]", "Adds a suggestion or changes its score, and tells how many there are."),
    Command::data("ft.sugdel", -3, sugdel).flags(&[F::WRITE, F::MODULE]).keys(WRITTEN)
        .doc("key text", "Removes a suggestion."),
    Command::data("ft.sugget", -3, sugget).flags(&[F::READONLY, F::MODULE]).keys(READ)
        .doc("key prefix [FUZZY] [MAX count] [WITHSCORES] [WITHPAYLOADS] [TRIM]", "Gives the best completions of a prefix."),
    Command::data("ft.suglen", -2, suglen).flags(&[F::READONLY, F::MODULE]).keys(READ)
        .doc("key", "Counts the suggestions."),
];

fn read<'d>(db: &'d mut Db, key: &[u8]) -> CommandResult<Option<&'d Suggestions>> {
    Ok(db.read::<Suggestions>(key)?.map(|stored| match stored {
        Stored::Object(all) => all,
        Stored::Packed(_) => unreachable!("it is always an object"),
    }))
}

/// FT.SUGADD key text score [INCR] [PAYLOAD payload]
fn sugadd(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, text) = (args.key()?, Text::new(args.arg()?));
    let score = args
        .double()
        .or(Err(CommandError::Message("ERR invalid score")))? as f32;
    let (mut adds, mut payload) = (false, None);
    while let Some(option) = args.next() {
        if option.eq_ignore_ascii_case(b"INCR") {
            adds = true;
        } else if option.eq_ignore_ascii_case(b"PAYLOAD") {
            let missing = "Invalid payload: Expected an argument, but none provided";
            payload = Some(args.next().ok_or(CommandError::Message(missing))?);
        } else {
            return Err(CommandError::echoing("Unknown argument `", option, "`"));
        }
    }
    let mut value = db.write_or_create::<Suggestions>(key)?;
    if value.is_new() {
        value.set_object(Suggestions::default());
    }
    let all = value.object().expect("it is always an object");
    if score == 0.0 || !(1..=MAX_TEXT_LEN).contains(&text.characters()) {
        reply.count(all.len());
        return Ok(());
    }
    let old = all.get(&text);
    let suggestion = Suggestion {
        score: old.filter(|_| adds).map_or(score, |old| old.score + score),
        payload: (payload
            .filter(|it| !it.is_empty())
            .or(old.map(|old| &*old.payload)))
        .unwrap_or_default()
        .into(),
    };
    all.insert(text, suggestion);
    reply.count(all.len());
    value.commit_all(&[]);
    Ok(())
}

/// FT.SUGDEL key text
fn sugdel(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, text) = (args.key()?, Text::new(args.arg()?));
    args.finish().or(Err(CommandError::WrongArity))?;
    if let Some(mut value) = db.write::<Suggestions>(key)?
        && let Some(all) = value.object().filter(|all| all.get(&text).is_some())
    {
        all.remove(&text);
        value.commit_all(&[]);
        reply.count(1);
    } else {
        reply.count(0);
    }
    Ok(())
}

/// FT.SUGGET key prefix [FUZZY] [MAX count] [WITHSCORES] [WITHPAYLOADS] [TRIM]
fn sugget(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, prefix) = (args.key()?, Text::new(args.arg()?));
    if prefix.characters() > MAX_PREFIX_LEN {
        return Err(CommandError::Message("Invalid query length"));
    }
    let (options, mut count) = (Vec::from_iter(args), 5);
    let mut words = Words::new(&options);
    let [mut is_fuzzy, mut with_scores, mut with_payloads, mut trims] = [false; 4];
    while let Some(word) = words.peek() {
        match words.one_of(&[
            "FUZZY",
            "WITHSCORES",
            "WITHPAYLOADS",
            "TRIM",
            "MAX",
            "OPTIMIZE",
        ]) {
            Some("FUZZY") => is_fuzzy = true,
            Some("WITHSCORES") => with_scores = true,
            Some("WITHPAYLOADS") => with_payloads = true,
            Some("TRIM") => trims = true,
            Some("MAX") => {
                count = (words.at_least(1))
                    .map_err(|fault| Code::ParseArgs.error(format!("MAX: {}", fault.text())))?
            }
            // It means nothing in RediSearch either.
            Some(_) => {}
            None => {
                return Err(Code::ParseArgs
                    .around("Unrecognized argument: ", word, "")
                    .into());
            }
        }
    }
    let mut found = read(db, key)?.map_or(Vec::new(), |all| all.complete(&prefix, is_fuzzy, count));
    if let Some(best) = found
        .first()
        .map(|it| it.score)
        .filter(|best| trims && *best > 0.0)
    {
        found.retain(|it| it.score >= best * TRIM_SHARE);
    }
    reply.array(found.len() * (1 + usize::from(with_scores) + usize::from(with_payloads)));
    for completion in found {
        reply.bulk(completion.text.bytes());
        if with_scores {
            reply.double(completion.score.into());
        }
        if with_payloads {
            reply.bulk_or_null(Some(completion.payload).filter(|it| !it.is_empty()));
        }
    }
    Ok(())
}

/// FT.SUGLEN key
fn suglen(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    args.finish().or(Err(CommandError::WrongArity))?;
    reply.count(read(db, key)?.map_or(0, Suggestions::len));
    Ok(())
}
