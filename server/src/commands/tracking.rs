//! The CLIENT subcommands for client-side caching.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::atomic::Ordering::SeqCst;

use tessera_protocol::Reply;
use tessera_shard::{
    Args, ClientId, Command, CommandError, CommandResult, Db, Flags as F, Reach, Rules, Tracker,
};

use super::{Action, Call};
use crate::client::{Tracking, TrackingMode};

const FLAGS: &[F] = &[F::NOSCRIPT, F::LOADING, F::STALE];

pub(super) static COMMANDS: &[Command<Action>] = &[
    Command::new("client|tracking", -3, Action::Sequenced(tracking)).rule(Rules::LISTENS).flags(FLAGS).reach(Reach::All).doc(
        "<ON | OFF> [REDIRECT client-id] [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]",
        "Has the server tell the client when keys that it caches change.",
    ),
    Command::new("client|caching", 3, Action::Local(caching))
        .flags(FLAGS)
        .doc("<YES | NO>", "Says whether the keys of the next command are cached."),
    Command::new("client|getredir", 2, Action::Local(getredir))
        .flags(FLAGS)
        .doc("", "Tells which client gets this one's invalidations."),
    Command::new("client|trackinginfo", 2, Action::Local(trackinginfo))
        .flags(FLAGS)
        .doc("", "Describes the connection's tracking."),
];

#[derive(Default)]
struct Options<'a> {
    redirect: Option<ClientId>,
    prefixes: Vec<&'a [u8]>,
    bcast: bool,
    optin: bool,
    optout: bool,
    noloop: bool,
}

impl<'a> Options<'a> {
    fn parse(call: &Call, mut args: Args<'a>) -> CommandResult<Self> {
        let mut options = Self::default();
        while !args.is_empty() {
            if args.len() > 1 && args.keyword("REDIRECT") {
                if options.redirect.is_some() {
                    return Err(CommandError::Message(
                        "ERR A client can only redirect to a single other client",
                    ));
                }
                let target = call.server.clients.get(args.integer()? as ClientId);
                let missing =
                    CommandError::Message("ERR The client ID you want redirect to does not exist");
                options.redirect = Some(target.ok_or(missing)?.id);
            } else if args.keyword("PREFIX") {
                options.prefixes.push(args.arg()?);
            } else {
                let flags = [
                    &mut options.bcast,
                    &mut options.optin,
                    &mut options.optout,
                    &mut options.noloop,
                ];
                let at = args.choice(&[("BCAST", 0), ("OPTIN", 1), ("OPTOUT", 2), ("NOLOOP", 3)]);
                *flags[at.ok_or(CommandError::Syntax)?] = true;
            }
        }
        Ok(options)
    }

    /// The mode that the options ask for, if the connection may change to it.
    fn mode(&self, current: Option<TrackingMode>) -> CommandResult<TrackingMode> {
        let was = |mode| current == Some(mode);
        let refusal = if !self.bcast && !self.prefixes.is_empty() {
            "ERR PREFIX option requires BCAST mode to be enabled"
        } else if current.is_some() && was(TrackingMode::Broadcast) != self.bcast {
            "ERR You can't switch BCAST mode on/off before disabling tracking for this client, and \
             then re-enabling it with a different mode."
        } else if self.bcast && (self.optin || self.optout) {
            "ERR OPTIN and OPTOUT are not compatible with BCAST"
        } else if self.optin && self.optout {
            "ERR You can't specify both OPTIN mode and OPTOUT mode"
        } else if (self.optin && was(TrackingMode::OptOut))
            || (self.optout && was(TrackingMode::OptIn))
        {
            "ERR You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and \
             then re-enabling it with a different mode."
        } else {
            return Ok(match (self.bcast, self.optin, self.optout) {
                (true, ..) => TrackingMode::Broadcast,
                (_, true, _) => TrackingMode::OptIn,
                (.., true) => TrackingMode::OptOut,
                _ => TrackingMode::Reads,
            });
        };
        Err(CommandError::Message(refusal))
    }
}

/// A member that is a prefix of `prefix` or starts with it. No member overlaps another, so only the
/// neighbours in order can.
fn overlap<'a>(prefixes: &'a BTreeSet<Box<[u8]>>, prefix: &[u8]) -> Option<&'a [u8]> {
    let before = prefixes
        .range::<[u8], _>((Bound::Unbounded, Bound::Included(prefix)))
        .next_back();
    let after = prefixes
        .range::<[u8], _>((Bound::Excluded(prefix), Bound::Unbounded))
        .next();
    let found = before
        .filter(|other| prefix.starts_with(other))
        .or(after.filter(|other| other.starts_with(prefix)));
    found.map(|other| &**other)
}

