//! The first frame at 80×24: where the load is, who causes it, and the worst finding.

use std::sync::Arc;

use epyctop::internals::feed::{DisplayData, Findings};
use epyctop::internals::ids::CpuSet;
use epyctop::internals::model::{Figures, LoadHistory};
use epyctop::internals::sample::{ClockCounters, CpuSample, Sample, Stamp};
use epyctop::internals::topology::{Level, Topology};

use crate::support::screen::{self, COLOURFUL, Screen};

/// One second in which `hot` is saturated, and every other CPU is 30% busy.
fn first_frame(machine: &Sample, hot: &CpuSet) -> String {
    let sample = |second: u64| {
        let (at_ns, tsc) = (second * 1_000_000_000, second * 2_000_000_000);
        let of_cpu = |cpu| {
            let mperf = if hot.contains(cpu) { tsc } else { tsc / 10 * 3 };
            let stamp = Stamp { at_ns, ..Stamp::default() };
            let clock = Some(ClockCounters { stamp, tsc, mperf, aperf: mperf, instructions: None });
            CpuSample { cpu, clock, ..CpuSample::default() }
        };
        let cpus = machine.topology.online().iter().map(of_cpu).collect();
        Arc::new(Sample { time: Some(jiff::Timestamp::UNIX_EPOCH), at_ns, cpus, ..machine.clone() })
    };
    let figures = Figures::between(Some(&sample(1)), &sample(2));
    let data = DisplayData { figures, trend: LoadHistory::default(), findings: Findings::default(), timeline: None };
    Screen::new(data, COLOURFUL, 80, 24).text()
}

#[test]
fn it_names_whichever_ccd_is_saturated() {
    for (name, ccds, cores) in [("2x9654", 24, 8), ("2x9755", 32, 8), ("2x9965", 24, 16), ("9754", 8, 16)] {
        let machine = screen::sysroot(name);
        for ccd in 0..ccds {
            let [first, sibling] = [ccd * cores, (ccds + ccd) * cores];
            let hot = format!("{first}-{},{sibling}-{}", first + cores - 1, sibling + cores - 1).parse().unwrap();
            let text = first_frame(&machine, &hot);
            let is_its_row = |line: &str| line.contains(&format!("CCD {ccd} ")) && line.contains("100.0 ■■■■");
            assert!(text.lines().any(is_its_row), "CCD {ccd} of {name}:\n{text}");
        }
    }
}

#[test]
fn every_fixture_shows_its_load_its_process_its_memory_and_its_worst_finding() {
    for name in ["2x9755", "2x9965", "2x7742-nps4", "9754", "2x9755-bandwidth"] {
        let text = Screen::of(name, 80, 24).text();
        let process = if name.ends_with("bandwidth") { "solver" } else { "mysqld" };
        assert!(
            text.lines().any(|line| line.contains("CCD ") && line.contains('■') && line.ends_with(process)),
            "{text}"
        );
        assert!(["up 41 d  load ", "─ Memory ■", " in tab 7 "].iter().all(|words| text.contains(words)), "{text}");
        assert!(text.lines().any(|line| line.starts_with(" warn ") || line.starts_with(" note ")), "{text}");
    }
}

#[test]
fn a_click_on_a_listed_ccd_selects_it_in_the_tree() {
    let mut screen = Screen::of("2x9755", 80, 24);
    let row = screen.text().lines().position(|line| line.contains("CCD 5 ")).unwrap();
    assert!(screen.click(6, row as u16).text().contains("─ CCD 5 · CPU 40-47,296-303"), "{}", screen.text());
}

#[test]
fn a_small_machine_has_no_level_or_column_that_says_nothing() {
    let machine = screen::sysroot("9555-cxl-nosmt");
    let (mut inventory, kept) = (machine.topology.inventory().clone(), "0-3".parse::<CpuSet>().unwrap());
    inventory.cpus.retain(|facts| kept.contains(facts.cpu));
    inventory.nodes.truncate(1);
    (inventory.present, inventory.online) = (kept.clone(), kept.clone());
    let topology = Arc::new(Topology::new(inventory));
    assert_eq!([Level::Socket, Level::Ccd, Level::Core].map(|level| topology.count(level)), [1, 1, 4]);
    let text = first_frame(&Sample { topology, ..machine }, &kept);
    let labels =
        text.lines().skip(3).take(5).map(|line| line.trim_start_matches([' ', '▾']).split("  ").next().unwrap());
    assert_eq!(Vec::from_iter(labels), ["Machine", "CPU 0", "CPU 1", "CPU 2", "CPU 3"], "{text}");
    assert!(!text.contains("Node"), "{text}");
}
