//! Makes one transaction of several remedies.

use std::sync::Arc;

use super::control::ChangeControl;
use super::error::ChangeError;
use super::irq::IrqPlan;
use super::plan::PinPlan;
use super::planned::PlannedChange;
use super::request::Change;
use super::results::ChangeReport;
use super::writer::Writer;
use crate::collect::SourceError;
use crate::model::Figures;

/// Measures afresh what the plan of a change needs.
pub type Inspector = fn(&Change) -> Result<Figures, SourceError>;

impl Writer {
    /// Returns a report for each change, and then one for each remedy that was refused and so left out.
    pub fn fix(
        &self,
        remedies: &[Vec<Change>],
        inspect: Inspector,
        control: &ChangeControl<'_>,
    ) -> Result<Vec<ChangeReport>, ChangeError> {
        self.ensure_enabled()?;
        let (mut changes, mut refusals) = (Vec::new(), Vec::new());
        for remedy in remedies {
            if control.is_cancelled() {
                return Err(ChangeError::Refused("it was cancelled".to_owned()));
            }
            match plan(remedy, inspect).and_then(|planned| self.check(planned)) {
                Ok(planned) => changes.extend(planned),
                Err(error) => {
                    refusals.push(ChangeReport { errors: vec![error.to_string()], ..ChangeReport::default() })
                }
            }
        }
        let reports = if changes.is_empty() { Vec::new() } else { self.apply("check --fix", &changes, control)? };
        Ok([reports, refusals].concat())
    }

    /// A pin that no thread would take must not roll back the other remedies.
    fn check(&self, changes: Vec<PlannedChange>) -> Result<Vec<PlannedChange>, ChangeError> {
        let reports = self.preview(&changes)?;
        let is_refused = |(change, report): &(&PlannedChange, ChangeReport)| {
            matches!(change, PlannedChange::Pin(..)) && !report.has_any_mask()
        };
        let refusal = changes.iter().zip(reports).find(is_refused).map(|(_, report)| report.summary());
        refusal.map_or(Ok(changes), |reason| Err(ChangeError::Refused(reason)))
    }
}

fn plan(remedy: &[Change], inspect: Inspector) -> Result<Vec<PlannedChange>, ChangeError> {
    let mut planned = Vec::new();
    let mut measured: Option<(&Change, Arc<Figures>)> = None;
    for change in remedy {
        let mut figures = || {
            let earlier = measured.take().filter(|(earlier, _)| are_threads_of_one_process(earlier, change));
            let figures = earlier.map_or_else(|| inspect(change).map(Arc::new), |(_, figures)| Ok(figures))?;
            Ok::<_, ChangeError>(measured.insert((change, figures)).1.clone())
        };
        planned.push(match change {
            Change::Pin(request) => {
                let figures = figures()?;
                PlannedChange::Pin(Arc::new(PinPlan::make(request, &figures)), figures.sample.topology.clone())
            }
            Change::MoveIrqs(request) => PlannedChange::Irqs(IrqPlan::make(request, &*figures()?)),
            Change::Setting(change) => PlannedChange::Settings { now: vec![change.clone()], at_boot: Vec::new() },
            Change::UnitProperty { cgroup, assignment } => {
                PlannedChange::UnitProperty { cgroup: cgroup.clone(), assignment: assignment.clone() }
            }
        });
    }
    Ok(planned)
}

fn are_threads_of_one_process(first: &Change, second: &Change) -> bool {
    matches!((first, second), (Change::Pin(first), Change::Pin(second))
        if first.thread.is_some() && second.thread.is_some() && first.processes == second.processes)
}
