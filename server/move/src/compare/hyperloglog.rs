//! A HyperLogLog's registers. Its bytes also depend on when it was counted, and on who has packed it.

const REGISTERS: usize = 1 << 14;
const HEADER: usize = 16;

/// `None` if the string is no HyperLogLog.
pub(super) fn registers(string: &[u8]) -> Option<Vec<u8>> {
    let (header, mut body) = string.split_at_checked(HEADER)?;
    let mut registers = Vec::new();
    match header.strip_prefix(b"HYLL")?[0] {
        0 if body.len() == REGISTERS / 4 * 3 => {
            for &[low, middle, high] in body.as_chunks().0 {
                let four = u32::from_le_bytes([low, middle, high, 0]);
                registers.extend([0, 6, 12, 18].map(|shift| (four >> shift) as u8 & 63));
            }
        }
        1 => {
            while let Some(&code) = body.split_off_first() {
                let (value, run) = match code {
                    ..0x40 => (0, usize::from(code)),
                    0x40..0x80 => (
                        0,
                        usize::from(code & 63) << 8 | usize::from(*body.split_off_first()?),
                    ),
                    _ => ((code >> 2 & 31) + 1, usize::from(code & 3)),
                };
                let len = Some(registers.len() + run + 1).filter(|len| *len <= REGISTERS)?;
                registers.resize(len, value);
            }
        }
        _ => {}
    }
    (registers.len() == REGISTERS).then_some(registers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_encodings_give_the_same_registers() {
        let string = |encoding: &[u8], body: &[u8]| [b"HYLL", encoding, &[7; 11], body].concat();
        let mut dense = vec![0; REGISTERS / 4 * 3];
        dense[..2].copy_from_slice(&[0b0100_0000, 0b0101_0001]);
        let sparse = [0, 0b1001_0001, 0x7f, 0xfc];
        let found = registers(&string(&[1], &sparse)).unwrap();
        assert_eq!(found[..4], [0, 5, 5, 0]);
        assert_eq!(registers(&string(&[0], &dense)), Some(found));
        assert_eq!(registers(&string(&[1], &sparse[..3])), None);
        assert_eq!(registers(&string(&[1], &[0x7f; 4000])), None);
    }
}
