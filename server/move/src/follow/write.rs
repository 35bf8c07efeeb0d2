//! A write in the source's stream, and whether it does the same on the target.
//!
//! A replica keeps a key until its primary deletes it. The target is no replica, and lets keys and fields
//! expire by its own clock, so a write that comes late may miss what it found on the source.

use tessera_protocol::{Frame, parse_integer};
use tessera_shard::{Args, Command, KeyFlags, Millis, has_timed_fields};

use super::ledger::Expiry;
use crate::client::Reply;

/// Their outcome depends on the clock, on chance, or on keys that they do not name.
const UNREPEATABLE: &[&str] = &[
    "expire",
    "expireat",
    "getex",
    "hexpire",
    "hexpireat",
    "hgetex",
    "hpexpire",
    "increx",
    "pexpire",
    "psetex",
    "setex",
    "sort",
    "spop",
    "topk.add",
    "topk.incrby",
];

/// What must not have expired for a write to do what it did on the source.
#[derive(Clone, Copy)]
enum Need {
    Nothing,
    /// The key's deadline, which is lost with the last of a hash's fields.
    Deadline,
    /// The key or some fields. This is the reply, or an item of it, if they were missing.
    Presence(i64),
    Everything,
}

/// What a write does to its keys' expiry.
#[derive(Clone, Copy)]
enum Change {
    None,
    Replaces(Expiry),
    Deadline(Option<Millis>),
    TimesFields,
    /// The second key gets the first one's.
    Carries {
        keeps_first: bool,
    },
}

pub(super) struct Write<'a> {
    pub(super) name: &'static str,
    /// Each with whether it may change.
    pub(super) keys: Vec<(&'a [u8], bool)>,
    /// `None` if it cannot be repeated.
    rule: Option<(Need, Change)>,
}

pub(super) fn is(word: &[u8], name: &str) -> bool {
    word.eq_ignore_ascii_case(name.as_bytes())
}

/// The options of SET, MSETEX or HSETEX.
#[derive(Default)]
struct Options {
    deadline: Option<Millis>,
    keeps_deadline: bool,
    needs_old_value: bool,
}

impl Options {
    /// `None` if there is one whose effect is not known to be the same later.
    fn parse(mut args: Args) -> Option<Self> {
        let mut options = Self::default();
        while let Some(word) = args.next() {
            match &*word.to_ascii_lowercase() {
                b"pxat" => options.deadline = Some(args.integer().ok()?),
                b"keepttl" => (options.keeps_deadline, options.needs_old_value) = (true, true),
                b"xx" | b"fxx" => options.needs_old_value = true,
                b"ifeq" | b"ifne" | b"ifdeq" | b"ifdne" => {
                    options.needs_old_value = args.next().is_some()
                }
                b"nx" | b"fnx" | b"get" => {}
                b"fields" => break,
                _ => return None,
            }
        }
        Some(options)
    }

    fn need(&self, least: Need) -> Need {
        if self.needs_old_value {
            Need::Everything
        } else {
            least
        }
    }

    fn of_strings(self) -> (Need, Change) {
        let change = match self.keeps_deadline {
            true => Change::None,
            false => Change::Replaces(Expiry {
                deadline: self.deadline,
                has_timed_fields: false,
            }),
        };
        (self.need(Need::Nothing), change)
    }
}

