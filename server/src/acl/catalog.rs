//! The commands and categories that rules can name. Rules use the names from before `rename-command`.

use std::sync::LazyLock;

use crate::command::{Entry, categories, registry};

/// The length of a table that is indexed by `Entry::number`.
pub(super) fn len() -> usize {
    static LEN: LazyLock<usize> = LazyLock::new(|| registry().numbered().count() + 1);
    *LEN
}

/// The entry for a name such as `get` or `config|get`.
pub(super) fn find(name: &[u8]) -> Option<&'static Entry> {
    match memchr::memchr(b'|', name) {
        Some(bar) => registry().get(&name[..bar])?.subcommand(&name[bar + 1..]),
        None => registry().get(name),
    }
}

/// The members of a category, which is named in any letter case.
pub(crate) fn members_of(category: &[u8]) -> Option<&'static [&'static Entry]> {
    static MEMBERS: LazyLock<Vec<(&str, Vec<&Entry>)>> = LazyLock::new(|| {
        let members = |name| {
            let is_member = |entry: &&Entry| categories(entry).any(|own| own == name);
            (name, registry().numbered().filter(is_member).collect())
        };
        (tessera_shard::acl_categories().iter().copied().map(members)).collect()
    });
    let (_, members) =
        (MEMBERS.iter()).find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(category))?;
    Some(members)
}
