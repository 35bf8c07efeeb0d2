//! The commands and categories that rules can name. Rules use the names from before `rename-command`.

use std::sync::LazyLock;

use crate::commands::{CATEGORIES, Entry, all_entries, categories, registry};

/// Commands of Redis that are missing here. A rule that names one is kept and has no effect, so
/// that a file written for Redis loads.
const FOREIGN_COMMANDS: &str = "arcount ardel ardelrange arget argetrange argrep arinfo arinsert \
    arlastitems arlen armget armset arnext arop arring arscan arseek arset \
    cluster|count-failure-reports cluster|links cluster|migration cluster|slot-stats cluster|syncslots \
    hotkeys lolwut module|load module|loadex module|unload pfdebug pfselftest script|debug trimslots \
    vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim";
const FOREIGN_CATEGORIES: [&str; 3] = ["json", "search", "timeseries"];

/// The length of a table that is indexed by `Entry::number`.
pub(super) fn len() -> usize {
    static LEN: LazyLock<usize> = LazyLock::new(|| all_entries().count() + 1);
    *LEN
}

/// The entry for a name such as `get` or `config|get`.
pub(super) fn find(name: &[u8]) -> Option<&'static Entry> {
    match memchr::memchr(b'|', name) {
        Some(bar) => registry().get(&name[..bar])?.subcommand(&name[bar + 1..]),
        None => registry().get(name),
    }
}

/// Whether a name in lower case is one of the foreign commands, or a subcommand of one.
pub(crate) fn is_foreign(name: &[u8]) -> bool {
    FOREIGN_COMMANDS.split(' ').any(|known| {
        (name.strip_prefix(known.as_bytes())).is_some_and(|rest| matches!(rest, [] | [b'|', _, ..]))
    })
}

/// The members of a category, which is named in any letter case.
pub(crate) fn members_of(category: &[u8]) -> Option<&'static [&'static Entry]> {
    static MEMBERS: LazyLock<Vec<(&str, Vec<&Entry>)>> = LazyLock::new(|| {
        let members = |name| {
            let is_member = |entry: &&Entry| categories(entry).any(|own| own == name);
            (name, all_entries().filter(is_member).collect())
        };
        (CATEGORIES
            .into_iter()
            .chain(FOREIGN_CATEGORIES)
            .map(members))
        .collect()
    });
    let (_, members) =
        (MEMBERS.iter()).find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(category))?;
    Some(members)
}
