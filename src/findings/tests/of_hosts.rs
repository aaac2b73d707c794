//! Test cases for the rules on processes, memory, interrupts, power and the platform.

use super::RuleTest;
use super::test_host::{ALL, GIB, TestHost};
use crate::ids::{CpuId, IrqId};
use crate::sample::VmEvent::*;
use crate::sample::{CpusetLimit, Irq, LimitedCgroup, Pressure};
use crate::testing::cpus;

pub fn in_a_guest(host: &mut TestHost) {
    host.flags(&["hypervisor", "topoext"]);
}

fn fill_node_0(host: &mut TestHost) {
    host.memory[0].free_bytes = Some(GIB);
}

fn keep_busy(host: &mut TestHost, list: &'static str) {
    host.run(&cpus(list).iter().map(|cpu| cpu.0).collect::<Vec<_>>(), list);
}

fn disable(host: &mut TestHost, state: usize, list: &str) {
    host.tuning.disabled_states.as_mut().unwrap()[state] = cpus(list);
}

fn set_governor(host: &mut TestHost, driver: &str, governor: &str) {
    (host.info.cpufreq_driver, host.tuning.governors) = (Some(driver.into()), [(governor.into(), cpus(ALL))].into());
}

fn boot_with(host: &mut TestHost, option: &str) {
    host.tuning.boot_options = Some(vec![option.into()]);
}

/// The first process gets CPUs 0-1 from its parent cgroup.
fn limit_by_parent(host: &mut TestHost, is_v1: bool) {
    let limit = |path: &str, list| CpusetLimit { path: path.into(), is_v1, cpus: cpus(list) };
    let process = &mut host.procs[0];
    (process.cpuset, process.cgroup) = (Some("0-1"), "/db.slice/pg.service");
    process.cpuset_limits =
        vec![limit("/db.slice", "0-1"), limit("/db.slice/pg.service", if is_v1 { "0-1" } else { ALL })];
}

fn limit_memory(host: &mut TestHost, hits: u64, some: u32) {
    (host.events, host.pressure) = (Vec::new(), Some(Pressure { some: 20, full: 0 }));
    let pressure = Some(Pressure { some, full: 0 });
    host.limited_cgroups = vec![LimitedCgroup { path: "/db.slice".into(), is_v1: false, hits, pressure }];
}

/// Six channels on each socket do not divide among four nodes.
fn siena_at_nps4(host: &mut TestHost) {
    host.node_per_l3(12);
    host.inventory.cpus.iter_mut().for_each(|cpu| cpu.package.as_mut().unwrap().leader = CpuId(0));
    (host.inventory.processor.model, host.inventory.processor.name) = (0xa0, Some("AMD EPYC 8534P".into()));
    host.tuning.filled_channels = Some(6);
}

