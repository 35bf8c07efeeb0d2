//! Error replies by code, for INFO errorstats.

use std::collections::BTreeMap;

/// A script can make up any number of codes. Beyond this many, none is kept until the next reset.
const MAX_CODES: usize = 128;
/// A code ends at a space within this many bytes.
const MAX_CODE: usize = 31;
const DISABLED: &[u8] = b"ERRORSTATS_DISABLED";

#[derive(Default)]
pub(crate) struct Errors {
    pub(crate) total: u64,
    codes: BTreeMap<Box<[u8]>, u64>,
    is_disabled: bool,
}

impl Errors {
    pub(super) fn count(&mut self, error: &[u8]) {
        self.total += 1;
        if self.is_disabled {
            return;
        }
        let text = error.strip_prefix(b"-").unwrap_or(error);
        let line = text.iter().take(MAX_CODE);
        let end = (line.take_while(|byte| **byte != b'\r')).position(|byte| *byte == b' ');
        let code = end.map_or(&b"ERR"[..], |end| &text[..end]);
        if let Some(count) = self.codes.get_mut(code) {
            *count += 1;
        } else if self.codes.len() < MAX_CODES {
            self.codes.insert(code.into(), 1);
        } else {
            tracing::warn!(
                "Errors have had over {MAX_CODES} different codes, so INFO errorstats is off until CONFIG RESETSTAT"
            );
            (self.codes, self.is_disabled) = ([(DISABLED.into(), 1)].into(), true);
        }
    }

    /// Codes that differ only in bytes that are not text count together.
    pub(crate) fn by_code(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for (code, count) in &self.codes {
            *(counts.entry(String::from_utf8_lossy(code).into())).or_default() += count;
        }
        counts
    }
}
