//! A core's thread, which takes the core's turns: as a glommio executor's task on io_uring, or in a
//! plain loop on `mio` and where there are too many cores for that.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::EventFd;
use tessera_shard::Millis;

use super::balancer::{Balancer, Meter};
use super::driver::Driver;
use super::epoll::Epoll;
use super::ring::Ring;
use super::transport::{Line, Transport};
use crate::client::Client;
use crate::config::transport::IoDriver;
use crate::core::{Core, Patience};
use crate::diagnosis::Gauges;
use crate::host::allocator;
use crate::host::process::{self, eventfd};
use crate::order::Waker;

/// After this long without traffic a core parks in `poll`. Before Linux 6.15, a wait in its own ring
/// counts as iowait, and one in its executor's always does. Parking takes more system calls, so a busy
/// core avoids it.
const IDLE_AFTER: Millis = 100;
/// With more cores than this none has an executor, which takes a thread and three rings of its own.
const MAX_EXECUTORS: usize = 8;
/// How often a core trims its spare buffers. With fewer active turns than this since the last time,
/// it is quiet and keeps none.
const TRIM_PERIOD: u64 = 250;
const BUSY_TURNS: usize = 16;
/// Room for the deepest nesting that Lua allows. Pages that are never reached cost nothing.
const STACK_SIZE: usize = 32 << 20;

static DRIVER: OnceLock<IoDriver> = OnceLock::new();

/// A new connection.
pub(super) struct Accepted {
    pub(super) client: Arc<Client>,
    pub(super) line: Line,
}

/// The way into a core's thread: its waker, and the queue of its new connections.
pub(crate) struct Inlet {
    pub(super) waker: EventFd,
    /// What the core waits for while it parks.
    parking: OnceLock<EventFd>,
    may_be_parked: AtomicBool,
    pub(super) arrivals: (Sender<Accepted>, Receiver<Accepted>),
}

impl Inlet {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        let (waker, arrivals) = (eventfd()?, crossbeam_channel::unbounded());
        Ok(Arc::new(Self {
            waker,
            parking: OnceLock::new(),
            may_be_parked: AtomicBool::new(false),
            arrivals,
        }))
    }

    fn wake(&self) {
        process::signal(&self.waker);
        // The ring would pass that on, but the kernel delays one eventfd's signal to another by 10 ms
        // or more.
        if self.may_be_parked.load(SeqCst) {
            self.parking
                .get()
                .inspect(|parking| process::signal(parking));
        }
    }

    pub(crate) fn waker(self: &Arc<Self>) -> Waker {
        let inlet = self.clone();
        Box::new(move || inlet.wake())
    }

    pub(super) fn let_in(&self, arrival: Accepted) {
        self.arrivals
            .0
            .send(arrival)
            .expect("the receiver is alive");
        self.wake();
    }
}

/// The name that `io-driver` has for the driver that the cores run on.
pub(crate) fn driver_in_use() -> &'static str {
    match DRIVER.get() {
        Some(IoDriver::Mio) => "mio",
        _ => "io_uring",
    }
}

/// Starts each core's thread, on its CPU if it has one, and waits until they are ready.
pub(crate) fn spawn_cores(
    balancer: &'static Balancer,
    inlets: &[Arc<Inlet>],
    cpus: &[Option<usize>],
) -> io::Result<()> {
    let wanted = balancer.cores.config.get().transport.io_driver;
    let spawn_on = |driver| spawn_all(balancer, inlets, cpus, driver);
    if wanted != IoDriver::Mio {
        let Err(error) = spawn_on(IoDriver::IoUring) else {
            return Ok(());
        };
        let advice = advice(&error);
        if wanted == IoDriver::IoUring {
            return Err(io::Error::other(format!(
                "cannot set up io_uring: {error}. {advice}."
            )));
        }
        tracing::warn!("Using the mio driver, since io_uring cannot be set up: {error}. {advice}.");
    }
    spawn_on(IoDriver::Mio)
        .map_err(|error| io::Error::other(format!("cannot start the shards: {error}")))
}

fn advice(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            "For io_uring, set the sysctl kernel.io_uring_disabled to 0, and in a container use a \
             seccomp profile that permits io_uring_setup, io_uring_enter and io_uring_register"
        }
        Some(libc::EINVAL) => "For io_uring, Tessera needs Linux 6.1 or later",
        Some(libc::EMFILE) => {
            "For io_uring, raise the limit on open files (ulimit -n), or use fewer --shards"
        }
        _ => {
            "For io_uring, raise the locked-memory limit (ulimit -l, LimitMEMLOCK= in systemd, \
             --ulimit memlock in Docker), or use fewer --shards"
        }
    }
}

/// No core takes a turn until all have their driver, so a failure leaves the server untouched.
fn spawn_all(
    balancer: &'static Balancer,
    inlets: &[Arc<Inlet>],
    cpus: &[Option<usize>],
    driver: IoDriver,
) -> io::Result<()> {
    let has_executor = inlets.len() <= MAX_EXECUTORS;
    let (start, may_start) = crossbeam_channel::unbounded();
    for (number, (inlet, &cpu)) in inlets.iter().zip(cpus).enumerate() {
        let (report, prepared) = crossbeam_channel::bounded(1);
        let (inlet, may_start) = (inlet.clone(), may_start.clone());
        let run = move || match DriverSetup::new(driver, &inlet, cpu, has_executor) {
            Err(error) => _ = report.send(Err(error)),
            Ok(engine) => {
                if report.send(Ok(())).is_ok() && may_start.recv().is_ok() {
                    allocator::count_as_core(number);
                    let Err(error) = engine.run(balancer, number, inlet);
                    panic!("shard {number} lost its socket driver: {error}");
                }
            }
        };
        let builder = std::thread::Builder::new().name(format!("shard-{number}"));
        builder.stack_size(STACK_SIZE).spawn(run)?;
        prepared.recv().map_err(io::Error::other)??;
    }
    DRIVER.get_or_init(|| driver);
    (inlets.iter().try_for_each(|_| start.send(()))).map_err(io::Error::other)
}

