//! `epyctop diff`, and the summary of a whole recording.

use std::cell::{Cell, RefCell};
use std::fs;
use std::sync::Arc;

use epyctop::internals::feed::{EpisodeLog, Recorder};
use epyctop::internals::ids::{Pid, ProcessId};
use epyctop::internals::record::{Output, Recording, RecordingOptions};
use epyctop::internals::sample::{Process, Redactor, Sample};
use insta::assert_snapshot;
use serde_json::{Value, json as value};
use tempfile::TempDir;

use crate::support::screen::{self, COLOURFUL, Screen};
use crate::support::{assert_error, epyctop, json, stdout};

/// Some samples of a modelled recording, changed on the way, as a new recording.
pub fn excerpt(
    folder: &TempDir,
    machine: &str,
    samples: std::ops::RangeInclusive<u32>,
    change: impl Fn(&mut Sample),
) -> String {
    let path = folder.path().join(format!("{machine}-{}.etop", samples.start()));
    let mut source = Recording::open(fs::File::open(screen::recording(machine)).unwrap()).unwrap();
    let (mut output, mut recorder) =
        (Output::create(&path, true).unwrap(), Recorder::new(RecordingOptions::default(), false));
    for mut sample in samples.map(|sequence| source.read(sequence).unwrap()) {
        change(Arc::make_mut(&mut sample));
        output.write(&recorder.record(sample).unwrap().frame).unwrap();
    }
    output.finish().unwrap();
    path.display().to_string()
}

fn significant(diff: &Value) -> Vec<String> {
    let changes = diff["changes"].as_array().unwrap().iter().filter(|change| change["significant"] == true);
    changes
        .map(|change| format!("{} {}", change["part"].as_str().unwrap(), change["metric"].as_str().unwrap()))
        .collect()
}

#[test]
fn the_first_lines_tell_the_cure_of_the_incident() {
    let folder = tempfile::tempdir().unwrap();
    let [before, after] = [0..=30, 31..=60].map(|samples| excerpt(&folder, "2x7742-nps4", samples, |_| {}));
    let text = stdout(&["diff", &before, &after]).replace(folder.path().to_str().unwrap(), "");
    let first = Vec::from_iter(text.lines().take(5)).join("\n");
    assert!(
        first.contains("mysqld.service: Local% rose from 7.8 to 92.2") && first.contains("remote-memory"),
        "{text}"
    );
    assert_snapshot!("diff_text", text);
    let reversed = json(&["diff", &after, &before]);
    assert_eq!(reversed["findings_gone"], value!([]));
    assert!(reversed["findings_new"].as_array().unwrap().iter().any(|it| it["id"] == "remote-memory"));
}

#[test]
fn a_finding_that_ended_well_before_the_change_says_so() {
    // The incident ends at the 30th second.
    let folder = tempfile::tempdir().unwrap();
    let [until_cure, past_cure, after] =
        [1..=30, 0..=50, 51..=60].map(|samples| excerpt(&folder, "2x7742-nps4", samples, |_| {}));
    let gone = |before: &str| json(&["diff", before, &after])["findings_gone"].to_string();
    let sentence = "It had gone 20 s before the end of that span.";
    assert!(gone(&past_cure).contains(sentence), "{}", gone(&past_cure));
    assert!(gone(&until_cure).contains("remote-memory") && !gone(&until_cure).contains("had gone"));
}

#[test]
fn two_spans_of_the_same_load_differ_only_in_the_setting_that_was_changed() {
    let folder = tempfile::tempdir().unwrap();
    let before = excerpt(&folder, "2x7742-nps4", 0..=12, |_| {});
    let after = excerpt(&folder, "2x7742-nps4", 12..=24, |sample| {
        Arc::make_mut(sample.system.tuning.as_mut().unwrap()).thp = Some("never".into());
        // Workloads are matched by name, whatever their keys.
        for workload in &mut Arc::make_mut(sample.system.workloads.as_mut().unwrap()).named {
            Arc::make_mut(workload).key = format!("{} again", workload.key).into();
        }
    });
    let diff = json(&["diff", &before, &after]);
    assert_eq!(significant(&diff), [""; 0], "the load swells and ebbs, so neighbouring samples are alike");
    assert_eq!((&diff["settings"][0]["name"], &diff["settings"][0]["after"]), (&value!("thp"), &value!("never")));
    assert_eq!([&diff["findings_gone"], &diff["findings_new"], &diff["placements"]], [&value!([]); 3]);
}

