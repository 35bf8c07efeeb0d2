//! The time, the cursors and the memory that search may take.

use std::collections::BTreeSet;

use super::*;

/// A field of INFO search.
fn figure(client: &mut Client, field: &str) -> u64 {
    client.info_in("INFO search", field)
}

#[test]
fn a_slow_query_fails_at_its_timeout() {
    let (_server, mut client) = start(&["--search-timeout", "1"]);
    client.check(CREATE, "OK");
    fill(&mut client, 2000);
    // Each of the 2,000 rows takes 500 steps.
    let steps = "APPLY \"format('%s', @n)\" AS text ".repeat(500);
    let slow = format!("FT.AGGREGATE docs * {steps} GROUPBY 0 REDUCE COUNT 0 AS count");
    let timed_out = "SEARCH_TIMEOUT Timeout limit was reached";
    client.check(&slow, &format!("(error) {timed_out}"));
    client.check("CONFIG SET search-timeout 0 search-on-timeout return", "OK");
    client.pipeline(["MULTI", &format!("{slow} TIMEOUT 1"), "DEL doc:0"]);
    client.check("EXEC", &format!(r#"[(error) "{timed_out}", 1]"#));
    client.check("FT.SEARCH docs all LIMIT 0 0", "[1999]");
}

#[test]
fn a_query_that_cannot_wait_for_a_build_says_so() {
    let (_server, mut client) = start(&[]);
    fill(&mut client, 8000);
    client.pipeline(["MULTI", CREATE, "FT.SEARCH docs all TIMEOUT 1"]);
    client.check(
        "EXEC",
        r#"[OK, (error) "SEARCH_TIMEOUT ...being indexed..."]"#,
    );
    client.wait_for(
        "FT.INFO docs",
        "[..., num_docs, 8000, ..., indexing, 0, ...]",
    );
}

#[test]
fn cursors_are_limited_in_number_and_in_idle_time() {
    let (_server, mut client) = start(&["--search-index-cursor-limit", "2"]);
    client.check(CREATE, "OK");
    fill(&mut client, 5);
    let open = "FT.AGGREGATE docs * WITHCURSOR COUNT 2";
    client.check(&format!("{open} MAXIDLE 1"), "[*, *]");
    client.wait_for("INFO search", r#""...search_global_total_user:0\r...""#);
    client.pipeline([open, open]);
    client.check(
        open,
        "(error) SEARCH_LIMIT_OVER INDEX_CURSOR_LIMIT of 2 ...",
    );
    assert_eq!(figure(&mut client, "search_global_total_user"), 2);
    client.check("FT.DROPINDEX docs", "OK");
    assert_eq!(figure(&mut client, "search_global_total_user"), 0);
}

#[test]
fn an_index_counts_towards_maxmemory() {
    let (_server, mut client) = start(&[]);
    fill(&mut client, 2000);
    let keys_alone = client.info("used_memory_dataset");
    client.check(CREATE, "OK");
    assert_eq!(count(&mut client, "all"), 2000);
    let index = figure(&mut client, "search_used_memory_indexes");
    assert!(index > 2000 * 100, "{index}");
    assert_eq!(client.info("used_memory_dataset"), keys_alone + index);
    client.check(
        "MEMORY STATS",
        &format!(r#"[..., "dataset.search-indexes", {index}, ...]"#),
    );

    client.check(
        &format!("CONFIG SET maxmemory {}", keys_alone + index / 2),
        "OK",
    );
    client.check("SET more 1", "(error) OOM ...");
    client.check("FT.CREATE more SCHEMA n NUMERIC", "(error) OOM ...");
    assert_eq!(count(&mut client, "all"), 2000);
    client.check("FT.DROPINDEX docs", "OK");
    client.check("SET more 1", "OK");
}

#[test]
fn an_index_has_exactly_the_keys_that_eviction_leaves() {
    const LIMIT: u64 = 1 << 20;
    let (_server, mut client) = start(&["--maxmemory", "1mb", "--maxmemory-policy", "allkeys-lru"]);
    client.check(CREATE, "OK");
    fill(&mut client, 5000);
    assert!(client.info("evicted_keys") > 1000);
    assert!(client.info("used_memory_dataset") < LIMIT + LIMIT / 8);
    client.check("CONFIG SET maxmemory 0", "OK");

    let keys = |reply| match reply {
        Frame::Array(items) => {
            BTreeSet::from_iter(items.into_iter().filter_map(|item| match item {
                Frame::Bulk(key) => Some(key),
                _ => None,
            }))
        }
        other => panic!("{other:?}"),
    };
    let left = keys(client.run("KEYS *"));
    assert!(left.len() > 100, "{}", left.len());
    for query in ["all", "\"@n:[0 +inf]\""] {
        let found = client.run(&format!(
            "FT.SEARCH docs {query} NOCONTENT LIMIT 0 5000 TIMEOUT 0"
        ));
        assert_eq!(keys(found), left);
    }
}

#[test]
fn a_document_that_synonyms_would_multiply_is_left_out() {
    let (_server, mut client) = start(&[]);
    client.check("FT.CREATE docs SCHEMA t TEXT", "OK");
    for group in 0..500 {
        client.check(&format!("FT.SYNUPDATE docs {group} q"), "OK");
    }
    client.check(&format!("HSET many t {}", "q,".repeat(10_000)), "1");
    client.check(&format!("HSET few t {}q", "r,".repeat(10_000)), "1");
    client.check("FT.SEARCH docs q NOCONTENT", r#"[1, "few"]"#);
    client.check("FT.INFO docs", "[..., hash_indexing_failures, 1, ...]");
}
