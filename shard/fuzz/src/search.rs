//! Search. Besides not panicking, a query must have the same reply on any number of shards, and a
//! definition must load from the record that it saves.

use tessera_protocol::Frame;
use tessera_shard::{Expiring, MemoryGauge, Settings};
use tessera_testkit::grammar::{Audience, Grammars};
use tessera_testkit::node::{Node, Request, START, show, words};

use crate::{COMMANDS_PER_SEED, lines, seed};

/// What follows an index's name.
const DEFINITIONS: [&str; 5] = [
    "SCHEMA t TEXT WEIGHT 2 INDEXEMPTY u TEXT NOSTEM SORTABLE c TAG INDEXEMPTY INDEXMISSING \
     n NUMERIC INDEXMISSING SORTABLE g GEO e VECTOR FLAT 6 TYPE INT8 DIM 2 DISTANCE_METRIC L2",
    "ON JSON PREFIX 1 j: SCHEMA $.t AS t TEXT $..n AS n NUMERIC $.c[*] AS c TAG CASESENSITIVE \
     $.e AS e VECTOR HNSW 10 TYPE FLOAT16 DIM 2 DISTANCE_METRIC COSINE M 4 EF_CONSTRUCTION 9",
    "PREFIX 2 s: s:1 FILTER @n>1 LANGUAGE german LANGUAGE_FIELD u SCORE 0.5 SCORE_FIELD n \
     PAYLOAD_FIELD c STOPWORDS 1 red TEMPORARY 9 SCHEMA t TEXT SORTABLE UNF c TAG SEPARATOR ;",
    "MAXTEXTFIELDS NOOFFSETS NOHL NOFREQS SCHEMA t TEXT NOINDEX u TEXT WITHSUFFIXTRIE g GEO SORTABLE",
    "NOFIELDS SCHEMA t TEXT e VECTOR SVS-VAMANA 6 TYPE FLOAT16 DIM 1 DISTANCE_METRIC IP",
];

const DOCUMENTS: [&str; 6] = [
    "HSET s:1 t red,fox.runs u barn c x,y n 1 g 10,50 e ab",
    "HSET s:2 t the.foxes,fox-éÉß u owl,hen c y n 2.5 e ba",
    "HSET s:3 t hen,running,red c , g 10.1,50 e zz",
    "HSET s:4 u red n -7 c fox",
    r#"JSON.SET j:1 $ {"t":["red,fox","hen"],"n":1,"m":{"n":2},"c":["x","y"],"e":[1,2]}"#,
    r#"JSON.SET j:2 $ {"t":"owl","n":null,"c":[],"e":[0,0]}"#,
];

const QUERIES: [&str; 10] = [
    "red fox | -hen ~owl",
    "@t|u:(\"red fox\" | run*) *ox *e*",
    "%%rod%% | w'f?x*' | 'hen'",
    "@c:{x | fo* | \"\" | $w} ismissing(@n)",
    "@n:[(1 +inf] | @n!=$k | @n<=-7 | @n:[2.5]",
    "@g:[10 50 9 km] $w",
    "(red fox)=>{$weight: 2; $slop: 1; $inorder: true; $phonetic: false}",
    "(-@c:{x})=>[KNN $k @e $q EF_RUNTIME 3 AS d]",
    "*=>[KNN 2 @e $q]=>{$YIELD_DISTANCE_AS: d}",
    "@e:[VECTOR_RANGE 900 $q]=>{$YIELD_DISTANCE_AS: d} | owl",
];

const EXPRESSIONS: [&str; 7] = [
    "(@n + 1) * -2 % 3 ^ 2 / 0 >= 1e3 && !exists(@g) || @t == 'x'",
    "format(\"%s%%%s\", upper(@t), substr(lower(@t), -3, 2))",
    "case(contains(@t, 'e'), split(@c, ',', ' '), matched_terms(2))",
    "parsetime(timefmt(@n * 1e9, '%F %T'), '%Y-%m-%d %H') + strlen(to_str(@n))",
    "dayofyear(month(1e10)) + year(-1) + hour(day(minute(@n))) + dayofweek(@n)",
    "geodistance(@g, 10, 50) + geodistance('1,2', @g)",
    "floor(log2(abs(to_number(@n)))) + ceil(sqrt(exp(log(@n)))) + startswith(@t, NULL)",
];

const COMMANDS: [&str; 9] = [
    "FT.SEARCH i red|fox WITHSCORES EXPLAINSCORE SCORER TFIDF SLOP 1 INORDER INFIELDS 1 t INKEYS 1 s:1",
    "FT.SEARCH i fox SUMMARIZE FIELDS 1 t FRAGS 2 LEN 1 HIGHLIGHT TAGS < > RETURN 3 t AS x WITHSORTKEYS",
    "FT.SEARCH j * FILTER n 0 9 RETURN 1 $..n SORTBY t DESC DIALECT 3",
    "FT.AGGREGATE i * LOAD * GROUPBY 1 @c REDUCE QUANTILE 2 @n 0.5 REDUCE FIRST_VALUE 4 @t BY @n DESC \
     REDUCE STDDEV 1 @n REDUCE TOLIST 1 @t REDUCE RANDOM_SAMPLE 2 @n 2 SORTBY 2 @c ASC MAX 2 LIMIT 1 3",
    "FT.AGGREGATE i fox ADDSCORES WITHCURSOR COUNT 1 MAXIDLE 9",
    "FT.HYBRID i SEARCH red VSIM @e $q KNN 2 K 2 COMBINE LINEAR 4 ALPHA 0.3 BETA 0.7 LOAD 1 @t PARAMS 2 q ab",
    "FT.PROFILE i SEARCH LIMITED QUERY fo*|-hen",
    "FT.SPELLCHECK i rod DISTANCE 2 TERMS INCLUDE d",
    "FT.SUGADD towns Bergen 2 INCR PAYLOAD p\nFT.SUGGET towns bre FUZZY MAX 5\nFT.DICTADD d rot",
];

