//! The story's units, pods and guests. Each has one process.

use std::sync::Arc;

use epyctop::internals::sample::{
    CgroupMemory, CgroupOwner, CgroupUsage, Process, Workload, WorkloadKind, WorkloadSet,
};

use super::NANOS;

pub fn of(processes: &[Arc<Process>], second: u64) -> WorkloadSet {
    let workload = |process: &Arc<Process>| {
        let (pid, owner) = (process.id.pid, Workload::from(&CgroupOwner::of(&process.cgroup()?.path)?));
        let wait_us = process.threads().iter().filter_map(|thread| thread.wait_ms).max().map(|ms| ms * 1000);
        let own = process.placement()?.nodes.iter().map(|(&node, pages)| (node, pages.own - pages.huge)).collect();
        Some(Arc::new(Workload {
            name: if owner.kind == WorkloadKind::Pod {
                format!("etl-{}", pid.0 / 100 - 21).into()
            } else {
                owner.name.clone()
            },
            pids: vec![pid],
            allowed: process.allowed(),
            has_one_mask: true,
            usage: Some(CgroupUsage {
                inode: pid.0.into(),
                read_ns: second * NANOS,
                cpu_us: process.cpu_ms * 1000,
                wait_us,
                ..CgroupUsage::default()
            }),
            memory: Some(CgroupMemory { own, ..CgroupMemory::default() }),
            ..owner
        }))
    };
    let mut named = Vec::from_iter(processes.iter().filter_map(workload));
    named.sort_by(|a, b| a.key.cmp(&b.key));
    WorkloadSet { named, quotas: Vec::new() }
}
