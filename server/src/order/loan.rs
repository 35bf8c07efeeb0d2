//! Gives any thread a place in the order: to hold every shard there, or to act when the journal
//! gets there.

use crossbeam_channel::Receiver;
use tessera_shard::{Context, Db, Expiring};

use super::Order;
use super::executor::pass_on;
use super::journal::Note;
use super::mailbox::{Job, ShardMessage};
use super::sequencer::{JournalMode, Mark};
use crate::host::process::clock_millis;

/// A note, and the way to what it returns.
pub(crate) fn answered<T: Send + 'static>(
    note: impl FnOnce() -> T + Send + 'static,
) -> (Option<Note>, Receiver<T>) {
    let (sender, answer) = crossbeam_channel::bounded(1);
    let note = move || _ = sender.send(note());
    (Some(Box::new(note)), answer)
}

impl Order {
    /// Every command that needs a shard waits until `action` returns. Nothing that it does is
    /// journaled.
    pub(crate) fn with_all_shards<T>(&self, action: impl FnOnce(&mut Db) -> T) -> T {
        self.borrow_shards(None, action)
    }

    /// The same, with what `note` returns when the journal reaches that place.
    pub(crate) fn with_all_shards_noted<N: Send + 'static, T>(
        &self,
        note: impl FnOnce() -> N + Send + 'static,
        action: impl FnOnce(&mut Db, N) -> T,
    ) -> T {
        let (note, answer) = answered(note);
        self.borrow_shards(note, |db| {
            action(db, answer.recv().expect("every note runs"))
        })
    }

    fn borrow_shards<T>(&self, note: Option<Note>, action: impl FnOnce(&mut Db) -> T) -> T {
        // A load replaces the libraries along with the keys.
        let _announcement = self.sequencer.announce_libraries(self);
        let _warnings = self.partners.warn();
        let (lender, lent) = crossbeam_channel::unbounded();
        let ticket = self.sequencer.mark(
            self,
            Mark {
                has_pushes: true,
                job: Some(&|| Job::Lend(lender.clone())),
                note,
                ..Mark::default()
            },
        );
        let mut shards: Vec<_> = lent.iter().take(self.shards()).collect();
        shards.sort_unstable_by_key(|shard| shard.number());
        let mut context = Context::default();
        // No replica would learn of a deletion.
        (context.now, context.expiring) = (clock_millis(), Expiring::Hide);
        let mut db = Db::new(&mut shards, &mut context);
        let outcome = action(&mut db);
        db.serve_waiters();
        pass_on(self, &mut context);
        // The caller may go on to close the connections whose waits it has ended.
        self.wake_waiters(&mut context.pushes);
        if let Some(ticket) = ticket {
            self.notifier
                .submit_pushes(ticket, &mut context.pushes, self);
        }
        self.budget.update_all(&shards);
        for (shard, mailbox) in shards.into_iter().zip(self.mailboxes) {
            mailbox.note_changes(&shard);
            mailbox.assign(ShardMessage::Return(shard));
            mailbox.wake();
        }
        outcome
    }

    /// Cuts the journal here for the append-only file, and turns that reader on or off.
    pub(crate) fn cut_journal(&self, is_on: bool) {
        let cut = Some(is_on);
        (self.sequencer).mark(
            self,
            Mark {
                cut,
                ..Mark::default()
            },
        );
    }

    /// Runs `note` when the journal has the effects of all that is published now, and of nothing
    /// later. It runs under the journal's lock, on any thread, so it must not wait or make a mark.
    pub(crate) fn note<T: Send + 'static>(
        &self,
        note: impl FnOnce() -> T + Send + 'static,
    ) -> Receiver<T> {
        let (note, answer) = answered(note);
        (self.sequencer).mark(
            self,
            Mark {
                note,
                ..Mark::default()
            },
        );
        answer
    }

    /// Changes the journal's mode for later batches, with a note in the same place.
    pub(crate) fn shift(
        &self,
        change: impl Fn(&mut JournalMode),
        note: impl FnOnce() + Send + 'static,
    ) {
        let mark = Mark {
            change: Some(&change),
            note: Some(Box::new(note)),
            ..Mark::default()
        };
        self.sequencer.mark(self, mark);
    }
}
