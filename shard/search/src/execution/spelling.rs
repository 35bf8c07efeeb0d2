//! FT.SPELLCHECK: for each word of a query that no document has, the words that are near it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tessera_protocol::Reply;

use super::budget::Watch;
use super::{Answer, Asking, Execution};
use crate::definition::FieldMask;
use crate::dictionaries::Dictionary;
use crate::index::View;
use crate::index::terms::{TermId, Vocabulary, is_marked, text_of};
use crate::request::Options;
use crate::text::{Pattern, Verdict, fold};
use crate::words::Words;
use crate::{Error, Result, query};

const MAX_DISTANCE: u8 = 4;

struct Request {
    words: Vec<(Vec<u8>, FieldMask)>,
    distance: u8,
    included: Vec<Arc<Dictionary>>,
    excluded: Vec<Arc<Dictionary>>,
}

/// Near words, each with how many documents have it and whether one has it in a field that is asked for.
/// A word that only a dictionary has is in no documents.
type Candidates = BTreeMap<Vec<u8>, (usize, bool)>;

pub fn spellcheck(asking: Asking, arguments: &[&[u8]]) -> Result<Execution> {
    let (mut words, settings) = (Words::new(&arguments[1..]), &asking.settings);
    let mut options = Options::new(settings);
    let (mut distance, mut included, mut excluded) = (1, Vec::new(), Vec::new());
    while !words.is_empty() {
        if words.keyword("DISTANCE") {
            let bad = "bad distance given, distance must be a natural number between 1 to 4";
            distance = (words.at_least(1).ok().filter(|it| *it <= MAX_DISTANCE)).ok_or(bad)?;
        } else if words.keyword("TERMS") {
            let list = match words.one_of(&["INCLUDE", "EXCLUDE"]) {
                Some("INCLUDE") => &mut included,
                Some(_) => &mut excluded,
                None => return Err("bad format, exclude/include operation was not given".into()),
            };
            let name = (words.next()).ok_or("TERM arg is given but no TERM params comes after")?;
            let missing = || Error::of(&[b"Dict does not exist: ", name]);
            list.push(asking.dictionaries.get(name).ok_or_else(missing)?.clone());
        } else if !options.read_anywhere(&mut words, settings)? {
            return Err(words.unknown("<main>"));
        }
    }
    let request = Arc::new(Request {
        words: query::words(arguments[0], &asking.schema.definition, &options)?,
        distance,
        included,
        excluded,
    });
    asking.note_query(&options);
    Ok(Execution::new(
        asking,
        options.timeout_ms,
        async move |rounds| {
            let (own, home) = (request.clone(), rounds.asking.home);
            let find = move |view: &View, watch: &Watch| {
                let found = (own.words.iter())
                    .map(|word| own.candidates(word, view, view.shard == home, watch));
                Ok((view.len(), found.collect::<Result<Vec<_>>>()?))
            };
            let mut sums = vec![Some(Candidates::new()); request.words.len()];
            let mut documents = 0;
            for (_, (count, found)) in rounds.ask(rounds.all(), find).await? {
                documents += count;
                for (sum, more) in sums.iter_mut().zip(found) {
                    *sum = sum.take().zip(more).map(add);
                }
            }
            Ok(Box::new(move |reply: &mut Reply| {
                let words = request.words.iter().zip(sums);
                write(
                    Vec::from_iter(words.filter_map(|(word, sum)| Some((&word.0[..], sum?)))),
                    documents,
                    reply,
                );
                Ok(())
            }) as Answer)
        },
    ))
}

fn add((mut sum, more): (Candidates, Candidates)) -> Candidates {
    for (word, (count, is_in_fields)) in more {
        let known = sum.entry(word).or_default();
        *known = (known.0 + count, known.1 || is_in_fields);
    }
    sum
}

impl Request {
    /// `None` if the word is right.
    fn candidates(
        &self,
        (word, fields): &(Vec<u8>, FieldMask),
        view: &View,
        with_dictionaries: bool,
        watch: &Watch,
    ) -> Result<Option<Candidates>> {
        let known = view.terms.find(&Vocabulary::Words.term(word));
        if known.is_some_and(|id| view.count(id) > 0) {
            return Ok(None);
        }
        let pattern = Pattern::Fuzzy(word.clone(), self.distance);
        let (mut matcher, mut found) = (pattern.matcher(), Candidates::new());
        if with_dictionaries {
            for other in self.excluded.iter().flat_map(|words| words.iter()) {
                watch.spend(4 + other.len())?;
                if *fold(other) == **word {
                    return Ok(None);
                }
            }
            for other in self.included.iter().flat_map(|words| words.iter()) {
                watch.spend(4 + other.len())?;
                if matcher.judge(&fold(other)) == Verdict::Matches {
                    found.insert(other.to_vec(), (0, true));
                }
            }
        }
        let add = |id, term: &[u8]| {
            if !is_marked(term)
                && let count @ 1.. = view.count(id)
            {
                let own = found.entry(text_of(term).to_vec()).or_default();
                *own = (count, own.1 || occurs_in(view, id, *fields));
            }
            true
        };
        (view.terms).scan(
            (Vocabulary::Words, &pattern),
            |steps| watch.spend(steps),
            add,
        )?;
        watch.add_to_reply(found.keys().map(|word| 64 + word.len()).sum())?;
        Ok(Some(found))
    }
}

fn occurs_in(view: &View, term: TermId, fields: FieldMask) -> bool {
    let postings = view.terms.postings(term).chunks().flatten();
    (postings.map(|it| it.document).filter(|id| view.sees(*id)))
        .filter_map(|id| view.documents.all[id].record.find(term))
        .any(|occurrences| occurrences.fields & fields != 0)
}

/// A word's score is the share of the documents that have it.
fn write(words: Vec<(&[u8], Candidates)>, documents: usize, reply: &mut Reply) {
    if reply.is_resp3() {
        reply.map(1);
        reply.status("results");
        reply.map(words.len());
    } else {
        reply.array(words.len());
    }
    for (word, candidates) in words {
        if !reply.is_resp3() {
            reply.array(3);
            reply.status("TERM");
        }
        reply.bulk(word);
        let mut ranked = Vec::from_iter(
            candidates
                .into_iter()
                .filter(|(_, (_, is_wanted))| *is_wanted),
        );
        ranked.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
        reply.array(ranked.len());
        for (candidate, (count, _)) in ranked {
            let score = count as f64 / documents.max(1) as f64;
            if reply.is_resp3() {
                reply.map(1);
                reply.bulk(candidate);
                reply.double(score);
            } else {
                reply.array(2);
                reply.double(score);
                reply.bulk(candidate);
            }
        }
    }
}
