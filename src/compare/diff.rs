//! What differs between two recordings, two results of `bench`, or two hosts.

use serde::Serialize;

use super::measured::{Incomparable, Outcome};
use crate::findings::Severity;
use crate::model::{Figure, Unit};

#[derive(Debug, Default)]
pub struct Diff {
    /// What each side is, such as `0:30 of db-07`.
    pub sides: [String; 2],
    /// If not, only totals are compared.
    pub is_same_machine: bool,
    /// Whether the sides hold no figures to compare, as two sysroots do.
    pub is_of_hosts: bool,
    /// The intervals of the shorter recording, if those are so few that only a drastic change shows.
    pub too_few_intervals: Option<usize>,
    /// Every figure that both sides have measured alike, the changed ones first, and then the most telling.
    pub changes: Vec<FigureChange>,
    pub not_compared: Vec<UncomparedFigure>,
    pub placements: Vec<ValueChange>,
    pub settings: SettingChanges,
    pub findings_gone: Vec<FindingChange>,
    pub findings_new: Vec<FindingChange>,
    /// Limits of the comparison, as sentences.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct FigureName {
    /// `workload`, a level of the tree, or a kind of benchmark.
    pub kind: &'static str,
    /// For programs: a workload's name, or a selector.
    pub part: String,
    /// The same for people.
    pub label: String,
    pub metric: String,
    pub heading: String,
    pub unit: Unit,
}

#[derive(Debug)]
pub struct FigureChange {
    pub name: FigureName,
    pub before: Figure,
    pub after: Figure,
    pub outcome: Outcome,
    /// Whether a short report can leave it out.
    pub is_detail: bool,
}

impl FigureChange {
    pub fn is_significant(&self) -> bool {
        self.outcome == Outcome::Changed
    }

    /// The difference as a share of the larger value.
    pub fn relative_size(&self) -> f64 {
        (self.after.value - self.before.value).abs() / self.before.value.max(self.after.value).max(f64::MIN_POSITIVE)
    }
}

#[derive(Debug)]
pub struct UncomparedFigure {
    pub name: FigureName,
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub reason: Incomparable,
}

#[derive(Debug, Default)]
pub struct SettingChanges {
    /// Those that matter most come first.
    pub changed: Vec<ValueChange>,
    /// How many are known to be equal.
    pub equal: usize,
    /// The names of those that could not be compared.
    pub unknown: Vec<String>,
    /// The names of those that neither side shows, which matters only where the hosts are the subject.
    pub(super) absent: Vec<String>,
}

/// A setting or a placement that differs. The JSON of `diff` has these fields.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Value"))]
pub struct ValueChange {
    /// Set for a placement.
    pub workload: Option<String>,
    pub name: String,
    pub before: String,
    pub after: String,
}

impl ValueChange {
    /// None if the two are equal, or if either is unknown.
    pub(super) fn between(name: &str, before: Option<String>, after: Option<String>) -> Option<Self> {
        let (before, after) = before.zip(after).filter(|(before, after)| before != after)?;
        Some(Self { workload: None, name: name.to_owned(), before, after })
    }
}

impl SettingChanges {
    pub(super) fn add(&mut self, name: &str, before: Option<String>, after: Option<String>) {
        if before.is_none() && after.is_none() {
            self.absent.push(name.to_owned());
        } else if before.is_none() || after.is_none() {
            self.unknown.push(name.to_owned());
        } else if before == after {
            self.equal += 1;
        } else {
            self.changed.extend(ValueChange::between(name, before, after));
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FindingChange {
    pub id: String,
    pub level: Severity,
    pub workload: Option<String>,
    pub message: String,
}

impl Diff {
    /// Keeps the findings of each side that the other side has looked for. `was_checked` gets that other side's index.
    pub(super) fn set_findings(&mut self, only_in: [Vec<FindingChange>; 2], was_checked: impl Fn(usize, &str) -> bool) {
        let [gone, new] = only_in;
        [self.findings_gone, self.findings_new] = [(gone, 1), (new, 0)].map(|(mut findings, other)| {
            let unchecked = findings.extract_if(.., |it| !was_checked(other, &it.id));
            let mut unchecked = Vec::from_iter(unchecked.map(|it| it.id));
            unchecked.sort();
            unchecked.dedup();
            if !unchecked.is_empty() {
                let (found, not_checked) = if other == 1 { ("before", "after") } else { ("after", "before") };
                self.notes.push(format!("Found {found}, and not checked {not_checked}: {}.", unchecked.join(", ")));
            }
            findings.sort_by_key(|finding| finding.level);
            findings
        });
    }
}
