//! Says what a capture or a container leaves out, so that an absent file is never taken for a fact.

use super::readers::cpu_times;
use crate::ids::{CpuSet, NodeSet};
use crate::sysfs::{NODE_DIR, SysFs};
use crate::text::{count, shorten};
use crate::topology::{Level, Topology};

const CAPTURE_AGAIN: &str = "capture it with hwloc-gather-topology";

/// A long list would push the remedy off the screen.
fn brief_list(cpus: &CpuSet) -> String {
    format!("{} ({})", count(cpus.len(), "CPU"), shorten(&cpus.to_string(), 24))
}

/// `rebuilt` are the CPUs whose own files are missing.
pub fn of_capture(sysfs: &SysFs, topology: &Topology, rebuilt: &CpuSet) -> Vec<String> {
    let caveats = [cpuinfo(sysfs, topology), cpu_files(topology, rebuilt), caches(topology), nodes(sysfs, topology)];
    sysfs.caveats().iter().cloned().chain(caveats.into_iter().flatten()).collect()
}

fn cpuinfo(sysfs: &SysFs, topology: &Topology) -> Option<String> {
    let cpus = &topology.inventory().cpus;
    let unlisted: CpuSet = cpus.iter().filter(|facts| facts.apic_id.is_none()).map(|facts| facts.cpu).collect();
    match sysfs.text("proc/cpuinfo").as_deref() {
        None => {
            Some(format!("the capture lacks proc/cpuinfo, so the processor and its CCDs are unknown; {CAPTURE_AGAIN}"))
        }
        Some("") => Some(format!(
            "proc/cpuinfo is empty, as plain tar stores the files of /proc, so the processor and its CCDs are unknown; \
             {CAPTURE_AGAIN}, or copy the files with cp first"
        )),
        Some(_) if !unlisted.is_empty() && unlisted.len() < cpus.len() => {
            Some(format!("the capture is partial: proc/cpuinfo lacks {}; {CAPTURE_AGAIN}", brief_list(&unlisted)))
        }
        Some(_) => None,
    }
}

fn cpu_files(topology: &Topology, rebuilt: &CpuSet) -> Option<String> {
    if rebuilt.is_empty() {
        return None;
    }
    let unplaced = topology.inventory().incomplete_cpus();
    let result = if unplaced.is_empty() {
        "their places were rebuilt from proc/cpuinfo and the other CPUs' lists".to_owned()
    } else {
        format!("the place of {} is unknown, so counts are too low", count(unplaced.len(), "CPU"))
    };
    Some(format!(
        "the capture is partial: it lacks the files of {}, and {result}; {CAPTURE_AGAIN}",
        brief_list(rebuilt)
    ))
}

/// Every Zen has an L3.
fn caches(topology: &Topology) -> Option<String> {
    let processor = topology.processor();
    (processor.is_zen() && !processor.is_virtual() && topology.count(Level::Ccx) == 0)
        .then(|| format!("the capture is partial: it lacks the L3 caches, so the CCXs are unknown; {CAPTURE_AGAIN}"))
}

fn nodes(sysfs: &SysFs, topology: &Topology) -> Option<String> {
    let without_node = topology.cpus_without_node();
    let lacks_size = |id| sysfs.filled_text(&format!("{NODE_DIR}/node{id}/meminfo")).is_none();
    let unsized_nodes: NodeSet =
        topology.nodes().iter().filter(|node| node.has_memory && lacks_size(node.id)).map(|node| node.id).collect();
    let missing = if topology.nodes().is_empty() {
        format!("it lacks {NODE_DIR}, unless the kernel has no NUMA support")
    } else if !without_node.is_empty() {
        format!("no node lists {}", brief_list(&without_node))
    } else if !unsized_nodes.is_empty() {
        format!("it lacks the size of node {unsized_nodes}")
    } else {
        return None;
    };
    Some(format!("the capture is partial: {missing}; {CAPTURE_AGAIN}"))
}

/// A container's runtime may emulate `/proc/stat`, and a capture may have been taken during hotplug.
pub fn stat_rows(sysfs: &SysFs, topology: &Topology) -> Option<String> {
    let rows = cpu_times::listed_cpus(&sysfs.text("proc/stat")?);
    (!rows.is_empty() && rows != *topology.online()).then(|| {
        format!(
            "/proc/stat has rows for {}, but /sys shows {} online, so its Busy% may be that of other CPUs",
            brief_list(&rows),
            brief_list(topology.online())
        )
    })
}
