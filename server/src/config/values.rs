//! How each type of field reads and writes its text.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use tessera_protocol::parse_integer;
use tessera_shard::{Collation, EventClass, Policy, Victim};
use tracing::level_filters::LevelFilter;

use super::setting::parse_memory;
use super::{OutputLimit, OutputLimits};

/// A field of the configuration.
pub(crate) trait Value {
    fn text(&self) -> Vec<u8>;

    /// Takes text that the setting's kind has checked and respelt.
    fn assign(&mut self, text: &[u8]) -> Result<(), String>;
}

macro_rules! number_values {
    ($($number:ty),*) => {$(
        impl Value for $number {
            fn text(&self) -> Vec<u8> {
                self.to_string().into_bytes()
            }

            fn assign(&mut self, text: &[u8]) -> Result<(), String> {
                *self = (String::from_utf8_lossy(text).parse()).or(Err("argument is out of range"))?;
                Ok(())
            }
        }
    )*};
}

number_values!(u16, i32, u32, i64, u64, usize, f64);

/// Spells a size in the largest unit that divides it.
pub(super) fn with_unit(bytes: u64) -> String {
    let (shift, unit) = [(30, "gb"), (20, "mb"), (10, "kb")]
        .into_iter()
        .find(|(shift, _)| bytes > 0 && bytes.trailing_zeros() >= *shift)
        .unwrap_or((0, ""));
    format!("{}{unit}", bytes >> shift)
}

/// Implements [`Value`] for a type whose values each have a word, and lists the words.
macro_rules! worded_value {
    ($type:ty, $words:ident, [$($word:literal => $value:expr),* $(,)?]) => {
        pub(super) const $words: &[&str] = &[$($word),*];

        impl Value for $type {
            fn text(&self) -> Vec<u8> {
                let mut pairs = $words.iter().zip([$($value),*]);
                (pairs.find(|(_, value)| value == self)).map_or(Vec::new(), |(word, _)| (*word).into())
            }

            fn assign(&mut self, text: &[u8]) -> Result<(), String> {
                let mut pairs = $words.iter().zip([$($value),*]);
                *self = (pairs.find(|(word, _)| word.as_bytes() == text)).ok_or("unknown word")?.1;
                Ok(())
            }
        }
    };
}

pub(super) use worded_value;

worded_value!(bool, FLAG_WORDS, ["yes" => true, "no" => false]);

worded_value!(LevelFilter, LOG_LEVELS, [
    "debug" => LevelFilter::TRACE,
    "verbose" => LevelFilter::DEBUG,
    "notice" => LevelFilter::INFO,
    "warning" => LevelFilter::WARN,
    "nothing" => LevelFilter::OFF,
]);

worded_value!(Policy, POLICIES, [
    "volatile-lru" => policy(true, Victim::LeastRecentlyUsed),
    "volatile-lfu" => policy(true, Victim::LeastFrequentlyUsed),
    "volatile-random" => policy(true, Victim::Random),
    "volatile-ttl" => policy(true, Victim::NearestDeadline),
    "volatile-lrm" => policy(true, Victim::LeastRecentlyModified),
    "allkeys-lru" => policy(false, Victim::LeastRecentlyUsed),
    "allkeys-lfu" => policy(false, Victim::LeastFrequentlyUsed),
    "allkeys-random" => policy(false, Victim::Random),
    "allkeys-lrm" => policy(false, Victim::LeastRecentlyModified),
    "noeviction" => policy(false, Victim::None),
]);

fn policy(volatile_only: bool, victim: Victim) -> Policy {
    Policy {
        volatile_only,
        victim,
    }
}

