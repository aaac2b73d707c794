//! Picks the findings that hold a subject back, and puts them in order.

use super::explanation::Explanation;
use super::subject::Subject;
use crate::findings::check_report::{CheckReport, Finding};
use crate::findings::evidence::Affected;
use crate::model::{Figure, TimeAccount};
use crate::sample::cgroup_lineage;

/// From this share of its time a loss matters, and below half of it, it is not the cause.
const NOTABLE_PCT: f64 = 10.0;
/// A wait of fewer CPUs than this never matters.
const MIN_LOST_CPUS: f64 = 0.05;
/// A finding about some CPUs concerns a subject from this share of its run time on them.
const MIN_SHARE_ON_CPUS: f64 = 0.25;

/// A way to lose time that can be measured.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loss {
    Throttled,
    Waiting,
    MemoryStall,
    IoStall,
}

/// Each loss, what people call it, and the rules that can explain it, the most specific first.
const MEASURED: [(Loss, &str, &[&str]); 4] = [
    (Loss::Throttled, "a CPU quota", &["cgroup-throttled"]),
    (
        Loss::Waiting,
        "waiting for a CPU",
        &["outgrown-placement", "cpu-contention", "single-cpu-binding", "oversubscribed-cpus", "vm-overcommit"],
    ),
    (Loss::MemoryStall, "a lack of memory", &["memory-stall", "node-pressure", "zone-reclaim"]),
    (Loss::IoStall, "a disk", &["io-stall"]),
];

/// The rules that slow running threads by an amount that is not measured, in the order of their usual cost.
const UNMEASURED: [&str; 15] = [
    "thermal-limited",
    "frequency-capped",
    "smt-contention",
    "vm-shared-core",
    "vm-sibling-mismatch",
    "remote-memory",
    "vm-split-memory",
    "one-sided-memory",
    "bandwidth-saturated",
    "power-limited",
    "governor",
    "rank-overlap",
    "shared-l3",
    "vm-shared-l3",
    "thp-off",
];

/// The size of a loss.
#[derive(Clone, Copy)]
struct Cost {
    pct: f64,
    cpus: f64,
}

impl Cost {
    fn of_queue(cpus: Figure, time: &TimeAccount) -> Self {
        Self { pct: time.pct_of_wanted(cpus.value), cpus: cpus.value }
    }

    /// The kernel gives a mean over the CPUs with work, so a stall costs about that share of each, and of one at least.
    fn of_stall(pct: Figure, time: &TimeAccount) -> Self {
        Self { pct: pct.value, cpus: pct.value / 100.0 * time.wanted().max(1.0) }
    }

    fn is_notable(self) -> bool {
        self.pct >= NOTABLE_PCT && self.cpus >= MIN_LOST_CPUS
    }

    fn is_negligible(self) -> bool {
        self.pct < NOTABLE_PCT / 2.0 || self.cpus < MIN_LOST_CPUS / 2.0
    }
}

fn cost(loss: Loss, why: &Explanation) -> Option<Cost> {
    Some(match loss {
        Loss::Throttled => Cost::of_queue(why.time.throttled?, &why.time),
        Loss::Waiting => Cost::of_queue(why.time.waiting?, &why.time),
        Loss::MemoryStall => Cost::of_stall(why.memory_stall_pct?, &why.time),
        Loss::IoStall => Cost::of_stall(why.io_stall_pct?, &why.time),
    })
}

/// The CPUs that it loses in the ways that matter. Its two kinds of stall overlap, so the larger one counts.
pub fn lost_cpus(why: &Explanation) -> f64 {
    let of = |loss| cost(loss, why).filter(|cost| cost.is_notable()).map_or(0.0, |cost| cost.cpus);
    of(Loss::Throttled) + of(Loss::Waiting) + of(Loss::MemoryStall).max(of(Loss::IoStall))
}

