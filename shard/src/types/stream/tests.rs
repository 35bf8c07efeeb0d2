//! The stream against naive models.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

fn limits(entries: usize, bytes: usize) -> BlockLimits {
    BlockLimits::from(&Settings {
        stream_node_max_entries: entries,
        stream_node_max_bytes: bytes,
        ..Settings::default()
    })
}

fn push(stream: &mut Stream, id: Id, fields: &[(Vec<u8>, Vec<u8>)], limits: BlockLimits) {
    let pairs = fields.iter().map(|(name, value)| (&name[..], &value[..]));
    stream.log.push(id, pairs, limits);
}

/// A stream with the ids from 1-0 to `len`-0, all with these fields.
fn filled(len: u64, fields: &[(&str, &str)], limits: BlockLimits) -> Stream {
    let fields: Fields = (fields
        .iter()
        .map(|&(name, value)| (name.into(), value.into())))
    .collect();
    let mut stream = Stream::new(&Settings::default());
    (1..=len).for_each(|ms| push(&mut stream, Id::new(ms, 0), &fields, limits));
    stream
}

fn groups_memory(stream: &Stream) -> usize {
    stream.users.as_ref().unwrap().groups_memory
}

fn decoded(entry: StreamEntry) -> (Id, Fields) {
    let bytes = |text| match text {
        Text::Bytes(bytes) => bytes.to_vec(),
        Text::Number(number) => number.to_string().into(),
    };
    let fields: Fields = (entry
        .fields()
        .map(|[name, value]| (bytes(name), bytes(value))))
    .collect();
    assert_eq!(fields.len(), entry.field_count());
    (entry.id, fields)
}

fn random_fields(rng: &mut Rng) -> Fields {
    let text = |rng: &mut Rng| match rng.u8(..6) {
        0 => (rng.i64(..) >> rng.u8(..64)).to_string().into(),
        1 => i64::MAX.to_string().into(),
        2 => b"007".into(),
        _ => vec![rng.u8(..); rng.usize(..70)],
    };
    let name = |rng: &mut Rng, index| {
        if rng.u8(..8) == 0 {
            text(rng)
        } else {
            vec![index]
        }
    };
    let count = if rng.bool() { 2 } else { rng.u8(1..4) };
    (0..count)
        .map(|index| (name(rng, index), text(rng)))
        .collect()
}

fn exact(threshold: Threshold) -> Trim {
    Trim {
        threshold,
        is_approximate: false,
        limit: usize::MAX,
    }
}

#[test]
fn the_log_matches_a_sorted_map() {
    for (seed, limits) in [limits(1, 0), limits(5, 0), limits(0, 400), limits(0, 0)]
        .into_iter()
        .enumerate()
    {
        let mut rng = Rng::with_seed(seed as u64);
        let (mut stream, mut model) = (filled(0, &[], limits), BTreeMap::<Id, Fields>::new());
        for _ in 0..2000 {
            let last = stream.log.last_id();
            let recent =
                |rng: &mut Rng| Id::new(last.ms.saturating_sub(rng.u64(..40)), rng.u64(..2));
            let id = recent(&mut rng);
            match rng.u8(..40) {
                0 => {
                    let max = rng.usize(..40);
                    let extra = model.len().saturating_sub(max);
                    assert_eq!(
                        stream
                            .trim(exact(Threshold::MaxLen(max)), References::Keep)
                            .map_or(0, |trimmed| trimmed.count),
                        extra
                    );
                    model = model.into_iter().skip(extra).collect();
                }
                1 => {
                    stream.trim(exact(Threshold::MinId(id)), References::Respect);
                    model.retain(|kept, _| *kept >= id);
                }
                2 => {
                    let top = model.keys().next_back().copied();
                    stream.set_counters(top.unwrap_or_default(), model.len() as u64, Id::ZERO);
                }
                3..20 => {
                    let is_deleted =
                        stream.delete(id, References::Keep, &mut Acknowledged::default())
                            == Deletion::Deleted;
                    assert_eq!(is_deleted, model.remove(&id).is_some());
                }
                _ => {
                    let seq = if rng.u8(..9) == 0 { u64::MAX } else { 0 };
                    let id = last
                        .next()
                        .unwrap()
                        .max(Id::new(last.ms + rng.u64(..2), seq));
                    let fields = model.entry(id).or_insert(random_fields(&mut rng));
                    push(&mut stream, id, fields, limits);
                }
            }
            let (log, ids) = (stream.log(), recent(&mut rng)..=recent(&mut rng));
            let mut wanted: Vec<_> = model
                .clone()
                .into_iter()
                .filter(|(id, _)| ids.contains(id))
                .collect();
            assert_eq!(
                log.range(ids.clone()).map(decoded).collect::<Vec<_>>(),
                wanted
            );
            wanted.reverse();
            assert_eq!(
                log.reverse_range(ids).map(decoded).collect::<Vec<_>>(),
                wanted
            );
            assert_eq!(
                log.get(id).map(|entry| decoded(entry).1).as_ref(),
                model.get(&id)
            );
            assert_eq!(log.len(), model.len());
            assert_eq!(
                log.first_id(),
                model.keys().next().copied().unwrap_or_default()
            );
            assert_eq!(
                log.last().map(|entry| entry.id),
                model.keys().next_back().copied()
            );
            let memory = log.memory();
            stream.log.recount();
            assert_eq!(stream.log.memory(), memory);
        }
    }
}

