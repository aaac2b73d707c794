//! Each metric, described once. The screens, the reports and the help all use this table.

use super::reading::{Missing, Reading, Unit};
use super::usage::Usage;
use crate::sample::{Counter, Host};
use crate::topology::Level;

#[derive(Debug)]
pub struct Metric {
    /// The field in JSON.
    pub name: &'static str,
    pub heading: &'static str,
    pub help: &'static str,
    /// For the manual: where it comes from, and how it is computed.
    pub source: &'static str,
    pub formula: &'static str,
    pub unit: Unit,
    /// The smallest part that has it in JSON.
    pub level: Level,
    /// Its rank among the Tree's columns: the highest number is dropped first. None puts it in the details instead.
    priority: Option<u8>,
    /// The second argument picks the state, for the metric that has one figure for each.
    derive: fn(&Usage, usize) -> Reading,
}

/// A metric, or one state of it: what one column of a table shows.
#[derive(Clone, Copy, Debug)]
pub struct MetricColumn {
    pub metric: &'static Metric,
    pub state: Option<usize>,
}

const fn column(metric: &'static Metric) -> MetricColumn {
    MetricColumn { metric, state: None }
}

pub const BUSY: MetricColumn = column(&Metric {
    name: "busy_pct",
    heading: "Busy%",
    help: "Share of time not idle",
    source: "The clock; on `proc`, `/proc/stat`",
    formula: "100 × ΔMPERF / ΔTSC; on `proc`, the share of ticks outside idle and iowait",
    unit: Unit::Percent,
    level: Level::Cpu,
    priority: Some(0),
    derive: |usage, _| usage.busy.ratio(100.0),
});

pub const BUSY_MHZ: MetricColumn = column(&Metric {
    name: "bzy_mhz",
    heading: "MHz",
    help: "Clock while busy: turbostat's Bzy_MHz",
    source: "The clock; on `proc`, cpufreq",
    formula: "ΔTSC / t × ΔAPERF / ΔMPERF; on `proc`, `scaling_cur_freq` as an estimate",
    unit: Unit::Megahertz,
    level: Level::Cpu,
    priority: Some(1),
    derive: |usage, _| usage.busy_hz.ratio(1e-6),
});

pub const AVERAGE_MHZ: MetricColumn = column(&Metric {
    name: "avg_mhz",
    heading: "AvgMHz",
    help: "Clock over all time, idle included: turbostat's Avg_MHz",
    source: "The clock; on `proc`, cpufreq",
    formula: "ΔAPERF / t; on `proc`, the busy share of MHz",
    unit: Unit::Megahertz,
    level: Level::Cpu,
    priority: Some(11),
    derive: |usage, _| usage.average_hz.ratio(1e-6),
});

pub const IPC: MetricColumn = column(&Metric {
    name: "ipc",
    heading: "IPC",
    help: "Instructions per cycle of a thread",
    source: "`perf` or `msr`; else perf's `instructions` event",
    formula: "ΔIRPERF / ΔAPERF",
    unit: Unit::Ratio,
    level: Level::Cpu,
    priority: Some(8),
    derive: |usage, _| usage.ipc.ratio(1.0),
});

const CSTATE: Metric = Metric {
    name: "cstate_pct",
    heading: "%",
    help: "Share of time in this idle state",
    source: "cpuidle",
    formula: "100 × Δ`time` / t, scaled down if a CPU's states would pass 100",
    unit: Unit::Percent,
    level: Level::Cpu,
    priority: Some(7),
    derive: |usage, state| usage.cstates.get(state).ok_or(Missing::NotMeasured)?.ratio(100.0),
};

pub const WATTS: MetricColumn = column(&Metric {
    name: "watts",
    heading: "W",
    help: "Power of the whole socket, or below it of the cores alone",
    source: "perf's `power/energy-pkg`, or MSR C001_029B",
    formula: "Δjoules / t",
    unit: Unit::Watts,
    level: Level::Cpu,
    priority: Some(5),
    derive: |usage, _| {
        usage.per_second(if usage.covers(Counter::SocketEnergy) { Counter::SocketEnergy } else { Counter::CoreEnergy })
    },
});

pub const CORE_WATTS: MetricColumn = column(&Metric {
    name: "core_watts",
    heading: "CoreW",
    help: "Power of the cores alone",
    source: "perf's `power_core/energy-core`, or MSR C001_029A",
    formula: "Δjoules / t",
    unit: Unit::Watts,
    level: Level::Cpu,
    priority: Some(11),
    derive: |usage, _| usage.per_second(Counter::CoreEnergy),
});

