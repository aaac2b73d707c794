//! Reconstructs the topology of CPUs whose files a capture lacks. For example, sos 4.12 keeps only 64 `cpuN` folders.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use super::cpuinfo::CpuInfo;
use super::inventory::{CORE_LISTS, CpuFacts, CpuGroup, DIE_LISTS, Inventory, PACKAGE_LISTS, read_l3, read_members};
use crate::ids::{CpuId, CpuSet};
use crate::sysfs::SysFs;

/// An accessor for one of the groups in [`CpuFacts`].
type GroupField = fn(&mut CpuFacts) -> &mut Option<CpuGroup>;

const PACKAGE: GroupField = |facts| &mut facts.package;
const DIE: GroupField = |facts| &mut facts.die;
const L3: GroupField = |facts| &mut facts.l3;
const CORE: GroupField = |facts| &mut facts.core;

impl Inventory {
    /// The CPUs without a socket or a core, or without an L3 although others have one.
    pub fn incomplete_cpus(&self) -> CpuSet {
        let has_l3s = self.cpus.iter().any(|facts| facts.l3.is_some());
        let is_incomplete =
            |facts: &&CpuFacts| facts.package.is_none() || facts.core.is_none() || (has_l3s && facts.l3.is_none());
        self.cpus.iter().filter(is_incomplete).map(|facts| facts.cpu).collect()
    }

    /// Fills in missing groups, first from the other CPUs' sibling lists and then from the ids in `/proc/cpuinfo`.
    pub fn rebuild(&mut self, sysfs: &SysFs) {
        let lists = [(PACKAGE, PACKAGE_LISTS), (DIE, DIE_LISTS), (CORE, CORE_LISTS)];
        for (field, names) in lists {
            fill_from_lists(&mut self.cpus, field, |cpu| read_members(sysfs, cpu, names));
        }
        fill_from_lists(&mut self.cpus, L3, |cpu| Some(read_l3(sysfs, cpu)?.0));
        if self.proc_renumbered {
            return;
        }
        let listed = CpuInfo::parse(&sysfs.text("proc/cpuinfo").unwrap_or_default()).cpus;
        let ids = |cpu| listed.get(&cpu).copied().unwrap_or_default();
        let new_group = |leader, kernel_id| CpuGroup { leader, kernel_id, bytes: None };
        fill_by_key(&mut self.cpus, PACKAGE, |cpu| ids(cpu).package, |cpu| new_group(cpu, ids(cpu).package));
        // Old kernels repeat core ids on each die of a package. The APIC ids of one core differ in the low bits only.
        let core = |cpu| Some((ids(cpu).package?, ids(cpu).core?, ids(cpu).apic.map(|id| id >> 3)));
        fill_by_key(&mut self.cpus, CORE, core, |cpu| new_group(cpu, ids(cpu).core));
        for field in [DIE, L3] {
            let Some(shift) = apic_shift(&mut self.cpus, field) else { continue };
            let bytes = self.cpus.iter_mut().find_map(|facts| field(facts).as_ref()?.bytes);
            let key = |cpu| Some(ids(cpu).apic? >> shift);
            fill_by_key(&mut self.cpus, field, key, |cpu| CpuGroup { bytes, ..new_group(cpu, None) });
        }
    }
}

/// Adds CPUs to the groups whose lists name them. Discovery misses a CPU that is read before the list's owner.
fn fill_from_lists(cpus: &mut [CpuFacts], field: GroupField, members_of: impl Fn(CpuId) -> Option<CpuSet>) {
    let parts: BTreeMap<CpuId, CpuGroup> =
        cpus.iter_mut().filter_map(|facts| *field(facts)).map(|part| (part.leader, part)).collect();
    let mut part_of = HashMap::new();
    for (leader, part) in parts {
        part_of.extend(members_of(leader).unwrap_or_default().iter().map(|member| (member, part)));
    }
    for facts in cpus {
        let listed = part_of.get(&facts.cpu).copied();
        *field(facts) = field(facts).or(listed);
    }
}

/// Fills in missing groups so that CPUs with the same key share one.
fn fill_by_key<K: Eq + Hash>(
    cpus: &mut [CpuFacts],
    field: GroupField,
    key: impl Fn(CpuId) -> Option<K>,
    new_part: impl Fn(CpuId) -> CpuGroup,
) {
    let mut parts: HashMap<K, CpuGroup> =
        cpus.iter_mut().filter_map(|facts| key(facts.cpu).zip(*field(facts))).collect();
    for facts in cpus {
        let cpu = facts.cpu;
        if field(facts).is_none() {
            *field(facts) = key(cpu).map(|key| *parts.entry(key).or_insert_with(|| new_part(cpu)));
        }
    }
}

/// The right shift of the APIC id that reproduces the known groups exactly, if there is one.
fn apic_shift(cpus: &mut [CpuFacts], field: GroupField) -> Option<u32> {
    let known = |facts: &mut CpuFacts| Some((facts.apic_id?, field(facts).map(|part| part.leader)));
    let cpus: Vec<(u32, Option<CpuId>)> = cpus.iter_mut().map(known).collect::<Option<_>>()?;
    cpus.iter().find_map(|&(_, part)| part)?;
    let fits = |&shift: &u32| {
        let (mut part_of_key, mut key_of_part) = (HashMap::new(), HashMap::new());
        cpus.iter().all(|&(apic_id, part)| {
            let key = apic_id >> shift;
            *part_of_key.entry(key).or_insert(part) == part
                && part.is_none_or(|part| *key_of_part.entry(part).or_insert(key) == key)
        })
    };
    // An unknown group may have more cores, so the largest shift that fits is the safest.
    (0..16).rev().find(fits)
}
