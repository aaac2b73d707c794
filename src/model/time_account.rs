//! Where the time of some threads went while they were ready to run.

use std::collections::BTreeMap;

use super::figures::Figures;
use super::modes::ModeDelta;
use super::process::ProcessFigures;
use super::reading::Figure;
use super::workload::WorkloadFigures;
use crate::ids::CpuSet;
use crate::sample::CpuQuota;

/// A wait is an estimate if the threads that were followed had less than this share of the CPU time.
const MIN_FOLLOWED_SHARE: f64 = 0.9;
/// In CPUs. Less than this may be rounding.
const NEGLIGIBLE_CPUS: f64 = 0.03;

/// Each figure is a mean number of threads, and so of the CPUs that they used or wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimeAccount {
    pub running: f64,
    /// For a CPU that others had. None where the kernel does not track waits.
    pub waiting: Option<Figure>,
    /// Held back by a quota. Where that is unknown, it is a part of `waiting`.
    pub throttled: Option<Figure>,
    /// The kernel's share of `running`, from 0 to 1.
    pub system_share: Option<f64>,
}

impl TimeAccount {
    /// None without an interval.
    pub fn of_processes(processes: &[&ProcessFigures], figures: &Figures) -> Option<Self> {
        let running = processes.iter().filter_map(|it| it.cpu_pct()).reduce(|sum, pct| sum + pct)? / 100.0;
        let queued = processes.iter().filter_map(|it| it.queued_threads()).reduce(Figure::plus);
        let queued = queued.map(|it| Figure { estimated: it.estimated || !are_followed(processes, running), ..it });
        let modes = processes.iter().fold(ModeDelta::default(), |sum, it| sum + it.modes());
        Some(Self { system_share: modes.system_share(), ..Self::divide(running, queued, processes, figures) })
    }

    /// Divides the `queued` threads of these processes into waiting and throttled ones.
    ///
    /// The kernel counts a throttled thread as waiting, and a cgroup's throttled time once for each CPU. So that time
    /// is multiplied by the threads that share a CPU, which makes both parts estimates.
    pub fn divide(running: f64, queued: Option<Figure>, processes: &[&ProcessFigures], figures: &Figures) -> Self {
        let quotas = figures.quotas_of(processes.iter().copied());
        let of_quota = |quota: &&CpuQuota| throttled_cpus(quota, running, queued?.value, figures);
        let is_throttled = quotas.iter().any(|quota| figures.throttling(quota).is_some_and(|it| it.throttled > 0));
        let (waiting, throttled) = match queued {
            // Without the workloads, the quotas are unknown too.
            _ if figures.sample.system.workloads.is_none() => (queued, None),
            _ if !is_throttled => (queued, Some(Figure::exact(0.0))),
            None => (None, None),
            Some(queued) => {
                let cpus: f64 = quotas.iter().filter_map(of_quota).sum();
                let in_use: CpuSet = processes.iter().flat_map(|it| it.active_threads()).map(|(cpu, _)| cpu).collect();
                let threads_per_cpu = (running + queued.value) / (in_use.len() as f64).max(running + cpus).max(1.0);
                let throttled = (cpus * threads_per_cpu.max(1.0)).min(queued.value);
                let estimate = |value| Some(Figure { value, estimated: true });
                (estimate(queued.value - throttled), estimate(throttled))
            }
        };
        Self { running, waiting, throttled, system_share: None }
    }

    /// Waiting and throttled together, as the kernel counts them.
    pub fn queued(&self) -> Option<Figure> {
        Some(self.throttled.into_iter().fold(self.waiting?, Figure::plus))
    }

    /// The CPUs that it would have used. Where waits are unknown, that is at least what it got.
    pub fn wanted(&self) -> f64 {
        self.running + self.queued().map_or(0.0, |queued| queued.value)
    }

