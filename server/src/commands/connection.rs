//! Commands that open, test, set up and end a connection.

use tessera_protocol::{IntegerText, Protocol, Reply, parse_integer};
use tessera_shard::{Args, Command, CommandError, CommandResult, Flags as F, Rules};

use super::{Action, Call};
use crate::acl::{DEFAULT_USER, Denial, Login, Reason};
use crate::client::Conditions;
use crate::config::REDIS_VERSION;
use crate::diagnosis::DenialContext;

/// What a client may do at any time.
const ALWAYS: &[F] = &[
    F::NOSCRIPT,
    F::LOADING,
    F::STALE,
    F::FAST,
    F::NO_AUTH,
    F::ALLOW_BUSY,
];

pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("ping", -1, Action::Local(ping))
        .flags(&[F::FAST])
        .tips(&["request_policy:all_shards", "response_policy:all_succeeded"])
        .rule(Rules::FOR_SUBSCRIBERS)
        .rule(Rules::CHECKS_DISK)
        .doc("[message]", "Tests the connection."),
    Command::new("echo", 2, Action::Local(echo))
        .flags(&[F::LOADING, F::STALE, F::FAST])
        .doc("message", "Sends the message back."),
    Command::new("select", 2, Action::Local(select))
        .flags(&[F::LOADING, F::STALE, F::FAST])
        .doc("index", "Chooses the connection's database."),
    Command::new("auth", -2, Action::Local(auth))
        .flags(ALWAYS)
        .doc("[username] password", "Logs in."),
    Command::new("hello", -1, Action::Local(hello))
        .flags(ALWAYS)
        .doc(
            "[protover [AUTH username password] [SETNAME clientname]]",
            "Chooses the protocol version and describes the server.",
        ),
    Command::new("reset", 1, Action::Control(reset))
        .flags(ALWAYS)
        .rule(Rules::FOR_SUBSCRIBERS)
        .doc("", "Makes the connection as it was when new."),
    Command::new("quit", -1, Action::Control(quit))
        .flags(ALWAYS)
        .rule(Rules::FOR_SUBSCRIBERS)
        .doc("", "Closes the connection after the pending replies."),
];

pub(super) static SERVER_COMMANDS: &[Command<Action>] = &[
    Command::new("lolwut", -1, Action::Local(lolwut))
        .flags(&[F::READONLY, F::FAST])
        .doc(
            "[VERSION version]",
            "Tells the server's versions, without Redis's art.",
        ),
    Command::new("time", 1, Action::Local(time))
        .flags(&[F::LOADING, F::STALE, F::FAST])
        .tips(&["nondeterministic_output"])
        .doc("", "Tells the server's time."),
];

/// PING [message]
fn ping(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    let message = args.next();
    args.finish().map_err(|_| CommandError::WrongArity)?;
    match message {
        _ if call.session.is_subscribed() && !reply.is_resp3() => {
            reply.array(2);
            reply.bulk("pong");
            reply.bulk(message.unwrap_or_default());
        }
        Some(message) => reply.bulk(message),
        None => reply.status("PONG"),
    }
    Ok(())
}

/// ECHO message
fn echo(_: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    reply.bulk(args.arg()?);
    Ok(())
}

/// SELECT index
fn select(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    let index = i32::try_from(args.integer()?).map_err(|_| {
        CommandError::Message(
            "ERR value is out of range, value must between -2147483648 and 2147483647",
        )
    })?;
    if index != 0 {
        call.config.keyspace.refuse_in_cluster("SELECT")?;
    }
    call.session.database = call.config.keyspace.database(index.into())?;
    reply.ok();
    Ok(())
}