pub const TEMPERATURE: MetricColumn = column(&Metric {
    name: "celsius",
    heading: "°C",
    help: "Tctl of a socket, or Tccd of a CCD, paired by order and so marked ~",
    source: "k10temp",
    formula: "The latest reading; for the machine, its hottest socket",
    unit: Unit::Celsius,
    level: Level::Cpu,
    priority: Some(9),
    derive: |usage, _| usage.celsius.unwrap_or(Err(Missing::NotApplicable)),
});

const OF_DRAM: Metric =
    Metric { source: "`amd_umc`, else `amd_df`", unit: Unit::BytesPerSecond, level: Level::Socket, ..CSTATE };
const OF_L3: Metric = Metric { source: "`amd_l3`", level: Level::Ccx, ..CSTATE };
const OF_HSMP: Metric =
    Metric { source: "HSMP", formula: "The latest reading", unit: Unit::Megahertz, level: Level::Socket, ..CSTATE };

pub const DRAM: MetricColumn = column(&Metric {
    name: "dram_bytes_per_s",
    heading: "DRAM",
    help: "GB/s read from and written to the memory of a socket",
    formula: "64 × Δtransfers of all channels / t; from HSMP, its momentary figure",
    source: "`amd_umc`, else `amd_df`, else HSMP",
    priority: Some(1),
    derive: |usage, _| usage.per_second(Counter::DramBytes),
    ..OF_DRAM
});

pub const DRAM_LOAD: MetricColumn = column(&Metric {
    name: "dram_peak_pct",
    heading: "Peak%",
    help: "DRAM traffic as a share of the peak",
    formula: "100 × DRAM / Peak",
    source: "DRAM and Peak",
    unit: Unit::Percent,
    priority: Some(1),
    derive: |usage, _| usage.per_second(Counter::DramBytes)?.times(100.0).over(usage.dram_peak()?),
    ..OF_DRAM
});

pub const DRAM_PEAK: MetricColumn = column(&Metric {
    name: "dram_peak_bytes_per_s",
    heading: "Peak",
    help: "GB/s that the socket's memory channels could carry in theory",
    formula: "As reported; else populated channels × MT/s × 8 bytes",
    source: "HSMP; else SMBIOS",
    priority: Some(9),
    derive: |usage, _| usage.dram_peak(),
    ..OF_DRAM
});

pub const DRAM_READ: MetricColumn = column(&Metric {
    name: "dram_read_bytes_per_s",
    heading: "Read",
    help: "GB/s read from DRAM, from Zen 4 on",
    formula: "64 × Δreads / t",
    priority: Some(6),
    derive: |usage, _| usage.per_second(Counter::DramReadBytes),
    ..OF_DRAM
});

pub const DRAM_WRITE: MetricColumn = column(&Metric {
    name: "dram_write_bytes_per_s",
    heading: "Write",
    help: "GB/s written to DRAM, from Zen 4 on",
    formula: "64 × Δwrites / t",
    priority: Some(6),
    derive: |usage, _| usage.per_second(Counter::DramWriteBytes),
    ..OF_DRAM
});

pub const XGMI: MetricColumn = column(&Metric {
    name: "xgmi_bytes_per_s",
    heading: "xGMI",
    help: "GB/s that a socket sends to the other",
    formula: "64 × Δbeats of all links / t; 32 × up to Zen 3",
    source: "`amd_df`",
    priority: Some(5),
    derive: |usage, _| usage.per_second(Counter::XgmiBytes),
    ..OF_DRAM
});

pub const L3_MISS: MetricColumn = column(&Metric {
    name: "l3_miss_pct",
    heading: "L3miss%",
    help: "Share of L3 accesses that miss",
    formula: "100 × Δmisses / Δaccesses",
    priority: Some(1),
    derive: |usage, _| usage.percent(Counter::L3Misses, Counter::L3Accesses),
    ..OF_L3
});

pub const L3_MISSES: MetricColumn = column(&Metric {
    name: "l3_misses_per_s",
    heading: "Mmiss/s",
    help: "Millions of L3 misses a second",
    formula: "Δmisses / t",
    unit: Unit::EventsPerSecond,
    priority: Some(7),
    derive: |usage, _| usage.per_second(Counter::L3Misses),
    ..OF_L3
});

