//! The socket → CCD → CCX → core → thread tree. A level that the machine does not report is omitted, never guessed.

mod ccd;
mod cpuinfo;
mod generation;
mod inventory;
pub mod locality;
mod node;
mod numa;
mod order;
mod outline;
mod part;
mod rebuild;
pub mod reserved;
pub mod selector;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use ccd::CcdRule;
pub use cpuinfo::Processor;
pub use generation::Generation;
pub use inventory::{CpuFacts, CpuGroup, Inventory};
pub use node::Node;
pub use part::{Grouping, Level, Part};

use crate::ids::{CpuId, CpuSet, IdSet, NodeId, NodeSet};

/// The data that the tree stores for one [`Part`].
#[derive(Debug, Default, PartialEq, Eq)]
struct TreeEntry {
    parent: Option<Part>,
    children: Vec<Part>,
    cpus: CpuSet,
    kernel_id: Option<u32>,
    /// The size of each L3 in this part, keyed by its first CPU. In a guest, one L3 may span several parts.
    l3s: BTreeMap<CpuId, u64>,
    /// The lowest APIC id in this part, which gives the hardware's order of the parts.
    apic_id: Option<u32>,
}

/// The CPU tree, derived from an [`Inventory`] alone. It is immutable: hotplug creates a new one.
#[derive(Debug, PartialEq, Eq)]
pub struct Topology {
    inventory: Inventory,
    ccd_rule: Option<CcdRule>,
    /// For each level, in the order of the parts' numbers.
    entries: [Vec<(Part, TreeEntry)>; Level::ALL.len()],
    node_of_cpu: HashMap<CpuId, NodeId>,
    threads_per_core: Option<usize>,
    /// For each node, the nodes that share its memory channels. Empty unless L3 as NUMA is on.
    memory_domains: HashMap<NodeId, NodeSet>,
    no_cpus: CpuSet,
}

impl Topology {
    pub fn new(inventory: Inventory) -> Self {
        let ccd_rule = CcdRule::choose(&inventory);
        let mut entries = build_tree(&inventory, ccd_rule);
        aggregate_children(&mut entries);
        entries.entry(Part::Machine).or_default().cpus = inventory.present.clone();
        let node_of_cpu = inventory.nodes.iter().flat_map(|node| node.cpus.iter().map(|cpu| (cpu, node.id))).collect();
        let cores = entries.iter().filter(|(part, _)| part.level() == Level::Core);
        let threads_per_core = cores.map(|(_, core)| (&core.cpus & &inventory.online).len()).max();
        let (memory_domains, no_cpus) = Default::default();
        let mut by_level: [Vec<_>; _] = Default::default();
        entries.into_iter().for_each(|(part, entry)| by_level[part.level() as usize].push((part, entry)));
        let topology =
            Self { inventory, ccd_rule, entries: by_level, node_of_cpu, threads_per_core, memory_domains, no_cpus };
        Self { memory_domains: topology.find_memory_domains(), ..topology }
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    pub fn processor(&self) -> &Processor {
        &self.inventory.processor
    }

    pub fn online(&self) -> &CpuSet {
        &self.inventory.online
    }

    pub fn offline(&self) -> CpuSet {
        &self.inventory.present - self.online()
    }

    /// The CPUs in `isolcpus`, `nohz_full` or cpuset partitions. They look idle, but are not for general use.
    pub fn reserved(&self) -> CpuSet {
        let Inventory { isolated, nohz_full, partitioned, exclusive, .. } = &self.inventory;
        CpuSet::union_of([isolated, nohz_full, partitioned, exclusive])
    }

    /// The online CPUs that ordinary threads and interrupts may be sent to.
    pub fn unreserved(&self) -> CpuSet {
        self.online() - &self.reserved()
    }

    /// Whether the topology is known. False if sysfs is masked, or missing from a capture.
    pub fn is_revealed(&self) -> bool {
        self.parts(Level::Socket).next().is_some()
    }

    /// The CPUs whose position in the tree is known: those that have been online since epyctop started.
    pub fn placed(&self) -> CpuSet {
        self.inventory.cpus.iter().map(|facts| facts.cpu).collect()
    }

    /// A warning if some CPU has never been online. Its topology is unknown, so later parts may be numbered
    /// differently.
    pub fn numbering_warning(&self) -> Option<String> {
        let unplaced = &self.inventory.present - &self.placed();
        (!unplaced.is_empty())
            .then(|| format!("CPU {unplaced} is offline, which can shift the numbers of cores and CCDs"))
    }

    /// The name of the input that identified the CCDs, or `None` if there are no CCDs.
    pub fn ccd_source(&self) -> Option<&'static str> {
        self.ccd_rule.map(CcdRule::name)
    }

