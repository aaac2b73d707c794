//! The picker: the tree with check boxes, and a preview that stays in view.

mod preview;
mod target;

use ratatui::text::Line;

pub use self::target::PickerTarget;
use super::outline::{Outline, OutlineItem, OutlineRow};
use super::page::TextPage;
use super::{View, ViewContext, tree};
use crate::change::PinRequest;
use crate::ids::{CpuId, CpuSet};
use crate::model::{Figures, NodeShare, metric};
use crate::text::{count, percent};
use crate::tui::keys::{Action, KeyScope, PickerOption};
use crate::tui::widgets::table::{Column, Table, shorten_list, styled, text};
use crate::tui::widgets::{self, ViewSize, graph};

/// Users usually pin to CCDs, so a socket's CCDs are shown even if that needs some scrolling.
const MAX_OVERFLOW_ROWS: usize = 9;
const BOX_WIDTH: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum PickerColumn {
    Box,
    Name,
    Cpus,
    Node,
    Busy,
    Bar,
    Threads,
    Pages,
}

pub struct CpuPicker {
    pub target: PickerTarget,
    outline: Outline,
}

fn page_rows(area: ViewSize) -> usize {
    area.height.saturating_sub(1 + preview::ROWS).max(1)
}

impl CpuPicker {
    pub fn new(target: PickerTarget) -> Self {
        Self { target, outline: Outline::overflowing_by(MAX_OVERFLOW_ROWS) }
    }

    pub fn warnings_page(&self, figures: &Figures) -> TextPage {
        let warnings = self.target.warnings(figures);
        let title = format!("Before you pin: {}", count(warnings.len(), "warning"));
        TextPage::single(&title, warnings.into_iter().map(|warning| ("!".to_owned(), warning)).collect())
    }

    fn toggle(&mut self, option: PickerOption) {
        let PickerTarget::Threads(request) = &mut self.target else { return };
        match option {
            PickerOption::Migrate => (request.migrate, request.shared) = (!request.migrate, false),
            PickerOption::Shared => (request.migrate, request.shared) = (true, !request.shared),
            PickerOption::Children => request.children = !request.children && request.thread.is_none(),
            PickerOption::Spread => request.spread = !request.spread && request.per.is_none(),
        }
    }

    fn tick(&mut self, context: ViewContext<'_>) {
        let (ticked, cpus) = (self.target.cpus(), self.cpus(context));
        self.target.choose(if cpus.is_subset(ticked) { ticked - &cpus } else { ticked | &cpus });
    }

    fn table(&self, context: ViewContext<'_>) -> Table<PickerColumn> {
        let topology = context.figures.topology();
        let mut columns = vec![
            Column::left(PickerColumn::Box, "", BOX_WIDTH),
            Column::left(PickerColumn::Name, "", Outline::label_width(topology)),
            Column::left(PickerColumn::Cpus, "CPUs", tree::cpus_width(topology)).up_to(22).rank(3),
            Column::left(PickerColumn::Node, "Node", if topology.nodes().len() > 10 { 5 } else { 4 }).rank(4),
            Column::right(PickerColumn::Busy, "Busy%", 5).rank(1).help(metric::BUSY.metric.help),
            Column::left(PickerColumn::Bar, "", 7).up_to(20).rank(5),
            Column::right(PickerColumn::Threads, "Threads", 7).rank(6).help("How many of the threads to pin ran there"),
            Column::right(PickerColumn::Pages, "Pages", 6)
                .rank(2)
                .help("The share of their own pages that is near to these CPUs"),
        ];
        columns.retain(|column| {
            self.target.request().is_some() || !matches!(column.key, PickerColumn::Threads | PickerColumn::Pages)
        });
        Table::fit(columns, context.area.width)
    }

