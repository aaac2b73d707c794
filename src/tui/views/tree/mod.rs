//! The Tree tab: every level's figures, rolled up.

mod overview;
mod table;

use ratatui::text::Line;

use self::overview::{Overview, SUMMARY_ROWS};
pub(super) use self::table::cpus_width;
use self::table::{ColumnSet, RowPainter, TreeColumn, table};
use super::outline::{Outline, OutlineItem};
use super::{View, ViewContext, entries, panel};
use crate::collect::{DataKind, UNCORE_KINDS};
use crate::ids::CpuSet;
use crate::model::MetricColumn;
use crate::topology::{Part, Topology};
use crate::tui::keys::{Action, KeyScope};
use crate::tui::widgets;
use crate::tui::widgets::table::{SortOrder, Table};

#[derive(Default)]
pub struct TreeView {
    outline: Outline,
    columns: ColumnSet,
    /// The rows above the panel, as of the last refresh.
    page_rows: usize,
}

impl TreeView {
    /// What its columns need beyond the basic counters.
    pub fn wanted_data(&self) -> &'static [DataKind] {
        match self.columns {
            ColumnSet::Load => &[],
            ColumnSet::Power => &[DataKind::Limits],
            ColumnSet::Traffic => &UNCORE_KINDS,
        }
    }

    /// Goes to the part or node that has exactly these CPUs, or else to the first of them.
    pub fn find(&mut self, cpus: &CpuSet, hint: &str, topology: &Topology) {
        let Some(first) = cpus.first() else { return };
        let named = |keyword: &str| hint.to_lowercase().trim_start().starts_with(keyword);
        let wants_node = named("n") && topology.nodes().len() > 1;
        let node = if wants_node { topology.node_of(first).map(OutlineItem::Node) } else { None };
        let within: Vec<Part> =
            topology.lineage(Part::Cpu(first)).filter(|&part| topology.online_in(part).is_subset(cpus)).collect();
        let by_name = within.iter().find(|part| named(part.level().keyword()));
        let part = by_name.or(if cpus.len() == 1 { within.first() } else { within.last() });
        if let Some(item) = node.or(part.copied().map(OutlineItem::Part)) {
            self.outline.reveal(item, topology);
        }
    }

    /// Whether there is nothing to unfold under the cursor.
    pub fn is_on_cpu(&self) -> bool {
        matches!(self.outline.selected, OutlineItem::Part(Part::Cpu(_)))
    }

    fn sort_by(&mut self, metric: Option<MetricColumn>) {
        let order = self.outline.order;
        let descending = order.is_none_or(|order| Some(order.key) != metric || !order.descending);
        self.outline.order = metric.map(|key| SortOrder { key, descending });
    }

    /// None stands for the order of the parts' numbers.
    fn sort_keys(&self, context: ViewContext<'_>) -> Vec<Option<MetricColumn>> {
        let shown = table(self.columns, context).columns.into_iter().filter_map(|column| match column.key {
            TreeColumn::Metric(metric) => Some(Some(metric)),
            _ => None,
        });
        [None].into_iter().chain(shown).collect()
    }

    /// The panel's lines of figures: those of the details, and those that have no column. Only the screen and the
    /// machine decide how many lines there are.
    fn figure_lines(&self, table: &Table<TreeColumn>, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let (figures, selected) = (context.figures, self.outline.selected);
        let mut unshown = self.columns.metrics(figures);
        unshown.retain(|&metric| !table.has(&TreeColumn::Metric(metric)));
        let values = |metrics: Vec<MetricColumn>| {
            (!metrics.is_empty()).then(|| panel::metric_values(selected, metrics, context))
        };
        let missing_source = panel::missing_source(&self.columns.sources(&figures.host().sources), context);
        missing_source.or_else(|| values(figures.detail_metrics())).into_iter().chain(values(unshown)).collect()
    }

    fn overview(&self, free_rows: usize, context: ViewContext<'_>) -> Overview {
        Overview::new(self.outline.hidden_level(context.figures.topology()), free_rows, context)
    }
}

