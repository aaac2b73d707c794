//! Each rule, described once. `check`, the snapshot, the Findings tab and `docs/rules.md` all read this table.

use super::inputs::RuleInputs;
use super::{RuleResult, binding, guests, irqs, locality, memory, platform, power, vcpus};

#[derive(Debug)]
pub struct Rule {
    /// Stable, for scripts.
    pub id: &'static str,
    pub fires_when: &'static str,
    pub why: &'static str,
    /// What to do, in words.
    pub advice: &'static str,
    pub(super) evaluate: fn(&RuleInputs<'_>) -> RuleResult,
}

pub const RULES: &[Rule] = &[
    Rule {
        id: "remote-memory",
        fires_when: "A busy process has 64 MiB or more of own pages, and over half lie on nodes where it spends under \
                     10% of its time. A note within one socket. Not for guests, interleaved pages or nodes without CPUs.",
        why: "Every cache miss travels to another node, which is slower and takes power from boost.",
        advice: "Bring threads and pages together. Next time, start it with epyctop run.",
        evaluate: locality::remote_memory,
    },
    Rule {
        id: "single-cpu-binding",
        fires_when: "Two or more busy threads of a process are bound to the same one CPU, and its cpuset has more.",
        why: "The threads run one after the other, though their cache has room for all.",
        advice: "Bind it to a whole L3, and go narrower only if that measures better.",
        evaluate: binding::single_cpu_binding,
    },
    Rule {
        id: "oversubscribed-cpus",
        fires_when: "Busy threads outnumber the CPUs of their mask, those are 90% used, and enough others are idle. \
                     A note where a cpuset is the limit.",
        why: "Threads wait for a CPU on a machine that has some to spare.",
        advice: "Widen the mask by the nearest L3, or run fewer threads.",
        evaluate: binding::oversubscribed_cpus,
    },
    Rule {
        id: "smt-contention",
        fires_when: "Both threads of a core are 80% used while a whole core of that node is idle. Not for two vCPUs of \
                     one guest, or under a hypervisor.",
        why: "Siblings compete for one core, unless they gain from sharing its data.",
        advice: "Give each busy thread a core of its own.",
        evaluate: binding::smt_contention,
    },
    Rule {
        id: "node-pressure",
        fires_when: "A node has under 5% free and another 25%, and 1000 allocations/s spill over or 1000 pages/s are \
                     scanned. A warning with direct reclaim or 10 major faults/s. Not if half the node is file cache.",
        why: "A full node sends new pages far away, then evicts, and at last stalls its tasks.",
        advice: "Fit the job into one node, or let it run and allocate on more.",
        evaluate: memory::node_pressure,
    },
    Rule {
        id: "memory-stall",
        fires_when: "There is direct reclaim, or a cgroup hits its memory limit, and its tasks stall on memory for \
                     10% of the time; without PSI, 100 major faults/s. Not where node-pressure explains it.",
        why: "What is in use does not fit into RAM, or into the limit of its cgroup.",
        advice: "Find the largest users; then shrink them, add RAM or raise memory.max.",
        evaluate: memory::memory_stall,
    },
    Rule {
        id: "zone-reclaim",
        fires_when: "`vm.zone_reclaim_mode` is not 0. A warning while there is direct reclaim.",
        why: "Tasks stall, and lose cached data, so that a new page can be local.",
        advice: "Turn it off, and get locality by binding.",
        evaluate: memory::zone_reclaim,
    },
    Rule {
        id: "uneven-memory",
        fires_when: "Nodes with CPUs differ in size by over 10%, or EDAC or DMI shows fewer DIMMs than channels. \
                     Whole sockets are compared where the channels are unknown or do not divide among the nodes. Not \
                     under a hypervisor.",
        why: "A node's bandwidth grows with each channel that is filled.",
        advice: "List the slots, and fit one DIMM of the same kind to every channel.",
        evaluate: memory::uneven_memory,
    },
    Rule {
        id: "irq-remote",
        fires_when: "A movable interrupt fires 1000 times a second outside its device's node. Not if the device has \
                     a vector for each CPU, or is passed through to a guest.",
        why: "The handler works on buffers and registers that lie on another node.",
        advice: "Route it to the device's node, run the workload there, and keep irqbalance off it.",
        evaluate: irqs::irq_remote,
    },
    Rule {
        id: "irqbalance",
        fires_when: "irqbalance runs, and a movable interrupt fires 1000 times a second on a reserved CPU or on that \
                     of a pinned vCPU. Not for a device that is passed through.",
        why: "Each interrupt holds up the work that the CPU was set aside for.",
        advice: "Keep irqbalance off those CPUs.",
        evaluate: irqs::irqbalance,
    },
    Rule {
        id: "governor",
        fires_when: "The governor is not `performance`, and a CPU that is 10 to 70% used runs under 70% of its top \
                     clock. Not if the socket's fully busy CPUs are as slow, or under a hypervisor.",
        why: "A burst of work is over before the clock has risen.",
        advice: "Ask for performance, and make that last with a udev rule or a unit.",
        evaluate: power::governor,
    },
    Rule {
        id: "frequency-capped",
        fires_when: "A CPU is 80% used while boost is off, `scaling_max_freq` is lowered or its energy preference is \
                     `power`. A warning under `powersave` with acpi-cpufreq or passive amd-pstate. Not under a \
                     hypervisor.",
        why: "Cores with work to do are kept below the clock that they could reach.",
        advice: "Lift the cap, unless it is there to save power.",
        evaluate: power::frequency_capped,
    },
    Rule {
        id: "cstate-siblings",
        fires_when: "An idle state is disabled on one thread of a core, and not on the other.",
        why: "A core has one power state, so a limit belongs on both of its threads.",
        advice: "Disable the state on both, or with -e enable it on both.",
        evaluate: power::cstate_siblings,
    },
    Rule {
        id: "idle-polling",
        fires_when: "The boot line has `idle=poll`, C2 is disabled everywhere, or POLL has over half of the idle \
                     time. Not for reserved CPUs, or with haltpoll.",
        why: "Cores that never sleep use the power with which busy ones would boost.",
        advice: "Let idle cores sleep, unless you have measured the delay of waking.",
        evaluate: power::idle_polling,
    },
    Rule {
        id: "thp-off",
        fires_when: "Transparent huge pages are `never`, and a busy process has 1 GiB of anonymous memory. Not on a \
                     host whose guests use hugetlb.",
        why: "Small pages cost a large process many more TLB misses.",
        advice: "Turn THP on, unless it has measured worse.",
        evaluate: memory::thp_off,
    },
    Rule {
        id: "thp-churn",
        fires_when: "100 huge pages a second are made, and as many are split.",
        why: "Each is cleared whole, only to be broken up by something such as mprotect or madvise.",
        advice: "Give out fewer huge pages, or compare a run under prctl(PR_SET_THP_DISABLE).",
        evaluate: memory::thp_churn,
    },
    Rule {
        id: "numa-balancing",
        fires_when: "It is on and takes 1000 faults/s, of which 95% are local or while all busy work is pinned, and no \
                     guest is unpinned. Or it is off while remote-memory fires for an unbound process.",
        why: "It helps programs that were not placed, and only costs those that were.",
        advice: "Turn it off where all work is placed, and on where it is not.",
        evaluate: locality::numa_balancing,
    },
    Rule {
        id: "mitigations-off",
        fires_when: "The boot line has `mitigations=off` or `nospectre_v2`.",
        why: "Recent EPYCs gain little by it, and any code on the host may read any other's data.",
        advice: "See what is exposed. Unless all code here is trusted, take it off the boot line.",
        evaluate: platform::mitigations_off,
    },
    Rule {
        id: "old-kernel",
        fires_when: "Linux is older than 5.18, and there are several nodes of several L3s. Not on SLES 15 SP4 or \
                     RHEL 9 and later.",
        why: "Its scheduler does not spread work by L3 as later ones do.",
        advice: "Upgrade, or bind each job to whole L3s.",
        evaluate: platform::old_kernel,
    },
    Rule {
        id: "vcpu-unpinned",
        fires_when: "A busy vCPU may run on several nodes; on a host with one node that is not overcommitted, on \
                     several L3s.",
        why: "A vCPU that wanders leaves its cache and its memory behind.",
        advice: "Pin the guest by a plan; --into merges that with its domain.",
        evaluate: vcpus::vcpu_unpinned,
    },
    Rule {
        id: "vm-shared-core",
        fires_when: "vCPUs of two guests are pinned to one core.",
        why: "Each guest slows the other down, and side channels between them get easier.",
        advice: "Give every guest whole cores.",
        evaluate: vcpus::vm_shared_core,
    },
    Rule {
        id: "vm-split-memory",
        fires_when: "Over 10% of a guest's memory, and 64 MiB, lies outside the nodes of its pinned vCPUs. A note if as \
                     much lies on a second node and it has no NUMA cells.",
        why: "The guest takes all its memory for near, and so cannot avoid the far part.",
        advice: "Bind its memory strictly, with a cell for each node that it needs, and restart it.",
        evaluate: guests::vm_split_memory,
    },
    Rule {
        id: "vm-sibling-mismatch",
        fires_when: "A guest has `threads=2`, and its pinned vCPUs 2k and 2k+1 are not the threads of one core.",
        why: "Its scheduler keeps the wrong vCPUs apart, and loads real siblings together.",
        advice: "Pin each pair of vCPUs to the two threads of a core.",
        evaluate: vcpus::vm_sibling_mismatch,
    },
    Rule {
        id: "vm-shared-l3",
        fires_when: "Busy pinned guests share an L3 while another of that node is idle. Not if guests outnumber L3s.",
        why: "Each pushes the other's data out of the cache.",
        advice: "Plan one of them anew, which finds it an L3 of its own.",
        evaluate: vcpus::vm_shared_l3,
    },
    Rule {
        id: "vm-overcommit",
        fires_when: "One guest is larger than the host. A note if all together are, and vCPUs wait 10% of the time or \
                     the host swaps; or if they leave it under 5% of its memory.",
        why: "Guests wait for CPUs or pages that they take for their own.",
        advice: "Shrink guests. A plan that does not fit names the largest size that would.",
        evaluate: guests::vm_overcommit,
    },
    Rule {
        id: "vm-no-hugepages",
        fires_when: "A busy guest of 4 GiB or more has no hugetlb pages. Not if memory is overcommitted.",
        why: "A guest's TLB miss walks two page tables, and 1 GiB pages make that rare and short.",
        advice: "Back it with huge pages; the plan gives the boot line.",
        evaluate: guests::vm_no_hugepages,
    },
    Rule {
        id: "ksm",
        fires_when: "KSM has merged pages, while a pinned guest without hugetlb pages is busy.",
        why: "The memory that merging saves is paid for in scanning and in faults.",
        advice: "Unmerge all pages if there is memory for them, or give that guest <nosharepages/>.",
        evaluate: guests::ksm,
    },
    Rule {
        id: "guest-topology",
        fires_when: "This is a guest with 4 CPUs or more, and it has no `topoext`, a socket or an L3 for each CPU, or \
                     an L3 wider than its model's.",
        why: "The scheduler and libraries size their work by a layout that is not real.",
        advice: "Give it the host's layout by a plan.",
        evaluate: platform::guest_topology,
    },
    Rule {
        id: "haltpoll",
        fires_when: "This is a busy KVM guest with under 0.1% of steal time since boot, and its idle driver is not \
                     haltpoll. Not with `idle=` on the boot line.",
        why: "On CPUs of its own, a guest that polls briefly saves exits to the host.",
        advice: "Load the driver, if the host's CPUs are dedicated to this guest.",
        evaluate: platform::haltpoll,
    },
];
