//! What the screens show of modelled machines, and how they answer keys.

use std::sync::Arc;
use std::time::Instant;

use crossterm::event::Event;
use epyctop::internals::change::{JobResult, Progress};
use epyctop::internals::feed::{Player, Seek};
use epyctop::internals::ids::{Pid, Tid};
use epyctop::internals::tui::{ColourDepth, Effect, Theme};
use insta::assert_snapshot;
use proptest::prelude::*;
use ratatui::style::Color;

use crate::support::screen::{self, COLOURFUL, Screen};

const PLAIN: Theme = Theme { colours: ColourDepth::None, ascii: true };

#[test]
fn tree() {
    assert_snapshot!("tree_768_cpus", Screen::of("2x9965", 80, 24).text());
    assert_snapshot!("tree_found_cpu", Screen::of("2x9755", 80, 24).press("/cpu 9\r").text());
    assert_snapshot!("tree_two_ccxs_sorted", Screen::of("9754", 80, 24).press("sj\rjjl").text());
    assert_snapshot!("tree_wide", Screen::of("2x9755", 160, 50).press("jjj").text());
    assert_snapshot!("tree_tiny", Screen::of("2x9965", 36, 12).text());
}

#[test]
fn tree_of_a_sysroot_with_offline_cpus_and_a_node_without_any() {
    let of = |machine| Screen::new(Player::live(Arc::new(screen::sysroot(machine))).display_data(), COLOURFUL, 80, 24);
    assert_snapshot!("tree_offline", of("7302p-l3-offline").text());
    assert_snapshot!("tree_cxl", of("9555-cxl-nosmt").press(&"j".repeat(20)).text());
}

#[test]
fn map() {
    assert_snapshot!("map_768_cpus", Screen::of("2x9965", 80, 24).press("32").text());
    assert_snapshot!("map_rome_by_mhz", Screen::of("2x7742-nps4", 80, 24).press("2c").text());
    assert_snapshot!("map_wide", Screen::of("2x9755", 160, 50).press("32").text());
    assert_snapshot!("map_ascii", Screen::new(screen::display_data("2x9965"), PLAIN, 80, 24).press("32").text());
}

#[test]
fn the_map_shows_all_768_cpus_at_80_by_24() {
    for theme in [COLOURFUL, Theme { ascii: false, ..PLAIN }] {
        let text = Screen::new(screen::display_data("2x9965"), theme, 80, 24).press("2").text();
        let rows = text.lines().skip(2).take_while(|line| !line.contains("Busy% ") || line.contains("Socket"));
        assert_eq!(rows.flat_map(str::chars).filter(|&glyph| "·▂▃▅▆▇".contains(glyph)).count(), 768);
    }
}

#[test]
fn the_rows_of_a_block_are_the_threads_of_its_cores() {
    // The batch job of the story runs on first threads only, and the database fills both.
    let text = Screen::of("2x9965", 80, 24).press("2").text();
    let [first, second] = [3, 4].map(|row| text.lines().nth(row).unwrap());
    assert!([first, second].iter().all(|row| row.contains(&"▇".repeat(16))), "{text}");
    assert!(!first.split(" 2 ").nth(1).unwrap().contains('·') && second.ends_with(&"·".repeat(16)), "{text}");
}

#[test]
fn processes() {
    assert_snapshot!("processes", Screen::of("2x9755", 80, 24).press("3/mysql\r\x1b").text());
    assert_snapshot!("processes_wide", Screen::of("2x7742-nps4", 160, 30).press("3sjj\r").text());
    assert_snapshot!("threads", Screen::of("2x9755", 80, 24).press("3/mysql\r\rj").text());
}

#[test]
fn picker() {
    assert_snapshot!("picker_empty", Screen::of("2x9965", 80, 24).press("3/mysql\rp").text());
    assert_snapshot!("picker_warnings", Screen::of("2x9755", 80, 24).press("3/mysql\rp/core:0\r").text());
    assert_snapshot!("picker_best_and_spread", Screen::of("2x7742-nps4", 80, 24).press("3/mysql\rpbsm").text());
    assert_snapshot!("picker_bad_selector", Screen::of("2x7742-nps4", 80, 24).press("3p/ccd:99\r").text());
}

#[test]
fn replay() {
    let mut player = screen::player("2x9755");
    assert_snapshot!("replay_paused", Screen::new(player.display_data(), COLOURFUL, 80, 24).text());
    player.seek(Seek::To("14:02:45".parse().unwrap()), Instant::now()).unwrap();
    [Seek::Faster, Seek::Toggle].into_iter().for_each(|seek| player.seek(seek, Instant::now()).unwrap());
    assert_snapshot!("replay_after_the_cure", Screen::new(player.display_data(), COLOURFUL, 80, 24).press("3").text());
}

#[test]
fn help() {
    assert_snapshot!("help", Screen::of("9754", 80, 96).press("?").text());
}

fn pinned(screen: &Screen) -> (Pid, Option<Tid>, String) {
    let [Effect::Pin(plan)] = &screen.effects[..] else { panic!("{:?}", screen.effects) };
    (plan.request.processes[0].pid, plan.request.thread, plan.request.cpus.to_string())
}

