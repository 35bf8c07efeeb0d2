//! The layout's invariants, and the readers of CBOR and paths on sound and on damaged input.

mod commands;
mod model;

use fastrand::Rng;
use tessera_testkit::damage::{mutate, mutate_text};

use self::model::Model;
use super::*;

fn seeds(count: u64) -> impl Iterator<Item = (u64, Rng)> {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    let first = number("TESSERA_SEED").unwrap_or(0);
    let seeds = first..first + number("TESSERA_ROUNDS").unwrap_or(count);
    seeds.map(|seed| (seed, Rng::with_seed(seed)))
}

fn compact(value: Json) -> String {
    let (mut out, style) = (Vec::new(), Style::default());
    (Printer::new(&mut out, &style, usize::MAX).value(value)).unwrap();
    String::from_utf8(out).unwrap()
}

fn check_layout(branch: &Branch) {
    let (container, mut place) = (Container::of_branch(branch), 0);
    for run in branch.runs() {
        assert!(run.start() == place && run.count() > 0);
        assert!(run.count() == 1 || (run.child.is_none() && run.bytes.len() <= MAX_PACKED));
        run.child.iter().for_each(|child| check_layout(child));
        place = run.end();
    }
    for (place, (name, value)) in container.entries().enumerate() {
        let is_plain = value.container().is_some_and(|it| it.precision().is_none());
        assert!(matches!(value, Json::Branch(_)) || !is_plain || value.size() <= MAX_PACKED);
        assert!(!container.is_object || container.find(name).unwrap().0 == place);
    }
    assert_eq!(Json::Branch(branch).encoded().len(), branch.size());
}

#[test]
fn damaged_cbor_is_refused_or_is_a_sound_document() {
    let mut verdicts = [0; 2];
    for (seed, mut rng) in seeds(6000) {
        let precision = rng.choice([None, Some(Precision::Brain), Some(Precision::Double)]);
        let size = rng.choice([5, 5, 20, 20, 20, 300]).unwrap();
        let text = Model::random(&mut rng, size).text();
        let Ok(sound) = parse(&text, precision.unwrap()) else {
            continue;
        };
        assert_eq!(decode(&sound.bytes).unwrap().bytes, sound.bytes);
        let damaged = decode(&mutate(&sound.bytes, &mut rng));
        verdicts[usize::from(damaged.is_some())] += 1;
        if let Some(packed) = damaged {
            let document = Document::new(&packed.bytes);
            check_layout(&document.top);
            assert_eq!(document.root().encoded(), packed.bytes, "seed {seed}");
            assert_eq!(compact(document.root()), compact(packed.root()));
            assert!(parse(&compact(packed.root()), None).is_ok(), "seed {seed}");
        }
    }
    assert!(verdicts.iter().all(|count| *count > 0), "{verdicts:?}");
}

