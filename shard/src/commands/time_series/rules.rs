//! Compaction rules: all that goes from a series to its partners.
//!
//! A command comes here only in the cases that its `PartnerUse` declares, so their shards are held.

use std::collections::BTreeSet;

use smallvec::SmallVec;
use tessera_protocol::{Reply, slot};

use super::create::store;
use super::range::parse_aggregation;
use super::{after, ensure, open, parse_time, probe};
use crate::rdb::payload;
use crate::types::time_series::aggregator::Buckets;
use crate::types::time_series::rule::{Rule, Update};
use crate::types::time_series::samples::Samples;
use crate::types::time_series::{Sample, Series};
use crate::{Args, CommandError, CommandResult, Db, OwnedArgs};

/// In a cluster, a key of another slot may be on another node.
fn may_pair(db: &Db, key: &[u8], other: &[u8]) -> bool {
    key != other && (!db.settings().cluster_enabled || slot(key) == slot(other))
}

fn peek_partner<'d>(db: &'d Db, key: &[u8], partner: &[u8]) -> Option<&'d Series> {
    Series::of(may_pair(db, key, partner).then(|| db.peek(partner))??)
}

/// The rule that fills a series, if it has a source.
pub(super) fn rule_into<'d>(db: &'d Db, key: &[u8], series: &Series) -> Option<&'d Rule> {
    peek_partner(db, key, series.source.as_deref()?)?.rule_into(key)
}

/// Whether one of a series' rules still has its destination.
pub(super) fn is_live(db: &Db, key: &[u8], rule: &Rule) -> bool {
    peek_partner(db, key, &rule.destination).is_some_and(|it| it.source.as_deref() == Some(key))
}

/// What LATEST adds to a series.
pub(super) fn latest(db: &Db, key: &[u8], series: &Series) -> Option<Sample> {
    let source = peek_partner(db, key, series.source.as_deref()?)?;
    let last = source.samples.last()?;
    (source.rule_into(key)?.latest()).filter(|open| open.time <= last.time)
}

type Name = SmallVec<[u8; 48]>;

/// Which of a series' partners are still that, for a write, and what the write has for them.
pub(super) struct Partners {
    pub(super) source: Option<Name>,
    /// Of each rule, unless it is stale.
    destinations: SmallVec<[Option<Name>; 2]>,
    updates: SmallVec<[(usize, Update); 2]>,
}

impl Partners {
    /// They know the series as `name`.
    pub(super) fn find(db: &mut Db, key: &[u8], name: &[u8]) -> CommandResult<Self> {
        let mut partners = Self::named_by(probe(db, key)?);
        partners.check(db, name);
        Ok(partners)
    }

    /// Those that are stale too, until `check`.
    pub(super) fn named_by(series: &Series) -> Self {
        let destination = |rule: &Rule| Some(Name::from_slice(&rule.destination));
        Self {
            source: series.source.as_deref().map(Name::from_slice),
            destinations: series.rules.iter().map(destination).collect(),
            updates: SmallVec::new(),
        }
    }

    /// One that has expired is removed, so that a replica finds what is found here.
    pub(super) fn check(&mut self, db: &mut Db, name: &[u8]) {
        let mut is_stale = |partner: &[u8], knows: &dyn Fn(&Series) -> bool| {
            !(may_pair(db, name, partner) && probe(db, partner).is_ok_and(knows))
        };
        (self.source).take_if(|source| is_stale(source, &|it| it.rule_into(name).is_some()));
        for destination in &mut self.destinations {
            destination.take_if(|own| is_stale(own, &|it| it.source.as_deref() == Some(name)));
        }
    }

