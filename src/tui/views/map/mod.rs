//! The Map tab: every CPU at once, a block for each CCX and a cell for each core.

mod layout;
mod paint;

use ratatui::text::{Line, Span};

use self::layout::Layout;
use self::paint::{Marks, Painter};
use super::outline::Item;
use super::{Scene, View, panel};
use crate::ids::{CpuId, CpuSet};
use crate::model::{Gauge, metric};
use crate::text::shorten;
use crate::topology::{Level, Part};
use crate::tui::keys::{Action, Scope};
use crate::tui::widgets::{self, Motion, Room, Scroll};

/// The legend, and a line on the selected core.
const FOOT_ROWS: usize = 2;
/// Where the map leaves room, the Tree's fuller panel takes that line's place.
const PANEL_ROWS: usize = 4;

pub struct MapView {
    selected: Option<CpuId>,
    gauge: Gauge,
    scroll: Scroll,
}

impl Default for MapView {
    fn default() -> Self {
        Self { selected: None, gauge: metric::BUSY, scroll: Scroll::default() }
    }
}

fn page(room: Room) -> usize {
    room.height.saturating_sub(FOOT_ROWS).max(1)
}

fn layout(scene: Scene<'_>) -> Layout {
    Layout::choose(
        scene.figures.topology(),
        Room { height: page(scene.room), ..scene.room },
        scene.theme.has_half_blocks(),
    )
}

impl MapView {
    pub fn find(&mut self, cpus: &CpuSet) {
        self.selected = cpus.first();
    }

    fn step(&mut self, motion: Motion, layout: &Layout) {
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

    fn marks(scene: Scene<'_>) -> Marks {
        let Some(process) = scene.chosen.and_then(|id| scene.figures.process(id)) else { return Marks::default() };
        let is_confined = |allowed: &CpuSet| !scene.figures.topology().online().is_subset(allowed);
        // A guest's other threads may run anywhere, which would hide where its vCPUs are.
        let (allowed, running) =
            match process.as_guest(scene.figures.topology()).filter(|guest| !guest.vcpus.is_empty()) {
                Some(guest) => (guest.allowed(), guest.vcpus.iter().map(|(_, vcpu)| vcpu.cpu).collect()),
                None => (process.process.allowed(), process.runs_on()),
            };
        Marks { allowed: allowed.filter(is_confined).unwrap_or_default(), running }
    }

    /// `Core 8 · CCD 1 · CPU 8: 99.9 · CPU 264: 0.5 · postgres 4121`
    fn core_line(&self, scene: Scene<'_>) -> Line<'static> {
        let (figures, cpus) = (scene.figures, self.cpus(scene));
        let place = |level| Some(figures.topology().containing(self.selected?, level)?.to_string());
        let values =
            cpus.iter().map(|cpu| Some(format!("CPU {cpu}: {}", self.gauge.format(figures.usage(Part::Cpu(cpu))))));
        let occupants = figures.occupants(&cpus);
        let occupant = occupants.first().map(|top| top.figures.process.label());
        let facts = [place(Level::Core), place(Level::Ccd).or_else(|| place(Level::Ccx))]
            .into_iter()
            .chain(values)
            .chain([occupant]);
        widgets::rule(facts, scene.room.width, scene.theme)
    }
}

impl View for MapView {
    fn scope(&self) -> Scope {
        Scope::Map
    }

    fn act(&mut self, action: Action, scene: Scene<'_>) {
        match action {
            Action::Move(motion) => self.step(motion, &layout(scene)),
            Action::Recolour => {
                let gauges =
                    [metric::BUSY, metric::BUSY_MHZ].into_iter().chain(Gauge::deepest_cstate(scene.figures.host()));
                let mut later = gauges.skip_while(|&gauge| gauge != self.gauge).skip(1);
                self.gauge = later.find(|gauge| scene.figures.gauges().contains(gauge)).unwrap_or(metric::BUSY);
            }
            _ => {}
        }
    }

    fn click(&mut self, x: usize, y: usize, scene: Scene<'_>) {
        let layout = layout(scene);
        let rows: Vec<usize> = (0..layout.height).collect();
        let Some(&y) = self.scroll.visible(&rows, page(scene.room)).get(y) else { return };
        let is_hit = |cell: &&layout::Cell| {
            (cell.x..cell.x + layout.shape.cell_width).contains(&x)
                && (cell.y..cell.y + layout.cell_height).contains(&y)
        };
        self.selected = layout.cells.iter().find(is_hit).map(|cell| cell.upper).or(self.selected);
    }

    fn settle(&mut self, scene: Scene<'_>) {
        let layout = layout(scene);
        let Some(cell) = layout.cells.get(layout.index_of(self.selected)) else { return };
        self.selected = Some(cell.upper);
        for y in [cell.y.saturating_sub(1), cell.y + layout.cell_height - 1] {
            self.scroll.follow(y, layout.height, page(scene.room));
        }
    }

    fn lines(&self, scene: Scene<'_>) -> Vec<Line<'static>> {
        let (layout, marks) = (layout(scene), Self::marks(scene));
        let painter = Painter::new(scene, &layout, self.gauge);
        let mut legend = Line::from(painter.legend());
        if let Some(chosen) = scene.chosen.and_then(|id| scene.figures.process(id)) {
            let words =
                format!("  {}: {} {}", painter.mark_legend(&marks), chosen.process.known_as(), chosen.process.id.pid);
            legend.push_span(Span::styled(
                shorten(&words, scene.room.width.saturating_sub(legend.width())),
                scene.theme.accent(),
            ));
        }
        let mut foot = vec![legend, self.core_line(scene)];
        let core = self.selected.and_then(|cpu| scene.figures.topology().containing(cpu, Level::Core));
        if let Some(core) = core.filter(|_| layout.height + PANEL_ROWS <= scene.room.height) {
            foot.extend([
                panel::activity(&self.cpus(scene), scene),
                panel::gauges(Item::Part(core), scene.figures.gauges(), scene),
            ]);
        }
        let rows = painter.paint(layout.index_of(self.selected), &marks);
        let height = scene.room.height.saturating_sub(foot.len()).max(1);
        let mut lines = widgets::padded(self.scroll.visible(&rows, height).to_vec(), height);
        lines.extend(foot);
        lines
    }

    fn remark(&self, scene: Scene<'_>) -> Option<String> {
        let layout = layout(scene);
        let key = (!layout.shape.titled).then(|| "a block per CCX, a cell per core".to_owned());
        self.scroll.position(layout.height, page(scene.room)).or(key)
    }

    fn cpus(&self, scene: Scene<'_>) -> CpuSet {
        let topology = scene.figures.topology();
        let core = self.selected.map(|cpu| topology.containing(cpu, Level::Core).unwrap_or(Part::Cpu(cpu)));
        core.map(|core| topology.cpus_of(core).clone()).unwrap_or_default()
    }
}
