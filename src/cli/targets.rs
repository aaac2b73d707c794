//! Finds the targets of a command among the workloads of this machine or of a recording.

use anyhow::Result;

use super::machine::Machine;
use super::values::PinTarget;
use crate::change::{self, PinRequest};
use crate::collect::process::FindError;
use crate::model::Figures;

/// Each target, or why there is no such thing.
pub fn find_targets(targets: &[PinTarget], figures: &Figures, machine: &Machine) -> Vec<Result<PinRequest>> {
    let cgroups = |pid| {
        if *machine == Machine::Live { change::cgroups_of(pid) } else { change::recorded_cgroups_of(pid, figures) }
    };
    let mut found = Vec::new();
    for target in targets {
        match target {
            PinTarget::Workload(name) => found.push(change::find_target(name, figures, &cgroups).map_err(Into::into)),
            PinTarget::Pids(pids) => found.extend(pids.iter().map(|&pid| {
                let process = figures.sample.process(pid).ok_or(FindError::Missing(pid))?;
                Ok(PinRequest { processes: vec![process.id], ..PinRequest::default() })
            })),
        }
    }
    found
}
