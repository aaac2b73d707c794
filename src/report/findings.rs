//! Findings, as `check` prints them and as they appear at the top of a snapshot.

use super::document::Block;
use super::plain;
use crate::findings::{CheckReport, Finding, ON_NOTES, Severity};

/// Limits the findings in a snapshot, to keep it short.
const MAX_IN_SNAPSHOT: usize = 6;

fn block(finding: &Finding, in_full: bool) -> Block {
    let Finding { rule, evidence, command, .. } = finding;
    let command = command.as_ref().filter(|_| in_full).map(|command| format!("Its command line is: {command}"));
    let reasons = in_full.then(|| format!("{} {}", rule.why, rule.advice));
    Block::Finding {
        label: evidence.level.name(),
        paragraphs: [format!("{}: {}", rule.id, evidence.message)].into_iter().chain(command).chain(reasons).collect(),
        command: evidence.remedy.command.clone(),
    }
}

pub fn in_brief(report: &CheckReport) -> Vec<Block> {
    let mut blocks = vec![Block::Heading(format!("Findings: {}", report.summary()))];
    blocks.extend(report.findings.iter().take(MAX_IN_SNAPSHOT).map(|finding| block(finding, false)));
    let more = report.findings.len().saturating_sub(MAX_IN_SNAPSHOT);
    if more > 0 {
        blocks.push(Block::Note(format!("And {more} more; epyctop check lists all.")));
    }
    blocks
}

pub fn check_text(report: &CheckReport) -> String {
    let mut blocks: Vec<Block> = report.findings.iter().map(|finding| block(finding, true)).collect();
    if report.count(Severity::Note) > 0 {
        blocks.push(Block::Note(ON_NOTES.to_owned()));
    }
    if !report.skipped.is_empty() {
        let skipped = report.skipped.iter().map(|(why, rules)| ("Skipped", format!("{}: {why}", rules.join(", "))));
        blocks.push(Block::Facts(skipped.collect()));
    }
    blocks.push(Block::Note(format!("Result: {}.", report.summary())));
    blocks.chunks(1).map(plain::render).collect::<Vec<_>>().join("\n")
}
