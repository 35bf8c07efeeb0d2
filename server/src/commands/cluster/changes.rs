//! The subcommands that change the topology. They are read here, and answered by the control plane.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tessera_protocol::{Reply, parse_integer};
use tessera_shard::{Args, Command, CommandError, CommandResult, Db, Reach, Route};

use super::checked_slot;
use crate::cluster::{Change, FailoverMode, SlotSet, moves};
use crate::command::Entry;
use crate::commands::{Action, Call};

/// Stands in for the EXEC of a transaction of changes alone, as `redis-cli --cluster fix` sends.
pub(crate) const EXEC_OF_CHANGES: Command<Action> =
    Command::new("exec", 1, Action::Sequenced(exec)).reach(Reach::All);

pub(super) fn change(call: &mut Call, db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    call.config.keyspace.require_cluster()?;
    let change = parse(call, call.entry, db, args)?;
    if let Some(hindrance) = abandons_keys(db, &change, &BTreeSet::new()) {
        // `redis-cli --cluster fix` sends this just before it takes the slot, and stops at an error.
        reply.status(format!("STILL importing. {hindrance}"));
        return Ok(());
    }
    let change = moves::hasten(call.server.cluster, db, call.session.client.id, change);
    submit(call, db, vec![Ok(change)], false)
}

fn exec(call: &mut Call, db: &mut Db, _: Args, _: &mut Reply) -> CommandResult {
    let transaction = call.session.transaction.take().expect("dispatch saw it");
    let (mut changes, mut arriving) = (Vec::new(), BTreeSet::new());
    for (entry, args) in transaction.requests() {
        let named = |error: CommandError| error.text(entry.command.name).into();
        let change = (parse(call, entry, db, args))
            .map_err(|error| CommandError::Composed(named(error)))
            .and_then(|change| match abandons_keys(db, &change, &arriving) {
                Some(hindrance) => Err(format!("ERR {hindrance}").into()),
                None => Ok(change),
            });
        arriving.extend(change.iter().flat_map(|change| brought_by(call, change)));
        changes.push(change);
    }
    submit(call, db, changes, true)
}

fn submit(
    call: &mut Call,
    db: &mut Db,
    changes: Vec<CommandResult<Change>>,
    is_transaction: bool,
) -> CommandResult {
    let promise = call.promise(db).ok_or(CommandError::Message(
        "ERR A change of the topology waits for etcd, so it cannot run in a script, or in a transaction with other commands",
    ))?;
    let mut slots = BTreeSet::new();
    for change in changes.iter().flatten() {
        moves::claim(call.server.cluster, db, call.session.client.id, change);
        slots.extend(brought_by(call, change));
    }
    let server = call.server;
    moves::when_clean(call.server.cluster, slots, move |outcome| match outcome {
        Ok(()) => (server.cluster).submit(changes, is_transaction, promise),
        Err(error) => promise.keep(|_| Err(error)),
    });
    Ok(())
}

/// The slots that this node begins to import or to own by a change.
fn brought_by(call: &Call, change: &Change) -> Vec<u16> {
    let is_me = |name: &[u8]| {
        (call.server.cluster.view()).is_ok_and(|view| view.myself.id.as_ref() == name)
    };
    match change {
        Change::AddSlots(slots) => slots.iter().collect(),
        Change::Import(slot, _) | Change::Open(slot, _) => vec![*slot],
        Change::Assign { slot, owner, .. } if is_me(owner) => vec![*slot],
        _ => Vec::new(),
    }
}

/// Says what to do instead, if the change would make strays of keys that only this node has.
fn abandons_keys(db: &mut Db, change: &Change, arriving: &BTreeSet<u16>) -> Option<String> {
    let Change::Stabilize(slot) = *change else {
        return None;
    };
    let is_import = matches!(db.routes().of(slot), Route::Importing { .. });
    (is_import && !arriving.contains(&slot) && db.count_in_slot(slot) > 0).then(|| {
        format!(
            "This node has the only copies of keys in slot {slot}. Finish the move with redis-cli --cluster fix, or first MIGRATE them to the slot's owner"
        )
    })
}

