//! What the server asks of the machine: threads, CPUs, clocks, memory and files.

pub(crate) mod allocator;
pub(crate) mod cache;
pub(crate) mod cpus;
mod file_jobs;
pub(crate) mod files;
mod memory;
pub(crate) mod process;
mod reclaimer;
mod upcall;

pub(crate) use self::file_jobs::FileJobs;
pub(crate) use self::memory::HostMemory;
pub(crate) use self::reclaimer::Reclaimer;
pub(crate) use self::upcall::Upcall;
