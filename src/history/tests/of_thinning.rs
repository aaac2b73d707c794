//! What thinning keeps, and that it changes no mean.

use std::sync::Arc;

use super::model_host::{DAY, LIMITS, ModelHost, read_all, second_of};
use crate::history::{LimitRequest, peaks_of};
use crate::model::{Figures, MetricColumn, WorkloadKey};
use crate::record::Marks;
use crate::sample::{OwnChange, Sample};
use crate::topology::Level;

/// Each figure of each CPU and socket, and the load of each service.
fn means(samples: Vec<Arc<Sample>>) -> Vec<(String, f64)> {
    let figures = Figures::over(samples).unwrap();
    let mut means = Vec::new();
    for part in [Level::Socket, Level::Cpu].into_iter().flat_map(|level| figures.topology().parts(level)) {
        let mean = |column: MetricColumn| {
            Some((
                format!("{part:?} {}", column.flat_name(figures.host())),
                column.read(figures.usage(part)).ok()?.value,
            ))
        };
        means.extend(MetricColumn::all(figures.host()).into_iter().filter_map(mean));
    }
    means.extend(figures.workloads().map(|workload| (workload.name(), workload.cpu_pct().unwrap())));
    means.extend(figures.ended_workloads().iter().map(|ended| (ended.last_seen.label(), ended.cpu_pct)));
    means
}

#[test]
fn a_thinned_day_has_the_means_of_the_full_day() {
    let mut host = ModelHost::new(LIMITS);
    // Nothing of this happens at a full minute.
    for step in 0..7 {
        host.record((step + 1) * 3080, 20);
        match step {
            0 => host.set_load("backup", Some(2.5)),
            1 => host.set_offline("2-7,9-31"),
            2 => host.set_load("db", Some(0.3)),
            3 => host.set_offline("2-7,10-31"),
            4 => host.set_load("backup", None),
            _ => host.set_load("db", Some(1.7)),
        }
    }
    // The day ends with a file.
    host.record(180, 20);
    let full = host.samples.clone();
    assert_eq!(second_of(host.samples.last().unwrap().time), DAY as i64 + 20);
    host.age();
    let mut thinned = read_all(&mut host.history());
    thinned.retain(|sample| second_of(sample.time) <= DAY as i64 + 20);
    assert!((1440..1480).contains(&thinned.len()), "{} of {} samples", thinned.len(), full.len());
    let end = thinned.last().unwrap().time;
    let (expected, found) = (means(full.into_iter().filter(|sample| sample.time <= end).collect()), means(thinned));
    assert!(expected.len() > 15 && expected.iter().any(|(name, _)| name == "backup.service"), "{expected:?}");
    assert_eq!(expected.len(), found.len());
    for (expected, found) in expected.iter().zip(&found) {
        assert!(expected.0 == found.0 && (expected.1 - found.1).abs() <= expected.1 * 1e-9, "{expected:?} {found:?}");
    }
}

#[test]
fn a_peak_of_one_interval_survives() {
    let mut host = ModelHost::new(LIMITS);
    for (seconds, peak) in [(1010, 2.0), (3600, 2.9), (3600, 1.5)] {
        host.record(seconds, 10);
        host.set_load("db", Some(peak));
        host.tick(10);
        host.set_load("db", Some(1.0));
    }
    host.record(300, 10);
    host.age();
    let mut history = host.history();
    let all = history.last_up_to(u32::MAX, usize::MAX);
    assert!(all.len() < 160, "{} samples", all.len());
    let mut peak = |minutes: std::ops::Range<usize>| {
        let mut reads = 0;
        let peaks = peaks_of(&mut history, &all[minutes.start..minutes.end.min(all.len())], |_| reads += 1);
        (peaks.get(&WorkloadKey::Named("/system.slice/db.service".into())).unwrap(), reads)
    };
    assert_eq!([0..10, 0..30, 20..60, 100..1000].map(|minutes| peak(minutes).0), [1.0, 2.0, 1.0, 1.5]);
    let (highest, reads) = peak(0..1000);
    assert!(highest == 2.9 && reads < 10, "{highest} after {reads} samples");
}

#[test]
fn all_samples_stay_around_a_warning_and_a_change() {
    let mut host = ModelHost::new(LIMITS);
    // The warning begins just after the first file has ended.
    host.record(3610, 10);
    host.is_throttled = true;
    host.record(600, 10);
    host.is_throttled = false;
    host.record(600, 10);
    host.changes.push(OwnChange { id: "c1".into(), ..OwnChange::default() });
    host.record(600, 10);
    host.age();
    let seconds = Vec::from_iter(read_all(&mut host.history()).iter().map(|sample| second_of(sample.time)));
    let between_minutes = seconds.into_iter().filter(|second| second % 60 != 10 && *second < 5400);
    let around = [3620, 4220, 4820].into_iter().flat_map(|event| (event - 60..=event + 60).step_by(10));
    assert_eq!(Vec::from_iter(between_minutes), Vec::from_iter(around.filter(|second| second % 60 != 10)));
}

#[test]
fn a_warning_that_comes_and_goes_all_day_takes_a_quarter_of_the_space_and_few_fast_minutes() {
    let max_bytes = 2 << 20;
    let mut host = ModelHost::new(LimitRequest { max_bytes: Some(max_bytes), ..LIMITS });
    let mut fast_samples = 0;
    for sample in 0..DAY / 20 {
        host.is_throttled = sample % 4 >= 2;
        if sample == 4 {
            host.changes.push(OwnChange { id: "c1".into(), ..OwnChange::default() });
        }
        host.tick(20);
        fast_samples += u32::from(host.writer.as_ref().unwrap().wants_fast_samples());
    }
    assert_eq!(fast_samples, 24 * 3);
    host.is_throttled = false;
    host.age();
    host.age();
    let mut history = host.history();
    let detail = history.headers().filter(|header| !header.marks.contains(Marks::MINUTE));
    let detail_bytes: u64 = detail.map(|header| header.length_in_file()).sum();
    // The first sample of each file is not that of a minute either.
    assert!((max_bytes / 5..max_bytes / 4 + 50_000).contains(&detail_bytes), "{detail_bytes}");
    // The oldest samples have given way, and have passed on what they held.
    let samples = read_all(&mut history);
    assert_eq!(Vec::from_iter(samples[..3].iter().map(|sample| second_of(sample.time))), [20, 80, 140]);
    assert_eq!(&*samples[2].system.changes.as_ref().unwrap()[0].id, "c1");
    assert!(
        history.headers().nth(2).unwrap().marks.contains(Marks::WARNING_CAME | Marks::WARNING_WENT | Marks::CHANGE)
    );
}
