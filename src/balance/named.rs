//! The workloads that the targets of a command name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::candidate::Candidate;
use super::scope::Peaks;
use crate::change::PinRequest;
use crate::ids::Pid;
use crate::model::{Figures, WorkloadKey};
use crate::sample::{Process, WorkloadKind};

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("{0} has no busy workload that is free to move")]
    NothingToMove(String),
    #[error("{0} is a kernel thread, which balance does not place")]
    KernelThread(String),
    #[error(
        "{target} is only a part of {workload}, and balance places whole workloads; give {whole}, or use epyctop pin"
    )]
    Part { target: String, workload: String, whole: String },
}

/// The workloads of some targets. Of a target with several, such as a slice, only the busy ones are meant,
/// and of those not the ones that someone else has placed.
pub fn named_workloads(
    targets: &[PinRequest],
    figures: &Figures,
    peaks: &Peaks,
    own_pid: Option<Pid>,
) -> Result<BTreeSet<WorkloadKey>, TargetError> {
    let mut named = BTreeSet::new();
    for target in targets {
        let pids = BTreeSet::from_iter(target.processes.iter().map(|id| id.pid).chain(own_pid));
        let workloads = target.processes.iter().filter_map(|id| figures.workload_of(id.pid));
        let mut workloads = BTreeMap::from_iter(workloads.map(|workload| (workload.key(), workload)));
        if target.workload.is_some() && workloads.len() > 1 {
            workloads.retain(|_, workload| {
                peaks.is_busy(*workload, own_pid) && Candidate::of(*workload, 0.0).placed_by().is_none()
            });
        }
        if workloads.is_empty() {
            return Err(TargetError::NothingToMove(target.target()));
        }
        for (key, workload) in workloads {
            if workload.kind() == WorkloadKind::Kernel {
                return Err(TargetError::KernelThread(target.target()));
            }
            // A cgroup is named whole, also if processes have joined it since it was listed.
            let cgroup = target.workload.as_ref().and_then(|named| named.cgroup.as_deref());
            let is_named = |process: &Process| {
                let is_within =
                    |named: &str| process.cgroup().is_none_or(|own| Path::new(&*own.path).starts_with(named));
                pids.contains(&process.id.pid) || cgroup.is_some_and(is_within)
            };
            if !workload.members().all(|member| is_named(&member.process)) {
                let whole = PinRequest::of_workload(workload).target();
                return Err(TargetError::Part {
                    target: target.target(),
                    workload: workload.name().to_string(),
                    whole,
                });
            }
            named.insert(key.clone());
        }
    }
    Ok(named)
}
