//! Works out the remedies that place processes. All findings are solved together, so that no remedy undoes another.

use super::cpu_choice::choose_cpus;
use super::evidence::{Evidence, PlacementGoal, PlacementNeed, Remedy, Severity};
use super::inputs::{NOTABLE_BYTES, RuleInputs};
use super::placement_group::{PlacementGroup, placement_groups};
use super::remedy::widen_cpusets;
use crate::change::manager::{self, LastingPin};
use crate::change::{Change, PinPlan, PinRequest};
use crate::ids::CpuSet;
use crate::model::{Constraint, Limit};
use crate::sample::Manager;
use crate::topology::{Grouping, Level};

/// Gives each finding that has needs the remedies of all the groups that it is about. Earlier findings choose first.
pub fn add_remedies(findings: &mut [&mut Evidence], inputs: &RuleInputs<'_>) {
    let mut remedies = solve(findings, inputs);
    // A note's reason to leave a cpuset must not become part of a warning's remedy. The warnings come first.
    let warnings = findings.partition_point(|evidence| evidence.level == Severity::Warn);
    let leaves_cpuset = |need: &PlacementNeed| matches!(need.goal, PlacementGoal::WiderCpuset | PlacementGoal::OwnL3);
    let of_note = |need: &PlacementNeed| {
        let of_warnings = findings[..warnings].iter().flat_map(|evidence| &evidence.needs);
        let workload = |need: &PlacementNeed| Some(inputs.figures.workload_of(need.processes.first()?.pid)?.key());
        let has_cpuset = |id| {
            inputs
                .figures
                .process(id)
                .and_then(|it| it.process.cpuset())
                .is_some_and(|it| it != inputs.topology.online())
        };
        leaves_cpuset(need)
            && need.processes.iter().copied().any(has_cpuset)
            && of_warnings.into_iter().any(|other| workload(other) == workload(need))
    };
    if findings[warnings..].iter().flat_map(|evidence| &evidence.needs).any(of_note) {
        remedies.splice(..warnings, solve(&findings[..warnings], inputs));
    }
    for (evidence, (remedy, alternative)) in findings.iter_mut().zip(remedies) {
        if !remedy.command.is_empty() {
            (evidence.remedy, evidence.alternative) = (remedy, alternative);
        }
    }
}

/// The remedy of each finding, and its alternative if that remedy moves only pages.
fn solve(findings: &[&mut Evidence], inputs: &RuleInputs<'_>) -> Vec<(Remedy, Option<Remedy>)> {
    let needs =
        findings.iter().enumerate().flat_map(|(index, evidence)| evidence.needs.iter().map(move |need| (index, need)));
    let groups = placement_groups(&Vec::from_iter(needs), inputs.figures);
    if groups.is_empty() {
        return vec![Default::default(); findings.len()];
    }
    let solve = |(group, cpus)| {
        let mut pin = pin_request(group, cpus, inputs);
        let page_move = page_move(group, inputs);
        // The pin of another finding may be applied after the pages were moved.
        if let Some(page_move) = page_move.as_ref()
            && group.findings.len() > 1
        {
            (pin.migrate, pin.shared, pin.children) = (true, page_move.shared, page_move.children);
        }
        let stays = pin.cpus == group.mask() && !pin.migrate && !pin.spread && pin.per.is_none();
        Solution { group, stays, page_move, remedy: remedy(group, pin, inputs) }
    };
    let solutions = Vec::from_iter(groups.iter().zip(choose_cpus(&groups, inputs)).map(solve));
    let of_finding = |(index, evidence): (usize, &&mut Evidence)| {
        let pin = remedy_of_finding(index, evidence.level, &solutions);
        let own = solutions.iter().filter(|solution| solution.group.findings.contains(&index));
        let moves: Option<Vec<_>> = own.map(|solution| solution.page_move.clone().map(Change::Pin)).collect();
        let is_about_pages = evidence.needs.iter().all(|need| need.goal == PlacementGoal::NearMemory);
        match moves.filter(|moves| is_about_pages && !moves.is_empty()) {
            Some(moves) => (inputs.remedy(moves), Some(pin).filter(|pin| !pin.command.is_empty())),
            None => (pin, None),
        }
    };
    findings.iter().enumerate().map(of_finding).collect()
}

