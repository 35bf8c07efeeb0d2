//! ACL.

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, Flags as F, Reach};

use super::{ADMIN, Action, Call, EVERY_NODE};
use crate::acl::{self, DEFAULT_USER, Selector};
use crate::command::names;
use crate::config::Config;
use crate::host::process::fill_with_random_hex;
use crate::server::Server;

const ANYONE: &[F] = &[F::NOSCRIPT, F::LOADING, F::STALE];

pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("acl|cat", -2, Action::Local(cat))
        .flags(ANYONE)
        .doc(
            "[category]",
            "Lists the categories, or the commands in one.",
        ),
    Command::new("acl|deluser", -3, Action::Sequenced(deluser))
        .flags(ADMIN)
        .reach(Reach::All)
        .tips(EVERY_NODE)
        .doc(
            "username [username ...]",
            "Removes users, and closes their connections.",
        ),
    Command::new("acl|dryrun", -4, Action::Local(dryrun))
        .flags(ADMIN)
        .doc(
            "username command [arg [arg ...]]",
            "Tells whether a user may run a command.",
        ),
    Command::new("acl|genpass", -2, Action::Local(genpass))
        .flags(ANYONE)
        .doc("[bits]", "Makes a random password."),
    Command::new("acl|getuser", 3, Action::Local(getuser))
        .flags(ADMIN)
        .doc("username", "Describes a user."),
    Command::new("acl|list", 2, Action::Local(list))
        .flags(ADMIN)
        .doc("", "Lists the users with their rules."),
    Command::new("acl|load", 2, Action::Sequenced(load))
        .flags(ADMIN)
        .reach(Reach::All)
        .doc("", "Replaces the users by those of the ACL file."),
    Command::new("acl|log", -2, Action::Sequenced(log))
        .flags(ADMIN)
        .follows_all()
        .doc(
            "[count | RESET]",
            "Lists the latest denials, or forgets them.",
        ),
    Command::new("acl|save", 2, Action::Sequenced(save))
        .flags(ADMIN)
        .tips(EVERY_NODE)
        .doc("", "Writes the users to the ACL file."),
    Command::new("acl|setuser", -3, Action::Sequenced(setuser))
        .flags(ADMIN)
        .reach(Reach::All)
        .tips(EVERY_NODE)
        .doc("username [rule [rule ...]]", "Makes or changes a user."),
    Command::new("acl|users", 2, Action::Local(users))
        .flags(ADMIN)
        .doc("", "Lists the users' names."),
    Command::new("acl|whoami", 2, Action::Local(whoami))
        .flags(ANYONE)
        .doc("", "Tells the connection's user."),
];

fn write_all(texts: impl ExactSizeIterator<Item = impl AsRef<[u8]>>, reply: &mut Reply) {
    reply.array(texts.len());
    texts.for_each(|text| reply.bulk(text));
}

/// ACL CAT [category]
fn cat(call: &mut Call, args: Args, reply: &mut Reply) -> CommandResult {
    call.at_most(1, args)?;
    match args.get(0) {
        None => write_all(tessera_shard::acl_categories().iter(), reply),
        Some(name) => {
            let members = acl::members_of(name)
                .ok_or_else(|| CommandError::echoing("ERR Unknown category '", name, "'"))?;
            write_all(members.iter().map(|entry| entry.command.name), reply);
        }
    }
    Ok(())
}

/// ACL SETUSER username [rule ...]
fn setuser(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let name = args.arg()?;
    if name.is_empty() {
        return Err(CommandError::Message("ERR Usernames can't be empty"));
    } else if !acl::is_valid_name(name) {
        return Err(CommandError::Message(
            "ERR Usernames can't contain spaces or null characters",
        ));
    }
    let (rules, all_channels) = (
        Vec::from_iter(args),
        call.config.access.gives_all_channels(),
    );
    (call.server.access.set_user(name, &rules, all_channels)).map_err(|error| error.reply())?;
    call.reply_after_fence(db, reply, Reply::ok);
    Ok(())
}

/// ACL DELUSER username [username ...]
fn deluser(call: &mut Call, db: &mut Db, names: Args, reply: &mut Reply) -> CommandResult {
    if names.into_iter().any(|name| name == DEFAULT_USER) {
        return Err(CommandError::Message(
            "ERR The 'default' user cannot be removed",
        ));
    }
    let count = call.server.access.delete_users(names);
    call.reply_after_fence(db, reply, move |reply| reply.count(count));
    Ok(())
}

