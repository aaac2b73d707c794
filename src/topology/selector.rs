//! Selectors, which name CPUs everywhere: `ccd:0,4`, `node:1 ~ core:12`, `0-7,256-263`, `0xff`.

use super::locality::{self, LocalityError};
use super::{Level, Topology};
use crate::ids::{CpuSet, Id, IdSet, NodeSet, ParseSetError};
use crate::source::Source;

const EXAMPLES: &str =
    "all, socket:1, node:2-3, ccd:0,4, ccx:7, core:12, cpu:0-7, 0xff, isolated, dev:eth0 or cgroup:PATH";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("name some CPUs, such as {EXAMPLES}")]
    Missing,
    #[error("'{0}' is no selector; use {EXAMPLES}")]
    Unknown(String),
    #[error("say which {0}, from {1}")]
    NoNumber(&'static str, IdSet<u32>),
    #[error("there is no {noun} {wrong}; this machine has {valid}")]
    OutOfRange { noun: &'static str, wrong: IdSet<u32>, valid: IdSet<u32> },
    #[error("this machine reveals no {0}s; select by another level, or by CPU number")]
    NoSuchLevel(&'static str),
    #[error("node {0} has no CPUs; the nodes with CPUs are {1}")]
    NodeWithoutCpus(NodeSet, NodeSet),
    #[error("CPU {0} is offline; choose among {1}")]
    Offline(CpuSet, CpuSet),
    #[error("it leaves no CPU; + adds, ~ removes and & intersects, from left to right")]
    NothingLeft,
    #[error("dev: and cgroup: need the machine's files, which are not at hand here; name the CPUs")]
    NoFiles,
    #[error("'{0}' could be a mask or a list; write 0x{0} for the mask, or leave out the zeros")]
    Ambiguous(String),
    #[error("'{0}' is no range with a stride, such as 0-15:2")]
    Stride(String),
    #[error(transparent)]
    Locality(#[from] LocalityError),
    #[error(transparent)]
    Numbers(#[from] ParseSetError),
}

/// The online CPUs that a selector names, which are never none.
pub fn select(selector: &str, topology: &Topology, files: Option<&Source>) -> Result<CpuSet, SelectorError> {
    // As they come from a file saved on Windows, or through one shell too few.
    let selector = selector.trim_matches(|end: char| end.is_whitespace() || "\u{feff}'\"‘’“”[]".contains(end));
    let operators = std::iter::once("+").chain(selector.matches(['+', '~', '&']));
    let mut cpus = CpuSet::default();
    for (operator, operand) in operators.zip(selector.split(['+', '~', '&'])) {
        let operand = by_name(operand, files).unwrap_or_else(|| union_of_terms(&tidy(operand), topology))?;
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
    let idle_nodes = nodes_without_cpus(&tidy(selector), topology);
    Err(match () {
        () if !cpus.is_empty() => SelectorError::Offline(cpus, topology.online().clone()),
        () if !idle_nodes.is_empty() => {
            SelectorError::NodeWithoutCpus(idle_nodes, topology.nodes_of(topology.online()))
        }
        () => SelectorError::NothingLeft,
    })
}

/// The most telling selector for exactly these CPUs.
pub fn naming(cpus: &CpuSet, topology: &Topology) -> String {
    let nodes = topology.nodes_of(cpus);
    if cpus == topology.online() {
        return "all".to_owned();
    }
    if topology.online_of_nodes(&nodes) == *cpus {
        return format!("node:{nodes}");
    }
    // With a CPU offline, another run may number the parts otherwise.
    let is_exact = |&level: &Level| {
        let parts = topology.numbers_of(level, cpus).len();
        topology.offline().is_empty() && (1..cpus.len()).contains(&parts) && topology.widened_to(level, cpus) == *cpus
    };
    let level = [Level::Ccd, Level::Ccx].into_iter().find(is_exact);
    level.map_or_else(|| cpus.to_string(), |level| format!("{}:{}", level.keyword(), topology.numbers_of(level, cpus)))
}

/// `dev:` and `cgroup:`, whose names keep their letter case and their spaces.
fn by_name(operand: &str, files: Option<&Source>) -> Option<Result<CpuSet, SelectorError>> {
    let (word, names) = operand.trim().split_once([':', '=', ' '])?;
    let names = names.trim_start_matches([':', '=', ' ']);
    let cpus = match word.to_lowercase().as_str() {
        "dev" | "device" => files.map(|files| {
            names
                .split(',')
                .try_fold(CpuSet::default(), |cpus, name| Ok(&cpus | &locality::device_cpus(files, name.trim())?))
        }),
        "cgroup" => files.map(|files| locality::cgroup_cpus(files, names)),
        _ => return None,
    };
    Some(cpus.ok_or(SelectorError::NoFiles).and_then(|cpus| Ok(cpus?)))
}

/// Lowers the case and drops spaces, but keeps `0 1 2`, as numactl prints it, from turning into twelve.
fn tidy(selector: &str) -> String {
    let mut tidy = String::new();
    for word in selector.to_lowercase().replace(['–', '−'], "-").replace("..", "-").split_whitespace() {
        let after_number = tidy.ends_with(|last: char| last.is_ascii_digit()) && !tidy.ends_with("l3");
        if after_number && word.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            tidy.push(',');
        }
        tidy.push_str(word);
    }
    tidy
}

/// A comma continues a list of numbers, unless a new term follows it: `ccd:0,4,node:1`.
fn union_of_terms(mut operand: &str, topology: &Topology) -> Result<CpuSet, SelectorError> {
    if let Some(mask) = as_mask(operand)? {
        return numbered(Level::Cpu, &mask, topology);
    }
    let mut cpus = CpuSet::default();
    loop {
        let mut commas = operand.match_indices(',').map(|(index, _)| index);
        let end = commas.find(|&index| operand[index + 1..].starts_with(|next: char| next.is_ascii_alphabetic()));
        cpus = &cpus | &term(&operand[..end.unwrap_or(operand.len())], topology)?;
        match end {
            Some(comma) => operand = &operand[comma + 1..],
            None => return Ok(cpus),
        }
    }
}

/// taskset's `0xff`, hwloc's `0x00000001,,0x000000ff`, or the kernel's `00000001,000000ff`.
fn as_mask(operand: &str) -> Result<Option<IdSet<u32>>, SelectorError> {
    let groups = || operand.split(',').map(|group| group.strip_prefix("0x").unwrap_or(group));
    let is_hexadecimal = operand.chars().all(|digit| digit.is_ascii_hexdigit() || digit == ',');
    if operand.starts_with("0x") || (is_hexadecimal && groups().any(|group| group.len() == 8)) {
        let digits: Vec<&str> = groups().map(|group| if group.is_empty() { "0" } else { group }).collect();
        return Ok(Some(IdSet::from_mask(&digits.join(","))?));
    }
    // On a machine of 16 CPUs, smp_affinity says 0010 for CPU 4.
    match is_hexadecimal && groups().any(|group| group.len() > 3 && group.starts_with('0')) {
        true => Err(SelectorError::Ambiguous(operand.chars().take(40).collect())),
        false => Ok(None),
    }
}

/// A list, with taskset's strides (`0-15:2`) and libvirt's exceptions (`0-7,^3`).
fn parse_numbers(list: &str) -> Result<IdSet<u32>, SelectorError> {
    if !list.contains([':', '^']) {
        return Ok(list.parse()?);
    }
    list.split(',').try_fold(IdSet::default(), |so_far, item| {
        let named = item.strip_prefix('^').unwrap_or(item);
        let (range, stride) = named.split_once(':').unwrap_or((named, "1"));
        let stride = stride.parse().ok().filter(|&stride| stride == 1 || (stride > 0 && range.contains('-')));
        let stride = stride.ok_or_else(|| SelectorError::Stride(item.chars().take(40).collect()))?;
        let numbers = range.parse::<IdSet<u32>>()?.iter().step_by(stride).collect();
        Ok(if item.starts_with('^') { &so_far - &numbers } else { &so_far | &numbers })
    })
}

/// `ccd:3`, `ccd=3` and `ccd3` all give `ccd` and `3`.
fn split_term(term: &str) -> (&str, &str) {
    let letters = term.find(|character: char| !character.is_ascii_alphabetic()).unwrap_or(term.len());
    let (word, numbers) = term.split_at(if term.starts_with("l3") { 2 } else { letters });
    (word, numbers.strip_prefix([':', '=']).unwrap_or(numbers))
}

pub fn is_node_word(word: &str) -> bool {
    matches!(word, "node" | "nodes" | "numa" | "numanode")
}

fn term(term: &str, topology: &Topology) -> Result<CpuSet, SelectorError> {
    match split_term(term) {
        ("", "") => Err(SelectorError::Missing),
        ("all" | "machine", "") => Ok(topology.inventory().present.clone()),
        ("isolated", "") => Ok(topology.inventory().isolated.clone()),
        ("", numbers) => numbered(Level::Cpu, &parse_numbers(numbers)?, topology),
        (word, numbers) if is_node_word(word) => {
            let wanted = parse_numbers(numbers)?;
            check_numbers("node", &wanted, topology.nodes().iter().map(|node| node.id.number()).collect())?;
            let nodes = topology.nodes().iter().filter(|node| wanted.contains(node.id.number()));
            Ok(CpuSet::union_of(nodes.map(|node| &node.cpus)))
        }
        (word, numbers) => match Level::from_word(word) {
            Some(level) => numbered(level, &parse_numbers(numbers)?, topology),
            None => Err(SelectorError::Unknown(term.chars().take(40).collect())),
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

/// The nodes that a selector of one term names, if none of them has a CPU.
fn nodes_without_cpus(selector: &str, topology: &Topology) -> NodeSet {
    let (word, numbers) = split_term(selector);
    let named: NodeSet = numbers.parse().ok().filter(|_| is_node_word(word)).unwrap_or_default();
    &named - &topology.nodes_of(topology.online())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Sketch, seeded};

    /// Sixteen cores in four CCDs, siblings 16 apart, a node for each socket and node 2 without CPUs.
    fn select_text(selector: &str) -> String {
        let extra = &[
            ("sys/class/net/enP4s0", "-> ../../devices/pci0/0000:41:00.0/net/enP4s0"),
            ("sys/class/net/lo", "-> ../../devices/virtual/net/lo"),
            ("sys/class/block/nvme1n2", "-> ../../devices/virtual/nvme-subsystem/nvme1n2"),
            ("sys/class/nvme/nvme1", "-> ../../devices/pci0/0000:41:00.0/nvme/nvme1"),
            ("sys/bus/pci/devices/0000:41:00.0", "-> ../../../devices/pci0/0000:41:00.0"),
            ("sys/devices/pci0/0000:41:00.0/local_cpulist", "8-11"),
            ("sys/fs/cgroup/system.slice/cpuset.cpus.effective", "4-7"),
            ("sys/fs/cgroup/system.slice/My DB.service/cgroup.procs", ""),
        ];
        let sketch = Sketch { offline: "31", extra, ..Sketch::default() };
        select(selector, &sketch.topology(), Some(&sketch.source()))
            .map_or_else(|error| error.to_string(), |cpus| cpus.to_string())
    }

    #[test]
    fn every_form_names_its_cpus() {
        for (selector, cpus) in [
            ("all", "0-30"),
            ("socket:0", "0-7,16-23"),
            ("Package 1", "8-15,24-30"),
            ("NUMA:0", "0-7,16-23"),
            ("node:0,2", "0-7,16-23"),
            ("ccd1", "4-7,20-23"),
            (" Die : 0 , 2 ", "0-3,8-11,16-19,24-27"),
            ("L3 1", "4-7,20-23"),
            ("l3:1", "4-7,20-23"),
            ("cores=2–3", "2-3,18-19"),
            ("cpu:0-2", "0-2"),
            ("0 1 2", "0-2"),
            ("0xF0", "4-7"),
            ("0x00000000,,0x000000f0", "4-7"),
            ("00000000,00000010\n", "4"),
            ("0-7:2,9", "0,2,4,6,9"),
            ("0-7,^3,9", "0-2,4-7,9"),
            ("8..11", "8-11"),
            ("\u{feff}\"NUMANode:0 & 0-3\"\r\n", "0-3"),
            ("dev:enP4s0 ~ 9", "8,10-11"),
            ("DEV : enp4s0", "8-11"),
            ("dev:41:00.0", "8-11"),
            ("dev:/dev/nvme1n2", "8-11"),
            ("cgroup:/sys/fs/cgroup/system.slice/", "4-7"),
            ("0 + cgroup:My DB.service", "0,4-7"),
            ("ccd:0 + ccd:1 ~ core:0 & 0-15", "1-7"),
            ("socket:0 ~ core:0,core:1", "2-7,18-23"),
            ("core 0 core 1", "0-1,16-17"),
        ] {
            assert_eq!(select_text(selector), cpus, "{selector}");
        }
    }

    #[test]
    fn errors_name_the_way_out() {
        for (selector, error) in [
            ("ccd:3-5", "there is no CCD 4-5; this machine has 0-3"),
            ("0x100000000", "there is no CPU 32; this machine has 0-31"),
            ("ccd", "say which CCD, from 0-3"),
            ("node:2", "node 2 has no CPUs; the nodes with CPUs are 0-1"),
            ("31", "CPU 31 is offline; choose among 0-30"),
            ("0-4294967295", "ids end at 65535"),
            ("ccd:0&ccd:1", "it leaves no CPU"),
            ("dev:eth9", "there is no device 'eth9'"),
            ("dev:lo", "'lo' sits on no PCI bus"),
            ("cgroup:/system.slice/typo", "there is no cgroup '/system.slice/typo'"),
            ("ccd:0+", "name some CPUs"),
            ("0010", "'0010' could be a mask or a list"),
            ("0-7:0", "'0-7:0' is no range with a stride"),
            ("0:8", "'0:8' is no range with a stride"),
            ("chiplet:1", "'chiplet:1' is no selector"),
        ] {
            assert!(select_text(selector).starts_with(error), "{selector}: {}", select_text(selector));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_gives_online_cpus_or_an_error(selector in "(ccd|l3|node|all|0x|é|[0-9,:+~& -]){0,8}") {
            let topology = Sketch { offline: "3", ..Sketch::default() }.topology();
            if let Ok(cpus) = select(&selector, &topology, None) {
                prop_assert!(!cpus.is_empty() && cpus.is_subset(topology.online()));
            }
        }

        #[test]
        fn a_description_selects_what_it_describes(cores in prop::collection::btree_set(0..4u32, 1..4), odd in 0..40u32) {
            let topology = Sketch::default().topology();
            let whole = cores.iter().flat_map(|&ccd| topology.cpus_of(Level::Ccd.part(ccd)).iter());
            let cpus: CpuSet = whole.filter(|cpu| cpu.0 != odd).collect();
            prop_assert_eq!(select(&topology.describe(&cpus), &topology, None), Ok(cpus));
        }
    }
}
