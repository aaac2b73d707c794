//! What differs between two recordings, or between two results of `bench`.

use serde::Serialize;

use crate::findings::Severity;
use crate::model::{Figure, Unit};

#[derive(Debug, Default)]
pub struct Diff {
    /// What each side is, such as `0:30 of db-07`.
    pub sides: [String; 2],
    /// If not, only totals are compared.
    pub is_same_machine: bool,
    /// Every figure that both sides have, the significant ones first, and then the most telling.
    pub changes: Vec<FigureChange>,
    pub placements: Vec<ValueChange>,
    pub settings: Vec<ValueChange>,
    pub findings_gone: Vec<FindingChange>,
    pub findings_new: Vec<FindingChange>,
    /// Limits of the comparison, as sentences.
    pub notes: Vec<String>,
}

#[derive(Debug)]
pub struct FigureChange {
    /// `workload`, a level of the tree, or a kind of benchmark.
    pub kind: &'static str,
    /// For programs: a workload's name, or a selector.
    pub part: String,
    /// The same for people.
    pub label: String,
    pub metric: String,
    pub heading: String,
    pub unit: Unit,
    pub before: Figure,
    pub after: Figure,
    /// Whether it is beyond the noise, and large enough to matter.
    pub is_significant: bool,
    /// Whether a short report can leave it out.
    pub is_detail: bool,
}

impl FigureChange {
    /// The difference as a share of the larger value.
    pub fn relative_size(&self) -> f64 {
        (self.after.value - self.before.value).abs() / self.before.value.max(self.after.value).max(f64::MIN_POSITIVE)
    }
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

#[derive(Clone, Debug, PartialEq)]
pub struct FindingChange {
    pub id: String,
    pub level: Severity,
    pub workload: Option<String>,
    pub message: String,
}
