//! Decides when a process's pages are located again. A scan stalls the process, so slow scans run less often.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::collect::Request;
use crate::ids::ProcessId;
use crate::sample::{Encryption, Pages, Sample};

/// The pause after a scan, as a multiple of the time that it took: a process is stalled for at most 1%.
const BACK_OFF: u32 = 100;
const FOCUS_PAUSE: Duration = Duration::from_secs(2);
/// A count that was asked for stays at least this long before an estimate replaces it.
const EXACT_PAUSE: Duration = Duration::from_secs(30);
const IN_VIEW_PAUSE: Duration = Duration::from_secs(15);

pub struct PageScan {
    pub process: ProcessId,
    pub pages: Arc<Pages>,
    pub ended: Instant,
    pub took: Duration,
}

impl PageScan {
    fn is_stale(&self, pause: Duration, now: Instant) -> bool {
        now.saturating_duration_since(self.ended) >= pause.max(self.took.saturating_mul(BACK_OFF))
    }
}

/// Remembers a scan for as long as its process lives, so that scrolling away and back does not repeat it.
#[derive(Default)]
pub struct PageSchedule {
    scans: HashMap<ProcessId, PageScan>,
    /// The processes whose exact count was requested with a key, and is in progress.
    counting: HashSet<ProcessId>,
}

impl PageSchedule {
    /// Returns whether the result should be shown at once. A refresh can wait for the next sample.
    pub fn add(&mut self, mut scan: PageScan) -> bool {
        let is_exact = !matches!(&*scan.pages, Pages::Located(placement) if placement.is_sampled);
        let was_asked_for = is_exact && self.counting.remove(&scan.process);
        if was_asked_for {
            scan.took = scan.took.max(EXACT_PAUSE / BACK_OFF);
        }
        self.scans.insert(scan.process, scan).is_none() || was_asked_for
    }

    /// False if one is already in progress, so that a held key stalls the process once.
    pub fn begin_count(&mut self, process: ProcessId) -> bool {
        self.counting.insert(process)
    }

    pub fn forget_ended(&mut self, sample: &Sample) {
        self.scans.retain(|id, _| sample.has(*id));
    }

    pub fn pages_of(&self, process: ProcessId) -> Option<Arc<Pages>> {
        self.scans.get(&process).map(|scan| Arc::clone(&scan.pages))
    }

    /// The process to scan now, those in focus first.
    pub fn next(&self, request: &Request, sample: &Sample, now: Instant) -> Option<ProcessId> {
        let focus = request.focus.iter().map(|pid| (pid, FOCUS_PAUSE));
        focus.chain(request.in_view.iter().map(|pid| (pid, IN_VIEW_PAUSE))).find_map(|(&pid, pause)| {
            let id = sample.process(pid)?.id;
            self.scans.get(&id).is_none_or(|scan| scan.is_stale(pause, now)).then_some(id)
        })
    }
}

pub fn attach_pages(sample: &mut Sample, mut pages_of: impl FnMut(ProcessId) -> Option<Arc<Pages>>) {
    for process in &mut sample.processes {
        if let Some(pages) = pages_of(process.id) {
            let is_unmapped = process.guest.as_ref().is_some_and(|guest| guest.encryption == Some(Encryption::SevSnp));
            let unreadable = || Arc::new(Pages::Unreadable("an SEV-SNP guest's memory is not mapped into QEMU".into()));
            Arc::make_mut(process).pages = Some(if is_unmapped { unreadable() } else { pages });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Pid;
    use crate::sample::Process;
    use crate::testing::Sketch;

    #[test]
    fn only_wanted_processes_are_looked_at_and_a_slow_one_rarely() {
        let id = |pid| ProcessId { pid: Pid(pid), started: 0 };
        let processes = [1, 2, 3].map(|pid| Arc::new(Process { id: id(pid), ..Process::default() })).into();
        let sample = Sample { processes, ..Sample::blank(Arc::default(), Arc::new(Sketch::default().topology())) };
        let request = Request { focus: [Pid(3)].into(), in_view: [Pid(2)].into(), ..Request::default() };
        let (mut schedule, start) = (PageSchedule::default(), Instant::now());

        for (pid, took) in [(3, Duration::from_secs(8)), (2, Duration::from_millis(1))] {
            assert_eq!(schedule.next(&request, &sample, start), Some(id(pid)));
            schedule.add(PageScan {
                process: id(pid),
                pages: Arc::new(Pages::Unreadable("".into())),
                ended: start,
                took,
            });
        }
        let after = |seconds| schedule.next(&request, &sample, start + Duration::from_secs(seconds));
        assert_eq!([14, 15, 799, 800].map(after), [None, Some(id(2)), Some(id(2)), Some(id(3))]);
    }
}
