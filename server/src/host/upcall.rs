//! How a layer reaches one above it.

use std::sync::OnceLock;

/// A trait that a lower layer declares and a higher one implements. The higher layer is built later,
/// and is connected before any thread starts.
pub(crate) struct Upcall<T: ?Sized + 'static>(OnceLock<&'static T>);

impl<T: ?Sized> Default for Upcall<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T: ?Sized> Upcall<T> {
    pub(crate) fn connect(&self, layer: &'static T) {
        assert!(self.0.set(layer).is_ok(), "it is connected once");
    }

    #[inline]
    pub(crate) fn get(&self) -> &'static T {
        self.0.get().expect("it is connected at start-up")
    }
}
