//! What belongs to a whole cluster and not to a slot: function libraries and search indexes.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use tessera_shard::Definitions;

use crate::client::{Connection, Endpoint, Layout, PATIENCE, Reply};
use crate::{libraries, quoted};

type Name = Vec<u8>;
type Requests = Vec<Vec<Vec<u8>>>;

/// Remembers what the target has been given, which it does not tell in the same form.
#[derive(Default)]
pub(super) struct Installer {
    /// Each index's requests, and the target's error if it has refused them.
    indexes: BTreeMap<Name, (Requests, Option<String>)>,
}

/// The names of a node's indexes. One that lacks search has none.
pub(crate) fn index_names(connection: &mut Connection) -> Result<Vec<Name>> {
    let list = connection.ask(&[&"FT._LIST"])?;
    if let Some(error) = list.error().filter(|_| list.is_passing()) {
        bail!("{} answers: {error}", connection.peer);
    }
    Ok(list.items().iter().map(|it| it.bytes().into()).collect())
}

impl Installer {
    pub(super) fn install(
        &mut self,
        [(source, from), (target, to)]: [(&Endpoint, &Layout); 2],
        wanted: &Definitions,
    ) -> Result<()> {
        let functions = libraries::of_cluster(source, from)?;
        for node in to.nodes.iter().filter(|node| node.info.is_primary()) {
            let connection = &mut target.connect(node.address(), PATIENCE)?;
            libraries::install(connection, &functions)?;
        }
        self.install_indexes(
            &mut target.connect(to.owner(0).address(), PATIENCE)?,
            wanted,
        )
    }

    /// One primary passes a change of an index on to the others. An index that differs is made anew.
    fn install_indexes(&mut self, connection: &mut Connection, wanted: &Definitions) -> Result<()> {
        let present = index_names(connection)?;
        self.indexes.retain(|name, (requests, refusal)| {
            wanted.get(name) == Some(requests) && (refusal.is_some() || present.contains(name))
        });
        for name in present.iter().filter(|it| !self.indexes.contains_key(*it)) {
            connection.call(&[&"FT.DROPINDEX", &&name[..]])?;
        }
        for (name, requests) in wanted {
            if !self.indexes.contains_key(name) {
                let refusal = make_index(connection, name, requests)?;
                self.indexes
                    .insert(name.clone(), (requests.clone(), refusal));
            }
        }
        let present = index_names(connection)?;
        for (name, (_, refusal)) in self.indexes.iter().filter(|(it, _)| !present.contains(it)) {
            if let Some(error) = refusal {
                let name = quoted(name);
                bail!(
                    "the target refuses the index {name} ({error}); make one of that name there, or drop it"
                );
            }
        }
        Ok(())
    }
}

/// Gives the error if the target refuses it, which then has no such index.
fn make_index(
    connection: &mut Connection,
    name: &[u8],
    requests: &Requests,
) -> Result<Option<String>> {
    for words in requests {
        let reply = connection.ask(&[&Vec::from_iter(words.iter().map(Vec::as_slice))])?;
        if let Some(error) = reply.error() {
            if reply.is_passing() || error.contains("has not reached every node") {
                bail!("{} answers: {error}", connection.peer);
            }
            connection.ask(&[&"FT.DROPINDEX", &name])?;
            return Ok(Some(error));
        }
    }
    Ok(None)
}
