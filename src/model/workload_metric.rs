//! Each figure of a workload, described once. JSON, CSV, `diff`, a snapshot, the live view, Prometheus and the manual
//! all read this table.

use super::figures::Figures;
use super::reading::{Figure, Missing, Unit};
use super::workload::WorkloadFigures;
use crate::sample::CpuQuota;
use crate::text::or_absent;

pub struct WorkloadMetric {
    /// The field in JSON, and the column in CSV.
    pub name: &'static str,
    pub heading: &'static str,
    pub help: &'static str,
    /// For the manual: where it comes from.
    #[cfg_attr(not(test), allow(dead_code))]
    pub source: &'static str,
    pub unit: Unit,
    /// Whether it adds up over workloads, and is 0 for one that does not run. Otherwise it is a share.
    pub is_amount: bool,
    /// Whether it mostly follows from other figures, so that a short comparison can leave it out.
    pub is_detail: bool,
    /// Without one, the live view has it among a row's details.
    pub column: Option<WorkloadColumn>,
    /// The counters for Prometheus from which it follows.
    pub totals: &'static [WorkloadTotal],
    pub read: fn(WorkloadFigures<'_>) -> Option<Figure>,
}

/// A figure's place in the tables of a snapshot and of the live view.
#[derive(Clone, Copy)]
pub struct WorkloadColumn {
    /// From the left.
    pub position: u8,
    /// On a narrow screen, the highest rank is dropped first.
    pub rank: u8,
    pub width: usize,
    /// For a narrow screen, where the usual one is long.
    pub short_heading: Option<&'static str>,
    pub decimals: usize,
    /// Most workloads have nothing here, so a snapshot leaves it out unless one does.
    pub is_sparse: bool,
    /// False if it is known only for the workloads whose pages were located.
    pub is_sortable: bool,
    /// Whether it can say anything about this machine.
    pub applies: fn(&Figures) -> bool,
}

/// A running total that starts with the workload's cgroup, or else with the server.
pub struct WorkloadTotal {
    /// Without the prefix.
    pub name: &'static str,
    pub help: &'static str,
    pub read: fn(WorkloadFigures<'_>) -> Option<f64>,
}

const SHARE: WorkloadMetric = WorkloadMetric {
    name: "",
    heading: "",
    help: "",
    source: "",
    unit: Unit::Percent,
    is_amount: false,
    is_detail: false,
    column: None,
    totals: &[],
    read: |_| None,
};
const AMOUNT: WorkloadMetric = WorkloadMetric { is_amount: true, ..SHARE };
const DETAIL: WorkloadMetric = WorkloadMetric { is_detail: true, ..AMOUNT };
const COLUMN: WorkloadColumn = WorkloadColumn {
    position: 0,
    rank: 0,
    width: 6,
    short_heading: None,
    decimals: 0,
    is_sparse: false,
    is_sortable: true,
    applies: |_| true,
};
const STALL_COLUMN: WorkloadColumn = WorkloadColumn {
    rank: 11,
    is_sparse: true,
    applies: |figures| figures.workloads().any(|it| it.cgroup_usage().is_some_and(|it| it.io_stall_us.is_some())),
    ..COLUMN
};

fn sum_over_quotas(workload: WorkloadFigures<'_>, pick: fn(&CpuQuota) -> Option<u64>) -> Option<f64> {
    workload.quotas().into_iter().filter_map(pick).map(|count| count as f64).reduce(|sum, count| sum + count)
}

pub const LOCAL: WorkloadMetric = WorkloadMetric {
    name: "local_pct",
    heading: "Local%",
    help: "How much of its memory is on the nodes where it runs. Low is slow.",
    source: "[As for a process](placement.md#where-pages-lie), over its private pages and the shared ones, averaged \
             by run time. It is absent if over a quarter of the memory is not located.",
    column: Some(WorkloadColumn {
        position: 7,
        rank: 2,
        is_sortable: false,
        applies: |it| it.topology().nodes().len() > 1,
        ..COLUMN
    }),
    read: |it| it.local_pct(),
    ..SHARE
};

pub const THROTTLED: WorkloadMetric = WorkloadMetric {
    name: "throttled_pct",
    heading: "Throttled%",
    help: "Share of its CPU quota's periods in which it used the quota up",
    source: "`cpu.stat` of the tightest quota on or above it; absent without one. Only periods with work count.",
    column: Some(WorkloadColumn {
        position: 2,
        rank: 5,
        short_heading: Some("Throt%"),
        is_sparse: true,
        applies: |it| it.sample.system.workloads.as_ref().is_some_and(|workloads| !workloads.quotas.is_empty()),
        ..COLUMN
    }),
    totals: &[
        WorkloadTotal {
            name: "periods_total",
            help: "Periods of its CPU quotas in which it had work",
            read: |it| sum_over_quotas(it, |quota| Some(quota.periods)),
        },
        WorkloadTotal {
            name: "throttled_periods_total",
            help: "Periods in which it used up a CPU quota",
            read: |it| sum_over_quotas(it, |quota| Some(quota.throttled_periods)),
        },
    ],
    read: |it| it.throttled_pct().map(Figure::exact),
    ..SHARE
};

pub const CPU: WorkloadMetric = WorkloadMetric {
    name: "cpu_pct",
    heading: "CPU%",
    help: "CPU time, where 100 is one CPU",
    source: "The cgroup's `cpu.stat` or `cpuacct.usage`, which includes processes that have ended; else the sum of \
             its processes",
    column: Some(WorkloadColumn { width: 7, decimals: 1, ..COLUMN }),
    totals: &[WorkloadTotal {
        name: "cpu_seconds_total",
        help: "CPU time of a workload's cgroup",
        read: |it| Some(it.cgroup_usage()?.cpu_us as f64 / 1e6),
    }],
    read: |it| it.cpu_pct().map(Figure::exact),
    ..AMOUNT
};

pub const MEMORY: WorkloadMetric = WorkloadMetric {
    name: "memory_bytes",
    heading: "Memory",
    help: "Its private and shared memory",
    source: "Anonymous and shared memory from `memory.numa_stat`, with the processes' hugetlb pages; else from the \
             processes alone",
    unit: Unit::Bytes,
    column: Some(WorkloadColumn { position: 5, rank: 1, width: 9, ..COLUMN }),
    read: |it| Some(it.memory_bytes()),
    ..AMOUNT
};

/// The most telling first. CSV has its columns in this order, so a new row goes last.
pub const WORKLOAD_METRICS: &[WorkloadMetric] = &[
    LOCAL,
    THROTTLED,
    WorkloadMetric {
        name: "remote_fill_pct",
        heading: "Remote%",
        help: "Share of its cache fills from DRAM that came from another node",
        source: "The core PMU, [while it is counted](traffic.md)",
        read: |it| it.remote_fill_pct(),
        ..SHARE
    },
    CPU,
    WorkloadMetric {
        name: "wait_pct",
        heading: "Wait%",
        help: "Share of time in which some thread waited for a CPU",
        source: "`cpu.pressure`; else `~`, from the threads' `schedstat`",
        column: Some(WorkloadColumn { position: 1, rank: 6, ..COLUMN }),
        totals: &[WorkloadTotal {
            name: "wait_seconds_total",
            help: "Time in which some of its threads waited to run",
            read: |it| Some(it.cgroup_usage()?.wait_us? as f64 / 1e6),
        }],
        read: |it| it.wait_pct(),
        ..SHARE
    },
    MEMORY,
    WorkloadMetric {
        name: "memory_stall_pct",
        heading: "MemStall%",
        help: "Share of time in which some thread stalled on reclaim, swap or evicted pages",
        source: "`memory.pressure`",
        column: Some(WorkloadColumn { position: 3, ..STALL_COLUMN }),
        totals: &[WorkloadTotal {
            name: "memory_stall_seconds_total",
            help: "Time in which some of its threads stalled on memory",
            read: |it| Some(it.cgroup_usage()?.memory_stall_us? as f64 / 1e6),
        }],
        read: |it| it.memory_stall_pct().map(Figure::exact),
        ..SHARE
    },
    WorkloadMetric {
        name: "io_stall_pct",
        heading: "IOstall%",
        help: "Share of time in which some thread waited for a disk",
        source: "`io.pressure`",
        column: Some(WorkloadColumn { position: 4, ..STALL_COLUMN }),
        totals: &[WorkloadTotal {
            name: "io_stall_seconds_total",
            help: "Time in which some of its threads waited for a disk",
            read: |it| Some(it.cgroup_usage()?.io_stall_us? as f64 / 1e6),
        }],
        read: |it| it.io_stall_pct().map(Figure::exact),
        ..SHARE
    },
    WorkloadMetric {
        name: "shared_bytes",
        heading: "Shared",
        help: "Its shared memory and tmpfs files, each counted once",
        source: "As for Memory",
        unit: Unit::Bytes,
        column: Some(WorkloadColumn { position: 6, rank: 4, width: 8, is_sparse: true, is_sortable: false, ..COLUMN }),
        read: |it| {
            let memory = it.memory()?;
            Some(Figure {
                value: memory.shared_bytes as f64,
                estimated: memory.is_estimated && memory.shared_bytes > 0,
            })
        },
        ..DETAIL
    },
    WorkloadMetric {
        name: "waiting_cpus",
        heading: "Waiting",
        help: "Mean number of its threads that waited for a CPU",
        source: "The threads' `schedstat`, less Throttled",
        unit: Unit::Cpus,
        totals: &[WorkloadTotal {
            name: "thread_wait_seconds_total",
            help: "Time waiting for a CPU or throttled, summed over its threads",
            read: |it| Some(it.definition()?.wait?.ms as f64 / 1e3),
        }],
        read: |it| it.time()?.waiting,
        ..DETAIL
    },
    WorkloadMetric {
        name: "throttled_cpus",
        heading: "Throttled",
        help: "Mean number of its threads that a CPU quota held back",
        source: "`~`: the throttled time in `cpu.stat`, which counts CPUs, times its threads on each",
        unit: Unit::Cpus,
        totals: &[WorkloadTotal {
            name: "throttled_seconds_total",
            help: "Time for which its CPU quotas were throttled, summed over CPUs",
            read: |it| Some(sum_over_quotas(it, |quota| quota.throttled_us)? / 1e6),
        }],
        read: |it| it.time()?.throttled,
        ..DETAIL
    },
    WorkloadMetric {
        name: "user_pct",
        heading: "User%",
        help: "The part of CPU% in user mode, or in a guest",
        source: "`cpu.stat` or `cpuacct.stat`; else the processes' `stat`",
        totals: &[WorkloadTotal {
            name: "user_seconds_total",
            help: "CPU time in user mode",
            read: |it| Some(it.cgroup_usage()?.modes?.user_ms as f64 / 1e3),
        }],
        read: |it| Some(Figure::exact(it.cpu_pct()? - it.system_pct()?)),
        ..DETAIL
    },
    WorkloadMetric {
        name: "system_pct",
        heading: "Sys%",
        help: "The part of CPU% in the kernel",
        source: "As for User%",
        totals: &[WorkloadTotal {
            name: "system_seconds_total",
            help: "CPU time in the kernel",
            read: |it| Some(it.cgroup_usage()?.modes?.system_ms as f64 / 1e3),
        }],
        read: |it| it.system_pct().map(Figure::exact),
        ..DETAIL
    },
    WorkloadMetric {
        name: "refaults_per_s",
        heading: "Refaults/s",
        help: "Pages a second that were evicted and are needed again",
        source: "`workingset_refault_anon` and `_file` of the memory controller",
        unit: Unit::PerSecond,
        totals: &[WorkloadTotal {
            name: "refaults_total",
            help: "Pages that were evicted and then needed again",
            read: |it| Some(it.definition()?.memory.as_ref()?.refaults?.pages as f64),
        }],
        read: |it| it.refaults_per_second().map(Figure::exact),
        ..DETAIL
    },
    WorkloadMetric {
        name: "huge_page_pct",
        heading: "Huge%",
        help: "Share of its memory in huge pages",
        source: "The memory controller's transparent huge pages, with the processes' hugetlb pages",
        is_detail: true,
        read: |it| it.huge_page_pct(),
        ..SHARE
    },
];

impl WorkloadMetric {
    /// Those that have a column, from the left.
    pub fn columns() -> Vec<(&'static Self, WorkloadColumn)> {
        let mut columns = Vec::from_iter(WORKLOAD_METRICS.iter().filter_map(|metric| Some((metric, metric.column?))));
        columns.sort_by_key(|(_, column)| column.position);
        columns
    }

    pub fn format(&self, workload: WorkloadFigures<'_>) -> String {
        let figure = (self.read)(workload);
        match self.column {
            Some(column) if self.unit == Unit::Percent => or_absent(figure.map(|it| it.with_decimals(column.decimals))),
            _ => self.unit.format(figure.ok_or(Missing::NotMeasured)),
        }
    }
}

impl PartialEq for WorkloadMetric {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_generated, markdown_table};

    #[test]
    fn the_manual_lists_the_figures_of_the_table() {
        let row = |metric: &WorkloadMetric| {
            let totals = Vec::from_iter(metric.totals.iter().map(|total| format!("`{}`", total.name))).join(", ");
            [metric.heading, &format!("`{}`", metric.name), metric.help, metric.source, &totals].map(String::from)
        };
        let table =
            markdown_table(["Heading", "JSON", "Meaning", "Source", "Prometheus"], WORKLOAD_METRICS.iter().map(row));
        assert_generated("workload-figures.md", "", &table);
    }
}
