//! The proposal of `balance` on the Map, before and after, with the list of its workloads.

use std::collections::HashMap;

use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::layout::MapLayout;
use super::paint::{MapPainter, ProcessMarks};
use super::workloads::WorkloadColours;
use crate::balance::{self, BalanceRequest, Peaks, Proposal, ProposedWorkload};
use crate::change::PinPlan;
use crate::model::{Figures, metric};
use crate::report::balance::{outlook_line, pages_to_move, place_name, proposed_place};
use crate::text::{Align, fit, wrap};
use crate::topology::Topology;
use crate::tui::keys::{Action, KeyScope};
use crate::tui::views::{View, ViewContext, entries};
use crate::tui::widgets::{self, Pager, ViewSize};

/// The rows of the list that the Map leaves room for, if it can.
const LISTED_ROWS: usize = 8;
const MAX_NAME_WIDTH: usize = 28;
const MAX_PLACE_WIDTH: usize = 20;

pub struct ProposalView {
    until_restart: PlannedProposal,
    persisted: PlannedProposal,
    persists: bool,
    /// Which of the two Maps is shown, where only one fits.
    moment: Moment,
    pager: Pager,
}

#[derive(Clone, Copy, PartialEq)]
enum Moment {
    Before,
    After,
}

struct PlannedProposal {
    proposal: Proposal,
    plans: Vec<PinPlan>,
    warnings: Vec<String>,
}

impl ProposalView {
    pub fn new(figures: &Figures, peaks: &Peaks, request: &BalanceRequest) -> Self {
        let [until_restart, persisted] = [false, true].map(|persist| {
            let proposal = balance::propose(figures, peaks, &BalanceRequest { persist, ..request.clone() });
            let mut warnings = proposal.warnings(figures);
            warnings.extend(proposal.lasting_advice());
            PlannedProposal { plans: proposal.plans(figures), warnings, proposal }
        });
        Self { until_restart, persisted, persists: false, moment: Moment::After, pager: Pager::default() }
    }

    /// What applies it.
    pub fn plans(&self) -> &[PinPlan] {
        &self.shown().plans
    }

    fn shown(&self) -> &PlannedProposal {
        if self.persists { &self.persisted } else { &self.until_restart }
    }

    /// A confined workload marks all its CPUs. A free one marks those that it ran on, unless they are another's.
    fn colours(&self, moment: Moment, topology: &Topology) -> WorkloadColours {
        let (mut confined, mut free) = (HashMap::new(), HashMap::new());
        for (index, workload) in self.shown().proposal.workloads.iter().enumerate() {
            let cpus = if moment == Moment::Before { &workload.before } else { &workload.after };
            let is_free = topology.unreserved().is_subset(cpus);
            let (owners, cpus) = if is_free { (&mut free, &workload.runs_on) } else { (&mut confined, cpus) };
            for cpu in cpus.iter() {
                owners.entry(cpu).and_modify(|owner| *owner = None).or_insert(Some(index));
            }
        }
        free.extend(confined);
        WorkloadColours::with_owners(free)
    }

