//! The state of the screen. It does no input or output: what must happen outside, it asks for as an [`Effect`].

use jiff::tz::TimeZone;
use ratatui::layout::Size;

use super::chrome;
use super::keys::Action;
use super::theme::Theme;
use super::views::findings::FindingView;
use super::views::guests::GuestView;
use super::views::irqs::IrqView;
use super::views::map::MapView;
use super::views::memory::{self, MemoryView};
use super::views::page::{Page, Section};
use super::views::picker::Picker;
use super::views::processes::ProcessView;
use super::views::tree::TreeView;
use super::views::{Scene, Tab, View};
use crate::collect::Extras;
use crate::feed::{Demand, Findings, Moment, Seek};
use crate::ids::ProcessId;
use crate::place::{Done, Migration, PinPlan, ProcessReport, Progress, RoutePlan, RouteReport};
use crate::text::Text;

pub struct Settings {
    pub theme: Theme,
    pub zone: TimeZone,
    /// Why nothing may be pinned, if that is so.
    pub read_only: Option<&'static str>,
    /// The process to open on.
    pub process: Option<ProcessId>,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Quit,
    Suspend,
    Repaint,
    Seek(Seek),
    Save,
    CountExactly(ProcessId),
    Pin(Box<PinPlan>),
    Route(RoutePlan),
    /// Stop moving pages.
    Cancel,
    Undo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Live,
    /// Live, and showing the past.
    Paused,
    Replay,
    Sysroot,
}

pub(super) struct Message {
    pub text: Text,
    pub is_warning: bool,
    /// It tells what was done to the machine, and so outlasts the next key.
    pub stays: bool,
}

#[derive(Default)]
pub(super) struct Views {
    pub tab: Tab,
    pub tree: TreeView,
    pub map: MapView,
    pub processes: ProcessView,
    pub memory: MemoryView,
    pub guests: GuestView,
    pub irqs: IrqView,
    pub findings: FindingView,
    /// Covers the tab.
    pub picker: Option<Picker>,
    /// Covers all else.
    pub page: Option<Page>,
}

impl Views {
    pub fn front(&self) -> &dyn View {
        match (&self.page, &self.picker, self.tab) {
            (Some(page), ..) => page,
            (_, Some(picker), _) => picker,
            (.., Tab::Tree) => &self.tree,
            (.., Tab::Map) => &self.map,
            (.., Tab::Processes) => &self.processes,
            (.., Tab::Memory) => &self.memory,
            (.., Tab::Guests) => &self.guests,
            (.., Tab::Irqs) => &self.irqs,
            (.., Tab::Findings) => &self.findings,
        }
    }

    fn front_mut(&mut self) -> &mut dyn View {
        match (&mut self.page, &mut self.picker, self.tab) {
            (Some(page), ..) => page,
            (_, Some(picker), _) => picker,
            (.., Tab::Tree) => &mut self.tree,
            (.., Tab::Map) => &mut self.map,
            (.., Tab::Processes) => &mut self.processes,
            (.., Tab::Memory) => &mut self.memory,
            (.., Tab::Guests) => &mut self.guests,
            (.., Tab::Irqs) => &mut self.irqs,
            (.., Tab::Findings) => &mut self.findings,
        }
    }
}

pub struct App {
    pub(super) settings: Settings,
    pub(super) moment: Moment,
    pub(super) size: Size,
    pub(super) views: Views,
    /// What is being typed, and for what: [`Action::Find`] or [`Action::GoToTime`].
    pub(super) prompt: Option<(Action, String)>,
    /// The process that `/` found in the Tree, until the cursor moves on.
    pub(super) found: Option<ProcessId>,
    /// While pages are on their way.
    pub(super) moving: Option<Progress>,
    pub(super) message: Option<Message>,
}

impl App {
    pub fn new(settings: Settings, moment: Moment, size: Size) -> Self {
        let mut views = Views::default();
        if let Some(process) = settings.process {
            views.tab = Tab::Processes;
            views.processes.choose(process);
        }
        let mut app = Self { settings, moment, size, views, prompt: None, found: None, moving: None, message: None };
        app.settle();
        app
    }

    pub(super) fn mode(&self) -> Mode {
        match &self.moment.timeline {
            Some(timeline) if timeline.is_replay => Mode::Replay,
            Some(_) => Mode::Paused,
            None if self.moment.figures.sample.time.is_some() => Mode::Live,
            None => Mode::Sysroot,
        }
    }

    pub fn show(&mut self, moment: Moment) {
        self.moment = moment;
        self.settle();
    }

    pub fn show_findings(&mut self, findings: Findings) {
        self.moment.findings = findings;
        self.settle();
    }

