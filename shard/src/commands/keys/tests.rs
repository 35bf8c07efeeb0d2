//! The keyspace events of the string, key and bitmap commands. The expectations are Redis 8.8's.

use tessera_protocol::Reply;

use crate::{
    Caller, Context, Db, EventClass, OwnedArgs, Push, Pushes, Settings, Shard, Topic, families,
};

/// Runs each command in turn, and compares its events, written as `name:key`.
fn check(script: &[(&str, &str)]) {
    let settings = Settings {
        notify_keyspace_events: EventClass::all() - EventClass::KEYSPACE,
        ..Settings::default()
    };
    let (mut shards, mut context) = ([Shard::new(0, 1, settings, 1)], Context::default());
    context.now = 1000;
    Db::new(&mut shards, &mut context).subscribe(Topic::Pattern, b"*");
    for (line, expected) in script {
        let (name, args) = line.split_once(' ').unwrap();
        let mut commands = families().flat_map(|(_, commands)| commands);
        let command = commands.find(|command| command.name == name).unwrap();
        let args: OwnedArgs = args.split(' ').collect();
        let (caller, reply) = (Caller::default(), &mut Reply::default());
        Db::new(&mut shards, &mut context).call(
            command,
            command.handler,
            caller,
            args.args(),
            reply,
        );
        let Pushes { list, bytes, .. } = std::mem::take(&mut context.pushes);
        let show = |(_, push)| {
            let Push::Message(_, message) = push else {
                panic!("only events are pushed");
            };
            let lines = Vec::from_iter(str::from_utf8(&bytes[message]).unwrap().lines());
            format!("{}:{}", &lines[6]["__keyevent@0__:".len()..], lines[8])
        };
        let events = Vec::from_iter(list.into_iter().map(show));
        assert_eq!(events.join(" "), *expected, "{line}");
    }
}

#[test]
fn a_value_that_changes_keys_is_new_there() {
    check(&[
        ("set s v", "new:s set:s"),
        ("rpush l a", "new:l rpush:l"),
        ("rename s s", ""),
        ("copy s t", "new:t copy_to:t"),
        (
            "rename s l",
            "new:l rename_from:s rename_to:l overwritten:l type_changed:l",
        ),
        ("copy l t replace", "new:t copy_to:t overwritten:t"),
        ("move l 2", "new:l move_from:l move_to:l"),
        ("object|encoding l", ""),
        ("type l", "keymiss:l"),
    ]);
}

#[test]
fn a_deadline_that_has_come_is_only_a_deletion() {
    check(&[
        ("set s v ex 100", "new:s set:s expire:s"),
        ("msetex 1 s v ex 100", "overwritten:s expire:s set:s"),
        ("set s v pxat 1", "del:s"),
        ("set s v pxat 1", ""),
        ("increx n ex 100 enx", "new:n incrby:n expire:n"),
        ("increx n ex 200 enx", "incrby:n"),
        ("increx n persist", "incrby:n persist:n"),
        ("increx n pxat 1", "del:n"),
        ("increx n pxat 1", ""),
    ]);
}

#[test]
fn bits_are_announced_if_they_change_or_the_string_grows() {
    check(&[
        ("setbit b 1 0", "new:b setbit:b"),
        ("setbit b 1 0", ""),
        ("setbit b 9 0", "setbit:b"),
        ("bitfield n overflow fail set u2 100 9", "new:n"),
        ("bitfield n incrby u8 0 0", ""),
        ("bitfield n set u8 0 1", "setbit:n"),
        ("bitop and n none", "keymiss:none del:n"),
    ]);
}
