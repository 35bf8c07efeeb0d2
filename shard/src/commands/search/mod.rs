//! The commands that Redis has in its RediSearch module. FT.CONFIG is the server's.

mod define;
mod report;
mod spelling;
pub(crate) mod suggestions;

use tessera_search::definition::Definition;
use tessera_search::execution;
use tessera_search::words::unsupported;

use self::define::{Documents, IfDone};
use crate::search::{HOST, inquire};
use crate::{
    Args, Command, CommandError, Db, Flags as F, Handler, KeyFlags, KeySpec, Reach, Rules,
};

/// It needs only a definition, which every shard has.
const fn reader(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::data(name, arity, handler)
        .flags(&[F::READONLY, F::MODULE])
        .rule(Rules::NAMES_INDEX)
}

const fn inquiry(name: &'static str, arity: i32, handler: Handler) -> Command {
    reader(name, arity, handler)
        .categories(READ)
        .rule(Rules::INQUIRES)
        .reach(Reach::All)
}

/// An inquiry that covers all nodes of a cluster.
const fn query(name: &'static str, arity: i32, handler: Handler) -> Command {
    inquiry(name, arity, handler).rule(Rules::SPANS_CLUSTER)
}

const fn remover(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::data(name, arity, handler)
        .flags(&[F::WRITE, F::MODULE])
        .rule(Rules::NAMES_INDEX)
        .rule(Rules::SPANS_CLUSTER)
        .reach(Reach::All)
}

const fn definer(name: &'static str, arity: i32, handler: Handler) -> Command {
    remover(name, arity, handler).flags(&[F::DENYOOM])
}

/// A command of RediSearch 1, whose indexes had documents of their own.
const fn retired(name: &'static str) -> Command {
    let refuse: Handler =
        |_, _, _| Err(unsupported("RediSearch 1's way of writing to an index").into());
    (Command::data(name, -1, refuse).flags(&[F::WRITE, F::MODULE])).doc(
        "[argument ...]",
        "Is refused: use `HSET` and `FT.SYNUPDATE`.",
    )
}

fn refuse_in_cluster(feature: &str) -> tessera_search::Error {
    unsupported(&format!("{feature} in cluster mode"))
}

const READ: &[&str] = &["read"];
const WRITE: &[&str] = &["write"];
const DROPS: &[&str] = &["write", "dangerous", "slow"];
const SECOND: &[KeySpec] = &[KeySpec::at(2, KeyFlags::RW_ACCESS_UPDATE)];
const CREATE: &str = "index [ON <HASH | JSON>] [PREFIX count prefix [prefix ...]] [FILTER expression] [option ...] SCHEMA path [AS name] type [option ...] [path ...]";
const ALTER: &str =
    "index [SKIPINITIALSCAN] SCHEMA ADD path [AS name] type [option ...] [path ...]";
const EXPLAIN: &str = "index query [PARAMS count name value [name value ...]] [DIALECT dialect]";