    /// The parts of one level, in ascending order.
    pub fn parts(&self, level: Level) -> impl DoubleEndedIterator<Item = Part> + '_ {
        self.entries[level as usize].iter().map(|&(part, _)| part)
    }

    pub fn count(&self, level: Level) -> usize {
        self.parts(level).count()
    }

    /// The part's CPUs, including offline ones. Empty for a part that the machine does not have.
    pub fn cpus_of(&self, part: Part) -> &CpuSet {
        self.entry(part).map_or(&self.no_cpus, |entry| &entry.cpus)
    }

    /// Each frame looks up thousands. A part's number is its index, unless the CPUs' numbers have gaps.
    fn entry(&self, part: Part) -> Option<&TreeEntry> {
        let entries = &self.entries[part.level() as usize];
        let at_its_number = entries.get(part.number() as usize).filter(|(found, _)| *found == part);
        let searched = || entries.get(entries.binary_search_by_key(&part, |&(part, _)| part).ok()?);
        at_its_number.or_else(searched).map(|(_, entry)| entry)
    }

    pub fn online_in(&self, part: Part) -> CpuSet {
        self.cpus_of(part) & self.online()
    }

    pub fn children(&self, part: Part) -> &[Part] {
        self.entry(part).map_or(&[], |entry| &entry.children)
    }

    /// The part, its parent, and so on up to the machine.
    pub fn lineage(&self, part: Part) -> impl Iterator<Item = Part> + '_ {
        std::iter::successors(Some(part), |&part| self.entry(part)?.parent)
    }

    pub fn containing(&self, cpu: CpuId, level: Level) -> Option<Part> {
        self.lineage(Part::Cpu(cpu)).find(|part| part.level() == level)
    }

    /// The numbers of the parts at `level` that contain any of `cpus`.
    pub fn numbers_of(&self, level: Level, cpus: &CpuSet) -> IdSet<u32> {
        cpus.iter().filter_map(|cpu| self.containing(cpu, level)).map(Part::number).collect()
    }

    /// `cpus` plus every CPU that shares a part at `level` with one of them.
    pub fn widened_to(&self, level: Level, cpus: &CpuSet) -> CpuSet {
        let parts = self.numbers_of(level, cpus);
        CpuSet::union_of(parts.iter().map(|number| self.cpus_of(level.part(number))).chain([cpus]))
    }

    /// The CCD level, or the CCX level on a machine that reports no CCDs.
    pub fn die_level(&self) -> Level {
        if self.parts(Level::Ccd).next().is_some() { Level::Ccd } else { Level::Ccx }
    }

    pub fn node_of(&self, cpu: CpuId) -> Option<NodeId> {
        self.node_of_cpu.get(&cpu).copied()
    }

    pub fn has_cpus(&self, node: NodeId) -> bool {
        self.node(node).is_some_and(|node| !node.cpus.is_empty())
    }

    /// `physical_package_id`, `die_id`, the L3's `id` or `core_id`.
    pub fn kernel_id(&self, part: Part) -> Option<u32> {
        self.entry(part)?.kernel_id
    }

    pub fn apic_id(&self, part: Part) -> Option<u32> {
        self.entry(part)?.apic_id
    }

    /// The sum of the L3 caches within the part.
    pub fn l3_bytes(&self, part: Part) -> Option<u64> {
        self.entry(part)?.l3s.values().copied().reduce(u64::saturating_add)
    }

    /// The highest number of online threads in any core.
    pub fn threads_per_core(&self) -> Option<usize> {
        self.threads_per_core
    }

    /// The shortest exact name for a set of CPUs: `all`, `socket 1`, `CCD 2-3` or a plain list.
    pub fn describe(&self, cpus: &CpuSet) -> String {
        let cpus = cpus & self.online();
        if cpus.is_empty() {
            return "none".to_owned();
        }
        if &cpus == self.online() {
            return "all".to_owned();
        }
        let exactly = |level: Level| {
            let touched: Vec<Part> = self.parts(level).filter(|&part| self.cpus_of(part).intersects(&cpus)).collect();
            let covered = &CpuSet::union_of(touched.iter().map(|&part| self.cpus_of(part))) & self.online();
            let numbers: IdSet<u32> = touched.iter().map(|part| part.number()).collect();
            // Some guests have one socket per CPU. There the CPU numbers are more useful.
            (covered == cpus && touched.len() < cpus.len()).then(|| format!("{} {numbers}", level.noun()))
        };
        [Level::Socket, Level::Ccd, Level::Ccx].into_iter().find_map(exactly).unwrap_or_else(|| cpus.to_string())
    }

    /// The list, and its name if it has one: `12-15 (CCD 3)`.
    pub fn describe_in_full(&self, cpus: &CpuSet) -> String {
        let list = (cpus & self.online()).to_string();
        let name = self.describe(cpus);
        if list == name || list.is_empty() { name } else { format!("{list} ({name})") }
    }
}

