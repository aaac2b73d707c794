//! The Map tab: every CPU at once, a block for each CCX, a column for each core and a row for each thread.

mod layout;
mod paint;
mod proposal;
mod workloads;

use ratatui::text::{Line, Span};

use self::layout::MapLayout;
use self::paint::{MapPainter, ProcessMarks, usage_for};
pub use self::proposal::ProposalView;
use self::workloads::WorkloadColours;
use super::outline::OutlineItem;
use super::{View, ViewContext, entries, panel};
use crate::collect::DataKind;
use crate::ids::{CpuId, CpuSet};
use crate::model::{MetricColumn, metric};
use crate::text::shorten;
use crate::topology::{Level, Part};
use crate::tui::keys::{Action, KeyScope};
use crate::tui::motion::Motion;
use crate::tui::widgets::{ListScroll, ViewSize};

/// The legend, and a line on the selected core.
const FOOTER_ROWS: usize = 2;
/// The Tree's detail lines, which are added if there is room.
const DETAIL_ROWS: usize = 2;

pub struct MapView {
    selected: Option<CpuId>,
    metric: MetricColumn,
    is_by_workload: bool,
    scroll: ListScroll,
}

impl Default for MapView {
    fn default() -> Self {
        Self { selected: None, metric: metric::BUSY, is_by_workload: false, scroll: ListScroll::default() }
    }
}

fn page_rows(area: ViewSize) -> usize {
    area.height.saturating_sub(FOOTER_ROWS).max(1)
}

fn layout(context: ViewContext<'_>) -> MapLayout {
    let area = ViewSize { height: page_rows(context.area), ..context.area };
    MapLayout::choose(context.figures.topology(), area)
}

impl MapView {
    pub fn find(&mut self, cpus: &CpuSet) {
        self.selected = cpus.first();
    }

    /// What its colouring and its marks need beyond the basic counters.
    pub fn wanted_data(&self, context: ViewContext<'_>) -> impl Iterator<Item = DataKind> {
        let needs_workloads = self.is_by_workload || context.chosen.is_some_and(|chosen| chosen.is_workload);
        let kinds = [
            (needs_workloads, DataKind::Workloads),
            (self.metric == metric::L3_MISS, DataKind::Traffic),
            (self.metric == metric::REMOTE_FILLS, DataKind::Fills),
        ];
        kinds.into_iter().filter_map(|(is_needed, kind)| is_needed.then_some(kind))
    }

    fn next_colouring(&mut self, context: ViewContext<'_>) {
        let figures = context.figures;
        let basic =
            figures.measured_of([metric::BUSY_MHZ].into_iter().chain(MetricColumn::deepest_cstate(figures.host())));
        // Live, these are counted only once they are chosen.
        let others = [metric::L3_MISS, metric::REMOTE_FILLS];
        let others = if context.is_live { others.to_vec() } else { figures.measured_of(others) };
        let by_workload = figures.sample.time.map(|_| (metric::BUSY, true));
        let by_metric = |metrics: Vec<MetricColumn>| metrics.into_iter().map(|metric| (metric, false));
        let all =
            [(metric::BUSY, false)].into_iter().chain(by_metric(basic)).chain(by_workload).chain(by_metric(others));
        let next = all.skip_while(|&colouring| colouring != (self.metric, self.is_by_workload)).nth(1);
        (self.metric, self.is_by_workload) = next.unwrap_or((metric::BUSY, false));
    }

    /// The selected core, or the CPU where the machine reports no cores.
    fn core(&self, context: ViewContext<'_>) -> Option<Part> {
        self.selected.map(|cpu| context.figures.topology().containing(cpu, Level::Core).unwrap_or(Part::Cpu(cpu)))
    }

