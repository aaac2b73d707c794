//! Files that a release made, which every later one must open whole. They are never regenerated.

use std::fs;

use epyctop::internals::collect::process::{ProcessFolder, pid_namespace};
use epyctop::internals::ids::Pid;
use epyctop::internals::record::{Marks, Recording};
use epyctop::internals::text::Text;
use serde_json::Value;

use crate::support::child::{Child, masks, two_cpus};
use crate::support::{epyctop, fixture, json, stdout};

/// Sentences for people, which may be reworded.
const PROSE_FIELDS: [&str; 4] = ["message", "why", "advice", "reason"];

const LATER_RULES: &[&str] = &[
    "cgroup-throttled",
    "rank-overlap",
    "outgrown-placement",
    "shared-l3",
    "bandwidth-saturated",
    "remote-traffic",
    "power-limited",
    "thermal-limited",
    "slow-dimms",
    "ecc-errors",
    "pcie-degraded",
    "cpu-contention",
    "io-stall",
    "one-sided-memory",
];

/// A later rule may lack its input in an earlier recording. A released rule may not.
fn without_skipped(mut snapshot: Value, later_rules: &[&str]) -> Value {
    snapshot["not_judged"].as_array_mut().unwrap().retain(|rule| !later_rules.iter().any(|id| rule["id"] == *id));
    snapshot
}

