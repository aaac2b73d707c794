//! Round trips, and files that are cut, damaged, oversized or from the future.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ciborium::Value;
use proptest::prelude::*;

use super::frame::HEADER_LENGTH;
use super::scan::RecordingBytes;
use super::section::{SectionTag, cbor, section};
use super::*;
use crate::ids::{CpuId, ProcessId};
use crate::sample::{CgroupUsage, CpuQuota, HostLoad, Workload, WorkloadSet};
use crate::sample::{
    ClockCounters, CpuSample, Energy, Idle, Interrupts, Irq, IrqCounts, MemoryActivity, Process, Sample, Stamp, System,
    Ticks, Tuning,
};
use crate::sample::{ModeTimes, ProcessFills, SocketLimits};
use crate::sample::{OwnChange, PciDevice, PeakSpan, Platform};
use crate::testing::{Sketch, seeded};

const START: usize = MAGIC.len() + 2;

/// Thirty samples, in which processes and the costly parts come and go, and CPU 5 is offline from the 25th on.
static SAMPLES: LazyLock<Vec<Arc<Sample>>> = LazyLock::new(|| {
    let topologies = ["", "5"].map(|offline| Arc::new(Sketch { offline, ..Sketch::default() }.topology()));
    let sample = |second: u64| {
        let topology = Arc::clone(&topologies[usize::from(second >= 25)]);
        let cpu = |cpu: CpuId| CpuSample {
            cpu,
            ticks: Some(Ticks { busy: second * u64::from(cpu.0), idle: second }),
            ..CpuSample::default()
        };
        let process = |pid| {
            Arc::new(Process { id: ProcessId { pid: Pid(pid), started: 1 }, cpu_ms: second / 4, ..Process::default() })
        };
        let line = Irq { lands_on: [CpuId(second as u32 / 7)].into_iter().collect(), ..Irq::default() };
        let counts = IrqCounts { fired: vec![second as u32], ..IrqCounts::default() };
        let system = System {
            activity: Some(Arc::new(MemoryActivity { thp_bytes: Some(second / 2), ..MemoryActivity::default() })),
            tuning: (second % 8 > 1).then(|| Arc::new(Tuning { top_khz: Some(second / 16), ..Tuning::default() })),
            interrupts: (!second.is_multiple_of(5)).then(|| Interrupts { lines: Arc::new(vec![line]), counts }),
            devices: (second > 2)
                .then(|| Arc::new(vec![PciDevice { is_suspended: second % 6 < 3, ..PciDevice::default() }])),
            platform: (second < 27)
                .then(|| Arc::new(Platform { bios: Some((second / 9).to_string().into()), ..Platform::default() })),
            load: (second > 1).then_some(HostLoad { uptime_seconds: second, hundredths: [second as u32, 0, 7] }),
            peaks: second
                .is_multiple_of(4)
                .then(|| Arc::new(vec![PeakSpan { since_ns: second, ..PeakSpan::default() }])),
            changes: (second == 2).then(|| Arc::new(vec![OwnChange { id: "c1".into(), ..OwnChange::default() }])),
            knows_guests: second.is_multiple_of(3),
            limits: (second > 4).then(|| {
                Arc::new(vec![SocketLimits { limit_mhz: Some(second as u32 / 2), ..SocketLimits::default() }])
            }),
            fills: (second < 23)
                .then(|| Arc::new([(Pid(1), ProcessFills { all: second, ..ProcessFills::default() })].into())),
            workloads: (second % 7 != 3).then(|| Arc::new(workloads(second))),
            commands: (second % 9 != 2).then(|| Arc::new([(Pid(1), format!("init {}", second / 4).into())].into())),
        };
        Arc::new(Sample {
            at_ns: second * 1_000_000_000,
            system,
            cpus: topology.online().iter().map(cpu).collect(),
            processes: [1, 100 + second as u32 / 3].map(process).into(),
            ..Sample::blank(Arc::default(), topology)
        })
    };
    (0..30).map(sample).collect()
});

/// One workload stays as it is, one runs, and the third is replaced every three seconds.
fn workloads(second: u64) -> WorkloadSet {
    let workload = |(key, cpu_us): (String, u64)| {
        let usage = Some(CgroupUsage { cpu_us, ..CgroupUsage::default() });
        Arc::new(Workload { key: key.into(), usage, ..Workload::default() })
    };
    let named = [("/a".into(), 1), ("/b".into(), second), (format!("/c{}", second / 3), 0)].map(workload).into();
    let quota = Arc::new(CpuQuota { path: "/b".into(), periods: second / 2, ..CpuQuota::default() });
    WorkloadSet { named, quotas: Vec::from_iter((second % 4 != 1).then_some(quota)) }
}

