//! Tells a real difference from noise: between two recordings, two results of `bench`, or the placements of a trial.

mod bench_diff;
mod diff;
mod printed_metric;
mod printed_unit;
mod recording_diff;
mod settings;
mod statistics;
mod summary;
mod trial;

pub use bench_diff::SavedBench;
pub use diff::{Diff, FigureChange, FindingChange, ValueChange};
pub use printed_metric::{DecimalMark, MetricValues, PrintedMetric};
pub use statistics::{Estimate, median};
pub use summary::{RecordingSummary, Subject};
pub use trial::{Goal, TrialPlacement, TrialRun, TrialVerdict};