/// Fields may be added, but none may be removed or change its value. Prose only has to stay a non-empty string.
fn assert_contains(now: &Value, released: &Value, path: &str) {
    match (now, released) {
        (Value::Object(now), Value::Object(released)) => {
            for (name, value) in released {
                let own = now.get(name).unwrap_or_else(|| panic!("{path}.{name} is gone"));
                if value.is_string() && PROSE_FIELDS.contains(&name.as_str()) {
                    assert!(own.as_str().is_some_and(|text| !text.is_empty()), "{path}.{name} is {own}");
                } else if name == "estimated" && own.is_array() {
                    // It names the fields that were added too.
                    let is_released = |field: &&Value| released.contains_key(field.as_str().unwrap());
                    let own = Value::from_iter(own.as_array().unwrap().iter().filter(is_released).cloned());
                    assert_contains(&own, value, &format!("{path}.{name}"));
                } else {
                    assert_contains(own, value, &format!("{path}.{name}"));
                }
            }
        }
        (Value::Array(now), Value::Array(released)) => {
            assert_eq!(now.len(), released.len(), "{path}");
            for (index, (own, value)) in now.iter().zip(released).enumerate() {
                assert_contains(own, value, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(now, released, "{path}"),
    }
}

#[test]
fn a_recording_with_every_section_gives_the_json_that_its_release_gave() {
    let recording = fixture("format-1-all-sections.etop").display().to_string();
    let released: Value = serde_json::from_slice(&fs::read(fixture("format-1-all-sections.json")).unwrap()).unwrap();
    let now = json(&["--replay", &recording, "-n", "1000"]);
    assert_contains(&without_skipped(now, LATER_RULES), &released, "");
}

/// In the journal, process 397 and its child 400 went from CPUs 0-1 to CPU 0, and then the parent's main thread to
/// CPU 1. The test gives those ids and CPUs to processes of its own.
#[test]
fn a_released_journal_undoes_both_of_its_pins() {
    let Some((first, last)) = two_cpus() else { return };
    let (parent, state) = (Child::parent(), tempfile::tempdir().unwrap());
    let ids = [parent.pid(), parent.children()[0]].map(|pid| ProcessFolder::open(Pid(pid)).unwrap().id());
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for file in fs::read_dir(fixture("format-1-journal")).unwrap().map(Result::unwrap) {
        let mut text = fs::read_to_string(file.path()).unwrap();
        let replacements = [
            ("\"397\"", format!("\"{}\"", ids[0].pid)),
            ("\"only\":397", format!("\"only\":{}", ids[0].pid)),
            ("\"started\":4177", format!("\"started\":{}", ids[0].started)),
            ("\"400\"", format!("\"{}\"", ids[1].pid)),
            ("\"pid\":400", format!("\"pid\":{}", ids[1].pid)),
            ("\"started\":4214", format!("\"started\":{}", ids[1].started)),
            ("\"1\"", format!("\"{last}\"")),
            ("\"0\"", format!("\"{first}\"")),
            ("\"0-1\"", format!("\"{first},{last}\"")),
        ];
        for (old, new) in replacements {
            text = text.replace(old, &new);
        }
        let id = ids[usize::from(file.file_name().to_str().unwrap().ends_with("_400_4214.undo"))];
        let name = format!("{}_{}_{}_{}.undo", boot.trim(), pid_namespace(), id.pid, id.started);
        fs::write(state.path().join(name), text).unwrap();
    }
    for (id, cpu) in ids.into_iter().zip([last, first]) {
        stdout(&["pin", &id.pid.to_string(), &cpu.to_string()]);
    }
    let undo = || {
        epyctop(&["pin", &parent.pid().to_string(), "--undo"])
            .env("EPYCTOP_STATE_DIR", state.path())
            .assert()
            .success();
        ids.map(|id| masks(id.pid.0)[&id.pid.0].replace('-', ","))
    };
    assert_eq!(undo(), [first; 2].map(|cpu| cpu.to_string()));
    assert_eq!(undo(), [0; 2].map(|_| format!("{first},{last}")));
}

/// In the journal, process 3817 went from CPUs 0-1 to CPU 1.
#[test]
fn the_frozen_journal_of_format_2_undoes_its_pin() {
    let Some((first, last)) = two_cpus() else { return };
    let (child, state) = (Child::asleep(b"frozen"), tempfile::tempdir().unwrap());
    let (id, before) = (ProcessFolder::open(Pid(child.pid())).unwrap().id(), masks(child.pid()));
    let file = "format-2-journal/94edd34d-79e5-4bcb-a41e-0073afe003de_4026531836_3817_173507.undo";
    let text = fs::read_to_string(fixture(file)).unwrap().replace("\"3817\"", &format!("\"{}\"", id.pid));
    let text = text.replace("173507", &id.started.to_string()).replace("\"0-1\"", &format!("\"{first},{last}\""));
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let name = format!("{}_{}_{}_{}.undo", boot.trim(), pid_namespace(), id.pid, id.started);
    fs::write(state.path().join(name), text.replace("\"1\"", &format!("\"{last}\""))).unwrap();
    stdout(&["pin", &id.pid.to_string(), &last.to_string()]);
    epyctop(&["undo"]).env("EPYCTOP_STATE_DIR", state.path()).assert().success();
    assert_eq!(masks(child.pid()), before);
}

#[test]
fn a_released_recording_has_no_times_by_mode() {
    for name in ["format-1-emulated.etop", "format-1-all-sections.etop"] {
        let machine = &json(&["--replay", &fixture(name).display().to_string()])["machine"];
        assert!(machine["busy_pct"].is_number());
        for field in ["user_pct", "system_pct", "irq_pct", "iowait_pct", "steal_pct"] {
            assert_eq!(machine.get(field), Some(&Value::Null), "{field}");
        }
    }
}

#[test]
fn the_frozen_recording_of_workloads_and_traffic_gives_the_same_json() {
    let recording = fixture("format-1-workloads.etop").display().to_string();
    let frozen: Value = serde_json::from_slice(&fs::read(fixture("format-1-workloads.json")).unwrap()).unwrap();
    let now = json(&["--replay", &recording, "-n", "1000", "--commands"]);
    assert_contains(&without_skipped(now, &["slow-dimms", "ecc-errors", "pcie-degraded", "io-stall"]), &frozen, "");
}

#[test]
fn the_frozen_recording_of_devices_and_dimms_gives_the_same_json() {
    let frozen: Value = serde_json::from_slice(&fs::read(fixture("format-1-hardware.json")).unwrap()).unwrap();
    let now = json(&["--replay", &fixture("format-1-hardware.etop").display().to_string()]);
    assert_contains(
        &without_skipped(now, &["cpu-contention", "io-stall", "one-sided-memory", "outgrown-placement"]),
        &frozen,
        "",
    );
}

fn listed_changes(journal: &str, flag: &str) -> String {
    let state = tempfile::tempdir().unwrap();
    for file in fs::read_dir(fixture(journal)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), state.path().join(file.file_name())).unwrap();
    }
    String::from_utf8(epyctop(&["undo", flag]).env("EPYCTOP_STATE_DIR", state.path()).output().unwrap().stdout).unwrap()
}

#[test]
fn the_frozen_journal_of_persisted_settings_is_listed() {
    let [text, latest] = ["--list", "--dry-run"].map(|flag| listed_changes("format-2-boot-journal", flag));
    assert!(latest.contains("THP") && !latest.contains("governor"), "{latest}");
    for change in
        ["governor of CPU 0-7 from performance to powersave and 7 more", "THP from always to never and 7 more"]
    {
        assert!(text.contains(change), "{text}");
    }
}

#[test]
fn the_frozen_journal_of_a_unit_is_listed() {
    let text = listed_changes("format-2-unit-journal", "--list");
    for change in ["AllowedCPUs of bound.service from 0-3 to 8-11", "from 0 to 2", "CPUAffinity"] {
        assert!(text.contains(change), "{text}");
    }
}

#[test]
fn the_frozen_log_of_format_3_is_listed() {
    let text = listed_changes("format-3-log", "--list");
    for change in [
        "c4  ",
        "AllowedCPUs of web.service from unset to 4-7",
        "from 80% to 300%",
        "THP from always to never and 1 more",
    ] {
        assert!(text.contains(change), "{text}");
    }
}

/// In the log, process 371 went from CPUs 0-1 to 4-7, and its pages moved. The test leaves out its unit.
#[test]
fn the_frozen_log_of_format_3_undoes_its_pin() {
    let Some((first, last)) = two_cpus() else { return };
    let (child, state) = (Child::asleep(b"frozen"), tempfile::tempdir().unwrap());
    let id = ProcessFolder::open(Pid(child.pid())).unwrap().id();
    let mut text = fs::read_to_string(fixture("format-3-log/c4.json")).unwrap();
    for (old, new) in [
        ("\"371\"", format!("\"{}\"", id.pid)),
        (":371,", format!(":{},", id.pid)),
        ("\"started\":1303", format!("\"started\":{}", id.started)),
        ("\"0-1\"", format!("\"{first}\"")),
        ("\"4-7\"", format!("\"{last}\"")),
    ] {
        text = text.replace(old, &new);
    }
    let mut change: Value = serde_json::from_str(&text).unwrap();
    change["boot"] = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim().into();
    change["pid_namespace"] = pid_namespace().into();
    change["steps"].as_array_mut().unwrap().remove(0);
    fs::write(state.path().join("c4.json"), change.to_string()).unwrap();
    stdout(&["pin", &id.pid.to_string(), &last.to_string()]);
    epyctop(&["undo", "c4"]).env("EPYCTOP_STATE_DIR", state.path()).assert().success();
    assert_eq!(masks(child.pid())[&child.pid()], first.to_string());
}

/// The lab's scenario has started a throttled unit, made and undone a change, and stopped the recorder three times.
#[test]
fn a_history_opens_with_its_marks_its_changes_and_its_peaks() {
    let folder = fixture("format-1-history");
    let output = epyctop(&["check", "--replay", folder.to_str().unwrap(), "--format", "json"]).assert().stderr("");
    let check: Value = serde_json::from_slice(&output.get_output().stdout).unwrap();
    let kinds = check["story"]["events"].as_array().unwrap().iter().map(|event| event["kind"].as_str().unwrap());
    let expected = ["started", "change", "undone", "gap", "gap", "gap"];
    assert_eq!(Vec::from_iter(kinds.filter(|kind| expected.contains(kind))), expected);

    let mut history = Recording::open_folder(&folder).unwrap();
    assert_eq!(history.headers().filter(|header| header.marks.contains(Marks::WARNING_CAME)).count(), 1);
    let minute = history.headers().find(|header| header.marks.contains(Marks::MINUTE)).unwrap().sequence;
    let peaks = history.read(minute).unwrap().system.peaks.clone().unwrap();
    // Two threads wanted to run.
    assert!((180..230).contains(&peaks[0].centi_cpus[&Text::from("/system.slice/nightly.service")]), "{peaks:?}");
}

/// In the lab, two threads spun under a quota of half a CPU.
#[test]
fn the_frozen_history_of_format_2_gives_the_same_json() {
    let frozen: Value = serde_json::from_slice(&fs::read(fixture("format-2-history.json")).unwrap()).unwrap();
    let now = json(&["--replay", &fixture("format-2-history").display().to_string(), "-n", "all", "--commands"]);
    let busiest = &now["processes"][0];
    assert_eq!(busiest["workload"], "cgroup /nightly");
    assert!((busiest["cpu_pct"].as_f64().unwrap() - 50.0).abs() < 1.0, "{busiest}");
    assert_contains(&now, &frozen, "");
}
