//! Turns a capture's commands into operations for the replay's connections.
//!
//! An operation is one command or one transaction, so clients that share a connection cannot
//! get into each other's. It selects its database if the connection has another.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use anyhow::{Result, ensure};
use tessera_protocol::encode_request;

use super::guard::{self, Treatment};
use super::source::{self, Command, MAX_BYTES, Source};
use crate::engine::job::UNCOUNTED;
use crate::net::reply::excerpt;
use crate::options::Settings;
use crate::stats::outcomes::{Reason, Skipped};

/// Further names share one row.
const MAX_NAMES: usize = 500;
/// What an open transaction takes besides its commands.
const TRANSACTION_COST: usize = 256;
const SELECT_ROW: usize = 0;

#[derive(Default)]
pub(super) struct Recorded {
    /// Nanoseconds from the first operation.
    pub(super) time: u64,
    pub(super) connection: usize,
    pub(super) bytes: Vec<u8>,
    /// One for each command.
    pub(super) rows: Vec<usize>,
    /// The databases of its first and its last command.
    dbs: (u32, u32),
    selects: bool,
}

impl Recorded {
    fn in_db(db: u32) -> Self {
        Self {
            dbs: (db, db),
            ..Self::default()
        }
    }

    fn push(&mut self, row: usize, words: &[impl AsRef<[u8]>]) {
        encode_request(&mut self.bytes, words);
        self.rows.push(row);
    }

    fn select(&mut self, db: u32) {
        self.push(SELECT_ROW, &["SELECT", &db.to_string()]);
        (self.dbs.1, self.selects) = (db, true);
    }
}

pub(super) struct Reader<'a> {
    source: Box<dyn Source>,
    settings: &'a Settings,
    /// Each row's name, in the order in which they first came.
    pub(super) names: Vec<String>,
    rows: HashMap<String, usize>,
    /// The first clients, which have a connection each. Later ones share those.
    clients: HashMap<Vec<u8>, usize>,
    pub(super) has_more_clients: bool,
    /// Each connection's database, unless that depends on whether a transaction ran.
    dbs: Vec<Option<u32>>,
    transactions: HashMap<Vec<u8>, Recorded>,
    open_bytes: usize,
    /// The client whose script ran last.
    caller: Vec<u8>,
    /// The first operation's time, once it is known whether it has one.
    pub(super) origin: Option<Option<u64>>,
    latest: u64,
    skipped: BTreeMap<(Reason, &'static str), u64>,
}

impl<'a> Reader<'a> {
    pub(super) fn open(path: &Path, settings: &'a Settings) -> Result<Self> {
        Ok(Self {
            source: source::open(path)?,
            settings,
            names: vec!["SELECT".into()],
            rows: HashMap::new(),
            clients: HashMap::new(),
            has_more_clients: false,
            dbs: vec![Some(0); settings.connections as usize],
            transactions: HashMap::new(),
            open_bytes: 0,
            caller: Vec::new(),
            origin: None,
            latest: 0,
            skipped: BTreeMap::new(),
        })
    }

    pub(super) fn next(&mut self) -> Result<Option<Recorded>> {
        while let Some(mut command) = self.source.next()? {
            let Some(operation) = self.take(&mut command)? else {
                continue;
            };
            let origin = *self.origin.get_or_insert(command.time);
            let since = origin
                .zip(command.time)
                .map(|(origin, time)| time.saturating_sub(origin));
            self.latest = self.latest.max(since.unwrap_or_default());
            return Ok(Some(self.assign(operation, command.client)));
        }
        Ok(None)
    }

    /// What has been left out so far.
    pub(super) fn skipped(&self) -> Vec<Skipped> {
        let open = self.transactions.values().map(|it| it.rows.len() as u64);
        let mut all = self.skipped.clone();
        *all.entry((Reason::Incomplete, "")).or_default() +=
            open.sum::<u64>() + u64::from(self.source.was_cut_short());
        let each = all.into_iter().filter(|(_, count)| *count > 0);
        let each = each.map(|((reason, name), count)| Skipped {
            reason,
            command: (!name.is_empty()).then(|| name.into()),
            count,
        });
        each.collect()
    }

