//! Documents and queries, and what a scan of all documents answers.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

/// Each is its own stem, and none is a stop word.
const WORDS: [&str; 12] = [
    "red", "rex", "rust", "fox", "fog", "hen", "owl", "barn", "bark", "gold", "zinc", "moss",
];
const TAGS: [&str; 5] = ["x", "y", "zed", "zen", "w"];
/// More than a posting has bits for.
pub(crate) const TEXT_FIELDS: usize = 10;

#[derive(Clone, Debug, Default)]
pub(crate) struct Document {
    /// Field number `n` has the weight `n + 1`.
    pub(crate) texts: BTreeMap<usize, Vec<&'static str>>,
    pub(crate) tags: Option<BTreeSet<&'static str>>,
    pub(crate) number: Option<i64>,
    pub(crate) vector: Option<[i8; 2]>,
    /// A field outside the schema.
    pub(crate) note: u32,
    /// When it was last written, in steps.
    pub(crate) order: usize,
    pub(crate) deadline: Option<i64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Query {
    Word(&'static str, Option<usize>),
    Prefix(&'static str),
    Phrase(&'static str, &'static str),
    Tag(&'static str),
    Untagged,
    Between(i64, i64),
    Within([i8; 2], i32),
    All(Vec<Query>),
    Any(Vec<Query>),
    Not(Box<Query>),
    Optional(Box<Query>),
}

fn word(rng: &mut Rng) -> &'static str {
    WORDS[rng.usize(..WORDS.len()).min(rng.usize(..WORDS.len()))]
}

pub(crate) fn vector(rng: &mut Rng) -> [i8; 2] {
    [rng.i8(-9..9), rng.i8(-9..9)]
}

pub(crate) fn distance(a: [i8; 2], b: [i8; 2]) -> i32 {
    (0..2).map(|at| i32::from(a[at] - b[at]).pow(2)).sum()
}

impl Document {
    /// Changes one field.
    pub(crate) fn change(&mut self, rng: &mut Rng) {
        match rng.u8(..8) {
            0..3 => {
                // A long text has a frequency that no posting holds.
                let len = if rng.u8(..40) == 0 {
                    200
                } else {
                    rng.usize(1..6)
                };
                let field = *rng.choice(&[0, 0, 1, 7, 8, 9]).unwrap();
                self.texts
                    .insert(field, (0..len).map(|_| word(rng)).collect());
            }
            3 | 4 => self.tags = Some((0..2).map(|_| rng.choice(TAGS).unwrap()).collect()),
            5 => self.number = Some(rng.i64(-5..30)),
            6 => self.vector = Some(vector(rng)),
            _ => self.note += 1,
        }
    }

    fn tokens(&self) -> impl Iterator<Item = (usize, &'static str)> + Clone {
        (self.texts.iter()).flat_map(|(field, words)| words.iter().map(|word| (*field, *word)))
    }

    fn frequency(&self, word: &str) -> usize {
        let occurrences = self.tokens().filter(|(_, own)| *own == word);
        occurrences.map(|(field, _)| field + 1).sum()
    }

    fn length(&self) -> usize {
        self.tokens().map(|(field, _)| field + 1).sum()
    }

    fn has_tag(&self, tag: &str) -> bool {
        self.tags.as_ref().is_some_and(|tags| tags.contains(tag))
    }
}

impl Query {
    pub(crate) fn random(rng: &mut Rng, depth: usize) -> Self {
        let children = |rng: &mut Rng| {
            (0..rng.usize(2..4))
                .map(|_| Self::random(rng, depth - 1))
                .collect()
        };
        match rng.u8(..if depth == 0 { 10 } else { 20 }) {
            0..3 => Self::Word(word(rng), None),
            3 => Self::Word(word(rng), rng.choice([0, 1, 7, 8, 9])),
            4 => Self::Prefix(&word(rng)[..2]),
            5 => Self::Phrase(word(rng), word(rng)),
            6 => Self::Tag(rng.choice(TAGS).unwrap()),
            7 => Self::Untagged,
            8 => Self::Between(rng.i64(-6..12), rng.i64(12..31)),
            9 => Self::Within(vector(rng), rng.i32(0..80)),
            10..14 => Self::All(children(rng)),
            14..17 => Self::Any(children(rng)),
            // The language drops a double negation.
            17 => match Self::random(rng, depth - 1) {
                Self::Not(child) => *child,
                child => Self::Not(child.into()),
            },
            _ => Self::All(vec![
                Self::random(rng, 0),
                Self::Optional(Self::random(rng, depth - 1).into()),
            ]),
        }
    }

    /// Each vector becomes the parameter `v` and its place.
    pub(crate) fn text(&self, vectors: &mut Vec<[i8; 2]>) -> String {
        let mut join = |children: &[Self], sign| {
            let texts = children.iter().map(|it| it.text(vectors));
            texts
                .reduce(|all, next| format!("({all}{sign}{next})"))
                .unwrap()
        };
        match self {
            Self::All(children) => join(children, " "),
            Self::Any(children) => join(children, " | "),
            Self::Word(word, None) => word.to_string(),
            Self::Word(word, Some(field)) => format!("(@t{field}:{word})"),
            Self::Prefix(start) => format!("{start}*"),
            Self::Phrase(first, second) => format!("\"{first} {second}\""),
            Self::Tag(tag) => format!("@c:{{{tag}}}"),
            Self::Untagged => "ismissing(@c)".into(),
            Self::Between(low, high) => format!("@n:[{low} ({high}]"),
            Self::Within(centre, radius) => {
                vectors.push(*centre);
                format!("@e:[VECTOR_RANGE {radius} $v{}]", vectors.len() - 1)
            }
            Self::Not(child) => format!("(-({}))", child.text(vectors)),
            Self::Optional(child) => format!("(~({}))", child.text(vectors)),
        }
    }

    /// The document's BM25 among all, if it matches.
    pub(crate) fn score(&self, document: &Document, all: &[&Document]) -> Option<f64> {
        let bm25 = |frequency: usize, has: &dyn Fn(&Document) -> bool| {
            let (total, count) = (
                all.len() as f64,
                all.iter().filter(|it| has(it)).count() as f64,
            );
            let average = all.iter().map(|it| it.length()).sum::<usize>() as f64 / total;
            let length = document.length() as f64 / average.max(f64::MIN_POSITIVE);
            let (idf, frequency) = (
                (1.0 + (total - count + 0.5) / (count + 0.5)).ln(),
                frequency as f64,
            );
            idf * frequency * 2.2 / (frequency + 1.2 * (0.25 + 0.75 * length))
        };
        let of_word = |word: &str| bm25(document.frequency(word), &|it| it.frequency(word) > 0);
        let words = || document.tokens().map(|(_, word)| word);
        match self {
            Self::Word(word, field) => (document.tokens())
                .any(|(own, it)| it == *word && field.is_none_or(|field| field == own))
                .then(|| of_word(word)),
            Self::Prefix(start) => words()
                .filter(|it| it.starts_with(start))
                .min()
                .map(of_word),
            Self::Phrase(first, second) => (words().zip(words().skip(1)))
                .any(|pair| pair == (first, second))
                .then(|| of_word(first) + of_word(second)),
            Self::Tag(tag) => document
                .has_tag(tag)
                .then(|| bm25(1, &|it| it.has_tag(tag))),
            Self::Untagged => document.tags.is_none().then_some(0.0),
            Self::Between(low, high) => (*low..*high).contains(&document.number?).then_some(0.0),
            Self::Within(centre, radius) => {
                (distance(*centre, document.vector?) <= *radius).then_some(0.0)
            }
            Self::All(children) => children.iter().map(|it| it.score(document, all)).sum(),
            Self::Any(children) => {
                (children.iter().filter_map(|it| it.score(document, all))).reduce(|a, b| a + b)
            }
            Self::Not(child) => child.score(document, all).is_none().then_some(0.0),
            Self::Optional(child) => child.score(document, all).or(Some(0.0)),
        }
    }
}
