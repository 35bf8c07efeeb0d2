//! Users that are declared in `aclfile` or in the configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::user::words;
use super::{Access, DEFAULT_USER, User, is_valid_name};
use crate::config::access::UserLine;
use crate::config::rewrite::Lines;
use crate::config::{Config, ConfigError, lines, read_bounded};
use crate::host::files;

/// A broken file's further faults are not listed.
const MAX_FAULTS: usize = 20;

type Declared = BTreeMap<Arc<[u8]>, User>;

/// `words` are a name and its rules. The error repeats nothing that may be a password.
fn declare(users: &mut Declared, words: &[&[u8]], all_channels: bool) -> Result<(), String> {
    let (name, rules) = (words.split_first().filter(|(name, _)| is_valid_name(name)))
        .ok_or("a user needs a name without spaces")?;
    if users.contains_key(*name) {
        return Err(format!("Duplicate user '{}' found", name.escape_ascii()));
    }
    let mut user = User::new(name, all_channels);
    (user.apply_all(rules, all_channels)).map_err(|error| error.cause())?;
    users.insert(user.name.clone(), user);
    Ok(())
}

fn declare_owned(
    users: &mut Declared,
    words: &[Vec<u8>],
    all_channels: bool,
) -> Result<(), String> {
    declare(
        users,
        &Vec::from_iter(words.iter().map(Vec::as_slice)),
        all_channels,
    )
}

/// Checks each `user` line of the configuration by itself.
pub(crate) fn check_declarations(config: &Config) -> Result<(), ConfigError> {
    config.access.users.iter().try_for_each(|line| {
        declare_owned(&mut Declared::new(), &line.words, false)
            .map_err(|cause| ConfigError::new(&line.place, format!("user: {cause}")))
    })
}

pub(super) fn parse(text: &[u8], source: &str, all_channels: bool) -> Result<Declared, String> {
    let (mut users, mut faults) = (Declared::new(), Vec::new());
    for (line, number) in lines(text).zip(1..) {
        match &words(line).collect::<Vec<_>>()[..] {
            [] | [[b'#', ..], ..] => {}
            [keyword, words @ ..] if keyword.eq_ignore_ascii_case(b"user") && !words.is_empty() => {
                let fault = declare(&mut users, words, all_channels).err();
                faults.extend(fault.map(|cause| format!("{source}:{number}: {cause}. ")));
            }
            _ => faults.push(format!(
                "{source}:{number} should start with user keyword followed by the username. "
            )),
        }
        if faults.len() == MAX_FAULTS {
            break;
        }
    }
    match faults.is_empty() {
        true => Ok(users),
        false => Err(faults.concat()
            + "WARNING: ACL errors detected, no change to the previously active ACL rules was performed"),
    }
}

fn path_in(config: &Config) -> &Path {
    Path::new(OsStr::from_bytes(&config.access.aclfile))
}

impl Access {
    /// The `user` lines for CONFIG REWRITE, unless `aclfile` has the users.
    pub(crate) fn config_lines(&self, config: &Config) -> Option<Lines> {
        let values = |user: &Arc<User>| words(&user.line()).skip(1).map(Vec::from).collect();
        config.access.aclfile.is_empty().then(|| Lines {
            name: "user",
            values: self.users().iter().map(values).collect(),
        })
    }

    /// Puts the configuration's users into force.
    pub(crate) fn take_first_users(&self, config: &Config) -> Result<(), String> {
        let settings = &config.access;
        if !settings.aclfile.is_empty() {
            if !settings.users.is_empty() {
                return Err(
                    "users can be declared in aclfile or by `user` lines, but not in both".into(),
                );
            }
            if !config.requirepass.is_empty() {
                tracing::warn!("Ignoring requirepass, because aclfile declares the users");
            }
            return self.load(config);
        }
        let mut users = Declared::new();
        // CONFIG REWRITE writes every user to the main file, also those of included ones.
        let own = settings.users.iter().filter(|line| !line.is_included);
        let own: BTreeSet<_> = own.map(|line| line.words.first()).collect();
        let holds = |line: &&UserLine| !line.is_included || !own.contains(&line.words.first());
        for UserLine { words, .. } in settings.users.iter().filter(holds) {
            declare_owned(&mut users, words, settings.gives_all_channels())
                .map_err(|cause| format!("user: {cause}"))?;
        }
        (users.entry(DEFAULT_USER.into()))
            .or_insert_with(|| User::initial().with_only_password(&config.requirepass));
        self.replace_users(users);
        Ok(())
    }

    /// Replaces all users by those of `aclfile`, unless that has a fault.
    pub(crate) fn load(&self, config: &Config) -> Result<(), String> {
        let source = path_in(config).display().to_string();
        let text = (File::open(path_in(config)).and_then(read_bounded))
            .map_err(|error| format!("Error loading ACLs, opening file '{source}': {error}"))?;
        let mut users = parse(&text, &source, config.access.gives_all_channels())?;
        users
            .entry(DEFAULT_USER.into())
            .or_insert_with(User::initial);
        self.replace_users(users);
        Ok(())
    }

    /// Replaces `aclfile` in one step.
    pub(crate) fn save(&self, config: &Config) -> io::Result<()> {
        let path =
            (path_in(config).canonicalize()).or_else(|_| std::path::absolute(path_in(config)))?;
        let lines = Vec::from_iter(
            self.users()
                .iter()
                .map(|user| [user.line(), b"\n".into()].concat()),
        );
        files::replace_keeping_mode(&path, &lines.concat())
    }
}
