//! Prometheus's text format.

use std::fmt::{Display, Write};

#[derive(Default)]
pub(super) struct Page(pub(super) String);

impl Page {
    pub(super) fn family(&mut self, name: &str, kind: &str, help: impl Display) {
        self.write(format_args!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
    }

    /// By convention, a counter's name tells that it is one.
    pub(super) fn simple_family(&mut self, name: &str, help: impl Display) {
        let is_counter = name.ends_with("_total");
        self.family(name, if is_counter { "counter" } else { "gauge" }, help);
    }

    pub(super) fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        self.0 += name;
        for (at, (label, text)) in labels.iter().enumerate() {
            self.0 += if at == 0 { "{" } else { "," };
            self.0 += label;
            self.0 += "=\"";
            for symbol in text.chars() {
                match symbol {
                    '\\' | '"' => self.0.extend(['\\', symbol]),
                    '\n' => self.0 += "\\n",
                    _ => self.0.push(symbol),
                }
            }
            self.0 += "\"";
        }
        let end = if labels.is_empty() { "" } else { "}" };
        self.write(format_args!("{end} {value}\n"));
    }

    pub(super) fn single(&mut self, name: &str, help: impl Display, value: impl Display) {
        self.with_labels(name, help, &[], value);
    }

    /// A family of one series.
    pub(super) fn with_labels(
        &mut self,
        name: &str,
        help: impl Display,
        labels: &[(&str, &str)],
        value: impl Display,
    ) {
        self.simple_family(name, help);
        self.sample(name, labels, value);
    }

    /// A family with a series for each text of one label.
    pub(super) fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.simple_family(name, help);
        for (text, value) in values {
            self.sample(name, &[(label, &text.to_string())], value);
        }
    }

    fn write(&mut self, text: std::fmt::Arguments) {
        self.0.write_fmt(text).expect("a string takes any text");
    }
}
