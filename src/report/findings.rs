//! Findings, as `check` prints them and as they lead a snapshot.

use super::document::Block;
use super::plain;
use crate::findings::{CheckReport, Finding, ON_NOTES, Severity};

/// A snapshot names so many, so that it stays short.
const MAX_IN_SNAPSHOT: usize = 6;

fn block(finding: &Finding, in_full: bool) -> Block {
    let Finding { rule, evidence } = finding;
    let reasons = in_full.then(|| format!("{} {}", rule.why, rule.advice));
    Block::Finding {
        label: evidence.level.name(),
        paragraphs: [format!("{}: {}.", rule.id, evidence.message)].into_iter().chain(reasons).collect(),
        command: evidence.remedy.clone(),
    }
}

pub fn in_brief(report: &CheckReport) -> Vec<Block> {
    let mut blocks = vec![Block::Heading(format!("Findings: {}", report.summary()))];
    blocks.extend(report.findings.iter().take(MAX_IN_SNAPSHOT).map(|finding| block(finding, false)));
    let more = report.findings.len().saturating_sub(MAX_IN_SNAPSHOT);
    blocks.extend((more > 0).then(|| Block::Note(format!("And {more} more; epyctop check lists all."))));
    blocks
}

pub fn check_text(report: &CheckReport) -> String {
    let mut paragraphs: Vec<Vec<Block>> = report.findings.iter().map(|finding| vec![block(finding, true)]).collect();
    paragraphs.extend((report.count(Severity::Note) > 0).then(|| vec![Block::Note(ON_NOTES.to_owned())]));
    let skipped =
        report.unjudged.iter().map(|(reason, rules)| ("Not judged", format!("{}: {reason}", rules.join(", "))));
    paragraphs.extend((!report.unjudged.is_empty()).then(|| vec![Block::Facts(skipped.collect())]));
    paragraphs.push(vec![Block::Note(format!("Result: {}.", report.summary()))]);
    paragraphs.iter().map(|blocks| plain::render(blocks)).collect::<Vec<_>>().join("\n")
}
