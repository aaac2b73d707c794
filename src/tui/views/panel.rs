//! The lines below a list or the Map that describe what is selected.

use std::time::Duration;

use ratatui::text::Line;

use super::ViewContext;
use super::outline::OutlineItem;
use crate::ids::{CpuSet, NodeId};
use crate::model::{Figures, MetricColumn, metric, summary};
use crate::sample::SourceStatus;
use crate::text::{approximate_duration, count, shorten, size};
use crate::topology::{Level, Part, Topology};
use crate::tui::widgets::{self, graph};

pub fn title(item: OutlineItem, context: ViewContext<'_>) -> Line<'static> {
    context.rule([Some(item.label())].into_iter().chain(facts(item, context.figures)))
}

fn facts(item: OutlineItem, figures: &Figures) -> Vec<Option<String>> {
    let topology = figures.topology();
    match item {
        OutlineItem::Part(part) => part_facts(part, topology),
        OutlineItem::Node(node) => node_facts(node, figures),
        OutlineItem::Unplaced => vec![topology.numbering_warning()],
        OutlineItem::Nodes => {
            vec![Some(count(topology.nodes().len(), "node")), topology.numa_mode().map(|mode| mode.to_string())]
        }
    }
}

pub fn details(item: OutlineItem, figures: &Figures) -> Vec<(String, String)> {
    let topology = figures.topology();
    let texts = [
        (item.label(), Vec::from_iter(facts(item, figures).into_iter().flatten()).join(", ")),
        ("CPUs".to_owned(), item.cpu_list(topology)),
        ("Here now".to_owned(), occupants(&item.online(topology), figures).unwrap_or_default()),
    ];
    let usage = item.usage(figures);
    let values = usage.iter().flat_map(|usage| {
        let measured = MetricColumn::all(figures.host()).into_iter().filter(|metric| metric.read(usage).is_ok());
        measured.map(|metric| {
            (metric.heading(figures.host()), format!("{:<7} {}", metric.format(usage), metric.metric.help))
        })
    });
    texts.into_iter().chain(values).filter(|(_, text)| !text.is_empty()).collect()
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
            let isolated = if topology.inventory().isolated.contains(cpu) {
                Some("isolated".into())
            } else {
                topology.reserved().contains(cpu).then(|| "reserved".into())
            };
            let own = [nodes, topology.apic_id(part).map(|id| format!("APIC id {id}")), isolated];
            above.map(|above| Some(above.to_string())).chain(own).collect()
        }
        _ => {
            let merged = topology.children(part).iter().filter(|&&child| topology.row_of(child) == part);
            [Some(format!("CPU {}", topology.cpus_of(part))), l3, nodes, kernel_id(part)]
                .into_iter()
                .chain(merged.map(|&child| kernel_id(child)))
                .collect()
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

/// The processes that run on some CPUs.
pub fn activity(cpus: &CpuSet, context: ViewContext<'_>) -> Line<'static> {
    context.facts(&[("Here now", occupants(cpus, context.figures))])
}

fn occupants(cpus: &CpuSet, figures: &Figures) -> Option<String> {
    const MAX_NAMED: usize = 12;
    if cpus.is_empty() || figures.intervals == 0 {
        return None;
    }
    let occupants = figures.occupants(cpus);
    let names = occupants.iter().take(MAX_NAMED).map(|occupant| {
        let process = &occupant.figures.process;
        format!("{} {} ({})", process.known_as(), process.id.pid, count(occupant.threads, "thread"))
    });
    Some(match metric::BUSY.value(&figures.usage_of(cpus)) {
        _ if !occupants.is_empty() => Vec::from_iter(names).join(", "),
        Some(..5.0) => "nothing".to_owned(),
        _ => "interrupts, or threads that were not sampled".to_owned(),
    })
}

/// A graph of the load of some CPUs, with its title. Its scale ends at 25, 50 or 100%.
pub fn history(name: &str, cpus: &CpuSet, rows: usize, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let (intervals, cells) = context.graph_span();
    let percents = context.trend.of(cpus, intervals);
    let peak = percents.iter().flatten().copied().fold(0.0, f64::max);
    let top = [25.0, 50.0].into_iter().find(|&top| peak <= top).unwrap_or(100.0);
    let percents = Vec::from_iter(percents.into_iter().flat_map(|percent| std::iter::repeat_n(percent, cells)));
    // The interval is rounded as in the header, so that the title does not change with each sample.
    let interval = context.figures.interval_seconds().map(|seconds| ((seconds * 10.0).round() / 10.0).max(0.05));
    let span = interval.and_then(|seconds| Duration::try_from_secs_f64(seconds * intervals as f64).ok());
    let span = span.map(|span| format!("the last {}", approximate_duration(span)));
    let graph = graph::history(&percents, top, &format!("{top}%"), rows - 1, context.theme);
    [context.rule([Some(format!("Busy% of {name}")), span])].into_iter().chain(graph).collect()
}

/// Fills `height` rows: with `lines`, and if they leave enough room, with a graph of the dies that hold `cpus`.
pub fn above_history(
    lines: Vec<Line<'static>>,
    height: usize,
    cpus: &CpuSet,
    context: ViewContext<'_>,
) -> Vec<Line<'static>> {
    const MIN_ROWS: usize = 6;
    const MAX_ROWS: usize = 24;
    let topology = context.figures.topology();
    let rows = height.saturating_sub(lines.len() + 1).min(MAX_ROWS);
    if rows < MIN_ROWS || context.figures.sample.time.is_none() {
        return widgets::padded(lines, height);
    }
    let cpus = if cpus.is_empty() {
        topology.online().clone()
    } else {
        cpus | &topology.widened_to(topology.die_level(), cpus)
    };
    let name = if topology.online().is_subset(&cpus) {
        Part::Machine.to_string()
    } else {
        format!("{}, where the selection runs", topology.describe(&cpus))
    };
    [widgets::padded(lines, height - rows), history(&name, &cpus, rows, context)].concat()
}
