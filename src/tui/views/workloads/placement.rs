//! The panel that compares, for each node, the CPU time of a workload or process with its share of pages.

use ratatui::text::Line;

use super::row::{ListColumn, ListRow};
use crate::model::workload_summary::marked_size;
use crate::model::{Constraint, NodeShare, ProcessFigures, WorkloadFigures, summary};
use crate::sample::NodePages;
use crate::text::{count, percent, size};
use crate::tui::views::ViewContext;
use crate::tui::widgets::graph;
use crate::tui::widgets::table::{Column, Table, styled, text};

/// The title, two lines of facts and the headings.
const OTHER_ROWS: usize = 4;
/// Page counts older than this are shown with their age.
const STALE_SECONDS: u64 = 20;

#[derive(Clone, Copy, PartialEq)]
enum PlacementColumn {
    Node,
    Runs,
    RunsBar,
    Own,
    OwnBar,
    Total,
    /// An index into `CATEGORIES`, which are those of numastat.
    Category(usize),
    NotOwn,
    Shared,
}

const CATEGORIES: [&str; 4] = ["Huge", "Heap", "Stack", "Private"];

pub fn height(context: ViewContext<'_>) -> usize {
    OTHER_ROWS + context.node_rows()
}

/// A single process gets numastat's categories, unless it has shared memory that only its workload's figures cover.
pub fn lines(row: ListRow<'_>, counts_fills: bool, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let has_shared = || row.workload.memory().is_some_and(|memory| memory.shared_bytes > 0);
    let only = row.only_process().filter(|_| row.workload.members().len() > 1 || !has_shared());
    let mut lines = match only {
        Some(subject) => of_process(subject, row.workload, context),
        None => of_workload(row.workload, context),
    };
    let [sharers, command] = [ListColumn::Sharers, ListColumn::Command].map(|column| row.cell(column, context.figures));
    let fills = row.process.map_or_else(|| row.workload.remote_fill_pct(), |subject| subject.fills().remote_pct());
    let fills = match fills {
        Some(pct) => pct.with_decimals(0) + "%",
        None if !counts_fills => String::new(),
        None if !context.is_live => "were not recorded".to_owned(),
        None => context.figures.host().sources.fills.limitation().unwrap_or_else(|| "none counted yet".to_owned()),
    };
    let facts = [("Remote fills", fills), ("Shares an L3 with", sharers), ("Command", command)];
    lines.insert(2, context.facts(&facts.map(|(label, value)| (label, (!value.is_empty()).then_some(value)))));
    lines
}

fn of_process(subject: &ProcessFigures, workload: WorkloadFigures<'_>, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let process = &subject.process;
    let topology = context.figures.topology();
    let title = [
        Some(process.label()),
        Some(count(process.thread_count as usize, "thread")),
        subject.local_pct(topology).map(|local| format!("{}% local", local.with_decimals(0))),
        Some(format!("allowed: {}", summary::allowed(process, topology))),
        workload.definition().map(|definition| definition.label()),
    ];
    let is_sampled = process.placement().map(|placement| placement.is_sampled);
    let nodes = node_table(subject.node_shares(topology), is_sampled, false, context);
    [context.rule(title), facts(subject, context)].into_iter().chain(nodes).collect()
}

fn of_workload(workload: WorkloadFigures<'_>, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let topology = context.figures.topology();
    let memory = workload.memory();
    let title = [
        Some(workload.label()),
        Some(count(workload.members().len(), "process")),
        workload.local_pct().map(|local| format!("{}% local", local.with_decimals(0))),
        workload.allowed().map(|cpus| format!("allowed: {}", topology.describe(&cpus))),
    ];
    let not_located = memory.as_ref().map(|memory| memory.not_located_bytes).filter(|&bytes| bytes > 0);
    let facts = [
        ("No pages:", workload.busiest().process.why_no_pages().filter(|_| memory.is_none()).map(ToString::to_string)),
        ("Not located", not_located.map(size)),
        ("It is", Constraint::describe_all(&Constraint::of_workload(workload), topology)),
        ("Cgroup", workload.definition().and_then(|definition| Some(definition.cgroup.as_ref()?.to_string()))),
    ];
    let is_estimated = memory.as_ref().map(|memory| memory.is_estimated);
    let shares = workload.node_shares(memory.as_ref().map(|memory| &memory.located));
    let nodes = node_table(shares, is_estimated, true, context);
    [context.rule(title), context.facts(&facts)].into_iter().chain(nodes).collect()
}

/// `is_estimated` is None if the pages are unknown.
fn node_table(
    shares: Vec<NodeShare>,
    is_estimated: Option<bool>,
    is_workload: bool,
    context: ViewContext<'_>,
) -> Vec<Line<'static>> {
    let shares = top_nodes(shares, context.node_rows());
    let table = table(context.area.width, is_estimated, is_workload);
    let rows = shares.iter().map(|(label, share)| row(label, share, is_estimated, &table, context));
    [table.header(None, context.theme)].into_iter().chain(rows).collect()
}

