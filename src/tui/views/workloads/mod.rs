//! The Workloads tab: workloads, processes or threads, above the CPU and memory placement of the selected one.

mod list;
mod placement;
mod row;
mod threads;
mod why;

use std::collections::BTreeSet;

use ratatui::text::Line;

use self::list::WorkloadList;
pub use self::list::best_match;
use self::row::{ListRow, RowId};
use self::threads::ThreadList;
use self::why::WhyPage;
use super::{View, ViewContext, WorkloadSelection, entries, missing_process, panel};
use crate::change::PinRequest;
use crate::ids::{Pid, ProcessId};
use crate::model::ProcessFigures;
use crate::tui::keys::{Action, KeyScope};
use crate::tui::motion::Motion;

#[derive(Default)]
pub struct WorkloadView {
    list: WorkloadList,
    /// Shown in place of the list, with the process that they belong to.
    threads: Option<(ProcessId, ThreadList)>,
    /// Shown in place of the list.
    why: Option<WhyPage>,
    chosen: Option<WorkloadSelection>,
    counts_fills: bool,
}

fn page_rows(context: ViewContext<'_>) -> usize {
    context.area.height.saturating_sub(1 + placement::height(context)).max(1)
}

impl WorkloadView {
    pub fn chosen(&self) -> Option<WorkloadSelection> {
        self.chosen
    }

    pub fn choose(&mut self, process: ProcessId) {
        self.why = None;
        self.list.filter.clear();
        self.list.select(RowId::Process(process));
        (self.threads, self.chosen) = (None, Some(WorkloadSelection { process, is_workload: false }));
    }

    /// What a pin from here would apply to.
    pub fn target(&self, context: ViewContext<'_>) -> Option<PinRequest> {
        let of_process = |id| PinRequest { processes: vec![id], ..PinRequest::default() };
        match (&self.threads, self.list.current(context), self.list.selected()) {
            (Some((id, threads)), ..) => Some(PinRequest { thread: Some(threads.cursor.selected?), ..of_process(*id) }),
            (_, Some(ListRow { workload, process: None }), _) => Some(PinRequest::of_workload(workload)),
            (_, Some(row), _) => Some(of_process(row.main().process.id)),
            (_, None, Some(RowId::Process(id))) => Some(of_process(*id)),
            (_, None, _) => self.chosen.map(|chosen| of_process(chosen.process)),
        }
    }

    pub fn is_explaining(&self) -> bool {
        self.why.is_some()
    }

    pub fn in_view(&self, context: ViewContext<'_>) -> BTreeSet<Pid> {
        if self.is_explaining() {
            return self.list.current(context).into_iter().flat_map(ListRow::pids_to_read).collect();
        }
        let listed = if self.threads.is_none() { self.list.visible(context, page_rows(context)) } else { Vec::new() };
        listed.into_iter().flat_map(ListRow::pids_to_read).collect()
    }

    /// The processes whose fills are counted: the busiest of the selection, while that is switched on.
    pub fn counted_pids(&self, context: ViewContext<'_>) -> BTreeSet<Pid> {
        const MAX_PROCESSES: usize = 256;
        let Some(row) = self.counts_fills.then(|| self.list.current(context)).flatten() else { return BTreeSet::new() };
        let members =
            row.workload.members().filter(|member| row.process.is_none_or(|only| only.process.id == member.process.id));
        members.take(MAX_PROCESSES).map(|member| member.process.id.pid).collect()
    }

    fn subject<'a>(&self, context: ViewContext<'a>) -> Option<&'a ProcessFigures> {
        context.figures.process(self.threads.as_ref()?.0)
    }
}

impl View for WorkloadView {
    fn scope(&self) -> KeyScope {
        match (&self.why, &self.threads) {
            (Some(_), _) => KeyScope::Why,
            (_, Some(_)) => KeyScope::Threads,
            _ => KeyScope::Workloads,
        }
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        match (&mut self.why, action) {
            (Some(why), Action::Move(motion)) => return why.step(motion, context),
            (Some(_), Action::Back) => return self.why = None,
            (None, Action::Explain) => {
                return self.why = self.list.current(context).map(|row| WhyPage::of(row, context));
            }
            _ => self.why = None,
        }
        let subject = self.subject(context);
        let page = page_rows(context);
        match (&mut self.threads, action) {
            (_, Action::CountFills) => self.counts_fills ^= true,
            (Some(_), Action::Back | Action::Move(Motion::Left)) => self.threads = None,
            (Some((_, threads)), Action::Move(motion)) => {
                threads.cursor.step(motion, &threads.tids(subject, context), page)
            }
            (Some(_), _) if !matches!(action, Action::SortByCpu | Action::SortByMemory) => {}
            _ => self.threads = self.list.act(action, context, page).map(|id| (id, ThreadList::default())),
        }
    }

    fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>) {
        let subject = self.subject(context);
        match &mut self.threads {
            _ if self.why.is_some() => {}
            Some((_, threads)) => drop(threads.cursor.click(y, &threads.tids(subject, context), page_rows(context))),
            None => self.list.click(x, y, context, page_rows(context)),
        }
    }

    fn filter(&mut self, text: &str, context: ViewContext<'_>) {
        self.why = None;
        match &mut self.threads {
            Some((_, threads)) => (threads.filter, threads.cursor.selected) = (list::normalize_filter(text), None),
            None => self.list.set_filter(list::normalize_filter(text), context),
        }
    }

    fn refresh(&mut self, context: ViewContext<'_>) {
        self.list.refresh(context, page_rows(context));
        self.why.iter_mut().for_each(|why| why.refresh(context));
        if let Some(row) = self.list.selected().and_then(|_| self.list.current(context)) {
            self.chosen =
                Some(WorkloadSelection { process: row.main().process.id, is_workload: row.only_process().is_none() });
        }
        let subject = self.subject(context);
        if subject.is_none() {
            self.threads = None;
        }
        if let Some((_, threads)) = &mut self.threads {
            threads.cursor.refresh(&threads.tids(subject, context), page_rows(context));
        }
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        if context.figures.sample.time.is_none() {
            return context.notice("A sysroot has no process data.");
        }
        if let Some(why) = &self.why {
            return why.lines(context);
        }
        let page = page_rows(context);
        let rows = match self.threads.as_ref().zip(self.subject(context)) {
            Some(((_, threads), subject)) => threads.lines(subject, context, page),
            None => self.list.lines(context, page),
        };
        let current = self.list.current(context);
        let runs_on = current.map(|row| row.process.map_or_else(|| row.workload.runs_on(), ProcessFigures::runs_on));
        let mut lines = panel::above_history(rows, 1 + page, &runs_on.unwrap_or_default(), context);
        match current {
            Some(row) => lines.extend(placement::lines(row, self.counts_fills, context)),
            None => {
                let ended = self.chosen.filter(|chosen| context.figures.process(chosen.process).is_none());
                lines.extend(ended.map(|chosen| missing_process(chosen.process, context)));
            }
        }
        lines
    }

    fn explanations(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        if self.is_explaining() {
            return entries([
                (
                    "CPUs",
                    "The mean number of its threads that ran, waited or were throttled. Their sum is what it wanted.",
                ),
                ("behind", "Who was busy on the same CPUs. epyctop why measures who really had them."),
            ]);
        }
        let columns = if self.threads.is_some() {
            threads::table(context).explanations()
        } else {
            self.list.table(context).explanations()
        };
        let below = entries([
            ("Runs here", "Below the list: the share of the selection's CPU time on each node"),
            ("Pages", "The share of its own memory on each node. The two bars should look alike."),
        ]);
        [columns, below].concat()
    }

    fn details(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        self.list.details(context)
    }

    fn sort_choices(&self, context: ViewContext<'_>) -> Vec<(String, bool)> {
        let choices = self.list.sort_choices(context).into_iter();
        choices.map(|(is_used, column)| (column.heading().to_owned(), is_used)).collect()
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        if let Some(why) = &self.why {
            return why.tab_bar_note(context);
        }
        let subject = self.subject(context);
        let page = page_rows(context);
        let (filter, position) = match &self.threads {
            Some((_, list)) => (&list.filter, list.cursor.position(list.tids(subject, context).len(), page)),
            None => (&self.list.filter, self.list.position(context, page)),
        };
        let filter = (!filter.is_empty()).then(|| format!("filter '{filter}'"));
        Some(filter.into_iter().chain(position).collect::<Vec<_>>().join(" · "))
    }
}
