//! What the tests of the shard and of the server share: random commands, and shards to run them on.

pub mod grammar;
pub mod node;
