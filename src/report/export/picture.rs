//! One SVG for a report: a heat map of the CCDs, graphs of each socket, and the findings, all over the same time axis.

use std::time::Duration;

use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::compare::{RecordingSummary, Subject};
use crate::feed::{Episode, SampleTime};
use crate::findings::Severity;
use crate::model::{Figure, MetricColumn, metric, summary};
use crate::report::findings::worst_and_longest_first;
use crate::text::{format_duration, shorten};
use crate::topology::{Level, Part};

/// The columns of the heat map.
pub const PICTURE_BLOCKS: usize = 240;
const WIDTH: u32 = 1100;
const LABEL_WIDTH: u32 = 80;
const MARGIN: u32 = 30;
const HEADING_HEIGHT: u32 = 30;
const AXIS_HEIGHT: u32 = 22;
const GRAPH_HEIGHT: u32 = 110;
const ROW_HEIGHT: u32 = 13;
const FINDING_HEIGHT: u32 = 20;
const MAX_FINDINGS: usize = 12;
const MAX_HEAT_ROWS: usize = 64;
const INK: RGBColor = RGBColor(40, 40, 40);
const GRID: RGBColor = RGBColor(228, 228, 228);
/// These stay apart for people who cannot tell red from green.
const LINE_COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];
const HEAT_COLOURS: [RGBColor; 4] =
    [RGBColor(247, 247, 240), RGBColor(254, 204, 92), RGBColor(240, 90, 40), RGBColor(130, 0, 38)];
const GRAPHS: [(MetricColumn, &str); 3] =
    [(metric::BUSY_MHZ, "MHz while busy"), (metric::WATTS, "Watts"), (metric::DRAM, "DRAM traffic in GB/s")];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

/// The mean of each block, for each part.
type Rows = Vec<(Part, Vec<Option<f64>>)>;

struct Picture<'a> {
    summary: &'a RecordingSummary,
    episodes: Vec<Episode>,
    /// The seconds from the start at which each block begins and ends.
    spans: Vec<(f64, f64)>,
}

pub fn picture(summary: &RecordingSummary) -> Drawn<String> {
    let mut episodes = summary.findings.episodes();
    episodes.sort_by(worst_and_longest_first);
    let findings_title = match episodes.len() {
        0 => "No findings".to_owned(),
        1..=MAX_FINDINGS => "Findings".to_owned(),
        all => format!("Findings: the {MAX_FINDINGS} worst and longest of {all}"),
    };
    episodes.truncate(MAX_FINDINGS);
    let span = |&(end, seconds): &(SampleTime, f64)| {
        (end.seconds_since(summary.start) - seconds, end.seconds_since(summary.start))
    };
    let picture = Picture { summary, episodes, spans: summary.blocks.iter().map(span).collect() };
    let topology = &summary.last.topology;
    let heat_level = if topology.count(topology.die_level()) > 0 { topology.die_level() } else { Level::Machine };
    let mut heat = picture.rows(heat_level, metric::BUSY);
    heat.truncate(MAX_HEAT_ROWS);
    let level =
        if (1..=LINE_COLOURS.len()).contains(&topology.count(Level::Socket)) { Level::Socket } else { Level::Machine };
    let (graphs, missing): (Vec<_>, Vec<_>) = GRAPHS
        .iter()
        .map(|&(column, title)| (title, picture.rows(level, column)))
        .partition(|(_, rows)| !rows.is_empty());

    let heat_height = (heat.len() as u32 * ROW_HEIGHT).max(3 * ROW_HEIGHT);
    let findings_height = picture.episodes.len() as u32 * FINDING_HEIGHT;
    let panels = [heat_height, findings_height].into_iter().chain(graphs.iter().map(|_| GRAPH_HEIGHT));
    let height = 2 * HEADING_HEIGHT + panels.map(|height| HEADING_HEIGHT + height + AXIS_HEIGHT).sum::<u32>() + MARGIN;
    let mut svg = String::new();
    let root = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
    root.fill(&WHITE)?;
    let (header, mut rest) = root.split_vertically(2 * HEADING_HEIGHT);
    picture.draw_header(&header)?;
    let mut panel = |title: &str, height: u32| {
        let own;
        (own, rest) = rest.split_vertically(HEADING_HEIGHT + height + AXIS_HEIGHT);
        own.draw_text(title, &style(17, FontStyle::Bold), (LABEL_WIDTH as i32, 10)).map(|()| own)
    };
    picture.draw_heat_map(&panel(&format!("Busy% by {}", heat_level.noun()), heat_height)?, &heat)?;
    picture.draw_findings(&panel(&findings_title, findings_height)?)?;
    for (title, rows) in &graphs {
        picture.draw_graph(&panel(title, GRAPH_HEIGHT)?, rows)?;
    }
    if !missing.is_empty() {
        let titles = Vec::from_iter(missing.iter().map(|(title, _)| *title)).join("; ");
        rest.draw_text(&format!("Not in this recording: {titles}"), &text_style(), (LABEL_WIDTH as i32, 6))?;
    }
    root.present()?;
    drop((root, header, rest));
    Ok(svg)
}

