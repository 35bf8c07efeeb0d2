//! Commands encoded once, with gaps that are filled as each request is written.

use anyhow::{Result, anyhow, ensure};
use tessera_protocol::{IntegerText, split_words};

use crate::keys::Keys;

/// The length of a rate limiter's sliding window.
const WINDOW_MS: u64 = 1000;
/// A message starts with its serial and its start time, eight bytes each.
pub(crate) const STAMP_LEN: usize = 16;

/// What the commands of one operation share.
#[derive(Clone, Copy, Default)]
pub(crate) struct Operation {
    pub(crate) key: u64,
    /// No other operation of the run has the same.
    pub(crate) serial: u64,
    /// When it was due, in nanoseconds from the start of the phase.
    pub(crate) start: u64,
}

#[derive(Clone, Copy)]
enum Gap {
    Key,
    AnyKey,
    Serial,
    Now,
    WindowStart,
    Stamp,
    /// This and `Random` vary in length, so each is a whole argument.
    Index,
    Random,
}

const KEY_DIGITS: usize = 12;
const SERIAL_DIGITS: usize = 20;
const TIME_DIGITS: usize = 14;

/// Each placeholder's gap and the width of that.
const PLACEHOLDERS: [(&str, Gap, usize); 8] = [
    ("{key}", Gap::Key, KEY_DIGITS),
    ("{any}", Gap::AnyKey, KEY_DIGITS),
    ("{serial}", Gap::Serial, SERIAL_DIGITS),
    ("{now}", Gap::Now, TIME_DIGITS),
    ("{second-ago}", Gap::WindowStart, TIME_DIGITS),
    ("{message}", Gap::Stamp, STAMP_LEN),
    ("{index}", Gap::Index, 0),
    ("{random}", Gap::Random, 0),
];

pub(crate) struct Template {
    /// The command's line in the report.
    pub(crate) row: usize,
    text: Vec<u8>,
    /// Each gap goes before this offset of `text`.
    gaps: Vec<(usize, Gap)>,
}

/// Compiles a workload's templates, and gives each command name a row.
pub(crate) struct Catalog {
    pub(crate) names: Vec<String>,
    value_size: usize,
}

impl Catalog {
    pub(crate) fn new(value_size: u32) -> Self {
        Self {
            names: Vec::new(),
            value_size: value_size as usize,
        }
    }

    pub(crate) fn row(&mut self, name: &str) -> usize {
        self.names
            .iter()
            .position(|known| known == name)
            .unwrap_or_else(|| {
                self.names.push(name.into());
                self.names.len() - 1
            })
    }

    pub(crate) fn compile(&mut self, command: &str) -> Result<Template> {
        let words = split_words(command.as_bytes())
            .map_err(|_| anyhow!("unbalanced quotes in {command:?}"))?;
        ensure!(!words.is_empty(), "a command is empty");
        let mut template = Template {
            row: self.row(&words[0].to_ascii_uppercase().escape_ascii().to_string()),
            text: format!("*{}\r\n", words.len()).into_bytes(),
            gaps: Vec::new(),
        };
        for word in &words {
            self.add_argument(&mut template, word)?;
        }
        Ok(template)
    }

    fn add_argument(&self, template: &mut Template, word: &[u8]) -> Result<()> {
        let (mut text, mut gaps, mut gap_len, mut rest) = (Vec::new(), Vec::new(), 0, word);
        while let Some((&byte, tail)) = rest.split_first() {
            let placeholder = PLACEHOLDERS
                .iter()
                .find(|(name, ..)| rest.starts_with(name.as_bytes()));
            if let Some(&(name, gap, width)) = placeholder {
                if width == 0 {
                    ensure!(word == name.as_bytes(), "{name} must be a whole argument");
                    template.gaps.push((template.text.len(), gap));
                    return Ok(());
                }
                gaps.push((text.len(), gap));
                gap_len += width;
                if let Gap::Stamp = gap {
                    ensure!(
                        self.value_size >= width,
                        "messages need a --value-size of at least {width}"
                    );
                    text.resize(text.len() + self.value_size - width, b'x');
                }
                rest = &rest[name.len()..];
            } else if let Some(tail) = rest.strip_prefix(b"{value}") {
                text.resize(text.len() + self.value_size, b'x');
                rest = tail;
            } else {
                text.push(byte);
                rest = tail;
            }
        }
        template
            .text
            .extend(format!("${}\r\n", text.len() + gap_len).bytes());
        let base = template.text.len();
        template
            .gaps
            .extend(gaps.into_iter().map(|(at, gap)| (base + at, gap)));
        template.text.extend_from_slice(&text);
        template.text.extend_from_slice(b"\r\n");
        Ok(())
    }
}

