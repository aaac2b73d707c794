//! The UI state. It does no I/O, and returns an [`Effect`] for the session to perform instead.

use jiff::tz::TimeZone;
use ratatui::layout::Size;

use super::areas;
use super::keys::{Action, KeyScope};
use super::sort_menu::SortMenu;
use super::tab::Tab;
use super::theme::Theme;
use super::views::devices::DeviceView;
use super::views::findings::FindingView;
use super::views::guests::GuestView;
use super::views::map::{MapView, ProposalView};
use super::views::memory::{self, MemoryView};
use super::views::page::TextPage;
use super::views::picker::CpuPicker;
use super::views::tree::TreeView;
use super::views::workloads::WorkloadView;
use super::views::{View, ViewContext};
use crate::change::PinRequest;
use crate::change::{Change, IrqPlan, PinPlan, Progress};
use crate::collect::{DataKind, Request};
use crate::feed::{DisplayData, Findings, Seek, TimelineKind};
use crate::findings::Finding;
use crate::ids::ProcessId;
use crate::model::summary;
use crate::text::Text;

const MAX_IN_FOCUS: usize = 8;

pub struct Settings {
    pub theme: Theme,
    pub zone: TimeZone,
    /// The reason that pinning is disabled, if it is.
    pub read_only: Option<&'static str>,
    /// The process to select at startup.
    pub process: Option<ProcessId>,
}

/// I/O that the UI state asks the session to perform.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Quit,
    Suspend,
    Repaint,
    Seek(Seek),
    Save,
    CountExactly(ProcessId),
    Pin(Box<PinPlan>),
    MoveIrqs(IrqPlan),
    Fix(Vec<Change>),
    /// Work out the proposal of `balance` for these targets or, without any, for all busy workloads.
    Propose(Vec<PinRequest>),
    Balance(Vec<PinPlan>),
    /// Stop moving pages, or waiting for the undo log.
    Cancel,
    Undo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PlayMode {
    Live,
    /// A live session that is showing an earlier sample.
    Paused,
    /// A live session that is showing the host's history.
    History,
    Replay,
    Sysroot,
}

pub(super) struct StatusMessage {
    pub text: Text,
    pub is_warning: bool,
    /// Stays until Esc or the next message, because it reports a change to the machine.
    pub is_sticky: bool,
}

/// A finding whose remedy was applied, and which the next samples may show to be cured.
pub(super) struct AwaitedCure {
    pub finding: Finding,
    /// None until the changes have been made.
    pub samples_since: Option<u32>,
    pub last_sample_ns: u64,
}

/// The state of every view, and which one is active.
#[derive(Default)]
pub(super) struct ViewStates {
    pub tab: Tab,
    pub tree: TreeView,
    pub map: MapView,
    pub workloads: WorkloadView,
    pub memory: MemoryView,
    pub guests: GuestView,
    pub devices: DeviceView,
    pub findings: FindingView,
    /// Drawn in place of the tab.
    pub picker: Option<CpuPicker>,
    /// Drawn in place of the Map.
    pub proposal: Option<ProposalView>,
    /// Drawn in place of both the tab and the picker.
    pub page: Option<TextPage>,
    /// Drawn over the tab.
    pub sort_menu: Option<SortMenu>,
}

impl ViewStates {
    pub fn scope(&self) -> KeyScope {
        if self.sort_menu.is_some() { KeyScope::SortMenu } else { self.active().scope() }
    }

    pub fn active(&self) -> &dyn View {
        match (&self.page, &self.picker, self.tab) {
            (Some(page), ..) => page,
            (_, Some(picker), _) => picker,
            (.., Tab::Tree) => &self.tree,
            (.., Tab::Map) => self.proposal.as_ref().map_or(&self.map as &dyn View, |proposal| proposal),
            (.., Tab::Workloads) => &self.workloads,
            (.., Tab::Memory) => &self.memory,
            (.., Tab::Guests) => &self.guests,
            (.., Tab::Devices) => &self.devices,
            (.., Tab::Findings) => &self.findings,
        }
    }

