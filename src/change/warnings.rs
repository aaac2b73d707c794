//! What an operator should know before a pin is applied.

use std::collections::BTreeSet;

use super::plan::{self, PinPlan, PlannedProcess};
use super::request::PinRequest;
use super::{exclusive, manager, spread};
use crate::ids::NodeSet;
use crate::model::{Figures, ProcessFigures, summary};
use crate::sample::{Manager, Workload, cpusets_reset_masks};
use crate::text::{count, shell_loop, size};

/// How options are named in a remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptionStyle {
    Flags,
    Keys,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PinWarning {
    /// Stable, for scripts.
    pub id: &'static str,
    pub message: String,
}

struct WarningInputs<'a> {
    plan: &'a PinPlan,
    request: &'a PinRequest,
    figures: &'a Figures,
    subjects: Vec<&'a ProcessFigures>,
    style: OptionStyle,
}

type WarningRule = fn(&WarningInputs<'_>) -> Option<String>;

/// The most serious first.
const RULES: [(&str, WarningRule); 25] = [
    ("cpuset", cpuset),
    ("single-cpu-binding", single_cpu),
    ("oversubscribed-cpus", oversubscribed),
    ("remote-memory", remote_memory),
    ("shared-memory", shared_memory),
    ("memory-nodes", memory_nodes),
    ("strict-binding", strict_binding),
    ("shared-parts", shared_parts),
    ("memory-policy", memory_policy),
    ("numa-balancing", numa_balancing),
    ("pinned-neighbour", pinned_neighbour),
    ("busy-neighbour", busy_neighbour),
    ("isolated-cpus", isolated),
    ("thread-masks", thread_masks),
    ("node-without-memory", node_without_memory),
    ("children", children),
    ("nothing-to-spread", nothing_to_spread),
    ("spread-inherited", spread_inherited),
    ("spread-across-nodes", spread_across_nodes),
    ("other-masks", other_masks),
    ("numad", numad),
    ("shared-cores", |inputs| exclusive::shared_cores(inputs.request, inputs.figures)),
    ("kernel-work", |inputs| exclusive::kernel_work(inputs.request, inputs.figures)),
    ("partition-ends", |inputs| exclusive::when_it_ends(inputs.request)),
    ("managed", managed),
];

const MAX_NUMAD_PIDS: usize = 16;

/// Those that still apply if the masks stay.
const OF_PAGES: [&str; 3] = ["shared-memory", "memory-nodes", "memory-policy"];

impl PinPlan {
    pub fn warnings(&self, figures: &Figures, style: OptionStyle) -> Vec<PinWarning> {
        if self.request.cpus.is_empty() {
            return Vec::new();
        }
        let subjects = plan::subjects(&self.members, figures);
        let inputs = WarningInputs { plan: self, request: &self.request, figures, subjects, style };
        let rules = RULES.into_iter().filter(|(id, _)| !self.request.pages_only || OF_PAGES.contains(id));
        rules.filter_map(|(id, rule)| Some(PinWarning { id, message: rule(&inputs)? })).collect()
    }
}

impl WarningInputs<'_> {
    /// `add --children --shared`, or `press c M`, for those of the options that are not yet on.
    fn propose(&self, migrate: bool, children: bool, shared: bool) -> String {
        let request = self.request;
        let options = [
            (migrate && !request.migrate, "--migrate", "m"),
            (children && !request.children, "--children", "c"),
            (shared && !request.shared, "--shared", "M"),
        ];
        let wanted = options.into_iter().filter(|&(is_wanted, ..)| is_wanted);
        match self.style {
            OptionStyle::Flags => wanted.fold("add".to_owned(), |words, (_, flag, _)| format!("{words} {flag}")),
            OptionStyle::Keys => wanted.fold("press".to_owned(), |words, (.., key)| format!("{words} {key}")),
        }
    }

    /// Where a cpuset narrows the choice, another choice is no help.
    fn advise(&self, choice: &str) -> String {
        if self.plan.new.len() < self.request.cpus.len() { String::new() } else { format!("; choose {choice}") }
    }

    /// Whether `--persist` would set the unit's `AllowedCPUs`.
    fn can_add_persist(&self) -> bool {
        let PinRequest { workload: Some(workload), persist: false, exclusive: false, .. } = self.request else {
            return false;
        };
        let is_lasting = workload.details.as_ref().is_none_or(|details| !details.is_transient && !details.is_v1);
        self.style == OptionStyle::Flags && workload.manager == Manager::Systemd && is_lasting
    }

    fn children_left_out(&self) -> usize {
        if self.request.children || self.request.thread.is_some() || self.request.workload.is_some() {
            return 0;
        }
        let children = self.figures.sample.descendants(&self.request.processes).into_iter().map(|child| child.id);
        BTreeSet::from_iter(children).difference(&self.request.processes.iter().copied().collect()).count()
    }

    /// Whether a tenth or more of the own memory is remote and shared.
    fn has_shared_remote(&self) -> bool {
        self.plan.bytes.is_some_and(|bytes| bytes.remote_shared.saturating_add(bytes.not_located) > bytes.own / 10)
    }
}

