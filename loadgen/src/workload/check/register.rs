//! What one key may rightly hold, given the writes that were sent to it and their replies.

use std::hash::{BuildHasher, RandomState};

use crate::engine::keys::Keys;

/// A value starts with its version and a checksum, in hexadecimal.
pub(super) const HEADER_LEN: usize = 32;
const VERSION_LEN: usize = 24;
/// A key remembers this many of its writes that were not acknowledged.
const MAX_UNCONFIRMED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Version {
    /// No other write has the same, and none has 0.
    pub(super) serial: u64,
    /// The key's acknowledged writes before this one.
    pub(super) depth: u64,
}

/// Makes values that show any change, and that are good only in this run and under their own key.
#[derive(Default)]
pub(super) struct Seal(RandomState);

impl Seal {
    fn checksum(&self, key: u64, value: &[u8]) -> String {
        let sealed = (key, &value[..VERSION_LEN], &value[HEADER_LEN..]);
        format!("{:08x}", self.0.hash_one(sealed) as u32)
    }

    pub(super) fn value(
        &self,
        key: u64,
        version: Version,
        len: usize,
        random: Option<&mut Keys>,
    ) -> Vec<u8> {
        let mut value = format!("{:012x}{:012x}", version.serial, version.depth).into_bytes();
        value.resize(len, b'x');
        if let Some(random) = random {
            random.fill(&mut value[HEADER_LEN..]);
        }
        let checksum = self.checksum(key, &value);
        value[VERSION_LEN..HEADER_LEN].copy_from_slice(checksum.as_bytes());
        value
    }

    pub(super) fn version(&self, key: u64, value: &[u8]) -> Option<Version> {
        let header = str::from_utf8(value.get(..HEADER_LEN)?).ok()?;
        let number = |digits| u64::from_str_radix(header.get(digits)?, 16).ok();
        (header.get(VERSION_LEN..)? == self.checksum(key, value)).then_some(Version {
            serial: number(0..12)?,
            depth: number(12..VERSION_LEN)?,
        })
    }
}

/// One operation at a time uses it.
#[derive(Default)]
pub(super) struct Register {
    /// The write that was last acknowledged or read, or 0.
    held: u64,
    /// The acknowledged writes that led to it.
    acknowledged: u64,
    /// Writes that were not acknowledged, and whether each has been read. Until then, it may take
    /// effect at any time.
    unconfirmed: Vec<(u64, bool)>,
    pub(super) is_busy: bool,
    pub(super) is_spoiled: bool,
}

impl Register {
    /// Takes in what a read found, and tells how many acknowledged writes that leaves out.
    pub(super) fn read(&mut self, found: Option<Version>) -> u64 {
        let serial = found.map_or(0, |version| version.serial);
        if std::mem::replace(&mut self.held, serial) == serial {
            return 0;
        }
        let kept = match (found, self.unconfirmed.iter_mut().find(|it| it.0 == serial)) {
            (_, Some((_, was_read @ false))) => {
                *was_read = true;
                return 0;
            }
            (Some(version), Some(_)) => version.depth,
            (Some(version), None) => version.depth + 1,
            (None, _) => 0,
        };
        let lost = self.acknowledged.saturating_sub(kept);
        self.acknowledged -= lost;
        lost
    }

    pub(super) fn version(&self, serial: u64) -> Version {
        Version {
            serial,
            depth: self.acknowledged,
        }
    }

    pub(super) fn acknowledge(&mut self, serial: u64) {
        self.held = serial;
        self.acknowledged += 1;
    }

    pub(super) fn doubt(&mut self, serial: u64) {
        if self.unconfirmed.len() == MAX_UNCONFIRMED {
            self.unconfirmed.remove(0);
        }
        self.unconfirmed.push((serial, false));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A register after these writes, `+` for an acknowledged one and `?` for another, and the
    /// versions. Each write but the last was read back.
    fn after(writes: &str) -> (Register, Vec<Version>) {
        let (mut register, mut versions) = (Register::default(), Vec::new());
        for (write, serial) in writes.chars().zip(1..) {
            assert_eq!(register.read(versions.last().copied()), 0);
            versions.push(register.version(serial));
            match write {
                '+' => register.acknowledge(serial),
                _ => register.doubt(serial),
            }
        }
        (register, versions)
    }

    #[test]
    fn only_acknowledged_writes_count_as_lost_and_only_once() {
        for (found, lost) in [
            (None, 3),
            (Some(0), 2),
            (Some(1), 2),
            (Some(2), 1),
            (Some(3), 0),
            (Some(4), 0),
        ] {
            let (mut register, versions) = after("+?++?");
            let found = found.map(|write: usize| versions[write]);
            assert_eq!((register.read(found), register.read(found)), (lost, 0));
        }
    }

    #[test]
    fn a_write_without_a_reply_may_take_effect_late() {
        let (mut register, versions) = after("+?");
        assert_eq!(register.read(Some(versions[0])), 0);
        register.acknowledge(3);
        assert_eq!(register.read(Some(versions[1])), 0);
    }

    #[test]
    fn any_change_to_a_value_shows() {
        let (seal, version) = (
            Seal::default(),
            Version {
                serial: 5,
                depth: 2,
            },
        );
        let value = seal.value(7, version, 40, None);
        assert_eq!(seal.version(7, &value), Some(version));
        assert_eq!(
            (seal.version(8, &value), seal.version(7, &value[..39])),
            (None, None)
        );
        for at in 0..value.len() {
            let mut changed = value.clone();
            changed[at] ^= 1;
            assert_eq!(seal.version(7, &changed), None);
        }
    }
}
