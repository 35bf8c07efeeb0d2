//! A user, and the rules that make one.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexSet;
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::DEFAULT_USER;
use super::selector::{Selector, is_one_word};

/// A password's SHA-256 in lower-case hexadecimal.
type Hash = [u8; 64];

#[derive(Clone)]
pub(crate) struct User {
    pub(crate) name: Arc<[u8]>,
    /// Tells it from a deleted user of the same name.
    pub(super) serial: u64,
    pub(super) is_enabled: bool,
    pub(super) takes_any_password: bool,
    /// Only reported: every payload is checked.
    skips_sanitizing: bool,
    pub(crate) passwords: IndexSet<Hash>,
    /// The first is the one that rules outside parentheses change.
    pub(crate) selectors: Vec<Selector>,
    pub(super) is_unrestricted: bool,
}

/// What is wrong with a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Syntax,
    UnknownName,
    ArgumentOfSubcommand,
    AfterAllKeys,
    AfterAllChannels,
    BadHash,
    NoSuchPassword,
    Unclosed,
    DatabaseRule,
}

impl Fault {
    fn text(self) -> &'static str {
        match self {
            Self::Syntax => "Syntax error",
            Self::UnknownName => "Unknown command or category name in ACL",
            Self::ArgumentOfSubcommand => "Allowing first-arg of a subcommand is not supported",
            Self::AfterAllKeys => {
                "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does \
                 not have any effect. Try 'resetkeys' to start with an empty list of patterns"
            }
            Self::AfterAllChannels => {
                "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and \
                 does not have any effect. Try 'resetchannels' to start with an empty list of channels"
            }
            Self::BadHash => {
                "The password hash must be exactly 64 characters and contain only lowercase \
                 hexadecimal characters"
            }
            Self::NoSuchPassword => {
                "The password you are trying to remove from the user does not exist"
            }
            Self::Unclosed => "Unmatched parenthesis in selector definition",
            Self::DatabaseRule => {
                "The rules 'db=' and 'resetdbs' are not supported, since a user cannot be kept from a database"
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct RuleError {
    /// Without anything that may be a password.
    rule: Vec<u8>,
    fault: Fault,
}

impl RuleError {
    fn new(rule: &[u8], fault: Fault) -> Self {
        let starts_secret = |at: &usize| {
            b"><#!".contains(&rule[*at]) && (*at == 0 || b"( \t".contains(&rule[at - 1]))
        };
        let rule = match (0..rule.len()).find(starts_secret) {
            Some(at) => [&rule[..=at], b"(redacted)"].concat(),
            None => rule.to_vec(),
        };
        Self { rule, fault }
    }

    /// What ACL SETUSER answers.
    pub(crate) fn reply(&self) -> tessera_shard::CommandError {
        let (before, after) = match self.fault {
            Fault::Unclosed => (
                "ERR Unmatched parenthesis in acl selector starting at '",
                "'.".into(),
            ),
            fault => (
                "ERR Error in ACL SETUSER modifier '",
                format!("': {}", fault.text()),
            ),
        };
        tessera_shard::CommandError::echoing(before, &self.rule, &after)
    }

    /// For a line of a file. A word that is no rule may be a password, so it is not repeated.
    pub(super) fn cause(&self) -> String {
        let (rule, text) = (self.rule.escape_ascii(), self.fault.text());
        match self.fault {
            Fault::UnknownName => format!("Error in applying operation '{rule}': {text}"),
            _ => text.into(),
        }
    }
}

pub(crate) fn is_valid_name(name: &[u8]) -> bool {
    !name.is_empty() && is_one_word(name)
}

fn hash(password: &[u8]) -> Hash {
    let digest = Sha256::digest(password);
    std::array::from_fn(|at| {
        b"0123456789abcdef"[usize::from(digest[at / 2] >> (4 - at % 2 * 4) & 15)]
    })
}

fn parse_hash(text: &[u8]) -> Result<Hash, Fault> {
    let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    (Hash::try_from(text)
        .ok()
        .filter(|hash| hash.iter().all(is_digit)))
    .ok_or(Fault::BadHash)
}

impl User {
    /// A user who is off and may do nothing. `all_channels` is `acl-pubsub-default`.
    pub(super) fn new(name: &[u8], all_channels: bool) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Self {
            name: name.into(),
            serial: SERIALS.fetch_add(1, Relaxed),
            is_enabled: false,
            takes_any_password: false,
            skips_sanitizing: false,
            passwords: IndexSet::new(),
            selectors: vec![Selector::new(all_channels)],
            is_unrestricted: false,
        }
    }

    /// The default user, where nothing declares it.
    pub(super) fn initial() -> Self {
        let mut user = Self::new(DEFAULT_USER, true);
        (user.apply_all(&[b"on", b"nopass", b"~*", b"+@all"], true)).expect("these are rules");
        user
    }

    pub(super) fn with_only_password(mut self, password: &[u8]) -> Self {
        self.takes_any_password = password.is_empty();
        self.passwords = IndexSet::from_iter((!password.is_empty()).then(|| hash(password)));
        self
    }

    /// A selector may be one rule, or run from a rule that opens it to one that closes it.
    pub(super) fn apply_all(
        &mut self,
        rules: &[&[u8]],
        all_channels: bool,
    ) -> Result<(), RuleError> {
        let (mut rest, mut joined) = (rules, Vec::new());
        while let Some(first) = rest.first() {
            let last = (rest
                .iter()
                .position(|rule| !first.starts_with(b"(") || rule.ends_with(b")")))
            .ok_or_else(|| RuleError::new(first, Fault::Unclosed))?;
            joined.push(rest[..=last].join(&b' '));
            rest = &rest[last + 1..];
        }
        for rule in joined {
            (self.apply(&rule, all_channels)).map_err(|fault| RuleError::new(&rule, fault))?;
        }
        self.is_unrestricted = self.selectors.iter().any(Selector::allows_everything);
        Ok(())
    }

    fn apply(&mut self, rule: &[u8], all_channels: bool) -> Result<(), Fault> {
        match (rule.to_ascii_lowercase().as_slice(), rule) {
            (b"", _) => {}
            (word @ (b"on" | b"off"), _) => self.is_enabled = word == b"on",
            (b"sanitize-payload", _) => self.skips_sanitizing = false,
            (b"skip-sanitize-payload", _) => self.skips_sanitizing = true,
            (word @ (b"nopass" | b"resetpass"), _) => {
                self.takes_any_password = word == b"nopass";
                self.passwords.clear();
            }
            (b"clearselectors", _) => self.selectors.truncate(1),
            (b"reset", _) => {
                *self = Self {
                    serial: self.serial,
                    ..Self::new(&self.name, all_channels)
                }
            }
            (_, [b'>', password @ ..]) => self.add_password(hash(password)),
            (_, [b'#', text @ ..]) => self.add_password(parse_hash(text)?),
            (_, [b'<', password @ ..]) => self.remove_password(hash(password))?,
            (_, [b'!', text @ ..]) => self.remove_password(parse_hash(text)?)?,
            (_, [b'(', rules @ .., b')']) => {
                let mut selector = Selector::new(all_channels);
                words(rules).try_for_each(|rule| match rule.ends_with(b")") {
                    // In a file, such a rule would end the selector.
                    true => Err(Fault::Syntax),
                    false => selector.apply(rule),
                })?;
                self.selectors.push(selector);
            }
            _ => self.selectors[0].apply(rule)?,
        }
        Ok(())
    }

    fn add_password(&mut self, hash: Hash) {
        self.takes_any_password = false;
        self.passwords.insert(hash);
    }

    fn remove_password(&mut self, hash: Hash) -> Result<(), Fault> {
        (self.passwords.shift_remove(&hash).then_some(())).ok_or(Fault::NoSuchPassword)
    }

    pub(super) fn accepts(&self, password: &[u8]) -> bool {
        let given = hash(password);
        let is_known = (self.passwords.iter())
            .fold(Choice::from(0), |found, known| found | known.ct_eq(&given));
        self.is_enabled && (self.takes_any_password || is_known.into())
    }

    pub(crate) fn flags(&self) -> Vec<&'static str> {
        let state = if self.is_enabled { "on" } else { "off" };
        let sanitizing = match self.skips_sanitizing {
            true => "skip-sanitize-payload",
            false => "sanitize-payload",
        };
        let nopass = self.takes_any_password.then_some("nopass");
        [Some(state), nopass, Some(sanitizing)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// The user's line in ACL LIST and in files.
    pub(crate) fn line(&self) -> Vec<u8> {
        let mut words = vec![b"user".to_vec(), self.name.to_vec()];
        words.extend(self.flags().into_iter().map(Vec::from));
        words.extend(self.passwords.iter().map(|hash| [b"#", &hash[..]].concat()));
        words.extend(self.selectors[0].rules());
        let enclose =
            |selector: &Selector| [b"(", &selector.rules().join(&b' ')[..], b")"].concat();
        words.extend(self.selectors[1..].iter().map(enclose));
        words.join(&b' ')
    }
}

pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    (text.split(u8::is_ascii_whitespace)).filter(|word| !word.is_empty())
}
