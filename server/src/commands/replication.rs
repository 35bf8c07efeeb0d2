//! REPLICAOF, ROLE and FAILOVER, and the commands that replicas send.

use std::time::Duration;

use tessera_protocol::{Reply, parse_integer};
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, Flags as F};

use super::{Action, Call};
use crate::client::{Greeting, SnapshotFilter};
use crate::cluster::Id;
use crate::config::replication::HostPort;
use crate::replication::{self, Failover, FailoverState, LinkStatus, Phase, Replication, Request};

const FOLLOWING: &[F] = &[F::ADMIN, F::NOSCRIPT, F::STALE, F::NO_ASYNC_LOADING];
const SYNCING: &[F] = &[F::ADMIN, F::NOSCRIPT, F::NO_ASYNC_LOADING, F::NO_MULTI];
const MAX_HOST: usize = 255;

pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("replicaof", 3, Action::Sequenced(replicaof))
        .flags(FOLLOWING)
        .doc(
            "<host port | NO ONE>",
            "Makes the server a replica of another, or a primary again.",
        ),
    Command::new("slaveof", 3, Action::Sequenced(replicaof))
        .flags(FOLLOWING)
        .doc("<host port | NO ONE>", "The older name of REPLICAOF."),
    Command::new("role", 1, Action::Sequenced(role))
        .flags(&[F::NOSCRIPT, F::LOADING, F::STALE, F::FAST])
        .categories(&["admin", "dangerous"])
        .doc(
            "",
            "Tells whether the server is a primary or a replica, and how far its stream is.",
        ),
    Command::new("failover", -1, Action::Sequenced(failover))
        .flags(&[F::ADMIN, F::NOSCRIPT, F::STALE])
        .doc(
            "[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]",
            "Starts to change places with a replica, without losing a write.",
        ),
    Command::new("replconf", -1, Action::Local(replconf))
        .flags(&[F::ADMIN, F::NOSCRIPT, F::LOADING, F::STALE, F::ALLOW_BUSY])
        .doc(
            "[option value [option value ...]]",
            "Lets a replica describe itself, or acknowledge the stream.",
        ),
    Command::new("psync", -3, Action::Sequenced(psync))
        .flags(SYNCING)
        .doc(
            "replicationid offset",
            "Makes the connection a replica, from this place if possible.",
        ),
    Command::new("sync", 1, Action::Sequenced(sync))
        .flags(SYNCING)
        .doc("", "Sends a snapshot, and then every change."),
];

fn refuse<T>(text: &'static str) -> CommandResult<T> {
    Err(CommandError::Message(text))
}

/// REPLICAOF <host port | NO ONE>
fn replicaof(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (server, host, port) = (call.server, args.arg()?, args.arg()?);
    if call.config.keyspace.cluster_enabled {
        return refuse("ERR REPLICAOF not allowed in cluster mode.");
    } else if server.replication.failover_state() != FailoverState::None {
        return refuse("ERR REPLICAOF not allowed while failing over.");
    } else if host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one") {
        replication::promote(server.replication);
        return answer_in_order(call, db, reply);
    } else if call.session.is_replica {
        return refuse("ERR Command is not valid when client is a replica.");
    }
    let port = (parse_integer(port).and_then(|port| u16::try_from(port).ok()))
        .ok_or(CommandError::Message("ERR Invalid master port"))?;
    let host = host_name(host).ok_or(CommandError::Message("ERR Invalid master host"))?;
    if server.replication.primary().is_some_and(|(known, link)| {
        known.0.eq_ignore_ascii_case(&host) && known.1 == port && link.fault.is_none()
    }) {
        reply.status("OK Already connected to specified master");
        return Ok(());
    }
    let promise = call.promise(db);
    if promise.is_none() {
        reply.ok();
    }
    replication::follow(server.replication, (host, port), promise).map_err(|error| {
        call.session.has_promised = false;
        format!("ERR Cannot start to replicate: {error}").into()
    })
}

/// It goes into INFO and the configuration file as one word.
fn host_name(text: &[u8]) -> Option<String> {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && *byte != b',';
    ((1..=MAX_HOST).contains(&text.len()) && text.iter().all(is_plain))
        .then(|| String::from_utf8_lossy(text).into())
}

