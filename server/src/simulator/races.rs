//! Schedules that are too rare to leave to chance.

use std::rc::Rc;

use tessera_shard::EventClass;

use super::machine::{Event, Machine, START_MICROS};
use super::talk::{output, run, send};
use super::{FrameKind, MEANWHILE, only};
use crate::config::Config;

#[test]
fn a_batch_routed_before_a_waiter_links_its_keys_is_routed_again() {
    let machine = Rc::new(Machine::new(Config::default(), 2, 0));
    let (waiter, pusher) = (machine.connect(), machine.connect());
    machine.settle(START_MICROS);
    // The keys are on different shards.
    machine.report(
        pusher,
        Event::Received(b"RPUSH b first\r\nRPUSH a second\r\n".into()),
    );
    let (other, mut request) = (machine.clone(), Some(b"BLPOP a b 0\r\n".to_vec()));
    MEANWHILE.set(Some(Box::new(move || {
        if let Some(request) = request.take() {
            other.report(waiter, Event::Received(request));
            while other.threads[waiter.core].borrow_mut().step(START_MICROS) {}
        }
    })));
    while machine.threads[pusher.core].borrow_mut().step(START_MICROS) {}
    MEANWHILE.take();
    machine.settle(START_MICROS);
    assert_eq!(
        machine.take_output(waiter),
        b"*2\r\n$1\r\nb\r\n$5\r\nfirst\r\n"
    );
}

#[test]
fn a_call_that_follows_a_new_library_holds_the_shards_that_this_needs() {
    let load = |key: &str| {
        let function = format!("function(keys) return redis.call('incr', {key}) end");
        format!(
            r##"FUNCTION LOAD REPLACE "#!lua name=l\nredis.register_function('f', {function})""##
        )
    };
    // The new library takes its place at each point of the caller's turns, until the points run out.
    let mut outcomes = Vec::new();
    for point in 0.. {
        let machine = Rc::new(Machine::new(Config::default(), 2, 0));
        let (loader, caller) = (machine.connect(), machine.connect());
        run(&machine, loader, &load("keys[1]"));
        assert_eq!(run(&machine, caller, "FCALL f 1 a"), ":1");
        send(&machine, caller, "FCALL f 1 a");
        // The keys are on different shards.
        let (other, mut points, request) = (machine.clone(), 0.., load("'b'"));
        MEANWHILE.set(Some(Box::new(move || {
            if points.next() == Some(point) {
                send(&other, loader, &request);
                while other.threads[loader.core].borrow_mut().step(START_MICROS) {}
            }
        })));
        while machine.threads[caller.core].borrow_mut().step(START_MICROS) {}
        MEANWHILE.take();
        if output(&machine, loader).is_empty() {
            break;
        }
        outcomes.push(output(&machine, caller));
    }
    outcomes.sort();
    outcomes.dedup();
    assert_eq!(outcomes, [":1", ":2"]);
}

#[test]
fn subscribers_agree_on_the_order_of_an_event_and_a_message() {
    // Another core publishes at each point of the writer's turns, until the points run out.
    for point in 0.. {
        let mut config = Config::default();
        config.keyspace.notify_keyspace_events = EventClass::all();
        let machine = Rc::new(Machine::new(config, 2, 0));
        let [one, another, writer, publisher] = [(); 4].map(|()| machine.connect());
        assert!(one.core != another.core && writer.core != publisher.core);
        for subscriber in [one, another] {
            let request = b"SUBSCRIBE news __keyevent@0__:set\r\n";
            machine.report(subscriber, Event::Received(request.into()));
        }
        machine.settle(START_MICROS);
        machine.report(writer, Event::Received(b"SET a 1\r\n".into()));
        let (other, mut points) = (machine.clone(), 0..);
        MEANWHILE.set(Some(Box::new(move || {
            if points.next() == Some(point) {
                other.report(publisher, Event::Received(b"PUBLISH news m\r\n".into()));
                let mut thread = other.threads[publisher.core].borrow_mut();
                while thread.step(START_MICROS) {}
            }
        })));
        while machine.threads[writer.core].borrow_mut().step(START_MICROS) {}
        MEANWHILE.take();
        machine.settle(START_MICROS);
        if machine.take_output(publisher).is_empty() {
            assert!(point > 0);
            break;
        }
        let heard = [one, another].map(|each| only(FrameKind::Message, &machine.take_output(each)));
        assert_eq!(heard[0].len(), 2, "at point {point}");
        assert_eq!(heard[0], heard[1], "at point {point}");
    }
}