    pub(super) fn live_rules<'s>(&self, series: &'s Series) -> impl Iterator<Item = &'s Rule> {
        let rules = series.rules.iter().zip(&self.destinations);
        rules.filter_map(|(rule, destination)| destination.as_ref().map(|_| rule))
    }

    fn has_rules(&self) -> bool {
        self.destinations.iter().any(Option::is_some)
    }

    pub(super) fn updates(&mut self) -> impl FnMut(usize, Update) {
        |rule, update| self.updates.push((rule, update))
    }

    /// Only a write that has an effect may do this, so that a replica does the same.
    pub(super) fn drop_stale(&self, series: &mut Series) {
        series.source.take_if(|_| self.source.is_none());
        let mut destinations = self.destinations.iter();
        (series.rules).retain(|_| destinations.next().is_some_and(Option::is_some));
        series.rules.shrink_to_fit();
    }

    /// Brings the updates to the destinations, once the series' own change is committed.
    pub(super) fn finish(&self, db: &mut Db, key: &[u8]) {
        for (rule, update) in &self.updates {
            if let Some(destination) = &self.destinations[*rule]
                && let Ok(mut guard) = open(db, destination)
                && guard.series().apply(update)
            {
                match update {
                    Update::Close(_) => guard.commit("ts.add:dest"),
                    _ => guard.commit_all(&[]),
                }
            }
        }
        db.reindex(key);
    }
}

/// Changes the partners of a series that has just been found. Without events, no client is told.
fn change(
    db: &mut Db,
    key: &[u8],
    events: Option<&'static [&'static str]>,
    change: impl FnOnce(&mut Series),
) {
    let mut guard = open(db, key).expect("it was just found");
    change(guard.series());
    match events {
        Some(events) => guard.commit_all(events),
        None => guard.commit_note(),
    }
    db.reindex(key);
}

/// TS.CREATERULE source destination AGGREGATION aggregator duration [alignment]
pub(super) fn createrule(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (source, destination) = (args.key()?, args.key()?);
    let rest = after(args, "AGGREGATION").filter(|_| matches!(args.len(), 3 | 4));
    let mut rest = rest.ok_or(CommandError::WrongArity)?;
    let (aggregators, duration) = parse_aggregation(&mut rest)?;
    let alignment = (rest.next().map_or(Some(0), parse_time)).ok_or(CommandError::Message(
        "ERR TSDB: Couldn't parse alignTimestamp",
    ))?;
    let is_single = aggregators.len() == 1;
    ensure(
        is_single,
        "ERR TSDB: CREATERULE requires exactly one aggregation type",
    )?;
    let differ = source != destination;
    ensure(
        differ,
        "ERR TSDB: the source key and destination key should be different",
    )?;
    let from = Partners::find(db, source, source)?;
    ensure(
        from.source.is_none(),
        "ERR TSDB: the source key already has a source rule",
    )?;
    let to = Partners::find(db, destination, destination)?;
    ensure(
        !to.has_rules(),
        "ERR TSDB: the destination key already has a dst rule",
    )?;
    ensure(
        to.source.is_none(),
        "ERR TSDB: the destination key already has a src rule",
    )?;
    let buckets = Buckets {
        duration,
        alignment,
    };
    change(db, source, Some(&["ts.createrule:src"]), |series| {
        from.drop_stale(series);
        series.rules.reserve_exact(1);
        (series.rules).push(Rule::new(destination, aggregators[0], buckets));
    });
    change(db, destination, Some(&["ts.createrule:dest"]), |series| {
        to.drop_stale(series);
        series.source = Some(source.into());
    });
    reply.ok();
    Ok(())
}

/// TS.DELETERULE source destination
pub(super) fn deleterule(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (source, destination) = (args.key()?, args.key()?);
    let is_meant = |rule: &Rule| *rule.destination == *destination;
    let exists = probe(db, source)?.rules.iter().any(is_meant)
        && source != destination
        && probe(db, destination).is_ok_and(|it| it.source.as_deref() == Some(source));
    ensure(exists, "ERR TSDB: compaction rule does not exist")?;
    change(db, source, Some(&["ts.deleterule:src"]), |series| {
        series.rules.retain(|rule| !is_meant(rule));
        series.rules.shrink_to_fit();
    });
    let events: &[_] = &["ts.deleterule:dest"];
    change(db, destination, Some(events), |series| series.source = None);
    reply.ok();
    Ok(())
}