/// Answers OK once the journal has passed this place, so that INFO shows the new id.
fn answer_in_order(call: &mut Call, db: &Db, reply: &mut Reply) -> CommandResult {
    let ok = |reply: &mut Reply| {
        reply.ok();
        Ok(())
    };
    let Some(promise) = call.promise(db) else {
        return ok(reply);
    };
    call.server.order.note(move || promise.keep(ok));
    Ok(())
}

/// ROLE
fn role(call: &mut Call, db: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    let replication = call.server.replication;
    let primary = replication.primary();
    // The offset must cover the writes before it.
    if primary.is_none()
        && replication.read(|state| state.history.is_active)
        && let Some(promise) = call.promise(db)
    {
        call.server
            .order
            .note(move || promise.keep(|reply| write_role(replication, None, reply)));
        return Ok(());
    }
    write_role(replication, primary, reply)
}

fn write_role(
    replication: &Replication,
    primary: Option<(HostPort, LinkStatus)>,
    reply: &mut Reply,
) -> CommandResult {
    replication.read(|state| {
        let offset = state.history.offset() as i64;
        if let Some(((host, port), link)) = primary {
            reply.array(5);
            reply.bulk("slave");
            reply.bulk(host);
            reply.integer(port.into());
            reply.bulk(match link.phase {
                Phase::Down => "connect",
                Phase::Handshake => "handshake",
                Phase::Sync => "sync",
                Phase::Connected => "connected",
            });
            return reply.integer(if link.phase == Phase::Connected {
                offset
            } else {
                -1
            });
        }
        let online = state.replicas.iter().filter(|replica| replica.is_online());
        reply.array(3);
        reply.bulk("master");
        reply.integer(offset);
        reply.array(online.clone().count());
        for replica in online {
            let (ip, port) = replica.address();
            reply.array(3);
            reply.bulk(ip);
            reply.bulk(port.to_string());
            reply.bulk(replica.acknowledged.unwrap_or(0).to_string());
        }
    });
    Ok(())
}

/// FAILOVER [TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]
fn failover(call: &mut Call, _: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    if call.config.keyspace.cluster_enabled {
        return refuse(
            "ERR FAILOVER not allowed in cluster mode. Use CLUSTER FAILOVER command instead.",
        );
    } else if args.len() == 1 && args.keyword("ABORT") {
        return match replication::abort_failover(call.server.replication) {
            true => {
                reply.ok();
                Ok(())
            }
            false => refuse("ERR No failover in progress."),
        };
    }
    let mut options = Failover::default();
    while !args.is_empty() {
        if args.len() > 1 && options.timeout.is_none() && args.keyword("TIMEOUT") {
            options.timeout = match args.integer()? {
                ..=0 => return refuse("ERR FAILOVER timeout must be greater than 0"),
                millis => Some(Duration::from_millis(millis as u64)),
            };
        } else if args.len() > 2 && options.target.is_none() && args.keyword("TO") {
            options.target = Some((String::from_utf8_lossy(args.arg()?).into(), args.integer()?));
        } else if !options.is_forced && args.keyword("FORCE") {
            options.is_forced = true;
        } else {
            return Err(CommandError::Syntax);
        }
    }
    replication::fail_over(call.server.replication, options)?;
    reply.ok();
    Ok(())
}

/// REPLCONF [option value [option value ...]]
fn replconf(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    args.pairs().map(drop).ok_or(CommandError::Syntax)?;
    while !args.is_empty() {
        // These two have no reply, which would end up in the stream.
        if args.keyword("GETACK") {
            return Ok(());
        } else if args.keyword("ACK") {
            let read = |text: Option<&[u8]>| u64::try_from(parse_integer(text?)?).ok();
            let offset = read(args.next()).filter(|_| call.session.is_replica);
            let stored = args.keyword("FACK").then(|| read(args.next())).flatten();
            if let Some(offset) = offset {
                let (server, client) = (call.server, call.session.client.id);
                server.replication.acknowledged(client, offset, stored);
            }
            return Ok(());
        } else if call.config.keyspace.cluster_enabled && args.keyword("PRIMARY-NODE") {
            if call.server.cluster.view()?.myself.id.as_ref() != args.arg()? {
                return refuse("ERR Another node has this address now");
            }
            call.session.greeting.get_or_insert_default().is_tessera = true;
            continue;
        }
        read_option(call.session.greeting.get_or_insert_default(), &mut args)?;
    }
    reply.ok();
    Ok(())
}