/// Adds an idle process.
fn add_process(sample: &mut Sample, number: u32, name: &str, mib: u64) {
    let id = ProcessId { pid: Pid(1_000_000 + number), started: 1 };
    let process = Process { id, name: name.into(), resident_bytes: mib << 20, thread_count: 1, ..Process::default() };
    sample.processes.push(Arc::new(process));
}

/// `before` and `after` in MiB, and the reason if they were not compared.
fn memory_of(diff: &Value, name: &str) -> Value {
    let mut all = ["changes", "not_compared"].into_iter().flat_map(|list| diff[list].as_array().unwrap());
    let Some(it) = all.find(|it| it["part"] == name && it["metric"] == "memory_bytes") else { return Value::Null };
    let [before, after] =
        ["before", "after"].map(|side| it[side].as_f64().map(|bytes| (bytes / 1_048_576.0).round() as u64));
    value!([before, after, it["reason"]])
}

#[test]
fn only_a_workload_that_did_not_run_has_zero() {
    let folder = tempfile::tempdir().unwrap();
    let before = excerpt(&folder, "2x7742-nps4", 0..=4, |sample| add_process(sample, 0, "cache", 62));
    let hidden = excerpt(&folder, "2x7742-nps4", 1..=5, |sample| {
        Arc::make_mut(&mut sample.host).hidden_processes = Some("hidepid".into());
    });
    let after = excerpt(&folder, "2x7742-nps4", 4..=8, |sample| {
        add_process(sample, 0, "cache", 74);
        add_process(sample, 1, "new", 100);
        add_process(sample, 2, "small", 1);
    });
    let diff = json(&["diff", &before, &after]);
    let expected = [value!([62, 74, null]), value!([0, 100, null]), Value::Null];
    assert_eq!(["cache", "new", "small"].map(|name| memory_of(&diff, name)), expected);
    let unseen = memory_of(&json(&["diff", &hidden, &after]), "new");
    assert!(unseen[0].is_null() && unseen[2].as_str().unwrap().starts_with("not seen before"), "{unseen}");
}

#[test]
fn a_new_workload_is_a_change_however_much_it_varies() {
    let (folder, index) = (tempfile::tempdir().unwrap(), Cell::new(0));
    let before = excerpt(&folder, "2x7742-nps4", 0..=6, |_| {});
    let after = excerpt(&folder, "2x7742-nps4", 6..=12, |sample| {
        let index = index.replace(index.get() + 1);
        add_process(sample, 0, "restless", 100 + index % 2 * 900);
        if index == 3 {
            add_process(sample, 1, "passing", 1000);
        }
    });
    assert_eq!(significant(&json(&["diff", &before, &after])), ["restless memory_bytes"]);
}

#[test]
fn of_too_many_workloads_the_smallest_are_left_out_and_not_taken_for_zero() {
    let folder = tempfile::tempdir().unwrap();
    let with_jobs = |jobs: u32| {
        move |sample: &mut Sample| {
            (0..jobs).for_each(|job| add_process(sample, job, &format!("job{job}"), 80));
            add_process(sample, jobs, "a-small", 70);
            add_process(sample, jobs + 1, "z-large", 90);
        }
    };
    let before = excerpt(&folder, "2x7742-nps4", 0..=3, with_jobs(0));
    let after = excerpt(&folder, "2x7742-nps4", 3..=6, with_jobs(5100));
    let diff = json(&["diff", &before, &after]);
    let small = memory_of(&diff, "a-small");
    assert!(
        small[0] == 70 && small[1].is_null() && small[2].as_str().unwrap().starts_with("left out after"),
        "{small}"
    );
    assert_eq!(memory_of(&diff, "z-large"), value!([90, 90, null]));
    assert!(diff["notes"].to_string().contains("workloads were left out"), "{}", diff["notes"]);
}