#[test]
fn ticks_selectors_and_clicks_all_make_a_plan() {
    let start = || Screen::of("2x9755", 80, 40);
    assert_eq!(pinned(start().press("3/mysql\rp/CCD 3\ry")), (Pid(4121), None, "24-31,280-287".into()));
    assert_eq!(
        pinned(start().press("3/mysql\r\rjpj jj y")),
        (Pid(4121), Some(Tid(4122)), "0-7,16-127,256-263,272-383".into())
    );
    assert_eq!(pinned(start().press("/ccd:0\rp").click(2, 5).press("y")), (Pid(980), None, "0-7,256-263".into()));
}

#[test]
fn nothing_is_pinned_without_cpus_or_after_esc() {
    assert_eq!(Screen::of("2x9755", 80, 24).press("3py/ccd:99\r\x1by \x1by").effects, []);
}

#[test]
fn pid_1_is_refused_on_the_screen() {
    let mut screen = Screen::of("2x9755", 80, 24);
    assert!(screen.press("3/pid:1\rp/0\ry").text().contains("Not applied: systemd 1") && screen.effects.is_empty());
}

#[test]
fn a_move_shows_its_progress_and_esc_stops_it() {
    let mut screen = Screen::of("2x9755", 80, 24);
    screen.app.report(JobResult::Progress(Progress::Moving { bytes: 3 << 30, total_bytes: 12 << 30 }));
    assert!(screen.text().contains("■■■■■■·················· 3 GiB of 12 GiB"), "{}", screen.text());
    assert_eq!(screen.press("\x1b").effects, [Effect::Cancel]);
}

#[test]
fn pasted_text_is_never_taken_for_keys() {
    let mut screen = Screen::of("2x9755", 80, 24);
    assert_eq!(screen.press("3").send(&Event::Paste("cp a b; sync; q".into())).effects, []);
    assert_eq!(pinned(screen.press("/mysql\rp/").send(&Event::Paste("0-3,\r\n8\n".into())).press("\ry")).2, "0-3,8");
}

#[test]
fn p_takes_the_process_that_was_found_and_never_a_bystander() {
    assert_eq!(pinned(Screen::of("2x9755", 80, 24).press("/pid:712\rp/0\ry")).0, Pid(712));

    let mut screen = Screen::of("2x9755", 80, 24);
    let mut later = screen::display_data("2x9755");
    later.figures.processes.retain(|figures| figures.process.id.pid != Pid(980));
    screen.press("3/nginx\r\x1b").app.show(later);
    assert!(screen.text().contains("Process 980 is not running"));
    assert_eq!(pinned(screen.press("p/0\ry")).0, Pid(980));
}

#[test]
fn pages_are_wanted_only_for_processes_on_the_screen() {
    let mut screen = Screen::of("2x9755", 80, 24);
    assert_eq!(screen.app.request(), Default::default());
    assert_eq!(screen.press("3/nginx\r").app.request().in_view, [Pid(980)].into());
    assert_eq!(screen.press("1").app.request(), Default::default());
}

#[test]
fn the_mouse_switches_tabs_folds_rows_and_sorts() {
    let mut screen = Screen::of("2x9965", 80, 24);
    assert!(!screen.text().contains("CCD 0") && screen.click(2, 4).text().contains("CCD 0"));
    assert!(screen.click(20, 1).click(5, 2).text().lines().nth(3).unwrap().contains("guest build"));
}

#[test]
fn without_colour_no_cell_has_any_and_without_utf8_all_are_ascii() {
    let mut screen = Screen::new(screen::display_data("9754"), PLAIN, 120, 50);
    for keys in ["", "2", "4", "5\r", "6\r", "7", "3", "s", "\x1bi", "\x1bp/0\r", "?"] {
        for cell in screen.press(keys).buffer().content {
            assert_eq!((cell.fg, cell.bg), (Color::Reset, Color::Reset));
            assert!(
                cell.symbol().is_ascii() && (cell.symbol() != "?" || screen.text().matches('?').count() <= 2),
                "{}",
                screen.text()
            );
        }
    }
}

#[test]
fn every_view_is_drawn_at_every_tiny_size() {
    for keys in ["1", "2", "3", "3\r", "4", "5l", "6l", "7", "3pb", "6pb", "?", "/ccd", "s", "i"] {
        let mut screen = Screen::new(screen::player("2x7742-nps4").display_data(), COLOURFUL, 80, 24);
        screen.press(keys);
        for (width, height) in
            [1, 2, 3, 4, 9, 20, 41].into_iter().flat_map(|width| (1..=7).map(move |height| (width, height)))
        {
            screen.resize(width, height).assert_drawn_within_its_area();
        }
    }
}

proptest! {
    #![proptest_config(crate::support::seeded(40))]

    #[test]
    fn any_keys_at_any_size_leave_a_screen_within_its_area(
        steps in prop::collection::vec(("[1-7hijkltwbmMP!x,.+\\-srcp/? \r\x1b\té]{0,4}", 1..130u16, 1..50u16, any::<bool>()), 1..14),
    ) {
        let mut screen = Screen::of("2x7742-nps4", 80, 24);
        for (keys, width, height, is_tiny) in steps {
            let (width, height) = if is_tiny { (1 + width % 12, 1 + height % 8) } else { (width, height) };
            screen.press(&keys).resize(width, height).click(width / 3, height / 2).assert_drawn_within_its_area();
        }
    }
}
