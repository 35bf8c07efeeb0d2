//! Encoded replies whose large strings stay where they are.

use std::ops::Range;

use crate::Shared;

struct Insert {
    /// It precedes this byte of the buffer.
    at: usize,
    /// Its length and that of all earlier ones.
    total: usize,
    string: Shared,
}

/// The strings that belong between a buffer's bytes, in order.
#[derive(Default)]
pub struct Inserts(Vec<Insert>);

impl Inserts {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    fn total(&self) -> usize {
        self.0.last().map_or(0, |last| last.total)
    }

    pub(crate) fn push(&mut self, at: usize, string: Shared) {
        let total = self.total() + string.len();
        self.0.push(Insert { at, total, string });
    }

    /// Adds those that lie inside a range of another buffer, for a copy of it that begins at `to`.
    #[inline(never)]
    pub(crate) fn copy(&mut self, from: &Self, range: Range<usize>, to: usize) {
        let first = from.0.partition_point(|insert| insert.at <= range.start);
        for insert in from.0[first..].iter().take_while(|it| it.at < range.end) {
            self.push(to + insert.at - range.start, insert.string.clone());
        }
    }
}

/// What is to be sent on a connection.
#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    pub inserts: Inserts,
}

impl From<Vec<u8>> for Output {
    fn from(bytes: Vec<u8>) -> Self {
        let inserts = Inserts::default();
        Self { bytes, inserts }
    }
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.inserts.total()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Everything after the first `sent` bytes, in pieces that are not empty.
    pub fn after(&self, sent: usize) -> impl Iterator<Item = &[u8]> {
        let all = &self.inserts.0;
        let (done, rest) = all.split_at(all.partition_point(|it| it.at + it.total <= sent));
        let (mut from, inserted) = done.last().map_or((0, 0), |last| (last.at, last.total));
        let mut skip = sent - from - inserted;
        let tail = &self.bytes[all.last().map_or(0, |last| last.at)..];
        let pieces = rest.iter().flat_map(move |insert| {
            let before = std::mem::replace(&mut from, insert.at)..insert.at;
            [&self.bytes[before], &*insert.string]
        });
        pieces.chain([tail]).filter_map(move |piece| {
            let skipped = skip.min(piece.len());
            skip -= skipped;
            Some(&piece[skipped..]).filter(|piece| !piece.is_empty())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reply;

    #[test]
    fn any_run_of_replies_reads_the_same_from_any_place_as_with_copies() {
        let (mut shared, mut copied) = (Reply::default(), Reply::default());
        let mut ends = vec![(0, 0)];
        for (text, is_shared) in [("one", true), ("2", false), ("three", true), ("four", true)] {
            match is_shared {
                true => shared.shared_bulk(Shared::new(text.into())),
                false => shared.bulk(text),
            }
            copied.bulk(text);
            ends.push((shared.bytes.len(), copied.bytes.len()));
        }
        for (first, start) in ends.iter().enumerate() {
            for end in &ends[first..] {
                let mut reply = Reply::default();
                reply.ok();
                reply.append(&shared, start.0..end.0);
                let Reply { bytes, inserts, .. } = reply;
                let output = Output { bytes, inserts };
                let expected = [b"+OK\r\n", &copied.bytes[start.1..end.1]].concat();
                assert_eq!(output.len(), expected.len());
                for sent in 0..=expected.len() {
                    let rest = output.after(sent).collect::<Vec<_>>().concat();
                    assert_eq!(rest, expected[sent..]);
                }
            }
        }
    }
}
