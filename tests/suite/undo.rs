//! `epyctop undo` and its log: after a kill, without room to write, and for settings under a root of the test's.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::atomic::AtomicBool;

use epyctop::internals::change::{
    ChangeControl, ChangeError, ChangeReport, PlannedChange, SettingChange, SettingScope, UndoTarget, Writer,
};
use epyctop::internals::ids::{CpuId, IrqId};
use epyctop::internals::sysfs::setting::Setting;
use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::child::{Child, masks, two_cpus};
use crate::support::{fixture, seeded, skip};

const CHILDREN: usize = 5;

/// A process with children, one of which has a mask of its own, and an empty undo log.
struct Family {
    parent: Child,
    state: TempDir,
}

impl Family {
    fn new(own_cpu: CpuId) -> Self {
        let mut parent = Child::parent();
        (1..CHILDREN).for_each(|_| parent.fork());
        let child = parent.children()[1].to_string();
        assert!(Command::new("taskset").args(["-pc", &own_cpu.to_string(), &child]).output().unwrap().status.success());
        Self { parent, state: tempfile::tempdir().unwrap() }
    }

    fn masks(&self) -> Vec<String> {
        [self.parent.pid()].into_iter().chain(self.parent.children()).flat_map(|pid| masks(pid).into_values()).collect()
    }

    /// Runs `PREFIX epyctop ARGUMENTS` in a shell.
    fn run_with(&self, prefix: &str, arguments: &str) -> Output {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{prefix} \"$0\" {arguments}"), env!("CARGO_BIN_EXE_epyctop")]);
        shell.env("EPYCTOP_STATE_DIR", self.state.path()).output().unwrap()
    }

    #[track_caller]
    fn run(&self, arguments: &str, status: i32) -> String {
        let output = self.run_with("", arguments);
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    fn pin(&self, cpu: CpuId) -> String {
        format!("pin {} {cpu} --children", self.parent.pid())
    }
}

/// Kills the command as it enters this system call for the nth time.
fn killed_at(call: &str, nth: usize) -> String {
    format!("strace -qq -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={nth}")
}

