//! The text of `bench`: the verdict first, and then the figures.

use std::collections::{BTreeMap, BTreeSet};

use super::document::{Block, Table, section};
use super::{hardware, plain};
use crate::bench::{BenchResults, CoreResult, CounterCheck, Distance, Rates, Scope, Verdict};
use crate::ids::NodeId;
use crate::model::{Figures, metric};
use crate::text::{count, or_absent, size};
use crate::topology::{Level, Part, Topology};

/// From the fastest pair to the slowest.
const SHADES: [char; 4] = ['░', '▒', '▓', '█'];
/// With more CCXs than this, the map has a shade for each pair and no number.
const MAX_NUMBERED_CCXS: usize = 16;

pub fn bench_text(results: &BenchResults, verdict: &Verdict, figures: &Figures) -> String {
    let topology = figures.topology();
    let mut title = format!("epyctop {} bench", env!("CARGO_PKG_VERSION"));
    title
        .extend(topology.processor().short_name().map(|name| format!(" on {}× {name}", topology.count(Level::Socket))));
    title.extend(topology.numa_mode().map(|mode| format!(", {mode}")));
    title.extend(figures.host().kernel.as_ref().map(|kernel| format!(", Linux {kernel}")));
    let sections = [
        verdict_blocks(results, verdict),
        bandwidth(results, topology),
        latency(results),
        cores(&results.core_to_core, topology),
        checks(&results.checks),
        hardware::dimms(figures),
    ];
    plain::render(&Vec::from_iter([Block::Title(title)].into_iter().chain(sections.into_iter().flatten())))
}

fn gigabytes(bytes_per_s: f64) -> String {
    format!("{:.1}", bytes_per_s / 1e9)
}

fn verdict_blocks(results: &BenchResults, verdict: &Verdict) -> Vec<Block> {
    let mut sentences = Vec::new();
    if let Some(cpus) = results.other_load {
        sentences
            .push(format!("Other work kept {cpus:.1} CPUs busy, so these figures may be worse than the machine's."));
    }
    match verdict.peak_shares.iter().find(|share| share.part == Part::Machine) {
        Some(share) => sentences.push(format!(
            "{} reaches {} GB/s, which is {}% of the memory's peak of {} GB/s.",
            share.kernel,
            gigabytes(share.bytes_per_s),
            share.pct().with_decimals(0),
            share.peak.times(1e-9).with_decimals(0),
        )),
        None if results.bandwidth.is_empty() => {}
        None => sentences.push(
            "The share of the memory's peak is unknown. It needs root and the whole of a physical host.".to_owned(),
        ),
    }
    if !results.bandwidth.is_empty() && !verdict.has_warning() {
        let even = "No CCX, node or socket is over 10% slower than its peers.";
        sentences.push(
            if verdict.has_peers { even } else { "No CCX, node or socket has a peer to be compared with." }.to_owned(),
        );
    }
    if !verdict.not_compared.is_empty() {
        let parts = Vec::from_iter(verdict.not_compared.iter().map(|scope| scope.label())).join(", ");
        sentences.push(format!("These were not compared, as no other part has similar cores and memory: {parts}."));
    }
    if let skipped @ [_, ..] = &verdict.skipped_rules()[..] {
        sentences
            .push(format!("These rules could not be checked, and epyctop check says why: {}.", skipped.join(", ")));
    }
    let findings = verdict.findings.iter().map(|finding| Block::Finding {
        label: finding.level.name(),
        paragraphs: vec![format!("{}: {}", finding.id, finding.message)],
        command: finding.remedy.clone(),
    });
    let summary = (!sentences.is_empty()).then(|| Block::Note(sentences.join(" ")));
    let failed_checks = results.checks.iter().filter(|check| !check.agrees()).map(|check| {
        let name = check_label(check);
        let source = &check.source;
        let difference = check.difference_pct();
        Block::Note(format!("A counter check failed: {name} from {source} is {difference:+.0}% off a known load."))
    });
    let mut blocks = Vec::from_iter(summary.into_iter().chain(failed_checks).chain(findings));
    if !results.notes.is_empty() {
        blocks.push(Block::Facts(results.notes.iter().map(|note| ("Note", note.clone())).collect()));
    }
    section("Verdict", blocks)
}

