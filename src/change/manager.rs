//! Asks a workload's manager for the command or the edit that makes a pin or a quota last.

use std::collections::BTreeSet;

use crate::ids::{CpuSet, NodeSet};
use crate::managers::{Advice, Lasting, PinChange, QuotaChange};
use crate::sample::{Cgroup, CpuQuota, Workload};

/// A pin, as a manager's command needs it.
#[derive(Default)]
pub struct LastingPin {
    pub cpus: CpuSet,
    /// Set if the workload's memory is bound to other nodes than these, which are those of the CPUs.
    pub memory_nodes: Option<NodeSet>,
    /// The numbers of the guest's vCPUs that are pinned.
    pub vcpus: Vec<u32>,
    /// The name of the thread, if only one is pinned.
    pub thread: Option<String>,
    /// In rank order, if each rank gets its own CPUs.
    pub rank_masks: Vec<CpuSet>,
}

/// The rest of `path` after the cgroup `root`, if it is that or lies below it.
fn below<'a>(path: &'a str, root: &str) -> Option<&'a str> {
    // The containers of a pod without a cgroup follow its name after a colon.
    path.strip_prefix(root).filter(|rest| rest.is_empty() || rest.starts_with(['/', ':']))
}

/// The CPUs that a workload's manager can give it, or None if no cpuset limits that. A job cannot leave its allocation,
/// and a container cannot leave its pod's cpuset.
pub fn outer_cpuset(workload: &Workload, cgroup: &Cgroup) -> Option<CpuSet> {
    let is_allocated = workload.manager.row().is_some_and(|row| row.is_allocated);
    let is_outer = |path: &str| below(&workload.key, path).is_some_and(|rest| !rest.is_empty() || is_allocated);
    let limits = cgroup.limits.iter().filter(|limit| is_outer(&limit.path));
    limits.map(|limit| limit.cpus.clone()).reduce(|all, cpus| &all & &cpus)
}

/// None without a manager, or if that can give none of the CPUs.
fn pin_advice(workload: &Workload, cgroup: Option<&Cgroup>, pin: &LastingPin) -> Option<Advice> {
    let outer_cpuset = cgroup.and_then(|cgroup| outer_cpuset(workload, cgroup));
    let within = |cpus: &CpuSet| Some(outer_cpuset.as_ref().unwrap_or(cpus) & cpus).filter(|cpus| !cpus.is_empty());
    let cpuset = cgroup.and_then(|cgroup| cgroup.cpus.clone());
    let masks = workload.allowed.as_ref().zip(cpuset.as_ref());
    let change = PinChange {
        cpus: within(&pin.cpus)?,
        rank_masks: pin.rank_masks.iter().map(within).collect::<Option<_>>()?,
        ranks: BTreeSet::from_iter(workload.ranks.values()).len(),
        memory_nodes: pin.memory_nodes.clone(),
        has_own_masks: masks.is_some_and(|(allowed, cpuset)| !workload.has_one_mask || !cpuset.is_subset(allowed)),
        has_own_cpuset: cgroup.is_some_and(|cgroup| cgroup.limits.iter().any(|limit| limit.path == workload.key)),
        vcpus: pin.vcpus.clone(),
        thread: pin.thread.clone(),
        cpuset,
        outer_cpuset,
    };
    Some((workload.manager.row()?.pin)(&workload.managed(), &change))
}

/// The manager's own command that gives the running workload these CPUs, as far as it can give them.
pub fn pin_command(workload: &Workload, cgroup: Option<&Cgroup>, pin: &LastingPin) -> Option<String> {
    pin_advice(workload, cgroup, pin)?.now
}

/// Says that the manager will undo a pin, and how to keep it. A command comes last, so that it is easy to copy.
pub fn warning(workload: &Workload, cgroup: Option<&Cgroup>, pin: &LastingPin) -> Option<String> {
    let resets = workload.manager.row()?.resets;
    let Some(Advice { now, lasting, takes_back }) = pin_advice(workload, cgroup, pin) else {
        return Some(format!("{resets}, and its manager can give it only CPU {}", outer_cpuset(workload, cgroup?)?));
    };
    let resets = takes_back.map_or_else(|| resets.to_owned(), |sooner| format!("{resets}, and {sooner}"));
    Some(match (lasting, now) {
        (Lasting::Kept, command) => format!("{resets}. To keep it, run: {}", command?),
        (Lasting::Later { when, command }, _) => format!("{resets}. To keep it {when}, run: {command}"),
        (Lasting::Edit(edit), None) => format!("{resets}. To keep it, {edit}"),
        (Lasting::Edit(edit), Some(command)) => {
            format!("{resets}. To keep it, {edit}. To set its cpuset until then, run: {command}")
        }
    })
}

/// None for a quota that the workload's manager has not set. A slice above the workload belongs to systemd.
fn quota_advice(workload: &Workload, quota: &CpuQuota, cpus: u64) -> Option<Advice> {
    let change = QuotaChange { below: below(&quota.path, &workload.key)?, cpus, period_us: quota.period_us };
    (workload.manager.row()?.raise_quota)(&workload.managed(), &change)
}

