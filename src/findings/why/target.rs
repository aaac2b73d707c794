//! The processes that a question is about, as they change from sample to sample.

use std::collections::{BTreeMap, BTreeSet};

use crate::change::PinRequest;
use crate::ids::ProcessId;
use crate::model::{Figures, WorkloadFigures};
use crate::sample::Sample;
use crate::text::{Text, count};

#[derive(Clone, Debug, Default)]
pub struct WhyTarget {
    pub name: String,
    processes: BTreeSet<ProcessId>,
    /// The keys of the workloads that it covers whole, with whatever processes they have later.
    workloads: Vec<Text>,
    is_command: bool,
}

impl WhyTarget {
    /// From the figures in which the request was resolved.
    pub fn of(request: &PinRequest, figures: &Figures) -> Self {
        let processes = BTreeSet::from_iter(request.processes.iter().copied());
        let touched = processes.iter().filter_map(|id| figures.workload_of(id.pid));
        let touched = BTreeMap::from_iter(touched.map(|workload| (workload.key(), workload)));
        let is_whole = |workload: &WorkloadFigures<'_>| workload.members().all(|it| processes.contains(&it.process.id));
        let whole = Vec::from_iter(touched.values().copied().filter(is_whole));
        let definitions = whole.iter().filter_map(|workload| workload.definition()).chain(&request.workload);
        let first = processes.first().and_then(|id| figures.sample.process(id.pid)).map(|process| process.label());
        let name = match (&request.workload, &whole[..], processes.len()) {
            (Some(workload), ..) => workload.label(),
            (_, [only], _) if touched.len() == 1 => only.label(),
            (.., 0 | 1) => first.unwrap_or_default(),
            (.., all) => format!("{} with {}", first.unwrap_or_default(), count(all - 1, "other process")),
        };
        let workloads = BTreeSet::from_iter(definitions.map(|it| it.key.clone()).filter(|key| !key.is_empty()));
        Self { name, processes, workloads: workloads.into_iter().collect(), is_command: false }
    }

    pub fn of_workload(workload: WorkloadFigures<'_>) -> Self {
        Self {
            name: workload.label(),
            processes: workload.process_ids().into_iter().collect(),
            workloads: Vec::from_iter(workload.definition().map(|definition| definition.key.clone())),
            is_command: false,
        }
    }

    /// A process with all its descendants.
    pub fn of_command(name: &str, process: ProcessId) -> Self {
        Self {
            name: Text::from(name).to_string(),
            processes: [process].into(),
            workloads: Vec::new(),
            is_command: true,
        }
    }

    /// Whether a child of one of its processes belongs to it too.
    pub fn has_descendants(&self) -> bool {
        self.is_command || !self.workloads.is_empty()
    }

    /// Empty once it has ended.
    pub fn members(&self, sample: &Sample) -> BTreeSet<ProcessId> {
        let is_running = |id: &ProcessId| sample.has(*id);
        let roots = Vec::from_iter(self.processes.iter().copied().filter(is_running));
        let named = self.workloads.iter().filter_map(|key| sample.system.workloads.as_ref()?.with_key(key));
        let of_workloads = named.flat_map(|workload| &workload.pids).filter_map(|&pid| Some(sample.process(pid)?.id));
        let descendants = if self.is_command { sample.descendants(&roots) } else { Vec::new() };
        roots.iter().copied().chain(of_workloads).chain(descendants.iter().map(|process| process.id)).collect()
    }
}
