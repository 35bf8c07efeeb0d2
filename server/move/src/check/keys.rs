//! Finds the keys that the target cannot hold.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use tessera_protocol::Frame;
use tessera_shard::Words;

use super::{Depth, Findings, Side, has_command, list};
use crate::client::{Connection, Node, Reply, Router};
use crate::quoted;
use crate::restore::MAX_VALUE;

const SERIES: &str = "TSDB-TYPE";
/// Each type that Tessera has, with a command by which a server shows that it has it too.
const TYPES: &[(&str, &str)] = &[
    ("string", "set"),
    ("hash", "hset"),
    ("list", "lpush"),
    ("set", "sadd"),
    ("zset", "zadd"),
    ("stream", "xadd"),
    ("array", "arset"),
    ("vectorset", "vadd"),
    ("ReJSON-RL", "json.set"),
    (SERIES, "ts.add"),
    ("MBbloom--", "bf.add"),
    ("MBbloomCF", "cf.add"),
    ("CMSk-TYPE", "cms.incrby"),
    ("TopK-TYPE", "topk.add"),
    ("TDIS-TYPE", "tdigest.add"),
    ("trietype0", "ft.sugadd"),
];

/// By the cause: how many keys, and one of them.
type Unfit = BTreeMap<String, (u64, String)>;

struct Demands {
    types: BTreeSet<&'static str>,
    /// Only Tessera's RESTORE keeps compaction rules.
    keeps_rules: bool,
    depth: Depth,
}

fn modules(connection: &mut Connection) -> Result<BTreeSet<String>> {
    let all = connection.call(&[&"MODULE", &"LIST"])?;
    let names = all.items().iter().map(|module| module.field("name").text());
    // Valkey lists its Lua as a module.
    Ok(names.filter(|name| name != "lua").collect())
}

fn types(connection: &mut Connection) -> Result<BTreeSet<&'static str>> {
    let mut found = BTreeSet::new();
    for (name, command) in TYPES {
        found.extend(has_command(connection, command)?.then_some(name));
    }
    Ok(found)
}

impl Findings {
    pub(super) fn of_keys(&mut self, source: &Side, target: &Side, depth: Depth) -> Result<()> {
        let (from, to) = (&mut source.connect_to_one()?, &mut target.connect_to_one()?);
        let (lacked, possible) = (&modules(from)? - &modules(to)?, types(from)?);
        let demands = Demands {
            types: types(to)?,
            keeps_rules: target.layout.owner(0).info.is_tessera(),
            depth,
        };
        // Tessera's modules are built in, so only their keys can tell of their use.
        if !lacked.is_empty() && !source.layout.owner(0).info.is_tessera() {
            self.notes
                .push(format!("the target lacks the modules {}", list(&lacked)));
        }
        let may_lack = !lacked.is_empty()
            || !possible.is_subset(&demands.types)
            || possible.contains(SERIES) && !demands.keeps_rules;
        let mut unfit = Unfit::new();
        for node in source.layout.primaries() {
            if may_lack || demands.looks_at_sizes(node) {
                demands.scan(source, node, &mut unfit)?;
            }
        }
        for (cause, (count, key)) in unfit {
            self.obstacles
                .push(format!("{count} keys, such as {key}, {cause}"));
        }
        Ok(())
    }
}

impl Demands {
    fn looks_at_sizes(&self, node: &Node) -> bool {
        self.depth == Depth::Sizes && node.info.number("used_memory") > MAX_VALUE as u64
    }

    fn scan(&self, source: &Side, node: &Node, unfit: &mut Unfit) -> Result<()> {
        let mut router = Router::new(source.endpoint, source.layout.clone(), 0);
        let mut ask_each = |keys: &[&[u8]], command: &dyn Words| {
            let replies = router.ask_each(keys, command);
            // A key that is moving within the source is looked at when it is copied.
            let is_fault = |it: &&Frame| matches!(it.code(), Some(b"NOPERM" | b"IOERR"));
            match replies.iter().find(is_fault).and_then(Reply::error) {
                Some(error) => bail!("the source answers: {error}"),
                None => Ok(replies),
            }
        };
        let mut note =
            |key: &[u8], cause| unfit.entry(cause).or_insert_with(|| (0, quoted(key))).0 += 1;
        source.connect(node)?.scan(|keys| {
            let (keys, mut series) = (Vec::from_iter(keys.iter().map(Reply::bytes)), Vec::new());
            for (key, kind) in keys.iter().zip(ask_each(&keys, &"TYPE")?) {
                match &*kind.text() {
                    "" | "none" => {}
                    kind if !self.types.contains(kind) => {
                        note(key, format!("have the type {kind}, which the target lacks"));
                    }
                    SERIES if !self.keeps_rules => series.push(*key),
                    _ => {}
                }
            }
            for (key, info) in series.iter().zip(ask_each(&series, &"TS.INFO")?) {
                if info.tells_of_rules() {
                    note(
                        key,
                        "have compaction rules, which the target's RESTORE drops".into(),
                    );
                }
            }
            let measured = if self.looks_at_sizes(node) {
                &keys[..]
            } else {
                &[]
            };
            for (key, size) in measured
                .iter()
                .zip(ask_each(measured, &("MEMORY", "USAGE"))?)
            {
                if size.integer() > Some(MAX_VALUE as i64) {
                    note(key, format!("take over {} MiB each", MAX_VALUE >> 20));
                }
            }
            Ok(true)
        })
    }
}
