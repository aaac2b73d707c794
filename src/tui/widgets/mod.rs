//! The pieces that views are built from. Each yields lines of text, which are safe to draw at any size.

pub mod graph;
mod scroll;
pub mod table;

use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

pub use scroll::{Motion, Scroll};

use super::theme::Theme;
use crate::text::shorten;

/// The space that a view has, in cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub width: usize,
    pub height: usize,
}

/// `─ CCD 1 · L3 32 MiB · node 0 ─────`, whose first fact stands out.
pub fn rule(facts: impl IntoIterator<Item = Option<String>>, width: usize, theme: Theme) -> Line<'static> {
    let mut facts = facts.into_iter().flatten();
    let title = shorten(&facts.next().unwrap_or_default(), width.saturating_sub(4));
    let rest = shorten(
        &facts.flat_map(|fact| [" · ".to_owned(), fact]).collect::<String>(),
        width.saturating_sub(title.width() + 4),
    );
    let end = format!(" {}", "─".repeat(width.saturating_sub(title.width() + rest.width() + 3)));
    Line::from(vec![
        Span::styled("─ ", theme.quiet()),
        Span::styled(title, theme.strong()),
        rest.into(),
        Span::styled(end, theme.quiet()),
    ])
}

/// Quiet labels, each followed by its value, as many as fit.
pub fn facts(facts: impl IntoIterator<Item = (String, String)>, width: usize, theme: Theme) -> Line<'static> {
    let mut line = Line::default();
    for (label, value) in facts {
        let label = format!("{}{label} ", if line.spans.is_empty() { "" } else { "  " });
        let left = width.saturating_sub(line.width() + label.width());
        // A cut word still says something, and a cut number says something wrong.
        if left < value.width().min(12) {
            break;
        }
        line.extend([Span::styled(label, theme.quiet()), shorten(&value, left).into()]);
    }
    line
}

/// Makes `lines` exactly so many.
pub fn padded(mut lines: Vec<Line<'static>>, height: usize) -> Vec<Line<'static>> {
    lines.resize(height, Line::default());
    lines
}