fn read_option(greeting: &mut Greeting, args: &mut Args) -> CommandResult {
    let switch = |args: &mut Args| match args.integer()? {
        value @ 0..=1 => Ok(value == 1),
        _ => refuse("ERR value is out of range, value must between 0 and 1"),
    };
    match &*args.arg()?.to_ascii_lowercase() {
        b"listening-port" => greeting.port = args.integer()?,
        b"ip-address" => {
            let text = args.arg()?;
            greeting.ip = Some(host_name(text).ok_or_else(|| match text.len() {
                ..=MAX_HOST => "ERR REPLCONF ip-address is not an address or a host name".into(),
                len => format!(
                    "ERR REPLCONF ip-address provided by replica instance is too long: {len} bytes"
                ),
            })?);
        }
        b"replica-node" => {
            greeting.node = Some(
                Id::parse(args.arg()?)
                    .ok_or(CommandError::Syntax)?
                    .as_ref()
                    .into(),
            );
        }
        b"capa" => {
            let capability = args.arg()?;
            greeting.takes_end_mark |= capability.eq_ignore_ascii_case(b"eof");
            greeting.takes_new_id |= capability.eq_ignore_ascii_case(b"psync2");
            greeting.is_tessera |= capability.eq_ignore_ascii_case(b"tessera");
        }
        b"version" => greeting.has_version = args.next().is_some(),
        b"rdb-only" => greeting.wants_only_snapshot = switch(args)?,
        b"rdb-filter-only" => {
            greeting.filter = match args.arg()?.trim_ascii() {
                b"" => SnapshotFilter::Nothing,
                word if word.eq_ignore_ascii_case(b"functions") => SnapshotFilter::Functions,
                word => {
                    let before = "ERR Unsupported rdb-filter-only option: ";
                    return Err(CommandError::echoing(before, word, ""));
                }
            }
        }
        // A replica that would rather do without them still reads a snapshot that has them.
        b"rdb-no-compress" | b"rdb-no-checksum" => _ = switch(args)?,
        option => {
            let before = "ERR Unrecognized REPLCONF option: ";
            return Err(CommandError::echoing(before, option, ""));
        }
    }
    Ok(())
}

/// PSYNC replicationid offset [FAILOVER]
fn psync(call: &mut Call, _: &mut Db, mut args: Args, _: &mut Reply) -> CommandResult {
    let (server, id, next) = (call.server, args.arg()?, args.integer()?);
    if args.keyword("FAILOVER") && !call.session.is_replica {
        if server.replication.primary().is_none() {
            return refuse("ERR PSYNC FAILOVER can't be sent to a master.");
        } else if call.config.keyspace.cluster_enabled {
            return refuse("ERR PSYNC FAILOVER not allowed in cluster mode.");
        } else if !(server.replication).read(|state| state.history.id.as_bytes() == id) {
            return refuse("ERR PSYNC FAILOVER replid must match my replid.");
        }
        replication::promote(server.replication);
    }
    attach(call, Request::From(id.into(), next))
}

/// SYNC
fn sync(call: &mut Call, _: &mut Db, _: Args, _: &mut Reply) -> CommandResult {
    attach(call, Request::Legacy)
}

fn attach(call: &mut Call, request: Request) -> CommandResult {
    let (server, session) = (call.server, &mut *call.session);
    let greeting = session.greeting.as_deref().cloned().unwrap_or_default();
    if session.is_replica {
        return Ok(());
    } else if server.replication.failover_state() != FailoverState::None {
        return refuse("NOMASTERLINK Can't SYNC while failing over");
    } else if (server.replication.primary()).is_some_and(|(_, link)| link.phase != Phase::Connected)
    {
        return refuse("NOMASTERLINK Can't SYNC while not connected with my master");
    } else if call.config.keyspace.cluster_enabled && !server.cluster.may_feed() {
        return refuse("NOMASTERLINK Can't SYNC before this node knows its part in the cluster");
    } else if greeting.filter != SnapshotFilter::Everything && !greeting.wants_only_snapshot {
        return refuse("ERR Filtered replica requires rdb-only");
    }
    session.is_replica = true;
    replication::attach(
        server.replication,
        session.client.clone(),
        greeting,
        request,
    );
    Ok(())
}
