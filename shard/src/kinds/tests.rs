use std::collections::BTreeSet;

use fastrand::Rng;
use tessera_protocol::Frame;

use super::Kind;
use crate::rdb::codec::Codec;
use crate::testing::{Keyspace, load};
use crate::{EventClass, Settings, acl_categories, families};

#[test]
fn names_are_distinct_and_a_modules_has_nine_letters() {
    let names: BTreeSet<_> = Kind::all().map(Kind::name).collect();
    assert_eq!(names.len(), Kind::all().count());
    for kind in Kind::all().filter(|kind| matches!(kind.descriptor().codec, Codec::Module(_))) {
        let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        assert!(kind.name().len() == 9 && kind.name().bytes().all(is_letter));
    }
}

#[test]
fn a_listed_type_has_its_commands_and_category() {
    let is_ours = |(_, commands): &(_, &[crate::Command])| commands[0].name == "rd.add";
    let (group, _) = families().find(is_ours).unwrap();
    assert_eq!((group.name(), group.category()), ("rd", Some("readings")));
    assert_eq!(acl_categories().last(), Some(&"readings"));
}

#[test]
fn a_listed_type_is_an_ordinary_key() {
    let settings = Settings {
        notify_keyspace_events: EventClass::KEYEVENT | EventClass::MODULE,
        ..Settings::default()
    };
    let (mut keyspace, rng) = (Keyspace::new(2, &settings), &mut Rng::with_seed(1));
    let channel = b"__keyevent@0__:rd.add";
    crate::Db::new(&mut keyspace.shards, &mut keyspace.context)
        .subscribe(crate::Topic::Channel, channel);
    for (line, expected) in [
        ("rd.add a 7", Frame::Integer(1)),
        ("type a", Frame::Status("Readings-".into())),
        ("object|encoding a", Frame::Bulk("vector".into())),
        ("copy a b", Frame::Integer(1)),
        ("rd.add b 8", Frame::Integer(2)),
        ("rd.add a 9", Frame::Integer(2)),
    ] {
        assert_eq!(keyspace.run(line, rng), expected, "{line}");
    }
    let wrong = keyspace.run("get a", rng);
    assert!(matches!(wrong, Frame::Error(text) if text.starts_with(b"WRONGTYPE")));
    assert_eq!(keyspace.context.pushes.list.len(), 3);

    let Frame::Bulk(payload) = keyspace.run("dump b", rng) else {
        panic!("the key exists");
    };
    keyspace.call(
        b"restore",
        [&b"c"[..], b"0", &payload].into_iter().collect(),
    );
    assert_eq!(keyspace.run("dump c", rng), Frame::Bulk(payload));
}

#[test]
fn a_listed_type_is_counted_saved_in_steps_and_freed_in_the_background() {
    let (mut keyspace, rng) = (
        Keyspace::new(1, &Settings::default()),
        &mut Rng::with_seed(1),
    );
    (0..10_000).for_each(|_| _ = keyspace.run("rd.add a ####", rng));
    assert!(keyspace.shards[0].usage().dataset > 80_000);
    let before = keyspace.data();
    keyspace.begin(1024);
    while keyspace.step(rng) {
        keyspace.run("rd.add a #", rng);
    }
    assert!(keyspace.pieces > 20);
    assert_eq!(load(&keyspace.finish()), before);
    keyspace.run("del a", rng);
    assert_eq!(keyspace.context.garbage.len(), 1);
}
