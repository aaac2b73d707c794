//! The JSON of a snapshot: the host, its tree and its nodes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value};

use super::hardware::HardwareFields;
use super::process::{Process, process};
use super::workload::{Workload, workloads};
use super::{Cpus, SCHEMA, findings, list, rounded, system};
use crate::compare::SavedHost;
use crate::feed::Episode;
use crate::findings::CheckReport;
use crate::ids::{CpuId, NodeId, Pid};
use crate::model::{Ended, Figures, MetricColumn, Usage};
use crate::sample::{self, Allocations, CpuSample, LimitCause, MetricSources, NodeMemory};
use crate::text::Text;
use crate::topology::{Generation, Level, Part};

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Snapshot<'a> {
    schema: u32,
    time: Option<String>,
    interval_s: Option<f64>,
    intervals: u32,
    host: SavedHost,
    sources: &'a MetricSources,
    topology: Topology,
    machine: MetricFields,
    sockets: Vec<Group>,
    ccds: Vec<Group>,
    ccxs: Vec<Group>,
    cores: Vec<Group>,
    cpus: Vec<Cpu<'a>>,
    nodes: Vec<Node<'a>>,
    unassigned_sensors: Vec<Sensor<'a>>,
    processes: Vec<Process<'a>>,
    workloads: Option<Vec<Workload<'a>>>,
    ended_processes: Vec<EndedProcess<'a>>,
    ended_workloads: Vec<EndedWorkload<'a>>,
    #[serde(flatten)]
    system: system::Fields<'a>,
    #[serde(flatten)]
    hardware: HardwareFields<'a>,
    #[serde(flatten)]
    findings: findings::Fields<'a>,
    episodes: Vec<findings::EpisodeFields<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Topology {
    ccd_source: Option<&'static str>,
    generation: Option<&'static str>,
    numa_mode: Option<String>,
    threads_per_core: Option<usize>,
    isolated: Cpus,
    nohz_full: Cpus,
}

/// One field for each row of the metric table.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct MetricFields {
    #[serde(flatten)]
    #[cfg_attr(test, schemars(with = "super::schema::Metrics"))]
    values: Map<String, Value>,
    estimated: BTreeSet<&'static str>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Group {
    /// Its own number, and those of the parts that it lies in.
    #[serde(flatten)]
    #[cfg_attr(test, schemars(with = "super::schema::Numbers"))]
    numbers: BTreeMap<&'static str, u32>,
    kernel_id: Option<u32>,
    cpus: Cpus,
    nodes: Vec<NodeId>,
    l3_bytes: Option<u64>,
    /// Only a socket has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    limited_by: Option<Option<Vec<&'static str>>>,
    #[serde(flatten)]
    columns: MetricFields,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Cpu<'a> {
    cpu: CpuId,
    online: bool,
    socket: Option<u32>,
    ccd: Option<u32>,
    ccx: Option<u32>,
    core: Option<u32>,
    node: Option<NodeId>,
    apic_id: Option<u32>,
    /// The source of its Busy%, which is `proc` where it has fallen back.
    clock: Option<&'a str>,
    #[serde(flatten)]
    columns: MetricFields,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Node<'a> {
    node: NodeId,
    cpus: Cpus,
    total_bytes: Option<u64>,
    free_bytes: Option<u64>,
    used_bytes: Option<u64>,
    file_bytes: Option<u64>,
    anon_bytes: Option<u64>,
    huge_bytes: Option<u64>,
    allocations_per_s: Option<Allocations<f64>>,
    memory_node: Option<NodeId>,
    distances: &'a BTreeMap<NodeId, u32>,
    #[serde(flatten)]
    columns: MetricFields,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Sensor<'a> {
    socket: u32,
    label: &'a str,
    celsius: f64,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct EndedProcess<'a> {
    pid: Pid,
    name: &'a Text,
    user: &'a Text,
    cpu_pct: f64,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct EndedWorkload<'a> {
    name: String,
    kind: &'static str,
    cgroup: &'a Option<Text>,
    cpu_pct: f64,
}

pub fn snapshot(figures: &Figures, asked: &BTreeSet<Pid>, episodes: &[Episode]) -> serde_json::Result<String> {
    let (sample, topology) = (&figures.sample, figures.topology());
    let groups = |level| topology.parts(level).map(|part| group(figures, part)).collect();
    let sensors = figures.unassigned_sensors.iter();
    let check_report = CheckReport::of(figures);
    let snapshot = Snapshot {
        schema: SCHEMA,
        time: sample.time.map(|time| format!("{time:.0}")),
        interval_s: figures.interval_seconds().map(rounded),
        intervals: figures.intervals,
        host: SavedHost::of(sample),
        sources: &sample.host.sources,
        topology: Topology {
            ccd_source: topology.ccd_source(),
            generation: Generation::of_server(topology.processor()).map(|generation| generation.name),
            numa_mode: topology.numa_mode().map(|mode| mode.to_string()),
            threads_per_core: topology.threads_per_core(),
            isolated: list(&topology.inventory().isolated),
            nohz_full: list(&topology.inventory().nohz_full),
        },
        machine: columns(figures.usage(Part::Machine), &sample.host),
        sockets: groups(Level::Socket),
        ccds: groups(Level::Ccd),
        ccxs: groups(Level::Ccx),
        cores: groups(Level::Core),
        cpus: topology.inventory().present.iter().map(|id| cpu(figures, id)).collect(),
        nodes: topology.nodes().iter().map(|own| node(figures, own)).collect(),
        unassigned_sensors: sensors
            .map(|(socket, label, celsius)| Sensor { socket: socket.number(), label, celsius: *celsius })
            .collect(),
        processes: figures.reported(asked).map(|own| process(figures, own, asked)).collect(),
        workloads: workloads(figures, asked),
        ended_processes: figures.ended_processes().into_iter().map(ended_process).collect(),
        ended_workloads: figures.ended_workloads().into_iter().map(ended_workload).collect(),
        system: system::Fields::of(figures),
        hardware: HardwareFields::of(figures),
        findings: findings::Fields::of(&check_report),
        episodes: episodes.iter().map(findings::EpisodeFields::of).collect(),
    };
    super::line(&snapshot)
}

