//! The tree as rows, for the screen and for reports: a CCD and its only CCX make one row.

use super::{Level, Part, Topology};

impl Topology {
    fn only_ccx(&self, part: Part) -> Option<Part> {
        match (part, self.children(part)) {
            (Part::Ccd(_), &[ccx @ Part::Ccx(_)]) => Some(ccx),
            _ => None,
        }
    }

    /// The part whose row shows this one: the parent CCD for an only CCX, otherwise the part itself.
    pub fn row_of(&self, part: Part) -> Part {
        self.lineage(part).nth(1).filter(|&parent| self.only_ccx(parent).is_some()).unwrap_or(part)
    }

    pub fn rows_below(&self, part: Part) -> &[Part] {
        self.children(self.only_ccx(part).unwrap_or(part))
    }

    /// The rows down to a level, in reading order, each with its indentation.
    pub fn outline(&self, deepest: Level) -> Vec<(usize, Part)> {
        let mut rows = Vec::new();
        let mut pending = vec![(0, Part::Machine)];
        while let Some((indent, part)) = pending.pop() {
            rows.push((indent, part));
            let below = self.rows_below(part).iter().rev().filter(|child| child.level() <= deepest);
            pending.extend(below.map(|&child| (indent + 1, child)));
        }
        rows
    }

    /// The deepest level whose outline has at most `rows` rows.
    pub fn deepest_level_within(&self, rows: usize) -> Level {
        Level::ALL.into_iter().take_while(|&level| self.outline(level).len() <= rows).last().unwrap_or(Level::Machine)
    }
}
