//! Draws the Map. Load is shown by glyph as well as by colour.

use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};

use super::layout::{CcxBlock, CoreCell, FIGURE_WIDTH, MapLayout, NUMBER_WIDTH};
use super::workloads::WorkloadColours;
use crate::ids::{CpuId, CpuSet};
use crate::model::{Figures, MetricColumn, Usage, metric};
use crate::text::{Align, fit};
use crate::topology::{Level, Part};
use crate::tui::theme::{ColourDepth, HeatLevel};
use crate::tui::views::ViewContext;

const RAMP: [&str; 6] = ["·", "▂", "▃", "▅", "▆", "▇"];
const OFFLINE: &str = "×";
const UNKNOWN: &str = "–";
const MAY_RUN: &str = "▔";
const RUNS: &str = "▲";

/// The CPUs that the chosen process is allowed on (empty if all) and the CPUs that it runs on.
#[derive(Default)]
pub struct ProcessMarks {
    pub allowed: CpuSet,
    pub running: CpuSet,
}

/// A CPU shows the figure of its CCX for a metric that smaller parts do not have.
pub fn usage_for(column: MetricColumn, cpu: CpuId, figures: &Figures) -> &Usage {
    figures.usage(figures.topology().containing(cpu, column.metric.level).unwrap_or(Part::Cpu(cpu)))
}

pub struct MapPainter<'a> {
    context: ViewContext<'a>,
    layout: &'a MapLayout,
    metric: MetricColumn,
    /// The values that the coldest and the hottest colour stand for.
    range: (f64, f64),
    /// If set, cells show workloads in place of the metric.
    pub workloads: Option<WorkloadColours>,
    /// False for a Map that is not of the present, to which the present load would not belong.
    pub shows_figures: bool,
    rows: Vec<Line<'static>>,
}

impl<'a> MapPainter<'a> {
    pub fn new(context: ViewContext<'a>, layout: &'a MapLayout, metric: MetricColumn) -> Self {
        let mut range = (0.0, 100.0);
        if metric == metric::BUSY_MHZ {
            let clocks = || {
                context.figures.topology().parts(Level::Cpu).filter_map(|cpu| metric.value(context.figures.usage(cpu)))
            };
            // Round to 500 MHz, so that the legend does not change with every sample.
            let lowest = (clocks().reduce(f64::min).unwrap_or(0.0) / 500.0).floor() * 500.0;
            range = (lowest, ((clocks().fold(0.0, f64::max) / 500.0).ceil() * 500.0).max(lowest + 500.0));
        }
        Self {
            context,
            layout,
            metric,
            range,
            workloads: None,
            shows_figures: true,
            rows: vec![Line::default(); layout.height],
        }
    }

