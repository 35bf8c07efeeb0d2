//! Random clients on a machine with several cores, under a random schedule.

use std::cell::Cell;
use std::rc::Rc;

use fastrand::Rng;
use tessera_protocol::encode_request;

use super::machine::{Address, Event, Machine, START_MICROS};
use super::recorder::Recorder;
use super::{MEANWHILE, Received, Scenario, Story};
use crate::config::Config;
use tessera_testkit::grammar::compare::Compare;
use tessera_testkit::grammar::{Command, Grammars};

const CLIENTS_AT_ONCE: usize = 8;
const CLIENTS: usize = 60;
const TEMPLATES_PER_CLIENT: usize = 40;

struct Client {
    story: Story,
    address: Address,
    unsent: Vec<u8>,
}

fn command(line: &str) -> Command {
    let arguments = line.split(' ').map(Vec::from).collect();
    Command {
        arguments,
        compare: Compare::Shape,
    }
}

impl Client {
    fn new(
        machine: &Machine,
        templates: impl Iterator<Item = Vec<Command>>,
        rng: &mut Rng,
    ) -> Self {
        let greetings = [
            &["HELLO 2"][..],
            &["HELLO 3"],
            &["HELLO 3", "CLIENT TRACKING ON"],
        ];
        let mut requests: Vec<_> = rng
            .choice(greetings)
            .unwrap()
            .iter()
            .map(|line| command(line))
            .collect();
        requests.extend(
            templates
                .flatten()
                .filter(|request| !request.arguments.is_empty()),
        );
        let mut unsent = Vec::new();
        requests
            .iter()
            .for_each(|request| encode_request(&mut unsent, &request.arguments));
        let address = machine.connect();
        let story = Story {
            id: address.id,
            requests,
            ..Story::default()
        };
        Self {
            story,
            address,
            unsent,
        }
    }

    fn send_some(&mut self, machine: &Machine, rng: &mut Rng) {
        let most = *rng.choice(&[20, 100, 100, 1000]).unwrap();
        let len = rng.usize(1..=most).min(self.unsent.len());
        machine.report(
            self.address,
            Event::Received(self.unsent.drain(..len).collect()),
        );
    }

    fn is_answered(&mut self, machine: &Machine) -> bool {
        self.story
            .received
            .extend(machine.take_output(self.address));
        Received::sort(&self.story.received).replies.len() >= self.story.requests.len()
    }
}

pub(super) fn run(
    grammars: &Grammars,
    scenario: Scenario,
    config: Config,
) -> (Vec<Story>, Option<Recorder>) {
    let mut rng = Rng::with_seed(scenario.seed);
    let machine = Rc::new(Machine::new(config, scenario.shards, scenario.seed));
    let clock = Rc::new(Cell::new(START_MICROS));
    let (others, time, mut schedule) = (machine.clone(), clock.clone(), rng.fork());
    MEANWHILE.set(Some(Box::new(move || {
        for _ in 0..schedule.usize(..4) {
            if let Ok(mut thread) = schedule.choice(&others.threads).unwrap().try_borrow_mut() {
                thread.step(time.get());
            }
        }
    })));
    let mut templates = grammars.generator(scenario.family, scenario.seed);
    let (mut live, mut gone) = (Vec::<Client>::new(), Vec::new());
    let mut observer = Client::new(
        &machine,
        [vec![command("PSUBSCRIBE __key*")]].into_iter(),
        &mut rng,
    );
    machine.report(
        observer.address,
        Event::Received(std::mem::take(&mut observer.unsent)),
    );
    machine.settle(clock.get());
    let mut recorder = scenario.is_recorded.then(|| Recorder::new(&machine));
    while gone.len() < CLIENTS {
        if let Some(recorder) = &mut recorder {
            recorder.act(&mut rng);
        }
        while live.len() < CLIENTS_AT_ONCE {
            live.push(Client::new(
                &machine,
                templates.by_ref().take(TEMPLATES_PER_CLIENT),
                &mut rng,
            ));
        }
        for _ in 0..rng.usize(..=scenario.shards * 2) {
            rng.choice(&machine.threads)
                .unwrap()
                .borrow_mut()
                .step(clock.get());
        }
        if scenario.clock_moves {
            clock.set(clock.get() + rng.i64(0..3000));
        }
        let at = rng.usize(..live.len());
        let client = &mut live[at];
        if !client.unsent.is_empty() && rng.u16(..300) > 0 {
            client.send_some(&machine, &mut rng);
        } else if rng.u8(..8) == 0 {
            (client.story.left, client.story.left_early) = (true, !client.is_answered(&machine));
            machine.report(client.address, Event::InputEnded);
            gone.push(live.swap_remove(at));
        }
    }
    for client in &mut live {
        machine.report(
            client.address,
            Event::Received(std::mem::take(&mut client.unsent)),
        );
    }
    machine.settle(clock.get());
    if let Some(recorder) = &mut recorder {
        recorder.settle(|| machine.settle(clock.get()));
        recorder.begin_snapshot();
        recorder.settle(|| machine.settle(clock.get()));
    }
    MEANWHILE.take();
    gone.extend(live.into_iter().chain([observer]));
    gone.iter_mut()
        .for_each(|client| _ = client.is_answered(&machine));
    (
        gone.into_iter().map(|client| client.story).collect(),
        recorder,
    )
}
