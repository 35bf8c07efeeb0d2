//! The lines by which a cluster node's append-only file tells its place in the stream.
//!
//! `#POS:OFFSET ID` follows the commands that lead there. The id is left out while it is that of the
//! file's line before. `#POS:none` says that the data is at no place any more.

use super::position::{parse_id, parse_offset};

const MARK: &str = "#POS:";

/// What a file's last such line says.
#[derive(Default)]
pub(crate) struct Annotation {
    position: Option<(String, u64)>,
    is_written: bool,
}

impl Annotation {
    /// The line that follows this one, which is empty if it would say nothing new.
    pub(crate) fn advance(&mut self, position: Option<(&str, u64)>) -> Vec<u8> {
        let was_written = std::mem::replace(&mut self.is_written, true);
        let line = match (position, &mut self.position) {
            (None, None) if was_written => String::new(),
            (None, last) => {
                *last = None;
                format!("{MARK}none\r\n")
            }
            (Some((id, offset)), Some(last)) if last.0 == id => {
                last.1 = offset;
                format!("{MARK}{offset}\r\n")
            }
            (Some((id, offset)), last) => {
                *last = Some((id.into(), offset));
                format!("{MARK}{offset} {id}\r\n")
            }
        };
        line.into()
    }

    /// Takes in any annotation, without its line break.
    pub(crate) fn read(line: &[u8], last: &mut Option<Self>) {
        let Some(text) = line.strip_prefix(MARK.as_bytes()) else {
            return;
        };
        let (mut words, last) = (
            text.split(|byte| *byte == b' '),
            last.get_or_insert_default(),
        );
        let offset = words.next().and_then(parse_offset);
        let known = last.position.take().map(|(id, _)| id);
        last.position = words.next().map_or(known, parse_id).zip(offset);
    }

    pub(crate) fn into_position(self) -> Option<(String, u64)> {
        self.position
    }
}
