//! The reply to COMMAND DOCS, from which redis-cli makes its hints and help.

use tessera_protocol::Reply;

use super::metadata::write_statuses;
use super::syntax::{self, Argument, Shape};
use crate::command::Entry;

pub(super) fn write_all<'a>(entries: impl ExactSizeIterator<Item = &'a Entry>, reply: &mut Reply) {
    reply.map(entries.len());
    for entry in entries {
        reply.bulk(entry.command.name);
        write(entry, reply);
    }
}

fn write(entry: &Entry, reply: &mut Reply) {
    let arguments = syntax::parse(entry.command.syntax).unwrap_or_default();
    let (has_arguments, has_subcommands) = (!arguments.is_empty(), !entry.subcommands.is_empty());
    reply.map(2 + usize::from(has_arguments) + usize::from(has_subcommands));
    for text in [
        "summary",
        entry.command.summary,
        "group",
        entry.group.name(),
    ] {
        reply.bulk(text);
    }
    if has_arguments {
        let (specs, keys) = (entry.command.keys.len(), 0);
        Writer { reply, specs, keys }.arguments(&arguments);
    }
    if has_subcommands {
        reply.bulk("subcommands");
        write_all(entry.subcommands.iter(), reply);
    }
}

/// Writes one command's arguments.
struct Writer<'a> {
    reply: &'a mut Reply,
    /// How many key specifications the command has.
    specs: usize,
    /// How many keys have been written.
    keys: usize,
}

impl Writer<'_> {
    fn arguments(&mut self, arguments: &[Argument]) {
        self.reply.bulk("arguments");
        self.reply.array(arguments.len());
        arguments
            .iter()
            .for_each(|argument| self.argument(argument));
    }

    fn argument(&mut self, argument: &Argument) {
        let (kind, parts) = match &argument.shape {
            Shape::Token => ("pure-token", None),
            Shape::Value(name) if self.specs > 0 && is_key(name) => ("key", None),
            Shape::Value(_) => ("string", None),
            Shape::OneOf(parts) => ("oneof", Some(parts)),
            Shape::Block(parts) => ("block", Some(parts)),
        };
        let name = name_of(argument);
        let mut texts = vec![("name", name.as_str()), ("type", kind)];
        texts.extend(parts.is_none().then_some(("display_text", name.as_str())));
        texts.extend(argument.token.map(|token| ("token", token)));
        let flags = [
            argument.optional.then_some("optional"),
            argument.multiple.then_some("multiple"),
            argument.multiple_token.then_some("multiple_token"),
        ];
        let (is_key, has_flags) = (kind == "key", flags.iter().any(Option::is_some));
        let others = usize::from(is_key) + usize::from(has_flags) + usize::from(parts.is_some());
        self.reply.map(texts.len() + others);
        for (field, text) in texts {
            self.reply.bulk(field);
            self.reply.bulk(text);
        }
        if is_key {
            self.reply.bulk("key_spec_index");
            self.reply.count(self.keys.min(self.specs - 1));
            self.keys += 1;
        }
        if has_flags {
            self.reply.bulk("flags");
            write_statuses(flags.into_iter().flatten(), self.reply);
        }
        if let Some(parts) = parts {
            self.arguments(parts);
        }
    }
}

/// The notation has no types, so a key is known by its name.
fn is_key(name: &str) -> bool {
    name.trim_end_matches(char::is_numeric).ends_with("key")
        || ["source", "destination", "src", "dst", "dest"].contains(&name)
}

fn name_of(argument: &Argument) -> String {
    match (&argument.shape, argument.token) {
        (Shape::Value(name), _) => (*name).into(),
        (Shape::OneOf(parts) | Shape::Block(parts), None) => {
            let names: Vec<_> = parts.iter().map(name_of).collect();
            names.join("-")
        }
        (_, token) => token.unwrap_or_default().to_ascii_lowercase(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_has_a_summary_and_a_syntax_that_parses() {
        let faulty: Vec<_> = crate::commands::entries()
            .map(|entry| &entry.command)
            .filter(|command| {
                let takes_arguments = command.arity.unsigned_abs() as usize > command.words.max(2);
                command.summary.is_empty()
                    || syntax::parse(command.syntax)
                        .is_none_or(|all| takes_arguments && all.is_empty())
            })
            .map(|command| command.name)
            .collect();
        assert_eq!(faulty, [""; 0]);
    }
}
