//! `tune` on files that stand in for the kernel's. The lab has the real ones, with their refusals and side effects.

use std::fs;
use std::sync::atomic::AtomicBool;

use proptest::prelude::*;

use super::*;
use crate::change::boot_file::{BOOT_FILE, boot_text};
use crate::change::{ChangeControl, ChangeReport, SettingResult, UndoTarget, Writer};
use crate::testing::{Sketch, cpus, seeded};
use crate::topology::Topology;

const THP: &str = "sys/kernel/mm/transparent_hugepage/enabled";
const BALANCING: &str = "proc/sys/kernel/numa_balancing";
static NEVER_CANCELLED: AtomicBool = AtomicBool::new(false);
const SILENT: ChangeControl<'static> = ChangeControl { cancel: &NEVER_CANCELLED, progress: &|_| {} };

fn pool(node: u32) -> String {
    format!("sys/devices/system/node/node{node}/hugepages/hugepages-2048kB/nr_hugepages")
}

fn of_cpu(cpu: u32, file: &str) -> String {
    format!("sys/devices/system/cpu/cpu{cpu}/{file}")
}

struct Host {
    folder: tempfile::TempDir,
    writer: Writer,
    topology: Topology,
}

impl Host {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let host =
            Self { writer: Writer::at(folder.path().into(), false), folder, topology: Sketch::default().topology() };
        host.put("proc/sys/kernel/random/boot_id", "first");
        host.put("sys/devices/system/cpu/online", "0-31");
        host.put(THP, "always [madvise] never");
        host.put(BALANCING, "3");
        for cpu in 0..32 {
            host.put(&of_cpu(cpu, "cpufreq/scaling_governor"), "powersave");
            host.put(&of_cpu(cpu, "cpufreq/scaling_available_governors"), "performance powersave");
            host.put(&of_cpu(cpu, "cpufreq/energy_performance_preference"), "balance_power");
            for (state, name) in ["POLL", "C1", "C2"].into_iter().enumerate() {
                host.put(&of_cpu(cpu, &format!("cpuidle/state{state}/name")), name);
                host.put(&of_cpu(cpu, &format!("cpuidle/state{state}/disable")), "0");
            }
        }
        for node in 0..3 {
            host.put(&pool(node), "0");
            let meminfo = format!("Node {node} MemTotal: 2048000 kB\nNode {node} MemFree: 307200 kB\n");
            host.put(&format!("sys/devices/system/node/node{node}/meminfo"), &meminfo);
        }
        host
    }

    fn put(&self, path: &str, text: &str) {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    fn get(&self, path: &str) -> String {
        fs::read_to_string(self.folder.path().join(path)).unwrap_or_default().trim().to_owned()
    }

    fn with_plan<T>(
        &self,
        words: &str,
        chosen: &str,
        then: impl Fn(&TunePlan<'_>) -> Result<T, String>,
    ) -> Result<T, String> {
        let chosen = Some(cpus(chosen)).filter(|cpus| !cpus.is_empty());
        let target = TuneTarget::new(&self.writer, &self.topology, chosen.as_ref());
        let plan = Assignment::parse_all(&[words.to_owned()]).and_then(|it| TunePlan::make(&it, &target));
        then(&plan.map_err(|error| error.to_string())?)
    }

    fn tune(&self, words: &str, chosen: &str, persist: bool) -> Result<ChangeReport, String> {
        self.with_plan(words, chosen, |plan| Ok(plan.apply(persist, &SILENT).map_err(|error| error.with_outcome())?.0))
    }

    fn undo(&self) -> ChangeReport {
        self.writer.undo(&UndoTarget::Latest, &SILENT).unwrap()
    }
}

#[test]
fn cpus_are_tuned_with_their_siblings_and_the_overwritten_preference_is_restored_too() {
    let host = Host::new();
    let report = host.tune("Deepest_Idle = c1  GOVERNOR=Performance", "2-3", false).unwrap();
    assert_eq!(
        SettingResult::describe_all(&report.settings),
        [
            "governor of CPU 2-3,18-19 from powersave to performance",
            "EPP of CPU 2-3,18-19 from balance_power to performance",
            "idle state 2 of CPU 2-3,18-19 from enabled to disabled"
        ]
    );
    assert_eq!([18, 17].map(|cpu| host.get(&of_cpu(cpu, "cpuidle/state2/disable"))), ["1", "0"]);
    assert!(host.undo().is_complete());
    assert_eq!(host.get(&of_cpu(19, "cpufreq/energy_performance_preference")), "balance_power");
}

#[test]
fn a_refusal_names_the_way_out_and_changes_nothing() {
    let host = Host::new();
    for (words, chosen, message) in [
        ("thp=never governor=fast", "", "governor cannot be 'fast'; it takes performance, powersave"),
        ("thp=never deepest-idle=C6", "", "it takes POLL, C1, C2"),
        ("thp=never hugepages-2m=-1", "", "it takes a number of pages"),
        ("thp=never numa-balancing=5", "", "it takes off, on, tiering, on+tiering"),
        ("thp=never governor=performance epp=power", "", "give governor=powersave with it"),
        ("thp=never boost=on", "", "no cpufreq driver offers it"),
        ("thp=never turbo=on", "", "one of governor, epp, boost"),
        ("thp=never thp=always", "", "given twice"),
        ("thp=never", "0", "--cpus cannot limit thp"),
    ] {
        let error = host.tune(words, chosen, false).unwrap_err();
        assert!(error.contains(message), "{words}: {error}");
    }
    assert_eq!(host.get(THP), "always [madvise] never");
}

#[test]
fn a_failed_write_takes_the_others_back() {
    let host = Host::new();
    // Writing the boot file comes last, and fails where its draft cannot be created.
    host.put("etc/tmpfiles.d/epyctop.draft/in-the-way", "");
    let error = host.tune("thp=never numa-balancing=0", "", true).unwrap_err();
    assert!(error.starts_with("nothing was changed: "), "{error}");
    assert!(host.get(THP).contains("madvise") && host.get(BALANCING) == "3");
    assert!(host.writer.logged_changes(&UndoTarget::All, &SILENT).unwrap().0.is_empty());
}

#[test]
fn switching_numa_balancing_by_name_keeps_memory_tiering() {
    let host = Host::new();
    host.tune("numa-balancing=disabled", "", false).unwrap();
    assert_eq!(host.get(BALANCING), "2");
    host.tune("numa-balancing=0", "", false).unwrap();
    assert_eq!(host.get(BALANCING), "0");
}

#[test]
fn a_pool_is_divided_among_the_nodes_and_leaves_each_some_memory() {
    let host = Host::new();
    assert!(host.tune("hugepages-2m=8", "", false).unwrap().is_complete());
    assert_eq!([0, 1, 2].map(|node| host.get(&pool(node))), ["3", "3", "2"]);
    // Node 1 has 300 MiB free, of which a twentieth of 2000 MiB stays.
    let report = host.tune("hugepages-2m=5000", "8", false).unwrap();
    assert!(report.errors[0].starts_with("The pool of hugepages-2m is short: 103 of 5000 pages."), "{report:?}");
    assert_eq!([0, 1].map(|node| host.get(&pool(node))), ["3", "103"]);
}

#[test]
fn the_boot_file_merges_in_the_kernels_order_and_is_never_someone_elses() {
    let host = Host::new();
    let merged = |earlier: &str, words, chosen| {
        host.with_plan(words, chosen, |plan| {
            boot_text(earlier, &plan.changes_at_boot(), host.topology.online()).map_err(|error| error.to_string())
        })
    };
    let lines =
        |text: &str| Vec::from_iter(text.lines().skip(1).map(|line| line.replace("/sys/devices/system/cpu/", "")));
    let first = merged("", "epp=power thp=never", "0").unwrap();
    let second = merged(&first, "governor=powersave thp=always", "").unwrap();
    assert_eq!(
        lines(&second),
        [
            "w!- cpu*/cpufreq/scaling_governor - - - - powersave",
            "w!- cpu0/cpufreq/energy_performance_preference - - - - power",
            "w!- cpu16/cpufreq/energy_performance_preference - - - - power",
            "w! /sys/kernel/mm/transparent_hugepage/enabled - - - - always"
        ]
    );
    assert_eq!(lines(&merged(&second, "governor=performance", "").unwrap()).len(), 2, "it overwrites the preferences");
    let all = merged("", "epp=power", "").unwrap();
    let preferences = lines(&merged(&all, "governor=performance", "1-15").unwrap()).split_off(31);
    assert_eq!(
        preferences,
        [0, 16].map(|cpu| format!("w!- cpu{cpu}/cpufreq/energy_performance_preference - - - - power"))
    );
    assert!(merged("w /proc/sys/vm/swappiness - - - - 1", "thp=never", "").unwrap_err().ends_with("rename it"));
    assert_eq!(host.get(BOOT_FILE), "");
}

#[test]
fn running_daemons_are_named_and_the_profile_extends_the_active_one() {
    let host = Host::new();
    let warnings =
        |words| host.with_plan(words, "", |plan| Ok(TuningDaemons::find(plan.target).warnings(plan))).unwrap();
    assert!(warnings("epp=power").is_empty());
    host.put("proc/77/comm", "power-profiles-\n");
    assert!(warnings("thp=never").is_empty() && warnings("epp=power")[0].contains("overwrites epp"));
    host.put("proc/78/comm", "tuned\n");
    host.put("etc/tuned/active_profile", "virtual-host\n");
    assert!(warnings("thp=never")[0].contains("its profile virtual-host"));
    let profile = host.with_plan("numa-balancing=0 thp=never", "", |plan| {
        plan.tuned_profile(Some("virtual-host")).map_err(|error| error.to_string())
    });
    let profile = profile.unwrap();
    assert!(profile.ends_with(
        "include=virtual-host\n\n[sysctl]\nkernel.numa_balancing=0\n\n\
         [sysfs]\npriority=100\n/sys/kernel/mm/transparent_hugepage/enabled=never\n"
    ));
    let second = || {
        host.with_plan("thp=always", "", |plan| plan.tuned_profile(Some("epyctop")).map_err(|error| error.to_string()))
    };
    assert!(second().unwrap_err().contains("missing or empty"));
    host.put("etc/tuned/epyctop/tuned.conf", &format!("{profile}\n[disk]\nreadahead=4096\n"));
    assert_eq!(
        second().unwrap(),
        format!(
            "{}\n[disk]\nreadahead=4096\n",
            profile
                .replace("never", "always")
                .replace("thp always; numa-balancing off", "numa-balancing off; thp always")
        )
    );
}

#[test]
fn a_pool_that_does_not_fit_is_not_persisted() {
    let host = Host::new();
    assert!(host.tune("hugepages-2m=5000", "8", true).unwrap_err().contains("--persist keeps only a pool that fits"));
    assert_eq!([host.get(&pool(1)), host.get(BOOT_FILE)], ["0", ""]);
}

#[test]
fn a_governor_is_not_restored_over_a_preference_that_someone_has_chosen_since() {
    let (host, preference) = (Host::new(), of_cpu(2, "cpufreq/energy_performance_preference"));
    host.tune("governor=performance", "2", false).unwrap();
    host.tune("governor=powersave", "2", false).unwrap();
    host.put(&preference, "power");
    assert_eq!(host.undo().errors, ["EPP of CPU 2: something else has set power since, which stays"]);
    assert_eq!([2, 18].map(|cpu| host.get(&of_cpu(cpu, "cpufreq/scaling_governor"))), ["powersave", "performance"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn spacing_and_letter_case_do_not_matter(gaps in prop::array::uniform4(" {0,3}"), is_upper: bool) {
        let [a, b, c, d] = gaps;
        let text = format!("{a}thp{b}={c}never {d}boost=off\r\n");
        let text = if is_upper { text.to_uppercase() } else { text };
        let parsed = Assignment::parse_all(&Vec::from_iter(text.split(' ').map(String::from))).unwrap();
        prop_assert_eq!(Vec::from_iter(parsed.iter().map(|it| it.value.as_deref())), [Some("off"), Some("never")]);
    }
}
