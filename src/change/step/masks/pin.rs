//! Saves the masks that a pin replaces, and sets the new ones.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use super::passes::{MaskAction, repeat_until_clean, set_threads, tids};
use super::saved::{MasksStep, PinnedCgroup, SavedProcess, SavedThread};
use crate::change::error::ChangeError;
use crate::change::host::{Host, Threads, is_in_cgroup};
use crate::change::plan::{self, PinPlan};
use crate::change::results::{ChangeReport, MaskResult, PF_NO_SETAFFINITY, ThreadResults};
use crate::change::step_error::StepError;
use crate::collect::process::FindError;
use crate::ids::{CpuSet, ProcessId, Tid};

/// Such a thread would leave the mask once those CPUs are online.
fn has_offline_cpus_beyond(threads: &dyn Threads, tid: Tid, mask: &CpuSet) -> bool {
    threads.full_mask(tid).is_some_and(|full| !full.is_subset(mask))
}

impl MasksStep {
    pub fn prepare(host: &dyn Host, plan: &PinPlan, with_cpuset: bool) -> Result<Self, ChangeError> {
        let request = &plan.request;
        let cgroup = request.workload.as_ref().and_then(|workload| workload.cgroup.as_deref());
        let mut step = Self {
            cpus: request.cpus.clone(),
            single_cpus: plan.spread.values().copied().collect(),
            thread: request.thread,
            children: request.children,
            workload: plan.workload_label(),
            cgroup: cgroup.map(|path| PinnedCgroup::read(host, path)),
            with_cpuset,
            is_balanced: request.is_balanced,
            withheld: request.withheld.clone(),
            online: host.cpu_list("online").unwrap_or_default(),
            spread: plan.spread.clone(),
            new_cpuset: with_cpuset.then(|| plan.new.clone()),
            ..Self::default()
        };
        for member in &plan.members {
            let threads = host.open(member.id)?.filter(|threads| threads.is_alive());
            let Some(threads) = threads else {
                if plan.required_processes().contains(&member.id) {
                    return Err(FindError::Ended(member.id.pid).into());
                }
                continue;
            };
            // The plan may have been made before the process was first read.
            let protected = plan::reason_for_force(member.id.pid, &threads.name(), threads.is_kernel_thread());
            if let Some(reason) = protected
                && !request.force
            {
                return Err(ChangeError::Refused(reason));
            }
            if let Some(tid) = request.thread.filter(|&tid| threads.status(tid).is_none()) {
                return Err(ChangeError::NoThread(tid, member.id.pid));
            }
            step.save(&*threads, member.id, member.root, plan.cpus_of(member.id).clone());
        }
        let is_member = |id: ProcessId| cgroup.is_some_and(|path| is_in_cgroup(&host.cgroups(id.pid), path));
        let is_newcomer = |id: ProcessId| step.children || (is_member(id) && id.started > request.listed_until);
        let is_covered = |&(id, _): &(ProcessId, _)| step.covers_new_processes() && is_newcomer(id);
        step.bystanders = step.relatives(host).into_iter().filter(|it| !is_covered(it)).map(|(id, _)| id).collect();
        if step.covers_new_processes() {
            for (id, ancestor) in step.relatives(host) {
                let Some(threads) = host.open(id)? else { continue };
                let ancestor = ancestor.map(|index| &step.processes[index]);
                let (root, cpus) = ancestor.map_or((id, &step.cpus), |it| (it.root, &it.cpus));
                step.save(&*threads, id, root, cpus.clone());
            }
        }
        Ok(step)
    }

    fn save(&mut self, threads: &dyn Threads, id: ProcessId, root: ProcessId, cpus: CpuSet) {
        let save = |tid| {
            let started = threads.status(tid)?.started;
            let mask = threads.full_mask(tid)?;
            let usable = threads.cpuset(tid).unwrap_or_else(|| self.online.clone());
            let was_unpinned = !usable.is_empty() && usable.is_subset(&mask);
            Some((tid, SavedThread { started, mask, was_unpinned }))
        };
        let covered = tids(threads, self.thread).into_iter().filter(|&tid| self.covers_thread(threads, tid));
        let saved: BTreeMap<_, _> = covered.filter_map(save).collect();
        let Some(first) = saved.get(&id.pid.main_thread()).or(saved.values().next()) else { return };
        let for_new_threads = self.thread.is_none().then(|| first.clone());
        self.processes.push(SavedProcess { id, root, cpus, threads: saved, for_new_threads });
    }

    fn mask_of(&self, tid: Tid, cpus: &CpuSet) -> CpuSet {
        self.spread.get(&tid).map_or_else(|| cpus.clone(), |&cpu| CpuSet::single(cpu))
    }

