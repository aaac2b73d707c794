//! What the memory manager does: `/proc/vmstat`, each node's `numastat`, and memory pressure.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::collect::reader::ReadContext;
use crate::sample::{Allocations, MemoryActivity, Pressure, Sample, VmEvent};
use crate::sysfs::NODE_DIR;

/// Some counters have a row for each zone, and old kernels split more of them.
const ZONES: [&str; 6] = ["_dma", "_dma32", "_normal", "_high", "_movable", "_device"];

pub fn add_memory_activity(context: &ReadContext<'_>, sample: &mut Sample) {
    let ReadContext { sysfs, topology, .. } = context;
    let allocations = topology.nodes().iter().filter_map(|node| {
        let numastat = sysfs.text(&format!("{NODE_DIR}/node{}/numastat", node.id))?;
        let count = |wanted| rows(&numastat).find(|&(name, _)| name == wanted).map(|(_, count)| count);
        let (hit, miss, foreign) = (count("numa_hit")?, count("numa_miss")?, count("numa_foreign")?);
        Some((node.id, Allocations { hit, miss, foreign }))
    });
    sample.system.activity = Some(Arc::new(MemoryActivity {
        events: events(&sysfs.text("proc/vmstat").unwrap_or_default()),
        allocations: allocations.collect(),
        pressure: sysfs.text("proc/pressure/memory").and_then(|text| pressure(&text)),
        thp_bytes: sysfs.text("proc/meminfo").and_then(|text| super::memory::bytes(&text, "AnonHugePages:")),
        limited_cgroups: Vec::new(),
        is_search_incomplete: false,
    }));
}

fn rows(text: &str) -> impl Iterator<Item = (&str, u64)> {
    text.lines().filter_map(|line| line.split_once(' ').and_then(|(name, count)| Some((name, count.parse().ok()?))))
}

fn events(vmstat: &str) -> BTreeMap<String, u64> {
    let mut events = BTreeMap::new();
    for (name, count) in rows(vmstat) {
        let name = ZONES.iter().find_map(|zone| name.strip_suffix(zone)).unwrap_or(name);
        if VmEvent::ALL.iter().any(|event| event.name() == name) {
            let sum: &mut u64 = events.entry(name.to_owned()).or_default();
            *sum = sum.saturating_add(count);
        }
    }
    events
}

pub fn pressure(text: &str) -> Option<Pressure> {
    let hundredths = |kind| {
        let average = text.lines().find_map(|line| line.strip_prefix(kind))?.split(' ').next()?;
        average.parse::<f64>().ok().map(|percent| (percent.clamp(0.0, 100.0) * 100.0).round() as u32)
    };
    Some(Pressure { some: hundredths("some avg10=")?, full: hundredths("full avg10=")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zones_are_added_up_and_similar_names_left_out() {
        let vmstat = "allocstall_dma32 2\nallocstall_normal 5\npgscan_direct 70\npgscan_direct_throttle 9\n\
                      thp_split_page 3\nthp_split_page_failed 4\npgmajfault x";
        let expected = [("allocstall", 7), ("pgscan_direct", 70), ("thp_split_page", 3)];
        assert_eq!(events(vmstat), expected.map(|(name, count)| (name.to_owned(), count)).into());
    }

    #[test]
    fn pressure_is_that_of_the_last_ten_seconds() {
        let text = "some avg10=12.34 avg60=1.00 avg300=0.20 total=99\nfull avg10=0.07 avg60=0.00 avg300=0.00 total=7";
        assert_eq!(pressure(text), Some(Pressure { some: 1234, full: 7 }));
        assert_eq!(pressure(""), None);
    }
}
