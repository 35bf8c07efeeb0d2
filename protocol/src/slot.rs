//! Redis Cluster's hash slots.

use crc::{CRC_16_XMODEM, Crc, Table};

/// How many hash slots there are.
pub const SLOTS: usize = 16384;

const SHORT: usize = 16;

static CRC16: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

/// By distance from the end, then by byte. A `{` also sets an upper bit, one for each distance.
static SHARES: [[u32; 256]; SHORT] = {
    let mut shares = [[0; 256]; SHORT];
    let mut distance = 0;
    while distance < SHORT {
        let mut byte = 0;
        while byte < 256 {
            shares[distance][byte] = CRC16.table()[distance][byte] as u32;
            byte += 1;
        }
        shares[distance][b'{' as usize] |= 1 << (16 + distance);
        distance += 1;
    }
    shares
};

/// The key's hash slot. If the key has a non-empty `{tag}`, only the first such tag counts.
#[inline]
pub fn slot(key: &[u8]) -> u16 {
    let checksum = match short_checksum(key) {
        Some((checksum, false)) => checksum,
        _ => general_checksum(key),
    };
    checksum % SLOTS as u16
}

/// The checksum of up to `SHORT` bytes, and whether one of them opens a tag. A CRC is linear, so each
/// byte's share depends only on its distance from the end, and no lookup waits for another.
#[inline(always)]
fn short_checksum(bytes: &[u8]) -> Option<(u16, bool)> {
    let shares = SHARES.get(..bytes.len())?.iter().zip(bytes.iter().rev());
    let all = shares.fold(0, |all, (shares, byte)| all ^ shares[usize::from(*byte)]);
    Some((all as u16, all >> 16 != 0))
}

fn general_checksum(key: &[u8]) -> u16 {
    let bytes = hash_tag(key).unwrap_or(key);
    short_checksum(bytes).map_or_else(|| CRC16.checksum(bytes), |(checksum, _)| checksum)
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
    fn short_keys_have_the_same_checksum() {
        let bytes = b"user:{10}{:\xff\0profile}";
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
