//! The CPU time of processes and workloads over a whole span, which still counts after they have ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::process::ProcessDelta;
use crate::ids::{CpuId, Pid, ProcessId};
use crate::sample::{Process, Sample, Workload};
use crate::text::Text;

/// How many that have ended are reported, and from what CPU% over the span.
const MAX_ENDED: usize = 10;
const MIN_ENDED_PCT: f64 = 1.0;
/// A workload may return, as a timer's unit does, so more are remembered than reported.
const MAX_REMEMBERED: usize = 1000;
/// Where a process ran is kept from this CPU time on.
const MIN_LOCATED_SECONDS: f64 = 0.1;

#[derive(Clone, Default)]
pub struct SpanUsage {
    /// The CPU seconds of the busiest processes that have ended.
    processes: Vec<(Arc<Process>, f64)>,
    /// By key, the CPU seconds of the workloads that have used any.
    workloads: HashMap<Text, (Arc<Workload>, f64)>,
    /// By the name of their workload, the seconds on each CPU of the processes that have ended.
    run_times: BTreeMap<String, BTreeMap<CpuId, f64>>,
}

/// A process or a workload that ran within a span, and not at its end.
pub struct Ended<'a, T> {
    pub last_seen: &'a T,
    /// Over the whole span.
    pub cpu_pct: f64,
}

impl SpanUsage {
    /// `deltas` end at `before`.
    pub fn add_ended_processes(&mut self, before: &Sample, after: &Sample, deltas: &HashMap<ProcessId, ProcessDelta>) {
        for (id, delta) in deltas.iter().filter(|&(&id, delta)| delta.cpu_seconds() > 0.0 && !after.has(id)) {
            let Some(process) = before.process(id.pid) else { continue };
            // A recorder that starts again leaves out the kernel's threads until they run.
            if !process.is_kernel_thread {
                self.processes.push((Arc::clone(process), delta.cpu_seconds()));
            }
            if delta.cpu_seconds() >= MIN_LOCATED_SECONDS {
                let mut named = before.system.workloads.iter().flat_map(|set| &set.named);
                let workload = named.find(|workload| workload.pids.binary_search(&id.pid).is_ok());
                let name = workload.map_or_else(|| process.known_as().to_string(), |workload| workload.label());
                let seconds_on = self.run_times.entry(name).or_default();
                delta.seconds_on().iter().for_each(|(&cpu, seconds)| *seconds_on.entry(cpu).or_default() += seconds);
            }
        }
        if self.run_times.len() > 2 * MAX_REMEMBERED {
            let mut all = Vec::from_iter(std::mem::take(&mut self.run_times));
            all.sort_by_cached_key(|(_, seconds_on)| std::cmp::Reverse(seconds_on.values().sum::<f64>() as u64));
            self.run_times.extend(all.into_iter().take(MAX_REMEMBERED));
        }
        self.processes.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.id.cmp(&b.0.id)));
        self.processes.truncate(MAX_ENDED);
    }

    /// `gains` are the CPU seconds of each process in this interval.
    pub fn add_workloads(&mut self, before: &Sample, after: &Sample, gains: &HashMap<Pid, f64>) {
        let Some((earlier, later)) = before.system.workloads.as_ref().zip(after.system.workloads.as_ref()) else {
            return;
        };
        for (index, workload) in later.named.iter().enumerate() {
            // Most keep their place in the list, which saves a search among thousands of long keys.
            let in_place = earlier.named.get(index).filter(|earlier| earlier.key == workload.key);
            let of_cgroup = in_place.or_else(|| earlier.with_key(&workload.key));
            let of_cgroup = of_cgroup.and_then(|earlier| cgroup_seconds(earlier, workload));
            let seconds = of_cgroup.unwrap_or_else(|| workload.pids.iter().filter_map(|pid| gains.get(pid)).sum());
            if seconds > 0.0 {
                self.workloads.entry(workload.key.clone()).or_insert_with(|| (Arc::clone(workload), 0.0)).1 += seconds;
            }
        }
        if self.workloads.len() > later.named.len() + 2 * MAX_REMEMBERED {
            let mut ended = Vec::from_iter(self.workloads.extract_if(|key, _| later.with_key(key).is_none()));
            ended.sort_by(|(_, a), (_, b)| b.1.total_cmp(&a.1));
            self.workloads.extend(ended.into_iter().take(MAX_REMEMBERED));
        }
    }

    pub fn ended_run_times(&self) -> impl Iterator<Item = (&str, CpuId, f64)> {
        self.run_times.iter().flat_map(|(name, on)| on.iter().map(move |(&cpu, &seconds)| (&**name, cpu, seconds)))
    }

    pub fn ended_processes(&self, span_seconds: f64) -> Vec<Ended<'_, Process>> {
        busiest(self.processes.iter(), span_seconds)
    }

    pub fn ended_workloads(&self, last: &Sample, span_seconds: f64) -> Vec<Ended<'_, Workload>> {
        let Some(running) = &last.system.workloads else { return Vec::new() };
        let mut ended = Vec::from_iter(self.workloads.values().filter(|it| running.with_key(&it.0.key).is_none()));
        ended.sort_by_key(|(workload, _)| &workload.key);
        busiest(ended.into_iter(), span_seconds)
    }
}

/// It includes the processes that started and ended between the two readings.
fn cgroup_seconds(earlier: &Workload, later: &Workload) -> Option<f64> {
    let (from, to) = earlier.usage.zip(later.usage).filter(|(from, to)| from.inode == to.inode)?;
    Some(to.cpu_us.checked_sub(from.cpu_us)? as f64 / 1e6)
}

fn busiest<'a, T>(all: impl Iterator<Item = &'a (Arc<T>, f64)>, span_seconds: f64) -> Vec<Ended<'a, T>> {
    let all = all.map(|(subject, seconds)| Ended { last_seen: &**subject, cpu_pct: seconds / span_seconds * 100.0 });
    let mut notable = Vec::from_iter(all.filter(|ended| ended.cpu_pct >= MIN_ENDED_PCT));
    notable.sort_by(|a, b| b.cpu_pct.total_cmp(&a.cpu_pct));
    notable.truncate(MAX_ENDED);
    notable
}
