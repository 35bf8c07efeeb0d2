//! Redis Cluster's hash slots.

use crc::{CRC_16_XMODEM, Crc, Table};

/// How many hash slots there are.
pub const SLOTS: usize = 16384;

static CRC16: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

/// The key's hash slot. If the key has a non-empty `{tag}`, only the first such tag counts.
#[inline]
pub fn slot(key: &[u8]) -> u16 {
    CRC16.checksum(hash_tag(key).unwrap_or(key)) % SLOTS as u16
}

#[inline]
fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    let tag = &rest[..memchr::memchr(b'}', rest)?];
    (!tag.is_empty()).then_some(tag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_redis_cluster() {
        assert_eq!(slot(b"123456789"), 0x31c3);
        assert_eq!(slot(b"foo"), 12182);
        assert_eq!(slot(b"{foo}.bar{x}"), 12182);
        assert_eq!(slot(b"a{{foo}}"), slot(b"{foo"));
        assert_ne!(slot(b"{}{foo}"), 12182);
    }
}
