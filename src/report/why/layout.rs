//! Lays an explanation out. As text it gives up detail, step by step, until it fits the screen.

use jiff::Timestamp;

use super::content::{self, Row};
use crate::findings::{Explanation, Finding};
use crate::report::document::{Block, Table};
use crate::report::markdown;
use crate::text::{Align, fit, wrap, wrap_command};

const WIDTH: usize = 80;
/// The shell's next prompt takes the last line.
const HEIGHT: usize = 23;
const LABEL_CELLS: usize = 20;
const VALUE_CELLS: usize = 7;
const BAR_CELLS: usize = 8;

/// How much is said.
#[derive(Clone, Copy)]
struct Detail {
    /// The others are only named.
    causes: usize,
    /// How many of those get their constraint and the rule's advice.
    advised: usize,
    has_blank_lines: bool,
    has_quality: bool,
}

pub fn text(why: &Explanation, end: Option<Timestamp>) -> String {
    lines(why, end, WIDTH, HEIGHT).iter().flat_map(|line| [line, "\n"]).collect()
}

pub fn lines(why: &Explanation, end: Option<Timestamp>, width: usize, height: usize) -> Vec<String> {
    let full = Detail { causes: why.causes.len(), advised: why.causes.len(), has_blank_lines: true, has_quality: true };
    let compact = Detail { advised: 1, has_blank_lines: false, ..full };
    let fewer_causes = (1..why.causes.len()).rev().map(|causes| Detail { causes, ..compact });
    let least = Detail { causes: 1, has_quality: false, ..compact };
    let details = [full, Detail { advised: 1, ..full }, compact].into_iter().chain(fewer_causes);
    let mut layouts = details.chain([least]).map(|detail| with_detail(why, end, width, detail));
    layouts
        .find(|lines| lines.len() <= height)
        .unwrap_or_else(|| with_detail(why, end, width, Detail { advised: 0, ..least }))
}

fn with_detail(why: &Explanation, end: Option<Timestamp>, width: usize, detail: Detail) -> Vec<String> {
    let sentences = |texts: Vec<String>| Vec::from_iter(texts.iter().flat_map(|it| wrap(it, width)).map(String::from));
    let heading = fit(content::threads(why), LABEL_CELLS, Align::Left) + &fit("CPUs", VALUE_CELLS, Align::Right);
    let mut time = vec![heading];
    time.extend(content::time_rows(why).iter().flat_map(|row| row_lines(row, width)));
    time.extend(sentences(Vec::from_iter(content::stalls(why))));

    let rows = if detail.has_quality { content::quality_rows(why) } else { Vec::new() };
    let mut quality = Vec::from_iter(rows.iter().flat_map(|row| row_lines(row, width)));
    if !quality.is_empty() {
        quality.insert(0, "While they ran".to_owned());
    }

    let (shown, others) = why.causes.split_at(detail.causes.min(why.causes.len()));
    let numbered = (1..).zip(shown).flat_map(|(number, it)| cause_lines(number, it, number <= detail.advised, width));
    let mut causes = Vec::from_iter(numbered);
    if !others.is_empty() {
        let ids = Vec::from_iter(others.iter().map(|cause| cause.rule.id)).join(", ");
        causes.extend(sentences(vec![format!("Also: {ids}. epyctop why --format markdown has all.")]));
    }
    causes.extend(sentences(Vec::from_iter(content::verdict(why))));

    let notes = sentences(content::not_causes(why).into_iter().chain(content::caveats(why)).collect());
    let mut lines = sentences(vec![content::headline(why, end)]);
    for part in [time, quality, causes, notes].into_iter().filter(|part| !part.is_empty()) {
        if detail.has_blank_lines {
            lines.push(String::new());
        }
        lines.extend(part);
    }
    lines
}

fn row_lines(Row { label, value, pct, detail }: &Row, width: usize) -> Vec<String> {
    let mut lead = fit(&format!("  {label}"), LABEL_CELLS, Align::Left) + &fit(value, VALUE_CELLS, Align::Right);
    let mut indent = LABEL_CELLS + VALUE_CELLS + 2;
    if let Some(pct) = pct {
        let bar = "█".repeat((pct.value / 100.0 * BAR_CELLS as f64).round() as usize);
        lead += &format!(" {:>5} {}", content::percent(Some(*pct)), fit(&bar, BAR_CELLS, Align::Left));
        indent += 7 + BAR_CELLS;
    }
    let leads = [lead].into_iter().chain(std::iter::repeat(String::new()));
    let line = |(lead, text): (String, &str)| (fit(&lead, indent, Align::Left) + text).trim_end().to_owned();
    leads.zip(wrap(detail, width.saturating_sub(indent).max(LABEL_CELLS))).map(line).collect()
}

/// The rules offer `why` itself where they know no cure.
fn command(cause: &Finding) -> Option<&str> {
    Some(&*cause.evidence.remedy.command).filter(|&command| command != "epyctop why")
}

fn statement(cause: &Finding, is_advised: bool) -> String {
    let is_confined = cause.limits.as_ref().is_some_and(|limits| limits.starts_with("confined"));
    if is_advised && is_confined { cause.message_with_limits() } else { cause.evidence.message.clone() }
}

fn cause_lines(number: usize, cause: &Finding, is_advised: bool, width: usize) -> Vec<String> {
    let width = width.saturating_sub(3);
    let mut lines = Vec::from_iter(wrap(&statement(cause, is_advised), width).into_iter().map(String::from));
    if is_advised || command(cause).is_none() {
        lines.extend(wrap(cause.rule.advice, width).into_iter().map(String::from));
    }
    lines.extend(command(cause).into_iter().flat_map(|command| wrap_command(command, width)));
    let leads = [format!("{number}.")].into_iter().chain(std::iter::repeat(String::new()));
    leads.zip(lines).map(|(lead, line)| format!("{lead:<3}{line}")).collect()
}

pub fn markdown(why: &Explanation, end: Option<Timestamp>) -> String {
    let (time, quality) = (content::time_rows(why), content::quality_rows(why));
    let time = Table::default()
        .left(content::threads(why), &time, |row| row.label.to_owned())
        .right("CPUs", &time, |row| row.value.clone())
        .right("Share", &time, |row| content::percent(row.pct))
        .left("", &time, |row| row.detail.clone());
    let mut blocks = vec![Block::Title(content::headline(why, end)), Block::Table(time)];
    blocks.extend(content::stalls(why).map(Block::Note));
    if !quality.is_empty() {
        let fact = |row: &Row| (row.label, format!("{} {}", row.value, row.detail).trim_end().to_owned());
        blocks.extend([Block::Heading("While they ran".to_owned()), Block::Facts(quality.iter().map(fact).collect())]);
    }
    blocks.push(Block::Heading("Causes".to_owned()));
    blocks.extend(why.causes.iter().map(|cause| Block::Finding {
        label: cause.rule.id,
        paragraphs: vec![statement(cause, true), cause.rule.advice.to_owned()],
        command: cause.evidence.remedy.command.clone(),
    }));
    let notes = content::verdict(why).into_iter().chain(content::not_causes(why)).chain(content::caveats(why));
    blocks.extend(notes.map(Block::Note));
    markdown::render(&blocks)
}