/// The safe cure for remote memory. None if someone has chosen where the pages go, or if they cannot move.
fn page_move(group: &PlacementGroup<'_>, inputs: &RuleInputs<'_>) -> Option<PinRequest> {
    if !group.wants(&PlacementGoal::NearMemory) {
        return None;
    }
    let pages = group.pages();
    let near = inputs.topology.local_nodes_for(&group.runs_on());
    // Threads on several nodes, one of which has the pages, must come together.
    if pages.sum(|node| !near.contains(node)).own <= pages.sum(|_| true).own / 10 {
        return None;
    }
    let keeps_pages_away = |constraint: Constraint| match constraint.limit {
        Limit::MemoryNodes(nodes) => !near.is_subset(&nodes),
        limit => matches!(limit, Limit::MemoryPolicy(_)),
    };
    // Encryption and a passed-through device both hold a guest's pages where they are.
    let is_guest = group.processes.iter().any(|subject| subject.process.guest.is_some());
    if is_guest || Constraint::of(&group.processes, inputs.figures).into_iter().any(keeps_pages_away) {
        return None;
    }
    let shared = pages.sum(|node| !near.contains(node)).shared > pages.sum(|_| true).own / 10;
    let children = shared && group.workload.is_none();
    let request =
        PinRequest { migrate: true, pages_only: true, spares_placed_pages: true, shared, children, ..group.request() };
    PinPlan::make(&request, inputs.figures).refusal.is_none().then_some(request)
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
    page_move: Option<PinRequest>,
    remedy: Remedy,
}

fn pin_request(group: &PlacementGroup<'_>, cpus: CpuSet, inputs: &RuleInputs<'_>) -> PinRequest {
    let (topology, pages) = (inputs.topology, group.pages());
    let near = topology.local_nodes_for(&cpus);
    let own = pages.sum(|_| true).own;
    let left = pages.sum(|node| !near.contains(node));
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
    let mut pin = PinRequest {
        // Shared pages move only together with the descendants that use them too.
        children: shared && group.workload.is_none(),
        spread: group.goals[..] == [&PlacementGoal::OwnCores],
        cpus,
        per,
        migrate,
        shared,
        ..group.request()
    };
    let memory_nodes =
        group.processes.iter().find_map(|subject| subject.process.detail.as_ref()?.memory_nodes.as_ref());
    if migrate && is_system_unit(&pin) && memory_nodes.is_some_and(|nodes| !nodes.intersects(&near)) {
        (pin.persist, pin.bind_memory) = (true, true);
    }
    pin
}

fn is_system_unit(pin: &PinRequest) -> bool {
    pin.workload.as_ref().is_some_and(|workload| workload.system_unit().is_some())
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
    let tasks = group.workload.map_or(0, |job| job.ranks().len()).max(1);
    match owner.filter(|_| !manager_can_give).map(|owner| owner.manager) {
        Some(Manager::Slurm) => {
            return Remedy::of_manager(format!("srun --cpus-per-task={} COMMAND", pin.cpus.len().div_ceil(tasks)));
        }
        Some(Manager::Pbs) => return Remedy::of_manager(format!("qsub -l select=1:ncpus={} SCRIPT", pin.cpus.len())),
        _ => {}
    }
    let vcpus = first.vcpus().map(|(number, _)| number).collect();
    let managed = owner.filter(|owner| manager_can_give && owner.system_unit().is_none());
    let near = inputs.topology.local_nodes_for(&pin.cpus);
    let bound_to = first.detail.as_ref().and_then(|detail| detail.memory_nodes.as_ref());
    let memory_nodes = bound_to.is_some_and(|nodes| pin.migrate && !nodes.intersects(&near)).then_some(near);
    let lasting = LastingPin { cpus: pin.cpus.clone(), vcpus, memory_nodes, ..LastingPin::default() };
    let command = managed.and_then(|owner| manager::pin_command(owner, Some(cgroup), &lasting));
    // The threads get the new cpuset by themselves, so a pin is needed only to narrow it or to move pages.
    let needs_pin = pin.migrate || pin.per.is_some() || (command.is_none() && !cpuset.is_subset(&pin.cpus));
    let widening = command.map_or_else(|| inputs.remedy(widen_cpusets(cgroup, &pin.cpus)), Remedy::of_manager);
    let pin = PinRequest { follows_wider_cpuset: true, ..pin };
    if needs_pin { widening.and(&inputs.remedy([Change::Pin(pin)])) } else { widening }
}
