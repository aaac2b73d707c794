//! Divides the kernel's total of a subject's waits by its context switches: into throttling, and among its neighbours.

use std::collections::HashMap;

use super::explanation::{CommandTime, Shares};
use super::subject::Subject;
use crate::ids::Pid;
use crate::model::{CpuUser, Figure, Figures, NeighbourTally, SwitchTotals, TimeAccount};

/// Two figures that differ by less than this share of the wait are taken to agree.
const TOLERANCE: f64 = 0.1;

/// The records of some CPUs, in the terms of a subject.
pub struct Trace<'a> {
    pub totals: &'a SwitchTotals,
    pub subject: &'a Subject<'a>,
}

impl Trace<'_> {
    /// As a mean number of threads.
    fn cpus(&self, ns: u64) -> f64 {
        ns as f64 / self.totals.watched_ns.max(1) as f64
    }

    fn sum(&self, times: &HashMap<CpuUser, u64>) -> f64 {
        times.values().map(|&ns| self.cpus(ns)).sum()
    }

    fn has_lost_records(&self) -> bool {
        self.totals.lost_records > 0
    }

    /// False if the subject has clearly run on other CPUs too. A thread that left for one would seem to wait for ever.
    pub fn covers(&self, time: &TimeAccount) -> bool {
        self.has_lost_records() || self.cpus(self.totals.ran_ns) + 0.05 >= (1.0 - 2.0 * TOLERANCE) * time.running
    }

    /// The waits that followed a preemption.
    fn preempted_cpus(&self) -> f64 {
        self.sum(&self.totals.preempted_ns) + self.cpus(self.totals.beside_idle_ns)
    }

    /// A thread that is ready while its CPU is idle is throttled. The records cannot tell that while another has the CPU,
    /// so the estimate from the quota's counter stays where it is clearly higher.
    pub fn refine(&self, mut time: TimeAccount) -> TimeAccount {
        let (Some(mut queued), Some(estimate)) = (time.queued(), time.throttled) else { return time };
        let preempted = self.preempted_cpus();
        let is_seen_whole = !self.has_lost_records() && (preempted - queued.value).abs() <= TOLERANCE * queued.value;
        // The kernel adds a wait only when it ends, and forgets those of threads that have exited.
        if preempted > (1.0 + TOLERANCE) * queued.value + 0.01 && !self.subject.is_guest() && !self.has_lost_records() {
            queued = Figure { value: preempted, estimated: true };
        }
        let beside_idle = self.cpus(self.totals.beside_idle_ns).min(queued.value);
        let throttled = match estimate {
            Figure { estimated: false, .. } => estimate,
            _ if estimate.value > beside_idle + TOLERANCE * queued.value => estimate,
            _ => Figure { value: beside_idle, estimated: !is_seen_whole },
        };
        let estimated = if estimate.estimated { throttled.estimated } else { queued.estimated };
        (time.waiting, time.throttled) =
            (Some(Figure { value: queued.value - throttled.value, estimated }), Some(throttled));
        time
    }

    /// What the preemptions leave of the wait came after wake-ups, and is shared out within its bounds.
    pub fn waited_behind(&self, time: &TimeAccount) -> Shares {
        let (all, bound) = (self.sum(&self.totals.preempted_ns), self.sum(&self.totals.woken_bound_ns));
        // Others may have had the CPU while it was throttled, and are not to blame for that time.
        let throttled = time.throttled.map_or(0.0, |throttled| throttled.value);
        let mut of_others = self.totals.preempted_ns.clone();
        let own = of_others.remove(&CpuUser::Subject).map_or(0.0, |ns| self.cpus(ns));
        let excused = (throttled - self.cpus(self.totals.beside_idle_ns)).min(all - own).max(0.0);
        let waiting = time.waiting.map_or(all, |waiting| waiting.value);
        let woken = (waiting - (all - excused)).clamp(0.0, bound);
        let mut tally = NeighbourTally::new(&self.subject.processes, self.subject.figures);
        tally.add(None, own);
        self.add(&mut tally, &of_others, if excused > 0.0 { 1.0 - excused / (all - own) } else { 1.0 });
        if woken > 0.0 {
            self.add(&mut tally, &self.totals.woken_bound_ns, woken / bound);
        }
        let is_estimate = self.has_lost_records() || woken.max(excused) > TOLERANCE * waiting;
        // Only a clear remainder is left to nobody, such as the time that an idle CPU takes to wake up.
        let whole = if tally.total() < (1.0 - TOLERANCE) * waiting && !self.has_lost_records() {
            waiting
        } else {
            tally.total()
        };
        Shares { neighbours: tally.shares(whole), is_estimate }
    }

    /// The share of its run time with a busy sibling, and who ran there.
    pub fn siblings(&self) -> Option<(Figure, Shares)> {
        let ran = Some(self.cpus(self.totals.ran_ns)).filter(|&ran| ran > 0.0)?;
        let is_estimate = self.has_lost_records();
        let mut tally = NeighbourTally::new(&self.subject.processes, self.subject.figures);
        self.add(&mut tally, &self.totals.sibling_ns, 1.0);
        let busy_pct = Figure { value: tally.total() / ran * 100.0, estimated: is_estimate };
        Some((busy_pct, Shares { neighbours: tally.shares(ran), is_estimate }))
    }

    pub fn l3_moves_per_second(&self) -> Figure {
        Figure { value: self.cpus(self.totals.l3_moves) * 1e9, estimated: self.has_lost_records() }
    }

    fn add(&self, tally: &mut NeighbourTally<'_>, times: &HashMap<CpuUser, u64>, scale: f64) {
        let figures = self.subject.figures;
        for (&user, &ns) in times {
            let amount = self.cpus(ns) * scale;
            match user {
                CpuUser::Subject => tally.add(None, amount),
                CpuUser::Process(pid) if tally.add_process(pid, amount) => {}
                CpuUser::Process(pid) => tally.add(Some(ended_name(pid, figures)), amount),
                CpuUser::ChildrenOf(pid) => match figures.workload_of(pid) {
                    // The children of the init process are in units of their own.
                    Some(parent) if parent.definition().is_some() && pid != Pid(1) => {
                        _ = tally.add_process(pid, amount)
                    }
                    Some(parent) => tally.add(Some(format!("children of {}", parent.main().process.name)), amount),
                    None => tally.add(Some(ended_name(pid, figures)), amount),
                },
            }
        }
    }
}

fn ended_name(pid: Pid, figures: &Figures) -> String {
    let ended = figures.ended_processes().into_iter().find(|ended| ended.last_seen.id.pid == pid);
    ended.map_or_else(|| "processes that have ended".to_owned(), |ended| ended.last_seen.name.to_string())
}

/// The account of a command's whole run, in place of that of the processes that were left at its last sample.
pub fn time_of_command(command: &CommandTime, subject: &Subject<'_>) -> TimeAccount {
    let used = command.user + command.system;
    let elapsed = command.elapsed.max(f64::MIN_POSITIVE);
    let estimated = command.seen_running < (1.0 - TOLERANCE) * used;
    let queued = command.seen_waiting.map(|seconds| Figure { value: seconds / elapsed, estimated });
    let time = TimeAccount::divide(used / elapsed, queued, &subject.processes, subject.figures);
    TimeAccount { system_share: (used > 0.0).then(|| command.system / used), ..time }
}
