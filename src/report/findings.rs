//! Findings, as `check` prints them and as they lead a snapshot.

use super::document::Block;
use super::plain;
use crate::findings::{CheckReport, Finding, ON_NOTES, Severity};

/// A snapshot names so many, so that it stays short.
const IN_A_SNAPSHOT: usize = 6;

fn block(finding: &Finding, in_full: bool) -> Block {
    let Finding { rule, evidence } = finding;
    let reasons = in_full.then(|| format!("{} {}", rule.why, rule.advice));
    Block::PinWarning {
        label: evidence.level.name(),
        paragraphs: [format!("{}: {}.", rule.id, evidence.message)].into_iter().chain(reasons).collect(),
        command: evidence.remedy.clone(),
    }
}

pub fn in_brief(check_report: &CheckReport) -> Vec<Block> {
    let mut blocks = vec![Block::Heading(format!("Findings: {}", check_report.summary()))];
    blocks.extend(check_report.findings.iter().take(IN_A_SNAPSHOT).map(|finding| block(finding, false)));
    let more = check_report.findings.len().saturating_sub(IN_A_SNAPSHOT);
    blocks.extend((more > 0).then(|| Block::Note(format!("And {more} more; epyctop check lists all."))));
    blocks
}

pub fn check_text(check_report: &CheckReport) -> String {
    let mut paragraphs: Vec<Vec<Block>> =
        check_report.findings.iter().map(|finding| vec![block(finding, true)]).collect();
    paragraphs.extend((check_report.count(Severity::Note) > 0).then(|| vec![Block::Note(ON_NOTES.to_owned())]));
    let gaps =
        check_report.unjudged.iter().map(|(reason, rules)| ("Not judged", format!("{}: {reason}", rules.join(", "))));
    paragraphs.extend((!check_report.unjudged.is_empty()).then(|| vec![Block::Facts(gaps.collect())]));
    paragraphs.push(vec![Block::Note(format!("Result: {}.", check_report.summary()))]);
    paragraphs.iter().map(|blocks| plain::render(blocks)).collect::<Vec<_>>().join("\n")
}
