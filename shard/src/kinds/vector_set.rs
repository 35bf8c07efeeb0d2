//! The type that Redis has in its built-in module `vectorset`.

use super::Descriptor;
use crate::command::Family;
use crate::{EventClass, commands, rdb};

pub(super) static VECTOR_SET: Descriptor = Descriptor {
    name: "vectorset",
    events: EventClass::MODULE,
    packed_encoding: |_, _| "raw",
    sizes: None,
    codec: &rdb::vector_set::CODEC,
    families: &[Family {
        name: "module",
        category: "vectorset",
        title: "Vector sets",
        commands: commands::vector_sets::COMMANDS,
    }],
};
