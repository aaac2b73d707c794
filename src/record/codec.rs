//! A sample to and from a frame's payload. Readers skip the tags and the CBOR fields that they do not know.

use std::cell::OnceCell;
use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::changes::{ListChanges, WorkloadChanges};
use super::counters::{self, CpuRow};
use super::frame::{self, Frame, Header};
use super::section::{SectionTag, cbor, find_section, put, put_cbor, section};
use super::{FrameError, RecordingOptions, process_counters, series};
use crate::ids::Pid;
use crate::sample::{
    CounterValues, Host, HostLoad, Interrupts, MAX_CSTATES, NodeMemory, Process, Run, Sample, System, Temperature,
    WorkloadSet,
};
use crate::topology::{Inventory, Topology};

/// The most samples that one damaged key frame can cost.
const KEY_PERIOD: u32 = 20;
/// The second key frame comes early, so that a short recording does not depend on one.
const SECOND_KEY: u32 = 2;

#[derive(Serialize, Deserialize)]
struct HostAndTopology {
    host: Arc<Host>,
    inventory: Inventory,
    notes: RecordingOptions,
    #[serde(default)]
    run: Run,
}

#[derive(Serialize, Deserialize)]
struct Readings {
    time: Option<Timestamp>,
    at_ns: u64,
    scanned_ns: u64,
    memory: Vec<NodeMemory>,
    temperatures: Vec<Temperature>,
    #[serde(default)]
    knows_guests: bool,
    #[serde(default)]
    load: Option<HostLoad>,
}

pub struct Encoder {
    notes: RecordingOptions,
    key: Option<WrittenKey>,
    /// The number of the last frame, and how many came before it. Thinning leaves holes in the numbers.
    last: Option<(u32, u32)>,
}

struct WrittenKey {
    number: u32,
    position: u32,
    sample: Arc<Sample>,
    rows: Vec<CpuRow>,
    payload: Vec<u8>,
}

impl Encoder {
    pub fn new(notes: RecordingOptions) -> Self {
        Self { notes, key: None, last: None }
    }

    /// `sequence` rises from call to call, or is repeated to replace the last frame.
    pub fn encode(&mut self, sequence: u32, sample: &Arc<Sample>, busy_pct: Option<u8>) -> io::Result<Frame> {
        let rows: Vec<CpuRow> = sample.cpus.iter().map(CpuRow::from).collect();
        let position = self.last.map_or(0, |(last, position)| position + u32::from(last != sequence));
        self.last = Some((sequence, position));
        self.key.take_if(|WrittenKey { position: of_key, sample: key, .. }| {
            let is_due = position == *of_key || position == SECOND_KEY || position - *of_key >= KEY_PERIOD;
            is_due || key.run != sample.run || key.host != sample.host || key.topology != sample.topology
        });
        let (key_number, key, key_rows, key_payload) = match &self.key {
            Some(key) => (key.number, Some(&*key.sample), &key.rows[..], &key.payload[..]),
            None => (sequence, None, &[][..], &[][..]),
        };
        let Sample {
            host,
            topology,
            time,
            run,
            at_ns,
            cpus: _,
            counts,
            memory,
            temperatures,
            system,
            scanned_ns,
            processes,
        } = &**sample;
        let mut payload = Vec::new();
        if key.is_none() {
            let setting = HostAndTopology {
                host: Arc::clone(host),
                inventory: topology.inventory().clone(),
                notes: self.notes.clone(),
                run: *run,
            };
            put_cbor(&mut payload, SectionTag::HostAndTopology, &setting)?;
        }
        let (memory, temperatures, &System { knows_guests, load, .. }) = (memory.clone(), temperatures.clone(), system);
        put_cbor(
            &mut payload,
            SectionTag::Readings,
            &Readings { time: *time, at_ns: *at_ns, scanned_ns: *scanned_ns, memory, temperatures, knows_guests, load },
        )?;
        put(&mut payload, SectionTag::Counters, &counters::encode(&rows, key_rows));
        if counts.iter().next().is_some() {
            let none = CounterValues::default();
            put(&mut payload, SectionTag::Series, &series::encode(counts, key.map_or(&none, |key| &key.counts)));
        }
        let key_processes = key.map_or(&[][..], |key| &key.processes);
        let mut changes = ListChanges::between(key_processes, processes, |process| &process.id.pid);
        if let Some(section) = process_counters::extract(&mut changes.changed, key_processes) {
            put(&mut payload, SectionTag::ProcessCounters, &section);
        }
        put_cbor(&mut payload, SectionTag::Processes, &changes)?;
        put_system(&mut payload, system, key.map_or(&System::default(), |key| &key.system))?;

        let unix_ms = time.map_or(0, Timestamp::as_millisecond);
        let monotonic_ms = at_ns / 1_000_000;
        let header = Header {
            kind: frame::SAMPLE,
            busy_pct,
            sequence,
            key: key_number,
            unix_ms,
            monotonic_ms,
            ..Header::default()
        };
        let frame = Frame::pack(header, &payload, key_payload)?;
        self.key.get_or_insert_with(|| WrittenKey {
            number: sequence,
            position,
            sample: Arc::clone(sample),
            rows,
            payload,
        });
        Ok(frame)
    }
}

