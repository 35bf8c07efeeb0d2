//! The settings of access control.

use super::setting::Syntax::{self, Choice, Text};
use super::setting::{Setting, parse_memory};
use super::table::{COUNT, PATH, field, inert};
use super::values::Value;

const ALLOWED_TO: Syntax = Choice(&["no", "yes", "local"]);
/// A lower `maxmemory-clients` would close the connection that comes to raise it.
const MIN_CLIENT_MEMORY: usize = 128 * 1024;

/// Each field is the setting of the same name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    /// Empty for none.
    pub(crate) aclfile: Vec<u8>,
    pub(crate) acllog_max_len: usize,
    acl_pubsub_default: Vec<u8>,
    pub(crate) enable_debug_command: AllowedTo,
    pub(crate) enable_protected_configs: AllowedTo,
    pub(crate) maxmemory_clients: ClientBudget,
    pub(crate) users: Vec<UserLine>,
    /// The old and the new name of each `rename-command` line, with its file and line.
    pub(crate) renames: Vec<([Vec<u8>; 2], String)>,
}

/// A `user` line. `acl` reads its rules.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UserLine {
    /// The name and the rules.
    pub(crate) words: Vec<Vec<u8>>,
    /// Its file and line.
    pub(crate) place: String,
    pub(crate) is_included: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            aclfile: Vec::new(),
            acllog_max_len: 128,
            acl_pubsub_default: b"resetchannels".into(),
            enable_debug_command: AllowedTo::Nobody,
            enable_protected_configs: AllowedTo::Nobody,
            maxmemory_clients: ClientBudget::Bytes(0),
            users: Vec::new(),
            renames: Vec::new(),
        }
    }
}

impl Settings {
    pub(crate) fn gives_all_channels(&self) -> bool {
        self.acl_pubsub_default == b"allchannels"
    }

    /// Keeps a line that is no setting and may come many times, if it is one of those.
    pub(super) fn declare(
        &mut self,
        name: &[u8],
        values: &[Vec<u8>],
        place: &str,
        is_included: bool,
    ) -> Option<Result<(), String>> {
        if name.eq_ignore_ascii_case(b"user") {
            self.users.push(UserLine {
                words: values.to_vec(),
                place: place.into(),
                is_included,
            });
            Some(Ok(()))
        } else if name.eq_ignore_ascii_case(b"rename-command") {
            let Ok(pair) = values.to_vec().try_into() else {
                return Some(Err(
                    "rename-command: takes a command and its new name".into()
                ));
            };
            self.renames.push((pair, place.into()));
            Some(Ok(()))
        } else {
            None
        }
    }
}

/// Which clients may do something that is off by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AllowedTo {
    Nobody,
    All,
    Local,
}

impl AllowedTo {
    pub(crate) fn includes(self, is_local: bool) -> bool {
        self == Self::All || (self == Self::Local && is_local)
    }
}

impl Value for AllowedTo {
    fn text(&self) -> Vec<u8> {
        ["no", "yes", "local"][*self as usize].into()
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let mut all = [Self::Nobody, Self::All, Self::Local].into_iter();
        *self = all
            .find(|value| value.text() == text)
            .ok_or("unknown word")?;
        Ok(())
    }
}

/// `maxmemory-clients`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientBudget {
    Bytes(usize),
    /// Of `maxmemory`. It is not zero.
    Percent(usize),
}

impl ClientBudget {
    #[inline]
    pub(crate) fn is_set(self) -> bool {
        self != Self::Bytes(0)
    }

    /// The limit, if there is one.
    #[inline]
    pub(crate) fn bytes(self, maxmemory: usize) -> Option<usize> {
        match self {
            Self::Bytes(bytes) => (bytes > 0).then(|| bytes.max(MIN_CLIENT_MEMORY)),
            Self::Percent(share) => {
                (maxmemory > 0).then(|| (maxmemory / 100 * share).max(MIN_CLIENT_MEMORY))
            }
        }
    }
}

impl Value for ClientBudget {
    fn text(&self) -> Vec<u8> {
        match self {
            Self::Bytes(bytes) => bytes.text(),
            Self::Percent(share) => format!("{share}%").into(),
        }
    }

    fn assign(&mut self, text: &[u8]) -> Result<(), String> {
        let share = text.strip_suffix(b"%").map(tessera_protocol::parse_integer);
        *self = match (
            share,
            parse_memory(text).and_then(|bytes| i64::try_from(bytes).ok()),
        ) {
            (Some(Some(0)), _) => Self::Bytes(0),
            (Some(Some(share @ 1..=100)), _) => Self::Percent(share as usize),
            (Some(Some(101..)), _) => {
                return Err("percentage argument must be less or equal to 100".into());
            }
            (None, Some(bytes)) => Self::Bytes(bytes as usize),
            _ => return Err("argument must be a memory or percent value".into()),
        };
        Ok(())
    }
}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    field!("aclfile", PATH, access.aclfile, "The file that declares the users, in place of `user` lines. Empty for none.").fixed(),
    field!("acllog-max-len", COUNT, access.acllog_max_len, "How many denials ACL LOG keeps."),
    field!("acl-pubsub-default", Choice(&["allchannels", "resetchannels"]), access.acl_pubsub_default,
        "Whether a new user or selector may use every channel, or none."),
    field!("enable-debug-command", ALLOWED_TO, access.enable_debug_command, "Which clients may use DEBUG.").fixed(),
    inert("enable-module-command", ALLOWED_TO, "no", "Modules cannot be loaded").fixed(),
    field!("enable-protected-configs", ALLOWED_TO, access.enable_protected_configs,
        "Which clients may change the settings that say where the server writes.").fixed(),
    field!("maxmemory-clients", Text("size"), access.maxmemory_clients,
        "Close the largest clients when the buffers of all pass this size, or a share of `maxmemory` such as `5%`. 0 is no limit."),
];
