//! The type that Redis has in its RediSearch module.

use super::Descriptor;
use crate::command::Family;
use crate::{EventClass, commands, rdb};

pub(super) static SUGGESTIONS: Descriptor = Descriptor {
    name: "trietype0",
    events: EventClass::MODULE,
    packed_encoding: |_, _| "raw",
    sizes: None,
    codec: &rdb::suggestions::CODEC,
    families: &[Family {
        name: "suggestion",
        category: "search",
        title: "Suggestions",
        commands: commands::search::suggestions::COMMANDS,
    }],
};