fn put_system(payload: &mut Vec<u8>, system: &System, key: &System) -> io::Result<()> {
    fn part<T: PartialEq + Serialize>(payload: &mut Vec<u8>, tag: SectionTag, now: &T, key: &T) -> io::Result<()> {
        if now == key { Ok(()) } else { put_cbor(payload, tag, now) }
    }
    let [(lines, counts), (key_lines, key_counts)] =
        [system, key].map(|system| system.interrupts.as_ref().map(|irqs| (&irqs.lines, &irqs.counts)).unzip());
    if let Some(workloads) = &system.workloads {
        let changes = WorkloadChanges::between(key.workloads.as_deref().unwrap_or(&WorkloadSet::default()), workloads);
        put_cbor(payload, SectionTag::Workloads, &changes)?;
    }
    part(payload, SectionTag::Commands, &system.commands, &key.commands)?;
    part(payload, SectionTag::Peaks, &system.peaks, &key.peaks)?;
    part(payload, SectionTag::Changes, &system.changes, &key.changes)?;
    part(payload, SectionTag::Limits, &system.limits, &key.limits)?;
    part(payload, SectionTag::Fills, &system.fills, &key.fills)?;
    part(payload, SectionTag::Devices, &system.devices, &key.devices)?;
    part(payload, SectionTag::Platform, &system.platform, &key.platform)?;
    part(payload, SectionTag::Tuning, &system.tuning, &key.tuning)?;
    part(payload, SectionTag::IrqLines, &lines, &key_lines)?;
    part(payload, SectionTag::IrqCounts, &counts, &key_counts)?;
    part(payload, SectionTag::MemoryActivity, &system.activity, &key.activity)
}

fn system(payload: &[u8], key: System) -> Result<System, FrameError> {
    fn part<T: DeserializeOwned>(payload: &[u8], tag: SectionTag, key: Option<T>) -> Result<Option<T>, FrameError> {
        if find_section(payload, tag)?.is_some() { cbor(payload, tag) } else { Ok(key) }
    }
    let (lines, counts) = key.interrupts.map(|Interrupts { lines, counts }| (lines, counts)).unzip();
    let interrupts = part(payload, SectionTag::IrqLines, lines)?.zip(part(payload, SectionTag::IrqCounts, counts)?);
    let workloads = part::<WorkloadChanges>(payload, SectionTag::Workloads, None)?;
    Ok(System {
        workloads: workloads.map(|changes| Arc::new(changes.applied_to(&key.workloads.unwrap_or_default()))),
        commands: part(payload, SectionTag::Commands, key.commands)?,
        peaks: part(payload, SectionTag::Peaks, key.peaks)?,
        changes: part(payload, SectionTag::Changes, key.changes)?,
        limits: part(payload, SectionTag::Limits, key.limits)?,
        fills: part(payload, SectionTag::Fills, key.fills)?,
        devices: part(payload, SectionTag::Devices, key.devices)?,
        platform: part(payload, SectionTag::Platform, key.platform)?,
        activity: part(payload, SectionTag::MemoryActivity, key.activity)?,
        tuning: part(payload, SectionTag::Tuning, key.tuning)?,
        interrupts: interrupts.map(|(lines, counts)| Interrupts { lines, counts }),
        knows_guests: key.knows_guests,
        load: key.load,
    })
}

