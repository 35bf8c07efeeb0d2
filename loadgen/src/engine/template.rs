//! Commands encoded once, with gaps that are filled as each request is written.

use anyhow::{Result, anyhow, ensure};
use tessera_protocol::{IntegerText, split_words};

use super::keys::{Keys, Turn};
use crate::options::Settings;
use crate::options::units::Choices;

/// The length of a rate limiter's sliding window.
const WINDOW_MS: u64 = 1000;
/// A message starts with its serial and its start time, eight bytes each.
const STAMP_LEN: usize = 16;
/// Random letters that are safe inside a document or a key.
const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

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
    /// This and the next two vary in length, so each is a whole argument.
    Index,
    Random,
    Ttl,
    /// Draws a size for an argument's values, and writes the length that it has with them.
    Length {
        others: usize,
        values: usize,
    },
    /// A value's bytes but for the first `less`. Only a whole argument may be binary.
    Filler {
        less: usize,
        is_binary: bool,
    },
}

const KEY_DIGITS: usize = 12;
const SERIAL_DIGITS: usize = 20;
const TIME_DIGITS: usize = 14;

#[derive(Clone, Copy)]
enum Meaning {
    /// A gap and its width, or 0 if that varies.
    Gap(Gap, usize),
    Value,
    Message,
    /// The whole name of the operation's string.
    StringKey,
    StringPrefix,
    Prefix,
}

/// Those in underscores are memtier_benchmark's and redis-benchmark's.
const PLACEHOLDERS: [(&str, Meaning); 13] = [
    ("{key}", Meaning::Gap(Gap::Key, KEY_DIGITS)),
    ("{any}", Meaning::Gap(Gap::AnyKey, KEY_DIGITS)),
    ("{serial}", Meaning::Gap(Gap::Serial, SERIAL_DIGITS)),
    ("{now}", Meaning::Gap(Gap::Now, TIME_DIGITS)),
    ("{second-ago}", Meaning::Gap(Gap::WindowStart, TIME_DIGITS)),
    ("{index}", Meaning::Gap(Gap::Index, 0)),
    ("{random}", Meaning::Gap(Gap::Random, 0)),
    ("{ttl}", Meaning::Gap(Gap::Ttl, 0)),
    ("{value}", Meaning::Value),
    ("{message}", Meaning::Message),
    ("__key__", Meaning::StringKey),
    ("__data__", Meaning::Value),
    ("__rand_int__", Meaning::Gap(Gap::AnyKey, KEY_DIGITS)),
];
/// In a user's command these are hash tags.
const BUILT_IN_PLACEHOLDERS: [(&str, Meaning); 2] = [
    ("{prefix}", Meaning::Prefix),
    ("{strings}", Meaning::StringPrefix),
];

pub(crate) fn placeholder_names() -> impl Iterator<Item = &'static str> {
    PLACEHOLDERS.iter().map(|(name, _)| *name)
}

pub(crate) struct Template {
    /// The command's line in the report.
    pub(crate) row: usize,
    text: Vec<u8>,
    /// Each gap goes before this offset of `text`.
    gaps: Vec<(usize, Gap)>,
    sizes: Choices,
    least_size: usize,
    has_random_values: bool,
    ttl: Option<Choices>,
    turn: Turn,
}

/// One argument of a template, while it is compiled.
#[derive(Default)]
struct Argument {
    text: Vec<u8>,
    gaps: Vec<(usize, Gap)>,
    /// The bytes that the gaps add, but for those of values that vary in size.
    width: usize,
    varying_values: usize,
}

impl Argument {
    fn add_gap(&mut self, gap: Gap, width: usize) {
        self.gaps.push((self.text.len(), gap));
        self.width += width;
    }
}

/// Compiles a workload's templates, and gives each command name a row.
pub(crate) struct Catalog<'a> {
    pub(crate) names: Vec<String>,
    settings: &'a Settings,
}

impl<'a> Catalog<'a> {
    pub(crate) fn new(settings: &'a Settings) -> Self {
        Self {
            names: Vec::new(),
            settings,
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
            sizes: self.settings.value_size.clone(),
            least_size: self.settings.value_size.least() as usize,
            has_random_values: self.settings.random_values,
            ttl: self.settings.ttl.clone(),
            turn: Turn::default(),
        };
        for word in &words {
            self.add_argument(&mut template, word)?;
        }
        Ok(template)
    }

