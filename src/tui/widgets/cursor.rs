//! The cursor of a list. It stays on its item, not on its row.

use super::ListScroll;
use crate::tui::motion::Motion;

pub struct ListCursor<T> {
    pub selected: Option<T>,
    scroll: ListScroll,
}

impl<T> Default for ListCursor<T> {
    fn default() -> Self {
        Self { selected: None, scroll: ListScroll::default() }
    }
}

impl<T: Clone + PartialEq> ListCursor<T> {
    pub fn is_on(&self, item: &T) -> bool {
        self.selected.as_ref() == Some(item)
    }

    pub fn visible<'a, R>(&self, rows: &'a [R], page: usize) -> &'a [R] {
        self.scroll.visible(rows, page)
    }

    /// The visible range, such as `17-32 of 410`. None if all rows are visible.
    pub fn position(&self, length: usize, page: usize) -> Option<String> {
        self.scroll.position(length, page)
    }

    fn index(&self, rows: &[T]) -> Option<usize> {
        rows.iter().position(|row| self.is_on(row))
    }

    /// Scrolls to the selection. A removed item stays selected, so that a key cannot act on another by accident.
    pub fn refresh(&mut self, rows: &[T], page: usize) {
        self.selected = self.selected.take().or_else(|| rows.first().cloned());
        self.scroll.follow(self.index(rows).unwrap_or(0), rows.len(), page);
    }

    pub fn step(&mut self, motion: Motion, rows: &[T], page: usize) {
        let index = self.index(rows).map_or(0, |index| motion.apply(index, rows.len(), page));
        self.selected = rows.get(index).cloned().or(self.selected.take());
    }

    /// Selects the row at `y`, counted from the heading. Returns whether there is one.
    pub fn click(&mut self, y: usize, rows: &[T], page: usize) -> bool {
        let row = y.checked_sub(1).and_then(|y| self.visible(rows, page).get(y));
        row.inspect(|&row| self.selected = Some(row.clone())).is_some()
    }
}
