//! Applies keyboard and mouse input to the state.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Size;

use super::app::{App, Effect, PlayMode};
use super::chrome::{self, ClickTarget};
use super::keys::{self, Action, Key, KeyScope};
use super::motion::Motion;
use super::sort_menu::SortMenu;
use super::tab::Tab;
use super::timeline;
use super::views::help;
use super::views::page::TextPage;
use super::views::picker::{CpuPicker, PickerTarget};
use crate::change::{IrqPlan, PinPlan, PinRequest};
use crate::feed::Seek;
use crate::ids::ProcessId;

impl App {
    pub fn handle(&mut self, event: &Event) -> Option<Effect> {
        let effect = match *event {
            // A key that follows Esc closely, as over a slow link, arrives as Alt and that key.
            Event::Key(key) if key.modifiers.contains(KeyModifiers::ALT) => {
                self.press(Key::Plain(KeyCode::Esc));
                self.refresh();
                self.press(KeyEvent::into(key))
            }
            Event::Key(key) => self.press(key.into()),
            Event::Paste(ref text) => {
                self.paste(text);
                None
            }
            Event::Mouse(mouse) if self.prompt.is_none() => self.handle_mouse(mouse),
            Event::Resize(width, height) => {
                self.size = Size { width, height };
                None
            }
            _ => None,
        };
        self.refresh();
        effect
    }

    fn press(&mut self, key: Key) -> Option<Effect> {
        let action = keys::action_for(key, self.views.scope());
        let is_asked_for = self.prompt.is_none() && action == Some(Action::Details);
        self.message.take_if(|message| (!message.is_sticky && !is_asked_for) || key == Key::Plain(KeyCode::Esc));
        if self.prompt.is_some() && !matches!(key, Key::Ctrl('c' | 'l' | 'z') | Key::Plain(KeyCode::F(10))) {
            return self.type_key(key);
        }
        self.act(action?)
    }

    fn handle_mouse(&mut self, mouse: MouseEvent) -> Option<Effect> {
        match (mouse.kind, chrome::click_target(mouse.column, mouse.row, self.size, self.views.tab)) {
            (MouseEventKind::ScrollUp, _) => return self.act(Action::Move(Motion::Up)),
            (MouseEventKind::ScrollDown, _) => return self.act(Action::Move(Motion::Down)),
            (MouseEventKind::Down(MouseButton::Left), target) if let Some(menu) = self.views.sort_menu.take() => {
                let Some(ClickTarget::View { x, y }) = target else { return None };
                return self.act(Action::SortBy(menu.entry_at(x, y)?));
            }
            (MouseEventKind::Down(MouseButton::Left), Some(ClickTarget::Tab(tab))) => self.show_tab(tab),
            (MouseEventKind::Down(MouseButton::Left), Some(ClickTarget::Status { x })) => {
                let timeline = self.display_data.timeline.as_ref()?;
                let fraction = timeline::fraction_at(timeline, x, self.context().area.width, &self.settings.zone)?;
                return self.message.take().is_none().then_some(Effect::Seek(Seek::Along(fraction)));
            }
            (MouseEventKind::Down(MouseButton::Left), Some(ClickTarget::View { x, y })) => {
                self.found = None;
                self.with_active(|view, context| view.click(x, y, context));
            }
            _ => {}
        }
        None
    }

