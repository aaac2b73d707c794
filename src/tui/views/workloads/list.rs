//! The tree of workloads and their processes, or the flat list of processes. The cursor stays on its item, not on its row.

use std::collections::BTreeSet;

use ratatui::text::{Line, Span};

use super::row::{self, ListColumn, ListRow, RowId};
use crate::ids::{Pid, ProcessId};
use crate::model::workload_metric::{CPU, LOCAL, MEMORY, THROTTLED};
use crate::model::{Figures, ProcessFigures, WORKLOAD_METRICS, WorkloadKey};
use crate::tui::keys::Action;
use crate::tui::motion::Motion;
use crate::tui::views::ViewContext;
use crate::tui::widgets::ListScroll;
use crate::tui::widgets::table::{Column, SortOrder, Table, in_full, shorten_list, styled};

/// Below this, Local% is shown as a warning.
const MOSTLY_REMOTE_PCT: f64 = 50.0;

pub struct WorkloadList {
    /// None until CPU use is known. Until then the cursor stays on the first row.
    selected: Option<RowId>,
    /// Whether the cursor was put on the first row before the workloads were known.
    is_provisional: bool,
    /// In lower case.
    pub filter: String,
    is_flat: bool,
    open: BTreeSet<WorkloadKey>,
    order: SortOrder<ListColumn>,
    scroll: ListScroll,
}

impl Default for WorkloadList {
    fn default() -> Self {
        let (selected, filter, open, scroll) = Default::default();
        let order = SortOrder { key: ListColumn::Metric(&CPU), descending: true };
        Self { selected, is_provisional: false, filter, is_flat: false, open, order, scroll }
    }
}

/// Converts to lower case and strips `pid:`, the prefix that distinguishes a pid from a CPU number.
pub fn normalize_filter(text: &str) -> String {
    let text = text.trim().to_lowercase();
    let number = text.strip_prefix("pid").map(|rest| rest.trim_start_matches([':', '=', ' ']));
    number.filter(|digits| digits.parse::<u32>().is_ok()).unwrap_or(&text).to_owned()
}

fn with_pid<'a>(figures: &'a Figures, filter: &str) -> Option<&'a ProcessFigures> {
    figures.process_with_pid(Pid(filter.parse().ok()?))
}

fn process_rows(figures: &Figures) -> impl Iterator<Item = ListRow<'_>> {
    figures
        .processes
        .iter()
        .filter_map(|it| Some(ListRow { workload: figures.workload_of(it.process.id.pid)?, process: Some(it) }))
}

/// The process with exactly that pid, or else the busiest that matches, or the busiest of a workload that does.
pub fn best_match<'a>(figures: &'a Figures, text: &str) -> Option<&'a ProcessFigures> {
    let filter = normalize_filter(text);
    let of_workload =
        || figures.workloads().find(|it| it.name().to_lowercase().contains(&filter)).map(|it| it.busiest());
    with_pid(figures, &filter)
        .or_else(|| process_rows(figures).find(|row| row.is_named(&filter))?.process)
        .or_else(of_workload)
}

impl WorkloadList {
    pub fn selected(&self) -> Option<&RowId> {
        self.selected.as_ref()
    }

    pub fn select(&mut self, row: RowId) {
        (self.selected, self.is_provisional) = (Some(row), false);
    }

    pub fn table(&self, context: ViewContext<'_>) -> Table<ListColumn> {
        Table::fit(row::columns(self.is_flat, context.figures, context.area.width), context.area.width)
    }

    /// The columns on the screen that it can be sorted by, each with whether it is.
    pub fn sort_choices(&self, context: ViewContext<'_>) -> Vec<(bool, Column<ListColumn>)> {
        let sortable = self.table(context).columns.into_iter().filter(|column| column.key.is_sortable());
        sortable.map(|column| (self.order.key == column.key, column)).collect()
    }

    pub fn details(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        let Some(row) = self.current(context) else { return Vec::new() };
        let columns = row::columns(self.is_flat, context.figures, context.area.width);
        let mut entries = in_full(columns, |column| self.cell(column, row, true, context));
        if row.process.is_none() {
            let others = WORKLOAD_METRICS.iter().filter(|it| it.column.is_none() && (it.read)(row.workload).is_some());
            entries.extend(others.map(|metric| (metric.heading.to_owned(), metric.format(row.workload))));
        }
        entries.extend(row.cgroup().map(|path| ("Cgroup".to_owned(), path.to_string())));
        entries.extend(row.main().process.why_no_pages().map(|reason| ("No pages".to_owned(), reason.to_string())));
        entries
    }

