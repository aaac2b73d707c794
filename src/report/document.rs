//! A report's content, independent of its format. It can be rendered as plain text or as Markdown.

use crate::text::Align;

/// One element of a report.
pub enum Block {
    Title(String),
    Heading(String),
    /// Labels and their values.
    Facts(Vec<(&'static str, String)>),
    /// The same with labels that vary, such as times.
    Entries(Vec<(String, String)>),
    Table(Table),
    Note(String),
    /// Short statements, each on a line of its own.
    Lines(Vec<String>),
    /// A command to paste.
    Command(String),
    /// Paragraphs under a severity label, and a command to paste.
    Finding {
        label: &'static str,
        paragraphs: Vec<String>,
        command: String,
    },
}

/// The blocks under a heading. Without blocks, the heading is left out too.
pub fn section(heading: &str, mut blocks: Vec<Block>) -> Vec<Block> {
    if !blocks.is_empty() {
        blocks.insert(0, Block::Heading(heading.to_owned()));
    }
    blocks
}

/// Built column by column, so that each heading is next to the code for its cells.
#[derive(Default)]
pub struct Table {
    pub columns: Vec<TableColumn>,
}

pub struct TableColumn {
    pub heading: String,
    pub align: Align,
    pub cells: Vec<String>,
}

impl Table {
    pub fn left<R>(self, heading: &str, rows: &[R], cell: impl Fn(&R) -> String) -> Self {
        self.with(heading, Align::Left, rows.iter().map(cell).collect())
    }

    pub fn right<R>(self, heading: &str, rows: &[R], cell: impl Fn(&R) -> String) -> Self {
        self.with(heading, Align::Right, rows.iter().map(cell).collect())
    }

    /// A column with nothing in it is left out.
    fn with(mut self, heading: &str, align: Align, cells: Vec<String>) -> Self {
        if cells.iter().any(|cell| !cell.is_empty()) {
            self.columns.push(TableColumn { heading: heading.to_owned(), align, cells });
        }
        self
    }

    /// The table under a heading, with a note below it. A table without rows gives nothing.
    pub fn section(self, heading: &str, note: Option<String>) -> Vec<Block> {
        if self.columns.is_empty() {
            return Vec::new();
        }
        section(heading, [Block::Table(self)].into_iter().chain(note.map(Block::Note)).collect())
    }

    /// Inserts a row that has cells only under some headings. An empty table takes its columns from the row.
    pub fn insert_row(&mut self, index: usize, cells: &[(&str, String)]) {
        if self.columns.is_empty() {
            let column = |heading: &str| TableColumn { heading: heading.into(), align: Align::Left, cells: Vec::new() };
            self.columns = cells.iter().map(|(heading, _)| column(heading)).collect();
        }
        for column in &mut self.columns {
            let cell = cells.iter().find(|(heading, _)| *heading == column.heading);
            column.cells.insert(index, cell.map(|(_, text)| text.clone()).unwrap_or_default());
        }
    }

    pub fn row_count(&self) -> usize {
        self.columns.first().map_or(0, |column| column.cells.len())
    }
}
