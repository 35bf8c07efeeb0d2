//! A load that checks what it reads.
//!
//! Each operation reads a key and then writes its next version, and at the end every key is read
//! once more. So no write is overwritten, or left, before it has been looked for.

mod register;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, bail, ensure};
use tessera_protocol::{encode_request, parse_integer};

use self::register::{HEADER_LEN, Register, Seal};
use crate::engine::job::{Context, Job, Outbox, Sent, Workload};
use crate::engine::keys::Turn;
use crate::engine::template::Operation;
use crate::net::reply::{Reply, excerpt};
use crate::options::Settings;
use crate::stats::Stats;
use crate::stats::outcomes::{Checked, MAX_EXAMPLES};

const NAMES: [&str; 4] = ["GET", "SET", "WAIT", "UNLINK"];
const GET: usize = 0;
const SET: usize = 1;
const WAIT: usize = 2;
const UNLINK: usize = 3;
const MAX_WAIT_MS: u128 = 1000;

#[derive(Default)]
struct Book {
    /// The keys that have been used, and not yet read for the last time.
    registers: HashMap<u64, Register>,
    serial: u64,
    /// Since when no write has been acknowledged, if one has been refused.
    refused_since: Option<u64>,
    counts: Checked,
}

pub(super) struct Check<'a> {
    settings: &'a Settings,
    names: Vec<String>,
    /// No other run's keys start with it.
    prefix: String,
    seal: Seal,
    turn: Turn,
    book: Mutex<Book>,
}

impl<'a> Check<'a> {
    pub(super) fn new(settings: &'a Settings) -> Result<Self> {
        ensure!(
            settings.value_size.least() >= HEADER_LEN as u64,
            "--check needs a --value-size of at least {HEADER_LEN}"
        );
        ensure!(
            settings.keys >= u64::from(settings.connections) * u64::from(settings.pipeline),
            "--check needs a key for each operation in flight: raise --keys"
        );
        let prefix = settings.key_prefix.as_deref().unwrap_or_default();
        Ok(Self {
            settings,
            names: NAMES.map(String::from).into(),
            prefix: format!(
                "{prefix}loadgen:{:08x}:",
                RandomState::new().hash_one(()) as u32
            ),
            seal: Seal::default(),
            turn: Turn::default(),
            book: Mutex::default(),
        })
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().expect("no thread panics")
    }

    fn key_name(&self, key: u64) -> String {
        format!("{}{key:012}", self.prefix)
    }

    fn send(&self, row: usize, operation: Operation, value: Option<&[u8]>, outbox: &mut Outbox) {
        let key = self.key_name(operation.key);
        let words = [
            NAMES[row].as_bytes(),
            key.as_bytes(),
            value.unwrap_or_default(),
        ];
        encode_request(
            &mut outbox.bytes,
            &words[..2 + usize::from(value.is_some())],
        );
        outbox.expect(row, operation);
    }

    /// Compares the reply of a GET, which is no error, with what its key should hold.
    fn verify(&self, key: u64, reply: &Reply, book: &mut Book) {
        let value = reply.leaves().next();
        let version = value.map(|value| self.seal.version(key, value).ok_or(value));
        let fault = match version.transpose() {
            Ok(version) => {
                let lost = book.registers.entry(key).or_default().read(version);
                book.counts.lost += lost;
                (lost > 0).then(|| format!("lost its last {lost}"))
            }
            Err(value) => {
                book.counts.corrupt += 1;
                Some(format!("held \"{}\"", excerpt(value)))
            }
        };
        if let Some(fault) = fault.filter(|_| book.counts.examples.len() < MAX_EXAMPLES) {
            (book.counts.examples).push(format!("{} {fault}", self.key_name(key)));
        }
    }

    /// Ends the operation whose last command this is.
    fn settle(&self, sent: &Sent, has_succeeded: bool, context: &mut Context) {
        let book = &mut *self.book();
        let register = book.registers.entry(sent.operation.key).or_default();
        let is_acknowledged = !std::mem::take(&mut register.is_spoiled) && has_succeeded;
        register.is_busy = false;
        if is_acknowledged {
            register.acknowledge(sent.operation.serial);
            book.counts.acknowledged += 1;
        } else if sent.row != GET {
            register.doubt(sent.operation.serial);
            book.counts.unconfirmed += 1;
        }
        if let Some(since) = book.refused_since {
            context.note_outage(since);
        }
        book.refused_since = (!is_acknowledged).then_some(context.now);
    }
}

