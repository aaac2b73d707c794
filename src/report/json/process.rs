//! The JSON of a process in a snapshot.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Cpus, bytes_by_node, list, method, rounded};
use crate::ids::{CpuId, NodeId, Pid, Tid};
use crate::model::{Figures, ProcessFigures};
use crate::sample::{self, NodePages};
use crate::text::Text;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Process<'a> {
    pid: Pid,
    name: &'a Text,
    user: &'a Text,
    workload: Option<String>,
    rank: Option<u32>,
    command: Option<&'a Text>,
    cpu_pct: Option<f64>,
    resident_bytes: u64,
    thread_count: u32,
    allowed: Option<Cpus>,
    cgroup: Option<&'a Text>,
    cpuset: Option<Cpus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    threads: Option<Vec<Thread<'a>>>,
    bytes_by_node: Option<BTreeMap<NodeId, u64>>,
    kinds_by_node: Option<&'a BTreeMap<NodeId, NodePages>>,
    run_pct_by_node: BTreeMap<NodeId, f64>,
    local_pct: Option<f64>,
    remote_fill_pct: Option<f64>,
    policy: Option<&'a Text>,
    placement: Option<&'static str>,
    placement_reason: Option<&'a Text>,
    estimated: Vec<&'static str>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Thread<'a> {
    tid: Tid,
    name: &'a Text,
    cpu: CpuId,
    cpu_pct: Option<f64>,
    allowed: Option<Cpus>,
}

pub fn process<'a>(figures: &'a Figures, subject: &'a ProcessFigures, asked: &BTreeSet<Pid>) -> Process<'a> {
    let (process, topology) = (&subject.process, figures.topology());
    let placement = process.placement();
    let local = subject.local_pct(topology);
    let workload = figures.workload_of(process.id.pid).filter(|_| figures.sample.system.workloads.is_some());
    let shares = subject.node_shares(topology);
    let is_sampled = placement.is_some_and(|placement| placement.is_sampled);
    let remote_fills = subject.fills().remote_pct();
    let estimates = [
        ("bytes_by_node", is_sampled),
        ("kinds_by_node", is_sampled),
        ("local_pct", local.is_some_and(|local| local.estimated)),
        ("remote_fill_pct", remote_fills.is_some_and(|pct| pct.estimated)),
        ("run_pct_by_node", subject.is_location_uncertain()),
    ];
    let thread = |thread: &'a sample::Thread| Thread {
        tid: thread.tid,
        name: &thread.name,
        cpu: thread.cpu,
        cpu_pct: subject.thread_pct(thread.tid).map(rounded),
        allowed: thread.allowed.as_ref().map(list),
    };
    Process {
        pid: process.id.pid,
        name: &process.name,
        user: &process.user,
        workload: workload.map(|workload| workload.name()),
        rank: workload.and_then(|workload| workload.rank_of(process.id.pid)),
        command: figures.sample.command_of(process.id.pid),
        cpu_pct: subject.cpu_pct().map(rounded),
        resident_bytes: process.resident_bytes,
        thread_count: process.thread_count,
        allowed: process.allowed().as_ref().map(list),
        cgroup: process.cgroup().map(|cgroup| &cgroup.path),
        cpuset: process.cpuset().map(list),
        threads: asked.contains(&process.id.pid).then(|| process.threads().iter().map(thread).collect()),
        bytes_by_node: placement.map(bytes_by_node),
        kinds_by_node: placement.map(|placement| &placement.nodes),
        run_pct_by_node: shares.iter().map(|share| (share.node, rounded(share.runs_pct))).collect(),
        local_pct: local.map(|local| rounded(local.value)),
        remote_fill_pct: remote_fills.map(|pct| rounded(pct.value)),
        policy: placement.and_then(|placement| placement.policy.as_ref()),
        placement: placement.map(|placement| method(placement.is_sampled)),
        estimated: estimates.into_iter().filter_map(|(field, is_estimate)| is_estimate.then_some(field)).collect(),
        placement_reason: process.why_no_pages(),
    }
}
