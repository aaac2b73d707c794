//! The warnings of `pin --exclusive`: what a partition does not keep off its CPUs, and when it ends.

use std::collections::BTreeSet;

use super::request::PinRequest;
use super::step::partition::outlasts_restart;
use crate::ids::CpuId;
use crate::model::Figures;
use crate::sample::{Irq, system_unit};
use crate::text::count;
use crate::topology::Level;

const MAX_NAMED_IRQS: usize = 6;

pub fn shared_cores(request: &PinRequest, figures: &Figures) -> Option<String> {
    let topology = figures.topology();
    let siblings = &(&topology.widened_to(Level::Core, &request.cpus) & topology.online()) - &request.cpus;
    (request.exclusive && !siblings.is_empty())
        .then(|| format!("other workloads can still use CPU {siblings}, the SMT siblings of these; add those"))
}

/// The kind and the CPU of a kernel thread such as `ksoftirqd/3` or `kworker/3:1H`.
fn per_cpu_thread(name: &str) -> Option<(&str, CpuId)> {
    let (kind, rest) = name.split_once('/').filter(|&(kind, _)| kind != "irq")?;
    Some((kind, CpuId(rest.split(':').next()?.parse().ok()?)))
}

pub fn kernel_work(request: &PinRequest, figures: &Figures) -> Option<String> {
    if !request.exclusive {
        return None;
    }
    let of_kernel = figures.sample.processes.iter().filter(|process| process.is_kernel_thread);
    let threads = of_kernel.filter_map(|it| per_cpu_thread(&it.name)).filter(|&(_, cpu)| request.cpus.contains(cpu));
    let kinds = Vec::from_iter(threads.map(|(kind, _)| kind));
    let threads = match Vec::from_iter(BTreeSet::from_iter(kinds.iter().copied())).join(", ") {
        names if names.is_empty() => "each CPU's own kernel threads".to_owned(),
        names => format!("{} ({names})", count(kinds.len(), "kernel thread")),
    };
    let irqs = Vec::from_iter(figures.irqs().iter().filter(|line| line.lands_on.intersects(&request.cpus)));
    let describe =
        |line: &&Irq| format!("{} {}{}", line.id, line.name, if line.is_managed { " [managed]" } else { "" });
    let mut names = Vec::from_iter(irqs.iter().take(MAX_NAMED_IRQS).map(describe));
    if irqs.len() > MAX_NAMED_IRQS {
        names.push(format!("and {} more", irqs.len() - MAX_NAMED_IRQS));
    }
    let irqs = match irqs.len() {
        _ if figures.sample.system.interrupts.is_none() => "interrupts, which cannot be read,".to_owned(),
        0 => "the timer, but no device's interrupt,".to_owned(),
        number => format!("{} ({})", count(number, "interrupt"), names.join(", ")),
    };
    Some(format!("{threads}, unbound kernel workers and {irqs} remain on these CPUs"))
}

pub fn when_it_ends(request: &PinRequest) -> Option<String> {
    if !request.exclusive || outlasts_restart(request) {
        return None;
    }
    let workload = request.workload.as_deref()?;
    let unit = system_unit(workload.cgroup.as_deref()?);
    let could_last = outlasts_restart(&PinRequest { persist: true, ..request.clone() });
    Some(match unit {
        Some(slice) if slice.ends_with(".slice") => format!("a reboot, or stopping {slice}, ends the partition"),
        _ if could_last => format!("a restart of {} ends the partition. To keep it, add --persist", workload.label()),
        _ => format!("a restart of {} ends the partition", workload.label()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_kernel_threads_belong_to_a_cpu() {
        let names =
            ["ksoftirqd/3", "kworker/12:1H-kblockd", "kworker/u32:1", "irq/24-pciehp", "jbd2/sda1-8", "kswapd0"];
        let expected = [Some(("ksoftirqd", CpuId(3))), Some(("kworker", CpuId(12))), None, None, None, None];
        assert_eq!(names.map(per_cpu_thread), expected);
    }
}
