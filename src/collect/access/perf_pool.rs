//! Finds room for each CPU's or thread's group: in this thread's descriptor table while the budget lasts, then in
//! helper threads with tables of their own. The limit on descriptors applies to each table, not to the process.

use std::collections::HashMap;
use std::io;

use super::cached_file::{DescriptorBudget, DescriptorLease};
use super::error::SourceError;
use super::group::{GroupValues, HardwareCounterGroup, ThreadCounterGroup};
use crate::ids::{CpuId, Tid};
use crate::sample::Stamp;
use crate::sys::perf::{EventGroups, GroupReading, PerfEvent, PerfTarget, TableThread};
use crate::sysfs::SysFs;

pub struct PerfPool {
    budget: DescriptorBudget,
    local: EventGroups,
    /// One for each target whose group is in `local`.
    leases: HashMap<PerfTarget, DescriptorLease>,
    helpers: Vec<TableThread>,
    /// For each other target, its index in `helpers`.
    helper_of: HashMap<PerfTarget, usize>,
}

impl PerfPool {
    pub fn new(events: Vec<PerfEvent>, budget: &DescriptorBudget) -> Self {
        let local = EventGroups::new(events);
        let budget = budget.clone();
        Self { budget, local, leases: HashMap::new(), helpers: Vec::new(), helper_of: HashMap::new() }
    }

    /// The helper that holds the target's group, or None for this thread. It finds room for a new target.
    fn helper_for(&mut self, target: PerfTarget) -> io::Result<Option<usize>> {
        if self.leases.contains_key(&target) || self.helper_of.contains_key(&target) {
            return Ok(self.helper_of.get(&target).copied());
        }
        if let Some(lease) = self.budget.lease(self.local.events.len()) {
            self.leases.insert(target, lease);
            return Ok(None);
        }
        let index = self.helpers.iter().rposition(|helper| helper.room > 0).unwrap_or(self.helpers.len());
        match self.helpers.get_mut(index) {
            Some(helper) => helper.room -= 1,
            None => self.helpers.push(TableThread::start(self.local.events.clone(), self.budget.limit)?),
        }
        self.helper_of.insert(target, index);
        Ok(Some(index))
    }

    fn read_all(&mut self, targets: &[PerfTarget]) -> Vec<io::Result<GroupValues>> {
        let mut results = Vec::with_capacity(targets.len());
        while let Some(&target) = targets.get(results.len()) {
            match self.helper_for(target) {
                Err(error) => results.push(Err(error)),
                Ok(None) => results.push(self.local.read(target)),
                Ok(Some(helper)) => {
                    // Neighbours usually share a helper, so one message requests them all.
                    let is_there = |target: &&PerfTarget| self.helper_of.get(target) == Some(&helper);
                    let batch = targets[results.len()..].iter().take_while(is_there).copied().collect();
                    results.extend(self.helpers[helper].read(batch));
                }
            }
        }
        results.into_iter().map(|result| result.map(group_values)).collect()
    }
}

impl HardwareCounterGroup for PerfPool {
    fn mechanism(&self) -> &'static str {
        "perf"
    }

    fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<GroupValues>> {
        self.read_all(&Vec::from_iter(cpus.iter().copied().map(PerfTarget::Cpu)))
    }

    fn explain(&self, error: &io::Error, sysfs: &SysFs) -> SourceError {
        explain_perf_error(error, sysfs)
    }
}

impl ThreadCounterGroup for PerfPool {
    fn read(&mut self, threads: &[Tid]) -> Vec<io::Result<GroupValues>> {
        let targets = Vec::from_iter(threads.iter().copied().map(PerfTarget::Thread));
        for (target, _lease) in self.leases.extract_if(|target, _| !targets.contains(target)) {
            self.local.close(target);
        }
        for (target, helper) in self.helper_of.extract_if(|target, _| !targets.contains(target)) {
            self.helpers[helper].close(target);
        }
        self.read_all(&targets)
    }
}

pub fn explain_perf_error(error: &io::Error, sysfs: &SysFs) -> SourceError {
    const GRANT: &str = "grant CAP_PERFMON or CAP_SYS_ADMIN";
    let paranoid = sysfs.parse::<i32>("proc/sys/kernel/perf_event_paranoid").filter(|&level| level > 0);
    match (error.raw_os_error(), paranoid) {
        (Some(libc::EACCES), Some(level)) => SourceError::denial(format!("perf_event_paranoid is {level}"), GRANT),
        (Some(libc::EACCES | libc::EPERM), _) => SourceError::denial("perf_event_open is denied", GRANT),
        (Some(libc::EMFILE), _) => SourceError::new("perf ran out of descriptors", Some("raise ulimit -n to 32")),
        (Some(libc::EAGAIN), _) => SourceError::new("no more threads may hold perf events", Some("raise ulimit -n")),
        _ => SourceError::new(format!("perf failed: {error}"), None),
    }
}

/// The timestamp is the group's running time.
fn group_values(GroupReading { opened_ns, enabled_ns, running_ns, values }: GroupReading) -> GroupValues {
    let stamp = Stamp { at_ns: opened_ns + running_ns, epoch: opened_ns };
    GroupValues { stamp, values, waiting_ns: enabled_ns.saturating_sub(running_ns) }
}
