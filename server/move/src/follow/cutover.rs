//! The cutover. It succeeds only if, under one plan and with the source closed, the target and its replicas
//! have come to have all that the source had, and nothing more can reach them.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::control::Request;
use super::log;
use super::supervisor::Supervisor;
use crate::{Outcome, fence};

const GLANCE: Duration = Duration::from_millis(5);
/// How long the appliers and the replicas are waited for, before the clusters are read again.
const WAIT: Duration = Duration::from_secs(1);

impl Supervisor<'_> {
    /// Tells whether the move is over. If it is not, the source is open again.
    pub(super) fn cut_over(&mut self, request: Request) -> bool {
        let (deadline, mut closed_at) = (Instant::now() + request.timeout, None);
        let mut outcome = self.until(deadline, Self::approach);
        if outcome.is_ok() {
            log("Closing the source to writes");
            closed_at = Some(Instant::now());
            self.shared.is_hurried.store(true, Relaxed);
            outcome = self.until(deadline, Self::finish);
            self.shared.is_hurried.store(false, Relaxed);
        }
        let Err(cause) = outcome else {
            let millis = closed_at.map_or(0, |time| time.elapsed().as_millis());
            let mut text = format!(
                "Cut over in {millis} ms. The target has every write that the source has acknowledged, \
                and the source refuses writes. Point the clients at the target."
            );
            for node in &self.source.silent {
                let address = &node.address;
                text += &format!(
                    "\nThe source's node {address} has failed, and is not closed. Keep it stopped."
                );
            }
            request.answer(Outcome::Done, &text);
            return true;
        };
        let (outcome, state) = match closed_at.map_or(Ok(()), |_| self.reopen()) {
            Ok(()) => (Outcome::Refused, "The source takes writes.".into()),
            Err(error) => (
                Outcome::Failed,
                format!(
                    "Run `tessera-move reopen`, since some of the source may be closed: {error:#}"
                ),
            ),
        };
        request.answer(outcome, &format!("No cutover: {cause:#}.\n{state}"));
        false
    }

    /// Tries a step until it succeeds, the time is up, or the move has failed.
    fn until(
        &mut self,
        deadline: Instant,
        step: fn(&mut Self, Instant) -> Result<()>,
    ) -> Result<()> {
        loop {
            let outcome = step(self, deadline.min(Instant::now() + WAIT));
            if let Some(fault) = &*self.shared.fault.lock() {
                bail!("{fault:#}");
            } else if outcome.is_ok() || deadline <= Instant::now() {
                return outcome;
            }
            thread::sleep(4 * GLANCE);
        }
    }

    fn reopen(&mut self) -> Result<()> {
        _ = self.poll();
        fence::open(&self.shared.source, &self.source)?;
        match self.source.silent.iter().find(|node| !node.has_failed) {
            Some(node) => bail!("{} does not answer", node.address),
            None => Ok(()),
        }
    }

    /// Reads both clusters, which must be at rest.
    fn inspect(&mut self) -> Result<()> {
        self.poll()?;
        for (role, layout) in [("source", &self.source), ("target", &self.target)] {
            if let Some(slot) = layout.moving.first() {
                bail!("slot {slot} is moving within the {role}");
            } else if let Some(node) = layout.silent.iter().find(|node| !node.has_failed) {
                bail!(
                    "the {role}'s node {} does not answer, and has not failed yet",
                    node.address
                );
            }
        }
        Ok(())
    }

    /// Does all that can be done while the source takes writes, so that it is closed only briefly.
    fn approach(&mut self, deadline: Instant) -> Result<()> {
        self.inspect()?;
        self.await_appliers(deadline, false)?;
        self.install_definitions()?;
        self.await_replicas(deadline)
    }

    fn finish(&mut self, deadline: Instant) -> Result<()> {
        let shared = self.shared;
        fence::close(&shared.source, &self.source).inspect_err(|_| _ = self.poll())?;
        self.inspect()?;
        let edition = shared.plan().edition;
        self.await_appliers(deadline, true)?;
        // The source still deletes keys that expire. None of that may follow a client's write on the target.
        let stopped =
            (shared.work.try_write_for(WAIT)).context("the target is still being written to")?;
        self.await_appliers(Instant::now(), true)?;
        self.install_definitions()?;
        self.await_replicas(deadline)?;
        self.inspect()?;
        ensure!(
            shared.plan().edition == edition,
            "a primary or a slot has changed"
        );
        let open = fence::close(&shared.source, &self.source)?;
        ensure!(open == 0, "a node of the source was open");
        ensure!(shared.fault.lock().is_none(), "the move has failed");
        std::mem::forget(stopped);
        Ok(())
    }

    /// Waits until they have applied all that the source had when it was last read.
    fn await_appliers(&self, deadline: Instant, exactly: bool) -> Result<()> {
        loop {
            let progress = self.progress();
            if progress.bytes_behind == 0 && progress.is_near() && (progress.is_exact || !exactly) {
                return Ok(());
            } else if deadline <= Instant::now() {
                return Err(anyhow!("the target has not caught up ({progress})"));
            }
            thread::sleep(GLANCE);
        }
    }

    /// Waits until a failover in the target would lose nothing that it has now.
    fn await_replicas(&mut self, deadline: Instant) -> Result<()> {
        self.poll_target()?;
        let goals = self.target.clone();
        loop {
            let has_all = |history: &str, offset: u64| {
                (goals.nodes.iter().filter(|it| it.info.is_primary()))
                    .any(|it| it.info.history() == history && it.info.offset() <= offset)
            };
            let mut replicas = self.target.nodes.iter().filter(|it| !it.info.is_primary());
            let Some(node) = replicas.find(|it| !has_all(it.info.history(), it.info.offset()))
            else {
                return Ok(());
            };
            ensure!(
                Instant::now() < deadline,
                "the target's replica {} is behind",
                node.address()
            );
            thread::sleep(GLANCE);
            self.poll_target()?;
        }
    }
}
