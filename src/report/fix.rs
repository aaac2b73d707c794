//! The text of `check --fix`: the preview, and what the second check says of each finding.

use super::document::{Block, section};
use super::findings::{block, statement};
use super::plain;
use crate::findings::{CheckReport, FixOutcome, FixPlan, PlannedFix};

pub fn preview_text(plan: &FixPlan) -> String {
    let planned = |fix: &PlannedFix| {
        let remedy = &fix.finding.evidence.remedy;
        let mut cautions = Vec::from_iter(fix.finding.limits_sentence());
        cautions.extend(remedy.costs.iter().map(|cost| format!("Cost: {cost}.")));
        cautions.extend(fix.irreversible.iter().map(|step| format!("Cannot be undone: {step}.")));
        cautions.extend(fix.warnings.iter().map(|warning| format!("Warning: {warning}.")));
        block(&fix.finding, cautions, if fix.is_covered { "# a remedy above does this too" } else { &remedy.command })
    };
    let (decisions, safe): (Vec<_>, Vec<_>) =
        plan.fixes.iter().partition(|fix| fix.finding.evidence.remedy.is_decision());
    let manual = plan.manual.iter().map(|finding| block(finding, Vec::new(), &finding.evidence.remedy.command));
    let mut blocks = section("Safe remedies", safe.into_iter().map(planned).collect());
    blocks.extend(section("Remedies that are your decision", decisions.into_iter().map(planned).collect()));
    blocks.extend(section("Remedies that epyctop cannot apply; run these yourself", manual.collect()));
    plain::render(&blocks)
}

/// The decisions that were not taken, each with the command that takes it.
pub fn undecided_text(plan: &FixPlan) -> String {
    let left = plan.fixes.iter().filter(|fix| !plan.includes(fix));
    let lines = left.map(|fix| block(&fix.finding, Vec::new(), &fix.finding.evidence.remedy.command));
    plain::render(&section("Left to you: --yes decides only about what the command line names", lines.collect()))
}

pub fn outcome_text(plan: &FixPlan, before: &CheckReport, after: &CheckReport) -> String {
    let line = |fix: &PlannedFix| match after.outcome_of(&fix.finding) {
        FixOutcome::Cured => ("Cured", fix.finding.label()),
        _ if !plan.includes(fix) => ("Not applied", fix.finding.label()),
        FixOutcome::Remains => ("Not cured", fix.finding.label()),
        FixOutcome::Unknown => ("Not checked", fix.finding.label()),
    };
    let new = after.findings.iter().filter(|finding| before.outcome_of(finding) != FixOutcome::Remains);
    let new = new.map(|finding| ("New", statement(finding)));
    plain::render(&[Block::Facts(plan.fixes.iter().map(line).chain(new).collect())])
}
