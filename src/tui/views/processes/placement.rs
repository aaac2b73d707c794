//! The panel that compares, for each node, a process's CPU time with its share of pages.

use ratatui::text::Line;

use crate::model::{NodeShare, ProcessFigures, summary};
use crate::sample::NodePages;
use crate::text::{count, percent, shorten};
use crate::tui::views::ViewContext;
use crate::tui::widgets::table::{Column, Table, styled, text};
use crate::tui::widgets::{self, graph};

/// The title, the line of facts and the headings.
const OTHER_ROWS: usize = 3;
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
}

const CATEGORIES: [&str; 4] = ["Huge", "Heap", "Stack", "Private"];

pub fn height(context: ViewContext<'_>) -> usize {
    OTHER_ROWS + context.node_rows()
}

pub fn lines(subject: &ProcessFigures, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let ViewContext { figures, theme, area, .. } = context;
    let (process, topology) = (&subject.process, figures.topology());
    let title = [
        Some(process.label()),
        Some(count(process.thread_count as usize, "thread")),
        subject.local_pct(topology).map(|local| format!("{}% local", local.with_decimals(0))),
        Some(format!("allowed: {}", summary::allowed(process, topology))),
        process.cgroup().and_then(|cgroup| cgroup.owner()),
    ];
    let table = table(area.width, process.placement().is_some_and(|placement| placement.is_sampled));
    let mut lines = vec![context.rule(title), facts(subject, context), table.header(None, theme)];
    let shares = top_nodes(subject.node_shares(topology), context.node_rows());
    lines.extend(shares.iter().map(|(label, share)| row(label, share, subject, &table, context)));
    lines
}

fn facts(subject: &ProcessFigures, context: ViewContext<'_>) -> Line<'static> {
    let (process, topology) = (&subject.process, context.figures.topology());
    let placement = process.placement();
    let age = placement.map(|placement| context.figures.sample.at_ns.saturating_sub(placement.read_ns) / 1_000_000_000);
    let facts = [
        ("No pages:", process.why_no_pages().map(ToString::to_string)),
        ("Pages as of", age.filter(|&seconds| seconds >= STALE_SECONDS).map(|seconds| format!("{seconds} s ago"))),
        ("~ sampled;", placement.filter(|placement| placement.is_sampled).map(|_| "x for exact counts".to_owned())),
        ("Policy", placement.and_then(|placement| Some(shorten(placement.policy.as_ref()?, 24)))),
        ("Cpuset", process.cpuset().map(|cpus| shorten(&topology.describe(cpus), 24))),
        ("Cgroup", process.cgroup().map(|cgroup| cgroup.path.to_string())),
    ];
    let known = facts.into_iter().filter_map(|(label, value)| Some((label, value?)));
    widgets::facts(known, context.area.width, context.theme)
}

fn table(width: usize, is_sampled: bool) -> Table<PlacementColumn> {
    let size_width = 8 + usize::from(is_sampled);
    let mut columns = vec![
        Column::left(PlacementColumn::Node, "Node", 4),
        Column::right(PlacementColumn::Runs, "Runs", 4),
        Column::left(PlacementColumn::RunsBar, "here", 5).up_to(24).rank(2),
        Column::right(PlacementColumn::Own, "Pages", 5),
        Column::left(PlacementColumn::OwnBar, "", 5).up_to(24).rank(2),
        Column::right(PlacementColumn::Total, "Total", size_width).rank(1),
    ];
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
    subject: &ProcessFigures,
    table: &Table<PlacementColumn>,
    context: ViewContext<'_>,
) -> Line<'static> {
    let theme = context.theme;
    let NodePages { huge, heap, stack, private, own, .. } = share.pages;
    let with_sign = |value: Option<f64>| text(percent(value, 0) + if value.is_some() { "%" } else { "" });
    let bytes =
        |bytes| styled(summary::pages_size(subject, bytes), if bytes == 0 { theme.dim() } else { theme.plain() });
    table.row(theme.plain(), |column| match column.key {
        PlacementColumn::Node => text(label),
        PlacementColumn::Runs => with_sign(Some(share.runs_pct)),
        PlacementColumn::RunsBar => styled(graph::bar(share.runs_pct, column.width), theme.accent()),
        PlacementColumn::Own => with_sign(share.own_pct),
        PlacementColumn::OwnBar => styled(graph::bar(share.own_pct.unwrap_or(0.0), column.width), theme.memory()),
        PlacementColumn::Total => bytes(share.pages.total()),
        PlacementColumn::Category(index) => bytes([huge, heap, stack, private][index]),
        PlacementColumn::NotOwn => bytes(share.pages.total().saturating_sub(own)),
    })
}