    fn active_mut(&mut self) -> &mut dyn View {
        match (&mut self.page, &mut self.picker, self.tab) {
            (Some(page), ..) => page,
            (_, Some(picker), _) => picker,
            (.., Tab::Tree) => &mut self.tree,
            (.., Tab::Map) => self.proposal.as_mut().map_or(&mut self.map as &mut dyn View, |proposal| proposal),
            (.., Tab::Workloads) => &mut self.workloads,
            (.., Tab::Memory) => &mut self.memory,
            (.., Tab::Guests) => &mut self.guests,
            (.., Tab::Devices) => &mut self.devices,
            (.., Tab::Findings) => &mut self.findings,
        }
    }
}

pub struct App {
    pub(super) settings: Settings,
    pub(super) display_data: DisplayData,
    pub(super) size: Size,
    pub(super) views: ViewStates,
    /// The open prompt's purpose ([`Action::Find`] or [`Action::GoToTime`]) and its text.
    pub(super) prompt: Option<(Action, String)>,
    /// The process that `/` found in the Tree. Cleared when the cursor moves.
    pub(super) found: Option<ProcessId>,
    /// The progress of the change that is running.
    pub(super) progress: Option<Progress>,
    pub(super) message: Option<StatusMessage>,
    pub(super) awaited_cure: Option<AwaitedCure>,
    pub(super) awaits_proposal: bool,
}

impl App {
    pub fn new(settings: Settings, display_data: DisplayData, size: Size) -> Self {
        let mut views = ViewStates::default();
        if let Some(process) = settings.process {
            views.tab = Tab::Workloads;
            views.workloads.choose(process);
        }
        let mut app = Self {
            settings,
            display_data,
            size,
            views,
            prompt: None,
            found: None,
            progress: None,
            message: None,
            awaited_cure: None,
            awaits_proposal: false,
        };
        app.refresh();
        app
    }

    pub(super) fn mode(&self) -> PlayMode {
        match self.display_data.timeline.as_ref().map(|timeline| timeline.kind) {
            Some(TimelineKind::Replay) => PlayMode::Replay,
            Some(TimelineKind::History) => PlayMode::History,
            Some(TimelineKind::Recent) => PlayMode::Paused,
            None if self.display_data.figures.sample.time.is_some() => PlayMode::Live,
            None => PlayMode::Sysroot,
        }
    }

    /// Whether this is a live session that shows an earlier time.
    pub(super) fn is_in_the_past(&self) -> bool {
        matches!(self.mode(), PlayMode::Paused | PlayMode::History)
    }

    pub fn show(&mut self, display_data: DisplayData) {
        self.display_data = display_data;
        self.refresh();
    }

    pub fn show_findings(&mut self, findings: Findings) {
        self.display_data.findings = findings;
        self.refresh();
    }

