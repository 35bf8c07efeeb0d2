//! Indexes that are large enough for a backfill of many steps, and for a walk of their graph.

use std::collections::BTreeMap;

use fastrand::Rng;
use tessera_protocol::Frame;
use tessera_shard::{Expiring, Settings};
use tessera_testkit::node::{Node, texts, words};

use crate::rounds::Inquiries;
use crate::{run, seeds};

const DOCUMENTS: usize = 3000;
const CREATE: &str = "FT.CREATE i SCHEMA n NUMERIC e VECTOR HNSW 10 TYPE FLOAT32 DIM 4 DISTANCE_METRIC L2 M 8 EF_CONSTRUCTION 40";

type Vector = [f32; 4];
/// Each with its number, which no other version of any document has.
type Documents = BTreeMap<Vec<u8>, (Vector, usize)>;

fn bytes(vector: Vector) -> Vec<u8> {
    vector.map(f32::to_le_bytes).concat()
}

fn write(node: &mut Node, documents: &mut Documents, (key, number): (usize, usize), rng: &mut Rng) {
    let mut request = words(&format!("HSET {key} n {number} e"));
    let old = documents.remove(&request[1]);
    if old.is_some() && rng.u8(..5) == 0 {
        return run(node, &words(&format!("DEL {key}")));
    }
    let vector = old
        .filter(|_| rng.bool())
        .map_or([(); 4].map(|()| rng.f32()), |it| it.0);
    request.push(bytes(vector));
    run(node, &request);
    documents.insert(request.swap_remove(1), (vector, number));
}

#[test]
fn the_nearest_are_found_as_they_were_while_the_index_is_built_and_rewritten() {
    for seed in seeds(2) {
        let (rng, mut documents) = (&mut Rng::with_seed(seed), Documents::new());
        let node = &mut Node::new(
            [3, 8][seed as usize % 2],
            &Settings::default(),
            seed,
            Expiring::Delete,
        );
        (0..DOCUMENTS).for_each(|key| write(node, &mut documents, (key, key), rng));
        run(node, &words(CREATE));
        let (mut inquiries, mut hits, mut asked) = (Inquiries::new(), 0, 0);
        for step in DOCUMENTS.. {
            if step % 50 == 0 && asked < 100 {
                // With a filter that keeps all, most, or a hundredth.
                let least = rng.choice([0, 1000, step - step / 100]).unwrap();
                let centre = [(); 4].map(|()| rng.f32());
                let distance =
                    |it: Vector| (0..4).map(|at| (it[at] - centre[at]).powi(2)).sum::<f32>();
                let mut all = Vec::from_iter(
                    documents
                        .clone()
                        .into_iter()
                        .filter(|(_, it)| it.1 >= least),
                );
                all.sort_by(|(_, one), (_, other)| distance(one.0).total_cmp(&distance(other.0)));
                let mut request = words("FT.SEARCH i ? RETURN 1 n DIALECT 2 PARAMS 2 q");
                let filter = if least == 0 {
                    "*".into()
                } else {
                    format!("@n:[{least} inf]")
                };
                request[2] = format!("{filter}=>[KNN 10 @e $q EF_RUNTIME 20]").into();
                request.push(bytes(centre));
                inquiries.ask(node, &request, all);
                asked += 1;
            }
            write(node, &mut documents, (rng.usize(..DOCUMENTS), step), rng);
            for (all, reply) in inquiries.step(node, rng) {
                let Frame::Array(items) = reply else {
                    panic!("{reply:?}");
                };
                assert_eq!(
                    items[0],
                    Frame::Integer(all.len().min(10) as i64),
                    "seed {seed}"
                );
                for row in items[1..].chunks(2) {
                    let number = String::from_utf8(texts(row[1].clone()).remove(1)).unwrap();
                    let rank = all.iter().position(|(key, it)| {
                        row[0] == Frame::Bulk(key.clone()) && it.1.to_string() == number
                    });
                    hits += usize::from(rank.expect("it is a version of that time") < 10);
                }
                hits += 10 - all.len().min(10);
            }
            if asked == 100 && inquiries.are_all_answered() {
                break;
            }
        }
        assert!(hits >= 970, "seed {seed}: {hits}");
    }
}
