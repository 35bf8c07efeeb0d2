//! The thread for small jobs on files, such as ACL SAVE and CONFIG REWRITE, so that no shard waits
//! for the disk.

use crossbeam_channel::{Receiver, Sender};

type FileJob = Box<dyn FnOnce() + Send>;

/// Each job has a connection that waits for it, which bounds the queue.
pub(crate) struct FileJobs(Sender<FileJob>, Receiver<FileJob>);

impl FileJobs {
    pub(crate) fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self(sender, receiver)
    }

    pub(crate) fn add(&self, job: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(job)).expect("the receiver is alive");
    }

    /// The thread's work. It never returns.
    pub(crate) fn run(&self) {
        self.1.iter().for_each(|job| job());
    }
}
