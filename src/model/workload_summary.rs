//! The short phrases about workloads that screens and reports share.

use super::reading::Figure;
use super::workload::WorkloadFigures;
use crate::ids::CpuSet;
use crate::text::{count, or_absent, size};
use crate::topology::{Level, Topology};

/// Its name, and the number of its ranks if it has any: `job 4711 (4 ranks)`.
pub fn title(workload: WorkloadFigures<'_>) -> String {
    match workload.ranks().len() {
        0 => workload.name(),
        ranks => format!("{} ({})", workload.name(), count(ranks, "rank")),
    }
}

pub fn whole_percent(figure: Option<Figure>) -> String {
    or_absent(figure.map(|figure| figure.with_decimals(0)))
}

pub fn marked_size(bytes: u64, is_estimated: bool) -> String {
    format!("{}{}", if is_estimated && bytes > 0 { "~" } else { "" }, size(bytes))
}

/// `0: 12.4 GiB, 1: 27.6 GiB, not located: 2 GiB`, without the parts under 1%.
pub fn memory_by_node(workload: WorkloadFigures<'_>) -> Option<String> {
    let memory = workload.memory()?;
    let located = memory.located.nodes.iter().map(|(node, pages)| (node.to_string(), pages.own));
    let parts = located.chain([("not located".to_owned(), memory.not_located_bytes)]);
    let mut notable = Vec::from_iter(parts.filter(|&(_, bytes)| bytes > memory.bytes() / 100));
    notable.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    let described =
        notable.iter().map(|(place, bytes)| format!("{place}: {}", marked_size(*bytes, memory.is_estimated)));
    Some(Vec::from_iter(described).join(", "))
}

/// The parts of one level that hold some CPUs: `CCD 4-7`. A machine without such parts gets the CPUs' numbers.
pub fn parts(level: Level, cpus: &CpuSet, topology: &Topology) -> String {
    match topology.numbers_of(level, cpus) {
        numbers if numbers.is_empty() => format!("CPU {cpus}"),
        numbers => format!("{} {numbers}", level.title()),
    }
}

/// `pod checkout, java 2210`, or `pod checkout and 3 more`.
pub fn l3_sharers(workload: WorkloadFigures<'_>) -> String {
    match &workload.shares_l3_with()[..] {
        [first, others @ ..] if others.len() > 1 => format!("{} and {} more", first.label(), others.len()),
        others => Vec::from_iter(others.iter().map(|other| other.label())).join(", "),
    }
}
