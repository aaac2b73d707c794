//! The Tree tab: every level's figures, rolled up.

use ratatui::text::{Line, Span};

use super::outline::{Item, Outline, Row};
use super::{View, ViewContext, panel};
use crate::ids::CpuSet;
use crate::model::{MetricColumn, metric};
use crate::text::size;
use crate::topology::{Level, Part, Topology};
use crate::tui::keys::{Action, KeyScope};
use crate::tui::widgets::table::{Column, Order, Table, shorten_list, styled, text};
use crate::tui::widgets::{self, ViewSize, graph};

const PANEL_ROWS: usize = 3;
const GRAPH_ROWS: usize = 7;
/// From this height on, rows are set aside for a graph.
const TALL: usize = 44;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Name,
    Cpus,
    Node,
    L3,
    MetricColumn(MetricColumn),
    Bar,
    History,
}

#[derive(Default)]
pub struct TreeView {
    outline: Outline,
}

fn graph_rows(room: ViewSize) -> usize {
    if room.height >= TALL { GRAPH_ROWS } else { 0 }
}

fn page(room: ViewSize) -> usize {
    room.height.saturating_sub(1 + PANEL_ROWS + graph_rows(room)).max(1)
}

/// The width of the CPU lists, of which a socket's is nearly always the longest.
pub(super) fn cpus_width(topology: &Topology) -> usize {
    let upper = [Level::Socket, Level::Ccx].into_iter().flat_map(|level| topology.parts(level).next_back());
    upper.map(|part| topology.cpus_of(part).to_string().len()).max().unwrap_or(0).clamp(12, 15)
}

fn table(context: ViewContext<'_>) -> Table<Kind> {
    let (figures, topology) = (context.figures, context.figures.topology());
    let mut columns = vec![
        Column::left(Kind::Name, "", Outline::label_width(topology)),
        Column::left(Kind::Cpus, "CPUs", cpus_width(topology)).up_to(22).rank(3),
        Column::left(Kind::Node, "Node", if topology.nodes().len() > 10 { 5 } else { 4 }).rank(4),
    ];
    // Until there are two samples, the columns that every live machine has keep their place.
    let is_live = figures.sample.time.is_some();
    let mut gauges = figures.gauges();
    if is_live && !gauges.contains(&metric::BUSY) {
        gauges.insert(0, metric::BUSY);
    }
    columns.extend((!is_live).then(|| Column::right(Kind::L3, "L3", 8)));
    for gauge in gauges {
        let is_estimated = gauge.read(figures.usage(Part::Machine)).is_ok_and(|figure| figure.estimated);
        let width = gauge.metric.unit.width() + usize::from(is_estimated);
        columns.push(
            Column::right(Kind::MetricColumn(gauge), &gauge.heading(figures.host()), width).rank(rank(gauge, context)),
        );
        columns.extend((gauge == metric::BUSY).then(|| Column::left(Kind::Bar, "", 7).up_to(20).rank(2)));
    }
    columns.extend(is_live.then(|| Column::right(Kind::History, "History", 16).up_to(60).rank(10)));
    Table::fit(columns, context.room.width)
}

fn rank(gauge: MetricColumn, context: ViewContext<'_>) -> u8 {
    let host = context.figures.host();
    match gauge.state {
        _ if gauge == metric::BUSY => 0,
        _ if gauge == metric::BUSY_MHZ => 1,
        _ if gauge == metric::WATTS => 5,
        Some(_) if Some(gauge) == MetricColumn::deepest_cstate(host) => 6,
        Some(_) if gauge.state_name(host) != Some("POLL") => 7,
        _ if gauge == metric::IPC => 8,
        _ if gauge == metric::TEMPERATURE => 9,
        _ => 11,
    }
}

impl TreeView {
    /// Goes to the part or node that has exactly these CPUs, or else to the first of them.
    pub fn find(&mut self, cpus: &CpuSet, hint: &str, topology: &Topology) {
        let Some(first) = cpus.first() else { return };
        let named = |keyword: &str| hint.to_lowercase().trim_start().starts_with(keyword);
        let node = topology.node_of(first).map(Item::Node).filter(|_| named("n") && topology.nodes().len() > 1);
        let within: Vec<Part> =
            topology.lineage(Part::Cpu(first)).filter(|&part| topology.online_in(part).is_subset(cpus)).collect();
        let by_name = within.iter().find(|part| named(part.level().keyword()));
        let part = by_name.or(if cpus.len() == 1 { within.first() } else { within.last() });
        if let Some(item) = node.or(part.copied().map(Item::Part)) {
            self.outline.reveal(item, topology);
        }
    }

