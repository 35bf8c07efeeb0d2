//! Asks all nodes of a cluster about themselves, again and again, on connections that it keeps.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use tessera_shard::Millis;

use super::layout::Member;
use super::{Address, Connection, Endpoint, Layout, Node, Reply};

/// A node that is slower counts as silent.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long `settled` waits for a failover or a change of owners to end.
const SETTLING: Duration = Duration::from_secs(5);

struct Answer {
    node: Node,
    members: Vec<Member>,
}

pub(crate) struct Survey<'a> {
    endpoint: &'a Endpoint,
    members: Vec<Member>,
    connections: HashMap<Address, Connection>,
}

impl<'a> Survey<'a> {
    pub(crate) fn new(endpoint: &'a Endpoint) -> Self {
        Self {
            endpoint,
            members: Vec::new(),
            connections: HashMap::new(),
        }
    }

    pub(crate) fn settled(&mut self) -> Result<Layout> {
        let start = Instant::now();
        loop {
            match self.read() {
                Err(_) if !self.members.is_empty() && start.elapsed() < SETTLING => {
                    thread::sleep(SETTLING / 50);
                }
                outcome => return outcome,
            }
        }
    }

    pub(crate) fn read(&mut self) -> Result<Layout> {
        let mut answers = IndexMap::new();
        self.ask_members(&mut answers);
        self.members = match answers.values().flatten().find(|it| self.is_guide(it)) {
            Some(guide) => guide.members.clone(),
            None => self.ask_seed()?,
        };
        self.ask_members(&mut answers);
        let (mut nodes, mut silent, mut failure) = (Vec::new(), Vec::new(), None);
        for member in &self.members {
            match answers.swap_remove(&member.address) {
                Some(Ok(Answer { mut node, .. })) if node.id() == member.id => {
                    node.member.address = member.address.clone();
                    nodes.push(node);
                    continue;
                }
                Some(Err(error)) if !member.slots.is_empty() => failure = Some(error),
                // The address of a node that has failed may be another's by now.
                Some(answer) => _ = answers.insert(member.address.clone(), answer),
                None => {}
            }
            silent.push(member.clone());
        }
        let role = self.endpoint.role;
        Layout::new(nodes, silent)
            .map_err(|error| failure.unwrap_or(error.context(format!("in the {role}"))))
    }

    /// Whether it tells of the same cluster as before. A node that has been reset does not.
    fn is_guide(&self, answer: &Answer) -> bool {
        let is_known = |it: &Member| self.members.iter().any(|known| known.id == it.id);
        answer.members.iter().any(|it| !it.slots.is_empty()) && answer.members.iter().any(is_known)
    }

    fn ask_seed(&self) -> Result<Vec<Member>> {
        let Endpoint { seed, role, .. } = self.endpoint;
        let (_, answer) = ask(self.endpoint, seed, None)?;
        ensure!(
            self.members.is_empty() || self.is_guide(&answer),
            "{seed} is no longer a node of the {role}"
        );
        Ok(answer.members)
    }

    /// Asks those that have not been, all at once.
    fn ask_members(&mut self, answers: &mut IndexMap<Address, Result<Answer>>) {
        let endpoint = self.endpoint;
        thread::scope(|scope| {
            let addresses = self.members.iter().map(|member| &member.address);
            let threads = Vec::from_iter(addresses.filter(|it| !answers.contains_key(*it)).map(
                |address| {
                    let kept = self.connections.remove(address);
                    (address, scope.spawn(move || ask(endpoint, address, kept)))
                },
            ));
            for (address, thread) in threads {
                let asked = thread.join().expect("asking does not panic");
                let answer = asked.map(|(connection, answer)| {
                    self.connections.insert(address.clone(), connection);
                    answer
                });
                answers.insert(address.clone(), answer);
            }
        });
    }
}

fn ask(
    endpoint: &Endpoint,
    address: &Address,
    kept: Option<Connection>,
) -> Result<(Connection, Answer)> {
    let mut connection = kept.map_or_else(|| endpoint.connect(address, PATIENCE), Ok)?;
    let (asked_at, info) = (crate::now(), connection.info("default")?);
    let members = match info.number("cluster_enabled") {
        0 => vec![Member::standalone(address)],
        _ => (connection.call(&[&"CLUSTER", &"NODES"])?.text().lines())
            .filter_map(|line| Member::parse(line, address))
            .collect(),
    };
    let myself = members.iter().find(|member| member.is_myself);
    let node = Node {
        member: (myself.cloned())
            .with_context(|| format!("{} does not list itself", connection.peer))?,
        clock_lead: (info.number("server_time_usec") / 1000) as Millis - asked_at + 1,
        info,
    };
    Ok((connection, Answer { node, members }))
}
