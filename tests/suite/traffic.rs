//! Memory traffic and limits, on the modelled recording of a bandwidth-bound solver. The lab checks the counters.

use epyctop::internals::collect::{DataKind, Request};
use insta::assert_snapshot;

use crate::support::screen::Screen;
use crate::support::{fixture, json, stdout};

fn solver(width: u16, height: u16) -> Screen {
    Screen::of("2x9755-bandwidth", width, height)
}

#[test]
fn the_screens_show_traffic_and_limits() {
    assert_snapshot!("tree_power", solver(80, 24).press("c").text());
    assert_snapshot!("tree_traffic", solver(80, 24).press("ccj\r").text());
    assert_snapshot!("tree_traffic_wide", solver(160, 30).press("ccj\r").text());
    assert_snapshot!("map_l3", solver(80, 24).press("2cccc").text());
    assert_snapshot!("memory", solver(80, 24).press("4").text());
}

#[test]
fn a_missing_source_gives_one_line_and_no_column() {
    let text = Screen::of("2x9755", 80, 24).press("cc").text();
    assert!(text.contains("DRAM: opening the counters") && !text.contains("L3miss%") && !text.contains('–'), "{text}");
}

#[test]
fn the_counters_are_wanted_only_while_they_are_shown() {
    use DataKind::{Fills, Limits, Traffic};
    let mut screen = solver(80, 24);
    let wanted = |keys| Vec::from_iter(&screen.press(keys).app.request().kinds - &Request::default().kinds);
    let expected: [&[DataKind]; 6] = [&[], &[Limits], &[Traffic, Limits, Fills], &[], &[Traffic], &[]];
    assert_eq!(["", "c", "c", "c", "2cccc", "1"].map(wanted), expected);
    assert_eq!(["3", "m", "m"].map(|key| screen.press(key).app.request().count_fills.len()), [0, 1, 0]);
}

#[test]
fn the_incident_is_found_and_ends() {
    let recording = fixture("2x9755-bandwidth-modelled.etop").display().to_string();
    let findings = |at| {
        let snapshot = json(&["--replay", &recording, "--at", at]);
        Vec::from_iter(snapshot["findings"].as_array().unwrap().iter().map(|finding| finding["id"].to_string()))
    };
    for rule in ["\"bandwidth-saturated\"", "\"power-limited\""].map(String::from) {
        assert!(findings("20s").contains(&rule) && !findings("50s").contains(&rule), "{rule}");
    }
    let text = stdout(&["--replay", &recording, "--at", "20s"]);
    assert_snapshot!("section", text.split("── ").find(|section| section.starts_with("Memory traffic")).unwrap());
}
