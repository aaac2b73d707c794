//! One sample of the machine: its CPUs, memory and sensors.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::system::governor_names;
use super::{CounterValues, Host, Process, ProcessTree, Run, Stamp, System};
use crate::ids::{CpuId, NodeId, Pid, ProcessId};
use crate::text::Text;
use crate::topology::Topology;

/// IRPERF has 48 bits, and neither the MSR device nor perf hides its wraps.
pub const IRPERF_MASK: u64 = (1 << 48) - 1;

/// No clock is faster. A reading beyond it comes from a counter that was reset or misread.
pub const MAX_HZ: f64 = 10e9;

/// The machine at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub host: Arc<Host>,
    pub topology: Arc<Topology>,
    /// None for a sysroot, which does not say when it was taken.
    pub time: Option<Timestamp>,
    pub run: Run,
    pub at_ns: u64,
    /// The online CPUs, in ascending order.
    pub cpus: Vec<CpuSample>,
    /// The counters of the table that are not in `cpus`.
    pub counts: CounterValues,
    pub memory: Vec<NodeMemory>,
    pub temperatures: Vec<Temperature>,
    pub system: System,
    /// When the scan of processes began.
    pub scanned_ns: u64,
    /// By rising pid. A process that did not change is shared with the sample before.
    pub processes: Vec<Arc<Process>>,
}

impl Sample {
    /// A sample in which nothing is measured yet.
    pub fn blank(host: Arc<Host>, topology: Arc<Topology>) -> Self {
        let (cpus, counts, memory, temperatures, system, processes) = Default::default();
        Self {
            host,
            topology,
            time: None,
            run: Run::default(),
            at_ns: 0,
            cpus,
            counts,
            memory,
            temperatures,
            system,
            scanned_ns: 0,
            processes,
        }
    }

    pub fn cpu(&self, cpu: CpuId) -> Option<&CpuSample> {
        self.cpus.get(self.cpus.binary_search_by_key(&cpu, |sample| sample.cpu).ok()?)
    }

    pub fn cpu_mut(&mut self, cpu: CpuId) -> Option<&mut CpuSample> {
        let index = self.cpus.binary_search_by_key(&cpu, |sample| sample.cpu).ok()?;
        self.cpus.get_mut(index)
    }

    /// False if a CPU has come or gone since `earlier`, even if it is back.
    pub fn continues(&self, earlier: &Self) -> bool {
        let is_restarted = |(now, before): (&CpuSample, &CpuSample)| {
            now.clock.zip(before.clock).is_some_and(|(now, before)| now.stamp.epoch != before.stamp.epoch)
        };
        self.topology.online() == earlier.topology.online() && !self.cpus.iter().zip(&earlier.cpus).any(is_restarted)
    }

    pub fn governor(&self) -> Option<Text> {
        let present = self.system.tuning.as_ref().and_then(|tuning| governor_names(&tuning.governors));
        present.or_else(|| self.host.governor.clone())
    }

    pub fn has_numa_balancing(&self) -> bool {
        self.system.tuning.as_ref().and_then(|tuning| tuning.numa_balancing).unwrap_or(self.host.numa_balancing)
    }

    /// The size of all nodes together, which is 0 if none was read.
    pub fn memory_bytes(&self) -> u64 {
        self.memory.iter().map(|node| node.total_bytes).fold(0, u64::saturating_add)
    }

    pub fn process(&self, pid: Pid) -> Option<&Arc<Process>> {
        self.processes.get(self.processes.binary_search_by_key(&pid, |process| process.id.pid).ok()?)
    }

    /// Whether this process is in the sample, and not a later one with its pid.
    pub fn has(&self, id: ProcessId) -> bool {
        self.process(id.pid).is_some_and(|process| process.id == id)
    }

    pub fn process_tree(&self) -> ProcessTree<&Process> {
        self.processes.iter().map(|process| (process.id, process.parent, &**process)).collect()
    }

    /// The descendants of all the roots. One that descends from several is repeated.
    pub fn descendants(&self, roots: &[ProcessId]) -> Vec<&Process> {
        let process_tree = self.process_tree();
        roots.iter().flat_map(|&root| process_tree.descendants(root)).map(|&(_, process)| process).collect()
    }

    pub fn command_of(&self, pid: Pid) -> Option<&Text> {
        self.system.commands.as_ref()?.get(&pid)
    }

    pub fn without_commands(mut self: Arc<Self>) -> Arc<Self> {
        if self.system.commands.is_some() {
            Arc::make_mut(&mut self).system.commands = None;
        }
        self
    }

    pub fn memory_of(&self, node: NodeId) -> Option<&NodeMemory> {
        self.memory.iter().find(|memory| memory.node == node)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSample {
    pub cpu: CpuId,
    pub clock: Option<ClockCounters>,
    pub ticks: Option<Ticks>,
    pub idle: Option<Idle>,
    /// cpufreq's current frequency, read only where `clock` is missing.
    pub khz: Option<u64>,
    /// Only on the CPU that is read for its core.
    pub core_energy: Option<Energy>,
    /// Only on the CPU that is read for its socket.
    pub socket_energy: Option<Energy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockCounters {
    pub stamp: Stamp,
    pub tsc: u64,
    /// Counts like the TSC, while the thread is not halted.
    pub mperf: u64,
    /// Real cycles, while the thread is not halted.
    pub aperf: u64,
    pub instructions: Option<u64>,
}

/// A CPU's row of `/proc/stat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticks {
    pub busy: u64,
    pub idle: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Idle {
    /// Time accounted to each of the host's C-states. A sleep is accounted only when it ends.
    pub micros: Vec<u64>,
    /// The state that a sleep still in progress is most likely in.
    pub resting: usize,
}

/// Energy used since the epoch began, with the register's wraps removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Energy {
    pub stamp: Stamp,
    pub microjoules: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeMemory {
    pub node: NodeId,
    pub total_bytes: u64,
    pub free_bytes: Option<u64>,
    /// Cold file cache, which the kernel gives up first.
    pub inactive_file_bytes: u64,
    /// The rest of the file cache that can be dropped. None in recordings that are older than this field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_file_bytes: Option<u64>,
    /// Unused pages of the hugetlb pools.
    pub free_huge_bytes: u64,
    /// The part of those in 1 GiB pages. None in recordings that are older than this field.
    pub free_gigantic_bytes: Option<u64>,
    /// The hugetlb pools, used or not.
    pub huge_bytes: Option<u64>,
    pub file_bytes: Option<u64>,
    /// The part of the file pages that no disk backs.
    pub shmem_bytes: Option<u64>,
    pub anon_bytes: Option<u64>,
}

impl NodeMemory {
    pub fn used_bytes(&self) -> Option<u64> {
        Some(self.total_bytes.saturating_sub(self.free_bytes?))
    }

    /// The file cache that the kernel can drop. `file_bytes` also has shared memory, locked pages and the private memory
    /// of SEV-SNP guests, so it serves only where the better count is missing.
    pub fn cache_bytes(&self) -> Option<u64> {
        match self.active_file_bytes {
            Some(active) => Some(active.saturating_add(self.inactive_file_bytes)),
            None => Some(self.file_bytes?.saturating_sub(self.shmem_bytes.unwrap_or(0))),
        }
    }
}

/// One of k10temp's sensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Temperature {
    /// AMD's node: the socket from Rome on, the die on Naples. It is not a NUMA node.
    pub chip: u32,
    /// The number in the label `TccdN`, or none for `Tctl`.
    pub ccd_slot: Option<u32>,
    pub millidegrees: i32,
}
