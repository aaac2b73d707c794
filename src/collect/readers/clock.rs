//! TSC, MPERF, APERF and retired instructions, from the best source within reach.

use std::time::Duration;
use std::{io, thread};

use super::instructions::InstructionReader;
use crate::collect::access::error::SourceError;
use crate::collect::access::msr::{self, Device, MsrDevices, Register};
use crate::collect::access::perf::{self, Counts, Event, PerfPool};
use crate::collect::access::probe::Probe;
use crate::collect::access::rdpru::{self, RdpruThreads};
use crate::ids::{CpuId, CpuSet};
use crate::sample::{Clock, SourceStatus, Stamp};
use crate::sys::rdpru::Rdpru;
use crate::sysfs::SysFs;

/// Each read wakes the CPU, so a counter that works rises within a few of them.
const MAX_TRIAL_READS: usize = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClockChoice {
    /// The first of the others that works.
    #[default]
    Auto,
    Perf,
    Msr,
    Rdpru,
    Proc,
}

enum ClockAccess {
    Perf(PerfPool),
    Msr {
        msrs: MsrDevices,
        has_irperf: bool,
    },
    Rdpru(RdpruThreads),
    /// `/proc/stat` is read in any case, so there is nothing to add.
    Proc,
}

pub struct ClockReader {
    reader: ClockAccess,
    /// None where the source cannot count them at all.
    instructions: Option<InstructionReader>,
    /// Why nothing better is in use.
    obstacle: Option<SourceError>,
}

impl ClockReader {
    /// Fails only where a source was forced.
    pub fn open(choice: ClockChoice, probe: &Probe<'_>) -> Result<Self, SourceError> {
        let has_counters = || match probe.processor.has_flag("aperfmperf") {
            true => probe.cpu(),
            false => Err(probe.lacking("APERF/MPERF")),
        };
        let because = |clocks: Self, obstacle| Self { obstacle: Some(obstacle), ..clocks };
        let proc = Self { reader: ClockAccess::Proc, instructions: None, obstacle: None };
        Ok(match (choice, has_counters()) {
            (ClockChoice::Proc, _) => because(proc, SourceError::new("chosen by --clock", None)),
            (ClockChoice::Perf, cpu) => Self::by_perf(probe, cpu?)?,
            (ClockChoice::Msr, cpu) => Self::by_msr(probe, cpu?)?,
            (ClockChoice::Rdpru, _) => Self::by_rdpru(probe)?,
            (ClockChoice::Auto, cpu) => {
                let privileged = cpu.and_then(|cpu| {
                    Self::by_perf(probe, cpu).or_else(|no_perf| match Self::by_msr(probe, cpu) {
                        Ok(msr) => Ok(because(msr, no_perf)),
                        Err(no_msr) => Err(no_perf.and(no_msr)),
                    })
                });
                privileged.unwrap_or_else(|obstacle| because(Self::by_rdpru(probe).unwrap_or(proc), obstacle))
            }
        })
    }

    fn by_rdpru(probe: &Probe<'_>) -> Result<Self, SourceError> {
        probe.cpu()?;
        // Older kernels, such as RHEL 8's, do not print the flag. Only trying the instruction tells.
        let is_listed = probe.processor.has_flag("rdpru");
        let proof = if is_listed || probe.processor.is_zen() { Rdpru::prove() } else { None };
        let proof = proof.ok_or_else(|| match is_listed {
            true => SourceError::new("RDPRU faults, though the processor lists it", None),
            false => probe.lacking("RDPRU"),
        })?;
        let reader = ClockAccess::Rdpru(RdpruThreads::new(proof, probe.isolated.clone()));
        Ok(Self { reader, instructions: None, obstacle: None })
    }

    fn by_perf(probe: &Probe<'_>, cpu: CpuId) -> Result<Self, SourceError> {
        probe.may_use_perf()?;
        let find = |name| Event::find(probe.source, "msr", name);
        let events: Option<Vec<Event>> = ["tsc", "mperf", "aperf"].into_iter().map(find).collect();
        let mut events = events.ok_or_else(|| SourceError::new("perf has no msr/aperf event", None))?;
        if probe.wants.instructions {
            events.extend(find("irperf"));
        }
        Self::tried(ClockAccess::Perf(PerfPool::new(events, probe.budget)), probe, cpu)
    }

    fn by_msr(probe: &Probe<'_>, cpu: CpuId) -> Result<Self, SourceError> {
        probe.may_use_msrs()?;
        // Linux clears this flag on Zen 1, where the register is there but miscounts.
        let has_irperf = probe.processor.has_flag("irperf") && probe.wants.instructions;
        Self::tried(ClockAccess::Msr { msrs: MsrDevices::new(probe.budget), has_irperf }, probe, cpu)
    }

