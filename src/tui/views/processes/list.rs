//! The list of processes. The cursor stays on its process, not on its row.

use ratatui::text::Line;

use crate::ids::{Pid, ProcessId};
use crate::model::{Figures, ProcessFigures, summary};
use crate::sample::Process;
use crate::text::{percent, size};
use crate::tui::keys::Action;
use crate::tui::views::ViewContext;
use crate::tui::widgets::table::{Column, Order, Table, shorten_list, styled, text};
use crate::tui::widgets::{Motion, Scroll};

/// Below this, Local% stands out.
const MOSTLY_REMOTE_PCT: f64 = 50.0;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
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

/// The other columns are known only for the rows in view, so there is no order by them.
const SORTABLE: [Kind; 6] = [Kind::Cpu, Kind::Memory, Kind::Threads, Kind::Pid, Kind::User, Kind::Name];

pub struct ProcessList {
    /// None until there is something to choose by, while the cursor rests on the first row.
    pub selected: Option<ProcessId>,
    /// In lower case.
    pub filter: String,
    order: Order<Kind>,
    scroll: Scroll,
}

impl Default for ProcessList {
    fn default() -> Self {
        let order = Order { kind: Kind::Cpu, descending: true };
        Self { selected: None, filter: String::new(), order, scroll: Scroll::default() }
    }
}

/// Lower case, and without the `pid:` that tells a process's number from a CPU's.
pub fn tidy_filter(text: &str) -> String {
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

/// The process with that very pid, or else the busiest that matches.
pub fn best_match<'a>(figures: &'a Figures, text: &str) -> Option<&'a ProcessFigures> {
    let filter = tidy_filter(text);
    with_pid(figures, &filter).or_else(|| figures.processes.iter().find(|found| matches(&found.process, &filter)))
}

fn table(width: usize) -> Table<Kind> {
    let columns = vec![
        Column::right(Kind::Pid, "PID", 7),
        Column::left(Kind::User, "User", 8).up_to(12).rank(4),
        Column::left(Kind::Name, "Name", 15).up_to(28),
        Column::right(Kind::Cpu, "CPU%", 7),
        Column::right(Kind::Memory, "Memory", 9).rank(3),
        Column::right(Kind::Threads, "Thr", 4).rank(5),
        Column::left(Kind::Allowed, "Allowed", 13).indented().up_to(23).rank(1),
        Column::right(Kind::Local, "Local%", 6).rank(2),
        Column::left(Kind::Pages, "Pages by node", 24).indented().up_to(40).rank(6),
        Column::left(Kind::Cgroup, "Unit", 18).up_to(40).rank(7),
    ];
    Table::fit(columns, width)
}

impl ProcessList {
    fn rows<'a>(&self, context: ViewContext<'a>) -> Vec<&'a ProcessFigures> {
        let mut rows: Vec<_> =
            context.figures.processes.iter().filter(|row| matches(&row.process, &self.filter)).collect();
        // They come busiest first.
        rows.reverse();
        match self.order.kind {
            Kind::Pid => rows.sort_by_key(|row| row.process.id.pid),
            Kind::User => rows.sort_by(|a, b| a.process.user.cmp(&b.process.user)),
            Kind::Name => rows.sort_by_cached_key(|row| row.process.name.to_lowercase()),
            Kind::Memory => rows.sort_by_key(|row| row.process.resident_bytes),
            Kind::Threads => rows.sort_by_key(|row| row.process.thread_count),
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

    /// A process that has ended keeps the cursor until the user moves it: `p` must not fall on a bystander.
    pub fn settle(&mut self, context: ViewContext<'_>, page: usize) {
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
                let next = SORTABLE.into_iter().skip_while(|&kind| kind != self.order.kind).nth(1);
                self.sort_by(next.unwrap_or(Kind::Cpu), context);
            }
            Action::Reverse => self.sort_by(self.order.kind, context),
            Action::Back => self.filter.clear(),
            _ => {}
        }
    }

    pub fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>, page: usize) {
        match (y.checked_sub(1), table(context.room.width).kind_at(x)) {
            (Some(y), _) => {
                self.selected = self.visible(context, page).get(y).map(|row| row.process.id).or(self.selected)
            }
            (None, Some(kind)) if SORTABLE.contains(kind) => self.sort_by(*kind, context),
            (None, _) => {}
        }
    }

    fn step(&mut self, motion: Motion, context: ViewContext<'_>, page: usize) {
        let rows = self.rows(context);
        let index = self.index(&rows).map_or(0, |index| motion.apply(index, rows.len(), page));
        self.selected = rows.get(index).map(|row| row.process.id).or(self.selected);
    }

    /// Whoever sorts wants to see the top of the new order.
    fn sort_by(&mut self, kind: Kind, context: ViewContext<'_>) {
        let is_quantity = matches!(kind, Kind::Cpu | Kind::Memory | Kind::Threads);
        self.order =
            Order { kind, descending: if kind == self.order.kind { !self.order.descending } else { is_quantity } };
        self.step(Motion::First, context, 0);
    }

    pub fn lines(&self, context: ViewContext<'_>, page: usize) -> Vec<Line<'static>> {
        let (table, target, theme) = (table(context.room.width), self.target(context), context.theme);
        let rows = self.visible(context, page);
        let mut lines = vec![table.header(Some(&self.order), theme)];
        lines.extend(rows.iter().map(|row| {
            let style = if Some(row.process.id) == target { theme.selected() } else { theme.plain() };
            table.row(style, |column| cell(column, row, style == theme.plain(), context))
        }));
        if rows.is_empty() && !self.filter.is_empty() {
            lines.push(Line::styled("No process has that name, user or pid. Esc shows all again.", theme.quiet()));
        }
        lines
    }
}

fn cell(
    column: &Column<Kind>,
    row: &ProcessFigures,
    may_colour: bool,
    context: ViewContext<'_>,
) -> Vec<ratatui::text::Span<'static>> {
    let (process, topology, theme) = (&row.process, context.figures.topology(), context.theme);
    let quiet = if may_colour { theme.quiet() } else { theme.plain() };
    match column.kind {
        Kind::Pid => text(process.id.pid),
        Kind::User => styled(&process.user, quiet),
        Kind::Name if process.is_kernel_thread => styled(&process.name, quiet),
        Kind::Name => text(&process.name),
        Kind::Cpu => text(percent(row.cpu_pct(), 1)),
        Kind::Memory => text(size(process.resident_bytes)),
        Kind::Threads => styled(process.thread_count, quiet),
        Kind::Allowed => text(shorten_list(&summary::allowed(process, topology), column.width)),
        Kind::Local => {
            let is_remote = row.local_pct(topology).is_some_and(|local| local.value < MOSTLY_REMOTE_PCT);
            styled(summary::local(row, topology), if is_remote && may_colour { theme.warning() } else { theme.plain() })
        }
        Kind::Pages => text(shorten_list(&summary::pages_by_node(row).unwrap_or_default(), column.width)),
        Kind::Cgroup => styled(process.cgroup().and_then(|cgroup| cgroup.owner()).unwrap_or_default(), quiet),
    }
}