fn pages(results: &BenchResults) -> String {
    match results.huge_page_pct {
        Some(99.0..) => "huge pages".to_owned(),
        Some(..1.0) => "small pages, as the kernel gave no transparent huge pages".to_owned(),
        Some(pct) => format!("{pct:.0}% huge pages"),
        None => "pages of unknown size".to_owned(),
    }
}

fn bandwidth(results: &BenchResults, topology: &Topology) -> Vec<Block> {
    let (remote, local): (Vec<_>, Vec<_>) = results.bandwidth.iter().partition(|result| result.scope.is_remote());
    let mut rows = Vec::from_iter(local.into_iter().map(|result| (result, result.best())));
    // The largest part first. A smaller one with the same CPUs would repeat its row.
    rows.sort_by_key(|(result, _)| {
        ["machine", "socket", "node", "ccx"].iter().position(|&it| it == result.scope.keyword()).unwrap_or(4)
    });
    let mut seen = BTreeSet::new();
    rows.retain(|(result, _)| result.scope == Scope::Core || seen.insert(result.all_cpus().to_string()));
    let cpus = |rates: &Rates| match rates.cpus.to_string() {
        list if list.len() <= 24 => list,
        _ => {
            let ccxs = topology.numbers_of(Level::Ccx, &rates.cpus).len().max(1);
            format!("{} in each CCX", rates.cpus.len().div_ceil(ccxs))
        }
    };
    let mut table = Table::default().left("Part", &rows, |row| row.0.scope.label());
    for (index, name) in Rates::KERNELS.into_iter().enumerate() {
        table = table.right(name, &rows, |row| gigabytes(row.1.bytes_per_s[index]));
    }
    let table = table
        .right("Threads", &rows, |row| row.1.cpus.len().to_string())
        .left("On CPUs", &rows, |row| cpus(&row.1))
        .left("Memory node", &rows, |row| row.0.memory_nodes.to_string())
        .right("Each array", &rows, |row| size(row.0.array_bytes));
    let method = format!("The best of several thread counts, with {} kernels on {}.", results.kernel, pages(results));
    let mut blocks = table.section("Bandwidth in GB/s", Some(method));
    let between_nodes = results.bandwidth.iter().filter_map(|result| match result.scope {
        Scope::Node { cpus, memory } => Some(((cpus, memory), gigabytes(result.best().bytes_per_s[2]))),
        _ => None,
    });
    if !remote.is_empty() {
        blocks.extend(node_matrix(between_nodes.collect()).section("Triad from node to node in GB/s", None));
    }
    blocks
}

fn node_matrix(cells: BTreeMap<(NodeId, NodeId), String>) -> Table {
    let (from, to): (BTreeSet<NodeId>, BTreeSet<NodeId>) = cells.keys().copied().unzip();
    let from = Vec::from_iter(from);
    let table = Table::default().left("CPUs \\ memory", &from, |node| format!("Node {node}"));
    to.into_iter().fold(table, |table, to| {
        table.right(&to.to_string(), &from, |&from| cells.get(&(from, to)).cloned().unwrap_or_default())
    })
}

fn latency(results: &BenchResults) -> Vec<Block> {
    let cells =
        results.latency.iter().map(|result| ((result.cpu_node, result.memory_node), format!("{:.0}", result.ns)));
    let method = format!("A random pointer chase on {}.", pages(results));
    node_matrix(cells.collect()).section("Memory latency in ns", Some(method))
}

