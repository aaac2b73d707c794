//! Re-pinning real processes, checked against `/proc`. The lab covers cpusets, hotplug and threads being born.

use epyctop::internals::collect::process::{FindError, ProcessFolder};
use epyctop::internals::ids::{CpuId, CpuSet, Pid, ProcessId, Tid};
use epyctop::internals::place::{PinError, Pinning, Plan, Target};

use crate::support::child::{Child, masks, two_cpus};
use crate::support::pty::Pty;

fn plan(pid: u32, thread: Option<u32>, cpu: CpuId) -> Plan {
    let process = ProcessFolder::find(Pid(pid)).unwrap().id();
    Plan { target: Target { process, thread: thread.map(Tid) }, cpus: CpuSet::single(cpu) }
}

fn pin(plan: &Plan) -> Pinning {
    let pinning = Pinning::prepare(plan).unwrap();
    assert!(pinning.apply().unwrap().is_complete());
    pinning
}

#[test]
fn a_busy_loop_shows_on_its_cpu_and_is_moved_from_the_screen() {
    let Some((first, last)) = two_cpus() else { return };
    let child = Child::busy("loop-to-move");
    let (pid, mask) = (child.pid(), || masks(child.pid())[&child.pid()].clone());
    pin(&plan(pid, None, last));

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
    pty.press("u").see("no pin to undo");
}

#[test]
fn undo_gives_each_thread_its_own_mask_back() {
    let Some((first, last)) = two_cpus() else { return };
    // Any process with several threads would do.
    let mut subject = Pty::start(&["-i", "1h"]);
    let pid = subject.see("Here now").pid();
    let tids: Vec<u32> = masks(pid).into_keys().collect();
    pin(&plan(pid, Some(tids[1]), first));
    pin(&plan(pid, Some(tids[2]), last));
    let before = masks(pid);
    assert_eq!((&before[&tids[1]], &before[&tids[2]]), (&first.to_string(), &last.to_string()));
    assert!(before[&tids[0]] != first.to_string() && before[&tids[0]] != last.to_string());

    let pinning = pin(&plan(pid, None, first));
    assert!(masks(pid).values().all(|mask| *mask == first.to_string()));
    assert!(pinning.undo.apply().unwrap().is_complete());
    assert_eq!(masks(pid), before);
}

#[test]
fn a_reused_pid_and_a_strangers_tid_are_never_touched() {
    let Some((first, _)) = two_cpus() else { return };
    let (child, stranger) = (Child::asleep(b"heir"), Child::asleep(b"stranger"));
    let before = (masks(child.pid()), masks(stranger.pid()));

    let mut for_predecessor = plan(child.pid(), None, first);
    let ProcessId { pid, started } = for_predecessor.target.process;
    for_predecessor.target.process.started = started - 1;
    assert_eq!(Pinning::prepare(&for_predecessor).err(), Some(PinError::Process(FindError::Ended(pid))));
    let for_stranger = plan(child.pid(), Some(stranger.pid()), first);
    assert_eq!(Pinning::prepare(&for_stranger).err(), Some(PinError::NoThread(Tid(stranger.pid()))));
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
