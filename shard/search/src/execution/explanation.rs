//! One document's score under any scorer, from its trace, and the sentences of EXPLAINSCORE.

use tessera_protocol::Reply;

use super::clause::Test;
use super::matching::Matcher;
use super::scoring::{K1, Scoring};
use super::trace::Trace;
use crate::Result;
use crate::content::JsonForm;
use crate::index::DocumentId;
use crate::index::terms::text_of;
use crate::settings::Scorer;

#[derive(Default)]
pub(super) struct Explanation {
    text: Vec<u8>,
    parts: Vec<Explanation>,
}

impl Explanation {
    pub(super) fn write(&self, reply: &mut Reply) {
        if self.parts.is_empty() {
            return reply.status(&self.text);
        }
        reply.array(2);
        reply.status(&self.text);
        reply.array(self.parts.len());
        self.parts.iter().for_each(|part| part.write(reply));
    }
}

/// Where an explanation goes, if one is wanted.
type Why<'a> = Option<&'a mut Explanation>;

/// Gives an explanation its sentence.
macro_rules! say {
    ($why:expr, $($text:tt)*) => {
        if let Some(why) = $why.as_deref_mut() {
            why.text.extend(format!($($text)*).bytes());
        }
    };
}

/// Makes an explanation the only part of a new one.
fn enclose(why: &mut Why) {
    if let Some(why) = why {
        why.parts = vec![std::mem::take(*why)];
    }
}

struct Reckoning<'a> {
    matcher: &'a Matcher<'a>,
    scoring: &'a Scoring,
    trace: &'a Trace<'a>,
    length: u32,
}

impl Reckoning<'_> {
    fn hit(&self, at: usize, mut why: Why) -> f64 {
        let (clause, scorer) = (self.trace.hits[at].clause, self.scoring.scorer);
        let children = self.trace.children(at);
        let count = match (&clause.test, children.clone().next()) {
            (_, None) => return self.leaf(at, why),
            (Test::Optional(_), Some(child)) => return self.hit(child, why),
            (Test::FirstOf(_), _) => 1,
            _ => usize::MAX,
        };
        let takes_highest = scorer == Scorer::DisMax && matches!(clause.test, Test::Any(_));
        let sum = children.take(count).fold(0.0, |sum: f64, child| {
            let part = why.as_deref_mut().and_then(|why| {
                why.parts.push(Explanation::default());
                why.parts.last_mut()
            });
            let score = self.hit(child, part);
            if takes_highest {
                sum.max(score)
            } else {
                sum + score
            }
        });
        let (weight, score) = (clause.weight, sum * clause.weight);
        match scorer {
            Scorer::DisMax => say!(
                why,
                "{score:.2} = Weight {weight:.2} * children DISMAX {sum:.2}"
            ),
            Scorer::TfIdf | Scorer::TfIdfDocNorm => {
                say!(why, "(Weight {weight:.2} * total children TFIDF {sum:.2})")
            }
            _ => say!(why, "(Weight {weight:.2} * children BM25 {sum:.2})"),
        }
        score
    }

    fn leaf(&self, at: usize, mut why: Why) -> f64 {
        let (hit, scoring) = (&self.trace.hits[at], self.scoring);
        let term = match hit.clause.test {
            Test::Term { term, .. } => Some(term),
            _ => None,
        };
        // A number or a place counts once in the older scorers.
        let is_number = matches!(hit.clause.test, Test::Numbers(..) | Test::Places(..));
        let count = hit
            .frequency
            .max((is_number && !scoring.is_standard()).into());
        let (weight, frequency, average) =
            (hit.clause.weight, f64::from(count), scoring.average_length);
        let (standard_idf, idf) = term.map_or((1.0, 1.0), |term| scoring.idfs[term]);
        match scoring.scorer {
            Scorer::DisMax => {
                let score = weight * frequency;
                say!(
                    why,
                    "DISMAX {score:.2} = Weight {weight:.2} * Frequency {count}"
                );
                score
            }
            Scorer::TfIdf | Scorer::TfIdfDocNorm => {
                let score = weight * frequency * idf;
                match term {
                    Some(_) => say!(
                        why,
                        "(TFIDF {score:.2} = Weight {weight:.2} * TF {count} * IDF {idf:.2})"
                    ),
                    None => say!(
                        why,
                        "(TFIDF {score:.2} = Weight {weight:.2} * Frequency {count})"
                    ),
                }
                score
            }
            Scorer::Bm25 if count == 0 => {
                say!(why, "Frequency 0 -> value 0");
                0.0
            }
            Scorer::Bm25 => {
                let score =
                    weight * idf * frequency / (frequency + f64::from(K1) * (0.5 + 0.5 * average));
                say!(why, "({score:.2} = Weight {weight:.2} * ");
                if term.is_some() {
                    say!(why, "IDF {idf:.2} * ");
                }
                say!(
                    why,
                    "F {count} / (F {count} + k1 1.2 * (1 - b 0.5 + b 0.5 * Average Len {average:.2})))"
                );
                score
            }
            _ if count == 0 => {
                say!(why, "Irrelevant token -> score is 0");
                0.0
            }
            _ => {
                let (length, score) = (
                    self.length,
                    scoring.standard(weight * standard_idf, count, self.length),
                );
                if let Some(why) = &mut why {
                    why.text = term.map_or(b"*".into(), |it| {
                        text_of(&self.matcher.retrieval.tree.terms[it].0).to_vec()
                    });
                }
                say!(
                    why,
                    ": ({score:.2} = Weight {weight:.2} * IDF {standard_idf:.2} * (F {frequency:.2} * (k1 1.2 + 1))"
                );
                say!(
                    why,
                    " / (F {frequency:.2} + k1 1.2 * (1 - b 0.75 + b 0.75 * Doc Len {length}"
                );
                say!(why, " / Average Doc Len {average:.2})))");
                score
            }
        }
    }
}

