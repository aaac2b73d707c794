//! Fixes a finding in the live view: the preview, the result of the changes, and then whether it is cured.

use super::app::{App, AwaitedCure, Effect, StatusMessage};
use super::views::page::TextPage;
use crate::change::{Change, ChangeError, ChangeReport};
use crate::findings::{FixOutcome, FixPlan};
use crate::report::pin::report_text;

/// The rules look back three intervals, and pages are located every few seconds.
const SAMPLES_TO_WAIT: u32 = 12;

impl App {
    pub(super) fn preview_fix(&mut self) -> Option<Effect> {
        let finding = self.views.findings.selected(self.context())?.clone();
        if !self.may_pin() {
            return None;
        }
        let mut plan = FixPlan::of([&finding], &self.display_data.figures);
        let Some(fix) = plan.fixes.first_mut() else {
            self.inform("epyctop cannot apply this remedy; run its command in a shell".into());
            return None;
        };
        // The answer on this page is about this one finding, also if it is a decision.
        fix.is_chosen = true;
        let entry = |label: &str, text: &String| (label.to_owned(), text.clone());
        let mut entries =
            vec![entry("Seen", &finding.evidence.message), entry("Remedy", &finding.evidence.remedy.command)];
        entries.extend(finding.limits.iter().map(|limits| entry("It is", limits)));
        entries.extend(finding.evidence.remedy.costs.iter().map(|cost| entry("Cost", cost)));
        entries.extend(fix.irreversible.iter().map(|step| entry("Cannot be undone", step)));
        entries.extend(fix.warnings.iter().map(|warning| entry("Warning", warning)));
        let undo = match &finding.evidence.remedy.changes[..] {
            [Change::Pin(pin)] if pin.pages_only => "",
            _ if fix.irreversible.is_empty() => " Afterwards, u undoes it.",
            _ => " Afterwards, u undoes the rest.",
        };
        entries.push(("Next".to_owned(), format!("y applies it, and Esc goes back.{undo}")));
        self.views.page = Some(TextPage::single(&format!("Fix {}?", finding.label()), entries).offering(plan));
        self.message = None;
        None
    }

    pub(super) fn apply_fix(&mut self) -> Option<Effect> {
        let mut plan = self.views.page.take()?.offer?;
        let changes = plan.remedies().concat();
        self.awaited_cure =
            plan.fixes.pop().map(|fix| AwaitedCure { finding: fix.finding, samples_since: None, last_sample_ns: 0 });
        self.inform("Applying the remedy…".into());
        Some(Effect::Fix(changes))
    }

    pub(super) fn report_fix(&mut self, result: Result<Vec<ChangeReport>, ChangeError>) {
        let reports = result
            .unwrap_or_else(|error| vec![ChangeReport { errors: vec![error.to_string()], ..ChangeReport::default() }]);
        let is_complete = reports.iter().all(ChangeReport::is_complete);
        let has_changed = reports.iter().any(ChangeReport::changed_anything);
        if !has_changed {
            self.awaited_cure = None;
        } else if let Some(cure) = &mut self.awaited_cure {
            cure.samples_since = Some(0);
        }
        let text = match (has_changed, is_complete) {
            (true, true) => "Applied; checking again… · u to undo",
            (true, false) => "Applied in part; checking again… · u to undo",
            (false, _) => "Nothing changed",
        };
        self.message = Some(StatusMessage { text: text.into(), is_warning: !is_complete, is_sticky: true });
        if !is_complete {
            let lines = String::from_iter(reports.iter().map(report_text));
            let entries = lines.lines().map(|line| (String::new(), line.to_owned())).collect();
            self.views.page = Some(TextPage::single("What the remedy did", entries));
        }
    }

    /// Says whether the last fix has cured its finding, once the samples since can tell.
    pub fn follow_cure(&mut self) {
        let Some(AwaitedCure { finding, samples_since: Some(samples), last_sample_ns }) = &mut self.awaited_cure else {
            return;
        };
        let (findings, at_ns) = (&self.display_data.findings, self.display_data.figures.sample.at_ns);
        if self.display_data.timeline.is_some() || std::mem::replace(last_sample_ns, at_ns) == at_ns {
            return;
        }
        *samples += 1;
        let (verdict, is_warning) = match findings.check_report.outcome_of(finding) {
            FixOutcome::Cured if *samples > 3 && findings.unconfirmed == 0 => ("Cured", false),
            _ if *samples < SAMPLES_TO_WAIT => return,
            FixOutcome::Cured => ("Cured", false),
            FixOutcome::Remains => ("Not cured", true),
            FixOutcome::Unknown => ("Tab 7 tells whether this is cured", false),
        };
        let text = format!("{verdict}: {} · u to undo", finding.label());
        (self.message, self.awaited_cure) =
            (Some(StatusMessage { text: text.into(), is_warning, is_sticky: true }), None);
    }
}
