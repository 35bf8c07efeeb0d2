//! Holds queries to a scan of the documents as they were at the query's place, while random writes go on
//! between its rounds. `TESSERA_SEED` chooses other seeds, and `TESSERA_ROUNDS` more of them.

mod builds;
mod cursors;
mod graph;
mod model;
mod rounds;
mod timeouts;

use std::collections::BTreeMap;

use fastrand::Rng;
use tessera_protocol::Frame;
use tessera_shard::{Expiring, Settings};
use tessera_testkit::node::{Node, Request, show, texts, words};

use self::model::{Document, Query, TEXT_FIELDS, distance, vector};
use self::rounds::Inquiries;

fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|it| it.parse().expect(name));
    let first = number("TESSERA_SEED").unwrap_or(0);
    first..first + number("TESSERA_ROUNDS").unwrap_or(usual)
}

fn run(node: &mut Node, request: &Request) {
    let reply = node.ask(request);
    assert!(
        !matches!(reply, Frame::Error(_)),
        "{}: {reply:?}",
        show(request)
    );
    node.take_effects();
}

/// A match: its key, its score or its distance, and its note.
type Found = (String, f64, u32);

struct Expected {
    request: Request,
    /// All, in order.
    matches: Vec<Found>,
    page: std::ops::Range<usize>,
    /// The matches are ranked by score, and so only as far as rounding lets.
    is_by_score: bool,
}

struct World {
    node: Node,
    is_json: bool,
    documents: BTreeMap<String, Document>,
    rng: Rng,
    writes: usize,
}

impl World {
    fn key(&mut self) -> String {
        format!(
            "{}:{}",
            if self.rng.u8(..8) == 0 { "o" } else { "d" },
            self.rng.u8(..40)
        )
    }

    fn create(&mut self) {
        let (kind, root, all) = if self.is_json {
            ("JSON", "$.", "[*]")
        } else {
            ("HASH", "", "")
        };
        let texts =
            (0..TEXT_FIELDS).map(|it| format!("{root}t{it} AS t{it} TEXT WEIGHT {} ", it + 1));
        let algorithm = self.rng.choice(["FLAT", "HNSW"]).unwrap();
        let text = format!(
            "FT.CREATE i ON {kind} PREFIX 1 d: SCHEMA {}{root}c{all} AS c TAG INDEXMISSING {root}n AS n NUMERIC \
             {root}e AS e VECTOR {algorithm} 6 TYPE INT8 DIM 2 DISTANCE_METRIC L2",
            String::from_iter(texts)
        );
        run(&mut self.node, &words(&text));
    }

    fn store(&mut self, key: &str, document: &Document) {
        let quoted = |text: String| {
            if self.is_json {
                format!("{text:?}")
            } else {
                text
            }
            .into_bytes()
        };
        let mut fields = vec![("note".to_owned(), document.note.to_string().into_bytes())];
        fields.extend(
            document
                .texts
                .iter()
                .map(|(at, words)| (format!("t{at}"), quoted(words.join(" ")))),
        );
        fields.extend(
            document
                .number
                .map(|it| ("n".into(), it.to_string().into())),
        );
        let tags = document
            .tags
            .as_ref()
            .map(|tags| Vec::from_iter(tags.iter().copied()));
        let mut request = words(&format!("HSET {key}"));
        if self.is_json {
            fields.extend(tags.map(|it| ("c".into(), format!("{it:?}").into())));
            fields.extend(
                document
                    .vector
                    .map(|it| ("e".into(), format!("{it:?}").into())),
            );
            let members = fields
                .iter()
                .map(|(name, value)| format!("{name:?}:{}", str::from_utf8(value).unwrap()));
            request = words(&format!("JSON.SET {key} $"));
            request.push(format!("{{{}}}", Vec::from_iter(members).join(",")).into());
        } else {
            fields.extend(tags.map(|it| ("c".into(), it.join(",").into())));
            fields.extend(
                document
                    .vector
                    .map(|it| ("e".into(), it.map(|it| it as u8).into())),
            );
            request.extend(
                fields
                    .into_iter()
                    .flat_map(|(name, value)| [name.into(), value]),
            );
        }
        run(&mut self.node, &request);
    }