    /// Whether there is nothing to unfold under the cursor.
    pub fn is_on_cpu(&self) -> bool {
        matches!(self.outline.selected, Item::Part(Part::Cpu(_)))
    }

    fn sort_by(&mut self, gauge: Option<MetricColumn>) {
        let order = self.outline.order;
        let descending = order.is_none_or(|order| Some(order.kind) != gauge || !order.descending);
        self.outline.order = gauge.map(|kind| Order { kind, descending });
    }

    fn row(&self, row: Row, table: &Table<Kind>, context: ViewContext<'_>) -> Line<'static> {
        let ViewContext { figures, theme, .. } = context;
        let (topology, usage) = (figures.topology(), row.item.usage(figures));
        let is_selected = row.item == self.outline.selected;
        let is_major = matches!(row.item, Item::Part(part) if part.level() <= Level::Socket);
        table.row(if is_selected || is_major { theme.strong() } else { theme.plain() }, |column| {
            match (column.kind, row.item) {
                (Kind::Name, item) => styled(
                    row.lead() + &item.label(topology),
                    if is_selected { theme.selected() } else { theme.plain() },
                ),
                (Kind::Cpus, Item::Part(Part::Cpu(cpu))) if topology.online().contains(cpu) => {
                    vec![occupant(&CpuSet::single(cpu), column.width, context)]
                }
                (Kind::Cpus, item) => styled(shorten_list(&item.cpu_list(topology), column.width), theme.quiet()),
                (Kind::Node, item) => styled(item.node_list(topology, column.width), theme.quiet()),
                (Kind::L3, Item::Part(part)) => text(topology.l3_bytes(part).map(size).unwrap_or_default()),
                (Kind::L3, _) => text(""),
                (Kind::MetricColumn(gauge), _) => {
                    text(usage.as_ref().map(|usage| gauge.format_within(usage, column.width)).unwrap_or_default())
                }
                (Kind::Bar, _) => vec![graph::load_bar(
                    usage.as_ref().and_then(|usage| metric::BUSY.value(usage)),
                    column.width,
                    theme,
                )],
                (Kind::History, item) => graph::sparkline(&context.trend.of(&item.cpus(topology), column.width), theme),
            }
        })
    }
}

/// The name gives way before the pid does.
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
        let sorted_by = self.outline.order.map(|order| order.kind);
        match action {
            Action::Sort => {
                let shown = table(context).columns.into_iter().filter_map(|column| match column.kind {
                    Kind::MetricColumn(gauge) => Some(Some(gauge)),
                    _ => None,
                });
                self.sort_by([None].into_iter().chain(shown).skip_while(|&gauge| gauge != sorted_by).nth(1).flatten());
            }
            Action::Reverse => self.sort_by(sorted_by),
            _ => self.outline.act(action, context.figures, page(context.room)),
        }
    }

    fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>) {
        match (y.checked_sub(1), table(context).kind_at(x)) {
            (Some(y), _) => drop(self.outline.click(Some(x), y, context.figures, page(context.room))),
            (None, Some(&Kind::MetricColumn(gauge))) => self.sort_by(Some(gauge)),
            (None, _) => self.sort_by(None),
        }
    }

    fn settle(&mut self, context: ViewContext<'_>) {
        self.outline.settle(context.figures, page(context.room));
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let (table, page, selected) = (table(context), page(context.room), self.outline.selected);
        let order =
            self.outline.order.map(|Order { kind, descending }| Order { kind: Kind::MetricColumn(kind), descending });
        let rows = self.outline.visible(context.figures, page);
        let mut lines = vec![table.header(order.as_ref(), context.theme)];
        lines.extend(rows.iter().map(|&row| self.row(row, &table, context)));
        // The graph has its own rows on a tall screen, and elsewhere takes those that the tree leaves.
        let height = 1 + page + graph_rows(context.room);
        let graph_height = Some((height - lines.len()).saturating_sub(1).min(GRAPH_ROWS - 1)).filter(|&rows| rows >= 3);
        let cpus = self.cpus(context);
        let graph: Vec<_> = panel::history(&cpus, graph_height.unwrap_or(0), context).collect();
        let mut lines = widgets::padded(lines, height - graph.len());
        lines.extend(graph);
        let unshown = context.figures.gauges().into_iter().filter(|&gauge| !table.has(&Kind::MetricColumn(gauge)));
        lines.push(panel::title(selected, context));
        lines.push(panel::activity(&cpus, context));
        lines.push(panel::gauges(selected, unshown, context));
        lines
    }

    fn remark(&self, context: ViewContext<'_>) -> Option<String> {
        self.outline.position(context.figures, page(context.room))
    }

    fn cpus(&self, context: ViewContext<'_>) -> CpuSet {
        self.outline.selected.online(context.figures.topology())
    }
}
