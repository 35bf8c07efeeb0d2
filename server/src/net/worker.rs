//! A core's thread: a glommio executor whose task takes the core's turns.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use glommio::io::PollableFd;
use glommio::{LocalExecutorBuilder, Placement};
use nix::sys::eventfd::EventFd;
use tessera_shard::Millis;

use super::ring::Ring;
use crate::clients::Client;
use crate::order::{Bell, Core};
use crate::process::eventfd;
use crate::server::Server;
use crate::{allocator, process};

/// After this long without traffic a core parks in its executor instead of waiting in its ring.
/// Parking interrupts the other cores (glommio issues a `membarrier`), so a busy core avoids it.
const IDLE_AFTER: Millis = 100;
/// How often the allocator may return freed memory to the system.
const COLLECT_EVERY: Millis = 500;

/// Room for the deepest nesting that Lua allows. Pages that are never reached cost nothing.
const STACK_SIZE: usize = 32 << 20;

type Arrival = (Arc<Client>, OwnedFd);

/// The way into a core's thread: its bell, and the queue of its new connections.
pub(crate) struct Door {
    pub(super) bell: EventFd,
    pub(super) arrivals: (Sender<Arrival>, Receiver<Arrival>),
}

impl Door {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        let (bell, arrivals) = (eventfd()?, crossbeam_channel::unbounded());
        Ok(Arc::new(Self { bell, arrivals }))
    }

    pub(crate) fn bell(self: &Arc<Self>) -> Bell {
        let door = self.clone();
        Box::new(move || process::ring(&door.bell))
    }

    pub(super) fn let_in(&self, client: Arc<Client>, socket: OwnedFd) {
        self.arrivals
            .0
            .send((client, socket))
            .expect("the receiver is alive");
        process::ring(&self.bell);
    }
}

/// Starts a core's thread, on the given CPU if any, and waits until it is ready.
pub(crate) fn spawn_core(
    server: &'static Server,
    number: usize,
    door: Arc<Door>,
    cpu: Option<usize>,
) -> io::Result<()> {
    let (report, started) = crossbeam_channel::bounded(1);
    std::thread::Builder::new()
        .name(format!("shard-{number}"))
        .stack_size(STACK_SIZE)
        .spawn(move || {
            allocator::count_as_core(number);
            // The executor's own rings carry no client traffic, so they are as small as can be.
            let builder =
                LocalExecutorBuilder::new(cpu.map_or(Placement::Unbound, Placement::Fixed));
            let parts = Ring::new(door)
                .and_then(|ring| Ok((ring, builder.io_memory(0).ring_depth(8).make()?)));
            match parts {
                Err(error) => _ = report.send(Err(error)),
                Ok((mut ring, executor)) => {
                    let _ = report.send(Ok(()));
                    let Err(error) = executor.run(serve(server, number, &mut ring));
                    panic!("shard {number} lost its io_uring: {error}");
                }
            }
        })?;
    started.recv().map_err(io::Error::other)?.map_err(explain)
}

fn explain(error: io::Error) -> io::Error {
    let advice = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            "Allow io_uring: set the sysctl kernel.io_uring_disabled to 0, and in a container use a \
             seccomp profile that permits io_uring_setup, io_uring_enter and io_uring_register"
        }
        Some(libc::EINVAL) => "Tessera needs Linux 6.1 or later",
        Some(libc::EMFILE) => "Raise the limit on open files (ulimit -n), or use fewer --shards",
        _ => {
            "Raise the locked-memory limit to at least 512 KiB for each shard (ulimit -l, \
             LimitMEMLOCK= in systemd, --ulimit memlock in Docker), or use fewer --shards"
        }
    };
    io::Error::other(format!("cannot set up io_uring: {error}. {advice}."))
}

async fn serve(
    server: &Server,
    number: usize,
    ring: &mut Ring,
) -> io::Result<std::convert::Infallible> {
    let mut core = Core::new(server, number);
    let activity = eventfd()?;
    let parking = PollableFd::new(activity.as_fd())?;
    let (mut last_active, mut last_collected) = (0, 0);
    loop {
        let was_active = ring.report(&mut core);
        core.end_turn(ring);
        let now = core.now();
        if was_active {
            last_active = now;
        }
        let is_idle = now.abs_diff(last_active) >= IDLE_AFTER as u64;
        if now.abs_diff(last_collected) >= COLLECT_EVERY as u64 {
            allocator::collect(is_idle);
            last_collected = now;
        }
        let deadline = core.try_sleep();
        if let Some(deadline) = deadline {
            ring.set_timer(deadline, now);
        }
        if deadline.is_none() || !is_idle {
            ring.submit(deadline.is_some())?;
            continue;
        }
        ring.signal_through(Some(activity.as_raw_fd()))?;
        ring.submit(false)?;
        if !ring.has_events() {
            parking.readable().await?;
        }
        ring.signal_through(None)?;
        // It has nothing to read if the ring had events at once.
        let _ = activity.read();
        ring.submit(false)?;
    }
}
