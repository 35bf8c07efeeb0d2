mod hybrid;
mod splits;

use tessera_protocol::{Frame, Protocol, Reply, split_words};

use super::*;
use crate::definition::{Definition, FieldKind, tests::create};
use crate::settings::SearchSettings;

const SCHEMA: &str = "SCHEMA n NUMERIC SORTABLE x NUMERIC who TAG SORTABLE tags TAG \
    v VECTOR FLAT 6 TYPE FLOAT32 DIM 2 DISTANCE_METRIC L2";

/// The fields of a hash.
type Document = Vec<(String, String)>;

/// Each document is names and values in turn.
fn documents(texts: &[&str]) -> Vec<Document> {
    let document = |text: &&str| {
        let words: Vec<_> = text.split(' ').map(String::from).collect();
        (words.chunks(2).map(|it| (it[0].clone(), it[1].clone()))).collect()
    };
    texts.iter().map(document).collect()
}

fn shop() -> Vec<Document> {
    documents(&[
        "n 3 x 1.50 who Eve tags a,b",
        "n 1 x 4 who dan tags b",
        "n 3 who eve note late",
        "n 2 x 10 who dan tags c,a",
    ])
}

fn load(index: &Definition, all: &[Document], at: usize, input: &Input) -> Option<Value> {
    let raw = |path: &[u8]| Some(&all[at].iter().find(|it| it.0.as_bytes() == path)?.1);
    match input {
        Input::Key => Some(Value::text(format!("k{at}"))),
        Input::Score | Input::Yield(_) => Some((at as f64 / 2.0).into()),
        Input::Payload | Input::MatchedTerms => None,
        Input::Path(path) => raw(path).map(Value::text),
        Input::Sortable(field) | Input::Field(field) => {
            let field = &index.fields[*field];
            let text = raw(&field.path)?;
            Some(match input {
                _ if field.kind == FieldKind::Numeric => text.parse::<f64>().unwrap().into(),
                Input::Sortable(_) if !field.unnormalized => Value::text(text.to_lowercase()),
                _ => Value::text(text),
            })
        }
        Input::Everything => {
            let pairs = all[at]
                .iter()
                .map(|(a, b)| (Value::text(a), Value::text(b)));
            Some(Value::Map(pairs.collect()))
        }
    }
}

