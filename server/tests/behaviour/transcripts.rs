use crate::support::server::Program;
use crate::support::transcript::{Transcript, check_all};

#[test]
fn one_shard() {
    check_all(&Transcript::selected(), Program::Tessera { shards: 1 });
}

#[test]
fn four_shards() {
    check_all(&Transcript::selected(), Program::Tessera { shards: 4 });
}