    fn act(&mut self, action: Action) -> Option<Effect> {
        if matches!(action, Action::Filter | Action::SortByCpu | Action::SortByMemory) {
            self.views.tab = Tab::Workloads;
        }
        let figures = &self.display_data.figures;
        match (action, self.views.scope()) {
            (Action::OpenSortMenu, _) => {
                self.views.sort_menu = Some(SortMenu::new(self.views.active().sort_choices(self.context())))
            }
            (Action::Move(motion), KeyScope::SortMenu) => self.views.sort_menu.as_mut()?.step(motion),
            (Action::Apply, KeyScope::SortMenu) => {
                let index = self.views.sort_menu.take()?.cursor;
                return self.act(Action::SortBy(index));
            }
            (Action::Back, KeyScope::SortMenu) => self.views.sort_menu = None,
            (Action::Quit, _) => return Some(Effect::Quit),
            (Action::Suspend, _) => return Some(Effect::Suspend),
            (Action::Repaint, _) => return Some(Effect::Repaint),
            (Action::Pause, _) => return self.seek(Seek::Toggle),
            (Action::Step(samples), _) => return self.seek(Seek::Step(samples)),
            (Action::ToMark(is_forward), _) => return self.seek(Seek::ToMark(is_forward)),
            (Action::Pan(parts), _) => return self.seek(Seek::Pan(parts)),
            (Action::ZoomIn, _) => return self.seek(Seek::ZoomIn),
            (Action::ZoomOut, _) => return self.seek(Seek::ZoomOut),
            (Action::Faster, _) => return self.seek(Seek::Faster),
            (Action::Slower, _) => return self.seek(Seek::Slower),
            (Action::ToStart, _) => return self.seek(Seek::Start),
            (Action::ToEnd, _) => return self.seek(Seek::End),
            (Action::Save, _) if matches!(self.mode(), PlayMode::Live | PlayMode::Paused) => return Some(Effect::Save),
            (Action::Save, _) if self.mode() == PlayMode::History => {
                self.inform("To save the past: epyctop --since TIME --until TIME --save FILE".into());
            }
            (Action::Save, _) => self.inform("Only the live view has samples of its own to save".into()),
            (Action::Pin, _) => return self.open_picker(),
            (Action::PreviewFix, _) => return self.preview_fix(),
            (Action::Apply, KeyScope::Fix) => return self.apply_fix(),
            (Action::Propose, _) => return self.ask_for_proposal(Vec::new()),
            (Action::ProposeForSelection, _) => {
                let target = self.views.workloads.target(self.context())?;
                return self.ask_for_proposal(vec![target]);
            }
            (Action::Apply, KeyScope::Proposal) => return self.apply_proposal(),
            (Action::Back, KeyScope::Proposal) => self.views.proposal = None,
            (Action::Apply, _) => return self.apply(),
            (Action::CountExactly, _) => return self.count_exactly(),
            (Action::Suggest, _) => self.suggest(),
            (Action::ListWarnings, _) => self.views.page = Some(self.views.picker.as_ref()?.warnings_page(figures)),
            (Action::Undo, _) => return self.undo(),
            (Action::Show(tab), _) => self.show_tab(tab),
            (Action::NextTab, _) => self.show_tab(self.views.tab.step(1)),
            (Action::PreviousTab, _) => self.show_tab(self.views.tab.step(-1)),
            (Action::Find | Action::GoToTime, _) => self.prompt = Some((action, String::new())),
            (Action::Filter, _) => self.prompt = Some((Action::Find, String::new())),
            (Action::Details, _) => self.show_details(),
            (Action::Help | Action::Back, KeyScope::Page) | (Action::Back, KeyScope::Fix) => self.views.page = None,
            (Action::Help, _) => {
                (self.views.page, self.views.sort_menu) = (Some(help::page(self.views.active(), self.context())), None)
            }
            (Action::Back, KeyScope::Picker) => self.views.picker = None,
            (Action::Back, _) if self.progress.is_some() => return Some(Effect::Cancel),
            (Action::Open, KeyScope::Map) => self.go_to_occupant(),
            (Action::Open, KeyScope::Tree) if self.views.tree.is_on_cpu() => self.go_to_occupant(),
            _ => {
                self.found = None;
                self.with_active(|view, context| view.act(action, context));
            }
        }
        None
    }

    pub(super) fn seek(&mut self, seek: Seek) -> Option<Effect> {
        if self.mode() == PlayMode::Sysroot {
            self.inform("A sysroot is a single snapshot, so it has no timeline".into());
            return None;
        }
        // The timeline needs the status line.
        self.message = None;
        Some(Effect::Seek(seek))
    }

    fn show_details(&mut self) {
        let message = self.message.as_ref().map(|message| ("Message".to_owned(), message.text.to_string()));
        let notice = self.notice().map(|notice| ("Note".to_owned(), notice));
        let entries = message.into_iter().chain(self.views.active().details(self.context())).chain(notice);
        self.views.page = Some(TextPage::single("Details", entries.collect()));
    }

    /// The busiest process under the cursor, other than epyctop itself.
    fn occupant(&self) -> Option<ProcessId> {
        let occupants = self.display_data.figures.occupants(&self.views.active().cpus(self.context()));
        occupants.iter().map(|occupant| occupant.figures.process.id).find(|id| id.pid.0 != std::process::id())
    }

    fn go_to_occupant(&mut self) {
        match self.occupant() {
            Some(process) => {
                self.views.workloads.choose(process);
                self.views.tab = Tab::Workloads;
            }
            None => self.inform("No process is busy on these CPUs".into()),
        }
    }

