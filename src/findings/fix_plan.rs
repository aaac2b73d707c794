//! What a fix would do: the remedies that epyctop can apply, each change once, with what to know beforehand.

use super::check_report::Finding;
use super::decision::Named;
use crate::change::{Change, IrqPlan, OptionStyle, PinPlan};
use crate::model::Figures;

#[derive(Clone, Debug, Default)]
pub struct FixPlan {
    /// The safe ones come first.
    pub fixes: Vec<PlannedFix>,
    /// The findings whose remedy needs another tool.
    pub manual: Vec<Finding>,
}

#[derive(Clone, Debug)]
pub struct PlannedFix {
    pub finding: Finding,
    /// Whether it is to be applied. At first only the safe ones are.
    pub is_chosen: bool,
    /// Set if the remedies of earlier findings already make all its changes.
    pub is_covered: bool,
    /// The steps that an undo cannot take back.
    pub irreversible: Vec<String>,
    pub warnings: Vec<String>,
}

impl FixPlan {
    pub fn of<'a>(findings: impl IntoIterator<Item = &'a Finding>, figures: &Figures) -> Self {
        let (mut own, manual): (Vec<_>, _) =
            findings.into_iter().cloned().partition(|it| it.evidence.remedy.can_be_applied());
        own.sort_by_key(|finding| finding.evidence.remedy.is_decision());
        let (mut fixes, mut earlier) = (Vec::new(), Vec::new());
        for finding in own {
            let remedy = &finding.evidence.remedy;
            let changes = Vec::from_iter(remedy.changes.iter().filter(|change| !earlier.contains(*change)).cloned());
            let is_chosen = !remedy.is_decision();
            let is_covered = changes.is_empty();
            let mut fix = PlannedFix { finding, is_chosen, is_covered, irreversible: Vec::new(), warnings: Vec::new() };
            changes.iter().for_each(|change| fix.add(change, figures));
            earlier.extend(changes);
            fixes.push(fix);
        }
        Self { fixes, manual }
    }

    /// Chooses the decisions that are only about what the command line names.
    pub fn choose_named(&mut self, named: &Named) {
        for fix in &mut self.fixes {
            let is_safe = |change: &Change| matches!(change, Change::Pin(pin) if pin.pages_only);
            fix.is_chosen |= fix.changes().iter().all(|change| is_safe(change) || named.covers(change));
        }
    }

    /// Whether the chosen remedies make all changes of this one.
    pub fn includes(&self, fix: &PlannedFix) -> bool {
        fix.changes().iter().all(|change| self.chosen().any(|chosen| chosen.changes().contains(change)))
    }

    pub fn chosen(&self) -> impl Iterator<Item = &PlannedFix> {
        self.fixes.iter().filter(|fix| fix.is_chosen)
    }

    /// The changes of each chosen remedy. A pin takes the pages along, so they are not moved to the old CPUs first.
    pub fn remedies(&self) -> Vec<Vec<Change>> {
        let all = Vec::from_iter(self.chosen().flat_map(PlannedFix::changes));
        let is_superseded = |change: &Change| {
            all.iter().any(|other| match (change, other) {
                (Change::Pin(own), Change::Pin(pin)) => {
                    own.pages_only && !pin.pages_only && pin.migrate && own.processes == pin.processes
                }
                _ => false,
            })
        };
        let mut remedies: Vec<Vec<Change>> = Vec::new();
        for fix in self.chosen() {
            let is_new =
                |change: &&Change| !is_superseded(change) && !remedies.iter().flatten().any(|it| it == *change);
            remedies.push(fix.changes().iter().filter(is_new).cloned().collect());
        }
        remedies.retain(|remedy| !remedy.is_empty());
        remedies
    }
}

impl PlannedFix {
    fn changes(&self) -> &[Change] {
        &self.finding.evidence.remedy.changes
    }

    fn add(&mut self, change: &Change, figures: &Figures) {
        let (warnings, memory) = match change {
            Change::Pin(request) => {
                let plan = PinPlan::make(request, figures);
                let warnings = plan.warnings(figures, OptionStyle::Flags).into_iter().map(|warning| warning.message);
                (plan.refusal.clone().into_iter().chain(warnings).collect(), plan.describe_memory())
            }
            Change::MoveIrqs(request) => (IrqPlan::make(request, figures).warnings, None),
            _ => (Vec::new(), None),
        };
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        if let Some(step) = change.irreversible_step() {
            self.irreversible.push(memory.map_or_else(|| step.to_owned(), |memory| format!("{step} ({memory})")));
        }
    }
}
