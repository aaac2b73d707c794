//! TSC, MPERF, APERF and retired instructions from the best source that works, and the idle times that go with them.

use std::time::{Duration, Instant};
use std::{io, thread};

use super::cpuidle::CpuIdleFiles;
use super::instructions::InstructionSource;
use crate::collect::access::{GroupValues, HardwareCounterGroup, PerfEvent, Register, SourceError};
use crate::collect::reader::{ReadContext, Reader};
use crate::collect::request::{ClockSourceChoice, DataKind};
use crate::ids::{CpuId, CpuSet};
use crate::sample::{ClockCounters, CpuSample, MetricSources, Sample, SourceStatus};

/// Each read wakes the CPU, so a counter that works rises within a few of them.
const MAX_TRIAL_READS: usize = 50;
/// cpuidle accounts a sleep just after the interrupt that read the clock has ended it. So each batch's idle times are
/// read after the next batch's clocks: late enough to include that sleep, and early enough to match the timestamp.
const BATCH: usize = 8;

pub struct ClockReader {
    /// None where Busy% comes from `/proc/stat`.
    source: Option<ClockSource>,
    /// Why no better source is in use.
    fallback_reason: Option<SourceError>,
    /// The CPUs whose clock failed in the last sweep, and why the first did.
    failure: Option<(CpuSet, SourceError)>,
    last_read: Instant,
    idle: CpuIdleFiles,
}

struct ClockSource {
    group: Box<dyn HardwareCounterGroup>,
    /// None for RDPRU, which cannot count them.
    instructions: Option<InstructionSource>,
}

impl ClockReader {
    /// Fails only where a source was forced.
    pub fn open(context: &ReadContext<'_>) -> Result<Self, SourceError> {
        let cpu = if context.topology.processor().has_flag("aperfmperf") {
            context.trial_cpu()
        } else {
            Err(context.not_supported("APERF/MPERF"))
        };
        let (source, fallback_reason) = match context.options.clock {
            ClockSourceChoice::Proc => (None, Some(SourceError::new("chosen by --clock", None))),
            ClockSourceChoice::Perf => (Some(by_perf(context, cpu?)?), None),
            ClockSourceChoice::Msr => (Some(by_msr(context, cpu?)?), None),
            ClockSourceChoice::Rdpru => (Some(by_rdpru(context)?), None),
            ClockSourceChoice::Auto => {
                let privileged = cpu.and_then(|cpu| match by_perf(context, cpu) {
                    Ok(perf) => Ok((Some(perf), None)),
                    Err(no_perf) => match by_msr(context, cpu) {
                        Ok(msr) => Ok((Some(msr), Some(no_perf))),
                        Err(no_msr) => Err(no_perf.and(no_msr)),
                    },
                });
                privileged.unwrap_or_else(|error| (by_rdpru(context).ok(), Some(error)))
            }
        };
        Ok(Self { source, fallback_reason, failure: None, last_read: Instant::now(), idle: CpuIdleFiles::new(context) })
    }

    fn read_clocks(&mut self, context: &ReadContext<'_>, batch: &mut [CpuSample]) {
        let Some(source) = &mut self.source else { return };
        let is_allowed = |cpu| !context.options.skipped.contains(cpu);
        let cpus: Vec<CpuId> = batch.iter().map(|sample| sample.cpu).filter(|&cpu| is_allowed(cpu)).collect();
        for (sample, result) in batch.iter_mut().filter(|sample| is_allowed(sample.cpu)).zip(source.read(&cpus)) {
            match result {
                Ok(clock) => sample.clock = Some(clock),
                Err(error) => {
                    let explain = || (CpuSet::default(), source.group.explain(&error, context.sysfs));
                    let (failed, _) = self.failure.get_or_insert_with(explain);
                    *failed = &*failed | &CpuSet::single(sample.cpu);
                }
            }
        }
    }

    fn mechanism(&self) -> &'static str {
        self.source.as_ref().map_or("proc", |source| source.group.mechanism())
    }
}

