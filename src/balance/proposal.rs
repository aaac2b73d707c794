//! What `balance` proposes, and the changes that it takes.

use std::fmt;
use std::sync::Arc;

use super::outlook::Outlook;
use crate::change::{OptionStyle, PinPlan, PinRequest, PlannedChange};
use crate::ids::CpuSet;
use crate::model::{Figures, WorkloadKey};
use crate::text::count;

/// The warnings of a pin that hold although its neighbours move too.
const WARNINGS: [&str; 7] =
    ["cpuset", "shared-memory", "memory-nodes", "memory-policy", "thread-masks", "other-masks", "numad"];

#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    /// The highest peak first.
    pub workloads: Vec<ProposedWorkload>,
    pub before: Outlook,
    pub after: Outlook,
    pub peak_source: PeakSource,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProposedWorkload {
    pub key: WorkloadKey,
    pub name: String,
    /// The word of the shell that names it.
    pub target: String,
    pub peak_cpus: f64,
    pub before: CpuSet,
    pub after: CpuSet,
    /// The CPUs that it ran on.
    pub runs_on: CpuSet,
    /// Why it gets no new place. If it has a pin as well, that frees it, moves its pages or makes its place last.
    pub reason: Option<StayReason>,
    /// None where its pages are unknown.
    pub bytes_to_move: Option<u64>,
    /// None if nothing about it changes.
    pub pin: Option<PinRequest>,
    /// Whether the pin only gives more CPUs to a workload that `balance` has confined.
    pub is_safe: bool,
    /// Under `--persist`, what makes its place last where epyctop cannot.
    pub lasting_advice: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StayReason {
    WellPlaced,
    /// With the setting that places it.
    PlacedBy(String),
    IsInit,
    OneL3,
    NeedsCores(usize),
    NeedsMemory,
    FixedPages,
    SmallCpuset,
    SmallSelector,
    HostTooFull,
    NoRoom,
}

impl fmt::Display for StayReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WellPlaced => "it is placed well",
            Self::PlacedBy(setting) => return write!(f, "{setting} places it"),
            Self::IsInit => "all that it starts would inherit its CPUs",
            Self::OneL3 => "the host has only one L3",
            Self::NeedsCores(cores) => return write!(f, "it needs {}, more than a node", count(*cores, "core")),
            Self::NeedsMemory => "it needs more memory than a node",
            Self::FixedPages => "its pages are on several nodes, and cannot move",
            Self::SmallCpuset => "its cpuset has too few cores",
            Self::SmallSelector => "--cpus has too few cores in a node",
            Self::HostTooFull => "the host is too full for a gain",
            Self::NoRoom => "no node has the L3s and the memory left",
        })
    }
}

/// Each has the seconds that the peaks are from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PeakSource {
    History(f64),
    Recording(f64),
    Watch(f64),
}

impl PeakSource {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::History(_) => "history",
            Self::Recording(_) => "recording",
            Self::Watch(_) => "watch",
        }
    }

    pub fn seconds(self) -> f64 {
        let (Self::History(seconds) | Self::Recording(seconds) | Self::Watch(seconds)) = self;
        seconds
    }

    pub fn sentence(self) -> String {
        let units = [(86_400.0, "day"), (3600.0, "hour"), (60.0, "minute")];
        let (seconds, unit) =
            units.into_iter().find(|(seconds, _)| self.seconds() >= 2.0 * seconds).unwrap_or((1.0, "second"));
        let span = count((self.seconds() / seconds).round() as usize, unit);
        match self {
            Self::History(_) => format!("Peaks are from {span} of history."),
            Self::Recording(_) => format!("Peaks are from {span} of the recording."),
            Self::Watch(_) => format!("Peaks are from a watch of only {span}, as there is no history."),
        }
    }
}

impl Proposal {
    pub fn has_changes(&self) -> bool {
        self.workloads.iter().any(|workload| workload.pin.is_some())
    }

    /// The targets that give this proposal again. Those that keep their place are among them, as they take part in it.
    pub fn targets(&self) -> Vec<&str> {
        let placed = self.workloads.iter().filter(|it| it.pin.is_some() || it.reason == Some(StayReason::WellPlaced));
        placed.map(|workload| &*workload.target).collect()
    }

    /// The changes for one transaction. `figures` are those that the proposal was made from.
    pub fn changes(&self, figures: &Figures) -> Vec<PlannedChange> {
        let planned = |plan| PlannedChange::Pin(Arc::new(plan), Arc::clone(&figures.sample.topology));
        self.plans(figures).into_iter().map(planned).collect()
    }

    pub fn plans(&self, figures: &Figures) -> Vec<PinPlan> {
        self.pins().map(|(_, pin)| PinPlan::make(pin, figures)).collect()
    }

    /// Each with the name of its workload, unless it is about the host.
    pub fn warnings(&self, figures: &Figures) -> Vec<String> {
        let mut messages = Vec::new();
        for (workload, pin) in self.pins() {
            let warnings = PinPlan::make(pin, figures).warnings(figures, OptionStyle::Flags).into_iter();
            for warning in warnings.filter(|warning| WARNINGS.contains(&warning.id)) {
                let is_of_host = warning.id == "other-masks";
                let message =
                    if is_of_host { warning.message } else { format!("{}: {}", workload.name, warning.message) };
                if !messages.contains(&message) {
                    messages.push(message);
                }
            }
        }
        messages
    }

    /// For each workload whose manager must make its place last: its name, and how.
    pub fn lasting_advice(&self) -> impl Iterator<Item = String> {
        self.workloads.iter().filter_map(|it| Some(format!("{}: {}", it.name, it.lasting_advice.as_ref()?)))
    }

    fn pins(&self) -> impl Iterator<Item = (&ProposedWorkload, &PinRequest)> {
        self.workloads.iter().filter_map(|workload| Some((workload, workload.pin.as_ref()?)))
    }
}
