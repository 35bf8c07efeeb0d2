//! The type that Redis has in its RedisJSON module.

use super::Descriptor;
use crate::command::Family;
use crate::{EventClass, commands, rdb};

pub(super) static JSON: Descriptor = Descriptor {
    name: "ReJSON-RL",
    events: EventClass::MODULE,
    packed_encoding: |_, _| "raw",
    sizes: None,
    codec: &rdb::json::CODEC,
    families: &[Family {
        name: "json",
        category: "json",
        title: "JSON",
        commands: commands::json::COMMANDS,
    }],
};
