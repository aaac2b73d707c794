//! Renders a document as plain text that can be pasted into a ticket.

use unicode_width::UnicodeWidthStr;

use super::document::{Block, Table, TableColumn};
use crate::text::{Align, fit, shorten, wrap, wrap_command};

const WIDTH: usize = 100;
const GAP: &str = "  ";
/// A text column is wrapped down to this width before the table is split.
const MIN_COLUMN_WIDTH: usize = 20;

pub fn render(blocks: &[Block]) -> String {
    let mut lines: Vec<String> = Vec::new();
    for (before, block) in [None].into_iter().chain(blocks.iter().map(Some)).zip(blocks) {
        match (before, block) {
            (Some(Block::Heading(_)), Block::Heading(_)) => lines.push(String::new()),
            (None | Some(Block::Heading(_)), _)
            | (_, Block::Command(_))
            | (Some(Block::Finding { .. }), Block::Finding { .. }) => {}
            _ => lines.push(String::new()),
        }
        match block {
            Block::Title(text) | Block::Note(text) => lines.extend(wrap(text, WIDTH).into_iter().map(From::from)),
            Block::Lines(texts) => lines.extend(texts.iter().flat_map(|text| wrap(text, WIDTH)).map(From::from)),
            Block::Heading(text) => {
                let start = format!("── {} ", shorten(text, WIDTH - 8));
                lines.push(format!("{start}{}", "─".repeat(WIDTH.saturating_sub(start.width()))));
            }
            Block::Facts(facts) => render_facts(facts, &mut lines),
            Block::Entries(entries) => render_facts(entries, &mut lines),
            Block::Command(command) => lines.extend(wrap_command(command, WIDTH)),
            Block::Table(table) => render_table(table, &mut lines),
            Block::Finding { label, paragraphs, command } => {
                let width = WIDTH - label.len() - GAP.len();
                let words = paragraphs.iter().flat_map(|paragraph| wrap(paragraph, width)).map(String::from);
                let labels = [*label].into_iter().chain(std::iter::repeat(""));
                let rows = labels.zip(words.chain(wrap_command(command, width)));
                lines.extend(rows.map(|(lead, row)| format!("{}{GAP}{row}", fit(lead, label.len(), Align::Left))));
            }
        }
    }
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

fn render_facts(facts: &[(impl AsRef<str>, String)], lines: &mut Vec<String>) {
    let label_width = facts.iter().map(|(label, _)| label.as_ref().width()).max().unwrap_or(0);
    let value_width = WIDTH - label_width - GAP.len();
    for (label, value) in facts {
        lines.extend(render_row(&[(label.as_ref(), label_width, Align::Left), (value, value_width, Align::Left)]));
    }
}

/// A table that is too wide even when wrapped is split into several, each of which repeats the first column.
fn render_table(table: &Table, lines: &mut Vec<String>) {
    let columns: Vec<(&TableColumn, usize)> = table.columns.iter().zip(widths(&table.columns)).collect();
    let Some((&first, mut rest)) = columns.split_first() else { return };
    loop {
        let ends = rest.iter().scan(first.1, |end, (_, width)| {
            *end += GAP.len() + width;
            Some(*end)
        });
        let (band, later) = rest.split_at(ends.take_while(|&end| end <= WIDTH).count().max(1).min(rest.len()));
        let band = || [first].into_iter().chain(band.iter().copied());
        let headings: Vec<_> = band().map(|(column, width)| (&*column.heading, width, column.align)).collect();
        lines.extend(render_row(&headings));
        for row in 0..table.row_count() {
            let cells: Vec<_> = band().map(|(column, width)| (&*column.cells[row], width, column.align)).collect();
            lines.extend(render_row(&cells));
        }
        if later.is_empty() {
            return;
        }
        lines.push(String::new());
        rest = later;
    }
}

/// Column widths. Narrows the widest column until the table fits or no column exceeds the minimum.
fn widths(columns: &[TableColumn]) -> Vec<usize> {
    let natural = |column: &TableColumn| column.cells.iter().chain([&column.heading]).map(|cell| cell.width()).max();
    let mut widths: Vec<usize> =
        columns.iter().map(|column| natural(column).unwrap_or(0).min(WIDTH / 2 + MIN_COLUMN_WIDTH)).collect();
    while widths.iter().map(|width| width + GAP.len()).sum::<usize>() > WIDTH + GAP.len() {
        match widths.iter_mut().max().filter(|width| **width > MIN_COLUMN_WIDTH) {
            Some(widest) => *widest -= 1,
            None => break,
        }
    }
    widths
}

fn render_row(cells: &[(&str, usize, Align)]) -> Vec<String> {
    let wrapped: Vec<Vec<&str>> = cells.iter().map(|&(text, width, _)| wrap(text, width)).collect();
    let line = |index: usize| {
        let parts = wrapped.iter().map(|lines| lines.get(index).unwrap_or(&"")).zip(cells);
        parts.map(|(text, &(_, width, align))| fit(text, width, align)).collect::<Vec<_>>().join(GAP)
    };
    (0..wrapped.iter().map(Vec::len).max().unwrap_or(0)).map(line).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

        #[test]
        fn any_table_fits_the_width_and_loses_nothing(cells in prop::collection::vec("[x数, ]{1,90}", 1..14)) {
            let first = Table::default().left("Part", &["Machine"], |&cell| cell.into());
            let table = cells.iter().fold(first, |table, cell| table.left("H", &[cell], |&cell| cell.clone()));
            let text = render(&[Block::Heading(cells.concat()), Block::Table(table)]);
            prop_assert!(text.lines().all(|line| line.width() <= WIDTH));
            prop_assert_eq!(text.split_once("Part").unwrap().1.matches('x').count(), cells.concat().matches('x').count());
        }
    }
}
