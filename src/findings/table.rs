//! The table of rules. `check`, the snapshot, the Findings tab and `docs/reference/rules.md` all read it.

use super::evidence::RuleResult;
use super::inputs::RuleInputs;
use super::{
    binding, contention, guests, hardware, irqs, locality, memory, outgrown, platform, power, traffic, vcpus, workloads,
};

/// One check of a host's configuration or behaviour.
#[derive(Debug)]
pub struct Rule {
    /// Never changes, because scripts match on it.
    pub id: &'static str,
    pub fires_when: &'static str,
    pub why: &'static str,
    pub advice: &'static str,
    pub(super) evaluate: fn(&RuleInputs<'_>) -> RuleResult,
}

/// These rules are newer than `--strict`. If their input is missing, a host that passed it before must still pass.
pub const OPTIONAL_RULES: &[&str] = &[
    "outgrown-placement",
    "cgroup-throttled",
    "cpu-contention",
    "io-stall",
    "one-sided-memory",
    "rank-overlap",
    "shared-l3",
    "bandwidth-saturated",
    "remote-traffic",
    "power-limited",
    "thermal-limited",
    "slow-dimms",
    "ecc-errors",
    "pcie-degraded",
    "vm-remote-device",
];

pub const RULES: &[Rule] = &[
    Rule {
        id: "remote-memory",
        fires_when: "A busy process or workload has at least 64 MiB of its own pages, and over half are on nodes where \
                     it spends under 10% of its time. Only a note within one socket. Ignores guests, interleaved pages \
                     and nodes without CPUs. Also only a note if under 10% of its counted fills are remote.",
        why: "Cache misses are served by another node, which is slower and leaves less power for boost.",
        advice: "Move the pages to the threads, or the threads to the pages. Next time, start the process with epyctop run.",
        evaluate: |inputs| inputs.on_numa(locality::remote_memory),
    },
    Rule {
        id: "one-sided-memory",
        fires_when: "A busy workload runs on several nodes, 75% of its own 64 MiB or more is on one of them, and its \
                     Local% is at most 55. A warning below 40 across sockets. Ignores guests, ranks and memory policies.",
        why: "Most of its threads fetch from another node, and all share one node's memory channels.",
        advice: "Pin it to the node of its pages. If it needs more CPUs, start it with its pages interleaved.",
        evaluate: |inputs| inputs.on_numa(locality::one_sided_memory),
    },
    Rule {
        id: "single-cpu-binding",
        fires_when: "Two or more busy threads of a process are bound to the same single CPU, although its cpuset \
                     allows more.",
        why: "The threads take turns on one CPU, although other CPUs share the same L3.",
        advice: "Bind the process to a whole L3. Use fewer CPUs only if that measures faster.",
        evaluate: binding::single_cpu_binding,
    },
    Rule {
        id: "oversubscribed-cpus",
        fires_when: "Busy threads outnumber the CPUs in their affinity mask, those CPUs are 90% busy, and enough other \
                     CPUs are idle. Only a note if a cpuset is the limit, unless several workloads share it and \
                     one waits 25% of its time.",
        why: "Threads wait for a CPU while other CPUs are idle.",
        advice: "Give it more CPUs near its memory, or run fewer threads.",
        evaluate: binding::oversubscribed_cpus,
    },
    Rule {
        id: "cpu-contention",
        fires_when: "A workload waits for a CPU 25% of its time and 0.1 CPUs in all, on CPUs that are 70% busy. Only a \
                     note if it is meant to yield, or waits behind its own threads. Not reported if one of the two rules above \
                     explains it.",
        why: "Its threads are ready to run while others have their CPUs.",
        advice: "Keep the neighbour off its CPUs, or raise its own weight; else add CPUs, or run fewer threads.",
        evaluate: contention::cpu_contention,
    },
    Rule {
        id: "outgrown-placement",
        fires_when: "A workload that `balance` has confined waits for a quarter of a CPU, and for 10% of the time that \
                     it runs, and no longer has two cores for each CPU that it wants. It replaces oversubscribed-cpus and cpu-contention.",
        why: "Its load has grown past the peak that it was placed for.",
        advice: "Give it more L3s of its node or, if there are none, free it. It keeps its CPUs, so that is safe.",
        evaluate: outgrown::outgrown_placement,
    },
    Rule {
        id: "cgroup-throttled",
        fires_when: "A cgroup uses up its CPU quota in 25% of the periods in which it has work, and those periods \
                     cover 10% of the time.",
        why: "All its threads stop until the next period, even while CPUs are idle.",
        advice: "Raise the quota, or run fewer threads. A cpuset would limit it without these pauses.",
        evaluate: workloads::cgroup_throttled,
    },
    Rule {
        id: "rank-overlap",
        fires_when: "Ranks of one job are bound to one L3, while another L3 that the job may use is idle and has no \
                     rank. Only a note if their CPUs do not overlap.",
        why: "The ranks compete for one cache and one link to memory, while others are unused.",
        advice: "Give each rank its own L3. Next time, use mpirun --map-by l3cache, or epyctop run --per ccx.",
        evaluate: workloads::rank_overlap,
    },
    Rule {
        id: "shared-l3",
        fires_when: "Two busy workloads, each confined to half of the machine or less, share an L3 while another L3 \
                     is idle. Ignores a process and its own workers, and two guests.",
        why: "The workloads evict each other's data from the cache.",
        advice: "Move one of them to the idle L3, unless they exchange data.",
        evaluate: workloads::shared_l3,
    },
    Rule {
        id: "smt-contention",
        fires_when: "Both threads of a core are 80% busy while another core of that node is fully idle. Ignores two \
                     vCPUs of one guest. Does not apply under a hypervisor.",
        why: "SMT siblings compete for one core, which pays off only if they share data.",
        advice: "Give each busy thread its own core, near its memory.",
        evaluate: binding::smt_contention,
    },
    Rule {
        id: "node-pressure",
        fires_when: "One node has under 5% free memory, another has 25%, and 1000 allocations/s go to other nodes or \
                     1000 pages/s are scanned. A warning with direct reclaim or 10 major faults/s. Ignores a node that \
                     is half file cache.",
        why: "On a full node, new pages become remote, then pages are evicted, and finally tasks stall.",
        advice: "Shrink the job to fit on one node, or let it run and allocate on more nodes.",
        evaluate: |inputs| inputs.on_numa(memory::node_pressure),
    },
    Rule {
        id: "memory-stall",
        fires_when: "There is direct reclaim or a cgroup hits its memory limit, and tasks stall on memory 10% of the \
                     time (without PSI: 100 major faults/s). Not reported if node-pressure explains it.",
        why: "The working set does not fit in RAM, or in the cgroup's memory limit.",
        advice: "Raise the limit, or add RAM. Or find the largest processes, and shrink them.",
        evaluate: memory::memory_stall,
    },
    Rule {
        id: "io-stall",
        fires_when: "Some thread of a cgroup waits for a disk 20% of the time, and memory stalls do not explain that. A \
                     warning if its `io.max` is set.",
        why: "Its threads sleep until the disk answers, so more CPUs do not help.",
        advice: "Use a faster disk, or more memory as cache. Lift its io.max, or set one on a busier neighbour.",
        evaluate: contention::io_stall,
    },
    Rule {
        id: "zone-reclaim",
        fires_when: "`vm.zone_reclaim_mode` is not 0. A warning while there is direct reclaim.",
        why: "To keep new pages local, the kernel stalls tasks and drops cached data.",
        advice: "Turn it off, and bind processes to nodes instead.",
        evaluate: |inputs| inputs.on_numa(memory::zone_reclaim),
    },
    Rule {
        id: "uneven-memory",
        fires_when: "SMBIOS or EDAC shows a channel without a DIMM, or nodes with CPUs differ in size by over 10%. \
                     Compares sockets instead if the channel count is unknown or not a multiple of the node count. \
                     Does not apply under a hypervisor.",
        why: "A node's memory bandwidth grows with the number of populated channels.",
        advice: "List the DIMM slots, and install one identical DIMM in every channel.",
        evaluate: |inputs| inputs.on_bare_metal(memory::uneven_memory),
    },
    Rule {
        id: "slow-dimms",
        fires_when: "A DIMM runs slower than both its rating and the processor allow. Does not apply under a hypervisor.",
        why: "Memory bandwidth is proportional to the speed, and the slowest DIMM sets it for all.",
        advice: "Install one identical DIMM in each channel, and check the memory speed in the BIOS.",
        evaluate: |inputs| inputs.on_bare_metal(hardware::slow_dimms),
    },
    Rule {
        id: "ecc-errors",
        fires_when: "EDAC has counted a memory error since boot. Does not apply under a hypervisor.",
        why: "Each error interrupts the processor, and a DIMM with a rising count may soon fail.",
        advice: "Read the kernel's log or the BMC's, and replace a DIMM whose count keeps rising.",
        evaluate: |inputs| inputs.on_bare_metal(hardware::ecc_errors),
    },
    Rule {
        id: "pcie-degraded",
        fires_when: "A device's link, or that of a switch above it, is narrower or slower than both of its ends \
                     support. Ignores the speed of GPUs and suspended devices. Does not apply under a hypervisor.",
        why: "The device cannot move data as fast as it should.",
        advice: "Reseat the card and its riser, and check the slot's wiring and its bifurcation in the BIOS.",
        evaluate: |inputs| inputs.on_bare_metal(hardware::pcie_degraded),
    },
    Rule {
        id: "irq-remote",
        fires_when: "A movable interrupt fires 1000 times a second outside its device's node. Ignores devices that \
                     have a vector per CPU or are passed through to a guest.",
        why: "The interrupt handler accesses buffers and registers on another node.",
        advice: "Route the interrupts to the device's node, run the workload there, and exclude them from irqbalance.",
        evaluate: |inputs| inputs.on_numa(irqs::irq_remote),
    },
    Rule {
        id: "irqbalance",
        fires_when: "irqbalance is running, and a movable interrupt fires 1000 times a second on a reserved CPU or on \
                     the CPU of a pinned vCPU. Ignores passed-through devices.",
        why: "Each interrupt delays the work that the CPU is dedicated to.",
        advice: "Exclude those CPUs from irqbalance.",
        evaluate: irqs::irqbalance,
    },
    Rule {
        id: "bandwidth-saturated",
        fires_when: "A socket's DRAM traffic is at least 70% of its peak.",
        why: "The cores wait for memory, so more threads on that socket only wait longer.",
        advice: "Spread the work and its pages over all sockets, or try fewer threads for each L3.",
        evaluate: traffic::bandwidth_saturated,
    },
    Rule {
        id: "remote-traffic",
        fires_when: "The busy CPUs of a node get over half of their DRAM fills, and 100,000 a second, from other \
                     nodes. Needs `--counters all`.",
        why: "Each remote access takes longer, and uses the links between the nodes.",
        advice: "Count the fills of the busiest process, and see where its pages lie.",
        evaluate: |inputs| inputs.on_numa(traffic::remote_traffic),
    },
    Rule {
        id: "power-limited",
        fires_when: "The firmware names PPT or TDC as the cause of a socket's clock limit. On Zen 3, which names no \
                     cause, the socket draws 98% of its power limit.",
        why: "The cores share the socket's power, so each further busy core lowers the clock of all.",
        advice: "See which CCDs draw the power. Move work to another socket, or raise cTDP and PPL in the BIOS.",
        evaluate: traffic::power_limited,
    },
    Rule {
        id: "thermal-limited",
        fires_when: "The firmware names cHTC or PROCHOT as the cause of a socket's clock limit.",
        why: "The processor or the board is too hot, or a power supply has failed, so the clock is cut.",
        advice: "Check the fans, the air intake and the power supplies.",
        evaluate: traffic::thermal_limited,
    },
    Rule {
        id: "governor",
        fires_when: "The governor is not `performance`, and a CPU that is 10 to 70% busy runs below 70% of its maximum \
                     frequency. Does not apply if the socket's fully busy CPUs are as slow, or under a hypervisor.",
        why: "Short bursts of work end before the frequency has ramped up.",
        advice: "Switch to performance, and make that persistent with a udev rule or a systemd unit.",
        evaluate: |inputs| inputs.on_bare_metal(power::governor),
    },
    Rule {
        id: "frequency-capped",
        fires_when: "A CPU is 80% busy while boost is off, `scaling_max_freq` is lowered or its energy preference is \
                     `power`. A warning for `powersave` with acpi-cpufreq or passive amd-pstate. Does not apply under \
                     a hypervisor.",
        why: "Busy cores run slower than they could.",
        advice: "Remove the cap, unless it is meant to save power.",
        evaluate: |inputs| inputs.on_bare_metal(power::frequency_capped),
    },
    Rule {
        id: "cstate-siblings",
        fires_when: "An idle state is disabled on only one of a core's two threads.",
        why: "Both threads share the core's power state, so they need the same limit.",
        advice: "Disable the state on both threads, or enable it on both with -e instead of -d.",
        evaluate: power::cstate_siblings,
    },
    Rule {
        id: "idle-polling",
        fires_when: "The kernel command line has `idle=poll`, `/dev/cpu_dma_latency` bars an idle state, C2 is \
                     disabled on all CPUs, or over half of the idle time is spent in POLL. \
                     Ignores reserved CPUs. Does not apply with haltpoll.",
        why: "Idle cores that never sleep use power that busy cores need for boost.",
        advice: "Let idle cores sleep, unless you have measured that wake-up latency matters.",
        evaluate: power::idle_polling,
    },
    Rule {
        id: "thp-off",
        fires_when: "Transparent huge pages are set to `never`, and a busy process has 1 GiB of anonymous memory. Does \
                     not apply on a host whose guests use hugetlb.",
        why: "With small pages, a large process has many more TLB misses.",
        advice: "Turn THP on, unless you have measured it to be slower.",
        evaluate: memory::thp_off,
    },
    Rule {
        id: "thp-churn",
        fires_when: "At least 100 huge pages a second are allocated, and at least 100 are split.",
        why: "Each huge page is zeroed in full, only to be split by a call such as mprotect or madvise.",
        advice: "Use a stricter THP mode, or compare with a run under prctl(PR_SET_THP_DISABLE).",
        evaluate: memory::thp_churn,
    },
    Rule {
        id: "numa-balancing",
        fires_when: "NUMA balancing causes 1000 faults/s, no guest is unpinned, and either 95% of the faults are local \
                     or all busy threads are pinned. Also if it is off while remote-memory fires for an unpinned \
                     process.",
        why: "NUMA balancing helps unpinned processes, but only adds overhead to pinned ones.",
        advice: "Turn it off if all workloads are pinned, and on otherwise.",
        evaluate: |inputs| inputs.on_numa(locality::numa_balancing),
    },
    Rule {
        id: "mitigations-off",
        fires_when: "The kernel command line has `mitigations=off` or `nospectre_v2`.",
        why: "Recent EPYCs gain little speed, and any code on the host may read other processes' data.",
        advice: "List the vulnerabilities. Remove the option unless all code on this host is trusted.",
        evaluate: platform::mitigations_off,
    },
    Rule {
        id: "old-kernel",
        fires_when: "Linux is older than 5.18, and there are several nodes with several L3s each. Does not apply from \
                     SLES 15 SP4 or RHEL 9 on.",
        why: "Older schedulers do not take L3s into account when they spread work.",
        advice: "Upgrade the kernel, or bind each job to whole L3s.",
        evaluate: platform::old_kernel,
    },
    Rule {
        id: "vcpu-unpinned",
        fires_when: "A busy vCPU may run on several nodes or, on a single-node host that is not overcommitted, on \
                     several L3s.",
        why: "A vCPU that migrates loses its cached data, and its memory may become remote.",
        advice: "Pin the guest with a plan. Add --into to merge the plan into its domain XML.",
        evaluate: vcpus::vcpu_unpinned,
    },
    Rule {
        id: "vm-shared-core",
        fires_when: "vCPUs of two guests are pinned to the same core.",
        why: "The guests slow each other down, and side-channel attacks between them get easier.",
        advice: "Give every guest its own cores.",
        evaluate: vcpus::vm_shared_core,
    },
    Rule {
        id: "vm-split-memory",
        fires_when: "Over 10% of a guest's memory, and over 64 MiB, is outside the nodes of its pinned vCPUs. A note \
                     if that much is on a second node and the guest has no NUMA cells.",
        why: "The guest treats all its memory as local, so it cannot avoid the remote part.",
        advice: "Bind its memory in strict mode, with a NUMA cell for each node it needs, and restart it.",
        evaluate: |inputs| inputs.on_numa(guests::vm_split_memory),
    },
    Rule {
        id: "vm-remote-device",
        fires_when: "A device is passed through to a guest, and no vCPU of that guest may run on the device's node.",
        why: "Every transfer and interrupt of the device crosses to another node.",
        advice: "Plan the guest again next to its devices, and restart it.",
        evaluate: |inputs| inputs.on_numa(guests::vm_remote_device),
    },
    Rule {
        id: "vm-sibling-mismatch",
        fires_when: "A guest has `threads=2`, but its pinned vCPUs 2k and 2k+1 are not the two threads of one core.",
        why: "The guest's scheduler has the wrong siblings, so it puts busy tasks on the same real core.",
        advice: "Pin each pair of vCPUs to the two threads of one core.",
        evaluate: vcpus::vm_sibling_mismatch,
    },
    Rule {
        id: "vm-shared-l3",
        fires_when: "Busy pinned guests share an L3 while another L3 of that node is idle. Does not apply if guests \
                     outnumber L3s.",
        why: "The guests evict each other's data from the cache.",
        advice: "Make a new plan for one of the guests, which gives it its own L3.",
        evaluate: vcpus::vm_shared_l3,
    },
    Rule {
        id: "vm-overcommit",
        fires_when: "One guest is larger than the host. A note if the guests together are larger and either vCPUs wait \
                     10% of the time or the host swaps, or if they leave the host under 5% of its memory.",
        why: "Guests have to wait for CPUs or memory that they assume are available.",
        advice: "Shrink the guests. If the plan does not fit, it suggests the largest size that does.",
        evaluate: guests::vm_overcommit,
    },
    Rule {
        id: "vm-no-hugepages",
        fires_when: "A busy guest of 4 GiB or more has no hugetlb pages. Does not apply if memory is overcommitted.",
        why: "A TLB miss in a guest walks two page tables. 1 GiB pages make misses rarer and cheaper.",
        advice: "Back the guest with huge pages. The plan prints the kernel options for that.",
        evaluate: guests::vm_no_hugepages,
    },
    Rule {
        id: "ksm",
        fires_when: "KSM has merged pages while a pinned guest without hugetlb pages is busy.",
        why: "Merging pages saves memory, but costs CPU time for scanning and page faults.",
        advice: "Unmerge all pages if there is enough memory, or add <nosharepages/> to that guest.",
        evaluate: guests::ksm,
    },
    Rule {
        id: "guest-topology",
        fires_when: "This machine is a guest with at least 4 CPUs, and has no `topoext`, one socket or L3 per CPU, or \
                     more CPUs per L3 than its processor model has.",
        why: "The scheduler and libraries divide their work according to a false topology.",
        advice: "Run a plan on the host to give this guest the real topology.",
        evaluate: platform::guest_topology,
    },
    Rule {
        id: "haltpoll",
        fires_when: "This machine is a busy KVM guest with under 0.1% steal time since boot, and its idle driver is \
                     not haltpoll. Does not apply with `idle=` on the kernel command line.",
        why: "On dedicated CPUs, polling briefly before halting avoids exits to the host.",
        advice: "Load the driver if the host's CPUs are dedicated to this guest.",
        evaluate: platform::haltpoll,
    },
];