impl View for TreeView {
    fn scope(&self) -> KeyScope {
        KeyScope::Tree
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        match action {
            Action::SortBy(index) => self.sort_by(self.sort_keys(context).get(index).copied().flatten()),
            Action::Reverse => self.sort_by(self.outline.order.map(|order| order.key)),
            Action::Cycle => {
                self.columns = match self.columns {
                    ColumnSet::Load => ColumnSet::Power,
                    ColumnSet::Power => ColumnSet::Traffic,
                    ColumnSet::Traffic => ColumnSet::Load,
                }
            }
            _ => self.outline.act(action, context.figures, self.page_rows),
        }
    }

    fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>) {
        let page = self.page_rows;
        let rows = self.outline.visible(context.figures, page).len();
        match (y.checked_sub(1), table(self.columns, context).key_at(x)) {
            (Some(y), _) if y > rows => {
                if let Some(&part) = self.overview(page - rows, context).parts.get(y - rows - 1) {
                    self.outline.reveal(part, context.figures.topology());
                }
            }
            (Some(y), _) => drop(self.outline.click(Some(x), y, context.figures, page)),
            (None, Some(&TreeColumn::Metric(metric))) => self.sort_by(Some(metric)),
            (None, _) => self.sort_by(None),
        }
    }

    fn refresh(&mut self, context: ViewContext<'_>) {
        let panel_rows = 2 + self.figure_lines(&table(self.columns, context), context).len();
        self.page_rows = context.area.height.saturating_sub(1 + panel_rows + SUMMARY_ROWS).max(1);
        self.outline.refresh(context.figures, self.page_rows);
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let painter = RowPainter::new(self.columns, context);
        let page = self.page_rows;
        let Outline { selected, order, .. } = self.outline;
        let order = order.map(|SortOrder { key, descending }| SortOrder { key: TreeColumn::Metric(key), descending });
        let rows = self.outline.visible(context.figures, page);
        let mut lines = vec![painter.table.header(order.as_ref(), context.theme)];
        lines.extend(rows.iter().map(|&row| painter.row(row, row.item == selected)));
        lines.extend(self.overview(page - rows.len(), context).lines(selected, &painter, context));
        let mut lines = widgets::padded(lines, 1 + page);
        lines.extend([panel::title(selected, context), panel::activity(&self.cpus(context), context)]);
        lines.extend(self.figure_lines(&painter.table, context));
        lines.extend(overview::summary(context));
        lines
    }

    fn explanations(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        let words = entries([
            ("CCD, CCX", "A CCD is a chiplet of cores. A CCX is the cores that share an L3; most CCDs have one."),
            ("Memory", "Memory in use, without the file cache"),
            ("load", "In the top line: the threads that ran or waited, as a mean over a minute"),
        ]);
        [table(self.columns, context).explanations(), words].concat()
    }

    fn details(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        panel::details(self.outline.selected, context.figures)
    }

    fn sort_choices(&self, context: ViewContext<'_>) -> Vec<(String, bool)> {
        let label =
            |key: Option<MetricColumn>| key.map_or("Part number".into(), |key| key.heading(context.figures.host()));
        let sorted_by = self.outline.order.map(|order| order.key);
        self.sort_keys(context).into_iter().map(|key| (label(key), key == sorted_by)).collect()
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        let set = match self.columns {
            ColumnSet::Load => None,
            ColumnSet::Power => Some("power".to_owned()),
            ColumnSet::Traffic => Some("traffic in GB/s".to_owned()),
        };
        set.into_iter()
            .chain(self.outline.position(context.figures, self.page_rows))
            .reduce(|set, position| format!("{set} · {position}"))
    }

    fn cpus(&self, context: ViewContext<'_>) -> CpuSet {
        self.outline.selected.online(context.figures.topology())
    }
}