fn cpuset(inputs: &WarningInputs<'_>) -> Option<String> {
    let wanted = &inputs.request.cpus;
    let mut cpusets = inputs.subjects.iter().filter_map(|subject| plan::cpuset(inputs.request, subject));
    let cpuset = cpusets.find(|cpuset| !wanted.is_subset(cpuset))?;
    let result = if wanted.intersects(&cpuset) {
        format!("CPU {} will be left out", wanted - &cpuset)
    } else {
        "the kernel will refuse".into()
    };
    let persisted = PinRequest { persist: true, ..inputs.request.clone() };
    let mut outer_cpusets = inputs.subjects.iter().filter_map(|subject| plan::cpuset(&persisted, subject));
    let can_widen = inputs.can_add_persist() && outer_cpusets.all(|outer| wanted.is_subset(&outer));
    let way_out = if can_widen { "; add --persist, which replaces the unit's AllowedCPUs" } else { "" };
    Some(format!("its cpuset allows only {}, so {result}{way_out}", inputs.figures.topology().describe(&cpuset)))
}

fn single_cpu(inputs: &WarningInputs<'_>) -> Option<String> {
    let PinPlan { new, busy_threads, .. } = inputs.plan;
    (new.len() == 1 && *busy_threads > 1)
        .then(|| format!("{busy_threads} busy threads would take turns on one CPU{}", inputs.advise("its whole CCX")))
}

fn oversubscribed(inputs: &WarningInputs<'_>) -> Option<String> {
    let cpus = inputs.plan.new.len();
    let busy = inputs.plan.busy_threads;
    (cpus > 1 && busy > cpus)
        .then(|| format!("{busy} busy threads would queue on {cpus} CPUs{}", inputs.advise("more CPUs")))
}

fn remote_memory(inputs: &WarningInputs<'_>) -> Option<String> {
    let bytes =
        inputs.plan.bytes.filter(|bytes| !inputs.request.migrate && bytes.remote > (bytes.own / 2).max(1 << 20))?;
    let shares = inputs.has_shared_remote();
    let is_encrypted =
        inputs.subjects.iter().any(|it| it.process.guest.as_ref().is_some_and(|it| it.encryption.is_some()));
    let remedy = if is_encrypted {
        "an encrypted guest's pages cannot move".to_owned()
    } else {
        inputs.propose(true, shares && inputs.children_left_out() > 0, shares)
    };
    Some(format!("{} of its memory would be left remote; {remedy}", size(bytes.remote)))
}

fn shared_memory(inputs: &WarningInputs<'_>) -> Option<String> {
    if !inputs.request.migrate || !inputs.has_shared_remote() {
        return None;
    }
    let bytes = inputs.plan.bytes?;
    let shared = size(bytes.remote_shared.saturating_add(bytes.not_located));
    let has_children = inputs.children_left_out() > 0;
    // A worker of a database shares its memory with its parent and its siblings, not with children.
    let parent = inputs.subjects.first().filter(|_| inputs.request.workload.is_none()).and_then(|subject| {
        let parent = inputs.figures.sample.process(subject.process.parent)?;
        (parent.name == subject.process.name && !inputs.request.processes.contains(&parent.id)).then_some(parent.id.pid)
    });
    match (inputs.request.shared, parent) {
        (_, Some(parent)) => {
            Some(format!("it shares {shared} with others; pin its parent {parent} with children and shared pages"))
        }
        (false, None) => Some(format!(
            "{shared} is shared with other processes and would stay; {}",
            inputs.propose(false, has_children, true)
        )),
        (true, None) => has_children
            .then(|| format!("its children would be left far from {shared}; {}", inputs.propose(false, true, false))),
    }
}

fn memory_nodes(inputs: &WarningInputs<'_>) -> Option<String> {
    let mut allowed =
        inputs.subjects.iter().filter_map(|subject| subject.process.detail.as_ref()?.memory_nodes.as_ref());
    let allowed = allowed.find(|allowed| !inputs.request.bind_memory && !inputs.plan.nodes.is_subset(allowed))?;
    let (setting, remedy) = if inputs.request.persist {
        ("AllowedMemoryNodes", "add --bind-memory")
    } else {
        ("cpuset.mems", "widen that")
    };
    Some(format!(
        "its {setting} keeps its memory on node {allowed}, but the CPUs are on node {}; {remedy}",
        inputs.plan.nodes
    ))
}