/// The lengths are those of Redis 8.8's first node with the same settings and entries.
#[test]
fn blocks_end_where_redis_nodes_do() {
    for (entries, bytes, value, len) in [
        (100, 4096, 1, 100),
        (100, 4096, 100, 36),
        (0, 4096, 1, 351),
        (100, 100, 10, 4),
    ] {
        let value = "x".repeat(value);
        let blocks = |len| {
            filled(len, &[("a", &value)], limits(entries, bytes))
                .log
                .block_count()
        };
        assert_eq!(
            (blocks(len), blocks(len + 1)),
            (1, 2),
            "{entries} {bytes} {len}"
        );
    }
}

#[test]
fn a_two_field_entry_is_small_and_trimming_frees_it() {
    let fields = [("sensor", "probe-0042"), ("reading", "1019.25hPa")];
    let mut stream = filled(10_000, &fields, limits(100, 4096));
    assert!(
        (250_000..280_000).contains(&stream.memory()),
        "{}",
        stream.memory()
    );
    stream.trim(exact(Threshold::MaxLen(1)), References::Keep);
    assert!(stream.memory() < 100, "{}", stream.memory());
}

#[test]
fn deleting_most_entries_frees_their_room_and_any_block_can_go() {
    let value = "x".repeat(100);
    let mut stream = filled(10_000, &[("f", &value)], limits(100, 4096));
    let full = stream.memory();
    let mut ids: Vec<_> = (1..=10_000).map(|ms| Id::new(ms, 0)).collect();
    Rng::with_seed(1).shuffle(&mut ids);
    for left in [5000, 1000, 30, 0] {
        (ids.drain(left..)).for_each(|id| assert!(stream.log.remove(id)));
        let mut kept = ids.clone();
        kept.sort();
        assert!(stream.log.range(Id::ALL).map(|entry| entry.id).eq(kept));
        assert_eq!(stream.log.node_count(), stream.log.nodes().count());
        let (memory, share) = (stream.memory(), full * left / 10_000);
        assert!(memory <= share * 13 / 10 + 8192, "{left}: {memory}");
    }
}

#[test]
fn pending_entries_match_a_list_in_delivery_order() {
    let (mut rng, mut pending) = (Rng::with_seed(1), Pending::default());
    let mut model: Vec<(Id, Delivery)> = Vec::new();
    for step in 0..3000 {
        let (id, name) = (Id::new(rng.u64(..40), 0), [rng.u8(..3)]);
        let consumer =
            (pending.find_consumer(&name)).unwrap_or_else(|| pending.add_consumer(&name, 0));
        let before = model.len();
        if rng.u8(..50) == 0 {
            model.retain(|(_, delivery)| delivery.owner != Some(consumer));
            assert_eq!(pending.remove_consumer(&name), Some(before - model.len()));
            continue;
        }
        model.retain(|(other, _)| *other != id);
        if rng.u8(..3) == 0 {
            assert_eq!(pending.remove(id), model.len() < before);
        } else {
            let owner = Some(consumer).filter(|_| rng.u8(..5) > 0);
            let (time, count) = (owner.map_or(0, |_| rng.i64(0..4)), step);
            model.push((id, Delivery { owner, time, count }));
            pending.set(id, Delivery { owner, time, count });
        }
        model.sort_by_key(|(_, delivery)| (delivery.owner.is_some(), delivery.time));
        // The index by age is first built from entries that are already there.
        assert!(step < 500 || pending.by_age().eq(model.iter().copied()));
        let by_id: BTreeMap<_, _> = model.iter().copied().collect();
        assert!(pending.range(Id::ALL).eq(by_id.clone()));
        let of = |owner| {
            by_id
                .clone()
                .into_iter()
                .filter(move |(_, delivery)| delivery.owner == owner)
        };
        assert!(
            pending
                .owned_range(pending.consumer(consumer), Id::ALL)
                .eq(of(Some(consumer)))
        );
        assert_eq!(pending.released_count(), of(None).count());
    }
    model
        .iter()
        .for_each(|(id, _)| assert!(pending.remove(*id)));
    (0..3).for_each(|name| _ = pending.remove_consumer(&[name]));
    assert_eq!(pending.memory(), 0);
}

