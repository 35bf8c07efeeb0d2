use std::collections::BTreeMap;

use super::*;
use crate::types::list::List;
use crate::value::Value;

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<Millis>)>;

fn random_bytes(rng: &mut fastrand::Rng) -> Vec<u8> {
    let limit = *rng.choice(&[4, 40, 40, 1500, 1500]).unwrap();
    let first = rng.u8(..);
    (0..rng.usize(..limit))
        .map(|at| first.wrapping_add(at as u8))
        .collect()
}

fn change(table: &mut Table, model: &mut Model, now: Millis, rng: &mut fastrand::Rng) {
    let number = rng.u16(..3000);
    let key = number
        .to_string()
        .repeat(if number < 100 { 200 } else { 1 })
        .into_bytes();
    let (bytes, deadline) = (
        random_bytes(rng),
        rng.bool().then(|| now + rng.i64(0..3000)),
    );
    let hash = table.hash(&key);
    // Lookups must be right with a fresh hint, a stale one or none.
    if rng.bool() {
        let other = rng.u16(..3000).to_string();
        let keys = [other.as_bytes(), &key, other.as_bytes()];
        for _ in 0..rng.usize(1..4) {
            table.prefetch(&keys[rng.usize(..3)..]);
        }
    }
    let prefetched = table.prefetched((hash, &key), now, |_| None);
    let Some(mut location) = prefetched.or_else(|| table.find(hash, &key)) else {
        table.insert(hash, &key, Value::string(&bytes), deadline);
        return assert!(model.insert(key, (bytes, deadline)).is_none());
    };
    let expected = model.get_mut(&key).unwrap();
    let entry = table.entry(location);
    assert_eq!(
        (entry.bytes().unwrap(), entry.deadline()),
        (&expected.0[..], expected.1)
    );
    match rng.u8(..5) {
        0 => {
            table.remove(location);
            model.remove(&key);
        }
        1 => {
            if !table.overwrite_in_cell(location, &bytes, deadline) {
                table.overwrite(&mut location, Value::string(&bytes), deadline);
            }
            *expected = (bytes, deadline);
        }
        2 => {
            table.set_deadline(&mut location, deadline);
            expected.1 = deadline;
        }
        _ => {
            let start = rng.usize(..=expected.0.len());
            let range = start..rng.usize(start..=expected.0.len());
            table.resize_range(&mut location, range.clone(), bytes.len());
            table.bytes_mut(location, 0..usize::MAX).unwrap()[start..][..bytes.len()]
                .copy_from_slice(&bytes);
            table.recount(location);
            table.note_size(location, table.entry(location).size());
            expected.0.splice(range, bytes);
        }
    }
}

fn sweep(table: &mut Table, now: Millis) {
    let mut expired = Vec::new();
    while table.deadlines.earliest() < now {
        table.sweep_page(now, &mut expired, |_| false);
        for hash in expired.drain(..) {
            table.remove(table.find_by(hash, |entry| entry.is_expired(now)).unwrap());
        }
    }
}

#[test]
fn agrees_with_a_map_through_changes_and_sweeps() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut table, mut model) = (Table::new(1), Model::new());
    for now in (0..3000).step_by(100) {
        for _ in 0..1000 {
            change(&mut table, &mut model, now, &mut rng);
        }
        sweep(&mut table, now);
        model.retain(|_, (_, deadline)| deadline.is_none_or(|deadline| deadline >= now));
        assert_eq!(table.len(), model.len());
        let deadlines = model.values().filter_map(|(_, deadline)| *deadline);
        assert_eq!(table.deadline_sum(), deadlines.sum::<Millis>().into());
        for volatile in [false, true] {
            let entries = table
                .entries()
                .filter(|entry| entry.deadline().is_some() == volatile);
            assert_eq!(table.memory(volatile), entries.map(Entry::memory).sum());
        }
    }
    for (key, (bytes, _)) in model {
        let value = table.take(table.find(table.hash(&key), &key).unwrap());
        assert!(matches!(value.payload, crate::value::Payload::Bytes(taken) if *taken == bytes));
    }
    assert_eq!(table.memory(false) + table.memory(true), 0);
}

