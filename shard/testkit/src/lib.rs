//! What the tests of the shard and of the server share: random commands, shards to run them on, and
//! damaged input.

pub mod damage;
pub mod grammar;
pub mod node;