    fn step(&mut self, motion: Motion, layout: &MapLayout) {
        let cells = &layout.cells;
        let index = layout.index_of(self.selected);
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

    /// The name and the CPUs of what is selected in the Workloads tab.
    fn marks(context: ViewContext<'_>) -> Option<(String, ProcessMarks)> {
        let (figures, chosen) = (context.figures, context.chosen?);
        let subject = figures.process(chosen.process)?;
        let mut name = format!("{} {}", subject.process.known_as(), chosen.process.pid);
        // A guest's other threads may run anywhere, which would hide where its vCPUs are.
        let (allowed, running) = match subject.as_guest(figures.topology()).filter(|guest| !guest.vcpus.is_empty()) {
            Some(guest) => (guest.allowed(), guest.vcpus.iter().map(|(_, vcpu)| vcpu.cpu).collect()),
            None if chosen.is_workload => {
                let workload = figures.workload_of(chosen.process.pid)?;
                name = workload.label();
                (workload.allowed(), workload.runs_on())
            }
            None => (subject.process.allowed(), subject.runs_on()),
        };
        let is_confined = |allowed: &CpuSet| !figures.topology().online().is_subset(allowed);
        Some((name, ProcessMarks { allowed: allowed.filter(is_confined).unwrap_or_default(), running }))
    }

    /// Describes the selected core: `Core 8 · CCD 1 · CPU 8: 99.9 · CPU 264: 0.5 · postgres 4121`.
    fn core_line(&self, context: ViewContext<'_>) -> Line<'static> {
        let (figures, cpus) = (context.figures, self.cpus(context));
        let place = |level| Some(figures.topology().containing(self.selected?, level)?.to_string());
        let values = cpus
            .iter()
            .map(|cpu| Some(format!("CPU {cpu}: {}", self.metric.format(usage_for(self.metric, cpu, figures)))));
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
            Action::Cycle => self.next_colouring(context),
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
        let (name, marks) = Self::marks(context).unzip();
        let marks = marks.unwrap_or_default();
        let mut painter = MapPainter::new(context, &layout, self.metric);
        painter.workloads = self.is_by_workload.then(|| WorkloadColours::of(context.figures));
        let sources = &context.figures.host().sources;
        let source = [(metric::L3_MISS, &sources.l3), (metric::REMOTE_FILLS, &sources.fills)]
            .into_iter()
            .find(|(metric, _)| *metric == self.metric);
        let missing_source =
            source.and_then(|(metric, status)| panel::missing_source(&[(metric.metric.heading, status)], context));
        let mut footer = match &painter.workloads {
            Some(colours) => colours.legend(context.area.width, context.theme).map(Line::from).into(),
            None if let Some(line) = missing_source => vec![line],
            None => {
                let mut legend = Line::from(painter.legend());
                let text = name.map(|name| format!("  {}: {name}", painter.mark_legend(&marks))).unwrap_or_default();
                legend.push_span(Span::styled(
                    shorten(&text, context.area.width.saturating_sub(legend.width())),
                    context.theme.accent(),
                ));
                vec![legend]
            }
        };
        if footer.len() < FOOTER_ROWS || layout.height + FOOTER_ROWS < context.area.height {
            footer.push(self.core_line(context));
        }
        let core = self.selected.and_then(|cpu| context.figures.topology().containing(cpu, Level::Core));
        if let Some(core) = core
            && layout.height + footer.len() + DETAIL_ROWS <= context.area.height
        {
            footer.push(panel::activity(&self.cpus(context), context));
            footer.push(panel::metric_values(OutlineItem::Part(core), context.figures.columns(), context));
        }
        let rows = painter.paint(layout.index_of(self.selected), &marks);
        let height = context.area.height.saturating_sub(footer.len()).max(1);
        let mut lines =
            panel::above_history(self.scroll.visible(&rows, height).to_vec(), height, &CpuSet::default(), context);
        lines.extend(footer);
        lines
    }

    fn explanations(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        entries([
            ("Block", "The cores that share an L3, with the number and the mean of that part"),
            ("Cell", "One CPU. The two threads of a core are above each other."),
            (&self.metric.heading(context.figures.host()), self.metric.metric.help),
            ("· to ▇", "From the lowest value to the highest; the line below the Map has the scale"),
            ("×", "An offline CPU"),
            ("▲ ▔, or * +", "Where the selection of tab 3 runs, and where it may run"),
        ])
    }

    fn details(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        self.core(context).map_or_else(Vec::new, |core| panel::details(OutlineItem::Part(core), context.figures))
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        let layout = layout(context);
        let key = (!layout.style.titled).then(|| "a column for each core".to_owned());
        self.scroll.position(layout.height, page_rows(context.area)).or(key)
    }

    fn cpus(&self, context: ViewContext<'_>) -> CpuSet {
        self.core(context).map(|core| context.figures.topology().cpus_of(core).clone()).unwrap_or_default()
    }
}
