//! Reads the raw topology data that the tree is built from. Field names are keys of the recording format.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::cpuinfo::{CpuInfo, Processor};
use super::node::{self, Node};
use super::reserved;
use crate::ids::{CpuId, CpuSet, HIGHEST_ID};
use crate::sysfs::{CPU_DIR, SysFs};

// The file names under which different kernel versions list the CPUs of a package, die or core.
pub const PACKAGE_LISTS: &[&str] = &["package_cpus", "core_siblings"];
pub const DIE_LISTS: &[&str] = &["die_cpus"];
pub const CORE_LISTS: &[&str] = &["thread_siblings", "core_cpus"];

/// Something that several CPUs share: a package, a die, an L3 or a core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuGroup {
    /// The first CPU discovered in the group, which identifies it. The kernel's ids can repeat or be missing.
    pub leader: CpuId,
    pub kernel_id: Option<u32>,
    /// The size of a cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

/// One CPU's APIC id and the groups that it belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuFacts {
    pub cpu: CpuId,
    pub apic_id: Option<u32>,
    pub package: Option<CpuGroup>,
    pub die: Option<CpuGroup>,
    pub l3: Option<CpuGroup>,
    pub core: Option<CpuGroup>,
}

/// Everything that is read about a machine's CPUs and NUMA nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    pub processor: Processor,
    /// The number of low APIC id bits within a CCD. It comes from CPUID, so it is only known on the live machine.
    pub ccd_shift: Option<u8>,
    pub present: CpuSet,
    pub online: CpuSet,
    pub isolated: CpuSet,
    pub nohz_full: CpuSet,
    /// The CPUs of isolated cpuset partitions.
    pub partitioned: CpuSet,
    /// The CPUs of all cpuset partitions, which only their own cgroups can use.
    #[serde(skip_serializing_if = "CpuSet::is_empty")]
    pub exclusive: CpuSet,
    /// The CPUs that each slice of guests can get, where a cpuset or another cgroup's partition limits them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub guest_slices: BTreeMap<String, CpuSet>,
    /// Every CPU that has been online, in discovery order. Sockets, CCDs, CCXs and cores are numbered in this order, so
    /// their numbers survive hotplug.
    pub cpus: Vec<CpuFacts>,
    pub nodes: Vec<Node>,
    /// Whether lxcfs renumbers the CPUs in `/proc`, so that they cannot be matched to sysfs.
    pub proc_renumbered: bool,
    /// Whether the kernel command line has `numa=off` or `numa=fake`, so that the nodes are not the firmware's.
    pub numa_overridden: bool,
}

impl Inventory {
    pub fn discover(sysfs: &SysFs, ccd_shift: Option<u8>) -> Self {
        let cpu_list = |name| sysfs.parse::<CpuSet>(&format!("{CPU_DIR}/{name}"));
        let mounts = sysfs.text("proc/self/mountinfo").unwrap_or_default();
        let boot_line = sysfs.text("proc/cmdline").unwrap_or_default();
        let reserved_by = |file, option| cpu_list(file).or_else(|| reserved::in_boot_line(&boot_line, option));
        let mut inventory = Self {
            ccd_shift,
            isolated: reserved_by("isolated", "isolcpus").unwrap_or_default(),
            nohz_full: reserved_by("nohz_full", "nohz_full").unwrap_or_default(),
            partitioned: reserved::in_partitions(sysfs),
            exclusive: reserved::exclusive(sysfs),
            proc_renumbered: mounts.lines().any(|line| line.contains("fuse.lxcfs") && line.contains(" /proc/")),
            numa_overridden: boot_line.split(' ').any(|word| word == "numa=off" || word.starts_with("numa=fake")),
            ..Self::default()
        };
        inventory.refresh(sysfs);
        inventory
    }

    /// Marks these CPUs as present and online when only their numbers are known.
    pub fn assume_online(&mut self, cpus: CpuSet) {
        self.cpus = cpus.iter().map(|cpu| CpuFacts { cpu, ..CpuFacts::default() }).collect();
        (self.present, self.online) = (cpus.clone(), cpus);
    }

    /// Whether the sizes and ids are possible on a real machine. Check this before building a tree from a file.
    pub fn is_plausible(&self) -> bool {
        let max_cpus = HIGHEST_ID as usize + 1;
        let in_nodes: usize = self.nodes.iter().map(|node| node.cpus.len()).sum();
        let are_present =
            self.cpus.iter().all(|facts| facts.cpu.0 <= HIGHEST_ID) && self.online.is_subset(&self.present);
        are_present && self.cpus.len() <= max_cpus && self.nodes.len() <= node::MAX_NODES && in_nodes <= max_cpus
    }

