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

const RAMP: [&str; 6] = ["·", "▂", "▃", "▅", "▆", "█"];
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
        Self { context, layout, metric, range, workloads: None, rows: vec![Line::default(); layout.height] }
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
            let swatch = if self.layout.style.split || step == 0 { self.glyph(HeatLevel(step)) } else { "█" };
            spans.push(Span::styled(swatch, theme.heat(HeatLevel(step))));
            spans.push(Span::styled(format!("{:.0} ", lowest + start / 100.0 * (highest - lowest)), theme.dim()));
        }
        spans
    }

    pub fn mark_legend(&self, marks: &ProcessMarks) -> String {
        match (self.layout.style.spaced, marks.allowed.is_empty()) {
            (true, true) => format!("{RUNS} runs"),
            (true, false) => format!("{RUNS} runs {MAY_RUN} allowed"),
            (false, _) => "* runs".to_owned(),
        }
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
        let percent = if self.metric == metric::BUSY_MHZ { "" } else { "%" };
        let value = self.metric.value(self.context.figures.usage(part));
        value.map(|value| format!("{value:.0}{percent}")).unwrap_or_default()
    }

    fn heading(&mut self, y: usize, part: Part) {
        let ViewContext { theme, figures, area, .. } = self.context;
        self.put(0, y, Span::styled(format!("{part}  "), theme.bold()));
        let nodes = figures.topology().nodes_of(figures.topology().cpus_of(part));
        let mut shown = figures.columns();
        shown.retain(|metric| [metric::BUSY, metric::BUSY_MHZ, metric::WATTS].contains(metric));
        let values = shown.iter().map(|metric| (metric.heading(figures.host()), metric.format(figures.usage(part))));
        // Explains the unlabelled numbers beside compact blocks.
        let ccxs = figures.topology().numbers_of(Level::Ccx, figures.topology().cpus_of(part));
        let ccxs = (!self.layout.style.titled && !ccxs.is_empty()).then(|| ("CCX".to_owned(), ccxs.to_string()));
        let facts =
            ccxs.into_iter().chain((!nodes.is_empty()).then(|| ("Node".to_owned(), nodes.to_string()))).chain(values);
        let facts = crate::tui::widgets::facts(facts, area.width.saturating_sub(10), theme);
        self.rows[y].extend(facts);
    }

    fn block_label(&mut self, block: &CcxBlock, marks: &ProcessMarks) {
        let ViewContext { theme, figures, .. } = self.context;
        let topology = figures.topology();
        if self.layout.style.titled {
            let parent = topology.lineage(block.part).nth(1).filter(|parent| parent.level() == Level::Ccd);
            let title = parent.map_or_else(|| topology.row_label(block.part), |ccd| format!("{ccd} › {}", block.part));
            self.put(block.x, block.y, Span::styled(title, theme.dim()));
            self.put(0, block.y, format!(" {}", self.figure(block.part)).into());
        } else {
            let is_marked = !self.layout.style.spaced && topology.cpus_of(block.part).intersects(&marks.running);
            let number =
                if block.part.level() > Level::Socket { block.part.number().to_string() } else { String::new() };
            let label = fit(&format!("{number}{}", if is_marked { '*' } else { ' ' }), NUMBER_WIDTH, Align::Right);
            self.put(block.x, block.y, Span::styled(label, if is_marked { theme.accent() } else { theme.dim() }));
        }
    }

    fn glyph(&self, heat: HeatLevel) -> &'static str {
        if self.layout.style.split || heat.0 > 0 { RAMP[heat.0] } else { "░" }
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
        let of_workload = |cpus: &[CpuId], colours: &WorkloadColours| {
            let is_online = cpus.iter().any(|&cpu| self.context.figures.topology().online().contains(cpu));
            let (glyph, style) = colours
                .mark(cpus.iter().copied(), theme)
                .unwrap_or((if is_online { RAMP[0] } else { OFFLINE }, theme.dim()));
            Span::styled(glyph.repeat(width), style)
        };
        let mut spans: Vec<Span<'static>> = match style.split {
            _ if let Some(colours) = &self.workloads => Vec::from_iter(cell.cpus())
                .chunks(if style.split { 1 } else { 2 })
                .map(|cpus| of_workload(cpus, colours))
                .collect(),
            true => cell.cpus().map(|cpu| self.thread(cpu, width)).collect(),
            false => vec![self.core(cell, width)],
        };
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
            Ok((_, heat)) => Span::styled(self.glyph(heat).repeat(width), theme.heat(heat)),
        }
    }

    /// Draws two threads in one character. The busier one is the foreground, and an idle one stays blank.
    fn core(&self, cell: CoreCell, width: usize) -> Span<'static> {
        let theme = self.context.theme;
        let heat = |cpu| self.reading(cpu).map(|(_, heat)| heat);
        let (upper, lower) = match (heat(cell.upper), heat(cell.lower.unwrap_or(cell.upper))) {
            (Err(glyph), Err(_)) => return Span::styled(glyph.repeat(width), theme.dim()),
            (upper, lower) => (upper.unwrap_or(HeatLevel(0)), lower.unwrap_or(HeatLevel(0))),
        };
        let (glyph, drawn, behind) = match upper.cmp(&lower) {
            std::cmp::Ordering::Equal => (if upper.0 == 0 { self.glyph(upper) } else { "█" }, upper, HeatLevel(0)),
            std::cmp::Ordering::Greater => ("▀", upper, lower),
            std::cmp::Ordering::Less => ("▄", lower, upper),
        };
        let background = if behind.0 == 0 { Color::Reset } else { theme.heat_colour(behind) };
        Span::styled(glyph.repeat(width), theme.heat(drawn).bg(background))
    }
}