#[test]
fn one_undo_restores_every_mask_after_a_pin_or_an_undo_was_killed() {
    let Some((first, last)) = two_cpus() else { return };
    if !Command::new("strace").args(["-qq", "true"]).output().is_ok_and(|output| output.status.success()) {
        return skip("it needs strace");
    }
    // A pin writes the last id and then its transaction twice. An undo writes the transaction, and then removes it.
    let calls = |all: &[(&'static str, usize)]| {
        prop::sample::select(Vec::from_iter(
            all.iter().flat_map(|&(call, times)| (1..=times).map(move |nth| (call, nth))),
        ))
    };
    let in_pin = calls(&[("/^rename", 3), ("write", 3), ("fsync", 6), ("sched_setaffinity", CHILDREN + 1)]);
    let in_undo = calls(&[("/^rename", 1), ("/^unlink", 1), ("sched_setaffinity", CHILDREN + 1)]);
    let family = Family::new(last);
    let original = family.masks();
    proptest!(seeded(12), |(in_pin in in_pin, in_undo in in_undo)| {
        prop_assert!(!family.run_with(&killed_at(in_pin.0, in_pin.1), &family.pin(first)).status.success());
        family.run("undo", 0);
        prop_assert_eq!(&family.masks(), &original);

        family.run(&family.pin(first), 0);
        prop_assert!(!family.run_with(&killed_at(in_undo.0, in_undo.1), "undo").status.success());
        family.run("undo", 0);
        prop_assert_eq!(&family.masks(), &original);
        prop_assert!(family.run("undo --list", 0).contains("no change to undo"));
    });

    // A repeated undo does not reach the pin before.
    family.run(&family.pin(first), 0);
    let pinned = family.masks();
    proptest!(seeded(6), |((call, nth) in calls(&[("/^rename", 1), ("/^unlink", 1), ("sched_setaffinity", CHILDREN)]))| {
        family.run(&family.pin(last), 0);
        prop_assert!(!family.run_with(&killed_at(call, nth), "undo").status.success());
        family.run("undo", 0);
        prop_assert_eq!(&family.masks(), &pinned);
    });
    family.run("undo", 0);
    assert_eq!(family.masks(), original);
}

/// The lab repeats this on a file system that is really full.
#[test]
fn without_room_to_write_a_pin_changes_nothing_and_an_undo_restores_every_mask() {
    let Some((first, last)) = two_cpus() else { return };
    let (family, no_room) = (Family::new(last), "trap '' XFSZ; ulimit -f 0;");
    let original = family.masks();
    assert_eq!(family.run_with(no_room, &family.pin(first)).status.code(), Some(2));
    assert_eq!(family.masks(), original);
    family.run(&family.pin(first), 0);
    assert!(family.run_with(no_room, "undo").status.success());
    assert_eq!(family.masks(), original);
}

#[test]
fn changes_are_listed_and_undone_latest_first() {
    let Some((first, last)) = two_cpus() else { return };
    let family = Family::new(last);
    let (original, pid) = (family.masks(), family.parent.pid());
    family.run(&family.pin(first), 0);
    family.run(&format!("pin {pid} {last}"), 0);
    let list = family.run("--read-only undo --list", 0);
    assert_eq!(Vec::from_iter(list.lines().map(|line| &line[..2])), ["c2", "c1"]);
    let summaries = Vec::from_iter(list.lines().map(|line| line.rsplit_once("  ").unwrap().1));
    assert_eq!(
        summaries,
        [
            format!("pinned parent {pid} to CPU {last} (pin)"),
            format!("pinned parent {pid} and 5 more to CPU {first} (pin)")
        ]
    );
    let list: Value = serde_json::from_str(&family.run("undo --list --format json", 0)).unwrap();
    assert_eq!((&list["changes"][0]["pids"], &list["changes"][0]["cpus"]), (&json!([pid]), &json!([last.0])));

    assert_eq!(list["changes"][0]["id"], "c2");
    assert!(family.run("undo C1", 2).contains("run epyctop undo c2 first"));
    assert!(family.run("--read-only undo", 2).contains("--read-only"));
    family.run("undo", 0);
    assert_eq!(family.masks(), vec![first.to_string(); CHILDREN + 1]);
    family.run(&format!("pin {pid} {last}"), 0);
    family.run("undo --all", 0);
    assert_eq!(family.masks(), original);
    assert!(family.run("undo", 0).contains("no change to undo"));
}

#[test]
fn a_damaged_file_is_named_and_the_rest_is_restored() {
    let Some((first, last)) = two_cpus() else { return };
    let family = Family::new(last);
    let (mut expected, child) = (family.masks(), family.parent.children()[0]);
    family.run(&format!("pin {} {first}", family.parent.pid()), 0);
    family.run(&format!("pin {child} {first}"), 0);
    let (file, pinned) = (family.state.path().join("c2.json"), family.masks());
    fs::write(&file, "[{").unwrap();
    assert!(family.run("undo", 1).contains(&format!("{} is damaged", file.display())));
    assert_eq!(family.masks(), pinned, "the change before it is not the latest");
    assert!(family.run("undo --all", 1).contains("epyctop undo --forget c2"));
    expected[1] = first.to_string();
    assert_eq!(family.masks(), expected);
    family.run("undo --forget c2", 0);
    assert!(family.run("undo", 0).contains("no change to undo"));
}

#[test]
fn a_repeated_pin_changes_nothing_and_takes_no_undo() {
    let Some((first, last)) = two_cpus() else { return };
    let family = Family::new(last);
    let original = family.masks();
    family.run(&family.pin(first), 0);
    assert!(family.run(&family.pin(first), 0).contains("Nothing was changed"));
    family.run(&format!("undo {}", family.parent.pid()), 0);
    assert_eq!(family.masks(), original);
}

const THP: &str = "sys/kernel/mm/transparent_hugepage/enabled";
const IRQ_MASK: &str = "proc/irq/41/smp_affinity_list";
const IRQ_OWNER: &str = "sys/kernel/irq/41/actions";

/// A root with one interrupt and the THP setting.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        host.put("proc/sys/kernel/random/boot_id", "boot");
        host.put(THP, "always [madvise] never");
        host.put(IRQ_MASK, "0-15");
        host.put(IRQ_OWNER, "eth0-rx");
        host
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn put(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), format!("{text}\n")).unwrap();
    }

    fn get(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap().trim().to_owned()
    }

    fn set(
        &self,
        read_only: bool,
        setting: Setting,
        scope: SettingScope,
        value: &str,
    ) -> Result<ChangeReport, ChangeError> {
        let control = ChangeControl { cancel: &AtomicBool::new(false), progress: &drop };
        let now = vec![SettingChange { setting, scope, value: value.into() }];
        let change = [PlannedChange::Settings { now, at_boot: Vec::new() }];
        Ok(Writer::at(self.path(""), read_only).apply("tune", &change, &control)?.remove(0))
    }

    fn move_irq(&self) -> ChangeReport {
        self.set(false, Setting::IrqAffinity, SettingScope::Irqs(vec![IrqId(41)]), "12-13").unwrap()
    }

    fn undo(&self, target: &UndoTarget) -> ChangeReport {
        let control = ChangeControl { cancel: &AtomicBool::new(false), progress: &drop };
        Writer::at(self.path(""), false).undo(target, &control).unwrap()
    }
}

