//! The CPUs' counters, which are most of a recording: column by column, as differences from the key frame.

use super::{FrameError, varint};
use crate::ids::{CpuId, HIGHEST_ID};
use crate::sample::{ClockCounters, CpuSample, Energy, Idle, MAX_CSTATES, Stamp, Ticks};

// The columns, or where a group of them starts. This order is the file format's.
const CLOCK: usize = 0;
const CLOCK_EPOCH: usize = 1;
const TSC: usize = 2;
const APERF: usize = 4;
const INSTRUCTIONS: usize = 5;
const TICKS: usize = 6;
const KHZ: usize = 8;
const CORE_ENERGY: usize = 9;
const CORE_ENERGY_EPOCH: usize = 10;
const SOCKET_ENERGY: usize = 12;
const RESTING: usize = 15;
const STATES: usize = 16;
const COLUMNS: usize = STATES + MAX_CSTATES;

/// Predicts each gain in a column from the previous CPU, so that only the error is stored.
#[derive(Default)]
struct Predictor {
    /// The previous CPU's gain in this column, and its [`guide`].
    gain: u64,
    guide: u64,
}

impl Predictor {
    fn predict(&self, guide: u64) -> u64 {
        (u128::from(self.gain) * u128::from(guide)).checked_div(self.guide.into()).unwrap_or(0) as u64
    }
}

/// What a gain in this column is expected to be proportional to, or 0 where nothing is predicted.
fn guide(column: usize, row: &CpuRow, base: &[u64; COLUMNS]) -> u64 {
    let gain = |column: usize| row.values[column].wrapping_sub(base[column]);
    match column {
        // Times and epochs gain the same as on the CPU before.
        CLOCK | CLOCK_EPOCH | CORE_ENERGY | CORE_ENERGY_EPOCH => 1,
        // These keep the ratio of the CPU before: TSC to time, APERF to MPERF, instructions to APERF.
        TSC => gain(CLOCK),
        APERF | INSTRUCTIONS => gain(column - 1),
        _ => 0,
    }
}

/// A CPU's sample as plain numbers.
#[derive(Clone, Default)]
pub struct CpuRow {
    cpu: CpuId,
    /// A bit for each column that has a value. The others hold 0.
    present: u64,
    values: [u64; COLUMNS],
}

impl CpuRow {
    fn set(&mut self, start: usize, values: impl IntoIterator<Item = u64>) {
        for (column, value) in (start..COLUMNS).zip(values) {
            self.values[column] = value;
            self.present |= 1 << column;
        }
    }

    fn has(&self, column: usize) -> bool {
        self.present >> column & 1 == 1
    }

    fn get<const N: usize>(&self, start: usize) -> Option<[u64; N]> {
        self.has(start).then(|| std::array::from_fn(|index| self.values[start + index]))
    }
}

impl From<&CpuSample> for CpuRow {
    fn from(sample: &CpuSample) -> Self {
        let CpuSample { cpu, clock, ticks, idle, khz, core_energy, socket_energy } = sample;
        let mut row = Self { cpu: *cpu, ..Self::default() };
        if let Some(ClockCounters { stamp, tsc, mperf, aperf, instructions }) = *clock {
            row.set(CLOCK, [stamp.at_ns, stamp.epoch, tsc, mperf, aperf]);
            row.set(INSTRUCTIONS, instructions);
        }
        row.set(TICKS, ticks.iter().flat_map(|ticks| [ticks.busy, ticks.idle]));
        row.set(KHZ, *khz);
        for (start, energy) in [(CORE_ENERGY, core_energy), (SOCKET_ENERGY, socket_energy)] {
            row.set(
                start,
                energy.iter().flat_map(|energy| [energy.stamp.at_ns, energy.stamp.epoch, energy.microjoules]),
            );
        }
        if let Some(Idle { micros, resting }) = idle {
            row.set(RESTING, [*resting as u64]);
            row.set(STATES, micros.iter().copied());
        }
        row
    }
}

impl From<&CpuRow> for CpuSample {
    fn from(row: &CpuRow) -> Self {
        let single = |column| row.get(column).map(|[value]| value);
        let energy = |[at_ns, epoch, microjoules]: [u64; 3]| Energy { stamp: Stamp { at_ns, epoch }, microjoules };
        Self {
            cpu: row.cpu,
            clock: row.get(CLOCK).map(|[at_ns, epoch, tsc, mperf, aperf]| ClockCounters {
                stamp: Stamp { at_ns, epoch },
                tsc,
                mperf,
                aperf,
                instructions: single(INSTRUCTIONS),
            }),
            ticks: row.get(TICKS).map(|[busy, idle]| Ticks { busy, idle }),
            idle: single(RESTING).map(|resting| Idle {
                micros: (STATES..COLUMNS).map_while(single).collect(),
                resting: resting as usize,
            }),
            khz: single(KHZ),
            core_energy: row.get(CORE_ENERGY).map(energy),
            socket_energy: row.get(SOCKET_ENERGY).map(energy),
        }
    }
}

/// For each row, the same CPU's values in the key frame, or zeros.
fn bases<'a>(rows: &[CpuRow], key: &'a [CpuRow]) -> Vec<&'a [u64; COLUMNS]> {
    let base = |row: &CpuRow| {
        key.binary_search_by_key(&row.cpu, |base| base.cpu).map_or(&[0; COLUMNS], |index| &key[index].values)
    };
    rows.iter().map(base).collect()
}

pub fn encode(rows: &[CpuRow], key: &[CpuRow]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(rows.len() * 48);
    varint::put(&mut bytes, rows.len() as u64);
    let mut next_cpu = 0;
    for row in rows {
        varint::put(&mut bytes, u64::from(row.cpu.0).wrapping_sub(next_cpu));
        varint::put(&mut bytes, row.present);
        next_cpu = u64::from(row.cpu.0) + 1;
    }
    let bases = bases(rows, key);
    for column in 0..COLUMNS {
        let mut predictor = Predictor::default();
        for (row, base) in rows.iter().zip(&bases).filter(|(row, _)| row.has(column)) {
            let guide = guide(column, row, base);
            let gain = row.values[column].wrapping_sub(base[column]);
            varint::put_difference(&mut bytes, gain.wrapping_sub(predictor.predict(guide)));
            predictor = Predictor { gain, guide };
        }
    }
    bytes
}

pub fn decode(mut bytes: &[u8], key: &[CpuRow]) -> Result<Vec<CpuRow>, FrameError> {
    let mut rows = Vec::with_capacity(key.len());
    let mut next_cpu: u64 = 0;
    for _ in 0..varint::take(&mut bytes)? {
        let cpu =
            u32::try_from(next_cpu.saturating_add(varint::take(&mut bytes)?)).ok().filter(|&cpu| cpu <= HIGHEST_ID);
        let cpu = CpuId(cpu.ok_or(FrameError::Damaged)?);
        rows.push(CpuRow { cpu, present: varint::take(&mut bytes)?, ..CpuRow::default() });
        next_cpu = u64::from(cpu.0) + 1;
    }
    let bases = bases(&rows, key);
    for column in 0..COLUMNS {
        let mut predictor = Predictor::default();
        for (row, base) in rows.iter_mut().zip(&bases).filter(|(row, _)| row.has(column)) {
            let guide = guide(column, row, base);
            let gain = varint::take_difference(&mut bytes)?.wrapping_add(predictor.predict(guide));
            predictor = Predictor { gain, guide };
            row.values[column] = base[column].wrapping_add(gain);
        }
    }
    Ok(rows)
}
