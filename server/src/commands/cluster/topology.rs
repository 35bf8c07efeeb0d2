//! The subcommands that describe the cluster. They read this node's view, and never wait for etcd.

use tessera_protocol::Reply;
use tessera_shard::{Args, CommandError, CommandResult};

use crate::cluster::{Id, Node, View, known_offset};
use crate::commands::Call;
use crate::report;

/// CLUSTER MYID
pub(super) fn my_id(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    reply.bulk(call.server.cluster.view()?.myself.id);
    Ok(())
}

/// CLUSTER MYSHARDID
pub(super) fn my_shard_id(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    reply.bulk(call.server.cluster.view()?.myself.shard);
    Ok(())
}

/// CLUSTER INFO
pub(super) fn info(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    reply.verbatim(report::cluster::info(call.server, call.config)?);
    Ok(())
}

fn line(call: &Call, view: &View, node: &Node) -> String {
    let (is_myself, has_failed) = (node.id == view.myself.id, view.failed.contains(&node.id));
    let address = &node.address;
    let flags = [
        is_myself.then_some("myself"),
        Some(node.primary.map_or("master", |_| "slave")),
        has_failed.then_some("fail"),
    ];
    let mut words = vec![
        node.id.to_string(),
        format!("{}:{}@0,{}", address.ip, address.port, address.hostname)
            .trim_end_matches(',')
            .into(),
        flags.into_iter().flatten().collect::<Vec<_>>().join(","),
        node.primary.map_or("-".into(), |id| id.to_string()),
        // The times of the last ping and pong, for which a lease stands.
        format!(
            "0 {}",
            if is_myself || has_failed {
                0
            } else {
                call.now()
            }
        ),
        view.epoch_of(node).to_string(),
        if has_failed {
            "disconnected"
        } else {
            "connected"
        }
        .into(),
    ];
    words.extend(node.range_texts());
    for (slots, arrow) in [(&node.migrating, "->-"), (&node.importing, "-<-")] {
        let moves = slots.iter().filter(|_| is_myself);
        words.extend(moves.map(|(slot, peer)| format!("[{slot}{arrow}{peer}]")));
    }
    words.join(" ")
}

/// CLUSTER NODES
pub(super) fn nodes(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    let view = call.server.cluster.view()?;
    let lines = view
        .members
        .values()
        .map(|node| line(call, &view, node) + "\n");
    reply.verbatim(lines.collect::<String>());
    Ok(())
}

/// CLUSTER REPLICAS node-id
pub(super) fn replicas(call: &mut Call, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (view, name) = (call.server.cluster.view()?, args.arg()?);
    let node = (Id::parse(name).and_then(|id| view.members.get(&id)))
        .ok_or_else(|| CommandError::echoing("ERR Unknown node ", name, ""))?;
    if node.primary.is_some() {
        return Err(CommandError::Message(
            "ERR The specified node is not a master",
        ));
    }
    reply.array(view.replicas(node.id).count());
    (view.replicas(node.id)).for_each(|replica| reply.bulk(line(call, &view, replica)));
    Ok(())
}

/// CLUSTER SLOTS
pub(super) fn slots(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    let view = call.server.cluster.view()?;
    let mut ranges = Vec::new();
    for node in view.members.values() {
        let mut servers = Reply::new(reply.protocol);
        let replicas =
            (view.replicas(node.id)).filter(|replica| health(&view, replica) == "online");
        let nodes: Vec<_> = [node].into_iter().chain(replicas).collect();
        nodes
            .iter()
            .for_each(|node| write_server(call, node, &mut servers));
        let shared = std::rc::Rc::new((nodes.len(), servers.bytes));
        ranges.extend(
            node.ranges()
                .into_iter()
                .map(|range| (range, shared.clone())),
        );
    }
    ranges.sort_by_key(|(range, _)| *range.start());
    reply.array(ranges.len());
    for (range, servers) in ranges {
        reply.array(2 + servers.0);
        reply.count((*range.start()).into());
        reply.count((*range.end()).into());
        reply.bytes.extend_from_slice(&servers.1);
    }
    Ok(())
}

fn write_server(call: &Call, node: &Node, reply: &mut Reply) {
    let (address, endpoint) = (
        &node.address,
        call.config
            .cluster
            .endpoint(&node.address.ip, &node.address.hostname),
    );
    reply.array(4);
    reply.bulk_or_null(endpoint);
    reply.count(address.port.into());
    reply.bulk(node.id);
    let mut others = vec![("ip", &*address.ip), ("hostname", &*address.hostname)];
    others.retain(|(_, name)| !name.is_empty() && endpoint != Some(name));
    reply.map(others.len());
    for (kind, name) in others {
        reply.bulk(kind);
        reply.bulk(name);
    }
}

/// CLUSTER SHARDS
pub(super) fn shards(call: &mut Call, _: Args, reply: &mut Reply) -> CommandResult {
    let view = call.server.cluster.view()?;
    let primaries = view.members.values().filter(|node| node.primary.is_none());
    reply.array(primaries.clone().count());
    for primary in primaries {
        reply.map(2);
        reply.bulk("slots");
        let ranges = primary.ranges();
        reply.array(2 * ranges.len());
        let ends = ranges
            .iter()
            .flat_map(|range| [*range.start(), *range.end()]);
        ends.for_each(|slot| reply.count(slot.into()));
        reply.bulk("nodes");
        reply.array(1 + view.replicas(primary.id).count());
        for node in [primary].into_iter().chain(view.replicas(primary.id)) {
            write_member(call, &view, node, reply);
        }
    }
    Ok(())
}

fn write_member(call: &Call, view: &View, node: &Node, reply: &mut Reply) {
    let address = &node.address;
    let text = |reply: &mut Reply, name: &str, value: &str| {
        reply.bulk(name);
        reply.bulk(value);
    };
    reply.map(7 + usize::from(!address.hostname.is_empty()));
    text(reply, "id", &node.id.to_string());
    reply.bulk("port");
    reply.count(address.port.into());
    text(reply, "ip", &address.ip);
    text(
        reply,
        "endpoint",
        call.config
            .cluster
            .endpoint(&address.ip, &address.hostname)
            .unwrap_or_default(),
    );
    if !address.hostname.is_empty() {
        text(reply, "hostname", &address.hostname);
    }
    text(reply, "role", node.primary.map_or("master", |_| "replica"));
    reply.bulk("replication-offset");
    reply.count(known_offset(call.server.cluster, &view.myself, node) as usize);
    text(reply, "health", health(view, node));
}

fn health(view: &View, node: &Node) -> &'static str {
    if view.failed.contains(&node.id) {
        "fail"
    } else if view.syncing.contains(&node.id) {
        "loading"
    } else {
        "online"
    }
}
