//! The JSON report: one run, an array with one for each target, or a whole study.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::tables::FIGURES;
use crate::options::Options;
use crate::run::Run;
use crate::study::baseline::Comparison;
use crate::study::estimate::Estimate;
use crate::study::findings::Finding;
use crate::study::series::Series;
use crate::study::{Attainment, Capacity, Study};

#[derive(Serialize)]
struct Judgements<'a> {
    findings: Vec<&'a Finding>,
    objectives: Vec<&'a Attainment>,
    comparisons: Vec<&'a Comparison>,
}

impl<'a> Judgements<'a> {
    fn new(study: &'a Study, is_wanted: impl Fn(&str) -> bool) -> Self {
        let findings =
            (study.findings.iter()).filter(|it| it.subject.as_deref().is_none_or(&is_wanted));
        Self {
            findings: findings.collect(),
            objectives: (study.objectives.iter().filter(|it| is_wanted(&it.subject))).collect(),
            comparisons: (study.comparisons.iter().filter(|it| is_wanted(&it.subject))).collect(),
        }
    }
}

#[derive(Serialize)]
struct Plain<'a> {
    #[serde(flatten)]
    run: &'a Run,
    #[serde(flatten)]
    judgements: Judgements<'a>,
}

#[derive(Serialize)]
struct Whole<'a> {
    #[serde(flatten)]
    judgements: Judgements<'a>,
    summary: Vec<Summary<'a>>,
    capacities: &'a [Capacity],
    runs: &'a [Run],
}

#[derive(Serialize)]
struct Summary<'a> {
    target: &'a str,
    step: Option<&'a str>,
    rounds: usize,
    #[serde(flatten)]
    figures: BTreeMap<&'static str, Option<Estimate>>,
}

pub(super) fn document(study: &Study, options: &Options) -> Result<Vec<u8>> {
    let plain = study.runs.iter().map(|run| Plain {
        run,
        judgements: Judgements::new(study, |subject| subject == run.heading.target),
    });
    let plain: Vec<_> = plain.collect();
    let summary = Series::all(&study.runs).into_iter().map(|series| Summary {
        target: series.target(),
        step: series.step(),
        rounds: series.runs.len(),
        figures: FIGURES
            .map(|(_, name, figure)| (name, series.estimate(&figure.into())))
            .into(),
    });
    let mut bytes = match &plain[..] {
        _ if !study.is_plain() => serde_json::to_vec_pretty(&Whole {
            judgements: Judgements::new(study, |_| true),
            summary: summary.collect(),
            capacities: &study.capacities,
            runs: &study.runs,
        }),
        [only] if options.access.target.len() <= 1 => serde_json::to_vec_pretty(only),
        all => serde_json::to_vec_pretty(all),
    }?;
    bytes.push(b'\n');
    Ok(bytes)
}
