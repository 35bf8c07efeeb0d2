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

fn examples() -> [Definition; 2] {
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
    [hashes, create(json).unwrap()]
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
    assert_eq!(load(RDB_VERSION, &saved).unwrap(), examples());
    for at in 0..saved.len() {
        assert!(load(RDB_VERSION, &saved[..at]).is_err());
        for damage in [0, 1, 2, 1 << 40, u64::MAX] {
            let mut damaged = saved.clone();
            damaged[at] = RdbField::Unsigned(damage);
            if let Ok(loaded) = load(RDB_VERSION, &damaged) {
                assert_eq!(load(RDB_VERSION, &save(loaded.iter())), Ok(loaded));
            }
        }
    }
}

#[test]
fn a_geoshape_field_of_a_snapshot_is_kept_but_not_recreated() {
    let mut definition = create("SCHEMA area GEO t TEXT").unwrap();
    definition.fields[0].kind = FieldKind::GeoShape { spherical: true };
    assert_eq!(
        definition.requests(),
        create("SCHEMA t TEXT").unwrap().requests()
    );
    assert_eq!(
        load(RDB_VERSION, &save([&definition].into_iter())),
        Ok(vec![definition])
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
        let field = |word: &str| match (word.parse(), word.parse()) {
            (Ok(number), _) => RdbField::Signed(number),
            (_, Ok(number)) => RdbField::Double(number),
            _ => RdbField::String(word.replace(',', "\0").into()),
        };
        let fields: Vec<_> = line.split_whitespace().map(field).collect();
        assert_eq!(
            load(version, &fields),
            Ok(vec![expected.clone()]),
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
            "SCHEMA s GEOSHAPE",
            "TYPE_UNSUP GEOSHAPE is not supported by Tessera",
        ),
        (
            "SCHEMA s TEXT PHONETIC dm:en",
            "TYPE_UNSUP PHONETIC is not supported by Tessera",
        ),
        (
            "SCHEMA s VECTOR SVS-VAMANA 0",
            "TYPE_UNSUP SVS-VAMANA is not supported by Tessera",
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
            "LIMIT_OVER Vector DIM is limited to 1048576",
        ),
    ] {
        assert_eq!(create(arguments), Err(format!("SEARCH_{error}").into()));
    }
}