fn cores(results: &[CoreResult], topology: &Topology) -> Vec<Block> {
    if results.is_empty() {
        return Vec::new();
    }
    let mut by_distance: BTreeMap<Distance, Vec<f64>> = BTreeMap::new();
    for &CoreResult { cpus: [a, b], ns } in results {
        by_distance.entry(Distance::between(a, b, topology)).or_default().push(ns);
    }
    let has_all_pairs = by_distance.len() < results.len();
    let describe = |times: Vec<f64>| match extremes(&times) {
        (least, most) if most - least < 0.5 => format!("{least:.0}"),
        (least, most) => format!("{least:.0} to {most:.0}, over {}", count(times.len(), "pair")),
    };
    let facts = by_distance.into_iter().map(|(distance, times)| (distance.label(), describe(times)));
    let mut blocks = vec![Block::Heading("Core-to-core latency in ns".into()), Block::Facts(facts.collect())];
    if has_all_pairs {
        blocks.extend(heat_map(results, topology));
    }
    blocks
}

fn extremes(values: &[f64]) -> (f64, f64) {
    values.iter().fold((f64::INFINITY, 0.0), |(least, most), &value| (least.min(value), most.max(value)))
}

fn heat_map(results: &[CoreResult], topology: &Topology) -> [Block; 2] {
    let mut times = BTreeMap::new();
    for result in results {
        let [a, b] = result.cpus.map(|cpu| topology.containing(cpu, Level::Ccx).map_or(0, Part::number));
        times.extend([((a, b), result.ns), ((b, a), result.ns)]);
    }
    let ccxs = Vec::from_iter(BTreeSet::from_iter(times.keys().map(|&(ccx, _)| ccx)));
    let (least, most) = extremes(&Vec::from_iter(times.values().copied()));
    let step = (most - least).max(1.0) / SHADES.len() as f64;
    let shade = |ns: f64| SHADES[(((ns - least) / step) as usize).min(SHADES.len() - 1)];
    let table = Table::default().right("CCX", &ccxs, |ccx| ccx.to_string());
    let table = if ccxs.len() <= MAX_NUMBERED_CCXS {
        let cell = |pair| or_absent(times.get(&pair).map(|&ns| format!("{ns:.0}{}", shade(ns))));
        ccxs.iter().fold(table, |table, &to| table.right(&to.to_string(), &ccxs, |&from| cell((from, to))))
    } else {
        let row = |&from: &u32| ccxs.iter().map(|&to| times.get(&(from, to)).map_or('–', |&ns| shade(ns))).collect();
        table.left(&String::from_iter(ccxs.iter().map(|ccx| (ccx % 10).to_string())), &ccxs, row)
    };
    let legend =
        SHADES.iter().zip(0..).map(|(shade, index)| format!("{shade} from {:.0}", least + step * f64::from(index)));
    [Block::Table(table), Block::Note(Vec::from_iter(legend).join("   "))]
}

fn is_dram(check: &CounterCheck) -> bool {
    check.name == metric::DRAM.metric.name
}

fn check_label(check: &CounterCheck) -> &'static str {
    if is_dram(check) { "DRAM GB/s" } else { "MHz" }
}

fn checks(checks: &[CounterCheck]) -> Vec<Block> {
    let figure =
        |check: &CounterCheck, value: f64| if is_dram(check) { gigabytes(value) } else { format!("{value:.0}") };
    let table = Table::default()
        .left("Figure", checks, |check| check_label(check).to_owned())
        .left("Source", checks, |check| check.source.clone())
        .right("Counted", checks, |check| figure(check, check.counted))
        .right("Known load", checks, |check| figure(check, check.expected))
        .right("Difference", checks, |check| format!("{:+.1}%", check.difference_pct()))
        .left("Result", checks, |check| {
            if check.agrees() { "agrees".to_owned() } else { format!("differs by over {}%", check.tolerance_pct) }
        });
    table.section("Counter checks", None)
}
