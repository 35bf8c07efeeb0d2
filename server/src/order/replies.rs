//! Puts a slice's replies together from the parts, in the order of its requests.

use tessera_protocol::{Reply, parse_integer};

use super::batch::{Batch, Piece};

/// Larger replies that are all that a part holds are handed over, not copied.
pub(crate) const MAX_COPIED_REPLIES: usize = 16 * 1024;
/// What precedes the element in an array of one.
const ARRAY_OF_ONE: &[u8] = b"*1\r\n";

impl Batch {
    #[inline]
    pub(crate) fn assemble(&mut self, slice: usize, out: &mut Reply) {
        if let [Piece::Replies { part, ops }] = &self.pieces[self.slices[slice].pieces.clone()]
            && let part = self.parts.get_mut((*part).into())
            && part.reply.bytes.len() > MAX_COPIED_REPLIES
            && ops.len() == part.ops.len()
            && out.bytes.is_empty()
        {
            std::mem::swap(&mut out.inserts, &mut part.reply.inserts);
            return std::mem::swap(&mut out.bytes, &mut part.reply.bytes);
        }
        let (mut sum, mut refusal) = (0, None);
        for piece in &self.pieces[self.slices[slice].pieces.clone()] {
            match *piece {
                Piece::Replies { part, ref ops } => {
                    let part = self.parts.get(part.into());
                    out.append(&part.reply, part.replies(ops.clone()));
                }
                Piece::Local(ref bytes) => out
                    .bytes
                    .extend_from_slice(&self.local.bytes[bytes.clone()]),
                Piece::Element { part, op } => {
                    let part = self.parts.get(part.into());
                    let array = part.replies(op..op + 1);
                    out.append(&part.reply, array.start + ARRAY_OF_ONE.len()..array.end);
                }
                Piece::Term { part, op } => {
                    let part = self.parts.get(part.into());
                    let reply = &part.reply.bytes[part.replies(op..op + 1)];
                    match reply
                        .trim_ascii_end()
                        .strip_prefix(b":")
                        .and_then(parse_integer)
                    {
                        Some(term) => sum += term,
                        // All shards refuse alike, so the sum stays zero.
                        None => refusal = Some(reply),
                    }
                }
                Piece::Sum => match refusal.take() {
                    Some(error) => out.bytes.extend_from_slice(error),
                    None => out.integer(std::mem::take(&mut sum)),
                },
                Piece::ArrayHeader(len) => out.array(len as usize),
                Piece::Ok => out.ok(),
            }
        }
    }
}

/// What EXEC answers when it is refused with this error.
pub(crate) fn abort_text(error: &[u8]) -> Vec<u8> {
    let cause = error.strip_prefix(b"ERR ").unwrap_or(error);
    [b"EXECABORT Transaction discarded because of: ", cause].concat()
}
