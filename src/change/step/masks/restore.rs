//! Gives each thread that still has a pin's mask its earlier one.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::passes::{MaskAction, repeat_until_clean, set_threads};
use super::saved::{MasksStep, SavedProcess, SavedThread};
use crate::change::host::{Host, Threads};
use crate::change::results::{ChangeReport, MaskResult};
use crate::change::step::kind::{Restore, Subject};
use crate::ids::{CpuId, CpuSet, HIGHEST_ID, ProcessId, Tid};
use crate::text::count;

/// The CPUs of one thread, now. Only online ones count.
struct ThreadCpus<'a> {
    mask: &'a CpuSet,
    /// Its cpuset.
    usable: CpuSet,
}

impl<'a> ThreadCpus<'a> {
    fn read(threads: &dyn Threads, tid: Tid, mask: &'a CpuSet, online: Option<&CpuSet>) -> Self {
        // Without `/sys`, nothing is known to limit it.
        let usable =
            threads.cpuset(tid).or_else(|| online.cloned()).unwrap_or_else(|| (0..=HIGHEST_ID).map(CpuId).collect());
        Self { mask, usable }
    }
}

impl MasksStep {
    /// Whether the pin to these CPUs can have given a thread its mask.
    fn has_set(&self, cpus: &CpuSet, ThreadCpus { mask, usable }: &ThreadCpus<'_>) -> bool {
        let granted = cpus & usable;
        **mask == granted
            || (mask.len() == 1 && mask.is_subset(&self.single_cpus))
            || (*mask == usable && (granted.is_empty() || self.with_cpuset))
    }

    /// Whether it has its earlier mask, but for the CPUs that an earlier undo could not give it.
    fn is_restored(&self, saved: &SavedThread, ThreadCpus { mask, usable }: &ThreadCpus<'_>) -> bool {
        let earlier = if saved.was_unpinned { usable.clone() } else { &saved.mask & usable };
        *mask - &self.offline_during_undo == &earlier - &self.offline_during_undo
    }

    /// A process that has started under the pin, and still has its mask. It gets the masks of the one it has that from.
    pub(super) fn heir(&self, host: &dyn Host, id: ProcessId, ancestor: Option<usize>) -> Option<SavedProcess> {
        let threads = host.open(id).ok()??;
        let online = host.cpu_list("online");
        let has_pin_of = |process: &&SavedProcess| {
            threads.tids().into_iter().any(|tid| {
                let is_set =
                    |mask| self.has_set(&process.cpus, &ThreadCpus::read(&*threads, tid, &mask, online.as_ref()));
                threads.mask(tid).is_ok_and(is_set)
            })
        };
        let mut seen = BTreeSet::new();
        let candidates = ancestor.map_or(&self.processes[..], |index| &self.processes[index..=index]);
        let SavedProcess { root, cpus, for_new_threads, .. } =
            candidates.iter().filter(|process| seen.insert(&process.cpus)).find(has_pin_of)?;
        let for_new_threads = Some(for_new_threads.clone()?);
        Some(SavedProcess { id, root: *root, cpus: cpus.clone(), threads: BTreeMap::new(), for_new_threads })
    }

    /// Returns false if it should be tried again.
    fn restore_process(&self, host: &dyn Host, process: &SavedProcess, report: &mut ChangeReport) -> bool {
        let Some(threads) = report.add_error(host.open(process.id)) else { return false };
        let Some(threads) = threads else {
            if process.id == process.root && self.workload.is_none() {
                report.notes.push(format!("what was pinned of process {} has ended", process.id.pid));
            }
            return true;
        };
        let (online, possible) = (host.cpu_list("online"), host.cpu_list("possible"));
        let offline = online.as_ref().map(|online| &self.online - online).unwrap_or_default();
        // It may have left the cgroup with the pin's mask, as a login does.
        let is_heir = process.threads.is_empty();
        let wanted_offline = RefCell::new(Vec::new());
        let outcome = set_threads(host, &*threads, self.thread, &|tid, status, mask| {
            let own = process.threads.get(&tid).filter(|saved| saved.started == status.started);
            let inherited =
                || process.for_new_threads.as_ref().filter(|_| is_heir || self.covers_thread(&*threads, tid));
            let saved = own.or_else(inherited)?;
            let cpus = ThreadCpus::read(&*threads, tid, mask, online.as_ref());
            let is_restored = self.is_restored(saved, &cpus);
            let may_lack_cpus = is_restored && saved.mask.intersects(&self.offline_during_undo);
            if !self.has_set(&process.cpus, &cpus) && !may_lack_cpus {
                let result =
                    if is_restored { MaskResult::Set(mask.clone()) } else { MaskResult::Replaced(mask.clone()) };
                return own.map(|_| MaskAction::Keep(result));
            }
            if saved.mask.intersects(&offline) {
                wanted_offline.borrow_mut().push((tid, &saved.mask & &offline));
            }
            let everything = possible.as_ref().unwrap_or(&saved.mask).clone();
            Some(if saved.was_unpinned {
                MaskAction::Set { ask: everything, expect: CpuSet::default() }
            } else if saved.mask.intersects(&cpus.usable) {
                MaskAction::Set { ask: saved.mask.clone(), expect: saved.mask.clone() }
            } else if saved.mask.intersects(&offline) {
                MaskAction::Keep(MaskResult::Refused(format!("its earlier CPU {} is offline", saved.mask)))
            } else {
                // Its cpuset has moved away from the earlier mask, so it is freed within the new one.
                MaskAction::Set { ask: everything, expect: saved.mask.clone() }
            })
        });
        // Older kernels, and cpusets, leave an offline CPU out of the mask.
        let still_lacks = |(tid, wanted): (Tid, CpuSet)| Some(&wanted - &threads.full_mask(tid)?);
        let lacking = CpuSet::union_of(&Vec::from_iter(wanted_offline.take().into_iter().filter_map(still_lacks)));
        report.add_offline(&lacking);
        let is_done = !outcome.has_failures() && lacking.is_empty();
        if !outcome.threads.is_empty() {
            report.add_process(process.id, threads.name(), outcome);
        }
        is_done
    }

