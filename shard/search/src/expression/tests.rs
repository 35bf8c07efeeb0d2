use super::*;
use crate::value::NumberText;

fn row(expression: &Expression) -> Vec<Option<Value>> {
    let value = |name: &[u8]| match name {
        b"n" => Some(6.0.into()),
        b"digits" => Some(Value::text("10")),
        b"s" => Some(Value::text("Tea for, two")),
        b"json" => Some(Value::matches(3.0.into(), Value::text("[3,4]"))),
        _ => None,
    };
    expression.properties().iter().map(|it| value(it)).collect()
}

fn show(value: &Value) -> String {
    match value {
        Value::Number(number) => NumberText::new(*number).as_ref().escape_ascii().to_string(),
        Value::Text(text) => String::from_utf8_lossy(text).into(),
        Value::Array(items) => items.iter().map(show).collect::<Vec<_>>().join("|"),
        other => format!("{other:?}"),
    }
}

fn run(text: &str) -> String {
    let value = Expression::parse(text.as_bytes()).and_then(|expression| {
        Ok(show(
            &*expression.evaluate(&row(&expression), &Work::default())?,
        ))
    });
    value.unwrap_or_else(|error| String::from_utf8_lossy(&error.0).into())
}

fn check(cases: &str) {
    for case in cases.trim().lines() {
        let (text, wanted) = case.trim().split_once(" => ").unwrap();
        assert_eq!(run(text), wanted, "{text}");
    }
}

#[test]
fn operators() {
    check(
        "@n+1 => 7
        @n-1-2 => 3
        -@n ^ 2 => -36
        -2 ^ 2 => 4
        2 ^ 2 ^ 3 => 256
        1 + @n * 2 % 5 - -1 => 4
        @n / 0 == inf => 1
        @digits > 9 => 1
        @digits > '9' => 0
        @s != 1 => 1
        @json * 2 => 6
        !@n == 5 => 1
        !0 && 0 || 0 => 0
        1 || @gone => 1
        exists(@gone) && @gone > 1 => 0
        case(@n > 9, @gone, 'it\\'s') => it's
        NULL == NULL => 1",
    );
}

#[test]
fn functions() {
    check(
        "UPPER(substr(@s, -3, 9)) => TWO
        substr(@s, 1, -9) => ea
        split(@s, ', ') => Tea|for|two
        contains('aaaa', 'aa') + contains('ab', '') => 6
        format('%s%% of %s', @n, NULL) => 6% of (null)
        sqrt(@s) => nan
        lower(1) => Null
        timefmt(86400 * 365) => 1971-01-01T00:00:00Z
        parsetime('2 Jan 1970', '%d %b %Y') => 86400
        parsetime('soon', '%Y') => Null
        day(-1) => Null
        geodistance('0,0', 0, 1) => 111226.3
        geodistance(3479099956230698, '13.361389 38.115556') < 1 => 1
        matched_terms() => Null",
    );
}

#[test]
fn errors() {
    check(
        "@n < => SEARCH_EXPR Syntax error at offset 3 near 'n'
        1 < 2 < 3 => SEARCH_EXPR Syntax error at offset 6 near '2'
        @n = 1 => SEARCH_EXPR Syntax error at offset 5 near '1'
        abs(1,) => SEARCH_EXPR Syntax error at offset 6 near '1'
        tea => SEARCH_EXPR Unknown symbol 'tea'
        split() => SEARCH_EXPR Function 'split' expects between 1 and 3 arguments, but got 0
        @s < 1 => SEARCH_NUMERIC_VALUE_INVALID Error converting string
        format('%d', 1) => SEARCH_PARSE_ARGS Unknown format specifier passed
        to_number('x') => SEARCH_PARSE_ARGS to_number: cannot convert string 'x'",
    );
}

#[test]
fn an_index_forgives_comparisons_with_what_is_missing() {
    for (text, wanted) in [
        ("@gone == 1 || @n == 6", true),
        ("@gone != 1", false),
        ("!(@gone == 1)", true),
        ("@gone || 1", true),
        ("@gone + 1 || 1", false),
    ] {
        let expression = Expression::parse(text.as_bytes()).unwrap();
        assert_eq!(expression.admits(&row(&expression)), wanted, "{text}");
    }
}

#[test]
fn limits() {
    assert_eq!(run(&["1"; 30_000].join("+")), "30000");
    assert_eq!(
        run(&format!("{}1{}", "abs(".repeat(127), ")".repeat(127))),
        "1"
    );
    for text in ["(", "!", "- ", "2^", "abs(", "1+"] {
        assert!(
            run(&text.repeat(100_000)).starts_with("SEARCH_LIMIT_OVER"),
            "{text}"
        );
    }
    let half = "x".repeat(MAX_FORMATTED / 2 + 1);
    assert!(run(&format!("format('%s%s', '{half}', '{half}')")).starts_with("SEARCH_LIMIT_OVER"));
}

#[test]
fn the_calendar_agrees_with_the_c_library() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let t = random.i64(0..20_000_000_000);
        let parts = format!(
            "format('%s %s %s %s %s 1', year({t}), monthofyear({t}) + 1, dayofmonth({t}), \
             dayofyear({t}) + 1, dayofweek({t}))"
        );
        let start = run(&format!("timefmt(month({t}), '%-d')"));
        let wanted = run(&format!("timefmt({t}, '%Y %-m %-d %-j %w {start}')"));
        assert_eq!(run(&parts), wanted);
    }
}

#[test]
fn contains_counts_every_position() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..5000 {
        let mut word = |most| -> String {
            let len = random.usize(1..most);
            (0..len)
                .map(|_| ['a', 'a', 'b'][random.usize(..3)])
                .collect()
        };
        let (text, part) = (word(40), word(7));
        let wanted = (0..text.len()).filter(|at| text[*at..].starts_with(&part));
        assert_eq!(
            run(&format!("contains('{text}', '{part}')")),
            wanted.count().to_string()
        );
    }
}

#[test]
fn random_text_causes_no_panic() {
    let pieces: Vec<_> =
        "( ( ) ) , , ' \" \\ @ @n @s @gone - + ^ ! == < && 1 1e 1e300 . inf é NULL \
        substr( format( '%s' split( timefmt( year( geodistance( contains( case( exists("
            .split(' ')
            .collect();
    let mut random = fastrand::Rng::with_seed(3);
    let mut valid = 0;
    for _ in 0..30_000 {
        let len = random.usize(..9);
        let text: String = (0..len)
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        valid += usize::from(!run(&text).starts_with("SEARCH_"));
    }
    assert!(valid > 500, "{valid}");
}
