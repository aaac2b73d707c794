//! What the Tree shows of the whole machine: in the rows that the tree leaves free, and in its last two lines.

use ratatui::text::{Line, Span};

use super::table::{NOTABLE_PCT, RowPainter, busy_pct};
use crate::findings::Severity;
use crate::model::{ProcessFigures, summary, workload_summary};
use crate::text::{count, percent, shorten, size};
use crate::topology::{Level, Part};
use crate::tui::views::outline::{OutlineItem, OutlineRow};
use crate::tui::views::{ViewContext, panel};
use crate::tui::widgets::graph;
use crate::tui::widgets::table::{Column, Table, shorten_list, styled, text};

/// A title, and three rows of content.
const MIN_SECTION_ROWS: usize = 4;
pub const SUMMARY_ROWS: usize = 2;

/// How the free rows are divided. It depends on no figure, so that nothing jumps while the load changes.
pub struct Overview {
    /// The busiest parts of the level that the tree hides, as many as there is room for.
    pub parts: Vec<OutlineItem>,
    process_rows: usize,
    rows: usize,
}

impl Overview {
    pub fn new(hidden: Option<Level>, free_rows: usize, context: ViewContext<'_>) -> Self {
        let rows = if context.figures.sample.time.is_some() { free_rows } else { 0 };
        let graph_rows = if rows >= 2 * MIN_SECTION_ROWS { (rows / 3).max(MIN_SECTION_ROWS) } else { 0 };
        let list_rows = rows - graph_rows;
        let level = hidden.filter(|_| list_rows >= MIN_SECTION_ROWS - 1);
        let mut parts = Vec::from_iter(
            level.into_iter().flat_map(|level| context.figures.topology().parts(level)).map(OutlineItem::Part),
        );
        // Idle parts keep the order of their numbers, so that an idle screen stays still.
        let load = |part| busy_pct(part, context.figures).filter(|&pct| pct >= NOTABLE_PCT).unwrap_or(0.0);
        parts.sort_by(|&a, &b| load(b).total_cmp(&load(a)));
        parts.truncate(if list_rows >= 3 * MIN_SECTION_ROWS { list_rows / 2 } else { list_rows }.saturating_sub(1));
        let process_rows = list_rows - parts.len() - usize::from(!parts.is_empty());
        Self { parts, process_rows, rows }
    }

    pub fn lines(
        &self,
        selected: OutlineItem,
        painter: &RowPainter<'_>,
        context: ViewContext<'_>,
    ) -> Vec<Line<'static>> {
        let mut lines = Vec::new();
        if let Some(OutlineItem::Part(part)) = self.parts.first() {
            lines.push(context.rule([Some(format!("Busiest {}s", part.level().noun()))]));
            lines.extend(
                self.parts.iter().map(|&item| painter.row(OutlineRow { item, indent: 1, is_open: None }, false)),
            );
        }
        if self.process_rows >= MIN_SECTION_ROWS {
            lines.extend(processes(self.process_rows, context));
        }
        if self.rows - lines.len() >= MIN_SECTION_ROWS {
            let topology = context.figures.topology();
            let item = if selected.online(topology).is_empty() { OutlineItem::Part(Part::Machine) } else { selected };
            lines.extend(panel::history(&item.label(), &item.online(topology), self.rows - lines.len(), context));
        }
        lines
    }
}

#[derive(Clone, Copy, PartialEq)]
enum ProcessColumn {
    Pid,
    User,
    Name,
    Cpu,
    Memory,
    RunsOn,
}

fn processes(rows: usize, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let ViewContext { figures, theme, area, .. } = context;
    let mut columns = vec![
        Column::right(ProcessColumn::Pid, "PID", 7).rank(1),
        Column::left(ProcessColumn::User, "User", 8).up_to(12).rank(4),
        Column::left(ProcessColumn::Name, "Name", 15).up_to(20),
        Column::right(ProcessColumn::Cpu, "CPU%", 7),
        Column::right(ProcessColumn::Memory, "Memory", 9).rank(2),
        Column::left(ProcessColumn::RunsOn, "Runs on", 8).indented().up_to(24).rank(3),
    ];
    let topology = figures.topology();
    columns.retain(|column| column.key != ProcessColumn::RunsOn || topology.count(Level::Ccx) != 1);
    let table = Table::fit(columns, area.width);
    let row = |subject: &ProcessFigures| {
        let process = &subject.process;
        table.row(theme.plain(), |column| match column.key {
            ProcessColumn::Pid => styled(process.id.pid, theme.dim()),
            ProcessColumn::User => styled(&process.user, theme.dim()),
            ProcessColumn::Name => styled(process.known_as(), theme.accent()),
            ProcessColumn::Cpu => text(percent(subject.cpu_pct(), 1)),
            ProcessColumn::Memory => text(size(process.resident_bytes)),
            ProcessColumn::RunsOn => text(shorten_list(
                &workload_summary::parts(topology.die_level(), &subject.runs_on(), topology),
                column.width,
            )),
        })
    };
    let title = context.rule([Some("Busiest processes".to_owned()), Some("tab 3 has all".to_owned())]);
    [title, table.header(None, theme)].into_iter().chain(figures.processes.iter().map(row)).take(rows).collect()
}

/// The memory in use and the number of findings, above the worst of them.
pub fn summary(context: ViewContext<'_>) -> [Line<'static>; SUMMARY_ROWS] {
    let ViewContext { figures, findings, theme, area, .. } = context;
    let mut first = Line::from(Span::styled("─", theme.dim()));
    if let Some((used, total)) = summary::memory_in_use(figures) {
        first.push_span(Span::styled(" Memory ", theme.bold()));
        first.extend(graph::bar(Some(used as f64 / total as f64 * 100.0), area.width / 7, theme.memory(), theme));
        first.extend([format!(" {} of {} ", size(used), size(total)).into(), Span::styled("─", theme.dim())]);
    }
    let report = &findings.check_report;
    let counts = [(Severity::Warn, "warning"), (Severity::Note, "note")].into_iter();
    let counts = Vec::from_iter(
        counts.filter(|&(level, _)| report.count(level) > 0).map(|(level, noun)| count(report.count(level), noun)),
    );
    if !counts.is_empty() {
        first.push_span(format!(" {} in tab 7 ", counts.join(", ")));
    }
    first.push_span(Span::styled("─".repeat(area.width.saturating_sub(first.width())), theme.dim()));
    let second = match report.findings.first().map(|worst| &worst.evidence) {
        Some(worst) => {
            let label = Span::styled(worst.level.name(), theme.severity(worst.level));
            Line::from(vec![
                label.clone(),
                shorten(&format!(" {}", worst.message), area.width.saturating_sub(label.width())).into(),
            ])
        }
        None => Line::styled("No finding so far. Tab 7 runs all checks.", theme.dim()),
    };
    [first, second]
}
