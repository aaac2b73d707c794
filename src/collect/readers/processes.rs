//! Processes and their threads. Pages are not read here, because that can stall a process.

use crate::collect::process::ProcessScanner;
use crate::collect::reader::{ReadContext, Reader};
use crate::collect::request::DataKind;
use crate::sample::Sample;

pub struct ProcessReader(ProcessScanner);

impl ProcessReader {
    pub fn new(context: &ReadContext<'_>) -> Self {
        let mut scanner = ProcessScanner::new(context.topology.online().len());
        if context.wants(DataKind::EveryThread) {
            scanner.lift_budget();
        }
        Self(scanner)
    }
}

impl Reader for ProcessReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        let (mut pids, wants_guests) = (context.request.pids(), context.wants(DataKind::Guests));
        sample.system.knows_guests |= wants_guests;
        if sample.processes.is_empty() {
            sample.processes = self.0.scan(&pids, wants_guests);
            return;
        }
        if wants_guests {
            pids.extend(self.0.find_guests());
        }
        sample.processes = self.0.amend(&pids);
    }

    fn refresh_masks(&mut self, context: &ReadContext<'_>, _: &mut Sample) {
        self.0.refresh_masks(&context.request.pids());
    }
}