impl Value for Vec<u8> {
    fn text(&self) -> Vec<u8> {
        self.clone()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        *self = text.to_vec();
        Ok(())
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    (text.split(u8::is_ascii_whitespace)).filter(|word| !word.is_empty())
}

/// `bind`.
impl Value for Vec<String> {
    fn text(&self) -> Vec<u8> {
        self.join(" ").into_bytes()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        const MAX_ADDRESSES: usize = 16;
        let is_address = |word: &[u8]| {
            (word.iter()).all(|byte| byte.is_ascii_alphanumeric() || b".:-_*%".contains(byte))
        };
        if words(text).count() > MAX_ADDRESSES {
            return Err("Too many bind addresses specified.".into());
        }
        if !words(text).all(is_address) {
            return Err("argument must be addresses or host names, separated by spaces".into());
        }
        *self = (words(text).map(|word| String::from_utf8_lossy(word).into_owned())).collect();
        Ok(())
    }
}

/// `dir`. A relative path starts from the directory that was set before it.
impl Value for PathBuf {
    fn text(&self) -> Vec<u8> {
        self.as_os_str().as_bytes().to_vec()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        // The final dot makes the system refuse anything but a directory that may be entered.
        let path = self.join(OsStr::from_bytes(text)).join(".");
        *self = (path.metadata().and_then(|_| path.canonicalize()))
            .map_err(|error| error.to_string())?;
        Ok(())
    }
}

/// The classes that `A` stands for.
const DATA_CLASSES: [(u8, EventClass); 11] = [
    (b'g', EventClass::GENERIC),
    (b'$', EventClass::STRING),
    (b'l', EventClass::LIST),
    (b's', EventClass::SET),
    (b'h', EventClass::HASH),
    (b'z', EventClass::SORTED_SET),
    (b'x', EventClass::EXPIRED),
    (b'e', EventClass::EVICTED),
    (b't', EventClass::STREAM),
    (b'd', EventClass::MODULE),
    (b'a', EventClass::ARRAY),
];

/// `A` does not turn these on, yet Redis leaves them out when it prints an `A`.
const KEY_CLASSES: [(u8, EventClass); 3] = [
    (b'n', EventClass::NEW),
    (b'o', EventClass::OVERWRITTEN),
    (b'c', EventClass::TYPE_CHANGED),
];

const OTHER_CLASSES: [(u8, EventClass); 7] = [
    (b'K', EventClass::KEYSPACE),
    (b'E', EventClass::KEYEVENT),
    (b'm', EventClass::KEY_MISS),
    (b'S', EventClass::SUBKEYSPACE),
    (b'T', EventClass::SUBKEYEVENT),
    (b'I', EventClass::SUBKEYSPACE_ITEM),
    (b'V', EventClass::SUBKEYSPACE_EVENT),
];

fn all_data_classes() -> (u8, EventClass) {
    (b'A', DATA_CLASSES.iter().map(|(_, class)| *class).collect())
}

impl Value for Collation {
    fn text(&self) -> Vec<u8> {
        self.name().to_vec()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let inherited = || text.is_empty().then(Self::default);
        *self = (Self::named(text).or_else(inherited)).ok_or("Invalid locale name")?;
        Ok(())
    }
}

impl Value for EventClass {
    fn text(&self) -> Vec<u8> {
        let letters = match all_data_classes() {
            all if self.contains(all.1) => [&[all][..], &OTHER_CLASSES].concat(),
            _ => [&DATA_CLASSES[..], &KEY_CLASSES, &OTHER_CLASSES].concat(),
        };
        (letters.into_iter())
            .filter_map(|(letter, class)| self.contains(class).then_some(letter))
            .collect()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let all = [all_data_classes()];
        let letters = [&all[..], &DATA_CLASSES, &KEY_CLASSES, &OTHER_CLASSES].concat();
        let class = |wanted: &u8| Some(letters.iter().find(|(letter, _)| letter == wanted)?.1);
        *self = (text.iter().map(class).collect::<Option<_>>())
            .ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.")?;
        Ok(())
    }
}

/// Classes that the text does not name keep their limits.
impl Value for OutputLimits {
    fn text(&self) -> Vec<u8> {
        let classes = [
            ("normal", self.normal),
            ("slave", self.replica),
            ("pubsub", self.pubsub),
        ];
        let class = |(name, limit): (&str, OutputLimit)| {
            format!(
                "{name} {} {} {}",
                limit.hard, limit.soft, limit.soft_seconds
            )
        };
        classes.map(class).join(" ").into_bytes()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        if !words(text).count().is_multiple_of(4) {
            return Err("Wrong number of arguments in buffer limit configuration.".into());
        }
        let mut words = words(text);
        while let Some(class) = words.next() {
            let limit = match class.to_ascii_lowercase().as_slice() {
                b"normal" => &mut self.normal,
                b"replica" | b"slave" => &mut self.replica,
                b"pubsub" => &mut self.pubsub,
                _ => {
                    let cause = "Invalid client class specified in buffer limit configuration.";
                    return Err(cause.into());
                }
            };
            *limit = read_output_limit(&mut words).ok_or(
                "Error in hard, soft or soft_seconds setting in buffer limit configuration.",
            )?;
        }
        Ok(())
    }
}

fn read_output_limit<'a>(words: &mut impl Iterator<Item = &'a [u8]>) -> Option<OutputLimit> {
    Some(OutputLimit {
        hard: parse_memory(words.next()?)?.try_into().ok()?,
        soft: parse_memory(words.next()?)?.try_into().ok()?,
        soft_seconds: u32::try_from(parse_integer(words.next()?)?).ok()?.into(),
    })
}
