//! The section for the processes that differ from the key frame's only in their numbers, as most do that have run. It
//! takes about two bytes for each, where a whole process takes ten after compression.

use std::sync::Arc;

use super::{FrameError, varint};
use crate::ids::{CpuId, HIGHEST_ID};
use crate::sample::{ModeTimes, Process};

const COLUMNS: usize = 7;

/// In the order of the file format.
fn columns(process: &Process) -> [u64; COLUMNS] {
    let ModeTimes { user_ms, system_ms } = process.modes.unwrap_or_default();
    let wait_ms = process.wait_ms.unwrap_or(0);
    let Process { cpu_ms, resident_bytes, thread_count, cpu, .. } = *process;
    [cpu_ms, user_ms, system_ms, wait_ms, resident_bytes, thread_count.into(), cpu.0.into()]
}

/// None if a number is out of range.
fn with_numbers(base: &Process, read_ns: u64, columns: [u64; COLUMNS]) -> Option<Process> {
    let [cpu_ms, user_ms, system_ms, wait_ms, resident_bytes, thread_count, cpu] = columns;
    Some(Process {
        read_ns,
        cpu_ms,
        modes: base.modes.and(Some(ModeTimes { user_ms, system_ms })),
        wait_ms: base.wait_ms.and(Some(wait_ms)),
        resident_bytes,
        thread_count: thread_count.try_into().ok()?,
        cpu: CpuId(cpu.try_into().ok().filter(|&cpu| cpu <= HIGHEST_ID)?),
        ..base.clone()
    })
}

struct Row {
    /// In the key frame's list.
    position: usize,
    read_ns: u64,
    gains: [u64; COLUMNS],
}

impl Row {
    /// None if the process is new, or has changed in more than its numbers.
    fn of(process: &Process, key: &[Arc<Process>]) -> Option<Self> {
        let position = key.binary_search_by_key(&process.id.pid, |base| base.id.pid).ok()?;
        let (now, before) = (columns(process), columns(&key[position]));
        let gains = std::array::from_fn(|column| now[column].wrapping_sub(before[column]));
        let row = Self { position, read_ns: process.read_ns, gains };
        (row.applied_to(&key[position])? == *process).then_some(row)
    }

    fn applied_to(&self, base: &Process) -> Option<Process> {
        let before = columns(base);
        with_numbers(base, self.read_ns, std::array::from_fn(|column| before[column].wrapping_add(self.gains[column])))
    }
}

/// Removes from `changed` those that the section can hold, and returns it if there are any. Both lists are sorted by pid.
pub fn extract(changed: &mut Vec<Arc<Process>>, key: &[Arc<Process>]) -> Option<Vec<u8>> {
    let mut rows = Vec::new();
    for process in std::mem::take(changed) {
        match Row::of(&process, key) {
            Some(row) => rows.push(row),
            None => changed.push(process),
        }
    }
    if rows.is_empty() {
        return None;
    }
    let mut times = Vec::from_iter(rows.iter().map(|row| row.read_ns));
    times.sort_unstable();
    times.dedup();

    let mut bytes = Vec::new();
    put_rising(&mut bytes, &Vec::from_iter(rows.iter().map(|row| row.position as u64)));
    put_rising(&mut bytes, &times);
    for row in &rows {
        varint::put(&mut bytes, times.partition_point(|&time| time < row.read_ns) as u64);
    }
    for column in 0..COLUMNS {
        rows.iter().for_each(|row| varint::put_difference(&mut bytes, row.gains[column]));
    }
    Some(bytes)
}

/// The key frame's processes, with the numbers of the section.
pub fn apply(mut bytes: &[u8], key: &[Arc<Process>]) -> Result<Vec<Arc<Process>>, FrameError> {
    let positions = take_rising(&mut bytes, key.len())?;
    let times = take_rising(&mut bytes, positions.len())?;
    let mut rows = Vec::with_capacity(positions.len());
    for position in positions {
        let read_ns = *times.get(varint::take(&mut bytes)? as usize).ok_or(FrameError::Damaged)?;
        rows.push(Row { position: position as usize, read_ns, gains: [0; COLUMNS] });
    }
    for column in 0..COLUMNS {
        for row in &mut rows {
            row.gains[column] = varint::take_difference(&mut bytes)?;
        }
    }
    let mut processes = key.to_vec();
    for row in rows {
        let process = processes.get_mut(row.position).ok_or(FrameError::Damaged)?;
        *process = Arc::new(row.applied_to(process).ok_or(FrameError::Damaged)?);
    }
    Ok(processes)
}

/// Their number, and then each less the one before.
fn put_rising(bytes: &mut Vec<u8>, values: &[u64]) {
    varint::put(bytes, values.len() as u64);
    let mut previous = 0;
    for &value in values {
        varint::put(bytes, value.wrapping_sub(previous));
        previous = value;
    }
}

fn take_rising(bytes: &mut &[u8], max_count: usize) -> Result<Vec<u64>, FrameError> {
    let count = varint::take(bytes)?;
    if count > max_count as u64 {
        return Err(FrameError::Damaged);
    }
    let mut value: u64 = 0;
    let next = |_| {
        value = value.wrapping_add(varint::take(bytes)?);
        Ok(value)
    };
    (0..count).map(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{Pid, ProcessId};

    fn process(pid: u32, read_ns: u64, cpu_ms: u64) -> Process {
        Process { id: ProcessId { pid: Pid(pid), started: 1 }, read_ns, cpu_ms, cpu: CpuId(3), ..Process::default() }
    }

    #[test]
    fn the_documented_bytes_are_written_and_read() {
        let key = [1, 2, 3, 4].map(|pid| Arc::new(process(pid, 0, 50)));
        let moved = Process { cpu: CpuId(1), ..process(2, 9, 60) };
        let renamed = Process { name: "new".into(), ..process(3, 9, 60) };
        let mut changed = Vec::from([moved.clone(), renamed.clone(), process(4, 7, 70)].map(Arc::new));
        let bytes = [&[2, 1, 2][..], &[2, 7, 2], &[1, 0], &[20, 40], &[0; 10], &[3, 0]].concat();

        assert_eq!(extract(&mut changed, &key), Some(bytes.clone()));
        assert_eq!(changed, [Arc::new(renamed)]);
        let expected = [process(1, 0, 50), moved, process(3, 0, 50), process(4, 7, 70)];
        assert_eq!(apply(&bytes, &key), Ok(expected.map(Arc::new).into()));
        assert_eq!(apply(&bytes, &key[..3]), Err(FrameError::Damaged));
    }
}