enum DriverSetup {
    Ring(Box<(Ring, Option<LocalExecutor>)>),
    Epoll(Box<Epoll>),
}

impl DriverSetup {
    fn new(
        driver: IoDriver,
        inlet: &Arc<Inlet>,
        cpu: Option<usize>,
        has_executor: bool,
    ) -> io::Result<Self> {
        let setup = if driver == IoDriver::Mio {
            Self::Epoll(Box::new(Epoll::new(&inlet.waker)?))
        } else {
            let ring = Ring::new(inlet.clone())?;
            // The executor's own rings carry no client traffic, so they are as small as can be.
            let builder = LocalExecutorBuilder::new(Placement::Unbound);
            let executor = has_executor.then(|| builder.io_memory(0).ring_depth(8).make());
            Self::Ring(Box::new((ring, executor.transpose()?)))
        };
        // The executor's thread would otherwise inherit the one CPU.
        cpu.map_or(Ok(()), process::pin_thread)?;
        Ok(setup)
    }

    fn run(
        self,
        balancer: &'static Balancer,
        number: usize,
        inlet: Arc<Inlet>,
    ) -> io::Result<Infallible> {
        match self {
            Self::Ring(parts) => {
                let (ring, executor) = *parts;
                let mut worker = Worker::new(balancer, number, ring, inlet.clone());
                match executor {
                    Some(executor) => executor.run(async { serve_and_park(&mut worker, &inlet) }),
                    None => serve_and_park(&mut worker, &inlet),
                }
            }
            Self::Epoll(epoll) => Worker::new(balancer, number, *epoll, inlet).serve(),
        }
    }
}

struct Worker<D> {
    core: Core,
    transport: Transport<D>,
    last_active: Millis,
    last_trim: Millis,
    active_turns: usize,
    gauges: &'static Gauges,
    collector: allocator::Collector,
    balancer: &'static Balancer,
    meter: Option<Meter>,
    patience: Patience,
}

impl<D: Driver> Worker<D> {
    fn new(balancer: &'static Balancer, number: usize, driver: D, inlet: Arc<Inlet>) -> Self {
        let cores = balancer.cores;
        Self {
            core: Core::new(cores, number),
            transport: Transport::new(driver, inlet),
            last_active: 0,
            last_trim: 0,
            active_turns: 0,
            gauges: &cores.diagnosis.shards[number],
            collector: Default::default(),
            patience: Patience::with_cpus(balancer.cpus),
            balancer,
            meter: balancer.is_needed().then(Meter::default),
        }
    }

    fn serve(&mut self) -> io::Result<Infallible> {
        loop {
            let wait = self.take_turn();
            self.transport.driver.gather(wait)?;
        }
    }

    /// If the core may now wait, this gives the deadline and the present time.
    #[inline]
    fn take_turn(&mut self) -> Option<(Millis, Millis)> {
        let was_active = self.transport.report(&mut self.core);
        self.core.end_turn(&mut self.transport);
        let now = self.core.now();
        if was_active {
            self.last_active = now;
            self.active_turns += 1;
        }
        if now.abs_diff(self.last_trim) >= TRIM_PERIOD {
            self.trim_spares(now);
        }
        if let Some(meter) = (self.meter.as_mut()).filter(|meter| meter.is_due(self.core.micros()))
        {
            let waited = Duration::from_micros(self.patience.take_waited_micros());
            self.balancer.measure(self.core.number(), meter, waited);
        }
        self.collector.run_if_due(now, self.is_idle());
        if self.patience.lasts(&self.core) {
            if !was_active && !self.core.has_progressed() {
                // Whoever it waits for may need this CPU.
                std::thread::yield_now();
            }
            return None;
        }
        Some((self.core.try_sleep()?, now))
    }

    #[cold]
    fn trim_spares(&mut self, now: Millis) {
        let is_quiet = std::mem::take(&mut self.active_turns) < BUSY_TURNS;
        let kept = self.core.trim_spares(is_quiet) + self.transport.trim_spares(is_quiet);
        self.gauges.spare_bytes.store(kept, Relaxed);
        self.last_trim = now;
    }

    fn is_idle(&self) -> bool {
        self.core.now().abs_diff(self.last_active) >= IDLE_AFTER as u64
    }
}

fn serve_and_park(worker: &mut Worker<Ring>, inlet: &Inlet) -> io::Result<Infallible> {
    let activity = eventfd()?;
    let activity = inlet.parking.get_or_init(|| activity);
    let mut is_signalling = false;
    loop {
        let (wait, is_idle) = (worker.take_turn(), worker.is_idle());
        let ring = &mut worker.transport.driver;
        if is_idle != std::mem::replace(&mut is_signalling, is_idle) {
            inlet.may_be_parked.store(is_idle, SeqCst);
            ring.signal_through(is_idle.then(|| activity.as_raw_fd()))?;
        }
        let Some((deadline, now)) = wait.filter(|_| is_idle) else {
            ring.gather(wait)?;
            continue;
        };
        // It has nothing to read if the ring has been silent.
        let _ = activity.read();
        ring.set_timer(deadline, now);
        ring.gather(None)?;
        if !ring.has_events() {
            let watched = PollFd::new(activity.as_fd(), PollFlags::POLLIN);
            match poll(&mut [watched], PollTimeout::NONE) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
            ring.gather(None)?;
        }
    }
}
