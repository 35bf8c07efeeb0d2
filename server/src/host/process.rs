//! What the server asks of the operating system, apart from sockets.

use std::io;
use std::time::SystemTime;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, SysconfVar, sysconf};
use tessera_shard::{MAX_SHARDS, Millis};

/// Descriptors for the listeners, the log and the like, and for each core's rings and wakers.
const RESERVED_FILES: usize = 32;
const FILES_PER_SHARD: usize = 8;

/// Microseconds since the Unix epoch.
#[inline]
pub(crate) fn clock_micros() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_micros() as i64)
}

pub(crate) fn clock_millis() -> Millis {
    clock_micros() / 1000
}

/// Starts a thread that nobody joins. It may use all the CPUs of the main thread, which is never
/// pinned, even if a pinned shard starts it.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = std::thread::Builder::new().name(name.into());
    let run = move || {
        // If this fails, the thread is only slower.
        _ = sched_getaffinity(Pid::this())
            .and_then(|cpus| sched_setaffinity(Pid::from_raw(0), &cpus));
        work();
    };
    builder.spawn(run).map(drop)
}

/// Keeps the calling thread on one CPU.
pub(crate) fn pin_thread(cpu: usize) -> io::Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu)?;
    Ok(sched_setaffinity(Pid::from_raw(0), &cpus)?)
}

/// Fills `digits` with hexadecimal digits that cannot be guessed.
pub(crate) fn fill_with_random_hex(digits: &mut [u8]) -> Result<(), getrandom::Error> {
    getrandom::fill(digits)?;
    for digit in digits {
        *digit = b"0123456789abcdef"[usize::from(*digit % 16)];
    }
    Ok(())
}

/// The process's resident memory, in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Resident {
    pub(crate) total: usize,
    /// All but the pages of files, such as the program's.
    pub(crate) anonymous: usize,
}

impl Resident {
    pub(crate) fn read() -> Option<Self> {
        let page = sysconf(SysconfVar::PAGE_SIZE).ok()?? as usize;
        let counts = std::fs::read_to_string("/proc/self/statm").ok()?;
        let mut sizes = (counts.split(' ').skip(1)).map(|pages| pages.parse::<usize>().ok());
        let (total, of_files) = (sizes.next()?? * page, sizes.next()?? * page);
        let anonymous = total.saturating_sub(of_files);
        Some(Self { total, anonymous })
    }
}

pub(crate) fn eventfd() -> io::Result<EventFd> {
    Ok(EventFd::from_flags(
        EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
    )?)
}

pub(crate) fn signal(event: &EventFd) {
    event
        .write(1)
        .expect("an eventfd's count does not overflow");
}

/// Makes SIGTERM and SIGINT readable instead of fatal, for this thread and those that it starts.
pub(crate) fn catch_stop_signals() -> io::Result<SignalFd> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;
    Ok(SignalFd::new(&signals)?)
}

/// The settings that say where shards run.
pub(crate) struct Placement {
    /// Zero for one on each CPU.
    pub(crate) shards: usize,
    pub(crate) pins: bool,
    pub(crate) port: u16,
}

/// One entry for each shard: the CPU to pin it to, if each can have its own. Unless their number
/// is given, there are no more than `most`.
pub(crate) fn place_shards(wanted: Placement, most: usize) -> io::Result<Vec<Option<usize>>> {
    let affinity = sched_getaffinity(Pid::from_raw(0))?;
    let cpus: Vec<usize> = (0..CpuSet::count())
        .filter(|cpu| affinity.is_set(*cpu) == Ok(true))
        .collect();
    let usable = std::thread::available_parallelism()?.get();
    let shards = match wanted.shards {
        0 => usable.min(MAX_SHARDS).min(most),
        shards => shards,
    };
    // Under a cgroup quota the CPUs are shared with others, so none is a shard's own.
    let pins = wanted.pins && shards <= usable && usable == cpus.len();
    // Small servers on one machine should not all take the first CPUs.
    let first = usize::from(wanted.port) * shards;
    Ok((first..first + shards)
        .map(|at| pins.then(|| cpus[at % cpus.len()]))
        .collect())
}

/// Raises the limit on open files as far as allowed, and tells how many clients that leaves room for.
pub(crate) fn room_for_clients(shards: usize) -> io::Result<usize> {
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
    let needed = RESERVED_FILES + shards * FILES_PER_SHARD;
    match (limit as usize).saturating_sub(needed) {
        0 => Err(io::Error::other(format!(
            "the limit of {limit} open files leaves none for clients. \
             Raise it above {needed} (ulimit -n), or use fewer --shards."
        ))),
        room => Ok(room),
    }
}
