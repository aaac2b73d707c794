//! The Tree tab: every level's figures, rolled up.

use ratatui::text::{Line, Span};

use super::outline::{Outline, OutlineItem, OutlineRow};
use super::{View, ViewContext, panel};
use crate::collect::{DataKind, UNCORE_KINDS};
use crate::ids::CpuSet;
use crate::model::{Figures, MetricColumn, metric, summary};
use crate::sample::{MetricSources, SourceStatus};
use crate::text::size;
use crate::topology::{Level, Part, Topology};
use crate::tui::keys::{Action, KeyScope};
use crate::tui::widgets::table::{Column, SortOrder, Table, shorten_list, styled, text};
use crate::tui::widgets::{self, ViewSize, graph};

const PANEL_ROWS: usize = 3;
const GRAPH_ROWS: usize = 7;
/// From this height up, rows are reserved for a graph.
const MIN_HEIGHT_FOR_GRAPH: usize = 44;

#[derive(Clone, Copy, PartialEq)]
enum TreeColumn {
    Name,
    Cpus,
    Node,
    L3,
    Metric(MetricColumn),
    Bar,
    LimitedBy,
    History,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum ColumnSet {
    #[default]
    Load,
    Power,
    Traffic,
}

impl ColumnSet {
    /// Only those that have a figure.
    fn metrics(self, figures: &Figures) -> Vec<MetricColumn> {
        use metric::*;
        match self {
            Self::Load => figures.columns(),
            Self::Power => figures.measured_of([
                BUSY,
                BUSY_MHZ,
                CLOCK_LIMIT,
                WATTS,
                POWER_LIMIT,
                CORE_WATTS,
                TEMPERATURE,
                FABRIC_CLOCK,
                MEMORY_CLOCK,
            ]),
            Self::Traffic => figures.measured_of([BUSY].into_iter().chain(TRAFFIC)),
        }
    }

