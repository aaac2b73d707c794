//! Sorts the processes of some figures into workloads.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::process::ProcessFigures;
use super::workload_delta::{UsageDelta, WorkloadDeltas};
use crate::ids::{Pid, ProcessId};
use crate::sample::{Sample, Workload};
use crate::text::Text;
use crate::topology::Level;

/// A workload counts as a user of an L3 from this CPU% there.
const L3_USER_PCT: f64 = 10.0;

/// Identifies a workload from sample to sample.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WorkloadKey {
    Named(Text),
    Process(ProcessId),
    Kernel,
}

/// One workload, with its processes as indexes into the list of all processes.
pub struct WorkloadGroup {
    pub key: WorkloadKey,
    pub definition: Option<Arc<Workload>>,
    /// Busiest first, and never empty.
    pub members: Vec<usize>,
    pub usage: Option<UsageDelta>,
    pub cpu_pct: Option<f64>,
    /// The numbers of the L3s that it uses.
    pub l3s: Vec<u32>,
}

pub struct WorkloadGroups {
    /// Busiest first.
    pub groups: Vec<WorkloadGroup>,
    pub index_of: HashMap<Pid, usize>,
    /// For each L3, the groups that use it.
    pub l3_users: BTreeMap<u32, Vec<usize>>,
    /// The indexes of the quotas that limit each process.
    pub quotas_of: HashMap<Pid, Vec<usize>>,
}

impl WorkloadGroups {
    pub fn of(sample: &Sample, processes: &[ProcessFigures], deltas: &WorkloadDeltas) -> Self {
        let set = sample.system.workloads.as_deref();
        let named = set.into_iter().flat_map(|set| &set.named);
        let definitions: HashMap<Pid, &Arc<Workload>> =
            named.flat_map(|it| it.pids.iter().map(move |&pid| (pid, it))).collect();
        let mut groups = Vec::<WorkloadGroup>::new();
        let mut positions = HashMap::new();
        for (index, ProcessFigures { process, .. }) in processes.iter().enumerate() {
            let definition = definitions.get(&process.id.pid).map(|&definition| Arc::clone(definition));
            let key = match &definition {
                Some(definition) => WorkloadKey::Named(definition.key.clone()),
                None if process.is_kernel_thread => WorkloadKey::Kernel,
                None => WorkloadKey::Process(process.id),
            };
            let position = *positions.entry(key.clone()).or_insert(groups.len());
            if position == groups.len() {
                let usage = definition.as_ref().and_then(|definition| *deltas.usage.get(&definition.key)?);
                groups.push(WorkloadGroup {
                    key,
                    definition,
                    members: Vec::new(),
                    usage,
                    cpu_pct: None,
                    l3s: Vec::new(),
                });
            }
            groups[position].members.push(index);
        }
        groups.iter_mut().for_each(|group| group.add_load(sample, processes));
        groups.sort_by(|a, b| b.cpu_pct.unwrap_or(0.0).total_cmp(&a.cpu_pct.unwrap_or(0.0)));

        let (mut index_of, mut l3_users) =
            (HashMap::with_capacity(processes.len()), BTreeMap::<u32, Vec<usize>>::new());
        for (index, group) in groups.iter().enumerate() {
            index_of.extend(group.members.iter().map(|&member| (processes[member].process.id.pid, index)));
            group.l3s.iter().for_each(|&l3| l3_users.entry(l3).or_default().push(index));
        }
        let mut quotas_of: HashMap<Pid, Vec<usize>> = HashMap::new();
        for (index, quota) in set.into_iter().flat_map(|set| &set.quotas).enumerate() {
            quota.pids.iter().for_each(|&pid| quotas_of.entry(pid).or_default().push(index));
        }
        Self { groups, index_of, l3_users, quotas_of }
    }
}

impl WorkloadGroup {
    /// The cgroup's counter is preferred, because it includes the processes that ended between two samples.
    fn add_load(&mut self, sample: &Sample, processes: &[ProcessFigures]) {
        let members = || self.members.iter().map(|&index| &processes[index]);
        let of_processes = || members().filter_map(ProcessFigures::cpu_pct).reduce(|sum, pct| sum + pct);
        self.cpu_pct = self.usage.and_then(|usage| Some(usage.cpu.per_second()? * 100.0)).or_else(of_processes);
        if self.cpu_pct < Some(L3_USER_PCT) || self.key == WorkloadKey::Kernel {
            return;
        }
        let mut by_l3: BTreeMap<u32, f64> = BTreeMap::new();
        for (cpu, pct) in members().flat_map(ProcessFigures::active_threads) {
            if let Some(l3) = sample.topology.containing(cpu, Level::Ccx) {
                *by_l3.entry(l3.number()).or_default() += pct;
            }
        }
        self.l3s = by_l3.into_iter().filter(|&(_, pct)| pct >= L3_USER_PCT).map(|(l3, _)| l3).collect();
    }
}
