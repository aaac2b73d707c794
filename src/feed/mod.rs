//! Time: when samples are taken, what is collected only on demand, history and seeking.

mod dormant;
mod exporter;
mod findings_tracker;
mod inspect;
mod live;
mod pages;
mod player;
mod recorder;
mod series;
mod timer;
mod when;

pub use dormant::DormantFilter;
pub use exporter::{Exporter, Scrape};
pub use findings_tracker::Findings;
pub use inspect::{guests_now, inspect};
pub use live::{LiveFeed, SampleIntervals, Update};
pub use player::{DisplayData, Player, Seek, Timeline};
pub use recorder::{RecordedSample, Recorder};
pub use series::SampleSeries;
pub use when::ReplayTime;
