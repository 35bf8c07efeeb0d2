//! Puts a slice's replies together from the parts, in the order of its requests.

use std::ops::Range;

use tessera_protocol::{Reply, parse_integer};
use tessera_shard::Merger;

use super::Rank;
use super::batch::{Batch, Parts, Piece};

/// Larger replies that are all that a part holds are handed over, not copied.
pub(crate) const MAX_COPIED_REPLIES: usize = 16 * 1024;

impl Batch {
    /// Takes all of a slice's pieces that have not been taken.
    #[inline]
    pub(crate) fn take_pieces(&mut self, slice: usize) -> Range<usize> {
        std::mem::take(&mut self.slices[slice].pieces)
    }

    /// Takes those of a listener's steps up to a rank, unless those are all that is left.
    pub(crate) fn take_pieces_to(&mut self, slice: usize, rank: Rank) -> Option<Range<usize>> {
        let slice = &mut self.slices[slice];
        let start = slice.pieces.start;
        while let Some(&(next, end)) = self.ranks[slice.ranks.clone()].first()
            && next <= rank
        {
            if slice.ranks.len() == 1 {
                slice.pieces.start = start;
                return None;
            }
            (slice.ranks.start, slice.pieces.start) = (slice.ranks.start + 1, end);
        }
        Some(start..slice.pieces.start)
    }

    #[inline]
    pub(crate) fn assemble(&mut self, pieces: Range<usize>, out: &mut Reply) {
        if let [Piece::Replies { part, run }] = &self.pieces[pieces.clone()]
            && let part = self.parts.get_mut((*part).into())
            && part.reply.bytes.len() > MAX_COPIED_REPLIES
            && run.len() == part.ends.len()
            && out.bytes.is_empty()
        {
            std::mem::swap(&mut out.inserts, &mut part.reply.inserts);
            return std::mem::swap(&mut out.bytes, &mut part.reply.bytes);
        }
        let (mut sum, mut refusal) = (0, None);
        let pieces = &self.pieces[pieces];
        for (at, piece) in pieces.iter().enumerate() {
            match *piece {
                Piece::Replies { part, ref run } => {
                    let part = self.parts.get(part.into());
                    out.append(&part.reply, part.replies(run.clone()));
                }
                Piece::Local(ref bytes) => out
                    .bytes
                    .extend_from_slice(&self.local.bytes[bytes.clone()]),
                Piece::Term { part, reply } => {
                    let part = self.parts.get(part.into());
                    let reply = &part.reply.bytes[part.replies(reply..reply + 1)];
                    let term = reply.trim_ascii_end().strip_prefix(b":");
                    match term.and_then(parse_integer) {
                        Some(term) => sum += term,
                        None => refusal = Some(reply.to_vec()),
                    }
                }
                Piece::Sum => match (refusal.take(), std::mem::take(&mut sum)) {
                    (Some(error), _) => out.bytes.extend(error),
                    (None, sum) => out.integer(sum),
                },
                Piece::Partial { .. } => {}
                Piece::Merge(merge, protocol) => {
                    out.protocol = protocol;
                    self.parts.merge(&pieces[..at], merge, out);
                }
                Piece::Answer(number) => {
                    (out.bytes).extend(&self.local.bytes[self.answers[number as usize].clone()])
                }
                Piece::ArrayHeader(len) => out.array(len as usize),
                Piece::Ok => out.ok(),
            }
        }
    }
}

impl Parts {
    /// Merges the partial results with which `pieces` end, unless a shard has refused the command.
    #[inline(never)]
    fn merge(&mut self, pieces: &[Piece], merge: Merger, out: &mut Reply) {
        let place = |piece: &Piece| match *piece {
            Piece::Partial { part, reply } => Some((usize::from(part), reply)),
            _ => None,
        };
        let count = pieces.iter().rev().map_while(place).count();
        let places = pieces[pieces.len() - count..].iter().filter_map(place);
        for (part, reply) in places.clone() {
            let part = self.get(part);
            if !part.replies(reply..reply + 1).is_empty() {
                return out.append(&part.reply, part.replies(reply..reply + 1));
            }
        }
        let mut partials = places.filter_map(|(part, reply)| {
            let partials = &mut self.get_mut(part).partials;
            let at = partials
                .binary_search_by_key(&reply, |(reply, _)| *reply)
                .ok()?;
            partials[at].1.take()
        });
        merge(&mut partials, out);
    }
}

/// What EXEC answers when it is refused with this error.
pub(crate) fn abort_text(error: &[u8]) -> Vec<u8> {
    let cause = error.strip_prefix(b"ERR ").unwrap_or(error);
    [b"EXECABORT Transaction discarded because of: ", cause].concat()
}