fn facts(subject: &ProcessFigures, context: ViewContext<'_>) -> Line<'static> {
    let process = &subject.process;
    let topology = context.figures.topology();
    let placement = process.placement();
    let age = placement.map(|placement| context.figures.sample.at_ns.saturating_sub(placement.read_ns) / 1_000_000_000);
    context.facts(&[
        ("No pages:", process.why_no_pages().map(ToString::to_string)),
        ("Pages as of", age.filter(|&seconds| seconds >= STALE_SECONDS).map(|seconds| format!("{seconds} s ago"))),
        ("~ sampled;", placement.filter(|placement| placement.is_sampled).map(|_| "x for exact counts".to_owned())),
        ("It is", Constraint::describe_all(&Constraint::of(&[subject], context.figures), topology)),
        ("Cgroup", process.cgroup().map(|cgroup| cgroup.path.to_string())),
    ])
}

fn table(width: usize, is_estimated: Option<bool>, is_workload: bool) -> Table<PlacementColumn> {
    let size_width = 8 + usize::from(is_estimated == Some(true));
    let mut columns = vec![
        Column::left(PlacementColumn::Node, "Node", 4),
        Column::right(PlacementColumn::Runs, "Runs", 4),
        Column::left(PlacementColumn::RunsBar, "here", 5).up_to(24).rank(2),
        Column::right(PlacementColumn::Own, "Pages", 5),
        Column::left(PlacementColumn::OwnBar, "", 5).up_to(24).rank(2),
        Column::right(PlacementColumn::Total, "Total", size_width).rank(1),
    ];
    if is_workload {
        columns.push(Column::right(PlacementColumn::Shared, "Shared", size_width).rank(1));
        columns.push(Column::right(PlacementColumn::Category(0), CATEGORIES[0], size_width).rank(3));
        return Table::fit(columns, width);
    }
    for (index, heading) in CATEGORIES.iter().enumerate() {
        columns.push(Column::right(PlacementColumn::Category(index), heading, size_width).rank(3));
    }
    columns.push(Column::right(PlacementColumn::NotOwn, "Libraries, cache", 8).rank(4));
    Table::fit(columns, width)
}

/// At most `rows` labelled rows. The nodes with the smallest shares are summed in the last.
fn top_nodes(mut shares: Vec<NodeShare>, rows: usize) -> Vec<(String, NodeShare)> {
    let mut rest = None;
    if shares.len() > rows {
        let weight = |share: &NodeShare| share.runs_pct.max(share.own_pct.unwrap_or(0.0));
        shares.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        rest = shares.drain(rows - 1..).reduce(|sum, share| NodeShare {
            runs_pct: sum.runs_pct + share.runs_pct,
            own_pct: sum.own_pct.zip(share.own_pct).map(|(sum, more)| sum + more),
            pages: sum.pages.plus(share.pages),
            ..sum
        });
        shares.sort_by_key(|share| share.node);
    }
    let labelled = shares.into_iter().map(|share| (share.node.to_string(), share));
    labelled.chain(rest.map(|rest| ("rest".into(), rest))).collect()
}

fn row(
    label: &str,
    share: &NodeShare,
    is_estimated: Option<bool>,
    table: &Table<PlacementColumn>,
    context: ViewContext<'_>,
) -> Line<'static> {
    let theme = context.theme;
    let NodePages { huge, heap, stack, private, own, .. } = share.pages;
    let with_sign = |value: Option<f64>| text(percent(value, 0) + if value.is_some() { "%" } else { "" });
    let bytes = |bytes| {
        styled(
            is_estimated.map(|marked| marked_size(bytes, marked)).unwrap_or_default(),
            if bytes == 0 { theme.dim() } else { theme.plain() },
        )
    };
    table.row(theme.plain(), |column| match column.key {
        PlacementColumn::Node => text(label),
        PlacementColumn::Runs => with_sign(Some(share.runs_pct)),
        PlacementColumn::RunsBar => graph::bar(Some(share.runs_pct), column.width, theme.accent(), theme),
        PlacementColumn::Own => with_sign(share.own_pct),
        PlacementColumn::OwnBar => graph::bar(share.own_pct, column.width, theme.memory(), theme),
        PlacementColumn::Total => bytes(share.pages.total()),
        PlacementColumn::Category(index) => bytes([huge, heap, stack, private][index]),
        PlacementColumn::Shared => bytes(share.pages.shared),
        PlacementColumn::NotOwn => bytes(share.pages.total().saturating_sub(own)),
    })
}
