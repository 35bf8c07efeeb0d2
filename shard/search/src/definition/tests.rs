use super::*;
use crate::words::split;

/// A path begins with `$`, and one with a star selects many values.
pub(crate) struct Simple;

impl Checks for Simple {
    fn json_path(&self, path: &[u8]) -> Option<PathShape> {
        let single = !path.contains(&b'*');
        path.starts_with(b"$").then_some(PathShape {
            single,
            ordered: single,
        })
    }

    fn filter(&self, _: &[u8]) -> Result {
        Ok(())
    }
}

pub(crate) fn create(arguments: &str) -> Result<Definition> {
    Definition::create(b"shop", &split(arguments), &Simple)
}

fn examples() -> [Definition; 3] {
    let mut hashes = create(
        "PREFIX 2 a: b: FILTER @n>1 LANGUAGE german LANGUAGE_FIELD l SCORE 0.25 SCORE_FIELD s PAYLOAD_FIELD p \
         NOHL NOFREQS TEMPORARY 9 STOPWORDS 2 Der das INDEXALL ENABLE SKIPINITIALSCAN SCHEMA \
         hidden TEXT SORTABLE NOINDEX t AS title TEXT WEIGHT 2.5 NOSTEM WITHSUFFIXTRIE INDEXEMPTY SORTABLE UNF \
         c TAG SEPARATOR ; CASESENSITIVE INDEXMISSING n NUMERIC SORTABLE g GEO \
         v VECTOR HNSW 10 TYPE INT8 DIM 3 DISTANCE_METRIC COSINE M 5 EPSILON 0.5 INDEXMISSING x TEXT",
    )
    .unwrap();
    assert_eq!(
        hashes.alter(&split("SCHEMA ADD weight NUMERIC"), false, &Simple),
        Ok(true)
    );
    assert_eq!(
        hashes
            .synonyms
            .update(b"1", &split("SKIPINITIALSCAN Car auto")),
        Ok(false)
    );
    assert_eq!(hashes.synonyms.update(b"2", &split("car wagon")), Ok(true));
    hashes.aliases.push("store".into());
    let json = "ON JSON SCHEMA $.a[*] AS a TEXT $.c AS c TAG SORTABLE \
                $.v[*] AS v VECTOR FLAT 6 TYPE FLOAT16 DIM 2 DISTANCE_METRIC IP";
    let foreign = "LANGUAGE chinese SCHEMA area GEOSHAPE FLAT INDEXMISSING t TEXT PHONETIC dm:fr \
                   v VECTOR SVS-VAMANA 12 TYPE FLOAT16 DIM 8 DISTANCE_METRIC L2 GRAPH_MAX_DEGREE 41 \
                   COMPRESSION LeanVec4x8 SEARCH_WINDOW_SIZE 30";
    [hashes, create(json).unwrap(), create(foreign).unwrap()]
}

#[test]
fn requests_recreate_a_definition() {
    for definition in examples() {
        let mut copy = Definition::new(b"");
        for request in definition.requests() {
            let words: Vec<&[u8]> = request.iter().map(Vec::as_slice).collect();
            match words[0] {
                b"FT.CREATE" => copy = Definition::create(words[1], &words[2..], &Simple).unwrap(),
                b"FT.ALTER" => assert_eq!(copy.alter(&words[2..], false, &Simple), Ok(true)),
                b"FT.SYNUPDATE" => {
                    assert_eq!(copy.synonyms.update(words[2], &words[3..]), Ok(false))
                }
                _ => copy.aliases.push(words[1].to_vec()),
            }
        }
        assert_eq!(copy, definition);
    }
}

#[test]
fn saved_definitions_load_and_damage_is_refused_or_harmless() {
    let saved = save(examples().iter());
    assert_eq!(load(RDB_VERSION, &saved).definitions, examples());
    for at in 0..saved.len() {
        assert_eq!(load(RDB_VERSION, &saved[..at]).losses.len(), 1);
        for damage in [0, 1, 2, 1 << 40, u64::MAX] {
            let mut damaged = saved.clone();
            damaged[at] = RdbField::Unsigned(damage);
            let loaded = load(RDB_VERSION, &damaged).definitions;
            assert_eq!(load(RDB_VERSION, &save(loaded.iter())).definitions, loaded);
        }
    }
}

/// A comma stands for a zero byte.
fn record(line: &str) -> Vec<RdbField> {
    let field = |word: &str| match (word.parse(), word.parse()) {
        (Ok(number), _) => RdbField::Signed(number),
        (_, Ok(number)) => RdbField::Double(number),
        _ => RdbField::String(word.replace(',', "\0").into()),
    };
    line.split_whitespace().map(field).collect()
}