#[test]
fn a_group_gives_back_the_memory_that_it_took() {
    let mut stream = filled(500, &[("a", "b")], limits(100, 0));
    let mut group = stream.add_group(b"g").unwrap();
    let (claimant, _) = group.visit(b"c", 0);
    assert_eq!(group.read_new(Some(claimant), usize::MAX, |_| {}), 500);
    drop(group);
    let full = groups_memory(&stream);
    assert!(full > 500 * 64);
    stream.trim(exact(Threshold::MaxLen(100)), References::Delete);
    assert!(groups_memory(&stream) < full / 4);
    assert!(stream.remove_group(b"g"));
    assert_eq!(groups_memory(&stream), 0);
}

#[test]
fn a_claim_steps_over_a_deleted_entry_once_and_finds_its_id_if_it_returns() {
    let mut stream = filled(500, &[("a", "b")], limits(100, 0));
    let mut group = stream.add_group(b"g").unwrap();
    let (claimant, _) = group.visit(b"c", 0);
    group.read_new(Some(claimant), usize::MAX, |_| {});
    drop(group);
    let claim = |stream: &mut Stream| {
        let mut group = stream.group_mut(b"g").unwrap();
        let claimed = group.read_idle(claimant, 0, 10, |_, _| {});
        let mut pending = group.pending().clone();
        (claimed, pending.by_age().count(), pending.len())
    };
    stream.trim(exact(Threshold::MaxLen(2)), References::Keep);
    assert_eq!(claim(&mut stream), (2, 2, 500));

    stream.trim(exact(Threshold::MaxLen(0)), References::Keep);
    stream.set_counters(Id::ZERO, 0, Id::ZERO);
    let fields = [(b"a".to_vec(), b"b".to_vec())];
    push(&mut stream, Id::new(7, 0), &fields, limits(100, 0));
    assert_eq!(claim(&mut stream), (1, 1, 500));
    assert!(stream.remove_group(b"g"));
    assert_eq!(groups_memory(&stream), 0);
}

#[test]
fn the_alarm_is_for_the_first_entry_that_can_be_claimed() {
    let mut stream = filled(3, &[("a", "b")], limits(100, 0));
    stream.add_group(b"g").unwrap().wake_when_idle(500, 0);
    assert_eq!(stream.next_deadline(), None);
    for now in [100, 200] {
        let mut group = stream.group_mut(b"g").unwrap();
        let (claimant, _) = group.visit(b"c", now);
        group.read_new(Some(claimant), 1, |_| {});
    }
    assert_eq!(stream.next_deadline(), Some(600));
    stream.delete(
        Id::new(1, 0),
        References::Keep,
        &mut Acknowledged::default(),
    );
    stream.expire_parts(601, 1);
    assert_eq!(stream.next_deadline(), None);
    stream.group_mut(b"g").unwrap().wake_when_idle(500, 601);
    assert_eq!(stream.next_deadline(), Some(700));
}

#[test]
fn producers_remember_their_latest_messages_for_the_window() {
    let (mut rng, mut stream) = (Rng::with_seed(2), filled(0, &[], limits(1, 0)));
    stream.set_window(Window {
        seconds: 5,
        size: 3,
    });
    let mut model: [Vec<(u8, Id)>; 4] = Default::default();
    for now in (0..3000).map(|step| step * 1000 / 4) {
        stream.expire_parts(now, usize::MAX);
        for messages in &mut model {
            messages.retain(|(_, id)| (id.ms + 5000).next_multiple_of(1000) >= now as u64);
        }
        let (producer, message) = (rng.u8(..4).min(rng.u8(..4)), rng.u8(..5));
        let messages = &mut model[usize::from(producer)];
        let known = messages
            .iter()
            .find(|(name, _)| *name == message)
            .map(|(_, id)| *id);
        assert_eq!(stream.recall(&[producer], &[message]), known);
        if known.is_none() {
            stream.remember(&[producer], &[message], Id::new(now as u64, 0), now);
            messages.push((message, Id::new(now as u64, 0)));
            messages.drain(..messages.len().saturating_sub(3));
        }
        let producers = stream.producers().unwrap();
        assert_eq!(producers.tracked(), model.iter().map(Vec::len).sum());
        assert_eq!(
            producers.len(),
            model.iter().filter(|messages| !messages.is_empty()).count()
        );
    }
    stream.expire_parts(Millis::MAX, usize::MAX);
    assert_eq!(stream.next_deadline(), None);
    assert_eq!(
        stream.memory(),
        Users::default().memory() + Producers::default().memory()
    );
}

/// The expectations are from Redis 8.8's DUMP payloads.
#[test]
fn a_message_has_the_name_that_redis_gives_it() {
    let name = |pairs: &[(&str, &str)]| {
        let pairs = pairs
            .iter()
            .map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        u128::from_be_bytes(content_name(pairs))
    };
    assert_eq!(name(&[("f", "v")]), 0x6e95729ee727f0814aedffba55730079);
    assert_eq!(name(&[("a", "b"); 2]), 0x242e89abe84b3bb5c44ecc0d6bacf753);
    let pairs = [("temperature", "21.5"), ("sensor", "kitchen-01")];
    assert_eq!(name(&pairs), 0x785dfc6f7424a0f4b1599df054a9550a);
}
