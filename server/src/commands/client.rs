//! CLIENT.

use std::collections::HashSet;

use tessera_protocol::{Reply, parse_integer};
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, Flags as F, Millis, Reach};

use super::connection::client_name;
use super::{ADMIN, Action, Call, EVERY_NODE};
use crate::client::{Activity, Address, Client, Extent, PauseReason, seconds_since};
use crate::server::Server;

const FLAGS: &[F] = &[F::NOSCRIPT, F::LOADING, F::STALE];

pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("client|id", 2, Action::Local(id))
        .flags(FLAGS)
        .doc("", "Tells the connection's id."),
    Command::new("client|info", 2, Action::Sequenced(info))
        .flags(FLAGS)
        .tips(&["nondeterministic_output"])
        .doc("", "Describes the connection."),
    Command::new("client|list", -2, Action::Sequenced(list))
        .flags(ADMIN)
        .tips(&["nondeterministic_output"])
        .doc(
            "[TYPE <NORMAL | MASTER | REPLICA | PUBSUB> | ID client-id [client-id ...]]",
            "Describes the connected clients, one to a line.",
        ),
    Command::new("client|kill", -3, Action::Sequenced(kill))
        .flags(ADMIN)
        .reach(Reach::All)
        .doc(
            "<ip:port | <ID client-id | TYPE <NORMAL | MASTER | REPLICA | PUBSUB> | USER username | \
             ADDR ip:port | LADDR ip:port | SKIPME <YES | NO> | MAXAGE seconds> ...>",
            "Closes the connections that pass every filter.",
        ),
    Command::new("client|getname", 2, Action::Local(getname))
        .flags(FLAGS)
        .doc("", "Tells the connection's name."),
    Command::new("client|setname", 3, Action::Local(setname))
        .flags(FLAGS)
        .tips(EVERY_NODE)
        .doc("name", "Names the connection."),
    Command::new("client|setinfo", 4, Action::Local(setinfo))
        .flags(FLAGS)
        .tips(EVERY_NODE)
        .doc("<LIB-NAME name | LIB-VER version>", "Records which library the client uses."),
    Command::new("client|reply", 3, Action::Local(reply_mode))
        .flags(FLAGS)
        .doc("<ON | OFF | SKIP>", "Turns the connection's replies on or off, or skips the next."),
    Command::new("client|unblock", -3, Action::Sequenced(unblock))
        .flags(ADMIN)
        .reach(Reach::All)
        .doc("client-id [TIMEOUT | ERROR]", "Ends another client's blocking command."),
    Command::new("client|pause", -3, Action::Sequenced(pause))
        .flags(ADMIN)
        .reach(Reach::All)
        .doc("timeout [WRITE | ALL]", "Makes all commands, or writes, wait for some milliseconds."),
    Command::new("client|unpause", 2, Action::Sequenced(unpause))
        .flags(ADMIN)
        .doc("", "Ends a pause of writes early."),
    Command::new("client|no-evict", 3, Action::Local(no_evict))
        .flags(ADMIN)
        .doc("<ON | OFF>", "Keeps the connection from being closed at maxmemory-clients."),
    Command::new("client|no-touch", 3, Action::Local(no_touch))
        .flags(FLAGS)
        .doc("<ON | OFF>", "Keeps the connection's commands, except TOUCH, from counting as uses of keys."),
];

/// What the TYPE filters choose from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Normal,
    Master,
    Replica,
    PubSub,
}

impl Class {
    fn read(args: &mut Args) -> CommandResult<Self> {
        const NAMES: [(&str, Class); 5] = [
            ("normal", Class::Normal),
            ("master", Class::Master),
            ("replica", Class::Replica),
            ("slave", Class::Replica),
            ("pubsub", Class::PubSub),
        ];
        let name = args.get(0).unwrap_or_default();
        (args.choice(&NAMES))
            .ok_or_else(|| CommandError::echoing("ERR Unknown client type '", name, "'"))
    }

    fn includes(self, client: &Client) -> bool {
        self == match *client.activity.lock() {
            Activity {
                is_primary: true, ..
            } => Self::Master,
            Activity {
                is_replica: true, ..
            } => Self::Replica,
            activity if activity.is_subscribed() => Self::PubSub,
            _ => Self::Normal,
        }
    }
}

/// CLIENT ID
fn id(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    reply.integer(call.session.client.id as i64);
    Ok(())
}

/// CLIENT INFO
fn info(call: &mut Call, _: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    reply.verbatim(line_of(call, &call.session.client));
    Ok(())
}

