//! Moving within a list, and keeping the selected row in view.

use std::ops::Range;

use crate::tui::motion::Motion;

#[derive(Clone, Copy, Debug, Default)]
pub struct ListScroll {
    top: usize,
}

impl ListScroll {
    /// Scrolls the minimum distance to show `index`, and leaves no blank rows that the list could fill.
    pub fn follow(&mut self, index: usize, length: usize, page: usize) {
        self.top = self.top.max((index + 1).saturating_sub(page)).min(index).min(length.saturating_sub(page));
    }

    pub fn visible<T>(self, rows: &[T], page: usize) -> &[T] {
        &rows[self.range(rows.len(), page)]
    }

    fn range(self, length: usize, page: usize) -> Range<usize> {
        self.top.min(length)..(self.top + page).min(length)
    }

    /// The visible range, such as `17-32 of 410`. None if all rows are visible.
    pub fn position(self, length: usize, page: usize) -> Option<String> {
        let range = self.range(length, page);
        (range.len() < length && !range.is_empty()).then(|| format!("{}-{} of {length}", range.start + 1, range.end))
    }
}

/// Scrolls through lines that have no cursor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pager {
    top: usize,
}

impl Pager {
    pub fn step(&mut self, motion: Motion, length: usize, page: usize) {
        self.top = motion.apply(self.top, length.saturating_sub(page) + 1, page);
    }

    pub fn refresh(&mut self, length: usize, page: usize) {
        self.top = self.top.min(length.saturating_sub(page));
    }

    pub fn visible<T>(self, mut lines: Vec<T>) -> Vec<T> {
        lines.split_off(self.top.min(lines.len()))
    }

    pub fn tab_bar_note(self, length: usize, page: usize) -> Option<String> {
        (self.top + page < length).then(|| "↓ more".to_owned())
    }
}
