//! `--help`, `--version` and the tables of docs/configuration.md.

use super::setting::{Binding, Setting, Syntax};
use super::table::settings;
use super::{Config, REDIS_VERSION};

const USAGE: &str = "\
Usage: tessera-server [redis.conf] [-] [--name value ...]
       tessera-server --help | --version

Settings come from the file, then from standard input if there is a `-`, then from the flags.
Sizes take the units k, m, g (powers of 1000) and kb, mb, gb (powers of 1024).

Example: tessera-server --port 7000 --maxmemory 1gb --maxmemory-policy allkeys-lru

Settings:
";

/// Scripts that are written for Redis look for `v=`.
pub(super) fn version() -> String {
    let (own, bits) = (env!("CARGO_PKG_VERSION"), usize::BITS);
    format!("tessera-server {own} v={REDIS_VERSION} malloc=mimalloc bits={bits}\n")
}

pub(super) fn help() -> String {
    let mut help = USAGE.to_owned();
    for setting in effective() {
        let (name, values, about) = (setting.name, values(setting.kind), setting.about);
        help += &format!(
            "  --{name} <{values}> (default: {})\n      {about}\n",
            default(setting)
        );
    }
    help + "\nMore of Redis's settings are accepted without effect; see docs/configuration.md.\n"
}

fn effective() -> impl Iterator<Item = &'static Setting> {
    settings().filter(|setting| matches!(setting.effect, Binding::Field(..) | Binding::Search(_)))
}

fn default(setting: &Setting) -> String {
    match setting.get(&Config::default()) {
        text if text.is_empty() => "\"\"".into(),
        text => String::from_utf8_lossy(&text).into_owned(),
    }
}

fn values(kind: Syntax) -> String {
    match kind {
        Syntax::Flag => "yes, no".into(),
        Syntax::Integer(min, _) if min == i64::from(i32::MIN) => "integer".into(),
        Syntax::Integer(min, i64::MAX) => format!("{min} or more"),
        Syntax::Integer(min, max) | Syntax::Clamped(min, max) => format!("{min} to {max}"),
        Syntax::Memory(0, _) => "size".into(),
        Syntax::Memory(min, _) => format!("size of {min} or more"),
        Syntax::Choice(words) => words.join(", "),
        Syntax::Choices(words) => format!("any of {}", words.join(", ")),
        Syntax::Text(notation) | Syntax::Words(notation) | Syntax::Checked(notation, _) => {
            notation.into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::setting::Change;
    use crate::generated_docs::assert_current;

    fn names(setting: &Setting) -> String {
        let names: Vec<_> = setting.names().map(|name| format!("`{name}`")).collect();
        names.join(" or ")
    }

    fn tables() -> String {
        let mut page = "## Settings\n\n| Setting | Values | Default | CONFIG SET | Meaning |\n\
            |---|---|---|---|---|\n"
            .to_owned();
        for setting in effective() {
            let (names, values) = (names(setting), values(setting.kind));
            let (default, about) = (default(setting), setting.about);
            let live = match setting.change {
                Change::Live => "yes",
                Change::Fixed | Change::Protected => "no",
            };
            page += &format!("| {names} | {values} | `{default}` | {live} | {about} |\n");
        }
        page += "\n## Settings that take only one value\n\n\
            Any other value asks for something that Tessera does not do, and is refused.\n\n\
            | Setting | Value | Why |\n|---|---|---|\n";
        for setting in settings().filter(|setting| matches!(setting.effect, Binding::Only(_))) {
            let (names, value, why) = (names(setting), default(setting), setting.about);
            page += &format!("| {names} | `{value}` | {why}. |\n");
        }
        page += "\n## Settings that have no effect\n\n\
            These are checked, and CONFIG GET returns them, so that existing files and tools work.\n\n\
            | Settings | Why |\n|---|---|\n";
        let inert: Vec<_> = settings()
            .filter(|setting| matches!(setting.effect, Binding::Inert { .. }))
            .collect();
        for group in inert.chunk_by(|one, next| one.about == next.about) {
            let names: Vec<_> = group.iter().copied().map(names).collect();
            page += &format!("| {} | {}. |\n", names.join(", "), group[0].about);
        }
        page
    }

    #[test]
    fn the_configuration_page_is_current() {
        assert_current("configuration.md", "page_is_current", &tables());
    }
}
