//! Lets a thread that is no core hold every shard, at one place in the order.

use tessera_shard::{Context, Db};

use super::executor::pass_on;
use super::sequencer::Mark;
use super::station::{Job, Work};
use crate::process::clock_micros;
use crate::server::Server;

impl Server {
    /// Every command that needs a shard waits until `action` returns. Nothing that it does is
    /// journaled.
    pub(crate) fn with_all_shards<T>(&self, action: impl FnOnce(&mut Db) -> T) -> T {
        let (lender, lent) = crossbeam_channel::unbounded();
        self.sequencer.mark(
            self,
            Mark {
                job: Some(&|| Job::Lend(lender.clone())),
                cut: None,
            },
        );
        let mut shards: Vec<_> = lent.iter().take(self.shards()).collect();
        shards.sort_unstable_by_key(|shard| shard.number());
        let mut context = Context::default();
        context.now = clock_micros() / 1000;
        let mut db = Db::new(&mut shards, &mut context);
        let outcome = action(&mut db);
        db.serve_waiters();
        pass_on(self, &mut context, None);
        for (mut shard, station) in shards.into_iter().zip(&self.stations) {
            self.budget.update(&mut shard, Some(context.now));
            station.note_changes(&shard);
            station.assign(Work::Return(shard));
            station.wake();
        }
        outcome
    }

    /// Cuts the journal here, and turns it on or off.
    pub(crate) fn cut_journal(&self, is_on: bool) {
        self.sequencer.mark(
            self,
            Mark {
                job: None,
                cut: Some(is_on),
            },
        );
    }
}
