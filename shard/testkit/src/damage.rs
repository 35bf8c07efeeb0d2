//! Damaged input for the readers of files and payloads.

use fastrand::Rng;

/// The bytes with one fault: a cut, a gap, a huge RDB length, some digits or a changed byte.
pub fn mutate(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (mut bytes, at) = (original.to_vec(), rng.usize(..original.len()));
    match rng.u8(..7) {
        0 => bytes.truncate(at),
        1 => _ = bytes.remove(at),
        2 => {
            _ = bytes.splice(
                at..=at,
                [0x81, rng.u8(..), 255, 255, 255, 255, 255, 255, 255],
            )
        }
        3 => _ = bytes.splice(at..at, rng.u32(..).to_string().into_bytes()),
        4 => bytes[at] = bytes[at].wrapping_add(rng.u8(1..)),
        _ => bytes[at] ^= 1 << rng.u8(..8),
    }
    bytes
}

/// The text with one fault: one of `mutate`'s, or one of the tokens out of place.
pub fn mutate_text(original: &[u8], tokens: &[&str], rng: &mut Rng) -> Vec<u8> {
    let Some(token) = rng.choice(tokens).filter(|_| rng.bool()) else {
        return mutate(original, rng);
    };
    let at = rng.usize(..original.len());
    [
        &original[..at],
        token.as_bytes(),
        &original[at + rng.usize(..2)..],
    ]
    .concat()
}
