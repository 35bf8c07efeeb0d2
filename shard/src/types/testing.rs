//! A keyspace for the tests of the data structures, whose packed forms live in its cells.

use crate::{Context, Db, Settings, Shard};

pub(super) fn with_db(settings: Settings, test: impl FnOnce(&mut Db)) {
    let (mut shards, mut context) = ([Shard::new(0, 1, settings, 1)], Context::default());
    test(&mut Db::new(&mut shards, &mut context));
}