static FRAMES: LazyLock<Vec<Frame>> = LazyLock::new(|| encode(&SAMPLES));

fn encode(samples: &[Arc<Sample>]) -> Vec<Frame> {
    let mut encoder = Encoder::new(RecordingOptions::default());
    (0..).zip(samples).map(|(sequence, sample)| encoder.encode(sequence, sample, None).unwrap()).collect()
}

/// The file, and where each frame ends in it.
fn file(frames: &[Frame]) -> (Vec<u8>, Vec<usize>) {
    let mut bytes = [&MAGIC[..], &[2, 0]].concat();
    let ends = frames.iter().map(|frame| frame.write_to(&mut bytes).map(|_| bytes.len()).unwrap()).collect();
    Frame::end().write_to(&mut bytes).unwrap();
    (bytes, ends)
}

fn open(bytes: &[u8]) -> Result<Recording, OpenError> {
    Recording::from_store(RecordingBytes::Memory(bytes.to_vec()))
}

/// The numbers of the samples that can be read, each of which must be exactly what was written.
fn whole(recording: &mut Recording) -> Vec<usize> {
    let read = |number: usize| recording.read(number as u32).map(|sample| (number, sample));
    (0..SAMPLES.len())
        .filter_map(read)
        .inspect(|(number, sample)| assert_eq!(sample, &SAMPLES[*number]))
        .map(|(number, _)| number)
        .collect()
}

/// Of one of the first two frames.
fn payload(frame: usize) -> Vec<u8> {
    FRAMES[frame].header.unpack(&FRAMES[frame].stored, &if frame == 0 { Vec::new() } else { payload(0) }).unwrap()
}

/// The first two frames, with other payloads and checksums that match.
fn repacked(payloads: &[Vec<u8>; 2]) -> Vec<Frame> {
    vec![
        Frame::pack(FRAMES[0].header, &payloads[0], &[]).unwrap(),
        Frame::pack(FRAMES[1].header, &payloads[1], &payloads[0]).unwrap(),
    ]
}

#[test]
fn key_frames_come_early_then_periodically_and_with_each_new_topology() {
    let keys: Vec<u32> =
        FRAMES.iter().filter(|frame| frame.header.is_key()).map(|frame| frame.header.sequence).collect();
    assert_eq!(keys, [0, 2, 22, 25]);
    let mut recording = open(&file(&FRAMES).0).unwrap();
    assert_eq!((whole(&mut recording).len(), recording.losses()), (30, None));
}

/// Maps may gain fields, but none may go or change.
fn assert_contains(now: &Value, released: &Value) {
    match (now, released) {
        (Value::Map(now), Value::Map(released)) => {
            for (name, value) in released {
                let own = now.iter().find(|(own, _)| own == name).unwrap_or_else(|| panic!("{name:?} is lost"));
                assert_contains(&own.1, value);
            }
        }
        (Value::Array(now), Value::Array(released)) => {
            assert_eq!(now.len(), released.len());
            now.iter().zip(released).for_each(|(own, value)| assert_contains(own, value));
        }
        _ => assert_eq!(now, released),
    }
}

/// A renamed field would be read as its default, without any error.
#[test]
fn every_field_of_a_released_key_frame_is_read() {
    let bytes = include_bytes!("../../fixtures/format-1-all-sections.etop");
    let mut recording = open(bytes).unwrap();
    let mut offset = START;
    for header in recording.headers().copied().collect::<Vec<_>>() {
        let stored = &bytes[offset + HEADER_LENGTH..][..header.stored_length as usize];
        offset += HEADER_LENGTH + stored.len();
        if !header.is_key() {
            continue;
        }
        let frame =
            Encoder::new(recording.options()).encode(0, &recording.read(header.sequence).unwrap(), None).unwrap();
        let [now, released] = [frame.header.unpack(&frame.stored, &[]), header.unpack(stored, &[])].map(Result::unwrap);
        assert_eq!(section(&now, SectionTag::Counters), section(&released, SectionTag::Counters));
        for tag in [
            SectionTag::HostAndTopology,
            SectionTag::Readings,
            SectionTag::Processes,
            SectionTag::MemoryActivity,
            SectionTag::Tuning,
            SectionTag::IrqLines,
            SectionTag::IrqCounts,
        ] {
            assert_contains(&cbor(&now, tag).unwrap(), &cbor(&released, tag).unwrap());
        }
    }
    assert_eq!(offset + HEADER_LENGTH, bytes.len(), "only the closing frame is left");
}

