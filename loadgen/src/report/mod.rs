//! Shows results, and writes them to files.

mod charts;
mod html;
mod output;
mod tables;

use anyhow::{Result, ensure};

use self::output::Output;
use crate::options::Outputs;
use crate::run::Run;

#[derive(Clone, Copy)]
enum Format {
    Json,
    Html,
}

pub(crate) struct Reporter {
    outputs: Vec<(Format, Output)>,
}

impl Reporter {
    pub(crate) fn prepare(options: &Outputs) -> Result<Self> {
        let mut outputs: Vec<(_, Output)> = Vec::new();
        for (format, path) in [(Format::Json, &options.json), (Format::Html, &options.html)] {
            let Some(path) = path else { continue };
            let output = Output::prepare(path)?;
            let is_taken =
                matches!(output, Output::File(_)) && outputs.iter().any(|it| it.1 == output);
            ensure!(!is_taken, "{} is named for two reports", path.display());
            outputs.push((format, output));
        }
        Ok(Self { outputs })
    }

    /// A terminal that has gone away must not cost the files.
    fn show(&self, text: &str) {
        if !self.outputs.iter().any(|it| it.1 == Output::Terminal) {
            _ = Output::Terminal.write(text.as_bytes());
        }
    }

    pub(crate) fn show_run(&self, run: &Run) {
        let (target, headline) = (&run.heading.target, tables::headline(run));
        let (table, notes) = (tables::commands(run), tables::notes(run).join("\n"));
        self.show(&format!("{target}: {headline}\n\n{table}\n{notes}\n\n"));
    }

    /// Without a run, the files stay as they are.
    pub(crate) fn finish(&self, runs: &[Run], targets: usize) -> Result<()> {
        if runs.len() > 1 {
            self.show(&tables::summary(runs).to_string());
        }
        let mut outcome = Ok(());
        for (format, output) in self.outputs.iter().filter(|_| !runs.is_empty()) {
            let text = match format {
                Format::Json if targets == 1 => serde_json::to_string_pretty(&runs[0])?,
                Format::Json => serde_json::to_string_pretty(runs)?,
                Format::Html => html::page(runs)?,
            };
            outcome = outcome.and(output.write((text + "\n").as_bytes()));
        }
        outcome
    }
}