/// Checks that the new prefixes overlap neither each other nor the old, and returns them.
fn new_prefixes(given: &[&[u8]], old: Option<&Tracking>) -> CommandResult<BTreeSet<Box<[u8]>>> {
    let refuse = |first: &[u8], relation: &[u8], second: &[u8]| {
        let advice = b"'. Prefixes for a single client must not overlap.";
        let text = [
            b"ERR Prefix '",
            first,
            b"' overlaps with ",
            relation,
            b" prefix '",
            second,
            advice,
        ];
        Err(CommandError::Composed(text.concat().into()))
    };
    let mut new = BTreeSet::new();
    for prefix in given {
        if let Some(other) = old.and_then(|old| overlap(&old.prefixes, prefix)) {
            return refuse(prefix, b"an existing", other);
        }
        if let Some(other) = overlap(&new, prefix) {
            return refuse(other, b"another provided", prefix);
        }
        new.insert(Box::from(*prefix));
    }
    Ok(new)
}

/// CLIENT TRACKING <ON | OFF> [REDIRECT client-id] [PREFIX prefix ...] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]
fn tracking(call: &mut Call, db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut switch = args.split_off(1).ok_or(CommandError::Syntax)?;
    let options = Options::parse(call, args)?;
    let current = &mut call.session.tracking;
    if switch
        .choice(&[("ON", true), ("OFF", false)])
        .ok_or(CommandError::Syntax)?
    {
        let mode = options.mode(current.as_ref().map(|tracking| tracking.mode))?;
        let mut prefixes = new_prefixes(&options.prefixes, current.as_deref())?;
        if options.bcast && prefixes.is_empty() {
            prefixes.insert(Box::default());
        }
        let tracker = Tracker {
            redirect: options.redirect,
            is_broadcast: options.bcast,
            noloop: options.noloop,
        };
        db.start_tracking(tracker, &prefixes);
        if let Some(target) = options.redirect.and_then(|id| call.server.clients.get(id)) {
            target.is_redirect_target.store(true, SeqCst);
        }
        let tracking = current.get_or_insert_default();
        tracking.prefixes.extend(prefixes);
        (tracking.mode, tracking.redirect, tracking.noloop) =
            (mode, options.redirect, options.noloop);
    } else if let Some(tracking) = current.take() {
        db.stop_tracking(tracking.prefixes.iter().map(|prefix| &**prefix));
    }
    reply.ok();
    Ok(())
}

/// CLIENT CACHING <YES | NO>
fn caching(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    let tracking = call.session.tracking.as_mut().ok_or(CommandError::Message(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
    ))?;
    let choices = [
        (
            "YES",
            (
                TrackingMode::OptIn,
                "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.",
            ),
        ),
        (
            "NO",
            (
                TrackingMode::OptOut,
                "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.",
            ),
        ),
    ];
    let (mode, refusal) = args.choice(&choices).ok_or(CommandError::Syntax)?;
    if tracking.mode != mode {
        return Err(CommandError::Message(refusal));
    }
    tracking.has_opted = true;
    reply.ok();
    Ok(())
}

/// CLIENT GETREDIR
fn getredir(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    reply.integer(call.session.redirect_id());
    Ok(())
}

/// CLIENT TRACKINGINFO
fn trackinginfo(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    let tracking = call.session.tracking.as_deref();
    let flags = tracking.map_or(vec!["off"], |tracking| {
        let is = |mode| tracking.mode == mode;
        let flags = [
            ("on", true),
            ("bcast", is(TrackingMode::Broadcast)),
            ("optin", is(TrackingMode::OptIn)),
            ("caching-yes", is(TrackingMode::OptIn) && tracking.has_opted),
            ("optout", is(TrackingMode::OptOut)),
            ("caching-no", is(TrackingMode::OptOut) && tracking.has_opted),
            ("noloop", tracking.noloop),
            ("broken_redirect", call.session.is_redirect_broken()),
        ];
        flags
            .into_iter()
            .filter_map(|(name, is_set)| is_set.then_some(name))
            .collect()
    });
    reply.map(3);
    reply.bulk("flags");
    reply.set(flags.len());
    flags.into_iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("redirect");
    reply.integer(call.session.redirect_id());
    reply.bulk("prefixes");
    reply.array(tracking.map_or(0, |tracking| tracking.prefixes.len()));
    tracking
        .iter()
        .flat_map(|tracking| &tracking.prefixes)
        .for_each(|prefix| reply.bulk(prefix));
    Ok(())
}
