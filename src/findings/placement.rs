//! Works out the remedies that place processes. All findings are solved together, so that no remedy undoes another.

use super::cpu_choice::choose_cpus;
use super::evidence::{Evidence, PlacementGoal, Remedy, Severity};
use super::inputs::{NOTABLE_BYTES, RuleInputs};
use super::placement_group::{PlacementGroup, placement_groups};
use super::remedy::widen_cpusets;
use crate::change::manager::{self, LastingPin};
use crate::change::{Change, PinRequest};
use crate::ids::CpuSet;
use crate::sample::Manager;
use crate::topology::{Grouping, Level};

/// Gives each finding that has needs the remedies of all the groups that it is about. Earlier findings choose first.
pub fn add_remedies(findings: &mut [&mut Evidence], inputs: &RuleInputs<'_>) {
    let needs =
        findings.iter().enumerate().flat_map(|(index, evidence)| evidence.needs.iter().map(move |need| (index, need)));
    let groups = placement_groups(&Vec::from_iter(needs), inputs.figures);
    if groups.is_empty() {
        return;
    }
    let solve = |(group, cpus)| {
        let pin = pin_request(group, cpus, inputs);
        let stays = pin.cpus == group.mask() && !pin.migrate && !pin.spread && pin.per.is_none();
        Solution { group, stays, remedy: remedy(group, pin, inputs) }
    };
    let solutions = Vec::from_iter(groups.iter().zip(choose_cpus(&groups, inputs)).map(solve));
    let remedies =
        Vec::from_iter((0..findings.len()).map(|index| remedy_of_finding(index, findings[index].level, &solutions)));
    for (evidence, remedy) in findings.iter_mut().zip(remedies).filter(|(_, remedy)| !remedy.command.is_empty()) {
        evidence.remedy = remedy;
    }
}

/// It is empty for a note that cannot be cured, because other remedies have taken the CPUs.
fn remedy_of_finding(index: usize, level: Severity, solutions: &[Solution<'_>]) -> Remedy {
    let own = Vec::from_iter(solutions.iter().filter(|it| it.group.findings.contains(&index)));
    let moving = own.iter().copied().filter(|it| !it.stays).collect();
    // A group stays as it is if others make room, and then their remedies are the cure.
    let makes_room =
        |other: &&Solution<'_>| !other.stays && own.iter().any(|it| it.group.mask().intersects(&other.group.runs_on()));
    let choices: [Vec<_>; 3] = [moving, solutions.iter().filter(makes_room).collect(), own];
    let choices = if level == Severity::Warn { &choices[..] } else { &choices[..2] };
    let chosen = choices.iter().find(|solutions| !solutions.is_empty());
    chosen.into_iter().flatten().fold(Remedy::default(), |all, it| all.and(&it.remedy))
}

struct Solution<'a> {
    group: &'a PlacementGroup<'a>,
    /// Whether its remedy would change nothing.
    stays: bool,
    remedy: Remedy,
}

fn pin_request(group: &PlacementGroup<'_>, cpus: CpuSet, inputs: &RuleInputs<'_>) -> PinRequest {
    let (topology, pages) = (inputs.topology, group.pages());
    let near = topology.local_nodes_for(&cpus);
    let (own, left) = (pages.sum(|_| true).own, pages.sum(|node| !near.contains(node)));
    let per = group.wants(&PlacementGoal::L3PerRank).then_some(Grouping::Level(Level::Ccx));
    let migrate = match group.wants(&PlacementGoal::NearMemory) {
        _ if per.is_some() => topology.nodes_of(&(&cpus | &group.mask())).len() > 1 || left.own > own / 10,
        true => left.own > own / 10,
        // This much left behind would be the next finding.
        false => {
            own >= NOTABLE_BYTES
                && left.own > own / 2
                && !pages.has_policy("interleave")
                && group.only_threads().is_none()
        }
    };
    let shared = migrate && left.shared > own / 10;
    let mut processes = Vec::from_iter(group.processes.iter().map(|subject| subject.process.id));
    processes.sort();
    let mut pin = PinRequest {
        // Shared pages move only together with the descendants that use them too.
        children: shared && group.workload.is_none(),
        spread: group.goals[..] == [&PlacementGoal::OwnCores],
        cpus,
        per,
        migrate,
        shared,
        ..group.workload.map_or_else(|| PinRequest { processes, ..PinRequest::default() }, PinRequest::of_workload)
    };
    let memory_nodes =
        group.processes.iter().find_map(|subject| subject.process.detail.as_ref()?.memory_nodes.as_ref());
    if migrate && is_system_unit(&pin) && memory_nodes.is_some_and(|nodes| !nodes.intersects(&near)) {
        (pin.persist, pin.bind_memory) = (true, true);
    }
    pin
}

fn is_system_unit(pin: &PinRequest) -> bool {
    pin.workload.as_ref().is_some_and(|workload| workload.manager == Manager::Systemd)
}

/// The pin, after whatever its cpuset needs to allow it.
fn remedy(group: &PlacementGroup<'_>, pin: PinRequest, inputs: &RuleInputs<'_>) -> Remedy {
    if let Some(tids) = group.only_threads() {
        return inputs.remedy(tids.iter().map(|&tid| Change::Pin(PinRequest { thread: Some(tid), ..pin.clone() })));
    }
    let first = &group.processes[0].process;
    let (Some(cgroup), Some(cpuset)) = (first.cgroup(), first.cpuset().filter(|cpuset| !pin.cpus.is_subset(cpuset)))
    else {
        return inputs.remedy([Change::Pin(pin)]);
    };
    let owner = inputs.figures.workload_of(first.id.pid).and_then(|workload| workload.definition());
    let outer = owner.and_then(|owner| manager::outer_cpuset(owner, cgroup));
    let manager_can_give = outer.is_none_or(|outer| pin.cpus.is_subset(&outer));
    if is_system_unit(&pin) && manager_can_give && cgroup.limits.iter().all(|limit| !limit.is_v1) {
        return inputs.remedy([Change::Pin(PinRequest { persist: true, ..pin })]);
    }
    // A job cannot leave its allocation, so only a new one can have other CPUs.
    if owner.is_some_and(|owner| owner.manager == Manager::Slurm) && !manager_can_give {
        let tasks = group.workload.map_or(0, |job| job.ranks().len()).max(1);
        return format!("srun --cpus-per-task={} COMMAND", pin.cpus.len().div_ceil(tasks)).into();
    }
    let vcpus = first.vcpus().map(|(number, _)| number).collect();
    let managed = owner.filter(|owner| {
        manager_can_give && !matches!(owner.manager, Manager::Systemd | Manager::UserSystemd | Manager::Slurm)
    });
    let lasting = LastingPin { cpus: pin.cpus.clone(), vcpus, ..LastingPin::default() };
    let command = managed.and_then(|owner| manager::pin_command(owner, Some(cgroup), &lasting));
    // The threads get the new cpuset by themselves, so a pin is needed only to narrow it or to move pages.
    let needs_pin = pin.migrate || pin.per.is_some() || (command.is_none() && !cpuset.is_subset(&pin.cpus));
    let widening = command.map_or_else(|| inputs.remedy(widen_cpusets(cgroup, &pin.cpus)), Remedy::from);
    if needs_pin { widening.and(&inputs.remedy([Change::Pin(pin)])) } else { widening }
}
