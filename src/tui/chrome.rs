//! Draws the frame around the active view: header, tab bar, status line and footer.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect, Size};
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use unicode_width::UnicodeWidthStr;

use super::app::{App, PlayMode};
use super::areas::{ScreenAreas, areas};
use super::keys::{self, Action, KeyScope};
use super::motion::Motion;
use super::tab::Tab;
use super::timeline;
use super::widgets::graph;
use crate::change::Progress;
use crate::findings::Severity;
use crate::model::summary;
use crate::text::{self, count, shorten, size};
use crate::topology::Level;

/// Below this width, only the current tab shows its title.
const MIN_WIDTH_FOR_TITLES: usize = 68;
const MIN_WIDTH_FOR_SOURCE_LABEL: usize = 90;

pub enum ClickTarget {
    Tab(Tab),
    View { x: usize, y: usize },
    Status { x: usize },
}

pub fn click_target(x: u16, y: u16, size: Size, current: Tab) -> Option<ClickTarget> {
    let ScreenAreas { tabs, view, status, .. } = areas(size);
    if status.contains(Position { x, y }) {
        return Some(ClickTarget::Status { x: (x - status.x).into() });
    }
    if view.contains(Position { x, y }) {
        return Some(ClickTarget::View { x: (x - view.x).into(), y: (y - view.y).into() });
    }
    if y != tabs.y {
        return None;
    }
    let mut end = usize::from(tabs.x);
    let hit = Tab::ALL.into_iter().enumerate().find(|&(index, tab)| {
        end += tab_label(index, tab, "", tab == current, tabs.width.into()).width();
        usize::from(x) < end
    });
    hit.map(|(_, tab)| ClickTarget::Tab(tab))
}

fn tab_label(index: usize, tab: Tab, count: &str, is_current: bool, width: usize) -> String {
    if !is_current && width < MIN_WIDTH_FOR_TITLES {
        return format!(" {}{count} ", index + 1);
    }
    let (open, close) = if is_current { ('[', ']') } else { (' ', ' ') };
    format!("{open}{} {}{count}{close}", index + 1, tab.title())
}

/// Part of a line, dropped if the line is too long. The highest rank is dropped first.
struct LineSegment {
    spans: Vec<Span<'static>>,
    rank: u8,
}

fn segment(text: Option<String>, style: Style, rank: u8) -> Option<LineSegment> {
    text.map(|text| LineSegment { spans: vec![Span::styled(text, style)], rank })
}

fn fit_segments(segments: impl IntoIterator<Item = Option<LineSegment>>, width: usize) -> Line<'static> {
    let mut segments: Vec<LineSegment> = segments.into_iter().flatten().collect();
    loop {
        let gaps = std::iter::once("").chain(std::iter::repeat("  ")).map(Span::from);
        let line: Line<'static> =
            gaps.zip(&segments).flat_map(|(gap, segment)| [gap].into_iter().chain(segment.spans.clone())).collect();
        match segments.iter().enumerate().max_by_key(|(_, segment)| segment.rank) {
            Some((least, _)) if line.width() > width => segments.remove(least),
            _ => return line,
        };
    }
}

/// Appends `right` to `left`, aligned to the right edge, if it fits.
fn justify(mut left: Line<'static>, right: Line<'static>, width: usize) -> Line<'static> {
    if let Some(gap) = width.checked_sub(left.width() + right.width()) {
        left.push_span(" ".repeat(gap));
        left.extend(right);
    }
    left
}

/// Draws a line, with a fast path for ASCII, box-drawing and block characters, which are one cell each. Ratatui's
/// grapheme and width lookup would take half the time of a frame.
fn paint(line: &Line<'_>, row: Rect, buffer: &mut Buffer) {
    let mut x = row.x;
    for span in &line.spans {
        let style = line.style.patch(span.style);
        let available = usize::from(row.right() - x);
        if !span.content.chars().all(|character| matches!(character, ' '..='~' | '·' | '─'..='■')) {
            (x, _) = buffer.set_stringn(x, row.y, &span.content, available, style);
            continue;
        }
        for character in span.content.chars().take(available) {
            buffer[(x, row.y)].set_char(character).set_style(style);
            x += 1;
        }
    }
}

impl Widget for &App {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let ScreenAreas { header, tabs, view, status, footer } = areas(area.as_size());
        let width = usize::from(view.width);
        self.header(width).render(header, buffer);
        let (tab_line, left_over) = self.tabs(width);
        tab_line.render(tabs, buffer);
        for (line, row) in self.views.active().lines(self.context()).iter().zip(view.rows()) {
            paint(line, row, buffer);
        }
        self.views.sort_menu.iter().for_each(|menu| menu.render(view, buffer, self.settings.theme));
        self.status(width).render(status, buffer);
        let available = width.saturating_sub(left_over.width() + usize::from(left_over.width() > 0) * 2);
        match self.prompt {
            Some(_) => self.footer(width).render(footer, buffer),
            None => justify(self.footer(available), left_over, width).render(footer, buffer),
        }
        if self.settings.theme.ascii {
            for cell in buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
                let ascii = text::to_ascii(cell.symbol());
                cell.set_char(ascii.chars().next().unwrap_or('?'));
            }
        }
    }
}

