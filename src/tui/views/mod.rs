//! One file or folder for each view. A view holds its own state, and lays itself out from that and a [`ViewContext`].

pub mod devices;
pub mod findings;
pub mod guests;
pub mod help;
pub mod map;
pub mod memory;
mod outline;
pub mod page;
mod panel;
pub mod picker;
mod traffic;
pub mod tree;
pub mod workloads;

use ratatui::text::Line;

use super::keys::{Action, KeyScope};
use super::theme::Theme;
use super::widgets::{self, ViewSize, graph};
use crate::feed::Findings;
use crate::ids::{CpuSet, ProcessId};
use crate::model::{Figures, LoadHistory};
use crate::text::wrap;

/// The data and settings that a view needs to draw itself.
#[derive(Clone, Copy)]
pub struct ViewContext<'a> {
    pub figures: &'a Figures,
    pub trend: &'a LoadHistory,
    pub findings: &'a Findings,
    pub may_pin: bool,
    /// Whether it shows the present of this machine.
    pub is_live: bool,
    pub theme: Theme,
    pub area: ViewSize,
    pub chosen: Option<WorkloadSelection>,
}

/// What is selected in the Workloads tab. The Map marks it.
#[derive(Clone, Copy)]
pub struct WorkloadSelection {
    pub process: ProcessId,
    /// The selection is the whole workload of that process.
    pub is_workload: bool,
}

impl ViewContext<'_> {
    /// The number of node rows in a panel. It depends only on the machine and the screen, so that the list above the
    /// panel does not resize when the selection changes.
    fn node_rows(self) -> usize {
        self.figures.topology().nodes().len().clamp(1, (self.area.height / 5).max(2))
    }

    /// The intervals that a graph of the full width shows, and the cells of each.
    fn graph_span(self) -> (usize, usize) {
        let width = self.area.width.saturating_sub(graph::SCALE_WIDTH);
        let cells = width.div_ceil(LoadHistory::LENGTH).max(1);
        (width / cells, cells)
    }

    /// A message that replaces a view which has nothing to show.
    fn notice(self, text: &str) -> Vec<Line<'static>> {
        let lines = [""].into_iter().chain(wrap(text, self.area.width));
        lines.map(|line| Line::styled(line.to_owned(), self.theme.dim())).collect()
    }

    fn rule(self, facts: impl IntoIterator<Item = Option<String>>) -> Line<'static> {
        widgets::rule(facts, self.area.width, self.theme)
    }

    /// A line of the labelled facts that are known.
    fn facts(self, facts: &[(&str, Option<String>)]) -> Line<'static> {
        let known = facts.iter().filter_map(|(label, value)| Some((label, value.clone()?)));
        widgets::facts(known, self.area.width, self.theme)
    }
}

/// The content between the tab bar and the status line: a tab, the picker or a text page.
pub trait View {
    fn scope(&self) -> KeyScope;

    /// Handles an action, or ignores it if it does not apply to this view.
    fn act(&mut self, action: Action, context: ViewContext<'_>);

    fn click(&mut self, _x: usize, _y: usize, _context: ViewContext<'_>) {}

    /// Filters a list by the text in the prompt.
    fn filter(&mut self, _text: &str, _context: ViewContext<'_>) {}

    /// Updates the cursor and scroll position after new figures, a resize or an action.
    fn refresh(&mut self, context: ViewContext<'_>);

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>>;

    /// What its columns and marks mean, for the help.
    fn explanations(&self, _context: ViewContext<'_>) -> Vec<(String, String)> {
        Vec::new()
    }

    /// All that is known of the selection, with nothing cut off.
    fn details(&self, _context: ViewContext<'_>) -> Vec<(String, String)> {
        Vec::new()
    }

    /// The orders that [`Action::SortBy`] chooses among, each with whether it is the present one.
    fn sort_choices(&self, _context: ViewContext<'_>) -> Vec<(String, bool)> {
        Vec::new()
    }

    /// A short note for the right end of the tab bar.
    fn tab_bar_note(&self, _context: ViewContext<'_>) -> Option<String> {
        None
    }

    /// The CPUs under the cursor.
    fn cpus(&self, _context: ViewContext<'_>) -> CpuSet {
        CpuSet::default()
    }
}

/// The line shown in place of the details of a process that is not in the sample.
fn missing_process(process: ProcessId, context: ViewContext<'_>) -> Line<'static> {
    let state = if context.figures.processes.is_empty() { "has not been read yet" } else { "is not running" };
    context.rule([Some(format!("Process {} {state}", process.pid))])
}

fn entries<const N: usize>(texts: [(&str, &str); N]) -> Vec<(String, String)> {
    texts.map(|(label, text)| (label.to_owned(), text.to_owned())).into()
}
