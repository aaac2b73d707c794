//! Parses selectors, the syntax for a set of CPUs: `ccd:0,4`, `node:1 ~ core:12`, `0-7,256-263`, `0xff`.

mod error;
mod notation;
#[cfg(test)]
mod tests;

pub use self::error::SelectorError;
use self::notation::{as_mask, normalize, parse_numbers};
use super::locality::DeviceCpus;
use super::part::is_node_word;
use super::{Level, Part, Topology, locality};
use crate::ids::{CpuSet, Id, IdSet, NodeSet};
use crate::sysfs::SysFs;
use crate::text::excerpt;

/// The online CPUs that a selector matches. An empty result is an error.
/// `dev:` looks among the `devices` of a sample first, and so works without the machine's files.
pub fn select(
    selector: &str,
    topology: &Topology,
    files: Option<&SysFs>,
    devices: &DeviceCpus<'_>,
) -> Result<CpuSet, SelectorError> {
    // Strip a byte order mark from a file saved on Windows, and quotes or brackets that no shell removed.
    let selector = selector.trim_matches(|end: char| end.is_whitespace() || "\u{feff}'\"‘’“”[]".contains(end));
    let operators = std::iter::once("+").chain(selector.matches(['+', '~', '&']));
    let mut cpus = CpuSet::default();
    for (operator, operand) in operators.zip(selector.split(['+', '~', '&'])) {
        let operand = by_name(operand, files, devices).unwrap_or_else(|| by_number(operand, topology))?;
        cpus = match operator {
            "+" => &cpus | &operand,
            "~" => &cpus - &operand,
            _ => &cpus & &operand,
        };
    }
    let online = &cpus & topology.online();
    if !online.is_empty() {
        return Ok(online);
    }
    if !cpus.is_empty() {
        return Err(SelectorError::Offline(cpus, topology.online().clone()));
    }
    let cpuless_nodes = nodes_without_cpus(&normalize(selector), topology);
    if cpuless_nodes.is_empty() {
        return Err(SelectorError::NoMatch);
    }
    Err(SelectorError::NodeWithoutCpus(cpuless_nodes, topology.nodes_of(topology.online())))
}

/// Whether a selector can start with this word.
pub fn is_keyword(word: &str) -> bool {
    let word = word.to_lowercase();
    Level::from_word(&word).is_some() || is_node_word(&word) || matches!(&*word, "dev" | "cgroup")
}

/// The most readable selector that matches exactly these CPUs.
pub fn naming(cpus: &CpuSet, topology: &Topology) -> String {
    let nodes = topology.nodes_of(cpus);
    if cpus == topology.online() {
        return "all".to_owned();
    }
    if topology.online_of_nodes(&nodes) == *cpus {
        return format!("node:{nodes}");
    }
    // With a CPU offline, another run may number the parts differently.
    let is_exact = |&level: &Level| {
        let parts = topology.numbers_of(level, cpus).len();
        topology.offline().is_empty() && (1..cpus.len()).contains(&parts) && topology.widened_to(level, cpus) == *cpus
    };
    let level = [Level::Ccd, Level::Ccx].into_iter().find(is_exact);
    level.map_or_else(|| cpus.to_string(), |level| format!("{}:{}", level.keyword(), topology.numbers_of(level, cpus)))
}

/// Evaluates `self`, and `dev:` and `cgroup:`, whose names keep their letter case and spaces. `None` for any other operand.
fn by_name(operand: &str, files: Option<&SysFs>, devices: &DeviceCpus<'_>) -> Option<Result<CpuSet, SelectorError>> {
    if operand.trim().eq_ignore_ascii_case("self") {
        return Some(files.and_then(locality::own_cpus).ok_or(SelectorError::NoSelf));
    }
    let (word, names) = operand.trim().split_once([':', '=', ' '])?;
    let names = names.trim_start_matches([':', '=', ' ']);
    let cpus = match (word.to_lowercase().as_str(), files) {
        ("dev" | "device", _) if files.is_some() || !devices.is_empty() => names
            .split(',')
            .try_fold(CpuSet::default(), |cpus, name| Ok(&cpus | &locality::device_cpus(name.trim(), devices, files)?)),
        ("cgroup", Some(files)) => locality::cgroup_cpus(files, names),
        ("dev" | "device" | "cgroup", _) => return Some(Err(SelectorError::NoFiles)),
        _ => return None,
    };
    Some(cpus.map_err(SelectorError::Locality))
}

