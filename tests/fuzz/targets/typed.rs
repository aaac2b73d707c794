//! What people type: selectors, times and candidates.

use std::sync::{Arc, LazyLock};

use epyctop::internals::compare::Candidate;
use epyctop::internals::feed::{Recorder, ReplayTime, TimeFinder};
use epyctop::internals::record::{Recording, RecordingOptions};
use epyctop::internals::sample::{Run, Sample};
use epyctop::internals::sysfs::SysFs;
use epyctop::internals::topology::selector;

use super::archive;

static FILES: LazyLock<SysFs> = LazyLock::new(archive::small_source);
static MACHINE: LazyLock<Sample> = LazyLock::new(archive::small_machine);

pub fn seeds() -> Vec<Vec<u8>> {
    let selectors = [
        "all ~ Socket:1",
        "node:0-1 & ccd 0,l3=1",
        "0 1,2–3",
        "0x0,00000005",
        "0..3:2,^0",
        "dev:eth0+cgroup:/db.slice",
    ];
    selectors.map(Vec::from).into()
}

pub fn run(input: &[u8]) -> bool {
    let (text, topology) = (String::from_utf8_lossy(input), &MACHINE.topology);
    let select = |text: &str| selector::select(text, topology, Some(&FILES), &Vec::new());
    let Ok(cpus) = select(&text) else { return false };
    assert!(!cpus.is_empty() && cpus.is_subset(topology.online()));
    for name in [selector::naming(&cpus, topology), topology.describe(&cpus), format!("0x{}", cpus.to_mask())] {
        assert_eq!(select(&name).as_ref(), Ok(&cpus), "{name}");
    }
    true
}

pub fn time_seeds() -> Vec<Vec<u8>> {
    ["-1h 30m", "2026-01-05T14:02:11+01:00", "4:02 UTC", "yesterday 3 pm", "2d ago", "90"].map(Vec::from).into()
}

/// In a history with a gap and a clock that steps back, as a moment and as either end of a span.
pub fn times(input: &[u8]) -> bool {
    let Ok(when) = String::from_utf8_lossy(input).parse::<ReplayTime>() else { return false };
    let (mut recorder, mut recording) = (Recorder::new(RecordingOptions::default(), false), Recording::default());
    let now = jiff::Timestamp::from_second(1_767_621_800).unwrap();
    for (index, seconds_ago) in (0..).zip([90_000, 86_400, 600, 4200, 600]) {
        let (time, at_ns) = (Some(now - jiff::SignedDuration::from_secs(seconds_ago)), index * 3_600_000_000_000);
        let run = Run { boot: None, number: u32::from(index > 1) };
        let blank = Sample::blank(Arc::default(), Arc::clone(&MACHINE.topology));
        recording.push(recorder.record(Arc::new(Sample { time, at_ns, run, ..blank })).unwrap().frame);
    }
    for is_current in [false, true] {
        let finder = TimeFinder { now, is_current, ..TimeFinder::of(&recording) };
        assert!(finder.find(when).ok().is_none_or(|sample| sample < 5));
        for (since, until) in [(Some(when), None), (None, Some(when)), (Some(when), Some(when))] {
            assert!(finder.span(since, until).ok().is_none_or(|span| span.start() < span.end() && *span.end() < 5));
        }
    }
    true
}

pub fn candidate_seeds() -> Vec<Vec<u8>> {
    ["node:0; thp=never governor=performance", "Balanced", "mem=bind; env:A=b=c; ccd=1"].map(Vec::from).into()
}

pub fn candidate(input: &[u8]) -> bool {
    let Ok(candidate) = String::from_utf8_lossy(input).parse::<Candidate>() else { return false };
    assert!(candidate.assignments().unwrap().iter().all(|assignment| assignment.value.is_some()));
    assert!(candidate.environment.iter().all(|(name, _)| !name.is_empty() && !name.contains(['=', ' '])));
    true
}
