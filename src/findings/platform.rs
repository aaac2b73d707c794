//! Rules on the kernel, and on the machine that a hypervisor presents.

use super::evidence::{Evidence, RuleResult};
use super::inputs::{NO_FINDINGS, RuleInputs, at_most_one, required};
use crate::sample::kernel_version;
use crate::topology::{Generation, Level};

pub fn mitigations_off(inputs: &RuleInputs<'_>) -> RuleResult {
    inputs.tuning()?;
    let system = &inputs.figures.sample.system;
    required(system.boot_options(), "/proc/cmdline")?;
    at_most_one(system.boot_option(&["mitigations=off", "nospectre_v2"]).map(|option| {
        let remedy = "grep . /sys/devices/system/cpu/vulnerabilities/*";
        Evidence::note(format!("The kernel was booted with {option}."), remedy)
    }))
}

pub fn old_kernel(inputs: &RuleInputs<'_>) -> RuleResult {
    let topology = inputs.topology;
    // The scheduler of 5.18 considers L3s only when it balances between nodes.
    if topology.nodes_of(topology.online()).len() < 2 {
        return NO_FINDINGS;
    }
    let l3s = topology.nodes().iter().map(|node| topology.numbers_of(Level::Ccx, &node.cpus).len()).max();
    let Some(l3s) = l3s.filter(|&l3s| l3s > 1) else { return NO_FINDINGS };
    let release = required(inputs.figures.host().kernel.as_ref(), "the kernel's version")?;
    let version = required(kernel_version(release), "the kernel's version")?;
    let build = release.split_once('-').and_then(|(_, rest)| rest.split(['.', '-']).next()?.parse::<u32>().ok());
    // SLES 15 SP4 is 5.14.21-150400, and RHEL 9 is 5.14.0-70.el9.
    let has_backports = release.contains(".el9") || build >= Some(150_400);
    at_most_one((version < (5, 18) && !has_backports).then(|| {
        let message = format!("Linux {release} is older than 5.18, and a node has {l3s} L3s.");
        Evidence::note(message, "epyctop run ccx:0 -- COMMAND")
    }))
}

pub fn guest_topology(inputs: &RuleInputs<'_>) -> RuleResult {
    let topology = inputs.topology;
    let processor = topology.processor();
    let cpus = topology.online().len();
    if !inputs.is_known_to_be_virtual()? || cpus < 4 {
        return NO_FINDINGS;
    }
    let widest = topology.parts(Level::Ccx).map(|l3| topology.online_in(l3).len()).max().unwrap_or(0);
    // QEMU's models, such as EPYC-Genoa, also stand in for later hosts, and dense Turin has 16 cores in an L3.
    let name = processor.name.as_deref().unwrap_or_default();
    let at_least = if name.contains("EPYC-Genoa") || name.contains("EPYC-Turin") { 16 } else { 0 };
    let real = Generation::of(processor)
        .map(|generation| generation.cores_per_ccx.max(at_least) * 2)
        .filter(|&real| widest > real);
    let lacks_topoext = processor.is_amd() && !processor.has_inferred_flags && !processor.has_flag("topoext");
    let problems = [
        lacks_topoext.then(|| "no topoext flag".to_owned()),
        (topology.count(Level::Socket) == cpus).then(|| "one socket per CPU".to_owned()),
        (topology.count(Level::Ccx) == cpus).then(|| "one L3 per CPU".to_owned()),
        real.map(|real| format!("an L3 shared by {widest} CPUs (this model has at most {real})")),
    ];
    let problems: Vec<String> = problems.into_iter().flatten().collect();
    let bytes = inputs.figures.sample.memory_bytes();
    at_most_one((!problems.is_empty()).then(|| {
        let remedy =
            format!("epyctop plan vm --vcpus {cpus} --memory {}G  # on the host", bytes.div_ceil(1 << 30).max(1));
        Evidence::note(format!("This guest with {cpus} CPUs sees {}.", problems.join(" and ")), remedy)
    }))
}

pub fn haltpoll(inputs: &RuleInputs<'_>) -> RuleResult {
    if !inputs.is_known_to_be_virtual()? {
        return NO_FINDINGS;
    }
    let tuning = inputs.tuning()?;
    let driver = tuning.idle_driver.as_deref().unwrap_or("none");
    let has_idle_option = inputs.figures.sample.system.boot_option(&["idle="]).is_some();
    if tuning.kvm_steal_permille != Some(0) || driver == "haltpoll" || has_idle_option {
        return NO_FINDINGS;
    }
    at_most_one((!inputs.busy()?.is_empty()).then(|| {
        let message = format!("This busy KVM guest has under 0.1% steal time, but its idle driver is {driver}.");
        Evidence::note(message, "modprobe cpuidle-haltpoll force=Y")
    }))
}