fn rule(name: &str, args: Args) -> Option<(Need, Change)> {
    let number = |at| parse_integer(args.get(at)?);
    let after = |count| {
        let mut rest = args;
        rest.split_off(count).map(|_| rest)
    };
    Some(match name {
        "del" | "unlink" | "getdel" | "getset" | "mset" | "msetnx" | "setnx" => {
            (Need::Nothing, Change::Replaces(Expiry::default()))
        }
        "set" => Options::parse(after(2)?)?.of_strings(),
        "msetex" => {
            let pairs = usize::try_from(number(0)?).ok()?;
            Options::parse(after(pairs.checked_mul(2)? + 1)?)?.of_strings()
        }
        "restore" | "restore-asking" => {
            let expiry = Expiry {
                deadline: Some(number(1)?).filter(|time| *time != 0),
                has_timed_fields: has_timed_fields(args.get(2)?),
            };
            let is_absolute = expiry.deadline.is_none() || after(3)?.any(|it| is(it, "ABSTTL"));
            is_absolute.then_some((Need::Nothing, Change::Replaces(expiry)))?
        }
        "pexpireat" => (Need::Presence(0), Change::Deadline(Some(number(1)?))),
        "persist" => (Need::Presence(0), Change::Deadline(None)),
        "rename" | "renamenx" | "copy" => {
            let keeps_first = name == "copy";
            (Need::Everything, Change::Carries { keeps_first })
        }
        "hdel" => (Need::Nothing, Change::None),
        "hset" | "hmset" | "hsetnx" => (Need::Deadline, Change::None),
        "hsetex" => {
            let options = Options::parse(after(1)?)?;
            let change = options
                .deadline
                .map_or(Change::None, |_| Change::TimesFields);
            (options.need(Need::Deadline), change)
        }
        "hincrby" => (Need::Presence(number(2)?), Change::None),
        "hpexpireat" => (Need::Presence(-2), Change::TimesFields),
        "hpersist" => (Need::Presence(-2), Change::None),
        _ if UNREPEATABLE.contains(&name) => return None,
        _ => (Need::Everything, Change::None),
    })
}

impl<'a> Write<'a> {
    /// `args` and `words` are both what follows the command's name. `None` if it has no key.
    pub(super) fn new(command: &Command, args: Args, words: &[&'a [u8]]) -> Option<Self> {
        let mut keys = Vec::new();
        command.find_keys(args, |at, flags| {
            keys.extend(
                words
                    .get(at)
                    .map(|key| (*key, !flags.contains(KeyFlags::RO))),
            );
        })?;
        (!keys.is_empty()).then(|| Self {
            name: command.name,
            keys,
            rule: rule(command.name, args),
        })
    }

    pub(super) fn is_repeatable(&self) -> bool {
        self.rule.is_some()
    }

    /// Whether the target, which gave this reply no later than `now`, has surely found a key as the
    /// source did.
    pub(super) fn has_found(&self, expiry: Expiry, reply: &Frame, now: Millis) -> bool {
        match self.rule.map_or(Need::Everything, |(need, _)| need) {
            Need::Nothing => true,
            _ if expiry.deadline.is_some_and(|deadline| deadline <= now) => false,
            _ if !expiry.has_timed_fields => true,
            Need::Deadline => expiry.deadline.is_none(),
            Need::Presence(missing) => {
                let missing = Frame::Integer(missing);
                *reply != missing && !reply.items().contains(&missing)
            }
            Need::Everything => false,
        }
    }

    /// The expiry that it leaves to the key in this place, if that is another than `own`.
    pub(super) fn leaves(&self, at: usize, own: Expiry, first: Expiry) -> Option<Expiry> {
        let left = match self.rule?.1 {
            Change::Replaces(expiry) => expiry,
            Change::Deadline(deadline) => Expiry { deadline, ..own },
            Change::TimesFields => Expiry {
                has_timed_fields: true,
                ..own
            },
            Change::Carries { .. } if at == 1 => first,
            Change::Carries { keeps_first: false } => Expiry::default(),
            Change::Carries { .. } | Change::None => own,
        };
        (left != own).then_some(left)
    }
}

/// XADD or XTRIM as Redis records it, in the parts that it takes from a client.
pub(super) struct StreamWrite<'a> {
    /// It is empty if the message was a duplicate.
    pub(super) plain: Vec<&'a [u8]>,
    /// If the message has a name, an XADD that gives it to the same entry in a new stream.
    pub(super) named: Option<Vec<&'a [u8]>>,
}

impl<'a> StreamWrite<'a> {
    /// `None` if the request can be sent as it is.
    pub(super) fn split(words: &[&'a [u8]]) -> Option<Self> {
        let (head, mut rest) = words.split_at_checked(2)?;
        let (mut plain, mut sender) = (head.to_vec(), None);
        while let [option, next, ..] = rest {
            match &*option.to_ascii_lowercase() {
                b"idmp" => sender = Some(rest.split_off(..3)?),
                b"idmpauto" => sender = Some(rest.split_off(..2)?),
                // An approximate trim is recorded as an exact one, whose limit means nothing.
                b"limit" => _ = rest.split_off(..2),
                b"maxlen" | b"minid" => {
                    plain.extend(rest.split_off(..2 + usize::from(*next == b"="))?)
                }
                b"nomkstream" | b"keepref" | b"delref" | b"acked" => {
                    plain.extend(rest.split_off(..1)?)
                }
                _ => break,
            }
        }
        plain.extend(rest);
        if sender.is_some() && *rest.first()? == b"*" {
            (plain, sender) = (Vec::new(), None);
        }
        let named = sender.map(|sender| [head, sender, rest].concat());
        (plain.len() < words.len()).then_some(Self { plain, named })
    }
}

#[cfg(test)]
mod tests {
    use tessera_shard::OwnedArgs;

