//! The list of processes. The cursor stays on its process, not on its row.

use ratatui::text::{Line, Span};

use crate::ids::{Pid, ProcessId};
use crate::model::{Figures, ProcessFigures, summary};
use crate::sample::Process;
use crate::text::{percent, size};
use crate::tui::keys::Action;
use crate::tui::motion::Motion;
use crate::tui::views::ViewContext;
use crate::tui::widgets::ListScroll;
use crate::tui::widgets::table::{Column, SortOrder, Table, shorten_list, styled, text};

/// Below this, Local% is shown as a warning.
const MOSTLY_REMOTE_PCT: f64 = 50.0;

#[derive(Clone, Copy, PartialEq)]
enum ProcessColumn {
    Pid,
    User,
    Name,
    Cpu,
    Memory,
    Threads,
    Allowed,
    Local,
    Pages,
    Cgroup,
}

/// The other columns are collected only for visible rows, so they cannot be sorted.
const SORTABLE: [ProcessColumn; 6] = [
    ProcessColumn::Cpu,
    ProcessColumn::Memory,
    ProcessColumn::Threads,
    ProcessColumn::Pid,
    ProcessColumn::User,
    ProcessColumn::Name,
];

pub struct ProcessList {
    /// None until CPU use is known. Until then the cursor stays on the first row.
    pub selected: Option<ProcessId>,
    /// In lower case.
    pub filter: String,
    order: SortOrder<ProcessColumn>,
    scroll: ListScroll,
}

impl Default for ProcessList {
    fn default() -> Self {
        let order = SortOrder { key: ProcessColumn::Cpu, descending: true };
        Self { selected: None, filter: String::new(), order, scroll: ListScroll::default() }
    }
}

/// Converts to lower case and strips `pid:`, the prefix that distinguishes a pid from a CPU number.
pub fn normalize_filter(text: &str) -> String {
    let text = text.trim().to_lowercase();
    let number = text.strip_prefix("pid").map(|rest| rest.trim_start_matches([':', '=', ' ']));
    number.filter(|digits| digits.parse::<u32>().is_ok()).unwrap_or(&text).to_owned()
}

fn matches(process: &Process, filter: &str) -> bool {
    let has = |text: &str| text.to_lowercase().contains(filter);
    filter.is_empty() || has(&process.name) || has(&process.user) || process.id.pid.to_string().starts_with(filter)
}

fn with_pid<'a>(figures: &'a Figures, filter: &str) -> Option<&'a ProcessFigures> {
    figures.process_with_pid(Pid(filter.parse().ok()?))
}

/// The process with exactly that pid, or else the busiest that matches.
pub fn best_match<'a>(figures: &'a Figures, text: &str) -> Option<&'a ProcessFigures> {
    let filter = normalize_filter(text);
    with_pid(figures, &filter).or_else(|| figures.processes.iter().find(|found| matches(&found.process, &filter)))
}

fn table(width: usize) -> Table<ProcessColumn> {
    let columns = vec![
        Column::right(ProcessColumn::Pid, "PID", 7),
        Column::left(ProcessColumn::User, "User", 8).up_to(12).rank(4),
        Column::left(ProcessColumn::Name, "Name", 15).up_to(28),
        Column::right(ProcessColumn::Cpu, "CPU%", 7),
        Column::right(ProcessColumn::Memory, "Memory", 9).rank(3),
        Column::right(ProcessColumn::Threads, "Thr", 4).rank(5),
        Column::left(ProcessColumn::Allowed, "Allowed", 13).indented().up_to(23).rank(1),
        Column::right(ProcessColumn::Local, "Local%", 6).rank(2),
        Column::left(ProcessColumn::Pages, "Pages by node", 24).indented().up_to(40).rank(6),
        Column::left(ProcessColumn::Cgroup, "Unit", 18).up_to(40).rank(7),
    ];
    Table::fit(columns, width)
}

