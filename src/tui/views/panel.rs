//! The lines below the Tree and the Map that describe what is selected.

use ratatui::text::{Line, Span};

use super::ViewContext;
use super::outline::OutlineItem;
use crate::ids::{CpuSet, NodeId};
use crate::model::{Figures, LoadHistory, MetricColumn, metric, summary};
use crate::sample::SourceStatus;
use crate::text::{count, shorten, size};
use crate::topology::{Level, Part, Topology};
use crate::tui::widgets::{self, graph};

const SPARKLINE_WIDTH: usize = 16;

pub fn title(item: OutlineItem, context: ViewContext<'_>) -> Line<'static> {
    let topology = context.figures.topology();
    let facts = match item {
        OutlineItem::Part(part) => part_facts(part, topology),
        OutlineItem::Node(node) => node_facts(node, context.figures),
        OutlineItem::Unplaced => vec![topology.numbering_warning()],
        OutlineItem::Nodes => {
            vec![Some(count(topology.nodes().len(), "node")), topology.numa_mode().map(|mode| mode.to_string())]
        }
    };
    context.rule([Some(item.label(topology))].into_iter().chain(facts))
}

fn part_facts(part: Part, topology: &Topology) -> Vec<Option<String>> {
    let l3 = topology.l3_bytes(part).map(|bytes| format!("L3 {}", size(bytes)));
    let nodes = topology.nodes_of(topology.cpus_of(part));
    let nodes = (!nodes.is_empty()).then(|| format!("node {nodes}"));
    let kernel_id = |part: Part| {
        let name = match part.level() {
            Level::Socket => "package id",
            Level::Ccd => "die id",
            Level::Ccx => "L3 id",
            _ => "core id",
        };
        Some(format!("{name} {}", topology.kernel_id(part)?))
    };
    match part {
        Part::Machine if topology.processor().is_virtual() => {
            vec![l3, Some("virtual topology from the hypervisor".into())]
        }
        Part::Machine => {
            let ccds = topology.ccd_source().map(|_| count(topology.count(Level::Ccd), "CCD"));
            vec![ccds, l3, summary::smt(topology).map(|smt| format!("SMT {smt}"))]
        }
        Part::Cpu(cpu) => {
            let has_row = |&above: &Part| above != Part::Machine && topology.row_of(above) == above;
            let above = topology.lineage(part).skip(1).filter(has_row);
            let isolated = match topology.inventory().isolated.contains(cpu) {
                true => Some("isolated".into()),
                false => topology.reserved().contains(cpu).then(|| "reserved".into()),
            };
            let own = [nodes, topology.apic_id(part).map(|id| format!("APIC id {id}")), isolated];
            above.map(|above| Some(above.to_string())).chain(own).collect()
        }
        _ => {
            let merged = topology.children(part).iter().filter(|&&child| topology.row_of(child) == part);
            [l3, nodes, kernel_id(part)].into_iter().chain(merged.map(|&child| kernel_id(child))).collect()
        }
    }
}

fn node_facts(node: NodeId, figures: &Figures) -> Vec<Option<String>> {
    let memory = figures.sample.memory_of(node).map(|memory| match memory.free_bytes {
        Some(free) => format!("{} free of {}", size(free), size(memory.total_bytes)),
        None => size(memory.total_bytes),
    });
    let distances = figures.topology().node(node).map(summary::distances).filter(|distances| !distances.is_empty());
    vec![
        summary::borrowed_memory(figures.topology(), node).or(memory),
        distances.map(|distances| format!("distance {distances}")),
    ]
}

/// One line with an item's values for the given metrics.
pub fn metric_values(
    item: OutlineItem,
    metrics: impl IntoIterator<Item = MetricColumn>,
    context: ViewContext<'_>,
) -> Line<'static> {
    let Some(usage) = item.usage(context.figures) else { return Line::default() };
    let values = metrics.into_iter().map(|metric| (metric.heading(context.figures.host()), metric.format(&usage)));
    let sensors = match item {
        OutlineItem::Part(part) => {
            summary::unassigned_sensors(context.figures, part).map(|sensors| ("Unassigned °C".into(), sensors))
        }
        _ => None,
    };
    widgets::facts(values.filter(|(_, value)| !value.is_empty()).chain(sensors), context.area.width, context.theme)
}

/// One line on the first of these sources that is missing or limited, with the way out.
pub fn missing_source(sources: &[(&str, &SourceStatus)], context: ViewContext<'_>) -> Option<Line<'static>> {
    let unknown = || if context.is_live { "opening the counters" } else { "it was not recorded" }.to_owned();
    let describe = |(label, status): &(&str, &SourceStatus)| {
        Some(format!("{label}: {}", status.limitation().or_else(|| status.used.is_none().then(unknown))?))
    };
    Some(Line::styled(shorten(&sources.iter().find_map(describe)?, context.area.width), context.theme.dim()))
}

/// The recent load of some CPUs, and the processes running on them.
pub fn activity(cpus: &CpuSet, context: ViewContext<'_>) -> Line<'static> {
    let ViewContext { theme, area, .. } = context;
    if cpus.is_empty() || context.figures.intervals == 0 {
        return Line::default();
    }
    let mut line = Line::from(Span::styled("Busy ", theme.dim()));
    line.extend(graph::sparkline(&context.trend.of(cpus, SPARKLINE_WIDTH), theme));
    let occupants = context.figures.occupants(cpus);
    let names = occupants.iter().take(12).map(|occupant| {
        let process = &occupant.figures.process;
        format!("{} {} ({})", process.name, process.id.pid, count(occupant.threads, "thread"))
    });
    let names = match metric::BUSY.value(&context.figures.usage_of(cpus)) {
        _ if !occupants.is_empty() => names.collect::<Vec<_>>().join(", "),
        Some(..5.0) => "nothing".to_owned(),
        _ => "interrupts, or threads that were not sampled".to_owned(),
    };
    let left = area.width.saturating_sub(line.width());
    line.extend(widgets::facts([("  Here now", names)], left, theme));
    line
}

/// A taller graph of the load of some CPUs, with its scale.
pub fn history(cpus: &CpuSet, rows: usize, context: ViewContext<'_>) -> impl Iterator<Item = Line<'static>> {
    // The latest sample is at the right edge at any screen width.
    let width = context.area.width.saturating_sub(6);
    let cells = width.div_ceil(LoadHistory::LENGTH).max(1);
    let percents = context.trend.of(cpus, width / cells);
    let percents: Vec<_> = percents.into_iter().flat_map(|percent| std::iter::repeat_n(percent, cells)).collect();
    let rows = if percents.iter().any(Option::is_some) { rows } else { 0 };
    (0..rows).map(move |row| {
        let scale = match row {
            0 => "100% │",
            _ if row + 1 == rows => "  0% │",
            _ => "     │",
        };
        let graph = graph::history_row(&percents, row, rows, context.theme);
        [Span::styled(scale, context.theme.dim())].into_iter().chain(graph).collect()
    })
}