    fn skip(&mut self, reason: Reason, name: &'static str) -> Result<Option<Recorded>> {
        *self.skipped.entry((reason, name)).or_default() += 1;
        Ok(None)
    }

    /// Gives the operation that the command completes.
    fn take(&mut self, command: &mut Command) -> Result<Option<Recorded>> {
        let name = excerpt(&command.words[0].to_ascii_uppercase());
        match (command.client == b"lua", self.settings.expand_scripts) {
            (true, false) => return self.skip(Reason::InScript, ""),
            (true, true) => command.client.clone_from(&self.caller),
            (false, true) if guard::is_script_call(&name) => {
                self.caller.clone_from(&command.client);
                return self.skip(Reason::Expanded, "");
            }
            (false, _) => {}
        }
        if name == "SELECT" {
            return Ok(None);
        }
        if self.settings.cluster && command.db > 0 {
            return self.skip(Reason::OtherDatabase, "");
        }
        let waits = match guard::treatment(&name, &command.words, &self.settings.allow_commands) {
            Treatment::Dangerous(name) => return self.skip(Reason::Dangerous, name),
            Treatment::OfTheConnection(name) => return self.skip(Reason::Connection, name),
            Treatment::SendWithoutWaiting => true,
            Treatment::Send => false,
        };
        let cost = |open: &Recorded| TRANSACTION_COST + command.client.len() + open.bytes.len();
        let mut open = self.transactions.remove(&command.client);
        self.open_bytes -= open.as_ref().map_or(0, cost);
        // A client that left within a transaction may have had the same address.
        if let Some(abandoned) = open.take_if(|_| name == "MULTI") {
            *self.skipped.entry((Reason::Incomplete, "")).or_default() +=
                abandoned.rows.len() as u64;
        }
        let ends = matches!(&name[..], "EXEC" | "DISCARD");
        if ends && open.is_none() {
            return self.skip(Reason::Incomplete, "");
        }
        let (row, goes_on) = (self.row(&name), name == "MULTI" || open.is_some() && !ends);
        let mut operation = open.unwrap_or_else(|| Recorded::in_db(command.db));
        if operation.dbs.1 != command.db {
            operation.select(command.db);
        }
        if waits && !goes_on {
            // No command blocks in a transaction, and the reply of EXEC holds its own.
            operation.push(UNCOUNTED, &["MULTI"]);
            operation.push(UNCOUNTED, &command.words);
            operation.push(row, &["EXEC"]);
        } else {
            operation.push(row, &command.words);
        }
        if !goes_on {
            return Ok(Some(operation));
        }
        self.open_bytes += cost(&operation);
        let (place, limit) = (|| self.source.place(), MAX_BYTES >> 20);
        ensure!(
            self.open_bytes <= MAX_BYTES,
            "{}: open transactions take over {limit} MiB",
            place()
        );
        self.transactions.insert(command.client.clone(), operation);
        Ok(None)
    }

    fn row(&mut self, name: &str) -> usize {
        let is_known = self.names.len() < MAX_NAMES || self.rows.contains_key(name);
        let name = if is_known { name } else { "others" };
        if let Some(row) = self.rows.get(name) {
            return *row;
        }
        self.rows.insert(name.into(), self.names.len());
        self.names.push(name.into());
        self.names.len() - 1
    }

    fn assign(&mut self, mut operation: Recorded, client: Vec<u8>) -> Recorded {
        let known = self.clients.len();
        let connection = match self.clients.get(&client) {
            Some(connection) => *connection,
            None if known < self.dbs.len() => *self.clients.entry(client).or_insert(known),
            None => {
                self.has_more_clients = true;
                // Every thread reads the whole capture, and all must agree.
                BuildHasherDefault::<DefaultHasher>::default().hash_one(client) as usize % known
            }
        };
        let after = (!operation.selects).then_some(operation.dbs.1);
        if std::mem::replace(&mut self.dbs[connection], after) != Some(operation.dbs.0) {
            let mut whole = Recorded::default();
            whole.select(operation.dbs.0);
            whole.bytes.append(&mut operation.bytes);
            whole.rows.append(&mut operation.rows);
            operation = whole;
        }
        Recorded {
            time: self.latest,
            connection,
            ..operation
        }
    }
}