    fn write(&mut self) {
        let (key, other) = (self.key(), self.key());
        self.writes += 1;
        let (old, order) = (self.documents.remove(&key), self.writes);
        let (line, new) = match (self.rng.u8(..30), old) {
            (0, _) => (format!("DEL {key}"), None),
            (1, _) => {
                run(&mut self.node, &words(&format!("SET {key} text")));
                (format!("UNLINK {key}"), None)
            }
            (2, Some(old)) if key != other => (format!("RENAME {key} {other}"), Some((other, old))),
            (3, Some(old)) if key != other => {
                self.documents.insert(key.clone(), old.clone());
                (format!("COPY {key} {other} REPLACE"), Some((other, old)))
            }
            (4 | 5, Some(mut old)) => {
                let deadline = *old
                    .deadline
                    .insert(self.node.context.now + self.rng.i64(1..60));
                (format!("PEXPIREAT {key} {deadline}"), Some((key, old)))
            }
            (_, old) => {
                let mut document = old.unwrap_or_default();
                (0..self.rng.u8(1..4)).for_each(|_| document.change(&mut self.rng));
                self.store(&key, &document);
                (format!("EXISTS {key}"), Some((key, document)))
            }
        };
        run(&mut self.node, &words(&line));
        (self.documents).extend(new.map(|(key, document)| (key, Document { order, ..document })));
    }

    fn pass_time(&mut self) {
        self.node.context.now += 1;
        let now = self.node.context.now;
        self.documents
            .retain(|_, it| it.deadline.is_none_or(|deadline| deadline >= now));
        let shard = self.rng.choice(&mut self.node.shards).unwrap();
        shard.backfill(&self.node.context);
        if self.rng.u8(..4) == 0 {
            shard.sweep(&mut self.node.context, 100);
            self.node.take_effects();
        }
    }

    fn query(&mut self) -> Expected {
        let (query, mut vectors) = (Query::random(&mut self.rng, 2), Vec::new());
        let mut text = query.text(&mut vectors);
        let indexed = Vec::from_iter(
            self.documents
                .iter()
                .filter(|(key, _)| key.starts_with("d:")),
        );
        let all = Vec::from_iter(indexed.iter().map(|(_, document)| *document));
        let mut matches = Vec::from_iter(
            indexed
                .iter()
                .filter_map(|(key, it)| Some((*key, *it, query.score(it, &all)?))),
        );
        matches.sort_by_key(|(_, document, _)| document.order);
        let order = match self.rng.u8(..4) {
            0 | 1 => {
                matches.sort_by(|one, other| other.2.total_cmp(&one.2));
                "WITHSCORES"
            }
            2 => {
                matches.reverse();
                matches.sort_by_key(|(_, document, _)| document.number.map_or(i64::MAX, |it| -it));
                "WITHSCORES SORTBY n DESC"
            }
            _ => {
                let (centre, k) = (vector(&mut self.rng), self.rng.usize(..12));
                text = format!("({text})=>[KNN {k} @e $v{} AS d]", vectors.len());
                vectors.push(centre);
                matches.retain(|(_, document, _)| document.vector.is_some());
                matches.sort_by_key(|(_, document, _)| distance(centre, document.vector.unwrap()));
                matches.truncate(k);
                "WITHSCORES SORTBY d"
            }
        };
        let (offset, count) = (self.rng.usize(..3), self.rng.usize(1..9));
        let note = if self.is_json { "$.note" } else { "note" };
        let mut request = words(&format!(
            "FT.SEARCH i ? {order} RETURN 1 {note} LIMIT {offset} {count} DIALECT 2 PARAMS {} unused 0",
            2 + vectors.len() * 2
        ));
        request[2] = text.into();
        for (at, vector) in vectors.iter().enumerate() {
            request.extend([format!("v{at}").into(), vector.map(|it| it as u8).into()]);
        }
        Expected {
            request,
            page: offset.min(matches.len())..(offset + count).min(matches.len()),
            matches: matches
                .into_iter()
                .map(|(key, it, score)| (key.clone(), score, it.note))
                .collect(),
            is_by_score: order == "WITHSCORES",
        }
    }
}

