//! FT.CONFIG, which has the `search-*` settings under their older names. The other search commands are the
//! shard's.

use tessera_protocol::Reply;
use tessera_search::settings::{SearchOption, reply_options};
use tessera_search::words::Words;
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, Flags as F, Reach};

use super::{Action, Call, help};

const READS: &[F] = &[F::READONLY, F::MODULE];
const ADMIN: &[&str] = &["admin", "search"];

#[rustfmt::skip]
pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("ft.config", -2, Action::Local(help::container_alone)).flags(READS).categories(ADMIN)
        .doc("", "Holds subcommands."),
    Command::new("ft.config|get", -2, Action::Local(|call, args, reply| show(call, args, reply, false)))
        .flags(READS).categories(ADMIN).doc("option", "Gives an option of search, or with `*` all of them."),
    Command::new("ft.config|help", -2, Action::Local(|call, args, reply| show(call, args, reply, true)))
        .flags(READS).categories(ADMIN).doc("option", "The same, with what each does."),
    Command::new("ft.config|set", -3, Action::Sequenced(set)).flags(&[F::WRITE, F::MODULE]).categories(ADMIN)
        .reach(Reach::All).doc("option value", "Changes an option of search."),
];

/// FT.CONFIG GET option, and FT.CONFIG HELP option
fn show(call: &mut Call, mut args: Args, reply: &mut Reply, with_help: bool) -> CommandResult {
    let name = args.next().ok_or(CommandError::WrongArity)?;
    reply_options(
        name,
        with_help,
        |option| call.config.search_option(option),
        reply,
    );
    Ok(())
}

/// FT.CONFIG SET option value
fn set(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (name, rest) = (args.arg()?, Vec::from_iter(args));
    let mut words = Words::new(&rest);
    let (option, value) = SearchOption::read_set(name, &mut words)?;
    let mut config = (*call.server.config.get()).clone();
    config.set_search_option(option, value.into());
    call.server.reconfigure(db, config);
    reply.status(if words.is_empty() { "OK" } else { "EXCESSARGS" });
    Ok(())
}
