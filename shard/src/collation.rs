//! `locale-collate`: the order of text in `SORT ... ALPHA`, and in Lua's comparisons.

use std::cmp::Ordering;
use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

/// One of the C library's locales, of which only the order of text is loaded.
#[derive(Debug)]
pub struct Locale(libc::locale_t);

// SAFETY: a locale does not change once it is made, and any number of threads may use it.
unsafe impl Send for Locale {}
// SAFETY: as for `Send`.
unsafe impl Sync for Locale {}

impl Locale {
    /// Makes it the order of this thread's `strcoll` while `action` runs.
    pub fn during<T>(&self, action: impl FnOnce() -> T) -> T {
        // SAFETY: the locale outlives the guard that ends its use.
        let _former = Former(unsafe { libc::uselocale(self.0) });
        action()
    }
}

impl Drop for Locale {
    fn drop(&mut self) {
        // SAFETY: a thread uses the locale only inside `during`, which borrows it.
        unsafe { libc::freelocale(self.0) }
    }
}

/// Gives a thread its former locale back.
struct Former(libc::locale_t);

impl Drop for Former {
    fn drop(&mut self) {
        // SAFETY: `uselocale` gave this value, further up the same thread's stack.
        unsafe { libc::uselocale(self.0) };
    }
}

#[derive(Clone, Debug)]
pub struct Collation {
    name: Arc<[u8]>,
    locale: Option<Arc<Locale>>,
}

impl Collation {
    /// An empty name is the environment's locale. Gives `None` for one that is not installed.
    pub fn named(name: &[u8]) -> Option<Self> {
        let variables = ["LC_ALL", "LC_COLLATE", "LANG"].into_iter();
        let inherited = variables.filter_map(std::env::var_os);
        let chosen = (std::iter::once(name.to_vec()).chain(inherited.map(OsStringExt::into_vec)))
            .find(|name| !name.is_empty());
        let locale = match chosen.as_deref() {
            None | Some(b"C" | b"POSIX" | b"C.UTF-8" | b"C.utf8") => None,
            Some(chosen) => {
                let chosen = CString::new(chosen).ok()?;
                // SAFETY: the name ends in a zero, and a null base asks for a new locale.
                let locale = unsafe {
                    libc::newlocale(libc::LC_COLLATE_MASK, chosen.as_ptr(), std::ptr::null_mut())
                };
                Some((!locale.is_null()).then(|| Arc::new(Locale(locale)))?)
            }
        };
        let name = name.into();
        Some(Self { name, locale })
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// Absent if the order is that of the bytes.
    #[inline]
    pub fn locale(&self) -> Option<Arc<Locale>> {
        self.locale.clone()
    }
}

/// The environment's locale, or the order of bytes if that is not installed.
impl Default for Collation {
    fn default() -> Self {
        Self::named(b"").unwrap_or_else(|| Self {
            name: Arc::default(),
            locale: None,
        })
    }
}

impl PartialEq for Collation {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// Text that is ordered by the thread's locale. As in Redis, it ends at a zero byte.
#[derive(PartialEq, Eq)]
pub(crate) struct Collated(Box<[u8]>);

impl Collated {
    pub(crate) fn new(text: &[u8]) -> Self {
        Self([text, b"\0"].concat().into())
    }
}

impl Ord for Collated {
    fn cmp(&self, other: &Self) -> Ordering {
        // SAFETY: both end in a zero.
        let order = unsafe { libc::strcoll(self.0.as_ptr().cast(), other.0.as_ptr().cast()) };
        order.cmp(&0).then_with(|| self.0.cmp(&other.0))
    }
}

impl PartialOrd for Collated {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
