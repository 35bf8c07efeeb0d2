use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::db::Expiry;
use crate::types::testing::with_db;
use crate::{Context, Db, Event, PackLimits, Settings, Shard};

type Model = Vec<(Vec<u8>, Vec<u8>, Option<Millis>)>;

fn change(hash: &mut Write<Hash>, model: &mut Model, now: Millis, rng: &mut Rng) {
    let name = vec![b'1'; rng.usize(..12)];
    let value = match rng.u8(..60) {
        0 => vec![rng.u8(..); 2000],
        1 => vec![rng.u8(..); 100],
        2..20 => (rng.i64(..) >> rng.u8(..64)).to_string().into(),
        _ => vec![rng.u8(..); rng.usize(..40)],
    };
    let deadline = (now > 15 && rng.bool()).then(|| now + (rng.i64(0..20) << (rng.u8(..2) * 30)));
    let known = model.iter().position(|(known, ..)| *known == name);
    match (rng.u8(..8), known) {
        (0, _) => assert_eq!(
            hash.remove(&name),
            known.map(|at| model.remove(at)).is_some()
        ),
        (1 | 2, Some(at)) => {
            hash.set_deadline(&name, deadline);
            model[at].2 = deadline;
        }
        _ => {
            let field = Field {
                deadline,
                ..Field::new(&name, &value)
            };
            assert_eq!(hash.insert(field), known.is_none());
            match known {
                Some(at) => model[at] = (name, value, deadline),
                None => model.push((name, value, deadline)),
            }
        }
    }
}

/// Gives the hash's encoding, and whether it is packed.
fn compare(hash: &Write<Hash>, model: &mut Model) -> (&'static str, bool) {
    let stored = hash.get();
    let mut found: Model = (stored.iter())
        .inspect(|field| assert_eq!(stored.field(&field.key), Some(*field)))
        .map(|field| (field.key.to_vec(), field.value.to_vec(), field.deadline))
        .collect();
    if let Stored::Packed(_) = stored {
        assert!(
            (0..stored.len())
                .map(stored.by_position())
                .eq(stored.iter())
        );
    }
    let form = match stored {
        Stored::Packed(bytes) => (PackedHash::new(bytes).encoding(), true),
        Stored::Object(hash) => {
            found.sort();
            model.sort();
            (hash.encoding(), false)
        }
    };
    assert_eq!((&found, stored.len()), (&*model, model.len()));
    let (next, earliest) = (
        stored.next_deadline(),
        model.iter().filter_map(|(.., at)| *at).min(),
    );
    assert!(next <= earliest && next.is_some() == earliest.is_some());
    form
}

#[test]
fn agrees_with_a_model_in_every_form() {
    let hash_max_listpack = PackLimits {
        entries: 9,
        value: 64,
    };
    let settings = Settings {
        hash_max_listpack,
        ..Settings::default()
    };
    let (mut rng, mut forms) = (Rng::with_seed(1), BTreeSet::new());
    for _ in 0..100 {
        let (mut shards, mut context) =
            ([Shard::new(0, 1, settings.clone(), 1)], Context::default());
        let (mut model, mut has_outgrown) = (Model::new(), false);
        for now in 0..80 {
            context.now = now;
            model.retain(|(.., at)| at.is_none_or(|at| at >= now));
            // Otherwise the fields expire as the key is looked up.
            if rng.bool() {
                while shards[0].sweep(&mut context, 1) {}
                assert_eq!(
                    shards[0]
                        .table(0)
                        .entries()
                        .map(|entry| entry.size())
                        .sum::<usize>(),
                    model.len()
                );
            }
            let mut db = Db::new(&mut shards, &mut context);
            db.set_deadline(b"k", rng.bool().then_some(1000));
            let mut hash = db.write_or_create::<Hash>(b"k").unwrap();
            has_outgrown &= !model.is_empty();
            change(&mut hash, &mut model, now, &mut rng);
            has_outgrown |= model.len() > 9 || model.iter().any(|(_, value, _)| value.len() > 64);
            let form = compare(&hash, &mut model);
            assert!(model.is_empty() || (form.0 == "hashtable") == has_outgrown);
            forms.insert(form);
            hash.commit("hset");
            let (table, is_timed) = (
                shards[0].table(0),
                model.iter().any(|(.., at)| at.is_some()),
            );
            assert_eq!(table.partly_volatile_len(), usize::from(is_timed));
            let is_volatile = table.volatile_len() > 0;
            let memory: usize = table.entries().map(|entry| entry.memory()).sum();
            assert_eq!(
                [is_volatile, !is_volatile].map(|side| table.memory(side)),
                [memory, 0]
            );
        }
        Db::new(&mut shards, &mut context).store(
            b"k",
            Value::string(b"v"),
            Expiry::Never,
            Event::NEW,
        );
        assert_eq!(shards[0].table(0).partly_volatile_len(), 0);
    }
    assert_eq!(forms.len(), 4);
}

#[test]
fn a_listpack_of_many_fields_keeps_its_order_as_its_directory_comes_and_goes() {
    let mut rng = Rng::with_seed(2);
    with_db(Settings::default(), |db| {
        let (mut hash, mut model) = (db.write_or_create::<Hash>(b"k").unwrap(), Model::new());
        let mut steps_with_directory = [0; 2];
        for step in 0..6000 {
            let name = format!("{}{}", ["", "f"][rng.usize(..2)], rng.u8(..100)).into_bytes();
            let known = model.iter().position(|(known, ..)| *known == name);
            let deadline =
                (step > 2500 && rng.bool()).then(|| 100 + (rng.i64(0..99) << rng.u8(..30)));
            match (rng.u8(..10), known) {
                (roll, _) if roll < [1, 9][step / 1000 % 2] => {
                    assert_eq!(
                        hash.remove(&name),
                        known.map(|at| model.remove(at)).is_some()
                    );
                }
                (2 | 3, Some(at)) => {
                    hash.set_deadline(&name, deadline);
                    model[at].2 = deadline;
                }
                _ => {
                    let value = vec![rng.u8(..); rng.usize(..=64)];
                    let field = Field {
                        deadline,
                        ..Field::new(&name, &value)
                    };
                    assert_eq!(hash.insert(field), known.is_none());
                    match known {
                        Some(at) => model[at] = (name, value, deadline),
                        None => model.push((name, value, deadline)),
                    }
                }
            }
            let has_directory = PackedHash::new(hash.bytes()).directory().is_some();
            assert!((33..=64).contains(&model.len()) || has_directory == (model.len() > 64));
            steps_with_directory[usize::from(has_directory)] += 1;
            if step % 20 == 0 {
                assert!(compare(&hash, &mut model).0.starts_with("listpack"));
            }
        }
        assert!(steps_with_directory.iter().all(|steps| *steps > 500));
    });
}

#[test]
fn a_packed_record_costs_two_bytes_a_field_beyond_its_text() {
    with_db(Settings::default(), |db| {
        let mut hash = db.write_or_create::<Hash>(b"user:1").unwrap();
        let pairs = [("name", "Ada"), ("age", "100")];
        hash.insert_all(
            pairs
                .iter()
                .map(|(name, value)| (name.as_bytes(), value.as_bytes())),
        );
        assert_eq!(hash.bytes(), b"\x08name\x06Ada\x06age\x03\xc8");
    });
}
