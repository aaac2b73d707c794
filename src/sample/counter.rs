//! The table of counters. One delta, one roll-up, one recording section and one Prometheus loop serve all its rows.

use std::collections::BTreeMap;
use std::fmt;

use crate::ids::CpuId;
use crate::topology::Level;

/// The kernel's `CPUIDLE_STATE_MAX`.
pub const MAX_CSTATES: usize = 10;

/// A row of the table.
#[derive(Debug)]
pub struct CounterDefinition {
    /// Its key in recordings, which never changes.
    pub name: &'static str,
    /// One CPU of each part at this level has the reading for that part.
    pub level: Level,
    /// Seconds, joules or events for each count.
    pub unit: f64,
    /// A narrower counter wraps. A gain of over half its range is taken for a reset.
    pub bits: u32,
    /// The largest plausible rate, in units per second. An interval with a higher one is dropped.
    pub max_rate: f64,
    /// The kernel may correct it downwards. That counts as no gain, and not as a reset.
    pub may_fall: bool,
    /// It has a series for each C-state.
    pub per_state: bool,
    /// Its Prometheus name without the prefix, and its help text.
    pub prometheus: Option<(&'static str, &'static str)>,
}

const EVENTS: CounterDefinition = CounterDefinition {
    name: "",
    level: Level::Cpu,
    unit: 1.0,
    bits: 64,
    max_rate: 1e9,
    may_fall: false,
    per_state: false,
    prometheus: None,
};
/// `/proc/stat` has 100 ticks a second on every kernel. It can account a long time at once, as after steal.
const TICKS: CounterDefinition = CounterDefinition { unit: 0.01, max_rate: 10.0, ..EVENTS };
const ENERGY: CounterDefinition = CounterDefinition { unit: 1e-6, ..EVENTS };
const DRAM_BYTES: CounterDefinition = CounterDefinition { level: Level::Socket, max_rate: 4e12, ..EVENTS };
const L3_EVENTS: CounterDefinition = CounterDefinition { level: Level::Ccx, max_rate: 1e11, ..EVENTS };
/// No reader fills it: `model::delta` computes it from a CPU's typed clock and idle times, and checks those.
const DERIVED: CounterDefinition = CounterDefinition { max_rate: f64::INFINITY, ..EVENTS };

macro_rules! counters {
    ($($id:ident: $name:literal { $($field:ident: $value:expr,)* ..$base:ident } $(=> $metric:literal, $help:literal)?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Counter { $($id),* }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$id),*];

            pub fn definition(self) -> &'static CounterDefinition {
                match self { $(Self::$id => {
                    &CounterDefinition { name: $name, $($field: $value,)* $(prometheus: Some(($metric, $help)),)? ..$base }
                })* }
            }
        }
    };
}

