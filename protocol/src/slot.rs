//! Redis Cluster's hash slots.

use crc::{CRC_16_XMODEM, Crc, Table};

/// How many hash slots there are.
pub const SLOTS: usize = 16384;

const WORD: usize = 8;

static CRC16: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

/// The key's hash slot. If the key has a non-empty `{tag}`, only the first such tag counts.
#[inline]
pub fn slot(key: &[u8]) -> u16 {
    let checksum = match checksum(key) {
        (checksum, false) => checksum,
        (whole, true) => tag_checksum(key).unwrap_or(whole),
    };
    checksum % SLOTS as u16
}

/// The checksum, and whether some byte opens a tag. A CRC is linear, so each byte's share in a word
/// depends only on its place, and leading zeros have none.
#[inline(always)]
fn checksum(bytes: &[u8]) -> (u16, bool) {
    let ones = u64::MAX / 0xff;
    let (head, words) = bytes.as_rchunks::<WORD>();
    let (mut checksum, mut braces) = (0, 0);
    let mut add = |word: u64| {
        let others = word ^ (ones * u64::from(b'{'));
        braces |= others.wrapping_sub(ones) & !others;
        let bytes = (word ^ (u64::from(checksum) << 48)).to_le_bytes();
        let shares = CRC16.table().iter().zip(bytes);
        checksum = shares.fold(0, |all, (shares, byte)| all ^ shares[usize::from(byte)]);
    };
    match bytes.first_chunk() {
        _ if head.is_empty() => {}
        Some(first) => add(u64::from_be_bytes(*first) >> (8 * (WORD - head.len()))),
        None => add((head.iter()).fold(0, |word, byte| word << 8 | u64::from(*byte))),
    }
    (words.iter()).for_each(|word| add(u64::from_be_bytes(*word)));
    (checksum, braces & (ones * 0x80) != 0)
}

#[inline(never)]
fn tag_checksum(key: &[u8]) -> Option<u16> {
    Some(checksum(hash_tag(key)?).0)
}

/// What decides a key's slot in place of the whole key, if anything does.
#[inline]
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    let tag = &rest[..memchr::memchr(b'}', rest)?];
    (!tag.is_empty()).then_some(tag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_every_length_have_the_plain_checksum() {
        let bytes = b"user:{10}{:\xff\0profile}\xfb\x7a|:a-long-tail-with-no-tag";
        for (start, end) in (0..bytes.len()).flat_map(|end| (0..=end).map(move |at| (at, end))) {
            let key = &bytes[start..end];
            let checksum = CRC16.checksum(hash_tag(key).unwrap_or(key));
            assert_eq!(slot(key), checksum % SLOTS as u16);
        }
    }

    #[test]
    fn matches_redis_cluster() {
        assert_eq!(slot(b"123456789"), 0x31c3);
        assert_eq!(slot(b"foo"), 12182);
        assert_eq!(slot(b"{foo}.bar{x}"), 12182);
        assert_eq!(slot(b"a{{foo}}"), slot(b"{foo"));
        assert_ne!(slot(b"{}{foo}"), 12182);
    }
}
