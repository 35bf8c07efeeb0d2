//! Reads keys in pages, and sums the hashes of their elements, so that neither the encoding nor the order of
//! a scan matters. An element whose place matters is hashed together with that.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, bail};
use tessera_protocol::{Frame, parse_double, slot};
use tessera_shard::Words;

use super::hyperloglog;
use crate::client::{Batch, Reply, Router};
use crate::quoted;
use crate::scratch::Scratch;

/// How many keys are read side by side, and the size of a page in elements and in bytes.
pub(super) const KEYS: usize = 64;
const PAGE: usize = 256;
const PAGE_BYTES: usize = 128 << 10;
const LAST_INDEX: u64 = u64::MAX - 1;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Fingerprint {
    /// As TYPE gives it.
    kind: String,
    deadline: i64,
    value: u64,
    field_deadlines: u64,
    groups: u64,
}

impl Fingerprint {
    /// What differs between the source's and the target's.
    pub(super) fn difference(&self, target: &Self) -> String {
        let time = |it: &Self| {
            if it.deadline < 0 {
                "none".into()
            } else {
                it.deadline.to_string()
            }
        };
        match [&*self.kind, &*target.kind] {
            [_, "none"] => return "only on the source".into(),
            ["none", _] => return "only on the target".into(),
            [one, other] if one != other => {
                return format!("the type is {one} on the source, and {other} on the target");
            }
            _ => {}
        }
        let deadlines = format!(
            "the deadline is {} on the source, and {} on the target",
            time(self),
            time(target)
        );
        let parts = [
            (self.value != target.value, "the values differ"),
            (
                self.field_deadlines != target.field_deadlines,
                "the deadlines of fields differ",
            ),
            (self.groups != target.groups, "the consumer groups differ"),
            (self.deadline != target.deadline, &deadlines),
        ];
        Vec::from_iter(
            parts
                .iter()
                .filter(|(differs, _)| *differs)
                .map(|(_, text)| *text),
        )
        .join("; ")
    }
}

/// One request about a key. Those of pages say where to go on.
enum Step {
    Type,
    Deadline,
    Text(usize),
    Items(usize),
    Scores(usize),
    Members(String),
    Fields(String),
    FieldDeadlines(Vec<Box<[u8]>>),
    Entries(String),
    Groups,
    Pending(Box<[u8]>, String),
    Cells(u64),
    Samples(u64),
    Vectors(Vec<u8>),
    Vector(Box<[u8]>),
    VectorAttributes(Box<[u8]>),
    /// A command that describes the key, and the fields of its reply that count. With none, all of it does.
    Summary(&'static str, &'static [&'static str]),
    /// For a type that has no pages.
    Dump,
}

fn first_steps(kind: &str) -> Vec<Step> {
    const STREAM: &[&str] = &["last-generated-id", "max-deleted-entry-id", "entries-added"];
    const SERIES: &[&str] = &["retentionTime", "labels", "sourceKey", "rules"];
    match kind {
        "none" => Vec::new(),
        "string" => vec![Step::Text(0)],
        "list" => vec![Step::Items(0)],
        "zset" => vec![Step::Scores(0)],
        "set" => vec![Step::Members("0".into())],
        "hash" => vec![Step::Fields("0".into())],
        "stream" => vec![
            Step::Entries("-".into()),
            Step::Groups,
            Step::Summary("XINFO STREAM", STREAM),
        ],
        "array" => vec![Step::Cells(0), Step::Summary("ARNEXT", &[])],
        "TSDB-TYPE" => vec![Step::Samples(0), Step::Summary("TS.INFO", SERIES)],
        "vectorset" => vec![Step::Vectors(b"-".into())],
        // Its centroids depend on when it was read or saved.
        "TDIS-TYPE" => vec![
            Step::Summary("TDIGEST.INFO", &["Compression", "Observations"]),
            Step::Summary("TDIGEST.MIN", &[]),
            Step::Summary("TDIGEST.MAX", &[]),
        ],
        _ => vec![Step::Dump],
    }
}

fn add(sum: &mut u64, element: impl Hash) {
    let mut hasher = DefaultHasher::new();
    element.hash(&mut hasher);
    *sum = sum.wrapping_add(hasher.finish());
}

/// Servers spell numbers in different ways, and one of Redis's encodings loses the sign of zero.
fn number(reply: &Frame) -> Option<f64> {
    parse_double(reply.bytes()).map(|number| number + 0.0)
}

/// A reply's texts, whatever their forms on the wire.
struct Exact<'a>(&'a Frame);

impl Hash for Exact<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self.0 {
            Frame::Array(items) => Vec::from_iter(items.iter().map(Exact)).hash(hasher),
            Frame::Integer(_) => self.0.text().as_bytes().hash(hasher),
            other => other.bytes().hash(hasher),
        }
    }
}

