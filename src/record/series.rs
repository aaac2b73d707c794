//! The section with the counter table's series: each by its name, as differences from the key frame.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::{FrameError, varint};
use crate::ids::{CpuId, HIGHEST_ID};
use crate::sample::{Counter, CounterValue, CounterValues, MAX_CSTATES, Series, Stamp, value_on};

const FIELDS: usize = 4;

static SERIES_BY_NAME: LazyLock<HashMap<Vec<u8>, Series>> = LazyLock::new(|| {
    Counter::ALL
        .iter()
        .flat_map(|counter| counter.series(MAX_CSTATES))
        .map(|series| (series.to_string().into_bytes(), series))
        .collect()
});

fn fields(reading: Option<&CounterValue>) -> [u64; FIELDS] {
    reading.map_or([0; FIELDS], |reading| [reading.stamp.at_ns, reading.stamp.epoch, reading.value, reading.estimates])
}

pub fn encode(counts: &CounterValues, key: &CounterValues) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (series, readings) in counts.iter() {
        let (name, bases) = (series.to_string(), key.of(series));
        varint::put(&mut bytes, name.len() as u64);
        bytes.extend(name.as_bytes());
        varint::put(&mut bytes, readings.len() as u64);
        let mut next_cpu = 0;
        for reading in readings {
            varint::put(&mut bytes, (reading.cpu.0 - next_cpu).into());
            next_cpu = reading.cpu.0 + 1;
        }
        // Field by field, so that the runs of zeros compress.
        for field in 0..FIELDS {
            let mut previous = 0;
            for reading in readings {
                let gain = fields(Some(reading))[field].wrapping_sub(fields(value_on(bases, reading.cpu))[field]);
                varint::put_difference(&mut bytes, gain.wrapping_sub(previous));
                previous = gain;
            }
        }
    }
    bytes
}

/// Skips the series that this version does not know.
pub fn decode(bytes: &[u8], key: &CounterValues) -> Result<CounterValues, FrameError> {
    decode_while(bytes, key, |_| true)
}

/// Only the DRAM traffic, which comes first.
pub fn decode_dram(bytes: &[u8], key: &CounterValues) -> Result<CounterValues, FrameError> {
    decode_while(bytes, key, |name| name == Counter::DramBytes.definition().name.as_bytes())
}

fn decode_while(
    mut bytes: &[u8],
    key: &CounterValues,
    is_wanted: fn(&[u8]) -> bool,
) -> Result<CounterValues, FrameError> {
    let mut counts = CounterValues::default();
    while !bytes.is_empty() {
        let length = usize::try_from(varint::take(&mut bytes)?).map_err(|_| FrameError::Damaged)?;
        let name = bytes.split_off(..length).ok_or(FrameError::Damaged)?;
        if !is_wanted(name) {
            break;
        }
        let series = SERIES_BY_NAME.get(name).copied();
        let bases = series.map_or(&[][..], |series| key.of(series));
        let mut rows: Vec<(CpuId, [u64; FIELDS])> = Vec::new();
        for _ in 0..varint::take(&mut bytes)? {
            let next_cpu = rows.last().map_or(0, |(cpu, _)| u64::from(cpu.0) + 1);
            let cpu = u32::try_from(next_cpu.saturating_add(varint::take(&mut bytes)?)).ok();
            let cpu = CpuId(cpu.filter(|&cpu| cpu <= HIGHEST_ID).ok_or(FrameError::Damaged)?);
            rows.push((cpu, fields(value_on(bases, cpu))));
        }
        for field in 0..FIELDS {
            let mut gain: u64 = 0;
            for (_, values) in &mut rows {
                gain = gain.wrapping_add(varint::take_difference(&mut bytes)?);
                values[field] = values[field].wrapping_add(gain);
            }
        }
        if let Some(series) = series {
            for (cpu, [at_ns, epoch, value, estimates]) in rows {
                counts.push(series, CounterValue { cpu, stamp: Stamp { at_ns, epoch }, value, estimates });
            }
        }
    }
    Ok(counts)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_documented_bytes_are_read_and_an_unknown_series_is_skipped() {
        let bytes = b"\x03new\x01\x00\x02\x02\x02\x02\x04user\x02\x01\x01\x0a\x00\x00\x00\x0e\x03\x00\x00";
        let reading =
            |cpu, value| CounterValue { cpu: CpuId(cpu), stamp: Stamp { at_ns: 5, epoch: 0 }, value, estimates: 0 };
        let counts = decode(bytes, &CounterValues::default()).unwrap();
        assert_eq!(Vec::from_iter(counts.iter()), [(Counter::UserTime.into(), &[reading(1, 7), reading(3, 5)][..])]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_readings_survive_against_any_key(sets: [Vec<(bool, u8, [u64; FIELDS])>; 2]) {
            let [counts, key] = sets.map(|mut readings| {
                readings.sort_unstable();
                let mut counts = CounterValues::default();
                for (is_state, cpu, [at_ns, epoch, value, estimates]) in readings {
                    let series = if is_state { Counter::IdleEntries.of_state(2) } else { Counter::UserTime.into() };
                    counts.push(series, CounterValue { cpu: CpuId(cpu.into()), stamp: Stamp { at_ns, epoch }, value, estimates });
                }
                counts
            });
            prop_assert_eq!(decode(&encode(&counts, &key), &key), Ok(counts));
        }
    }
}