fn style(size: u32, weight: FontStyle) -> TextStyle<'static> {
    ("sans-serif", size).into_font().style(weight).color(&INK)
}

fn text_style() -> TextStyle<'static> {
    style(14, FontStyle::Normal)
}

/// Text that starts `offset` pixels right of a point of the chart. With a negative offset, it ends left of the point.
fn draw_label(chart: &Chart<'_, '_>, text: String, at: (f64, f64), offset: i32, size: u32) -> Drawn {
    let side = if offset < 0 { HPos::Right } else { HPos::Left };
    let text = Text::new(text, (offset, 0), style(size, FontStyle::Normal).pos(Pos::new(side, VPos::Center)));
    chart.plotting_area().draw(&(EmptyElement::at(at) + text))
}

fn heat_colour(percent: f64) -> RGBColor {
    let position = percent.clamp(0.0, 100.0) / 100.0 * (HEAT_COLOURS.len() - 1) as f64;
    let (low, high) = (HEAT_COLOURS[position.floor() as usize], HEAT_COLOURS[position.ceil() as usize]);
    let mix = |low: u8, high: u8| (f64::from(low) + (f64::from(high) - f64::from(low)) * position.fract()) as u8;
    RGBColor(mix(low.0, high.0), mix(low.1, high.1), mix(low.2, high.2))
}

fn level_colour(level: Severity) -> RGBColor {
    if level == Severity::Warn { RGBColor(213, 94, 0) } else { RGBColor(86, 180, 233) }
}

