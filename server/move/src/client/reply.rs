//! The parts of replies. A part that a reply lacks is null, which reads as empty.

use std::collections::HashMap;

use tessera_protocol::{Frame, parse_integer};

/// Errors that tell of a node's state, and not of the request. IOERR stands for a lost connection.
const PASSING: &str = "ASK BUSY CLUSTERDOWN IOERR LOADING MASTERDOWN MISCONF MOVED NOREPLICAS \
    READONLY TRYAGAIN UNBLOCKED";

pub(crate) trait Reply {
    fn frame(&self) -> &Frame;

    fn bytes(&self) -> &[u8] {
        match self.frame() {
            Frame::Bulk(bytes) | Frame::Status(bytes) | Frame::BigNumber(bytes) => bytes,
            _ => &[],
        }
    }

    /// A number in any form has its digits.
    fn text(&self) -> String {
        match self.frame() {
            Frame::Integer(number) => number.to_string(),
            _ => String::from_utf8_lossy(self.bytes()).into(),
        }
    }

    fn integer(&self) -> Option<i64> {
        match self.frame() {
            Frame::Integer(number) => Some(*number),
            _ => parse_integer(self.bytes()),
        }
    }

    fn items(&self) -> &[Frame] {
        match self.frame() {
            Frame::Array(items) => items,
            _ => &[],
        }
    }

    fn item(&self, at: usize) -> &Frame {
        self.items().get(at).unwrap_or(&Frame::Null)
    }

    fn pairs(&self) -> &[[Frame; 2]] {
        self.items().as_chunks().0
    }

    /// The value that follows a name.
    fn field(&self, name: &str) -> &Frame {
        let pair = (self.pairs().iter()).find(|[own, _]| own.bytes() == name.as_bytes());
        pair.map_or(&Frame::Null, |[_, value]| value)
    }

    fn error(&self) -> Option<String> {
        match self.frame() {
            Frame::Error(text) => Some(String::from_utf8_lossy(text).into()),
            _ => None,
        }
    }

    /// An error's first word.
    fn code(&self) -> Option<&[u8]> {
        match self.frame() {
            Frame::Error(text) => text.split(|byte| *byte == b' ').next(),
            _ => None,
        }
    }

    /// Whether it is an error that the same request need not get later.
    fn is_passing(&self) -> bool {
        (self.code()).is_some_and(|code| PASSING.split(' ').any(|it| it.as_bytes() == code))
    }

    /// Whether it is TS.INFO's reply for a series at either end of a compaction rule.
    fn tells_of_rules(&self) -> bool {
        !self.field("rules").items().is_empty() || *self.field("sourceKey") != Frame::Null
    }
}

impl Reply for Frame {
    fn frame(&self) -> &Frame {
        self
    }
}

/// The fields of INFO.
#[derive(Default)]
pub(crate) struct Info(HashMap<String, String>);

impl Info {
    pub(crate) fn of(reply: &Frame) -> Self {
        let text = reply.text();
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Self(
            fields
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    pub(crate) fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub(crate) fn number(&self, name: &str) -> u64 {
        self.text(name).parse().unwrap_or(0)
    }

    pub(crate) fn is_primary(&self) -> bool {
        self.text("role") == "master"
    }

    pub(crate) fn is_tessera(&self) -> bool {
        self.0.contains_key("tessera_version")
    }

    pub(crate) fn is_valkey(&self) -> bool {
        self.0.contains_key("valkey_version")
    }

    /// The replication id. It changes whenever the node may have lost writes.
    pub(crate) fn history(&self) -> &str {
        self.text("master_replid")
    }

    pub(crate) fn offset(&self) -> u64 {
        self.number("master_repl_offset")
    }

    /// The number of each database that has keys, and how many.
    pub(crate) fn databases(&self) -> impl Iterator<Item = (u64, u64)> {
        let read = |(name, value): (&String, &String)| {
            let keys = value.strip_prefix("keys=")?.split(',').next()?;
            Some((name.strip_prefix("db")?.parse().ok()?, keys.parse().ok()?))
        };
        self.0.iter().filter_map(read).filter(|(_, keys)| *keys > 0)
    }

    pub(crate) fn keys(&self) -> u64 {
        self.databases().map(|(_, keys)| keys).sum()
    }
}
