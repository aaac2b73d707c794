//! The timeline, which shows the current position in a recording or in the live history.

use std::time::Duration;

use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::theme::Theme;
use super::widgets::graph;
use crate::feed::Timeline;
use crate::findings::Severity;
use crate::text::{Align, fit, format_duration};

const STATE_WIDTH: usize = 8;

/// The position as text, padded to a constant width so that the strip does not resize.
fn position(timeline: &Timeline) -> String {
    let length = format_duration(timeline.length);
    let width = length.len();
    match timeline.is_replay {
        true => format!(" {:>width$} of {length}", format_duration(timeline.elapsed)),
        false => format!(" {:>width$} ago", format_duration(timeline.length.saturating_sub(timeline.elapsed))),
    }
}

fn strip_width(timeline: &Timeline, width: usize) -> usize {
    width.saturating_sub(STATE_WIDTH + position(timeline).width())
}

pub fn line(timeline: &Timeline, width: usize, theme: Theme) -> Line<'static> {
    let (cells, steps) = (strip_width(timeline, width), timeline.strip.len());
    let peak = |cell: usize| {
        let start = cell * steps / cells;
        let end = ((cell + 1) * steps / cells).max(start + 1);
        timeline.strip.get(start..end)?.iter().flatten().copied().reduce(f64::max)
    };
    let peaks = Vec::from_iter((0..cells).map(peak));
    // It is scaled to its own peak, so that changes show on a mostly idle machine too.
    let top = (peaks.iter().flatten().copied().fold(5.0, f64::max) * 1.5).min(100.0);
    let mut strip = graph::sparkline(&peaks, top, theme);
    let mut put = |elapsed: Duration, symbol, style| {
        let along = elapsed.as_secs_f64() / timeline.length.as_secs_f64().max(f64::MIN_POSITIVE);
        if let Some(cell) = strip.get_mut((along.min(1.0) * cells.saturating_sub(1) as f64).round() as usize) {
            *cell = Span::styled(symbol, style);
        }
    };
    // Where marks share a cell, a warning covers a note.
    for level in [Severity::Note, Severity::Warn] {
        for mark in timeline.marks.iter().filter(|mark| mark.level == level) {
            let style = if level == Severity::Warn && !mark.has_gone { theme.warning() } else { theme.accent() };
            put(mark.elapsed, if mark.has_gone { "✓" } else { "!" }, style);
        }
    }
    put(timeline.elapsed, "│", theme.selected());
    let (state, style) = match timeline.speed {
        Some(speed) => (format!("▶ {speed}×"), theme.accent()),
        None => ("PAUSED".to_owned(), theme.warning()),
    };
    let state = Span::styled(fit(&state, STATE_WIDTH, Align::Left), style);
    [state].into_iter().chain(strip).chain([position(timeline).into()]).collect()
}

/// The position of a click on the strip, from 0 to 1.
pub fn fraction_at(timeline: &Timeline, x: usize, width: usize) -> Option<f64> {
    let cells = strip_width(timeline, width);
    x.checked_sub(STATE_WIDTH).filter(|&cell| cell < cells).map(|cell| cell as f64 / (cells - 1).max(1) as f64)
}