    fn sources(self, sources: &MetricSources) -> Vec<(&'static str, &SourceStatus)> {
        match self {
            Self::Load => Vec::new(),
            Self::Power => vec![("Limits", &sources.limits), ("Power", &sources.power)],
            Self::Traffic => vec![("DRAM", &sources.dram), ("L3", &sources.l3), ("Remote%", &sources.fills)],
        }
    }
}

#[derive(Default)]
pub struct TreeView {
    outline: Outline,
    columns: ColumnSet,
}

fn graph_rows(area: ViewSize) -> usize {
    if area.height >= MIN_HEIGHT_FOR_GRAPH { GRAPH_ROWS } else { 0 }
}

fn page_rows(context: ViewContext<'_>) -> usize {
    let detail_rows = usize::from(!context.figures.detail_metrics().is_empty());
    context.area.height.saturating_sub(1 + PANEL_ROWS + detail_rows + graph_rows(context.area)).max(1)
}

/// The width of the CPU lists, of which a socket's is nearly always the longest.
pub(super) fn cpus_width(topology: &Topology) -> usize {
    let upper = [Level::Socket, Level::Ccx].into_iter().flat_map(|level| topology.parts(level).next_back());
    upper.map(|part| topology.cpus_of(part).to_string().len()).max().unwrap_or(0).clamp(12, 15)
}

fn table(set: ColumnSet, context: ViewContext<'_>) -> Table<TreeColumn> {
    // The other sets have more figures than fit, and the panel names the CPUs' node too.
    let [cpus_rank, node_rank, bar_rank] = if set == ColumnSet::Load { [3, 4, 2] } else { [11, 11, 8] };
    let (figures, topology) = (context.figures, context.figures.topology());
    let mut columns = vec![
        Column::left(TreeColumn::Name, "", Outline::label_width(topology)),
        Column::left(TreeColumn::Cpus, "CPUs", cpus_width(topology)).up_to(22).rank(cpus_rank),
        Column::left(TreeColumn::Node, "Node", if topology.nodes().len() > 10 { 5 } else { 4 }).rank(node_rank),
    ];
    // Busy% needs two samples. Reserve its column from the start so that the layout does not shift.
    let is_live = figures.sample.time.is_some();
    let mut metrics = set.metrics(figures);
    if is_live && !metrics.contains(&metric::BUSY) {
        metrics.insert(0, metric::BUSY);
    }
    if !is_live {
        columns.push(Column::right(TreeColumn::L3, "L3", 8));
    }
    for metric in metrics {
        let is_estimated = metric.read(figures.usage(Part::Machine)).is_ok_and(|figure| figure.estimated);
        let width = metric.metric.unit.width() + usize::from(is_estimated);
        let heading = metric.heading(figures.host());
        columns.push(
            Column::right(TreeColumn::Metric(metric), &heading, width)
                .rank(metric.priority(figures.host()).unwrap_or(u8::MAX)),
        );
        if metric == metric::BUSY {
            columns.push(Column::left(TreeColumn::Bar, "", 7).up_to(20).rank(bar_rank));
        }
    }
    if set == ColumnSet::Power
        && topology.parts(Level::Socket).any(|it| !summary::limited_by(figures.usage(it)).is_empty())
    {
        columns.push(Column::left(TreeColumn::LimitedBy, "Limited by", 12).indented().up_to(24).rank(2));
    }
    if is_live && set == ColumnSet::Load {
        columns.push(Column::right(TreeColumn::History, "History", 16).up_to(60).rank(10));
    }
    Table::fit(columns, context.area.width)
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

    fn row(&self, row: OutlineRow, table: &Table<TreeColumn>, context: ViewContext<'_>) -> Line<'static> {
        let ViewContext { figures, theme, .. } = context;
        let (topology, usage) = (figures.topology(), row.item.usage(figures));
        let busy = usage.as_ref().and_then(|usage| metric::BUSY.value(usage));
        let is_selected = row.item == self.outline.selected;
        let is_major = matches!(row.item, OutlineItem::Part(part) if part.level() <= Level::Socket);
        table.row(if is_selected || is_major { theme.bold() } else { theme.plain() }, |column| {
            match (column.key, row.item) {
                (TreeColumn::Name, item) => styled(row.lead() + &item.label(topology), theme.selected_if(is_selected)),
                (TreeColumn::Cpus, OutlineItem::Part(Part::Cpu(cpu))) if topology.online().contains(cpu) => {
                    vec![occupant(&CpuSet::single(cpu), column.width, context)]
                }
                (TreeColumn::Cpus, item) => styled(shorten_list(&item.cpu_list(topology), column.width), theme.dim()),
                (TreeColumn::Node, item) => styled(item.node_list(topology, column.width), theme.dim()),
                (TreeColumn::L3, OutlineItem::Part(part)) => {
                    text(topology.l3_bytes(part).map(size).unwrap_or_default())
                }
                (TreeColumn::L3, _) => text(""),
                (TreeColumn::Metric(metric), _) => {
                    text(usage.as_ref().map(|usage| metric.format_within(usage, column.width)).unwrap_or_default())
                }
                (TreeColumn::LimitedBy, _) => text(usage.as_deref().map(summary::limited_by).unwrap_or_default()),
                (TreeColumn::Bar, _) => vec![graph::load_bar(busy, column.width, theme)],
                (TreeColumn::History, item) => {
                    graph::sparkline(&context.trend.of(&item.cpus(topology), column.width), theme)
                }
            }
        })
    }
}

/// The busiest process on `cpus`. The name is shortened to keep the pid visible.
fn occupant(cpus: &CpuSet, width: usize, context: ViewContext<'_>) -> Span<'static> {
    let Some(process) = context.figures.occupants(cpus).first().map(|occupant| &occupant.figures.process) else {
        return Span::default();
    };
    let pid = format!(" {}", process.id.pid);
    Span::styled(crate::text::shorten(&process.name, width.saturating_sub(pid.len())) + &pid, context.theme.accent())
}

impl View for TreeView {
    fn scope(&self) -> KeyScope {
        KeyScope::Tree
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        let sorted_by = self.outline.order.map(|order| order.key);
        match action {
            Action::Sort => {
                let shown = table(self.columns, context).columns.into_iter().filter_map(|column| match column.key {
                    TreeColumn::Metric(metric) => Some(Some(metric)),
                    _ => None,
                });
                self.sort_by(
                    [None].into_iter().chain(shown).skip_while(|&metric| metric != sorted_by).nth(1).flatten(),
                );
            }
            Action::Reverse => self.sort_by(sorted_by),
            Action::Cycle => {
                self.columns = match self.columns {
                    ColumnSet::Load => ColumnSet::Power,
                    ColumnSet::Power => ColumnSet::Traffic,
                    ColumnSet::Traffic => ColumnSet::Load,
                }
            }
            _ => self.outline.act(action, context.figures, page_rows(context)),
        }
    }

    fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>) {
        match (y.checked_sub(1), table(self.columns, context).key_at(x)) {
            (Some(y), _) => drop(self.outline.click(Some(x), y, context.figures, page_rows(context))),
            (None, Some(&TreeColumn::Metric(metric))) => self.sort_by(Some(metric)),
            (None, _) => self.sort_by(None),
        }
    }

    fn refresh(&mut self, context: ViewContext<'_>) {
        self.outline.refresh(context.figures, page_rows(context));
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let table = table(self.columns, context);
        let page = page_rows(context);
        let Outline { selected, order, .. } = self.outline;
        let order = order.map(|SortOrder { key, descending }| SortOrder { key: TreeColumn::Metric(key), descending });
        let rows = self.outline.visible(context.figures, page);
        let mut lines = vec![table.header(order.as_ref(), context.theme)];
        lines.extend(rows.iter().map(|&row| self.row(row, &table, context)));
        // A tall screen reserves rows for the graph. On others it uses the rows that the tree leaves empty.
        let height = 1 + page + graph_rows(context.area);
        let graph_height = Some((height - lines.len()).saturating_sub(1).min(GRAPH_ROWS - 1)).filter(|&rows| rows >= 3);
        let cpus = self.cpus(context);
        let graph: Vec<_> = panel::history(&cpus, graph_height.unwrap_or(0), context).collect();
        let mut lines = widgets::padded(lines, height - graph.len());
        lines.extend(graph);
        let unshown =
            self.columns.metrics(context.figures).into_iter().filter(|&metric| !table.has(&TreeColumn::Metric(metric)));
        lines.push(panel::title(selected, context));
        lines.push(panel::activity(&cpus, context));
        let details = context.figures.detail_metrics();
        let details = (!details.is_empty()).then(|| panel::metric_values(selected, details, context));
        lines
            .extend(panel::missing_source(&self.columns.sources(&context.figures.host().sources), context).or(details));
        lines.push(panel::metric_values(selected, unshown, context));
        lines
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        let set = match self.columns {
            ColumnSet::Load => None,
            ColumnSet::Power => Some("power".to_owned()),
            ColumnSet::Traffic => Some("traffic in GB/s".to_owned()),
        };
        set.into_iter()
            .chain(self.outline.position(context.figures, page_rows(context)))
            .reduce(|set, position| format!("{set} · {position}"))
    }

    fn cpus(&self, context: ViewContext<'_>) -> CpuSet {
        self.outline.selected.online(context.figures.topology())
    }
}
