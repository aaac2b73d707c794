//! One process's threads, each with its CPU, CCD and mask.

use ratatui::text::Line;

use crate::ids::Tid;
use crate::model::ProcessFigures;
use crate::sample::Thread;
use crate::text::{or_absent, percent};
use crate::topology::Level;
use crate::tui::views::ViewContext;
use crate::tui::widgets::ListCursor;
use crate::tui::widgets::table::{Column, Table, shorten_list, text};

#[derive(Clone, Copy, PartialEq)]
pub enum ThreadColumn {
    Tid,
    Name,
    Load,
    Wait,
    Cpu,
    Within(Level),
    Node,
    Allowed,
}

#[derive(Default)]
pub struct ThreadList {
    pub cursor: ListCursor<Tid>,
    /// In lower case.
    pub filter: String,
}

impl ThreadList {
    /// The matching threads by tid. Sorting by load would reorder a pool of similar workers on every sample.
    fn rows<'a>(&self, subject: Option<&'a ProcessFigures>, context: ViewContext<'_>) -> Vec<&'a Thread> {
        let Some(subject) = subject else { return Vec::new() };
        let table = table(context);
        let matches = |thread: &&Thread| {
            let mut cells = table.columns.iter().map(|column| cell(column.key, thread, subject, context));
            self.filter.is_empty() || cells.any(|text| text.to_lowercase().contains(&self.filter))
        };
        subject.process.threads().iter().filter(matches).collect()
    }

    pub fn tids(&self, subject: Option<&ProcessFigures>, context: ViewContext<'_>) -> Vec<Tid> {
        self.rows(subject, context).iter().map(|thread| thread.tid).collect()
    }

    pub fn lines(&self, subject: &ProcessFigures, context: ViewContext<'_>, page: usize) -> Vec<Line<'static>> {
        let (table, theme) = (table(context), context.theme);
        let row = |thread: &&Thread| {
            table.row(theme.selected_if(self.cursor.is_on(&thread.tid)), |column| {
                let content = cell(column.key, thread, subject, context);
                text(if column.key == ThreadColumn::Allowed { shorten_list(&content, column.width) } else { content })
            })
        };
        let rows = self.rows(Some(subject), context);
        [table.header(None, theme)].into_iter().chain(self.cursor.visible(&rows, page).iter().map(row)).collect()
    }
}

pub fn table(context: ViewContext<'_>) -> Table<ThreadColumn> {
    let group = context.figures.topology().die_level();
    let columns = vec![
        Column::right(ThreadColumn::Tid, "TID", 7).help("The id of the thread"),
        Column::left(ThreadColumn::Name, "Thread", 15).up_to(24).help("Its name"),
        Column::right(ThreadColumn::Load, "CPU%", 6).help("Share of time in which it ran"),
        Column::right(ThreadColumn::Wait, "Wait%", 6).rank(4).help("Share of time in which it waited for a CPU"),
        Column::right(ThreadColumn::Cpu, "CPU", 5).help("The CPU that it last ran on"),
        Column::right(ThreadColumn::Within(group), group.title(), 4).rank(2).help("Where that CPU is"),
        Column::right(ThreadColumn::Node, "Node", 5).rank(3).help("The NUMA node of that CPU"),
        Column::left(ThreadColumn::Allowed, "Allowed", 21)
            .indented()
            .up_to(context.area.width)
            .rank(1)
            .help("The CPUs that it may use"),
    ];
    Table::fit(columns, context.area.width)
}

fn cell(column: ThreadColumn, thread: &Thread, subject: &ProcessFigures, context: ViewContext<'_>) -> String {
    let topology = context.figures.topology();
    match column {
        ThreadColumn::Tid => thread.tid.to_string(),
        ThreadColumn::Name => thread.name.to_string(),
        ThreadColumn::Load => percent(subject.thread_pct(thread.tid), 1),
        ThreadColumn::Wait => percent(subject.wait_pct(thread.tid), 1),
        ThreadColumn::Cpu => thread.cpu.to_string(),
        ThreadColumn::Within(level) => or_absent(topology.containing(thread.cpu, level).map(|part| part.number())),
        ThreadColumn::Node => or_absent(topology.node_of(thread.cpu)),
        ThreadColumn::Allowed => or_absent(thread.allowed.as_ref().map(|cpus| topology.describe_in_full(cpus))),
    }
}