fn strict_binding(inputs: &WarningInputs<'_>) -> Option<String> {
    let nodes = &inputs.plan.nodes;
    inputs
        .request
        .bind_memory
        .then(|| format!("the binding is strict: if node {nodes} runs out of memory, it can end in an OOM kill"))
}

fn shared_parts(inputs: &WarningInputs<'_>) -> Option<String> {
    let noun = inputs.request.per?.noun();
    let surplus = inputs.plan.surplus;
    (surplus > 0).then(|| format!("the processes outnumber the {noun}s by {surplus}, so neighbours will share one"))
}

fn memory_policy(inputs: &WarningInputs<'_>) -> Option<String> {
    if !inputs.request.migrate {
        return None;
    }
    let placements = || inputs.subjects.iter().filter_map(|subject| subject.process.placement());
    let seen = placements().filter_map(|placement| placement.policy.as_ref()).find_map(|policy| {
        let named: NodeSet = policy.rsplit_once(':')?.1.trim_end_matches('-').parse().ok()?;
        let elsewhere = Some(&named - &inputs.plan.nodes).filter(|elsewhere| !elsewhere.is_empty())?;
        Some(format!("its policy {policy} will put new pages on node {elsewhere} again; only a restart changes that"))
    });
    seen.or_else(|| {
        placements()
            .any(|placement| placement.is_sampled)
            .then(|| "a bind policy on a single mapping would not show in sampled pages".to_owned())
    })
}

/// Balancing pulls a page toward whoever uses it, so it works against a move only while some user stays behind.
fn numa_balancing(inputs: &WarningInputs<'_>) -> Option<String> {
    let request = inputs.request;
    let stay_behind = (request.thread.is_some()
        && inputs.subjects.iter().any(|subject| subject.process.thread_count > 1))
        || (request.shared && !request.children && request.workload.is_none() && inputs.has_shared_remote());
    (request.migrate && inputs.figures.sample.has_numa_balancing() && stay_behind)
        .then(|| "NUMA balancing will pull pages back toward the threads that are not pinned too".to_owned())
}

fn pinned_neighbour(inputs: &WarningInputs<'_>) -> Option<String> {
    let neighbours = spread::neighbours(&inputs.plan.new, &inputs.subjects, inputs.figures);
    let ((first, cpus), rest) = neighbours.split_first()?;
    let others =
        if rest.is_empty() { String::new() } else { format!(", as are {} more elsewhere in the set", rest.len()) };
    Some(format!("{} {} is pinned and busy on CPU {cpus}{others}", first.name, first.id.pid))
}

/// The scheduler need not move a thread that is free to leave, and the pinned ones then wait behind it.
fn busy_neighbour(inputs: &WarningInputs<'_>) -> Option<String> {
    let (figures, new) = (inputs.figures, &inputs.plan.new);
    let is_other = |other: &&ProcessFigures| inputs.subjects.iter().all(|own| own.process.id != other.process.id);
    let free_threads = |other: &ProcessFigures| {
        let here = other.busy_threads().filter(|thread| new.contains(thread.cpu));
        here.filter(|it| it.allowed.as_ref().is_some_and(|mask| mask.len() * 2 > figures.topology().online().len()))
            .count()
    };
    let others = figures.occupants(new).into_iter().map(|occupant| occupant.figures).filter(is_other);
    let others = Vec::from_iter(others.map(|other| (other, free_threads(other))).filter(|&(_, threads)| threads > 0));
    let threads: usize = others.iter().map(|(_, threads)| threads).sum();
    let name = figures.workload_of(others.first()?.0.process.id.pid)?.label();
    let is_crowded = inputs.plan.busy_threads > 0 && inputs.plan.busy_threads + threads > new.len();
    (is_crowded && new != figures.topology().online()).then(|| {
        format!("{name} is busy on these CPUs and is not pinned, so it may wait behind that; pin that elsewhere too")
    })
}

fn isolated(inputs: &WarningInputs<'_>) -> Option<String> {
    let topology = inputs.figures.topology();
    let new = &inputs.plan.new;
    let isolated = new & &(&topology.inventory().isolated | &topology.inventory().partitioned);
    let reserved = new & &topology.inventory().nohz_full;
    if !isolated.is_empty() {
        return Some(format!("CPU {isolated} is isolated: the scheduler will not balance threads there"));
    }
    (!reserved.is_empty()).then(|| format!("CPU {reserved} is nohz_full: it is reserved for one thread at a time"))
}

