use fastrand::Rng;

use super::*;
use crate::Settings;
use crate::types::testing::with_db;

/// The entries in order.
#[derive(Default)]
struct Model(Vec<(f64, Vec<u8>)>);

impl Model {
    fn entries(&self) -> impl DoubleEndedIterator<Item = Scored<'_>> + ExactSizeIterator {
        (self.0.iter()).map(|(score, member)| Scored::new(member, *score))
    }

    fn rank(&self, member: &[u8], score: f64) -> Result<usize, usize> {
        let wanted = Scored::new(member, score);
        (self.0).binary_search_by(|(score, member)| Scored::new(member, *score).order(&wanted))
    }
}

/// Distinct for each number, and of every kind of record if `long`.
fn member(number: usize, long: bool) -> Vec<u8> {
    let width = match number % 50 {
        _ if number == 0 => return Vec::new(),
        7 if long => [1010, 4082][number / 50 % 2] + number % 13,
        8 if long => 240 + number % 40,
        _ => number % 18,
    };
    format!("{number:width$}").into_bytes()
}

fn check_reads(set: Stored<SortedSet>, model: &Model, score: f64, rng: &mut Rng) {
    let len = model.0.len();
    assert_eq!(set.len(), len);
    assert!(set.entries().eq(model.entries().map(ScoredText::from)));
    let ranks = Direction::Up.limit(0..len, rng.usize(..=len), rng.usize(..100));
    let expected = || model.entries().skip(ranks.start).take(ranks.len());
    assert!(
        set.range(ranks.clone(), Direction::Up)
            .eq(expected().map(ScoredText::from))
    );
    assert!(
        set.range(ranks.clone(), Direction::Down)
            .eq(expected().rev().map(ScoredText::from))
    );
    for (rank, entry) in ranks.clone().zip(expected()) {
        assert_eq!(set.rank(entry.member), Some((rank, entry.score)));
    }
    let ties = set.ranks_between(Cut::BeforeScore(score), Cut::AfterScore(score));
    assert_eq!(ties.start, model.0.partition_point(|entry| entry.0 < score));
    assert_eq!(ties.end, model.0.partition_point(|entry| entry.0 <= score));
    if ties.len() == len
        && let Some(Scored { member, .. }) = expected().next()
    {
        let named = set.ranks_between(Cut::BeforeMember(member), Cut::AfterMember(member));
        assert_eq!(named, ranks.start..ranks.start + 1);
    }
    match set {
        Stored::Object(SortedSet::Medium(set)) => set.0.check(),
        Stored::Object(SortedSet::Large(set)) => set.check(),
        Stored::Packed(bytes) => assert_eq!(bytes.is_empty(), len == 0),
    }
}

/// Grows a set towards `members` members and shrinks it again.
fn check_against_a_model(members: usize, long: bool, score: impl Fn(&mut Rng, usize) -> f64) {
    with_db(Settings::default(), |db| {
        let (mut rng, mut model) = (Rng::with_seed(members as u64), Model::default());
        let mut set = db.write_or_create::<SortedSet>(b"key").unwrap();
        for step in 0..members * 4 + 1000 {
            let (member, score) = (member(rng.usize(..members), long), score(&mut rng, step));
            let old = set.get().score(&member);
            if let Some(old) = old {
                model.0.remove(model.rank(&member, old).unwrap());
            }
            if rng.u8(..10) < if step < members * 2 + 500 { 9 } else { 2 } {
                set.update(&member, |seen| (seen == old).then_some(score));
                (model.0).insert(model.rank(&member, score).unwrap_err(), (score, member));
            } else {
                assert_eq!(set.remove(&member), old.is_some());
            }
            if step % (members / 10) == 0 {
                let len = model.0.len();
                let most = if step > members * 4 { len } else { len / 20 };
                let ranks = Direction::Up.limit(0..len, rng.usize(..=len / 3), rng.usize(..=most));
                set.remove_ranks(ranks.clone());
                model.0.drain(ranks);
                check_reads(set.get(), &model, score, &mut rng);
            }
        }
        assert_eq!(set.get().is_listpack(), members <= 128 && !long);
        let is_large = matches!(set.get(), Stored::Object(SortedSet::Large(_)));
        assert_eq!(is_large, members > 512);
    });
}

