use fastrand::Rng;

use super::*;
use crate::Settings;
use crate::types::testing::with_db;

fn with_value(bytes: &[u8], test: impl FnOnce(&mut Write<Str>)) {
    with_db(Settings::default(), |db| {
        let mut value = db.write_or_create::<Str>(b"key").unwrap();
        value.set_bytes(bytes);
        test(&mut value);
    });
}

fn union_of(value: &Write<Str>) -> Result<Union, Invalid> {
    let mut union = Union::new();
    union.include(HyperLogLog::parse(value.bytes())?)?;
    Ok(union)
}

#[test]
fn both_encodings_hold_what_plain_registers_do() {
    let mut rng = Rng::with_seed(1);
    // A narrow range makes neighbouring runs, and a wide one outgrows the sparse encoding.
    for (range, highest, ends_dense) in [(300, 3, false), (REGISTERS, 32, true), (50, 51, true)] {
        with_value(EMPTY, |value| {
            let mut model = [0; REGISTERS];
            for step in 0..3000 {
                let (index, rank) = (REGISTERS - 1 - rng.usize(..range), rng.u8(1..=highest));
                assert_eq!(raise(value, index, rank), Ok(model[index] < rank));
                model[index] = model[index].max(rank);
                if step % 333 == 0 {
                    let union = union_of(value).unwrap();
                    assert_eq!(union.registers, model);
                    let count = HyperLogLog::parse(value.bytes()).unwrap().count();
                    assert_eq!(count, union.count());
                }
            }
            assert_eq!(value.bytes().len() == HEADER + dense::BYTES, ends_dense);
        });
    }
}

#[test]
fn the_standard_error_is_as_promised() {
    let mut rng = Rng::with_seed(2);
    let mut squares = Vec::new();
    for _ in 0..16 {
        let mut union = Union::new();
        for added in 1..=100_000 {
            let (index, rank) = offer(&rng.u64(..).to_le_bytes());
            union.registers[index] = union.registers[index].max(rank);
            if [1000, 10_000, 40_000, 100_000].contains(&added) {
                let error = union.count().unwrap() as f64 / f64::from(added) - 1.0;
                assert!(error.abs() < 3.0 * 0.0081, "{error} at {added}");
                squares.push(error * error);
            }
        }
    }
    let error = (squares.iter().sum::<f64>() / squares.len() as f64).sqrt();
    assert!(error < 0.0081, "{error}");
}

#[test]
fn runs_that_do_not_cover_the_registers_are_refused() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..500 {
        let mut bytes = EMPTY[..HEADER].to_vec();
        bytes.extend((0..rng.usize(..40)).map(|_| rng.u8(..)));
        with_value(&bytes, |value| {
            let _ = raise(value, rng.usize(..REGISTERS), rng.u8(1..40));
            assert_eq!(union_of(value).err(), Some(Invalid::Registers));
        });
    }
}

#[test]
fn a_last_code_that_is_cut_short_is_refused() {
    let bytes = &EMPTY[..EMPTY.len() - 1];
    with_value(bytes, |value| {
        assert_eq!(raise(value, 0, 1), Err(Invalid::Registers));
        assert_eq!(value.bytes(), bytes);
    });
}

#[test]
fn registers_beyond_any_count_are_refused() {
    for rank in [50, 51, 63] {
        let mut union = Union::new();
        union.registers.fill(rank);
        assert_eq!(union.count(), Err(Invalid::Registers));
    }
}