impl<'a> Matcher<'a> {
    /// Of a document that matches the query.
    pub(super) fn traced_score(
        &self,
        trace: &mut Trace<'a>,
        id: DocumentId,
        mut why: Why,
    ) -> Result<f64> {
        let (scoring, document) = (&*self.retrieval.scoring, &self.view.documents.all[id]);
        let (own, length) = (f64::from(document.score), self.view.documents.lengths[id]);
        match scoring.scorer {
            Scorer::DocScore => {
                say!(why, "Document's score is {own:.2}");
                return Ok(own);
            }
            Scorer::Hamming => return self.watch.spend(64).map(|()| self.hamming(id, why)),
            _ if !trace.follow(self, &self.retrieval.tree.root, id)? => return Ok(0.0),
            _ => {}
        }
        let spread = trace.spread();
        let reckoning = Reckoning {
            matcher: self,
            scoring,
            trace,
            length,
        };
        let (norm, what) = match scoring.scorer {
            Scorer::DisMax => return Ok(reckoning.hit(0, why)),
            Scorer::TfIdf => (document.max_frequency, "max frequency"),
            Scorer::TfIdfDocNorm => (length, "length"),
            _ => (1, ""),
        };
        if norm == 0 {
            say!(why, "Document {what} is 0");
            return Ok(0.0);
        }
        let words = reckoning.hit(0, why.as_deref_mut());
        enclose(&mut why);
        if !what.is_empty() {
            say!(
                why,
                "Final TFIDF : words TFIDF {words:.2} * document score {own:.2} / norm {norm} / slop {spread}"
            );
            return Ok(own * words / f64::from(norm) / f64::from(spread));
        }
        let score = own * words;
        say!(
            why,
            "Final BM25 : words BM25 {words:.2} * document score {own:.2}"
        );
        match scoring.scorer {
            Scorer::Bm25 => {
                say!(why, " / slop {spread}");
                return Ok(score / f64::from(spread));
            }
            Scorer::Bm25StdTanh => {
                enclose(&mut why);
                let factor = scoring.tanh_factor;
                say!(
                    why,
                    "Final Normalized BM25 : tanh(stretch factor 1/{factor} * Final BM25 {score:.2})"
                );
            }
            _ => {}
        }
        Ok(scoring.squashed(score))
    }

    fn hamming(&self, id: DocumentId, mut why: Why) -> f64 {
        let (view, asked) = (self.view, &self.retrieval.scoring.payload);
        let payload = view.with_content(id, |it| view.schema.payload.value(it, JsonForm::First));
        let payload = payload.as_ref().and_then(|it| it.as_text());
        let Some(payload) = payload.filter(|it| !it.is_empty() && it.len() == asked.len()) else {
            say!(why, "Payloads provided to scorer vary in length");
            return 0.0;
        };
        let bits: u64 = payload
            .iter()
            .zip(asked)
            .map(|(a, b)| u64::from((a ^ b).count_ones()))
            .sum();
        let (len, score) = (payload.len(), 1.0 / (bits + 1) as f64);
        say!(
            why,
            "String length is {len}. Bit count is {bits}. Result is (1 / count + 1) = {score:.2}"
        );
        score
    }
}
