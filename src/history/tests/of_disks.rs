//! Kills, full disks, the limits, and files that are damaged or removed.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use super::model_host::{DAY, LIMITS, ModelHost, folder_bytes, measured, read_all, second_of};
use crate::history::disk::Space;
use crate::history::{HistoryWriter, LimitRequest, LiveDisk, RecorderNews};
use crate::record::Recording;

#[test]
fn a_kill_at_any_write_loses_at_most_the_frame_in_hand() {
    // The first file is thinned at the last sample but two, and deleted at the last.
    let limits = LimitRequest { keep: Duration::from_hours(30), ..LIMITS };
    let steps = [20, 20, 20, 20, 20, 20, 20, 3600, 20, DAY, 20, DAY / 2];
    for operations in 0.. {
        let mut host = ModelHost::without_recorder();
        host.disk.operations_left.set(Some(operations));
        let _ = host.start_recorder(limits);
        let mut written = 0;
        for step in steps {
            if !host.disk.is_killed.get() {
                host.tick(step);
                written += usize::from(!host.disk.is_killed.get());
            }
        }
        let found = Recording::open_folder(host.path()).map(|mut history| (read_all(&mut history), history.losses()));
        let (found, losses) = found.unwrap_or_default();
        assert_eq!(losses, None, "after {operations} operations");
        let index_of = |time| host.samples.iter().position(|sample| sample.time == time).unwrap();
        let indexes = Vec::from_iter(found.iter().map(|sample| index_of(sample.time)));
        assert!(indexes.iter().zip(&found).all(|(&index, sample)| host.samples[index].cpus == sample.cpus));
        let last = indexes.last().map_or(0, |last| last + 1);
        let [full, thinned, expired] = [&[0, 1, 2, 3, 4, 5, 6, 7][..], &[0, 3, 6, 7], &[]]
            .map(|first| Vec::from_iter(first.iter().copied().chain(8..12).filter(|&index| index < last)));
        let is_right = indexes == full || (written >= 9 && indexes == thinned) || (written >= 11 && indexes == expired);
        assert!(last >= written && is_right, "after {operations} operations and {written} samples: {indexes:?}");
        if !host.disk.is_killed.get() {
            assert!(operations > 35 && indexes == expired, "{operations} {indexes:?}");
            break;
        }

        host.disk.operations_left.set(None);
        host.disk.is_killed.set(false);
        host.start_recorder(limits).unwrap();
        host.record(60, 20);
        let mut history = host.history();
        let times = Vec::from_iter(read_all(&mut history).iter().map(|sample| sample.time));
        assert!(
            times.ends_with(&Vec::from_iter(host.samples[host.samples.len() - 3..].iter().map(|sample| sample.time)))
        );
        assert_eq!((history.losses(), fs::read_dir(host.path()).unwrap().count()), (None, host.files().len() + 1));
    }
}

#[test]
fn a_full_disk_pauses_the_recorder_and_keeps_its_last_part_free() {
    for (total, reserved) in [(2 << 20, (2 << 20) / 20), (1 << 40, 1 << 30)] {
        let mut host = ModelHost::new(LIMITS);
        host.disk.space.set(Some(Space { available: reserved + 20_000, total }));
        host.record(1000, 5);
        assert!((10_000..=20_000).contains(&host.disk.peak_bytes.get()), "{}", host.disk.peak_bytes.get());
        assert!(matches!(&host.news[..], [RecorderNews::Paused(error)] if error.to_string().contains("stay free")));
        let (before, _) = measured(&mut host.history());
        host.disk.space.set(None);
        host.record(100, 5);
        assert!(matches!(host.news[1..], [RecorderNews::Resumed]));
        assert_eq!(measured(&mut host.history()).0, before + 95);
    }
}