impl Picture<'_> {
    fn rows(&self, level: Level, column: MetricColumn) -> Rows {
        let row = |part: Part| {
            let means = self.summary.block_means(self.summary.find(&Subject::Part(part), column.metric.name)?);
            let shown = |mean| column.metric.unit.shown(Figure::exact(mean)).value;
            Some((part, means.into_iter().map(|mean| mean.map(shown)).collect()))
        };
        self.summary.last.topology.parts(level).filter_map(row).collect()
    }

    fn draw_header(&self, area: &Area<'_>) -> Drawn {
        let last = &self.summary.last;
        let name = shorten(last.host.name.as_deref().unwrap_or("A recording"), 70);
        area.draw_text(&name, &style(24, FontStyle::Bold), (LABEL_WIDTH as i32, 12))?;
        let start = self.summary.start.time.map(|time| format!(" from {}", time.strftime("%Y-%m-%d %H:%M:%S UTC")));
        let span = format_duration(Duration::from_secs_f64(self.summary.seconds())) + &start.unwrap_or_default();
        let facts = summary::processors(&last.topology).into_iter().chain([summary::cpu_count(&last.topology), span]);
        area.draw_text(&Vec::from_iter(facts).join(" · "), &text_style(), (LABEL_WIDTH as i32, 40))
    }

    /// A chart with the common time axis. Only a graph has a scale on its left.
    fn chart<'a, 'b>(&self, area: &'a Area<'b>, values: std::ops::Range<f64>, has_scale: bool) -> Drawn<Chart<'a, 'b>> {
        let seconds = self.summary.seconds().max(0.001);
        let mut chart = ChartBuilder::on(area)
            .margin_top(HEADING_HEIGHT)
            .margin_right(MARGIN)
            .x_label_area_size(AXIS_HEIGHT)
            .y_label_area_size(LABEL_WIDTH)
            .build_cartesian_2d(0.0..seconds, values)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(0).y_labels(if has_scale { 4 } else { 0 }).max_light_lines(0).bold_line_style(GRID);
        mesh.axis_style(GRID)
            .label_style(text_style())
            .y_label_formatter(&|value| format!("{}", (value * 100.0).round() / 100.0))
            .draw()?;
        // The library's ticks are decimal, and a clock's are not.
        let steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400];
        let step = steps.into_iter().find(|&step| seconds / f64::from(step) <= 10.0).map_or(seconds / 10.0, f64::from);
        for tick in (0..).map(|index| f64::from(index) * step).take_while(|&tick| tick <= seconds) {
            let label = format_duration(Duration::from_secs_f64(tick));
            let style = text_style().pos(Pos::new(HPos::Center, VPos::Top));
            let at = EmptyElement::at((tick, chart.y_range().start));
            chart
                .plotting_area()
                .draw(&(at + PathElement::new([(0, 0), (0, 4)], INK) + Text::new(label, (0, 7), style)))?;
        }
        Ok(chart)
    }

    fn draw_heat_map(&self, area: &Area<'_>, rows: &Rows) -> Drawn {
        let mut chart = self.chart(area, 0.0..rows.len().max(1) as f64, false)?;
        for ((part, means), top) in rows.iter().zip((1..=rows.len()).rev().map(|top| top as f64)) {
            let cell = |(&(start, end), mean): (&(f64, f64), &Option<f64>)| {
                Some(Rectangle::new([(start, top), (end, top - 1.0)], heat_colour((*mean)?).filled()))
            };
            chart.draw_series(self.spans.iter().zip(means).filter_map(cell))?;
            draw_label(&chart, part.to_string(), (0.0, top - 0.5), -8, 13)?;
        }
        let left = (WIDTH - MARGIN) as i32 - 240;
        for (x, percent) in (left..).step_by(4).zip((0..=100).step_by(2)) {
            area.draw(&Rectangle::new([(x, 11), (x + 4, 23)], heat_colour(percent.into()).filled()))?;
        }
        area.draw_text("0%", &text_style(), (left - 24, 11))?;
        area.draw_text("100%", &text_style(), (left + 210, 11))
    }

    fn draw_findings(&self, area: &Area<'_>) -> Drawn {
        if self.episodes.is_empty() {
            return Ok(());
        }
        let mut chart = self.chart(area, 0.0..self.episodes.len() as f64, false)?;
        for (episode, top) in self.episodes.iter().zip((1..=self.episodes.len()).rev().map(|top| top as f64)) {
            let ([start, end], level) = (self.span_of(episode), episode.finding.evidence.level);
            let bar = Rectangle::new([(start, top - 0.08), (end, top - 0.92)], level_colour(level).mix(0.35).filled());
            chart.draw_series([bar])?;
            let is_late = start > self.summary.seconds() * 0.6;
            let (x, offset) = if is_late { (end, -5) } else { (start, 5) };
            draw_label(&chart, shorten(&episode.finding.label(), 60), (x, top - 0.5), offset, 14)?;
            draw_label(&chart, level.name().to_owned(), (0.0, top - 0.5), -8, 14)?;
        }
        Ok(())
    }

    fn span_of(&self, episode: &Episode) -> [f64; 2] {
        [episode.start, episode.end].map(|at| at.seconds_since(self.summary.start))
    }

    fn draw_graph(&self, area: &Area<'_>, rows: &Rows) -> Drawn {
        let top = rows.iter().flat_map(|(_, means)| means).flatten().copied().fold(1.0, f64::max) * 1.1;
        let mut chart = self.chart(area, 0.0..top, true)?;
        let warnings =
            self.episodes.iter().filter(|it| it.came_or_went() && it.finding.evidence.level == Severity::Warn);
        let shade = |[start, end]: [f64; 2]| {
            Rectangle::new([(start, 0.0), (end, top)], level_colour(Severity::Warn).mix(0.05).filled())
        };
        chart.draw_series(warnings.map(|episode| shade(self.span_of(episode))))?;
        let mut left = (WIDTH - MARGIN) as i32 - 95 * rows.len() as i32;
        for ((part, means), colour) in rows.iter().zip(LINE_COLOURS) {
            let step = |(&(start, end), &mean): (&(f64, f64), &Option<f64>)| Some([(start, mean?), (end, mean?)]);
            let steps = Vec::from_iter(self.spans.iter().zip(means).map(step));
            // A gap in the measurements stays a gap in the line.
            let lines = steps.split(Option::is_none).map(|run| Vec::from_iter(run.iter().flatten().flatten().copied()));
            let lines = lines.filter(|points| !points.is_empty());
            chart.draw_series(lines.map(|points| PathElement::new(points, colour.stroke_width(2))))?;
            area.draw(&PathElement::new([(left, 17), (left + 20, 17)], colour.stroke_width(3)))?;
            area.draw_text(&part.to_string(), &text_style(), (left + 26, 11))?;
            left += 95;
        }
        Ok(())
    }
}
