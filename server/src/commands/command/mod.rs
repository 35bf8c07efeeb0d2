//! COMMAND: what the table says about each command.

mod docs;
#[cfg(test)]
mod manual;
mod metadata;
mod syntax;

use tessera_protocol::{Aggregate, Reply};
use tessera_shard::{
    Args, Command, CommandError, CommandResult, Flags as F, KeyFlags, glob_matches,
};

use super::{Action, Call, LocalHandler};
use crate::command::{Entry, categories, names};
use crate::config::Module;

/// How many names COMMAND INFO and DOCS take. A name's reply can be a thousand times its size.
const MAX_NAMES: usize = 10_000;
const ANY_ORDER: &[&str] = &["nondeterministic_output_order"];

pub(super) static COMMANDS: &[Command<Action>] = &[
    introspecting("command", -1, info)
        .tips(ANY_ORDER)
        .doc("", "Describes every command."),
    introspecting("command|count", 2, count).doc("", "Tells how many commands there are."),
    introspecting("command|list", -2, list).tips(ANY_ORDER).doc(
        "[FILTERBY <MODULE module-name | ACLCAT category | PATTERN pattern>]",
        "Lists the names of the commands and subcommands.",
    ),
    introspecting("command|info", -2, info).tips(ANY_ORDER).doc(
        "[command-name [command-name ...]]",
        "Tells the arity, flags and key positions of some commands, or of all.",
    ),
    introspecting("command|docs", -2, docs).tips(ANY_ORDER).doc(
        "[command-name [command-name ...]]",
        "Tells the purpose and arguments of some commands, or of all.",
    ),
    introspecting("command|getkeys", -3, getkeys).doc(
        "command [arg [arg ...]]",
        "Picks out the keys of a request.",
    ),
    introspecting("command|getkeysandflags", -3, getkeysandflags).doc(
        "command [arg [arg ...]]",
        "Picks out the keys of a request, with what it does to each.",
    ),
];

const fn introspecting(name: &'static str, arity: i32, handler: LocalHandler) -> Command<Action> {
    Command::new(name, arity, Action::Local(handler))
        .flags(&[F::LOADING, F::STALE])
        .categories(&["connection"])
}

/// The entry for each name, such as `get` or `config|get`. No names stand for all commands.
fn named_entries(names: Args) -> CommandResult<Vec<Option<&'static Entry>>> {
    let find = |name: &[u8]| match name.iter().position(|byte| *byte == b'|') {
        Some(bar) => names::get(&name[..bar])?.subcommand(&name[bar + 1..]),
        None => names::get(name),
    };
    match names.len() {
        0 => Ok(names::entries().map(Some).collect()),
        1..=MAX_NAMES => Ok(names.map(find).collect()),
        _ => Err(format!("ERR at most {MAX_NAMES} command names may be given").into()),
    }
}

/// COMMAND, and COMMAND INFO [command-name ...]
fn info(_: &mut Call, names: Args, reply: &mut Reply) -> CommandResult {
    let entries = named_entries(names)?;
    reply.array(entries.len());
    for entry in entries {
        match entry {
            Some(entry) => metadata::write(entry, reply),
            None => reply.null(),
        }
    }
    Ok(())
}

/// COMMAND DOCS [command-name ...]
fn docs(_: &mut Call, names: Args, reply: &mut Reply) -> CommandResult {
    let entries: Vec<_> = named_entries(names)?.into_iter().flatten().collect();
    docs::write_all(entries.into_iter(), reply);
    Ok(())
}

/// COMMAND COUNT
fn count(_: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    reply.count(names::entries().count());
    Ok(())
}

/// COMMAND LIST [FILTERBY <MODULE module-name | ACLCAT category | PATTERN pattern>]
fn list(_: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    type Test = fn(&Entry, &[u8]) -> bool;
    const FILTERS: [(&str, Test); 3] = [
        ("MODULE", |entry, name| {
            let module =
                Module::built_in().find(|module| name.eq_ignore_ascii_case(module.name.as_bytes()));
            (module.zip(entry.group.category()))
                .is_some_and(|(module, category)| module.categories.contains(&category))
        }),
        ("ACLCAT", |entry, wanted| {
            categories(entry).any(|category| category.as_bytes() == wanted)
        }),
        ("PATTERN", |entry, pattern| {
            glob_matches(pattern, entry.command.name.as_bytes())
        }),
    ];
    let mut filter = None;
    if args.keyword("FILTERBY") {
        let test = args.choice(&FILTERS).ok_or(CommandError::Syntax)?;
        filter = Some((test, args.arg()?.to_ascii_lowercase()));
    }
    args.finish()?;
    reply.counted(Aggregate::Array, |reply| {
        (names::entries().flat_map(|entry| std::iter::once(entry).chain(&entry.subcommands)))
            .filter(|entry| (filter.as_ref()).is_none_or(|(test, operand)| test(entry, operand)))
            .inspect(|entry| reply.bulk(entry.command.name))
            .count()
    });
    Ok(())
}

/// COMMAND GETKEYS command [arg ...]
fn getkeys(_: &mut Call, request: Args, reply: &mut Reply) -> CommandResult {
    let keys = keys_of(request)?;
    reply.array(keys.len());
    keys.iter().for_each(|(key, _)| reply.bulk(key));
    Ok(())
}

/// COMMAND GETKEYSANDFLAGS command [arg ...]
fn getkeysandflags(_: &mut Call, request: Args, reply: &mut Reply) -> CommandResult {
    let keys = keys_of(request)?;
    reply.array(keys.len());
    for (key, flags) in keys {
        reply.array(2);
        reply.bulk(key);
        metadata::write_key_flags(flags, reply);
    }
    Ok(())
}

fn keys_of(mut request: Args<'_>) -> CommandResult<Vec<(&[u8], KeyFlags)>> {
    let fail = |text| Err(CommandError::Message(text));
    let Ok(Entry { command, .. }) = names::resolve(request) else {
        return fail("ERR Invalid command specified");
    };
    if (command.keys.iter()).all(|spec| spec.flags.contains(KeyFlags::NOT_KEY)) {
        return fail("ERR The command has no key arguments");
    }
    if !command.accepts(request.len()) {
        return fail("ERR Invalid number of arguments specified for command");
    }
    request.split_off(command.words);
    let mut keys = Vec::new();
    let found = command.find_keys(request, |index, flags| {
        keys.extend(request.get(index).map(|key| (key, flags)));
    });
    match found {
        Some(()) if !keys.is_empty() => Ok(keys),
        _ if command.flags.contains(F::NO_MANDATORY_KEYS) => Ok(Vec::new()),
        _ => fail("ERR Invalid arguments specified for command"),
    }
}
