//! Samples and labels as replies.

use std::io::Write;

use tessera_protocol::{IntegerText, Reply};

use crate::types::time_series::query::Rows;
use crate::types::time_series::{MAX_TIME, Sample};

/// Up to here every whole number is written in full.
const MAX_PLAIN: f64 = 1e15;

/// The shortest digits that read back exactly, with an exponent for what is below 1 or very large.
#[inline]
fn write_text(out: &mut Vec<u8>, value: f64) {
    if value.is_nan() {
        return out.extend_from_slice(b"NaN");
    } else if value.is_sign_negative() {
        out.push(b'-');
    }
    let (size, mut buffer) = (value.abs(), zmij::Buffer::new());
    if size > MAX_PLAIN {
        return write_large(out, size);
    } else if size as i64 as f64 == size {
        return out.extend_from_slice(IntegerText::new().format(size as i64).as_bytes());
    }
    let text = buffer.format_finite(size).as_bytes();
    let Some(fraction) = text.strip_prefix(b"0.") else {
        return out.extend(text.iter().map(u8::to_ascii_uppercase));
    };
    let zeros = fraction.iter().take_while(|digit| **digit == b'0').count();
    let (first, rest) = fraction[zeros..].split_at(1);
    let mut exponent = IntegerText::new();
    let point = &b"."[..rest.len().min(1)];
    for part in [
        first,
        point,
        rest,
        b"E-",
        exponent.format(zeros + 1).as_bytes(),
    ] {
        out.extend_from_slice(part);
    }
}

/// It is written in full only if its digits need no zeros after them.
#[cold]
fn write_large(out: &mut Vec<u8>, size: f64) {
    _ = match size {
        f64::INFINITY => write!(out, "Infinity"),
        _ if size.to_string().ends_with('0') => write!(out, "{size:E}"),
        _ => write!(out, "{size}"),
    };
}

#[inline]
fn row(reply: &mut Reply, time: u64, values: &[f64]) {
    reply.array(1 + values.len());
    // The end of the last bucket can lie beyond the last time.
    reply.integer(time.min(MAX_TIME) as i64);
    for value in values {
        if reply.is_resp3() {
            reply.double(*value);
        } else {
            reply.bytes.push(b'+');
            write_text(&mut reply.bytes, *value);
            reply.bytes.extend_from_slice(b"\r\n");
        }
    }
}

pub(super) fn sample(reply: &mut Reply, sample: Option<Sample>) {
    match sample {
        Some(sample) => row(reply, sample.time, &[sample.value]),
        None => reply.array(0),
    }
}

pub(super) fn rows(reply: &mut Reply, rows: &Rows) {
    reply.array(rows.times.len());
    (rows.iter()).for_each(|(time, values)| row(reply, time, values));
}

/// Begins a map, which RESP2 has as an array of entries.
pub(super) fn entries(reply: &mut Reply, len: usize) {
    match reply.is_resp3() {
        true => reply.map(len),
        false => reply.array(len),
    }
}

/// Begins one of those, which has so many items after its name.
pub(super) fn entry(reply: &mut Reply, name: &[u8], items: usize) {
    if !reply.is_resp3() {
        reply.array(1 + items);
    }
    reply.bulk(name);
    if reply.is_resp3() && items > 1 {
        reply.array(items);
    }
}

pub(super) fn labels<'a>(
    reply: &mut Reply,
    len: usize,
    labels: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) {
    entries(reply, len);
    for (name, value) in labels {
        entry(reply, name, 1);
        reply.bulk_or_null(value);
    }
}
