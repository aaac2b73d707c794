//! Reads from a system unit's files who has placed its processes. The kernel shows only the result.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use crate::ids::CpuSet;
use crate::sample::{Cgroup, Manager, UnitPlacement, system_unit};

/// Where systemd looks for a unit and its drop-ins. Of two files with one name, the earlier folder's counts.
const FOLDERS: [&str; 8] = [
    "etc/systemd/system.control",
    "run/systemd/system.control",
    "run/systemd/transient",
    "etc/systemd/system",
    "run/systemd/system",
    "run/systemd/generator",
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

/// A unit's `CPUAffinity=` or `AllowedCPUs=`.
pub struct UnitCpus {
    pub unit: String,
    pub property: &'static str,
    pub cpus: CpuSet,
}

/// Those of every unit and template that has files, whether it runs or not.
pub fn units_with_cpus(root: &Path) -> Vec<UnitCpus> {
    let mut units = BTreeSet::new();
    for entry in FOLDERS.iter().flat_map(|folder| fs::read_dir(root.join(folder))).flatten().flatten() {
        let is_alias = fs::read_link(entry.path()).is_ok_and(|target| target.file_name() != Some(&entry.file_name()));
        let name = entry.file_name().to_string_lossy().trim_end_matches(".d").to_owned();
        if !is_alias && [".service", ".scope", ".slice", ".socket", ".mount"].iter().any(|kind| name.ends_with(kind)) {
            units.insert(name);
        }
    }
    let mut all = Vec::new();
    for unit in units {
        let texts = texts(root, &unit);
        for property in ["CPUAffinity", "AllowedCPUs"] {
            all.extend(cpu_list(&texts, property).map(|cpus| UnitCpus { unit: unit.clone(), property, cpus }));
        }
    }
    all
}

/// The unit's file and its drop-ins, in the order in which they apply.
fn texts(root: &Path, unit: &str) -> Vec<String> {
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
    main.into_iter().chain(drop_ins.flat_map(fs::read_to_string)).collect()
}

fn values<'a>(texts: &'a [String], property: &'a str) -> impl Iterator<Item = &'a str> {
    let assignments = texts.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once('='));
    assignments.filter(move |(key, _)| key.trim() == property).map(|(_, value)| value.trim())
}

/// A list adds to the one before, unless it is empty.
fn cpu_list(texts: &[String], property: &str) -> Option<CpuSet> {
    values(texts, property).fold(None, |earlier, list| {
        let cpus = Vec::from_iter(list.split([' ', ',']).filter(|part| !part.is_empty())).join(",").parse();
        cpus.ok().filter(|cpus: &CpuSet| !cpus.is_empty()).map(|cpus| &earlier.unwrap_or_default() | &cpus)
    })
}

fn read(root: &Path, unit: &str) -> UnitPlacement {
    let texts = texts(root, unit);
    let is_set = |property| values(&texts, property).last().is_some_and(|value| !value.is_empty());
    UnitPlacement {
        cpu_affinity: cpu_list(&texts, "CPUAffinity"),
        has_numa_policy: is_set("NUMAPolicy"),
        has_memory_nodes: is_set("AllowedMemoryNodes"),
    }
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