/// Gives a new series the rules of `ts-compaction-policy`, with a new destination for each. Their
/// effects make the same whatever the reader's policy is.
pub(super) fn apply_policy(db: &mut Db, key: &[u8]) {
    let settings = db.settings().time_series.clone();
    for compaction in settings.compaction_policy.0.iter() {
        let (aggregator, buckets) = (compaction.aggregator, compaction.buckets);
        let (upper, duration) = (
            aggregator.name().to_uppercase(),
            buckets.duration.to_string(),
        );
        let suffix = match buckets.alignment {
            0 => format!("_{upper}_{duration}"),
            alignment => format!("_{upper}_{duration}_{alignment}"),
        };
        let name = &[key, suffix.as_bytes()].concat()[..];
        // Without a hash tag, only chance would put it in the same slot.
        let is_allowed =
            !db.settings().cluster_enabled || tessera_protocol::hash_tag(key).is_some();
        if !is_allowed || db.probe(name).is_some() {
            continue;
        }
        let samples = Samples::new(settings.chunk_size_bytes, settings.encoding);
        let mut destination = Series::new(samples, compaction.retention);
        let added = [("aggregation", &upper), ("time_bucket", &duration)];
        let added = added.map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        change(db, key, None, |series| {
            destination.labels = series.labels.iter().chain(added).collect();
            series.rules.reserve_exact(1);
            series.rules.push(Rule::new(name, aggregator, buckets));
        });
        destination.source = Some(key.into());
        store(db, name, destination, &[]);
        if let Some(entry) = db.peek(name).filter(|_| db.is_recording()) {
            let payload = payload::dump_value(entry, db.settings());
            db.rewrite_if_changed(&[&"RESTORE", &name, &"0", &&payload[..]]);
            let how = (aggregator.name(), (buckets.duration, buckets.alignment));
            db.rewrite_if_changed(&[&"TS.CREATERULE", &key, &name, &"AGGREGATION", &how]);
        }
    }
}

/// Tells the partners of a series that it has a new name. With none, it has left their database.
#[cold]
pub(in crate::commands) fn follow_move(db: &mut Db, key: &[u8], old_name: Option<&[u8]>) {
    let Ok(series) = probe(db, key) else { return };
    let old_name = match old_name {
        _ if series.partners().next().is_none() => return,
        None => return change(db, key, None, Series::forget_partners),
        Some(name) => name,
    };
    let partners = Partners::find(db, key, old_name).expect("it was just found");
    change(db, key, None, |series| partners.drop_stale(series));
    for destination in partners.destinations.iter().flatten() {
        change(db, destination, None, |it| it.source = Some(key.into()));
    }
    if let Some(source) = &partners.source {
        change(db, source, None, |series| {
            series.rules.retain(|rule| *rule.destination != *key);
            for rule in (series.rules.iter_mut()).filter(|rule| *rule.destination == *old_name) {
                rule.destination = key.into();
            }
        });
    }
}

impl Db<'_> {
    /// The keys that MIGRATE names, and then all that rules join to those of a slot that is on the move.
    /// A rule would not outlast a write while its keys are on different nodes.
    pub fn with_partners(&self, keys: Args) -> OwnedArgs {
        let (mut seen, mut all) = (BTreeSet::from_iter(keys), Vec::from_iter(keys));
        for at in 0.. {
            let Some(&key) = all.get(at) else { break };
            let series = self.peek(key).filter(|_| self.is_migrating(key));
            let Some(series) = series.and_then(Series::of) else {
                continue;
            };
            let source = rule_into(self, key, series).and(series.source.as_deref());
            let live = series.rules.iter().filter(|rule| is_live(self, key, rule));
            let partners = source.into_iter().chain(live.map(|it| &*it.destination));
            all.extend(partners.filter(|partner| seen.insert(partner)));
        }
        all.into_iter().collect()
    }
}
