//! Orderings of CPUs, for assigning them to threads.

use std::collections::HashMap;

use super::{Grouping, Level, Part, Topology};
use crate::ids::{CpuId, CpuSet};

#[derive(Debug, thiserror::Error)]
#[error("this machine reports no {} for CPU {cpus}; group by another level", .per.noun())]
pub struct UngroupedCpus {
    per: Grouping,
    cpus: CpuSet,
}

impl Topology {
    /// Each CPU with its rank among its SMT siblings in the set, starting at 0.
    fn with_thread_rank<'a>(&'a self, cpus: &'a CpuSet) -> impl Iterator<Item = (usize, CpuId)> + 'a {
        cpus.iter().map(|cpu| {
            let siblings = self.containing(cpu, Level::Core).into_iter().flat_map(|core| self.cpus_of(core).iter());
            (siblings.filter(|&sibling| sibling < cpu && cpus.contains(sibling)).count(), cpu)
        })
    }

    /// Divides some CPUs by the part or node that they are in.
    pub fn split(&self, cpus: &CpuSet, per: Grouping) -> Result<Vec<CpuSet>, UngroupedCpus> {
        let mut groups: Vec<CpuSet> = match per {
            Grouping::Level(level) => self.parts(level).map(|part| self.cpus_of(part) & cpus).collect(),
            Grouping::Node => self.nodes().iter().map(|node| &node.cpus & cpus).collect(),
        };
        groups.retain(|group| !group.is_empty());
        let ungrouped = cpus - &CpuSet::union_of(&groups);
        if !ungrouped.is_empty() {
            return Err(UngroupedCpus { per, cpus: ungrouped });
        }
        Ok(groups)
    }

    /// One thread of each core.
    pub fn without_smt(&self, cpus: &CpuSet) -> CpuSet {
        self.with_thread_rank(cpus).filter(|&(rank, _)| rank == 0).map(|(_, cpu)| cpu).collect()
    }

    /// Orders the CPUs so that every core is used once before any SMT sibling.
    pub fn cores_first(&self, cpus: &CpuSet) -> Vec<CpuId> {
        let mut ranked: Vec<_> = self.with_thread_rank(cpus).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, cpu)| cpu).collect()
    }

    /// Like [`Self::cores_first`], but round-robin across CCXs, to give few threads the most cache and fabric links.
    pub fn ccxs_in_turn(&self, cpus: &CpuSet) -> Vec<CpuId> {
        let mut turns: HashMap<(usize, Option<Part>), usize> = HashMap::new();
        let key = |(rank, cpu)| {
            let ccx = self.containing(cpu, Level::Ccx);
            (rank, *turns.entry((rank, ccx)).and_modify(|turn| *turn += 1).or_default(), ccx, cpu)
        };
        let mut keys: Vec<_> = self.with_thread_rank(cpus).map(key).collect();
        keys.sort_unstable();
        keys.into_iter().map(|(.., cpu)| cpu).collect()
    }
}
