//! What members and a coordinator do with each other's messages, whole or damaged.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use tessera_protocol::Reply;

use super::Party;
use crate::Result;
use crate::content::{Content, Host, Json, JsonForm, JsonPath, Keyspace, Millis};
use crate::definition::Definition;
use crate::execution::{Answer, Asking, Execution, Step, aggregate, hybrid, profile, search};
use crate::index::{Cause, NEVER, Partition, Schema, Version};
use crate::settings::SearchSettings;
use crate::value::Value;

const HOST: Host = Host {
    parse_path: |_| None,
    allocated_size: |size| size,
};

type Query = (fn(Asking, &[&[u8]]) -> Result<Execution>, &'static str);

const QUERIES: [Query; 6] = [
    (search, "wo*|w1 WITHSCORES SORTBY n LIMIT 1 4 HIGHLIGHT"),
    (profile, "SEARCH LIMITED QUERY wo*|-w1 LIMIT 0 0"),
    (
        aggregate,
        "* LOAD 1 @t GROUPBY 1 @t REDUCE COUNT 0 REDUCE AVG 1 @n REDUCE STDDEV 1 @n \
         REDUCE QUANTILE 2 @n 0.5 REDUCE COUNT_DISTINCTISH 1 @n REDUCE TOLIST 1 @t \
         REDUCE FIRST_VALUE 3 @n BY @n FILTER 1 SORTBY 1 @t",
    ),
    (
        aggregate,
        "wo* ADDSCORES SCORER BM25STD.NORM LOAD * SORTBY 1 @n MAX 3 FILTER @n>1",
    ),
    (
        aggregate,
        "*=>[KNN\t3\t@v\t$p\tAS\td] SORTBY 1 @d PARAMS 2 p AAAA DIALECT 2",
    ),
    (
        hybrid,
        "SEARCH absent VSIM @v $p KNN 2 K 3 LOAD 1 @n PARAMS 2 p AAAA",
    ),
];

fn words(text: &str) -> Vec<&[u8]> {
    text.split(' ').map(str::as_bytes).collect()
}

#[derive(Clone)]
struct Hash([(&'static str, Vec<u8>); 3]);

impl Content for Hash {
    fn field(&self, name: &[u8]) -> Option<Cow<'_, [u8]>> {
        let found = self.0.iter().find(|it| it.0.as_bytes() == name);
        found.map(|it| Cow::from(&it.1))
    }

    fn each_field(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        (self.0.iter()).for_each(|(name, value)| visit(name.as_bytes(), value));
    }

    fn select(&self, _: &JsonPath) -> Option<Vec<Json<'_>>> {
        None
    }

    fn value(&self, _: &JsonPath, _: JsonForm) -> Option<Value> {
        None
    }
}

struct Node {
    partition: Partition,
    keys: BTreeMap<Vec<u8>, Hash>,
}

impl Keyspace for Node {
    fn content(&self, key: &[u8], _: Millis) -> Option<Box<dyn Content + '_>> {
        Some(Box::new(self.keys.get(key)?.clone()))
    }
}

impl Node {
    fn new(documents: std::ops::Range<u8>) -> Self {
        let schema =
            "SCHEMA t TEXT n NUMERIC SORTABLE v VECTOR FLAT 6 TYPE UINT8 DIM 4 DISTANCE_METRIC L2";
        let definition = Definition::create(b"i", &words(schema), &HOST).unwrap();
        let schema = Arc::new(Schema::new(definition, HOST).unwrap());
        let (mut partition, mut keys) = (Partition::new(schema, 0, 1), BTreeMap::new());
        for (number, order) in documents.zip(1 << 64..) {
            let content = Hash([
                ("t", format!("word{} w{}", number % 3, number % 2).into()),
                ("n", format!("{number}.1").into()),
                ("v", vec![number * 5 % 12; 4]),
            ]);
            let version = Version {
                content: &content,
                deadline: NEVER,
            };
            let (key, settings) = (vec![b'a' + number], SearchSettings::default());
            partition.update((&key, Some(version)), Cause::Write(order), None, &settings);
            keys.insert(key, content);
        }
        Self { partition, keys }
    }

    fn begin(&self, (prepare, text): Query, party: Party) -> Execution {
        let asking = Asking {
            schema: self.partition.schema().clone(),
            activity: Arc::default(),
            settings: SearchSettings::default(),
            dictionaries: Default::default(),
            cursor_room: 0,
            is_resp3: false,
            shards: usize::from(!matches!(party, Party::Coordinator)),
            home: 0,
            now: 0,
            seed: 1,
            clock: || 0,
            party,
        };
        prepare(asking, &words(text)).unwrap()
    }

    /// Gives its reply, or its posts.
    fn run(&self, query: Query, party: Party) -> Result<Vec<u8>> {
        let mut execution = self.begin(query, party);
        loop {
            match execution.advance()? {
                Step::Round(round) => round.task.run(&self.partition, 0, self, None),
                Step::Done(answer) => return written(answer),
                Step::Posted(posts) => return Ok(posts),
            }
        }
    }
}

fn written(answer: Answer) -> Result<Vec<u8>> {
    let mut reply = Reply::default();
    answer(&mut reply).map(|()| reply.bytes)
}

fn in_cluster(
    nodes: &[Node],
    query: Query,
    mut in_transit: impl FnMut(Vec<u8>) -> Vec<u8>,
) -> Result<Vec<u8>> {
    let ask = |sums: &[u8]| {
        let answer = |(node, number): (&Node, u16)| {
            let sums = in_transit(sums.into());
            (node.run(query, Party::Member { number, sums })).map(&mut in_transit)
        };
        nodes.iter().zip(0..).map(answer).collect::<Result<_>>()
    };
    written(nodes[0].begin(query, Party::Coordinator).coordinate(ask)?)
}

#[test]
fn members_together_answer_as_one_node_does() {
    let (sole, nodes) = (Node::new(0..12), [0..5, 5..5, 5..12].map(Node::new));
    let shown = |reply: Result<Vec<u8>>| reply.unwrap().escape_ascii().to_string();
    for query in QUERIES {
        let expected = shown(sole.run(query, Party::Sole));
        assert_eq!(shown(in_cluster(&nodes, query, |it| it)), expected);
    }
}

#[test]
fn a_damaged_message_causes_no_panic() {
    let (nodes, mut rng) = ([0..5, 5..12].map(Node::new), Rng::with_seed(1));
    for query in QUERIES {
        let mut damage = |mut bytes: Vec<u8>| {
            if !bytes.is_empty() && rng.u8(..3) == 0 {
                let at = rng.usize(..bytes.len());
                match rng.u8(..4) {
                    0 => bytes[at] = rng.u8(..),
                    1 => bytes[at] = rng.u8(..10),
                    2 => _ = bytes.remove(at),
                    _ => {
                        _ = bytes.splice(at..=at, crate::wire::encode(&(u64::MAX >> rng.u8(..32))))
                    }
                }
            }
            bytes
        };
        let refusals = (0..500).filter(|_| in_cluster(&nodes, query, &mut damage).is_err());
        assert!((1..500).contains(&refusals.count()), "{}", query.1);
    }
}
