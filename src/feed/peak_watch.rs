//! A short watch of the whole host, for a proposal of `balance`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::pages::attach_pages;
use crate::balance::{PeakSource, Peaks, worth_reading};
use crate::collect::{Collector, DataKind};
use crate::ids::Pid;
use crate::model::{DeltaSum, Figures, PeakDemands, WorkloadFigures};

/// The watch is divided into intervals of about this length, and a peak is the mean of one.
const INTERVAL: Duration = Duration::from_secs(1);
pub const DEFAULT_WATCH: Duration = Duration::from_secs(5);

/// The figures have the threads and the pages of the busy workloads, and of those with the `named` processes. The peaks
/// are those of the `history`, if there is one, and of the watch.
pub fn watch_workloads(
    mut collector: Collector,
    duration: Duration,
    history: Option<PeakDemands>,
    named: &BTreeSet<Pid>,
) -> (Figures, Peaks) {
    collector.request.kinds.extend([DataKind::Guests, DataKind::Workloads, DataKind::Devices]);
    let history_seconds = history.as_ref().map(PeakDemands::seconds);
    let mut demands = history.unwrap_or_default();
    let intervals = (duration.div_duration_f64(INTERVAL).round() as u32).max(1);
    let mut last = Arc::new(collector.sample());
    let mut sum = None;
    for _ in 0..intervals {
        thread::sleep(duration / intervals);
        let sample = Arc::new(collector.sample());
        demands.add(&Figures::between(Some(&last), &sample));
        sum = Some(DeltaSum::with(sum, std::mem::replace(&mut last, sample)));
    }
    let source = history_seconds.map_or(PeakSource::Watch(demands.seconds()), PeakSource::History);
    let peaks = Peaks { demands, source };

    // Pages are located after the last sample, so that the stall is in no figure.
    let instant = Figures::between(None, &last);
    let needed = worth_reading(&instant, &peaks, named);
    let located = BTreeSet::from_iter(needed.iter().copied().flat_map(WorkloadFigures::worth_locating));
    collector.request.in_view = needed.iter().flat_map(|it| it.members()).map(|it| it.process.id.pid).collect();
    let mut sample = Arc::unwrap_or_clone(last);
    collector.amend(&mut sample);
    attach_pages(&mut sample, |id| located.contains(&id.pid).then(|| Arc::new(collector.locate_pages(id))));
    (DeltaSum::with(sum, Arc::new(sample)).into(), peaks)
}