impl Reader for ClockReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        if !context.wants(DataKind::Clocks) {
            return;
        }
        self.failure = None;
        self.last_read = Instant::now();
        // RDPRU's threads are all woken at once.
        let batch_size = if self.mechanism() == "rdpru" { usize::MAX } else { BATCH };
        let mut previous: &mut [CpuSample] = &mut [];
        for batch in sample.cpus.chunks_mut(batch_size) {
            self.read_clocks(context, batch);
            self.idle.read_times(context, std::mem::replace(&mut previous, batch));
        }
        self.idle.read_times(context, previous);
        self.idle.read_entries(context, sample);
    }

    fn report_status(&self, context: &ReadContext<'_>, sources: &mut MetricSources) {
        let name = self.mechanism();
        let skipped = &context.options.skipped;
        let clock = self.fallback_reason.as_ref().map_or_else(|| SourceStatus::using(name), |it| it.status(Some(name)));
        sources.ipc = match self.source.as_ref().map(|source| &source.instructions) {
            Some(Some(instructions)) => instructions.status(name),
            Some(None) => SourceStatus::missing("rdpru cannot count instructions", clock.remedy.as_deref()),
            None => SourceStatus { used: None, ..clock.clone() },
        };
        sources.cstate = if !self.idle.has_states() {
            SourceStatus::missing("there is no cpuidle driver", None)
        } else if self.source.is_some() {
            SourceStatus::using("cpuidle")
        } else {
            let reason = "estimated, because the kernel counts a sleep only when it ends";
            SourceStatus { used: Some("cpuidle".into()), ..SourceStatus::missing(reason, clock.remedy.as_deref()) }
        };
        sources.clock = if let Some((cpus, cause)) = &self.failure {
            SourceError::new(format!("CPU {cpus} on proc: {}", cause.reason), cause.remedy).status(Some(name))
        } else if self.source.is_some() && !skipped.is_empty() {
            let reason = format!("CPU {skipped} left undisturbed on proc");
            SourceError::skipped_cpus(reason).status(Some(name))
        } else {
            clock
        };
    }

    fn on_hotplug(&mut self, context: &ReadContext<'_>) {
        if let Some(source) = &mut self.source {
            source.group.on_hotplug(context.topology.online());
        }
    }

    fn max_read_interval(&self) -> Option<Duration> {
        self.source.as_ref()?.instructions.as_ref()?.max_read_interval()
    }

    fn read_before_wrap(&mut self, context: &ReadContext<'_>, _: Duration) {
        if self.max_read_interval().is_some_and(|max| self.last_read.elapsed() >= max / 2)
            && let Some(source) = &mut self.source
        {
            self.last_read = Instant::now();
            source.read(&Vec::from_iter((context.topology.online() - &context.options.skipped).iter()));
        }
    }
}

impl ClockSource {
    fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<ClockCounters>> {
        let clock = |GroupValues { stamp, values, .. }| match values[..] {
            [tsc, mperf, aperf, ..] => {
                Ok(ClockCounters { stamp, tsc, mperf, aperf, instructions: values.get(3).copied() })
            }
            _ => Err(io::ErrorKind::InvalidData.into()),
        };
        let mut clocks: Vec<_> = self.group.read(cpus).into_iter().map(|values| clock(values?)).collect();
        if let Some(instructions) = &mut self.instructions {
            instructions.fill(cpus, &mut clocks);
        }
        clocks
    }
}

fn by_perf(context: &ReadContext<'_>, cpu: CpuId) -> Result<ClockSource, SourceError> {
    let find = |name| PerfEvent::find(context.sysfs, "msr", name);
    let mut events: Option<Vec<PerfEvent>> = ["tsc", "mperf", "aperf"].into_iter().map(find).collect();
    if let Some(events) = &mut events
        && context.wants(DataKind::Instructions)
    {
        events.extend(find("irperf"));
    }
    let group = context.perf(events.ok_or_else(|| SourceError::new("perf has no msr/aperf event", None)))?;
    verify(group, context, cpu)
}

fn by_msr(context: &ReadContext<'_>, cpu: CpuId) -> Result<ClockSource, SourceError> {
    // Each register is read right after the one that it will be divided by.
    let mut registers = vec![Register::Tsc, Register::Mperf, Register::Aperf];
    // Linux clears this flag on Zen 1, where the register is there but miscounts.
    if context.topology.processor().has_flag("irperf") && context.wants(DataKind::Instructions) {
        registers.push(Register::Irperf);
    }
    verify(context.msr(registers)?, context, cpu)
}

fn by_rdpru(context: &ReadContext<'_>) -> Result<ClockSource, SourceError> {
    context.trial_cpu()?;
    let processor = context.topology.processor();
    // Older kernels, such as RHEL 8's, do not print the flag, so the instruction is tried on every Zen.
    let is_listed = processor.has_flag("rdpru");
    if (is_listed || processor.is_zen())
        && let Some(group) = context.access.and_then(|access| access.rdpru(&context.topology.inventory().isolated))
    {
        Ok(ClockSource { group, instructions: None })
    } else if is_listed {
        Err(SourceError::new("RDPRU faults, though the processor lists it", None))
    } else {
        Err(context.not_supported("RDPRU"))
    }
}

/// A flag or an event does not prove that a counter counts, so one CPU is read until its MPERF and APERF have risen.
fn verify(
    mut group: Box<dyn HardwareCounterGroup>,
    context: &ReadContext<'_>,
    cpu: CpuId,
) -> Result<ClockSource, SourceError> {
    let first = group.read_one(cpu, context.sysfs)?.values;
    for _ in 0..MAX_TRIAL_READS {
        let later = group.read_one(cpu, context.sysfs)?.values;
        let has_risen = |index: usize| Some(first.get(index)? != later.get(index)?);
        if let [Some(true), Some(true), irperf] = [1, 2, 3].map(has_risen) {
            let why_not_irperf = match irperf {
                None => Some("this processor has no usable IRPERF"),
                Some(false) => Some("the kernel has left IRPERF switched off"),
                Some(true) => None,
            };
            let instructions = Some(InstructionSource::open(context, cpu, why_not_irperf));
            return Ok(ClockSource { group, instructions });
        }
        thread::sleep(Duration::from_millis(1));
    }
    let remedy = context.topology.processor().is_virtual().then_some("run on the host");
    Err(SourceError::new("APERF and MPERF do not count", remedy))
}