#[test]
fn writes_that_fail_leave_no_files_behind() {
    let mut host = ModelHost::new(LIMITS);
    host.record(50, 5);
    host.disk.refuses_writes.set(true);
    host.record(100, 5);
    host.disk.refuses_writes.set(false);
    host.record(50, 5);
    assert!(matches!(host.news[..], [RecorderNews::Paused(_), RecorderNews::Resumed]));
    let mut history = host.history();
    assert_eq!((host.files().len(), measured(&mut history), history.losses()), (2, (90, 18), None));
}

#[test]
fn the_folder_never_exceeds_its_size_and_only_its_own_files_are_deleted() {
    let max_bytes = 300_000;
    let mut host = ModelHost::new(LimitRequest { max_bytes: Some(max_bytes), ..LIMITS });
    let others = ["notes.txt", "incident.etop", "0000000000-20260101T000000Z.etop.bak", "0000000000-yesterday.etop"];
    others.iter().for_each(|name| fs::write(host.path().join(name), "").unwrap());
    let link = host.path().join("0000000000-20260101T000000Z.etop");
    std::os::unix::fs::symlink("notes.txt", &link).unwrap();
    for _ in 0..5 {
        host.record(6000, 20);
        host.age();
    }
    assert!((max_bytes / 2..=max_bytes).contains(&host.disk.peak_bytes.get()), "{}", host.disk.peak_bytes.get());
    assert!(others.iter().all(|name| host.path().join(name).exists()) && link.is_symlink() && host.news.is_empty());
    let samples = read_all(&mut host.history());
    assert!(second_of(samples[0].time) > 3600 && samples.last().unwrap().time == Some(host.time));
}

#[test]
fn age_is_recorded_time() {
    let mut host = ModelHost::new(LimitRequest { keep: Duration::from_hours(3), ..LIMITS });
    host.record(7200, 120);
    host.step_clock(366 * DAY as i64);
    host.disk.refuses_writes.set(true);
    host.tick(DAY / 2);
    host.disk.refuses_writes.set(false);
    host.record(3600, 120);
    assert_eq!(measured(&mut host.history()), (10_560, 88));
    host.record(4200, 120);
    // More than three hours have been recorded since the first file's 31 samples.
    assert_eq!(measured(&mut host.history()), (11_040, 92));
}

#[test]
fn a_file_of_another_history_makes_nothing_expire() {
    let limits = LimitRequest { keep: Duration::from_hours(3), ..LIMITS };
    let (mut other, mut host) = (ModelHost::new(LIMITS), ModelHost::new(limits));
    other.record(60 * DAY, DAY);
    other.record(40, 20);
    host.record(600, 20);
    let last = other.files().pop().unwrap().path;
    fs::copy(&last, host.path().join(last.file_name().unwrap())).unwrap();
    host.start_recorder(limits).unwrap();
    host.record(60, 20);
    assert_eq!(second_of(read_all(&mut host.history())[0].time), 20);
}

#[test]
fn a_disk_that_is_full_from_the_start_only_pauses_the_recorder() {
    let mut host = ModelHost::without_recorder();
    host.disk.refuses_writes.set(true);
    host.start_recorder(LIMITS).unwrap();
    host.tick(5);
    host.disk.refuses_writes.set(false);
    host.record(10, 5);
    assert!(matches!(host.news[..], [RecorderNews::Paused(_), RecorderNews::Resumed]));
    assert!(host.path().join("limits.json").exists());
}