/// How much of a sample is wanted. A graph of past load has no use for processes, which are expensive to decode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DecodeScope {
    Counters,
    /// Everything but the processes.
    Machine,
    All,
}

/// A decoded key frame, against which the frames after it are read.
pub struct KeyFrame {
    pub sequence: u32,
    pub notes: RecordingOptions,
    pub payload: Vec<u8>,
    blank: Sample,
    rows: Vec<CpuRow>,
    processes: OnceCell<Result<Vec<Arc<Process>>, FrameError>>,
    system: OnceCell<Result<System, FrameError>>,
    counts: OnceCell<Result<CounterValues, FrameError>>,
}

impl KeyFrame {
    /// Shares the tree with an `earlier` key frame where it is the same.
    pub fn decode(sequence: u32, payload: Vec<u8>, earlier: Option<&Self>) -> Result<Self, FrameError> {
        let (blank, notes) = match earlier.filter(|key| {
            section(&key.payload, SectionTag::HostAndTopology) == section(&payload, SectionTag::HostAndTopology)
        }) {
            Some(key) => (key.blank.clone(), key.notes.clone()),
            None => {
                let HostAndTopology { host, inventory, notes, run } = cbor(&payload, SectionTag::HostAndTopology)?;
                if host.cstates.len() > MAX_CSTATES || !inventory.is_plausible() {
                    return Err(FrameError::Damaged);
                }
                (Sample { run, ..Sample::blank(host, Arc::new(Topology::new(inventory))) }, notes)
            }
        };
        let rows = counters::decode(section(&payload, SectionTag::Counters)?, &[])?;
        Ok(Self {
            sequence,
            notes,
            payload,
            blank,
            rows,
            processes: OnceCell::new(),
            system: OnceCell::new(),
            counts: OnceCell::new(),
        })
    }

    /// The sample in a later frame's payload or, without one, in this frame's own.
    pub fn sample(&self, later: Option<&[u8]>, scope: DecodeScope) -> Result<Sample, FrameError> {
        let Readings { time, at_ns, scanned_ns, memory, temperatures, knows_guests, load } =
            cbor(later.unwrap_or(&self.payload), SectionTag::Readings)?;
        let rows =
            later.map(|payload| counters::decode(section(payload, SectionTag::Counters)?, &self.rows)).transpose()?;
        let cpus = rows.as_ref().unwrap_or(&self.rows).iter().map(From::from).collect();
        let (mut processes, mut rest, mut counts) = Default::default();
        if scope != DecodeScope::Counters {
            let decode =
                |payload, key| series::decode(find_section(payload, SectionTag::Series)?.unwrap_or_default(), key);
            let none = CounterValues::default();
            let of_key = self.counts.get_or_init(|| decode(&self.payload, &none)).as_ref().map_err(|error| *error)?;
            counts = later.map_or_else(|| Ok(of_key.clone()), |payload| decode(payload, of_key))?;
            rest = self.system.get_or_init(|| system(&self.payload, System::default())).clone()?;
            rest = later.into_iter().try_fold(rest, |key, payload| system(payload, key))?;
        } else {
            for payload in [&self.payload[..]].into_iter().chain(later) {
                counts = series::decode_dram(find_section(payload, SectionTag::Series)?.unwrap_or_default(), &counts)?;
            }
        }
        if scope == DecodeScope::All {
            let of_key = self.processes.get_or_init(|| decode_processes(&self.payload, &[]));
            let of_key = of_key.as_ref().map_err(|error| *error)?;
            processes = later.map_or_else(|| Ok(of_key.clone()), |payload| decode_processes(payload, of_key))?;
        }
        let system = System { knows_guests, load, ..rest };
        Ok(Sample {
            time,
            at_ns,
            scanned_ns,
            memory,
            temperatures,
            cpus,
            counts,
            system,
            processes,
            ..self.blank.clone()
        })
    }
}

fn decode_processes(payload: &[u8], key: &[Arc<Process>]) -> Result<Vec<Arc<Process>>, FrameError> {
    let changes: ListChanges<Process, Pid> = cbor(payload, SectionTag::Processes)?;
    let counters = find_section(payload, SectionTag::ProcessCounters)?;
    let counted = counters.map(|section| process_counters::apply(section, key)).transpose()?;
    Ok(changes.applied_to(counted.as_deref().unwrap_or(key), |process| &process.id.pid))
}
