//! Decides, from a sample every tenth of a second, when to use fewer cores, and how many may be used.
//!
//! Loads are in CPUs: 1.5 is one CPU and a half. Times are in samples.

/// Connections gather when that leaves the cores no busier than this. Spread connections cost more,
/// so the gathered ones are well short of saturation.
const GATHERED_SHARE: f64 = 0.7;
/// The load must have fitted for this long. A gathering that is undone within `REGRET` doubles that.
const CALM: u32 = 20;
const MAX_CALM: u32 = 640;
const REGRET: u32 = 100;
/// Another core pays if it finds this much of a CPU.
const WORTHWHILE: f64 = 0.65;
/// The last core does not pay if it finds less than this while the cores wait for CPUs.
const CROWDED: f64 = 0.4;
const CONTENTION: f64 = 0.15;
/// That must have lasted this long, or `MAX_CALM` if such a gathering has been undone within `REGRET`.
const CROWDING: u32 = 2;
/// For `WARY` after that, another core must find this much, since a client on the same machine takes
/// more as the server gets faster.
const WORTHWHILE_AGAIN: f64 = 0.9;
const WARY: u32 = 600;
/// Of many cores, one in so many more or less is not worth moving all connections.
const TOLERANCE: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) active: usize,
    /// That of all cores.
    pub(super) load: f64,
    pub(super) machine: Option<Machine>,
}

#[derive(Clone, Copy)]
pub(super) struct Machine {
    /// What the cores have had of the CPUs, and what they have waited for.
    pub(super) ran: f64,
    pub(super) waited: f64,
    pub(super) idle: f64,
}

pub(super) struct Decision {
    pub(super) gather_on: Option<usize>,
    /// A core that falls behind may spread the connections over so many.
    pub(super) ceiling: usize,
}

pub(super) struct Policy {
    most: usize,
    active: usize,
    /// For how long fewer cores would have done, and the most that were needed in that time.
    calm: (u32, usize),
    required_calm: u32,
    since_gathering: u32,
    crowded_for: u32,
    required_crowding: u32,
    since_crowding: u32,
}

impl Policy {
    pub(super) fn new(most: usize) -> Self {
        Self {
            most,
            active: 1,
            calm: (0, 1),
            required_calm: CALM,
            since_gathering: u32::MAX,
            crowded_for: 0,
            required_crowding: CROWDING,
            since_crowding: u32::MAX,
        }
    }

    pub(super) fn review(&mut self, sample: Sample) -> Decision {
        self.since_gathering = self.since_gathering.saturating_add(1);
        self.since_crowding = self.since_crowding.saturating_add(1);
        if sample.active > self.active {
            self.note_spread();
        }
        let gather_on = self.crowding(sample).or_else(|| self.calm(sample));
        self.active = gather_on.unwrap_or(sample.active);
        let ceiling = match sample.machine {
            _ if self.since_crowding == 0 => self.active,
            Some(machine) if self.since_crowding < WARY => {
                cores_in(sample.load + machine.idle, WORTHWHILE_AGAIN)
            }
            Some(machine) => cores_in(sample.load + machine.idle, WORTHWHILE),
            // The client that crowded the cores may come back.
            None if self.since_crowding < WARY => self.active,
            None => self.most,
        };
        let ceiling = match ceiling {
            _ if ceiling >= self.most => self.most,
            _ if ceiling < self.active + self.active / TOLERANCE => self.active,
            _ => ceiling,
        };
        Decision { gather_on, ceiling }
    }

    fn note_spread(&mut self) {
        self.calm = (0, 1);
        match self.since_crowding {
            ..REGRET => self.required_crowding = MAX_CALM,
            REGRET..WARY => {}
            _ => self.required_crowding = CROWDING,
        }
        match std::mem::replace(&mut self.since_gathering, u32::MAX) {
            u32::MAX => {}
            ..REGRET => self.required_calm = (self.required_calm * 2).min(MAX_CALM),
            _ => self.required_calm = CALM,
        }
    }

    /// The number of cores that the machine has room for, if that has been too few for long enough.
    fn crowding(&mut self, sample: Sample) -> Option<usize> {
        let room = (sample.machine)
            .filter(|machine| machine.waited > CONTENTION)
            .map(|machine| cores_in(machine.ran + machine.idle, CROWDED))
            .filter(|room| *room + sample.active / TOLERANCE < sample.active);
        self.crowded_for = (self.crowded_for + 1) * u32::from(room.is_some());
        let room = room.filter(|_| self.crowded_for >= self.required_crowding)?;
        (self.crowded_for, self.since_crowding, self.calm) = (0, 0, (0, 1));
        Some(room)
    }

