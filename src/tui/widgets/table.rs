//! A table that drops its least important columns as the terminal narrows.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use crate::text::{Align, fit, shorten};
use crate::tui::theme::Theme;

/// A table column, identified by a key of type `K`.
pub struct Column<K> {
    pub key: K,
    pub width: usize,
    heading: String,
    help: &'static str,
    align: Align,
    /// The width that it grows to if there is room.
    widest: usize,
    /// The column with the highest rank is dropped first.
    rank: u8,
    /// Blank cells before its content, which its width does not count.
    indent: usize,
}

impl<K> Column<K> {
    pub fn left(key: K, heading: &str, width: usize) -> Self {
        let width = width.max(heading.width());
        Self {
            key,
            heading: heading.to_owned(),
            help: "",
            width,
            align: Align::Left,
            widest: width,
            rank: 0,
            indent: 0,
        }
    }

    pub fn right(key: K, heading: &str, width: usize) -> Self {
        Self { align: Align::Right, ..Self::left(key, heading, width) }
    }

    pub fn up_to(self, widest: usize) -> Self {
        Self { widest, ..self }
    }

    /// Adds a space before the column, to separate a list of numbers from a figure on its left.
    pub fn indented(self) -> Self {
        Self { indent: 1, ..self }
    }

    pub fn rank(self, rank: u8) -> Self {
        Self { rank, ..self }
    }

    /// What `?` says about it.
    pub fn help(self, help: &'static str) -> Self {
        Self { help, ..self }
    }

    pub fn heading(&self) -> &str {
        self.heading.trim()
    }
}

/// The heading and the whole text of each of a row's cells, also of those that no screen has room for.
pub fn in_full<K>(columns: Vec<Column<K>>, cell: impl Fn(&Column<K>) -> Vec<Span<'static>>) -> Vec<(String, String)> {
    const UNLIMITED: usize = 1 << 16;
    let headed = columns.into_iter().filter(|column| !column.heading().is_empty());
    let entries = headed.map(|column| {
        let column = Column { width: UNLIMITED, ..column };
        let text = Line::from(cell(&column)).to_string();
        (column.heading().to_owned(), text.trim_start_matches([' ', '▸', '▾']).to_owned())
    });
    entries.filter(|(_, text)| !text.is_empty()).collect()
}

/// The column that rows are sorted by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SortOrder<K> {
    pub key: K,
    pub descending: bool,
}

pub struct Table<K> {
    pub columns: Vec<Column<K>>,
    gap: usize,
}

impl<K: PartialEq> Table<K> {
    pub fn fit(mut columns: Vec<Column<K>>, width: usize) -> Self {
        let gap = if width >= 110 { 2 } else { 1 };
        let used = |columns: &[Column<K>]| {
            columns.iter().map(|column| column.indent + column.width + gap).sum::<usize>().saturating_sub(gap)
        };
        while used(&columns) > width && columns.len() > 1 {
            let least = columns.iter().enumerate().max_by_key(|(_, column)| column.rank).map_or(0, |(index, _)| index);
            columns.remove(least);
        }
        let mut spare = width.saturating_sub(used(&columns));
        while spare > 0 && columns.iter().any(|column| column.width < column.widest) {
            for column in columns.iter_mut().filter(|column| column.width < column.widest).take(spare) {
                column.width += 1;
                spare -= 1;
            }
        }
        Self { columns, gap }
    }

    pub fn has(&self, key: &K) -> bool {
        self.columns.iter().any(|column| column.key == *key)
    }

    /// The heading and the help of each column that has any.
    pub fn explanations(&self) -> Vec<(String, String)> {
        let label =
            |column: &Column<K>| if column.heading().is_empty() { "(bar)" } else { column.heading() }.to_owned();
        let explained = self.columns.iter().filter(|column| !column.help.is_empty());
        explained.map(|column| (label(column), column.help.to_owned())).collect()
    }

    pub fn key_at(&self, x: usize) -> Option<&K> {
        let mut end = 0;
        let reaches = |column: &&Column<K>| {
            end += column.indent + column.width + self.gap;
            x < end
        };
        self.columns.iter().find(reaches).map(|column| &column.key)
    }

    /// The heading row. The sort arrow goes in the gap after its heading, so that no column moves.
    pub fn header(&self, order: Option<&SortOrder<K>>, theme: Theme) -> Line<'static> {
        let heading = |column: &Column<K>| {
            let order = order.filter(|order| order.key == column.key);
            let mark = order.map_or(" ", |order| if order.descending { "▼" } else { "▲" });
            let text = fit(&format!("{}{mark}", column.heading), column.width + 1, column.align);
            let text = " ".repeat(column.indent) + &text + &" ".repeat(self.gap - 1);
            Span::styled(text, if order.is_some() { theme.accent() } else { theme.dim() })
        };
        self.columns.iter().map(heading).collect()
    }

    /// Builds a row. A cell of one span is cut or padded to its column; a cell of several must fill it exactly.
    pub fn row(&self, style: Style, cell: impl Fn(&Column<K>) -> Vec<Span<'static>>) -> Line<'static> {
        let mut line = Line::default().style(style);
        for column in &self.columns {
            let mut spans = cell(column);
            if let [only] = &mut spans[..] {
                only.content = fit(&only.content, column.width, column.align).into();
            }
            if column.indent > 0 {
                line.push_span(" ".repeat(column.indent));
            }
            line.extend(spans);
            line.push_span(" ".repeat(self.gap));
        }
        line
    }
}

/// A cell of plain text.
pub fn text(text: impl ToString) -> Vec<Span<'static>> {
    vec![text.to_string().into()]
}

pub fn styled(text: impl ToString, style: Style) -> Vec<Span<'static>> {
    vec![Span::styled(text.to_string(), style)]
}

/// Shortens a list of numbers at a comma. A cut such as `8-15,26…` would name CPUs that are not in the list.
pub fn shorten_list(list: &str, cells: usize) -> String {
    let short = shorten(list, cells);
    let Some(kept) = short.strip_suffix('…') else { return short };
    kept.rsplit_once(',').map_or_else(|| "…".to_owned(), |(whole, _)| format!("{whole},…"))
}
