//! What users of other tools try first: htop's keys, the help, and other words for a command.

use crossterm::event::{Event, KeyCode};
use epyctop::internals::tui::Effect;
use insta::assert_snapshot;

use crate::support::screen::Screen;
use crate::support::{epyctop, stdout};

fn after_function_key(keys: &str, number: u8) -> Screen {
    let mut screen = Screen::of("2x9755", 80, 24);
    screen.press(keys).send(&Event::Key(KeyCode::F(number).into()));
    screen
}

fn first_row(screen: &Screen) -> String {
    screen.text().lines().nth(3).unwrap().to_owned()
}

#[test]
fn htops_function_keys_do_the_same_here() {
    assert!(after_function_key("", 1).text().contains("On this screen"));
    assert!(after_function_key("", 3).press("mysql\r").text().contains("mysqld 4121 runs on CPU 8-15,264-271"));
    assert!(first_row(after_function_key("6", 4).press("nginx")).contains("nginx.service"));
    assert!(first_row(&after_function_key("", 5)).contains("mysqld.service"));
    assert!(first_row(&after_function_key("3", 5)).contains("4121 mysql"));
    assert_snapshot!("sort_menu", after_function_key("3", 6).text());
    assert_eq!(after_function_key("/", 10).effects, [Effect::Quit]);
}

#[test]
fn p_and_m_list_the_workloads_by_cpu_and_by_memory() {
    // The guests have more memory than the pods, and less CPU time than the busiest pod.
    let second_row = |keys| Screen::of("2x9755", 80, 24).press(keys).text().lines().nth(4).unwrap().to_owned();
    assert!(["M", "MM", "3s\rM"].map(second_row).iter().all(|row| row.contains("guest web-")));
    assert!(["P", "MP", "3rP"].map(second_row).iter().all(|row| row.contains("pod etl-4")));
}

#[test]
fn the_sort_menu_sorts_only_on_enter_or_a_click() {
    let start = || Screen::of("2x9755", 80, 24);
    assert!(start().press("3sjj\x1b").text().contains("CPU%▼"));
    assert!(start().press("3sjj\r").text().contains("Memory▼"));
    assert!(start().press("3s").click(4, 6).text().contains("Memory▼"));
    assert!(start().press("3s").click(40, 6).text().contains("CPU%▼"));
}

#[test]
fn the_help_starts_with_every_heading_of_the_screen() {
    for (keys, width) in
        ["1", "1c", "3", "3f", "3\r", "4", "5", "6"].into_iter().flat_map(|keys| [(keys, 80), (keys, 200)])
    {
        let mut screen = Screen::of("2x9755", width, 60);
        let headings = screen.press(keys).text().lines().nth(2).unwrap().replace('▼', " ");
        let help = screen.press("?").text();
        let labels = Vec::from_iter(
            help.split("─ Keys")
                .next()
                .unwrap()
                .lines()
                .filter_map(|line| line[1.min(line.len())..].split("  ").next()),
        );
        for word in headings.split_whitespace() {
            assert!(labels.iter().any(|label| label.contains(word)), "{word} after {keys:?}:\n{help}");
        }
    }
}

#[test]
fn right_unfolds_a_folded_row_in_every_list() {
    for (keys, member) in [("1j", "CCD 0"), ("5", "vCPU 0"), ("6", "eth0-TxRx-0"), ("3pjjjjjjjjjjjjjjjjjj", "CCD 16")] {
        let mut screen = Screen::of("2x9755", 80, 50);
        screen.resize(80, 30).press(keys);
        let shows = |screen: &mut Screen| screen.resize(80, 70).text().contains(member);
        assert!(!screen.text().contains(member), "{}", screen.text());
        assert!(shows(screen.send(&Event::Key(KeyCode::Right.into()))), "{}", screen.text());
    }
}

#[test]
fn i_shows_what_the_screen_cuts_off() {
    let details = |keys| Screen::of("2x9755", 60, 24).press(keys).press("i").text();
    for (keys, hidden) in
        [("1jj", "128-255,384-511"), ("3", "1: 36.8 GiB, 0: 3.1 GiB"), ("5", "with web-1"), ("6", "0000:c1:00.0")]
    {
        assert!(details(keys).contains(hidden), "{}", details(keys));
    }
}

#[test]
fn another_word_for_a_command_is_answered_with_that_command() {
    for (typed, meant) in [("compare", "epyctop diff"), ("Replay", "epyctop --replay"), ("chek", "'check'")] {
        let output = epyctop(&[typed, "a.etop"]).assert().code(2).get_output().stderr.clone();
        assert!(String::from_utf8(output).unwrap().contains(meant), "{typed}");
    }
}

#[test]
fn a_flag_of_another_tool_is_answered_with_ours() {
    let cases: [(&[&str], _); 3] = [
        (&["--json"], "--format json"),
        (&["check", "a.etop"], "--replay"),
        (&["pin", "node:0", "61780"], "a pid comes before"),
    ];
    for (typed, hint) in cases {
        let output = epyctop(typed).assert().code(2).get_output().stderr.clone();
        assert!(String::from_utf8(output).unwrap().contains(hint), "{typed:?}");
    }
}

#[test]
fn the_help_groups_the_commands_by_job() {
    let help = stdout(&["--help"]);
    assert!(help.contains("Prove that it helped:\n  epyctop diff old.etop") && !help.contains("Commands:"), "{help}");
}

#[test]
fn neither_an_empty_filter_result_nor_another_tab_changes_what_is_said_of_the_selection() {
    let after = |keys| Screen::of("2x9755", 80, 24).press(keys).text();
    assert!(!after("3j/xyz\r").contains("is not running"));
    assert!(after("353").contains("─ mysqld 4121"));
}
