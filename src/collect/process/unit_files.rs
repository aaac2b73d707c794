//! Reads from a system unit's files who has placed its processes. The kernel shows only the result.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use crate::sample::{Cgroup, Manager, UnitPlacement, system_unit};

/// Where systemd looks for a unit and its drop-ins. Of two files with one name, the earlier folder's counts.
const FOLDERS: [&str; 7] = [
    "etc/systemd/system.control",
    "run/systemd/system.control",
    "run/systemd/transient",
    "etc/systemd/system",
    "run/systemd/system",
    "usr/lib/systemd/system",
    "lib/systemd/system",
];
const MAX_AGE_NS: u64 = 30_000_000_000;

/// The units that were read since it was last emptied.
#[derive(Default)]
pub struct UnitFiles {
    placements: HashMap<String, UnitPlacement>,
    emptied_ns: u64,
}

impl UnitFiles {
    pub fn placement(&mut self, cgroup: &Cgroup, now_ns: u64) -> UnitPlacement {
        let owner = cgroup.owner().filter(|owner| owner.manager == Manager::Systemd);
        let Some(unit) = owner.and_then(|owner| system_unit(owner.root)) else { return UnitPlacement::default() };
        if now_ns.saturating_sub(self.emptied_ns) > MAX_AGE_NS {
            *self = Self { emptied_ns: now_ns, ..Self::default() };
        }
        self.placements.entry(unit.to_owned()).or_insert_with(|| read(Path::new("/"), unit)).clone()
    }
}

fn read(root: &Path, unit: &str) -> UnitPlacement {
    let template =
        unit.split_once('@').zip(unit.rsplit_once('.')).map(|((stem, _), (_, kind))| format!("{stem}@.{kind}"));
    let paths = |name: &str| FOLDERS.map(|folder| root.join(folder).join(name));
    let names = || [unit].into_iter().chain(template.as_deref());
    let main = names().flat_map(paths).find_map(|path| fs::read_to_string(path).ok());
    let mut drop_ins = BTreeMap::new();
    for file in names().flat_map(|name| paths(&format!("{name}.d"))).flat_map(fs::read_dir).flatten().flatten() {
        drop_ins.entry(file.file_name()).or_insert_with(|| file.path());
    }
    let drop_ins = drop_ins.into_values().filter(|path| path.extension().is_some_and(|extension| extension == "conf"));
    let mut placement = UnitPlacement::default();
    for text in main.into_iter().chain(drop_ins.flat_map(fs::read_to_string)) {
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            match (key.trim(), value.trim()) {
                ("CPUAffinity", "") => placement.cpu_affinity = None,
                ("CPUAffinity", list) => {
                    let cpus = Vec::from_iter(list.split([' ', ',']).filter(|part| !part.is_empty())).join(",").parse();
                    placement.cpu_affinity =
                        cpus.ok().map(|cpus| &placement.cpu_affinity.take().unwrap_or_default() | &cpus);
                }
                ("NUMAPolicy", policy) => placement.has_numa_policy = !policy.is_empty(),
                ("AllowedMemoryNodes", nodes) => placement.has_memory_nodes = !nodes.is_empty(),
                _ => {}
            }
        }
    }
    placement
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cpus;

    #[test]
    fn drop_ins_add_to_a_template_in_the_order_of_their_names() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("lib/systemd/system/db@.service", "[Service]\nCPUAffinity=0 1\nNUMAPolicy=bind\n# AllowedMemoryNodes=0"),
            ("etc/systemd/system/db@main.service.d/20-more.conf", "[Service]\r\nCPUAffinity = 8, 10-11\r\n"),
            ("run/systemd/system/db@.service.d/10-reset.conf", "[Service]\nCPUAffinity=\nCPUAffinity=4"),
            ("etc/systemd/system/db@main.service.d/30-old.conf.bak", "[Service]\nNUMAPolicy="),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        let expected =
            UnitPlacement { cpu_affinity: Some(cpus("4,8,10-11")), has_numa_policy: true, has_memory_nodes: false };
        assert_eq!(read(root.path(), "db@main.service"), expected);
        assert!(read(root.path(), "web.service").is_unset());
    }
}