impl Template {
    /// Appends the request. `epoch_ms` is the Unix time at which the phase started.
    pub(crate) fn write(
        &self,
        out: &mut Vec<u8>,
        operation: Operation,
        keys: &mut Keys,
        epoch_ms: u64,
    ) {
        let now_ms = || epoch_ms + operation.start / 1_000_000;
        let mut written = 0;
        for &(at, gap) in &self.gaps {
            out.extend_from_slice(&self.text[written..at]);
            written = at;
            match gap {
                Gap::Key => write_padded::<KEY_DIGITS>(out, operation.key),
                Gap::AnyKey => write_padded::<KEY_DIGITS>(out, keys.draw()),
                Gap::Serial => write_padded::<SERIAL_DIGITS>(out, operation.serial),
                Gap::Now => write_padded::<TIME_DIGITS>(out, now_ms()),
                Gap::WindowStart => {
                    write_padded::<TIME_DIGITS>(out, now_ms().saturating_sub(WINDOW_MS))
                }
                Gap::Stamp => {
                    out.extend_from_slice(&operation.serial.to_le_bytes());
                    out.extend_from_slice(&operation.start.to_le_bytes());
                }
                Gap::Index => write_integer_argument(out, operation.key),
                Gap::Random => write_integer_argument(out, keys.below(1_000_000)),
            }
        }
        out.extend_from_slice(&self.text[written..]);
    }
}

/// The serial and the start time that `{message}` wrote.
pub(crate) fn read_stamp(message: &[u8]) -> Option<(u64, u64)> {
    let (serial, rest) = message.split_first_chunk()?;
    Some((
        u64::from_le_bytes(*serial),
        u64::from_le_bytes(*rest.first_chunk()?),
    ))
}

fn write_padded<const DIGITS: usize>(out: &mut Vec<u8>, mut number: u64) {
    let mut digits = [0; DIGITS];
    for pair in digits.rchunks_exact_mut(2) {
        let low = (number % 100) as u8;
        pair.copy_from_slice(&[b'0' + low / 10, b'0' + low % 10]);
        number /= 100;
    }
    out.extend_from_slice(&digits);
}

fn write_integer_argument(out: &mut Vec<u8>, number: u64) {
    write_argument(out, IntegerText::new().format(number).as_bytes());
}

pub(crate) fn write_argument(out: &mut Vec<u8>, argument: &[u8]) {
    write_length(out, b'$', argument.len());
    out.extend_from_slice(argument);
    out.extend_from_slice(b"\r\n");
}

pub(crate) fn write_length(out: &mut Vec<u8>, marker: u8, len: usize) {
    out.push(marker);
    out.extend_from_slice(IntegerText::new().format(len).as_bytes());
    out.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use tessera_protocol::encode_request;

    use super::*;
    use crate::options::Options;

    #[test]
    fn fills_placeholders_and_keeps_other_braces() {
        let command = "X {tag}:{key}:{any} 'a {value}' {index} {second-ago} {serial}";
        let template = Catalog::new(3).compile(command).unwrap();
        let mut keys = Keys::new(&Options::parse_from(["", "--keys", "1"]), 0).unwrap();
        let operation = Operation {
            key: 12345,
            serial: u64::MAX,
            start: 7_000_000,
        };
        let (mut written, mut expected) = (Vec::new(), Vec::new());
        template.write(&mut written, operation, &mut keys, 5000);
        let key = "{tag}:000000012345:000000000000";
        encode_request(
            &mut expected,
            &[
                "X",
                key,
                "a xxx",
                "12345",
                "00000000004007",
                "18446744073709551615",
            ],
        );
        assert_eq!(written, expected);
    }

    #[test]
    fn refuses_what_it_cannot_encode() {
        for command in ["", "GET 'a", "GET k:{index}", "LPUSH q {message}"] {
            assert!(Catalog::new(15).compile(command).is_err(), "{command}");
        }
    }
}
