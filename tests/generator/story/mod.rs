//! A minute in the life of a modelled machine. A database is confined to one overloaded CCD, far from its memory.
//! Halfway through it is re-pinned to the node that holds its pages. Every number here is made up.

mod backdrop;
mod hardware;
mod traffic;
mod workloads;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use epyctop::internals::ids::{CpuId, CpuSet, NodeId, Pid, ProcessId, Tid};
use epyctop::internals::sample::{
    Cgroup, ClockCounters, CpuSample, Energy, Guest, Host, Idle, MetricSources, NodePages, Pages, Placement, Process,
    ProcessDetail, Sample, SourceStatus, Stamp, System, Temperature, Thread, Ticks,
};
use epyctop::internals::topology::{Level, Part, Topology};

pub const SECONDS: usize = 60;
const CURE_AT: u64 = 30;
const START: &str = "2026-01-05T14:02:00Z";
const TSC_MHZ: u64 = 2500;
const NANOS: u64 = 1_000_000_000;
const MIB: u64 = 1 << 20;
const DATABASE: u32 = 4121;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Incident {
    #[default]
    RemoteMemory,
    /// A solver fills one socket and its memory channels. Halfway through it is restarted on both sockets.
    Bandwidth,
    /// All is well, except that a backup crowds the web server's CCD from one second until another.
    #[allow(dead_code, reason = "only the benchmark of a history has it")]
    Backup { from: u64, until: u64 },
}

struct Actor {
    pid: u32,
    name: &'static str,
    user: &'static str,
    threads: usize,
    /// Its threads take these in turn.
    cpus: Vec<CpuId>,
    allowed: CpuSet,
    /// The percentage of a CPU that a thread wants, lowest and highest.
    appetite: (u64, u64),
    /// Instructions in a hundred cycles.
    ipc: u64,
    mib_by_node: Vec<(NodeId, u64)>,
    /// Its threads are then vCPUs, each pinned to its CPU.
    guest: Option<String>,
}

impl Incident {
    fn is_cured(self, second: u64) -> bool {
        matches!(self, Self::Backup { .. }) || second.saturating_sub(1) % (SECONDS as u64) >= CURE_AT
    }
}

/// The same for the same arguments, and otherwise unrelated.
pub fn noise(a: u64, b: u64, range: u64) -> u64 {
    let mixed = (a.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ b).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    ((mixed ^ mixed >> 31).wrapping_mul(0x94d0_49bb_1331_11eb) >> 33) % range
}