fn with_words<T>(line: &str, run: impl FnOnce(&[&[u8]]) -> T) -> T {
    let words = split_words(line.as_bytes()).unwrap();
    run(&words.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

fn plan(index: &Definition, line: &str) -> Result<Plan> {
    with_words(&format!("* {line}"), |words| {
        Aggregation::parse(words, &SearchSettings::default())?.plan(index, &[], 7)
    })
}

/// Each shard lists its documents in the order in which they are pushed.
fn run(index: &Definition, line: &str, all: &[Document], shards: &[Vec<usize>]) -> Result<Rows> {
    let plan = plan(index, line)?;
    let partials = shards.iter().map(|shard| {
        let mut partial = Partial::default();
        for &at in shard {
            partial.push(&plan, at as Order, at as u64, |_, it| {
                load(index, all, at, it)
            });
        }
        partial.complete(&plan, |at, _, it| load(index, all, at as usize, it));
        partial
    });
    plan.finish(partials, &mut || false)
}

fn in_shop(line: &str) -> Result<Rows> {
    run(
        &create(SCHEMA).unwrap(),
        line,
        &shop(),
        &[vec![3, 0], vec![2, 1]],
    )
}

fn show_frame(frame: &Frame) -> String {
    match frame {
        Frame::Bulk(text) | Frame::Status(text) => text.escape_ascii().to_string(),
        Frame::Integer(number) => format!(":{number}"),
        Frame::NullBulk => "nil".into(),
        Frame::Array(items) => {
            format!(
                "[{}]",
                items.iter().map(show_frame).collect::<Vec<_>>().join(" ")
            )
        }
        other => panic!("{other:?}"),
    }
}

fn written(write: impl FnOnce(&mut Reply)) -> String {
    let mut reply = Reply::new(Protocol::Resp2);
    write(&mut reply);
    let (frame, len) = Frame::parse(&reply.bytes).unwrap();
    assert_eq!(len, reply.bytes.len());
    show_frame(&frame)
}

fn show(rows: Result<Rows>) -> String {
    rows.map_or_else(
        |error| format!("{error:?}"),
        |rows| written(|reply| rows.write(reply)),
    )
}

/// Lines of requests and replies in turn.
fn check(cases: &str, run: impl Fn(&str) -> String) {
    let lines: Vec<_> = cases.trim().lines().map(str::trim).collect();
    for case in lines.chunks(2) {
        assert_eq!(run(case[0]), case[1], "{}", case[0]);
    }
}

#[test]
fn steps() {
    check(
        "LOAD 5 @__key note @who AS buyer LIMIT 1 2
        [:2 [__key k1 buyer dan] [__key k2 note late buyer eve]]
        WITHCOUNT LIMIT 0 1
        [:4 []]
        FILTER @n>1 LIMIT 0 0
        [:3]
        SORTBY 2 @n DESC MAX 2 LOAD 1 __key
        [:4 [n 3 __key k2] [n 3 __key k0]]
        SORTBY 2 @x DESC
        [:4 [x 10] [x 4] [x 1.5] []]
        LIMIT 0 1 SORTBY 1 @n
        [:4 [n 1]]
        APPLY @who AS stored LOAD 1 @who LIMIT 0 1
        [:1 [who Eve stored eve]]
        LOAD * SORTBY 1 @x MAX 1
        [:4 [x 1.50 n 3 who Eve tags a,b]]
        SORTBY 1 @n FILTER @n<2 APPLY @n*5 AS n
        [:1 [n 5]]
        LOAD 1 @x APPLY @x+1 AS y LIMIT 0 2
        [:1 [x 1.5 y 2.5] [x 4 y 5]]
        WITHSCORES WITHSORTKEYS NOCONTENT SORTBY 1 @who MAX 1
        [:4 0.5 $dan]
        ADDSCORES FILTER @__score>1
        [:1 [__score 1.5]]
        LOAD 1 tags FILTER exists(@tags) APPLY split(@tags) AS t GROUPBY 1 @t REDUCE SUM 1 n AS s
        [:3 [t a s 5] [t b s 4] [t c s 2]]
        GROUPBY 1 @x REDUCE COUNT 0 LIMIT 2 1
        [:4 [x nil __generated_aliascount 1]]
        SORTBY 1 @n MAX 3 GROUPBY 0 REDUCE TOLIST 1 x AS l REDUCE FIRST_VALUE 1 who AS f
        [:1 [l [4 10 1.5] f dan]]
        GROUPBY 0 REDUCE QUANTILE 2 x 0.5 AS q REDUCE STDDEV 1 n AS d REDUCE AVG 1 x AS a
        [:1 [q 4 d 0.957427107756 a 5.16666666667]]
        GROUPBY 1 @who REDUCE FIRST_VALUE 4 __x BY n DESC
        SEARCH_PROP_NOT_FOUND Property not loaded nor in pipeline: `__x`
        GROUPBY 1 @who REDUCE FIRST_VALUE 4 n BY x DESC AS f GROUPBY 0 REDUCE MIN 1 f AS m
        [:1 [m 2]]
        APPLY @x AS y
        SEARCH_PROP_NOT_FOUND Property not loaded nor in pipeline: `x`
        SORTBY 1 @n LIMIT 0 1 SORTBY 1 @x
        SEARCH_PARSE_ARGS Multiple SORTBY steps are not allowed. Sort multiple fields in a single step
        LOAD 1 n VERBATIM
        SEARCH_ARG_UNRECOGNIZED Unknown argument `VERBATIM` at position 4 for <main>",
        |line| show(in_shop(line)),
    );
}

#[test]
fn a_failure_within_the_limit_fails_the_request() {
    let failure = show(in_shop("LOAD 1 @x APPLY @x+1 AS y LIMIT 0 3"));
    assert!(failure.starts_with("SEARCH_VALUE_NOT_FOUND"), "{failure}");
}

#[test]
fn only_survivors_are_loaded() {
    let index = create(SCHEMA).unwrap();
    let plan = plan(&index, "LOAD 2 note @x SORTBY 1 @n MAX 3").unwrap();
    let (mut partial, mut late) = (Partial::default(), Vec::new());
    for at in (0..1000).rev() {
        partial.push(&plan, at.into(), at, |_, input| {
            assert_eq!(*input, Input::Sortable(0));
            Some((at as f64).into())
        });
    }
    partial.complete(&plan, |at, _, _| {
        late.push(at);
        None
    });
    late.sort();
    assert_eq!(late, [0, 0, 1, 1, 2, 2]);
}

#[test]
fn a_cursor_ends_with_a_short_page() {
    let mut rows = in_shop("SORTBY 1 @n").unwrap();
    assert!(rows.memory() > 0);
    for (page, stays_open) in [
        ("[[:4 [n 1] [n 2]] :9]", true),
        ("[[:0 [n 3] [n 3]] :9]", true),
        ("[[:0] :0]", false),
    ] {
        assert_eq!(
            written(|it| assert_eq!(rows.write_page(2, 9, it), stays_open)),
            page
        );
    }
    let read = |line| with_words(line, CursorCommand::read);
    assert_eq!(
        read("5 count 2"),
        Ok(CursorCommand::Read {
            id: 5,
            count: Some(2)
        })
    );
    assert_eq!(read("5 COUNT x"), Err("Bad value for COUNT: `x`".into()));
    assert_eq!(
        read("-5").unwrap().not_found(),
        "Cursor not found, id: -5".into()
    );
}

#[test]
fn resp3_shows_warnings() {
    let mut rows = in_shop("SORTBY 1 @n MAX 1").unwrap();
    rows.warnings.push("Careful".into());
    let mut reply = Reply::new(Protocol::Resp3);
    rows.write(&mut reply);
    assert_eq!(
        String::from_utf8_lossy(&reply.bytes).replace("\r\n", " "),
        "%5 +attributes *0 +format +STRING +results *1 %2 +extra_attributes %1 $1 n $1 1 \
         +values *0 +total_results :4 +warning *1 +Careful "
    );
}

#[test]
fn limits() {
    let list = format!("APPLY \"split('{}')\" AS a", ["x"; 300].join(","));
    for line in [
        "FILTER 1 ".repeat(MAX_STEPS + 1),
        (0..=MAX_SLOTS).fold(format!("LOAD {}", MAX_SLOTS + 1), |all, it| {
            format!("{all} f{it}")
        }),
        format!("{list} APPLY @a AS b GROUPBY 2 @a @b"),
    ] {
        assert!(show(in_shop(&line)).starts_with("SEARCH_LIMIT_OVER"));
    }
}

#[test]
fn the_merge_stops_when_told() {
    let plan = plan(&create(SCHEMA).unwrap(), "GROUPBY 1 @n").unwrap();
    let mut partial = Partial::default();
    (0..1000).for_each(|at| _ = partial.push(&plan, at, 0, |_, _| Some((at as f64).into())));
    assert_eq!(
        plan.finish([partial], &mut || true).err(),
        Some(timed_out())
    );
}

/// Steps that give `a` a text of 1 MiB.
fn large_text() -> String {
    format!(
        "APPLY \"'x'\" AS a {}",
        "APPLY \"format('%s%s', @a, @a)\" AS a ".repeat(20)
    )
}

#[test]
fn the_work_of_a_row_is_limited() {
    let list = format!("APPLY \"split('{}')\" AS a", ["x"; 256].join(","));
    let counts = String::from_iter((0..200).map(|it| format!(" REDUCE COUNT 0 AS c{it}")));
    for line in [
        large_text() + &"FILTER strlen(@a) ".repeat(300),
        large_text() + "LIMIT 0 1 FILTER " + &["strlen(@a)"; 300].join("+"),
        format!("{list} APPLY @a AS b GROUPBY 2 @a @b{counts}"),
        format!("LIMIT 0 1 {list} APPLY @a AS b GROUPBY 2 @a @b{counts}"),
    ] {
        assert!(show(in_shop(&line)).starts_with("SEARCH_LIMIT_OVER A row takes"));
    }
}

#[test]
fn rows_that_share_a_value_are_limited_by_what_a_reply_would_take() {
    let copies = String::from_iter((0..300).map(|it| format!("APPLY @a AS a{it} ")));
    let line = format!("{} LIMIT 0 4 {copies}", large_text());
    assert_eq!(in_shop(&line).err(), Some(too_large()));
    assert_eq!(in_shop(&format!("{line} WITHCURSOR")).unwrap().len(), 4);
}

#[test]
fn a_few_costly_rows_stop_when_told() {
    let plan = plan(
        &create(SCHEMA).unwrap(),
        &format!("LIMIT 0 1 {}", large_text()),
    )
    .unwrap();
    let mut partial = Partial::default();
    partial.push(&plan, 0, 0, |_, _| None);
    assert_eq!(
        plan.finish([partial], &mut || true).err(),
        Some(timed_out())
    );
}
