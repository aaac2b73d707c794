//! The Memory tab: memory by node, kernel memory activity, the largest processes on each node, DIMMs and distances.

use std::collections::BTreeSet;
use std::fmt::Display;

use ratatui::text::{Line, Span};

use super::{View, ViewContext, entries, traffic};
use crate::ids::Pid;
use crate::model::{hardware_summary, summary};
use crate::sample::{Allocations, NodeMemory};
use crate::text::{Align, fit, or_absent, per_second, size};
use crate::topology::Node;
use crate::tui::keys::{Action, KeyScope};
use crate::tui::widgets::table::{Column, Table, shorten_list, styled, text};
use crate::tui::widgets::{self, Pager, graph};

/// The number of largest processes whose pages are counted by node.
const MAX_LOCATED: usize = 24;
const LABEL_WIDTH: usize = 11;

#[derive(Clone, Copy, PartialEq)]
enum NodeColumn {
    Node,
    Cpus,
    Total,
    Used,
    Bar,
    Free,
    File,
    Anon,
    Huge,
    Hit,
    Miss,
    Foreign,
}

#[derive(Default)]
pub struct MemoryView {
    pager: Pager,
}

pub fn in_view(context: ViewContext<'_>) -> BTreeSet<Pid> {
    context.figures.largest(MAX_LOCATED).iter().map(|subject| subject.process.id.pid).collect()
}

fn all_lines(context: ViewContext<'_>) -> Vec<Line<'static>> {
    let ViewContext { figures, area, .. } = context;
    if figures.topology().nodes().is_empty() {
        return context.notice("/sys shows no NUMA node: it is masked, or the kernel has no NUMA support.");
    }
    let titled = |title: &str, note: &str, lines: Vec<Line<'static>>| {
        let rule = context.rule([Some(title.to_owned()), Some(note.to_owned())]);
        if lines.is_empty() { lines } else { [rule].into_iter().chain(lines).collect() }
    };
    let mut sections = vec![
        nodes(context),
        traffic::lines(context),
        titled("Machine", "scans and migrations are in pages", activity(context)),
        titled("Largest processes", "by node", residents(context)),
        titled("DIMMs", "by channel", dimms(context)),
        titled("Distances", "10 is local", distances(context)),
    ];
    sections.retain(|lines| !lines.is_empty());
    let has_room_for_gaps = sections.iter().map(|lines| lines.len() + 1).sum::<usize>() <= area.height + 1;
    if has_room_for_gaps { sections.join(&Line::default()) } else { sections.concat() }
}

fn node_table(context: ViewContext<'_>) -> Table<NodeColumn> {
    use NodeColumn::*;
    let mut columns = vec![
        Column::left(Node, "Node", 4).help("A NUMA node: some memory, and the CPUs that are near to it"),
        Column::left(Cpus, "CPUs", 15).up_to(22).rank(7).help("The CPUs of the node"),
        Column::right(Total, "Total", 8).rank(5).help("All of its memory"),
        Column::right(Used, "Used", 8).rank(1).help("All but the free memory, including the file cache"),
        Column::left(Bar, "", 6).up_to(24).rank(4),
        Column::right(Free, "Free", 8).help("Memory that holds nothing"),
        Column::right(File, "File", 8).rank(3).help("File cache and shared memory"),
        Column::right(Anon, "Anon", 8).rank(3).help("The private memory of processes"),
        Column::right(Huge, "Huge", 8).rank(3).help("The hugetlb pools, used or not"),
    ];
    if context.figures.sample.time.is_some() && context.figures.topology().nodes().len() > 1 {
        columns.extend([
            Column::right(Hit, "Hit/s", 5).rank(6).help("Pages that were meant for this node, and came from it"),
            Column::right(Miss, "Miss/s", 5).rank(2).help("Pages that came from this node because another was full"),
            Column::right(Foreign, "Foreign/s", 5)
                .rank(4)
                .help("Pages that were meant for this node, and came from another"),
        ]);
    }
    Table::fit(columns, context.area.width)
}

