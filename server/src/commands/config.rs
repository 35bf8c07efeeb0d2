//! CONFIG.

use tessera_protocol::Reply;
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, PartnerUse, Reach};

use super::{ADMIN, Action, Call, EVERY_NODE};
use crate::config::{Config, SetError};
use crate::host::{HostMemory, process};
use crate::service::{logging, oom_score};

pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("config|get", -3, Action::Local(get))
        .flags(ADMIN)
        .doc(
            "pattern [pattern ...]",
            "Lists the settings whose names match, with their values.",
        ),
    Command::new("config|set", -4, Action::Sequenced(set))
        .flags(ADMIN)
        .reach(Reach::All)
        .partners(|args, found| {
            if (args.step_by(2)).any(|name| name.eq_ignore_ascii_case(b"ts-compaction-policy")) {
                found(PartnerUse::SetPolicy);
            }
        })
        .tips(EVERY_NODE)
        .doc(
            "name value [name value ...]",
            "Changes all of the settings, or none.",
        ),
    Command::new("config|resetstat", 2, Action::Sequenced(resetstat))
        .flags(ADMIN)
        .reach(Reach::All)
        .tips(EVERY_NODE)
        .doc("", "Sets the counters of INFO back to zero."),
];

/// CONFIG GET pattern [pattern ...]
fn get(call: &mut Call, patterns: Args, reply: &mut Reply) -> CommandResult {
    let found = call.config.matching(patterns);
    reply.map(found.len());
    for (name, value) in found {
        reply.bulk(name);
        reply.bulk(value);
    }
    Ok(())
}

/// CONFIG SET name value [name value ...]
fn set(call: &mut Call, db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let changes = args.pairs().ok_or(CommandError::Syntax)?;
    let names = changes.clone().map(|(name, _)| name);
    let sets_maxmemory = (names.clone()).any(|name| name.eq_ignore_ascii_case(b"maxmemory"));
    let is_trusted =
        (call.config.access.enable_protected_configs).includes(call.session.client.is_local());
    let mut config = call
        .config
        .with_changes(changes, is_trusted)
        .map_err(set_error)?;
    if config.maxclients > call.config.maxclients {
        check_room(config.maxclients, call.server.order.shards()).map_err(|cause| {
            let name = b"maxclients";
            set_error(SetError::Refused { name, cause })
        })?;
    }
    let sets_score = (names.clone()).any(|name| name.to_ascii_lowercase().starts_with(b"oom-"));
    let adjust_score =
        |config: &Config| sets_score.then(|| oom_score::configure(config)).transpose();
    adjust_score(&config)
        .inspect_err(oom_score::warn)
        .map_err(|_| {
            set_error(SetError::Refused {
                name: b"oom-score-adj",
                cause: "Failed to set current oom_score_adj. Check server logs.".into(),
            })
        })?;
    let undo_score = |_: &SetError| _ = adjust_score(call.config);
    (config.enter_dir(call.config).inspect_err(undo_score)).map_err(set_error)?;
    // This comes after all that can fail, since it is not undone.
    crate::net::reconfigure(call.config, &mut config, names)
        .inspect_err(|_| _ = call.config.enter_dir(&config))
        .inspect_err(undo_score)
        .map_err(set_error)?;
    logging::configure(&config);
    if sets_maxmemory {
        config.fit_maxmemory(HostMemory::read(), call.server.order.shards());
    }
    call.server.reconfigure(db, config);
    reply.ok();
    Ok(())
}

fn check_room(clients: usize, shards: usize) -> Result<(), String> {
    match process::room_for_clients(shards).map_err(|error| error.to_string())? {
        room if room >= clients => Ok(()),
        room => Err(format!(
            "The operating system is not able to handle the specified number of clients, try with {room}"
        )),
    }
}

fn set_error(error: SetError) -> CommandError {
    match error {
        SetError::Unknown(name) => CommandError::echoing(
            "ERR Unknown option or number of arguments for CONFIG SET - '",
            name,
            "'",
        ),
        SetError::Refused { name, cause } => CommandError::echoing(
            "ERR CONFIG SET failed (possibly related to argument '",
            name,
            &format!("') - {cause}"),
        ),
    }
}

/// CONFIG RESETSTAT
fn resetstat(call: &mut Call, db: &mut Db, _: Args, reply: &mut Reply) -> CommandResult {
    for shard in db.shards() {
        shard.stats = Default::default();
    }
    call.server.diagnosis.counters.reset();
    call.server.diagnosis.reset();
    call.server.scripts.reset_counts();
    call.server.reclaimer.reset_freed();
    reply.ok();
    Ok(())
}
