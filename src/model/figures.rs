//! Everything that a screen or a report shows, for one span of time.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use super::counters::CounterDeltas;
use super::delta::CpuDelta;
use super::delta_sum::{DeltaSum, Deltas};
use super::dimms::Dimms;
use super::metric::MetricColumn;
use super::process::ProcessFigures;
use super::reading::{Figure, Missing};
use super::span_usage::{Ended, SpanUsage};
use super::system::SystemDelta;
use super::thermal;
use super::usage::{SeriesSum, Usage};
use super::workload_delta::WorkloadDeltas;
use super::workload_groups::WorkloadGroups;
use crate::ids::{CpuId, CpuSet, NodeId, Pid, ProcessId};
use crate::sample::{Host, Process, Sample, Workload};
use crate::topology::{Level, Part, Topology};

/// How many processes or workloads a report lists besides those asked for.
pub(super) const MAX_REPORTED: usize = 10;

pub struct Figures {
    /// The last sample of the span.
    pub sample: Arc<Sample>,
    pub intervals: u32,
    pub seconds: f64,
    /// Busiest first, and among equals the largest.
    pub processes: Vec<ProcessFigures>,
    /// `Tccd` sensors that could not be matched to a CCD, as socket, label and degrees.
    pub unassigned_sensors: Vec<(Part, String, f64)>,
    pub(super) system: SystemDelta,
    pub(super) workload_deltas: WorkloadDeltas,
    span_usage: SpanUsage,
    /// Computed on first use, because most screens do not need it.
    pub(super) workload_groups: OnceLock<WorkloadGroups>,
    parts: UsageByPart,
    nothing: Usage,
}

/// A process that ran on some CPUs.
pub struct Occupant<'a> {
    pub figures: &'a ProcessFigures,
    pub threads: usize,
    pub cpu_pct: f64,
}

impl From<DeltaSum> for Figures {
    fn from(DeltaSum { latest: sample, deltas }: DeltaSum) -> Self {
        let Deltas { intervals, seconds, counters, processes: mut deltas, system, workloads, span_usage } = deltas;
        let mut parts = roll_up(&sample, &counters);
        let temperatures = thermal::assign(&sample.temperatures, &sample.topology);
        for part in
            [Level::Machine, Level::Socket, Level::Ccd].into_iter().flat_map(|level| sample.topology.parts(level))
        {
            parts.slot(part).celsius = Some(temperatures.of_part.get(&part).copied().ok_or(Missing::NotMeasured));
        }
        add_limits(&sample, &mut parts);

        let mut processes: Vec<_> = (sample.processes.iter())
            .map(|process| ProcessFigures::new(Arc::clone(process), deltas.remove(&process.id).unwrap_or_default()))
            .collect();
        processes.sort_by(|a, b| {
            let busy = |figures: &ProcessFigures| figures.cpu_pct().unwrap_or(0.0);
            busy(b).total_cmp(&busy(a)).then(b.process.resident_bytes.cmp(&a.process.resident_bytes))
        });
        Self {
            sample,
            intervals,
            seconds,
            processes,
            unassigned_sensors: temperatures.unassigned,
            system,
            workload_deltas: workloads,
            span_usage,
            workload_groups: OnceLock::new(),
            parts,
            nothing: Usage::default(),
        }
    }
}

impl Figures {
    /// The figures of one interval or, without an earlier sample, of one instant.
    pub fn between(before: Option<&Arc<Sample>>, after: &Arc<Sample>) -> Self {
        DeltaSum::with(before.map(|before| DeltaSum::with(None, Arc::clone(before))), Arc::clone(after)).into()
    }

    /// The figures of consecutive samples. None if there are none.
    pub fn over(samples: impl IntoIterator<Item = Arc<Sample>>) -> Option<Self> {
        samples.into_iter().fold(None, |so_far, sample| Some(DeltaSum::with(so_far, sample))).map(Self::from)
    }

    pub fn topology(&self) -> &Topology {
        &self.sample.topology
    }

    pub fn host(&self) -> &Host {
        &self.sample.host
    }