#[test]
fn lower_limits_need_force_and_a_second_recorder_is_refused() {
    let mut host = ModelHost::new(LIMITS);
    host.record(60, 20);
    let second = HistoryWriter::open(host.path(), LIMITS, Duration::from_secs(5), Box::new(LiveDisk));
    assert!(second.err().unwrap().to_string().starts_with("another recorder"));
    let shorter = LimitRequest { keep: Duration::from_hours(72), ..LIMITS };
    for lower in [shorter, LimitRequest { max_bytes: Some(1 << 29), ..LIMITS }] {
        assert!(host.start_recorder(lower).unwrap_err().starts_with("it is kept for 30 days within 1 GiB"));
    }
    host.start_recorder(LimitRequest { may_lower: true, ..shorter }).unwrap();
    host.start_recorder(LimitRequest { max_bytes: None, ..shorter }).unwrap();
    let limits = host.writer.as_ref().unwrap().limits();
    assert_eq!((limits.keep_seconds, limits.max_bytes), (3 * DAY, 1 << 30));

    fs::write(host.path().join("limits.json"), "{").unwrap();
    assert!(host.start_recorder(LIMITS).unwrap_err().contains("add --force"));
    host.start_recorder(LimitRequest { may_lower: true, ..LIMITS }).unwrap();
    fs::set_permissions(host.path(), fs::Permissions::from_mode(0o777)).unwrap();
    assert!(host.start_recorder(LIMITS).unwrap_err().contains("only this user can write"));
}

/// Four files of an hour. Each but the first has twelve samples, and the first one more.
fn four_hours() -> ModelHost {
    let mut host = ModelHost::new(LIMITS);
    host.record(4 * 3600 + 300, 300);
    assert_eq!((host.files().len(), measured(&mut host.history())), (4, (4 * 3600, 48)));
    host
}

#[test]
fn a_damaged_or_missing_file_in_the_middle_is_a_gap() {
    type Harm = fn(Vec<u8>) -> Option<Vec<u8>>;
    let harms: [(Harm, u32, bool); 5] = [
        (|_| None, 35, false),
        (|bytes| Some(vec![7; bytes.len()]), 35, true),
        // Its index is lost, and so is its last sample.
        (|bytes| Some(bytes[..bytes.windows(5).rposition(|it| it == b"\xe9frm\x01").unwrap() + 60].into()), 46, false),
        // The index is whole, and the first key frame, with the sample after it, is not.
        (|bytes| Some([&bytes[..200], &[!bytes[200]], &bytes[201..]].concat()), 45, true),
        (|bytes| Some([&bytes[..200], &bytes[201..]].concat()), 45, true),
    ];
    for (index, (harm, intervals, is_told)) in harms.into_iter().enumerate() {
        let mut host = four_hours();
        let path = host.files().swap_remove(1).path;
        harm(fs::read(&path).unwrap()).map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
        let mut history = host.history();
        assert_eq!(measured(&mut history), (u64::from(intervals) * 300, intervals), "harm {index}");
        assert_eq!(history.losses().is_some(), is_told, "harm {index}: {:?}", history.losses());
        host.start_recorder(LIMITS).unwrap();
        host.tick(5);
        let seconds = u64::from(intervals) * 300 + host.age();
        assert_eq!(measured(&mut host.history()).0, seconds, "harm {index}");
    }
}

#[test]
fn files_may_be_removed_or_thinned_while_someone_reads() {
    let host = four_hours();
    let mut history = host.history();
    fs::remove_file(&host.files()[1].path).unwrap();
    assert_eq!(measured(&mut history), (35 * 300, 35));
    assert!(history.losses().unwrap().contains("can no longer be read"));

    let mut host = ModelHost::new(LIMITS);
    host.record(3600 + 200, 20);
    let mut history = host.history();
    history.read(1).and(history.read(185)).unwrap();
    host.age();
    let (seconds, intervals) = measured(&mut history);
    assert_eq!((seconds, intervals, history.losses()), (3780, 60 + 4, None));
}

#[test]
fn the_recorder_goes_on_when_its_folder_is_moved_away() {
    let mut host = four_hours();
    host.tick(5);
    let elsewhere = tempfile::tempdir().unwrap();
    fs::rename(host.path(), elsewhere.path().join("old")).unwrap();
    host.record(20, 5);
    assert_eq!((measured(&mut host.history()), host.files().len()), ((15, 3), 1));
    assert!(folder_bytes(host.path()) > 0 && host.path().join("limits.json").exists());
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(host.path()), mode(&host.files()[0].path)], [0o700, 0o600]);
}