    /// The expensive data that the active view needs. It is also collected during a pause, so that the samples of
    /// that view have no gap.
    pub fn request(&self) -> Request {
        let ViewStates { tab, tree, map, workloads, guests, findings, picker, .. } = &self.views;
        let context = self.context();
        let mut request = match tab {
            Tab::Tree => Request::default().with(tree.wanted_data().iter().copied()),
            Tab::Map => Request::default().with(map.wanted_data(context)),
            Tab::Workloads if workloads.is_explaining() => Request {
                focus: workloads.in_view(context).into_iter().take(MAX_IN_FOCUS).collect(),
                ..Request::of_rules()
            },
            Tab::Workloads => Request {
                in_view: workloads.in_view(context),
                count_fills: workloads.counted_pids(context),
                ..Request::default()
            }
            .with([DataKind::Guests])
            .with_commands(true),
            Tab::Memory => Request { in_view: memory::in_view(context), ..Request::default() }
                .with([DataKind::Traffic, DataKind::Limits]),
            Tab::Guests => Request {
                in_view: guests.in_view(context),
                focus: guests.chosen().map(|guest| guest.pid).into_iter().collect(),
                ..Request::default()
            }
            .with([DataKind::Guests, DataKind::Platform]),
            Tab::Devices if picker.is_some() => {
                Request::default().with([DataKind::Interrupts, DataKind::Devices, DataKind::Guests])
            }
            Tab::Devices => Request::default().with([DataKind::Interrupts, DataKind::Devices]),
            Tab::Findings => Request {
                focus: findings.selected(context).and_then(|found| found.evidence.pid).into_iter().collect(),
                ..Request::of_rules()
            },
        };
        if matches!(tab, Tab::Map | Tab::Workloads) {
            request.focus.extend(workloads.chosen().map(|chosen| chosen.process.pid));
        }
        request.focus.extend(self.settings.process.map(|process| process.pid));
        if let Some(pin) = picker.as_ref().and_then(|picker| picker.target.request()) {
            let roots = if pin.children { &pin.processes[..] } else { &[] };
            request.in_view = context.figures.sample.descendants(roots).iter().map(|child| child.id.pid).collect();
            // Locating every process of a large workload every two seconds would cost too much.
            let pids = pin.processes.iter().map(|process| process.pid);
            request.focus.extend(pids.clone().take(MAX_IN_FOCUS));
            request.in_view.extend(pids);
            request.kinds.extend(pin.workload.as_ref().map(|_| DataKind::Workloads));
            request.busiest &= !pin.children;
        }
        request
    }

    /// What limits the figures, for the status line.
    pub(super) fn notice(&self) -> Option<String> {
        let host = self.display_data.figures.host();
        let clock = &host.sources.clock;
        let limitation = clock.limitation().map(|limitation| match clock.used.as_deref() {
            Some("proc") => format!("No counters for MHz: {limitation}"),
            Some(source) => format!("MHz is from {source}: {limitation}"),
            None => limitation,
        });
        summary::delayed_threads(&self.display_data.figures)
            .or(host.caveats.first().map(ToString::to_string))
            .or(limitation)
    }

    pub(super) fn inform(&mut self, text: String) {
        self.message = Some(StatusMessage { text: text.into(), is_warning: false, is_sticky: false });
    }

    pub(super) fn warn(&mut self, text: String) {
        self.message = Some(StatusMessage { text: text.into(), is_warning: true, is_sticky: false });
    }

    pub(super) fn context(&self) -> ViewContext<'_> {
        context(&self.display_data, &self.settings, self.size, &self.views)
    }

    /// Calls `change` with the active view and its context.
    pub(super) fn with_active(&mut self, change: impl FnOnce(&mut dyn View, ViewContext<'_>)) {
        let context = context(&self.display_data, &self.settings, self.size, &self.views);
        change(self.views.active_mut(), context);
    }

    pub(super) fn refresh(&mut self) {
        self.with_active(|view, context| view.refresh(context));
    }

    pub(super) fn show_tab(&mut self, tab: Tab) {
        // The Map marks the selection of the Workloads tab, and so the guest that was just looked at.
        if let (Tab::Guests, Tab::Map, Some(guest)) = (self.views.tab, tab, self.views.guests.chosen()) {
            self.views.workloads.choose(guest);
        }
        (self.views.tab, self.views.picker, self.views.page) = (tab, None, None);
        self.views.proposal = None;
    }
}

fn context<'a>(display_data: &'a DisplayData, settings: &Settings, size: Size, views: &ViewStates) -> ViewContext<'a> {
    let DisplayData { figures, trend, findings, .. } = display_data;
    ViewContext {
        figures,
        trend,
        findings,
        may_pin: settings.read_only.is_none() && display_data.timeline.is_none(),
        is_live: display_data.timeline.is_none() && figures.sample.time.is_some(),
        theme: settings.theme,
        area: areas::view_size(size),
        chosen: views.workloads.chosen(),
    }
}