impl Expected {
    /// Tells how many documents it has compared.
    fn check(&self, reply: Frame, seed: u64) -> usize {
        let Frame::Array(items) = reply else {
            panic!("{}: {reply:?}", show(&self.request));
        };
        let found = Vec::from_iter(items[1..].chunks(3).map(|row| {
            let row = [
                texts(Frame::Array(row[..2].to_vec())),
                texts(row[2].clone()),
            ]
            .concat();
            let text = |at: usize| String::from_utf8(row[at].clone()).unwrap();
            (
                text(0),
                text(1).parse::<f64>().unwrap(),
                text(3).parse::<u32>().unwrap(),
            )
        }));
        let wanted = &self.matches[self.page.clone()];
        let context = format!(
            "seed {seed}: {}\n{found:?}\n{wanted:?}",
            show(&self.request)
        );
        assert_eq!(
            (&items[0], found.len()),
            (&Frame::Integer(self.matches.len() as i64), wanted.len()),
            "{context}"
        );
        let is_close = |one: &Found, other: &Found| (one.1 - other.1).abs() < 1e-5;
        for (found, wanted) in found.iter().zip(wanted) {
            let own = self
                .matches
                .iter()
                .find(|it| it.0 == found.0)
                .expect(&context);
            assert!(is_close(own, found) && own.2 == found.2, "{context}");
            assert!(
                own == wanted || self.is_by_score && own.1 != 0.0 && is_close(own, wanted),
                "{context}"
            );
        }
        found.len()
    }
}

#[test]
fn a_query_answers_as_a_scan_at_its_place_would() {
    let (mut compared, mut visited) = (0, 0);
    for seed in seeds(8) {
        let mut world = World {
            node: Node::new(
                [1, 2, 5, 16][seed as usize % 4],
                &Settings::default(),
                seed,
                Expiring::Delete,
            ),
            is_json: seed / 4 % 2 == 1,
            documents: BTreeMap::new(),
            rng: Rng::with_seed(seed),
            writes: 0,
        };
        world.create();
        let (mut inquiries, mut step) = (Inquiries::new(), 0);
        while step < 4000 || !inquiries.are_all_answered() {
            step += 1;
            match world.rng.u16(..1000) {
                0..40 if step < 4000 => {
                    let expected = world.query();
                    inquiries.ask(&mut world.node, &expected.request.clone(), expected);
                }
                40..250 => world.write(),
                250..300 => world.pass_time(),
                300 => run(
                    &mut world.node,
                    &words(&format!("FT.ALTER i SCHEMA ADD $.z{step} TAG")),
                ),
                301 if world.rng.u8(..4) == 0 => {
                    run(&mut world.node, &words("FLUSHALL"));
                    world.documents.clear();
                    world.create();
                }
                _ => {
                    for (expected, reply) in inquiries.step(&mut world.node, &mut world.rng) {
                        compared += expected.check(reply, seed);
                    }
                }
            }
        }
        visited += inquiries.visited;
        // Nothing of a document is left behind.
        for key in world.documents.keys() {
            run(&mut world.node, &words(&format!("DEL {key}")));
        }
        world.node.context.now += 100;
        (world.node.shards.iter_mut()).for_each(|it| while it.backfill(&world.node.context) {});
        let Frame::Array(info) = world.node.ask(&words("FT.INFO i")) else {
            panic!("the index exists");
        };
        for name in ["num_docs", "num_terms", "num_records"] {
            let at = info
                .iter()
                .position(|it| *it == Frame::Status(name.into()))
                .unwrap();
            assert_eq!(info[at + 1], Frame::Integer(0), "seed {seed}: {name}");
        }
    }
    assert!(
        compared > 300 * seeds(8).count() && visited > 0,
        "{compared} {visited}"
    );
}