fn cast(incident: Incident, topology: &Topology, second: u64) -> Vec<Actor> {
    let ccds: Vec<Part> = topology.parts(Level::Ccd).collect();
    let of = |ccds: &[Part]| CpuSet::union_of(ccds.iter().map(|&ccd| topology.cpus_of(ccd)));
    let node_of = |cpus: &CpuSet| topology.nodes_of(cpus).first().unwrap_or_default();
    let actor = |pid, name, user, threads, allowed: CpuSet, appetite, ipc, mib| Actor {
        cpus: allowed.iter().collect(),
        mib_by_node: vec![(node_of(&allowed), mib)],
        pid,
        name,
        user,
        threads,
        allowed,
        appetite,
        ipc,
        guest: None,
    };
    let guest = |pid, name, vcpus, ccd: Part, appetite, mib| {
        let cores = topology.numbers_of(Level::Core, topology.cpus_of(ccd));
        let cpus = cores.iter().flat_map(|core| topology.cpus_of(Level::Core.part(core)).iter()).collect();
        let process = actor(pid, "qemu-system-x86", "libvirt-qemu", vcpus, of(&[ccd]), appetite, 120, mib);
        Actor { cpus, guest: Some(name), ..process }
    };
    let (cramped, far) = (of(&ccds[1..2]), node_of(&of(&ccds[ccds.len() - 1..])));
    let roomy = topology.node(far).map(|node| node.cpus.clone()).unwrap_or_default();
    let (home, ipc) = if incident.is_cured(second) { (roomy, 142) } else { (cramped.clone(), 58) };
    let database = Actor {
        mib_by_node: vec![(node_of(&cramped), 3_200), (far, 37_700)],
        ..actor(DATABASE, "mysqld", "mysql", cramped.len() * 2, home, (70, 95), ipc, 0)
    };
    let idler = |pid, name| actor(pid, name, "root", 1, topology.online().clone(), (0, 0), 100, 12);
    let mut cast = vec![
        idler(1, "systemd"),
        idler(712, "sshd"),
        actor(980, "nginx", "www-data", 6, of(&ccds[..1]), (8, 40), 110, 420),
    ];
    if incident == Incident::Bandwidth {
        let (all, first) = (topology.online(), topology.cpus_of(Level::Socket.part(0)));
        let cpus = if incident.is_cured(second) { topology.without_smt(all) } else { first.clone() };
        let nodes = topology.nodes_of(&cpus);
        let mib_by_node = nodes.iter().map(|node| (node, 180_000 / nodes.len() as u64)).collect();
        let (pid, ipc) = if incident.is_cured(second) { (7000, 96) } else { (6000, 48) };
        cast.truncate(2);
        cast.push(Actor { mib_by_node, ..actor(pid, "solver", "cfd", cpus.len(), cpus, (97, 100), ipc, 0) });
        return cast;
    }
    // The first CCDs after the database's take turns at batch jobs, on one thread of each core, and guests.
    for (pid, (index, &ccd)) in (2210..).step_by(101).zip(ccds[..ccds.len() * 7 / 16].iter().enumerate().skip(2)) {
        let cpus = of(&[ccd]);
        cast.push(match index % 3 {
            0 => guest(pid, format!("web-{}", index / 3), cpus.len(), ccd, (0, 40), 32_900),
            _ => actor(pid, "java", "etl", cpus.len() / 2, cpus, (20, 95), 165, 18_300),
        });
    }
    match incident {
        Incident::Backup { from, until } => {
            let cpus = of(&ccds[..1]);
            let backup = actor(9000, "backup", "root", cpus.len() * 2, cpus, (90, 100), 70, 900);
            cast.push(database);
            cast.extend((from..until).contains(&second).then_some(backup));
        }
        // The guest was pinned without a look at the others.
        _ => cast.extend([guest(3960, "build".into(), 4, ccds[3], (2, 12), 8_300), database]),
    }
    cast
}

#[derive(Default)]
struct Stage {
    incident: Incident,
    /// The seconds since the sample before.
    step: u64,
    traffic: traffic::TrafficMeters,
    cpus: BTreeMap<CpuId, CpuSample>,
    /// Running, and waiting.
    thread_ms: HashMap<Tid, (u64, u64)>,
    microjoules: HashMap<Part, u64>,
}

/// What ran on one CPU in one second.
#[derive(Clone, Copy, Default)]
struct Work {
    wanted_pct: u64,
    ipc: u64,
}

impl Actor {
    fn threads(&self, second: u64) -> impl Iterator<Item = (Tid, CpuId, u64)> {
        (0..self.threads).map(move |index| {
            let (tid, (least, most)) = (self.pid + index as u32 + u32::from(self.guest.is_some()), self.appetite);
            // A slow tide common to all its threads, and a share of their own.
            let tide = (second + u64::from(self.pid)) % 24;
            let level = tide.min(24 - tide) * 4 + noise(tid.into(), second / 3, 53);
            (Tid(tid), self.cpus[index % self.cpus.len()], least + (most - least) * level / 100)
        })
    }

    fn placement(&self, second: u64) -> Placement {
        let pages = |mib: u64| {
            let (heap, stack) = (mib * MIB / 64, 132 << 10);
            let huge = if self.guest.is_some() { mib >> 10 << 30 } else { 0 };
            let heap = if huge > 0 { heap / 16 } else { heap };
            let (private, own) = (mib * MIB - huge - heap - stack, mib * MIB - 6 * MIB);
            NodePages { huge, heap, stack, private, own, shared: 0, gigantic: huge }
        };
        let nodes = self.mib_by_node.iter().map(|&(node, mib)| (node, pages(mib))).collect();
        Placement {
            read_ns: second / 10 * 10 * NANOS,
            nodes,
            is_sampled: false,
            policy: Some("default".into()),
            segments: Vec::new(),
        }
    }
}

