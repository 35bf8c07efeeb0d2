//! A migrating slot is in doubt when its target may have keys that this node has too: after a MIGRATE
//! whose outcome is unknown, and when the node begins to serve. A write here could then be undone by
//! the target's copy, so there is none until this node has dropped those keys.
//!
//! The target's copy is never the older one, since clients write there only after the key has left.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tessera_protocol::encode_request;
use tessera_shard::{CommandError, CommandResult, OwnedArgs, Route};

use super::heirs::await_heirs;
use super::{STEP, TICK, amend, may_write, remove};
use crate::cluster::contact::log_in;
use crate::cluster::{Cluster, Node};
use crate::net::peer::Peer;

/// For the target's answer, and for this node's heirs.
const PATIENCE: Duration = Duration::from_secs(5);

/// Puts a slot in doubt, if it is migrating.
pub(crate) fn doubt(cluster: &'static Cluster, slot: u16) {
    amend(cluster, |ledger, _| {
        if matches!(ledger.routes.of(slot), Route::Migrating { .. }) {
            ledger.doubts.insert(slot);
        }
    });
}

/// Waits a little for a slot's doubt to end.
pub(crate) fn await_certainty(
    cluster: &'static Cluster,
    slot: u16,
    timeout: Duration,
) -> CommandResult {
    let mut ledger = cluster.moves.ledger.lock();
    let (changed, timeout) = (&cluster.moves.changed, timeout.min(PATIENCE));
    changed.wait_while_for(&mut ledger, |it| it.doubts.contains(&slot), timeout);
    if !ledger.doubts.contains(&slot) {
        return Ok(());
    }
    let cause = ledger.trouble.as_deref().unwrap_or("it has yet to answer");
    Err(
        format!("TRYAGAIN The target of slot {slot} must first tell which keys it has: {cause}")
            .into(),
    )
}

pub(super) fn run(cluster: &'static Cluster) {
    let moves = &cluster.moves;
    loop {
        let mut ledger = moves.ledger.lock();
        (moves.changed).wait_while(&mut ledger, |ledger| ledger.doubts.is_empty());
        let (role_changes, doubts) = (ledger.role_changes, ledger.doubts.clone());
        drop(ledger);
        let view = cluster.view().expect("cluster mode is on");
        let mut by_target = BTreeMap::<_, Vec<u16>>::new();
        for slot in doubts.into_iter().filter(|_| may_write(cluster)) {
            if let Some(target) = view.myself.migrating.get(&slot) {
                by_target.entry(*target).or_default().push(slot);
            }
        }
        let mut is_stuck = by_target.is_empty();
        for (target, slots) in by_target {
            let outcome = (view.members.get(&target))
                .ok_or_else(|| "it is no member".into())
                .and_then(|target| reconcile(cluster, target, &slots, role_changes));
            let (trouble, ledger) = (outcome.err(), &mut *moves.ledger.lock());
            if let Some(cause) = trouble.as_ref().filter(|_| trouble != ledger.trouble) {
                tracing::warn!(
                    "Slot {} takes no writes until node {target} has told which keys it has: {cause}",
                    slots[0]
                );
            }
            is_stuck |= trouble.is_some();
            ledger.trouble = trouble;
        }
        if is_stuck {
            std::thread::sleep(TICK);
        }
    }
}

fn reconcile(
    cluster: &'static Cluster,
    target: &Node,
    mut slots: &[u16],
    role_changes: u64,
) -> Result<(), String> {
    let mut peer = Peer::new(target.address.ip.clone(), target.address.port);
    while !slots.is_empty() {
        let (questions, count) = list(cluster, slots);
        let taken = ask(cluster, &mut peer, target, &questions)?;
        let removed: usize = taken.iter().map(|keys| keys.args().len()).sum();
        if cluster.moves.ledger.lock().role_changes != role_changes || !remove(cluster, taken) {
            return Err("this node takes no writes".into());
        }
        let deadline = Instant::now() + PATIENCE;
        await_heirs(cluster, || Instant::now() >= deadline).map_err(in_words)?;
        let settled = slots.split_off(..count).expect("it has listed that many");
        amend(cluster, |ledger, _| {
            for slot in settled
                .iter()
                .filter(|_| ledger.role_changes == role_changes)
            {
                ledger.doubts.remove(slot);
            }
        });
        if removed > 0 {
            tracing::warn!("Deleted {removed} keys that node {} has taken", target.id);
        }
    }
    Ok(())
}

fn in_words(error: CommandError) -> String {
    String::from_utf8_lossy(&error.text("")).into()
}

/// The keys of the first few slots in lists of at most `STEP`, and the number of those slots. A slot
/// without keys has an empty list, since keys of it may still be on their way.
fn list(cluster: &'static Cluster, slots: &[u16]) -> (Vec<(u16, OwnedArgs)>, usize) {
    cluster.order.with_all_shards(|db| {
        let (mut lists, mut size, mut count) = (Vec::new(), 0, 0);
        while let Some(&slot) = slots.get(count).filter(|_| size < STEP) {
            let keys = db.keys_in_slot(slot, usize::MAX);
            lists.extend(keys.chunks(STEP).map(|keys| (slot, keys.iter().collect())));
            lists.extend(keys.is_empty().then(|| (slot, OwnedArgs::default())));
            (size, count) = (size + keys.len().max(1), count + 1);
        }
        (lists, count)
    })
}

/// Gives those of each list's keys that the target and its heirs have.
fn ask(
    cluster: &'static Cluster,
    peer: &mut Peer,
    target: &Node,
    lists: &[(u16, OwnedArgs)],
) -> Result<Vec<OwnedArgs>, String> {
    let (config, mut taken) = (cluster.config.get(), Vec::new());
    for (slot, keys) in lists {
        let (mut requests, slot) = (Vec::new(), slot.to_string());
        let count = 1 + usize::from(log_in(&config, &mut requests));
        let name = ["CLUSTER", "TRANSFER", "RECALL"].map(str::as_bytes);
        let words = (name.into_iter())
            .chain([target.id.as_ref(), slot.as_bytes()])
            .chain(keys.args());
        encode_request(&mut requests, &words.collect::<Vec<_>>());
        let mut answer = Ok(Vec::new());
        let on_reply = |reply: Result<&[u8], &[u8]>| {
            answer =
                (reply.map(Vec::from)).map_err(|text| String::from_utf8_lossy(text).into_owned());
        };
        (peer.connect(&config, PATIENCE))
            .and_then(|()| peer.go_on(&requests, count, on_reply))
            .map_err(|failure| match failure.is_timeout() {
                true => "it does not answer".into(),
                false => failure.cause.to_string(),
            })?;
        let marks = match answer {
            Ok(marks) if marks.len() == keys.args().len() => marks,
            Ok(_) => return Err("its answer makes no sense".into()),
            // A server without the command can promise nothing, so each end keeps what it has.
            Err(text) if text.starts_with("ERR unknown subcommand") => break,
            Err(text) => return Err(text),
        };
        let marked = keys.args().zip(marks).filter(|(_, mark)| *mark == b'1');
        taken.push(marked.map(|(key, _)| key).collect());
    }
    Ok(taken)
}