/// CLIENT LIST [TYPE type | ID client-id [client-id ...]]
fn list(call: &mut Call, _: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let registry = call.server.clients;
    let mut clients = Vec::new();
    if args.len() == 2 && args.keyword("TYPE") {
        let class = Class::read(&mut args)?;
        clients.extend((registry.all().into_iter()).filter(|client| class.includes(client)));
    } else if args.len() >= 2 && args.keyword("ID") {
        let mut seen = HashSet::new();
        for id in args {
            let id = parse_integer(id).ok_or(CommandError::Message("ERR Invalid client ID"))?;
            clients.extend(registry.get(id as u64).filter(|_| seen.insert(id)));
        }
    } else {
        args.finish()?;
        clients = registry.all();
    }
    let lines: String = clients.iter().map(|client| line_of(call, client)).collect();
    reply.verbatim(lines);
    Ok(())
}

fn line_of(call: &Call, client: &Client) -> String {
    let mut activity = *client.activity.lock();
    let is_caller = client.id == call.session.client.id;
    if is_caller {
        call.session.describe(&mut activity);
    }
    if is_caller || activity.is_blocked {
        // Redis counts a command when it has finished.
        activity.total_commands = activity.total_commands.saturating_sub(1);
    }
    call.server.clients.describe(client, &activity, call.now())
}

/// Which clients CLIENT KILL closes.
#[derive(Default)]
struct Filter<'a> {
    id: Option<u64>,
    class: Option<Class>,
    remote: Option<&'a [u8]>,
    local: Option<&'a [u8]>,
    user: Option<&'a [u8]>,
    min_age: i64,
    spares_caller: bool,
}

impl<'a> Filter<'a> {
    fn read(mut args: Args<'a>, server: &Server) -> CommandResult<Self> {
        let mut filter = Self {
            spares_caller: true,
            ..Self::default()
        };
        while args.len() >= 2 {
            if args.keyword("ID") {
                filter.id =
                    Some(args.at_least(1, "ERR client-id should be greater than 0")? as u64);
            } else if args.keyword("MAXAGE") {
                filter.min_age = args.integer().or(Err(CommandError::Message(
                    "ERR maxage is not an integer or out of range",
                )))?;
                if filter.min_age <= 0 {
                    return Err(CommandError::Message("ERR maxage should be greater than 0"));
                }
            } else if args.keyword("TYPE") {
                filter.class = Some(Class::read(&mut args)?);
            } else if args.keyword("ADDR") {
                filter.remote = args.next();
            } else if args.keyword("LADDR") {
                filter.local = args.next();
            } else if args.keyword("USER") {
                filter.user = args.next();
                if let Some(other) = filter
                    .user
                    .filter(|name| server.access.user(name).is_none())
                {
                    return Err(CommandError::echoing("ERR No such user '", other, "'"));
                }
            } else if args.keyword("SKIPME") {
                filter.spares_caller =
                    (args.choice(&[("yes", true), ("no", false)])).ok_or(CommandError::Syntax)?;
            } else {
                break;
            }
        }
        args.finish().map(|()| filter)
    }

    fn passes(&self, client: &Client, now: Millis) -> bool {
        let is_at = |wanted: Option<&[u8]>, address: Address| {
            wanted.is_none_or(|wanted| wanted == address.to_string().as_bytes())
        };
        self.id.is_none_or(|id| id == client.id)
            && self.class.is_none_or(|class| class.includes(client))
            && self
                .user
                .is_none_or(|name| name == client.labels.lock().user())
            && is_at(self.remote, client.endpoints.remote)
            && is_at(self.local, client.endpoints.local)
            && seconds_since(client.connected_at, now) >= self.min_age
    }

    /// Tells how many clients it closed. The caller's own connection closes after the reply.
    fn kill(&self, call: &mut Call, db: &mut Db) -> usize {
        let (now, mut killed) = (call.now(), 0);
        for client in call.server.clients.all() {
            if !self.passes(&client, now) {
                continue;
            }
            if client.id != call.session.client.id {
                killed += usize::from(call.server.cores.kill(client.id));
                // No later command may hand it an element, which would be lost.
                db.cancel_wait(client.id, None);
            } else if !self.spares_caller {
                call.session.is_closing = true;
                killed += 1;
            }
        }
        killed
    }
}

