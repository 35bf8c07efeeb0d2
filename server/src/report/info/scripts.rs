//! INFO scripts: the scripts and functions that have held all shards, and why.

use super::Report;
use crate::script::CodeKind;

const MAX_LISTED: usize = 1000;

/// Every name here is one that the server has checked, so none needs quoting.
pub(super) fn section(report: &mut Report) {
    let unproven = report.server.scripts.unproven();
    report.field("unproven_scripts", unproven.len());
    for code in unproven.iter().take(MAX_LISTED) {
        let flaw = &code.flaw;
        let mut line = format!("calls={},reason={}", code.calls, flaw.reason.name());
        if let Some(library) = &code.library {
            line += &format!(",library={library}");
        }
        if flaw.line > 0 {
            line += &format!(",line={}", flaw.line);
        }
        if !flaw.subject.is_empty() {
            line += &format!(",subject={}", flaw.subject);
        }
        let kind = match code.kind {
            CodeKind::Script => "script",
            CodeKind::Function => "function",
        };
        report.field(&format!("{kind}_{}", code.name), line);
    }
}