    /// The number of cores that the load needs, if that has been fewer for long enough.
    fn calm(&mut self, sample: Sample) -> Option<usize> {
        let needed = ((sample.load / GATHERED_SHARE).ceil() as usize).max(self.calm.1);
        self.calm = match needed < sample.active {
            true => (self.calm.0 + 1, needed),
            false => (0, 1),
        };
        (self.calm.0 >= self.required_calm).then(|| {
            (self.calm, self.since_gathering) = ((0, 1), 0);
            needed
        })
    }
}

/// How many cores fit in so many CPUs, if the last needs only a part of one.
fn cores_in(cpus: f64, last: f64) -> usize {
    ((cpus + 1.0 - last) as usize).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A machine on which spread connections cost a third more, and a client takes a part of what the
    /// server does.
    struct Model {
        cpus: usize,
        client_share: f64,
        policy: Policy,
        active: usize,
        ceiling: usize,
        changes: usize,
        noise: fastrand::Rng,
    }

    impl Model {
        fn new(cpus: usize, client_share: f64) -> Self {
            Self {
                cpus,
                client_share,
                policy: Policy::new(cpus),
                active: 1,
                ceiling: cpus,
                changes: 0,
                noise: fastrand::Rng::with_seed(1),
            }
        }

        /// `demand` is what the load would take on one core.
        fn run(&mut self, demand: f64, samples: u32) {
            for _ in 0..samples {
                let demand = demand * (0.95 + self.noise.f64() / 10.0);
                let cost = |active: usize| demand * if active > 1 { 4.0 / 3.0 } else { 1.0 };
                while cost(self.active) > 0.9 * self.active as f64 && self.active < self.ceiling {
                    self.active = (self.active * 2).min(self.ceiling);
                    self.changes += 1;
                }
                let load = cost(self.active).min(self.active as f64);
                let ran = load.min(self.cpus as f64 / (1.0 + self.client_share));
                let idle = self.cpus as f64 - ran * (1.0 + self.client_share);
                let decision = self.policy.review(Sample {
                    active: self.active,
                    load,
                    machine: Some(Machine {
                        ran,
                        waited: load - ran,
                        idle,
                    }),
                });
                self.changes += usize::from(decision.gather_on.is_some());
                self.active = decision.gather_on.unwrap_or(self.active);
                self.ceiling = decision.ceiling;
            }
        }
    }

    #[test]
    fn a_steady_load_settles_and_stays() {
        for cpus in [2, 4, 16, 64] {
            for client_share in [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0] {
                for tenths in (1..20).chain((20..800).step_by(37)) {
                    let (mut model, demand) =
                        (Model::new(cpus, client_share), tenths as f64 / 10.0);
                    model.run(demand, 100);
                    let changes = model.changes;
                    model.run(demand, WARY - 200);
                    assert!(
                        model.changes <= changes + 1,
                        "{cpus} CPUs, a client of {client_share}, a demand of {demand}"
                    );
                }
            }
        }
    }

    #[test]
    fn the_cores_follow_the_load_down() {
        let mut model = Model::new(16, 0.0);
        for (demand, active) in [(20.0, 16), (3.0, 6), (0.3, 1)] {
            model.run(demand, CALM + 1);
            assert_eq!(model.active, active);
        }
    }

    #[test]
    fn a_client_that_needs_the_other_cpu_keeps_it() {
        for (client_share, active) in [(0.8, 1), (0.1, 2)] {
            let mut model = Model::new(2, client_share);
            model.run(5.0, 3);
            assert_eq!(model.active, active);
            model.run(5.0, 5 * WARY);
            assert_eq!((model.active, model.changes), (active, 3 - active));
        }
    }

    #[test]
    fn a_client_that_is_cheap_only_while_it_waits_causes_no_swings() {
        let mut model = Model::new(2, 0.0);
        for _ in 0..WARY / 2 {
            model.client_share = if model.active == 1 { 0.05 } else { 0.8 };
            model.run(1.2, 1);
        }
        assert_eq!((model.active, model.changes), (2, 3));
    }

    #[test]
    fn a_client_that_has_paused_still_keeps_its_cpu() {
        let mut model = Model::new(2, 0.8);
        model.run(5.0, 3);
        let idle = Sample {
            active: 1,
            load: 0.0,
            machine: None,
        };
        let ceilings = Vec::from_iter((0..WARY).map(|_| model.policy.review(idle).ceiling));
        assert_eq!((ceilings[0], ceilings.last()), (1, Some(&2)));
    }

    #[test]
    fn bursts_that_keep_coming_keep_their_cores() {
        let mut model = Model::new(4, 0.0);
        for _ in 0..100 {
            model.run(1.2, 1);
            model.run(0.1, 50);
        }
        assert_eq!((model.active, model.changes), (2, 5));
    }
}
