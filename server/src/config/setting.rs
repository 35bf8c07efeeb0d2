//! What a setting declares about itself, and how its text is checked.

use tessera_protocol::parse_integer;
use tessera_search::settings::SearchOption;

use super::Config;
use super::values::{FLAG_WORDS, Value};

pub(super) struct Setting {
    pub(super) name: &'static str,
    pub(super) aliases: &'static [&'static str],
    pub(super) kind: Syntax,
    pub(super) change: Change,
    pub(super) effect: Binding,
    /// What CONFIG GET gives, if that is not what a file would say.
    shown: Option<fn(&Config) -> &dyn Value>,
    /// What it does, or why it does nothing.
    pub(super) about: &'static str,
}

/// A setting's type and range.
#[derive(Clone, Copy)]
pub(super) enum Syntax {
    Flag,
    Integer(i64, i64),
    /// Takes any count, and brings it into this range.
    Clamped(i64, i64),
    /// Bytes, with an optional unit.
    Memory(u64, u64),
    Choice(&'static [&'static str]),
    /// One or more of these words.
    Choices(&'static [&'static str]),
    /// One word, in the notation given, which the setting's field checks.
    Text(&'static str),
    /// Like `Text`, but any number of words.
    Words(&'static str),
    /// One word, in the notation given, which this function checks and respells.
    Checked(&'static str, Check),
}

/// Takes the setting's name, the text, and the configuration before the change.
pub(super) type Check = fn(&str, &[u8], &Config) -> Result<String, String>;

/// Whether CONFIG SET may change a setting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    Live,
    Fixed,
    /// Fixed but for `enable-protected-configs`, because it chooses where the server writes.
    Protected,
}

#[derive(Clone, Copy)]
pub(super) enum Binding {
    /// It is this field of the configuration.
    Field(fn(&Config) -> &dyn Value, fn(&mut Config) -> &mut dyn Value),
    /// It is an option of search that has an effect.
    Search(&'static SearchOption),
    /// It is checked and remembered, but nothing reads it.
    Inert { default: &'static str },
    /// Any value but this one asks for a feature that the server lacks, and is refused.
    Only(&'static str),
}

impl Setting {
    pub(super) const fn new(
        name: &'static str,
        kind: Syntax,
        effect: Binding,
        about: &'static str,
    ) -> Self {
        Self {
            name,
            aliases: &[],
            kind,
            change: Change::Live,
            effect,
            shown: None,
            about,
        }
    }

    pub(super) const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub(super) const fn shown_as(mut self, field: fn(&Config) -> &dyn Value) -> Self {
        self.shown = Some(field);
        self
    }

    pub(super) const fn fixed(mut self) -> Self {
        self.change = Change::Fixed;
        self
    }

    pub(super) const fn protected(mut self) -> Self {
        self.change = Change::Protected;
        self
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    /// Its value for CONFIG GET.
    pub(super) fn show(&self, config: &Config) -> Vec<u8> {
        (self.shown).map_or_else(|| self.get(config), |field| field(config).text())
    }

    /// The text that gives it its value.
    pub(super) fn get(&self, config: &Config) -> Vec<u8> {
        match self.effect {
            Binding::Field(field, _) => field(config).text(),
            Binding::Search(option) => config.search_option(option).into(),
            Binding::Inert { default } => {
                (config.inert.get(self.name).cloned()).unwrap_or_else(|| default.into())
            }
            Binding::Only(value) => value.into(),
        }
    }

    /// The error never repeats the text, which may be a password.
    pub(super) fn set(&self, config: &mut Config, text: &[u8]) -> Result<(), String> {
        let text = match self.kind {
            Syntax::Checked(_, check) => check(self.name, text, config)?.into_bytes(),
            kind => kind.canonical(text)?,
        };
        match self.effect {
            Binding::Field(_, field) => field(config).assign(&text)?,
            Binding::Search(option) => config.set_search_option(option, text),
            Binding::Inert { .. } => drop(config.inert.insert(self.name, text)),
            Binding::Only(value) if text == value.as_bytes() => {}
            Binding::Only(value) => {
                return Err(format!("only \"{value}\" is supported: {}", self.about));
            }
        }
        Ok(())
    }
}

impl Syntax {
    /// Checks the text, and spells it as CONFIG GET does.
    pub(super) fn canonical(self, text: &[u8]) -> Result<Vec<u8>, String> {
        let choose = |words: &[&str]| {
            let mut words = words.iter().map(|word| word.as_bytes());
            (words.find(|word| word.eq_ignore_ascii_case(text))).map(<[u8]>::to_vec)
        };
        let integer = || parse_integer(text).ok_or("argument couldn't be parsed into an integer");
        let number = match self {
            Self::Flag => {
                return choose(FLAG_WORDS).ok_or("argument must be 'yes' or 'no'".into());
            }
            Self::Choice(words) => {
                let list = words.join(", ");
                return choose(words)
                    .ok_or(format!("argument(s) must be one of the following: {list}"));
            }
            Self::Choices(words) => {
                let each = text.split(|byte| *byte == b' ');
                let chosen = each.map(|word| Self::Choice(words).canonical(word));
                return Ok(chosen.collect::<Result<Vec<_>, _>>()?.join(&b' '));
            }
            Self::Text(_) | Self::Words(_) | Self::Checked(..) => return Ok(text.to_vec()),
            Self::Integer(min, max) => within(integer()?, min, max)?.to_string(),
            Self::Clamped(min, max) => {
                (within(integer()?, 0, i32::MAX.into())?.clamp(min, max)).to_string()
            }
            Self::Memory(min, max) => {
                let bytes = parse_memory(text).ok_or("argument must be a memory value")?;
                within(bytes, min, max)?.to_string()
            }
        };
        Ok(number.into_bytes())
    }
}

fn within<T: PartialOrd + std::fmt::Display>(value: T, min: T, max: T) -> Result<T, String> {
    if value < min || value > max {
        return Err(format!(
            "argument must be between {min} and {max} inclusive"
        ));
    }
    Ok(value)
}

/// Reads digits and a unit, such as `100mb`. As in Redis, no digits at all mean zero.
pub(super) fn parse_memory(text: &[u8]) -> Option<u64> {
    let (digits, unit) = text.split_at(text.iter().take_while(|b| b.is_ascii_digit()).count());
    let unit = match unit.to_ascii_lowercase().as_slice() {
        b"" | b"b" => 1,
        b"k" => 1_000,
        b"m" => 1_000_000,
        b"g" => 1_000_000_000,
        b"kb" => 1 << 10,
        b"mb" => 1 << 20,
        b"gb" => 1 << 30,
        _ => return None,
    };
    let count = digits.iter().try_fold(0u64, |count, digit| {
        count.checked_mul(10)?.checked_add(u64::from(digit - b'0'))
    })?;
    count.checked_mul(unit)
}
