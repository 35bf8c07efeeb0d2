//! A request as the slow log and MONITOR show it: in the client's spelling, and without secrets.

use tessera_shard::Args;

use crate::command::Entry;

const REDACTED: &[u8] = b"(redacted)";
/// A command's name begins within this many bytes of its request.
const NAME_WITHIN: usize = 64;
/// Beside those that end in `pass` or `password`.
const SECRET_SETTINGS: [&str; 4] = ["masterauth", "masteruser", "primaryauth", "primaryuser"];

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) entry: &'static Entry,
    /// The command's name, and the subcommand's if it is one.
    name: [&'a [u8]; 2],
    args: Args<'a>,
}

impl<'a> Request<'a> {
    /// `words` begin with the name.
    pub(crate) fn from_words(entry: &'static Entry, mut words: Args<'a>) -> Self {
        let mut name = (words.split_off(entry.command.words).into_iter()).flatten();
        Self {
            entry,
            name: [(); 2].map(|()| name.next().unwrap_or_default()),
            args: words,
        }
    }

    /// `bytes` begin where the request does. No span is kept for a name, so it is looked for.
    pub(crate) fn from_bytes(entry: &'static Entry, bytes: &'a [u8], args: Args<'a>) -> Self {
        let spelling = |word: &'static str| {
            let mut places = bytes.windows(word.len().max(1)).take(NAME_WITHIN);
            (places.find(|place| place.eq_ignore_ascii_case(word.as_bytes())))
                .unwrap_or(word.as_bytes())
        };
        let full = entry.command.name;
        let name = full.split_once('|').unwrap_or((full, ""));
        Self {
            entry,
            name: <[_; 2]>::from(name).map(spelling),
            args,
        }
    }

    pub(crate) fn words(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        let (name_len, mut args) = (self.entry.command.words, self.args);
        let mut censor = Censor {
            command: self.entry.command.name,
            ..Censor::default()
        };
        (0..name_len + args.len()).map(move |at| match at.checked_sub(name_len) {
            None => self.name[at],
            Some(index) => censor.pass(index, args.next().unwrap_or_default()),
        })
    }
}

/// Goes through a command's arguments in order.
#[derive(Default)]
struct Censor {
    command: &'static str,
    /// How many of the next arguments are secret.
    secrets: usize,
    /// Only keys follow.
    has_ended: bool,
    is_name_next: bool,
}

impl Censor {
    fn pass<'a>(&mut self, index: usize, arg: &'a [u8]) -> &'a [u8] {
        if self.secrets > 0 {
            self.secrets -= 1;
            return REDACTED;
        }
        let is = |word: &str| arg.eq_ignore_ascii_case(word.as_bytes());
        match self.command {
            "auth" | "acl|setuser" | "acl|getuser" | "acl|deluser" => return REDACTED,
            // A client may be named `auth`.
            "hello" if self.is_name_next => self.is_name_next = false,
            "hello" if is("auth") => self.secrets = 2,
            "hello" => self.is_name_next = is("setname"),
            "config|set" if index.is_multiple_of(2) && is_secret_setting(arg) => self.secrets = 1,
            "migrate" if index < 5 || self.has_ended => {}
            "migrate" if is("auth") => self.secrets = 1,
            "migrate" if is("auth2") => self.secrets = 2,
            "migrate" => self.has_ended = is("keys"),
            _ => {}
        }
        arg
    }
}

fn is_secret_setting(name: &[u8]) -> bool {
    let ends_in = |end: &str| {
        let start = name.len().saturating_sub(end.len());
        name[start..].eq_ignore_ascii_case(end.as_bytes())
    };
    ["pass", "password"]
        .into_iter()
        .chain(SECRET_SETTINGS)
        .any(ends_in)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_redacted_and_nothing_else() {
        for (command, args, shown) in [
            ("auth", "user secret", "* *"),
            ("acl|setuser", "alice on >secret", "* * *"),
            (
                "hello",
                "3 AUTH user secret SETNAME me",
                "3 AUTH * * SETNAME me",
            ),
            (
                "config|set",
                "dir pass RequirePass secret hz 5",
                "dir pass RequirePass * hz 5",
            ),
            (
                "config|set",
                "masterauth a tls-key-file-pass b",
                "masterauth * tls-key-file-pass *",
            ),
            (
                "migrate",
                "host 1 auth 0 5 COPY AUTH secret",
                "host 1 auth 0 5 COPY AUTH *",
            ),
            (
                "migrate",
                "h 1 k 0 5 auth2 a b KEYS auth c",
                "h 1 k 0 5 auth2 * * KEYS auth c",
            ),
            (
                "hello",
                "3 SETNAME auth AUTH a b",
                "3 SETNAME auth AUTH * *",
            ),
            ("set", "auth pass", "auth pass"),
        ] {
            let mut censor = Censor {
                command,
                ..Censor::default()
            };
            let passed = (args.split(' ').enumerate())
                .map(|(index, arg)| censor.pass(index, arg.as_bytes()));
            let passed = String::from_utf8(passed.collect::<Vec<_>>().join(&b' ')).unwrap();
            assert_eq!(passed, shown.replace('*', "(redacted)"));
        }
    }
}