pub const L3_LATENCY: MetricColumn = column(&Metric {
    name: "l3_miss_ns",
    heading: "Miss ns",
    help: "Mean time that an L3 miss takes",
    formula: "10 × Δlatency / Δtimed misses; up to Zen 3, 16 × that ratio / GHz while busy",
    unit: Unit::Nanoseconds,
    priority: Some(4),
    derive: |usage, _| Ok(usage.l3_miss_seconds()?.times(1e9)),
    ..OF_L3
});

pub const REMOTE_FILLS: MetricColumn = column(&Metric {
    name: "remote_fill_pct",
    heading: "Remote%",
    help: "Share of the cache fills from DRAM that came from another node",
    formula: "100 × Δremote fills / Δ(local + remote fills)",
    source: "The core PMU, with `--counters all`",
    priority: Some(3),
    derive: |usage, _| usage.percent(Counter::RemoteFills, Counter::DramFills),
    ..CSTATE
});

pub const POWER_LIMIT: MetricColumn = column(&Metric {
    name: "power_limit_watts",
    heading: "MaxW",
    help: "The socket's power limit",
    unit: Unit::Watts,
    priority: Some(1),
    derive: |usage, _| Ok(usage.limit(|limits| limits.limit_milliwatts)?.times(1e-3)),
    ..OF_HSMP
});

pub const CLOCK_LIMIT: MetricColumn = column(&Metric {
    name: "mhz_limit",
    heading: "MaxMHz",
    help: "The highest clock that the firmware allows now",
    priority: Some(1),
    derive: |usage, _| usage.limit(|limits| limits.limit_mhz),
    ..OF_HSMP
});

pub const FABRIC_CLOCK: MetricColumn = column(&Metric {
    name: "fclk_mhz",
    heading: "FCLK",
    help: "MHz of the fabric",
    priority: Some(10),
    derive: |usage, _| usage.limit(|limits| limits.fabric_mhz),
    ..OF_HSMP
});

pub const MEMORY_CLOCK: MetricColumn = column(&Metric {
    name: "mclk_mhz",
    heading: "MCLK",
    help: "MHz of the memory, which is half its MT/s",
    priority: Some(10),
    derive: |usage, _| usage.limit(|limits| limits.memory_mhz),
    ..OF_HSMP
});

pub const TRAFFIC: [MetricColumn; 10] =
    [DRAM, DRAM_LOAD, DRAM_PEAK, DRAM_READ, DRAM_WRITE, XGMI, L3_MISS, L3_MISSES, L3_LATENCY, REMOTE_FILLS];
pub const LIMITS: [MetricColumn; 4] = [POWER_LIMIT, CLOCK_LIMIT, FABRIC_CLOCK, MEMORY_CLOCK];

const CPU_TIME: Metric =
    Metric { source: "`/proc/stat`", formula: "100 × Δticks in this mode / Δall ticks", priority: None, ..CSTATE };

/// The metrics that no code needs by name.
const OTHERS: &[Metric] = &[
    Metric {
        name: "user_pct",
        heading: "User%",
        help: "Share of time in user mode, including nice and guests",
        derive: |usage, _| usage.percent(Counter::UserTime, Counter::AccountedTime),
        ..CPU_TIME
    },
    Metric {
        name: "system_pct",
        heading: "Sys%",
        help: "Share of time in the kernel, outside interrupts",
        derive: |usage, _| usage.percent(Counter::SystemTime, Counter::AccountedTime),
        ..CPU_TIME
    },
    Metric {
        name: "irq_pct",
        heading: "IRQ%",
        help: "Share of time in hardware and software interrupts",
        derive: |usage, _| usage.percent(Counter::IrqTime, Counter::AccountedTime),
        ..CPU_TIME
    },
    Metric {
        name: "iowait_pct",
        heading: "IOwait%",
        help: "Share of time idle with I/O outstanding",
        derive: |usage, _| usage.percent(Counter::IowaitTime, Counter::AccountedTime),
        ..CPU_TIME
    },
    Metric {
        name: "steal_pct",
        heading: "Steal%",
        help: "Share of time that the hypervisor gave to others",
        derive: |usage, _| usage.percent(Counter::StealTime, Counter::AccountedTime),
        ..CPU_TIME
    },
    Metric {
        name: "wait_pct",
        heading: "Wait%",
        help: "Threads that waited to run, where 100 is one on each CPU",
        source: "`/proc/schedstat`, which needs `CONFIG_SCHEDSTATS`",
        formula: "100 × Δrun delay / t / CPUs. It includes throttled threads.",
        priority: Some(7),
        derive: |usage, _| Ok(usage.per_second(Counter::WaitTime)?.times(100.0 / f64::from(usage.online.max(1)))),
        ..CPU_TIME
    },
];