    /// What is on the screen, and dear to collect. It holds during a pause too, so that the history has no hole
    /// where somebody was looking.
    pub fn demand(&self) -> Demand {
        let (Views { tab, processes, guests, findings, picker, .. }, scene) = (&self.views, self.scene());
        let only = |extras| Demand { extras, ..Demand::default() };
        let mut demand = match tab {
            Tab::Tree | Tab::Map => Demand::default(),
            Tab::Processes => Demand { in_view: processes.in_view(scene), ..Demand::default() },
            Tab::Memory => Demand { in_view: memory::in_view(scene), ..Demand::default() },
            Tab::Guests => {
                Demand { in_view: guests.in_view(scene), ..only(Extras { guests: true, ..Extras::default() }) }
            }
            Tab::Irqs => only(Extras { interrupts: true, guests: picker.is_some(), ..Extras::default() }),
            Tab::Findings => Demand {
                focus: findings.selected(scene).and_then(|found| found.evidence.pid).into_iter().collect(),
                ..Demand::of_rules()
            },
        };
        let chosen = processes.chosen().filter(|_| matches!(tab, Tab::Map | Tab::Processes | Tab::Guests));
        demand.focus.extend(chosen.into_iter().chain(self.settings.process).map(|process| process.pid));
        if let Some(request) = picker.as_ref().and_then(|picker| picker.target.request()) {
            let roots = request.processes.iter().filter(|_| request.children);
            demand.in_view =
                roots.flat_map(|&root| scene.figures.sample.descendants(root)).map(|child| child.id.pid).collect();
            demand.focus.extend(request.processes.iter().map(|process| process.pid));
            demand.busiest &= !request.children;
        }
        demand
    }

    /// Takes the news of an [`Effect::Pin`], an [`Effect::Route`] or an [`Effect::Undo`].
    pub fn report(&mut self, done: Done) {
        self.moving = None;
        let (result, verb, hint) = match done {
            Done::Moving(progress) => {
                (self.moving, self.message) = (Some(progress), None);
                return;
            }
            Done::Pinned(result) => (result, "Pinned", " · u undoes".to_owned()),
            Done::Undone(result, next) => {
                (result, "Restored", next.map(|next| format!(" · u again: {}", next.pid)).unwrap_or_default())
            }
            Done::Routed(report) => return self.report_routes(report, "Moved", " · u undoes"),
            Done::RoutesRestored(report) => return self.report_routes(report, "Restored", ""),
            Done::NothingToUndo => return self.say("There is no pin to undo".into()),
        };
        let report = match result {
            Ok(report) => report,
            Err(error) => return self.warn(format!("Nothing changed: {error}")),
        };
        let text = match report.changed_anything() {
            true => format!("{verb} {}{hint}", report.summary()),
            false => format!("Could not move {}", report.summary()),
        };
        self.message = Some(Message { text: text.into(), is_warning: !report.is_complete(), stays: true });
        if !report.is_complete() || !report.notes.is_empty() {
            let mut sections: Vec<Section> = report.processes.iter().map(account).collect();
            let notes: Vec<_> = report.notes.into_iter().map(|note| ("!".to_owned(), note)).collect();
            sections.splice(
                ..0,
                (!notes.is_empty()).then(|| Section { title: "Left as it was".to_owned(), entries: notes }),
            );
            self.views.page = Some(Page::new(sections));
        }
    }

    fn report_routes(&mut self, report: RouteReport, verb: &str, hint: &str) {
        let text = if report.moved.is_empty() {
            "No interrupt was moved".to_owned()
        } else {
            format!("{verb} {}{hint}", report.summary())
        };
        self.message = Some(Message { text: text.into(), is_warning: !report.refused.is_empty(), stays: true });
        if !report.refused.is_empty() {
            let entries = report.refused.into_iter().map(|(irq, reason)| (format!("IRQ {irq}"), reason)).collect();
            self.views.page = Some(Page::new(vec![Section { title: "Left as it was".to_owned(), entries }]));
        }
    }

    pub(super) fn say(&mut self, text: String) {
        self.message = Some(Message { text: text.into(), is_warning: false, stays: false });
    }

    pub(super) fn warn(&mut self, text: String) {
        self.message = Some(Message { text: text.into(), is_warning: true, stays: false });
    }

    pub(super) fn scene(&self) -> Scene<'_> {
        scene(&self.moment, &self.settings, self.size, &self.views)
    }

    /// Lets the view in front change itself.
    pub(super) fn with_front(&mut self, change: impl FnOnce(&mut dyn View, Scene<'_>)) {
        let scene = scene(&self.moment, &self.settings, self.size, &self.views);
        change(self.views.front_mut(), scene);
    }

    pub(super) fn settle(&mut self) {
        self.with_front(|view, scene| view.settle(scene));
        // The Map marks the chosen process.
        if let Some(guest) = self.views.guests.chosen().filter(|_| self.views.tab == Tab::Guests) {
            self.views.processes.choose(guest);
        }
    }
}

fn scene<'a>(moment: &'a Moment, settings: &Settings, size: Size, views: &Views) -> Scene<'a> {
    let Moment { figures, trend, findings, .. } = moment;
    Scene {
        figures,
        trend,
        findings,
        may_pin: settings.read_only.is_none(),
        theme: settings.theme,
        room: chrome::room(size),
        chosen: views.processes.chosen(),
    }
}

/// What happened to a process's pages, and to each of its threads.
fn account(process: &ProcessReport) -> Section {
    let pages = process.migration.iter().flat_map(Migration::sentences).map(|sentence| ("Pages".to_owned(), sentence));
    let threads =
        process.outcome.threads.iter().map(|(tid, (name, result))| (format!("{tid} {name}"), result.describe()));
    Section {
        title: format!("What the kernel did with {} {}", process.name, process.id.pid),
        entries: pages.chain(threads).collect(),
    }
}