#[test]
fn unknown_frames_sections_and_fields_are_skipped() {
    let (key, mut payload) = (payload(0), [&[99, 3][..], b"new", &payload(1)].concat());
    // The map of the first known section gains an eighth field.
    assert_eq!((payload[5], payload[7]), (2, 0xa7));
    (payload[6], payload[7]) = (payload[6] + 3, 0xa8);
    payload.splice(8..8, *b"\x61x\x07");
    let mut frames = repacked(&[key, payload]);
    frames.insert(1, Frame::pack(Header { kind: 7, ..Header::default() }, b"from the future", &[]).unwrap());
    let mut recording = open(&file(&frames).0).unwrap();
    assert_eq!((whole(&mut recording), recording.losses()), (vec![0, 1], None));
}

#[test]
fn lengths_and_ratios_past_the_limits_are_refused_by_the_header_alone() {
    for (stored_length, raw_length, words) in
        [(u32::MAX, 9, "64 MiB"), (9, u32::MAX, "64 MiB"), (2000, 2_000_001, "1000 to 1")]
    {
        let header = Header { stored_length, raw_length, ..FRAMES[0].header };
        let error = open(&[&file(&[]).0[..START], &header.to_bytes()].concat()).err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_payload_longer_than_its_header_admits_is_not_unpacked() {
    let bomb = Frame::pack(Header::default(), &vec![0; 1 << 20], &[]).unwrap();
    assert_eq!(Header { raw_length: 100, ..bomb.header }.unpack(&bomb.stored, &[]), Err(FrameError::Damaged));
}

#[test]
fn other_files_are_told_apart() {
    let bytes = file(&FRAMES).0;
    let through_a_terminal: Vec<u8> =
        bytes.iter().flat_map(|&byte| if byte == b'\n' { vec![b'\r', byte] } else { vec![byte] }).collect();
    assert!(matches!(open(&through_a_terminal), Err(OpenError::ConvertedAsText)));
    assert!(matches!(open(&[&MAGIC[..], &[3, 0]].concat()), Err(OpenError::Newer(3))));
    assert!(matches!(open(b"Core\tCPU\tBusy%\n"), Err(OpenError::NotARecording)));
    assert_eq!(open(&[b"Welcome to db-07\n", &bytes[..]].concat()).unwrap().losses(), None);
    assert!(open(&bytes.repeat(2)).unwrap().losses().unwrap().contains("another recording follows"));
}

#[test]
fn history_keeps_its_span_in_whole_groups_and_within_its_bytes() {
    let first_kept = |seconds, bytes| {
        let mut recording = Recording::default();
        FRAMES.iter().for_each(|frame| recording.push(frame.clone()));
        recording.keep_within(Duration::from_secs(seconds), bytes);
        whole(&mut recording)[0]
    };
    assert_eq!(
        [first_kept(29, usize::MAX), first_kept(8, usize::MAX), first_kept(7, usize::MAX), first_kept(29, 1)],
        [0, 2, 22, 25]
    );
}

fn any_cpu() -> impl Strategy<Value = CpuSample> {
    let energy = || {
        any::<Option<[u64; 3]>>().prop_map(|values| {
            values.map(|[at_ns, epoch, microjoules]| Energy { stamp: Stamp { at_ns, epoch }, microjoules })
        })
    };
    let idle = prop::option::of((prop::collection::vec(any::<u64>(), 0..=10), 0..10usize));
    let groups = (
        any::<Option<([u64; 5], Option<u64>)>>(),
        any::<Option<[u64; 2]>>(),
        idle,
        any::<Option<u64>>(),
        energy(),
        energy(),
    );
    groups.prop_map(|(clock, ticks, idle, khz, core_energy, socket_energy)| CpuSample {
        cpu: CpuId(0),
        clock: clock.map(|([at_ns, epoch, tsc, mperf, aperf], instructions)| ClockCounters {
            stamp: Stamp { at_ns, epoch },
            tsc,
            mperf,
            aperf,
            instructions,
        }),
        ticks: ticks.map(|[busy, idle]| Ticks { busy, idle }),
        idle: idle.map(|(micros, resting)| Idle { micros, resting }),
        khz,
        core_energy,
        socket_energy,
    })
}

/// Two of them differ only in their numbers about every other time.
fn any_process() -> impl Strategy<Value = Process> {
    let mostly = || prop::bool::weighted(0.9);
    let parts = (any::<([u64; 6], u32, u16)>(), mostly(), mostly(), mostly());
    parts.prop_map(|((numbers, thread_count, cpu), is_first, has_modes, has_waits)| {
        let [read_ns, cpu_ms, user_ms, system_ms, wait_ms, resident_bytes] = numbers;
        Process {
            id: ProcessId { pid: Pid(0), started: is_first.into() },
            read_ns,
            cpu_ms,
            modes: has_modes.then_some(ModeTimes { user_ms, system_ms }),
            wait_ms: has_waits.then_some(wait_ms),
            resident_bytes,
            thread_count,
            cpu: CpuId(cpu.into()),
            ..Process::default()
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..seeded() })]

    #[test]
    fn any_counters_read_back(cpus in prop::array::uniform2(prop::collection::btree_map(prop_oneof![0..6u32, 65_530..=65_535u32], any_cpu(), 0..8))) {
        let numbered = |(cpu, sample)| CpuSample { cpu: CpuId(cpu), ..sample };
        let samples = cpus.map(|cpus| Arc::new(Sample { cpus: cpus.into_iter().map(numbered).collect(), ..Sample::clone(&SAMPLES[0]) }));
        let mut recording = open(&file(&encode(&samples)).0).unwrap();
        prop_assert_eq!([recording.read(0), recording.read(1)], samples.map(Some));
    }

    #[test]
    fn any_processes_read_back(lists in prop::array::uniform2(prop::collection::btree_map(0..6u32, any_process(), 0..6))) {
        let numbered = |(pid, process): (u32, Process)| Arc::new(Process { id: ProcessId { pid: Pid(pid), ..process.id }, ..process });
        let samples = lists.map(|list| Arc::new(Sample { processes: list.into_iter().map(numbered).collect(), ..Sample::clone(&SAMPLES[0]) }));
        let mut recording = open(&file(&encode(&samples)).0).unwrap();
        prop_assert_eq!([recording.read(0), recording.read(1)], samples.map(Some));
    }

    #[test]
    fn a_file_cut_anywhere_keeps_every_whole_frame_and_says_so(cut: prop::sample::Index, place in 0..3) {
        let (bytes, ends) = file(&FRAMES);
        let cut = [cut.index(ends[1]), cut.index(bytes.len()), *cut.get(&ends)][place as usize];
        let complete = ends.iter().filter(|&&end| end <= cut).count();
        match open(&bytes[..cut]) {
            Ok(mut recording) => {
                prop_assert_eq!(whole(&mut recording), Vec::from_iter(0..complete));
                prop_assert!(recording.losses().unwrap().contains("cut short"));
            }
            Err(_) => prop_assert_eq!(complete, 0),
        }
    }

    #[test]
    fn a_flipped_or_dropped_byte_costs_its_frame_and_those_that_need_it(at: prop::sample::Index, flip in 0..=255u8) {
        let (mut bytes, ends) = file(&FRAMES);
        let at = START + at.index(bytes.len() - START - HEADER_LENGTH);
        if flip == 0 { bytes.remove(at); } else { bytes[at] ^= flip; }
        let hit = ends.iter().filter(|&&end| end <= at).count() as u32;
        let survivors = FRAMES.iter().map(|frame| frame.header).filter(|header| header.sequence != hit && header.key != hit);
        let mut recording = open(&bytes).unwrap();
        prop_assert!(recording.losses().is_some());
        prop_assert_eq!(whole(&mut recording), Vec::from_iter(survivors.map(|header| header.sequence as usize)));
    }

    #[test]
    fn a_garbled_payload_with_a_right_checksum_gives_figures_or_a_loss(which in 0..2usize, edits: [(prop::sample::Index, u8); 2]) {
        let mut payloads = [0, 1].map(payload);
        for (at, byte) in edits {
            *at.get_mut(&mut payloads[which]) = byte;
        }
        if let Ok(mut recording) = open(&file(&repacked(&payloads)).0) {
            let samples: Vec<_> = [0, 1].into_iter().filter_map(|number| recording.read(number)).collect();
            prop_assert_eq!(samples.len() == 2, recording.losses().is_none());
            let figures = crate::model::Figures::over(samples).unwrap();
            prop_assert!(crate::report::snapshot(&figures, &crate::report::Options::default()).is_ok());
        }
    }
}
