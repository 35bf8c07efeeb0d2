//! Makes the runs that the options ask for, and judges them.

pub(crate) mod findings;
pub(crate) mod trial;
