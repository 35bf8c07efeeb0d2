//! Function libraries. Each primary has its own, and a slot may go to any, so all get those of all.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tessera_protocol::Frame;

use crate::client::{Connection, Endpoint, Layout, PATIENCE, Reply};
use crate::quoted;

/// Their code, by name.
pub(crate) type Libraries = BTreeMap<Vec<u8>, Vec<u8>>;

pub(crate) fn of_node(connection: &mut Connection) -> Result<Libraries> {
    let list = connection.call(&[&"FUNCTION", &"LIST", &"WITHCODE"])?;
    let field = |library: &Frame, name| library.field(name).bytes().to_vec();
    let read = |library| {
        (
            field(library, "library_name"),
            field(library, "library_code"),
        )
    };
    Ok(list.items().iter().map(read).collect())
}

pub(crate) fn of_cluster(endpoint: &Endpoint, layout: &Layout) -> Result<Libraries> {
    let mut all = Libraries::new();
    for node in layout.primaries() {
        for (name, code) in of_node(&mut endpoint.connect(node.address(), PATIENCE)?)? {
            ensure!(
                all.get(&name).is_none_or(|known| *known == code),
                "the {}'s primaries have different code in the library {}",
                endpoint.role,
                quoted(&name)
            );
            all.insert(name, code);
        }
    }
    Ok(all)
}

/// Makes a node's libraries these.
pub(crate) fn install(connection: &mut Connection, wanted: &Libraries) -> Result<()> {
    let present = of_node(connection)?;
    // A function may have gone from one library to another, so all that change are deleted first.
    for (name, code) in &present {
        if wanted.get(name) != Some(code) {
            connection.call(&[&"FUNCTION", &"DELETE", &&name[..]])?;
        }
    }
    for (name, code) in wanted {
        if present.get(name) != Some(code) {
            (connection.call(&[&"FUNCTION", &"LOAD", &&code[..]]))
                .with_context(|| format!("the library {}", quoted(name)))?;
        }
    }
    Ok(())
}
