//! The machine beyond its CPUs' counters: what the memory manager does, the settings, interrupts and workloads.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::device::PciDevice;
use super::hypervisor::XenHost;
use super::limits::{ProcessFills, SocketLimits};
use super::platform::Platform;
use super::run::{OwnChange, PeakSpan};
use super::workload::{CommandLines, WorkloadSet};
use crate::ids::{CpuSet, IrqId, NodeId, Pid};
use crate::text::Text;
use crate::topology::locality::DeviceCpus;

/// Each part is missing where it was not collected, as in recordings that are older than it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct System {
    pub activity: Option<Arc<MemoryActivity>>,
    pub tuning: Option<Arc<Tuning>>,
    pub interrupts: Option<Interrupts>,
    /// Whether the processes were searched for guests.
    pub knows_guests: bool,
    pub workloads: Option<Arc<WorkloadSet>>,
    pub commands: Option<Arc<CommandLines>>,
    pub limits: Option<Arc<Vec<SocketLimits>>>,
    /// Only for the processes for which they were asked.
    pub fills: Option<Arc<BTreeMap<Pid, ProcessFills>>>,
    /// By address.
    pub devices: Option<Arc<Vec<PciDevice>>>,
    pub platform: Option<Arc<Platform>>,
    pub load: Option<HostLoad>,
    /// Only in the samples of a history that thinning keeps. The longest span comes first.
    pub peaks: Option<Arc<Vec<PeakSpan>>>,
    /// Only in a history: those since the sample before.
    pub changes: Option<Arc<Vec<OwnChange>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostLoad {
    pub uptime_seconds: u64,
    /// The load averages over 1, 5 and 15 minutes.
    pub hundredths: [u32; 3],
}

impl HostLoad {
    pub fn averages(self) -> [f64; 3] {
        self.hundredths.map(|average| f64::from(average) / 100.0)
    }
}

impl System {
    /// Empty where the devices were not collected.
    pub fn devices(&self) -> &[PciDevice] {
        self.devices.as_deref().map_or(&[], Vec::as_slice)
    }

    /// None where the boot line is unknown.
    pub fn boot_options(&self) -> Option<&Vec<Text>> {
        let of_platform = self.platform.as_ref().and_then(|platform| platform.boot_options.as_ref());
        of_platform.or_else(|| self.tuning.as_ref()?.boot_options.as_ref())
    }

    /// The first of the boot options that starts in one of these ways.
    pub fn boot_option(&self, starts: &[&str]) -> Option<&Text> {
        self.boot_options()?.iter().find(|option| starts.iter().any(|start| option.starts_with(start)))
    }

    /// Set in Xen's dom0, where the platform was collected.
    pub fn xen(&self) -> Option<&XenHost> {
        self.platform.as_ref()?.xen.as_ref()
    }

    /// The device with this address, or the one whose virtual function or sibling function it is.
    pub fn device_at(&self, address: &str) -> Option<&PciDevice> {
        let slot = |address: &str| address.rsplit_once('.').map(|(slot, _)| slot.to_owned());
        let exact = self.devices().iter().find(|device| device.all_names().any(|name| &**name == address));
        exact.or_else(|| self.devices().iter().find(|device| slot(&device.address) == slot(address)))
    }

    /// What `dev:` selects for each name.
    pub fn device_cpus(&self) -> DeviceCpus<'_> {
        let located = self.devices().iter().filter_map(|device| Some((device, device.cpus.as_ref()?)));
        located.flat_map(|(device, cpus)| device.all_names().map(move |name| (&**name, cpus))).collect()
    }

    /// False where the interrupts were not collected.
    pub fn irqbalance_runs(&self) -> bool {
        self.interrupts.as_ref().is_some_and(|interrupts| interrupts.counts.irqbalance_runs)
    }
}

macro_rules! vm_events {
    ($($id:ident: $name:literal,)*) => {
        /// A counter of `/proc/vmstat`, or the sum of its variants.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum VmEvent { $($id),* }

        impl VmEvent {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$id),*];

            /// The kernel's name, which recordings and JSON use too.
            pub fn name(self) -> &'static str {
                match self { $(Self::$id => $name),* }
            }
        }
    };
}

vm_events! {
    KswapdScans: "pgscan_kswapd",
    DirectScans: "pgscan_direct",
    Stalls: "allocstall",
    MajorFaults: "pgmajfault",
    SwapOuts: "pswpout",
    HintFaults: "numa_hint_faults",
    LocalHintFaults: "numa_hint_faults_local",
    Migrations: "numa_pages_migrated",
    ThpFaults: "thp_fault_alloc",
    ThpCollapses: "thp_collapse_alloc",
    ThpSplits: "thp_split_page",
    ThpMappingSplits: "thp_split_pmd",
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryActivity {
    /// By name, so that a reader can skip those that it does not know.
    pub events: BTreeMap<String, u64>,
    pub allocations: BTreeMap<NodeId, Allocations<u64>>,
    /// None where PSI is off.
    pub pressure: Option<Pressure>,
    pub thp_bytes: Option<u64>,
    /// Searched for only while tasks stall on memory. The kernel leaves a cgroup's own reclaim out of `events`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limited_cgroups: Vec<LimitedCgroup>,
    /// Whether there were too many cgroups to search them all.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_search_incomplete: bool,
}

/// A cgroup that has reached its memory limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitedCgroup {
    pub path: Text,
    pub is_v1: bool,
    /// How often it has reached the limit since it was created.
    pub hits: u64,
    /// Its own pressure, which only cgroup v2 reports.
    pub pressure: Option<Pressure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<MemoryLimit>,
}

