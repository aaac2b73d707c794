//! The timeline, which shows the current position in a recording, in the history or in the live view's own samples.

use std::time::Duration;

use jiff::tz::TimeZone;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::theme::Theme;
use super::widgets::graph;
use crate::feed::{MarkKind, Timeline, TimelineKind};
use crate::text::{Align, approximate_duration, fit, format_duration};

const STATE_WIDTH: usize = 8;

/// The text before and after the strip. Its width stays the same during a replay, so that the strip does not resize.
fn labels(timeline: &Timeline, zone: &TimeZone) -> [String; 2] {
    let visible = timeline.visible.length;
    if let Some(times) = timeline.clock_times {
        let format = match visible {
            _ if visible <= Duration::from_mins(10) => "%H:%M:%S",
            _ if visible <= Duration::from_hours(48) => "%a %H:%M",
            _ => "%b %d",
        };
        let [from, to] = times.map(|time| zone.to_datetime(time).strftime(format).to_string());
        return [format!("{from} "), format!(" {to} ({})", approximate_duration(visible))];
    }
    let length = format_duration(timeline.length);
    let width = length.len();
    let mut position = match timeline.kind {
        TimelineKind::Recent => {
            format!(" {:>width$} ago", format_duration(timeline.length.saturating_sub(timeline.elapsed)))
        }
        _ => format!(" {:>width$} of {length}", format_duration(timeline.elapsed)),
    };
    if visible < timeline.length {
        position += &format!(" ({} shown)", approximate_duration(visible));
    }
    [String::new(), position]
}

fn strip_width([before, after]: &[String; 2], width: usize) -> usize {
    width.saturating_sub(STATE_WIDTH + before.width() + after.width())
}

pub fn line(timeline: &Timeline, width: usize, zone: &TimeZone, theme: Theme) -> Line<'static> {
    let labels = labels(timeline, zone);
    let cells = strip_width(&labels, width);
    let steps = timeline.strip.len();
    let peak = |cell: usize| {
        let start = cell * steps / cells;
        let end = ((cell + 1) * steps / cells).max(start + 1);
        timeline.strip.get(start..end)?.iter().flatten().copied().reduce(f64::max)
    };
    let peaks = Vec::from_iter((0..cells).map(peak));
    // It is scaled to its own peak, so that changes show on a mostly idle machine too.
    let top = (peaks.iter().flatten().copied().fold(5.0, f64::max) * 1.5).min(100.0);
    let mut strip = graph::sparkline(&peaks, top, theme);
    let cell_at =
        |elapsed| Some((timeline.visible.fraction_at(elapsed)? * cells.saturating_sub(1) as f64).round() as usize);
    let mut kinds: Vec<Option<MarkKind>> = vec![None; cells];
    for mark in &timeline.marks {
        if let Some(kind) = cell_at(mark.elapsed).and_then(|cell| kinds.get_mut(cell)) {
            *kind = Some(mark.kind).max(*kind);
        }
    }
    for (cell, kind) in strip.iter_mut().zip(kinds) {
        *cell = match kind {
            None => continue,
            Some(MarkKind::Gap) => Span::styled("/", theme.bold()),
            Some(MarkKind::NoteCame) => Span::styled("!", theme.accent()),
            Some(MarkKind::NoteWent | MarkKind::WarningWent) => Span::styled("✓", theme.accent()),
            Some(MarkKind::WarningCame) => Span::styled("!", theme.warning()),
            Some(MarkKind::Change) => Span::styled("c", theme.bold()),
            Some(MarkKind::Reboot) => Span::styled("R", theme.bold()),
        };
    }
    if let Some(cell) = cell_at(timeline.elapsed).and_then(|cell| strip.get_mut(cell)) {
        *cell = Span::styled("│", theme.selected());
    }
    let (state, style) = match timeline.speed {
        Some(speed) => (format!("▶ {speed}×"), theme.accent()),
        None => ("PAUSED".to_owned(), theme.warning()),
    };
    let state = Span::styled(fit(&state, STATE_WIDTH, Align::Left), style);
    let [before, after] = labels.map(Span::from);
    [state, before].into_iter().chain(strip).chain([after]).collect()
}

/// The position of a click on the strip, from 0 to 1.
pub fn fraction_at(timeline: &Timeline, x: usize, width: usize, zone: &TimeZone) -> Option<f64> {
    let labels = labels(timeline, zone);
    let cells = strip_width(&labels, width);
    let cell = x.checked_sub(STATE_WIDTH + labels[0].width()).filter(|&cell| cell < cells)?;
    Some(cell as f64 / (cells - 1).max(1) as f64)
}