    /// Some CPUs as a share of [`Self::wanted`].
    pub fn pct_of_wanted(&self, cpus: f64) -> f64 {
        if self.wanted() > 0.0 { cpus / self.wanted() * 100.0 } else { 0.0 }
    }

    pub fn plus(self, other: Self) -> Self {
        let sum = |a: Option<Figure>, b: Option<Figure>| match (a, b) {
            (Some(a), Some(b)) => Some(a.plus(b)),
            _ => a.or(b).map(|known| Figure { estimated: true, ..known }),
        };
        let with_share = || [self, other].into_iter().filter_map(|it| Some((it.system_share?, it.running)));
        let weight: f64 = with_share().map(|(_, running)| running).sum();
        let system: f64 = with_share().map(|(share, running)| share * running).sum();
        Self {
            running: self.running + other.running,
            waiting: sum(self.waiting, other.waiting),
            throttled: sum(self.throttled, other.throttled),
            system_share: (weight > 0.0).then(|| system / weight),
        }
    }
}

/// Whether the threads whose waits are known account for nearly all of the `running` CPUs.
fn are_followed(processes: &[&ProcessFigures], running: f64) -> bool {
    let followed = processes.iter().filter(|it| it.queued_threads().is_some()).flat_map(|it| it.active_threads());
    followed.map(|(_, pct)| pct).sum::<f64>() / 100.0 + NEGLIGIBLE_CPUS >= MIN_FOLLOWED_SHARE * running
}

/// The mean number of CPUs on which a quota throttled some threads. They share that with the others under it by their
/// CPU time.
fn throttled_cpus(quota: &CpuQuota, running: f64, queued: f64, figures: &Figures) -> Option<f64> {
    let throttling = figures.throttling(quota).filter(|throttling| throttling.throttled > 0)?;
    // Older recordings have only the periods.
    let Some(cpus) = throttling.cpu_time.per_second() else { return Some(queued * throttling.pct() / 100.0) };
    let under_it = quota.pids.iter().filter_map(|&pid| figures.workload_of(pid));
    let loads = BTreeMap::from_iter(under_it.map(|workload| (workload.key(), workload.cpu_pct().unwrap_or(0.0))));
    let all_running = loads.values().sum::<f64>() / 100.0;
    Some(if all_running > running { cpus * running / all_running } else { cpus })
}

impl WorkloadFigures<'_> {
    /// None without an interval.
    pub fn time(self) -> Option<TimeAccount> {
        let running = self.cpu_pct()? / 100.0;
        let members = Vec::from_iter(self.members());
        let is_followed = are_followed(&members, running);
        let queued = self.queued_threads().map(|queued| {
            // Threads that live between two samples, or hardly ever get to run, show only in the cgroup's pressure.
            match self.wait_pct().map(|pct| pct.value / 100.0) {
                Some(value) if MIN_FOLLOWED_SHARE * value > queued.value + NEGLIGIBLE_CPUS => {
                    Figure { value, estimated: true }
                }
                _ => Figure { estimated: queued.estimated || !is_followed, ..queued },
            }
        });
        let account = TimeAccount::divide(running, queued, &members, self.figures());
        Some(TimeAccount { system_share: self.modes().system_share(), ..account })
    }

    /// Its own total has the processes that have ended. Theirs make up for intervals in which threads were not read.
    fn queued_threads(self) -> Option<Figure> {
        let known = || self.members().filter_map(|member| Some((member.queued_threads()?, member.seconds())));
        let Some(losses) = self.definition().and_then(|definition| definition.wait).and(self.losses()) else {
            return known().map(|(queued, _)| queued).reduce(Figure::plus);
        };
        let of_members = known().map(|(queued, seconds)| queued.times(seconds.min(losses.seconds)));
        let of_members = of_members.fold(Figure::exact(0.0), Figure::plus);
        Some(Figure { value: losses.wait_seconds.max(of_members.value) / losses.seconds, ..of_members })
    }
}
