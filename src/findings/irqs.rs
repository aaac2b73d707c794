//! Rules on which CPUs handle interrupts.

use super::evidence::{Evidence, RuleResult, numbered};
use super::inputs::{NO_FINDINGS, RuleInputs, at_most_one};
use crate::change::{Change, IrqRequest};
use crate::ids::{CpuSet, IrqId, NodeSet};
use crate::model::{IrqGroup, pinned_core};
use crate::sample::Irq;
use crate::text::{count, per_second};

/// The rate of an interrupt, if it is high and neither the kernel nor a guest controls its affinity.
fn rate_if_worth_moving(line: &Irq, inputs: &RuleInputs<'_>) -> Option<f64> {
    inputs.figures.irq_rate(line.id).filter(|&rate| rate >= 1000.0 && !line.is_managed && !line.belongs_to_a_guest())
}

pub fn irq_remote(inputs: &RuleInputs<'_>) -> RuleResult {
    inputs.interrupts()?;
    let topology = inputs.topology;
    let evaluate = |group: &IrqGroup<'_>| {
        let home = group.node?;
        // With a vector per CPU, each interrupt is handled on the CPU that caused it. Virtual functions count apart.
        let has_few_vectors = |line: &Irq| {
            group.lines.iter().filter(|other| other.device == line.device).count() < topology.online().len()
        };
        let is_remote = |line: &&&Irq| {
            rate_if_worth_moving(line, inputs).is_some() && inputs.figures.is_remote(line) && has_few_vectors(line)
        };
        let remote: Vec<&&Irq> = group.lines.iter().filter(is_remote).collect();
        let rate =
            remote.iter().filter_map(|line| rate_if_worth_moving(line, inputs)).reduce(|sum, rate| sum + rate)?;
        let landing = CpuSet::union_of(remote.iter().map(|line| &line.lands_on));
        let cpus = &topology.online_of_nodes(&topology.near_nodes(&NodeSet::single(home))) - &topology.reserved();
        let irqs: Vec<IrqId> = remote.iter().map(|line| line.id).collect();
        let message = format!(
            "{} is on node {home}, but {} interrupts/s from {} are handled on {}.",
            group.name,
            per_second(Some(rate)),
            count(irqs.len(), "IRQ"),
            numbered("node", &topology.nodes_of(&landing)),
        );
        (!cpus.is_empty())
            .then(|| Evidence::note(message, inputs.remedy([Change::MoveIrqs(IrqRequest { irqs, cpus })])))
    };
    Ok(inputs.figures.busiest_irq_groups().iter().filter_map(evaluate).collect())
}

pub fn irqbalance(inputs: &RuleInputs<'_>) -> RuleResult {
    let interrupts = inputs.interrupts()?;
    if !interrupts.counts.irqbalance_runs {
        return NO_FINDINGS;
    }
    let vcpus = inputs.guests()?.iter().flat_map(|guest| &guest.vcpus).map(|&(_, vcpu)| vcpu);
    let pinned =
        vcpus.filter(|vcpu| pinned_core(vcpu, inputs.topology).is_some()).filter_map(|vcpu| vcpu.allowed.as_ref());
    let reserved = &inputs.topology.reserved();
    let dedicated = CpuSet::union_of(pinned.chain([reserved]));
    let on_dedicated = interrupts.lines.iter().filter(|line| line.lands_on.intersects(&dedicated));
    let worst = on_dedicated
        .filter_map(|line| Some((line, rate_if_worth_moving(line, inputs)?)))
        .max_by(|a, b| a.1.total_cmp(&b.1));
    at_most_one(worst.map(|(line, rate)| {
        let message = format!(
            "irqbalance is running, and IRQ {} ({}) fires {}/s on CPU {}, which {}.",
            line.id,
            line.name,
            per_second(Some(rate)),
            line.lands_on,
            if line.lands_on.intersects(reserved) { "is reserved" } else { "runs a pinned vCPU" },
        );
        // The pattern finds Debian's /etc/default and Red Hat's /etc/sysconfig.
        let ban = format!("echo IRQBALANCE_BANNED_CPULIST={dedicated} | tee -a /etc/[ds]*/irqbalance");
        Evidence::note(message, format!("{ban} && systemctl restart irqbalance"))
    }))
}
