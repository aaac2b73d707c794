//! Each metric, described once. The screens, the reports and the help all use this table.

use super::reading::{Missing, Reading, Unit};
use super::usage::Usage;
use crate::sample::{Counter, Host};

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
    priority: Some(9),
    derive: |usage, _| usage.celsius.unwrap_or(Err(Missing::NotApplicable)),
});

const CPU_TIME: Metric = Metric {
    source: "`/proc/stat`",
    formula: "100 × Δticks in this mode / Δall ticks",
    unit: Unit::Percent,
    priority: None,
    ..CSTATE
};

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
];

impl MetricColumn {
    /// Every column of a host, in the order in which tables show them.
    pub fn all(host: &Host) -> Vec<Self> {
        Self::with_states(host.cstates.len()).collect()
    }

    pub fn with_states(states: usize) -> impl Iterator<Item = Self> {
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

    pub fn state_name(self, host: &Host) -> Option<&str> {
        Some(host.cstates.get(self.state?)?)
    }

    pub fn heading(self, host: &Host) -> String {
        format!("{}{}", self.state_name(host).unwrap_or_default(), self.metric.heading)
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
            Ok(figure) if self.format(usage).len() > cells => figure.with_decimals(0),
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
