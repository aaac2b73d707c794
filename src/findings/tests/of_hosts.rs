//! The trials of the rules on processes, memory, interrupts, power and the platform.

use super::RuleTest;
use super::world::{ALL, GIB, TestHost};
use crate::ids::{CpuId, IrqId};
use crate::sample::VmEvent::*;
use crate::sample::{CpusetLimit, Irq, LimitedCgroup, Pressure};
use crate::testing::cpus;

fn in_a_guest(world: &mut TestHost) {
    world.flags(&["hypervisor", "topoext"]);
}

fn fill_node_0(world: &mut TestHost) {
    world.memory[0].free_bytes = Some(GIB);
}

fn keep_busy(world: &mut TestHost, list: &'static str) {
    world.run(&cpus(list).iter().map(|cpu| cpu.0).collect::<Vec<_>>(), list);
}

fn disable(world: &mut TestHost, state: usize, list: &str) {
    world.tuning.disabled_states.as_mut().unwrap()[state] = cpus(list);
}

fn govern(world: &mut TestHost, driver: &str, governor: &str) {
    (world.host.cpufreq_driver, world.tuning.governors) = (Some(driver.into()), [(governor.into(), cpus(ALL))].into());
}

fn boot_with(world: &mut TestHost, option: &str) {
    world.tuning.boot_options = Some(vec![option.into()]);
}

/// The first process gets CPUs 0-1 from its parent cgroup.
fn limit_by_parent(world: &mut TestHost, is_v1: bool) {
    let limit = |path: &str, list| CpusetLimit { path: path.into(), is_v1, cpus: cpus(list) };
    let actor = &mut world.actors[0];
    (actor.cpuset, actor.cgroup) = (Some("0-1"), "/db.slice/pg.service");
    actor.cpuset_limits =
        vec![limit("/db.slice", "0-1"), limit("/db.slice/pg.service", if is_v1 { "0-1" } else { ALL })];
}

fn limit_memory(world: &mut TestHost, hits: u64, some: u32) {
    (world.events, world.pressure) = (Vec::new(), Some(Pressure { some: 20, full: 0 }));
    let pressure = Some(Pressure { some, full: 0 });
    world.limited_cgroups = vec![LimitedCgroup { path: "/db.slice".into(), is_v1: false, hits, pressure }];
}

/// Six channels on each socket do not divide among four nodes.
fn siena_at_nps4(world: &mut TestHost) {
    world.node_per_l3(12);
    world.inventory.cpus.iter_mut().for_each(|cpu| cpu.package.as_mut().unwrap().leader = CpuId(0));
    (world.inventory.processor.model, world.inventory.processor.name) = (0xa0, Some("AMD EPYC 8534P".into()));
    world.tuning.filled_channels = Some(6);
}

