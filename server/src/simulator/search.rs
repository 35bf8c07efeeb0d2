//! Inquiries, whose rounds run among later commands.

use std::cell::Cell;

use super::machine::Machine;
use super::talk::run;
use super::{check_families, rounds};
use crate::config::Config;
use crate::order::RENDEZVOUS;
use crate::order::probe::ON_PUBLISH;

thread_local! {
    static MEETINGS: Cell<usize> = const { Cell::new(0) };
}

#[test]
fn a_query_holds_no_shards_and_sees_exactly_the_writes_before_it() {
    let machine = Machine::new(Config::default(), 4, 0);
    let client = machine.connect();
    run(
        &machine,
        client,
        "FT.CREATE i SCHEMA t TEXT; HSET a t old; HSET b t old",
    );
    ON_PUBLISH.set(Some(|batch, _, _| {
        let meets = !batch.parts.get_mut(RENDEZVOUS).ops.is_empty();
        MEETINGS.set(MEETINGS.get() + usize::from(meets));
    }));
    let query = "FT.SEARCH i old LIMIT 0 1";
    let replies = run(
        &machine,
        client,
        &format!("{query}; HSET a t new; {query}; DEL b; {query}"),
    );
    let found = |count, key| format!("*3 :{count} $1 {key} *2 $1 t $3 old");
    assert_eq!(
        replies,
        format!("{} :0 {} :1 *1 :0", found(2, "a"), found(1, "b"))
    );
    assert_eq!(MEETINGS.get(), 0);
    let replies = run(
        &machine,
        client,
        &format!("HSET a t old; {query}; FLUSHALL"),
    );
    assert_eq!(replies, format!(":0 {} +OK", found(1, "a")));
}

#[test]
fn queries_give_the_serial_answers_while_keys_are_evicted() {
    let is_ours = |family: Option<&str>| family == Some("search");
    assert!(check_families(is_ours, rounds(3), Some(8000)).evictions > 10);
}
