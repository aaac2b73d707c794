//! The figures of a target: a workload, a part of one, or several.

use std::collections::{BTreeMap, BTreeSet};

use super::target::WhyTarget;
use crate::ids::{CpuId, CpuSet, Pid};
use crate::model::{Figure, Figures, ProcessFigures, TimeAccount, WorkloadFigures, cpu_shares};

pub struct Subject<'a> {
    pub figures: &'a Figures,
    pub processes: Vec<&'a ProcessFigures>,
    pub pids: BTreeSet<Pid>,
    /// Those of which it has all processes, and those of which it has some.
    whole: Vec<WorkloadFigures<'a>>,
    partial: Vec<WorkloadFigures<'a>>,
    /// Each CPU's share of its run time, from 0 to 1.
    pub cpu_shares: BTreeMap<CpuId, f64>,
}

impl<'a> Subject<'a> {
    pub fn of(target: &WhyTarget, figures: &'a Figures) -> Self {
        let processes =
            Vec::from_iter(figures.processes_with_ids(target.members(&figures.sample)).into_iter().flatten());
        let pids = BTreeSet::from_iter(processes.iter().map(|member| member.process.id.pid));
        let workloads = pids.iter().filter_map(|&pid| figures.workload_of(pid));
        let (whole, partial) = BTreeMap::from_iter(workloads.map(|workload| (workload.key(), workload)))
            .into_values()
            .partition(|workload| workload.members().all(|member| pids.contains(&member.process.id.pid)));
        Self { figures, cpu_shares: cpu_shares(&processes), processes, pids, whole, partial }
    }

    pub fn workloads(&self) -> impl Iterator<Item = WorkloadFigures<'a>> {
        self.whole.iter().chain(&self.partial).copied()
    }

    /// Whether it is one guest, whose vCPUs are known.
    pub fn is_guest(&self) -> bool {
        self.workloads().count() == 1 && self.processes.iter().any(|member| member.process.vcpus().next().is_some())
    }

    pub fn time(&self) -> Option<TimeAccount> {
        if self.is_guest() {
            return self.time_of_vcpus();
        }
        let of_parts = self.partial.iter().map(|workload| {
            let own = Vec::from_iter(workload.members().filter(|member| self.pids.contains(&member.process.id.pid)));
            TimeAccount::of_processes(&own, self.figures)
        });
        self.whole.iter().map(|workload| workload.time()).chain(of_parts).flatten().reduce(TimeAccount::plus)
    }

    fn time_of_vcpus(&self) -> Option<TimeAccount> {
        let sum = |pct: fn(&ProcessFigures, _) -> Option<f64>| {
            let vcpus = self.processes.iter().flat_map(|it| it.process.vcpus().map(move |(_, vcpu)| pct(it, vcpu.tid)));
            vcpus.flatten().map(|pct| pct / 100.0).reduce(|sum, cpus| sum + cpus)
        };
        let queued = sum(ProcessFigures::wait_pct).map(Figure::exact);
        Some(TimeAccount::divide(sum(ProcessFigures::thread_pct)?, queued, &self.processes, self.figures))
    }

    /// The highest of a figure that only a cgroup has. It is an estimate unless the subject is exactly one cgroup.
    pub fn of_cgroup(&self, read: fn(WorkloadFigures<'a>) -> Option<f64>) -> Option<Figure> {
        let value = self.workloads().filter_map(read).reduce(f64::max)?;
        Some(Figure { value, estimated: self.whole.len() != 1 || !self.partial.is_empty() })
    }

    pub fn has_cgroup(&self) -> bool {
        self.workloads().any(|workload| workload.cgroup_usage().is_some())
    }

    /// The mean over its workloads and processes, by CPU time.
    pub fn local_pct(&self) -> Option<Figure> {
        let of_whole = self.whole.iter().map(|workload| (workload.local_pct(), workload.cpu_pct()));
        let parts = self.partial.iter().flat_map(|it| it.members()).filter(|it| self.pids.contains(&it.process.id.pid));
        let of_parts = parts.map(|member| (member.local_pct(self.figures.topology()), member.cpu_pct()));
        weighted_mean(of_whole.chain(of_parts).filter_map(|(local, pct)| Some((local?, pct.unwrap_or(0.0) + 0.01))))
    }

    pub fn huge_page_pct(&self) -> Option<Figure> {
        weighted_mean(self.whole.iter().filter_map(|it| Some((it.huge_page_pct()?, it.memory_bytes().value))))
    }

    /// The share of its run time on some CPUs, from 0 to 1.
    pub fn share_on(&self, cpus: &CpuSet) -> f64 {
        self.cpu_shares.iter().filter(|&(&cpu, _)| cpus.contains(cpu)).map(|(_, share)| share).sum()
    }
}

/// Each figure comes with its weight.
pub fn weighted_mean(figures: impl Iterator<Item = (Figure, f64)>) -> Option<Figure> {
    let weighted = figures.map(|(figure, weight)| (figure.times(weight), weight));
    let (sum, weights) = weighted.reduce(|(sum, weights), (figure, weight)| (sum.plus(figure), weights + weight))?;
    sum.over(Figure::exact(weights)).ok()
}
