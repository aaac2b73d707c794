//! Schedules samples and page scans, and keeps the history for pausing and seeking.

mod episodes;
mod exporter;
mod findings_tracker;
mod idle_threads;
mod inspect;
mod live;
mod pages;
mod player;
mod recorder;
mod series;
mod timer;
mod when;

pub use episodes::{Episode, EpisodeLog, RuleWindow, SampleTime, steps_of, stride_for};
pub use exporter::{Exporter, Scrape};
pub use findings_tracker::Findings;
pub use idle_threads::IdleKernelThreadFilter;
pub use inspect::{guests_now, inspect, inspect_for, workloads_now};
pub use live::{LiveFeed, SampleIntervals, Update};
pub use player::{DisplayData, Player, Seek, Timeline};
pub use recorder::{RecordedSample, Recorder};
pub use series::SampleSeries;
pub use when::ReplayTime;
