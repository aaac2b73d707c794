//! The Processes tab: a list of processes or of one's threads, above where it runs and where its pages lie.

mod list;
mod placement;
mod threads;

use std::collections::BTreeSet;

use ratatui::text::Line;

use self::list::ProcessList;
pub use self::list::best_match;
use self::threads::ThreadList;
use super::{Scene, View, absent};
use crate::change::PinRequest;
use crate::ids::{Pid, ProcessId};
use crate::model::ProcessFigures;
use crate::tui::keys::{Action, Scope};
use crate::tui::widgets::{self, Motion};

#[derive(Default)]
pub struct ProcessView {
    list: ProcessList,
    /// Shown in place of the list.
    threads: Option<ThreadList>,
}

fn page(scene: Scene<'_>) -> usize {
    scene.room.height.saturating_sub(1 + placement::height(scene)).max(1)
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
    pub fn target(&self, scene: Scene<'_>) -> Option<PinRequest> {
        let thread = match &self.threads {
            Some(threads) => Some(threads.selected?),
            None => None,
        };
        Some(PinRequest { processes: vec![self.list.target(scene)?], thread, ..PinRequest::default() })
    }

    pub fn in_view(&self, scene: Scene<'_>) -> BTreeSet<Pid> {
        let listed = if self.threads.is_none() { self.list.visible(scene, page(scene)) } else { Vec::new() };
        listed.iter().map(|figures| figures.process.id.pid).collect()
    }

    fn subject<'a>(&self, scene: Scene<'a>) -> Option<&'a ProcessFigures> {
        scene.figures.process(self.list.target(scene)?)
    }
}

impl View for ProcessView {
    fn scope(&self) -> Scope {
        if self.threads.is_some() { Scope::Threads } else { Scope::Processes }
    }

    fn act(&mut self, action: Action, scene: Scene<'_>) {
        let subject = self.subject(scene);
        match (&mut self.threads, action) {
            (Some(_), Action::Back | Action::Move(Motion::Left)) => self.threads = None,
            (Some(threads), Action::Move(motion)) => threads.step(motion, subject, page(scene)),
            (Some(_), _) => {}
            (None, Action::Open | Action::Move(Motion::Right)) => {
                self.list.selected = self.list.target(scene);
                self.threads = self.list.selected.map(|_| ThreadList::default());
            }
            (None, _) => self.list.act(action, scene, page(scene)),
        }
    }

    fn click(&mut self, x: usize, y: usize, scene: Scene<'_>) {
        let subject = self.subject(scene);
        match &mut self.threads {
            Some(threads) => threads.click(y, subject, page(scene)),
            None => self.list.click(x, y, scene, page(scene)),
        }
    }

    fn filter(&mut self, text: &str, scene: Scene<'_>) {
        match &mut self.threads {
            Some(threads) => (threads.filter, threads.selected) = (list::tidy_filter(text), None),
            None => self.list.set_filter(list::tidy_filter(text), scene),
        }
    }

    fn settle(&mut self, scene: Scene<'_>) {
        self.list.settle(scene, page(scene));
        let subject = self.subject(scene);
        self.threads.take_if(|_| subject.is_none());
        if let Some(threads) = &mut self.threads {
            threads.settle(subject, page(scene));
        }
    }

    fn lines(&self, scene: Scene<'_>) -> Vec<Line<'static>> {
        if scene.figures.sample.time.is_none() {
            return widgets::notice("A sysroot holds no processes.", scene.room.width, scene.theme);
        }
        let (subject, page) = (self.subject(scene), page(scene));
        let rows = match self.threads.as_ref().zip(subject) {
            Some((threads, subject)) => threads.lines(subject, scene, page),
            None => self.list.lines(scene, page),
        };
        let mut lines = widgets::padded(rows, 1 + page);
        match (subject, self.chosen()) {
            (Some(subject), _) => lines.extend(placement::lines(subject, scene)),
            (None, chosen) => lines.extend(chosen.map(|process| absent(process, scene))),
        }
        lines
    }

    fn remark(&self, scene: Scene<'_>) -> Option<String> {
        let (filter, position) = match &self.threads {
            Some(threads) => (&threads.filter, threads.position(self.subject(scene), page(scene))),
            None => (&self.list.filter, self.list.position(scene, page(scene))),
        };
        let filter = (!filter.is_empty()).then(|| format!("only '{filter}'"));
        Some(filter.into_iter().chain(position).collect::<Vec<_>>().join(" · "))
    }
}