    /// Whether pinning is allowed. If not, shows the reason in the status line.
    pub(super) fn may_pin(&mut self) -> bool {
        let in_the_past = self.is_in_the_past().then_some("the screen shows the past; G returns to now");
        self.settings
            .read_only
            .or(in_the_past)
            .inspect(|reason| self.warn(format!("Pinning is off: {reason}")))
            .is_none()
    }

    /// What `p` applies to, or the message to show if there is no target.
    fn target(&self) -> Result<PickerTarget, &'static str> {
        const NO_PROCESS: &str = "No process is busy on these CPUs; choose one in tab 3";
        let views = &self.views;
        let context = self.context();
        let chosen = self.views.workloads.chosen().map(|chosen| chosen.process);
        let whole_process = |process: Option<ProcessId>| {
            process
                .map(|process| PickerTarget::Threads(PinRequest { processes: vec![process], ..PinRequest::default() }))
        };
        match views.tab {
            Tab::Tree => whole_process(self.found.or(self.occupant()).or(chosen)).ok_or(NO_PROCESS),
            Tab::Map if context.chosen.is_some_and(|chosen| chosen.is_workload) => {
                views.workloads.target(context).map(PickerTarget::Threads).ok_or(NO_PROCESS)
            }
            Tab::Map | Tab::Memory => whole_process(chosen.or(self.occupant())).ok_or(NO_PROCESS),
            Tab::Workloads => views.workloads.target(context).map(PickerTarget::Threads).ok_or(NO_PROCESS),
            Tab::Guests => views.guests.target().map(PickerTarget::Threads).ok_or("There is no guest to pin"),
            Tab::Devices => {
                views.devices.target(context).map(PickerTarget::Interrupts).ok_or("There is no interrupt to move")
            }
            Tab::Findings => {
                let finding = views.findings.selected(context).ok_or("No finding is selected")?;
                PickerTarget::of(&finding.evidence).ok_or("This remedy is not one choice of CPUs; Enter previews it")
            }
        }
    }

    fn open_picker(&mut self) -> Option<Effect> {
        if !self.may_pin() {
            return None;
        }
        let target = self.target().inspect_err(|reason| self.inform(reason.to_string())).ok()?;
        if let PickerTarget::Interrupts(request) = &target
            && let Some(reason) = IrqPlan::make(request, &self.display_data.figures).refusal
        {
            self.views.page = Some(TextPage::single("This interrupt cannot be moved", vec![("!".to_owned(), reason)]));
            return None;
        }
        self.views.picker = Some(CpuPicker::new(target));
        self.message = None;
        None
    }

    fn apply(&mut self) -> Option<Effect> {
        let target = &self.views.picker.as_ref()?.target;
        let figures = &self.display_data.figures;
        let (refusal, effect) = match target {
            PickerTarget::Threads(request) => {
                let plan = PinPlan::make(request, figures);
                (plan.refusal.clone(), Effect::Pin(Box::new(plan)))
            }
            PickerTarget::Interrupts(request) => {
                let plan = IrqPlan::make(request, figures);
                (plan.refusal.clone(), Effect::MoveIrqs(plan))
            }
        };
        let refusal = if target.cpus().is_empty() { Some("no CPU is ticked".to_owned()) } else { refusal };
        if let Some(reason) = refusal {
            self.warn(format!("Not applied: {reason}"));
            return None;
        }
        self.views.picker = None;
        self.inform("Pinning…".into());
        Some(effect)
    }

    fn suggest(&mut self) {
        let Some(picker) = &mut self.views.picker else { return };
        match picker.target.best(&self.display_data.figures) {
            Ok(cpus) => picker.target.choose(cpus),
            Err(unknown) => self.inform(format!("Cannot suggest CPUs: {unknown} is unknown")),
        }
    }

    fn count_exactly(&mut self) -> Option<Effect> {
        if self.mode() != PlayMode::Live {
            self.inform("Pages can be counted only while the view is live".into());
            return None;
        }
        self.inform("Counting its pages…".into());
        self.views.workloads.chosen().map(|chosen| Effect::CountExactly(chosen.process))
    }

    fn undo(&mut self) -> Option<Effect> {
        (self.views.page, self.awaited_cure) = (None, None);
        self.may_pin().then_some(Effect::Undo)
    }
}