    /// Updates the CPUs and nodes after hotplug. An offline CPU has no topology files, so its earlier data is kept.
    pub fn refresh(&mut self, sysfs: &SysFs) {
        let folders: CpuSet = sysfs.numbered(CPU_DIR, "cpu");
        let info = CpuInfo::parse(&sysfs.text("proc/cpuinfo").unwrap_or_default());
        if self.cpus.is_empty() {
            self.processor = info.processor;
        }
        self.online = match sysfs.parse::<CpuSet>(&format!("{CPU_DIR}/online")) {
            Some(online) if !online.is_empty() && !self.proc_renumbered => online,
            _ => {
                // A capture may lack some folders, but cpuinfo lists every CPU.
                let use_cpuinfo = folders.is_empty() || !self.proc_renumbered;
                let listed = if use_cpuinfo { info.cpus.keys().copied().collect() } else { Vec::new() };
                let is_online = |cpu: &CpuId| sysfs.parse(&format!("{CPU_DIR}/cpu{cpu}/online")) != Some(0);
                folders.iter().chain(listed).filter(is_online).collect()
            }
        };
        self.present = &sysfs.parse(&format!("{CPU_DIR}/present")).unwrap_or(folders) | &self.online;

        let known: CpuSet = self.cpus.iter().map(|facts| facts.cpu).collect();
        let mut new_cpus = self.read_facts(sysfs, &(&self.online - &known));
        if self.cpus.iter().any(|facts| facts.package.is_some()) {
            // A CPU is listed as online just before its files appear. The next refresh will find them.
            let unready = new_cpus.extract_if(.., |facts| facts.package.is_none() || facts.core.is_none());
            self.online = &self.online - &unready.map(|facts| facts.cpu).collect();
        }
        if !self.proc_renumbered {
            for facts in &mut new_cpus {
                facts.apic_id = info.cpus.get(&facts.cpu).and_then(|ids| ids.apic);
            }
        }
        self.cpus.extend(new_cpus);
        self.nodes = node::read_all(sysfs, &self.present, &self.online);
        self.guest_slices = reserved::of_guest_slices(sysfs, &self.online);
    }

    /// Reads the groups of new CPUs, reusing those that are already known.
    fn read_facts(&self, sysfs: &SysFs, new_cpus: &CpuSet) -> Vec<CpuFacts> {
        let known_packages = self.cpus.iter().filter_map(|facts| facts.package);
        let mut packages_by_id: BTreeMap<u32, CpuGroup> =
            known_packages.filter_map(|package| Some((package.kernel_id?, package))).collect();
        let mut packages = GroupCache::known(&self.cpus, |facts| facts.package);
        let mut dies = GroupCache::known(&self.cpus, |facts| facts.die);
        let mut l3s = GroupCache::known(&self.cpus, |facts| facts.l3);
        let mut cores = GroupCache::known(&self.cpus, |facts| facts.core);
        // By the leader of a core, whose threads are all in one package.
        let mut package_ids = HashMap::new();
        let online = &self.online;
        let read = |cpu: CpuId| {
            let folder = format!("{CPU_DIR}/cpu{cpu}/topology");
            // An id that the firmware did not provide reads as -1, which parses as `None`.
            let id = |name| sysfs.parse::<u32>(&format!("{folder}/{name}"));
            let new_group = |kernel_id| CpuGroup { leader: cpu, kernel_id, bytes: None };
            let group = |names, id_name| Some((&read_members(sysfs, cpu, names)? & online, new_group(id(id_name))));
            let core = cores.find(cpu, || group(CORE_LISTS, "core_id"));
            let package_id = || id("physical_package_id");
            let package_id =
                core.map_or_else(package_id, |core| *package_ids.entry(core.leader).or_insert_with(package_id));
            let package = match package_id {
                Some(id) => Some(*packages_by_id.entry(id).or_insert(new_group(Some(id)))),
                None => packages.find(cpu, || group(PACKAGE_LISTS, "physical_package_id")),
            };
            let die = dies.find(cpu, || group(DIE_LISTS, "die_id"));
            let l3 = l3s.find(cpu, || read_l3(sysfs, cpu).map(|(members, l3)| (&members & online, l3)));
            CpuFacts { cpu, apic_id: None, package, die, l3, core }
        };
        new_cpus.iter().map(read).collect()
    }
}

/// A cache of each CPU's group at one level, so that each CPU list is read once and not once per member.
struct GroupCache(HashMap<CpuId, CpuGroup>);

impl GroupCache {
    fn known(cpus: &[CpuFacts], pick: fn(&CpuFacts) -> Option<CpuGroup>) -> Self {
        Self(cpus.iter().filter_map(|facts| Some((facts.cpu, pick(facts)?))).collect())
    }

    fn find(&mut self, cpu: CpuId, read: impl FnOnce() -> Option<(CpuSet, CpuGroup)>) -> Option<CpuGroup> {
        if let Some(&group) = self.0.get(&cpu) {
            return Some(group);
        }
        let (members, new_group) = read()?;
        let group = members.iter().find_map(|member| self.0.get(&member).copied()).unwrap_or(new_group);
        for member in members.iter().chain([cpu]) {
            self.0.entry(member).or_insert(group);
        }
        Some(group)
    }
}

pub fn read_members(sysfs: &SysFs, cpu: CpuId, names: &[&str]) -> Option<CpuSet> {
    let path = |name| format!("{CPU_DIR}/cpu{cpu}/topology/{name}");
    let mut lists = names.iter().filter_map(|name| sysfs.list_or_mask(&(path(name) + "_list"), &path(name)));
    lists.find(|members: &CpuSet| !members.is_empty())
}

pub fn read_l3(sysfs: &SysFs, cpu: CpuId) -> Option<(CpuSet, CpuGroup)> {
    let mut folders = [3, 2, 4, 1, 0].into_iter().map(|index| format!("{CPU_DIR}/cpu{cpu}/cache/index{index}"));
    let folder = folders.find(|folder| sysfs.parse(&format!("{folder}/level")) == Some(3))?;
    let members = sysfs.list_or_mask(&format!("{folder}/shared_cpu_list"), &format!("{folder}/shared_cpu_map"));
    let members = members.filter(|members: &CpuSet| !members.is_empty())?;
    let kib = sysfs.text(&format!("{folder}/size")).and_then(|size| size.strip_suffix('K')?.parse::<u32>().ok());
    let bytes = kib.map(|kib| u64::from(kib) << 10);
    Some((members, CpuGroup { leader: cpu, kernel_id: sysfs.parse(&format!("{folder}/id")), bytes }))
}