/// ACL GETUSER username
fn getuser(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    let Some(user) = call.server.access.user(args.arg()?) else {
        reply.null();
        return Ok(());
    };
    reply.map(6);
    reply.bulk("flags");
    reply.set(user.flags().len());
    user.flags().iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("passwords");
    write_all(user.passwords.iter(), reply);
    write_selector(&user.selectors[0], reply);
    reply.bulk("selectors");
    reply.array(user.selectors.len() - 1);
    for selector in &user.selectors[1..] {
        reply.map(3);
        write_selector(selector, reply);
    }
    Ok(())
}

fn write_selector(selector: &Selector, reply: &mut Reply) {
    for (name, rules) in [
        ("commands", selector.command_rules()),
        ("keys", selector.key_rules()),
        ("channels", selector.channel_rules()),
    ] {
        reply.bulk(name);
        reply.bulk(rules.join(&b' '));
    }
}

/// ACL LIST
fn list(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    write_all(
        call.server.access.users().iter().map(|user| user.line()),
        reply,
    );
    Ok(())
}

/// ACL USERS
fn users(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    write_all(
        call.server.access.users().iter().map(|user| &user.name),
        reply,
    );
    Ok(())
}

/// ACL WHOAMI
fn whoami(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    reply.bulk(call.session.login.name());
    Ok(())
}

/// ACL DRYRUN username command [arg ...]
fn dryrun(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (name, command) = (args.arg()?, args.get(0).unwrap_or_default());
    let user = (call.server.access.user(name))
        .ok_or_else(|| CommandError::echoing("ERR User '", name, "' not found"))?;
    let entry = names::resolve(args)
        .map_err(|_| CommandError::echoing("ERR Command '", command, "' not found"))?;
    if !entry.command.accepts(args.len()) {
        return Err(CommandError::Composed(
            CommandError::WrongArity.text(entry.command.name).into(),
        ));
    }
    args.split_off(entry.command.words);
    match user.check(entry, args) {
        Ok(()) => reply.ok(),
        Err(denial) => reply.bulk(denial.explanation()),
    }
    Ok(())
}

/// ACL GENPASS [bits]
fn genpass(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    call.at_most(1, args)?;
    let bits @ 1..=4096 = (if args.is_empty() {
        256
    } else {
        args.integer()?
    }) else {
        return Err(CommandError::Message(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a positive \
             number up to 4096",
        ));
    };
    let mut digits = vec![0; (bits as usize).div_ceil(4)];
    fill_with_random_hex(&mut digits).map_err(|error| format!("ERR no random bytes: {error}"))?;
    reply.bulk(digits);
    Ok(())
}

/// ACL LOG [count | RESET]
fn log(call: &mut Call, _: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    call.at_most(1, args)?;
    let mut log = call.server.diagnosis.denials.lock();
    if args.keyword("RESET") {
        log.clear();
        reply.ok();
    } else {
        let count = if args.is_empty() { 10 } else { args.integer()? };
        log.write(count.try_into().unwrap_or(0), call.now(), reply);
    }
    Ok(())
}

/// ACL LOAD
fn load(call: &mut Call, db: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    with_file(call, db, reply, |server, config| {
        (server.access.load(config)).map_err(|cause| format!("ERR {cause}").into())
    })
}

/// ACL SAVE
fn save(call: &mut Call, db: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    with_file(call, db, reply, |server, config| {
        server.access.save(config).map_err(|error| {
            tracing::warn!("Cannot save the ACL file: {error}");
            CommandError::Message(
                "ERR There was an error trying to save the ACLs. Please check the server logs for more information",
            )
        })
    })
}

/// Has the thread for files do the work, unless a transaction needs the outcome now.
fn with_file(
    call: &mut Call,
    db: &mut Db,
    reply: &mut Reply,
    work: fn(&Server, &Config) -> CommandResult,
) -> CommandResult {
    if call.config.access.aclfile.is_empty() {
        return Err(CommandError::Message(
            "ERR This Redis instance is not configured to use an ACL file. You may want to specify \
             users via the ACL SETUSER command and then issue a CONFIG REWRITE (assuming you have a \
             Redis configuration file set) in order to store users in the Redis configuration.",
        ));
    }
    let Some(promise) = call.promise(db) else {
        work(call.server, &call.server.config.get())?;
        call.reply_after_fence(db, reply, Reply::ok);
        return Ok(());
    };
    let server = call.server;
    server.file_jobs.add(move || {
        let outcome = work(server, &server.config.get());
        (server.order).fence(move || promise.keep(|reply| outcome.map(|()| reply.ok())));
    });
    Ok(())
}
