use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::Settings;
use crate::types::testing::with_db;
use crate::value::Object;

/// An array at its simplest.
#[derive(Default)]
struct Model {
    elements: BTreeMap<u64, Vec<u8>>,
    cursor: u64,
}

impl Model {
    fn len(&self) -> u64 {
        self.elements.keys().next_back().map_or(0, |last| last + 1)
    }

    fn fit_ring(&mut self, size: u64) {
        let len = self.len();
        if size == len || size > len && !(1..len).contains(&self.cursor) {
            return;
        }
        let (mut index, mut kept) = (self.cursor.checked_sub(1).unwrap_or(len - 1) % len, vec![]);
        while (kept.len() as u64) < size
            && let Some(text) = self.elements.remove(&index)
        {
            kept.push(text);
            index = index.checked_sub(1).unwrap_or(len - 1);
        }
        self.cursor = kept.len() as u64;
        self.elements = (0..).zip(kept.into_iter().rev()).collect();
    }
}

fn random_text(rng: &mut Rng, long_in: u16) -> Vec<u8> {
    match (rng.u16(..long_in), rng.u8(..8)) {
        (0, 0) => vec![rng.u8(..); rng.usize(3000..9000)],
        (0, _) => vec![rng.u8(..); rng.usize(110..300)],
        (_, 0..3) => (rng.i64(..) >> rng.u8(..64)).to_string().into(),
        (_, 3) => float_text(rng.f64() * 1000.0).to_vec(),
        (_, 4) => format!("{:.1$}", rng.f64() * -1e6, rng.usize(..12)).into(),
        _ => (0..rng.usize(..12)).map(|_| rng.u8(..)).collect(),
    }
}

fn text(element: Element) -> Vec<u8> {
    element.with_text(<[u8]>::to_vec)
}

fn assert_same(array: Stored<Array>, model: &Model, range: Range<u64>, is_descending: bool) {
    let mut found = Vec::new();
    array.walk(range.clone(), is_descending, |index, element| {
        found.push((index, text(element)));
        true
    });
    if is_descending {
        found.reverse();
    }
    let expected = model.elements.range(range.clone());
    assert!(found.iter().map(|(index, text)| (index, text)).eq(expected));
    let integers = found
        .iter()
        .map(|(_, text)| tessera_protocol::parse_integer(text));
    let combine = |one: i64, other: i64| Some(one.rotate_left(1) ^ other);
    let folded = (integers.clone()).try_fold(1, |one, other| combine(one, other?));
    assert_eq!(
        array.fold_integers(&range, 1, combine),
        folded.filter(|_| integers.len() > 0)
    );
    assert_eq!(array.count_in(range), found.len());
    let totals = (model.elements.len(), model.len(), model.cursor);
    assert_eq!((array.count(), array.len(), array.cursor()), totals);
}

#[test]
fn random_changes_match_a_model() {
    let mut forms = [0; 2];
    for seed in 0..36 {
        let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
        let spread = [40, 700, 3000][seed as usize % 3];
        let stride = [1, 1, 5000, u64::MAX / 3000][seed as usize % 4];
        let long_in = [2, 20, 1000][seed as usize / 12];
        with_db(Settings::default(), |db| {
            for _ in 0..1200 {
                let mut array = db.write_or_create::<Array>(b"k").unwrap();
                let index = rng.u64(..spread) * stride;
                let widest = if rng.u8(..30) == 0 { spread } else { 9 };
                let range = index..index.saturating_add(rng.u64(1..widest) * stride);
                match rng.u16(..600) {
                    0 if model.len() > 0 => {
                        let size = rng.u64(1..2 * spread);
                        array.fit_ring(size);
                        model.fit_ring(size);
                    }
                    1..20 if model.len() > 0 => {
                        model.cursor = index;
                        array.set_cursor(index);
                    }
                    20..170 => {
                        let doomed = model.elements.extract_if(range.clone(), |_, _| true);
                        assert_eq!(array.remove(range.clone()), doomed.count());
                    }
                    170..220 => {
                        let texts = (0..rng.u8(1..80)).map(|_| random_text(&mut rng, long_in));
                        let (texts, before) = (Vec::from_iter(texts), model.elements.len());
                        let added = array.put_all(index, texts.iter().map(Vec::as_slice));
                        model.elements.extend((index..).zip(texts));
                        assert_eq!(added, model.elements.len() - before);
                    }
                    draw => {
                        let count = if draw % 64 == 0 { 300 } else { 1 };
                        let mut indexes = Vec::from_iter(index..index + count);
                        if rng.bool() {
                            indexes.reverse();
                        }
                        for index in indexes {
                            let text = random_text(&mut rng, long_in);
                            let is_new = array.put(index, &text);
                            assert_eq!(is_new, model.elements.insert(index, text).is_none());
                        }
                    }
                }
                model.cursor *= u64::from(model.len() > 0);
                let stored = array.get();
                forms[usize::from(matches!(stored, Stored::Object(_)))] += 1;
                assert_eq!(
                    stored.get(index).map(text).as_ref(),
                    model.elements.get(&index)
                );
                if rng.u8(..50) == 0 {
                    assert_same(stored, &model, ALL, false);
                    let slicing = Slicing::of(&Settings::default());
                    let each = model.elements.keys().map(|index| *index..index + 1);
                    assert!(Layout::of(stored, slicing) == Layout::of_runs(each, slicing));
                    assert!(stored.runs().flatten().eq(model.elements.keys().copied()));
                }
                assert_same(stored, &model, range, rng.bool());
                array.commit("changed");
            }
        });
    }
    assert!(forms.iter().all(|steps| *steps > 1000), "{forms:?}");
}

