//! A healthy, idle host for tests to modify. It has the default `Sketch` topology: node 0 has CPUs 0-7 and 16-23 in
//! two L3s, node 1 has the other CPUs, and node 2 has only memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ids::{CpuId, CpuSet, IrqId, NodeId, Pid, ProcessId, Tid};
use crate::model::Figures;
use crate::sample::*;
use crate::testing::{Sketch, cpus};
use crate::text::Text;
use crate::topology::{Inventory, Node, Topology};

pub const GIB: u64 = 1 << 30;
pub const ALL: &str = "0-31";

#[derive(Clone)]
pub struct TestThread {
    pub cpu: u32,
    pub mask: &'static str,
    pub runs_pct: u64,
    pub waits_pct: u64,
}

#[derive(Clone, Default)]
pub struct TestProcess {
    /// `db` if it has none.
    pub name: Option<&'static str>,
    pub threads: Vec<TestThread>,
    /// Own MiB, by node.
    pub pages: Vec<(u32, u64)>,
    pub is_huge: bool,
    pub is_unreadable: bool,
    pub is_kernel_thread: bool,
    pub policy: &'static str,
    pub cgroup: &'static str,
    pub cpuset: Option<&'static str>,
    pub cpuset_limits: Vec<CpusetLimit>,
    /// What `balance` has given it.
    pub balanced: Option<&'static str>,
    pub withheld: CpuSet,
    pub guest: Option<Guest>,
    /// Its rank in the one MPI job.
    pub rank: Option<u32>,
    /// Of a million fills a second for each thread. Its CPUs count them, and the process too if `counts_fills`.
    pub remote_fills_pct: Option<u64>,
    pub counts_fills: bool,
    pub is_niced: bool,
    /// These are of its cgroup.
    pub has_low_weight: bool,
    pub memory_stall_pct: u64,
    pub io_stall_pct: u64,
    pub io_mib_per_second: u64,
    pub io_limit: Option<&'static str>,
}

pub struct TestHost {
    pub inventory: Inventory,
    pub info: Host,
    pub tuning: Tuning,
    /// Each socket has a DIMM in each of the channels A to H.
    pub platform: Platform,
    pub devices: Vec<PciDevice>,
    pub memory: Vec<NodeMemory>,
    /// Their pids are 100, 200 and so on.
    pub procs: Vec<TestProcess>,
    pub events: Vec<(VmEvent, u64)>,
    /// Allocations a second that are meant for node 0 and made elsewhere.
    pub spill: u64,
    pub pressure: Option<Pressure>,
    /// Here `hits` is per second.
    pub limited_cgroups: Vec<LimitedCgroup>,
    pub irqs: Vec<(Irq, u32)>,
    pub irqbalance_runs: bool,
    /// Here the periods and the throttled time are per second, and the pids are left out.
    pub quotas: Vec<CpuQuota>,
    pub limits: Vec<SocketLimits>,
    /// Of each socket.
    pub dram_gb_per_second: [u64; 2],
    pub mhz: u64,
    /// The state in which all idle time is spent.
    pub idle_state: usize,
    pub seconds: u64,
}

impl TestHost {
    pub fn healthy() -> Self {
        let memory = |node| NodeMemory {
            node: NodeId(node),
            total_bytes: 64 * GIB,
            free_bytes: Some(48 * GIB),
            ..NodeMemory::default()
        };
        let limits = |socket| SocketLimits {
            socket,
            milliwatts: Some(200_000),
            limit_milliwatts: Some(400_000),
            limit_mhz: Some(2500),
            cause_bits: Some(LimitCause::PartMaximum.bit()),
            dram_peak: Some(200),
            ..SocketLimits::default()
        };
        let device = Some(Device { name: "eth0".into(), node: Some(NodeId(1)), ..Device::default() });
        let line = Irq { id: IrqId(40), name: "eth0-0".into(), device, lands_on: cpus("8"), ..Irq::default() };
        let slot = |index: u8| DimmSlot {
            locator: format!("P{}-DIMM{}1", index / 8 + 1, char::from(b'A' + index % 8)).into(),
            bytes: Some(8 * GIB),
            mts: Some(3200),
            rated_mts: Some(3200),
            ..DimmSlot::default()
        };
        let rank = MemoryRank { label: "mc#1csrow#0channel#3".into(), corrected: Some(0), ..MemoryRank::default() };
        let (address, mode) = (Text::from("0000:c1:00.0"), LinkMode { mts: 16_000, width: 16 });
        let links = vec![PciLink { address: address.clone(), current: mode, card: mode, slot: Some(mode) }];
        Self {
            platform: Platform {
                slots: (0..16).map(slot).collect(),
                ranks: vec![rank],
                boot_options: Some(Vec::new()),
                ..Platform::default()
            },
            devices: vec![PciDevice {
                address,
                names: vec!["eth0".into()],
                class: 0x0200,
                links,
                ..PciDevice::default()
            }],
            inventory: Sketch::default().topology().inventory().clone(),
            info: Host {
                kernel: Some("6.12.0".into()),
                cstates: ["POLL", "C1", "C2"].map(From::from).into(),
                ..Host::default()
            },
            tuning: Tuning {
                zone_reclaim_mode: Some(0),
                numa_balancing: Some(true),
                thp: Some("always".into()),
                ksm_sharing: Some(0),
                boost: Some(true),
                top_khz: Some(4_000_000),
                governors: [("performance".into(), cpus(ALL))].into(),
                disabled_states: Some(vec![CpuSet::default(); 3]),
                filled_channels: Some(16),
                ..Tuning::default()
            },
            memory: [0, 1, 2].map(memory).into(),
            procs: Vec::new(),
            events: Vec::new(),
            spill: 0,
            pressure: Some(Pressure::default()),
            limited_cgroups: Vec::new(),
            irqs: vec![(line, 5000)],
            irqbalance_runs: false,
            quotas: Vec::new(),
            limits: [0, 1].map(limits).into(),
            dram_gb_per_second: [10, 10],
            mhz: 3500,
            idle_state: 2,
            seconds: 3,
        }
    }