    /// A flag or an event does not prove that a counter counts, so one CPU is read until its APERF has risen.
    fn tried(reader: ClockAccess, probe: &Probe<'_>, cpu: CpuId) -> Result<Self, SourceError> {
        let mut clocks = Self { reader, instructions: None, obstacle: None };
        let mut read = || {
            let clock = clocks.read(&[cpu]).pop().unwrap_or_else(|| Err(io::ErrorKind::NotFound.into()));
            clock.map_err(|error| clocks.explain(&error, probe.source))
        };
        let first = read()?;
        for _ in 0..MAX_TRIAL_READS {
            let later = read()?;
            if later.aperf != first.aperf && later.mperf != first.mperf {
                let why_not_irperf = match later.instructions {
                    None => Some("this processor has no usable IRPERF"),
                    count if count == first.instructions => Some("the kernel has left IRPERF switched off"),
                    Some(_) => None,
                };
                return Ok(Self { instructions: Some(InstructionReader::open(probe, cpu, why_not_irperf)), ..clocks });
            }
            thread::sleep(Duration::from_millis(1));
        }
        Err(SourceError::new("APERF and MPERF do not count", probe.processor.is_virtual().then_some("run on the host")))
    }

    /// Whether reading a CPU wakes it, which makes cpuidle book the sleep that was in progress.
    pub fn wakes_cpus(&self) -> bool {
        !matches!(self.reader, ClockAccess::Proc)
    }

    /// Whether all CPUs are read at once, so that any one of them may fail to answer at any time.
    pub fn is_broadcast(&self) -> bool {
        matches!(self.reader, ClockAccess::Rdpru(_))
    }

    pub fn on_hotplug(&mut self, online: &CpuSet) {
        if let ClockAccess::Rdpru(threads) = &mut self.reader {
            threads.on_hotplug(online);
        }
    }

    /// One result for each CPU in order, or none at all on `proc`.
    pub fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<Clock>> {
        let mut clocks: Vec<_> = match &mut self.reader {
            ClockAccess::Perf(pool) => pool.read(cpus).into_iter().map(|counts| from_counts(&counts?)).collect(),
            ClockAccess::Msr { msrs, has_irperf } => {
                cpus.iter().map(|&cpu| msrs.on(cpu, |device| read_registers(&device, *has_irperf))).collect()
            }
            ClockAccess::Rdpru(threads) => threads.read(cpus),
            ClockAccess::Proc => Vec::new(),
        };
        if let Some(instructions) = &mut self.instructions {
            instructions.fill(cpus, &mut clocks);
        }
        clocks
    }

    /// How often [`Self::read`] must be called for no wrap to go unseen.
    pub fn max_read_interval(&self) -> Option<Duration> {
        self.instructions.as_ref()?.max_read_interval()
    }

    pub fn explain(&self, error: &io::Error, source: &SysFs) -> SourceError {
        match self.reader {
            ClockAccess::Perf(_) => perf::obstacle(error, source),
            ClockAccess::Msr { .. } => msr::obstacle(error),
            ClockAccess::Rdpru(_) | ClockAccess::Proc => rdpru::obstacle(error),
        }
    }

    pub fn origin(&self) -> SourceStatus {
        let name = match self.reader {
            ClockAccess::Perf(_) => "perf",
            ClockAccess::Msr { .. } => "msr",
            ClockAccess::Rdpru(_) => "rdpru",
            ClockAccess::Proc => "proc",
        };
        self.obstacle.as_ref().map_or_else(|| SourceStatus::using(name), |obstacle| obstacle.leaving(Some(name)))
    }

    pub fn ipc_origin(&self) -> SourceStatus {
        let clock = self.origin();
        match (&self.instructions, &self.reader) {
            (Some(instructions), _) => instructions.origin(clock.name()),
            (None, ClockAccess::Rdpru(_)) => {
                SourceStatus::missing("rdpru cannot count instructions", clock.remedy.as_deref())
            }
            (None, _) => SourceStatus { used: None, ..clock },
        }
    }
}

fn from_counts(counts: &Counts) -> io::Result<Clock> {
    let &[tsc, mperf, aperf, ref rest @ ..] = &counts.values[..] else { return Err(io::ErrorKind::InvalidData.into()) };
    Ok(Clock { stamp: counts.stamp, tsc, mperf, aperf, instructions: rest.first().copied() })
}

/// Each register is read right after the one that it will be divided by.
fn read_registers(device: &Device<'_>, instructions: bool) -> io::Result<Clock> {
    let (tsc, at_ns) = device.read_timed(Register::Tsc)?;
    Ok(Clock {
        stamp: Stamp { at_ns, epoch: 0 },
        tsc,
        mperf: device.read(Register::Mperf)?,
        aperf: device.read(Register::Aperf)?,
        instructions: instructions.then(|| device.read(Register::Irperf)).transpose()?,
    })
}
