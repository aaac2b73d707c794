//! The Map tab: every CPU at once, a block for each CCX and a cell for each core.

mod layout;
mod paint;

use ratatui::text::{Line, Span};

use self::layout::MapLayout;
use self::paint::{MapPainter, ProcessMarks};
use super::outline::OutlineItem;
use super::{View, ViewContext, panel};
use crate::ids::{CpuId, CpuSet};
use crate::model::{MetricColumn, metric};
use crate::text::shorten;
use crate::topology::{Level, Part};
use crate::tui::keys::{Action, KeyScope};
use crate::tui::motion::Motion;
use crate::tui::widgets::{self, ListScroll, ViewSize};

/// The legend, and a line on the selected core.
const FOOTER_ROWS: usize = 2;
/// The footer's height when there is room to add the Tree's detail lines.
const PANEL_ROWS: usize = 4;

pub struct MapView {
    selected: Option<CpuId>,
    metric: MetricColumn,
    scroll: ListScroll,
}

impl Default for MapView {
    fn default() -> Self {
        Self { selected: None, metric: metric::BUSY, scroll: ListScroll::default() }
    }
}

fn page_rows(area: ViewSize) -> usize {
    area.height.saturating_sub(FOOTER_ROWS).max(1)
}

fn layout(context: ViewContext<'_>) -> MapLayout {
    let area = ViewSize { height: page_rows(context.area), ..context.area };
    MapLayout::choose(context.figures.topology(), area, context.theme.has_half_blocks())
}

impl MapView {
    pub fn find(&mut self, cpus: &CpuSet) {
        self.selected = cpus.first();
    }

    fn step(&mut self, motion: Motion, layout: &MapLayout) {
        let (cells, index) = (&layout.cells, layout.index_of(self.selected));
        let Some(here) = cells.get(index) else { return };
        let nearest_in =
            |y: Option<usize>| cells.iter().filter(|cell| Some(cell.y) == y).min_by_key(|cell| cell.x.abs_diff(here.x));
        let rows = || cells.iter().map(|cell| cell.y);
        let target = match motion {
            Motion::Left => cells.get(index.saturating_sub(1)),
            Motion::Right => cells.get(index + 1),
            Motion::Up => nearest_in(rows().filter(|&y| y < here.y).max()),
            Motion::Down => nearest_in(rows().find(|&y| y > here.y)),
            Motion::PageUp => nearest_in(rows().min()),
            Motion::PageDown => nearest_in(rows().max()),
            Motion::First => cells.first(),
            Motion::Last => cells.last(),
        };
        self.selected = Some(target.unwrap_or(here).upper);
    }

    fn marks(context: ViewContext<'_>) -> ProcessMarks {
        let Some(process) = context.chosen.and_then(|id| context.figures.process(id)) else {
            return ProcessMarks::default();
        };
        let is_confined = |allowed: &CpuSet| !context.figures.topology().online().is_subset(allowed);
        // A guest's other threads may run anywhere, which would hide where its vCPUs are.
        let (allowed, running) =
            match process.as_guest(context.figures.topology()).filter(|guest| !guest.vcpus.is_empty()) {
                Some(guest) => (guest.allowed(), guest.vcpus.iter().map(|(_, vcpu)| vcpu.cpu).collect()),
                None => (process.process.allowed(), process.runs_on()),
            };
        ProcessMarks { allowed: allowed.filter(is_confined).unwrap_or_default(), running }
    }

    /// Describes the selected core: `Core 8 · CCD 1 · CPU 8: 99.9 · CPU 264: 0.5 · postgres 4121`.
    fn core_line(&self, context: ViewContext<'_>) -> Line<'static> {
        let (figures, cpus) = (context.figures, self.cpus(context));
        let place = |level| Some(figures.topology().containing(self.selected?, level)?.to_string());
        let values =
            cpus.iter().map(|cpu| Some(format!("CPU {cpu}: {}", self.metric.format(figures.usage(Part::Cpu(cpu))))));
        let occupants = figures.occupants(&cpus);
        let occupant = occupants.first().map(|top| top.figures.process.label());
        let places = [place(Level::Core), place(Level::Ccd).or_else(|| place(Level::Ccx))];
        context.rule(places.into_iter().chain(values).chain([occupant]))
    }
}

impl View for MapView {
    fn scope(&self) -> KeyScope {
        KeyScope::Map
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        match action {
            Action::Move(motion) => self.step(motion, &layout(context)),
            Action::Recolour => {
                let deep_idle = MetricColumn::deepest_cstate(context.figures.host());
                let metrics = [metric::BUSY, metric::BUSY_MHZ].into_iter().chain(deep_idle);
                let mut later = metrics.skip_while(|&metric| metric != self.metric).skip(1);
                self.metric = later.find(|metric| context.figures.columns().contains(metric)).unwrap_or(metric::BUSY);
            }
            _ => {}
        }
    }

    fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>) {
        let layout = layout(context);
        let rows: Vec<usize> = (0..layout.height).collect();
        let Some(&y) = self.scroll.visible(&rows, page_rows(context.area)).get(y) else { return };
        let is_hit = |cell: &&layout::CoreCell| {
            (cell.x..cell.x + layout.style.cell_width).contains(&x)
                && (cell.y..cell.y + layout.cell_height).contains(&y)
        };
        self.selected = layout.cells.iter().find(is_hit).map(|cell| cell.upper).or(self.selected);
    }

    fn refresh(&mut self, context: ViewContext<'_>) {
        let layout = layout(context);
        let Some(cell) = layout.cells.get(layout.index_of(self.selected)) else { return };
        self.selected = Some(cell.upper);
        for y in [cell.y.saturating_sub(1), cell.y + layout.cell_height - 1] {
            self.scroll.follow(y, layout.height, page_rows(context.area));
        }
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let layout = layout(context);
        let marks = Self::marks(context);
        let painter = MapPainter::new(context, &layout, self.metric);
        let mut legend = Line::from(painter.legend());
        if let Some(chosen) = context.chosen.and_then(|id| context.figures.process(id)) {
            let process = &chosen.process;
            let text = format!("  {}: {} {}", painter.mark_legend(&marks), process.known_as(), process.id.pid);
            let text = shorten(&text, context.area.width.saturating_sub(legend.width()));
            legend.push_span(Span::styled(text, context.theme.accent()));
        }
        let mut footer = vec![legend, self.core_line(context)];
        let core = self.selected.and_then(|cpu| context.figures.topology().containing(cpu, Level::Core));
        if let Some(core) = core
            && layout.height + PANEL_ROWS <= context.area.height
        {
            footer.push(panel::activity(&self.cpus(context), context));
            footer.push(panel::metric_values(OutlineItem::Part(core), context.figures.columns(), context));
        }
        let rows = painter.paint(layout.index_of(self.selected), &marks);
        let height = context.area.height.saturating_sub(footer.len()).max(1);
        let mut lines = widgets::padded(self.scroll.visible(&rows, height).to_vec(), height);
        lines.extend(footer);
        lines
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        let layout = layout(context);
        let key = (!layout.style.titled).then(|| "a block per CCX, a cell per core".to_owned());
        self.scroll.position(layout.height, page_rows(context.area)).or(key)
    }

    fn cpus(&self, context: ViewContext<'_>) -> CpuSet {
        let topology = context.figures.topology();
        let core = self.selected.map(|cpu| topology.containing(cpu, Level::Core).unwrap_or(Part::Cpu(cpu)));
        core.map(|core| topology.cpus_of(core).clone()).unwrap_or_default()
    }
}