const BAN_CPU_8: &str =
    "echo IRQBALANCE_BANNED_CPULIST=8 | tee -a /etc/[ds]*/irqbalance && systemctl restart irqbalance";

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "remote-memory",
        spoil: |w| w.run(&[0, 1], "0-3").pages = vec![(0, 20), (1, 380)],
        fires: ["warn", "db 100 runs on node 0, but 95% of its own 400 MiB lies on node 1", "epyctop pin 100 node:1"],
        variants: &[
            (|w| keep_busy(w, "8-15,24-31"), ["warn", "95%", "epyctop pin 100 node:0 --migrate"]),
            (|w| w.inventory.nohz_full = cpus("12-15,28-31"), ["warn", "95%", "epyctop pin 100 ccd:2"]),
            (
                |w| {
                    w.node_per_l3(12);
                    w.actors[0].pages = vec![(2, 400)];
                },
                ["note", "lies on node 2", "epyctop pin 100 node:2"],
            ),
            (|w| w.actors[0].cpuset = Some("0-3"), ["warn", "95%", "epyctop pin 100 0-3 --migrate"]),
            (|w| w.actors[0].pages[0].1 = 300, ["warn", "56%", "epyctop pin 100 node:1 --migrate"]),
            (
                |w| w.inventory.cpus.iter_mut().for_each(|cpu| cpu.package.as_mut().unwrap().leader = CpuId(0)),
                ["note", "95%", "epyctop pin 100 node:1"],
            ),
        ],
        silent_when: &[
            |w| w.actors[0].policy = "interleave:0-1",
            |w| {
                w.node_per_l3(11);
                w.actors[0].pages = vec![(2, 400)];
            },
            |w| w.actors[0].pages = vec![(2, 400)],
            |w| w.inventory.nodes[0].has_memory = false,
            |w| w.actors[0].guest = Some(Default::default()),
            |w| w.actors[0].pages = vec![(1, 63)],
            |w| w.actors[0].pages = vec![(0, 200), (1, 200)],
            |w| w.actors[0].threads[1].cpu = 8,
            |w| w.load(40),
        ],
    },
    RuleTest {
        rule: "single-cpu-binding",
        spoil: |w| _ = w.run(&[1, 1, 1, 1], "1"),
        fires: ["warn", "db 100 has 4 busy threads bound to CPU 1, where each gets 25%", "epyctop pin 100 ccd:0"],
        variants: &[
            (
                |w| (w.actors[0].threads[3].cpu, w.actors[0].threads[3].mask) = (9, "9"),
                ["warn", "3 busy", "for tid in 100 101 102; do epyctop pin 100 ccd:0 --tid $tid; done"],
            ),
            (|w| keep_busy(w, "0,2-3,16-19"), ["warn", "4 busy", "epyctop pin 100 node:0"]),
        ],
        silent_when: &[
            |w| w.actors[0].threads.iter_mut().zip(["0", "1", "2", "3"]).for_each(|(thread, mask)| thread.mask = mask),
            |w| w.actors[0].is_kernel_thread = true,
            |w| w.actors[0].cpuset = Some("1"),
            |w| w.load(20),
        ],
    },
    RuleTest {
        rule: "oversubscribed-cpus",
        spoil: |w| _ = w.run(&[0, 0, 1, 1, 1], "0-1"),
        fires: ["warn", "5 busy threads of db 100 queue on CPU 0-1", "epyctop pin 100 ccd:0"],
        variants: &[
            (
                |w| _ = w.run(&[0, 0, 0, 1], "0-1"),
                ["warn", "9 busy threads of db 100 and 1 more", "epyctop pin 100,200 node:0"],
            ),
            (
                |w| (w.actors[0].cpuset, w.actors[0].cgroup) = (Some("0-1"), "/jobs/a b"),
                ["note", "its cpuset allows no more", "echo 0-3,16-19 > '/sys/fs/cgroup/jobs/a b/cpuset.cpus'"],
            ),
            (
                |w| limit_by_parent(w, false),
                ["note", "cpuset", "systemctl set-property -- db.slice AllowedCPUs=0-3,16-19"],
            ),
            (
                |w| limit_by_parent(w, true),
                [
                    "note",
                    "cpuset",
                    "echo 0-3,16-19 > /sys/fs/cgroup/cpuset/db.slice/cpuset.cpus && \
                     echo 0-3,16-19 > /sys/fs/cgroup/cpuset/db.slice/pg.service/cpuset.cpus",
                ],
            ),
        ],
        silent_when: &[
            |w| keep_busy(w, "2-29"),
            |w| w.inventory.nohz_full = cpus("2-31"),
            |w| w.inventory.partitioned = cpus("2-31"),
            |w| w.load(30),
            |w| w.actors[0].threads.iter_mut().for_each(|thread| (thread.cpu, thread.mask) = (0, "0")),
            |w| w.actors[0].threads.iter_mut().for_each(|thread| thread.mask = ALL),
        ],
    },
    RuleTest {
        rule: "smt-contention",
        spoil: |w| _ = w.run(&[2, 18], ALL),
        fires: ["note", "core 2 are 100% used, while node 0 has 7 whole cores idle", "epyctop pin 100 node:0 --spread"],
        variants: &[],
        silent_when: &[
            |w| w.inventory.online = cpus("0-15"),
            |w| keep_busy(w, "0-1,3-7"),
            |w| w.actors[0].guest = Some(Default::default()),
            in_a_guest,
        ],
    },
    RuleTest {
        rule: "node-pressure",
        spoil: |w| {
            fill_node_0(w);
            w.spill = 4000;
        },
        fires: [
            "note",
            "node 0 has 1.6% free while node 1 has 75%: 4000 allocations/s",
            "numactl --interleave=0,1 COMMAND",
        ],
        variants: &[
            (
                |w| (w.spill, w.events) = (0, vec![(KswapdScans, 600), (DirectScans, 500)]),
                ["warn", "scans 1100 pages/s, 500 of them directly", "numactl --interleave=0,1 COMMAND"],
            ),
            (|w| w.run(&[0], "0-3").pages = vec![(0, 60_000)], ["note", "node 0", "epyctop pin 100 all"]),
        ],
        silent_when: &[
            |w| w.spill = 0,
            |w| w.memory[0].file_bytes = Some(50 * GIB),
            |w| (w.memory[0].total_bytes, w.memory[0].free_bytes) = (0, Some(0)),
            |w| w.memory.iter_mut().for_each(|node| node.free_bytes = Some(GIB)),
        ],
    },
    RuleTest {
        rule: "memory-stall",
        spoil: |w| (w.events, w.pressure) = (vec![(DirectScans, 2000)], Some(Pressure { some: 2400, full: 0 })),
        fires: [
            "warn",
            "2000 pages/s, and tasks stall on memory for 24%",
            "ps -eo pid,rss,cgroup,comm --sort=-rss | head",
        ],
        variants: &[
            (
                |w| {
                    w.pressure = None;
                    w.events.push((MajorFaults, 150));
                },
                ["warn", "150 major faults/s", "ps -eo pid,rss,cgroup,comm --sort=-rss | head"],
            ),
            (
                |w| limit_memory(w, 800, 3100),
                [
                    "warn",
                    "/db.slice hits its memory limit 800 times/s, and tasks stall on memory for 31%",
                    "grep . /sys/fs/cgroup/db.slice/memory.{current,high,max}",
                ],
            ),
        ],
        silent_when: &[
            |w| limit_memory(w, 0, 3100),
            |w| limit_memory(w, 800, 200),
            |w| w.events = vec![(KswapdScans, 2000)],
            fill_node_0,
            |w| w.pressure = None,
        ],
    },
    RuleTest {
        rule: "zone-reclaim",
        spoil: |w| w.tuning.zone_reclaim_mode = Some(1),
        fires: ["note", "vm.zone_reclaim_mode is 1", "sysctl vm.zone_reclaim_mode=0"],
        variants: &[(|w| w.events = vec![(DirectScans, 30)], ["warn", "30 pages/s", "sysctl vm.zone_reclaim_mode=0"])],
        silent_when: &[TestHost::one_node],
    },
    RuleTest {
        rule: "uneven-memory",
        spoil: |w| w.memory[1].total_bytes = 32 * GIB,
        fires: ["note", "node 1 has 32 GiB, and node 0 has 64 GiB", "dmidecode --type 17 | grep -E 'Size|Locator'"],
        variants: &[(
            |w| (w.memory[1].total_bytes, w.tuning.filled_channels) = (64 * GIB, Some(12)),
            ["note", "only 12 of 16", "dmidecode --type 17 | grep -E 'Size|Locator'"],
        )],
        silent_when: &[
            |w| (w.memory[1].total_bytes, w.memory[2].total_bytes) = (63 * GIB, GIB),
            in_a_guest,
            siena_at_nps4,
        ],
    },
    RuleTest {
        rule: "irq-remote",
        spoil: |w| w.irqs[0].0.lands_on = cpus("3"),
        fires: [
            "note",
            "eth0 sits on node 1, but 5000 interrupts/s",
            "echo 8-15,24-31 > /proc/irq/40/smp_affinity_list",
        ],
        variants: &[],
        silent_when: &[
            |w| w.irqs[0].0.device.as_mut().unwrap().node = None,
            |w| w.irqs = (0..32).map(|number| (Irq { id: IrqId(number), ..w.irqs[0].0.clone() }, 5000)).collect(),
            |w| w.irqs[0].0.is_managed = true,
            |w| w.irqs[0].0.name = "vfio-msix[3](0000:41:00.0)".into(),
            |w| w.inventory.nohz_full = cpus("8-15,24-31"),
            |w| w.irqs[0].1 = 900,
        ],
    },
    RuleTest {
        rule: "irqbalance",
        spoil: |w| {
            w.irqbalance_runs = true;
            w.guest("web", &["8"]);
        },
        fires: ["note", "IRQ 40 (eth0-0) fires 5000/s on CPU 8, which is pinned", BAN_CPU_8],
        variants: &[(|w| w.inventory.nohz_full = cpus("8"), ["note", "reserved", BAN_CPU_8])],
        silent_when: &[
            |w| w.actors.clear(),
            |w| w.irqbalance_runs = false,
            |w| w.irqs[0].0.name = "vfio-msi[0]".into(),
        ],
    },
    RuleTest {
        rule: "governor",
        spoil: |w| {
            govern(w, "acpi-cpufreq", "ondemand");
            w.run(&[4], ALL).threads[0].runs_pct = 40;
            w.mhz = 1500;
        },
        fires: ["note", "CPU 4 is 40% used and runs at 1500 of 4000 MHz", "cpupower frequency-set -g performance"],
        variants: &[
            (
                |w| w.tuning.preferences = [("balance_power".into(), cpus(ALL))].into(),
                [
                    "note",
                    "CPU 4",
                    "echo performance | tee /sys/devices/system/cpu/cpu*/cpufreq/energy_performance_preference",
                ],
            ),
            (
                |w| w.tuning.preferences = [("performance".into(), cpus(ALL))].into(),
                ["note", "CPU 4", "cpupower frequency-set -g performance"],
            ),
        ],
        silent_when: &[
            |w| keep_busy(w, "0-1"),
            |w| w.tuning.clock_limits = [(1_500_000, cpus(ALL))].into(),
            |w| w.actors.clear(),
            |w| w.mhz = 3000,
            |w| w.tuning.governors.clear(),
            |w| w.load(95),
            in_a_guest,
        ],
    },
    RuleTest {
        rule: "frequency-capped",
        spoil: |w| {
            govern(w, "acpi-cpufreq", "powersave");
            w.run(&[4], ALL);
        },
        fires: ["warn", "CPU 4 is 100% used", "cpupower frequency-set -g performance"],
        variants: &[
            (
                |w| {
                    govern(w, "acpi-cpufreq", "performance");
                    w.tuning.boost = Some(false);
                },
                ["note", "boost is off", "echo 1 > /sys/devices/system/cpu/cpufreq/boost"],
            ),
            (
                |w| govern(w, "amd-pstate", "powersave"),
                ["warn", "amd-pstate's powersave", "cpupower frequency-set -g performance"],
            ),
            (
                |w| {
                    govern(w, "amd-pstate-epp", "performance");
                    w.tuning.clock_limits = [(2_000_000, cpus("4-5"))].into();
                },
                ["note", "at 2000 of 4000 MHz", "cpupower -c 4-5 frequency-set -u 4000000"],
            ),
        ],
        silent_when: &[|w| govern(w, "amd-pstate-epp", "powersave"), |w| w.load(70), in_a_guest],
    },
    RuleTest {
        rule: "cstate-siblings",
        spoil: |w| disable(w, 2, "3,5,21"),
        fires: [
            "warn",
            "C2 is disabled on CPU 3, but not on its SMT sibling, CPU 19",
            "cpupower -c 3,19 idle-set -d 2",
        ],
        variants: &[],
        silent_when: &[|w| disable(w, 2, "3,19"), |w| w.inventory.online = cpus("0-18,20-31")],
    },
    RuleTest {
        rule: "idle-polling",
        spoil: |w| w.idle_state = 0,
        fires: ["note", "100% of their time polling", "tuned-adm profile throughput-performance"],
        variants: &[
            (|w| disable(w, 2, ALL), ["note", "C2 is disabled on all 32", "cpupower idle-set -E"]),
            (|w| boot_with(w, "idle=poll"), ["note", "idle=poll", "grep -rn idle=poll /etc/default/grub* /etc/tuned"]),
        ],
        silent_when: &[
            |w| w.tuning.idle_driver = Some("haltpoll".into()),
            |w| {
                boot_with(w, "idle=poll");
                w.inventory.isolated = cpus("2-31");
            },
            |w| w.idle_state = 1,
        ],
    },
    RuleTest {
        rule: "thp-off",
        spoil: |w| (w.tuning.thp, w.run(&[0], ALL).pages) = (Some("never".into()), vec![(0, 2048)]),
        fires: ["note", "db 100 works on 2 GiB", "echo always > /sys/kernel/mm/transparent_hugepage/enabled"],
        variants: &[],
        silent_when: &[
            |w| w.tuning.thp = Some("madvise".into()),
            |w| w.guest("web", &["1"]).is_huge = true,
            |w| w.actors[0].is_huge = true,
        ],
    },
    RuleTest {
        rule: "thp-churn",
        spoil: |w| w.events = vec![(ThpMappingSplits, 150), (ThpFaults, 120)],
        fires: [
            "note",
            "120 huge pages/s are made, and 150 are split",
            "echo madvise > /sys/kernel/mm/transparent_hugepage/enabled",
        ],
        variants: &[],
        silent_when: &[|w| w.events.clear(), |w| w.events.truncate(1)],
    },
    RuleTest {
        rule: "numa-balancing",
        spoil: |w| w.events = vec![(HintFaults, 2000), (LocalHintFaults, 1960)],
        fires: ["note", "2000 faults/s, 98% of them", "sysctl kernel.numa_balancing=0"],
        variants: &[
            (|w| w.tuning.memory_tiering = true, ["note", "2000 faults/s", "sysctl kernel.numa_balancing=2"]),
            (
                |w| {
                    w.events.pop();
                    w.run(&[0], "0-3");
                },
                ["note", "all busy work is pinned", "sysctl kernel.numa_balancing=0"],
            ),
            (
                |w| (w.tuning.numa_balancing, w.run(&[0], ALL).pages) = (Some(false), vec![(1, 400)]),
                ["note", "db 100 is unbound", "sysctl kernel.numa_balancing=1"],
            ),
        ],
        silent_when: &[
            |w| w.events.clear(),
            |w| _ = w.guest("web", &[ALL]),
            |w| {
                w.events.pop();
                w.run(&[0], ALL);
            },
            |w| (w.tuning.numa_balancing, w.run(&[0], "0-3").pages) = (Some(false), vec![(1, 400)]),
        ],
    },
    RuleTest {
        rule: "mitigations-off",
        spoil: |w| boot_with(w, "mitigations=off"),
        fires: ["note", "mitigations=off is on the boot line", "grep . /sys/devices/system/cpu/vulnerabilities/*"],
        variants: &[],
        silent_when: &[|w| boot_with(w, "mitigations=auto,nosmt")],
    },
    RuleTest {
        rule: "old-kernel",
        spoil: |w| w.host.kernel = Some("5.4.0-150-generic".into()),
        fires: ["note", "5.4.0-150-generic is older than 5.18, and a node has 2 L3s", "epyctop run ccx:0 -- COMMAND"],
        variants: &[],
        silent_when: &[
            |w| w.host.kernel = Some("5.14.21-150400.24.63-default".into()),
            |w| w.host.kernel = Some("5.18.0".into()),
            TestHost::one_node,
            |w| w.inventory.nodes.iter_mut().for_each(|node| node.cpus = &node.cpus & &cpus("0-3,8-11")),
        ],
    },
    RuleTest {
        rule: "guest-topology",
        spoil: |w| w.flags(&["hypervisor"]),
        fires: ["note", "32 CPUs and no topoext", "epyctop plan vm --vcpus 32 --memory 192G  # on the host"],
        variants: &[(
            // A Naples has four cores to an L3.
            |w| {
                in_a_guest(w);
                w.inventory.processor.family = 0x17;
                w.inventory.cpus.iter_mut().for_each(|cpu| cpu.l3 = cpu.package);
            },
            [
                "note",
                "one L3 over 16 of them, where this model has at most 8",
                "epyctop plan vm --vcpus 32 --memory 192G  # on the host",
            ],
        )],
        silent_when: &[|w| w.flags(&[]), in_a_guest],
    },
    RuleTest {
        rule: "haltpoll",
        spoil: |w| {
            in_a_guest(w);
            w.run(&[0], ALL);
            w.tuning.kvm_steal_permille = Some(0);
        },
        fires: ["note", "its idle driver is none", "modprobe cpuidle-haltpoll force=Y"],
        variants: &[],
        silent_when: &[
            |w| w.tuning.kvm_steal_permille = Some(20),
            |w| boot_with(w, "idle=halt"),
            |w| w.tuning.idle_driver = Some("haltpoll".into()),
            |w| w.actors.clear(),
        ],
    },
];
