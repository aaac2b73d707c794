//! Samples a few processes briefly, for a plan.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::pages::attach_pages;
use crate::change::Change;
use crate::collect::{Collector, DataKind, SourceError, live_topology};
use crate::ids::{Pid, ProcessId};
use crate::model::Figures;
use crate::sample::Sample;

/// Long enough to tell a busy thread from an idle one, at a hundred ticks a second.
const WATCH_TIME: Duration = Duration::from_millis(300);

/// Figures with the threads and pages of the processes and, if asked, of their descendants.
pub fn inspect(mut collector: Collector, processes: &[ProcessId], children: bool) -> Figures {
    let family = |sample: &Sample| -> BTreeSet<Pid> {
        let descendants = if children { sample.descendants(processes) } else { Vec::new() };
        processes.iter().copied().chain(descendants.iter().map(|child| child.id)).map(|id| id.pid).collect()
    };
    let mut before = collector.sample();
    collector.request.focus = family(&before);
    collector.amend(&mut before);
    // A scan that took long must not make the threads' interval look too short to count.
    thread::sleep(WATCH_TIME.max(Duration::from_nanos(crate::sys::clock::now_ns() - before.scanned_ns)));
    let mut after = collector.sample();
    collector.request.focus = family(&after);
    collector.amend(&mut after);
    let wanted = &collector.request.focus;
    attach_pages(&mut after, |id| wanted.contains(&id.pid).then(|| Arc::new(collector.locate_pages(id))));
    Figures::between(Some(&Arc::new(before)), &Arc::new(after))
}

/// What the plan of one change of a fix needs, as this machine is now.
pub fn inspect_for(change: &Change) -> Result<Figures, SourceError> {
    let mut collector = Collector::without_counters(live_topology())?;
    let Change::Pin(request) = change else {
        collector.request.kinds.insert(DataKind::Interrupts);
        return Ok(Figures::between(None, &Arc::new(collector.sample())));
    };
    collector.request.kinds.extend([DataKind::Guests, DataKind::Workloads]);
    Ok(inspect(collector, &request.processes, request.children))
}

/// One instant, with every workload.
pub fn workloads_now(collector: &mut Collector) -> Figures {
    collector.request.kinds.extend([DataKind::Guests, DataKind::Workloads]);
    Figures::between(None, &Arc::new(collector.sample()))
}

/// One instant, with the devices, the threads of every guest, and the pages of the guest that is named.
pub fn guests_now(mut collector: Collector, located: Option<&str>) -> Figures {
    collector.request.kinds.extend([DataKind::Guests, DataKind::Devices, DataKind::Platform]);
    let mut sample = collector.sample();
    let named =
        sample.processes.iter().find(|process| process.guest.is_some() && Some(&**process.known_as()) == located);
    let named = named.map(|process| process.id);
    attach_pages(&mut sample, |id| (Some(id) == named).then(|| Arc::new(collector.locate_pages(id))));
    Figures::between(None, &Arc::new(sample))
}
