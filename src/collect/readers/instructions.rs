//! Retired instructions: from IRPERF where it counts, else from perf's `instructions` event.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use crate::collect::access::{HardwareCounterGroup, PerfEvent, SourceError};
use crate::collect::reader::ReadContext;
use crate::collect::request::DataKind;
use crate::ids::CpuId;
use crate::sample::{ClockCounters, IRPERF_MASK, SourceStatus};

/// At 8 instructions a cycle and 5 GHz, IRPERF takes two hours to wrap.
const MAX_IRPERF_PAUSE: Duration = Duration::from_mins(30);

pub enum InstructionSource {
    /// It is read together with the clock. Each CPU has its last reading, and the total without wraps.
    Irperf(HashMap<CpuId, (u64, u64)>),
    /// It takes one of the core's hardware counters. The text says why IRPERF is not used.
    Event(Box<dyn HardwareCounterGroup>, &'static str),
    Unavailable(SourceError),
}

impl InstructionSource {
    /// `why_not_irperf` is None where IRPERF counts.
    pub fn open(context: &ReadContext<'_>, cpu: CpuId, why_not_irperf: Option<&'static str>) -> Self {
        let Some(reason) = why_not_irperf else { return Self::Irperf(HashMap::new()) };
        if !context.wants(DataKind::Instructions) {
            return Self::Unavailable(SourceError::new("it was not asked for", None));
        }
        match open_event(context, cpu) {
            Ok(group) => Self::Event(group, reason),
            Err(no_event) => {
                Self::Unavailable(SourceError { reason: format!("{reason}, and {}", no_event.reason), ..no_event })
            }
        }
    }

    /// Sets each clock's instruction count, or clears it where IRPERF is unusable.
    pub fn fill(&mut self, cpus: &[CpuId], clocks: &mut [io::Result<ClockCounters>]) {
        match self {
            Self::Irperf(totals) => {
                for (cpu, clock) in cpus.iter().zip(clocks) {
                    let Ok(ClockCounters { instructions: Some(count), .. }) = clock else { continue };
                    let (last, total) = totals.entry(*cpu).or_insert((*count, 0));
                    *total = total.wrapping_add(count.wrapping_sub(*last) & IRPERF_MASK);
                    *last = std::mem::replace(count, *total);
                }
            }
            Self::Event(group, _) => {
                for (counts, clock) in group.read(cpus).into_iter().zip(clocks) {
                    if let Ok(clock) = clock {
                        clock.instructions = counts.ok().and_then(|counts| counts.values.first().copied());
                    }
                }
            }
            Self::Unavailable(_) => clocks.iter_mut().flatten().for_each(|clock| clock.instructions = None),
        }
    }

    /// How often the clocks must be read for no wrap to go unseen.
    pub fn max_read_interval(&self) -> Option<Duration> {
        matches!(self, Self::Irperf(_)).then_some(MAX_IRPERF_PAUSE)
    }

    /// `clock` names the source that IRPERF is read through.
    pub fn status(&self, clock: &str) -> SourceStatus {
        match self {
            Self::Irperf(_) => SourceStatus::using(clock),
            Self::Event(_, reason) => {
                SourceError::new(format!("{reason}, so the instructions event is used"), None).status(Some("perf"))
            }
            Self::Unavailable(error) => error.status(None),
        }
    }
}

fn open_event(context: &ReadContext<'_>, cpu: CpuId) -> Result<Box<dyn HardwareCounterGroup>, SourceError> {
    let event = PerfEvent::find(context.sysfs, "cpu", "instructions");
    // A multiplexed event would count only a part of the instructions.
    let events = event.map(|event| vec![PerfEvent { is_pinned: true, ..event }]);
    let mut group = context.perf(events.ok_or_else(|| SourceError::new("perf has no instructions event", None)))?;
    group.read_one(cpu, context.sysfs)?;
    Ok(group)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_total_survives_any_number_of_wraps(start in 0..1u64 << 48, steps in prop::collection::vec(0..1u64 << 47, 1..40)) {
            let mut instructions = InstructionSource::Irperf(HashMap::new());
            // perf subtracts the first reading of the register, without a mask.
            let mut read = |truth: u64| {
                let count = (truth % (1 << 48)).wrapping_sub(start);
                let mut clocks = [Ok(ClockCounters { instructions: Some(count), ..ClockCounters::default() })];
                instructions.fill(&[CpuId(0)], &mut clocks);
                clocks[0].as_ref().unwrap().instructions
            };
            prop_assert_eq!(read(start), Some(0));
            let mut gained = 0;
            for step in steps {
                gained += step;
                prop_assert_eq!(read(start + gained), Some(gained));
            }
        }
    }
}