    fn add_argument(&self, template: &mut Template, word: &[u8]) -> Result<()> {
        let is_built_in = self.settings.command.is_empty();
        let known =
            (PLACEHOLDERS.iter()).chain(BUILT_IN_PLACEHOLDERS.iter().filter(|_| is_built_in));
        let prefix = |default| (self.settings.key_prefix.as_deref().unwrap_or(default)).bytes();
        let (mut argument, mut rest) = (Argument::default(), word);
        while let Some((&byte, tail)) = rest.split_first() {
            let found = (known.clone()).find(|(name, _)| rest.starts_with(name.as_bytes()));
            let Some(&(name, meaning)) = found else {
                argument.text.push(byte);
                rest = tail;
                continue;
            };
            let is_whole = word == name.as_bytes();
            rest = &rest[name.len()..];
            match meaning {
                Meaning::Gap(gap, 0) => {
                    ensure!(is_whole, "{name} must be a whole argument");
                    ensure!(
                        name != "{ttl}" || template.ttl.is_some(),
                        "{name} needs --ttl"
                    );
                    template.gaps.push((template.text.len(), gap));
                    return Ok(());
                }
                Meaning::Gap(gap, width) => argument.add_gap(gap, width),
                Meaning::Value => self.add_value(&mut argument, 0, is_whole),
                Meaning::Message => {
                    ensure!(
                        template.least_size >= STAMP_LEN,
                        "messages need a --value-size of at least {STAMP_LEN}"
                    );
                    argument.add_gap(Gap::Stamp, 0);
                    self.add_value(&mut argument, STAMP_LEN, true);
                }
                Meaning::StringKey => {
                    argument.text.extend(prefix("key:"));
                    argument.add_gap(Gap::Key, KEY_DIGITS);
                }
                Meaning::StringPrefix => argument.text.extend(prefix("key:")),
                Meaning::Prefix => argument.text.extend(prefix("")),
            }
        }
        let (others, values) = (
            argument.text.len() + argument.width,
            argument.varying_values,
        );
        match values {
            0 => write_length(&mut template.text, b'$', others),
            _ => (template.gaps).push((template.text.len(), Gap::Length { others, values })),
        }
        let base = template.text.len();
        let gaps = argument.gaps.into_iter().map(|(at, gap)| (base + at, gap));
        template.gaps.extend(gaps);
        template.text.extend_from_slice(&argument.text);
        template.text.extend_from_slice(b"\r\n");
        Ok(())
    }

    /// The gap before it writes the value's first `less` bytes.
    fn add_value(&self, argument: &mut Argument, less: usize, is_binary: bool) {
        let filler = Gap::Filler { less, is_binary };
        match self.settings.value_size.only().map(|size| size as usize) {
            Some(size) if self.settings.random_values => argument.add_gap(filler, size),
            Some(size) => {
                argument
                    .text
                    .resize(argument.text.len() + size - less, b'x');
                argument.width += less;
            }
            None => {
                argument.add_gap(filler, 0);
                argument.varying_values += 1;
            }
        }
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
        let (mut written, mut size) = (0, self.least_size);
        for &(at, gap) in &self.gaps {
            out.extend_from_slice(&self.text[written..at]);
            written = at;
            match gap {
                Gap::Key => write_padded::<KEY_DIGITS>(out, operation.key),
                Gap::AnyKey => write_padded::<KEY_DIGITS>(out, keys.draw(&self.turn)),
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
                Gap::Ttl => {
                    write_integer_argument(out, self.ttl.as_ref().map_or(0, |it| keys.choose(it)))
                }
                Gap::Length { others, values } => {
                    size = keys.choose(&self.sizes) as usize;
                    write_length(out, b'$', others + values * size);
                }
                Gap::Filler { less, is_binary } => self.fill(out, size - less, is_binary, keys),
            }
        }
        out.extend_from_slice(&self.text[written..]);
    }

    fn fill(&self, out: &mut Vec<u8>, len: usize, is_binary: bool, keys: &mut Keys) {
        let start = out.len();
        out.resize(start + len, b'x');
        if self.has_random_values {
            keys.fill(&mut out[start..]);
            if !is_binary {
                (out[start..].iter_mut()).for_each(|byte| *byte = LETTERS[usize::from(*byte % 64)]);
            }
        }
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
    use tessera_protocol::encode_request;

    use super::*;
    use crate::options::Options;

    #[test]
    fn fills_placeholders_and_keeps_other_braces() {
        let command = "X {tag}:{key}:{any} 'a {value}' {index} {second-ago} {serial}";
        let settings = Options::of("--keys 1 --value-size 3").settings;
        let template = Catalog::new(&settings).compile(command).unwrap();
        let mut keys = Keys::new(&settings, 0).unwrap();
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
        let settings = Options::of("--value-size 15-99").settings;
        for command in [
            "",
            "GET 'a",
            "GET k:{index}",
            "LPUSH q {message}",
            "EXPIRE k {ttl}",
        ] {
            assert!(
                Catalog::new(&settings).compile(command).is_err(),
                "{command}"
            );
        }
    }
}