fn ended_process(Ended { last_seen, cpu_pct }: Ended<'_, sample::Process>) -> EndedProcess<'_> {
    EndedProcess { pid: last_seen.id.pid, name: &last_seen.name, user: &last_seen.user, cpu_pct: rounded(cpu_pct) }
}

fn ended_workload(Ended { last_seen, cpu_pct }: Ended<'_, sample::Workload>) -> EndedWorkload<'_> {
    let name = last_seen.label();
    let kind = last_seen.kind.keyword();
    EndedWorkload { name, kind, cgroup: &last_seen.cgroup, cpu_pct: rounded(cpu_pct) }
}

fn columns(usage: &Usage, host: &sample::Host) -> MetricFields {
    let mut values = Map::from_iter([(MetricColumn::cstate(0).metric.name.to_owned(), Value::Null)]);
    let mut estimated = BTreeSet::new();
    for column in MetricColumn::all(host).into_iter().filter(|it| usage.level.unwrap_or(Level::Cpu) <= it.metric.level)
    {
        let name = column.metric.name;
        let figure = column.read(usage).ok();
        if figure.is_some_and(|figure| figure.estimated) {
            estimated.insert(name);
        }
        let field = values.entry(name).or_insert(Value::Null);
        match (column.state_name(host), figure) {
            // Rounded down, so that the states of a CPU never add up to more than 100.
            (Some(state), Some(figure)) => {
                field[state] = ((figure.value * 1000.0 - 1e-6).max(0.0).floor() / 1000.0).into()
            }
            (None, Some(figure)) => *field = rounded(figure.value).into(),
            (_, None) => {}
        }
    }
    MetricFields { values, estimated }
}

fn group(figures: &Figures, part: Part) -> Group {
    let topology = figures.topology();
    let lineage = topology.lineage(part).filter(|&part| part != Part::Machine);
    let causes = || Some(figures.usage(part).limits?.causes()?.into_iter().map(LimitCause::name).collect());
    Group {
        numbers: lineage.map(|part| (part.level().keyword(), part.number())).collect(),
        kernel_id: topology.kernel_id(part),
        cpus: list(&topology.online_in(part)),
        nodes: topology.nodes_of(topology.cpus_of(part)).iter().collect(),
        l3_bytes: topology.l3_bytes(part),
        limited_by: (part.level() == Level::Socket).then(causes),
        columns: columns(figures.usage(part), figures.host()),
    }
}

fn cpu(figures: &Figures, cpu: CpuId) -> Cpu<'_> {
    let topology = figures.topology();
    let number = |level| topology.containing(cpu, level).map(Part::number);
    let clock = |own: &CpuSample| own.clock.map(|_| figures.host().sources.clock.name()).or(own.ticks.map(|_| "proc"));
    Cpu {
        cpu,
        online: topology.online().contains(cpu),
        socket: number(Level::Socket),
        ccd: number(Level::Ccd),
        ccx: number(Level::Ccx),
        core: number(Level::Core),
        node: topology.node_of(cpu),
        apic_id: topology.apic_id(Part::Cpu(cpu)),
        clock: figures.sample.cpu(cpu).and_then(clock),
        columns: columns(figures.usage(Part::Cpu(cpu)), figures.host()),
    }
}

fn node<'a>(figures: &Figures, node: &'a crate::topology::Node) -> Node<'a> {
    let memory = figures.sample.memory_of(node.id);
    Node {
        node: node.id,
        cpus: list(&(&node.cpus & figures.topology().online())),
        total_bytes: memory.map(|memory| memory.total_bytes),
        free_bytes: memory.and_then(|memory| memory.free_bytes),
        used_bytes: memory.and_then(NodeMemory::used_bytes),
        file_bytes: memory.and_then(|memory| memory.file_bytes),
        anon_bytes: memory.and_then(|memory| memory.anon_bytes),
        huge_bytes: memory.and_then(|memory| memory.huge_bytes),
        allocations_per_s: figures.allocation_rates(node.id).map(|Allocations { hit, miss, foreign }| Allocations {
            hit: rounded(hit),
            miss: rounded(miss),
            foreign: rounded(foreign),
        }),
        memory_node: figures.topology().memory_node_for(node.id),
        distances: &node.distances,
        columns: columns(&figures.usage_of(&node.cpus), figures.host()),
    }
}
