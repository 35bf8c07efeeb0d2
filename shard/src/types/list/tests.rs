use std::collections::VecDeque;

use fastrand::Rng;

use super::*;
use crate::types::testing::with_db;

fn change(list: &mut Write<List>, model: &mut Vec<Vec<u8>>, grows: bool, rng: &mut Rng) {
    let item = match rng.u8(..4) {
        0 => (rng.i64(-2..3) << [0, 10, 61][rng.usize(..3)])
            .to_string()
            .into(),
        _ => vec![rng.u8(..3); [0, 1, 1, 127, 128, 900, 17_000][rng.usize(..7)]],
    };
    let (end, index) = (
        [End::Left, End::Right][rng.usize(..2)],
        rng.usize(..=model.len()),
    );
    match rng.u8(if grows { 0..8 } else { 4..10 }) {
        0 => {
            let items = [&item[..], b"7", b"", b"-70000"];
            list.push_all(end, items.into_iter());
            for item in items {
                model.insert(end.part(0, model.len()).start, item.to_vec());
            }
        }
        1..3 => {
            list.push(end, &item);
            model.insert(end.part(0, model.len()).start, item);
        }
        3 | 4 => {
            list.insert(index, &item);
            model.insert(index, item);
        }
        5 if index < model.len() => {
            list.replace(index, &item);
            model[index] = item;
        }
        6 => {
            let mut matches: Vec<_> = (0..model.len()).filter(|at| model[*at] == item).collect();
            let most = [1, 2, usize::MAX][rng.usize(..3)];
            let doomed = end.part(most.min(matches.len()), matches.len());
            assert_eq!(list.remove(&item, end, most), doomed.len());
            matches
                .drain(doomed)
                .rev()
                .for_each(|at| _ = model.remove(at));
        }
        _ => {
            let count = index.min(rng.usize(..5));
            list.trim(end, count);
            model.drain(end.part(count, model.len()));
        }
    }
}

#[test]
fn agrees_with_a_vector_in_both_forms() {
    let (mut rng, mut steps_in_form) = (Rng::with_seed(1), [0; 2]);
    for list_max_listpack_size in [-5, -1, 1, 4, 16] {
        let settings = Settings {
            list_max_listpack_size,
            ..Settings::default()
        };
        let limit = Limit::of(&settings);
        with_db(settings, |db| {
            let (mut list, mut model) = (db.write_or_create::<List>(b"k").unwrap(), Vec::new());
            for step in 0..2000 {
                if step >= 1200 && step % 25 == 0 {
                    list.set_bytes(&[]);
                    model.clear();
                }
                change(&mut list, &mut model, step % 400 < 280, &mut rng);
                let (stored, index) = (list.get(), rng.usize(..=model.len()));
                assert_eq!(stored.len(), model.len());
                assert!(
                    stored
                        .iter_from(index)
                        .eq(model[index..].iter().map(|item| Item::new(item)))
                );
                assert!(
                    stored
                        .walk(End::Right)
                        .eq(model.iter().rev().map(|item| Item::new(item)))
                );
                match stored {
                    Stored::Packed(bytes) => {
                        assert_eq!(bytes.is_empty(), model.is_empty());
                        packed::check(bytes);
                    }
                    Stored::Object(list) => list.check(limit),
                }
                steps_in_form[usize::from(list.object().is_some())] += 1;
            }
        });
    }
    assert!(steps_in_form.iter().all(|steps| *steps > 500));
}

#[test]
fn a_packed_queue_seldom_moves_and_is_counted_by_its_length() {
    for end in [End::Left, End::Right] {
        with_db(Settings::default(), |db| {
            let (mut model, mut moves, mut last) = (VecDeque::new(), 0, 0);
            for step in 0..2000 {
                let mut list = db.write_or_create::<List>(b"k").unwrap();
                if model.len() < 128 {
                    model.push_back(format!("{step:x<32}"));
                    list.push(end, model.back().unwrap().as_bytes());
                } else {
                    model.pop_front();
                    list.trim(end.opposite(), 1);
                }
                let items = model.iter().map(|item| Item::new(item.as_bytes()));
                assert!(list.get().walk(end.opposite()).eq(items));
                let (packed, run) = (list.bytes().len(), packed_run(list.bytes()).bytes.len());
                assert!(packed <= run + run / 4 + 7);
                moves += usize::from((packed - run).abs_diff(last) > 34);
                last = packed - run;
                list.commit("test");
                let sizes = db.shards()[0].size_counts().map(|it| (it.least, it.keys));
                assert_eq!(Vec::from_iter(sizes), [(1 << model.len().ilog2(), 1)]);
            }
            assert!((1..100).contains(&moves), "{moves}");
        });
    }
}

#[test]
fn an_item_of_32_bytes_takes_under_35_and_memory_returns() {
    for end in [End::Left, End::Right] {
        let mut list = List::default();
        (0..50_000)
            .for_each(|_| list.push(end, Item::Bytes(&[7; 32]), Limit::of(&Settings::default())));
        assert_eq!(list.memory() / 50_000, 34);
        list.trim(end.opposite(), 49_999);
        assert!(list.memory() < 9000);
    }
}
