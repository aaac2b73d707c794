//! The figures of a workload that are followed over time, each described once.

use super::reading::{Figure, Unit};
use super::workload::WorkloadFigures;

pub struct WorkloadMetric {
    /// The field in JSON, and the column in CSV.
    pub name: &'static str,
    pub heading: &'static str,
    pub unit: Unit,
    /// Whether it adds up over workloads, and is 0 for one that does not run. Otherwise it is a share.
    pub is_amount: bool,
    pub read: fn(WorkloadFigures<'_>) -> Option<Figure>,
}

const SHARE: WorkloadMetric =
    WorkloadMetric { name: "", heading: "", unit: Unit::Percent, is_amount: false, read: |_| None };

/// The most telling first.
pub const WORKLOAD_METRICS: &[WorkloadMetric] = &[
    WorkloadMetric { name: "local_pct", heading: "Local%", read: |it| it.local_pct(), ..SHARE },
    WorkloadMetric {
        name: "throttled_pct",
        heading: "Throttled%",
        read: |it| it.throttled_pct().map(Figure::exact),
        ..SHARE
    },
    WorkloadMetric { name: "remote_fill_pct", heading: "Remote%", read: |it| it.remote_fill_pct(), ..SHARE },
    WorkloadMetric {
        name: "cpu_pct",
        heading: "CPU%",
        is_amount: true,
        read: |it| it.cpu_pct().map(Figure::exact),
        ..SHARE
    },
    WorkloadMetric { name: "wait_pct", heading: "Wait%", read: |it| it.wait_pct(), ..SHARE },
    WorkloadMetric {
        name: "memory_bytes",
        heading: "Memory",
        unit: Unit::Bytes,
        is_amount: true,
        read: |it| Some(it.memory_bytes()),
    },
];