    fn row(
        &self,
        row: OutlineRow,
        pinned: &PinnedSet,
        table: &Table<PickerColumn>,
        context: ViewContext<'_>,
    ) -> Line<'static> {
        let ViewContext { figures, theme, .. } = context;
        let topology = figures.topology();
        let cpus = row.item.online(topology);
        let busy = row.item.usage(figures).and_then(|usage| metric::BUSY.value(&usage));
        let pages = pages_near(row.item, &pinned.shares, context);
        let is_selected = row.item == self.outline.selected;
        table.row(theme.bold_if(is_selected), |column| match column.key {
            PickerColumn::Box if cpus.is_empty() => text(""),
            PickerColumn::Box if cpus.is_subset(self.target.cpus()) => styled("[x]", theme.accent()),
            PickerColumn::Box if cpus.intersects(self.target.cpus()) => styled("[-]", theme.accent()),
            PickerColumn::Box => styled("[ ]", theme.dim()),
            PickerColumn::Name => styled(row.lead() + &row.item.label(), theme.selected_if(is_selected)),
            PickerColumn::Cpus => styled(shorten_list(&row.item.cpu_list(topology), column.width), theme.dim()),
            PickerColumn::Node => styled(row.item.node_list(topology, column.width), theme.dim()),
            PickerColumn::Busy => text(if cpus.is_empty() { String::new() } else { percent(busy, 1) }),
            PickerColumn::Bar => graph::load_bar(busy, column.width, theme),
            PickerColumn::Threads => {
                let here = pinned.thread_cpus.iter().filter(|&&cpu| cpus.contains(cpu)).count();
                styled(if here == 0 { String::new() } else { here.to_string() }, theme.accent())
            }
            PickerColumn::Pages => styled(pages.as_deref().unwrap_or_default(), theme.memory()),
        })
    }
}

/// Where the threads and pages of the processes to pin are now.
#[derive(Default)]
struct PinnedSet {
    thread_cpus: Vec<CpuId>,
    shares: Vec<NodeShare>,
}

impl PinnedSet {
    fn of(request: &PinRequest, figures: &Figures) -> Option<Self> {
        let subjects =
            Vec::from_iter(figures.processes_with_ids(request.processes.iter().copied()).into_iter().flatten());
        let first = subjects.first()?;
        let shares = match figures.workload_of(first.process.id.pid).filter(|_| request.workload.is_some()) {
            Some(workload) => workload.node_shares(workload.memory().as_ref().map(|memory| &memory.located)),
            None => first.node_shares(figures.topology()),
        };
        Some(Self {
            thread_cpus: subjects.iter().flat_map(|it| it.process.threads()).map(|thread| thread.cpu).collect(),
            shares,
        })
    }
}

/// The share of the own pages that is on the nodes of a row.
fn pages_near(item: OutlineItem, shares: &[NodeShare], context: ViewContext<'_>) -> Option<String> {
    let topology = context.figures.topology();
    let nodes = match item {
        OutlineItem::Node(node) => crate::ids::NodeSet::single(node),
        _ => topology.nodes_of(&item.online(topology)),
    };
    let near: f64 = shares.iter().filter(|share| nodes.contains(share.node)).filter_map(|share| share.own_pct).sum();
    (near >= 0.5).then(|| format!("{near:.0}%"))
}

impl View for CpuPicker {
    fn scope(&self) -> KeyScope {
        KeyScope::Picker
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        match action {
            Action::Tick => self.tick(context),
            Action::Toggle(option) => self.toggle(option),
            _ => self.outline.act(action, context.figures, page_rows(context.area)),
        }
    }

    fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>) {
        let in_name = x.checked_sub(BOX_WIDTH + 1);
        let is_on_row =
            y.checked_sub(1).is_some_and(|y| self.outline.click(in_name, y, context.figures, page_rows(context.area)));
        if is_on_row && in_name.is_none() {
            self.tick(context);
        }
    }

    fn refresh(&mut self, context: ViewContext<'_>) {
        self.outline.refresh(context.figures, page_rows(context.area));
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let table = self.table(context);
        let page = page_rows(context.area);
        let pinned =
            self.target.request().and_then(|request| PinnedSet::of(request, context.figures)).unwrap_or_default();
        let rows = self.outline.visible(context.figures, page);
        let rows = rows.into_iter().map(|row| self.row(row, &pinned, &table, context));
        let mut lines = widgets::padded([table.header(None, context.theme)].into_iter().chain(rows), 1 + page);
        lines.extend(preview::lines(&self.target, context));
        lines
    }

    fn explanations(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        self.table(context).explanations()
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        self.outline.position(context.figures, page_rows(context.area))
    }

    fn cpus(&self, context: ViewContext<'_>) -> CpuSet {
        self.outline.selected.online(context.figures.topology())
    }
}