#[test]
fn placeholders_are_paired_only_within_one_recording() {
    let folder = tempfile::tempdir().unwrap();
    let redacted = |samples| {
        let redactor = RefCell::new(Redactor::default());
        excerpt(&folder, "2x7742-nps4", samples, |sample| {
            *sample = Arc::unwrap_or_clone(Redactor::apply(Some(&mut redactor.borrow_mut()), Arc::new(sample.clone())));
        })
    };
    let [before, after] = [20..=30, 31..=41].map(redacted);
    let has_workloads = |diff: &Value| diff["changes"].as_array().unwrap().iter().any(|it| it["kind"] == "workload");
    let diff = json(&["diff", &before, &after]);
    assert!(
        !has_workloads(&diff) && diff["placements"] == value!([]) && diff["notes"].to_string().contains("redacted")
    );
    assert!(diff["findings_gone"].to_string().contains("remote-memory"), "no workload has it afterwards");
    assert!(has_workloads(&json(&["diff", &before, "--at", "5s"])));
}

#[test]
fn two_intervals_are_too_short_to_tell_and_a_changed_setting_leads() {
    let folder = tempfile::tempdir().unwrap();
    let before = excerpt(&folder, "2x7742-nps4", 0..=2, |_| {});
    let after = excerpt(&folder, "2x7742-nps4", 2..=4, |sample| {
        Arc::make_mut(sample.system.tuning.as_mut().unwrap()).thp = Some("never".into());
    });
    let text = stdout(&["diff", &before, &after]);
    let lead = "Too short to tell: a side has only 2 intervals. Record 20 or more, which takes 100 s in a history.\nthp: always → never\n";
    assert!(text.starts_with(lead), "{text}");
    let diff = json(&["diff", &before, &after]);
    assert_eq!([&diff["too_short"], &diff["changes"][0]["tested"]], [true, false]);
}

#[test]
fn different_machines_are_compared_by_totals() {
    let folder = tempfile::tempdir().unwrap();
    let [rome, bergamo] = ["2x7742-nps4", "9754"].map(|machine| excerpt(&folder, machine, 0..=4, |_| {}));
    assert!(stdout(&["diff", &rome, &bergamo, "--format", "md"]).contains("compared by their totals"));
    let diff = json(&["diff", &rome, &bergamo]);
    assert!(diff["changes"].as_array().unwrap().iter().all(|it| it["kind"] == "machine" || it["kind"] == "workload"));
}

#[test]
fn results_of_bench_differ_only_beyond_their_noise() {
    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, bios: &str, [read, copy, triad]: [f64; 3], ns: f64| {
        let result = value!({
            "host": {"name": "db", "bios": bios}, "kernel": "avx2", "complete": true, "busy_host": false,
            "bandwidth": [{"scope": "node", "number": 1, "read_bytes_per_s": read, "copy_bytes_per_s": copy,
                           "triad_bytes_per_s": triad, "mean_bytes_per_s": {"copy": copy * 0.7}}],
            "latency": [{"cpu_node": 0, "memory_node": 1, "ns": ns}], "core_to_core": [], "findings": [],
        });
        let path = folder.path().join(name);
        fs::write(&path, format!("\u{feff}{result:#}").replace('\n', "\r\n")).unwrap();
        path.display().to_string()
    };
    let (before, after) =
        (save("a", "1.0", [100e9, 100e9, 100e9], 120.0), save("b", "1.1", [102e9, 120e9, 80e9], 121.0));
    assert_eq!(significant(&json(&["diff", &before, &after])), ["node:1 triad_bytes_per_s"]);
    let text = stdout(&["diff", &before, &after]);
    assert!(text.starts_with("node 1: Triad fell from 100.0 to 80.0 GB/s.") && text.contains("1.1"), "{text}");
    assert_error(&["diff", &before, &screen::recording("9754")], "give two of one kind");
    assert_error(&["diff", &before, "Cargo.toml"], "neither a recording nor");
    assert_error(&["diff", &screen::recording("9754")], "give two files");
    assert_error(&["diff", &screen::recording("9754"), "--at", "end"], "give a time within it");
}

