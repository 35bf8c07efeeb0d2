//! Commands that overtake a rendezvous, in pipelines that are dense with cross-shard commands.

use super::rounds;
use super::talk::check_against_one_shard;
use super::trace::OVERTAKERS;

/// Some of the keys share a slot.
fn command(rng: &mut fastrand::Rng) -> String {
    let [a, b] = [(); 2].map(|()| format!("{{{}}}{}", rng.u8(..24), rng.u8(..2)));
    match rng.u8(..12) {
        0 => format!("RPOPLPUSH {a} {b}"),
        1 => format!("COPY {a} {b} REPLACE"),
        2 => format!("RENAME {a} {b}"),
        3 => format!("DEL {a} {b}"),
        4 => format!("EXISTS {a} {b}"),
        5 => format!("MULTI; RPUSH {a} m; LPOP {b}; EXEC"),
        6 => format!("MGET {a} {b}"),
        7 | 8 => format!("LRANGE {a} 0 -1"),
        _ => format!("RPUSH {a} {}", rng.u16(..)),
    }
}

#[test]
fn replies_and_events_are_those_of_one_shard() {
    for seed in rounds(3) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let pipeline = |_| Vec::from_iter((0..rng.usize(2..24)).map(|_| command(rng))).join("; ");
        check_against_one_shard(seed, &Vec::from_iter((0..60).map(pipeline)));
    }
    assert!(OVERTAKERS.get() > 300, "{}", OVERTAKERS.get());
}
