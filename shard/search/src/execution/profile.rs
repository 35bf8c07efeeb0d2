//! FT.PROFILE: a query's reply, its time, and how many documents each of its clauses matches.

use std::sync::Arc;

use tessera_protocol::{Aggregate, Reply};

use super::budget::Watch;
use super::clause::{Clause, Test, Tree};
use super::matching::Matcher;
use super::retrieval::Retrieval;
use super::{Answer, Asking, Execution, Rounds, aggregate, hybrid, lock, search};
use crate::Result;
use crate::index::View;
use crate::index::terms::text_of;
use crate::request::{Profile, Profiled};

enum Request {
    Search(crate::request::SearchRequest),
    Aggregate(aggregate::Request),
    Hybrid(hybrid::Request),
}

struct Report {
    retrieval: Arc<Retrieval>,
    is_limited: bool,
    /// For each clause, before its children.
    counts: Vec<usize>,
    /// In milliseconds, unless they are not to be shown: parsing, the census and vectors, and the rest.
    times: Option<[f64; 3]>,
}

pub fn profile(asking: Asking, words: &[&[u8]]) -> Result<Execution> {
    let (profile, began) = (Profile::parse(words)?, (asking.clock)());
    let (request, query) = match profile.command {
        Profiled::Search => {
            search::parse(&asking, profile.arguments).map(|it| (Request::Search(it.0), it.1))
        }
        Profiled::Aggregate => {
            aggregate::parse(&asking, profile.arguments).map(|it| (Request::Aggregate(it.0), it.1))
        }
        Profiled::Hybrid => {
            hybrid::parse(&asking, profile.arguments).map(|it| (Request::Hybrid(it.0), it.1))
        }
    }?;
    let options = match &request {
        Request::Search(it) => it.options.clone(),
        Request::Aggregate(it) => it.options.clone(),
        Request::Hybrid(it) => it.options.clone(),
    };
    if options.cursor.is_some() {
        return Err("FT.PROFILE does not support cursor".into());
    }
    let (parsing, is_limited) = (((asking.clock)() - began) as f64 / 1000.0, profile.limited);
    Ok(Execution::new(
        asking,
        options.timeout_ms,
        async move |rounds| {
            lock(&rounds.mail).is_profiled = true;
            let retrieval = Retrieval::prepare(&rounds, query.root, &options).await?;
            let (preparation, own) = (rounds.spent_ms(), retrieval.clone());
            let answer = match request {
                Request::Search(it) => search::run(&rounds, own, it, query.distances).await?,
                Request::Aggregate(it) => aggregate::run(&rounds, own, it, query.distances).await?,
                Request::Hybrid(it) => hybrid::run(&rounds, own, it).await?,
            };
            let times = [parsing, preparation, rounds.spent_ms() - preparation];
            let report = Report {
                counts: count(&rounds, retrieval.clone()).await?,
                retrieval,
                is_limited,
                times: rounds.asking.settings.profile_clock.then_some(times),
            };
            Ok(Box::new(move |reply: &mut Reply| report.write(answer, reply)) as Answer)
        },
    ))
}

fn children<'a>(tree: &'a Tree, clause: &'a Clause) -> &'a [Clause] {
    match clause.test {
        Test::Near(vectors) => tree.vectors[vectors].filter.as_slice(),
        _ => clause.children(),
    }
}

async fn count(rounds: &Rounds, retrieval: Arc<Retrieval>) -> Result<Vec<usize>> {
    let most = retrieval.knn().map_or(usize::MAX, |(_, k)| k);
    let count = move |view: &View, watch: &Watch| {
        let (matcher, tree) = (Matcher::new(&retrieval, view, watch), &retrieval.tree);
        let (mut counts, mut clauses) = (Vec::new(), vec![&tree.root]);
        while let Some(clause) = clauses.pop() {
            counts.push(matcher.matches(Some(clause))?.len());
            clauses.extend(children(tree, clause).iter().rev());
        }
        Ok(counts)
    };
    let counts = rounds
        .ask(rounds.all(), count)
        .await?
        .into_iter()
        .map(|(_, it)| it);
    let add = |sums: Vec<usize>, own| {
        Vec::from_iter((sums.iter().zip(own)).map(|(sum, own)| sum.saturating_add(own)))
    };
    let all = rounds.gather(Vec::from_iter(counts.reduce(add))).await?;
    let mut sums = all.into_iter().reduce(add).unwrap_or_default();
    // Each node of a cluster has found its own K nearest.
    sums.iter_mut().take(1).for_each(|it| *it = most.min(*it));
    Ok(sums)
}

