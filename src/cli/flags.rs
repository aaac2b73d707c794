//! The flags that several commands share.

use std::time::Duration;

use super::values;
use crate::collect::process::PlacementChoice;
use crate::collect::{ClockSourceChoice, CounterChoice};
use crate::feed::ReplayTime;
use crate::ids::Pid;

pub const ANOTHER_MACHINE: &str = "Another machine or time";

// No doc comments on these types: clap would take them for the description of each command that has one.

#[derive(Debug, clap::Args)]
pub struct SelectorFlags {
    /// The CPUs, such as ccd:3, node:1 or 0-7
    pub selector: String,

    /// Only one thread of each core
    #[arg(long)]
    pub no_smt: bool,
}

#[derive(Debug, clap::Args)]
pub struct SamplingFlags {
    /// Seconds between samples [default: 1, and 5 for a history]
    #[arg(short, long, value_name = "SEC", value_parser = values::interval, allow_negative_numbers = true)]
    interval: Option<Duration>,

    /// Follow this process in full, with its threads and pages; may be repeated
    #[arg(short, long, value_name = "PID", value_parser = values::pids)]
    pid: Vec<values::PidList>,
    /// Put command lines, which may hold secrets, into snapshots and files too
    #[arg(long)]
    pub commands: bool,

    #[command(flatten)]
    pub counter_args: CounterSourceArgs,

    #[command(flatten)]
    pub placement_flags: PlacementFlags,
}

#[derive(Debug, clap::Args)]
pub struct ViewFlags {
    #[command(flatten)]
    pub sampling: SamplingFlags,

    /// Use ASCII only, as in a locale without UTF-8
    #[arg(long)]
    pub ascii: bool,

    /// Replace host, user, process, workload and guest names, and drop command lines
    #[arg(long)]
    pub redact: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::Args)]
pub struct TimeFlags {
    /// A moment of this host's history, or of --replay: 03:00, 'yesterday 03:00', '2h ago', or -30s from the end
    #[arg(long, global = true, value_name = "TIME", allow_hyphen_values = true, help_heading = ANOTHER_MACHINE)]
    pub at: Option<ReplayTime>,

    /// The start of a span of the same, such as 12h
    #[arg(long, global = true, value_name = "TIME", allow_hyphen_values = true, help_heading = ANOTHER_MACHINE)]
    pub since: Option<ReplayTime>,

    /// The end of that span
    #[arg(long, global = true, value_name = "TIME", allow_hyphen_values = true, help_heading = ANOTHER_MACHINE)]
    pub until: Option<ReplayTime>,
}

#[derive(Debug, Default, clap::Args)]
pub struct CounterSourceArgs {
    /// Force a source for Busy%, MHz and IPC
    #[arg(long, value_name = "SOURCE", ignore_case = true, default_value = "auto")]
    pub clock: ClockSourceChoice,

    /// uncore adds L3, DRAM, links and limits; all adds remote fills [default: basic for record and serve, else uncore]
    #[arg(long, value_name = "SET", ignore_case = true)]
    pub counters: Option<CounterChoice>,

    /// CPUs that no counter read may interrupt, or none [default: the nohz_full CPUs]
    #[arg(long, value_name = "SELECTOR")]
    pub skip_cpus: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct PlacementFlags {
    /// Locate pages by numa_maps, by a sample of them, or by sample only above 8 GiB resident
    #[arg(long, value_name = "METHOD", ignore_case = true, default_value = "auto")]
    pub placement: PlacementChoice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TextOrJson {
    #[value(alias = "txt")]
    Text,
    Json,
}

impl TimeFlags {
    pub fn has_span(self) -> bool {
        self.since.is_some() || self.until.is_some()
    }
}

impl SamplingFlags {
    pub fn interval(&self) -> Duration {
        self.interval_or(Duration::from_secs(1))
    }

    pub fn interval_or(&self, default: Duration) -> Duration {
        self.interval.unwrap_or(default)
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.pid.iter().flatten().copied()
    }
}
