//! What a sample is to hold, and how the hardware counters may be read.

use std::collections::BTreeSet;
use std::fmt;

use crate::ids::{CpuSet, Pid};

/// A kind of data in a sample. One that is not requested costs nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DataKind {
    // The hardware counters. They are opened only if the first request names them.
    Clocks,
    Instructions,
    SocketEnergy,
    CoreEnergy,
    IdleTimes,
    IdleEntries,
    /// `/proc/stat`, even for CPUs that have a clock.
    CpuTimes,
    /// `/proc/schedstat`.
    CpuWaits,
    /// cpufreq's frequency, for CPUs that have no clock.
    CpuFreq,
    /// Each CPU's total in `/proc/interrupts`.
    IrqTotals,
    // These are open only while a request names them, and only as far as `CounterOptions::counters` allows.
    /// L3 misses, and the traffic of DRAM and of the links between sockets.
    Traffic,
    /// The sockets' power and clock limits.
    Limits,
    /// The fills from DRAM of every CPU, and of the processes in focus.
    Fills,

    Memory,
    Temperatures,
    Processes,
    /// No limit on how many threads are read for one sample.
    EveryThread,
    Guests,
    /// The processes grouped into units, containers and jobs, with the counters of their cgroups.
    Workloads,
    /// Command lines. They need `Workloads` too.
    Commands,
    Interrupts,
    Tuning,
    Devices,
    /// The BIOS, the DIMMs and the boot options. `Traffic` implies it, as the DIMMs give the peak.
    Platform,
}

pub const UNCORE_KINDS: [DataKind; 3] = [DataKind::Traffic, DataKind::Limits, DataKind::Fills];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub kinds: BTreeSet<DataKind>,
    /// Selected or named processes, whose pages are located often.
    pub focus: BTreeSet<Pid>,
    /// Processes that are only listed on the screen.
    pub in_view: BTreeSet<Pid>,
    /// Processes whose fills from DRAM are counted.
    pub count_fills: BTreeSet<Pid>,
    /// Treat the processes that a report or the rules need as in view.
    pub busiest: bool,
}

impl Default for Request {
    /// What every screen shows.
    fn default() -> Self {
        use DataKind::*;
        let counters = [Clocks, Instructions, SocketEnergy, CoreEnergy, IdleTimes, CpuTimes, CpuWaits, CpuFreq];
        Self::only(counters).with([Memory, Temperatures, Processes])
    }
}

impl Request {
    pub fn only(kinds: impl IntoIterator<Item = DataKind>) -> Self {
        Self {
            kinds: kinds.into_iter().collect(),
            focus: BTreeSet::new(),
            in_view: BTreeSet::new(),
            count_fills: BTreeSet::new(),
            busiest: false,
        }
    }

    /// Everything that the rules need.
    pub fn of_rules() -> Self {
        Self { busiest: true, ..Self::default() }
            .with([DataKind::Guests, DataKind::Workloads, DataKind::Interrupts, DataKind::Tuning])
            .with([DataKind::Devices, DataKind::Platform])
            .with(UNCORE_KINDS)
    }

    pub fn with(mut self, kinds: impl IntoIterator<Item = DataKind>) -> Self {
        self.kinds.extend(kinds);
        self
    }

    pub fn with_commands(self, is_wanted: bool) -> Self {
        if is_wanted { self.with([DataKind::Workloads, DataKind::Commands]) } else { self }
    }

    /// The processes whose threads are read, besides the busiest.
    pub fn pids(&self) -> BTreeSet<Pid> {
        &(&self.focus | &self.in_view) | &self.count_fills
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClockSourceChoice {
    /// The first of the others that works.
    #[default]
    Auto,
    Perf,
    Msr,
    Rdpru,
    Proc,
}

impl fmt::Display for ClockSourceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Which hardware counters may be used. They are few, and other users of perf need them too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CounterChoice {
    #[default]
    Basic,
    Uncore,
    All,
}

/// How the hardware counters may be read. Unlike a [`Request`], it is fixed for a run.
#[derive(Clone, Debug, Default)]
pub struct CounterOptions {
    pub clock: ClockSourceChoice,
    pub counters: CounterChoice,
    /// CPUs that must never be interrupted.
    pub skipped: CpuSet,
    pub no_perf: bool,
    pub no_msr: bool,
}
