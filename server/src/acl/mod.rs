//! Users, and what each may do.
//!
//! A `User` never changes: a change puts a new one in its place and advances a version. Each session
//! keeps its user in a `Login` and compares versions once for each slice, so checking a command takes
//! no lock. Connections that are idle, subscribed or blocked are reviewed at the fence that follows
//! each change.

mod catalog;
mod check;
mod file;
mod login;
mod selector;
#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

pub(crate) use self::catalog::members_of;
pub(crate) use self::check::{Denial, Reason};
pub(crate) use self::file::check_declarations;
pub(crate) use self::login::Login;
pub(crate) use self::selector::Selector;
pub(crate) use self::user::{RuleError, User, is_valid_name};

pub(crate) const DEFAULT_USER: &[u8] = b"default";

/// It always has the default user.
type Users = BTreeMap<Arc<[u8]>, Arc<User>>;

pub(crate) struct Access {
    users: Mutex<Users>,
    /// Advances with each change, while `users` is locked.
    version: AtomicU64,
}

impl Access {
    pub(crate) fn new(requirepass: &[u8]) -> Self {
        let default = User::initial().with_only_password(requirepass);
        Self {
            users: Mutex::new([(default.name.clone(), default.into())].into()),
            version: AtomicU64::new(1),
        }
    }

    #[inline]
    fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Users) -> T) -> T {
        let mut users = self.users.lock();
        let outcome = change(&mut users);
        self.version.fetch_add(1, Ordering::Release);
        outcome
    }

    pub(crate) fn user(&self, name: &[u8]) -> Option<Arc<User>> {
        self.users.lock().get(name).cloned()
    }

    /// Every user, in the order of their names.
    pub(crate) fn users(&self) -> Vec<Arc<User>> {
        self.users.lock().values().cloned().collect()
    }

    /// Whether the default user takes any password. Protected mode depends on it.
    pub(crate) fn lacks_password(&self) -> bool {
        self.users.lock()[DEFAULT_USER].takes_any_password
    }

    /// Makes `requirepass` the default user's only password. An empty one stands for any.
    pub(crate) fn require_password(&self, password: &[u8]) {
        self.change(|users| {
            let default = User::clone(&users[DEFAULT_USER]).with_only_password(password);
            users.insert(default.name.clone(), default.into());
        });
    }

    /// Applies all of the rules to a user, who is made if need be, or else none.
    pub(crate) fn set_user(
        &self,
        name: &[u8],
        rules: &[&[u8]],
        all_channels: bool,
    ) -> Result<(), RuleError> {
        self.change(|users| {
            let mut user = (users.get(name))
                .map_or_else(|| User::new(name, all_channels), |old| User::clone(old));
            user.apply_all(rules, all_channels)?;
            users.insert(user.name.clone(), user.into());
            Ok(())
        })
    }

    /// Tells how many of the users there were. The default user stays.
    pub(crate) fn delete_users<'a>(&self, names: impl Iterator<Item = &'a [u8]>) -> usize {
        self.change(|users| {
            (names.filter(|name| *name != DEFAULT_USER && users.remove(*name).is_some())).count()
        })
    }

    /// A user that keeps its name keeps its connections.
    fn replace_users(&self, declared: BTreeMap<Arc<[u8]>, User>) {
        self.change(|users| {
            let inherit = |(name, mut user): (Arc<[u8]>, User)| {
                user.serial = users.get(&name).map_or(user.serial, |old| old.serial);
                (name, user.into())
            };
            *users = declared.into_iter().map(inherit).collect();
        });
    }
}
