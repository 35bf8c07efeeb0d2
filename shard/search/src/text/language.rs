//! Languages, and their Snowball stemmers.

use std::borrow::Cow;

use crate::Result;
use crate::words::unsupported;
use Stemmer::{Lacking, Newer, Older};

/// The longest word that is stemmed, in bytes. Some stemmers take time that grows with its square.
pub const MAX_STEMMED_LEN: usize = 256;

#[derive(Clone, Copy)]
enum Stemmer {
    Older(rust_stemmers::Algorithm),
    Newer(frostem::Algorithm),
    Lacking(&'static str),
}

/// In the order of their numbers in a snapshot.
const LANGUAGES: [(&str, Stemmer); 30] = [
    ("english", Older(rust_stemmers::Algorithm::English)),
    ("arabic", Older(rust_stemmers::Algorithm::Arabic)),
    ("basque", Newer(frostem::Algorithm::Basque)),
    ("catalan", Newer(frostem::Algorithm::Catalan)),
    ("chinese", Lacking("Chinese")),
    ("danish", Older(rust_stemmers::Algorithm::Danish)),
    ("dutch", Older(rust_stemmers::Algorithm::Dutch)),
    ("finnish", Older(rust_stemmers::Algorithm::Finnish)),
    ("french", Older(rust_stemmers::Algorithm::French)),
    ("german", Older(rust_stemmers::Algorithm::German)),
    ("greek", Newer(frostem::Algorithm::Greek)),
    ("hindi", Newer(frostem::Algorithm::Hindi)),
    ("hungarian", Older(rust_stemmers::Algorithm::Hungarian)),
    ("italian", Older(rust_stemmers::Algorithm::Italian)),
    ("indonesian", Newer(frostem::Algorithm::Indonesian)),
    ("irish", Newer(frostem::Algorithm::Irish)),
    ("lithuanian", Newer(frostem::Algorithm::Lithuanian)),
    ("nepali", Newer(frostem::Algorithm::Nepali)),
    ("norwegian", Older(rust_stemmers::Algorithm::Norwegian)),
    ("portuguese", Older(rust_stemmers::Algorithm::Portuguese)),
    ("romanian", Older(rust_stemmers::Algorithm::Romanian)),
    ("russian", Older(rust_stemmers::Algorithm::Russian)),
    ("spanish", Older(rust_stemmers::Algorithm::Spanish)),
    ("swedish", Older(rust_stemmers::Algorithm::Swedish)),
    ("tamil", Older(rust_stemmers::Algorithm::Tamil)),
    ("turkish", Older(rust_stemmers::Algorithm::Turkish)),
    ("armenian", Newer(frostem::Algorithm::Armenian)),
    ("serbian", Newer(frostem::Algorithm::Serbian)),
    ("yiddish", Newer(frostem::Algorithm::Yiddish)),
    ("tagalog", Lacking("Tagalog")),
];

/// The default is English.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Language(u8);

impl Language {
    /// `None` if RediSearch has no such language, and an error if only Tessera lacks it.
    pub fn named(name: &[u8]) -> Result<Option<Self>> {
        let language = Self::of_redis(name);
        (language.and_then(Self::lack)).map_or(Ok(language), |name| Err(unsupported(name)))
    }

    /// Also one that Tessera lacks.
    pub(crate) fn of_redis(name: &[u8]) -> Option<Self> {
        let is = |(known, _): &(&str, Stemmer)| name.eq_ignore_ascii_case(known.as_bytes());
        Self::numbered(LANGUAGES.iter().position(is)? as u64)
    }

    pub(crate) fn numbered(number: u64) -> Option<Self> {
        (number < LANGUAGES.len() as u64).then_some(Self(number as u8))
    }

    /// Its name for an error, if Tessera cannot split or stem its words.
    pub(crate) fn lack(self) -> Option<&'static str> {
        match LANGUAGES[usize::from(self.0)].1 {
            Lacking(name) => Some(name),
            _ => None,
        }
    }

    pub(crate) fn number(self) -> u64 {
        self.0.into()
    }

    pub fn name(self) -> &'static str {
        LANGUAGES[usize::from(self.0)].0
    }

    /// The stem of a folded word, which may be the word itself.
    pub fn stem(self, word: &[u8]) -> Cow<'_, [u8]> {
        let stem = match (LANGUAGES[usize::from(self.0)].1, str::from_utf8(word)) {
            _ if word.len() > MAX_STEMMED_LEN => return word.into(),
            (Older(algorithm), Ok(word)) => rust_stemmers::Stemmer::create(algorithm).stem(word),
            (Newer(algorithm), Ok(word)) => frostem::Stemmer::new(algorithm).stem(word),
            _ => return word.into(),
        };
        match stem {
            Cow::Borrowed(stem) => stem.as_bytes().into(),
            Cow::Owned(stem) => stem.into_bytes().into(),
        }
    }

    /// The stem that a document's token is indexed under besides itself, if there is one.
    pub fn indexed_stem(self, token: &[u8], min_stem_len: usize) -> Option<Cow<'_, [u8]>> {
        (token.len() >= min_stem_len)
            .then(|| self.stem(token))
            .filter(|stem| **stem != *token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn english_is_stemmed_as_snowball_2_1_stems_it() {
        for (word, stem) in [
            ("running", "run"),
            ("university", "univers"),
            ("organization", "organ"),
            ("added", "ad"),
        ] {
            assert_eq!(Language::default().stem(word.as_bytes()), stem.as_bytes());
        }
        assert_eq!(Language::default().indexed_stem(b"ads", 4), None);
        assert_eq!(Language::default().indexed_stem(b"lamp", 4), None);
    }

    #[test]
    fn a_lacking_language_is_named() {
        let error = "SEARCH_TYPE_UNSUP Chinese is not supported by Tessera";
        assert_eq!(Language::named(b"CHINESE"), Err(error.into()));
        assert_eq!(Language::named(b"klingon"), Ok(None));
        assert_eq!(
            Language::named(b"Spanish").unwrap().unwrap().stem(b"casas"),
            &b"cas"[..]
        );
    }
}
