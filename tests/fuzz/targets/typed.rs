//! What people type: selectors, and times.

use std::sync::LazyLock;

use epyctop::internals::feed::ReplayTime;
use epyctop::internals::sample::Sample;
use epyctop::internals::sysfs::SysFs;
use epyctop::internals::topology::selector;

use super::archive;

static FILES: LazyLock<SysFs> = LazyLock::new(archive::small_source);
static MACHINE: LazyLock<Sample> = LazyLock::new(archive::small_machine);

pub fn seeds() -> Vec<Vec<u8>> {
    let selectors = [
        "all ~ Socket:1",
        "node:0-1 & ccd 0,l3=1",
        "0 1,2–3",
        "0x0,00000005",
        "0..3:2,^0",
        "dev:eth0+cgroup:/db.slice",
    ];
    selectors
        .into_iter()
        .chain(["-1h 30m", "2026-01-05T14:02:11+01:00", "4:02 UTC", "yesterday 3 pm", "2d ago"])
        .map(Vec::from)
        .collect()
}

pub fn run(input: &[u8]) -> bool {
    let (text, topology) = (String::from_utf8_lossy(input), &MACHINE.topology);
    let select = |text: &str| selector::select(text, topology, Some(&FILES), &Vec::new());
    let Ok(cpus) = select(&text) else { return text.parse::<ReplayTime>().is_ok() };
    assert!(!cpus.is_empty() && cpus.is_subset(topology.online()));
    for name in [selector::naming(&cpus, topology), topology.describe(&cpus), format!("0x{}", cpus.to_mask())] {
        assert_eq!(select(&name).as_ref(), Ok(&cpus), "{name}");
    }
    true
}
