//! What `balance` is asked for, and which workloads that is about.

use std::collections::BTreeSet;

use super::proposal::PeakSource;
use crate::ids::{CpuSet, Pid};
use crate::model::{Figures, PeakDemands, WorkloadFigures, WorkloadKey};
use crate::sample::WorkloadKind;

/// A workload is busy from this peak, in CPUs.
const BUSY_CPUS: f64 = 0.5;

#[derive(Clone, Debug, Default)]
pub struct BalanceRequest {
    /// If there are none, all busy workloads are placed that nobody else has placed.
    pub named: BTreeSet<WorkloadKey>,
    /// They get no other CPUs.
    pub cpus: Option<CpuSet>,
    /// Set the `AllowedCPUs` of systemd's units too.
    pub persist: bool,
    /// The process that asks, if the figures are of its own machine. It is never moved, and makes no workload busy.
    pub own_pid: Option<Pid>,
}

/// The peak demands, and where they are from.
#[derive(Clone, Debug)]
pub struct Peaks {
    pub demands: PeakDemands,
    pub source: PeakSource,
}

impl Peaks {
    /// In CPUs. A workload may want more at present than it ever has.
    pub fn of(&self, workload: WorkloadFigures<'_>) -> f64 {
        let now = workload.time().map_or(0.0, |time| time.wanted());
        self.demands.get(workload.key()).map_or(now, |peak| peak.max(now))
    }

    pub(super) fn is_busy(&self, workload: WorkloadFigures<'_>, own_pid: Option<Pid>) -> bool {
        let is_own = |pid| Some(pid) == own_pid;
        if workload.members().any(|member| is_own(member.process.id.pid)) {
            let others = workload.members().filter(|member| !is_own(member.process.id.pid));
            return others.filter_map(|member| member.cpu_pct()).sum::<f64>() >= BUSY_CPUS * 100.0;
        }
        workload.kind() != WorkloadKind::Kernel && self.of(workload) >= BUSY_CPUS
    }
}

/// The workloads whose threads and pages a proposal needs: the busy ones, those with these pids, and confined ones.
pub fn worth_reading<'a>(figures: &'a Figures, peaks: &Peaks, named: &BTreeSet<Pid>) -> Vec<WorkloadFigures<'a>> {
    let unreserved = figures.topology().unreserved();
    let is_needed = |workload: &WorkloadFigures<'_>| {
        peaks.is_busy(*workload, None)
            || workload.members().any(|member| named.contains(&member.process.id.pid))
            || workload.definition().and_then(|it| it.allowed.as_ref()).is_some_and(|mask| !unreserved.is_subset(mask))
    };
    figures.workloads().filter(is_needed).collect()
}
