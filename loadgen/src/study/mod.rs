//! Makes the runs that the options ask for, and judges them.

pub(crate) mod baseline;
pub(crate) mod estimate;
pub(crate) mod findings;
mod judge;
mod merge;
pub(crate) mod runner;
mod saved;
mod search;
pub(crate) mod series;
pub(crate) mod trial;

use anyhow::Result;
use serde::Serialize;

use self::baseline::Comparison;
use self::estimate::Estimate;
use self::findings::{Finding, Limit, Severity};
pub(crate) use self::judge::Judge;
use crate::options::Options;
use crate::options::objective::Figure;
use crate::run::Run;

#[derive(Default)]
pub(crate) struct Study {
    /// In the order in which they were made.
    pub(crate) runs: Vec<Run>,
    pub(crate) capacities: Vec<Capacity>,
    pub(crate) objectives: Vec<Attainment>,
    pub(crate) comparisons: Vec<Comparison>,
    /// Once it has been judged, the gravest come first.
    pub(crate) findings: Vec<Finding>,
}

/// The answer of one search.
#[derive(Serialize)]
pub(crate) struct Capacity {
    pub(crate) subject: String,
    pub(crate) round: Option<u32>,
    /// The highest rate that held, if any did.
    pub(crate) rate: Option<u64>,
    /// The lowest that failed, why, and what held it back if that was not the server.
    pub(crate) fails_at: Option<u64>,
    pub(crate) cause: Option<String>,
    pub(crate) limit: Option<Limit>,
}

/// How a target did against an objective.
#[derive(Serialize)]
pub(crate) struct Attainment {
    pub(crate) subject: String,
    pub(crate) objective: String,
    #[serde(skip)]
    pub(crate) figure: Figure,
    pub(crate) measured: Option<Estimate>,
    pub(crate) held: bool,
}

impl Study {
    pub(crate) fn merged(options: &Options) -> Result<Self> {
        let mut study = Self::default();
        study.runs = merge::merge(&options.plan.merge, &mut study.findings)?;
        Ok(study)
    }

    pub(crate) fn severity(&self) -> Severity {
        let all = self.findings.iter().map(|finding| finding.severity);
        all.max().unwrap_or(Severity::Warning)
    }

    /// Whether each target had just one run.
    pub(crate) fn is_plain(&self) -> bool {
        self.runs.iter().all(|run| run.heading.is_plain())
    }

    /// In the order in which they first ran.
    pub(crate) fn targets(&self) -> Vec<&str> {
        let mut targets = Vec::new();
        for run in &self.runs {
            if !targets.contains(&&run.heading.target[..]) {
                targets.push(&run.heading.target);
            }
        }
        targets
    }
}