impl Step {
    fn request(&self, key: &[u8], batch: &mut Batch) {
        let mut push = |name: &str, rest: &[&dyn Words]| {
            let name = Vec::from_iter(name.split(' '));
            batch.push(slot(key), &[&[&name as &dyn Words, &key], rest].concat());
        };
        let count = &("COUNT", PAGE);
        match self {
            Self::Type => push("TYPE", &[]),
            Self::Deadline => push("PEXPIRETIME", &[]),
            Self::Text(at) => push("GETRANGE", &[at, &(at + PAGE_BYTES - 1)]),
            Self::Items(at) => push("LRANGE", &[at, &(at + PAGE - 1)]),
            Self::Scores(at) => push("ZRANGE", &[at, &(at + PAGE - 1), &"WITHSCORES"]),
            Self::Members(cursor) => push("SSCAN", &[&&**cursor, count]),
            Self::Fields(cursor) => push("HSCAN", &[&&**cursor, count]),
            Self::FieldDeadlines(names) => push("HPEXPIRETIME", &[&("FIELDS", names.len()), names]),
            Self::Entries(start) => push("XRANGE", &[&&**start, &"+", count]),
            Self::Groups => push("XINFO GROUPS", &[]),
            Self::Pending(group, start) => push("XPENDING", &[group, &&**start, &"+", &PAGE]),
            Self::Cells(at) => push("ARSCAN", &[at, &LAST_INDEX, &("LIMIT", PAGE)]),
            Self::Samples(time) => push("TS.RANGE", &[time, &"+", count]),
            Self::Vectors(start) => push("VRANGE", &[&&start[..], &"+", &PAGE]),
            Self::Vector(name) => push("VEMB", &[name, &"RAW"]),
            Self::VectorAttributes(name) => push("VGETATTR", &[name]),
            Self::Summary(name, _) => push(name, &[]),
            Self::Dump => push("DUMP", &[]),
        }
    }

