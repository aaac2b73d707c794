//! Findings, as `check` prints them, as they lead a snapshot, and in JSON.

use serde::Serialize;

use super::document::Block;
use super::json::SCHEMA;
use super::plain;
use crate::ids::Pid;
use crate::model::findings::{Finding, ON_NOTES, Severity, Verdict};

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

#[derive(Serialize)]
pub struct Fields<'a> {
    findings: Vec<Found<'a>>,
    not_judged: Vec<Unjudged<'a>>,
}

#[derive(Serialize)]
struct Found<'a> {
    id: &'a str,
    level: &'a str,
    pid: Option<Pid>,
    message: &'a str,
    why: &'a str,
    advice: &'a str,
    remedy: &'a str,
}

#[derive(Serialize)]
struct Unjudged<'a> {
    id: &'a str,
    reason: &'a str,
}

impl<'a> Fields<'a> {
    pub fn of(verdict: &'a Verdict) -> Self {
        let found = |Finding { rule, evidence }: &'a Finding| Found {
            id: rule.id,
            level: evidence.level.name(),
            pid: evidence.pid,
            message: &evidence.message,
            why: rule.why,
            advice: rule.advice,
            remedy: &evidence.remedy,
        };
        let gaps =
            verdict.unjudged.iter().flat_map(|(reason, rules)| rules.iter().map(move |id| Unjudged { id, reason }));
        Self { findings: verdict.findings.iter().map(found).collect(), not_judged: gaps.collect() }
    }
}

pub fn check_json(verdict: &Verdict) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct Check<'a> {
        schema: u32,
        #[serde(flatten)]
        fields: Fields<'a>,
    }
    Ok(serde_json::to_string(&Check { schema: SCHEMA, fields: Fields::of(verdict) })? + "\n")
}