    fn map(
        &self,
        moment: Moment,
        hint: Option<&str>,
        layout: &MapLayout,
        context: ViewContext<'_>,
    ) -> Vec<Line<'static>> {
        let mut painter = MapPainter::new(context, layout, metric::BUSY);
        painter.workloads = Some(self.colours(moment, context.figures.topology()));
        painter.shows_figures = false;
        let title = if moment == Moment::Before { "Now" } else { "Proposed" };
        let rule = context.rule([Some(title.to_owned()), hint.map(String::from)]);
        [vec![rule], painter.paint(usize::MAX, &ProcessMarks::default())].concat()
    }

    fn list(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let theme = context.theme;
        let topology = context.figures.topology();
        let workloads = &self.shown().proposal.workloads;
        let before = |workload: &ProposedWorkload| place_name(&workload.before, topology);
        let name_width = workloads.iter().map(|it| it.name.width()).fold("Workload".len(), usize::max);
        let name_width = name_width.min(MAX_NAME_WIDTH.max(context.area.width / 3)).min(context.area.width / 3);
        let place_width = workloads.iter().map(|it| before(it).width()).fold(3, usize::max).min(MAX_PLACE_WIDTH);
        let start = |name: &str, peak: &str, now: &str| {
            let (name, now) = (fit(name, name_width, Align::Left), fit(now, place_width, Align::Left));
            format!(" {name} {peak:>5}  {now}  ")
        };
        let heading = format!(" {}Proposed", start("Workload", "Peak", "Now"));
        let indent = heading.width() - "Proposed".len();
        let mut lines = vec![Line::styled(heading, theme.bold())];
        for (index, workload) in workloads.iter().enumerate() {
            let (letter, style) = WorkloadColours::letter(Some(index), theme);
            let mut proposed = proposed_place(workload, topology);
            if workload.bytes_to_move > Some(0) {
                proposed += &format!(", moving {}", pages_to_move(workload));
            }
            let mut rows = wrap(&proposed, context.area.width.saturating_sub(indent).max(2)).into_iter();
            let start = start(&workload.name, &format!("{:.1}", workload.peak_cpus), &before(workload));
            lines.push(Line::from_iter([Span::styled(letter, style), (start + rows.next().unwrap_or("")).into()]));
            lines.extend(rows.map(|row| Line::from(format!("{:indent$}{row}", ""))));
        }
        lines
    }

    fn all_lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let ViewContext { theme, area, figures, .. } = context;
        let mut summary =
            format!("{} {}", outlook_line(&self.shown().proposal), self.shown().proposal.peak_source.sentence());
        if self.persists {
            summary += " The units' AllowedCPUs are set too.";
        }
        let mut lines = Vec::from_iter(wrap(&summary, area.width).into_iter().map(|row| Line::from(row.to_owned())));
        let mut list = self.list(context);
        let room = area.height.saturating_sub(lines.len() + list.len().min(LISTED_ROWS));
        let layout_in =
            |rows: usize| MapLayout::choose(figures.topology(), ViewSize { height: rows.saturating_sub(1), ..area });
        list.extend(
            self.shown().warnings.iter().flat_map(|text| widgets::labelled("Warning", 9, text, area.width, theme)),
        );
        let (small, large) = (layout_in(room / 2), layout_in(room));
        if small.height < room / 2 {
            lines
                .extend([Moment::Before, Moment::After].into_iter().flat_map(|it| self.map(it, None, &small, context)));
        } else {
            // What `y` would apply must be in view.
            if large.height >= room {
                lines.append(&mut list);
            }
            let hint = if self.moment == Moment::Before { "b shows the proposal" } else { "b shows it as it is now" };
            lines.extend(self.map(self.moment, Some(hint), &large, context));
        }
        lines.extend(list);
        lines
    }
}

impl View for ProposalView {
    fn scope(&self) -> KeyScope {
        KeyScope::Proposal
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        match action {
            Action::Move(motion) => self.pager.step(motion, self.all_lines(context).len(), context.area.height),
            Action::TogglePersist => self.persists = !self.persists,
            Action::Cycle if self.moment == Moment::Before => self.moment = Moment::After,
            Action::Cycle => self.moment = Moment::Before,
            _ => {}
        }
    }

    fn refresh(&mut self, context: ViewContext<'_>) {
        self.pager.refresh(self.all_lines(context).len(), context.area.height);
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        self.pager.visible(self.all_lines(context))
    }

    fn explanations(&self, _: ViewContext<'_>) -> Vec<(String, String)> {
        entries([
            ("A to Z", "The CPUs of that workload or, if it may run anywhere, those that it ran on"),
            ("+", "Several workloads, or one without a letter"),
            ("Peak", "The most CPUs that it ran on and waited for. It gets twice as many cores."),
            ("Shared L3s", "Those on which two or more busy workloads may run"),
        ])
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        self.pager.tab_bar_note(self.all_lines(context).len(), context.area.height)
    }
}
