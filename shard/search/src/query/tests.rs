use super::*;
use crate::definition::tests::create;
use crate::request::SearchRequest;
use crate::words::split;

fn shop() -> Definition {
    let schema = "SCHEMA t TEXT u TEXT NOSTEM c TAG INDEXMISSING s TAG CASESENSITIVE n NUMERIC g GEO \
                  v VECTOR HNSW 6 TYPE INT8 DIM 2 DISTANCE_METRIC L2";
    let mut definition = create(schema).unwrap();
    definition.synonyms.update(b"7", &split("cars")).unwrap();
    definition
}

fn request(query: &str, options: &str) -> SearchRequest {
    let options = format!("PARAMS 4 p 12 w Oak {options}");
    let arguments = [vec![query.as_bytes()], split(&options)].concat();
    SearchRequest::parse(&arguments, &SearchSettings::default()).unwrap()
}

/// The explanation on one line, or the error.
fn shown(query: &str, options: &str) -> String {
    let options = request(query, options).options;
    let text = explain(
        query.as_bytes(),
        &shop(),
        &options,
        &SearchSettings::default(),
    );
    let text = String::from_utf8(text.unwrap_or_else(|error| error.0.into())).unwrap();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn root(query: &str, options: &str) -> Node {
    request(query, options)
        .resolve(&shop(), &SearchSettings::default(), false)
        .unwrap()
        .root
}

#[test]
#[rustfmt::skip]
fn each_dialect_has_its_own_precedence() {
    for (query, first, second) in [
        ("-x y", "NOT{ INTERSECT { x y } }", "INTERSECT { NOT{ x } y }"),
        ("-x yy*", "NOT{ INTERSECT { x PREFIX{yy*} } }", "NOT{ INTERSECT { x PREFIX{yy*} } }"),
        ("@t:x y", "@t:INTERSECT { @t:x @t:y }", "INTERSECT { @t:x y }"),
        ("(x) y|z", "INTERSECT { x UNION { y z } }", "UNION { INTERSECT { x y } z }"),
        ("x (y z)", "INTERSECT { x INTERSECT { y z } }", "INTERSECT { y z x }"),
        ("@c:{x} | y", "TAG:@c { x y }", "UNION { TAG:@c { x } y }"),
        ("\"x of the y\"", "EXACT { x y }", "EXACT { x y }"),
        ("@no:x", "@NULL:x", "SEARCH_SYNTAX Unknown field at offset 0 near no"),
        ("@n>=-$p", "SEARCH_SYNTAX Syntax error at offset 4 near n", "NUMERIC {-12.000000 <= @n <= inf}"),
    ] {
        assert_eq!(shown(query, "VERBATIM"), first);
        assert_eq!(shown(query, "VERBATIM DIALECT 2"), second);
    }
}

#[test]
#[rustfmt::skip]
fn operands_are_explained() {
    for (query, expected) in [
        ("Cars=>{$weight:0.5}", "UNION { cars => {$weight: 0.5;} ~7(expanded) +car(expanded) car(expanded) }"),
        ("@t|u:$w @u:ways", "INTERSECT { @t|u:UNION { @t|u:oak @t:+oak(expanded) } @u:ways }"),
        ("(1 2)=>{$slop:1;$weight:1e7}", "INTERSECT { 1 2 } => { $weight: 1e+07; $slop: 1; $inorder: false; }"),
        (r#"@s:{A\-b|"c d"|$w|*ee*|w'f?'}"#, "TAG:@s { A-b c d Oak INFIX{*ee*} WILDCARD{f?} }"),
        ("ismissing(@c) | %%x%%", "UNION { ISMISSING{c} FUZZY{x} }"),
        ("@g:[1 2 $p mi]", "GEO g:{1.000000,2.000000 --> 12.000000 mi}"),
        ("the", "<empty>"),
        ("@u:x|@u:y|1|2", "UNION { @u:x @u:y UNION { 1 2 } }"),
        ("1|2|3 @u:x", "INTERSECT { UNION { 1 2 3 } @u:x }"),
        ("@n:[(1 +inf]=>[KNN 3 @v $p EF_RUNTIME $p AS d]",
         "VECTOR { NUMERIC {1.000000 < @n <= inf} } => {K=3 nearest vectors to `$p` in vector index \
          associated with field @v, EF_RUNTIME = 12, yields distance as `d`}"),
    ] {
        assert_eq!(shown(query, "DIALECT 2"), expected);
    }
}

#[test]
fn options_are_folded_into_the_tree() {
    let node = |kind| Node { kind, weight: 1.0 };
    let word = node(Kind::Term {
        form: Form::Word,
        text: "x".into(),
        fields: 2,
    });
    let tag = node(Kind::Tag {
        field: 2,
        tag: "new york".into(),
    });
    let children = vec![
        node(Kind::Keys(vec!["k".into()])),
        word,
        node(Kind::Nothing),
        tag,
    ];
    assert_eq!(
        root(
            "x (@t:y) @c:{New York}",
            "VERBATIM INFIELDS 1 u SLOP 3 INKEYS 1 k DIALECT 2"
        ),
        node(Kind::Intersection {
            children,
            slop: Some(3),
            in_order: false
        })
    );
    assert_eq!(root("x*", ""), node(Kind::Nothing));
}

#[test]
fn nesting_is_limited_but_long_lists_are_not() {
    for dialect in ["DIALECT 1", "DIALECT 2"] {
        for opening in ["(", "-", "~", "@t:(", "(x|(y "] {
            assert!(
                shown(&format!("{}x", opening.repeat(5000)), dialect).starts_with("SEARCH_SYNTAX")
            );
        }
        assert!(shown(&format!("{}x", "~".repeat(MAX_DEPTH - 1)), dialect).starts_with("OPTIONAL"));
        let tags = root(&format!("@c:{{{}x}}", "x|".repeat(5000)), dialect);
        assert!(matches!(tags.kind, Kind::Union(tags) if tags.len() == 5001));
    }
}

#[test]
fn a_long_parameter_cannot_be_repeated_without_end() {
    let long = "x".repeat(MAX_ADDED_BYTES / 100);
    let query = "@v:[VECTOR_RANGE 1 $q]".repeat(101);
    let arguments = [
        vec![query.as_bytes()],
        split("DIALECT 2 PARAMS 2 q"),
        vec![long.as_bytes()],
    ]
    .concat();
    let settings = SearchSettings::default();
    let resolved = SearchRequest::parse(&arguments, &settings)
        .unwrap()
        .resolve(&shop(), &settings, false);
    assert_eq!(
        resolved,
        Err("SEARCH_LIMIT_OVER A query is limited to 67108864 bytes of parameters".into())
    );
}

#[test]
fn any_text_is_parsed_or_refused() {
    let pieces: Vec<_> = r#"x é the 1 -.5e+ inf $p $ @t: @c:{ @n:[ @v:[VECTOR_RANGE @n>= @ ( ) { } [ ] | - ~ * % " ' w' \
        => =>[KNN @v AS $weight: ; ismissing("#.split_whitespace().chain([" ", " "]).collect();
    let (definition, settings) = (shop(), SearchSettings::default());
    let mut options = request("", "").options;
    let mut random = fastrand::Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let query: String = (0..random.usize(1..9))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        options.dialect = random.u8(1..=2);
        match explain(query.as_bytes(), &definition, &options, &settings) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(error.0.starts_with(b"SEARCH_")),
        }
    }
    assert!(accepted > 1000);
}
