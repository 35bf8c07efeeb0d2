//! A client that leaves too much unread.

use super::machine::{Address, Event, Machine, START_MICROS};
use crate::config::Config;
use crate::core::Core;

fn run(machine: &Machine, client: Address, requests: &str) -> Vec<u8> {
    machine.report(client, Event::Received(requests.into()));
    machine.settle(START_MICROS);
    machine.take_output(client)
}

#[test]
fn requests_wait_until_the_output_is_read_or_fails() {
    let endings: [fn(&mut Core, usize); 2] = [
        |core, id| core.sent(id, 1, None),
        |core, id| core.send_failed(id),
    ];
    for end in endings {
        let machine = Machine::new(Config::default(), 1, 1);
        let (deaf, observer) = (machine.connect(), machine.connect());
        let thread = &machine.threads[0];
        thread.borrow_mut().core.congest(deaf.connection);
        // More than the backlog at which reading pauses for a connection that is merely busy.
        run(&machine, deaf, &("\r\n".repeat(1 << 18) + "SET k 1\r\n"));
        assert!(thread.borrow().core.is_reading(deaf.connection));
        assert_eq!(run(&machine, observer, "EXISTS k\r\n"), b":0\r\n");

        end(&mut thread.borrow_mut().core, deaf.connection);
        run(&machine, observer, "PING\r\n");
        assert_eq!(run(&machine, observer, "EXISTS k\r\n"), b":1\r\n");
    }
}