    pub(super) fn unpin(&mut self, restore: &Restore<'_>, report: &mut ChangeReport) -> bool {
        let host = restore.host;
        let is_held = |subject: Option<Subject>| subject.is_some_and(|subject| restore.held.contains(&subject));
        if restore.only.is_none() && is_held(self.workload_subject()) {
            return false;
        }
        let is_asked_for = |process: &SavedProcess| {
            restore.only.is_none_or(|only| only.contains(&process.id) || only.contains(&process.root))
        };
        let (reported, mut left, mut repinned) = (report.processes.len(), Vec::new(), 0);
        let mut visit = |process: &SavedProcess, report: &mut ChangeReport| {
            let is_repinned = is_held(Some(Subject::Process(process.id)));
            repinned += usize::from(is_repinned && is_asked_for(process) && process.id != process.root);
            if is_repinned || !is_asked_for(process) || !self.restore_process(host, process, report) {
                left.push(process.clone());
            }
        };
        // These go first, so that the processes that they start from now on inherit the old mask.
        self.processes.iter().for_each(|process| visit(process, report));

        let (mut seen, mut still_pinned) = (BTreeSet::new(), 0);
        let is_settled = self.thread.is_some()
            || repeat_until_clean(|| {
                let mut has_found_any = false;
                for (id, ancestor) in self.relatives(host).into_iter().filter(|&(id, _)| seen.insert(id)) {
                    let inherited = || {
                        let process = self.processes.get(ancestor.unwrap_or(0))?;
                        Some(SavedProcess { id, threads: BTreeMap::new(), ..process.clone() })
                    };
                    // The undo of a later pin will give it this pin's mask again.
                    let is_repinned = is_held(Some(Subject::Process(id)));
                    let heir = if is_repinned { inherited() } else { self.heir(host, id, ancestor) };
                    let Some(heir) = heir.filter(is_asked_for) else { continue };
                    if self.covers_new_processes() || restore.children {
                        visit(&heir, report);
                        has_found_any |= !is_repinned;
                    } else {
                        still_pinned += usize::from(!is_repinned);
                    }
                }
                has_found_any
            });

        if report.processes.len() > reported {
            // One name can head the report only if all its processes are of this step.
            report.workload = if reported == 0 && restore.only.is_none() { self.workload.clone() } else { None };
        }
        let results = report.processes[reported..].iter().flat_map(|process| process.outcome.threads.values());
        let foreign = Vec::from_iter(results.filter_map(|(_, result)| match result {
            MaskResult::Replaced(mask) => Some(mask),
            _ => None,
        }));
        if !foreign.is_empty() {
            let threads = count(foreign.len(), "thread");
            let cpus = CpuSet::union_of(foreign);
            report.errors.push(format!("something else has moved {threads} to CPU {cpus} since the pin, which stays"));
        }
        if repinned > 0 {
            report.notes.push(format!("{} pinned again since, and not restored", count(repinned, "child process")));
        }
        if still_pinned > 0 {
            let children = count(still_pinned, "child process");
            let cpus = &self.cpus;
            report.notes.push(format!("{children} born since the pin inherited it, and stayed on CPU {cpus}"));
        }
        if !is_settled {
            report.errors.push("it keeps starting processes with the pin's mask".to_owned());
            return false;
        }
        let left_ids = BTreeSet::from_iter(left.iter().map(|process| process.id));
        self.bystanders.extend(self.processes.iter().map(|it| it.id).filter(|id| !left_ids.contains(id)));
        self.processes = left;
        self.processes.is_empty()
    }

    pub(super) fn workload_subject(&self) -> Option<Subject> {
        let path = self.cgroup.as_ref().map(|cgroup| cgroup.path.clone());
        path.or_else(|| self.workload.as_ref().map(ToString::to_string)).map(Subject::Workload)
    }
}
