//! Re-pinning real processes, checked against `/proc`. The lab covers cpusets, hotplug and threads being born.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use epyctop::internals::collect::process::ProcessFolder;
use epyctop::internals::ids::{CpuId, Pid};

use crate::support::child::{Child, masks, two_cpus};
use crate::support::pty::Pty;
use crate::support::{assert_error, epyctop, json, stdout};

fn pin(pid: u32, cpu: CpuId, more: &[&str]) -> String {
    stdout(&[&["pin", &pid.to_string(), &cpu.to_string()], more].concat())
}

fn undo(pid: u32) -> String {
    stdout(&["pin", &pid.to_string(), "--undo"])
}

fn mask(pid: u32) -> String {
    masks(pid)[&pid].clone()
}

#[test]
fn a_busy_loop_shows_on_its_cpu_and_is_moved_from_the_screen() {
    let Some((first, last)) = two_cpus() else { return };
    let child = Child::busy("loop-to-move");
    let (pid, mask) = (child.pid(), || mask(child.pid()));
    pin(pid, last, &[]);

    let mut pty = Pty::start(&["-i", "0.2"]);
    pty.resize(200, 30)
        .see("Here now")
        .press(&format!("/cpu:{last}\r"))
        .see(&format!("─ CPU {last}"))
        .see(&format!("loop-to-move {pid}"));
    pty.press(&format!("3/{pid}\r"))
        .see(&format!("─ loop-to-move {pid}"))
        .press(&format!("p/{first}\r"))
        .see(&format!("New    {first}"));
    assert_eq!(mask(), last.to_string(), "a preview changes nothing");
    pty.press("y").see(&format!("1 thread on CPU {first}"));
    assert_eq!(mask(), first.to_string());
    pty.press("u").see("Restored");
    assert_eq!(mask(), last.to_string());
    pty.press("u").see("no change to undo");
}

#[test]
fn undo_gives_each_thread_its_own_mask_back() {
    let Some((first, last)) = two_cpus() else { return };
    // Any process with several threads would do.
    let mut subject = Pty::start(&["-i", "1h"]);
    let pid = subject.see("Here now").pid();
    let tids: Vec<u32> = masks(pid).into_keys().collect();
    pin(pid, first, &["--tid", &tids[1].to_string()]);
    pin(pid, last, &["--tid", &tids[2].to_string()]);
    let before = masks(pid);
    assert_eq!((&before[&tids[1]], &before[&tids[2]]), (&first.to_string(), &last.to_string()));
    assert!(before[&tids[0]] != first.to_string() && before[&tids[0]] != last.to_string());

    assert!(pin(pid, first, &[]).contains("its threads have 3 different masks"));
    assert!(masks(pid).values().all(|mask| *mask == first.to_string()));
    assert!(undo(pid).contains("Pages stay where they are"));
    assert_eq!(masks(pid), before);
    undo(pid);
    undo(pid);
    assert!(masks(pid).values().all(|mask| *mask == before[&tids[0]]));
    assert_error(&["pin", &pid.to_string(), "--undo"], "no pin of process");
}

#[test]
fn an_undo_leaves_a_mask_that_another_tool_has_set_since() {
    let Some((first, last)) = two_cpus() else { return };
    let child = Child::busy("moved-twice");
    let pid = child.pid();
    pin(pid, first, &[]);
    assert!(!undo(pid).contains("something else"));
    pin(pid, first, &[]);
    assert_cmd::Command::new("taskset").args(["-pc", &last.to_string(), &pid.to_string()]).assert().success();
    let refusal = epyctop(&["undo", &pid.to_string()]).assert().code(1);
    assert!(
        String::from_utf8_lossy(&refusal.get_output().stdout).contains(&format!("moved 1 thread to CPU {last} since"))
    );
    assert_eq!(mask(pid), last.to_string());
}

#[test]
fn a_reused_pid_and_a_strangers_tid_are_never_touched() {
    let Some((first, _)) = two_cpus() else { return };
    let (child, stranger) = (Child::asleep(b"heir"), Child::asleep(b"stranger"));

    // The log has a pin of an earlier process with the same pid.
    let (state, pid) = (tempfile::tempdir().unwrap(), child.pid().to_string());
    let started = ProcessFolder::find(Pid(child.pid())).unwrap().id().started;
    let run = |arguments: &[&str]| epyctop(arguments).env("EPYCTOP_STATE_DIR", state.path()).assert();
    run(&["pin", &pid, &first.to_string()]).success();
    let file = state.path().join("c1.json");
    let [own, earlier] = [started, started - 1].map(|started| format!("\"started\":{started}"));
    fs::write(&file, fs::read_to_string(&file).unwrap().replace(&own, &earlier)).unwrap();
    let before = (masks(child.pid()), masks(stranger.pid()));
    let refusal = run(&["pin", &pid, "--undo"]).code(2);
    assert!(String::from_utf8_lossy(&refusal.get_output().stderr).contains("was reused"));
    run(&["undo", "--all"]).success();
    assert_error(
        &["pin", &child.pid().to_string(), &first.to_string(), "--tid", &stranger.pid().to_string()],
        "has no thread",
    );
    assert_eq!((masks(child.pid()), masks(stranger.pid())), before);
}

