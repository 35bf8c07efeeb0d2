//! MIGRATE.

use std::time::Duration;

use tessera_protocol::{Reply, parse_integer};
use tessera_shard::{
    Args, Begin, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags as K, KeySpec,
    Rules,
};

use super::{Action, Call};
use crate::cluster::migration::Transfer;

/// The arguments before the options.
const FIXED: usize = 5;
const KEY: usize = 2;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("migrate", -6, Action::Sequenced(migrate))
        .flags(&[F::WRITE])
        .keys(&[
            KeySpec::at(3, K::RW_ACCESS_DELETE),
            KeySpec {
                begin: Begin::Keyword { word: "KEYS", from: -2 },
                ..KeySpec::range(0, -1, 1, K::RW_ACCESS_DELETE.union(K::INCOMPLETE))
            },
        ])
        .key_finder(find_keys)
        .categories(&["dangerous"])
        .tips(&["nondeterministic_output"])
        .rule(Rules::MOVES_KEYS).doc(
            "host port key destination-db timeout [COPY] [REPLACE] [AUTH password | AUTH2 username password] [KEYS key [key ...]]",
            "Moves or copies keys to another server.",
        ),
];

struct Options<'a> {
    copy: bool,
    replace: bool,
    credentials: Option<Args<'a>>,
    /// What follows KEYS.
    keys: Option<Args<'a>>,
}

impl<'a> Options<'a> {
    /// Takes all the command's arguments.
    fn parse(mut args: Args<'a>) -> CommandResult<Self> {
        let key = args.split_off(FIXED).and_then(|fixed| fixed.get(KEY));
        let mut options = Self {
            copy: false,
            replace: false,
            credentials: None,
            keys: None,
        };
        while !args.is_empty() && options.keys.is_none() {
            if args.keyword("COPY") {
                options.copy = true;
            } else if args.keyword("REPLACE") {
                options.replace = true;
            } else if let Some(count) = args.choice(&[("AUTH", 1), ("AUTH2", 2)]) {
                options.credentials = Some(args.split_off(count).ok_or(CommandError::Syntax)?);
            } else if !args.keyword("KEYS") {
                return Err(CommandError::Syntax);
            } else if key == Some(b"") {
                options.keys = Some(args);
            } else {
                return Err(CommandError::Message(
                    "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string",
                ));
            }
        }
        Ok(options)
    }
}

fn find_keys(args: Args, found: &mut dyn FnMut(usize, K)) -> Option<()> {
    let indices = match Options::parse(args).ok()?.keys {
        Some(keys) => args.len() - keys.len()..args.len(),
        None => KEY..KEY + 1,
    };
    indices.for_each(|index| found(index, K::RW_ACCESS_DELETE));
    Some(())
}

/// MIGRATE host port key destination-db timeout [COPY] [REPLACE] [AUTH ... | AUTH2 ...] [KEYS ...]
fn migrate(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let options = Options::parse(args)?;
    let (host, port) = (args.arg()?, args.arg()?);
    let key = args.split_off(1).ok_or(CommandError::Syntax)?;
    let (target_database, timeout) = (args.integer()?, args.integer()?);
    let keys = options.keys.unwrap_or(key);
    // Looking a key up removes it if it has expired, which lets its slot become empty.
    if keys.filter(|key| db.is_live(key)).count() == 0 {
        reply.status("NOKEY");
        return Ok(());
    }
    let port = (parse_integer(port).and_then(|port| u16::try_from(port).ok())).ok_or(
        CommandError::Message("IOERR error or timeout writing to target instance"),
    )?;
    let transfer = Transfer {
        target: (String::from_utf8_lossy(host).into_owned(), port),
        target_database,
        timeout: match timeout {
            ..=0 => DEFAULT_TIMEOUT,
            millis => Duration::from_millis(millis.unsigned_abs()),
        },
        credentials: options
            .credentials
            .into_iter()
            .flatten()
            .map(Vec::from)
            .collect(),
        caller: db.caller(),
        keys: keys.collect(),
        copy: options.copy,
        replace: options.replace,
    };
    let promise = call.promise(db).ok_or(CommandError::Message(
        "ERR MIGRATE waits for its target, so it cannot run in a transaction or a script",
    ))?;
    call.server.cluster.migrations.submit(transfer, promise);
    Ok(())
}
