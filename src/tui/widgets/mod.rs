//! The building blocks of views. Each returns lines of text, which are safe to draw at any size.

mod cursor;
pub mod graph;
mod groups;
mod scroll;
pub mod table;

use std::fmt::Display;
use std::iter::repeat;

pub use cursor::ListCursor;
pub use groups::{GroupList, GroupPosition};
use ratatui::text::{Line, Span};
pub use scroll::{ListScroll, Pager};
use unicode_width::UnicodeWidthStr;

use super::theme::Theme;
use crate::text::{Align, fit, shorten, wrap};

/// The space that a view has, in cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ViewSize {
    pub width: usize,
    pub height: usize,
}

/// A horizontal rule with facts, the first in bold: `─ CCD 1 · L3 32 MiB · node 0 ─────`.
pub fn rule(facts: impl IntoIterator<Item = Option<String>>, width: usize, theme: Theme) -> Line<'static> {
    let mut facts = facts.into_iter().flatten();
    let title = shorten(&facts.next().unwrap_or_default(), width.saturating_sub(4));
    let rest: String = facts.flat_map(|fact| [" · ".to_owned(), fact]).collect();
    let rest = shorten(&rest, width.saturating_sub(title.width() + 4));
    let end = format!(" {}", "─".repeat(width.saturating_sub(title.width() + rest.width() + 3)));
    Line::from(vec![
        Span::styled("─ ", theme.dim()),
        Span::styled(title, theme.bold()),
        rest.into(),
        Span::styled(end, theme.dim()),
    ])
}

/// A line of dim labels and their values, as many as fit.
pub fn facts(facts: impl IntoIterator<Item = (impl Display, String)>, width: usize, theme: Theme) -> Line<'static> {
    let mut line = Line::default();
    for (label, value) in facts {
        let label = format!("{}{label} ", if line.spans.is_empty() { "" } else { "  " });
        let left = width.saturating_sub(line.width() + label.width());
        // Truncated text is still useful, but a truncated number is wrong. So only long values are cut.
        if left < value.width().min(12) {
            break;
        }
        line.extend([Span::styled(label, theme.dim()), shorten(&value, left).into()]);
    }
    line
}

/// Text that is wrapped beside its label.
pub fn labelled(label: &str, label_width: usize, text: &str, width: usize, theme: Theme) -> Vec<Line<'static>> {
    let labels = [label].into_iter().chain(repeat(""));
    let line = |(label, text): (&str, &str)| {
        Line::from(vec![Span::styled(fit(label, label_width, Align::Left), theme.accent()), text.to_owned().into()])
    };
    labels.zip(wrap(text, width.saturating_sub(label_width))).map(line).collect()
}

/// Cuts `lines`, or pads them with blank ones, to exactly `height`.
pub fn padded(lines: impl IntoIterator<Item = Line<'static>>, height: usize) -> Vec<Line<'static>> {
    lines.into_iter().chain(repeat(Line::default())).take(height).collect()
}
