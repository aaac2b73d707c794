//! Output for people and programs: snapshots, findings, lists of CPUs, turbostat's table, metrics,
//! libvirt domains, and what a pin did.

mod bench;
mod cpus;
mod document;
mod findings;
mod hardware;
pub mod json;
pub mod libvirt;
mod markdown;
pub mod pin;
mod plain;
pub mod prometheus;
mod snapshot;
mod system;
mod traffic;
pub mod turbostat;
mod workloads;

use std::collections::BTreeSet;

pub use bench::bench_text;
pub use cpus::{CpuNotation, cpus};
pub use findings::check_text;
pub use snapshot::snapshot;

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
}
