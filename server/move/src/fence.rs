//! Closes a cluster to writes, by having each node ask for more replicas than there can be.
//!
//! Unlike a pause, that has no end, and it holds through a failover, since the replicas have the setting
//! too. The number that was set before is added, so any later run can put it back.

use anyhow::Result;

use crate::client::{Connection, Endpoint, Layout, Node, PATIENCE};

const REPLICAS: &str = "min-replicas-to-write";
/// At 0, nodes ignore the other setting.
const LAG: &str = "min-replicas-max-lag";
const CLOSED: u64 = 1_000_000_000;

pub(crate) fn is_closed(connection: &mut Connection) -> Result<bool> {
    Ok(connection.setting(REPLICAS)? >= CLOSED && connection.setting(LAG)? > 0)
}

/// Tells how many nodes were still open. No node acknowledges a write afterwards that its offset lacks.
pub(crate) fn close(endpoint: &Endpoint, layout: &Layout) -> Result<usize> {
    change(endpoint, layout, |connection| {
        if is_closed(connection)? {
            return Ok(false);
        }
        let (replicas, lag) = match connection.setting(LAG)? {
            0 => (0, 10),
            lag => (connection.setting(REPLICAS)? % CLOSED, lag),
        };
        connection.call(&[
            &("CONFIG", "SET"),
            &(REPLICAS, CLOSED + replicas),
            &(LAG, lag),
        ])?;
        // Tessera answers this once all its cores have run the writes that they had accepted.
        connection.call(&[&("CLIENT", "PAUSE"), &("1", "WRITE")])?;
        Ok(true)
    })
}

/// Tells how many nodes were closed.
pub(crate) fn open(endpoint: &Endpoint, layout: &Layout) -> Result<usize> {
    change(endpoint, layout, |connection| {
        let Some(replicas) = connection.setting(REPLICAS)?.checked_sub(CLOSED) else {
            return Ok(false);
        };
        connection.call(&[&("CONFIG", "SET"), &(REPLICAS, replicas)])?;
        Ok(true)
    })
}

/// Does it on all nodes at once, so that one which fails or is slow does not hold back the others.
fn change(
    endpoint: &Endpoint,
    layout: &Layout,
    action: fn(&mut Connection) -> Result<bool>,
) -> Result<usize> {
    std::thread::scope(|scope| {
        let visit = move |node: &Node| action(&mut endpoint.connect(node.address(), PATIENCE)?);
        let threads = Vec::from_iter(layout.nodes.iter().map(|it| scope.spawn(move || visit(it))));
        (threads.into_iter())
            .map(|thread| thread.join().expect("it does not panic").map(usize::from))
            .sum()
    })
}
