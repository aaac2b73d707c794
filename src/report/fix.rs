//! The text of `check --fix`: the preview, and what the second check says of each finding.

use super::document::{Block, section};
use super::findings::{block, statement};
use super::plain;
use crate::findings::{CheckReport, FixOutcome, FixPlan, PlannedFix};

pub fn preview_text(plan: &FixPlan) -> String {
    let planned = |fix: &PlannedFix| {
        let irreversible = fix.irreversible.iter().map(|step| format!("Cannot be undone: {step}."));
        let cautions = irreversible.chain(fix.warnings.iter().map(|warning| format!("Warning: {warning}.")));
        let command =
            if fix.is_covered { "# a remedy above does this too" } else { &fix.finding.evidence.remedy.command };
        block(&fix.finding, cautions.collect(), command)
    };
    let manual = plan.manual.iter().map(|finding| block(finding, Vec::new(), &finding.evidence.remedy.command));
    let mut blocks = section("Remedies to apply", plan.fixes.iter().map(planned).collect());
    blocks.extend(section("Remedies that epyctop cannot apply; run these yourself", manual.collect()));
    plain::render(&blocks)
}

pub fn outcome_text(plan: &FixPlan, before: &CheckReport, after: &CheckReport) -> String {
    let line = |fix: &PlannedFix| match after.outcome_of(&fix.finding) {
        FixOutcome::Cured => ("Cured", fix.finding.label()),
        FixOutcome::Remains => ("Not cured", fix.finding.label()),
        FixOutcome::Unknown => ("Not checked", fix.finding.label()),
    };
    let new = after.findings.iter().filter(|finding| before.outcome_of(finding) != FixOutcome::Remains);
    let new = new.map(|finding| ("New", statement(finding)));
    plain::render(&[Block::Facts(plan.fixes.iter().map(line).chain(new).collect())])
}
