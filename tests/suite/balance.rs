//! `epyctop balance` on recordings and on this machine, and its proposal in the live view.

use epyctop::internals::balance::{BalanceRequest, PeakSource, Peaks};
use epyctop::internals::model::PeakDemands;
use epyctop::internals::tui::{Effect, ProposalView};
use insta::assert_snapshot;

use crate::support::screen::{COLOURFUL, Screen, display_data, player, recording};
use crate::support::{assert_error, json, machine, stdout};

#[test]
fn a_recording_gets_a_proposal_and_the_command_that_names_its_workloads() {
    let file = recording("2x9755");
    let text = |targets: &[&str]| stdout(&[&["--replay", &file, "--at", "20s", "balance"], targets].concat());
    assert_snapshot!("balance", [text(&[]), text(&["mysqld", "nginx"])].join("\n"));
    let proposal = json(&["--replay", &file, "--at", "20s", "balance", "mysqld", "--cpus", "Node: 1"]);
    assert_eq!(proposal["peak_source"], "recording");
    let [workload] = &proposal["workloads"].as_array().unwrap()[..] else { panic!("{proposal}") };
    assert_eq!(workload["name"], "mysqld.service");
}

#[test]
fn what_cannot_be_balanced_says_why() {
    let (file, sysroot) = (recording("9754"), machine("9754"));
    assert_error(&["--replay", &file, "balance", "--apply"], "works on this machine");
    assert_error(&["--replay", &file, "balance", "--duration", "2"], "--since");
    assert_error(&["--sysroot", &sysroot, "balance"], "a sysroot has no workloads");
    assert_error(&["--read-only", "balance", "--apply"], "--read-only");
    assert_error(&["balance", "unit:no-such-service"], "no running process matches");
    assert_error(&["balance", "--cpus", "ccd:9999"], "--cpus");
    assert_error(&["balance", "--duration", "2h"], "from 1s to 1h");
    assert_error(&["balance", "--yes"], "--apply");
    assert_error(&["pin", "1", "0", "--exclusive", "--tid", "1"], "--exclusive");
}

/// As if `b` had been pressed in the live view, and the watch had ended.
fn with_proposal(machine: &str, width: u16, height: u16) -> Screen {
    let (mut screen, figures) = (Screen::of(machine, width, height), display_data(machine).figures);
    assert_eq!(screen.press("2bb").effects.drain(..).collect::<Vec<_>>(), [Effect::Propose(Vec::new())]);
    let peaks = Peaks { demands: PeakDemands::default(), source: PeakSource::History(7.0 * 86_400.0) };
    // The modelled workloads are all pinned, so they stay unless they are named.
    let named = figures.workloads().take(3).map(|workload| workload.key().clone()).collect();
    let request = BalanceRequest { named, ..BalanceRequest::default() };
    screen.app.receive_proposal(Ok(ProposalView::new(&figures, &peaks, &request)));
    screen
}

#[test]
fn the_map_shows_the_proposal_and_y_applies_it() {
    assert_snapshot!("proposal_wide", with_proposal("2x9755", 160, 50).text());
    let mut screen = with_proposal("2x9755", 80, 24);
    assert_snapshot!("proposal", [screen.text(), screen.press("b").text()].concat());
    for (width, height) in [(0, 0), (1, 1), (20, 7), (40, 12)] {
        screen.resize(width, height).assert_drawn_within_its_area();
    }
    let [Effect::Balance(plans)] = &screen.press("y").effects[..] else { panic!("{:?}", screen.effects) };
    assert!(!plans.is_empty() && plans.iter().all(|plan| plan.request.is_balanced && plan.refusal.is_none()));
    assert_eq!(with_proposal("2x9755", 80, 24).press("\x1by").effects, []);
}

#[test]
fn a_replay_shows_the_proposal_for_its_moment_at_once() {
    let mut screen = Screen::new(player("9754").display_data(), COLOURFUL, 80, 24);
    assert!(
        screen.press("2b").effects.is_empty() && screen.text().contains("Peaks are from 1 second of the"),
        "{}",
        screen.text()
    );
}

#[test]
fn one_key_proposes_for_the_selection_and_another_persists_the_proposal() {
    let mut screen = Screen::of("2x9755", 80, 24);
    let [Effect::Propose(targets)] = &screen.press("3B").effects[..] else { panic!("{:?}", screen.effects) };
    assert_eq!(Vec::from_iter(targets.iter().map(|target| target.target())), ["unit:mysqld.service"]);
    for (keys, persists) in [("y", false), ("Py", true), ("PPy", false)] {
        let mut screen = with_proposal("2x9755", 80, 24);
        let [Effect::Balance(plans)] = &screen.press(keys).effects[..] else { panic!("{:?}", screen.effects) };
        assert_eq!(plans.iter().any(|plan| plan.request.persist), persists, "{keys}");
    }
}
