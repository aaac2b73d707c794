//! Findings, as `check` prints them and as they lead a snapshot.

use super::document::Block;
use super::plain;
use crate::findings::{Finding, ON_NOTES, Severity, Verdict};

/// A snapshot names so many, so that it stays short.
const IN_A_SNAPSHOT: usize = 6;

fn block(finding: &Finding, in_full: bool) -> Block {
    let Finding { rule, evidence } = finding;
    let reasons = in_full.then(|| format!("{} {}", rule.why, rule.advice));
    Block::Advice {
        label: evidence.level.name(),
        paragraphs: [format!("{}: {}.", rule.id, evidence.message)].into_iter().chain(reasons).collect(),
        command: evidence.remedy.clone(),
    }
}

pub fn in_brief(verdict: &Verdict) -> Vec<Block> {
    let mut blocks = vec![Block::Heading(format!("Findings: {}", verdict.summary()))];
    blocks.extend(verdict.findings.iter().take(IN_A_SNAPSHOT).map(|finding| block(finding, false)));
    let more = verdict.findings.len().saturating_sub(IN_A_SNAPSHOT);
    blocks.extend((more > 0).then(|| Block::Note(format!("And {more} more; epyctop check lists all."))));
    blocks
}

pub fn check_text(verdict: &Verdict) -> String {
    let mut paragraphs: Vec<Vec<Block>> = verdict.findings.iter().map(|finding| vec![block(finding, true)]).collect();
    paragraphs.extend((verdict.count(Severity::Note) > 0).then(|| vec![Block::Note(ON_NOTES.to_owned())]));
    let gaps = verdict.unjudged.iter().map(|(reason, rules)| ("Not judged", format!("{}: {reason}", rules.join(", "))));
    paragraphs.extend((!verdict.unjudged.is_empty()).then(|| vec![Block::Facts(gaps.collect())]));
    paragraphs.push(vec![Block::Note(format!("Result: {}.", verdict.summary()))]);
    paragraphs.iter().map(|blocks| plain::render(blocks)).collect::<Vec<_>>().join("\n")
}
