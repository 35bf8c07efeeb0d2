//! The tables of docs/commands.md.

use std::collections::BTreeMap;

use tessera_shard::Group;

use crate::generated_docs::assert_current;

#[test]
fn the_commands_page_is_current() {
    crate::commands::register();
    let mut groups: BTreeMap<Group, BTreeMap<&str, String>> = BTreeMap::new();
    let runs_alone =
        |entry: &&super::Entry| entry.subcommands.is_empty() || entry.command.accepts(1);
    for entry in crate::commands::entries().filter(runs_alone) {
        let command = &entry.command;
        let name = command.name.to_ascii_uppercase().replace('|', " ");
        let usage = format!("{name} {}", command.syntax).replace('|', "\\|");
        let row = format!("| `{}` | {} |\n", usage.trim_end(), command.summary);
        groups
            .entry(entry.group)
            .or_default()
            .insert(command.name, row);
    }
    let section = |(group, rows): (Group, BTreeMap<_, _>)| {
        let rows: String = rows.into_values().collect();
        format!(
            "## {}\n\n| Command | What it does |\n|---|---|\n{rows}",
            group.title()
        )
    };
    let sections: Vec<_> = groups.into_iter().map(section).collect();
    assert_current("commands.md", "page_is_current", &sections.join("\n"));
}
