//! The real binary on a terminal: start, keys, resize, and every way out.

use crate::support::child::Child;
use crate::support::machine;
use crate::support::pty::Pty;

#[test]
fn it_shows_this_machine_and_restores_the_terminal_on_quit() {
    for quit in ["q", "\x03", "/\x03"] {
        let mut pty = Pty::start_after("ulimit -n 32", &["-i", "0.1"]);
        pty.see("Here now").press("2").see("[2 Map]").press("3").see("CPU%▼");
        assert!(!pty.is_restored());
        assert_eq!(pty.press(quit).exit_code(), 0);
        assert!(pty.is_restored());
    }
}

#[test]
fn a_signal_restores_the_terminal() {
    for signal in ["TERM", "INT", "QUIT", "HUP"] {
        let mut pty = Pty::start(&[]);
        assert_eq!(pty.see("Machine").signal(signal).exit_code(), 0, "{signal}");
        assert!(pty.is_restored(), "{signal}");
    }
}

#[test]
fn it_exits_when_the_terminal_goes_away() {
    assert_eq!(Pty::start(&["-i", "1h"]).see("Machine").hang_up().exit_code(), 0);
    assert_eq!(Pty::start_after("trap '' HUP", &["-i", "1h"]).see("Machine").hang_up().exit_code(), 0);
}

#[test]
fn it_exits_when_the_terminal_goes_away_and_no_signal_comes() {
    // Only the shell, which leads the session, is sent SIGHUP, and it ignores it. So it is under sudo.
    let mut pty = Pty::start_after("trap '' HUP; \"$@\"; exit 7", &["-i", "1h"]);
    assert_eq!(pty.see("Machine").hang_up().exit_code(), 7);
}

#[test]
fn keys_do_not_wait_for_a_sample() {
    Pty::start(&["-i", "1h"])
        .see("Here now")
        .press("?")
        .see("Keys")
        .press("\x1b")
        .see("Machine")
        .press(" ")
        .see("PAUSED");
}

#[test]
fn it_follows_a_resize_down_to_one_cell_and_back() {
    let mut pty = Pty::start(&["--sysroot", &machine("9555-cxl-nosmt")]);
    pty.see("CCD 7").resize(1, 1).press("jj").resize(120, 90).see("CPU 63");
}

#[test]
fn a_key_and_a_resize_that_come_together_both_count() {
    let mut pty = Pty::start(&["--sysroot", &machine("9555-cxl-nosmt")]);
    pty.see("CCD 7");
    for (key, tab, rows) in [("2", "[2 Map]", 90), ("1", "[1 Tree]", 24)].repeat(20) {
        let has_footer = |pty: &Pty| pty.text().rsplit('\n').next().is_some_and(|last| last.contains("q quit"));
        pty.resize(120, rows).press(key).see(tab).wait("the footer on the last line", has_footer);
    }
}

#[test]
fn no_key_of_a_long_burst_waits_for_the_next() {
    let mut pty = Pty::start(&["--sysroot", &machine("9555-cxl-nosmt")]);
    pty.see("CCD 7").press(&format!("{}2", "k".repeat(4000))).see("[2 Map]");
}

#[test]
fn only_changed_cells_are_sent_until_ctrl_l() {
    let mut pty = Pty::start(&["--sysroot", &machine("9555-cxl-nosmt")]);
    pty.see("q quit").received.clear();
    pty.press("jj").see("die id");
    let has_header = |pty: &Pty| String::from_utf8_lossy(&pty.received).contains("model-9555");
    assert!(!has_header(&pty) && pty.received.len() < 1000, "{} bytes", pty.received.len());
    pty.press("\x0c").wait("a repaint", has_header);
}

#[test]
fn ctrl_z_gives_the_terminal_to_the_shell_until_fg() {
    let mut pty = Pty::start_after("set -m; \"$@\"; echo stopped; read line; fg; exit", &[]);
    pty.see("Machine").press("\x1a").see("stopped");
    assert!(pty.is_restored());
    assert_eq!(pty.press("\n").see("Machine").press("q").exit_code(), 0);
}

#[test]
fn a_hostile_name_is_listed_and_never_reaches_the_terminal() {
    let child = Child::asleep(b"\x1b]0;owned\x07\xff");
    let mut pty = Pty::start(&["--pid", &child.pid().to_string()]);
    pty.see("\\x1b]0;owned\\x07");
    assert!(!pty.received.windows(2).any(|bytes| bytes == b"\x1b]") && !pty.received.contains(&7));
}