/// Fills in the causes, and what is not one.
pub fn add_causes(why: &mut Explanation, subject: &Subject<'_>, report: &CheckReport) {
    let of_rule = |rule: &&str| {
        let relevant = report.findings.iter().filter(|it| it.rule.id == *rule && concerns(it, subject));
        relevant.min_by_key(|finding| !is_about(finding, subject))
    };
    let mut ranked = Vec::new();
    for (loss, name, rules) in MEASURED {
        match (cost(loss, why), rules.iter().find_map(of_rule)) {
            (Some(cost), _) if cost.is_negligible() => why.not_causes.push(name),
            (Some(cost), Some(finding)) if cost.is_notable() => ranked.push((cost.cpus, finding)),
            (Some(cost), None) if cost.is_notable() && !is_part_of_memory_stall(loss, why) => {
                why.unexplained.push(name)
            }
            // Where the loss is unknown, a finding that names the subject or its cgroup has to do.
            (None, Some(finding)) if finding.evidence.affects != Affected::Subject || is_about(finding, subject) => {
                ranked.push((0.0, finding));
            }
            _ => {}
        }
    }
    ranked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    why.causes.extend(ranked.into_iter().map(|(_, finding)| finding.clone()));
    if why.is_running() {
        why.causes.extend(UNMEASURED.iter().filter_map(of_rule).cloned());
        add_sound_parts(why, report);
    }
}

fn is_part_of_memory_stall(loss: Loss, why: &Explanation) -> bool {
    let stalls = why.memory_stall_pct.zip(why.io_stall_pct);
    loss == Loss::IoStall && stalls.is_some_and(|(memory, io)| memory.value >= io.value / 2.0)
}

/// What is in order while it runs.
fn add_sound_parts(why: &mut Explanation, report: &CheckReport) {
    let is_cause = |rules: &[&str]| why.causes.iter().any(|cause| rules.contains(&cause.rule.id));
    let limits = ["power-limited", "thermal-limited"];
    let parts = [
        (
            "SMT siblings",
            why.sibling_busy_pct.is_some_and(|busy| busy.value < NOTABLE_PCT) && !is_cause(&["smt-contention"]),
        ),
        ("remote memory", why.local_pct.is_some_and(|local| local.value > 100.0 - NOTABLE_PCT)),
        ("power or heat", !limits.iter().any(|rule| report.has_skipped(rule)) && !is_cause(&limits)),
    ];
    why.not_causes.extend(parts.into_iter().filter(|&(_, is_sound)| is_sound).map(|(name, _)| name));
}

fn is_about(finding: &Finding, subject: &Subject<'_>) -> bool {
    let workload = finding.evidence.pid.and_then(|pid| subject.figures.workload_of(pid));
    workload.is_some_and(|workload| subject.workloads().any(|own| own.key() == workload.key()))
}

fn concerns(finding: &Finding, subject: &Subject<'_>) -> bool {
    is_about(finding, subject)
        || match &finding.evidence.affects {
            Affected::Subject => finding.evidence.pid.is_none(),
            Affected::Cpus(cpus) => subject.share_on(cpus) >= MIN_SHARE_ON_CPUS,
            Affected::Processes(pids) => pids.iter().any(|pid| subject.pids.contains(pid)),
            Affected::Cgroup(path) => {
                let of_processes = subject.processes.iter().filter_map(|member| Some(&member.process.cgroup()?.path));
                let of_workloads = subject.workloads().filter_map(|workload| workload.definition()?.cgroup.as_ref());
                of_processes.chain(of_workloads).any(|own| cgroup_lineage(own).any(|above| above == &**path))
            }
        }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::RULES;

    #[test]
    fn every_cause_is_a_rule_of_check() {
        let causes = MEASURED.iter().flat_map(|(.., rules)| *rules).chain(&UNMEASURED);
        assert_eq!(Vec::from_iter(causes.filter(|id| !RULES.iter().any(|rule| rule.id == **id))), [&""; 0]);
    }
}
