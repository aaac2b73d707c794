//! Finds who else was given some of the CPUs of a partition. It would lose them, or fail to start.

use std::collections::BTreeSet;

use crate::change::cgroups::{CPUS, children, read_cpus};
use crate::change::host::{Host, is_in_cgroup};
use crate::change::step_error::StepError;
use crate::collect::process::unit_files::units_with_cpus;
use crate::ids::CpuSet;
use crate::sample::cgroup_lineage;
use crate::topology::Topology;

pub fn check(host: &dyn Host, cgroup: &str, cpus: &CpuSet, topology: &Topology) -> Result<(), StepError> {
    let rival = of_unit_files(host, cgroup, cpus, topology)
        .or_else(|| of_cpusets(host, cgroup, cpus, topology))
        .or_else(|| of_masks(host, cgroup, cpus, topology));
    rival.map_or(Ok(()), |rival| Err(StepError::Refused(format!("{rival}; choose other CPUs, or change that first"))))
}

fn below(host: &dyn Host, cgroup: &str) -> Vec<String> {
    children(host, cgroup).into_iter().flat_map(|child| [below(host, &child), vec![child]].concat()).collect()
}

/// The files tell of stopped units too, which systemd has not even loaded.
fn of_unit_files(host: &dyn Host, cgroup: &str, cpus: &CpuSet, topology: &Topology) -> Option<String> {
    let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let own = BTreeSet::from_iter(cgroup_lineage(cgroup).map(name));
    let inside = BTreeSet::from_iter(below(host, cgroup).iter().map(|path| name(path)));
    let units = units_with_cpus(host.root()).into_iter();
    let mut others = units.filter(|it| !own.contains(&it.unit) && !topology.online().is_subset(&it.cpus));
    let rival = others.find(|it| it.cpus.intersects(cpus) != inside.contains(&it.unit))?;
    let consequence = if inside.contains(&rival.unit) { ", and could not start on the new CPUs" } else { "" };
    Some(format!("{} has {}={}{consequence}", rival.unit, rival.property, rival.cpus))
}

fn of_cpusets(host: &dyn Host, cgroup: &str, cpus: &CpuSet, topology: &Topology) -> Option<String> {
    let parent = |path: &str| path.rsplit_once('/').map(|(parent, _)| parent.to_owned());
    let is_related =
        |path: &String| is_in_cgroup(&[cgroup.to_owned()], path) || is_in_cgroup(std::slice::from_ref(path), cgroup);
    below(host, "").into_iter().filter(|path| !is_related(path)).find_map(|path| {
        let given = read_cpus(host, &path, CPUS);
        if !given.intersects(cpus) {
            None
        } else if !topology.online().is_subset(&given) {
            Some(format!("{path} has the cpuset {given}"))
        } else {
            // A cpuset of all CPUs is nobody's choice, but the kernel counts a sibling's.
            (parent(&path) == parent(cgroup)).then(|| {
                format!("{path} has the cpuset {given}, beside which the kernel makes no partition (a restart clears one that an undo has left)")
            })
        }
    })
}

fn of_masks(host: &dyn Host, cgroup: &str, cpus: &CpuSet, topology: &Topology) -> Option<String> {
    let unreserved = topology.unreserved();
    host.processes().into_iter().filter(|(id, _)| !is_in_cgroup(&host.cgroups(id.pid), cgroup)).find_map(|(id, _)| {
        let threads = host.open(id).ok()??;
        let mask = threads.tids().into_iter().find_map(|tid| {
            let mask = threads.mask(tid).ok().filter(|mask| mask.intersects(cpus) && !unreserved.is_subset(mask))?;
            threads.cpuset(tid).is_none_or(|cpuset| !(&cpuset & &unreserved).is_subset(&mask)).then_some(mask)
        })?;
        Some(format!("{} {} is pinned to CPU {mask}", threads.name(), id.pid))
    })
}
