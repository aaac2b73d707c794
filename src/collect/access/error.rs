//! Why a source of counters cannot be used, and what the operator can do about it.

use crate::sample::SourceStatus;
use crate::sys;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}{}", .remedy.map(|remedy| format!("; {remedy}")).unwrap_or_default())]
pub struct SourceError {
    pub reason: String,
    pub remedy: Option<&'static str>,
    /// The source exists, and only permission is missing.
    pub is_permission_error: bool,
}

impl SourceError {
    pub fn new(reason: impl Into<String>, remedy: Option<&'static str>) -> Self {
        Self { reason: reason.into(), remedy, is_permission_error: false }
    }

    /// For what cannot be read without interrupting a skipped CPU.
    pub fn skipped_cpus(reason: impl Into<String>) -> Self {
        Self::new(reason, Some("add --skip-cpus none"))
    }

    /// `grant` is the remedy for a root that lacks a capability, as in a container.
    pub fn denial(reason: impl Into<String>, grant: &'static str) -> Self {
        let remedy = if sys::effective_uid() == 0 { grant } else { "run as root" };
        Self { reason: reason.into(), remedy: Some(remedy), is_permission_error: true }
    }

    /// Explains the failure of two sources. Where one only lacks permission, the other does not matter.
    pub fn and(self, other: Self) -> Self {
        match (self.is_permission_error, other.is_permission_error) {
            (true, _) => self,
            (_, true) => other,
            _ => Self::new(format!("{}, and {}", self.reason, other.reason), self.remedy.or(other.remedy)),
        }
    }

    /// The status of figures that, because of this error, come from a fallback source or from none.
    pub fn status(&self, used: Option<&str>) -> SourceStatus {
        SourceStatus { used: used.map(From::from), ..SourceStatus::missing(&self.reason, self.remedy) }
    }
}
