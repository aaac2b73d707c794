//! What a fix would do: the remedies that epyctop can apply, each change once, with what to know beforehand.

use super::check_report::Finding;
use crate::change::{Change, IrqPlan, OptionStyle, PinPlan};
use crate::model::Figures;

#[derive(Clone, Debug, Default)]
pub struct FixPlan {
    pub fixes: Vec<PlannedFix>,
    /// The findings whose remedy needs another tool, or a decision.
    pub manual: Vec<Finding>,
    /// In the order of the fixes.
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug)]
pub struct PlannedFix {
    pub finding: Finding,
    /// Set if the remedies of earlier findings already make all its changes.
    pub is_covered: bool,
    /// The steps that an undo cannot take back.
    pub irreversible: Vec<String>,
    pub warnings: Vec<String>,
}

impl FixPlan {
    pub fn of<'a>(findings: impl IntoIterator<Item = &'a Finding>, figures: &Figures) -> Self {
        let mut plan = Self::default();
        for finding in findings.into_iter().cloned() {
            if !finding.evidence.remedy.can_be_applied() {
                plan.manual.push(finding);
                continue;
            }
            let mut changes = finding.evidence.remedy.changes.clone();
            changes.retain(|change| !plan.changes.contains(change));
            let mut fix =
                PlannedFix { finding, is_covered: changes.is_empty(), irreversible: Vec::new(), warnings: Vec::new() };
            for (index, change) in changes.iter().enumerate() {
                // A plan cannot foresee the cpuset that an earlier step will have widened.
                let is_predictable = changes[..index].iter().all(|earlier| matches!(earlier, Change::Pin(_)));
                fix.add(change, is_predictable.then_some(figures));
            }
            plan.changes.extend(changes);
            plan.fixes.push(fix);
        }
        plan
    }
}

impl PlannedFix {
    fn add(&mut self, change: &Change, figures: Option<&Figures>) {
        let (warnings, memory) = match (change, figures) {
            (Change::Pin(request), Some(figures)) => {
                let plan = PinPlan::make(request, figures);
                let warnings = plan.warnings(figures, OptionStyle::Flags).into_iter().map(|warning| warning.message);
                (plan.refusal.clone().into_iter().chain(warnings).collect(), plan.describe_memory())
            }
            (Change::MoveIrqs(request), Some(figures)) => (IrqPlan::make(request, figures).warnings, None),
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