impl Stage {
    fn process(&mut self, actor: &Actor, work: &HashMap<CpuId, Work>, second: u64) -> Arc<Process> {
        let step = self.step;
        let thread = |(tid, cpu, wanted_pct): (Tid, CpuId, u64)| {
            let (cpu_ms, wait_ms) = self.thread_ms.entry(tid).or_default();
            let got_pct = wanted_pct * 100 / work[&cpu].wanted_pct.max(100);
            (*cpu_ms, *wait_ms) = (*cpu_ms + got_pct * 10 * step, *wait_ms + (wanted_pct - got_pct) * 10 * step);
            let (name, allowed) = match actor.guest {
                Some(_) => (format!("CPU {}/KVM", tid.0 - actor.pid - 1).into(), Some(CpuSet::single(cpu))),
                None => (actor.name.into(), Some(actor.allowed.clone())),
            };
            Thread {
                tid,
                name,
                cpu_ms: *cpu_ms,
                wait_ms: Some(*wait_ms),
                cpu,
                running: wanted_pct > 50,
                allowed,
                stale_since_ns: None,
            }
        };
        let threads: Vec<Thread> = actor.threads(second).map(thread).collect();
        let read_ns = if actor.appetite.1 > 0 { second * NANOS } else { 0 };
        let path = match &actor.guest {
            Some(name) => format!("/machine.slice/machine-qemu-{}-{name}.scope", actor.pid),
            None if actor.pid == 1 => "/init.scope".into(),
            None if actor.name == "java" => format!("/kubepods/pod{:08x}", noise(actor.pid.into(), 0, 1 << 31)),
            None => format!("/system.slice/{}.service", actor.name),
        };
        let cgroup = Some(Cgroup { path: path.into(), ..Cgroup::default() });
        let memory_bytes = Some(actor.mib_by_node[0].1 >> 10 << 30);
        let guest =
            |name| Arc::new(Guest { name: Some(name), memory_bytes, threads_per_core: Some(2), ..Guest::default() });
        Arc::new(Process {
            id: ProcessId { pid: Pid(actor.pid), started: actor.pid.into() },
            parent: Pid(u32::from(actor.pid != 1)),
            name: actor.name.into(),
            user: actor.user.into(),
            is_kernel_thread: false,
            is_niced: false,
            modes: None,
            wait_ms: None,
            read_ns,
            cpu_ms: threads.iter().map(|thread| thread.cpu_ms).sum(),
            resident_bytes: actor.mib_by_node.iter().map(|(_, mib)| mib * MIB).sum(),
            thread_count: threads.len() as u32,
            cpu: threads[0].cpu,
            guest: actor.guest.as_ref().map(From::from).map(guest),
            pages: Some(Arc::new(Pages::Located(actor.placement(second)))),
            detail: Some(Arc::new(ProcessDetail {
                unit_placement: Default::default(),
                balanced: None,
                read_ns,
                threads,
                cgroup,
                memory_nodes: None,
            })),
        })
    }

    /// Advances one CPU's counters by a step, and returns its share of the core's power in milliwatts.
    fn run(&mut self, cpu: CpuId, work: Work, mhz: u64, second: u64) -> u64 {
        let busy_permille = (work.wanted_pct * 10).clamp(1 + u64::from(cpu.0) % 3, 1000);
        let (step, busy_ms) = (self.step, busy_permille * self.step);
        let idle_micros = (1000 * step - busy_ms) * 1000;
        let shallow_micros = if work.wanted_pct > 0 { idle_micros / 4 } else { 2000 * step };
        let sample = self.cpus.entry(cpu).or_default();
        let (clock, ticks) = (sample.clock.unwrap_or_default(), sample.ticks.unwrap_or_default());
        let booked = sample.idle.take().map_or(vec![0; 3], |idle| idle.micros);
        let cycles = mhz * 1000 * busy_ms;
        *sample = CpuSample {
            cpu,
            clock: Some(ClockCounters {
                stamp: Stamp { at_ns: second * NANOS, epoch: 0 },
                tsc: clock.tsc + TSC_MHZ * 1_000_000 * step,
                mperf: clock.mperf + TSC_MHZ * 1000 * busy_ms,
                aperf: clock.aperf + cycles,
                instructions: Some(clock.instructions.unwrap_or(0) + cycles / 100 * work.ipc.max(45)),
            }),
            ticks: Some(Ticks { busy: ticks.busy + busy_ms / 10, idle: ticks.idle + 100 * step - busy_ms / 10 }),
            idle: Some(Idle {
                micros: vec![0, booked[1] + shallow_micros, booked[2] + idle_micros - shallow_micros],
                resting: 2,
            }),
            ..CpuSample::default()
        };
        20 + busy_permille * 17 / 10
    }