#[test]
fn a_cut_recording_gives_its_valid_part_and_a_note() {
    let folder = tempfile::tempdir().unwrap();
    let path = excerpt(&folder, "2x7742-nps4", 0..=8, |_| {});
    let bytes = fs::read(&path).unwrap();
    fs::write(&path, &bytes[..bytes.len() - 200]).unwrap();
    for arguments in [&["diff", &path, &path][..], &["export", &path, "--per", "machine"]] {
        let output = epyctop(arguments).assert().success().get_output().clone();
        let (text, note) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert!(
            note.contains("is incomplete") && (text.contains("0:07 of") || text.lines().count() == 8),
            "{text}{note}"
        );
    }
}

#[test]
fn a_long_snapshot_lists_the_incident_inside_its_span() {
    let snapshot = json(&["--replay", &screen::recording("2x7742-nps4"), "-n", "all"]);
    let episode = snapshot["episodes"].as_array().unwrap().iter().find(|it| it["id"] == "remote-memory").unwrap();
    assert_eq!(
        [&episode["start"], &episode["end"], &episode["ongoing"], &snapshot["intervals"]],
        [&value!("2026-01-05T14:02:00Z"), &value!("2026-01-05T14:02:30Z"), &value!(false), &value!(60)]
    );
}

/// As if its processes were not running.
fn remove_workload(sample: &mut Sample, name: &str) {
    let named = &mut Arc::make_mut(sample.system.workloads.as_mut().unwrap()).named;
    let workload = named.remove(named.iter().position(|workload| &*workload.name == name).unwrap());
    sample.processes.retain(|process| !workload.pids.contains(&process.id.pid));
}

#[test]
fn a_long_snapshot_lists_what_ran_and_ended_within_its_span() {
    let (folder, index) = (tempfile::tempdir().unwrap(), Cell::new(0));
    let path = excerpt(&folder, "2x7742-nps4", 0..=20, |sample| {
        if index.replace(index.get() + 1) > 10 {
            remove_workload(sample, "mysqld.service");
        }
    });
    // It fills the 16 CPUs of its CCD for half of the span.
    let snapshot = json(&["--replay", &path, "-n", "all"]);
    for (field, name) in [("ended_workloads", "mysqld.service"), ("ended_processes", "mysqld")] {
        let [ended] = &snapshot[field].as_array().unwrap()[..] else { panic!("{}", snapshot[field]) };
        assert!(ended["name"] == name && (780.0..=800.0).contains(&ended["cpu_pct"].as_f64().unwrap()), "{ended}");
    }
    let text = stdout(&["--replay", &path, "-n", "all"]);
    assert!(text.contains("mysqld.service (ended)") && text.contains("mysqld (ended)"), "{text}");
    assert!(!stdout(&["--replay", &path, "-n", "5"]).contains("(ended)"));
}

#[test]
fn the_timeline_marks_the_cure_and_a_key_goes_there() {
    let mut player = screen::player("2x7742-nps4");
    player.mark(&EpisodeLog::of_recording(&mut player.recording().second_reader()).episodes());
    let mut screen = Screen::new(player.display_data(), COLOURFUL, 80, 24);
    let timeline = screen.text().lines().nth(22).unwrap().to_owned();
    assert!(timeline.starts_with(" PAUSED  !") && timeline.contains('✓'), "{timeline}");
    let [epyctop::internals::tui::Effect::Seek(seek)] = screen.press("n").effects[..] else { panic!() };
    player.seek(seek, std::time::Instant::now()).unwrap();
    assert!(player.findings().check_report.findings.iter().all(|found| found.rule.id != "remote-memory"));
}
