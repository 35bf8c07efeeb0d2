//! Random clients on a machine with several cores, under a random schedule.

use std::cell::Cell;
use std::rc::Rc;

use fastrand::Rng;
use tessera_protocol::encode_request;
use tessera_shard::ClientId;
use tessera_testkit::grammar::compare::Compare;
use tessera_testkit::grammar::{Command, Grammars};

use super::machine::{Address, Event, Machine, START_MICROS};
use super::recorder::Recorder;
use super::{FrameKind, MEANWHILE, Scenario, Story, only};
use crate::config::Config;
use crate::diagnosis::Counter;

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

/// How a client that is about to run templates may begin. Invalidations are redirected to one of `targets`.
fn greeting(targets: [ClientId; 2], rng: &mut Rng) -> String {
    let target = rng.choice(targets).unwrap();
    match rng.u8(..12) {
        0..3 => "HELLO 2".into(),
        3..5 => "HELLO 3".into(),
        5..7 => "HELLO 3; CLIENT TRACKING ON".into(),
        7 => "HELLO 3; CLIENT TRACKING ON NOLOOP; PSUBSCRIBE __keyspace@0__:*".into(),
        8 => "HELLO 3; CLIENT TRACKING ON BCAST".into(),
        9 => "HELLO 3; SUBSCRIBE __keyevent@0__:set; SUBSCRIBE __keyspace@0__:a".into(),
        10 => format!("CLIENT TRACKING ON REDIRECT {target}"),
        _ => format!("CLIENT TRACKING ON REDIRECT {target} BCAST PREFIX a PREFIX {{"),
    }
}

impl Client {
    fn new(
        machine: &Machine,
        greeting: &str,
        templates: impl Iterator<Item = Vec<Command>>,
    ) -> Self {
        let mut requests = Vec::from_iter(greeting.split("; ").map(command));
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
        only(FrameKind::Reply, &self.story.received).len() >= self.story.requests.len()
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
    // The one shard has no limit, so it would not refuse what can never fit.
    let may_be_huge = |request: &Command| {
        let name = request
            .arguments
            .first()
            .map(|name| name.to_ascii_uppercase());
        matches!(name.as_deref(), Some(b"SETRANGE" | b"SETBIT" | b"BITFIELD"))
            || request
                .arguments
                .iter()
                .map(|word| word.len() + 16)
                .sum::<usize>()
                > 4096
    };
    let mut templates = (grammars.generator(scenario.family, scenario.seed))
        .filter(|template| scenario.room.is_none() || !template.iter().any(may_be_huge));
    let (mut live, mut gone) = (Vec::<Client>::new(), Vec::new());
    // The targets stay to the end. One only listens, in RESP2, and the other also runs commands.
    let observer = Client::new(&machine, "PSUBSCRIBE __key*", std::iter::empty());
    let target = Client::new(
        &machine,
        "HELLO 3",
        templates.by_ref().take(TEMPLATES_PER_CLIENT * 4),
    );
    let targets = [observer.story.id, target.story.id];
    let redirect = format!("CLIENT TRACKING ON REDIRECT {}", target.story.id);
    let mut idle = [
        observer,
        Client::new(&machine, &redirect, std::iter::empty()),
    ];
    for client in &mut idle {
        machine.report(
            client.address,
            Event::Received(std::mem::take(&mut client.unsent)),
        );
    }
    machine.settle(clock.get());
    live.push(target);
    let mut recorder = scenario.is_recorded.then(|| Recorder::new(&machine));
    while gone.len() < CLIENTS {
        if let Some(recorder) = &mut recorder {
            recorder.act(&mut rng);
        }
        while live.len() < CLIENTS_AT_ONCE {
            live.push(Client::new(
                &machine,
                &greeting(targets, &mut rng),
                templates.by_ref().take(TEMPLATES_PER_CLIENT),
            ));
        }
        for _ in 0..rng.usize(..=scenario.shards * 2) {
            rng.choice(&machine.threads)
                .unwrap()
                .borrow_mut()
                .step(clock.get());
        }
        if scenario.connections_move && rng.u8(..20) == 0 {
            let cores = rng.usize(1..=scenario.shards);
            machine.server.clients.active.deal_among(cores);
        }
        if scenario.clock_moves {
            clock.set(clock.get() + rng.i64(0..3000));
        }
        let at = rng.usize(..live.len());
        let client = &mut live[at];
        if !client.unsent.is_empty() && rng.u16(..300) > 0 {
            client.send_some(&machine, &mut rng);
        } else if rng.u8(..8) == 0 && !targets.contains(&client.story.id) {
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
    let moves = (machine.server.diagnosis.counters).total(Counter::MovedConnections);
    assert_eq!(moves > 50, scenario.connections_move, "{moves} moves");
    gone.extend(live.into_iter().chain(idle));
    gone.sort_by_key(|client| client.story.id);
    gone.iter_mut()
        .for_each(|client| _ = client.is_answered(&machine));
    (
        gone.into_iter().map(|client| client.story).collect(),
        recorder,
    )
}