/// Evaluates any other operand. Masks separated by white space are separate sets, not groups of one wide mask.
fn by_number(operand: &str, topology: &Topology) -> Result<CpuSet, SelectorError> {
    let is_complete_mask = |word: &str| word.to_lowercase().starts_with("0x") && !word.ends_with(',');
    let mut parts: Vec<&str> = operand.split_whitespace().collect();
    if parts.is_empty() || !parts.iter().all(|word| is_complete_mask(word)) {
        parts = vec![operand];
    }
    parts.into_iter().try_fold(CpuSet::default(), |cpus, part| Ok(&cpus | &union_of_terms(&normalize(part), topology)?))
}

/// A comma continues a list of numbers, unless a new term follows it: `ccd:0,4,node:1`.
fn union_of_terms(mut operand: &str, topology: &Topology) -> Result<CpuSet, SelectorError> {
    if let Some(mask) = as_mask(operand)? {
        return numbered(Level::Cpu, &mask, topology);
    }
    let mut cpus = CpuSet::default();
    loop {
        let mut commas = operand.match_indices(',').map(|(index, _)| index);
        let end = commas.find(|&index| !matches!(split_term(&operand[index + 1..]).0, "" | "n"));
        cpus = &cpus | &term(&operand[..end.unwrap_or(operand.len())], topology)?;
        match end {
            Some(comma) => operand = &operand[comma + 1..],
            None => return Ok(cpus),
        }
    }
}

/// `ccd:3`, `ccd=3` and `ccd3` all give `ccd` and `3`.
fn split_term(term: &str) -> (&str, &str) {
    let letters = term.find(|character: char| !character.is_ascii_alphabetic()).unwrap_or(term.len());
    let (word, numbers) = term.split_at(if term.starts_with("l3") { 2 } else { letters });
    (word, numbers.strip_prefix([':', '=']).unwrap_or(numbers))
}

fn term(term: &str, topology: &Topology) -> Result<CpuSet, SelectorError> {
    let numbers_of = |level, list: &str| {
        let last_cpu = topology.inventory().present.iter().last().map(Id::number);
        let last = if level == Level::Cpu { last_cpu } else { topology.parts(level).next_back().map(Part::number) };
        numbered(level, &parse_numbers(list, last.unwrap_or(0))?, topology)
    };
    match split_term(term) {
        ("", "") => Err(SelectorError::Missing),
        ("all" | "machine", "") => Ok(topology.inventory().present.clone()),
        ("isolated", "") => Ok(topology.inventory().isolated.clone()),
        ("all", groups) if groups.contains('/') => numbers_of(Level::Cpu, &format!("0-n:{groups}")),
        ("n", _) => numbers_of(Level::Cpu, term),
        ("", numbers) => numbers_of(Level::Cpu, numbers),
        (word, numbers) if is_node_word(word) => {
            let wanted = parse_numbers(numbers, topology.nodes().last().map_or(0, |node| node.id.number()))?;
            check_numbers("node", &wanted, topology.nodes().iter().map(|node| node.id.number()).collect())?;
            let nodes = topology.nodes().iter().filter(|node| wanted.contains(node.id.number()));
            Ok(CpuSet::union_of(nodes.map(|node| &node.cpus)))
        }
        (word, numbers) => match Level::from_word(word) {
            Some(level) => numbers_of(level, numbers),
            None => Err(SelectorError::Unknown(excerpt(term))),
        },
    }
}

fn numbered(level: Level, wanted: &IdSet<u32>, topology: &Topology) -> Result<CpuSet, SelectorError> {
    if level == Level::Cpu {
        check_numbers(level.noun(), wanted, topology.inventory().present.iter().map(Id::number).collect())?;
        return Ok(wanted.iter().map(Id::new).collect());
    }
    check_numbers(level.noun(), wanted, topology.parts(level).map(|part| part.number()).collect())?;
    Ok(CpuSet::union_of(wanted.iter().map(|number| topology.cpus_of(level.part(number)))))
}

fn check_numbers(noun: &'static str, wanted: &IdSet<u32>, valid: IdSet<u32>) -> Result<(), SelectorError> {
    match wanted - &valid {
        _ if valid.is_empty() => Err(SelectorError::NoSuchLevel(noun)),
        _ if wanted.is_empty() => Err(SelectorError::NoNumber(noun, valid)),
        wrong if !wrong.is_empty() => Err(SelectorError::OutOfRange { noun, wrong, valid }),
        _ => Ok(()),
    }
}

/// The nodes without online CPUs among those that a single `node:` term names.
fn nodes_without_cpus(selector: &str, topology: &Topology) -> NodeSet {
    let (word, numbers) = split_term(selector);
    let named: NodeSet = if is_node_word(word) { numbers.parse().unwrap_or_default() } else { NodeSet::default() };
    &named - &topology.nodes_of(topology.online())
}
