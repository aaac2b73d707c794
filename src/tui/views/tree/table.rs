//! The Tree's columns, and the cells of a row.

use ratatui::text::Line;

use crate::ids::{CpuId, CpuSet};
use crate::model::{Figures, MetricColumn, ProcessFigures, metric, summary};
use crate::sample::{MetricSources, SourceStatus};
use crate::text::size;
use crate::topology::{Level, Part, Topology};
use crate::tui::views::ViewContext;
use crate::tui::views::outline::{Outline, OutlineItem, OutlineRow};
use crate::tui::widgets::graph;
use crate::tui::widgets::table::{Column, Table, shorten_list, styled, text};

/// A part or a process is named as the busiest from this load on, so that an idle screen stays still.
pub const NOTABLE_PCT: f64 = 5.0;
/// With fewer children, a bar tells more than a cell for each.
const MIN_CHILDREN_FOR_STRIP: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum TreeColumn {
    Name,
    Cpus,
    Node,
    L3,
    Metric(MetricColumn),
    Bar,
    Parts,
    LimitedBy,
    Busiest,
    History,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum ColumnSet {
    #[default]
    Load,
    Power,
    Traffic,
}

impl ColumnSet {
    /// Only those that have a figure.
    pub fn metrics(self, figures: &Figures) -> Vec<MetricColumn> {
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

    pub fn sources(self, sources: &MetricSources) -> Vec<(&'static str, &SourceStatus)> {
        match self {
            Self::Load => Vec::new(),
            Self::Power => vec![("Limits", &sources.limits), ("Power", &sources.power)],
            Self::Traffic => vec![("DRAM", &sources.dram), ("L3", &sources.l3), ("Remote%", &sources.fills)],
        }
    }
}

/// The width of the CPU lists, of which a socket's is nearly always the longest.
pub fn cpus_width(topology: &Topology) -> usize {
    let upper = [Level::Socket, Level::Ccx].into_iter().flat_map(|level| topology.parts(level).next_back());
    upper.map(|part| topology.cpus_of(part).to_string().len()).max().unwrap_or(0).clamp("offline".len(), 15)
}

pub fn table(set: ColumnSet, context: ViewContext<'_>) -> Table<TreeColumn> {
    let (figures, topology) = (context.figures, context.figures.topology());
    let is_live = figures.sample.time.is_some();
    let shows_load = is_live && set == ColumnSet::Load;
    // The panel names the selected row's CPUs and node too, so these give way to figures.
    let [cpus_rank, node_rank, bar_rank] = if set == ColumnSet::Load { [8, 4, 2] } else { [11, 11, 8] };
    let mut columns = vec![
        Column::left(TreeColumn::Name, "", Outline::label_width(topology)),
        Column::left(TreeColumn::Cpus, "CPUs", cpus_width(topology))
            .rank(cpus_rank)
            .help("The kernel's numbers of its online CPUs"),
    ];
    if topology.nodes().len() > 1 {
        let width = if topology.nodes().len() > 10 { 5 } else { 4 };
        columns.push(
            Column::left(TreeColumn::Node, "Node", width)
                .rank(node_rank)
                .help("The NUMA node, whose memory is near to these CPUs"),
        );
    }
    // Busy% needs two samples. Reserve its column from the start so that the layout does not shift.
    let mut metrics = set.metrics(figures);
    if is_live && !metrics.contains(&metric::BUSY) {
        metrics.insert(0, metric::BUSY);
    }
    if !is_live {
        columns.push(Column::right(TreeColumn::L3, "L3", 8).help("The size of its level 3 caches"));
    }
    for metric in metrics {
        let is_estimated = metric.read(figures.usage(Part::Machine)).is_ok_and(|figure| figure.estimated);
        let width = metric.metric.unit.width() + usize::from(is_estimated);
        let column = Column::right(TreeColumn::Metric(metric), &metric.heading(figures.host()), width);
        columns.push(column.rank(metric.priority(figures.host()).unwrap_or(u8::MAX)).help(metric.metric.help));
        if metric == metric::BUSY {
            let help = "Busy% as a bar. A folded socket has a cell for each CCD: the higher, the busier.";
            columns.push(Column::left(TreeColumn::Bar, "0-100%", 16).rank(bar_rank).help(help));
        }
    }
    if set == ColumnSet::Power
        && topology.parts(Level::Socket).any(|it| !summary::limited_by(figures.usage(it)).is_empty())
    {
        let help = "What holds the clock down: power (PPT), current (TDC, EDC), heat or a setting";
        columns.push(Column::left(TreeColumn::LimitedBy, "Limited by", 12).indented().up_to(24).rank(2).help(help));
    }
    if shows_load {
        let help = "The process that uses most of its time; for a folded socket, its busiest CCD too";
        columns.push(Column::left(TreeColumn::Busiest, "Busiest", 13).up_to(18).rank(1).help(help));
        if topology.online().len() > MIN_CHILDREN_FOR_STRIP {
            let help = "A cell for each core or other part of a folded row: the higher, the busier";
            columns.push(Column::left(TreeColumn::Parts, "Parts, 0-100%", 16).rank(13).help(help));
        }
        let help = "Busy% over time, with the latest sample at the right";
        columns.push(Column::right(TreeColumn::History, "History, 0-100%", 16).up_to(64).rank(12).help(help));
    }
    Table::fit(columns, context.area.width)
}

pub fn busy_pct(item: OutlineItem, figures: &Figures) -> Option<f64> {
    metric::BUSY.value(&*item.usage(figures)?)
}

/// Draws the rows of one frame.
pub struct RowPainter<'a> {
    pub table: Table<TreeColumn>,
    context: ViewContext<'a>,
    /// The threads that ran, of each busy process. They are found once, as a process may have thousands.
    running: Vec<(&'a ProcessFigures, Vec<(CpuId, f64)>)>,
}

impl<'a> RowPainter<'a> {
    pub fn new(set: ColumnSet, context: ViewContext<'a>) -> Self {
        let busy = context.figures.processes.iter().take_while(|subject| subject.cpu_pct() >= Some(NOTABLE_PCT));
        let running = busy.map(|subject| (subject, subject.active_threads().collect())).collect();
        Self { table: table(set, context), context, running }
    }

    pub fn row(&self, row: OutlineRow, is_selected: bool) -> Line<'static> {
        let ViewContext { figures, theme, trend, .. } = self.context;
        let item = row.item;
        let topology = figures.topology();
        let usage = row.item.usage(figures);
        let is_major = matches!(item, OutlineItem::Part(part) if part.level() <= Level::Socket);
        let children = if row.is_open == Some(false) { item.children(topology) } else { Vec::new() };
        let loads = Vec::from_iter(children.iter().map(|&child| busy_pct(child, figures)));
        self.table.row(theme.bold_if(is_selected || is_major), |column| match column.key {
            TreeColumn::Name => styled(row.lead() + &item.label(), theme.selected_if(is_selected)),
            TreeColumn::Cpus => styled(shorten_list(&item.cpu_list(topology), column.width), theme.dim()),
            TreeColumn::Node => styled(item.node_list(topology, column.width), theme.dim()),
            TreeColumn::L3 => match item {
                OutlineItem::Part(part) => text(topology.l3_bytes(part).map(size).unwrap_or_default()),
                _ => text(""),
            },
            TreeColumn::Metric(metric) => {
                text(usage.as_ref().map(|usage| metric.format_within(usage, column.width)).unwrap_or_default())
            }
            TreeColumn::LimitedBy => text(usage.as_deref().map(summary::limited_by).unwrap_or_default()),
            TreeColumn::Parts => graph::strip(&loads, column.width, theme),
            TreeColumn::Bar if (is_major || usage.is_none()) && loads.len() >= MIN_CHILDREN_FOR_STRIP => {
                graph::strip(&loads, column.width, theme)
            }
            TreeColumn::Bar => {
                graph::load_bar(usage.as_ref().and_then(|it| metric::BUSY.value(it)), column.width, theme)
            }
            TreeColumn::Busiest => {
                let notable = children
                    .iter()
                    .zip(&loads)
                    .filter_map(|(&child, &load)| Some((child, load.filter(|&load| is_major && load >= NOTABLE_PCT)?)));
                let child = notable.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(child, _)| child);
                let process = self.busiest_process(&child.unwrap_or(item).cpus(topology));
                let names = child.map(|child| child.label()).into_iter().chain(process);
                styled(Vec::from_iter(names).join(" "), theme.accent())
            }
            TreeColumn::History => graph::sparkline(&trend.of(&item.cpus(topology), column.width), 100.0, theme),
        })
    }

    fn busiest_process(&self, cpus: &CpuSet) -> Option<String> {
        let shares = self.running.iter().map(|(subject, threads)| {
            (subject, threads.iter().filter(|&&(cpu, _)| cpus.contains(cpu)).map(|(_, pct)| pct).sum::<f64>())
        });
        let (subject, _) = shares.filter(|&(_, pct)| pct >= NOTABLE_PCT).max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(subject.process.known_as().to_string())
    }
}
