//! Output for people and programs: snapshots, findings, lists of CPUs, turbostat's table, metrics, and
//! what a change did.

pub mod balance;
mod bench;
mod cpus;
mod diff;
mod document;
pub mod export;
mod findings;
pub mod fix;
mod hardware;
pub mod json;
mod markdown;
pub mod pin;
mod plain;
pub mod prometheus;
mod snapshot;
mod story;
mod system;
mod traffic;
mod trial;
pub mod tune;
pub mod turbostat;
pub mod why;
mod workloads;

use std::collections::BTreeSet;

pub use bench::bench_text;
pub use cpus::{CpuNotation, cpus};
pub use diff::diff_text;
pub use findings::{check_text, check_text_around, result_line};
pub use snapshot::snapshot;
pub use story::story_text;
pub use trial::trial_text;

use crate::feed::Episode;
use crate::ids::Pid;
use crate::topology::Level;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Markdown,
    Json,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub format: Format,
    /// Depth of the tree in text and Markdown. The default is the deepest that stays short. JSON has all levels.
    pub depth: Option<Level>,
    /// Processes to describe in full.
    pub asked: BTreeSet<Pid>,
    pub ascii: bool,
    /// The findings of the whole span, each with its times.
    pub episodes: Vec<Episode>,
    /// Whether a recording has more before the span, whose length was not asked for.
    pub is_end_of_recording: bool,
}