/// Inserts each CPU into the tree, numbering the parts in the order of their first CPUs.
fn build_tree(inventory: &Inventory, ccd_rule: Option<CcdRule>) -> BTreeMap<Part, TreeEntry> {
    let mut entries = BTreeMap::from([(Part::Machine, TreeEntry::default())]);
    // The key includes the parent, so that even an inconsistent virtual topology forms a tree.
    let mut parts: HashMap<(Part, Level, u32), Part> = HashMap::new();
    let mut counts: HashMap<Level, u32> = HashMap::new();
    for facts in &inventory.cpus {
        if entries.contains_key(&Part::Cpu(facts.cpu)) {
            continue;
        }
        let die = if ccd_rule == Some(CcdRule::Dies) { facts.die } else { None };
        let leader = |group: Option<CpuGroup>| group.map(|group| group.leader.0);
        let path = [
            (Level::Socket, leader(facts.package), facts.package),
            (Level::Ccd, ccd_rule.and_then(|rule| rule.key(facts, inventory)), die),
            (Level::Ccx, leader(facts.l3), facts.l3),
            (Level::Core, leader(facts.core), facts.core),
            (Level::Cpu, Some(facts.cpu.0), None),
        ];
        let mut parent = Part::Machine;
        for (level, key, group) in path {
            let Some(key) = key else { continue };
            parent = *parts.entry((parent, level, key)).or_insert_with(|| {
                let count = counts.entry(level).or_default();
                let part = level.part(if level == Level::Cpu { key } else { *count });
                *count += 1;
                let kernel_id = group.and_then(|group| group.kernel_id);
                let l3s = group.and_then(|group| Some((group.leader, group.bytes?))).into_iter().collect();
                entries.insert(part, TreeEntry { parent: Some(parent), kernel_id, l3s, ..TreeEntry::default() });
                entries.entry(parent).or_default().children.push(part);
                part
            });
        }
        let leaf = entries.entry(parent).or_default();
        (leaf.cpus, leaf.apic_id) = (CpuSet::single(facts.cpu), facts.apic_id);
    }
    entries
}

/// Aggregates the CPUs, L3s and lowest APIC id of each part from its children, bottom up.
fn aggregate_children(entries: &mut BTreeMap<Part, TreeEntry>) {
    let inner: Vec<Part> = entries.keys().rev().filter(|part| part.level() != Level::Cpu).copied().collect();
    for part in inner {
        let Some(mut entry) = entries.remove(&part) else { continue };
        entry.children.sort_unstable();
        let children = || entry.children.iter().filter_map(|child| entries.get(child));
        entry.cpus = CpuSet::union_of(children().map(|child| &child.cpus));
        entry.apic_id = children().filter_map(|child| child.apic_id).min();
        entry.l3s.extend(Vec::from_iter(children().flat_map(|child| child.l3s.clone())));
        entries.insert(part, entry);
    }
}
