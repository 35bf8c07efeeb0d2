//! The groups that commands are listed in, and the ACL categories.

use std::sync::LazyLock;

use super::Command;
use crate::kinds::Kind;

/// The categories that Redis has without any module, in the order that it lists them.
#[rustfmt::skip]
const BUILT_IN_CATEGORIES: [&str; 22] = [
    "keyspace", "read", "write", "set", "sortedset", "list", "hash", "string", "array", "bitmap",
    "hyperloglog", "geo", "stream", "pubsub", "admin", "fast", "slow", "blocking", "dangerous",
    "connection", "transaction", "scripting",
];

/// Commands of one value type that belong together.
pub(crate) struct Family {
    /// Its group in COMMAND DOCS.
    pub(crate) name: &'static str,
    /// The ACL category of its commands.
    pub(crate) category: &'static str,
    /// Its heading in the manual.
    pub(crate) title: &'static str,
    pub(crate) commands: &'static [Command],
}

fn type_families() -> impl Iterator<Item = &'static Family> {
    Kind::all().flat_map(|kind| kind.descriptor().families)
}

/// The commands of every value type.
pub(crate) fn type_groups() -> impl Iterator<Item = (Group, &'static [Command])> {
    let numbered = (0..).zip(type_families());
    numbered.map(|(number, family)| (Group::Type(FamilyId(number)), family.commands))
}

/// Every ACL category: Redis's own, and then those that value types add.
pub fn acl_categories() -> &'static [&'static str] {
    static ALL: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let mut all = BUILT_IN_CATEGORIES.to_vec();
        for family in type_families() {
            if !all.contains(&family.category) {
                all.push(family.category);
            }
        }
        all
    });
    &ALL
}

/// One of the families that the value types declare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FamilyId(u8);

/// A family of commands, in the order of the manual.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Generic,
    /// Listed with the generic commands, but in the connection category.
    Acknowledgement,
    Type(FamilyId),
    Search,
    PubSub,
    Transactions,
    Scripting,
    Connection,
    Server,
    Cluster,
}

impl Group {
    /// Its name in COMMAND DOCS.
    pub fn name(self) -> &'static str {
        self.labels().0
    }

    /// The ACL category that its members have.
    pub fn category(self) -> Option<&'static str> {
        self.labels().1
    }

    /// Its heading in the manual.
    pub fn title(self) -> &'static str {
        self.labels().2
    }

    fn labels(self) -> (&'static str, Option<&'static str>, &'static str) {
        match self {
            Self::Generic => ("generic", Some("keyspace"), "Keys"),
            Self::Acknowledgement => ("generic", Some("connection"), "Waiting for replicas"),
            Self::Type(FamilyId(number)) => {
                let family = (type_families().nth(number.into())).expect("it was numbered so");
                (family.name, Some(family.category), family.title)
            }
            Self::Search => ("search", Some("search"), "Search"),
            Self::PubSub => ("pubsub", None, "Pub/Sub"),
            Self::Transactions => ("transactions", Some("transaction"), "Transactions"),
            Self::Scripting => ("scripting", Some("scripting"), "Scripts and functions"),
            Self::Connection => ("connection", Some("connection"), "Connections"),
            Self::Server => ("server", None, "Server"),
            Self::Cluster => ("cluster", None, "Cluster"),
        }
    }
}
