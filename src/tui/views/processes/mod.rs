//! The Processes tab: a list of processes or threads, above the selected process's CPU and memory placement.

mod list;
mod placement;
mod threads;

use std::collections::BTreeSet;

use ratatui::text::Line;

use self::list::ProcessList;
pub use self::list::best_match;
use self::threads::ThreadList;
use super::{View, ViewContext, missing_process};
use crate::change::PinRequest;
use crate::ids::{Pid, ProcessId};
use crate::model::ProcessFigures;
use crate::tui::keys::{Action, KeyScope};
use crate::tui::motion::Motion;
use crate::tui::widgets::{self};

#[derive(Default)]
pub struct ProcessView {
    list: ProcessList,
    /// Shown in place of the list.
    threads: Option<ThreadList>,
}

fn page_rows(context: ViewContext<'_>) -> usize {
    context.area.height.saturating_sub(1 + placement::height(context)).max(1)
}

impl ProcessView {
    pub fn chosen(&self) -> Option<ProcessId> {
        self.list.selected
    }

    pub fn choose(&mut self, process: ProcessId) {
        self.list.filter.clear();
        self.list.selected = Some(process);
        self.threads = None;
    }

    /// What a pin from here would apply to.
    pub fn target(&self, context: ViewContext<'_>) -> Option<PinRequest> {
        let thread = match &self.threads {
            Some(threads) => Some(threads.selected?),
            None => None,
        };
        Some(PinRequest { processes: vec![self.list.target(context)?], thread, ..PinRequest::default() })
    }

    pub fn in_view(&self, context: ViewContext<'_>) -> BTreeSet<Pid> {
        let listed = if self.threads.is_none() { self.list.visible(context, page_rows(context)) } else { Vec::new() };
        listed.iter().map(|figures| figures.process.id.pid).collect()
    }

    fn subject<'a>(&self, context: ViewContext<'a>) -> Option<&'a ProcessFigures> {
        context.figures.process(self.list.target(context)?)
    }
}

impl View for ProcessView {
    fn scope(&self) -> KeyScope {
        if self.threads.is_some() { KeyScope::Threads } else { KeyScope::Processes }
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        let subject = self.subject(context);
        match (&mut self.threads, action) {
            (Some(_), Action::Back | Action::Move(Motion::Left)) => self.threads = None,
            (Some(threads), Action::Move(motion)) => threads.step(motion, subject, page_rows(context)),
            (Some(_), _) => {}
            (None, Action::Open | Action::Move(Motion::Right)) => {
                self.list.selected = self.list.target(context);
                self.threads = self.list.selected.map(|_| ThreadList::default());
            }
            (None, _) => self.list.act(action, context, page_rows(context)),
        }
    }

    fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>) {
        let subject = self.subject(context);
        match &mut self.threads {
            Some(threads) => threads.click(y, subject, page_rows(context)),
            None => self.list.click(x, y, context, page_rows(context)),
        }
    }

    fn filter(&mut self, text: &str, context: ViewContext<'_>) {
        match &mut self.threads {
            Some(threads) => (threads.filter, threads.selected) = (list::normalize_filter(text), None),
            None => self.list.set_filter(list::normalize_filter(text), context),
        }
    }

    fn refresh(&mut self, context: ViewContext<'_>) {
        self.list.refresh(context, page_rows(context));
        let subject = self.subject(context);
        if subject.is_none() {
            self.threads = None;
        }
        if let Some(threads) = &mut self.threads {
            threads.refresh(subject, page_rows(context));
        }
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        if context.figures.sample.time.is_none() {
            return context.notice("A sysroot has no process data.");
        }
        let (subject, page) = (self.subject(context), page_rows(context));
        let rows = match self.threads.as_ref().zip(subject) {
            Some((threads, subject)) => threads.lines(subject, context, page),
            None => self.list.lines(context, page),
        };
        let mut lines = widgets::padded(rows, 1 + page);
        match (subject, self.chosen()) {
            (Some(subject), _) => lines.extend(placement::lines(subject, context)),
            (None, chosen) => lines.extend(chosen.map(|process| missing_process(process, context))),
        }
        lines
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        let (filter, position) = match &self.threads {
            Some(threads) => (&threads.filter, threads.position(self.subject(context), page_rows(context))),
            None => (&self.list.filter, self.list.position(context, page_rows(context))),
        };
        let filter = (!filter.is_empty()).then(|| format!("filter '{filter}'"));
        Some(filter.into_iter().chain(position).collect::<Vec<_>>().join(" · "))
    }
}
