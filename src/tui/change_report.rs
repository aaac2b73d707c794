//! Reports the result of a pin, migration or undo in the status line, and on a page if there are details.

use super::app::{App, StatusMessage};
use super::views::page::{PageSection, TextPage};
use crate::change::{ChangeError, JobResult, Migration, PAGES_STAY, ProcessReport};

impl App {
    pub fn report(&mut self, result: JobResult) {
        self.progress = None;
        let (result, verb, hint) = match result {
            JobResult::Progress(progress) => {
                (self.progress, self.message) = (Some(progress), None);
                return;
            }
            JobResult::Fixed(result) => return self.report_fix(result),
            JobResult::Balanced(result) => return self.report_balance(result),
            JobResult::Applied(Ok(report)) if report.processes.is_empty() => (Ok(report), "Moved", " · u to undo"),
            JobResult::Applied(result) => (result, "Pinned", " · u to undo"),
            JobResult::Undone(result, true) => (result, "Restored", " · u undoes the change before"),
            JobResult::Undone(result, false) => (result, "Restored", ""),
            JobResult::NothingToUndo => return self.inform("There is no change to undo".into()),
        };
        let mut report = match result {
            Ok(report) => report,
            Err(ChangeError::Failed(_, report)) if !report.processes.is_empty() => *report,
            Err(error @ ChangeError::NotRestored { .. }) => return self.warn(error.to_string()),
            Err(error) => return self.warn(format!("Nothing changed: {error}")),
        };
        report.notes.retain(|note| note != PAGES_STAY);
        let text = if report.changed_anything() {
            format!("{verb} {}{hint}", report.summary())
        } else {
            format!("Nothing changed: {}", report.summary())
        };
        self.message = Some(StatusMessage { text: text.into(), is_warning: !report.is_complete(), is_sticky: true });
        if !report.is_complete() || !report.notes.is_empty() {
            let messages = [("Errors", report.errors), ("Notes", report.notes)].into_iter();
            let messages = messages.filter(|(_, messages)| !messages.is_empty()).map(|(title, messages)| PageSection {
                title: title.to_owned(),
                entries: messages.into_iter().map(|message| ("!".to_owned(), message)).collect(),
            });
            let total = report.total_migration.iter().map(|migration| PageSection {
                title: "All processes together".to_owned(),
                entries: migration.sentences().into_iter().map(|sentence| ("Pages".to_owned(), sentence)).collect(),
            });
            self.views.page = Some(TextPage::new(
                messages.chain(total).chain(report.processes.iter().map(process_section)).collect(),
            ));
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
