//! The answer of `why`, and what it is given beside the figures.

use crate::collect::SourceError;
use crate::findings::check_report::Finding;
use crate::model::{Figure, Neighbour, Pipeline, SwitchTotals, TimeAccount};
use crate::sample::{CoreCounts, LimitCause, ThreadPlacer};

/// What a live watch has measured beside the samples.
pub struct Probes {
    pub switches: Result<SwitchTotals, SourceError>,
    pub core_counts: Result<CoreCounts, SourceError>,
    pub command: Option<CommandTime>,
}

impl Probes {
    /// For figures that come from samples alone.
    pub fn missing(reason: &str) -> Self {
        let error = SourceError::new(reason, None);
        Self { switches: Err(error.clone()), core_counts: Err(error), command: None }
    }
}

/// A command's whole run, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct CommandTime {
    pub elapsed: f64,
    pub user: f64,
    pub system: f64,
    /// The waits of those processes that some sample has seen, and their CPU time.
    pub seen_waiting: Option<f64>,
    pub seen_running: f64,
}

/// Who had some time, the largest share first.
#[derive(Clone, Debug, Default)]
pub struct Shares {
    pub neighbours: Vec<Neighbour>,
    pub is_estimate: bool,
}

#[derive(Clone, Debug)]
pub struct Clock {
    pub mhz: Figure,
    pub top_mhz: Option<u64>,
    /// The socket on which it ran most.
    pub socket: Option<u32>,
    /// What holds that socket below the part's maximum. None if the firmware does not say.
    pub limited_by: Option<Vec<LimitCause>>,
}

#[derive(Clone, Debug, Default)]
pub struct Explanation {
    pub name: String,
    /// Its times are then those of its vCPUs.
    pub is_guest: bool,
    /// Only in a list: it had ended before the span did, and its figures are up to then.
    pub has_ended: bool,
    pub seconds: f64,
    pub time: TimeAccount,
    pub memory_stall_pct: Option<Figure>,
    pub io_stall_pct: Option<Figure>,
    pub refaults_per_second: Option<Figure>,
    /// In shares of its waiting time.
    pub waited_behind: Shares,
    /// None without SMT.
    pub sibling_busy_pct: Option<Figure>,
    /// In shares of its run time.
    pub siblings: Shares,
    pub l3_moves_per_second: Option<Figure>,
    pub clock: Option<Clock>,
    pub pipeline: Option<Pipeline>,
    /// None on one node.
    pub local_pct: Option<Figure>,
    pub huge_page_pct: Option<Figure>,
    /// The most costly first.
    pub causes: Vec<Finding>,
    /// What was measured, and costs it little.
    pub not_causes: Vec<&'static str>,
    /// Losses that matter, for which no rule has a finding.
    pub unexplained: Vec<&'static str>,
    pub placer: Option<ThreadPlacer>,
    /// None where no context switches were read.
    pub lost_records: Option<u64>,
    /// Each with its reason.
    pub not_measured: Vec<(&'static str, String)>,
}

impl Explanation {
    /// Below this many CPUs, how well it runs does not matter.
    pub const MIN_RUNNING_CPUS: f64 = 0.05;

    pub fn is_running(&self) -> bool {
        self.time.running >= Self::MIN_RUNNING_CPUS
    }
}
