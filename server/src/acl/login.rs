//! Who a connection is.

use std::sync::Arc;

use super::{Access, DEFAULT_USER, User, Users};

#[derive(Clone)]
pub(crate) struct Login {
    /// Absent for a session that is exempt from access control.
    user: Option<Arc<User>>,
    /// That of `Access` when the connection was last reviewed.
    version: u64,
    is_authenticated: bool,
    needs_auth: bool,
    /// It needs no AUTH, and its user may do everything.
    is_free: bool,
}

impl Login {
    /// For the server's own sessions, such as the link to a primary. No change of users affects it.
    pub(crate) const EXEMPT: Self = Self {
        user: None,
        version: u64::MAX,
        is_authenticated: true,
        needs_auth: false,
        is_free: true,
    };

    /// A new connection's: the default user, logged in already if that takes no password.
    pub(crate) fn new(access: &Access) -> Self {
        let users = access.users.lock();
        let mut login = Self {
            version: access.version(),
            is_authenticated: is_open(&users),
            ..Self::EXEMPT
        };
        login.adopt(&users[DEFAULT_USER], &users);
        login
    }

    fn adopt(&mut self, user: &Arc<User>, users: &Users) {
        self.needs_auth = !self.is_authenticated && !is_open(users);
        self.is_free = !self.needs_auth && user.is_unrestricted;
        self.user = Some(user.clone());
    }

    /// Tells whether the user is on and has this password. If not, nothing changes.
    pub(crate) fn authenticate(&mut self, access: &Access, name: &[u8], password: &[u8]) -> bool {
        // A long password takes a while to hash, so that happens outside the lock.
        self.log_in(
            access,
            access.user(name).filter(|user| user.accepts(password)),
        )
    }

    /// The same for a user that a client certificate vouches for.
    pub(crate) fn certify(&mut self, access: &Access, name: &[u8]) -> bool {
        self.log_in(access, access.user(name).filter(|user| user.is_enabled))
    }

    fn log_in(&mut self, access: &Access, user: Option<Arc<User>>) -> bool {
        let Some(user) = user else {
            return false;
        };
        self.is_authenticated = true;
        self.version = self.version.min(access.version());
        self.adopt(&user, &access.users.lock());
        true
    }

    #[inline]
    pub(crate) fn is_free(&self) -> bool {
        self.is_free
    }

    #[inline]
    pub(crate) fn needs_auth(&self) -> bool {
        self.needs_auth
    }

    #[inline]
    pub(crate) fn is_exempt(&self) -> bool {
        self.user.is_none()
    }

    pub(crate) fn name(&self) -> &[u8] {
        self.user.as_ref().map_or(DEFAULT_USER, |user| &user.name)
    }

    /// The user, if there is anything that it may not do.
    #[inline]
    pub(crate) fn restricted_user(&self) -> Option<&Arc<User>> {
        self.user.as_ref().filter(|user| !user.is_unrestricted)
    }

    /// The same as of now, for a command that is already under way. A deleted user may do nothing.
    pub(crate) fn latest_restricted_user(&self, access: &Access) -> Option<Arc<User>> {
        let mut login = self.clone();
        match self.is_stale(access) && !login.refresh(access) {
            true => Some(User::new(self.name(), false).into()),
            false => login.restricted_user().cloned(),
        }
    }

    #[inline]
    pub(crate) fn is_stale(&self, access: &Access) -> bool {
        self.version < access.version()
    }

    /// Tells whether the user still exists.
    pub(crate) fn refresh(&mut self, access: &Access) -> bool {
        let users = access.users.lock();
        let is_same = |user: &&Arc<User>| {
            self.user
                .as_ref()
                .is_some_and(|own| own.serial == user.serial)
        };
        let Some(user) = users.get(self.name()).filter(is_same) else {
            return false;
        };
        self.version = access.version();
        self.adopt(user, &users);
        true
    }
}

fn is_open(users: &Users) -> bool {
    let default = &users[DEFAULT_USER];
    default.is_enabled && default.takes_any_password
}
