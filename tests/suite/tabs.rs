//! The Memory, VMs, Devices and Findings tabs, on modelled machines.

use std::sync::Arc;

use epyctop::internals::change::Change;
use epyctop::internals::collect::{DataKind, Request};
use epyctop::internals::feed::Player;
use epyctop::internals::ids::{Pid, Tid};
use epyctop::internals::tui::Effect;
use insta::assert_snapshot;

use crate::support::screen::{self, COLOURFUL, Screen};

fn turin() -> Screen {
    Screen::of("2x9755", 80, 24)
}

#[test]
fn memory() {
    assert_snapshot!("memory", turin().press("4").text());
    assert_snapshot!("memory_wide", Screen::of("2x7742-nps4", 140, 36).press("4").text());
    let sysroot = Player::live(Arc::new(screen::sysroot("9555-cxl-nosmt"))).display_data();
    assert_snapshot!("memory_of_a_sysroot", Screen::new(sysroot, COLOURFUL, 80, 12).press("4").text());
}

#[test]
fn guests() {
    assert_snapshot!("guests", turin().press("5\rj").text());
    assert!(turin().press("5j2").text().contains("allowed: web-1 2311"));
}

#[test]
fn a_guest_or_one_vcpu_goes_to_the_picker() {
    for (keys, thread) in [("5p/ccd:20\ry", None), ("5\rjjp/ccd:20\ry", Some(Tid(3962)))] {
        let mut screen = turin();
        let [Effect::Pin(plan)] = &screen.press(keys).effects[..] else { panic!("{keys}") };
        assert_eq!((plan.request.processes[0].pid, plan.request.thread), (Pid(3960), thread));
    }
}

#[test]
fn devices() {
    assert_snapshot!("devices", turin().press("6\rjjjjj").text());
    assert_snapshot!("devices_wide", Screen::of("2x9755", 180, 20).press("6").text());
    assert!(turin().press("6kp").text().contains("There is no interrupt to move"));
    let mut display_data = screen::display_data("2x9755");
    let devices = Arc::make_mut(&mut display_data.figures.sample).system.devices.as_mut().unwrap();
    Arc::make_mut(devices)[0].links[0].current.width = 2;
    let text = Screen::new(display_data, COLOURFUL, 80, 24).press("6").text();
    assert!(text.lines().any(|line| line.contains("Gen4 x2   Gen4 x4") && line.ends_with("degraded")), "{text}");
}

#[test]
fn interrupts() {
    assert_snapshot!("irqs", turin().press("6kk\rjj").text());
    assert_snapshot!("irq_picker", turin().press("6\rjp/ccd:3\r").text());
    let mut screen = turin();
    assert!(screen.press("6kk\rjjp").text().contains("This interrupt cannot be moved"));
    // Of a whole disk, only the queue for commands can move.
    let [Effect::MoveIrqs(plan)] = &screen.press("\x1bhpby").effects[..] else { panic!() };
    assert_eq!(plan.lines.iter().map(|line| &*line.name).collect::<Vec<_>>(), ["nvme0q0"]);
}

#[test]
fn the_picker_warns_of_irqbalance() {
    let mut display_data = screen::display_data("2x9755");
    Arc::make_mut(&mut display_data.figures.sample).system.interrupts.as_mut().unwrap().counts.irqbalance_runs = true;
    assert!(Screen::new(display_data, COLOURFUL, 80, 24).press("6pb").text().contains("--banirq=200"));
}

#[test]
fn p_on_a_finding_fills_in_the_picker() {
    assert_snapshot!("findings", turin().press("7").text());
    let mut screen = turin();
    let [Effect::Pin(pin), Effect::MoveIrqs(route)] = &screen.press("7pyjjjjpy").effects[..] else { panic!() };
    assert_eq!((pin.request.processes[0].pid, pin.request.cpus.to_string()), (Pid(4121), "128-255,384-511".into()));
    assert_eq!((route.lines.len(), &route.cpus), (4, &pin.request.cpus));
}

#[test]
fn enter_on_a_finding_previews_its_remedy_and_only_y_applies_it() {
    let mut screen = turin();
    assert_snapshot!("fix_page", screen.press("7\r").text());
    assert_eq!(screen.press("\ru\x1by").effects, []);
    let [Effect::Fix(changes)] = &screen.press("\ry").effects[..] else { panic!() };
    assert!(matches!(&changes[..], [Change::Pin(pin)] if pin.pages_only));
    let mut screen = turin();
    assert!(screen.press("7j\r").text().contains("Cost              it replaces the CPUs that someone has chosen"));
    let [Effect::Fix(changes)] = &screen.press("y").effects[..] else { panic!() };
    assert!(matches!(&changes[..], [Change::Pin(pin)] if pin.cpus.to_string() == "128-255,384-511"));
    assert!(turin().press("7jj\r").text().contains("run its command in a shell"));
}

#[test]
fn costly_data_is_wanted_only_by_the_tab_that_shows_it() {
    use DataKind::*;
    let mut screen = turin();
    let beyond_the_basics = |key| Vec::from_iter(&screen.press(key).app.request().kinds - &Request::default().kinds);
    let expected: [&[DataKind]; 5] = [
        &[Traffic, Limits],
        &[Guests, Platform],
        &[Interrupts, Devices],
        &[Traffic, Limits, Fills, Guests, Workloads, Interrupts, Tuning, Devices, Platform],
        &[],
    ];
    assert_eq!(["4", "5", "6", "7", "1"].map(beyond_the_basics), expected);
}
