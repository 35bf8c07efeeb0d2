//! Reads what `redis-cli MONITOR` prints: `1700000000.123456 [0 10.0.0.1:5000] "get" "a"`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tessera_protocol::split_words;

use super::source::{Command, MAX_BYTES, Source};
use crate::net::reply::excerpt;

/// Times may go back by this much, as they do between threads or when a clock is adjusted.
const MAX_STEP_BACK: u64 = 1_000_000_000;

pub(super) struct Monitor {
    path: PathBuf,
    input: BufReader<File>,
    line: Vec<u8>,
    number: u64,
    latest: u64,
    was_cut_short: bool,
}

impl Monitor {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            input: BufReader::with_capacity(64 << 10, File::open(path)?),
            line: Vec::new(),
            number: 0,
            latest: 0,
            was_cut_short: false,
        })
    }

    fn read(&mut self) -> Result<Option<Command>> {
        loop {
            self.line.clear();
            self.number += 1;
            let mut input = self.input.by_ref().take(MAX_BYTES as u64);
            match input.read_until(b'\n', &mut self.line)? {
                0 => return Ok(None),
                MAX_BYTES => bail!("it is longer than {} MiB", MAX_BYTES >> 20),
                _ => {}
            }
            let line = self.line.strip_prefix("\u{feff}".as_bytes());
            let line = line.unwrap_or(&self.line).trim_ascii();
            // A capture that is taken without redis-cli has the marks of RESP's simple strings.
            let line = line.strip_prefix(b"+").unwrap_or(line);
            // MONITOR escapes it, so here it ends a line, and would pass for a space.
            ensure!(
                !line.contains(&b'\r'),
                "lines must end in LF or CRLF, not in CR alone"
            );
            if is_remark(line) {
                continue;
            }
            let Some(command) = parse(line) else {
                self.was_cut_short = !self.line.ends_with(b"\n") && self.latest > 0;
                ensure!(
                    self.was_cut_short,
                    "expected TIME [DB CLIENT] \"COMMAND\" ..., as MONITOR prints, not {}",
                    excerpt(line).replace("\\\"", "\"")
                );
                return Ok(None);
            };
            let time = command.time.unwrap_or_default();
            ensure!(
                time >= self.latest.saturating_sub(MAX_STEP_BACK),
                "its time is before that of an earlier line. Join captures with sort -s -m -n"
            );
            self.latest = self.latest.max(time);
            return Ok(Some(command));
        }
    }
}

/// What redis-cli says itself, and what people add.
fn is_remark(line: &[u8]) -> bool {
    matches!(line, b"" | b"^C" | [b'#', ..])
        || line.eq_ignore_ascii_case(b"OK")
        || line.starts_with(b"Error: ")
        || line.starts_with(b"Warning: ")
}

fn parse(line: &[u8]) -> Option<Command> {
    // An IPv6 address has brackets too, but no space after them.
    let is_end = |pair: &[u8]| pair[0] == b']' && pair[1].is_ascii_whitespace();
    let (head, words) = line.split_at(line.windows(2).position(is_end)?);
    let (time, rest) = str::from_utf8(head).ok()?.split_once('[')?;
    let (db, client) = rest.split_once(char::is_whitespace)?;
    let (seconds, fraction) = time.trim().split_once('.').unwrap_or((time.trim(), "0"));
    let scale = 10_u64.pow(9_u32.checked_sub(fraction.len().try_into().ok()?)?);
    let nanos = u64::from(seconds.parse::<u32>().ok()?) * 1_000_000_000;
    Some(Command {
        time: Some(nanos + fraction.parse::<u64>().ok()? * scale),
        client: client.trim().into(),
        db: db.parse().ok()?,
        words: (split_words(&words[1..]).ok()).filter(|words| !words.is_empty())?,
    })
}

impl Source for Monitor {
    fn next(&mut self) -> Result<Option<Command>> {
        self.read().with_context(|| self.place())
    }

    fn was_cut_short(&self) -> bool {
        self.was_cut_short
    }

    fn place(&self) -> String {
        format!("{}, line {}", self.path.display(), self.number)
    }
}
