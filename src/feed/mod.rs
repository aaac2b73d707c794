//! Schedules samples and page scans, and keeps the recent samples for pausing and seeking.

mod episodes;
mod exporter;
mod findings_tracker;
mod idle_threads;
mod inspect;
mod live;
mod locate;
mod pages;
mod peak_watch;
pub mod pipe;
mod playback;
mod player;
mod recorder;
mod series;
mod target_span;
mod timeline;
mod timer;
mod tracer;
mod watch;
mod when;

pub use episodes::{Episode, EpisodeLog, RuleWindow, SampleTime, steps_of, stride_for};
pub use exporter::{Exporter, Scrape};
pub use findings_tracker::Findings;
pub use idle_threads::IdleKernelThreadFilter;
pub use inspect::{guests_now, inspect, inspect_for, workloads_now};
pub use live::{LiveFeed, SampleIntervals, Update};
pub use locate::{TimeError, TimeFinder};
pub use peak_watch::{DEFAULT_WATCH, watch_workloads};
pub use playback::{HistorySource, Playback};
pub use player::{DisplayData, Player, Seek};
pub use recorder::{RecordedSample, Recorder};
pub use series::SampleSeries;
pub use target_span::TargetSpan;
pub use timeline::{MarkKind, Timeline, TimelineKind};
pub use watch::Watch;
pub use when::ReplayTime;