/// The ACL categories are Redis's, but FT.CREATE is a write, since a temporary index deletes keys.
#[rustfmt::skip]
pub(crate) static COMMANDS: &[Command] = &[
    definer("ft.create", -4, |db, args, reply| define::create(db, args, reply, IfDone::Fail))
        .categories(WRITE).doc(CREATE, "Makes an index of hashes or JSON documents."),
    definer("ft._createifnx", -4, |db, args, reply| define::create(db, args, reply, IfDone::Pass))
        .categories(WRITE).doc(CREATE, "As `FT.CREATE`, unless the index exists."),
    definer("ft.alter", -6, |db, args, reply| define::alter(db, args, reply, IfDone::Fail))
        .doc(ALTER, "Adds fields to an index."),
    definer("ft._alterifnx", -6, |db, args, reply| define::alter(db, args, reply, IfDone::Pass))
        .doc(ALTER, "As `FT.ALTER`, unless the first field exists."),
    remover("ft.dropindex", -2, |db, args, reply| define::drop(db, args, reply, (Documents::Stay, IfDone::Fail)))
        .categories(DROPS).doc("index [DD]", "Drops an index, and with `DD` its documents."),
    remover("ft._dropindexifx", -2, |db, args, reply| define::drop(db, args, reply, (Documents::Stay, IfDone::Pass)))
        .categories(DROPS).doc("index [DD]", "As `FT.DROPINDEX`, if the index exists."),
    remover("ft.drop", -1, |db, args, reply| define::drop(db, args, reply, (Documents::Go, IfDone::Fail)))
        .categories(DROPS).doc("index [KEEPDOCS]", "Drops an index and its documents."),
    remover("ft._dropifx", -1, |db, args, reply| define::drop(db, args, reply, (Documents::Go, IfDone::Pass)))
        .categories(WRITE).doc("index [KEEPDOCS]", "As `FT.DROP`, if the index exists."),
    definer("ft.aliasadd", -3, |db, args, reply| define::aliasadd(db, args, reply, IfDone::Fail))
        .doc("alias index", "Gives an index a further name."),
    definer("ft._aliasaddifnx", -3, |db, args, reply| define::aliasadd(db, args, reply, IfDone::Pass))
        .doc("alias index", "As `FT.ALIASADD`, unless the index has the alias."),
    definer("ft.aliasupdate", -3, define::aliasupdate)
        .doc("alias index", "Gives an index an alias, which another may lose."),
    remover("ft.aliasdel", -2, |db, args, reply| define::aliasdel(db, args, reply, IfDone::Fail))
        .doc("alias", "Removes an alias."),
    remover("ft._aliasdelifx", -2, |db, args, reply| define::aliasdel(db, args, reply, IfDone::Pass))
        .doc("alias", "As `FT.ALIASDEL`, if the alias exists."),
    definer("ft.synupdate", -4, define::synupdate)
        .doc("index group [SKIPINITIALSCAN] term [term ...]", "Adds terms to a group of synonyms."),
    reader("ft.syndump", -2, report::syndump).doc("index", "Lists the terms that have synonyms, with their groups."),
    Command::data("ft._list", -1, report::list).flags(&[F::READONLY, F::MODULE]).categories(&["admin", "slow"])
        .doc("", "Lists the indexes."),
    reader("ft.info", -2, report::info).reach(Reach::All).rule(Rules::SPANS_CLUSTER)
        .doc("index", "Gives an index's definition, size, progress and failures."),
    query("ft.tagvals", -3, report::tagvals).categories(&["read", "dangerous", "slow"]).doc("index field", "Lists a field's tags."),
    query("ft.search", -3, |db, args, reply| inquire(db, args, reply, execution::search))
        .doc("index query [NOCONTENT] [WITHSCORES] [RETURN count field [AS name] ...] [SORTBY field [ASC | DESC]] [LIMIT offset count] \
              [PARAMS count name value [name value ...]] [DIALECT dialect] [TIMEOUT milliseconds] [option ...]",
            "Finds and ranks documents."),
    query("ft.aggregate", -3, |db, args, reply| inquire(db, args, reply, execution::aggregate))
        .doc("index query [LOAD count field ...] [APPLY expression AS name] [FILTER expression] \
              [GROUPBY count property ... [REDUCE function count argument ... [AS name] ...]] [SORTBY count property [ASC | DESC] ...] \
              [LIMIT offset count] [WITHCURSOR [COUNT count] [MAXIDLE milliseconds]] [option ...]",
            "Takes a query's matches through a pipeline of steps."),
    query("ft.hybrid", -4, |db, args, reply| inquire(db, args, reply, execution::hybrid))
        .doc("index SEARCH query VSIM @field $parameter [KNN count ... | RANGE count ...] [FILTER query] \
              [COMBINE <RRF | LINEAR> count ...] [step ...] PARAMS count name value [name value ...]",
            "Fuses the rankings of a text query and a vector query."),
    query("ft.profile", -5, |db, args, reply| inquire(db, args, reply, execution::profile))
        .doc("index <SEARCH | AGGREGATE | HYBRID> [LIMITED] QUERY argument [argument ...]",
            "Runs a query, and tells its time and what each of its clauses matches."),
    reader("ft.explain", -3, report::explain).doc(EXPLAIN, "Shows how a query is read."),
    reader("ft.explaincli", -3, report::explaincli).doc(EXPLAIN, "The same, line by line."),
    Command::data("ft.cursor", -2, |_, _, _| Err(CommandError::WrongArity)).flags(&[F::READONLY, F::MODULE])
        .categories(&["read", "search"]).doc("", "Holds subcommands."),
    reader("ft.cursor|read", -3, report::read_cursor).categories(READ).tips(&["request_policy:special"])
        .doc("index cursor [COUNT count]", "Gives the next rows of an aggregation."),
    reader("ft.cursor|del", -3, report::delete_cursor).categories(READ).tips(&["request_policy:special"])
        .doc("index cursor", "Closes a cursor."),
    reader("ft.cursor|gc", -2, report::collect_cursors).categories(READ)
        .doc("index cursor", "Closes the cursors that have been idle for too long."),
    inquiry("ft.get", -3, report::get).keys(SECOND).doc("index key", "Gives a hash's fields, if it is in the index."),
    inquiry("ft.mget", -3, report::mget).doc("index key [key ...]", "The same, for several keys."),
    Command::data("ft.del", -3, define::del).flags(&[F::WRITE, F::MODULE]).rule(Rules::NAMES_INDEX).keys(SECOND).categories(WRITE)
        .doc("index key [DD]", "Deletes a key, as `DEL` does."),
    inquiry("ft.spellcheck", -3, spelling::spellcheck).categories(&[])
        .doc("index query [DISTANCE distance] [TERMS <INCLUDE | EXCLUDE> dictionary] ... [DIALECT dialect]",
            "Suggests words for those of a query that no document has."),
    Command::data("ft.dictadd", -3, spelling::dictadd).flags(&[F::WRITE, F::DENYOOM, F::MODULE]).reach(Reach::All)
        .doc("dictionary word [word ...]", "Adds words to a dictionary for `FT.SPELLCHECK`."),
    Command::data("ft.dictdel", -3, spelling::dictdel).flags(&[F::WRITE, F::MODULE]).reach(Reach::All)
        .doc("dictionary word [word ...]", "Removes words from a dictionary."),
    Command::data("ft.dictdump", -2, spelling::dictdump).flags(&[F::READONLY, F::MODULE])
        .doc("dictionary", "Lists a dictionary's words."),
    retired("ft.add").flags(&[F::DENYOOM]).keys(SECOND).categories(WRITE),
    retired("ft.safeadd").flags(&[F::DENYOOM]).keys(SECOND).categories(WRITE),
    retired("ft.synadd").flags(&[F::DENYOOM]),
];

