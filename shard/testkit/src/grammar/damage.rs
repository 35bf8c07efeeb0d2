//! The mistakes that a careless client makes.

use fastrand::Rng;

/// Has no number that is both valid and large, which as a count or an offset would take gigabytes.
const JUNK: [&[u8]; 9] = [
    b"",
    b"junk",
    b"0",
    b"-1",
    b"1.5",
    b"nan",
    b" 1",
    b"\xff\r\n",
    b"99999999999999999999",
];

/// Makes one mistake. The command's name changes only in case, so it never becomes another command.
pub(super) fn damage(arguments: &mut Vec<Vec<u8>>, rng: &mut Rng) {
    let count = arguments.len();
    let junk = JUNK[rng.usize(..JUNK.len())].to_vec();
    match rng.u8(..if count == 1 { 2 } else { 7 }) {
        0 => {
            for byte in &mut arguments[rng.usize(..count)] {
                if byte.is_ascii_alphabetic() && rng.bool() {
                    *byte ^= b'a' ^ b'A';
                }
            }
        }
        1 => arguments.insert(rng.usize(1..=count), junk),
        2 => arguments[rng.usize(1..count)] = junk,
        3 => drop(arguments.remove(rng.usize(1..count))),
        4 => arguments.truncate(rng.usize(1..count)),
        5 => arguments.swap(rng.usize(1..count), rng.usize(1..count)),
        _ => arguments.push(arguments[rng.usize(1..count)].clone()),
    }
}
