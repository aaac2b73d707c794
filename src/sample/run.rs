//! What a long history needs beyond the counters: runs, peaks of demand, and epyctop's own changes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::Text;

/// An unbroken series of samples. Counters and monotonic times can be subtracted only within one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The first half of the kernel's boot id.
    pub boot: Option<u64>,
    /// Changes with a suspend, and in a history with every gap.
    pub number: u32,
}

impl Run {
    pub fn is_of_another_boot(self, other: Self) -> bool {
        self.boot.zip(other.boot).is_some_and(|(own, other)| own != other)
    }
}

/// The highest demand of each workload from some earlier sample up to the one that holds this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PeakSpan {
    pub since_ns: u64,
    /// By the workload's key, in hundredths of a CPU.
    pub centi_cpus: BTreeMap<Text, u32>,
}

/// A transaction that has entered or left the undo log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnChange {
    /// As `undo` takes it.
    pub id: Text,
    pub time: Timestamp,
    /// The command that made it.
    pub label: Text,
    /// What it changed. Redaction drops it.
    pub summary: Option<Text>,
    pub is_undone: bool,
}
