//! The settings of cluster mode.

use super::setting::Kind::Flag;
use super::setting::Setting;
use super::table::only;

/// Each field is the setting of the same name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {}

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    only("cluster-enabled", Flag, "no", "Tessera has no cluster mode").fixed(),
];