    /// The mean length of an interval.
    pub fn interval_seconds(&self) -> Option<f64> {
        (self.intervals > 0).then(|| self.seconds / f64::from(self.intervals))
    }

    pub fn usage(&self, part: Part) -> &Usage {
        self.parts.get(part).unwrap_or(&self.nothing)
    }

    /// For a group that is not a part of the tree, such as a node. It has no power or temperature.
    pub fn usage_of(&self, cpus: &CpuSet) -> Usage {
        let mut sum = Usage::default();
        for cpu in cpus.iter() {
            sum += self.usage(Part::Cpu(cpu));
        }
        sum
    }

    /// The columns that have a figure somewhere. For the others, the sources give the reason.
    pub fn columns(&self) -> Vec<MetricColumn> {
        self.measured_of(MetricColumn::basic(self.host().cstates.len()).filter(|it| it.priority(self.host()).is_some()))
    }

    /// The measured metrics that are shown only in a part's details.
    pub fn detail_metrics(&self) -> Vec<MetricColumn> {
        self.measured_of(MetricColumn::basic(self.host().cstates.len()).filter(|it| it.priority(self.host()).is_none()))
    }

    /// Those of the columns that have a figure for the machine or for a socket.
    pub fn measured_of(&self, columns: impl IntoIterator<Item = MetricColumn>) -> Vec<MetricColumn> {
        let parts = || [Part::Machine].into_iter().chain(self.topology().parts(Level::Socket));
        columns.into_iter().filter(|column| parts().any(|part| column.read(self.usage(part)).is_ok())).collect()
    }

    pub fn process(&self, id: ProcessId) -> Option<&ProcessFigures> {
        self.process_with_pid(id.pid).filter(|figures| figures.process.id == id)
    }

    /// One result for each id. Unlike a call of [`Self::process`] for each, this takes linear time.
    pub fn processes_with_ids(&self, ids: impl IntoIterator<Item = ProcessId>) -> Vec<Option<&ProcessFigures>> {
        let by_id: HashMap<_, _> = self.processes.iter().map(|figures| (figures.process.id, figures)).collect();
        ids.into_iter().map(|id| by_id.get(&id).copied()).collect()
    }

    pub fn process_with_pid(&self, pid: Pid) -> Option<&ProcessFigures> {
        self.processes.iter().find(|figures| figures.process.id.pid == pid)
    }

    /// The processes that a report names: the busiest, and those asked for.
    pub fn reported<'a>(&'a self, asked: &BTreeSet<Pid>) -> impl Iterator<Item = &'a ProcessFigures> {
        let (busiest, others) = self.processes.split_at(MAX_REPORTED.min(self.processes.len()));
        busiest.iter().chain(others.iter().filter(|figures| asked.contains(&figures.process.id.pid)))
    }

    /// The busiest of the processes that ended within the span.
    pub fn ended_processes(&self) -> Vec<Ended<'_, Process>> {
        self.span_usage.ended_processes(self.seconds)
    }

    /// The same for named workloads.
    pub fn ended_workloads(&self) -> Vec<Ended<'_, Workload>> {
        self.span_usage.ended_workloads(&self.sample, self.seconds)
    }

    /// The CPU seconds on each CPU of the processes that have ended, by the name of their workload.
    pub(super) fn ended_run_times(&self) -> impl Iterator<Item = (&str, CpuId, f64)> {
        self.span_usage.ended_run_times()
    }

    pub fn largest(&self, limit: usize) -> Vec<&ProcessFigures> {
        let mut largest: Vec<_> = self.processes.iter().filter(|subject| subject.process.resident_bytes > 0).collect();
        largest.sort_by_key(|subject| (Reverse(subject.process.resident_bytes), subject.process.id));
        largest.truncate(limit);
        largest
    }

    /// The processes that are known to have pages on a node, each with its bytes there, the largest first.
    pub fn residents(&self, node: NodeId) -> Vec<(&ProcessFigures, u64)> {
        let bytes = |subject: &ProcessFigures| Some(subject.process.placement()?.nodes.get(&node)?.total());
        let mut residents: Vec<_> =
            self.processes.iter().filter_map(|subject| Some((subject, bytes(subject)?))).collect();
        residents.sort_by_key(|&(subject, bytes)| (Reverse(bytes), subject.process.id));
        residents
    }

    /// The processes that ran on some CPUs, the one that used most of them first.
    pub fn occupants(&self, cpus: &CpuSet) -> Vec<Occupant<'_>> {
        let busy = self.processes.iter().take_while(|figures| figures.cpu_pct().is_some_and(|pct| pct > 0.0));
        let occupant = |figures| {
            let here = ProcessFigures::active_threads(figures).filter(|&(cpu, _)| cpus.contains(cpu));
            let (threads, cpu_pct) = here.fold((0, 0.0), |(threads, sum), (_, pct)| (threads + 1, sum + pct));
            (threads > 0).then_some(Occupant { figures, threads, cpu_pct })
        };
        let mut occupants: Vec<_> = busy.filter_map(occupant).collect();
        occupants.sort_by(|a, b| b.cpu_pct.total_cmp(&a.cpu_pct));
        occupants
    }
}

