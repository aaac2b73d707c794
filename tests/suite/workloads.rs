//! Targets, ranks and command lines, with real processes. The lab covers cgroups and systemd.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::Instant;

use epyctop::internals::feed::{DisplayData, Player, Seek};
use epyctop::internals::record::Recording;

use crate::support::child::{Child, masks, two_cpus};
use crate::support::screen::Screen;
use crate::support::{assert_error, epyctop, fixture, json, stdout};

#[test]
fn an_unknown_or_ambiguous_target_lists_the_matches_and_changes_nothing() {
    let twins = [Child::asleep(b"twin-4e1f"), Child::asleep(b"twin-4e1f")];
    let before = twins.each_ref().map(|twin| masks(twin.pid()));
    assert_error(&["pin", "name:twin-4e1g", "all"], "near matches: ");
    assert_error(&["pin", "unit:no-such-9d2", "all"], "no running process matches 'unit:no-such-9d2'");
    assert_error(&["pin", "vault:1", "all"], "give pids, unit:NAME");
    assert_error(&["pin", "cgroup:/", "all"], "--force");
    assert_error(&["pin", &twins[0].pid().to_string(), "all", "--persist"], "--persist needs a systemd unit");
    assert_eq!(twins.each_ref().map(|twin| masks(twin.pid())), before);
}

#[test]
fn per_deals_one_process_to_each_part_and_one_undo_restores_them() {
    let Some((first, last)) = two_cpus() else { return };
    let workers = [Child::asleep(b"deal-7c3a"), Child::asleep(b"deal-7c3a")];
    let now = || workers.each_ref().map(|worker| masks(worker.pid())[&worker.pid()].clone());
    let before = now();
    stdout(&["pin", " Name: DEAL-7c3a", &format!("{first},{last}"), "--per", "cpu"]);
    assert_eq!(now(), [first, last].map(|cpu| cpu.to_string()));
    stdout(&["pin", "name:deal-7c3a", "--undo"]);
    assert_eq!(now(), before);
}

#[test]
fn run_per_sets_openmps_variables_unless_they_are_set_and_binds_a_rank() {
    let Some((first, last)) = two_cpus() else { return };
    let output = |variables: &[(&str, &str)]| {
        let script = "echo $OMP_PLACES $OMP_PROC_BIND $OMP_NUM_THREADS $(grep Cpus_allowed_list /proc/self/status)";
        let mut command =
            epyctop(&["run", &format!("self & {first},{last}"), "--per", "cpu", "--", "sh", "-c", script]);
        String::from_utf8(command.envs(variables.iter().copied()).output().unwrap().stdout).unwrap()
    };
    assert!(output(&[]).starts_with(&format!("{{{first}:1}},{{{last}:1}} spread 2 ")), "{}", output(&[]));
    assert!(output(&[("OMP_NUM_THREADS", "7")]).contains(" spread 7 "));
    let second_rank = [("OMPI_COMM_WORLD_LOCAL_RANK", "1"), ("OMPI_COMM_WORLD_LOCAL_SIZE", "2")];
    assert_eq!(output(&second_rank), format!("{{{last}:1}} close 1 Cpus_allowed_list: {last}\n"));
}

#[test]
fn command_lines_are_in_a_snapshot_or_a_file_only_on_request() {
    let (child, folder) = (Child::asleep(b"private"), tempfile::tempdir().unwrap());
    let (pid, file) = (child.pid().to_string(), folder.path().join("a.etop").display().to_string());
    for (flags, is_shown) in [(&[][..], false), (&["--commands"], true), (&["--commands", "--redact"], false)] {
        let snapshot = ["--pid", &pid, "-n", "1", "-i", "0.1", "--save", &file, "--force"];
        let live = json(&[&snapshot, flags].concat()).to_string();
        let replayed = json(&["--replay", &file, "--commands"]).to_string();
        assert_eq!([live, replayed].map(|text| text.contains("read line")), [is_shown; 2], "{flags:?}");
    }
}

#[test]
fn redaction_leaves_no_name_of_a_unit_or_a_pod() {
    let recording = fixture("2x9755-modelled.etop").display().to_string();
    for format in ["text", "markdown", "json"] {
        let report =
            |flags: &[&str]| stdout(&[&["--replay", &recording, "--at", "20s", "--format", format], flags].concat());
        let (plain, redacted) = (report(&[]), report(&["--redact"]));
        for name in ["mysqld", "etl-4", "web-3"] {
            assert!(plain.contains(name) && !redacted.contains(name), "{name} in {format}");
        }
    }
}

#[test]
fn the_filter_finds_any_text_on_the_screen() {
    for (query, row) in [("ccd 5", "pod etl-4"), ("414 MiB", "nginx.service"), ("JAVA", "pod etl-4")] {
        let text = Screen::of("2x9755", 80, 24).press(&format!("3/{query}\r")).text();
        assert!(text.contains(row) && !text.contains("mysqld"), "{query}:\n{text}");
    }
}

#[test]
fn a_workload_unfolds_and_colours_the_map() {
    insta::assert_snapshot!("threads", Screen::of("2x9755", 80, 24).press("3\r").text());
    insta::assert_snapshot!("flat", Screen::of("2x9755", 80, 24).press("3f").text());
    insta::assert_snapshot!("map", Screen::of("2x9755", 80, 24).press("2ccc").text());
}

#[test]
fn a_redacted_replay_on_the_screen_still_shows_a_throttled_cgroup() {
    let [plain, redacted] = [false, true].map(|redact| {
        let recording = Recording::open(File::open(fixture("format-1-workloads.etop")).unwrap()).unwrap();
        let mut player = Player::replay(recording, redact).unwrap();
        player.seek(Seek::Along(1.0), Instant::now()).unwrap();
        let DisplayData { figures, findings, .. } = player.display_data();
        assert!(findings.check_report.findings.iter().any(|finding| finding.rule.id == "cgroup-throttled"), "{redact}");
        figures.reported_workloads(&BTreeSet::new()).iter().find_map(|workload| workload.throttled_pct())
    });
    assert!(plain.is_some_and(|pct| pct > 0.0));
    assert_eq!(redacted, plain);
}
