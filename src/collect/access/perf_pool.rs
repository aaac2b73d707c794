//! Finds room for each CPU's or thread's group: in this thread's descriptor table while the budget lasts, then in
//! helper threads with tables of their own. The limit on descriptors applies to each table, not to the process.

use std::collections::HashMap;
use std::io;

use super::cached_file::{DescriptorBudget, DescriptorLease};
use super::error::SourceError;
use super::event::PerfEvent;
use super::group::{GroupValues, HardwareCounterGroup, ThreadCounterGroup};
use crate::ids::{CpuId, Tid};
use crate::sample::Stamp;
use crate::sys::perf::{EventAttributes, EventGroups, GroupReading, PerfTarget, TableThread};
use crate::sysfs::SysFs;

pub struct PerfPool<T> {
    events: Vec<EventAttributes>,
    budget: DescriptorBudget,
    local: EventGroups<T>,
    locations: HashMap<T, GroupLocation>,
    helpers: Vec<TableThread<T>>,
}

enum GroupLocation {
    Local { _lease: DescriptorLease },
    TableThread(usize),
}

impl<T: PerfTarget> PerfPool<T> {
    pub fn new(events: Vec<PerfEvent>, budget: &DescriptorBudget) -> Self {
        let attributes =
            |PerfEvent { pmu_type, config, is_pinned, .. }| EventAttributes { pmu_type, config, is_pinned };
        let events = Vec::from_iter(events.into_iter().map(attributes));
        let local = EventGroups::new(events.clone());
        Self { events, budget: budget.clone(), local, locations: HashMap::new(), helpers: Vec::new() }
    }

    fn helper_for(&mut self, target: T) -> io::Result<Option<usize>> {
        if !self.locations.contains_key(&target) {
            let location = self.find_room()?;
            self.locations.insert(target, location);
        }
        Ok(self.helper_of(target))
    }

    fn helper_of(&self, target: T) -> Option<usize> {
        match self.locations.get(&target)? {
            GroupLocation::TableThread(helper) => Some(*helper),
            GroupLocation::Local { .. } => None,
        }
    }

    fn find_room(&mut self) -> io::Result<GroupLocation> {
        if let Some(lease) = self.budget.lease(self.events.len()) {
            return Ok(GroupLocation::Local { _lease: lease });
        }
        let index = self.helpers.iter().rposition(|helper| helper.room > 0).unwrap_or(self.helpers.len());
        match self.helpers.get_mut(index) {
            Some(helper) => helper.room -= 1,
            None => self.helpers.push(TableThread::start(self.events.clone(), self.budget.limit())?),
        }
        Ok(GroupLocation::TableThread(index))
    }

    fn read_all(&mut self, targets: &[T]) -> Vec<io::Result<GroupValues>> {
        let mut results = Vec::with_capacity(targets.len());
        while let Some(&target) = targets.get(results.len()) {
            match self.helper_for(target) {
                Err(error) => results.push(Err(error)),
                Ok(None) => results.push(self.local.read(target)),
                Ok(Some(helper)) => {
                    // Neighbours usually share a helper, so one message requests them all.
                    let is_there = |&&target: &&T| self.helper_of(target) == Some(helper);
                    let batch = targets[results.len()..].iter().take_while(is_there).copied().collect();
                    results.extend(self.helpers[helper].read(batch));
                }
            }
        }
        results.into_iter().map(|result| result.map(group_values)).collect()
    }
}

impl HardwareCounterGroup for PerfPool<CpuId> {
    fn mechanism(&self) -> &'static str {
        "perf"
    }

    fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<GroupValues>> {
        self.read_all(cpus)
    }

    fn explain(&self, error: &io::Error, sysfs: &SysFs) -> SourceError {
        explain_perf_error(error, sysfs)
    }
}

impl ThreadCounterGroup for PerfPool<Tid> {
    fn read(&mut self, threads: &[Tid]) -> Vec<io::Result<GroupValues>> {
        for (tid, location) in self.locations.extract_if(|tid, _| !threads.contains(tid)) {
            match location {
                GroupLocation::Local { .. } => self.local.close(tid),
                GroupLocation::TableThread(helper) => self.helpers[helper].close(tid),
            }
        }
        self.read_all(threads)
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