    use super::*;
    use crate::scratch;

    const NOW: Millis = 100;
    const fn expiry(deadline: Option<Millis>, has_timed_fields: bool) -> Expiry {
        Expiry {
            deadline,
            has_timed_fields,
        }
    }

    fn words(line: &str) -> Vec<&[u8]> {
        line.split(' ').map(str::as_bytes).collect()
    }

    fn write(line: &str) -> Write<'_> {
        let (_, command) = scratch::command(&words(line)).unwrap();
        let words = &words(line)[command.words..];
        Write::new(command, OwnedArgs::from_iter(words).args(), words).unwrap()
    }

    #[test]
    fn a_late_write_is_sound_only_if_it_needs_nothing_that_may_have_expired() {
        let (past, future) = (expiry(Some(NOW), false), expiry(Some(NOW + 1), false));
        let (timed, both) = (expiry(None, true), expiry(Some(NOW + 1), true));
        for (line, expiry, reply, is_sound) in [
            ("SET k PXAT NX", past, 1, true),
            ("SET k v KEEPTTL", past, 1, false),
            ("MSETEX 1 k v XX", past, 1, false),
            ("PERSIST k", past, 1, false),
            ("INCR k", future, 1, true),
            ("XGROUP SETID k g 1-1", past, 1, false),
            ("HSET k f v", timed, 1, true),
            ("HSET k f v", both, 1, false),
            ("HSETEX k KEEPTTL FIELDS 1 f v", timed, 1, false),
            ("HINCRBY k f 5", timed, 5, false),
            ("HINCRBY k f 5", timed, 6, true),
            ("HPERSIST k FIELDS 1 f", timed, -2, false),
            ("COPY k l", timed, 1, false),
        ] {
            let reply = Frame::Integer(reply);
            assert_eq!(
                write(line).has_found(expiry, &reply, NOW),
                is_sound,
                "{line}"
            );
        }
        for line in [
            "SET k v PX 5",
            "RESTORE k 5 v",
            "TOPK.ADD k a",
            "EXPIRE k 5",
        ] {
            assert!(!write(line).is_repeatable(), "{line}");
        }
    }

    #[test]
    fn deadlines_follow_the_writes() {
        let (old, first) = (expiry(Some(1), false), expiry(Some(2), true));
        for (line, at, left) in [
            ("SET k v IFEQ keepttl PXAT 7", 0, expiry(Some(7), false)),
            ("MSETEX 2 k v l w PXAT 7", 1, expiry(Some(7), false)),
            ("RESTORE k 7 \x18 ABSTTL", 0, expiry(Some(7), true)),
            ("HSETEX k PXAT 7 FIELDS 1 ex v", 0, expiry(Some(1), true)),
            ("RENAME k l", 0, Expiry::default()),
            ("RENAME k l", 1, first),
            ("COPY k l", 0, old),
            ("SUNIONSTORE k l", 1, old),
        ] {
            assert_eq!(
                write(line).leaves(at, old, first).unwrap_or(old),
                left,
                "{line}"
            );
        }
    }

    #[test]
    fn a_stream_write_loses_what_only_a_primary_may_send() {
        let split = |line| StreamWrite::split(&words(line)).map(|it| (it.plain, it.named));
        assert_eq!(split("XADD limit MAXLEN = 5 1-1 idmp limit"), None);
        assert_eq!(
            split("XTRIM s MINID = 5 LIMIT 9 ACKED"),
            Some((words("XTRIM s MINID = 5 ACKED"), None))
        );
        assert_eq!(split("XADD s IDMP p m * f v"), Some((Vec::new(), None)));
        let (plain, named) = (
            words("XADD s MAXLEN 5 1-1 f v"),
            words("XADD s IDMPAUTO p 1-1 f v"),
        );
        assert_eq!(
            split("XADD s IDMPAUTO p MAXLEN 5 1-1 f v"),
            Some((plain, Some(named)))
        );
    }
}
