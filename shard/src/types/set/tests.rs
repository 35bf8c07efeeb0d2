use std::collections::BTreeSet;

use super::*;
use crate::types::testing::with_db;
use crate::{PackLimits, Settings};

fn sorted<'a>(members: impl Iterator<Item = Member<'a>>) -> Vec<Vec<u8>> {
    let mut members: Vec<_> = members.map(|member| member.to_vec()).collect();
    members.sort();
    members
}

fn random_member(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..40) {
        0 => vec![b'x'; rng.usize(..24)],
        1 => vec![b'y'; rng.usize(..2000)],
        2..10 => ([i64::MIN, i64::MAX][rng.usize(..2)] >> rng.u8(..64))
            .to_string()
            .into(),
        _ => rng.i64(-6..6).to_string().into(),
    }
}

#[test]
fn agrees_with_a_model_in_every_form() {
    let set_max_listpack = PackLimits {
        entries: 10,
        value: 20,
    };
    let settings = Settings {
        set_max_intset_entries: 14,
        set_max_listpack,
        ..Settings::default()
    };
    let (mut rng, mut forms) = (Rng::with_seed(1), BTreeSet::new());
    for _ in 0..100 {
        with_db(settings.clone(), |db| {
            let (mut set, mut model) = (db.write_or_create::<Set>(b"k").unwrap(), BTreeSet::new());
            let mut has_outgrown = false;
            for _ in 0..50 {
                let member = random_member(&mut rng);
                assert_eq!(set.get().contains(&member), model.contains(&member));
                match rng.u8(..8) {
                    0 | 1 => assert_eq!(set.remove(&member), model.remove(&member)),
                    2 if !model.is_empty() => {
                        let position = rng.usize(..model.len());
                        assert!(model.remove(&*set.get().by_position()(position)));
                        set.remove_nth(position);
                    }
                    _ => assert_eq!(set.insert(&member), model.insert(member)),
                }
                assert!(sorted(set.get().iter()).iter().eq(&model));
                assert_eq!(set.get().len(), model.len());
                let form = set.entry().bytes().map(packed_encoding);
                if form == Some("intset") {
                    assert!(
                        set.get()
                            .iter()
                            .is_sorted_by_key(|member| parse_integer(&member))
                    );
                    assert_eq!(set.bytes().is_empty(), model.is_empty());
                }
                has_outgrown |= model.iter().any(|member| member.len() > 20)
                    || form != Some("intset") && model.len() > 10;
                has_outgrown &= form.is_none() || !model.is_empty();
                assert_eq!(form.is_none_or(|form| form == "hashtable"), has_outgrown);
                forms.insert(form);
            }
        });
    }
    assert_eq!(forms.len(), 4);
}

#[test]
fn a_member_of_15_bytes_takes_at_most_25() {
    let mut set = Set(Hashtable::new(0, Settings::default().set_max_listpack, 1));
    for number in 0..30_000 {
        set.0
            .insert(Element::new(format!("member:{number:08}").as_bytes(), b""));
    }
    assert!((20..=25).contains(&(set.memory() / 30_000)));
}