    fn meter(&mut self, part: Part, milliwatts: u64, second: u64) -> Option<Energy> {
        let microjoules = self.microjoules.entry(part).or_default();
        *microjoules += milliwatts * 1000 * self.step;
        Some(Energy { stamp: Stamp { at_ns: second * NANOS, epoch: 0 }, microjoules: *microjoules })
    }

    fn second(&mut self, setting: &Sample, second: u64) -> Sample {
        let topology = &setting.topology;
        let actors = cast(self.incident, topology, second);
        let mut work: HashMap<CpuId, Work> = HashMap::new();
        for actor in &actors {
            for (_, cpu, wanted_pct) in actor.threads(second) {
                let work = work.entry(cpu).or_default();
                *work = Work { wanted_pct: work.wanted_pct + wanted_pct, ipc: actor.ipc };
            }
        }
        let work_on = |cpu| work.get(&cpu).copied().unwrap_or_default();
        let mut temperatures = Vec::new();
        for socket in topology.parts(Level::Socket) {
            let mut socket_milliwatts = 118_000;
            for core in topology.parts(Level::Core).filter(|&core| topology.lineage(core).any(|part| part == socket)) {
                let cpus = topology.cpus_of(core);
                let mhz = 4100 - 2 * cpus.iter().map(|cpu| work_on(cpu).wanted_pct.min(100)).sum::<u64>();
                let milliwatts = cpus.iter().map(|cpu| self.run(cpu, work_on(cpu), mhz, second)).sum();
                socket_milliwatts += milliwatts;
                let energy = self.meter(core, milliwatts, second);
                self.cpus.entry(cpus.first().unwrap_or_default()).or_default().core_energy = energy;
            }
            let energy = self.meter(socket, socket_milliwatts, second);
            self.cpus.entry(topology.cpus_of(socket).first().unwrap_or_default()).or_default().socket_energy = energy;
            let millidegrees = (30_000 + socket_milliwatts as i32 / 7).min(86_000);
            temperatures.push(Temperature { chip: socket.number(), ccd_slot: None, millidegrees });
        }
        let processes = Vec::from_iter(actors.iter().map(|actor| self.process(actor, &work, second)));
        let workloads = Some(Arc::new(workloads::of(&processes, second)));
        let mut sample = Sample {
            time: START.parse::<jiff::Timestamp>().ok().map(|start| start + std::time::Duration::from_secs(second)),
            at_ns: second * NANOS,
            scanned_ns: second * NANOS,
            cpus: self.cpus.values().cloned().collect(),
            processes,
            temperatures,
            system: System { workloads, ..backdrop::system(setting, self.incident, second) },
            ..setting.clone()
        };
        if self.incident == Incident::Bandwidth {
            self.traffic.add(&mut sample, |cpu| work_on(cpu).wanted_pct, second);
        }
        sample
    }
}

/// The samples of the story at these seconds, on the machine of a sysroot. It repeats without end.
pub fn tell<S>(incident: Incident, sysroot: &Sample, seconds: S) -> impl Iterator<Item = Sample> + use<S>
where
    S: Iterator<Item = u64>,
{
    let modelled = SourceStatus::using("modelled");
    let [clock, ipc, cstate, power, core_power, temperature] = std::array::repeat(modelled.clone());
    let [l3, dram, fills, limits] =
        std::array::repeat(if incident == Incident::Bandwidth { modelled } else { SourceStatus::default() });
    let sources = MetricSources { clock, ipc, cstate, power, core_power, temperature, l3, dram, fills, limits };
    let host = Host { sources, ..Host::clone(&sysroot.host) };
    let (devices, platform) = (hardware::devices(&sysroot.topology), hardware::platform(sysroot));
    let system = System { devices: Some(devices.into()), platform: Some(platform.into()), ..sysroot.system.clone() };
    let setting = Sample { host: Arc::new(host), system, ..sysroot.clone() };
    let mut stage = Stage { incident, ..Stage::default() };
    let mut last = None;
    seconds.map(move |second| {
        stage.step = last.replace(second).map_or(1, |last| second - last);
        stage.second(&setting, second)
    })
}
