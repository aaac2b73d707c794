//! Assigns CPUs to CCDs by the first rule that applies. If none does, the tree has no CCD level.

use std::collections::{HashMap, HashSet};

use super::generation::{CcdHint, Generation};
use super::inventory::{CpuFacts, Inventory};

/// A way to determine which CPUs share a CCD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CcdRule {
    Cpuid(u8),
    Dies,
    Generation(CcdHint),
    /// On Naples each die is a NUMA node.
    Nodes,
}

impl CcdRule {
    pub fn choose(inventory: &Inventory) -> Option<Self> {
        let processor = &inventory.processor;
        // An Opteron's dies are not CCDs. An AMD guest's dies count as CCDs, whichever CPU model it reports.
        if !(processor.is_zen() || processor.is_amd() && processor.is_virtual()) {
            return None;
        }
        // A guest reports the host's CPU model but a virtual topology, so rules based on the generation do not apply.
        let generation = if processor.is_virtual() { None } else { Generation::of(processor) };
        let rules = [
            inventory.ccd_shift.map(|shift| (Self::Cpuid(shift), usize::MAX)),
            has_dies(&inventory.cpus).then_some((Self::Dies, usize::MAX)),
            generation.map(|generation| (Self::Generation(generation.ccd_hint), generation.ccxs_per_ccd)),
            generation
                .and_then(|generation| Some((Self::without_apic_ids(generation, inventory)?, generation.ccxs_per_ccd))),
        ];
        rules.into_iter().flatten().find(|&(rule, max_ccxs)| rule.fits(inventory, max_ccxs)).map(|(rule, _)| rule)
    }

    /// The fallback for hwloc's XML, which has no APIC ids. With SMT on, a core id is the APIC id minus its thread bit.
    fn without_apic_ids(generation: &Generation, inventory: &Inventory) -> Option<Self> {
        let has_smt = inventory.cpus.iter().any(|facts| facts.core.is_some_and(|core| core.leader != facts.cpu));
        match generation.ccd_hint {
            _ if inventory.cpus.iter().any(|facts| facts.apic_id.is_some()) => None,
            _ if generation.is_naples() && !inventory.numa_overridden => Some(Self::Nodes),
            CcdHint::ApicId(shift) if has_smt => Some(Self::Generation(CcdHint::CoreId(shift - 1))),
            _ => None,
        }
    }

    /// A number that CPUs of one package share exactly when they are on one CCD.
    pub fn key(self, facts: &CpuFacts, inventory: &Inventory) -> Option<u32> {
        match self {
            Self::Cpuid(shift) | Self::Generation(CcdHint::ApicId(shift)) => facts.apic_id?.checked_shr(shift.into()),
            Self::Nodes => inventory.nodes.iter().find(|node| node.cpus.contains(facts.cpu)).map(|node| node.id.0),
            Self::Dies => Some(facts.die?.leader.0),
            Self::Generation(CcdHint::L3) => Some(facts.l3?.leader.0),
            Self::Generation(CcdHint::CoreId(shift)) => facts.core?.kernel_id?.checked_shr(shift.into()),
        }
    }

    /// The name of the rule's input, as shown in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpuid(_) => "cpuid",
            Self::Nodes => "node",
            Self::Dies => "die_cpus_list",
            Self::Generation(CcdHint::L3) => "l3",
            Self::Generation(CcdHint::ApicId(_)) => "apicid",
            Self::Generation(CcdHint::CoreId(_)) => "core_id",
        }
    }

    /// Whether the rule assigns every CPU, splits no L3 between CCDs, and gives no CCD more than `max_ccxs` CCXs.
    fn fits(self, inventory: &Inventory, max_ccxs: usize) -> bool {
        let mut ccd_of_l3 = HashMap::new();
        let mut l3s_of_ccd: HashMap<_, HashSet<_>> = HashMap::new();
        inventory.cpus.iter().all(|facts| {
            let Some(ccd) = self.key(facts, inventory) else { return false };
            let Some(l3) = facts.l3.map(|l3| l3.leader) else { return true };
            let package = facts.package.map(|package| package.leader);
            let l3s = l3s_of_ccd.entry((package, ccd)).or_default();
            l3s.insert(l3);
            l3s.len() <= max_ccxs && *ccd_of_l3.entry((package, l3)).or_insert(ccd) == ccd
        })
    }
}

/// Whether any package has several dies. Kernels without CCD support report each package as one die.
fn has_dies(cpus: &[CpuFacts]) -> bool {
    let mut first_die = HashMap::new();
    let mut dies = cpus.iter().filter_map(|facts| Some((facts.package?.leader, facts.die?.leader)));
    dies.any(|(package, die)| *first_die.entry(package).or_insert(die) != die)
}