fn empty(shards: usize) -> Node {
    Node::new(shards, &Settings::default(), 0, Expiring::Delete)
}

/// With the documents, and the indexes `i` and `j`.
fn filled(shards: usize) -> Node {
    let mut node = empty(shards);
    for (name, definition) in ["i", "j"].into_iter().zip(DEFINITIONS) {
        let reply = node.ask(&words(&format!("FT.CREATE {name} {definition}")));
        assert_eq!(reply, Frame::Status("OK".into()));
    }
    write_documents(&mut node);
    node
}

fn write_documents(node: &mut Node) {
    DOCUMENTS.iter().for_each(|it| _ = node.ask(&words(it)));
}

fn tabbed(line: &str) -> Vec<u8> {
    line.replace(' ', "\t").into()
}

/// The word `?` stands for the input.
fn with_input(line: &str, input: &[u8]) -> Request {
    let fill = |word: Vec<u8>| if word == b"?" { input.into() } else { word };
    words(line).into_iter().map(fill).collect()
}

fn compare(requests: impl IntoIterator<Item = Request>) {
    let mut nodes = [1, 3].map(filled);
    for request in requests {
        let [one, several] = nodes.each_mut().map(|node| node.ask(&request));
        // Which row's error comes first is not defined.
        if !matches!((&one, &several), (Frame::Error(_), Frame::Error(_))) {
            assert_eq!(one, several, "{}", show(&request));
        }
    }
}

/// The start of a snapshot, from its first record of a module.
fn record(mut node: Node) -> Option<Vec<u8>> {
    const MODULE_DATA: u8 = 247;
    let dialect = Settings::default().rdb_dialect;
    let outline = node.shards[0].begin_snapshot(START, dialect, &MemoryGauge::default());
    let header = outline.header(&[], &[]);
    Some(header[header.iter().position(|it| *it == MODULE_DATA)?..].into())
}

/// Uses the index `i`, and has another shard load it.
fn use_and_reload(mut node: Node) {
    for _ in 0..2 {
        write_documents(&mut node);
    }
    for line in COMMANDS.into_iter().chain(["FT.INFO i", "DEL s:1 j:1"]) {
        node.call(&words(line));
    }
    if let Some(saved) = record(node) {
        let mut other = empty(1);
        assert!(other.db().load_indexes(&saved).is_ok());
        // The counts of the keys follow.
        assert!(record(other).is_some_and(|it| saved.starts_with(&it)));
    }
}

fn defined(arguments: Request) -> Node {
    let mut node = empty(1);
    node.call(&[words("FT.CREATE i"), arguments].concat());
    node
}

pub fn seed_definitions() {
    seed(DEFINITIONS.map(tabbed));
}

/// An input is the arguments of FT.CREATE, with tabs between them.
pub fn run_definition(input: &[u8]) {
    use_and_reload(defined(lines(input).flatten().collect()));
}

pub fn seed_records() {
    seed(DEFINITIONS.map(|definition| {
        let mut node = defined(words(definition));
        node.ask(&words("FT.SYNUPDATE i birds hen owl"));
        node.ask(&words("FT.ALIASADD j i"));
        record(node).expect("there is an index")
    }));
}

pub fn run_record(input: &[u8]) {
    let mut node = empty(1);
    if node.db().load_indexes(input).is_ok() {
        use_and_reload(node);
    }
}

pub fn seed_queries() {
    seed(QUERIES.map(Vec::from));
}

pub fn run_query(query: &[u8]) {
    let starts = [
        "FT.EXPLAIN i ?",
        "FT.SEARCH i ? WITHSCORES HIGHLIGHT SUMMARIZE",
        "FT.SEARCH j ? WITHSCORES EXPLAINSCORE SCORER TFIDF",
    ];
    let rest = |dialect| format!("PARAMS 6 q ab k 2 w fox DIALECT {dialect}");
    compare((1..=4).flat_map(|dialect| {
        starts.map(|start| with_input(&format!("{start} {}", rest(dialect)), query))
    }));
}

pub fn seed_expressions() {
    seed(EXPRESSIONS.map(Vec::from));
}

pub fn run_expression(expression: &[u8]) {
    let lines = [
        "FT.AGGREGATE i fox|red LOAD 4 @t @n @c @g APPLY ? AS x SORTBY 1 @x",
        "FT.AGGREGATE j * LOAD 3 @t @n @c FILTER ? DIALECT 3",
        "FT.CREATE k FILTER ? SCHEMA t TEXT n NUMERIC",
    ];
    compare(lines.map(|line| with_input(line, expression)));
}

pub fn seed_commands() {
    let grammars = Grammars::load(Audience::Simulator);
    let mut commands = grammars.generator(Some("search"), 0).flatten();
    let random = std::iter::repeat_with(|| {
        let some = commands.by_ref().take(COMMANDS_PER_SEED);
        Vec::from_iter(some.map(|it| it.arguments.join(&b'\t'))).join(&b'\n')
    });
    seed(COMMANDS.map(tabbed).into_iter().chain(random));
}

/// A millisecond passes with each command.
pub fn run_commands(input: &[u8]) {
    const STARTS: [&str; 8] = [
        "FT.", "JSON.SET", "HSET", "HDEL", "DEL", "RENAME", "PEXP", "HPEXP",
    ];
    let mut node = filled(3);
    for request in lines(input) {
        if STARTS
            .iter()
            .any(|it| request[0].starts_with(it.as_bytes()))
        {
            node.call(&request);
            node.context.now += 1;
        }
    }
}