/// For each level, by number. Only the CPUs' numbers have gaps, and those end at 65,535.
#[derive(Default)]
struct UsageByPart([Vec<Usage>; Level::ALL.len()]);

impl UsageByPart {
    fn get(&self, part: Part) -> Option<&Usage> {
        self.0[part.level() as usize].get(part.number() as usize)
    }

    fn slot(&mut self, part: Part) -> &mut Usage {
        let level = &mut self.0[part.level() as usize];
        let index = part.number() as usize;
        level.resize_with(level.len().max(index + 1), Usage::default);
        &mut level[index]
    }
}

/// The peak of DRAM is HSMP's, or else that of the DIMMs.
fn add_limits(sample: &Sample, parts: &mut UsageByPart) {
    let dimms = LazyCell::new(|| Dimms::of(sample));
    let mut all_peaks = Some(Figure::exact(0.0));
    for socket in sample.topology.parts(Level::Socket) {
        let usage = parts.slot(socket);
        usage.limits =
            sample.system.limits.iter().flat_map(|all| all.iter()).find(|it| it.socket == socket.number()).copied();
        let by_hsmp = usage.limits.and_then(|limits| limits.dram_peak).map(|peak| f64::from(peak) * 1e9);
        usage.dram_peak = by_hsmp.map(Figure::exact).or_else(|| dimms.peak(socket));
        all_peaks = all_peaks.zip(usage.dram_peak).map(|(sum, peak)| sum.plus(peak));
    }
    parts.slot(Part::Machine).dram_peak = all_peaks.filter(|sum| sum.value > 0.0);
}

/// Sums each part from its children, from the bottom up.
fn roll_up(sample: &Sample, deltas: &CounterDeltas) -> UsageByPart {
    let topology = &sample.topology;
    let unmeasured = CpuDelta::default();
    let mut parts = UsageByPart::default();
    for part in Level::ALL.into_iter().rev().flat_map(|level| topology.parts(level).rev()) {
        let mut usage = match part {
            Part::Cpu(cpu) if topology.online().contains(cpu) => {
                Usage::of_cpu(deltas.cpus.get(&cpu).unwrap_or(&unmeasured), sample.host.cstates.len())
            }
            _ => Usage::default(),
        };
        usage.level = Some(part.level());
        for child in topology.children(part).iter().filter_map(|&child| parts.get(child)) {
            usage += child;
        }
        // A socket draws power even while all its CPUs are offline.
        if usage.online > 0 || part.level() == Level::Socket {
            for (&series, rates) in deltas.series.iter().filter(|(it, _)| it.counter.definition().level == part.level())
            {
                let mut of_cpus =
                    topology.cpus_of(part).iter().filter_map(|cpu| Some((cpu, *rates.get(cpu.0 as usize)?)));
                let (cpu, rate) = of_cpus.find(|(_, rate)| rate.per_second().is_some()).unzip();
                let is_estimate = cpu.is_some_and(|cpu| deltas.estimated.contains(&(series, cpu)));
                usage.series.push((series, SeriesSum::of_part(rate, is_estimate)));
            }
        }
        *parts.slot(part) = usage;
    }
    parts
}