    /// The result for a thread that has all that it can get of a mask. Asking for it would still change the thread: the
    /// kernel remembers the request when the cpuset changes.
    fn as_it_is(&self, threads: &dyn Threads, tid: Tid, present: &CpuSet, mask: &CpuSet) -> Option<MaskResult> {
        if self.with_cpuset || !present.is_subset(mask) || has_offline_cpus_beyond(threads, tid, mask) {
            None
        } else if present == mask {
            Some(MaskResult::Set(present.clone()))
        } else {
            (&threads.cpuset(tid)? & mask == *present).then(|| MaskResult::Narrowed(present.clone()))
        }
    }

    fn pin_process(&self, host: &dyn Host, id: ProcessId, cpus: &CpuSet, report: &mut ChangeReport) -> bool {
        let Some(threads) = report.add_error(host.open(id)).flatten() else { return false };
        let loses_offline_cpus = Cell::new(false);
        let mut outcome = set_threads(host, &*threads, self.thread, &|tid, _, present| {
            if !self.covers_thread(&*threads, tid) {
                return None;
            }
            let mask = self.mask_of(tid, cpus);
            loses_offline_cpus
                .update(|loses| loses || (*present == mask && has_offline_cpus_beyond(&*threads, tid, &mask)));
            let kept = self.as_it_is(&*threads, tid, present, &mask).map(MaskAction::Keep);
            Some(kept.unwrap_or(MaskAction::Set { ask: mask.clone(), expect: mask }))
        });
        outcome.changed |= loses_offline_cpus.get() && outcome.has_any_mask();
        let has_changed = outcome.changed;
        if !outcome.threads.is_empty() {
            report.add_process(id, threads.name(), outcome);
        }
        has_changed
    }

    /// It fails only if no thread at all has the mask.
    pub(super) fn pin(&mut self, host: &dyn Host, report: &mut ChangeReport) -> Result<bool, StepError> {
        report.workload = self.workload.clone();
        let mut has_changed = false;
        for SavedProcess { id, root, cpus, .. } in &self.processes {
            has_changed |= self.pin_process(host, *id, cpus, report);
            // The processes of a tree or of a workload come and go.
            if id == root && self.workload.is_none() && report.processes.last().is_none_or(|it| it.id != *id) {
                report.add_process(*id, "process".into(), ThreadResults::default());
            }
        }
        // These have no saved masks. An undo gives them their ancestor's.
        let mut seen = BTreeSet::new();
        let pin_newcomers = || {
            let mut has_changed_more = false;
            for (id, ancestor) in self.relatives(host).into_iter().filter(|&(id, _)| seen.insert(id)) {
                let cpus = ancestor.map_or(&self.cpus, |index| &self.processes[index].cpus);
                has_changed_more |= self.pin_process(host, id, cpus, report);
            }
            has_changed |= has_changed_more;
            has_changed_more
        };
        if self.covers_new_processes() && (self.children || self.cgroup.is_some()) && !repeat_until_clean(pin_newcomers)
        {
            report.errors.push("it keeps starting processes with other masks; --persist confines those too".to_owned());
        }
        // A process that refused has nothing to undo, and would refuse that too.
        let refused = report.processes.iter().filter(|process| !self.with_cpuset && !process.outcome.has_any_mask());
        self.bystanders.extend(Vec::from_iter(refused.map(|process| process.id)));
        self.processes.retain(|process| !self.bystanders.contains(&process.id));
        if report.has_any_mask() {
            Ok(has_changed || self.with_cpuset)
        } else {
            Err(StepError::NotApplied(report.summary()))
        }
    }

    /// The kernel checks permissions first, and then refuses an empty mask with `EINVAL`.
    pub(super) fn predict(&self, host: &dyn Host, report: &mut ChangeReport) {
        report.workload = self.workload.clone();
        for process in &self.processes {
            let Ok(Some(threads)) = host.open(process.id) else { continue };
            let mut outcome = ThreadResults::default();
            for &tid in process.threads.keys() {
                let (Some(status), Ok(present)) = (threads.status(tid), threads.mask(tid)) else { continue };
                let mask = self.mask_of(tid, &process.cpus);
                let cpuset = if self.with_cpuset { self.new_cpuset.clone() } else { threads.cpuset(tid) };
                let granted = cpuset.map_or_else(|| mask.clone(), |cpuset| &cpuset & &mask);
                let Err(error) = threads.set_mask(tid, &CpuSet::default()) else { continue };
                let is_permitted = match error.raw_os_error() {
                    Some(libc::ESRCH) => continue,
                    Some(libc::EINVAL) => !granted.is_empty() && status.flags & PF_NO_SETAFFINITY == 0,
                    Some(libc::EBUSY) => present.is_subset(&mask),
                    _ => false,
                };
                outcome.changed |= is_permitted && granted != present;
                let result = match self.as_it_is(&*threads, tid, &present, &mask) {
                    Some(result) => result,
                    None if !is_permitted => MaskResult::of_error(&error, status.flags),
                    None if granted == mask => MaskResult::Set(granted),
                    None => MaskResult::Narrowed(granted),
                };
                outcome.threads.insert(tid, (status.name, result));
            }
            if !outcome.threads.is_empty() {
                report.add_process(process.id, threads.name(), outcome);
            }
        }
    }
}
