//! MurmurHash2, in the two forms that Redis and RedisBloom use. Stored sketches depend on every bit.

/// MurmurHash64A.
#[inline]
pub(crate) fn murmur64(item: &[u8], seed: u64) -> u64 {
    const M: u64 = 0xc6a4_a793_5bd1_e995;
    let fold = |value: u64| value ^ (value >> 47);
    let (words, tail) = item.as_chunks();
    let mut hash = seed ^ (item.len() as u64).wrapping_mul(M);
    for word in words {
        let mixed = fold(u64::from_le_bytes(*word).wrapping_mul(M)).wrapping_mul(M);
        hash = (hash ^ mixed).wrapping_mul(M);
    }
    if !tail.is_empty() {
        hash = (hash ^ little_endian(tail)).wrapping_mul(M);
    }
    fold(fold(hash).wrapping_mul(M))
}

/// The 32-bit MurmurHash2 under several seeds, which share one pass over the item.
#[inline]
pub(crate) fn murmur32<const N: usize>(item: &[u8], seeds: [u32; N]) -> [u32; N] {
    const M: u32 = 0x5bd1_e995;
    let fold = |value: u32, shift: u32| value ^ (value >> shift);
    let (words, tail) = item.as_chunks();
    let mut hashes = seeds.map(|seed| seed ^ item.len() as u32);
    for word in words {
        let mixed = fold(u32::from_le_bytes(*word).wrapping_mul(M), 24).wrapping_mul(M);
        hashes = hashes.map(|hash| hash.wrapping_mul(M) ^ mixed);
    }
    if !tail.is_empty() {
        let tail = little_endian(tail) as u32;
        hashes = hashes.map(|hash| (hash ^ tail).wrapping_mul(M));
    }
    hashes.map(|hash| fold(fold(hash, 13).wrapping_mul(M), 15))
}

#[inline]
fn little_endian(bytes: &[u8]) -> u64 {
    (bytes.iter().rev()).fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_known_values() {
        assert_eq!(murmur64(b"hello, world", 0), 0x9659_ad06_99a8_465f);
        assert_eq!(murmur32(b"hello, world!", [0, 1919])[1], 0x4b0b_f6b0);
    }
}
