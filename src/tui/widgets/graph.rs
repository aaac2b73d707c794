//! Bars and history graphs of percentages.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::text::{Align, fit};
use crate::tui::theme::{HeatLevel, Theme};

const HEIGHTS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
/// The cells that the scale of a graph takes.
pub const SCALE_WIDTH: usize = 6;

fn steps(percent: f64, all: usize) -> usize {
    (percent.clamp(0.0, 100.0) / 100.0 * all as f64).round() as usize
}

/// Fills all its cells. Its squares are lower than a row, so that the bars of neighbouring rows stay apart.
pub fn bar(percent: Option<f64>, cells: usize, style: Style, theme: Theme) -> Vec<Span<'static>> {
    let Some(halves) = percent.map(|percent| steps(percent, 2 * cells)) else { return vec![" ".repeat(cells).into()] };
    let filled = "■".repeat(halves / 2) + &"▪".repeat(halves % 2);
    vec![Span::styled(filled, style), Span::styled("·".repeat(cells - halves.div_ceil(2)), theme.dim())]
}

pub fn load_bar(percent: Option<f64>, cells: usize, theme: Theme) -> Vec<Span<'static>> {
    bar(percent, cells, theme.heat(HeatLevel::of(percent.unwrap_or(0.0))), theme)
}

/// One row, with a cell for each value. Even the smallest is visible, and none touches the row above.
pub fn sparkline(percents: &[Option<f64>], top: f64, theme: Theme) -> Vec<Span<'static>> {
    let cell =
        |percent: f64| Span::styled(HEIGHTS[1 + steps(percent / top * 100.0, 6)], theme.heat(HeatLevel::of(percent)));
    percents.iter().map(|percent| percent.map_or_else(|| " ".into(), cell)).collect()
}

/// A sparkline that fills `cells`: a value gets several cells, or a cell shows the highest of several values.
pub fn strip(percents: &[Option<f64>], cells: usize, theme: Theme) -> Vec<Span<'static>> {
    let groups = percents.chunks(percents.len().div_ceil(cells.max(1)).max(1));
    let repeats = cells / groups.len().max(1);
    let highest = groups.map(|group| group.iter().flatten().copied().reduce(f64::max));
    let mut values = Vec::from_iter(highest.flat_map(|value| std::iter::repeat_n(value, repeats)));
    values.resize(cells, None);
    sparkline(&values, 100.0, theme)
}

/// A graph with its scale, which ends at `top` percent and names that as `top_label`. The latest value is at the right.
pub fn history(percents: &[Option<f64>], top: f64, top_label: &str, rows: usize, theme: Theme) -> Vec<Line<'static>> {
    let line = |row: usize| {
        let below = (rows - 1 - row) * 8;
        let label = if row == 0 {
            top_label
        } else if below == 0 {
            "0"
        } else {
            ""
        };
        let scale = Span::styled(fit(&format!("{label} │"), SCALE_WIDTH, Align::Right), theme.dim());
        let column = |percent: f64| {
            let height = steps(percent / top * 100.0, rows * 8).max(1).saturating_sub(below).min(8);
            Span::styled(HEIGHTS[height], theme.heat(HeatLevel::of(percent)))
        };
        let no_data = || if below == 0 { Span::styled("·", theme.dim()) } else { " ".into() };
        [scale].into_iter().chain(percents.iter().map(|percent| percent.map_or_else(no_data, column))).collect()
    };
    (0..rows).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tui::theme::ColourDepth;

    const THEME: Theme = Theme { colours: ColourDepth::None, ascii: false };

    #[test]
    fn a_bar_is_accurate_to_half_a_cell_and_never_overflows() {
        assert_eq!(
            [0.0, 44.0, 100.0, 250.0, f64::NAN]
                .map(|percent| Line::from(load_bar(Some(percent), 10, THEME)).to_string()),
            ["··········", "■■■■▪·····", "■■■■■■■■■■", "■■■■■■■■■■", "··········"]
        );
    }

    #[test]
    fn a_strip_never_hides_its_highest_value() {
        let values = [Some(0.0), Some(100.0), None, Some(50.0), Some(0.0)];
        assert_eq!(
            [2, 5, 11].map(|cells| Line::from(strip(&values, cells, THEME)).to_string()),
            ["▇▄", "▁▇ ▄▁", "▁▁▇▇  ▄▄▁▁ "]
        );
    }
}