fn parse(call: &Call, entry: &Entry, db: &mut Db, mut args: Args) -> CommandResult<Change> {
    let name = entry.short_name();
    let malformed = || {
        let text = "ERR unknown subcommand or wrong number of arguments for";
        Err(format!("{text} '{name}'. Try CLUSTER HELP.").into())
    };
    // A replica that was forgotten is a primary, but its keys are still only a copy.
    let has_keys = db.lasting_key_count() > 0 && !call.server.cluster.holds_copy();
    match name {
        "addslots" => slots(args, 1).map(Change::AddSlots),
        "addslotsrange" => slots(args, 2).map(Change::AddSlots),
        "delslots" => slots(args, 1).map(Change::DeleteSlots),
        "delslotsrange" => slots(args, 2).map(Change::DeleteSlots),
        "flushslots" => match db.lasting_key_count() {
            0 => Ok(Change::FlushSlots),
            _ => Err(CommandError::Message(
                "ERR DB must be empty to perform CLUSTER FLUSHSLOTS.",
            )),
        },
        "setslot" => set_slot(call, db, args),
        "meet" if args.len() > 3 => malformed(),
        "meet" => meet(args),
        "forget" => Ok(Change::Forget(args.arg()?.into())),
        "replicate" => Ok(Change::Replicate {
            primary: args.arg()?.into(),
            has_keys,
        }),
        "reset" | "failover" if args.len() > 1 => malformed(),
        "failover" => {
            let mode = args.choice(&[
                ("FORCE", FailoverMode::Force),
                ("TAKEOVER", FailoverMode::Takeover),
            ]);
            args.finish()?;
            Ok(Change::Failover(mode.unwrap_or(FailoverMode::Plain)))
        }
        "reset" => {
            let is_hard = args.choice(&[("HARD", true), ("SOFT", false)]) == Some(true);
            args.finish()?;
            Ok(Change::Reset { is_hard, has_keys })
        }
        "set-config-epoch" => {
            let epoch = args.integer()?;
            (u64::try_from(epoch).map(Change::SetEpoch))
                .map_err(|_| format!("ERR Invalid config epoch specified: {epoch}").into())
        }
        "bumpepoch" => Ok(Change::BumpEpoch),
        "saveconfig" => Ok(Change::SaveConfig),
        _ => malformed(),
    }
}

pub(super) fn slot(text: &[u8]) -> CommandResult<u16> {
    (parse_integer(text).and_then(checked_slot))
        .ok_or(CommandError::Message("ERR Invalid or out of range slot"))
}

/// Reads ranges that are `width` arguments each.
pub(super) fn slots(args: Args, width: usize) -> CommandResult<SlotSet> {
    if !args.len().is_multiple_of(width) {
        return Err(CommandError::WrongArity);
    }
    let numbers = args.map(slot).collect::<CommandResult<Vec<u16>>>()?;
    let mut slots = SlotSet::default();
    for range in numbers.chunks(width) {
        let (first, last) = (range[0], range[width - 1]);
        if first > last {
            let text =
                format!("ERR start slot number {first} is greater than end slot number {last}");
            return Err(text.into());
        } else if let Err(slot) = slots.add_range(first..=last) {
            return Err(format!("ERR Slot {slot} specified multiple times").into());
        }
    }
    Ok(slots)
}

/// CLUSTER SETSLOT slot <IMPORTING node-id | MIGRATING node-id | NODE node-id | STABLE>
fn set_slot(call: &Call, db: &mut Db, mut args: Args) -> CommandResult<Change> {
    let slot = slot(args.arg()?)?;
    if call.server.cluster.resharding.is_moving(slot) {
        return Err(format!(
            "ERR Slot {slot} is currently in an active atomic slot migration. CLUSTER SETSLOT cannot be used at this time. To perform a legacy slot migration instead, first cancel the ongoing task with CLUSTER MIGRATION CANCEL"
        )
        .into());
    }
    let action = args.arg()?.to_ascii_lowercase();
    match (&action[..], args.next().map(Box::from), args.is_empty()) {
        (b"importing", Some(source), true) => Ok(Change::Import(slot, source)),
        (b"migrating", Some(target), true) => Ok(Change::Migrate(slot, target)),
        (b"node", Some(owner), true) => Ok(Change::Assign {
            slot,
            owner,
            has_keys: db.count_in_slot(slot) > 0,
        }),
        (b"stable", None, _) => Ok(Change::Stabilize(slot)),
        _ => Err(CommandError::Message(
            "ERR Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP",
        )),
    }
}

/// CLUSTER MEET ip port [cluster-bus-port]
fn meet(mut args: Args) -> CommandResult<Change> {
    let (host, port) = (args.arg()?, args.arg()?);
    let number =
        |text, before| parse_integer(text).ok_or_else(|| CommandError::echoing(before, text, ""));
    let port = number(port, "ERR Invalid base port specified: ")?;
    if let Some(bus_port) = args.next() {
        number(bus_port, "ERR Invalid bus port specified: ")?;
    }
    let ip = str::from_utf8(host)
        .ok()
        .and_then(|text| text.parse::<IpAddr>().ok());
    match ip.zip(u16::try_from(port).ok()) {
        Some((ip, port)) => Ok(Change::Meet(ip.to_string(), port)),
        None => Err(CommandError::echoing(
            "ERR Invalid node address specified: ",
            host,
            &format!(":{port}"),
        )),
    }
}