/// What the log should say of a recorded command that gives an index a feature which Tessera lacks.
pub fn index_warning(command: &str, mut args: Args) -> Option<String> {
    let name = args.next()?;
    let words = match command {
        "ft.create" | "ft._createifnx" => Vec::from_iter(args),
        "ft.alter" | "ft._alterifnx" => {
            args.find(|word| word.eq_ignore_ascii_case(b"ADD"))?;
            [&b"SCHEMA"[..]].into_iter().chain(args).collect()
        }
        _ => return None,
    };
    Definition::create(name, &words, &HOST).ok()?.warning()
}

/// The keys that a search command reaches through an index.
#[derive(Default)]
pub struct IndexAccess {
    pub prefixes: Vec<Vec<u8>>,
    /// It may delete them.
    pub writes: bool,
}

impl Db<'_> {
    /// For a command that has `Rules::NAMES_INDEX`. One that will fail reaches none.
    pub fn index_access(&self, command: &str, args: Args) -> IndexAccess {
        let (words, mut access) = (Vec::from_iter(args), IndexAccess::default());
        let named = match command {
            "ft.aliasadd" | "ft._aliasaddifnx" | "ft.aliasupdate" => 2,
            "ft.create" | "ft._createifnx" => {
                // A temporary index deletes its documents when its time is up.
                let new = Definition::create(words[0], &words[1..], &HOST).ok();
                if let Some(new) = new.filter(|it| it.temporary_ms.is_some()) {
                    (access.prefixes, access.writes) = (new.prefixes, true);
                }
                0
            }
            _ => 1,
        };
        let usual = match command {
            "ft.dropindex" | "ft._dropindexifx" => Some(Documents::Stay),
            "ft.drop" | "ft._dropifx" => Some(Documents::Go),
            _ => None,
        };
        let mut options = args;
        options.next();
        for id in words
            .iter()
            .take(named)
            .filter_map(|it| self.find_index(it).ok())
        {
            let index = &self.index(id).schema().definition;
            access.writes |=
                usual.is_some_and(|it| define::deletes(options, index, it) == Ok(true));
            access.prefixes.extend_from_slice(&index.prefixes);
        }
        access
    }
}
