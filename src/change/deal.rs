//! Deals processes or ranks out to parts of the machine, such as one to each L3.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::{CpuSet, ProcessId};
use crate::model::Figures;

/// The part for the item at `index` of `count`. Where items outnumber parts, neighbours share one, as MPI programs expect.
pub fn part_for(index: usize, count: usize, parts: &[CpuSet]) -> Option<&CpuSet> {
    parts.get(if count > parts.len() { index.checked_mul(parts.len())? / count } else { index })
}

/// The part of each process, and the number of ranks or processes that were dealt.
///
/// If some of the processes are ranks, only those are dealt, in rank order. A rank's helpers go with it.
pub fn deal(processes: &[ProcessId], parts: &[CpuSet], figures: &Figures) -> (BTreeMap<ProcessId, CpuSet>, usize) {
    let rank = |&id: &ProcessId| {
        let workload = figures.workload_of(id.pid)?;
        Some((id, (Some(workload.key()), workload.rank_of(id.pid)? as usize)))
    };
    let mut items = Vec::from_iter(processes.iter().filter_map(rank));
    if items.is_empty() {
        items.extend(processes.iter().enumerate().map(|(index, &id)| (id, (None, index))));
    }
    let order = Vec::from_iter(BTreeSet::from_iter(items.iter().map(|&(_, item)| item)));
    let part = |(id, item)| Some((id, part_for(order.binary_search(&item).ok()?, order.len(), parts)?.clone()));
    (items.into_iter().filter_map(part).collect(), order.len())
}