#[test]
fn what_tessera_lacks_is_named() {
    let [hashes, _, foreign] = examples();
    assert_eq!(hashes.warning(), None);
    assert!(foreign.lacks().eq(["Chinese", "GEOSHAPE", "PHONETIC"]));
}

#[test]
fn an_index_that_cannot_be_kept_costs_no_other() {
    let index = |name, dimension, kind| {
        format!(
            "{name}, 32851 1 v, 0 {kind} 0 -1 8 0 0 {dimension} 0 0 HASH, 1 , 0 0 0 0 1.0 0 0 -1000 0"
        )
    };
    let indexes = [
        index("wide", 70_000, 16),
        index("good", 2, 16),
        index("odd", 2, 64),
    ];
    let fields = record(&format!("3 {}", indexes.join(" ")));
    let lost = |loaded: &Loaded| Vec::from_iter(loaded.losses.iter().map(|it| it.0.clone()));
    let loaded = load(RDB_VERSION, &fields);
    assert!(loaded.definitions.iter().map(|it| &it.name).eq([b"good"]));
    assert_eq!(
        lost(&loaded),
        [
            r#"the search index "wide""#,
            r#"the search index "odd" and any later ones"#
        ]
    );
    assert_eq!(
        lost(&load(RDB_VERSION + 1, &fields)),
        ["all search indexes"]
    );
}

#[test]
fn an_svs_vamana_field_of_redis_loads() {
    let line = "1 shop, 32851 1 v, 0 16 0 -1 32 2 3 10240 0 8 2 0 67592 32 200 4 0 0.0 HASH, 1 , 0 0 0 0 1.0 0 0 -1000 0";
    let arguments = "SCHEMA v VECTOR SVS-VAMANA 8 TYPE FLOAT32 DIM 8 DISTANCE_METRIC COSINE COMPRESSION LeanVec8x8";
    assert_eq!(
        load(RDB_VERSION, &record(line)).definitions,
        [create(arguments).unwrap()]
    );
}

#[test]
fn older_layouts_load() {
    let expected = create("SCHEMA v VECTOR HNSW 6 TYPE FLOAT64 DIM 3 DISTANCE_METRIC IP").unwrap();
    for (version, vector, index_all) in [
        (20, "24 1 1 3 1 1024 16 200 10", ""),
        (21, "24 1 1 3 1 0 1024 16 200 10", ""),
        (23, "24 2 1 0 1 3 1 0 1024 16 200 10", ""),
        (24, "24 2 1 0 1 3 1 0 1024 16 200 10", "0"),
        (25, "24 2 1 0 1 3 1 0 16 200 10 0.0", "0"),
    ] {
        let line = format!(
            "1 shop, 32851 1 v, 0 16 0 -1 {vector} HASH, 1 , 0 0 0 0 1.0 0 {index_all} -1000 0"
        );
        let fields = record(&line);
        assert_eq!(
            load(version, &fields).definitions,
            std::slice::from_ref(&expected),
            "{version}"
        );
    }
}

#[test]
fn a_failed_alter_changes_nothing() {
    let mut definition = create("SCHEMA t TEXT").unwrap();
    let before = definition.clone();
    let many: String = (0..32).map(|number| format!(" t{number} TEXT")).collect();
    for fields in ["u TAG t TEXT", "u TAG w", &many] {
        assert!(
            definition
                .alter(&split(&format!("SCHEMA ADD {fields}")), false, &Simple)
                .is_err()
        );
        assert_eq!(definition, before);
    }
    assert_eq!(
        definition.alter(&split("SCHEMA ADD u AS t TAG"), true, &Simple),
        Ok(false)
    );
    assert!(create(&format!("SCHEMA t TEXT {many}")).unwrap().wide);
}

#[test]
fn errors_name_what_is_wrong() {
    for (arguments, error) in [
        (
            "SCHEMA v VECTOR SVS-VAMANA 8 TYPE FLOAT32 DIM 4 DISTANCE_METRIC L2 REDUCE 2",
            "PARSE_ARGS REDUCE is irrelevant when compression is not of type LeanVec",
        ),
        (
            "SCHEMA s TAG SEPARATOR ::",
            "PARSE_ARGS Tag separator must be a single character. Got `::`",
        ),
        (
            "SCHEMA s TEXT SORTABLE NOSTEM",
            "PARSE_ARGS Field `NOSTEM` does not have a type",
        ),
        (
            "ON JSON SCHEMA [ AS s TEXT",
            "PATH_BAD Invalid JSONPath '[' in attribute 's' in index 'shop'",
        ),
        (
            "SCHEMA v VECTOR FLAT 6 TYPE INT8 DIM 1e18 DISTANCE_METRIC L2",
            "LIMIT_OVER Vector DIM is limited to 65536",
        ),
    ] {
        assert_eq!(create(arguments), Err(format!("SEARCH_{error}").into()));
    }
}
