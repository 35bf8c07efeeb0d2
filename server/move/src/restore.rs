//! Puts whole values on the target.

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use tessera_protocol::{Frame, slot};
use tessera_shard::{Attributes, is_shared};

use crate::client::{Batch, Endpoint, Layout, PATIENCE, Reply, Router};
use crate::quoted;
use crate::scratch::Scratch;

/// The longest payload. A request to Tessera has under 4 GiB.
pub(crate) const MAX_VALUE: usize = 4000 << 20;
/// The settings that bound a request.
const LIMITS: [&str; 2] = ["proto-max-bulk-len", "client-query-buffer-limit"];

/// What a key is to be.
pub(crate) struct Value {
    pub(crate) key: Box<[u8]>,
    /// `None` if there is to be no such key.
    pub(crate) payload: Option<Vec<u8>>,
    pub(crate) attributes: Attributes,
}

impl Value {
    pub(crate) fn size(&self) -> usize {
        self.key.len() + self.payload.as_ref().map_or(0, Vec::len)
    }
}

pub(crate) struct Restorer {
    /// The target takes a request of this size with room to spare.
    pub(crate) max_request: usize,
    /// Only Tessera reads both Redis's newer encodings and Valkey's.
    reads_all: bool,
    /// Held while a node's limits are raised.
    raising: Mutex<()>,
}

impl Restorer {
    pub(crate) fn new(target: &Endpoint, layout: &Layout) -> Result<Self> {
        let mut least = u64::MAX;
        for node in &layout.nodes {
            let mut connection = target.connect(node.address(), PATIENCE)?;
            for name in LIMITS {
                least = least.min(connection.setting(name)?);
            }
        }
        Ok(Self {
            max_request: (least / 2) as usize,
            reads_all: layout.nodes.iter().all(|node| node.info.is_tessera()),
            raising: Mutex::default(),
        })
    }

    /// Gives for each value the passing error that it has met, if any. Any other error ends the move.
    pub(crate) fn restore(
        &self,
        (router, scratch): (&mut Router, &mut Scratch),
        values: &[Value],
    ) -> Result<Vec<Option<String>>> {
        let mut batch = Batch::default();
        let (mut ranges, mut outcomes) = (Vec::new(), Vec::new());
        for value in values {
            let start = batch.len();
            outcomes.push(match value.size() > self.max_request {
                true => self.restore_large((router, scratch), value)?,
                false => self.push(&mut batch, scratch, value).map(|()| None)?,
            });
            ranges.push(start..batch.len());
        }
        let replies = router.exchange(&batch);
        for ((value, range), outcome) in values.iter().zip(ranges).zip(&mut outcomes) {
            *outcome = outcome.take().or(judge(value, &replies[range])?);
        }
        Ok(outcomes)
    }

    fn push(&self, batch: &mut Batch, scratch: &mut Scratch, value: &Value) -> Result<()> {
        let (key, slot) = (&*value.key, slot(&value.key));
        let Some(payload) = value.payload.as_deref() else {
            batch.push(slot, &[&"UNLINK", &key]);
            return Ok(());
        };
        let Attributes {
            deadline,
            idle_seconds,
            frequency,
        } = value.attributes;
        let deadline = deadline.map_or(0, |time| time.max(1));
        if self.reads_all || is_shared(payload) {
            let usage = (frequency.map(|count| ("FREQ", u64::from(count))))
                .or(idle_seconds.map(|seconds| ("IDLETIME", u64::from(seconds))));
            batch.push(
                slot,
                &[
                    &"RESTORE",
                    &key,
                    &deadline,
                    &payload,
                    &("REPLACE", "ABSTTL"),
                    &usage,
                ],
            );
            return Ok(());
        }
        let deadline = deadline.to_string();
        let words = [
            b"RESTORE",
            key,
            deadline.as_bytes(),
            payload,
            b"REPLACE",
            b"ABSTTL",
        ];
        let requests = (scratch.effects(&words))
            .with_context(|| format!("the key {} cannot be read", quoted(key)))?;
        (requests.iter()).for_each(|request| batch.push_encoded(slot, request));
        Ok(())
    }

    /// Raises the limits of the key's node for the time that it takes.
    fn restore_large(
        &self,
        (router, scratch): (&mut Router, &mut Scratch),
        value: &Value,
    ) -> Result<Option<String>> {
        ensure!(value.size() <= MAX_VALUE, too_large(&value.key));
        let (_raising, slot) = (self.raising.lock(), slot(&value.key));
        let (mut reading, mut raising, mut lowering, mut batch) = <[Batch; 4]>::default().into();
        reading.push(slot, &[&("CONFIG", "GET"), &&LIMITS[..]]);
        let limits = router.exchange(&reading);
        if let Some(error) = judge(value, &limits)? {
            return Ok(Some(error));
        }
        self.push(&mut batch, scratch, value)?;
        for name in LIMITS {
            let old = limits[0].field(name);
            // A value that is converted may grow.
            let new = (4 * value.size() as i64).max(old.integer().unwrap_or(0));
            raising.push(slot, &[&("CONFIG", "SET"), &(name, new)]);
            lowering.push(slot, &[&("CONFIG", "SET"), &(name, old.bytes())]);
        }
        let replies = [raising, batch, lowering].map(|batch| router.exchange(&batch));
        judge(value, &replies.concat())
    }
}

fn too_large(key: &[u8]) -> String {
    let (key, most) = (quoted(key), MAX_VALUE >> 20);
    format!("the key {key} has over {most} MiB, which is too much for one request")
}

fn judge(value: &Value, replies: &[Frame]) -> Result<Option<String>> {
    match replies
        .iter()
        .find_map(|it| Some((it.is_passing(), it.error()?)))
    {
        Some((false, error)) => bail!("the target refuses the key {}: {error}", quoted(&value.key)),
        passing => Ok(passing.map(|(_, error)| error)),
    }
}