#[test]
fn packed_values_grow_and_shrink_through_cells_pages_and_spills() {
    let (mut table, mut rng) = (Table::new(1), fastrand::Rng::with_seed(1));
    let mut model = vec![Vec::new(); 40];
    for step in 0..20_000 {
        let (key, rising) = ([rng.u8(..40)], step / 2500 % 2 == 0);
        let (hash, expected) = (table.hash(&key), &mut model[usize::from(key[0])]);
        let mut location = table.find(hash, &key).unwrap_or_else(|| {
            let deadline = rng.bool().then_some(9);
            table.insert(hash, &key, Value::packed::<List>(&[][..]), deadline)
        });
        assert!(table.entry(location).bytes().unwrap() == expected);
        let most = [20, 60, 400, 1500][usize::from(key[0] % 4)];
        let (gone, come) = match rising {
            true => (rng.usize(..most / 4), rng.usize(..most)),
            false => (rng.usize(..most), rng.usize(..most / 4)),
        };
        let start = rng.usize(..=expected.len().saturating_sub(gone));
        let (range, byte) = (start..expected.len().min(start + gone), rng.u8(..));
        table.resize_range(&mut location, range.clone(), come);
        table.bytes_mut(location, 0..usize::MAX).unwrap()[start..][..come].fill(byte);
        table.recount(location);
        expected.splice(range, vec![byte; come]);
        let memory = table.entry(location).memory();
        assert!(memory <= 150 + expected.len() * if expected.len() < 750 { 9 } else { 3 });
    }
    let counted: usize = table.entries().map(Entry::memory).sum();
    assert_eq!(table.memory(false) + table.memory(true), counted);
}

#[test]
fn a_removal_at_any_stage_of_prefetching_leaves_no_stale_hint() {
    for stages_left in 0..3 {
        let mut table = Table::new(1);
        let [_, last] = [&b"kept"[..], b"gone"]
            .map(|key| table.insert(table.hash(key), key, Value::string(b"v"), None));
        let keys = [&b"kept"[..], b"gone"];
        table.prefetch(&keys);
        (stages_left..2).for_each(|_| table.prefetch(&[]));
        table.remove(last);
        (0..stages_left).for_each(|_| table.prefetch(&[]));
        let found =
            keys.map(|key| (table.prefetched((table.hash(key), key), 0, |_| None)).is_some());
        assert_eq!(found, [true, false]);
    }
}

#[test]
fn hints_mislead_no_lookup_whatever_happens_between_their_stages() {
    let (mut table, mut rng) = (Table::new(1), fastrand::Rng::with_seed(1));
    let keys = Vec::from_iter((0..3000).map(|number| number.to_string().into_bytes()));
    for _ in 0..20 {
        let asked = Vec::from_iter((0..100).map(|_| &keys[rng.usize(..keys.len())][..]));
        for group in [&asked[..], &[], &[]] {
            table.prefetch(group);
            let kept = *rng.choice(&[0, 3, 100, 255]).unwrap();
            for key in &keys {
                let (hash, value) = (table.hash(key), &[0; 90][..rng.usize(..90)]);
                match (table.find(hash, key), rng.u8(..) < kept) {
                    (None, true) => _ = table.insert(hash, key, Value::string(value), None),
                    (Some(location), false) => _ = table.remove(location),
                    _ => {}
                }
            }
        }
        for (hash, key) in Vec::from_iter(asked.iter().map(|key| (table.hash(key), *key))) {
            let hinted = table.prefetched((hash, key), 0, |_| None);
            let found = table.find(hash, key).map(|location| location.handle);
            assert!(hinted.is_none_or(|location| Some(location.handle) == found));
        }
    }
}