/// AUTH [username] password
fn auth(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (password, username) = (args.next_back().unwrap_or_default(), args.next());
    args.finish()?;
    if username.is_none() && call.server.access.lacks_password() {
        return Err(CommandError::Message(
            "ERR AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        ));
    }
    log_in(call, username.unwrap_or(DEFAULT_USER), password)?;
    reply.ok();
    Ok(())
}

fn log_in(call: &mut Call, username: &[u8], password: &[u8]) -> CommandResult {
    if !(call.session.login).authenticate(call.server.access, username, password) {
        let denial = Denial {
            reason: Reason::Auth,
            user: username,
            object: b"AUTH",
        };
        let place = match call.session.last_command.map(|entry| entry.command.handler) {
            Some(crate::command::Action::Exec) => DenialContext::Transaction,
            _ => DenialContext::TopLevel,
        };
        (call.server.diagnosis).report_denial(&denial, call.session, place, call.now());
        return Err(CommandError::Message(
            "WRONGPASS invalid username-password pair or user is disabled.",
        ));
    }
    call.session.client.labels.lock().user = Some(username.into());
    Ok(())
}

/// Checks a name for CLIENT SETNAME, which CLIENT LIST must be able to show as one word.
pub(super) fn client_name(name: &[u8]) -> CommandResult<&[u8]> {
    (name.iter().all(u8::is_ascii_graphic).then_some(name)).ok_or(CommandError::Message(
        "ERR Client names cannot contain spaces, newlines or special characters.",
    ))
}

/// HELLO [protover [AUTH username password] [SETNAME clientname]]
fn hello(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    let protocol = match args.next().map(parse_integer) {
        None => call.session.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => {
            return Err(CommandError::Message(
                "NOPROTO unsupported protocol version",
            ));
        }
        Some(None) => {
            return Err(CommandError::Message(
                "ERR Protocol version is not an integer or out of range",
            ));
        }
    };
    let (mut credentials, mut name) = (None, None);
    while let Some(option) = args.get(0) {
        if args.len() > 2 && args.keyword("AUTH") {
            credentials = Some((args.arg()?, args.arg()?));
        } else if args.len() > 1 && args.keyword("SETNAME") {
            name = Some(client_name(args.arg()?)?);
        } else {
            return Err(CommandError::echoing(
                "ERR Syntax error in HELLO option '",
                option,
                "'",
            ));
        }
    }
    if let Some((username, password)) = credentials {
        log_in(call, username, password)?;
    }
    if call.session.login.needs_auth() {
        return Err(CommandError::Message(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        call.session.client.labels.lock().name = name.to_vec();
    }
    (call.session.protocol, reply.protocol) = (protocol, protocol);
    reply.map(7);
    for text in ["server", "redis", "version", REDIS_VERSION, "proto"] {
        reply.bulk(text);
    }
    reply.integer(protocol as i64);
    reply.bulk("id");
    reply.integer(call.session.client.id as i64);
    let is_replica = call.server.gate.conditions().contains(Conditions::REPLICA);
    let role = if is_replica { "replica" } else { "master" };
    for text in ["mode", call.config.mode(), "role", role, "modules"] {
        reply.bulk(text);
    }
    super::module::write_modules(reply);
    Ok(())
}

/// RESET
fn reset(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    let session = &mut *call.session;
    session.release();
    let mut labels = session.client.labels.lock();
    (labels.name, labels.user) = (Vec::new(), None);
    (session.database, session.protocol) = (0, Protocol::Resp2);
    session.accepts_replica = false;
    (session.replies_off, session.replies_to_skip) = (false, session.replies_to_skip.min(1));
    session.login = Login::new(call.server.access);
    (session.no_evict, session.no_touch) = (false, false);
    reply.status("RESET");
    Ok(())
}

/// QUIT
fn quit(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    call.session.is_closing = true;
    reply.ok();
    Ok(())
}

/// LOLWUT [VERSION version]. Client libraries look for the words that end Redis's reply.
fn lolwut(_: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    if args.len() > 1 && args.keyword("VERSION") {
        args.integer()?;
    }
    let own = env!("CARGO_PKG_VERSION");
    reply.verbatim(format!("Tessera {own}, as Redis ver. {REDIS_VERSION}\n"));
    Ok(())
}

/// TIME
fn time(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    reply.array(2);
    reply.bulk(IntegerText::new().format(call.micros / 1_000_000));
    reply.bulk(IntegerText::new().format(call.micros % 1_000_000));
    Ok(())
}
