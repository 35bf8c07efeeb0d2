//! Lists what cannot be moved. An **obstacle** keeps a move from starting, and a **note** does not.

mod keys;
mod setup;

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::client::{Connection, Endpoint, FOLLOWER, Layout, Node, PATIENCE, Reply, Survey};
use crate::follow::index_names;
use crate::{Outcome, fence, libraries, quoted, say};

/// What the source's keys are scanned for, where there is a reason to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    Types,
    /// Their sizes too.
    Sizes,
}

struct Side<'a> {
    endpoint: &'a Endpoint,
    layout: Arc<Layout>,
}

impl<'a> Side<'a> {
    fn read(endpoint: &'a Endpoint) -> Result<Self> {
        let (role, layout) = (endpoint.role, Arc::new(Survey::new(endpoint).settled()?));
        ensure!(
            layout.is_cluster(),
            "the {role} is not a cluster; one server moves with REPLICAOF"
        );
        for node in &layout.nodes {
            let version = node.info.text("redis_version");
            let major = version
                .split('.')
                .next()
                .and_then(|it| it.parse::<u32>().ok());
            let address = node.address();
            ensure!(
                major >= Some(7),
                "the {role}'s node {address} is Redis {version}, and 7.0 is needed"
            );
        }
        Ok(Self { endpoint, layout })
    }

    fn connect(&self, node: &Node) -> Result<Connection> {
        self.endpoint.connect(node.address(), PATIENCE)
    }

    /// One primary stands for all, in what they normally share.
    fn connect_to_one(&self) -> Result<Connection> {
        self.connect(self.layout.owner(0))
    }

    fn any(&self, test: impl Fn(&mut Connection) -> Result<bool>) -> Result<bool> {
        for node in &self.layout.nodes {
            if test(&mut self.connect(node)?)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[derive(Default)]
struct Findings {
    obstacles: Vec<String>,
    notes: Vec<String>,
}

pub(crate) fn run(
    source: &Endpoint,
    target: &Endpoint,
    replace: bool,
    depth: Depth,
) -> Result<Outcome> {
    let (source, target, mut findings) = (
        &Side::read(source)?,
        &Side::read(target)?,
        Findings::default(),
    );
    let is_shared = |node: &Node| target.layout.nodes.iter().any(|it| it.id() == node.id());
    ensure!(
        !source.layout.nodes.iter().any(is_shared),
        "the source and the target are the same cluster"
    );
    for Side { endpoint, layout } in [source, target] {
        let (primaries, nodes) = (layout.primaries().count(), layout.nodes.len());
        let (role, keys) = (endpoint.role, layout.databases().values().sum::<u64>());
        say(format_args!(
            "The {role} has {nodes} nodes, {primaries} primaries and {keys} keys."
        ));
    }
    findings.of_state(source, target)?;
    if !replace {
        findings.of_targets_data(target)?;
    }
    findings.of_definitions(source, target)?;
    findings.of_keys(source, target, depth)?;
    findings.of_setup(source, target)?;
    (findings.notes.iter()).for_each(|note| say(format_args!("Note: {note}")));
    (findings.obstacles.iter()).for_each(|obstacle| say(format_args!("Obstacle: {obstacle}")));
    if !findings.obstacles.is_empty() {
        return Ok(Outcome::Refused);
    }
    say("There is no obstacle.");
    Ok(Outcome::Done)
}

fn has_command(connection: &mut Connection, name: &str) -> Result<bool> {
    let described = connection.call(&[&("COMMAND", "INFO"), &name])?;
    Ok(!described.item(0).items().is_empty())
}

fn list<T: AsRef<[u8]>>(names: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(names.into_iter().map(|name| quoted(name.as_ref()))).join(", ")
}

impl Findings {
    fn of_state(&mut self, source: &Side, target: &Side) -> Result<()> {
        for side in [source, target] {
            let role = side.endpoint.role;
            // After a cutover, the same command would put old data in the place of new.
            if side.any(fence::is_closed)? {
                (self.obstacles).push(format!(
                    "a cutover has closed the {role}; `tessera-move reopen` undoes that"
                ));
            }
            let is_rival = |name: &str| {
                let writer = name.strip_suffix(":target");
                writer.is_some_and(|it| it.starts_with(FOLLOWER) && it != side.endpoint.client_name)
            };
            let has_rival = |connection: &mut Connection| {
                let list = connection.call(&[&"CLIENT", &"LIST"])?.text();
                Ok(list
                    .split(' ')
                    .filter_map(|it| it.strip_prefix("name="))
                    .any(is_rival))
            };
            if side.any(has_rival)? {
                (self.obstacles).push(format!(
                    "another `tessera-move follow` writes to the {role}"
                ));
            }
            for node in &side.layout.silent {
                (self.notes).push(format!(
                    "the {role}'s node {} does not answer",
                    node.address
                ));
            }
        }
        for (database, keys) in source.layout.databases().range(1..) {
            (self.obstacles).push(format!(
                "the source has {keys} keys in database {database}, and only 0 is moved"
            ));
        }
        Ok(())
    }

    fn of_targets_data(&mut self, target: &Side) -> Result<()> {
        let has_libraries = target.any(|it| Ok(!libraries::of_node(it)?.is_empty()))?;
        let has_indexes = target.any(|it| Ok(!index_names(it)?.is_empty()))?;
        let keys = target
            .layout
            .databases()
            .get(&0)
            .map(|keys| format!("{keys} keys"));
        let others = [
            (has_libraries, "functions"),
            (has_indexes, "search indexes"),
        ];
        let others = others.map(|(has, what)| has.then(|| what.into()));
        for what in [keys].into_iter().chain(others).flatten() {
            (self.obstacles).push(format!("the target has {what}; --replace deletes them"));
        }
        Ok(())
    }

    fn of_definitions(&mut self, source: &Side, target: &Side) -> Result<()> {
        match libraries::of_cluster(source.endpoint, &source.layout) {
            Err(error) => self.obstacles.push(format!("{error:#}")),
            Ok(all) => {
                let is_lua = |code: &[u8]| {
                    code.get(..5)
                        .is_some_and(|it| it.eq_ignore_ascii_case(b"#!lua"))
                };
                for (name, _) in all.iter().filter(|(_, code)| !is_lua(code)) {
                    (self.obstacles).push(format!("the library {} is not in Lua", quoted(name)));
                }
            }
        }
        let connection = &mut source.connect_to_one()?;
        let indexes = index_names(connection)?;
        if !indexes.is_empty() && !has_command(&mut target.connect_to_one()?, "ft.create")? {
            (self.obstacles).push(format!(
                "the target lacks search, for the indexes {}",
                list(&indexes)
            ));
        }
        for name in indexes {
            let info = connection.ask(&[&"FT.INFO", &&name[..]])?;
            let fields = info.field("attributes").items().iter();
            let words = fields
                .chain([info.field("index_definition")])
                .flat_map(Reply::items);
            let is_lacked = |word: &&[u8]| matches!(*word, b"GEOSHAPE" | b"PHONETIC" | b"chinese");
            if let Some(word) = words.map(Reply::bytes).find(is_lacked) {
                let (name, word) = (quoted(&name), word.escape_ascii());
                self.notes.push(format!(
                    "the index {name} uses {word}, which Tessera refuses"
                ));
            }
        }
        if let count @ 1.. = source.layout.total("number_of_cached_scripts") {
            self.notes.push(format!(
                "{count} cached scripts are not moved, so EVALSHA gets NOSCRIPT at first"
            ));
        }
        Ok(())
    }
}
