//! A list of groups that unfold into their members. The cursor stays on its item, not on its row.

use std::collections::BTreeSet;

use super::ListScroll;
use crate::tui::keys::Action;
use crate::tui::motion::Motion;

/// A group, or one member of it.
pub type GroupPosition<G, M> = (G, Option<M>);

pub struct GroupList<G, M> {
    pub selected: Option<GroupPosition<G, M>>,
    open: BTreeSet<G>,
    scroll: ListScroll,
}

impl<G, M> Default for GroupList<G, M> {
    fn default() -> Self {
        Self { selected: None, open: BTreeSet::new(), scroll: ListScroll::default() }
    }
}

impl<G: Clone + Ord, M: Clone + PartialEq> GroupList<G, M> {
    /// The rows of the list: every group, and the members of open groups.
    pub fn rows(&self, groups: impl IntoIterator<Item = (G, Vec<M>)>) -> Vec<GroupPosition<G, M>> {
        let mut rows = Vec::new();
        for (group, members) in groups {
            rows.push((group.clone(), None));
            if self.open.contains(&group) {
                rows.extend(members.into_iter().map(|member| (group.clone(), Some(member))));
            }
        }
        rows
    }

    /// The indentation and the fold mark of a row.
    pub fn lead(&self, (group, member): &GroupPosition<G, M>) -> &'static str {
        match member {
            Some(_) => "   ",
            None if self.open.contains(group) => "▾ ",
            None => "▸ ",
        }
    }

    pub fn is_selected(&self, place: &GroupPosition<G, M>) -> bool {
        self.selected.as_ref() == Some(place)
    }

    fn index(&self, rows: &[GroupPosition<G, M>]) -> Option<usize> {
        rows.iter().position(|row| self.is_selected(row))
    }

    /// Scrolls to the selection. A removed item stays selected, so that a key cannot act on another by accident.
    pub fn refresh(&mut self, rows: &[GroupPosition<G, M>], page: usize) {
        self.selected = self.selected.take().or_else(|| rows.first().cloned());
        self.scroll.follow(self.index(rows).unwrap_or(0), rows.len(), page);
    }

    pub fn act(&mut self, action: Action, rows: &[GroupPosition<G, M>], page: usize) {
        let Some((group, member)) = self.selected.clone() else { return };
        let is_open = self.open.contains(&group);
        match action {
            Action::Move(Motion::Right) | Action::Open if !is_open => drop(self.open.insert(group)),
            Action::Open if member.is_some() => {}
            Action::Move(Motion::Left) | Action::Open => {
                self.open.remove(&group);
                self.selected = Some((group, None));
            }
            Action::Move(motion) => {
                let index = self.index(rows).map_or(0, |index| motion.apply(index, rows.len(), page));
                self.selected = rows.get(index).cloned().or(Some((group, member)));
            }
            _ => {}
        }
    }

    /// Selects the row at `y`, counted from the heading. A click on its fold mark folds it too.
    pub fn click(&mut self, x: usize, y: usize, rows: &[GroupPosition<G, M>], page: usize) {
        if let Some(row) = y.checked_sub(1).and_then(|y| self.visible(rows, page).get(y)) {
            self.selected = Some(row.clone());
            if x < 2 {
                self.act(Action::Open, rows, page);
            }
        }
    }

    pub fn visible<'a>(&self, rows: &'a [GroupPosition<G, M>], page: usize) -> &'a [GroupPosition<G, M>] {
        self.scroll.visible(rows, page)
    }

    pub fn position(&self, rows: usize, page: usize) -> Option<String> {
        self.scroll.position(rows, page)
    }
}