impl App {
    fn header(&self, width: usize) -> Line<'static> {
        let figures = &self.display_data.figures;
        let theme = self.settings.theme;
        let (topology, sample) = (figures.topology(), &figures.sample);
        let label = if width >= MIN_WIDTH_FOR_SOURCE_LABEL { "source: " } else { "" };
        let source = sample.time.map(|_| format!("{label}{}", sample.host.sources.clock.name()));
        let interval = figures
            .interval_seconds()
            .map(|seconds| format!("every {seconds:.0$}s", if seconds < 0.095 { 2 } else { 1 }));
        let clock = sample.time.map(|time| self.settings.zone.to_datetime(time).strftime("%H:%M:%S").to_string());
        let interval = if sample.time.is_some() { interval } else { Some("sysroot".to_owned()) };
        let load = sample.system.load.map(|load| load.averages()[0]);
        let right = [
            segment(interval, theme.dim(), if sample.time.is_some() { 4 } else { 0 }),
            segment(sample.system.load.map(|load| format!("up {}", summary::uptime(load))), theme.dim(), 3),
            segment(load.map(|load| format!("load {load:.0$}", usize::from(load < 9.95))), theme.plain(), 2),
            segment(clock, theme.dim(), 1),
        ];
        let right = self.past_banner(width).unwrap_or_else(|| fit_segments(right, width * 2 / 5));
        let mode = if topology.processor().is_virtual() {
            Some("virtual".to_owned())
        } else {
            topology.numa_mode().map(|mode| mode.to_string())
        };
        let left = [
            segment(Some("epyctop".into()), theme.accent().patch(theme.bold()), 4),
            segment(sample.host.name.as_deref().map(|name| shorten(name, 24)), theme.bold(), 0),
            segment(summary::processors(topology), theme.plain(), 3),
            segment(topology.is_revealed().then(|| count(topology.count(Level::Core), "core")), theme.dim(), 6),
            segment(Some(summary::cpu_count(topology)), theme.dim(), 2),
            segment(mode, theme.dim(), 1),
            segment(sample.governor().as_deref().map(String::from), theme.dim(), 7),
            segment(sample.host.kernel.as_ref().map(|kernel| format!("Linux {kernel}")), theme.dim(), 8),
            segment(source, theme.dim(), 5),
        ];
        justify(fit_segments(left, width.saturating_sub(right.width() + 2)), right, width)
    }

    /// Takes the place of the clock where the past could be taken for the present.
    fn past_banner(&self, width: usize) -> Option<Line<'static>> {
        let timeline = self.display_data.timeline.as_ref()?;
        let time = self.display_data.figures.sample.time?;
        if !self.is_in_the_past() && timeline.clock_times.is_none() {
            return None;
        }
        let format = if width >= MIN_WIDTH_FOR_TITLES { " PAST  %a %F %H:%M:%S " } else { " PAST %H:%M:%S " };
        let text = self.settings.zone.to_datetime(time).strftime(format).to_string();
        Some(Span::styled(text, self.settings.theme.warning().add_modifier(Modifier::REVERSED)).into())
    }

    /// The number of findings: `(2)`, or `(2+)` while the inputs of some rules are not being collected.
    fn finding_count(&self) -> String {
        let is_partial = self.display_data.figures.sample.system.tuning.is_none();
        match self.display_data.findings.check_report.findings.len() {
            0 => String::new(),
            findings => format!(" ({findings}{})", if is_partial { "+" } else { "" }),
        }
    }

    /// The tab bar, and any notes that did not fit in it and go in the footer instead.
    fn tabs(&self, width: usize) -> (Line<'static>, Line<'static>) {
        let theme = self.settings.theme;
        let has_warnings = self.display_data.findings.check_report.count(Severity::Warn) > 0;
        let label = |(index, tab)| {
            let is_current = tab == self.views.tab;
            let count = if tab == Tab::Findings { self.finding_count() } else { String::new() };
            let style = if tab == Tab::Findings && has_warnings { theme.warning() } else { theme.plain() };
            let style = if is_current { theme.selected() } else { style };
            Span::styled(tab_label(index, tab, &count, is_current, width), style)
        };
        let tabs: Line<'static> = Tab::ALL.into_iter().enumerate().map(label).collect();
        let time = self.display_data.figures.sample.time;
        let day = time.map(|time| time.to_zoned_datetime(self.settings.zone.clone()).strftime("%F UTC%:z"));
        let state = match self.mode() {
            PlayMode::Replay => day.map(|day| format!("replay of {day}").replace("+00:00", "")),
            PlayMode::Live | PlayMode::Paused | PlayMode::History => {
                self.settings.read_only.map(|_| "read-only".into())
            }
            PlayMode::Sysroot => None,
        };
        let note = self.views.active().tab_bar_note(self.context()).filter(|note| !note.is_empty());
        let notes = |state: Option<String>| [segment(note.clone(), theme.dim(), 2), segment(state, theme.dim(), 1)];
        let beside = fit_segments(notes(state.clone()), usize::MAX);
        if tabs.width() + beside.width() < width {
            return (justify(tabs, beside, width), Line::default());
        }
        // The timeline already shows that this is a replay.
        let state = if self.mode() == PlayMode::Replay { None } else { state };
        (tabs, fit_segments(notes(state), width / 3))
    }

    /// The status line. By priority: a message, migration progress, the timeline, or a note on data quality.
    fn status(&self, width: usize) -> Line<'static> {
        let theme = self.settings.theme;
        match (&self.message, &self.progress, &self.display_data.timeline) {
            (Some(message), ..) => {
                let style = if message.is_warning { theme.warning() } else { theme.accent() };
                Line::styled(shorten(&message.text, width), style)
            }
            (_, Some(Progress::Waiting(holder)), _) => {
                let text = format!("Waiting for {holder}, which has locked the undo log · Esc cancels");
                Line::styled(text, theme.warning())
            }
            (_, &Some(Progress::Moving { bytes, total_bytes }), _) => {
                let mut line = Line::from("Moving pages ");
                let moved_pct = bytes as f64 / total_bytes.max(1) as f64 * 100.0;
                line.extend(graph::bar(Some(moved_pct), 24, theme.memory(), theme));
                line.push_span(format!(" {} of {} · Esc cancels", size(bytes), size(total_bytes)));
                line
            }
            (.., Some(timeline)) => timeline::line(timeline, width, &self.settings.zone, theme),
            _ => Line::styled(shorten(&self.notice().unwrap_or_default(), width), theme.dim()),
        }
    }

    fn footer(&self, width: usize) -> Line<'static> {
        let theme = self.settings.theme;
        let scope = self.views.scope();
        if let Some((purpose, typed)) = &self.prompt {
            let label = match (purpose, scope) {
                (Action::GoToTime, _) => "Time: ",
                (_, KeyScope::Picker) => "CPUs: ",
                _ => "Find: ",
            };
            // Show the end of the text, where the cursor is.
            let end = &typed[typed.floor_char_boundary(typed.len().saturating_sub(width.saturating_sub(8)))..];
            let spans = [
                Span::styled(label, theme.accent()),
                text::Text::from(end).to_string().into(),
                Span::styled(" ", theme.selected()),
            ];
            return justify(Line::from_iter(spans), Line::styled("Enter confirms  Esc cancels", theme.dim()), width);
        }
        let hints = keys::in_scope(scope).filter_map(|binding| {
            let is_playing = self.display_data.timeline.as_ref().is_none_or(|timeline| timeline.speed.is_some());
            let action = binding.keys.first()?.1;
            let rank = match (action, self.mode()) {
                (Action::Pin | Action::PreviewFix, _) if !self.context().may_pin => return None,
                (Action::Apply, _) if scope == KeyScope::Proposal && !self.context().may_pin => return None,
                (Action::Propose, mode) if scope != KeyScope::Map || mode != PlayMode::Live => return None,
                (Action::ToEnd, _) if self.is_in_the_past() => 0,
                (Action::ToEnd, _) => return None,
                (Action::ZoomIn, _)
                    if self.display_data.timeline.as_ref().is_none_or(|it| it.clock_times.is_none()) =>
                {
                    return None;
                }
                (Action::ToMark(_), _) if self.display_data.timeline.as_ref().is_none_or(|it| it.marks.is_empty()) => {
                    return None;
                }
                (Action::Pause | Action::Step(_) | Action::GoToTime, PlayMode::Sysroot)
                | (Action::GoToTime, PlayMode::Live) => return None,
                (Action::Slower, PlayMode::Live | PlayMode::Paused | PlayMode::Sysroot) => return None,
                (Action::Save, PlayMode::Replay | PlayMode::Sysroot | PlayMode::History) => return None,
                (Action::Help | Action::Quit | Action::Apply | Action::Back, _) => 0,
                (Action::Step(_) | Action::Save, PlayMode::Live) | (Action::OpenSortMenu, _) => 4,
                (Action::Slower | Action::GoToTime, _) => 3,
                (Action::Move(Motion::Up), _) => 3,
                (Action::Move(_) | Action::Details, _) => 2,
                _ => 1,
            };
            let hint = if action == Action::Pause && !is_playing { "play" } else { binding.hint? };
            let word = Span::styled(format!(" {hint}"), theme.dim());
            Some(LineSegment { spans: vec![Span::styled(binding.short_label(), theme.bold()), word], rank })
        });
        fit_segments(hints.map(Some), width)
    }
}
