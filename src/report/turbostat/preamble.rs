//! The description of the machine that `stat` prints before its first table.

use crate::model::summary;
use crate::sample::Host;
use crate::topology::{Level, Part, Topology};

/// Scripts match "turbostat version" and the date to detect the layout.
pub const VERSION: &str = concat!("turbostat version 2022.10.04 - its layout, by epyctop ", env!("CARGO_PKG_VERSION"));

pub fn preamble(topology: &Topology, host: &Host, lists_cpus: bool) -> String {
    let processor = topology.processor();
    let mut lines = vec![VERSION.to_owned()];
    if lists_cpus {
        lines.extend(topology.inventory().cpus.iter().map(|facts| {
            let number = |id: Option<u32>| id.map_or(-1, i64::from);
            let [package, die, core] =
                [facts.package, facts.die, facts.core].map(|part| number(part.and_then(|part| part.kernel_id)));
            let part = |level| topology.containing(facts.cpu, level);
            let within = |level| topology.cpus_of(part(level).unwrap_or(Part::Cpu(facts.cpu)));
            let node = topology.node_of(facts.cpu);
            let local_node =
                topology.nodes_of(within(Level::Socket)).iter().take_while(|&other| Some(other) < node).count();
            let thread = within(Level::Core).iter().take_while(|&sibling| sibling < facts.cpu).count();
            let node = number(node.map(|node| node.0));
            format!(
                "cpu {} pkg {package} die {die} node {node} lnode {local_node} core {core} thread {thread}",
                facts.cpu
            )
        }));
    }
    let name = processor.name.as_deref().unwrap_or(&processor.vendor);
    let cpus = summary::cpu_count(topology);
    lines.push(format!("{name}: family {:#x}, model {:#x}, {cpus}", processor.family, processor.model));
    if let (Some(driver), Some(governor)) = (&host.cpufreq_driver, &host.governor) {
        lines.push(format!("cpufreq: {driver}, {governor}"));
    }
    let measured =
        host.sources.labelled().into_iter().filter(|(_, status)| status.used.is_some() || status.reason.is_some());
    lines.extend(measured.map(|(label, status)| format!("{label}: {}", status.describe())));
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}