impl Workload for Check<'_> {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn jobs(&self) -> Vec<Box<dyn Job + '_>> {
        (0..self.settings.connections)
            .map(|_| Box::new(Writer(self)) as _)
            .collect()
    }

    fn epilogue(&self) -> Option<(Box<dyn Workload + '_>, u64)> {
        let keys: Vec<_> = self.book().registers.keys().copied().collect();
        let (count, keys) = (keys.len() as u64, Mutex::new(keys));
        (count > 0).then(|| (Box::new(ReadBack { check: self, keys }) as _, count))
    }

    fn account(&self, stats: &mut Stats) {
        let book = self.book();
        stats.checked = Some(Checked {
            unverified: book.registers.len() as u64,
            ..book.counts.clone()
        });
    }
}

struct Writer<'a>(&'a Check<'a>);

impl Job for Writer<'_> {
    fn start(&mut self, start: u64, outbox: &mut Outbox, context: &mut Context) {
        let Settings {
            key_minimum: first,
            keys,
            ..
        } = *self.0.settings;
        let (mut key, mut book) = (context.keys.draw(&self.0.turn), self.0.book());
        while std::mem::replace(&mut book.registers.entry(key).or_default().is_busy, true) {
            key = first + (key - first + 1) % keys;
        }
        book.serial += 1;
        let serial = book.serial;
        self.0
            .send(GET, Operation { key, serial, start }, None, outbox);
    }

    fn resume(
        &mut self,
        sent: &Sent,
        reply: &Reply,
        outbox: &mut Outbox,
        context: &mut Context,
    ) -> Result<()> {
        let (check, settings, operation) = (self.0, self.0.settings, sent.operation);
        if sent.row != GET || reply.error.is_some() {
            let replicas = || reply.leaves().next().and_then(parse_integer);
            let is_copied = sent.row != WAIT || replicas() >= settings.wait.map(i64::from);
            check.settle(sent, reply.error.is_none() && is_copied, context);
            return Ok(());
        }
        let version = {
            let book = &mut *check.book();
            check.verify(operation.key, reply, book);
            book.registers[&operation.key].version(operation.serial)
        };
        let len = context.keys.choose(&settings.value_size) as usize;
        let random = settings.random_values.then_some(&mut context.keys);
        let value = check.seal.value(operation.key, version, len, random);
        check.send(SET, operation, Some(&value), outbox);
        if let Some(replicas) = settings.wait {
            let millis = (settings.timeout.as_millis() / 2).clamp(1, MAX_WAIT_MS);
            encode_request(
                &mut outbox.bytes,
                &["WAIT", &replicas.to_string(), &millis.to_string()],
            );
            outbox.expect(WAIT, operation);
        }
        Ok(())
    }

    fn fail(&mut self, sent: &Sent, context: &mut Context) -> Result<()> {
        match sent.is_last {
            true => self.0.settle(sent, false, context),
            false => {
                self.0
                    .book()
                    .registers
                    .entry(sent.operation.key)
                    .or_default()
                    .is_spoiled = true
            }
        }
        Ok(())
    }
}

/// Reads each key for the last time, and deletes it. It ends at the first read that fails.
struct ReadBack<'a> {
    check: &'a Check<'a>,
    keys: Mutex<Vec<u64>>,
}

impl Workload for ReadBack<'_> {
    fn names(&self) -> &[String] {
        &self.check.names
    }

    fn jobs(&self) -> Vec<Box<dyn Job + '_>> {
        (0..self.check.settings.connections)
            .map(|_| Box::new(self) as _)
            .collect()
    }
}

impl Job for &ReadBack<'_> {
    fn start(&mut self, start: u64, outbox: &mut Outbox, _: &mut Context) {
        let key = self.keys.lock().expect("no thread panics").pop();
        let key = key.expect("there are as many operations as keys");
        self.check.send(
            GET,
            Operation {
                key,
                serial: 0,
                start,
            },
            None,
            outbox,
        );
    }

    fn resume(
        &mut self,
        sent: &Sent,
        reply: &Reply,
        outbox: &mut Outbox,
        _: &mut Context,
    ) -> Result<()> {
        match (sent.row, reply.error) {
            (GET, Some(error)) => bail!("GET failed: {}", excerpt(error)),
            (GET, None) => {
                let book = &mut *self.check.book();
                self.check.verify(sent.operation.key, reply, book);
                book.registers.remove(&sent.operation.key);
                self.check.send(UNLINK, sent.operation, None, outbox);
            }
            _ => {}
        }
        Ok(())
    }

    fn fail(&mut self, sent: &Sent, _: &mut Context) -> Result<()> {
        ensure!(sent.row != GET, "a GET got no reply");
        Ok(())
    }
}
