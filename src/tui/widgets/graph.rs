//! Bars and history graphs of percentages.

use ratatui::text::Span;

use crate::tui::theme::{HeatLevel, Theme};

const WIDTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
const HEIGHTS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

fn eighths(percent: f64, cells: usize) -> usize {
    (percent.clamp(0.0, 100.0) / 100.0 * (cells * 8) as f64).round() as usize
}

pub fn bar(percent: f64, cells: usize) -> String {
    let eighths = eighths(percent, cells);
    "█".repeat(eighths / 8) + WIDTHS[eighths % 8]
}

pub fn load_bar(percent: Option<f64>, cells: usize, theme: Theme) -> Span<'static> {
    percent.map_or_else(Span::default, |percent| Span::styled(bar(percent, cells), theme.heat(HeatLevel::of(percent))))
}

/// One row, counted from the top, of a graph that is `rows` high. Even the smallest known value is visible.
pub fn history_row(percents: &[Option<f64>], row: usize, rows: usize, theme: Theme) -> Vec<Span<'static>> {
    let below = (rows - 1 - row) * 8;
    let column = |percent: f64| {
        let height = eighths(percent, rows).max(1).saturating_sub(below).min(8);
        Span::styled(HEIGHTS[height], theme.heat(HeatLevel::of(percent)))
    };
    // A graph of several rows gets a dotted baseline where it has no data yet.
    let nothing = || if rows > 1 && below == 0 { Span::styled("·", theme.dim()) } else { " ".into() };
    percents.iter().map(|percent| percent.map_or_else(nothing, column)).collect()
}

pub fn sparkline(percents: &[Option<f64>], theme: Theme) -> Vec<Span<'static>> {
    history_row(percents, 0, 1, theme)
}

/// A sparkline whose height is scaled to its own peak, so that changes show on a mostly idle machine too.
/// Its colours keep their usual meaning.
pub fn scaled_sparkline(percents: &[Option<f64>], theme: Theme) -> Vec<Span<'static>> {
    let peak = (percents.iter().flatten().copied().fold(5.0, f64::max) * 1.5).min(100.0);
    let column = |percent: f64| {
        Span::styled(HEIGHTS[eighths(percent / peak * 100.0, 1).max(1)], theme.heat(HeatLevel::of(percent)))
    };
    percents.iter().map(|percent| percent.map_or_else(|| " ".into(), column)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_is_accurate_to_an_eighth_of_a_cell_and_never_overflows() {
        assert_eq!(
            [0.0, 41.3, 100.0, 250.0, f64::NAN].map(|percent| bar(percent, 10)),
            ["", "████▏", "██████████", "██████████", ""]
        );
    }
}