    /// A process with a thread on each of these CPUs. Those on one CPU share it.
    pub fn run(&mut self, on: &[u32], mask: &'static str) -> &mut TestProcess {
        let thread = |&cpu: &u32| {
            let runs_pct = 100 / on.iter().filter(|&&other| other == cpu).count() as u64;
            TestThread { cpu, mask, runs_pct, waits_pct: 100 - runs_pct }
        };
        self.procs.push_mut(TestProcess {
            threads: on.iter().map(thread).collect(),
            policy: "default",
            cgroup: "/",
            ..TestProcess::default()
        })
    }

    /// A busy guest of 2 GiB on node 0, with a vCPU pinned to each of these CPUs.
    pub fn guest(&mut self, name: &str, pins: &[&'static str]) -> &mut TestProcess {
        let guest = Guest {
            name: Some(name.into()),
            memory_bytes: Some(2 * GIB),
            threads_per_core: Some(2),
            ..Guest::default()
        };
        let thread = |mask| TestThread { cpu: cpus(mask).first().unwrap().0, mask, runs_pct: 100, waits_pct: 0 };
        let process = self.run(&[], ALL);
        process.threads = pins.iter().copied().map(thread).collect();
        process.guest = Some(guest);
        process.pages = vec![(0, 2048)];
        process
    }

    pub fn load(&mut self, runs_pct: u64) {
        for thread in self.procs.iter_mut().flat_map(|process| &mut process.threads) {
            (thread.runs_pct, thread.waits_pct) = (runs_pct, 0);
        }
    }

    pub fn flags(&mut self, flags: &[&str]) {
        self.inventory.processor.flags = flags.iter().map(From::from).collect();
    }

    pub fn one_node(&mut self) {
        self.inventory.nodes.truncate(1);
        self.inventory.nodes[0].cpus = cpus(ALL);
        self.memory.truncate(1);
    }

    /// Each L3 becomes a node: 0 and 2 on the first socket, and 1 and 3 on the second.
    pub fn node_per_l3(&mut self, distance_within_socket: u32) {
        let node = |(id, list): (u32, &str)| {
            let distance = |other: u32| match other {
                _ if other == id => 10,
                _ if other % 2 == id % 2 => distance_within_socket,
                _ => 32,
            };
            let distances = (0..4).map(|other| (NodeId(other), distance(other))).collect();
            Node { id: NodeId(id), cpus: cpus(list), has_memory: true, distances }
        };
        self.inventory.nodes = (0..).zip(["0-3,16-19", "8-11,24-27", "4-7,20-23", "12-15,28-31"]).map(node).collect();
        self.memory.push(NodeMemory { node: NodeId(3), ..self.memory[2] });
    }

    pub fn figures(&self) -> Figures {
        let blank = Sample::blank(Arc::new(self.info.clone()), Arc::new(Topology::new(self.inventory.clone())));
        let sample = |second: u64| Sample {
            time: Some(jiff::Timestamp::UNIX_EPOCH),
            at_ns: second * 1_000_000_000,
            scanned_ns: second * 1_000_000_000,
            cpus: self.inventory.online.iter().map(|cpu| self.cpu(cpu, second)).collect(),
            counts: self.counts(second),
            memory: self.memory.clone(),
            system: self.system(second),
            processes: (100..).step_by(100).zip(&self.procs).map(|(pid, process)| process.at(pid, second)).collect(),
            ..blank.clone()
        };
        Figures::over((1..=1 + self.seconds).map(sample).map(Arc::new)).unwrap()
    }

    fn cpu(&self, cpu: CpuId, second: u64) -> CpuSample {
        let threads = self.procs.iter().flat_map(|process| &process.threads).filter(|thread| thread.cpu == cpu.0);
        let busy_pct = threads.map(|thread| thread.runs_pct).sum::<u64>().min(100);
        let stamp = Stamp { at_ns: second * 1_000_000_000, epoch: 0 };
        let cycles = |mhz, pct| second * mhz * 10_000 * pct;
        let clock = ClockCounters {
            stamp,
            tsc: cycles(2000, 100),
            mperf: cycles(2000, busy_pct),
            aperf: cycles(self.mhz, busy_pct),
            instructions: None,
        };
        let micros =
            (0..3).map(|state| u64::from(state == self.idle_state) * second * (100 - busy_pct) * 10_000).collect();
        CpuSample { cpu, clock: Some(clock), idle: Some(Idle { micros, resting: 2 }), ..CpuSample::default() }
    }

    fn counts(&self, second: u64) -> CounterValues {
        let (mut counts, stamp) = (CounterValues::default(), Stamp { at_ns: second * 1_000_000_000, epoch: 0 });
        let mut push = |counter: Counter, cpu, rate| {
            counts.push(counter.into(), CounterValue { cpu, stamp, value: rate * second, estimates: 0 })
        };
        for (cpu, rate) in [0, 8].into_iter().zip(self.dram_gb_per_second) {
            push(Counter::DramBytes, CpuId(cpu), rate * 1_000_000_000);
        }
        for cpu in self.inventory.online.iter() {
            let runs_here = |process: &&TestProcess| process.threads.iter().any(|thread| thread.cpu == cpu.0);
            let remote_pct = self.procs.iter().find(runs_here).and_then(|process| process.remote_fills_pct);
            push(Counter::DramFills, cpu, remote_pct.map_or(0, |_| 1_000_000));
            push(Counter::RemoteFills, cpu, remote_pct.unwrap_or(0) * 10_000);
        }
        counts
    }

    fn fills(&self, second: u64) -> BTreeMap<Pid, ProcessFills> {
        let counted = (100..).step_by(100).zip(&self.procs).filter(|(_, process)| process.counts_fills);
        let fills =
            |pct: u64| ProcessFills { all: second * 1_000_000, remote: second * pct * 10_000, is_estimate: false };
        counted.filter_map(|(pid, process)| Some((Pid(pid), fills(process.remote_fills_pct?)))).collect()
    }

    fn workloads(&self, second: u64) -> WorkloadSet {
        let processes = || (100..).step_by(100).map(Pid).zip(&self.procs);
        let job = Workload {
            key: "mpi:99".into(),
            kind: WorkloadKind::Mpi,
            id: "99".into(),
            name: "db".into(),
            ..Workload::default()
        };
        let mut named: BTreeMap<Text, Workload> = BTreeMap::new();
        for (pid, process) in processes() {
            let owner = CgroupOwner::of(process.cgroup).as_ref().map(Workload::from);
            let Some(owner) = owner.or_else(|| process.rank.map(|_| job.clone())) else { continue };
            let mask = cpus(process.threads.first().map_or(ALL, |thread| thread.mask));
            let workload = named.entry(owner.key.clone()).or_insert(Workload { has_one_mask: true, ..owner });
            let allowed = workload.allowed.get_or_insert_with(|| mask.clone());
            workload.has_one_mask &= *allowed == mask;
            *allowed = &*allowed | &mask;
            workload.pids.push(pid);
            workload.has_low_weight = process.has_low_weight;
            workload.io_limit = process.io_limit.map(Text::from);
            let usage = workload.usage.get_or_insert_default();
            *usage = CgroupUsage {
                read_ns: second * 1_000_000_000,
                cpu_us: usage.cpu_us + process.threads.iter().map(|it| second * it.runs_pct * 10_000).sum::<u64>(),
                memory_stall_us: Some(second * process.memory_stall_pct * 10_000),
                io_stall_us: Some(second * process.io_stall_pct * 10_000),
                io_bytes: Some((second * process.io_mib_per_second) << 20),
                ..*usage
            };
            workload.ranks.extend(process.rank.map(|rank| (pid, rank)));
        }
        let quota = |quota: &CpuQuota| {
            let inside = processes().filter(|(_, process)| process.cgroup.starts_with(&*quota.path));
            let (periods, throttled_periods) = (second * quota.periods, second * quota.throttled_periods);
            Arc::new(CpuQuota {
                periods,
                throttled_periods,
                throttled_us: quota.throttled_us.map(|micros| second * micros),
                pids: inside.map(|(pid, _)| pid).collect(),
                ..quota.clone()
            })
        };
        WorkloadSet {
            named: named.into_values().map(Arc::new).collect(),
            quotas: self.quotas.iter().map(quota).collect(),
        }
    }

    fn system(&self, second: u64) -> System {
        let rate = |event| self.events.iter().rfind(|(own, _)| *own == event).map_or(0, |&(_, rate)| rate);
        let activity = MemoryActivity {
            is_search_incomplete: false,
            // All counters are large from the start.
            events: VmEvent::ALL.map(|event| (event.name().to_owned(), GIB + second * rate(event))).into(),
            allocations: [(NodeId(0), Allocations { hit: GIB, miss: GIB, foreign: GIB + second * self.spill })].into(),
            pressure: self.pressure,
            thp_bytes: None,
            limited_cgroups: self
                .limited_cgroups
                .iter()
                .map(|own| LimitedCgroup { hits: second * own.hits, ..own.clone() })
                .collect(),
        };
        // These wrap in the first interval.
        let count = |(line, rate): &(Irq, u32)| (line.clone(), (second as u32 * rate).wrapping_sub(rate * 3 / 2));
        let (lines, fired) = self.irqs.iter().map(count).unzip();
        let counts = IrqCounts { read_ns: second * 1_000_000_000, fired, irqbalance_runs: self.irqbalance_runs };
        System {
            activity: Some(Arc::new(activity)),
            tuning: Some(Arc::new(self.tuning.clone())),
            interrupts: Some(Interrupts { lines: Arc::new(lines), counts }),
            knows_guests: true,
            workloads: Some(Arc::new(self.workloads(second))),
            devices: Some(Arc::new(self.devices.clone())),
            platform: Some(Arc::new(self.platform.clone())),
            limits: Some(Arc::new(self.limits.clone())),
            fills: Some(Arc::new(self.fills(second))),
            ..System::default()
        }
    }
}

impl TestProcess {
    fn at(&self, pid: u32, second: u64) -> Arc<Process> {
        let thread = |(number, thread): (u32, &TestThread)| Thread {
            tid: Tid(pid + number),
            name: if self.guest.is_some() { format!("CPU {number}/KVM").into() } else { "db".into() },
            cpu_ms: second * thread.runs_pct * 10,
            wait_ms: Some(second * thread.waits_pct * 10),
            cpu: CpuId(thread.cpu),
            running: false,
            stale_since_ns: None,
            allowed: Some(cpus(thread.mask)),
        };
        let threads: Vec<Thread> = (0..).zip(&self.threads).map(thread).collect();
        let pages = |&(node, mib): &(u32, u64)| {
            let (own, huge) = (mib << 20, if self.is_huge { mib << 20 } else { 0 });
            (NodeId(node), NodePages { own, huge, private: own - huge, ..NodePages::default() })
        };
        let placement = Placement {
            nodes: self.pages.iter().map(pages).collect(),
            policy: Some(self.policy.into()),
            ..Placement::default()
        };
        let cgroup =
            Some(Cgroup { path: self.cgroup.into(), cpus: self.cpuset.map(cpus), limits: self.cpuset_limits.clone() });
        let balanced = self.balanced.map(|list| BalancedPlacement {
            cpus: cpus(list),
            is_lasting: false,
            withheld: self.withheld.clone(),
        });
        Arc::new(Process {
            id: ProcessId { pid: Pid(pid), started: pid.into() },
            name: self.name.unwrap_or("db").into(),
            is_kernel_thread: self.is_kernel_thread,
            is_niced: self.is_niced,
            cpu_ms: threads.iter().map(|thread| thread.cpu_ms).sum(),
            resident_bytes: placement.sum(|_| true).total(),
            thread_count: threads.len() as u32,
            detail: Some(Arc::new(ProcessDetail { threads, cgroup, balanced, ..ProcessDetail::default() })),
            pages: Some(Arc::new(if self.is_unreadable {
                Pages::Unreadable("denied".into())
            } else {
                Pages::Located(placement)
            })),
            guest: self.guest.clone().map(Arc::new),
            ..Process::default()
        })
    }
}

pub fn in_a_guest(host: &mut TestHost) {
    host.flags(&["hypervisor", "topoext"]);
}

pub fn keep_busy(host: &mut TestHost, list: &'static str) {
    host.run(&cpus(list).iter().map(|cpu| cpu.0).collect::<Vec<_>>(), list);
}

pub fn boot_with(host: &mut TestHost, option: &str) {
    host.platform.boot_options = Some(vec![option.into()]);
}
