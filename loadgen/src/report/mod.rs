//! Shows results, and writes them to files.

mod charts;
mod figures;
mod hdr;
mod html;
mod json;
mod notes;
mod output;
mod tables;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, ensure};

use self::output::Output;
use crate::options::Options;
use crate::run::Run;
use crate::study::Study;

type Format = fn(&Study, &Options) -> Result<Vec<u8>>;

/// Says it on the standard error, if that is still there.
pub(crate) fn complain(text: impl Display) {
    _ = writeln!(io::stderr(), "tessera-loadgen: {text}");
}

pub(crate) struct Reporter<'a> {
    options: &'a Options,
    outputs: Vec<(Format, Output)>,
}

impl<'a> Reporter<'a> {
    pub(crate) fn prepare(options: &'a Options) -> Result<Self> {
        let wanted: [(Format, _); 3] = [
            (json::document, &options.outputs.json),
            (html::page, &options.outputs.html),
            (hdr::log, &options.outputs.hdr_log),
        ];
        let capture = (options.settings.replay.as_ref()).and_then(|path| path.canonicalize().ok());
        let capture = capture.map(Output::File);
        let mut outputs: Vec<(_, Output)> = Vec::new();
        for (format, path) in wanted {
            let Some(path) = path else { continue };
            let (output, name) = (Output::prepare(path)?, path.display());
            let is_taken =
                matches!(output, Output::File(_)) && outputs.iter().any(|it| it.1 == output);
            ensure!(!is_taken, "{name} is named for two reports");
            ensure!(capture.as_ref() != Some(&output), "{name} is the capture");
            outputs.push((format, output));
        }
        Ok(Self { options, outputs })
    }

    /// A terminal that has gone away must not cost the files.
    fn show(&self, text: &str) {
        if !self.outputs.iter().any(|it| it.1 == Output::Terminal) {
            _ = Output::Terminal.write(text.as_bytes());
        }
    }

    /// One of many runs gets a line, and a target's only run a table.
    pub(crate) fn show_run(&self, run: &Run) {
        let name = run.heading.name();
        if !run.heading.is_plain() {
            return self.show(&format!("{name}: {}\n", notes::in_brief(run)));
        }
        let (headline, notes) = (notes::headline(run), notes::of_run(run).join("\n"));
        self.show(&format!(
            "{name}: {headline}\n\n{}\n{notes}\n\n",
            tables::commands(run)
        ));
    }

    pub(crate) fn show_end(&self, study: &Study) {
        let summary = (study.runs.len() > 1).then(|| tables::summary(study));
        let all = summary
            .into_iter()
            .chain(tables::judgements(study).map(|it| it.1));
        let all: Vec<_> = all
            .filter(|it| !it.rows.is_empty())
            .map(|it| it.to_string())
            .collect();
        let gap = if study.is_plain() { "" } else { "\n" };
        self.show(&format!("{gap}{}", all.join("\n")));
        study.findings.iter().rev().for_each(complain);
    }

    /// Without a run, the files stay as they are. One that cannot be written does not stop the rest.
    pub(crate) fn save(&self, study: &Study) -> Result<()> {
        let mut outcome = Ok(());
        for (format, output) in self.outputs.iter().filter(|_| !study.runs.is_empty()) {
            let written = format(study, self.options).and_then(|bytes| output.write(&bytes));
            outcome = outcome.and(written);
        }
        outcome
    }
}