/// The lower of a cgroup's two limits, under cgroup v2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryLimit {
    pub bytes: u64,
    /// `memory.high`, and not `memory.max`.
    pub is_high: bool,
}

impl MemoryActivity {
    pub fn count(&self, event: VmEvent) -> Option<u64> {
        self.events.get(event.name()).copied()
    }
}

/// A node's `numastat`, as counts or as rates. It counts allocations, not accesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Allocations<T> {
    /// Meant for this node, and made here.
    pub hit: T,
    /// Meant for another node, and made here.
    pub miss: T,
    /// Meant for this node, and made on another.
    pub foreign: T,
}

/// The `avg10` figures of `/proc/pressure/memory`, in hundredths of a percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pressure {
    pub some: u32,
    pub full: u32,
}

/// The settings that tuning guides ask about. One that cannot be read is missing, never zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    /// Only older recordings have them here. `System::boot_options` reads these, or those of `Platform`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_options: Option<Vec<Text>>,
    pub zone_reclaim_mode: Option<u32>,
    pub numa_balancing: Option<bool>,
    /// The other bit of that setting, by which pages are promoted from slow memory such as CXL.
    pub memory_tiering: bool,
    /// `always`, `madvise` or `never`.
    pub thp: Option<Text>,
    pub thp_defrag: Option<Text>,
    /// 0 for off, 1 for on, and 2 for unmerging.
    pub ksm_run: Option<u32>,
    /// The pages that KSM saves. They stay merged when it is stopped.
    pub ksm_sharing: Option<u64>,
    pub boost: Option<bool>,
    pub top_khz: Option<u64>,
    /// The CPUs whose `scaling_max_freq` is below their highest clock, by that limit in kHz.
    pub clock_limits: BTreeMap<u64, CpuSet>,
    pub governors: BTreeMap<Text, CpuSet>,
    /// By `energy_performance_preference`.
    pub preferences: BTreeMap<Text, CpuSet>,
    pub idle_driver: Option<Text>,
    /// For each of the host's C-states, the CPUs on which it is disabled.
    pub disabled_states: Option<Vec<CpuSet>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_limit: Option<LatencyLimit>,
    /// An upper bound on the number of memory channels with a DIMM.
    pub filled_channels: Option<u32>,
    /// Set in a KVM guest only: how many thousandths of its time since boot went to others.
    pub kvm_steal_permille: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placer: Option<ThreadPlacer>,
}

/// A scheduler that places threads by rules of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadPlacer {
    /// With its name.
    Bpf(Text),
    CacheAware,
    /// It is built in, and its switch cannot be read.
    CacheAwareByDefault,
}

/// The limit that programs have set through `/dev/cpu_dma_latency`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LatencyLimit {
    pub us: u32,
    /// The idle states that take longer to leave.
    pub barred: Vec<Text>,
    /// The name of each process that has the device open. They are looked for only if a state is barred.
    pub holders: BTreeMap<Pid, Text>,
}

impl LatencyLimit {
    /// A sentence without its full stop. None if no state is barred.
    pub fn describe(&self) -> Option<String> {
        let barred = Vec::from_iter(self.barred.iter().map(|state| &**state)).join(", ");
        let holders = Vec::from_iter(self.holders.iter().take(3).map(|(pid, name)| format!("{name} {pid}"))).join(", ");
        let holders = if holders.is_empty() { "a driver or a hidden process".to_owned() } else { holders };
        (!barred.is_empty()).then(|| {
            format!("/dev/cpu_dma_latency bars {barred} on all CPUs with a limit of {} µs, held by {holders}", self.us)
        })
    }
}

/// Several, joined by commas, where the CPUs differ.
pub fn governor_names(governors: &BTreeMap<Text, CpuSet>) -> Option<Text> {
    let names = Vec::from_iter(governors.keys().map(|name| &**name)).join(", ");
    (!names.is_empty()).then(|| names.into())
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interrupts {
    /// By rising number. They rarely change, and so are shared from sample to sample.
    pub lines: Arc<Vec<Irq>>,
    pub counts: IrqCounts,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct IrqCounts {
    pub read_ns: u64,
    /// One for each line. The kernel's counters have 32 bits, and wrap.
    pub fired: Vec<u32>,
    pub irqbalance_runs: bool,
}

impl Interrupts {
    /// The line and its count.
    pub fn get(&self, irq: IrqId) -> Option<(&Irq, u32)> {
        let index = self.lines.binary_search_by_key(&irq, |line| line.id).ok()?;
        Some((&self.lines[index], *self.counts.fired.get(index)?))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Irq {
    pub id: IrqId,
    /// Its handlers.
    pub name: Text,
    pub device: Option<Device>,
    /// `smp_affinity_list`, the requested mask.
    pub allowed: Option<CpuSet>,
    /// `effective_affinity_list` or, without that, the CPUs on which it has fired.
    pub lands_on: CpuSet,
    /// The kernel places it, and refuses every mask. Before Linux 6.12 this is inferred from its driver.
    pub is_managed: bool,
}

impl Irq {
    /// Whether its device is passed through to a guest. It is then best handled where that guest's vCPU runs.
    pub fn belongs_to_a_guest(&self) -> bool {
        self.name.starts_with("vfio-")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Device {
    /// Its interface or disk, or else its driver.
    pub name: Text,
    /// On the PCI bus.
    pub address: Text,
    pub node: Option<NodeId>,
}