impl ProcessList {
    fn rows<'a>(&self, context: ViewContext<'a>) -> Vec<&'a ProcessFigures> {
        let mut rows: Vec<_> =
            context.figures.processes.iter().filter(|row| matches(&row.process, &self.filter)).collect();
        // The input is sorted busiest first, and the sorts below are ascending.
        rows.reverse();
        match self.order.key {
            ProcessColumn::Pid => rows.sort_by_key(|row| row.process.id.pid),
            ProcessColumn::User => rows.sort_by(|a, b| a.process.user.cmp(&b.process.user)),
            ProcessColumn::Name => rows.sort_by_cached_key(|row| row.process.name.to_lowercase()),
            ProcessColumn::Memory => rows.sort_by_key(|row| row.process.resident_bytes),
            ProcessColumn::Threads => rows.sort_by_key(|row| row.process.thread_count),
            _ => {}
        }
        if self.order.descending {
            rows.reverse();
        }
        rows
    }

    fn index(&self, rows: &[&ProcessFigures]) -> Option<usize> {
        rows.iter().position(|row| Some(row.process.id) == self.selected)
    }

    pub fn target(&self, context: ViewContext<'_>) -> Option<ProcessId> {
        self.selected.or_else(|| self.rows(context).first().map(|row| row.process.id))
    }

    pub fn visible<'a>(&self, context: ViewContext<'a>, page: usize) -> Vec<&'a ProcessFigures> {
        self.scroll.visible(&self.rows(context), page).to_vec()
    }

    pub fn position(&self, context: ViewContext<'_>, page: usize) -> Option<String> {
        self.scroll.position(self.rows(context).len(), page)
    }

    pub fn set_filter(&mut self, filter: String, context: ViewContext<'_>) {
        self.filter = filter;
        let exact = with_pid(context.figures, &self.filter).map(|row| row.process.id);
        self.selected = exact.or(self.index(&self.rows(context)).and(self.selected));
    }

    /// An exited process stays selected until the user moves, so that `p` cannot pin another by accident.
    pub fn refresh(&mut self, context: ViewContext<'_>, page: usize) {
        let rows = self.rows(context);
        if self.selected.is_none() && context.figures.intervals > 0 {
            self.selected = rows.first().map(|row| row.process.id);
        }
        self.scroll.follow(self.index(&rows).unwrap_or(0), rows.len(), page);
    }

    pub fn act(&mut self, action: Action, context: ViewContext<'_>, page: usize) {
        match action {
            Action::Move(motion) => self.step(motion, context, page),
            Action::Sort => {
                let next = SORTABLE.into_iter().skip_while(|&key| key != self.order.key).nth(1);
                self.sort_by(next.unwrap_or(ProcessColumn::Cpu), context);
            }
            Action::Reverse => self.sort_by(self.order.key, context),
            Action::Back => self.filter.clear(),
            _ => {}
        }
    }

    pub fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>, page: usize) {
        match (y.checked_sub(1), table(context.area.width).key_at(x)) {
            (Some(y), _) => {
                self.selected = self.visible(context, page).get(y).map(|row| row.process.id).or(self.selected)
            }
            (None, Some(key)) if SORTABLE.contains(key) => self.sort_by(*key, context),
            (None, _) => {}
        }
    }

    fn step(&mut self, motion: Motion, context: ViewContext<'_>, page: usize) {
        let rows = self.rows(context);
        let index = self.index(&rows).map_or(0, |index| motion.apply(index, rows.len(), page));
        self.selected = rows.get(index).map(|row| row.process.id).or(self.selected);
    }

    /// Sorts by a column, or reverses the order if already sorted by it, and moves to the first row.
    fn sort_by(&mut self, key: ProcessColumn, context: ViewContext<'_>) {
        let is_quantity = matches!(key, ProcessColumn::Cpu | ProcessColumn::Memory | ProcessColumn::Threads);
        self.order =
            SortOrder { key, descending: if key == self.order.key { !self.order.descending } else { is_quantity } };
        self.step(Motion::First, context, 0);
    }

    pub fn lines(&self, context: ViewContext<'_>, page: usize) -> Vec<Line<'static>> {
        let theme = context.theme;
        let table = table(context.area.width);
        let target = self.target(context);
        let rows = self.visible(context, page);
        let mut lines = vec![table.header(Some(&self.order), theme)];
        lines.extend(rows.iter().map(|row| {
            let style = theme.selected_if(Some(row.process.id) == target);
            table.row(style, |column| cell(column, row, style == theme.plain(), context))
        }));
        if rows.is_empty() && !self.filter.is_empty() {
            lines.push(Line::styled("No process has that name, user or pid. Esc clears the filter.", theme.dim()));
        }
        lines
    }
}

fn cell(
    column: &Column<ProcessColumn>,
    row: &ProcessFigures,
    may_colour: bool,
    context: ViewContext<'_>,
) -> Vec<Span<'static>> {
    let (process, topology, theme) = (&row.process, context.figures.topology(), context.theme);
    let dim = if may_colour { theme.dim() } else { theme.plain() };
    match column.key {
        ProcessColumn::Pid => text(process.id.pid),
        ProcessColumn::User => styled(&process.user, dim),
        ProcessColumn::Name if process.is_kernel_thread => styled(&process.name, dim),
        ProcessColumn::Name => text(&process.name),
        ProcessColumn::Cpu => text(percent(row.cpu_pct(), 1)),
        ProcessColumn::Memory => text(size(process.resident_bytes)),
        ProcessColumn::Threads => styled(process.thread_count, dim),
        ProcessColumn::Allowed => text(shorten_list(&summary::allowed(process, topology), column.width)),
        ProcessColumn::Local => {
            let is_remote = row.local_pct(topology).is_some_and(|local| local.value < MOSTLY_REMOTE_PCT);
            styled(summary::local(row, topology), if is_remote && may_colour { theme.warning() } else { theme.plain() })
        }
        ProcessColumn::Pages => text(shorten_list(&summary::pages_by_node(row).unwrap_or_default(), column.width)),
        ProcessColumn::Cgroup => styled(process.cgroup().and_then(|cgroup| cgroup.owner()).unwrap_or_default(), dim),
    }
}
