//! Programs that depend on the place of a push among replies, with the bytes that Redis gives them.

use super::machine::{Address, Machine, START_MICROS};
use super::recorder::Recorder;
use super::talk::{announcing, output, run, send};
use crate::config::Config;
use crate::order::WriteOutcome;

const STALE_K: &str = ">2 $10 invalidate *1 $1 k";

/// Runs a test on several numbers of shards, with three clients.
fn on_each(config: Config, test: impl Fn(&Machine, [Address; 3])) {
    for shards in [1, 2, 3, 8] {
        let machine = Machine::new(config.clone(), shards, 0);
        test(&machine, [(); 3].map(|()| machine.connect()));
    }
}

/// Lets a client's core take turns while the others do not.
fn hurry(machine: &Machine, client: Address) {
    (0..8).for_each(|_| _ = machine.threads[client.core].borrow_mut().step(START_MICROS));
}

#[test]
fn an_invalidation_precedes_the_job_that_was_pushed_after_it() {
    for writes in [
        "MULTI; SET k new; LPUSH q job; EXEC",
        "SET k new; LPUSH q job",
        r#"EVAL "redis.call('set', 'k', 1) redis.call('lpush', 'q', 'job')" 0"#,
    ] {
        on_each(Config::default(), |machine, [worker, writer, _]| {
            run(
                machine,
                worker,
                "HELLO 3; CLIENT TRACKING on; GET k; BLPOP q 0",
            );
            run(machine, writer, writes);
            assert_eq!(output(machine, worker), format!("{STALE_K} *2 $1 q $3 job"));
        });
    }
}

#[test]
fn an_event_precedes_what_follows_its_write() {
    on_each(announcing(), |machine, [subscriber, writer, _]| {
        run(machine, subscriber, "SUBSCRIBE __keyspace@0__:k done");
        run(machine, writer, "INCR k");
        output(machine, subscriber);
        send(machine, writer, "INCR k; PUBLISH done x");
        hurry(machine, writer);
        assert_eq!(
            run(machine, subscriber, "UNSUBSCRIBE done"),
            "*3 $7 message $16 __keyspace@0__:k $6 incrby *3 $7 message $4 done $1 x \
             *3 $11 unsubscribe $4 done :1"
        );
    });
}

#[test]
fn a_redirected_invalidation_precedes_a_later_pong() {
    on_each(Config::default(), |machine, [target, tracker, writer]| {
        run(machine, target, "HELLO 3");
        run(
            machine,
            tracker,
            &format!("CLIENT TRACKING on REDIRECT {}; GET k", target.id),
        );
        send(machine, writer, "SET k 1");
        hurry(machine, writer);
        assert_eq!(run(machine, target, "PING"), format!("{STALE_K} +PONG"));
    });
}

#[test]
fn a_pipeline_gets_its_own_pushes_between_its_replies() {
    on_each(Config::default(), |machine, [client, ..]| {
        run(machine, client, "HELLO 3; CLIENT TRACKING on; SUBSCRIBE c");
        assert_eq!(
            run(
                machine,
                client,
                "GET k; SET k 1; PING; PUBLISH c m; GET k; RENAME k b; GET k"
            ),
            format!("_ +OK {STALE_K} +PONG :1 >3 $7 message $1 c $1 m $1 1 +OK {STALE_K} _")
        );
    });
}

#[test]
fn the_keys_of_one_command_share_a_broadcast() {
    on_each(Config::default(), |machine, [listener, writer, _]| {
        run(machine, listener, "HELLO 3; CLIENT TRACKING on BCAST");
        run(machine, writer, "MSET b 1 a 1 k 1 b 2; SET k 2");
        let shared = ">2 $10 invalidate *3 $1 a $1 b $1 k";
        assert_eq!(output(machine, listener), format!("{shared} {STALE_K}"));
    });
}

#[test]
fn a_disk_that_fails_holds_back_no_invalidation() {
    on_each(Config::default(), |machine, [reader, writer, waiter]| {
        run(machine, reader, "HELLO 3; CLIENT TRACKING on; GET k");
        run(machine, waiter, "BLPOP q 0");
        let (_recorder, order) = (Recorder::new(machine), machine.server.order);
        let write = |outcome| {
            order.journal.take(std::time::Duration::ZERO, order);
            order.journal.written(outcome, order);
            [reader, writer, waiter].map(|client| output(machine, client))
        };
        assert_eq!(run(machine, writer, "SET k 1; LPUSH q job"), "");
        assert_eq!(write(WriteOutcome::FailedUnderAlways), [STALE_K, "", ""]);
        assert_eq!(run(machine, reader, "GET k"), "$1 1");
        assert_eq!(
            write(WriteOutcome::Stored),
            ["", "+OK :1", "*2 $1 q $3 job"]
        );
    });
}

#[test]
fn nothing_is_built_for_events_that_nobody_hears() {
    let machine = Machine::new(announcing(), 2, 0);
    let [writer, subscriber] = [(); 2].map(|()| machine.connect());
    run(&machine, subscriber, "SUBSCRIBE other");
    send(&machine, writer, "SET a 1; SET b 1");
    hurry(&machine, writer);
    assert_eq!(machine.server.order.notifier.memory(), 0);
    assert_eq!(output(&machine, writer), "+OK +OK");
}

#[test]
fn a_target_s_protocol_changes_in_its_place() {
    on_each(Config::default(), |machine, [target, tracker, _]| {
        let track = format!("CLIENT TRACKING on REDIRECT {}; GET k", target.id);
        run(machine, tracker, &track);
        let replies = run(machine, target, "HELLO 3; SET k 1; PING");
        assert!(
            replies.ends_with(&format!("+OK {STALE_K} +PONG")),
            "{replies}"
        );
        run(machine, tracker, "GET k");
        let replies = run(machine, target, "HELLO 2; SET k 2; PING");
        assert!(replies.ends_with("+OK +PONG"), "{replies}");
    });
}

#[test]
fn an_invalidation_precedes_the_reply_to_quit() {
    on_each(Config::default(), |machine, [client, ..]| {
        run(machine, client, "HELLO 3; CLIENT TRACKING on; GET k");
        assert_eq!(
            run(machine, client, "SET k 1; QUIT"),
            format!("+OK {STALE_K} +OK")
        );
    });
}

#[test]
fn messages_past_a_subscriber_s_limit_are_not_built() {
    let mut config = Config::default();
    config.client_output_buffer_limit.pubsub.hard = 100_000;
    let machine = Machine::new(config, 2, 0);
    let [writer, greedy, _, modest] = [(); 4].map(|()| machine.connect());
    let patterns = Vec::from_iter((1..=200).map(|stars| "*".repeat(stars)));
    run(
        &machine,
        greedy,
        &format!("PSUBSCRIBE {}", patterns.join(" ")),
    );
    run(&machine, modest, "SUBSCRIBE {b}");
    let payload = "x".repeat(10_000);
    send(&machine, writer, &format!("PUBLISH {{b}} {payload}"));
    hurry(&machine, writer);
    assert!((100_000..150_000).contains(&machine.server.order.notifier.memory()));
    assert_eq!(output(&machine, writer), ":201");
    assert!(output(&machine, modest).ends_with(&payload));
    assert_eq!(run(&machine, writer, "PUBSUB NUMPAT"), ":0");
}
