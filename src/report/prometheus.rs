//! The text format of Prometheus. Names and labels are a promise to other programs, like the fields of the JSON.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use crate::findings::{CheckReport, Finding, RULES, Severity};
use crate::ids::{CpuId, NodeId};
use crate::model::{Figures, Totals, WORKLOAD_METRICS, metric};
use crate::sample::{CgroupMemory, Counter, CounterDefinition, LimitCause, NodeMemory, Sample, VmEvent, Workload};
use crate::topology::{Grouping, Level, Topology};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Vec<(&'static str, u32)>;

/// How many workloads get series, so that a host with thousands cannot flood the database.
const MAX_WORKLOADS: usize = 100;

/// What a page of metrics holds.
#[derive(Clone, Copy)]
pub struct MetricsOptions {
    pub per: Grouping,
    /// Whether workloads are named.
    pub workloads: bool,
}

/// `check_report` is None where findings are turned off.
pub fn render(
    figures: &Figures,
    totals: &Totals,
    check_report: Option<&CheckReport>,
    options: MetricsOptions,
) -> String {
    let mut page = MetricsPage::default();
    let sample = &figures.sample;
    let model = sample.topology.processor().name.as_deref().unwrap_or_default();
    let version = env!("CARGO_PKG_VERSION");
    let clock = sample.host.sources.clock.name();
    let info = labels(&[("version", &version), ("cpu_model", &model), ("clock", &clock)]);
    page.family("info", "The version, the processor, and the source of busy time and cycles", [(info, 1.0)]);
    page.cpus(sample, totals, options.per);
    let sensors = [Level::Socket, Level::Ccd].into_iter().flat_map(|level| sample.topology.parts(level));
    let temperatures = sensors.filter_map(|part| {
        let group_labels =
            group_labels(sample.topology.cpus_of(part).first()?, Grouping::Level(part.level()), &sample.topology);
        Some((numbered(&group_labels), metric::TEMPERATURE.value(figures.usage(part))?))
    });
    page.family("temperature_celsius", "Tctl of a socket, or Tccd of a CCD", temperatures);
    page.limits(figures);
    page.memory(sample);
    if options.workloads {
        page.workloads(figures);
    }
    if let Some(check_report) = check_report {
        page.findings(check_report);
    }
    page.0
}

/// The labels of the group that a CPU belongs to.
fn group_labels(cpu: CpuId, per: Grouping, topology: &Topology) -> Labels {
    let (deepest, has_node) = match per {
        Grouping::Level(level) => (level, level > Level::Socket),
        Grouping::Node => (Level::Socket, true),
    };
    let levels = Level::ALL.into_iter().filter(|level| (Level::Socket..=deepest).contains(level));
    let parts = levels.filter_map(|level| Some((level.keyword(), topology.containing(cpu, level)?.number())));
    parts.chain(topology.node_of(cpu).filter(|_| has_node).map(|node| ("node", node.0))).collect()
}

fn labels(pairs: &[(&str, &dyn Display)]) -> String {
    let pair = |(name, value): &(&str, &dyn Display)| {
        format!("{name}=\"{}\"", value.to_string().replace('\\', r"\\").replace('"', "\\\""))
    };
    pairs.iter().map(pair).collect::<Vec<_>>().join(",")
}

fn numbered(group_labels: &Labels) -> String {
    labels(&Vec::from_iter(group_labels.iter().map(|(name, number)| (*name, number as &dyn Display))))
}

fn joined(first: &str, second: &str) -> String {
    if first.is_empty() { second.to_owned() } else { format!("{first},{second}") }
}

#[derive(Default)]
struct MetricsPage(String);

impl MetricsPage {
    /// A family without a series is left out: what was not measured is absent, and never 0.
    fn family(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        for (index, (labels, value)) in series.into_iter().enumerate() {
            // Writing to a String cannot fail.
            if index == 0 {
                let _ = writeln!(self.0, "# HELP epyctop_{name} {help}.\n# TYPE epyctop_{name} {kind}");
            }
            let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
            let _ = writeln!(self.0, "epyctop_{name}{open}{labels}{close} {value}");
        }
    }

    fn cpus(&mut self, sample: &Sample, totals: &Totals, per: Grouping) {
        let topology = &sample.topology;
        let grouped = |per| -> Vec<(String, Vec<CpuId>)> {
            let mut groups: BTreeMap<Labels, Vec<CpuId>> = BTreeMap::new();
            for cpu in topology.placed().iter() {
                groups.entry(group_labels(cpu, per, topology)).or_default().push(cpu);
            }
            groups.into_iter().map(|(group_labels, cpus)| (numbered(&group_labels), cpus)).collect()
        };
        let groups = grouped(per);
        let online = |cpus: &[CpuId]| cpus.iter().filter(|&&cpu| topology.online().contains(cpu)).count() as f64;
        let counts = groups.iter().map(|(labels, cpus)| (labels.clone(), online(cpus)));
        self.family("cpus_online", "Hardware threads that are online", counts);
        for &counter in Counter::ALL {
            let CounterDefinition { level, per_state, prometheus, .. } = *counter.definition();
            let Some((name, help)) = prometheus else { continue };
            // A counter cannot be split among groups that are smaller than its own part.
            let is_too_fine = matches!(per, Grouping::Level(per) if per > level);
            let groups = if is_too_fine || level == Level::Socket { &grouped(Grouping::Level(level)) } else { &groups };
            let series = counter.series(sample.host.cstates.len()).flat_map(|series| {
                groups.iter().filter_map(move |(group_labels, cpus)| {
                    // No counter is finer than a millionth of its unit, so further digits are rounding noise.
                    let total = (totals.sum(series, cpus)? * 1e6).round() / 1e6;
                    let state = || labels(&[("state", &sample.host.cstates[series.state])]);
                    Some((if per_state { joined(group_labels, &state()) } else { group_labels.clone() }, total))
                })
            });
            self.family(name, help, series);
        }
    }

    fn limits(&mut self, figures: &Figures) {
        let sockets = || figures.topology().parts(Level::Socket).map(|it| (it.number(), figures.usage(it)));
        for (name, help, column, scale) in [
            ("dram_peak_bytes_per_second", "What a socket's memory channels could carry", metric::DRAM_PEAK, 1.0),
            ("socket_power_limit_watts", "A socket's power limit", metric::POWER_LIMIT, 1.0),
            ("socket_clock_limit_hertz", "The highest clock that the firmware allows now", metric::CLOCK_LIMIT, 1e6),
            ("socket_fabric_clock_hertz", "FCLK", metric::FABRIC_CLOCK, 1e6),
            ("socket_memory_clock_hertz", "MCLK", metric::MEMORY_CLOCK, 1e6),
        ] {
            let series = sockets()
                .filter_map(|(socket, usage)| Some((labels(&[("socket", &socket)]), column.value(usage)? * scale)));
            self.family(name, help, series);
        }
        let known = sockets().filter_map(|(socket, usage)| Some((socket, usage.limits?.causes()?)));
        let causes = known.flat_map(|(socket, causes)| {
            LimitCause::ALL
                .map(|it| (labels(&[("socket", &socket), ("cause", &it.name())]), causes.contains(&it).into()))
        });
        self.family("socket_limited", "Whether this cause holds a socket's clock down", causes);
    }

    fn memory(&mut self, sample: &Sample) {
        let mut of_nodes = |name: &str, help, pick: fn(&NodeMemory) -> Option<u64>| {
            let series = sample
                .memory
                .iter()
                .filter_map(|memory| Some((labels(&[("node", &memory.node)]), pick(memory)? as f64)));
            self.family(&format!("node_memory_{name}_bytes"), help, series);
        };
        of_nodes("size", "Memory of a NUMA node", |memory| Some(memory.total_bytes));
        of_nodes("free", "Free memory of a NUMA node", |memory| memory.free_bytes);
        of_nodes("file", "File cache and shared memory on a NUMA node", |memory| memory.file_bytes);
        of_nodes("anon", "Anonymous memory on a NUMA node", |memory| memory.anon_bytes);
        of_nodes("huge", "The hugetlb pools of a NUMA node", |memory| memory.huge_bytes);
        let Some(activity) = &sample.system.activity else { return };
        let allocations = activity.allocations.iter().flat_map(|(node, counts)| {
            let kinds = [("hit", counts.hit), ("miss", counts.miss), ("foreign", counts.foreign)];
            kinds.map(|(kind, count)| (labels(&[("node", node), ("kind", &kind)]), count as f64))
        });
        self.family("node_allocations_total", "Allocations by numastat's kinds", allocations);
        let events = VmEvent::ALL
            .into_iter()
            .filter_map(|event| Some((labels(&[("event", &event.name())]), activity.count(event)? as f64)));
        self.family("memory_events_total", "Counters of /proc/vmstat", events);
    }

    /// Those with the most CPU time so far, which changes slowly, so that series do not come and go.
    fn workloads(&mut self, figures: &Figures) {
        let counted = figures
            .workloads()
            .filter_map(|workload| Some((workload, workload.definition()?, workload.definition()?.usage?)));
        let mut counted = Vec::from_iter(counted);
        counted.sort_by_key(|(_, definition, usage)| (std::cmp::Reverse(usage.cpu_us), &definition.key));
        let omitted = counted.split_off(MAX_WORKLOADS.min(counted.len())).len();
        let omitted = [(String::new(), omitted as f64)];
        self.family("workloads_omitted", "Workloads that have no series, because of the limit", omitted);

        let own_labels =
            |it: &Workload| labels(&[("workload", &it.label()), ("kind", &it.kind.keyword()), ("cgroup", &it.key)]);
        for total in WORKLOAD_METRICS.iter().flat_map(|metric| metric.totals) {
            let series = counted
                .iter()
                .filter_map(|&(workload, definition, _)| Some((own_labels(definition), (total.read)(workload)?)));
            self.family(&format!("workload_{}", total.name), total.help, series);
        }

        let mut of_nodes = |name, help, pick: fn(&CgroupMemory) -> &BTreeMap<NodeId, u64>| {
            let series = counted.iter().flat_map(|(_, definition, _)| {
                let nodes = definition.memory.iter().flat_map(pick);
                nodes.map(|(node, &bytes)| (joined(&own_labels(definition), &labels(&[("node", node)])), bytes as f64))
            });
            self.family(name, help, series);
        };
        of_nodes(
            "workload_memory_bytes",
            "Its anonymous and shared memory on a node, without hugetlb pages",
            |memory| &memory.own,
        );
        of_nodes("workload_shared_memory_bytes", "The shared part of that", |memory| &memory.shared);
        let commands = counted.iter().filter_map(|(workload, definition, _)| {
            let command = figures.sample.command_of(workload.main().process.id.pid)?;
            Some((joined(&own_labels(definition), &labels(&[("command", command)])), 1.0))
        });
        self.family("workload_info", "The command line of its oldest process", commands);
    }

    /// No pid is a label, as each would start a new series.
    fn findings(&mut self, check_report: &CheckReport) {
        let counts = RULES.iter().filter(|rule| !check_report.has_skipped(rule.id)).flat_map(|rule| {
            [Severity::Warn, Severity::Note].map(|level| {
                let is_own = |found: &&Finding| (found.rule.id, found.evidence.level) == (rule.id, level);
                let count = check_report.findings.iter().filter(is_own).count();
                (labels(&[("rule", &rule.id), ("level", &level.name())]), count as f64)
            })
        });
        self.family("findings", "Findings of epyctop check that have held for three samples", counts);
        let checked =
            RULES.iter().map(|rule| (labels(&[("rule", &rule.id)]), f64::from(!check_report.has_skipped(rule.id))));
        self.family("rule_judged", "Whether a rule had the inputs that it needs", checked);
    }
}