#[test]
fn settings_and_interrupts_share_one_log() {
    let host = Host::new();
    assert!(matches!(host.set(true, Setting::Thp, SettingScope::Machine, "never"), Err(ChangeError::ReadOnly)));
    assert_eq!(host.get(THP), "always [madvise] never");
    host.set(false, Setting::Thp, SettingScope::Machine, "never").unwrap();
    assert_eq!(host.move_irq().summary(), "IRQ 41 from CPU 0-15 to 12-13");
    assert!(host.undo(&UndoTarget::Latest).is_complete());
    assert_eq!([host.get(IRQ_MASK), host.get(THP)], ["0-15", "never"]);
    assert!(host.undo(&UndoTarget::Latest).is_complete());
    assert_eq!(host.get(THP), "madvise");
}

#[test]
fn an_undo_leaves_a_value_that_something_else_has_set_and_an_interrupt_of_another_device() {
    let host = Host::new();
    host.move_irq();
    host.put(IRQ_MASK, "3");
    assert_eq!(host.undo(&UndoTarget::All).errors, ["IRQ 41: something else has set CPU 3 since, which stays"]);
    host.move_irq();
    host.put(IRQ_OWNER, "nvme0q1");
    assert_eq!(host.undo(&UndoTarget::All).notes, ["IRQ 41 no longer exists"]);
    assert_eq!(host.get(IRQ_MASK), "12-13");
}

#[test]
fn the_frozen_journal_of_format_2_undoes_its_interrupt() {
    let (host, name) = (Host::new(), "boot_1798316019244459.settings");
    host.put(IRQ_MASK, "12-13");
    let uid = rustix::process::geteuid().as_raw();
    let folder = if uid == 0 { "run/epyctop".to_owned() } else { format!("tmp/epyctop-{uid}") };
    fs::DirBuilder::new().recursive(true).mode(0o700).create(host.path(&folder)).unwrap();
    fs::copy(fixture("format-2-journal").join(name), host.path(&folder).join(name)).unwrap();
    assert!(host.undo(&UndoTarget::All).is_complete());
    assert_eq!(host.get(IRQ_MASK), "0-15");
}
