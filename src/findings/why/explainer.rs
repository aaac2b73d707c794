//! Puts an explanation together from the figures, the findings and whatever a live watch has added.

use super::causes;
use super::explanation::{Clock, Explanation, Probes, Shares};
use super::subject::{Subject, weighted_mean};
use super::target::WhyTarget;
use super::waits::{self, Trace};
use crate::findings::check_report::CheckReport;
use crate::model::{CpuRunners, Figure, Figures, Pipeline, WorkloadFigures, metric};
use crate::sample::{LimitCause, ThreadPlacer, WorkloadKind};
use crate::topology::{Level, Part};

/// With a larger share of the records lost, the others are not used.
const MAX_LOST_SHARE: f64 = 0.5;
/// Behind a shorter wait, in CPUs, nobody is named.
const MIN_BLAMED_CPUS: f64 = 0.02;

pub struct Explainer<'a> {
    figures: &'a Figures,
    report: &'a CheckReport,
    runners: CpuRunners<'a>,
}

/// In CPUs. None unless it loses time that matters.
pub fn loss_of(workload: WorkloadFigures<'_>) -> Option<f64> {
    let outline = Explanation {
        time: workload.time()?,
        memory_stall_pct: workload.memory_stall_pct().map(Figure::exact),
        io_stall_pct: workload.io_stall_pct().map(Figure::exact),
        ..Explanation::default()
    };
    Some(causes::lost_cpus(&outline)).filter(|&cpus| cpus > 0.0 && workload.kind() != WorkloadKind::Kernel)
}

impl<'a> Explainer<'a> {
    pub fn new(figures: &'a Figures, report: &'a CheckReport) -> Self {
        Self { figures, report, runners: CpuRunners::of(figures) }
    }

    /// None if the figures have no interval in which the target ran.
    pub fn explain(&self, target: &WhyTarget, probes: &Probes) -> Option<Explanation> {
        let subject = Subject::of(target, self.figures);
        let command = probes.command.as_ref();
        let mut why = Explanation {
            name: target.name.clone(),
            is_guest: subject.is_guest(),
            seconds: command.map_or(self.figures.seconds, |command| command.elapsed),
            time: command.map_or_else(|| subject.time(), |it| Some(waits::time_of_command(it, &subject)))?,
            memory_stall_pct: subject.of_cgroup(WorkloadFigures::memory_stall_pct),
            io_stall_pct: subject.of_cgroup(WorkloadFigures::io_stall_pct),
            refaults_per_second: subject.of_cgroup(WorkloadFigures::refaults_per_second),
            placer: self.placer(),
            ..Explanation::default()
        };
        self.add_neighbours(&mut why, &subject, probes);
        if why.is_running() {
            self.add_run_quality(&mut why, &subject, probes);
        }
        self.add_gaps(&mut why, &subject);
        causes::add_causes(&mut why, &subject, self.report);
        Some(why)
    }

    /// Those of these workloads that lose time that matters, the greatest loss first.
    pub fn losers(
        &self,
        workloads: impl IntoIterator<Item = WorkloadFigures<'a>>,
        limit: usize,
        probes: &Probes,
    ) -> Vec<Explanation> {
        let mut losers = Vec::from_iter(workloads.into_iter().filter_map(|it| Some((loss_of(it)?, it))));
        losers.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        losers.into_iter().take(limit).filter_map(|(_, it)| self.explain(&WhyTarget::of_workload(it), probes)).collect()
    }

