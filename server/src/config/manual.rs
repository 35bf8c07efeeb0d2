//! `--help`, `--version` and the tables of docs/configuration.md.

use super::setting::{Binding, Setting, Syntax};
use super::table::{self, Subject, subjects};
use super::{Config, REDIS_VERSION, suggestion};

const USAGE: &str = "\
Tessera is a server that replaces Redis, and takes its settings.

Usage: tessera-server [redis.conf] [-] [--name value ...] [--check-config]
       tessera-server --help [SUBJECT | SETTING | all]
       tessera-server --version

Settings come from the file, then from standard input if there is a `-`, then from the flags.
With --check-config, the server checks them and exits.

Common settings:
  --port 6379                      The TCP port
  --bind 127.0.0.1                 The addresses to listen on; by default all
  --requirepass PASSWORD           Without one, only local clients are served
  --dir PATH                       Where the data is saved
  --appendonly yes                 Log every write, beside the snapshots
  --maxmemory 1gb                  The memory for the data: a size, or a share such as 75%
  --maxmemory-policy allkeys-lru   Evict keys when that is spent, as a cache does
  --replicaof HOST PORT            Be a replica of that server
  --shards 4                       How many threads share the keys; by default one for each CPU
  --metrics-port 9121              Serve /metrics, /healthz and /livez

Subjects, as in `tessera-server --help memory`:
";
const UNITS: &str =
    "Sizes take the units k, m, g (powers of 1000) and kb, mb, gb (powers of 1024).";
const WIDTH: usize = 100;

/// Scripts that are written for Redis look for `v=`.
pub(super) fn version() -> String {
    let (own, bits) = (env!("CARGO_PKG_VERSION"), usize::BITS);
    format!("tessera-server {own} v={REDIS_VERSION} malloc=mimalloc bits={bits}\n")
}

/// The short page, or the one about a subject or a setting.
pub(super) fn help(topic: Option<&[u8]>) -> Result<String, String> {
    let Some(topic) = topic else {
        let lines = subjects().map(|Subject { name, about, .. }| format!("  {name:14}{about}\n"));
        return Ok(USAGE.to_owned() + &String::from_iter(lines));
    };
    let is = |name: &str| topic.eq_ignore_ascii_case(name.as_bytes());
    let pages = subjects().filter(|it| is("all") || is(it.name)).map(|it| {
        let entries = String::from_iter(effective(&it).map(entry));
        format!("{} ({}):\n{entries}\n", it.about, it.name)
    });
    match (String::from_iter(pages), table::find(topic)) {
        (pages, _) if !pages.is_empty() => Ok(format!("{pages}{UNITS}\n")),
        (_, Some((setting, _))) => Ok(entry(setting)),
        (_, None) => {
            let names = table::settings().flat_map(Setting::names);
            let nearest = suggestion::nearest(topic, subjects().map(|it| it.name).chain(names));
            Err(match nearest {
                Some(name) => {
                    format!("there is no such subject or setting; did you mean '{name}'?")
                }
                None => {
                    "there is no such subject or setting; --help alone lists the subjects".into()
                }
            })
        }
    }
}

fn entry(setting: &Setting) -> String {
    let (name, values, default) = (setting.name, values(setting.kind), default(setting));
    let about = match setting.effect {
        Binding::Field(..) | Binding::Search(_) => setting.about.into(),
        Binding::Inert { .. } => format!("It has no effect. {}.", setting.about),
        Binding::Only(_) => format!("It takes no other value. {}.", setting.about),
    };
    let (mut text, mut column) = (format!("  --{name} <{values}> (default: {default})"), WIDTH);
    for word in about.split(' ') {
        if column + word.len() >= WIDTH {
            (text, column) = (text + "\n     ", 5);
        }
        (text, column) = (text + " " + word, column + 1 + word.len());
    }
    text + "\n"
}

fn effective(subject: &Subject) -> impl Iterator<Item = &'static Setting> + use<> {
    (subject.settings.iter())
        .filter(|setting| matches!(setting.effect, Binding::Field(..) | Binding::Search(_)))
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
    use crate::config::table::settings;
    use crate::generated_docs::assert_current;

    fn names(setting: &Setting) -> String {
        let names: Vec<_> = setting.names().map(|name| format!("`{name}`")).collect();
        names.join(" or ")
    }

    fn row(setting: &Setting) -> String {
        let (names, values) = (names(setting), values(setting.kind));
        let (default, about) = (default(setting), setting.about);
        let live = match setting.change {
            Change::Live => "yes",
            Change::Fixed | Change::Protected => "no",
        };
        format!("| {names} | {values} | `{default}` | {live} | {about} |\n")
    }

    #[test]
    fn every_setting_with_an_effect_has_a_subject() {
        let all = help(Some(b"all")).unwrap();
        for setting in settings() {
            let has_effect = matches!(setting.effect, Binding::Field(..) | Binding::Search(_));
            let times = all.matches(&format!("  --{} <", setting.name)).count();
            assert_eq!(times, usize::from(has_effect), "{}", setting.name);
        }
        assert!(subjects().all(|subject| table::find(subject.name.as_bytes()).is_none()));
    }

    fn tables() -> String {
        let mut page = "## Settings\n".to_owned();
        for subject in subjects() {
            page += &format!(
                "\n### {}\n\n`tessera-server --help {}` lists these.\n\n\
                 | Setting | Values | Default | CONFIG SET | Meaning |\n|---|---|---|---|---|\n",
                subject.about, subject.name
            );
            page.extend(effective(&subject).map(row));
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
