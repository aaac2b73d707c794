//! Time: when samples are taken, what is collected only on demand, history and seeking.

mod dormant;
mod exporter;
mod findings_tracker;
mod inspect;
mod live;
mod pages;
mod player;
mod recorder;
mod survey;
mod timer;
mod when;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use dormant::DormantFilter;
pub use exporter::{Exporter, Scrape};
pub use findings_tracker::Findings;
pub use inspect::{guests_now, inspect};
pub use live::{LiveFeed, SampleIntervals, Update};
pub use player::{DisplayData, Player, Seek, Timeline};
pub use recorder::{RecordedSample, Recorder};
pub use survey::SampleSeries;
pub use when::ReplayTime;

use crate::collect::Extras;
use crate::ids::{Pid, ProcessId};
use crate::sample::{Pages, Sample};

/// The processes whose threads and pages somebody wants to see.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Selected or named, and so kept fresh.
    pub focus: BTreeSet<Pid>,
    /// Merely listed on the screen.
    pub in_view: BTreeSet<Pid>,
    /// For a recording, or for findings: the processes that a report needs count as in view.
    pub busiest: bool,
    pub extras: Extras,
}

impl Demand {
    /// All that the rules need.
    pub fn of_rules() -> Self {
        Self { busiest: true, extras: Extras::ALL, ..Self::default() }
    }

    fn all(&self) -> BTreeSet<Pid> {
        &self.focus | &self.in_view
    }
}

fn attach_pages(sample: &mut Sample, mut pages_of: impl FnMut(ProcessId) -> Option<Arc<Pages>>) {
    for process in &mut sample.processes {
        if let Some(pages) = pages_of(process.id) {
            Arc::make_mut(process).pages = Some(pages);
        }
    }
}