/// CLIENT KILL ip:port, or CLIENT KILL filter value [filter value ...]
fn kill(call: &mut Call, db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    if args.len() > 1 {
        reply.count(Filter::read(args, call.server)?.kill(call, db));
        return Ok(());
    }
    let filter = Filter {
        remote: args.get(0),
        ..Filter::default()
    };
    if filter.kill(call, db) == 0 {
        return Err(CommandError::Message("ERR No such client"));
    }
    reply.ok();
    Ok(())
}

/// CLIENT GETNAME
fn getname(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    let labels = call.session.client.labels.lock();
    reply.bulk_or_null(Some(&labels.name).filter(|name| !name.is_empty()));
    Ok(())
}

/// CLIENT SETNAME name
fn setname(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    call.session.client.labels.lock().name = client_name(args.arg()?)?.to_vec();
    reply.ok();
    Ok(())
}

/// CLIENT SETINFO <LIB-NAME name | LIB-VER version>
fn setinfo(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (attribute, mut labels) = (
        args.get(0).unwrap_or_default(),
        call.session.client.labels.lock(),
    );
    let label = if args.keyword("LIB-NAME") {
        &mut labels.library_name
    } else if args.keyword("LIB-VER") {
        &mut labels.library_version
    } else {
        return Err(CommandError::echoing(
            "ERR Unrecognized option '",
            attribute,
            "'",
        ));
    };
    let refusal = " cannot contain spaces, newlines or special characters.";
    *label = client_name(args.arg()?)
        .map_err(|_| CommandError::echoing("ERR ", attribute, refusal))?
        .to_vec();
    reply.ok();
    Ok(())
}

/// CLIENT REPLY <ON | OFF | SKIP>
fn reply_mode(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    let session = &mut *call.session;
    if args.keyword("ON") {
        (session.replies_off, session.replies_to_skip) = (false, 0);
    } else if args.keyword("OFF") {
        session.replies_off = true;
    } else if args.keyword("SKIP") {
        // EXEC has been counted off by the time that its commands run.
        let in_exec = (session.last_command).is_some_and(|last| !std::ptr::eq(last, call.entry));
        session.replies_to_skip = if in_exec { 1 } else { 2 };
    } else {
        return Err(CommandError::Syntax);
    }
    // A muted session drops this, except in EXEC's reply, which must have all its elements.
    reply.ok();
    Ok(())
}

/// CLIENT UNBLOCK client-id [TIMEOUT | ERROR]
fn unblock(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    call.at_most(2, args)?;
    let id = parse_integer(args.arg()?);
    let with_error = args.choice(&[("TIMEOUT", false), ("ERROR", true)]);
    args.finish().or(Err(CommandError::Message(
        "ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR",
    )))?;
    let id = id.ok_or(CommandError::NotAnInteger)?;
    let error =
        (with_error == Some(true)).then_some("UNBLOCKED client unblocked via CLIENT UNBLOCK");
    let was_blocked =
        db.cancel_wait(id as u64, error) || (call.server.replication).unblock(id as u64, error);
    reply.integer(was_blocked.into());
    Ok(())
}

/// CLIENT PAUSE timeout [WRITE | ALL]
fn pause(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    call.at_most(2, args)?;
    let timeout = args.arg()?;
    let extent = args.choice(&[("WRITE", Extent::Writes), ("ALL", Extent::All)]);
    args.finish().or(Err(CommandError::Message(
        "ERR CLIENT PAUSE mode must be WRITE or ALL",
    )))?;
    if let Some(until) = db.millis_deadline(timeout)? {
        call.server
            .gate
            .pause(PauseReason::Client, extent.unwrap_or(Extent::All), until);
    }
    call.reply_after_fence(db, reply, Reply::ok);
    Ok(())
}

/// CLIENT UNPAUSE
fn unpause(call: &mut Call, _: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    call.server.gate.unpause(PauseReason::Client);
    reply.ok();
    Ok(())
}

fn switch(setting: &mut bool, mut args: Args, reply: &mut Reply) -> CommandResult {
    *setting = (args.choice(&[("ON", true), ("OFF", false)])).ok_or(CommandError::Syntax)?;
    reply.ok();
    Ok(())
}

/// CLIENT NO-EVICT <ON | OFF>
fn no_evict(call: &mut Call, args: Args, reply: &mut Reply) -> CommandResult {
    switch(&mut call.session.no_evict, args, reply)
}

/// CLIENT NO-TOUCH <ON | OFF>
fn no_touch(call: &mut Call, args: Args, reply: &mut Reply) -> CommandResult {
    switch(&mut call.session.no_touch, args, reply)
}