    fn sorted<'a>(&self, rows: impl Iterator<Item = ListRow<'a>>, figures: &Figures) -> Vec<ListRow<'a>> {
        // The input is sorted busiest first, and the sorts are ascending.
        let mut rows = Vec::from_iter(rows);
        rows.reverse();
        ListRow::sort(&mut rows, self.order.key, figures);
        if self.order.descending {
            rows.reverse();
        }
        rows
    }

    /// Under a filter, a workload that does not match itself is listed with those of its processes that do.
    fn rows<'a>(&self, context: ViewContext<'a>) -> Vec<ListRow<'a>> {
        let (figures, table) = (context.figures, self.table(context));
        let matches = |row: &ListRow<'_>| self.filter.is_empty() || row.shows(&self.filter, &table, figures);
        if self.is_flat {
            return self.sorted(process_rows(figures).filter(matches), figures);
        }
        let mut rows = Vec::with_capacity(figures.workloads().len());
        for row in self.sorted(figures.workloads().map(|workload| ListRow { workload, process: None }), figures) {
            let (is_match, mut members) = (matches(&row), Vec::new());
            if row.only_process().is_none() && (!is_match || self.open.contains(row.workload.key())) {
                let all = row.workload.members().map(|member| ListRow { process: Some(member), ..row });
                members = self.sorted(all.filter(|member| is_match || matches(member)), figures);
                members.sort_by_key(|member| row.workload.rank_of(member.main().process.id.pid).unwrap_or(u32::MAX));
            }
            if is_match || !members.is_empty() {
                rows.push(row);
                rows.append(&mut members);
            }
        }
        rows
    }

    fn index(&self, rows: &[ListRow<'_>]) -> Option<usize> {
        let selected = self.selected.as_ref()?;
        rows.iter().position(|row| row.id() == *selected)
    }

    /// The row under the cursor. It is found even if a filter hides it.
    pub fn current<'a>(&self, context: ViewContext<'a>) -> Option<ListRow<'a>> {
        let figures = context.figures;
        match &self.selected {
            None => self.rows(context).first().copied(),
            Some(RowId::Workload(key)) => Some(ListRow { workload: figures.workload(key)?, process: None }),
            Some(RowId::Process(id)) => {
                Some(ListRow { workload: figures.workload_of(id.pid)?, process: Some(figures.process(*id)?) })
            }
        }
    }

    pub fn visible<'a>(&self, context: ViewContext<'a>, page: usize) -> Vec<ListRow<'a>> {
        self.scroll.visible(&self.rows(context), page).to_vec()
    }

    pub fn position(&self, context: ViewContext<'_>, page: usize) -> Option<String> {
        self.scroll.position(self.rows(context).len(), page)
    }

    /// The cursor goes to a row that has the text in its name, before one that only mentions it.
    pub fn set_filter(&mut self, filter: String, context: ViewContext<'_>) {
        self.filter = filter;
        let rows = self.rows(context);
        let current = self.index(&rows).map(|index| &rows[index]);
        let named = current.into_iter().chain(&rows).find(|row| row.is_named(&self.filter));
        let exact = with_pid(context.figures, &self.filter).map(|subject| RowId::Process(subject.process.id));
        self.selected = exact.or(named.or(current).map(|row| row.id()));
        self.is_provisional = false;
    }

    /// What has ended stays selected until the user moves, so that `p` cannot pin another by accident.
    pub fn refresh(&mut self, context: ViewContext<'_>, page: usize) {
        let knows_workloads = context.figures.sample.system.workloads.is_some();
        if self.is_provisional && knows_workloads {
            self.selected = None;
        }
        match self.selected.as_ref().and_then(|_| self.current(context)) {
            Some(row @ ListRow { process: None, .. }) if self.is_flat => {
                self.select(RowId::Process(row.workload.busiest().process.id))
            }
            Some(ListRow { workload, process: Some(_) }) if !self.is_flat => match workload.members().len() {
                1 => self.selected = Some(ListRow { workload, process: None }.id()),
                _ if self.filter.is_empty() => drop(self.open.insert(workload.key().clone())),
                _ => {}
            },
            _ => {}
        }
        let rows = self.rows(context);
        if self.selected.is_none() && context.figures.intervals > 0 {
            (self.selected, self.is_provisional) = (rows.first().map(|row| row.id()), !knows_workloads);
        }
        self.scroll.follow(self.index(&rows).unwrap_or(0), rows.len(), page);
    }

    /// Returns the process whose threads are to be listed, if the action opens one.
    pub fn act(&mut self, action: Action, context: ViewContext<'_>, page: usize) -> Option<ProcessId> {
        match action {
            Action::Open | Action::Move(Motion::Right) => {
                let row = self.current(context)?;
                self.select(row.id());
                if row.only_process().is_none()
                    && !self.open.insert(row.workload.key().clone())
                    && action == Action::Open
                {
                    self.open.remove(row.workload.key());
                }
                return Some(row.only_process()?.process.id);
            }
            Action::Move(Motion::Left) if !self.is_flat => {
                let workload = self.current(context)?.workload;
                self.open.remove(workload.key());
                self.select(ListRow { workload, process: None }.id());
            }
            Action::Move(motion) => self.step(motion, context, page),
            Action::Flatten => {
                self.is_flat = !self.is_flat;
                if !self.table(context).has(&self.order.key) {
                    self.order = Self::default().order;
                }
            }
            Action::SortBy(index) => self.sort_by(self.sort_choices(context).get(index)?.1.key, context),
            Action::SortByCpu | Action::SortByMemory => {
                let key =
                    if action == Action::SortByCpu { ListColumn::Metric(&CPU) } else { ListColumn::Metric(&MEMORY) };
                self.order = SortOrder { key, descending: true };
                self.step(Motion::First, context, 0);
            }
            Action::Reverse => self.sort_by(self.order.key, context),
            Action::Back => self.filter.clear(),
            _ => {}
        }
        None
    }

    /// A click on a fold mark folds or unfolds the row too.
    pub fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>, page: usize) {
        match (y.checked_sub(1), self.table(context).key_at(x)) {
            (Some(y), _) => {
                let Some(&row) = self.visible(context, page).get(y) else { return };
                self.select(row.id());
                if x < 2 && row.only_process().is_none() {
                    self.act(Action::Open, context, page);
                }
            }
            (None, Some(key)) if key.is_sortable() => self.sort_by(*key, context),
            (None, _) => {}
        }
    }

    fn step(&mut self, motion: Motion, context: ViewContext<'_>, page: usize) {
        let rows = self.rows(context);
        let index = self.index(&rows).map_or(0, |index| motion.apply(index, rows.len(), page));
        rows.get(index).into_iter().for_each(|row| self.select(row.id()));
    }

    /// Sorts by a column, or reverses the order if already sorted by it, and moves to the first row.
    fn sort_by(&mut self, key: ListColumn, context: ViewContext<'_>) {
        let is_quantity = !matches!(key, ListColumn::Pid | ListColumn::User | ListColumn::Name);
        self.order =
            SortOrder { key, descending: if key == self.order.key { !self.order.descending } else { is_quantity } };
        self.step(Motion::First, context, 0);
    }

    pub fn lines(&self, context: ViewContext<'_>, page: usize) -> Vec<Line<'static>> {
        let theme = context.theme;
        let table = self.table(context);
        let all = self.rows(context);
        let selected = self.selected.clone().or(all.first().map(|row| row.id()));
        let rows = self.scroll.visible(&all, page);
        let mut lines = vec![table.header(Some(&self.order), theme)];
        lines.extend(rows.iter().map(|&row| {
            let is_selected = Some(row.id()) == selected;
            table.row(theme.selected_if(is_selected), |column| self.cell(column, row, is_selected, context))
        }));
        if rows.is_empty() && !self.filter.is_empty() {
            lines.push(Line::styled("No row has that text. Esc clears the filter.", theme.dim()));
        }
        lines
    }

    /// The indentation and the fold mark of a row in the tree.
    fn lead(&self, row: ListRow<'_>) -> &'static str {
        match (row.process, row.only_process()) {
            (Some(_), _) => "    ",
            (None, Some(_)) => "  ",
            (None, None) if self.open.contains(row.workload.key()) => "▾ ",
            (None, None) => "▸ ",
        }
    }

    fn cell(
        &self,
        column: &Column<ListColumn>,
        row: ListRow<'_>,
        is_selected: bool,
        context: ViewContext<'_>,
    ) -> Vec<Span<'static>> {
        let ViewContext { figures, theme, .. } = context;
        let content = match column.key {
            ListColumn::Name if !self.is_flat => self.lead(row).to_owned() + &row.title(),
            ListColumn::Allowed | ListColumn::Pages | ListColumn::RunsOn => {
                shorten_list(&row.cell(column.key, figures), column.width)
            }
            key => row.cell(key, figures),
        };
        let style = match column.key {
            _ if is_selected => theme.plain(),
            ListColumn::User | ListColumn::Threads | ListColumn::Workload | ListColumn::Command => theme.dim(),
            ListColumn::Name if row.main().process.is_kernel_thread => theme.dim(),
            ListColumn::Metric(metric)
                if *metric == LOCAL && row.local_pct(figures).is_some_and(|local| local.value < MOSTLY_REMOTE_PCT) =>
            {
                theme.warning()
            }
            ListColumn::Metric(metric) if *metric == THROTTLED && row.workload.throttled_pct() >= Some(1.0) => {
                theme.warning()
            }
            _ => theme.plain(),
        };
        styled(content, style)
    }
}
