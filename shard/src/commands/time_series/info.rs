//! TS.INFO.

use tessera_protocol::Reply;

use super::{read, replies, rules};
use crate::types::time_series::Series;
use crate::types::time_series::samples::Samples;
use crate::{Args, CommandError, CommandResult, Db};

/// TS.INFO key [DEBUG]
pub(super) fn info(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    if args.len() > 2 {
        return Err(CommandError::WrongArity);
    }
    let (key, is_debug) = (args.key()?, args.keyword("DEBUG"));
    read(db, key)?;
    let entry = db.peek(key).expect("it was just found");
    let series = Series::of(entry).expect("it was just found");
    let (samples, view) = (&series.samples, series.view());
    reply.map(if is_debug { 16 } else { 14 });
    for (name, number) in [
        ("totalSamples", series.len()),
        ("memoryUsage", entry.memory()),
        (
            "firstTimestamp",
            view.first().unwrap_or_default().time as usize,
        ),
        (
            "lastTimestamp",
            view.last().unwrap_or_default().time as usize,
        ),
        ("retentionTime", series.retention() as usize),
        ("chunkCount", samples.chunks().len().max(1)),
        ("chunkSize", samples.chunk_size),
    ] {
        field(reply, name).count(number);
    }
    field(reply, "chunkType").status(samples.encoding.name());
    match (field(reply, "duplicatePolicy"), series.duplicate_policy) {
        (reply, Some(policy)) => reply.status(policy.name()),
        (reply, None) => reply.null(),
    }
    let labels = series
        .labels
        .iter()
        .map(|(name, value)| (name, Some(value)));
    replies::labels(field(reply, "labels"), series.labels.len(), labels);
    let source = rules::rule_into(db, key, series).and(series.source.as_ref());
    field(reply, "sourceKey").bulk_or_null(source);
    let live = Vec::from_iter(series.rules.iter().filter(|it| rules::is_live(db, key, it)));
    replies::entries(field(reply, "rules"), live.len());
    for rule in live {
        replies::entry(reply, &rule.destination, 3);
        reply.integer(rule.buckets.duration as i64);
        reply.status(rule.aggregator().name().to_uppercase());
        reply.integer(rule.buckets.alignment as i64);
    }
    field(reply, "ignoreMaxTimeDiff").integer(series.ignore.0 as i64);
    field(reply, "ignoreMaxValDiff").double(series.ignore.1);
    if is_debug {
        field(reply, "keySelfName").bulk(key);
        chunks(field(reply, "Chunks"), samples);
    }
    Ok(())
}

fn field<'r>(reply: &'r mut Reply, name: &str) -> &'r mut Reply {
    reply.status(name);
    reply
}

/// A series without samples is shown with one empty chunk, as it is saved.
fn chunks(reply: &mut Reply, samples: &Samples) {
    let count = samples.chunks().len().max(1);
    reply.array(count);
    for at in 0..count {
        let (chunk, room) = (samples.chunks().get(at), samples.chunk_size);
        let (len, size) = chunk.map_or((0, room), |it| {
            (it.len(), it.saved_size(at + 1 == count, room))
        });
        reply.map(5);
        field(reply, "startTimestamp").integer(chunk.map_or(-1, |it| it.first.time as i64));
        field(reply, "endTimestamp").integer(chunk.map_or(-1, |it| it.tail.last.time as i64));
        field(reply, "samples").count(len);
        field(reply, "size").count(size);
        let each = chunk.map_or(0.0, |_| size as f32 / len as f32);
        field(reply, "bytesPerSample").double(each.into());
    }
}
