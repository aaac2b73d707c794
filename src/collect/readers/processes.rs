//! Processes, their threads and the workloads that they form. Pages are not read here, because that can stall a process.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::collect::process::{ProcessScanner, ReadBudget, unusable_proc};
use crate::collect::reader::{ReadContext, Reader};
use crate::collect::request::DataKind;
use crate::collect::workload::WorkloadScanner;
use crate::ids::Pid;
use crate::sample::Sample;

pub struct ProcessReader {
    processes: ProcessScanner,
    /// Exists once workloads have been asked for.
    workloads: Option<WorkloadScanner>,
    /// The rules need the mask of every rank, busy or not.
    ranks: BTreeSet<Pid>,
}

impl ProcessReader {
    pub fn new(context: &ReadContext<'_>) -> Self {
        let budget = if context.wants(DataKind::EveryThread) { ReadBudget::UNLIMITED } else { ReadBudget::default() };
        let processes = ProcessScanner::new(context.topology.online().len(), budget);
        Self { processes, workloads: None, ranks: BTreeSet::new() }
    }

    fn read_workloads(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        let in_view = context.request.pids();
        let scanner =
            self.workloads.get_or_insert_with(|| WorkloadScanner::new(context.sysfs, unusable_proc().is_none()));
        if sample.system.workloads.is_none() {
            let workloads = scanner.scan(sample, &in_view);
            let ranks = workloads.named.iter().flat_map(|workload| workload.ranks.keys().copied()).collect();
            if !std::mem::replace(&mut self.ranks, ranks).is_superset(&self.ranks) {
                sample.processes = self.processes.amend(&self.ranks);
            }
            sample.system.workloads = Some(Arc::new(workloads));
        }
        if context.wants(DataKind::Commands) {
            sample.system.commands = Some(scanner.commands(&in_view, sample.scanned_ns));
        }
    }
}

impl Reader for ProcessReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        if !context.wants(DataKind::Processes) {
            return;
        }
        let mut pids = &context.request.pids() | &self.ranks;
        let wants_guests = context.wants(DataKind::Guests);
        sample.system.knows_guests |= wants_guests;
        if sample.processes.is_empty() {
            sample.processes = self.processes.scan(&pids, wants_guests);
        } else {
            if wants_guests {
                pids.extend(self.processes.find_guests());
            }
            sample.processes = self.processes.amend(&pids);
        }
        if context.wants(DataKind::Workloads) {
            self.read_workloads(context, sample);
        } else {
            self.ranks.clear();
        }
    }

    /// The kernel changes the masks of idle workloads too.
    fn on_hotplug(&mut self, _context: &ReadContext<'_>) {
        if let Some(scanner) = &mut self.workloads {
            scanner.expire();
        }
    }

    fn on_own_change(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        self.processes.refresh_masks(&(&context.request.pids() | &self.ranks));
        if let Some(scanner) = self.workloads.as_mut()
            && context.wants(DataKind::Workloads)
        {
            scanner.expire();
            sample.system.workloads = None;
        }
    }
}
