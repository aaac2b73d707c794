//! `balance` in the live view: asks for a proposal, shows it on the Map, and applies it.

use super::app::{App, Effect, PlayMode, StatusMessage};
use super::tab::Tab;
use super::views::map::ProposalView;
use super::views::page::TextPage;
use crate::balance::{self, BalanceRequest, PeakSource, Peaks};
use crate::change::{ChangeError, ChangeReport, PinRequest};
use crate::feed::DEFAULT_WATCH;
use crate::model::PeakDemands;
use crate::report::pin::report_text;
use crate::text::count;

impl App {
    pub(super) fn ask_for_proposal(&mut self, targets: Vec<PinRequest>) -> Option<Effect> {
        let figures = &self.display_data.figures;
        match self.mode() {
            PlayMode::Sysroot => self.inform("A sysroot has no workloads to balance".into()),
            PlayMode::Replay | PlayMode::Paused | PlayMode::History => {
                let peaks = Peaks { demands: PeakDemands::default(), source: PeakSource::Recording(figures.seconds) };
                let view = balance::named_workloads(&targets, figures, &peaks, None).map(|named| {
                    ProposalView::new(figures, &peaks, &BalanceRequest { named, ..BalanceRequest::default() })
                });
                self.receive_proposal(view.map_err(From::from));
            }
            PlayMode::Live => {
                let text =
                    format!("Watching the workloads for {} s, to propose their places…", DEFAULT_WATCH.as_secs());
                self.message = Some(StatusMessage { text: text.into(), is_warning: false, is_sticky: true });
                let was_awaited = std::mem::replace(&mut self.awaits_proposal, true);
                return (!was_awaited).then_some(Effect::Propose(targets));
            }
        }
        None
    }

    /// A proposal does not replace another preview, whose `y` would then apply the wrong thing.
    pub fn receive_proposal(&mut self, result: anyhow::Result<ProposalView>) {
        self.awaits_proposal = false;
        let views = &self.views;
        let is_in_use = views.picker.is_some() || views.page.is_some() || views.sort_menu.is_some();
        match result {
            Ok(_) if is_in_use || self.prompt.is_some() => {
                self.inform("The proposal was dropped; b on the Map makes another".into())
            }
            Ok(view) => self.open_proposal(view),
            Err(error) => self.warn(format!("Cannot propose places: {error:#}")),
        }
        self.refresh();
    }

    fn open_proposal(&mut self, view: ProposalView) {
        self.show_tab(Tab::Map);
        self.message = None;
        if view.plans().is_empty() {
            self.inform("There is nothing to change; B in tab 3 places a workload that stays".into());
        } else if self.context().may_pin && view.plans().iter().any(|plan| plan.request.migrate) {
            self.inform("y applies it. Afterwards, u undoes all but the page moves.".into());
        }
        self.views.proposal = Some(view);
    }

    pub(super) fn apply_proposal(&mut self) -> Option<Effect> {
        if !self.may_pin() {
            return None;
        }
        let plans = self.views.proposal.take()?.plans().to_vec();
        if plans.is_empty() {
            return None;
        }
        self.inform("Placing the workloads…".into());
        Some(Effect::Balance(plans))
    }

    pub(super) fn report_balance(&mut self, result: Result<Vec<ChangeReport>, ChangeError>) {
        let (text, details) = match result {
            Ok(reports) => {
                let is_complete = reports.iter().all(ChangeReport::is_complete);
                let extent = if is_complete { "" } else { " in part" };
                let text = format!("Placed {}{extent} · u to undo", count(reports.len(), "workload"));
                (text, (!is_complete).then(|| String::from_iter(reports.iter().map(report_text))))
            }
            Err(error) => ("The proposal was not applied".to_owned(), Some(error.with_outcome())),
        };
        self.message = Some(StatusMessage { text: text.into(), is_warning: details.is_some(), is_sticky: true });
        if let Some(details) = details {
            let entries = details.lines().map(|line| (String::new(), line.to_owned())).collect();
            self.views.page = Some(TextPage::single("What balance did", entries));
        }
    }
}