/// The manager's own command that raises a quota to a number of CPUs. None if there is none, and for a unit of the
/// system, which epyctop can change itself.
pub fn quota_command(workload: &Workload, quota: &CpuQuota, cpus: u64) -> Option<String> {
    if workload.system_unit().is_some() && quota.path == workload.key {
        return None;
    }
    quota_advice(workload, quota, cpus)?.now
}

/// A sentence that says what to edit, if a raised quota would not outlast a restart.
pub fn quota_caveat(workload: &Workload, quota: &CpuQuota, cpus: u64) -> Option<String> {
    let Lasting::Edit(edit) = quota_advice(workload, quota, cpus)?.lasting else { return None };
    Some(format!("To keep a higher quota after a restart, {edit}."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::{CgroupOwner, CpusetLimit};
    use crate::testing::cpus;

    fn workload(path: &str) -> Workload {
        Workload::from(&CgroupOwner::of(path).unwrap())
    }

    fn pin(list: &str) -> LastingPin {
        LastingPin { cpus: cpus(list), ..LastingPin::default() }
    }

    /// A cgroup below these cpusets.
    fn limited(path: &str, limits: &[(&str, &str)]) -> Cgroup {
        let limits =
            limits.iter().map(|&(path, list)| CpusetLimit { path: path.into(), is_v1: false, cpus: cpus(list) });
        let limits = Vec::from_iter(limits);
        Cgroup { path: path.into(), cpus: limits.last().map(|limit| limit.cpus.clone()), limits }
    }

    #[test]
    fn a_warning_says_what_lasts_and_ends_with_its_command() {
        for (path, expected) in [
            (
                "/system.slice/a;b'.service",
                r"systemd resets this on restart. To keep it, run: epyctop pin 'unit:a;b'\''.service' 4-7 --persist",
            ),
            (
                "/qemu.slice/104.scope",
                "Proxmox resets this on restart. To keep it from its next start, run: qm set 104 --affinity 4-7",
            ),
            (
                "/lxc.payload.web",
                "the container loses this on restart. To keep it, set lxc.cgroup2.cpuset.cpus = 4-7 in \
                 /var/lib/lxc/web/config. To set its cpuset until then, run: lxc-cgroup -n web cpuset.cpus 4-7",
            ),
            (
                "/lxc/101/ns",
                "the container loses this on restart, and pvestatd may change its cpuset every 10 s, unless its \
                 configuration has one. To keep it, set lxc.cgroup2.cpuset.cpus: 4-7 in /etc/pve/lxc/101.conf, and \
                 restart it",
            ),
        ] {
            assert_eq!(warning(&workload(path), None, &pin("4-7")).unwrap(), expected);
        }
        assert_eq!(warning(&workload("/batch"), None, &pin("4-7")), None);
    }

    #[test]
    fn a_command_stays_inside_the_parents_cpuset() {
        let container = "/docker/3f4e8a1b2c9d77aa";
        let command =
            |limit, list| pin_command(&workload(container), Some(&limited(container, &[(limit, "0-5")])), &pin(list));
        assert_eq!(command("/docker", "4-7").unwrap(), "docker update --cpuset-cpus 4-5 3f4e8a1b2c9d");
        assert_eq!(command("/docker", "8-9"), None);
        assert_eq!(command(container, "8-9").unwrap(), "docker update --cpuset-cpus 8-9 3f4e8a1b2c9d");
    }

    #[test]
    fn a_step_gets_the_cpus_that_its_masks_need_within_the_allocation() {
        let step = "/slurm/job_7/step_0";
        let cgroup = limited(step, &[("/slurm/job_7", "0-7"), (step, "0-1")]);
        let ending = |masks: &[&str]| {
            let ranks = (0..masks.len() as u32).map(|rank| (crate::ids::Pid(rank), rank)).collect();
            let pin = LastingPin { rank_masks: masks.iter().map(|list| cpus(list)).collect(), ..pin("0-15") };
            let warning = warning(&Workload { ranks, ..workload(step) }, Some(&cgroup), &pin).unwrap();
            warning.split_once("run: ").map_or(&*warning, |(_, command)| command).to_owned()
        };
        assert_eq!(ending(&["0", "1"]), "srun --cpu-bind=mask_cpu:0x1,0x2");
        assert_eq!(ending(&["0-3", "4-11"]), "srun --cpus-per-task=4 --cpu-bind=mask_cpu:0xf,0xf0");
        assert_eq!(ending(&["0", "1", "7"]), "srun --whole --cpu-bind=mask_cpu:0x1,0x2,0x80");
        assert_eq!(ending(&["8", "0"]), "Slurm resets this for each step, and its manager can give it only CPU 0-7");
    }

    #[test]
    fn a_quota_above_the_workload_or_beside_it_is_not_the_managers() {
        let command = |path: &str| {
            let quota = CpuQuota { path: path.into(), period_us: 100_000, ..CpuQuota::default() };
            quota_command(&workload("/lxc/101"), &quota, 2)
        };
        assert_eq!(
            ["/lxc/101", "/lxc", "/lxc/1011"].map(command),
            [Some("pct set 101 --cpulimit 2".into()), None, None]
        );
    }
}