    /// From the context switches, or else from who was busy on the same CPUs.
    fn add_neighbours(&self, why: &mut Explanation, subject: &Subject<'_>, probes: &Probes) {
        why.lost_records = probes.switches.as_ref().ok().map(|totals| totals.lost_records);
        let trace = match &probes.switches {
            Ok(totals) if totals.lost_share() <= MAX_LOST_SHARE => Some(Trace { totals, subject })
                .filter(|trace| trace.covers(&why.time))
                .ok_or_else(|| "it ran on CPUs that were not traced".to_owned()),
            Ok(totals) => Err(format!("{:.0}% of the switch records were lost", totals.lost_share() * 100.0)),
            Err(error) => Err(error.to_string()),
        };
        if let Ok(trace) = &trace {
            why.time = trace.refine(why.time);
        }
        let is_waiting = why.time.waiting.is_none_or(|waiting| waiting.value >= MIN_BLAMED_CPUS);
        let topology = self.figures.topology();
        let has_siblings = why.is_running() && topology.threads_per_core() > Some(1);
        match trace {
            Ok(trace) => {
                if is_waiting {
                    why.waited_behind = trace.waited_behind(&why.time);
                }
                if has_siblings && let Some((busy_pct, siblings)) = trace.siblings() {
                    (why.sibling_busy_pct, why.siblings) = (Some(busy_pct), siblings);
                }
                why.l3_moves_per_second = Some(trace.l3_moves_per_second());
            }
            Err(reason) => {
                let estimate = |neighbours| Shares { neighbours, is_estimate: true };
                if is_waiting && why.time.waiting.is_some() {
                    why.waited_behind = estimate(self.runners.on_same_cpus(&subject.processes, why.time.wanted()));
                }
                if has_siblings && !subject.processes.is_empty() {
                    let (value, siblings) = self.runners.on_siblings(&subject.processes);
                    (why.sibling_busy_pct, why.siblings) =
                        (Some(Figure { value, estimated: true }), estimate(siblings));
                }
                why.not_measured.push(("who preempted it", reason));
            }
        }
    }

    fn add_run_quality(&self, why: &mut Explanation, subject: &Subject<'_>, probes: &Probes) {
        why.clock = self.clock(subject);
        why.huge_page_pct = subject.huge_page_pct();
        match &probes.core_counts {
            Ok(counts) => why.pipeline = Pipeline::of(counts),
            Err(error) => why.not_measured.push(("the pipeline", error.to_string())),
        }
        if why.clock.is_none() {
            why.not_measured.extend(self.figures.host().sources.clock.limitation().map(|reason| ("the clock", reason)));
        }
        if self.figures.topology().nodes().len() > 1 {
            why.local_pct = subject.local_pct();
            if why.local_pct.is_none() {
                let reason = subject.processes.iter().find_map(|member| member.process.why_no_pages());
                why.not_measured
                    .push(("remote memory", reason.map_or("its pages were not located", |it| it).to_owned()));
            }
        }
    }

    fn clock(&self, subject: &Subject<'_>) -> Option<Clock> {
        let (figures, topology) = (self.figures, self.figures.topology());
        let of_cpu = |(&cpu, &share)| Some((metric::BUSY_MHZ.read(figures.usage(Part::Cpu(cpu))).ok()?, share));
        let share_on = |socket: &Part| subject.share_on(topology.cpus_of(*socket));
        let socket = topology.parts(Level::Socket).max_by(|a, b| share_on(a).total_cmp(&share_on(b)));
        let mut limited_by = socket.and_then(|socket| figures.usage(socket).limits?.causes());
        limited_by.iter_mut().for_each(|causes| causes.retain(|&cause| cause != LimitCause::PartMaximum));
        let mhz = weighted_mean(subject.cpu_shares.iter().filter_map(of_cpu))?;
        let top_mhz = figures.sample.system.tuning.as_ref().and_then(|tuning| Some(tuning.top_khz? / 1000));
        Some(Clock {
            mhz,
            // Some drivers leave boost out of their highest clock.
            top_mhz: top_mhz.filter(|&top| mhz.value <= top as f64 * 1.02),
            socket: socket.map(Part::number),
            limited_by,
        })
    }

    /// Cache-aware scheduling does nothing with one L3.
    fn placer(&self) -> Option<ThreadPlacer> {
        let placer = self.figures.sample.system.tuning.as_ref()?.placer.clone()?;
        (matches!(placer, ThreadPlacer::Bpf(_)) || self.figures.topology().count(Level::Ccx) > 1).then_some(placer)
    }

    fn add_gaps(&self, why: &mut Explanation, subject: &Subject<'_>) {
        let mut add = |what, reason: &str| why.not_measured.push((what, reason.to_owned()));
        if why.time.waiting.is_none() {
            add("its waits", "its threads' schedstat was not read");
        }
        if why.io_stall_pct.is_none() {
            add("stalls", if subject.has_cgroup() { "no PSI was read" } else { "it has no cgroup of its own" });
        }
        if let Some((reason, _)) = self.report.skipped.iter().find(|(_, rules)| rules.contains(&"cpu-contention")) {
            add("some causes", reason);
        }
    }
}
