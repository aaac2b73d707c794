//! Renders a document as GitHub-flavoured Markdown.

use super::document::{Block, Table};
use crate::text::Align;

pub fn render(blocks: &[Block]) -> String {
    let render_block = |block: &Block| match block {
        Block::Title(text) => format!("# {}\n", escape(text)),
        Block::Heading(text) => format!("## {}\n", escape(text)),
        Block::Facts(facts) => {
            facts.iter().map(|(label, value)| format!("- **{label}:** {}\n", escape(value))).collect()
        }
        Block::Entries(entries) => {
            entries.iter().map(|(label, value)| format!("- **{}:** {}\n", escape(label), escape(value))).collect()
        }
        Block::Lines(texts) => texts.iter().map(|text| format!("- {}\n", escape(text))).collect(),
        Block::Table(table) => render_table(table),
        Block::Finding { label, paragraphs, command } => {
            format!("**{label}** {}\n\n{}", escape(&paragraphs.join(" ")), fenced(command))
        }
        Block::Command(command) => fenced(command),
        Block::Note(text) => format!("{}\n", escape(text)),
    };
    blocks.iter().map(render_block).collect::<Vec<_>>().join("\n")
}

/// The fence must be longer than any run of backticks in the command.
fn fenced(command: &str) -> String {
    let fence = "`".repeat(command.split(|character| character != '`').map(str::len).fold(2, usize::max) + 1);
    format!("{fence}sh\n{command}\n{fence}\n")
}

fn render_table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let columns = || table.columns.iter();
    let rule = |align| if align == Align::Left { "---" } else { "--:" }.to_owned();
    let rows = (0..table.row_count()).map(|row| line(columns().map(|column| indented(&column.cells[row])).collect()));
    let head = [
        columns().map(|column| escape(&column.heading)).collect(),
        columns().map(|column| rule(column.align)).collect(),
    ];
    head.into_iter().map(line).chain(rows).collect()
}

/// Markdown drops the spaces that show the depth of a row in the tree.
fn indented(cell: &str) -> String {
    let text = cell.trim_start_matches(' ');
    "&ensp;".repeat(cell.len() - text.len()) + &escape(text)
}

/// A process name could otherwise be read as a link, a tag, a mention or a cell separator.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if r"\`*_[]<>|&~#@$".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_become_markup() {
        assert_eq!(indented(r" a|<b>[c](d)\"), r"&ensp;a\|\<b\>\[c\](d)\\");
    }
}