fn thread_masks(inputs: &WarningInputs<'_>) -> Option<String> {
    let masks_of = |subject| {
        inputs.request.threads_of(subject).filter_map(|thread| thread.allowed.as_ref()).collect::<BTreeSet<_>>().len()
    };
    let masks = inputs.subjects.iter().map(|&subject| masks_of(subject)).max().filter(|&masks| masks > 1)?;
    Some(format!("its threads have {masks} different masks, which this replaces"))
}

fn node_without_memory(inputs: &WarningInputs<'_>) -> Option<String> {
    let topology = inputs.figures.topology();
    topology
        .nodes_of(&inputs.plan.new)
        .iter()
        .find_map(|node| Some(format!("node {node} has {}", summary::borrowed_memory(topology, node)?)))
}

fn children(inputs: &WarningInputs<'_>) -> Option<String> {
    let children = Some(inputs.children_left_out()).filter(|&children| children > 0 && !inputs.has_shared_remote())?;
    Some(format!("{} would stay behind; {}", count(children, "child process"), inputs.propose(false, true, false)))
}

fn nothing_to_spread(inputs: &WarningInputs<'_>) -> Option<String> {
    (inputs.request.spread && inputs.plan.busy_threads == 0)
        .then(|| "no thread is busy, so none gets a core of its own".to_owned())
}

fn spread_inherited(inputs: &WarningInputs<'_>) -> Option<String> {
    let cpu = inputs.plan.members.iter().find_map(|member| inputs.plan.spread.get(&member.id.pid.main_thread()))?;
    Some(format!("threads that its main thread starts later will share its one CPU, {cpu}"))
}

fn spread_across_nodes(inputs: &WarningInputs<'_>) -> Option<String> {
    let PinPlan { members, spread, request, .. } = inputs.plan;
    let topology = inputs.figures.topology();
    let is_split =
        |nodes: &NodeSet| nodes.iter().any(|node| !nodes.is_subset(&topology.near_nodes(&NodeSet::single(node))));
    let PlannedProcess { name, id, nodes, .. } =
        members.iter().find(|member| request.migrate && !spread.is_empty() && is_split(&member.nodes))?;
    Some(format!("{name} {} would run on nodes {nodes}, so some of its memory stays remote", id.pid))
}

fn other_masks(inputs: &WarningInputs<'_>) -> Option<String> {
    let release = inputs.figures.host().kernel.as_ref()?;
    ((inputs.request.persist || inputs.request.exclusive) && cpusets_reset_masks(release)).then(|| {
        "before Linux 6.2, a cpuset resets the masks of the other services in its slice. epyctop restores them now, but \
         it can happen again when this unit starts or stops; give them AllowedCPUs= in place of CPUAffinity="
            .to_owned()
    })
}

fn numad(inputs: &WarningInputs<'_>) -> Option<String> {
    inputs.figures.sample.processes.iter().find(|process| &*process.name == "numad")?;
    // A running numad takes one pid at a time, and leaves small processes alone.
    let mut processes = Vec::from_iter(inputs.subjects.iter().map(|subject| &subject.process));
    processes.sort_by_key(|process| std::cmp::Reverse(process.resident_bytes));
    let pids = Vec::from_iter(processes.iter().take(MAX_NUMAD_PIDS).map(|process| process.id.pid.to_string()));
    let command = shell_loop("pid", &pids, |pid| format!("numad -x {pid}"));
    Some(format!("numad may pin a large, busy process elsewhere within 15 s. To prevent that, run: {command}"))
}

fn managed(inputs: &WarningInputs<'_>) -> Option<String> {
    if inputs.request.persist || inputs.request.exclusive {
        return None;
    }
    let cgroup = inputs.plan.cgroup.as_ref();
    let subject = inputs.subjects.first()?;
    let known = inputs.figures.workload_of(subject.process.id.pid).and_then(|workload| workload.definition());
    let workload = match inputs.request.workload.as_ref().or(known) {
        Some(workload) => Workload::clone(workload),
        None => Workload::from(&cgroup?.owner()?),
    };
    if inputs.can_add_persist() {
        return Some("systemd resets this on restart. To keep it, add --persist".to_owned());
    }
    manager::warning(&workload, cgroup, &inputs.plan.lasting_pin())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_names_every_warning() {
        let page = crate::testing::manual("placement.md");
        assert_eq!(super::RULES.iter().find(|(id, _)| !page.contains(&format!("`{id}`"))).map(|(id, _)| id), None);
    }
}
