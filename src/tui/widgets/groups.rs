//! A list of groups that unfold into their members.

use std::collections::BTreeSet;

use super::ListCursor;
use crate::tui::keys::Action;
use crate::tui::motion::Motion;

/// A group, or one member of it.
pub type GroupPosition<G, M> = (G, Option<M>);

pub struct GroupList<G, M> {
    cursor: ListCursor<GroupPosition<G, M>>,
    open: BTreeSet<G>,
}

impl<G, M> Default for GroupList<G, M> {
    fn default() -> Self {
        Self { cursor: ListCursor::default(), open: BTreeSet::new() }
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

    pub fn selected(&self) -> Option<&GroupPosition<G, M>> {
        self.cursor.selected.as_ref()
    }

    pub fn select(&mut self, group: Option<G>) {
        self.cursor.selected = group.map(|group| (group, None));
    }

    pub fn is_on(&self, row: &GroupPosition<G, M>) -> bool {
        self.cursor.is_on(row)
    }

    pub fn refresh(&mut self, rows: &[GroupPosition<G, M>], page: usize) {
        self.cursor.refresh(rows, page);
    }

    pub fn visible<'a>(&self, rows: &'a [GroupPosition<G, M>], page: usize) -> &'a [GroupPosition<G, M>] {
        self.cursor.visible(rows, page)
    }

    pub fn position(&self, length: usize, page: usize) -> Option<String> {
        self.cursor.position(length, page)
    }

    /// The indentation and the fold mark of a row.
    pub fn lead(&self, (group, member): &GroupPosition<G, M>) -> &'static str {
        match member {
            Some(_) => "   ",
            None if self.open.contains(group) => "▾ ",
            None => "▸ ",
        }
    }

    pub fn act(&mut self, action: Action, rows: &[GroupPosition<G, M>], page: usize) {
        let Some((group, member)) = self.cursor.selected.clone() else { return };
        let is_open = self.open.contains(&group);
        match action {
            Action::Move(Motion::Right) | Action::Open if !is_open => drop(self.open.insert(group)),
            Action::Open if member.is_some() => {}
            Action::Move(Motion::Left) | Action::Open => {
                self.open.remove(&group);
                self.cursor.selected = Some((group, None));
            }
            Action::Move(motion) => self.cursor.step(motion, rows, page),
            _ => {}
        }
    }

    /// Selects the row at `y`, counted from the heading. A click on its fold mark folds it too.
    pub fn click(&mut self, x: usize, y: usize, rows: &[GroupPosition<G, M>], page: usize) {
        if self.cursor.click(y, rows, page) && x < 2 {
            self.act(Action::Open, rows, page);
        }
    }
}
