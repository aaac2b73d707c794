//! A guest's plan as the configuration of a Xen domain, and advice on dom0.

use std::collections::BTreeMap;

use crate::ids::{CpuId, CpuSet};
use crate::vm::{GuestNode, GuestPlan};

/// Xen's limit for an HVM guest.
pub const MAX_VCPUS: usize = 128;

/// Xen's number for each CPU of a plan. It is empty if the plan has Xen's numbers already.
pub type Numbering = BTreeMap<CpuId, CpuId>;

fn renumbered(cpus: &CpuSet, numbering: &Numbering) -> CpuSet {
    cpus.iter().map(|cpu| numbering.get(&cpu).copied().unwrap_or(cpu)).collect()
}

/// The user has to add disks and networks.
pub fn config(plan: &GuestPlan, name: &str, numbering: &Numbering) -> String {
    let pins = Vec::from_iter(plan.pins.iter().map(|cpus| format!("\"{}\"", renumbered(cpus, numbering)))).join(", ");
    let name = name.replace('\\', "\\\\").replace('"', "\\\"");
    let (vcpus, mib) = (plan.pins.len(), plan.bytes() >> 20);
    let mut text = format!(
        "name = \"{name}\"\ntype = \"hvm\"\nvcpus = {vcpus}\ncpus = [{pins}]\nmemory = {mib}\nmaxmem = {mib}\n"
    );
    let cell = |(index, cell): (usize, &GuestNode)| {
        let by_default = (0..plan.cells.len()).map(|other| if other == index { 10 } else { 20 });
        let distances = if cell.distances.is_empty() { by_default.collect() } else { cell.distances.clone() };
        let distances = Vec::from_iter(distances.iter().map(u32::to_string)).join(",");
        format!(
            "  [\"pnode={}\", \"size={}\", \"vcpus={}\", \"vdistances={distances}\"],\n",
            cell.node,
            cell.bytes >> 20,
            cell.vcpus
        )
    };
    if plan.cells.len() > 1 {
        text += &format!("vnuma = [\n{}]\n", String::from_iter(plan.cells.iter().enumerate().map(cell)));
    }
    text
}

/// `kept` are the CPUs that the plan leaves to the host.
pub fn dom0_advice(kept: &CpuSet, host_bytes: u64, numbering: &Numbering) -> String {
    let mib = ((host_bytes / 20) >> 20).clamp(1024, 65_536).next_multiple_of(1024);
    let options = format!("for dom0, boot Xen with dom0_mem={mib}M,max:{mib}M dom0_max_vcpus={}", kept.len().max(2));
    match renumbered(kept, numbering) {
        cpus if cpus.is_empty() => options,
        cpus => format!("{options}, and after each boot run: xl vcpu-pin 0 all {cpus}"),
    }
}