const INTERLEAVE: &str = "numactl --interleave=0,1 COMMAND";
const LIST_LARGEST: &str = "ps -eo pid,rss,cgroup,comm --sort=-rss | head";
const LIST_DIMMS: &str = "dmidecode --type 17 | grep -E 'Size|Locator'";
const SET_GOVERNOR: &str = "cpupower frequency-set -g performance";
const PLAN_ON_HOST: &str = "epyctop plan vm --vcpus 32 --memory 192G  # on the host";
const BAN_CPU_8: &str =
    "echo IRQBALANCE_BANNED_CPULIST=8 | tee -a /etc/[ds]*/irqbalance && systemctl restart irqbalance";

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "remote-memory",
        setup: |h| h.run(&[0, 1], "0-3").pages = vec![(0, 20), (1, 380)],
        fires: ["warn", "db 100 runs on node 0, but 95% of its own 400 MiB is on node 1", "epyctop pin 100 node:1"],
        variants: &[
            (|h| keep_busy(h, "8-15,24-31"), ["warn", "95%", "epyctop pin 100 node:0 --migrate"]),
            (|h| h.inventory.nohz_full = cpus("12-15,28-31"), ["warn", "95%", "epyctop pin 100 ccd:2"]),
            (
                |h| {
                    h.node_per_l3(12);
                    h.procs[0].pages = vec![(2, 400)];
                },
                ["note", "is on node 2", "epyctop pin 100 node:2"],
            ),
            (|h| h.procs[0].cpuset = Some("0-3"), ["warn", "95%", "epyctop pin 100 0-3 --migrate"]),
            (|h| h.procs[0].pages[0].1 = 300, ["warn", "56%", "epyctop pin 100 node:1 --migrate"]),
            (
                |h| h.inventory.cpus.iter_mut().for_each(|cpu| cpu.package.as_mut().unwrap().leader = CpuId(0)),
                ["note", "95%", "epyctop pin 100 node:1"],
            ),
        ],
        silent_when: &[
            |h| h.procs[0].policy = "interleave:0-1",
            |h| {
                h.node_per_l3(11);
                h.procs[0].pages = vec![(2, 400)];
            },
            |h| h.procs[0].pages = vec![(2, 400)],
            |h| h.inventory.nodes[0].has_memory = false,
            |h| h.procs[0].guest = Some(Default::default()),
            |h| h.procs[0].pages = vec![(1, 63)],
            |h| h.procs[0].pages = vec![(0, 200), (1, 200)],
            |h| h.procs[0].threads[1].cpu = 8,
            |h| h.load(40),
        ],
    },
    RuleTest {
        rule: "single-cpu-binding",
        setup: |h| _ = h.run(&[1, 1, 1, 1], "1"),
        fires: ["warn", "db 100 has 4 busy threads bound to CPU 1, so each gets 25%", "epyctop pin 100 ccd:0"],
        variants: &[
            (
                |h| (h.procs[0].threads[3].cpu, h.procs[0].threads[3].mask) = (9, "9"),
                ["warn", "3 busy", "for tid in 100 101 102; do epyctop pin 100 ccd:0 --tid $tid; done"],
            ),
            (|h| keep_busy(h, "0,2-3,16-19"), ["warn", "4 busy", "epyctop pin 100 ccd:1"]),
        ],
        silent_when: &[
            |h| h.procs[0].threads.iter_mut().zip(["0", "1", "2", "3"]).for_each(|(thread, mask)| thread.mask = mask),
            |h| h.procs[0].is_kernel_thread = true,
            |h| h.procs[0].cpuset = Some("1"),
            |h| h.load(20),
        ],
    },
    RuleTest {
        rule: "oversubscribed-cpus",
        setup: |h| _ = h.run(&[0, 0, 1, 1, 1], "0-1"),
        fires: ["warn", "5 busy threads of db 100 compete for CPUs 0-1", "epyctop pin 100 ccd:0"],
        variants: &[
            (
                |h| _ = h.run(&[0, 0, 0, 1], "0-1"),
                ["warn", "9 busy threads of db 100 and 1 more", "epyctop pin 100 ccd:0 && epyctop pin 200 ccd:1"],
            ),
            (
                |h| (h.procs[0].cpuset, h.procs[0].cgroup) = (Some("0-1"), "/jobs/a b"),
                ["note", "The cpuset allows no more", "echo 0-3,16-19 > '/sys/fs/cgroup/jobs/a b/cpuset.cpus'"],
            ),
            (
                |h| limit_by_parent(h, false),
                ["note", "cpuset", "systemctl set-property -- db.slice AllowedCPUs=0-3,16-19"],
            ),
            (
                |h| limit_by_parent(h, true),
                [
                    "note",
                    "cpuset",
                    "echo 0-3,16-19 > /sys/fs/cgroup/cpuset/db.slice/cpuset.cpus && \
                     echo 0-3,16-19 > /sys/fs/cgroup/cpuset/db.slice/pg.service/cpuset.cpus",
                ],
            ),
        ],
        silent_when: &[
            |h| keep_busy(h, "2-29"),
            |h| h.inventory.nohz_full = cpus("2-31"),
            |h| h.inventory.partitioned = cpus("2-31"),
            |h| h.load(30),
            |h| h.procs[0].threads.iter_mut().for_each(|thread| (thread.cpu, thread.mask) = (0, "0")),
            |h| h.procs[0].threads.iter_mut().for_each(|thread| thread.mask = ALL),
        ],
    },
    RuleTest {
        rule: "smt-contention",
        setup: |h| _ = h.run(&[2, 18], ALL),
        fires: ["note", "core 2 are 100% busy, with 7 cores idle on node 0", "epyctop pin 100 node:0 --spread"],
        variants: &[],
        silent_when: &[
            |h| h.inventory.online = cpus("0-15"),
            |h| keep_busy(h, "0-1,3-7"),
            |h| h.procs[0].guest = Some(Default::default()),
            in_a_guest,
        ],
    },
    RuleTest {
        rule: "node-pressure",
        setup: |h| {
            fill_node_0(h);
            h.spill = 4000;
        },
        fires: ["note", "Node 0 has 1.6% free memory, while node 1 has 75%. 4000 allocations/s", INTERLEAVE],
        variants: &[
            (
                |h| (h.spill, h.events) = (0, vec![(KswapdScans, 600), (DirectScans, 500)]),
                ["warn", "scans 1100 pages/s (500 in direct reclaim)", INTERLEAVE],
            ),
            (|h| h.run(&[0], "0-3").pages = vec![(0, 60_000)], ["note", "Node 0", "epyctop pin 100 all"]),
        ],
        silent_when: &[
            |h| h.spill = 0,
            |h| h.memory[0].file_bytes = Some(50 * GIB),
            |h| (h.memory[0].total_bytes, h.memory[0].free_bytes) = (0, Some(0)),
            |h| h.memory.iter_mut().for_each(|node| node.free_bytes = Some(GIB)),
        ],
    },
    RuleTest {
        rule: "memory-stall",
        setup: |h| (h.events, h.pressure) = (vec![(DirectScans, 2000)], Some(Pressure { some: 2400, full: 0 })),
        fires: ["warn", "2000 pages/s, and tasks stall on memory 24%", LIST_LARGEST],
        variants: &[
            (
                |h| {
                    h.pressure = None;
                    h.events.push((MajorFaults, 150));
                },
                ["warn", "150 major faults/s", LIST_LARGEST],
            ),
            (
                |h| limit_memory(h, 800, 3100),
                [
                    "warn",
                    "/db.slice hits its memory limit 800 times/s, and tasks stall on memory 31%",
                    "grep . /sys/fs/cgroup/db.slice/memory.{current,high,max}",
                ],
            ),
        ],
        silent_when: &[
            |h| limit_memory(h, 0, 3100),
            |h| limit_memory(h, 800, 200),
            |h| h.events = vec![(KswapdScans, 2000)],
            fill_node_0,
            |h| h.pressure = None,
        ],
    },
    RuleTest {
        rule: "zone-reclaim",
        setup: |h| h.tuning.zone_reclaim_mode = Some(1),
        fires: ["note", "vm.zone_reclaim_mode is 1", "sysctl vm.zone_reclaim_mode=0"],
        variants: &[(|h| h.events = vec![(DirectScans, 30)], ["warn", "30 pages/s", "sysctl vm.zone_reclaim_mode=0"])],
        silent_when: &[TestHost::one_node],
    },
    RuleTest {
        rule: "uneven-memory",
        setup: |h| h.memory[1].total_bytes = 32 * GIB,
        fires: ["note", "Node 1 has 32 GiB, but node 0 has 64 GiB", LIST_DIMMS],
        variants: &[
            (
                |h| {
                    (h.memory[1].total_bytes, h.tuning.filled_channels, h.platform.slots) =
                        (64 * GIB, Some(12), Vec::new())
                },
                ["note", "Only 12 of 16", LIST_DIMMS],
            ),
            (
                |h| h.platform.slots[10..12].iter_mut().for_each(|slot| slot.bytes = Some(0)),
                ["note", "Socket 1 has DIMMs in 6 of its 8 channels; C and D are empty", LIST_DIMMS],
            ),
        ],
        silent_when: &[
            |h| (h.memory[1].total_bytes, h.memory[2].total_bytes) = (63 * GIB, GIB),
            in_a_guest,
            siena_at_nps4,
        ],
    },
    RuleTest {
        rule: "irq-remote",
        setup: |h| h.irqs[0].0.lands_on = cpus("3"),
        fires: ["note", "eth0 is on node 1, but 5000 interrupts/s", "echo 8-15,24-31 > /proc/irq/40/smp_affinity_list"],
        variants: &[],
        silent_when: &[
            |h| h.irqs[0].0.device.as_mut().unwrap().node = None,
            |h| h.irqs = (0..32).map(|number| (Irq { id: IrqId(number), ..h.irqs[0].0.clone() }, 5000)).collect(),
            |h| h.irqs[0].0.is_managed = true,
            |h| h.irqs[0].0.name = "vfio-msix[3](0000:41:00.0)".into(),
            |h| h.inventory.nohz_full = cpus("8-15,24-31"),
            |h| h.irqs[0].1 = 900,
        ],
    },
    RuleTest {
        rule: "irqbalance",
        setup: |h| {
            h.irqbalance_runs = true;
            h.guest("web", &["8"]);
        },
        fires: ["note", "IRQ 40 (eth0-0) fires 5000/s on CPU 8, which runs a pinned vCPU", BAN_CPU_8],
        variants: &[(|h| h.inventory.nohz_full = cpus("8"), ["note", "reserved", BAN_CPU_8])],
        silent_when: &[|h| h.procs.clear(), |h| h.irqbalance_runs = false, |h| h.irqs[0].0.name = "vfio-msi[0]".into()],
    },
    RuleTest {
        rule: "governor",
        setup: |h| {
            set_governor(h, "acpi-cpufreq", "ondemand");
            h.run(&[4], ALL).threads[0].runs_pct = 40;
            h.mhz = 1500;
        },
        fires: ["note", "runs CPU 4 at 1500 of 4000 MHz under 40% load", SET_GOVERNOR],
        variants: &[
            (
                |h| h.tuning.preferences = [("balance_power".into(), cpus(ALL))].into(),
                [
                    "note",
                    "CPU 4",
                    "echo performance | tee /sys/devices/system/cpu/cpu*/cpufreq/energy_performance_preference",
                ],
            ),
            (|h| h.tuning.preferences = [("performance".into(), cpus(ALL))].into(), ["note", "CPU 4", SET_GOVERNOR]),
        ],
        silent_when: &[
            |h| keep_busy(h, "0-1"),
            |h| h.tuning.clock_limits = [(1_500_000, cpus(ALL))].into(),
            |h| h.procs.clear(),
            |h| h.mhz = 3000,
            |h| h.tuning.governors.clear(),
            |h| h.load(95),
            in_a_guest,
        ],
    },
    RuleTest {
        rule: "frequency-capped",
        setup: |h| {
            set_governor(h, "acpi-cpufreq", "powersave");
            h.run(&[4], ALL);
        },
        fires: ["warn", "Load is 100% on CPU 4", SET_GOVERNOR],
        variants: &[
            (
                |h| {
                    set_governor(h, "acpi-cpufreq", "performance");
                    h.tuning.boost = Some(false);
                },
                ["note", "boost is off", "echo 1 > /sys/devices/system/cpu/cpufreq/boost"],
            ),
            (|h| set_governor(h, "amd-pstate", "powersave"), ["warn", "amd-pstate's powersave", SET_GOVERNOR]),
            (
                |h| {
                    set_governor(h, "amd-pstate-epp", "performance");
                    h.tuning.clock_limits = [(2_000_000, cpus("4-5"))].into();
                },
                ["note", "only 2000 of 4000 MHz", "cpupower -c 4-5 frequency-set -u 4000000"],
            ),
        ],
        silent_when: &[|h| set_governor(h, "amd-pstate-epp", "powersave"), |h| h.load(70), in_a_guest],
    },
    RuleTest {
        rule: "cstate-siblings",
        setup: |h| disable(h, 2, "3,5,21"),
        fires: ["warn", "C2 is disabled on CPU 3, but not on SMT sibling 19", "cpupower -c 3,19 idle-set -d 2"],
        variants: &[],
        silent_when: &[|h| disable(h, 2, "3,19"), |h| h.inventory.online = cpus("0-18,20-31")],
    },
    RuleTest {
        rule: "idle-polling",
        setup: |h| h.idle_state = 0,
        fires: ["note", "100% of their time polling", "tuned-adm profile throughput-performance"],
        variants: &[
            (|h| disable(h, 2, ALL), ["note", "C2 is disabled on all 32", "cpupower idle-set -e 2"]),
            (|h| boot_with(h, "idle=poll"), ["note", "idle=poll", "grep -rn idle=poll /etc/default/grub* /etc/tuned"]),
        ],
        silent_when: &[
            |h| h.tuning.idle_driver = Some("haltpoll".into()),
            |h| {
                boot_with(h, "idle=poll");
                h.inventory.isolated = cpus("2-31");
            },
            |h| h.idle_state = 1,
        ],
    },
    RuleTest {
        rule: "thp-off",
        setup: |h| (h.tuning.thp, h.run(&[0], ALL).pages) = (Some("never".into()), vec![(0, 2048)]),
        fires: ["note", "db 100 uses 2 GiB", "echo always > /sys/kernel/mm/transparent_hugepage/enabled"],
        variants: &[],
        silent_when: &[
            |h| h.tuning.thp = Some("madvise".into()),
            |h| h.guest("web", &["1"]).is_huge = true,
            |h| h.procs[0].is_huge = true,
        ],
    },
    RuleTest {
        rule: "thp-churn",
        setup: |h| h.events = vec![(ThpMappingSplits, 150), (ThpFaults, 120)],
        fires: [
            "note",
            "120 huge pages/s are allocated, and 150/s are split",
            "echo madvise > /sys/kernel/mm/transparent_hugepage/enabled",
        ],
        variants: &[],
        silent_when: &[|h| h.events.clear(), |h| h.events.truncate(1)],
    },
    RuleTest {
        rule: "numa-balancing",
        setup: |h| h.events = vec![(HintFaults, 2000), (LocalHintFaults, 1960)],
        fires: ["note", "2000 faults/s, 98% of them", "sysctl kernel.numa_balancing=0"],
        variants: &[
            (|h| h.tuning.memory_tiering = true, ["note", "2000 faults/s", "sysctl kernel.numa_balancing=2"]),
            (
                |h| {
                    h.events.pop();
                    h.run(&[0], "0-3");
                },
                ["note", "All busy threads are pinned", "sysctl kernel.numa_balancing=0"],
            ),
            (
                |h| (h.tuning.numa_balancing, h.run(&[0], ALL).pages) = (Some(false), vec![(1, 400)]),
                ["note", "unpinned db 100", "sysctl kernel.numa_balancing=1"],
            ),
        ],
        silent_when: &[
            |h| h.events.clear(),
            |h| _ = h.guest("web", &[ALL]),
            |h| {
                h.events.pop();
                h.run(&[0], ALL);
            },
            |h| (h.tuning.numa_balancing, h.run(&[0], "0-3").pages) = (Some(false), vec![(1, 400)]),
        ],
    },
    RuleTest {
        rule: "mitigations-off",
        setup: |h| boot_with(h, "mitigations=off"),
        fires: ["note", "booted with mitigations=off", "grep . /sys/devices/system/cpu/vulnerabilities/*"],
        variants: &[],
        silent_when: &[|h| boot_with(h, "mitigations=auto,nosmt")],
    },
    RuleTest {
        rule: "old-kernel",
        setup: |h| h.info.kernel = Some("5.4.0-150-generic".into()),
        fires: ["note", "5.4.0-150-generic is older than 5.18, and a node has 2 L3s", "epyctop run ccx:0 -- COMMAND"],
        variants: &[],
        silent_when: &[
            |h| h.info.kernel = Some("5.14.21-150400.24.63-default".into()),
            |h| h.info.kernel = Some("5.18.0".into()),
            TestHost::one_node,
            |h| h.inventory.nodes.iter_mut().for_each(|node| node.cpus = &node.cpus & &cpus("0-3,8-11")),
        ],
    },
    RuleTest {
        rule: "guest-topology",
        setup: |h| h.flags(&["hypervisor"]),
        fires: ["note", "32 CPUs sees no topoext", PLAN_ON_HOST],
        variants: &[(
            // A Naples has four cores to an L3.
            |h| {
                in_a_guest(h);
                h.inventory.processor.family = 0x17;
                h.inventory.cpus.iter_mut().for_each(|cpu| cpu.l3 = cpu.package);
            },
            ["note", "an L3 shared by 16 CPUs (this model has at most 8)", PLAN_ON_HOST],
        )],
        silent_when: &[|h| h.flags(&[]), in_a_guest],
    },
    RuleTest {
        rule: "haltpoll",
        setup: |h| {
            in_a_guest(h);
            h.run(&[0], ALL);
            h.tuning.kvm_steal_permille = Some(0);
        },
        fires: ["note", "its idle driver is none", "modprobe cpuidle-haltpoll force=Y"],
        variants: &[],
        silent_when: &[
            |h| h.tuning.kvm_steal_permille = Some(20),
            |h| boot_with(h, "idle=halt"),
            |h| h.tuning.idle_driver = Some("haltpoll".into()),
            |h| h.procs.clear(),
        ],
    },
];
