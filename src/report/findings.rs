//! Findings, as `check` prints them and as they appear at the top of a snapshot.

use std::cmp::Ordering;

use super::document::{Block, Table};
use super::plain;
use crate::feed::{Episode, SampleTime};
use crate::findings::{CheckReport, Finding, ON_NOTES, Severity};
use crate::text::or_absent;

/// Limits the findings in a snapshot, to keep it short.
const MAX_IN_SNAPSHOT: usize = 6;
const MAX_EPISODES: usize = 20;

/// `remote-memory: …`, with its message.
pub fn statement(finding: &Finding) -> String {
    format!("{}: {}", finding.rule.id, finding.evidence.message)
}

/// The statement, further paragraphs, and a command.
pub fn block(finding: &Finding, mut paragraphs: Vec<String>, command: &str) -> Block {
    paragraphs.insert(0, statement(finding));
    Block::Finding { label: finding.evidence.level.name(), paragraphs, command: command.to_owned() }
}

fn in_full(finding: &Finding) -> Vec<Block> {
    let Finding { rule, evidence, command, .. } = finding;
    let mut details = Vec::from_iter(command.as_ref().map(|command| format!("Its command line is: {command}")));
    details.extend(finding.limits_sentence());
    details.push(format!("{} {}", rule.why, rule.advice));
    if evidence.remedy.is_decision() {
        details.push(format!("Your decision: {}.", evidence.remedy.costs.join("; ")));
    }
    let alternative = evidence.alternative.as_ref().map(|pin| Block::Finding {
        label: "  or",
        paragraphs: vec![format!("Pin it, which is your decision: {}.", pin.costs.join("; "))],
        command: pin.command.clone(),
    });
    [block(finding, details, &evidence.remedy.command)].into_iter().chain(alternative).collect()
}

pub fn in_brief(report: &CheckReport) -> Vec<Block> {
    let mut blocks = vec![Block::Heading(format!("Findings: {}", report.summary()))];
    let brief = |finding: &Finding| block(finding, vec![finding.rule.why.to_owned()], &finding.evidence.remedy.command);
    blocks.extend(report.findings.iter().take(MAX_IN_SNAPSHOT).map(brief));
    let more = report.findings.len().saturating_sub(MAX_IN_SNAPSHOT);
    if more > 0 {
        blocks.push(Block::Note(format!("And {more} more; epyctop check lists all.")));
    }
    blocks
}

pub fn check_text(report: &CheckReport) -> String {
    check_text_around(report, &report.findings, None)
}

/// With a story, only the findings that still hold are `listed` in full.
pub fn check_text_around(report: &CheckReport, listed: &[Finding], story: Option<String>) -> String {
    let mut blocks = Vec::new();
    if listed.iter().any(|finding| finding.evidence.level == Severity::Note) {
        blocks.push(Block::Note(ON_NOTES.to_owned()));
    }
    if !report.skipped.is_empty() {
        let skipped = report.skipped.iter().map(|(why, rules)| ("Skipped", format!("{}: {why}", rules.join(", "))));
        blocks.push(Block::Facts(skipped.collect()));
    }
    let findings = listed.iter().map(|finding| plain::render(&in_full(finding)));
    let mut parts = Vec::from_iter(findings.chain(blocks.chunks(1).map(plain::render)));
    if story.is_some() && !listed.is_empty() {
        parts.insert(0, plain::render(&[Block::Heading("At the end of the span".into())]));
    }
    parts.extend(story);
    parts.push(plain::render(&[Block::Note(result_line(report))]));
    parts.join("\n")
}

/// The counts, and the rules that were left out on purpose.
pub fn result_line(report: &CheckReport) -> String {
    let listed =
        |(label, rules): (&str, &Vec<&str>)| (!rules.is_empty()).then(|| format!(" {label}: {}.", rules.join(", ")));
    let choice = [("Only", &report.choice.only), ("Ignored", &report.choice.ignored)].into_iter().filter_map(listed);
    format!("Result: {}.{}", report.summary(), String::from_iter(choice))
}

pub fn worst_and_longest_first(a: &Episode, b: &Episode) -> Ordering {
    a.finding.evidence.level.cmp(&b.finding.evidence.level).then(b.seconds().total_cmp(&a.seconds()))
}

/// The findings that did not hold for the whole span.
pub fn episodes(episodes: &[Episode]) -> Vec<Block> {
    let mut rows = Vec::from_iter(episodes.iter().filter(|episode| episode.came_or_went()));
    let more = rows.len().saturating_sub(MAX_EPISODES);
    rows.sort_by(|a, b| worst_and_longest_first(a, b));
    rows.truncate(MAX_EPISODES);
    rows.sort_by_key(|episode| episode.start.at_ns);
    let day = |at: SampleTime| at.time.map(|time| time.as_second().div_euclid(86_400));
    let is_one_day = rows.iter().all(|it| [it.start, it.end].map(day) == [day(rows[0].start); 2]);
    let format = if is_one_day { "%H:%M:%S" } else { "%m-%d %H:%M:%S" };
    let clock = |at: SampleTime| or_absent(at.time.map(|time| time.strftime(format)));
    let table = Table::default()
        .left("From", &rows, |it| clock(it.start))
        .left("Until", &rows, |it| if it.is_ongoing { "the end".to_owned() } else { clock(it.end) })
        .left("", &rows, |it| it.finding.evidence.level.name().to_owned())
        .left("Finding", &rows, |it| statement(&it.finding));
    let note = (more > 0).then(|| format!("And {more} shorter or lesser ones; --format json lists all."));
    table.section("Findings that came and went (UTC)", note)
}
