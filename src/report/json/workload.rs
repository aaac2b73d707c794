//! The JSON of a workload in a snapshot.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};

use super::{Cpus, list, rounded};
use crate::ids::{NodeId, Pid};
use crate::model::{Constraint, Figure, Figures, Unit, WORKLOAD_METRICS, WorkloadFigures};
use crate::sample::NodePages;
use crate::text::Text;
use crate::topology::Level;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Workload<'a> {
    name: String,
    kind: &'static str,
    manager: Option<&'static str>,
    target: String,
    cgroup: Option<&'a Text>,
    pids: Vec<Pid>,
    #[serde(flatten)]
    #[cfg_attr(test, schemars(with = "super::schema::WorkloadMetrics"))]
    figures: MetricFields,
    allowed: Option<Cpus>,
    constraints: Vec<ConstraintFields>,
    ccds: Vec<u32>,
    bytes_by_node: Option<BTreeMap<NodeId, u64>>,
    shared_bytes_by_node: Option<BTreeMap<NodeId, u64>>,
    not_located_bytes: Option<u64>,
    shares_l3_with: Vec<String>,
    ranks: Vec<Rank>,
    estimated: Vec<&'static str>,
}

/// A figure for each row of the table of metrics.
struct MetricFields(Vec<Option<Figure>>);

impl Serialize for MetricFields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let number = |unit, value: f64| match unit {
            Unit::Bytes => serde_json::Value::from(value as u64),
            _ => rounded(value).into(),
        };
        let fields = WORKLOAD_METRICS.iter().zip(&self.0);
        serializer.collect_map(fields.map(|(it, figure)| (it.name, figure.map(|figure| number(it.unit, figure.value)))))
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct ConstraintFields {
    kind: &'static str,
    value: String,
    set_by: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Rank {
    rank: u32,
    pid: Pid,
    allowed: Option<Cpus>,
    ccxs: Vec<u32>,
}

/// Every named workload and guest, and the lone processes that the snapshot lists. None if none were looked for.
pub fn workloads<'a>(figures: &'a Figures, asked: &BTreeSet<Pid>) -> Option<Vec<Workload<'a>>> {
    figures.sample.system.workloads.as_ref()?;
    let listed = BTreeSet::from_iter(figures.reported(asked).map(|subject| subject.process.id.pid));
    let is_listed = |workload: &WorkloadFigures<'_>| {
        let process = &workload.busiest().process;
        workload.definition().is_some()
            || process.guest.is_some()
            || (listed.contains(&process.id.pid) && !process.is_kernel_thread)
    };
    Some(figures.workloads().filter(is_listed).map(|own| workload(own, figures)).collect())
}

fn workload<'a>(workload: WorkloadFigures<'a>, figures: &Figures) -> Workload<'a> {
    let topology = figures.topology();
    let definition = workload.definition();
    let memory = workload.memory();
    let by_node = |pick: fn(&NodePages) -> u64| {
        let nodes = memory.as_ref()?.located.nodes.iter().map(|(&node, pages)| (node, pick(pages)));
        Some(nodes.filter(|&(_, bytes)| bytes > 0).collect())
    };
    let metrics = Vec::from_iter(WORKLOAD_METRICS.iter().map(|metric| (metric.read)(workload)));
    let estimates = WORKLOAD_METRICS.iter().zip(&metrics).filter(|(_, figure)| figure.is_some_and(|it| it.estimated));
    let mut estimated = Vec::from_iter(estimates.map(|(metric, _)| metric.name));
    if memory.as_ref().is_some_and(|memory| memory.is_estimated) {
        estimated.extend(["bytes_by_node", "shared_bytes_by_node"]);
    }
    estimated.sort_unstable();
    let ranks = workload.ranks().into_iter().map(|(rank, subject)| Rank {
        rank,
        pid: subject.process.id.pid,
        allowed: subject.process.allowed().as_ref().map(list),
        ccxs: topology.numbers_of(Level::Ccx, &subject.runs_on()).iter().collect(),
    });
    Workload {
        name: workload.name(),
        kind: workload.kind().keyword(),
        manager: definition.and_then(|definition| definition.manager.keyword()),
        target: definition.map_or_else(|| workload.main().process.id.pid.to_string(), |definition| definition.target()),
        cgroup: definition
            .map_or_else(|| Some(&workload.main().process.cgroup()?.path), |definition| definition.cgroup.as_ref()),
        pids: workload.process_ids().iter().map(|id| id.pid).collect(),
        figures: MetricFields(metrics),
        allowed: workload.allowed().as_ref().map(list),
        ccds: topology.numbers_of(Level::Ccd, &workload.runs_on()).iter().collect(),
        bytes_by_node: by_node(|pages| pages.own),
        shared_bytes_by_node: by_node(|pages| pages.shared),
        not_located_bytes: memory.as_ref().map(|memory| memory.not_located_bytes),
        shares_l3_with: workload.shares_l3_with().into_iter().map(WorkloadFigures::name).collect(),
        constraints: Vec::from_iter(Constraint::of_workload(workload).into_iter().map(
            |Constraint { limit, set_by }| ConstraintFields { kind: limit.keyword(), value: limit.value(), set_by },
        )),
        ranks: ranks.collect(),
        estimated,
    }
}