    pub fn legend(&self) -> Vec<Span<'static>> {
        let ViewContext { theme, figures, .. } = self.context;
        if figures.sample.time.is_none() {
            let text = "A sysroot has no load data. On a large screen, the cells show CPU numbers.";
            return vec![Span::styled(text, theme.dim())];
        }
        let (lowest, highest) = self.range;
        let mut spans = vec![Span::styled(format!("{} ", self.metric.heading(figures.host())), theme.bold())];
        for (step, start) in HeatLevel::STEPS.into_iter().enumerate() {
            spans.push(Span::styled(RAMP[step], theme.heat(HeatLevel(step))));
            spans.push(Span::styled(format!(" {:.0} ", lowest + start / 100.0 * (highest - lowest)), theme.dim()));
        }
        spans
    }

    pub fn mark_legend(&self, marks: &ProcessMarks) -> String {
        let (runs, may_run) = if self.layout.style.spaced { (RUNS, MAY_RUN) } else { ("*", "+") };
        if marks.allowed.is_empty() { format!("{runs} runs") } else { format!("{runs} runs {may_run} allowed") }
    }

    /// Draws all rows. Each row must be filled from left to right.
    pub fn paint(mut self, selected: usize, marks: &ProcessMarks) -> Vec<Line<'static>> {
        let layout = self.layout;
        for &(y, part) in &layout.headings {
            self.heading(y, part);
        }
        let mut cells = layout.cells.iter().enumerate().peekable();
        for block in &layout.blocks {
            self.block_label(block, marks);
            let is_inside = |(_, cell): &(usize, &CoreCell)| {
                cell.y == block.y + usize::from(layout.style.titled)
                    && (block.x..block.x + block.width).contains(&cell.x)
            };
            while let Some((index, &cell)) = cells.next_if(is_inside) {
                self.cell(cell, index == selected, marks);
            }
            if !layout.style.titled {
                let figure = Span::from(fit(&format!(" {}", self.figure(block.part)), FIGURE_WIDTH, Align::Left));
                self.put(block.x + block.width - FIGURE_WIDTH, block.y, figure);
            }
        }
        self.rows
    }

    fn put(&mut self, x: usize, y: usize, span: Span<'static>) {
        if let Some(row) = self.rows.get_mut(y) {
            let gap = x.saturating_sub(row.width());
            if gap > 0 {
                row.push_span(" ".repeat(gap));
            }
            row.push_span(span);
        }
    }

    fn figure(&self, part: Part) -> String {
        if !self.shows_figures {
            return String::new();
        }
        let percent = if self.metric == metric::BUSY_MHZ { "" } else { "%" };
        let value = self.metric.value(self.context.figures.usage(part));
        value.map(|value| format!("{value:.0}{percent}")).unwrap_or_default()
    }

    fn heading(&mut self, y: usize, part: Part) {
        let ViewContext { theme, figures, area, .. } = self.context;
        self.put(0, y, Span::styled(format!("{part}  "), theme.bold()));
        let nodes = figures.topology().nodes_of(figures.topology().cpus_of(part));
        let mut shown = figures.columns();
        shown.retain(|metric| self.shows_figures && [metric::BUSY, metric::BUSY_MHZ, metric::WATTS].contains(metric));
        let values = shown.iter().map(|metric| (metric.heading(figures.host()), metric.format(figures.usage(part))));
        // Explains the unlabelled numbers beside compact blocks.
        let level = self.layout.blocks.first().map(|block| block.part.level()).filter(|&level| level > Level::Socket);
        let numbers = level.filter(|_| !self.layout.style.titled).map(|level| {
            (
                level.title().to_owned(),
                figures.topology().numbers_of(level, figures.topology().cpus_of(part)).to_string(),
            )
        });
        let facts = numbers
            .into_iter()
            .chain((!nodes.is_empty()).then(|| ("Node".to_owned(), nodes.to_string())))
            .chain(values);
        let facts = crate::tui::widgets::facts(facts, area.width.saturating_sub(10), theme);
        self.rows[y].extend(facts);
    }

    fn block_label(&mut self, block: &CcxBlock, marks: &ProcessMarks) {
        let ViewContext { theme, figures, .. } = self.context;
        let topology = figures.topology();
        if self.layout.style.titled {
            let parent = topology.lineage(block.part).nth(1).filter(|parent| parent.level() == Level::Ccd);
            let title = parent.map_or_else(|| block.part.to_string(), |ccd| format!("{ccd} › {}", block.part));
            self.put(block.x, block.y, Span::styled(title, theme.dim()));
            self.put(0, block.y, format!(" {}", self.figure(block.part)).into());
        } else {
            let is_within = |cpus: &CpuSet| !self.layout.style.spaced && topology.cpus_of(block.part).intersects(cpus);
            let mark = if is_within(&marks.running) {
                '*'
            } else if is_within(&marks.allowed) {
                '+'
            } else {
                ' '
            };
            let number =
                if block.part.level() > Level::Socket { block.part.number().to_string() } else { String::new() };
            let label = fit(&format!("{number}{mark}"), NUMBER_WIDTH, Align::Right);
            self.put(block.x, block.y, Span::styled(label, if mark == ' ' { theme.dim() } else { theme.accent() }));
            // Without a blank row between blocks, this shows which block the second threads belong to.
            if !self.layout.style.spaced && self.layout.cell_height > 1 {
                self.put(block.x, block.y + 1, Span::styled(fit("└ ", NUMBER_WIDTH, Align::Right), theme.dim()));
            }
        }
    }

    /// A CPU's value and heat level, or the glyph to draw if it has none.
    fn reading(&self, cpu: CpuId) -> Result<(f64, HeatLevel), &'static str> {
        let figures = self.context.figures;
        let absence = if figures.topology().online().contains(cpu) { UNKNOWN } else { OFFLINE };
        let value =
            self.metric.value(usage_for(self.metric, cpu, figures)).filter(|_| absence != OFFLINE).ok_or(absence)?;
        Ok((value, HeatLevel::of((value - self.range.0) / (self.range.1 - self.range.0) * 100.0)))
    }

    fn cell(&mut self, cell: CoreCell, is_selected: bool, marks: &ProcessMarks) {
        let (style, theme) = (self.layout.style, self.context.theme);
        let width = if style.cell_width > 2 { style.cell_width - 1 } else { style.cell_width };
        let of_workload = |cpu: CpuId, colours: &WorkloadColours| {
            let unused = if self.context.figures.topology().online().contains(cpu) { RAMP[0] } else { OFFLINE };
            let (glyph, style) = colours.mark(cpu, theme).unwrap_or((unused, theme.dim()));
            Span::styled(glyph.repeat(width), style)
        };
        let draw =
            |cpu| self.workloads.as_ref().map_or_else(|| self.thread(cpu, width), |colours| of_workload(cpu, colours));
        let mut spans = Vec::from_iter(cell.cpus().map(draw));
        if is_selected && !style.spaced {
            spans.iter_mut().for_each(|span| span.style = theme.selected());
        }
        for (row, span) in spans.into_iter().enumerate() {
            self.put(cell.x, cell.y + row, span);
        }
        let is_in = |cpus: &CpuSet| cell.cpus().any(|cpu| cpus.contains(cpu));
        let mark = if is_in(&marks.running) {
            format!("{RUNS:^width$}")
        } else if is_in(&marks.allowed) {
            MAY_RUN.repeat(width)
        } else if is_selected {
            format!("{:^width$}", "↑")
        } else {
            return;
        };
        if style.spaced {
            let mark = Span::styled(mark, if is_selected { theme.selected() } else { theme.accent() });
            self.put(cell.x, cell.y + self.layout.cell_height, mark);
        }
    }

    /// Draws one thread in its own row: the value if it fits, or else a bar.
    fn thread(&self, cpu: CpuId, width: usize) -> Span<'static> {
        let theme = self.context.theme;
        match self.reading(cpu) {
            Err(UNKNOWN) if self.context.figures.sample.time.is_none() && width >= 4 => format!("{cpu:>3}").into(),
            Err(glyph) => Span::styled(format!("{glyph:^width$}"), theme.dim()),
            Ok((value, heat)) if width >= 4 => {
                let style = match (heat, theme.colours) {
                    (HeatLevel(0), _) => theme.dim(),
                    (_, ColourDepth::None) => theme.bold().add_modifier(Modifier::REVERSED),
                    (_, ColourDepth::Ansi16) => Style::new().fg(Color::Black).bg(theme.heat_colour(heat)),
                    (_, ColourDepth::Ansi256) => Style::new().fg(Color::Indexed(16)).bg(theme.heat_colour(heat)),
                };
                Span::styled(format!("{:<width$}", format!("{value:3.0}")), style)
            }
            Ok((_, heat)) => Span::styled(RAMP[heat.0].repeat(width), theme.heat(heat)),
        }
    }
}