#[test]
fn read_only_turns_the_picker_off() {
    let child = Child::asleep(b"untouchable");
    let before = masks(child.pid());
    let mut pty = Pty::start(&["--read-only", "--pid", &child.pid().to_string()]);
    pty.see("untouchable").press("p").see("Pinning is off: epyctop was started with --read-only");
    assert_eq!(pty.press("/0\ryq").exit_code(), 0);
    assert_eq!(masks(child.pid()), before);
}

#[test]
fn a_dry_run_and_a_bad_request_change_nothing() {
    let Some((first, _)) = two_cpus() else { return };
    let child = Child::busy("dry");
    let (pid, cpu, before) = (child.pid().to_string(), first.to_string(), mask(child.pid()));
    let plan = json(&["pin", &pid, &cpu, "--spread", "--dry-run"]);
    assert_eq!((&plan["dry_run"], &plan["processes"][0]["threads"][0]["allowed"][0]), (&true.into(), &first.0.into()));
    assert_error(&["pin", &format!("{pid},4194305"), &cpu], "there is no process 4194305");
    assert_error(&["pin", &pid, "cpu:60000"], "there is no CPU 60000");
    assert_error(&["pin", &pid, &cpu, "--shared"], "--migrate");
    assert_error(&["pin", &pid], "<SELECTOR>");
    assert_error(&["--read-only", "pin", &pid, &cpu], "turns pinning off");
    assert_error(&["pin", &pid, &cpu, "--sysroot", "/"], "this machine only");
    assert_error(&["pin", "1", &cpu, "--dry-run"], "--force");
    assert_eq!(mask(child.pid()), before);
}

#[test]
fn no_mask_is_changed_before_its_undo_is_safe_in_a_private_folder() {
    let Some((first, _)) = two_cpus() else { return };
    let (child, folder) = (Child::asleep(b"journalled"), tempfile::tempdir().unwrap());
    let (state, before) = (folder.path().join("state"), mask(child.pid()));
    let attempt =
        || epyctop(&["pin", &child.pid().to_string(), &first.to_string()]).env("EPYCTOP_STATE_DIR", &state).assert();
    fs::create_dir(&state).and_then(|()| fs::set_permissions(&state, fs::Permissions::from_mode(0o777))).unwrap();
    attempt().code(2);
    assert_eq!(mask(child.pid()), before);

    fs::remove_dir(&state).unwrap();
    attempt().success();
    let mut paths = fs::read_dir(&state).unwrap().map(|entry| entry.unwrap().path()).chain([state.clone()]);
    assert!(paths.all(|path| fs::metadata(path).unwrap().permissions().mode() & 0o077 == 0));
}

#[test]
fn a_tree_is_pinned_whole_and_restored_with_the_children_born_since() {
    let Some((first, last)) = two_cpus() else { return };
    let mut parent = Child::parent();
    let (pid, unpinned) = (parent.pid(), mask(parent.pid()));
    let of_children = |parent: &Child| parent.children().into_iter().map(mask).collect::<Vec<_>>();
    pin(parent.children()[0], last, &[]);
    pin(pid, first, &["--children"]);
    parent.fork();
    assert_eq!((mask(pid), of_children(&parent)), (first.to_string(), vec![first.to_string(); 2]));
    undo(pid);
    let mut restored = of_children(&parent);
    restored.sort_by_key(|mask| *mask == unpinned);
    assert_eq!((mask(pid), restored), (unpinned.clone(), vec![last.to_string(), unpinned]));

    assert!(pin(pid, first, &[]).contains("2 child processes would stay behind; add --children"));
    parent.fork();
    assert!(undo(pid).contains("1 child process born since"));

    pin(pid, first, &[]);
    epyctop(&["pin", &format!("{pid},4194305"), "--undo"]).assert().code(1);
    assert_ne!(mask(pid), first.to_string(), "one process that has ended does not hold up the others");
}
