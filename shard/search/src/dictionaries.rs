//! The word lists of FT.DICTADD, which FT.SPELLCHECK can take besides an index.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Result;
use crate::definition::RdbField;
use crate::words::Code;

/// The version of the module type `scdtype00`.
pub const RDB_VERSION: u32 = 1;
/// The most that clients may put into all dictionaries together, with [`OVERHEAD`] for each word and name.
pub const MAX_BYTES: usize = 64 << 20;
const OVERHEAD: usize = 48;
/// As in Redis, a longer word is not added, nor is an empty one.
const MAX_WORD_LEN: usize = 255;

pub type Dictionary = BTreeSet<Box<[u8]>>;
type ByName = BTreeMap<Box<[u8]>, Arc<Dictionary>>;

/// Copies share their words until one changes. No dictionary is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dictionaries {
    all: Option<Arc<ByName>>,
    bytes: usize,
}

impl Dictionaries {
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn get(&self, name: &[u8]) -> Option<&Arc<Dictionary>> {
        self.all.as_ref()?.get(name)
    }

    pub fn check_room(&self, name: &[u8], words: &[&[u8]]) -> Result {
        let added: usize = words
            .iter()
            .chain([&name])
            .map(|it| OVERHEAD + it.len())
            .sum();
        match self.bytes + added {
            ..=MAX_BYTES => Ok(()),
            _ => Err(Code::LimitOver.error(format!(
                "Dictionaries are limited to {MAX_BYTES} bytes in all"
            ))),
        }
    }

    /// Tells how many words are new.
    pub fn add(&mut self, name: &[u8], words: &[&[u8]]) -> usize {
        let is_fit = |word: &&[u8]| {
            (1..=MAX_WORD_LEN).contains(&String::from_utf8_lossy(word).chars().count())
        };
        let (count, bytes) = self.edit(name, words, |all, word| {
            is_fit(&word) && all.insert(word.into())
        });
        self.bytes += bytes;
        count
    }

    /// Tells how many words were there.
    pub fn remove(&mut self, name: &[u8], words: &[&[u8]]) -> usize {
        let (count, bytes) = self.edit(name, words, |all, word| all.remove(word));
        self.bytes -= bytes;
        count
    }

    /// Gives the number of the words that `change` has taken, and the bytes that have come or gone.
    fn edit(
        &mut self,
        name: &[u8],
        words: &[&[u8]],
        change: impl Fn(&mut Dictionary, &[u8]) -> bool,
    ) -> (usize, usize) {
        let all = Arc::make_mut(self.all.get_or_insert_default());
        let dictionary = Arc::make_mut(all.entry(name.into()).or_default());
        let was_empty = dictionary.is_empty();
        let changed = Vec::from_iter(words.iter().filter(|word| change(dictionary, word)));
        let name_too = (was_empty != dictionary.is_empty()).then_some(&name);
        if dictionary.is_empty() {
            all.remove(name);
        }
        (
            changed.len(),
            changed
                .into_iter()
                .chain(name_too)
                .map(|it| OVERHEAD + it.len())
                .sum(),
        )
    }

    /// The fields of RediSearch's auxiliary record: the count, and for each its name, its count, and each
    /// word with a score that means nothing.
    pub fn save(&self) -> Vec<RdbField> {
        let text = |text: &[u8]| RdbField::String([text, b"\0"].concat());
        let all = || self.all.iter().flat_map(|all| all.iter());
        let mut fields = vec![RdbField::Unsigned(all().count() as u64)];
        for (name, words) in all() {
            fields.extend([text(name), RdbField::Unsigned(words.len() as u64)]);
            fields.extend(
                words
                    .iter()
                    .flat_map(|word| [text(word), RdbField::Double(1.0)]),
            );
        }
        fields
    }

    /// Adds what a record has, up to anything that is damaged. Older modules also write one without fields.
    pub fn load(&mut self, fields: &[RdbField]) -> Option<()> {
        let mut rest = fields.get(1..).unwrap_or_default();
        while let [
            RdbField::String(name),
            RdbField::Unsigned(count),
            after @ ..,
        ] = rest
        {
            let (pairs, after) = after.split_at_checked((*count as usize).checked_mul(2)?)?;
            let words = pairs.iter().step_by(2).map(|field| match field {
                RdbField::String(word) => word.strip_suffix(b"\0"),
                _ => None,
            });
            self.add(
                name.strip_suffix(b"\0")?,
                &words.collect::<Option<Vec<_>>>()?,
            );
            rest = after;
        }
        rest.is_empty().then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words::split;

    #[test]
    fn words_are_counted_saved_and_not_shared_with_an_earlier_copy() {
        let mut dictionaries = Dictionaries::default();
        assert_eq!(dictionaries.add(b"birds", &split("wren owl wren")), 2);
        assert_eq!(dictionaries.add(b"none", &[b""]), 0);
        let (earlier, mut loaded) = (dictionaries.clone(), Dictionaries::default());
        assert_eq!(dictionaries.remove(b"birds", &split("owl crow wren")), 2);
        assert!(dictionaries.is_empty() && dictionaries.get(b"birds").is_none());
        assert_eq!(loaded.load(&earlier.save()), Some(()));
        assert_eq!(
            (loaded.get(b"birds").unwrap().len(), &loaded),
            (2, &earlier)
        );
        assert_eq!(loaded.load(&earlier.save()[..4]), None);
        assert!(
            earlier
                .check_room(b"birds", &[&vec![0; MAX_BYTES]])
                .is_err()
        );
    }
}