impl MetricColumn {
    /// Every column of a host, in the order in which tables show them.
    pub fn all(host: &Host) -> Vec<Self> {
        Self::with_states(host.cstates.len()).collect()
    }

    pub fn with_states(states: usize) -> impl Iterator<Item = Self> {
        Self::basic(states).chain(TRAFFIC).chain(LIMITS)
    }

    /// Those that need no more than the basic counters.
    pub fn basic(states: usize) -> impl Iterator<Item = Self> {
        let cstates = (0..states).map(Self::cstate);
        [BUSY, BUSY_MHZ, AVERAGE_MHZ, IPC]
            .into_iter()
            .chain(cstates)
            .chain([WATTS, CORE_WATTS, TEMPERATURE])
            .chain(OTHERS.iter().map(column))
    }

    pub fn cstate(state: usize) -> Self {
        Self { metric: &CSTATE, state: Some(state) }
    }

    pub fn deepest_cstate(host: &Host) -> Option<Self> {
        host.cstates.len().checked_sub(1).map(Self::cstate)
    }

    /// Of the C-states, the deepest matters most and `POLL` least.
    pub fn priority(self, host: &Host) -> Option<u8> {
        match self.state_name(host) {
            Some(_) if Some(self) == Self::deepest_cstate(host) => Some(6),
            Some("POLL") => Some(11),
            _ => self.metric.priority,
        }
    }

    /// Whether it mostly follows from other columns, so that a short report can leave it out.
    pub fn is_detail(self) -> bool {
        self.state.is_some() || self.metric.priority.is_none() || [AVERAGE_MHZ, CORE_WATTS, DRAM_LOAD].contains(&self)
    }

    pub fn state_name(self, host: &Host) -> Option<&str> {
        Some(host.cstates.get(self.state?)?)
    }

    pub fn heading(self, host: &Host) -> String {
        format!("{}{}", self.state_name(host).unwrap_or_default(), self.metric.heading)
    }

    /// Its name as a column of its own: the field in JSON, or `c2_pct` for a state.
    pub fn flat_name(self, host: &Host) -> String {
        let plain =
            |state: &str| state.to_lowercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        self.state_name(host).map_or_else(|| self.metric.name.to_owned(), |state| format!("{}_pct", plain(state)))
    }

    pub fn read(self, usage: &Usage) -> Reading {
        match (self.metric.derive)(usage, self.state.unwrap_or(0)) {
            Err(Missing::NotMeasured) if usage.online == 0 => Err(Missing::Offline),
            reading => reading,
        }
    }

    pub fn value(self, usage: &Usage) -> Option<f64> {
        self.read(usage).ok().map(|figure| figure.value)
    }

    pub fn format(self, usage: &Usage) -> String {
        self.metric.unit.format(self.read(usage))
    }

    /// Drops the decimals where they do not fit.
    pub fn format_within(self, usage: &Usage, cells: usize) -> String {
        match self.read(usage) {
            Ok(figure) if self.format(usage).len() > cells => self.metric.unit.shown(figure).with_decimals(0),
            _ => self.format(usage),
        }
    }
}

impl PartialEq for MetricColumn {
    fn eq(&self, other: &Self) -> bool {
        (self.metric.name, self.state) == (other.metric.name, other.state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_generated, markdown_table};

    #[test]
    fn the_manual_lists_the_metrics_of_the_table() {
        let row = |column: MetricColumn| {
            let Metric { name, heading, help, source, formula, .. } = *column.metric;
            let heading = column.state.map_or(heading, |_| "POLL%, C1%, C2%");
            [heading, &format!("`{name}`"), help, source, formula].map(String::from)
        };
        let table =
            markdown_table(["Heading", "JSON", "Meaning", "Source", "Formula"], MetricColumn::with_states(1).map(row));
        assert_generated("metrics.md", "\nC-states are", &table);
    }
}
