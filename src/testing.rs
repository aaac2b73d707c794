//! What the unit tests share: a seed for property tests, a small machine with adjustable quirks, and the manual.

use std::path::{Path, PathBuf};
use std::{env, fs};

use proptest::prelude::Rng;
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestRng};
use statrs::distribution::{ContinuousCDF, Normal};

use crate::ids::{CpuId, CpuSet};
use crate::sysfs::{CPU_DIR, NODE_DIR, SysFs};
use crate::topology::{Inventory, Topology};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(9755), failure_persistence: None, ..Config::default() }
}

/// Normal noise, the same on every run.
pub struct Noise(TestRng);

impl Default for Noise {
    fn default() -> Self {
        Self(TestRng::deterministic_rng(RngAlgorithm::ChaCha))
    }
}

impl Noise {
    /// Each value has this `correlation` with the one before it.
    pub fn series(&mut self, mean: f64, deviation: f64, correlation: f64, count: usize) -> Vec<f64> {
        let mut normal = || Normal::standard().inverse_cdf((f64::from(self.0.next_u32()) + 0.5) / 2f64.powi(32));
        let first = normal();
        let next = |last: &f64| Some(correlation * last + (1.0 - correlation * correlation).sqrt() * normal());
        std::iter::successors(Some(first), next).take(count).map(|value| mean + deviation * value).collect()
    }
}

pub fn cpus(list: &str) -> CpuSet {
    list.parse().unwrap()
}

/// Two sockets of two L3s of four cores. CPU n and n + 16 are siblings, and each L3 takes 16 APIC ids.
/// Each socket is a node, and node 2 has memory alone.
pub struct Sketch {
    pub vendor: &'static str,
    pub family: u32,
    pub model: u32,
    pub flags: &'static str,
    pub l3s_per_die: u32,
    pub offline: &'static str,
    pub extra: &'static [(&'static str, &'static str)],
}

impl Default for Sketch {
    /// A Milan.
    fn default() -> Self {
        Self { vendor: "AuthenticAMD", family: 0x19, model: 1, flags: "", l3s_per_die: 2, offline: "", extra: &[] }
    }
}

impl Sketch {
    pub fn sysfs(&self) -> SysFs {
        let online = &cpus("0-31") - &cpus(self.offline);
        let sharing = |cpu: u32, cores: u32| -> String {
            let members: CpuSet = online.iter().filter(|other| other.0 % 16 / cores == cpu % 16 / cores).collect();
            members.to_string()
        };
        let mut files = vec![(format!("{CPU_DIR}/online"), online.to_string())];
        files.push((format!("{CPU_DIR}/present"), "0-31".into()));
        let mut cpuinfo = String::new();
        for CpuId(cpu) in online.iter() {
            let core = cpu % 16;
            let apic_id = core / 4 * 16 + core % 4 * 2 + cpu / 16;
            let own = [
                ("topology/physical_package_id", (core / 8).to_string()),
                ("topology/core_id", (apic_id % 32 / 2).to_string()),
                ("topology/thread_siblings_list", sharing(cpu, 1)),
                ("topology/die_cpus_list", sharing(cpu, 4 * self.l3s_per_die)),
                ("cache/index3/level", "3".into()),
                ("cache/index3/size", "32768K".into()),
                ("cache/index3/shared_cpu_list", sharing(cpu, 4)),
            ];
            files.extend(own.map(|(name, content)| (format!("{CPU_DIR}/cpu{cpu}/{name}"), content)));
            let Self { vendor, family, model, flags, .. } = self;
            cpuinfo += &format!(
                "processor: {cpu}\nvendor_id: {vendor}\ncpu family: {family}\nmodel: {model}\n\
                 model name: AMD EPYC 7000 8-Core Processor\napicid: {apic_id}\nflags: {flags}\n\n"
            );
        }
        files.push(("proc/cpuinfo".into(), cpuinfo));
        let nodes = [(sharing(0, 8), "10 32 50"), (sharing(8, 8), "32 10 60"), (String::new(), "50 60 10")];
        for (node, (cpus, distances)) in nodes.into_iter().enumerate() {
            files.push((format!("{NODE_DIR}/node{node}/cpulist"), cpus));
            files.push((format!("{NODE_DIR}/node{node}/distance"), distances.into()));
        }
        files.extend(self.extra.iter().map(|&(path, content)| (path.into(), content.into())));
        SysFs::of(files)
    }

    pub fn topology(&self) -> Topology {
        Topology::new(Inventory::discover(&self.sysfs(), None))
    }
}

fn manual_path(page: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/reference").join(page)
}

pub fn manual(page: &str) -> String {
    fs::read_to_string(manual_path(page)).unwrap_or_default()
}

/// Holds a part of the manual to what the code generates: from the first line of `text` to just before `end`, or to
/// the end of the page if that is empty. Under `INSTA_UPDATE=always` it rewrites that part instead.
#[track_caller]
pub fn assert_generated(page: &str, end: &str, text: &str) {
    let written = manual(page);
    let (prose, rest) = written.split_at(written.find(text.lines().next().unwrap()).unwrap_or(written.len()));
    let after = rest.find(end).filter(|_| !end.is_empty()).map_or("", |at| &rest[at..]);
    let expected = [prose, text, after].concat();
    if env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        return fs::write(manual_path(page), expected).unwrap();
    }
    assert!(written == expected, "docs/reference/{page} is out of date; INSTA_UPDATE=always cargo test rewrites it");
}

pub fn markdown_table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |\n", cells.map(|cell| cell.replace('|', r"\|")).join(" | "));
    [headings, ["---"; N]].map(|cells| cells.map(String::from)).into_iter().chain(rows).map(line).collect()
}