    /// Adds the reply to the fingerprint, and gives the steps that it calls for.
    fn absorb(self, reply: &Frame, print: &mut Fingerprint, scratch: &mut Scratch) -> Vec<Self> {
        let (items, value, mut next) = (reply.items(), &mut print.value, Vec::new());
        let last_of_page = items.last().filter(|_| items.len() == PAGE);
        let after = |last: &Frame| format!("({}", last.item(0).text());
        let above = |last: &Frame| last.item(0).text().parse::<u64>().ok()?.checked_add(1);
        let cursor = || Some(reply.item(0).text()).filter(|it| it != "0");
        match self {
            Self::Type => {
                print.kind = reply.text();
                return first_steps(&print.kind);
            }
            Self::Deadline => print.deadline = reply.integer().unwrap_or(-1).max(-1),
            Self::Text(at) => {
                let bytes = reply.bytes();
                match (at == 0).then(|| hyperloglog::registers(bytes)).flatten() {
                    Some(registers) => add(value, registers),
                    None => add(value, (at, bytes)),
                }
                next.extend((bytes.len() == PAGE_BYTES).then_some(Self::Text(at + PAGE_BYTES)));
            }
            Self::Items(at) => {
                add(value, (at, Exact(reply)));
                next.extend(last_of_page.map(|_| Self::Items(at + PAGE)));
            }
            Self::Scores(at) => {
                for [member, score] in reply.pairs() {
                    add(value, (member.bytes(), number(score).map(f64::to_bits)));
                }
                next.extend((items.len() == 2 * PAGE).then_some(Self::Scores(at + PAGE)));
            }
            Self::Members(_) => {
                (reply.item(1).items().iter()).for_each(|member| add(value, member.bytes()));
                next.extend(cursor().map(Self::Members));
            }
            Self::Fields(_) => {
                let pairs = reply.item(1).pairs();
                pairs
                    .iter()
                    .for_each(|pair| add(value, pair.each_ref().map(Exact)));
                let names = Vec::from_iter(pairs.iter().map(|[name, _]| name.bytes().into()));
                next.extend((!names.is_empty()).then_some(Self::FieldDeadlines(names)));
                next.extend(cursor().map(Self::Fields));
            }
            Self::FieldDeadlines(names) => {
                for (name, time) in names
                    .iter()
                    .zip(items)
                    .filter(|(_, it)| it.integer() >= Some(0))
                {
                    add(&mut print.field_deadlines, (name, time.integer()));
                }
            }
            Self::Entries(_) => {
                items.iter().for_each(|entry| add(value, Exact(entry)));
                next.extend(last_of_page.map(after).map(Self::Entries));
            }
            // Redis does not tell its replicas of every consumer, so only those with pending entries count.
            Self::Groups => {
                for group in items {
                    let fields = ["name", "last-delivered-id", "entries-read"];
                    add(
                        &mut print.groups,
                        fields.map(|name| Exact(group.field(name))),
                    );
                    next.push(Self::Pending(
                        group.field("name").bytes().into(),
                        "-".into(),
                    ));
                }
            }
            Self::Pending(group, _) => {
                for entry in items {
                    let [id, consumer, _idle, deliveries] =
                        [0, 1, 2, 3].map(|at| Exact(entry.item(at)));
                    add(&mut print.groups, (&group, id, consumer, deliveries));
                }
                next.extend(last_of_page.map(|last| Self::Pending(group, after(last))));
            }
            Self::Cells(_) => {
                items.iter().for_each(|cell| add(value, Exact(cell)));
                let index = last_of_page.and_then(above).filter(|it| *it <= LAST_INDEX);
                next.extend(index.map(Self::Cells));
            }
            Self::Samples(_) => {
                for sample in items {
                    add(
                        value,
                        (
                            sample.item(0).integer(),
                            number(sample.item(1)).map(f64::to_bits),
                        ),
                    );
                }
                let time = last_of_page
                    .and_then(above)
                    .filter(|it| *it <= i64::MAX as u64);
                next.extend(time.map(Self::Samples));
            }
            Self::Vectors(_) => {
                for name in items.iter().map(Reply::bytes) {
                    next.extend([
                        Self::Vector(name.into()),
                        Self::VectorAttributes(name.into()),
                    ]);
                }
                next.extend(last_of_page.map(|last| Self::Vectors([b"(", last.bytes()].concat())));
            }
            Self::Vector(name) => {
                let scales =
                    [2, 3].map(|at| number(reply.item(at)).map(|it| (it as f32).to_bits()));
                add(
                    value,
                    (name, [0, 1].map(|at| reply.item(at).bytes()), scales),
                );
            }
            Self::VectorAttributes(name) => add(value, (name, reply.bytes())),
            Self::Summary(command, []) => match number(reply) {
                Some(number) => add(value, (command, number.to_bits())),
                None => add(value, (command, Exact(reply))),
            },
            Self::Summary(_, names) => {
                (names.iter()).for_each(|name| add(value, (name, Exact(reply.field(name)))));
            }
            Self::Dump => match scratch.canonical(reply.bytes()) {
                Ok(canonical) => add(value, canonical.bytes()),
                // Only the same module reads it. The version and the checksum are left out.
                Err(_) => add(
                    value,
                    &reply.bytes()[..reply.bytes().len().saturating_sub(10)],
                ),
            },
        }
        next
    }
}

/// Whether an error says that the key is no longer what it was a moment ago.
fn tells_of_change(error: &str) -> bool {
    let signs = ["WRONGTYPE", "NOGROUP", "no such key", "key does not exist"];
    signs.iter().any(|sign| error.contains(sign))
}

/// Each round sends the next steps of all keys. Whole values are read a few at a time.
pub(super) fn read(
    router: &mut Router,
    scratch: &mut Scratch,
    keys: &[&[u8]],
) -> Result<Vec<Fingerprint>> {
    let mut prints = vec![Fingerprint::default(); keys.len()];
    let mut steps =
        Vec::from_iter((0..keys.len()).flat_map(|at| [(at, Step::Type), (at, Step::Deadline)]));
    while !steps.is_empty() {
        let (mut batch, mut wholes) = (Batch::default(), 0);
        let waits = |(_, step): &mut (usize, Step)| {
            wholes += usize::from(matches!(step, Step::Dump));
            wholes > 8
        };
        let waiting = Vec::from_iter(steps.extract_if(.., waits));
        (steps.iter()).for_each(|(at, step)| step.request(keys[*at], &mut batch));
        for ((at, step), reply) in std::mem::replace(&mut steps, waiting)
            .into_iter()
            .zip(router.exchange(&batch))
        {
            match (reply.error(), &step) {
                (None, _) => {
                    let next = step.absorb(&reply, &mut prints[at], scratch);
                    steps.extend(next.into_iter().map(|step| (at, step)));
                }
                (Some(error), Step::FieldDeadlines(_))
                    if error.starts_with("ERR unknown command") => {}
                // Two keys that are both torn must not agree by that.
                (Some(error), _) if tells_of_change(&error) => {
                    add(&mut prints[at].value, router.role())
                }
                (Some(error), _) => bail!(
                    "{} cannot be read on the {}: {error}",
                    quoted(keys[at]),
                    router.role()
                ),
            }
        }
    }
    Ok(prints)
}
