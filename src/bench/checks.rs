//! Compares the hardware counters with loads whose size is known.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::arrays::NodeArrays;
use super::bandwidth::BandwidthMeter;
use super::error::BenchError;
use super::plan::BandwidthTest;
use super::results::CounterCheck;
use super::team::Team;
use crate::collect::{Collector, DataKind};
use crate::ids::CpuId;
use crate::model::{Figures, metric};
use crate::sys::clock::run_dependent_additions;
use crate::topology::Part;

/// Long enough for multiplexed counters to take many turns.
pub(super) const DRAM_TIME: Duration = Duration::from_secs(1);
pub(super) const CLOCK_TIME: Duration = Duration::from_millis(400);
/// Some of the loads hit in the L3, and other programs move memory too.
const DRAM_TOLERANCE_PCT: f64 = 15.0;
const CLOCK_TOLERANCE_PCT: f64 = 3.0;

fn watch<T>(
    collector: &mut Collector,
    load: impl FnOnce() -> Result<T, BenchError>,
) -> Result<(T, Figures), BenchError> {
    let before = Arc::new(collector.sample());
    let outcome = load()?;
    Ok((outcome, Figures::between(Some(&before), &Arc::new(collector.sample()))))
}

/// None without a counter. HSMP gives a momentary rate, which would be read after the load has ended.
pub fn dram(
    test: &BandwidthTest,
    meter: &BandwidthMeter<'_>,
    arrays: &mut NodeArrays,
    collector: &mut Collector,
) -> Result<Option<CounterCheck>, BenchError> {
    collector.request.kinds.insert(DataKind::Traffic);
    let source = collector.sample().host.sources.dram.used.clone().filter(|source| source.starts_with("amd_"));
    let Some((source, team)) = source.zip(test.teams.first()) else { return Ok(None) };
    let (bytes, figures) = watch(collector, || meter.load(test, team, arrays, DRAM_TIME))?;
    Ok(metric::DRAM.value(figures.usage(Part::Machine)).map(|counted| CounterCheck {
        name: metric::DRAM.metric.name,
        source: source.to_string(),
        counted,
        expected: bytes as f64 / figures.seconds,
        tolerance_pct: DRAM_TOLERANCE_PCT,
    }))
}

/// None where the clock is not counted, but estimated.
pub fn clock(cpu: CpuId, collector: &mut Collector, cancel: &AtomicBool) -> Result<Option<CounterCheck>, BenchError> {
    if collector.sample().cpu(cpu).and_then(|sample| sample.clock).is_none() {
        return Ok(None);
    }
    let work = |team: &Team<'_>, _, ()| {
        let (start, mut cycles) = (Instant::now(), 0);
        while start.elapsed() < CLOCK_TIME {
            team.check()?;
            let Some(more) = run_dependent_additions() else { return Ok(None) };
            cycles += more;
        }
        Ok(Some(cycles as f64 / start.elapsed().as_secs_f64() / 1e6))
    };
    let (mhz, figures) = watch(collector, || Team::run(vec![(cpu, ())], cancel, work))?;
    let both = metric::BUSY_MHZ.value(figures.usage(Part::Cpu(cpu))).zip(mhz.into_iter().flatten().next());
    Ok(both.map(|(counted, expected)| CounterCheck {
        name: metric::BUSY_MHZ.metric.name,
        source: figures.host().sources.clock.name().to_owned(),
        counted,
        expected,
        tolerance_pct: CLOCK_TOLERANCE_PCT,
    }))
}