#[test]
fn every_text_comes_back() {
    let mut rng = Rng::with_seed(1);
    let edges = (0..64).flat_map(|bits| [-1, 0, 1].map(|by| (i64::MIN >> bits).wrapping_add(by)));
    let edges = edges
        .flat_map(|it| [it, !it])
        .map(|it| it.to_string().into());
    let doubles = (0..5000).map(|seed| float_text(f64::from_bits(Rng::with_seed(seed).u64(..))));
    let others = (0..20_000).map(|_| random_text(&mut rng, 50));
    for original in edges.chain(doubles.map(|it| it.to_vec())).chain(others) {
        let mut room = [0; 8];
        let (tag, bytes) = Element::new(&original).encode(&mut room);
        assert!(tag == element::LONG || usize::from(element::short_len(tag)) == bytes.len());
        assert_eq!(
            text(Element::decode(
                tag,
                &[bytes, &[0xff; 7]].concat(),
                bytes.len()
            )),
            original
        );
    }
}

#[test]
fn a_decimal_is_a_double_only_if_that_prints_as_it() {
    let (mut rng, mut doubles) = (Rng::with_seed(1), 0);
    for _ in 0..200_000 {
        let mut text = String::from_iter((0..rng.u8(1..19)).map(|_| rng.digit(10)));
        text.insert(text.len().saturating_sub(rng.usize(..7)), '.');
        text.insert_str(0, rng.choice(["", "-"]).unwrap());
        let found = element::float_of(text.as_bytes()).map(f64::to_bits);
        let printed = element::float_by_printing(text.as_bytes());
        assert_eq!(found, printed.map(f64::to_bits), "{text}");
        doubles += usize::from(found.is_some());
    }
    assert!(doubles > 10_000, "{doubles}");
}

#[test]
fn blocks_are_joined_as_their_elements_go_or_shrink() {
    let mut array = Array::default();
    (0..3000).for_each(|index| _ = array.set(index, Element::Text(&[0; 4000])));
    (0..3000).for_each(|index| _ = array.set(index, Element::Integer(7)));
    assert!(array.memory() < 4 * 3000, "{}", array.memory());
    (0..30).for_each(|hundred| _ = array.remove(100 * hundred + 1..100 * hundred + 100));
    assert!(array.memory() < 800, "{}", array.memory());
}

/// Each shape has Redis 8.8's bytes for an element in tenths, by MEMORY USAGE, and the most that it may
/// take here in percent of that.
#[test]
fn elements_take_less_memory_than_in_redis() {
    const COUNT: u64 = 8192;
    type Shape = (fn(u64) -> u64, fn(&mut Rng) -> Vec<u8>, usize, usize);
    let small = |rng: &mut Rng| rng.u16(..).to_string().into();
    let wide = |rng: &mut Rng| (rng.i64(..) >> 2).to_string().into();
    let shapes: [Shape; 13] = [
        (|at| at, small, 100, 50),
        (|at| at, wide, 100, 86),
        (|at| COUNT - 1 - at, wide, 100, 86),
        (|at| at * 5003 % COUNT, wide, 100, 96),
        (|at| at, |rng| float_text(1.0 + rng.f64()).to_vec(), 100, 86),
        (|at| at, |_| vec![b'x'; 7], 100, 86),
        (|at| at, |_| vec![b'x'; 14], 260, 70),
        (|at| at, |_| vec![b'x'; 62], 740, 90),
        (|at| at, |_| vec![b'x'; 200], 2340, 90),
        (|at| at, |_| vec![b'x'; 1000], 10_340, 100),
        (|at| at * 2, wide, 200, 65),
        (|at| at * 512, wide, 150, 90),
        (|at| at * 4096, wide, 880, 20),
    ];
    let percents = shapes.map(|(index, text, redis, most)| {
        let (mut array, mut rng) = (Array::default(), Rng::with_seed(1));
        (0..COUNT).for_each(|at| _ = array.set(index(at), Element::new(&text(&mut rng))));
        let percent = (1000 * array.memory()).div_ceil(redis * COUNT as usize);
        (percent, most)
    });
    let is_within = percents.iter().all(|(percent, most)| percent <= most);
    assert!(is_within, "{percents:?}");
}