#[test]
fn cbor_from_outside_is_checked_and_normalised() {
    let nested = |depth| [vec![0x81; depth], vec![0]].concat();
    assert!(decode(&nested(MAX_DEPTH)).is_some() && decode(&nested(1 << 20)).is_none());
    for (input, expected) in [
        (&b"\xd8\x48\x42\x01\xff"[..], Some("[1,-1]")),
        (
            b"\xd8\x47\x48\xff\xff\xff\xff\xff\xff\xff\xff",
            Some("[18446744073709551615]"),
        ),
        (b"\xd8\x4d\x42\xd4\xfe", Some("[-300]")),
        (b"\xd8\x54\x44\x00\x38\x00\x3e", Some("[0.5,1.5]")),
        (b"\xda\x00\x01\x00\x00\x42\x00\x48", Some("[131072.0]")),
        (b"\xd8\x55\x40", Some("[]")),
        (
            b"\xb8\x02\x61a\x19\x00\x01\x61a\xfb\x3f\xf0\0\0\0\0\0\0",
            Some(r#"{"a":1.0}"#),
        ),
        (b"\xd8\x54\x43\x00\x38\x00", None),
        (b"\xd8\x54\x42\x00\x7c", None),
        (b"\xf9\x7e\x00", None),
        (b"\x3b\x80\0\0\0\0\0\0\0", None),
        (b"\x9b\xff\xff\xff\xff\xff\xff\xff\xff\x01", None),
        (b"\x7b\xff\xff\xff\xff\xff\xff\xff\xff", None),
        (b"\x9f\x01\xff", None),
        (b"\xa1\x01\x01", None),
        (b"\x61\xff", None),
        (b"\x41a", None),
        (b"\xf7", None),
        (b"\x01\x01", None),
    ] {
        let text = decode(input).map(|packed| compact(packed.root()));
        assert_eq!(text.as_deref(), expected, "{}", input.escape_ascii());
    }
}

#[test]
fn a_damaged_path_is_refused_or_selects_values_at_their_trails() {
    const PATHS: [&str; 4] = [
        r#"$..a[?(@.b>=1.5&&(@["c"]!='x\''||$.a[0]==@))].*"#,
        "$.*[1:-1:2]..['a','é'][0,-1]",
        r#"a[?@..*=~"^(?i)[a-c]+\\d?$"]"#,
        "..[ ?( @[?(@<null)] ) ][-3:]",
    ];
    let tokens = Vec::from_iter(
        "$ @ . .. * [ ] ( ) ? : , ' \" \\ - é && == 99999999999999999999".split(' '),
    );
    let (mut refused, mut selected) = (0, 0);
    for (_, mut rng) in seeds(3000) {
        let text = mutate_text(rng.choice(PATHS).unwrap().as_bytes(), &tokens, &mut rng);
        let text = String::from_utf8(text).ok();
        let Some(Ok(path)) = text.map(|text| Path::parse(&text, &mut Work::on(0))) else {
            refused += 1;
            continue;
        };
        let packed = parse(&Model::random(&mut rng, 30).text(), None).unwrap();
        let check = |value: Json, trail: &[u32]| {
            assert_eq!(packed.root().at(trail).encoded(), value.encoded());
            selected += 1;
        };
        path.visit(packed.root(), &mut Work::on(0), check).unwrap();
    }
    assert!(refused > 0 && selected > 0);
}

#[test]
fn a_float_reads_back_as_it_was_printed() {
    for (_, mut rng) in seeds(20_000) {
        let short = f64::from(rng.i32(..)) / 10_f64.powi(rng.i32(0..12));
        let narrow = f32::from_bits(rng.u32(..) & u32::MAX << rng.u32(..23)).into();
        let values = [
            f64::from_bits(rng.u64(..)),
            rng.f64_inclusive(),
            short,
            narrow,
        ];
        for value in values.into_iter().filter(|value| value.is_normal()) {
            let packed = parse(&format!("{value:?}"), None).unwrap();
            let text = compact(packed.root());
            assert!(
                text.parse() == Ok(value) && !text.contains('+'),
                "{value:?} as {text}"
            );
        }
    }
}

#[test]
fn every_element_of_two_bytes_reads_back_as_it_was_printed() {
    for precision in [Precision::Half, Precision::Brain] {
        let all = (0..=u16::MAX).step_by(3).map(u16::to_le_bytes);
        let elements = Vec::from_iter(all.filter(|it| precision.read(it).is_finite())).concat();
        let mut array = Vec::new();
        precision.push_array_head(&mut array, elements.len() / 2);
        array.extend(elements);
        let text = compact(Json::Packed(&array));
        assert!(parse(&text, Some(precision)).unwrap().bytes == array);
    }
    assert_eq!(Precision::Half.round(2049.0), Some(2048.0));
    assert_eq!(Precision::Half.round(65519.9), Some(65504.0));
    assert_eq!(Precision::Half.round(65520.0), None);
    assert_eq!(Precision::Single.round(0.1), Some(0.1_f32.into()));
}

#[test]
fn an_escape_is_found_at_any_place_of_a_long_string() {
    for (before, after) in (0..200).flat_map(|before| [(before, 0), (before, 200 - before)]) {
        let escape = ["\\\"", "\\\\", "\\n", "\\u001f"][before % 4];
        let text = format!("\"{}{escape}{}\"", "x".repeat(before), "é".repeat(after));
        let packed = parse(&text, None).unwrap();
        assert_eq!(
            packed.root().string().unwrap().len(),
            before + 1 + 2 * after
        );
        assert_eq!(compact(packed.root()), text);
    }
}

/// Each removal moves the last member, which would be 4 MiB to read each time.
#[test]
fn removals_do_not_read_a_long_name_that_they_move() {
    let (count, long) = (20_000, "x".repeat(4 << 20));
    let members = String::from_iter((0..count).map(|number| format!(r#""m{number}":0,"#)));
    let text = format!(r#"{{{members}"{long}":1}}"#);
    let mut document = Document::new(&parse(&text, None).unwrap().bytes);
    (0..count)
        .rev()
        .for_each(|place| document.edit(&[], Edit::RemoveMember(place)));
    check_layout(&document.top);
    assert!(compact(document.root()) == format!(r#"{{"{long}":1}}"#));
}

#[test]
fn a_change_to_one_field_copies_one_run() {
    let users = (0..20_000).map(|id| format!(r#"{{"id":{id},"name":"user {id}"}}"#));
    let text = format!(r#"{{"users":[{}]}}"#, Vec::from_iter(users).join(","));
    let mut document = Document::new(&parse(&text, None).unwrap().bytes);
    let (size, memory) = (document.root().size(), document.memory());
    assert!(memory < size + size / 3, "{memory} for {size}");
    let runs = |document: &Document| match document.root().at(&[0]) {
        Json::Branch(users) => Vec::from_iter(users.runs().iter().map(|run| run.bytes.clone())),
        _ => panic!("it is large"),
    };
    let before = runs(&document);
    document.append_text(&[0, 12_345, 1], b" and more");
    let is_copied = |(old, new): &(_, _)| !Arc::ptr_eq(old, new);
    assert_eq!(
        before
            .into_iter()
            .zip(runs(&document))
            .filter(is_copied)
            .count(),
        1
    );
}