#[test]
fn a_packed_set_agrees_with_a_model() {
    let scores = [f64::NEG_INFINITY, -1.5, 0.0, 0.1, 1.0, 2.0, 5e-324, 1e15];
    check_against_a_model(100, false, |rng, _| rng.choice(scores).unwrap());
    check_against_a_model(100, false, |_, _| 0.0);
}

#[test]
fn a_set_with_long_members_agrees_with_a_model() {
    check_against_a_model(120, true, |rng, _| rng.u8(..9).into());
}

#[test]
fn a_medium_set_agrees_with_a_model() {
    check_against_a_model(500, false, |rng, _| rng.u16(..200).into());
    check_against_a_model(500, true, |rng, _| rng.f64());
    check_against_a_model(300, false, |_, _| 1.0);
}

#[test]
fn a_set_that_outgrows_a_listpack_agrees_with_a_model_in_each_form() {
    let (mut rng, mut steps_in_form) = (Rng::with_seed(1), [0; 3]);
    for longest in [70, 300, 3000, 50_000].repeat(10) {
        with_db(Settings::default(), |db| {
            let (mut set, mut model) = (
                db.write_or_create::<SortedSet>(b"k").unwrap(),
                Model::default(),
            );
            let lasting = vec![b'z'; 65];
            set.update(&lasting, |_| Some(-0.0));
            model.0.push((-0.0, lasting.clone()));
            for _ in 0..60 {
                let member = vec![rng.u8(..4); [1, 5, longest][rng.usize(..3)]];
                let score = [0.0, 1.0, 0.1, -7.5][rng.usize(..4)];
                model.0.retain(|(_, other)| *other != member);
                if rng.bool() {
                    set.update(&member, |_| Some(score));
                    (model.0).insert(model.rank(&member, score).unwrap_err(), (score, member));
                } else {
                    set.remove(&member);
                }
                check_reads(set.get(), &model, score, &mut rng);
                assert!(
                    !set.get().is_listpack()
                        && set.get().score(&lasting).unwrap().is_sign_negative()
                );
                steps_in_form[match set.get() {
                    Stored::Packed(_) => 0,
                    Stored::Object(SortedSet::Medium(_)) => 1,
                    Stored::Object(SortedSet::Large(_)) => 2,
                }] += 1;
            }
            set.remove_ranks(0..model.0.len());
            check_reads(set.get(), &Model::default(), 0.0, &mut rng);
        });
    }
    assert!(!steps_in_form.contains(&0));
}

#[test]
fn a_large_set_agrees_with_a_model() {
    check_against_a_model(4000, false, |rng, _| rng.u16(..2000).into());
}

#[test]
fn a_set_with_one_score_agrees_with_a_model() {
    check_against_a_model(3000, true, |_, _| 1.0);
}

#[test]
fn a_set_with_rising_or_falling_scores_agrees_with_a_model() {
    check_against_a_model(2500, false, |_, step| step as f64);
    check_against_a_model(2500, false, |_, step| -1.0 - step as f64);
}

#[test]
fn a_leaderboard_is_compact_and_returns_its_memory() {
    // Large enough that the ends of its last pages count for little.
    const LEN: usize = 100_000;
    let names: Vec<String> = (0..LEN)
        .map(|number| format!("player:{number:09}"))
        .collect();
    let mut scores: Vec<f64> = (0..LEN).map(|score| score as f64).collect();
    for shuffled in [false, true] {
        if shuffled {
            Rng::with_seed(1).shuffle(&mut scores);
        }
        let entries = names.iter().zip(&scores);
        let mut set = Large::new(
            entries.map(|(name, score)| Scored::new(name.as_bytes(), *score)),
            1,
        );
        assert!(set.memory() < LEN * 54, "{}", set.memory() / LEN);
        set.remove_ranks(0..LEN - 10);
        set.check();
        assert!(set.memory() < 8000, "{}", set.memory());
    }
}
