//! Output for people and programs: snapshots, findings, lists of CPUs, turbostat's table, metrics,
//! libvirt domains, and what a pin did.

mod cpus;
mod document;
mod findings;
pub mod json;
pub mod libvirt;
mod markdown;
pub mod pin;
mod plain;
pub mod prometheus;
mod snapshot;
mod system;
pub mod turbostat;

use std::collections::BTreeSet;

pub use cpus::{CpuNotation, cpus};
pub use findings::check_text;

use crate::ids::Pid;
use crate::model::Figures;
use crate::text;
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
    /// How deep the tree goes in text and Markdown; by default as deep as stays short. JSON always has it all.
    pub depth: Option<Level>,
    /// Processes to describe in full.
    pub asked: BTreeSet<Pid>,
    pub ascii: bool,
}

pub fn snapshot(figures: &Figures, options: &Options) -> serde_json::Result<String> {
    let text = match options.format {
        Format::Json => return json::snapshot(figures, &options.asked),
        Format::Text => plain::render(&snapshot::compose(figures, options)),
        Format::Markdown => markdown::render(&snapshot::compose(figures, options)),
    };
    Ok(if options.ascii { text::to_ascii(&text) } else { text })
}
