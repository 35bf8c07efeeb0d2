//! No result depends on how the documents are split, or on the order in which they come.

use fastrand::Rng;

use super::*;

fn random_documents(random: &mut Rng, count: usize) -> Vec<Document> {
    let has_gaps = random.bool();
    let document = |_| {
        let x = (random.f64() - 0.5) * 10f64.powi(random.i32(-3..20));
        let mut fields = vec![
            ("n".into(), random.i32(-2..3).to_string()),
            (
                "x".into(),
                random
                    .choice([x, x, 1e19, -1e19, 0.0, -0.0])
                    .unwrap()
                    .to_string(),
            ),
            (
                "who".into(),
                random.choice(["a", "B", "b", "7"]).unwrap().into(),
            ),
            (
                "tags".into(),
                random.choice(["p,q", "q,p,r", "r,r", ","]).unwrap().into(),
            ),
        ];
        fields.retain(|_| !has_gaps || random.u8(..30) > 0);
        fields
    };
    (0..count).map(document).collect()
}

/// Steps that keep the names n, x and who, so that any may follow any other.
fn random_step(random: &mut Rng) -> String {
    let steps = [
        "FILTER '@n != 1'",
        "FILTER 'exists(@x) && @x > 0'",
        "APPLY 1/@x AS x",
        "APPLY 'sqrt(@n)' AS n",
        "APPLY 'case(@n > 0, @who, @n)' AS who",
        "SORTBY 2 @n DESC",
        "SORTBY 3 @who DESC @x MAX 7",
        "LIMIT 2 5",
        "LIMIT 0 1",
        "LIMIT 0 0",
    ];
    let reducers = [
        "COUNT 0",
        "SUM 1 x",
        "AVG 1 x",
        "STDDEV 1 x",
        "MIN 1 x",
        "MAX 1 x",
        "QUANTILE 2 x 0.3",
        "COUNT_DISTINCT 1 x",
        "COUNT_DISTINCTISH 1 who",
        "TOLIST 1 x",
        "FIRST_VALUE 1 x",
        "FIRST_VALUE 4 x BY n DESC",
        "RANDOM_SAMPLE 2 x 3",
    ];
    let mut reduce = |name| format!("REDUCE {} AS {name}", random.choice(reducers).unwrap());
    let groups = [
        format!("GROUPBY 1 @who {} {}", reduce("n"), reduce("x")),
        format!("GROUPBY 2 @n @who {}", reduce("x")),
        format!("GROUPBY 1 @x {} {}", reduce("n"), reduce("who")),
    ];
    match random.u8(..3) {
        0 => random.choice(groups).unwrap(),
        _ => random.choice(steps).unwrap().into(),
    }
}

fn random_split(random: &mut Rng, count: usize) -> Vec<Vec<usize>> {
    let mut shards = vec![Vec::new(); random.usize(1..9)];
    let mut all: Vec<_> = (0..count).collect();
    random.shuffle(&mut all);
    for at in all {
        let shard = random.usize(..shards.len());
        shards[shard].push(at);
    }
    shards
}

#[test]
fn any_split_gives_the_same_reply() {
    let index = create(SCHEMA).unwrap();
    let (mut replies, mut failures) = (0, 0);
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let count = random.usize(..60);
        let all = random_documents(random, count);
        let starts = [
            "LOAD 2 @x @__key",
            "WITHCOUNT LOAD *",
            "LOAD 2 x tags APPLY split(@tags) AS who",
        ];
        let mut line = random.choice(starts).unwrap().to_string();
        for _ in 0..random.usize(1..5) {
            line = format!("{line} {}", random_step(random));
        }
        let whole = show(run(&index, &line, &all, &[(0..count).collect()]));
        for _ in 0..3 {
            let split = show(run(&index, &line, &all, &random_split(random, count)));
            assert_eq!(split, whole, "seed {seed}: {line}");
        }
        replies += usize::from(whole.contains(" ["));
        failures += usize::from(whole.starts_with("SEARCH_VALUE_NOT_FOUND"));
    }
    assert!(replies > 700 && failures > 100, "{replies} {failures}");
}

#[test]
fn a_large_distinct_count_is_close_and_the_same_for_any_split() {
    let index = create(SCHEMA).unwrap();
    let line =
        "LOAD 1 __key GROUPBY 0 REDUCE COUNT_DISTINCTISH 1 __key AS c APPLY abs(@c-8000)<800 AS ok";
    let all = vec![Vec::new(); 8000];
    let random = &mut Rng::with_seed(1);
    let mut count = || show(run(&index, line, &all, &random_split(random, all.len())));
    let first = count();
    assert!(first.ends_with("ok 1]]"), "{first}");
    assert_eq!(count(), first);
}

#[test]
fn random_arguments_cause_no_panic() {
    let words: Vec<_> =
        "0 1 1 1 2 2 3 -1 9223372036854775807 * @n @n @x @ n AS BY DESC MAX LOAD APPLY \
        FILTER SORTBY LIMIT GROUPBY REDUCE COUNT TOLIST FIRST_VALUE WITHCURSOR WITHSORTKEYS NOSORT"
            .split(' ')
            .collect();
    let mut random = Rng::with_seed(1);
    let mut valid = 0;
    for _ in 0..4000 {
        let mut line = String::new();
        for _ in 0..random.usize(1..4) {
            let step = random_step(&mut random);
            for word in step.split(' ').filter(|_| !step.contains('\'')) {
                line += if random.u8(..8) == 0 {
                    words[random.usize(..words.len())]
                } else {
                    word
                };
                line += " ";
            }
        }
        valid += usize::from(show(in_shop(&line)).starts_with('['));
        hybrid::run(&line);
    }
    assert!(valid > 500, "{valid}");
}
