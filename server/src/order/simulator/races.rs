//! Schedules that are too rare to leave to chance.

use std::rc::Rc;

use super::MEANWHILE;
use super::machine::{Event, Machine, START_MICROS};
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
