//! TSC, MPERF, APERF and retired instructions, from the best source within reach.

use std::io;

use super::counters::Wants;
use super::handle::Budget;
use super::msr::{self, Device, Msrs, Register};
use super::obstacle::Obstacle;
use super::perf::{self, Counts, Event, Pool};
use super::rdpru::{self, RdpruThreads};
use crate::ids::{CpuId, CpuSet};
use crate::sample::{Clock, Origin, Stamp};
use crate::source::Source;
use crate::sys::rdpru::Rdpru;
use crate::topology::Processor;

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

enum Reader {
    Perf(Pool),
    Msr(Msrs),
    Rdpru(RdpruThreads),
    /// `/proc/stat` is read in any case, so there is nothing to add.
    Proc,
}

pub struct Clocks {
    reader: Reader,
    counts_instructions: bool,
    /// Why nothing better is in use.
    obstacle: Option<Obstacle>,
}

/// What it takes to try a source.
pub struct Probe<'a> {
    pub source: &'a Source,
    pub processor: &'a Processor,
    pub isolated: &'a CpuSet,
    pub wants: Wants,
    pub budget: &'a Budget,
    /// A CPU that may be interrupted, unless all are skipped.
    pub cpu: Option<CpuId>,
}

impl Probe<'_> {
    pub fn cpu(&self) -> Result<CpuId, Obstacle> {
        self.cpu.ok_or_else(|| Obstacle::new("every CPU is skipped", Some("add --skip-cpus none")))
    }

    pub fn may_use_perf(&self) -> Result<(), Obstacle> {
        self.wants.by_perf.then_some(()).ok_or_else(|| Obstacle::new("--no-perf was given", None))
    }

    pub fn may_use_msrs(&self) -> Result<(), Obstacle> {
        self.wants.by_msr.then_some(()).ok_or_else(|| Obstacle::new("--no-msr was given", None))
    }

    /// No privilege or module helps where the processor lacks a counter.
    pub fn lacking(&self, counters: &str) -> Obstacle {
        if *self.processor == Processor::default()
            && self.source.text("proc/cpuinfo").is_none_or(|text| text.is_empty())
        {
            Obstacle::new("/proc/cpuinfo cannot be read", Some("mount the host's /proc"))
        } else if self.processor.is_virtual() {
            Obstacle::new(format!("this guest has no {counters}"), Some("run on its host"))
        } else {
            Obstacle::new(format!("this processor has no {counters}"), None)
        }
    }
}

impl Clocks {
    /// Fails only where a source was forced.
    pub fn open(choice: ClockChoice, probe: &Probe<'_>) -> Result<Self, Obstacle> {
        let has_counters = || match probe.processor.has_flag("aperfmperf") {
            true => probe.cpu(),
            false => Err(probe.lacking("APERF/MPERF")),
        };
        let because = |clocks: Self, obstacle| Self { obstacle: Some(obstacle), ..clocks };
        let proc = Self { reader: Reader::Proc, counts_instructions: false, obstacle: None };
        Ok(match (choice, has_counters()) {
            (ClockChoice::Proc, _) => because(proc, Obstacle::new("chosen by --clock", None)),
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

    fn by_rdpru(probe: &Probe<'_>) -> Result<Self, Obstacle> {
        probe.cpu()?;
        probe.processor.has_flag("rdpru").then_some(()).ok_or_else(|| probe.lacking("RDPRU"))?;
        let proof = Rdpru::prove().ok_or_else(|| Obstacle::new("RDPRU faults, though the processor lists it", None))?;
        let reader = Reader::Rdpru(RdpruThreads::new(proof, probe.isolated.clone()));
        Ok(Self { reader, counts_instructions: false, obstacle: None })
    }

    fn by_perf(probe: &Probe<'_>, cpu: CpuId) -> Result<Self, Obstacle> {
        probe.may_use_perf()?;
        let find = |name| Event::find(probe.source, "msr", name);
        let events: Option<Vec<Event>> = ["tsc", "mperf", "aperf"].into_iter().map(find).collect();
        let mut events = events.ok_or_else(|| Obstacle::new("perf has no msr/aperf event", None))?;
        let instructions = find("irperf").filter(|_| probe.wants.instructions);
        events.extend(instructions);
        let mut pool = Pool::new(events, probe.budget);
        pool.probe(cpu).map_err(|error| perf::obstacle(&error, probe.source))?;
        Ok(Self { reader: Reader::Perf(pool), counts_instructions: instructions.is_some(), obstacle: None })
    }

    fn by_msr(probe: &Probe<'_>, cpu: CpuId) -> Result<Self, Obstacle> {
        probe.may_use_msrs()?;
        // Linux clears this flag on Zen 1, where the register is there but miscounts.
        let counts_instructions = probe.processor.has_flag("irperf") && probe.wants.instructions;
        let mut msrs = Msrs::new(probe.budget);
        msrs.on(cpu, |device| read_registers(&device, counts_instructions)).map_err(|error| msr::obstacle(&error))?;
        Ok(Self { reader: Reader::Msr(msrs), counts_instructions, obstacle: None })
    }

    /// Whether reading a CPU wakes it, which makes cpuidle book the sleep that was in progress.
    pub fn wakes_cpus(&self) -> bool {
        !matches!(self.reader, Reader::Proc)
    }

    /// Whether all CPUs are read at once, so that any one of them may fail to answer at any time.
    pub fn is_broadcast(&self) -> bool {
        matches!(self.reader, Reader::Rdpru(_))
    }

    pub fn follow(&mut self, online: &CpuSet) {
        if let Reader::Rdpru(threads) = &mut self.reader {
            threads.follow(online);
        }
    }

    /// One result for each CPU in order, or none at all on `proc`.
    pub fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<Clock>> {
        let instructions = self.counts_instructions;
        match &mut self.reader {
            Reader::Perf(pool) => pool.read(cpus).into_iter().map(|counts| from_counts(&counts?)).collect(),
            Reader::Msr(msrs) => {
                cpus.iter().map(|&cpu| msrs.on(cpu, |device| read_registers(&device, instructions))).collect()
            }
            Reader::Rdpru(threads) => threads.read(cpus),
            Reader::Proc => Vec::new(),
        }
    }

    pub fn explain(&self, error: &io::Error, source: &Source) -> Obstacle {
        match self.reader {
            Reader::Perf(_) => perf::obstacle(error, source),
            Reader::Msr(_) => msr::obstacle(error),
            Reader::Rdpru(_) | Reader::Proc => rdpru::obstacle(error),
        }
    }

    pub fn origin(&self) -> Origin {
        let name = match self.reader {
            Reader::Perf(_) => "perf",
            Reader::Msr(_) => "msr",
            Reader::Rdpru(_) => "rdpru",
            Reader::Proc => "proc",
        };
        self.obstacle.as_ref().map_or_else(|| Origin::using(name), |obstacle| obstacle.leaving(Some(name)))
    }

    pub fn ipc_origin(&self) -> Origin {
        match self.reader {
            Reader::Proc => Origin { used: None, ..self.origin() },
            Reader::Rdpru(_) => Origin::missing("rdpru cannot count instructions", self.origin().remedy.as_deref()),
            _ if self.counts_instructions => Origin::using(self.origin().name()),
            _ => Origin::missing("this processor has no usable IRPERF", None),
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
