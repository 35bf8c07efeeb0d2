use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::types::testing::with_db;
use crate::{PackLimits, Settings};

type Model = Vec<(Vec<u8>, Vec<u8>, Option<Millis>)>;

fn change(hash: &mut Write<Hash>, model: &mut Model, now: Millis, rng: &mut Rng) {
    let name = vec![b'f'; rng.usize(..12)];
    let value = vec![
        rng.u8(..);
        if rng.u8(..40) == 0 {
            2000
        } else {
            rng.usize(..40)
        }
    ];
    let deadline = (now > 15 && rng.bool()).then(|| now + rng.i64(0..20));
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
        (3, _) => {
            let due = model
                .extract_if(.., |(.., at)| at.is_some_and(|at| at < now))
                .count();
            let mut expire = |limit| {
                hash.object()
                    .map_or(0, |hash| hash.expire_parts(now, limit))
            };
            assert_eq!(
                (expire(1), expire(usize::MAX)),
                (due.min(1), due.saturating_sub(1))
            );
        }
        _ => {
            assert_eq!(
                hash.insert(Field {
                    deadline,
                    ..Field::new(&name, &value)
                }),
                known.is_none()
            );
            match known {
                Some(at) => model[at] = (name, value, deadline),
                None => model.push((name, value, deadline)),
            }
        }
    }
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
        with_db(settings.clone(), |db| {
            let (mut hash, mut model) = (db.write_or_create::<Hash>(b"k").unwrap(), Model::new());
            for now in 0..80 {
                change(&mut hash, &mut model, now, &mut rng);
                let (stored, object) = (hash.get(), hash.entry().object());
                let mut found: Model = (stored.iter())
                    .inspect(|field| assert_eq!(stored.field(field.key), Some(*field)))
                    .map(|field| (field.key.to_vec(), field.value.to_vec(), field.deadline))
                    .collect();
                let form = object.map(Object::encoding);
                if form == Some("hashtable") {
                    found.sort();
                    model.sort();
                }
                assert_eq!((&found, stored.len()), (&model, model.len()));
                let earliest = model.iter().filter_map(|(.., at)| *at).min();
                assert_eq!(object.and_then(Object::next_deadline), earliest);
                forms.insert(form);
            }
        });
    }
    assert_eq!(forms.len(), 3);
}

#[test]
fn a_packed_record_costs_two_bytes_a_field_beyond_its_text() {
    with_db(Settings::default(), |db| {
        let mut hash = db.write_or_create::<Hash>(b"user:1").unwrap();
        let pairs = [("name", "Ada"), ("plan", "pro")];
        hash.insert_all(
            pairs
                .iter()
                .map(|(name, value)| (name.as_bytes(), value.as_bytes())),
        );
        assert_eq!(hash.bytes(), b"\x04name\x03Ada\x04plan\x03pro");
    });
}
