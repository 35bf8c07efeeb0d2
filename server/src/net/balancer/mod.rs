//! Keeps as many cores active as the load needs.
//!
//! Each core measures itself (`meter`). One that falls behind doubles the active cores there and then.
//! A thread of its own does what can wait (`policy`): it gathers the connections again, and keeps the
//! cores from spreading onto CPUs that other programs use.

mod meter;
mod policy;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use nix::unistd::{Pid, gettid};

pub(super) use self::meter::Meter;
use self::policy::{Machine, Policy, Sample};
use crate::core::Cores;
use crate::diagnosis::Counter;
use crate::host::cpus::{CpuTimes, ThreadUse};
use crate::host::process::{clock_micros, clock_millis};

const PERIOD: Duration = Duration::from_millis(100);
/// One hot key or connection is no reason for more cores: the active ones must average this much.
const SPREAD_PERCENT: usize = 60;
/// Below this load the machine is not looked at.
const LIGHT_LOAD: f64 = 0.25;
/// The cores are lopsided if one is this much busier than another for so many periods in a row.
const LOPSIDED: (f64, u32) = (0.4, 10);

/// Only its core writes it.
#[derive(Default)]
struct Load {
    thread: OnceLock<Pid>,
    busy_micros: AtomicU64,
    /// That of its last window.
    percent: AtomicU8,
}

pub(crate) struct Balancer {
    pub(super) cores: &'static Cores,
    loads: Box<[CachePadded<Load>]>,
    pub(super) cpus: usize,
    /// More cores than CPUs would only take turns.
    most: usize,
    ceiling: AtomicUsize,
}

impl Balancer {
    pub(crate) fn new(cores: &'static Cores, cpus: usize) -> Self {
        let shards = cores.order.shards();
        let most = shards.min(cpus);
        let balancer = Self {
            cores,
            loads: (0..shards).map(|_| CachePadded::default()).collect(),
            cpus,
            most,
            ceiling: AtomicUsize::new(most),
        };
        let active = cores.config.get().fixed_active_cores();
        cores.clients.active.deal_among(active.unwrap_or(1));
        balancer
    }

    /// Whether it has any choice to make.
    pub(crate) fn is_needed(&self) -> bool {
        self.loads.len() > 1
    }

    /// A core calls this on its own thread whenever its meter is due.
    #[inline(never)]
    pub(super) fn measure(&self, core: usize, meter: &mut Meter, waited: Duration) {
        let (window, load) = (
            meter.end_window(clock_micros(), ThreadUse::read(), waited),
            &self.loads[core],
        );
        load.thread.get_or_init(gettid);
        (load.busy_micros).fetch_add(window.busy.as_micros() as u64, Relaxed);
        load.percent.store((window.share * 100.0) as u8, Relaxed);
        if window.falls_behind {
            self.spread(core);
        }
    }

    fn spread(&self, core: usize) {
        let active = &self.cores.clients.active;
        let (deal, ceiling) = (active.deal(), self.ceiling.load(Relaxed));
        let percents = (self.loads[..deal.cores()].iter()).map(|load| load.percent.load(Relaxed));
        if deal.cores() < ceiling
            && percents.map(usize::from).sum::<usize>() >= SPREAD_PERCENT * deal.cores()
            && self.cores.config.get().fixed_active_cores().is_none()
            && active.replace(deal, ceiling.min(deal.cores() * 2))
        {
            (self.cores.diagnosis.counters).add(core, Counter::Spreads, 1);
        }
    }

    pub(crate) fn run(&self) {
        let (active, mut policy) = (&self.cores.clients.active, Policy::new(self.most));
        let (mut last, mut lopsided_periods) = (self.read(false), 0);
        let mut looks_at_machine = false;
        loop {
            std::thread::sleep(PERIOD);
            let (deal, reading) = (active.deal(), self.read(looks_at_machine));
            let (loads, machine) = reading.since(&last);
            let load = loads.iter().sum();
            (last, looks_at_machine) = (reading, load > LIGHT_LOAD);
            let decision = policy.review(Sample {
                active: deal.cores(),
                load,
                machine,
            });
            self.ceiling.store(decision.ceiling, Relaxed);
            if let Some(fixed) = self.cores.config.get().fixed_active_cores() {
                if fixed != deal.cores() {
                    active.replace(deal, fixed);
                }
            } else if (decision.gather_on).is_some_and(|cores| active.replace(deal, cores)) {
                (self.cores.diagnosis.counters).add(0, Counter::Gathers, 1);
            }
            let loads = loads[..deal.cores()].iter().copied();
            let range = loads.clone().fold(0.0, f64::max) - loads.fold(1.0, f64::min);
            lopsided_periods = (lopsided_periods + 1) * u32::from(range > LOPSIDED.0);
            if lopsided_periods == LOPSIDED.1 {
                lopsided_periods = 0;
                if self.are_connections_uneven(deal.cores()) {
                    active.replace(deal, deal.cores());
                }
            }
        }
    }

    /// Some of the connections that were dealt evenly may have gone quiet since.
    fn are_connections_uneven(&self, active: usize) -> bool {
        let (clients, mut in_use) = (self.cores.clients, vec![0; self.loads.len()]);
        let recently = clock_millis() - PERIOD.as_millis() as i64;
        for client in clients.all() {
            let is_in_use = client.activity.lock().last_active >= recently;
            in_use[clients.core_of(client.id)] += usize::from(is_in_use);
        }
        let (fewest, most) = (in_use[..active].iter().min(), in_use.iter().max());
        (fewest.zip(most)).is_some_and(|(fewest, most)| *most >= 2 + fewest + fewest / 2)
    }

    fn read(&self, with_machine: bool) -> Reading {
        let threads = (self.loads.iter()).filter_map(|load| load.thread.get().copied());
        let busy = self.loads.iter().map(|load| load.busy_micros.load(Relaxed));
        Reading {
            at: Instant::now(),
            busy: busy.map(Duration::from_micros).collect(),
            times: with_machine.then(|| CpuTimes::read(threads)).flatten(),
        }
    }
}

struct Reading {
    at: Instant,
    busy: Vec<Duration>,
    times: Option<CpuTimes>,
}

impl Reading {
    /// Each core's load in between, and the machine's.
    fn since(&self, earlier: &Self) -> (Vec<f64>, Option<Machine>) {
        let rate = |now: Duration, then: Duration| {
            (now.saturating_sub(then)).div_duration_f64(self.at - earlier.at)
        };
        let loads = (self.busy.iter().zip(&earlier.busy)).map(|(now, then)| rate(*now, *then));
        let machine = self.times.zip(earlier.times).map(|(now, then)| Machine {
            ran: rate(now.ran, then.ran),
            waited: rate(now.waited, then.waited),
            idle: rate(now.idle, then.idle),
        });
        (loads.collect(), machine)
    }
}