fn nodes(context: ViewContext<'_>) -> Vec<Line<'static>> {
    let ViewContext { figures, theme, .. } = context;
    let topology = figures.topology();
    let table = node_table(context);
    let row = |node: &Node| {
        let memory = figures.sample.memory_of(node.id);
        let bytes = |pick: fn(&NodeMemory) -> Option<u64>| text(or_absent(memory.and_then(pick).map(size)));
        let rate = |pick: fn(Allocations<f64>) -> f64, is_bad: bool| {
            let rate = figures.allocation_rates(node.id).map(pick);
            styled(per_second(rate), if is_bad && rate > Some(0.0) { theme.warning() } else { theme.plain() })
        };
        let used_pct =
            memory.and_then(|memory| Some(memory.used_bytes()? as f64 / memory.total_bytes.max(1) as f64 * 100.0));
        table.row(theme.plain(), |column| match column.key {
            NodeColumn::Node => styled(node.id, theme.bold()),
            NodeColumn::Cpus if node.cpus.is_empty() => styled("no CPUs", theme.dim()),
            NodeColumn::Cpus => styled(shorten_list(&node.cpus.to_string(), column.width), theme.dim()),
            NodeColumn::Total => bytes(|memory| Some(memory.total_bytes)),
            NodeColumn::Used => bytes(NodeMemory::used_bytes),
            NodeColumn::Bar => graph::bar(used_pct, column.width, theme.memory(), theme),
            NodeColumn::Free => bytes(|memory| memory.free_bytes),
            NodeColumn::File => bytes(|memory| memory.file_bytes),
            NodeColumn::Anon => bytes(|memory| memory.anon_bytes),
            NodeColumn::Huge => bytes(|memory| memory.huge_bytes),
            NodeColumn::Hit => rate(|rates| rates.hit, false),
            NodeColumn::Miss => rate(|rates| rates.miss, true),
            NodeColumn::Foreign => rate(|rates| rates.foreign, true),
        })
    };
    [table.header(None, theme)].into_iter().chain(topology.nodes().iter().map(row)).collect()
}

fn labelled(label: &str, facts: Vec<(impl Display, String)>, context: ViewContext<'_>) -> Line<'static> {
    let mut line = Line::from(Span::styled(fit(label, LABEL_WIDTH, Align::Left), context.theme.accent()));
    line.extend(widgets::facts(facts, context.area.width.saturating_sub(LABEL_WIDTH), context.theme));
    line
}

fn activity(context: ViewContext<'_>) -> Vec<Line<'static>> {
    if context.figures.sample.time.is_none() {
        return Vec::new();
    }
    let topics = summary::memory_activity(context.figures);
    topics.into_iter().map(|(topic, facts)| labelled(topic, facts, context)).collect()
}

fn dimms(context: ViewContext<'_>) -> Vec<Line<'static>> {
    let lines = |(label, text): &(String, String)| {
        widgets::labelled(label, LABEL_WIDTH, text, context.area.width, context.theme)
    };
    hardware_summary::dimms(context.figures).iter().flat_map(lines).collect()
}

fn residents_of(node: &Node, context: ViewContext<'_>) -> Vec<(String, String)> {
    let residents = context.figures.residents(node.id).into_iter().take(MAX_LOCATED);
    let described = residents.map(|(subject, bytes)| {
        (format!("{} {}", subject.process.known_as(), subject.process.id.pid), summary::pages_size(subject, bytes))
    });
    described.collect()
}

fn residents(context: ViewContext<'_>) -> Vec<Line<'static>> {
    let figures = context.figures;
    let line = |node: &Node| {
        let facts = residents_of(node, context);
        (!facts.is_empty()).then(|| labelled(&format!("Node {}", node.id), facts, context))
    };
    let mut lines: Vec<Line<'static>> = figures.topology().nodes().iter().filter_map(line).collect();
    let largest = figures.largest(MAX_LOCATED);
    let unreadable = largest.iter().find_map(|subject| Some((subject.process.id.pid, subject.process.why_no_pages()?)));
    if let Some((pid, reason)) = unreadable {
        lines.push(labelled("", vec![(format!("No pages for {pid}:"), reason.to_string())], context));
    }
    lines
}

/// The distance matrix, split into bands of as many columns as fit.
fn distances(context: ViewContext<'_>) -> Vec<Line<'static>> {
    let nodes = context.figures.topology().nodes();
    let theme = context.theme;
    let mut lines = Vec::new();
    if nodes.len() < 2 {
        return lines;
    }
    for band in nodes.chunks((context.area.width.saturating_sub(4) / 4).max(1)) {
        let numbers: String = band.iter().map(|node| format!("{:4}", node.id)).collect();
        lines.push(Line::styled(format!("Node{numbers}"), theme.dim()));
        for from in nodes {
            let cell = |to: &Node| {
                let distance = or_absent(from.distances.get(&to.id));
                Span::styled(format!("{distance:>4}"), if from.id == to.id { theme.dim() } else { theme.plain() })
            };
            let label = Span::styled(format!("{:<4}", from.id), theme.bold());
            lines.push([label].into_iter().chain(band.iter().map(cell)).collect());
        }
    }
    lines
}

impl View for MemoryView {
    fn scope(&self) -> KeyScope {
        KeyScope::Memory
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        if let Action::Move(motion) = action {
            self.pager.step(motion, all_lines(context).len(), context.area.height);
        }
    }

    fn refresh(&mut self, context: ViewContext<'_>) {
        self.pager.refresh(all_lines(context).len(), context.area.height);
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        self.pager.visible(all_lines(context))
    }

    fn explanations(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        let words = entries([
            ("Reclaim", "The kernel frees memory: in the background (kswapd), or while a process waits (direct)"),
            ("Balancing", "NUMA balancing samples memory accesses by faults, and moves pages to their users"),
            ("THP", "Transparent huge pages"),
            ("Pressure", "Share of the last 10 s in which some or all tasks waited for memory"),
            ("Distances", "The firmware's relative cost of reaching another node's memory"),
        ]);
        [node_table(context).explanations(), words].concat()
    }

    fn details(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        let entry = |node: &Node| {
            let residents = residents_of(node, context).into_iter().map(|(name, bytes)| format!("; {name}: {bytes}"));
            (format!("Node {}", node.id), format!("CPUs {}{}", node.cpus, String::from_iter(residents)))
        };
        context.figures.topology().nodes().iter().map(entry).collect()
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        self.pager.tab_bar_note(all_lines(context).len(), context.area.height)
    }
}
