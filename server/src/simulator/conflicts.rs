//! Commands that overtake a rendezvous, in pipelines that are dense with cross-shard commands.

use super::machine::Machine;
use super::rounds;
use super::talk::{announcing, output, run};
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
        let [one, several] = [1, [2, 5, 16][seed as usize % 3]].map(|shards| {
            let machine = Machine::new(announcing(), shards, seed);
            let (listener, client) = (machine.connect(), machine.connect());
            run(&machine, listener, "PSUBSCRIBE __keyspace*");
            let rng = &mut fastrand::Rng::with_seed(seed);
            Vec::from_iter((0..60).map(|_| {
                let pipeline = Vec::from_iter((0..rng.usize(2..24)).map(|_| command(rng)));
                let pipeline = pipeline.join("; ");
                let replies = run(&machine, client, &pipeline);
                (pipeline, replies, output(&machine, listener))
            }))
        });
        for (expected, actual) in one.iter().zip(&several) {
            assert_eq!(actual, expected, "seed {seed}");
        }
    }
    assert!(OVERTAKERS.get() > 300, "{}", OVERTAKERS.get());
}
