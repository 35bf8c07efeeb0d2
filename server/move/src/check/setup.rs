//! Compares what is not data: users, settings, memory and clocks. It also checks this program's rights.

use std::collections::BTreeMap;

use anyhow::Result;
use tessera_protocol::Frame;
use tessera_shard::Millis;

use super::{Findings, Side, list};
use crate::client::{Connection, Reply};

/// Those that change what clients see, or what a crash loses. None holds a secret.
const SETTINGS: &str = "maxmemory-policy notify-keyspace-events timeout appendonly appendfsync save \
    min-replicas-to-write proto-max-bulk-len cluster-require-full-coverage cluster-allow-reads-when-down \
    stream-idmp-* bf-* cf-* ts-*-policy ts-chunk-size-bytes ts-encoding ts-ignore-* search-default-dialect";
/// Requests that would otherwise be refused only when the move is under way.
const ON_SOURCE: &[&str] = &[
    "PSYNC ? -1",
    "REPLCONF ACK 0",
    "DUMP key",
    "CLUSTER GETKEYSINSLOT 0 1",
    "CONFIG SET min-replicas-to-write 0",
    "CLIENT PAUSE 1",
    "CLIENT KILL ID 1",
];
const ON_TARGET: &[&str] = &[
    "RESTORE key 0 value",
    "UNLINK key",
    "CLUSTER GETKEYSINSLOT 0 1",
    "CLIENT KILL ID 1",
];
const MAX_SKEW: Millis = 2000;

impl Findings {
    pub(super) fn of_setup(&mut self, source: &Side, target: &Side) -> Result<()> {
        let (from, to) = (&mut source.connect_to_one()?, &mut target.connect_to_one()?);
        self.of_rights(source, from, ON_SOURCE)?;
        self.of_rights(target, to, ON_TARGET)?;
        let ask = |it: &mut Connection| it.ask(&[&"ACL", &"LIST"]);
        self.of_users(&ask(from)?, &ask(to)?);
        let names = Vec::from_iter(SETTINGS.split(' '));
        let ask = |it: &mut Connection| it.call(&[&("CONFIG", "GET"), &names]);
        let (wanted, present) = (ask(from)?, ask(to)?);
        let wanted = wanted
            .pairs()
            .iter()
            .map(|[name, value]| (name.text(), value.text()));
        for (name, value) in BTreeMap::from_iter(wanted) {
            let other = present.field(&name);
            if *other != Frame::Null && !other.text().eq_ignore_ascii_case(&value) {
                let other = other.text();
                self.notes.push(format!(
                    "{name} is {value:?} on the source, and {other:?} on the target"
                ));
            }
        }
        self.of_machines(source, target);
        Ok(())
    }

    /// A user who may not ask learns of a missing right when it is needed.
    fn of_rights(
        &mut self,
        side: &Side,
        connection: &mut Connection,
        requests: &[&str],
    ) -> Result<()> {
        let (role, user) = (
            side.endpoint.role,
            side.endpoint.user.as_deref().unwrap_or("default"),
        );
        for request in requests {
            let words = Vec::from_iter(request.split(' '));
            let reply = connection.ask(&[&("ACL", "DRYRUN"), &user, &words])?;
            if matches!(reply, Frame::Bulk(_))
                || reply.error().is_some_and(|it| it.contains("not found"))
            {
                let cause = reply.error().unwrap_or_else(|| reply.text());
                self.obstacles
                    .push(format!("the {role} refuses what the move needs: {cause}"));
            }
        }
        Ok(())
    }

    /// The rules hold hashes of passwords, so only names are told.
    fn of_users(&mut self, source: &Frame, target: &Frame) {
        if let Some(error) = source.error().or(target.error()) {
            return self.notes.push(format!(
                "users are not moved, and cannot be compared: {error}"
            ));
        }
        let read = |list: &Frame| {
            BTreeMap::from_iter(list.items().iter().filter_map(|line| {
                let line = line.text();
                // Some versions show that flag, which no longer has an effect.
                let mut words = line
                    .split(' ')
                    .filter(|it| !it.contains("sanitize-payload") && *it != "alldbs");
                Some((words.nth(1)?.to_owned(), Vec::from_iter(words).join(" ")))
            }))
        };
        let present = read(target);
        let (mut missing, mut other) = (Vec::new(), Vec::new());
        for (name, rules) in read(source) {
            match present.get(&name) {
                None => missing.push(name),
                Some(known) if *known != rules => other.push(name),
                Some(_) => {}
            }
        }
        for (names, what) in [
            (missing, "lacks"),
            (other, "has other rules or passwords for"),
        ] {
            if !names.is_empty() {
                self.notes.push(format!(
                    "users are not moved, and the target {what} {}",
                    list(names)
                ));
            }
        }
    }

    fn of_machines(&mut self, source: &Side, target: &Side) {
        let is_limited = target
            .layout
            .primaries()
            .all(|it| it.info.number("maxmemory") > 0);
        let needed = source.layout.total("used_memory_dataset");
        let room = target.layout.total("maxmemory");
        if is_limited && needed > room {
            self.notes.push(format!(
                "the source's data takes {needed} bytes there, and the target's maxmemory is {room} in all; \
                the move ends if the target refuses or evicts a key"
            ));
        }
        let leads = [source, target]
            .into_iter()
            .flat_map(|side| side.layout.primaries());
        let leads = Vec::from_iter(leads.map(|node| node.clock_lead));
        let skew = leads.iter().max().unwrap_or(&0) - leads.iter().min().unwrap_or(&0);
        if skew > MAX_SKEW {
            self.notes.push(format!(
                "the nodes' clocks differ by about {skew} ms, and deadlines are moved as they are"
            ));
        }
    }
}