counters! {
    MeasuredTime: "measured" { ..DERIVED } => "cpu_seconds_total", "Time measured, busy or idle, summed over CPUs";
    BusyTime: "busy" { ..DERIVED } => "cpu_busy_seconds_total", "Time not idle, summed over CPUs";
    ClockedTime: "clocked" { ..DERIVED } => "cpu_clocked_seconds_total", "Busy time in which cycles were counted";
    Cycles: "cycles" { ..DERIVED } => "cpu_cycles_total", "Clock cycles while busy (APERF)";
    Instructions: "instructions" { ..DERIVED } => "cpu_instructions_total", "Instructions retired (IRPERF)";
    IdleTime: "idle" { per_state: true, ..DERIVED }
        => "cpu_idle_state_seconds_total", "Time in each idle state, summed over CPUs";
    CoreEnergy: "core_energy" { level: Level::Core, max_rate: 200.0, ..ENERGY }
        => "core_energy_joules_total", "Energy used by the cores";
    SocketEnergy: "socket_energy" { level: Level::Socket, max_rate: 2000.0, ..ENERGY }
        => "socket_energy_joules_total", "Energy used by the whole socket";
    // It must be the first row that a reader fills: a graph of a recording decodes no further.
    DramBytes: "dram" { ..DRAM_BYTES } => "dram_bytes_total", "Bytes read from and written to a socket's DRAM";
    DramReadBytes: "dram_read" { ..DRAM_BYTES } => "dram_read_bytes_total", "Bytes read from a socket's DRAM";
    DramWriteBytes: "dram_write" { ..DRAM_BYTES } => "dram_write_bytes_total", "Bytes written to a socket's DRAM";
    XgmiBytes: "xgmi" { ..DRAM_BYTES } => "xgmi_bytes_total", "Bytes that a socket has sent to the other";
    L3Accesses: "l3_accesses" { ..L3_EVENTS } => "l3_accesses_total", "Accesses to the L3";
    L3Misses: "l3_misses" { ..L3_EVENTS } => "l3_misses_total", "Misses of the L3";
    L3TimedMisses: "l3_timed" { ..L3_EVENTS } => "l3_timed_misses_total", "Misses whose latency was measured";
    L3MissTime: "l3_miss_time" { unit: 1e-9, max_rate: 1e4, ..L3_EVENTS }
        => "l3_miss_seconds_total", "Latency of the timed misses, from Zen 4 on";
    L3MissCycles: "l3_miss_cycles" { max_rate: 1e14, ..L3_EVENTS }
        => "l3_miss_cycles_total", "Latency of the timed misses in core clocks, up to Zen 3";
    DramFills: "fills" { max_rate: 1e10, ..EVENTS } => "cpu_dram_fills_total", "L1 data cache fills from DRAM";
    RemoteFills: "remote_fills" { max_rate: 1e10, ..EVENTS }
        => "cpu_remote_dram_fills_total", "L1 data cache fills from the DRAM of another node";
    AccountedTime: "accounted" { ..TICKS }
        => "cpu_accounted_seconds_total", "Time in all modes of /proc/stat, idle included, summed over CPUs";
    UserTime: "user" { ..TICKS } => "cpu_user_seconds_total", "Time in user mode, nice and guests included";
    SystemTime: "system" { ..TICKS } => "cpu_system_seconds_total", "Time in the kernel, outside interrupts";
    IrqTime: "irq" { ..TICKS } => "cpu_irq_seconds_total", "Time in hardware and software interrupts";
    IowaitTime: "iowait" { may_fall: true, ..TICKS } => "cpu_iowait_seconds_total", "Idle time with I/O outstanding";
    StealTime: "steal" { ..TICKS } => "cpu_steal_seconds_total", "Time that the hypervisor gave to others";
    WaitTime: "wait" { unit: 1e-3, max_rate: 1e6, ..EVENTS }
        => "cpu_wait_seconds_total", "Time that threads waited to run, summed over threads and CPUs";
    Irqs: "irqs" { bits: 32, ..EVENTS };
    IdleEntries: "idle_entries" { per_state: true, ..EVENTS };
}

/// A counter, or one C-state of a counter that has a series for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub counter: Counter,
    pub state: usize,
}

impl Counter {
    pub fn of_state(self, state: usize) -> Series {
        Series { counter: self, state }
    }

    /// Its series on a host with this number of C-states.
    pub fn series(self, states: usize) -> impl Iterator<Item = Series> {
        (0..if self.definition().per_state { states } else { 1 }).map(move |state| self.of_state(state))
    }
}

impl From<Counter> for Series {
    fn from(counter: Counter) -> Self {
        counter.of_state(0)
    }
}

impl fmt::Display for Series {
    /// `user`, or `idle_entries/2`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let CounterDefinition { name, per_state, .. } = self.counter.definition();
        if *per_state { write!(f, "{name}/{}", self.state) } else { f.write_str(name) }
    }
}

/// When one counter was read. A sweep of hundreds of CPUs is not instant, so each reading has its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub at_ns: u64,
    /// Changes when the counter restarts. Readings of two epochs cannot be subtracted.
    pub epoch: u64,
}

/// One raw reading of a series on one CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CounterValue {
    pub cpu: CpuId,
    pub stamp: Stamp,
    pub value: u64,
    /// The number of intervals so far whose gain was an estimate, as under multiplexing.
    pub estimates: u64,
}

/// A sample's readings of each series, by rising CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CounterValues(BTreeMap<Series, Vec<CounterValue>>);

impl CounterValues {
    /// A reading that is out of order is dropped.
    pub fn push(&mut self, series: Series, value: CounterValue) {
        let values = self.0.entry(series).or_default();
        if values.last().is_none_or(|last| last.cpu < value.cpu) {
            values.push(value);
        }
    }

    pub fn of(&self, series: Series) -> &[CounterValue] {
        self.0.get(&series).map_or(&[], Vec::as_slice)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Series, &[CounterValue])> {
        self.0.iter().map(|(series, values)| (*series, &values[..]))
    }
}

/// The reading of a CPU, in a list by rising CPU.
pub fn value_on(values: &[CounterValue], cpu: CpuId) -> Option<&CounterValue> {
    let at_own_index = values.get(cpu.0 as usize).filter(|value| value.cpu == cpu);
    at_own_index.or_else(|| values.get(values.binary_search_by_key(&cpu, |value| value.cpu).ok()?))
}
