//! A pin as a step of a transaction.

use super::saved::MasksStep;
use crate::change::control::ChangeControl;
use crate::change::host::Host;
use crate::change::results::{ChangeReport, LoggedChange, and_more};
use crate::change::step::kind::{Phase, Restore, StepKind, Subject, Subjects};
use crate::change::step_error::StepError;
use crate::ids::ProcessId;
use crate::text::Text;

impl MasksStep {
    /// The processes that were pinned and still run or, if none does, those that have the pin from them. Only the second
    /// takes reading all of `/proc`.
    fn running(&self, host: &dyn Host) -> Vec<(ProcessId, Text)> {
        let with_name = |id| match host.open(id) {
            Ok(threads) => threads.filter(|threads| threads.is_alive()).map(|threads| (id, threads.name())),
            // What cannot be read may well be running.
            Err(_) => Some((id, "process".into())),
        };
        let pinned = Vec::from_iter(self.processes.iter().filter_map(|process| with_name(process.id)));
        if !pinned.is_empty() || !self.covers_new_processes() {
            return pinned;
        }
        let heirs = self.relatives(host).into_iter().filter_map(|(id, ancestor)| self.heir(host, id, ancestor));
        heirs.filter_map(|heir| with_name(heir.id)).collect()
    }
}

impl StepKind for MasksStep {
    fn phase(&self) -> Phase {
        Phase::Masks
    }

    fn preview(&self, host: &dyn Host, report: &mut ChangeReport) {
        self.predict(host, report);
    }

    fn apply(&mut self, host: &dyn Host, _: &ChangeControl<'_>, report: &mut ChangeReport) -> Result<bool, StepError> {
        self.pin(host, report)
    }

    fn prepare_restore(&mut self, host: &dyn Host) {
        if let Some(online) = host.cpu_list("online") {
            self.offline_during_undo = &self.offline_during_undo | &(&self.online - &online);
        }
    }

    fn restore(&mut self, restore: &Restore<'_>, report: &mut ChangeReport) -> bool {
        self.unpin(restore, report)
    }

    fn subjects(&self, host: &dyn Host) -> Subjects {
        let mut ids = Vec::from_iter(self.running(host).into_iter().map(|(id, _)| id));
        if ids.is_empty() {
            return Subjects::new();
        }
        // One that has another mask may get this pin's again, when the pin that gave it that is undone.
        if self.covers_new_processes() {
            ids.extend(self.relatives(host).into_iter().map(|(id, _)| id));
        }
        ids.into_iter().map(Subject::Process).chain(self.workload_subject()).collect()
    }

    fn names(&self, _: &dyn Host) -> Subjects {
        self.workload_subject().into_iter().collect()
    }

    fn describe(&self, host: &dyn Host, entry: &mut LoggedChange) {
        let running = self.running(host);
        let Some((first, name)) = running.first() else { return };
        let processes = || format!("{name} {}{}", first.pid, and_more(running.len()));
        let whom = self.workload.as_ref().map_or_else(processes, Text::to_string);
        entry.clauses.push(format!("pinned {whom} to CPU {}", self.cpus));
        entry.pids.extend(running.iter().map(|(id, _)| id.pid));
        entry.cpus = &entry.cpus | &self.cpus;
    }
}
