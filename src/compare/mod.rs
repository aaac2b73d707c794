//! Tells a real difference from noise: between two recordings, results of `bench` or hosts, or the candidates of a trial.

mod bench_diff;
mod candidate;
mod diff;
mod host;
mod host_diff;
mod links;
mod measured;
mod printed_metric;
mod printed_unit;
mod recording_diff;
pub mod saved_bench;
mod settings;
mod statistics;
mod summary;
mod trial;

pub use candidate::{Candidate, CandidateCpus, unknown_setting};
pub use diff::{Diff, FigureChange, FindingChange, UncomparedFigure, ValueChange};
pub use host::SavedHost;
pub use host_diff::SavedSnapshot;
pub use measured::Outcome;
pub use printed_metric::{DecimalMark, MetricValues, PrintedMetric};
pub use settings::{SettingDifference, changed_settings};
pub use statistics::{Estimate, median};
pub use summary::{DIFF_BLOCKS, RecordingSummary, Subject};
pub use trial::{Difference, Goal, TrialResult, TrialRun, TriedCandidate, random_rounds};
