//! Reports the result of a pin, migration or undo in the status line, and on a page if there are details.

use super::app::{App, StatusMessage};
use super::views::page::{PageSection, TextPage};
use crate::change::{IrqReport, JobResult, Migration, ProcessReport};

impl App {
    pub fn report(&mut self, done: JobResult) {
        self.moving = None;
        let (result, verb, hint) = match done {
            JobResult::Moving(progress) => {
                (self.moving, self.message) = (Some(progress), None);
                return;
            }
            JobResult::Pinned(result) => (result, "Pinned", " · u to undo".to_owned()),
            JobResult::Undone(result, next) => {
                (result, "Restored", next.map(|next| format!(" · u to undo pid {}", next.pid)).unwrap_or_default())
            }
            JobResult::Routed(report) => return self.report_routes(report, "Moved", " · u to undo"),
            JobResult::RoutesRestored(report) => return self.report_routes(report, "Restored", ""),
            JobResult::NothingToUndo => return self.inform("There is no pin to undo".into()),
        };
        let report = match result {
            Ok(report) => report,
            Err(error) => return self.warn(format!("Nothing changed: {error}")),
        };
        let text = match report.changed_anything() {
            true => format!("{verb} {}{hint}", report.summary()),
            false => format!("Could not move {}", report.summary()),
        };
        self.message = Some(StatusMessage { text: text.into(), is_warning: !report.is_complete(), is_sticky: true });
        if !report.is_complete() || !report.notes.is_empty() {
            let mut sections: Vec<PageSection> = report.processes.iter().map(process_section).collect();
            if !report.notes.is_empty() {
                let entries = report.notes.into_iter().map(|note| ("!".to_owned(), note)).collect();
                sections.insert(0, PageSection { title: "Note".to_owned(), entries });
            }
            self.views.page = Some(TextPage::new(sections));
        }
    }

    fn report_routes(&mut self, report: IrqReport, verb: &str, hint: &str) {
        let text = if report.moved.is_empty() {
            "No interrupt was moved".to_owned()
        } else {
            format!("{verb} {}{hint}", report.summary())
        };
        self.message =
            Some(StatusMessage { text: text.into(), is_warning: !report.refused.is_empty(), is_sticky: true });
        if !report.refused.is_empty() {
            let entries = report.refused.into_iter().map(|(irq, reason)| (format!("IRQ {irq}"), reason)).collect();
            self.views.page = Some(TextPage::single("Interrupts that were not moved", entries));
        }
    }
}

/// What happened to a process's pages, and to each of its threads.
fn process_section(process: &ProcessReport) -> PageSection {
    let pages = process.migration.iter().flat_map(Migration::sentences).map(|sentence| ("Pages".to_owned(), sentence));
    let threads =
        process.outcome.threads.iter().map(|(tid, (name, result))| (format!("{tid} {name}"), result.describe()));
    PageSection {
        title: format!("What the kernel did with {} {}", process.name, process.id.pid),
        entries: pages.chain(threads).collect(),
    }
}
