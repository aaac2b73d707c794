//! Applies the changes of several remedies in order, as one group that a single undo takes back.

use std::cell::LazyCell;

use super::control::ChangeControl;
use super::error::ChangeError;
use super::irq::IrqPlan;
use super::pin::set_unit;
use super::plan::PinPlan;
use super::request::Change;
use super::results::ChangeReport;
use super::unit::SavedUnit;
use super::writer::Writer;
use crate::model::Figures;

/// Measures afresh what the plan of a change needs.
pub type Inspector = fn(&Change) -> Result<Figures, String>;

impl Writer {
    /// Returns a report for each change that was tried, all with the group's `batch`. A change that fails has the reason
    /// in its report, and the later ones are still tried.
    pub fn fix(
        &self,
        changes: &[Change],
        inspect: Inspector,
        control: &ChangeControl<'_>,
    ) -> Result<Vec<ChangeReport>, ChangeError> {
        self.ensure_enabled()?;
        let batch = ChangeReport::of_new_batch().batch;
        let mut writer = self.clone();
        writer.group = Some(batch);
        let failed = |error: String| ChangeReport { batch, errors: vec![error], ..ChangeReport::default() };
        let mut reports = Vec::new();
        // An earlier change may have widened a cpuset or moved pages, so each is planned only when its turn comes.
        for run in changes.chunk_by(are_threads_of_one_process) {
            let figures = LazyCell::new(|| inspect(&run[0]));
            let figures = || figures.as_ref().map_err(|reason| ChangeError::Refused(reason.clone()));
            for change in run {
                if control.is_cancelled() {
                    reports.push(failed("the remaining steps were cancelled".to_owned()));
                    return Ok(reports);
                }
                let result = writer.apply(change, figures, control);
                reports.push(ChangeReport { batch, ..result.unwrap_or_else(|error| failed(error.to_string())) });
            }
        }
        Ok(reports)
    }

    fn apply<'a>(
        &self,
        change: &Change,
        figures: impl Fn() -> Result<&'a Figures, ChangeError>,
        control: &ChangeControl<'_>,
    ) -> Result<ChangeReport, ChangeError> {
        match change {
            Change::Pin(request) => self.pin(&PinPlan::make(request, figures()?), figures()?.topology(), control),
            Change::MoveIrqs(request) => match IrqPlan::make(request, figures()?) {
                IrqPlan { refusal: Some(reason), .. } => Err(ChangeError::Refused(reason)),
                plan => self.move_irqs(&plan, control),
            },
            Change::Setting(change) => self.set_all(std::slice::from_ref(change), &self.begin(control)?),
            Change::UnitProperty { unit, assignment } => {
                let (journal, report) = (self.begin(control)?, ChangeReport::of_new_batch());
                let saved = SavedUnit::of_assignment(unit, assignment, &self.root).map_err(ChangeError::Refused)?;
                Ok(ChangeReport { properties: set_unit(saved, &journal, report.batch, &self.root)?, ..report })
            }
        }
    }
}

fn are_threads_of_one_process(first: &Change, second: &Change) -> bool {
    matches!((first, second), (Change::Pin(first), Change::Pin(second))
        if first.thread.is_some() && second.thread.is_some() && first.processes == second.processes)
}