impl Report {
    fn write(&self, answer: Answer, reply: &mut Reply) -> Result {
        if reply.is_resp3() {
            reply.map(2);
            reply.status("Results");
            answer(reply)?;
            reply.status("Profile");
        } else {
            reply.array(2);
            answer(reply)?;
        }
        reply.map(2);
        reply.status("Shards");
        reply.array(1);
        reply.map(if self.times.is_some() { 6 } else { 3 });
        if let Some([parsing, preparation, rest]) = self.times {
            let names = [
                "Total profile time",
                "Parsing time",
                "Pipeline creation time",
            ];
            for (name, time) in
                names
                    .into_iter()
                    .zip([parsing + preparation + rest, parsing, preparation])
            {
                reply.status(name);
                reply.double(time);
            }
        }
        let warnings = self.retrieval.warnings();
        reply.status("Warning");
        reply.array(1);
        reply.status(warnings.first().map_or("None", String::as_str));
        reply.status("Iterators profile");
        self.write_clause(&self.retrieval.tree.root, &mut self.counts.iter(), reply);
        reply.status("Result processors profile");
        reply.array(1);
        reply.map(2 + usize::from(self.times.is_some()));
        reply.status("Type");
        reply.status("Index");
        if let Some([.., rest]) = self.times {
            reply.status("Time");
            reply.double(rest);
        }
        reply.status("Results processed");
        reply.count(self.counts.first().copied().unwrap_or(0));
        reply.status("Coordinator");
        reply.map(0);
        Ok(())
    }

    fn write_clause(
        &self,
        clause: &Clause,
        counts: &mut std::slice::Iter<usize>,
        reply: &mut Reply,
    ) {
        let tree = &self.retrieval.tree;
        let (kind, term) = match clause.test {
            Test::Nothing => ("EMPTY", None),
            Test::Everything => ("WILDCARD", None),
            Test::Term { term, fields } => (fields.map_or("TAG", |_| "TEXT"), Some(term)),
            Test::Missing(_) => ("MISSING", None),
            Test::Numbers(..) => ("NUMERIC", None),
            Test::Places(..) => ("GEO", None),
            Test::Keys(_) => ("ID-LIST", None),
            Test::Near(_) => ("VECTOR", None),
            Test::All { .. } => ("INTERSECT", None),
            Test::Any(_) | Test::FirstOf(_) => ("UNION", None),
            Test::Not(_) => ("NOT", None),
            Test::Optional(_) => ("OPTIONAL", None),
        };
        reply.counted(Aggregate::Map, |reply| {
            reply.status("Type");
            reply.status(kind);
            if let Some(term) = term {
                reply.status("Term");
                reply.bulk(text_of(&tree.terms[term].0));
            }
            reply.status("Number of reading operations");
            reply.count(counts.next().copied().unwrap_or(0));
            let children = children(tree, clause);
            match (&clause.test, children) {
                (_, []) => {
                    reply.status("Estimated number of matches");
                    reply.count(clause.estimate);
                }
                (Test::Not(_) | Test::Optional(_) | Test::Near(_), [child]) => {
                    reply.status("Child iterator");
                    self.write_clause(child, counts, reply);
                }
                (Test::FirstOf(_), _) if self.is_limited => {
                    counts.nth(children.len() - 1);
                    reply.status("Child iterators");
                    reply.status(format!(
                        "The number of iterators in the union is {}",
                        children.len()
                    ));
                }
                _ => {
                    reply.status("Child iterators");
                    reply.array(children.len());
                    children
                        .iter()
                        .for_each(|child| self.write_clause(child, counts, reply));
                }
            }
            3 + usize::from(term.is_some())
        });
    }
}
