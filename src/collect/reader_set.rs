//! The list of all readers, and the order in which they run.

use super::access::{SourceError, StallRetry};
use super::reader::{ReadContext, Reader};
use super::readers::{
    activity, clock, cpu_times, cpu_waits, cpufreq, devices, energy, interrupts, load, memory, memory_limits, platform,
    processes, thermal, tuning, uncore,
};
use super::request::DataKind;
use crate::sample::{CpuSample, MetricSources, Sample};
use crate::sys::clock::now_ns;

/// The readers of a live host or of a sysroot.
#[derive(Default)]
pub struct Readers {
    /// Their data has the sample's own timestamp, so they run once for each sample.
    timed: Vec<Box<dyn Reader>>,
    /// Their data has its own timestamp, or needs none. They add only what the sample lacks, and may run again.
    untimed: Vec<Box<dyn Reader>>,
    stall_retry: StallRetry,
}

impl Readers {
    /// Fails only if the options force a clock that cannot be used.
    pub fn open(context: &ReadContext<'_>) -> Result<Self, SourceError> {
        let mut readers = Self::of_files(context);
        let counters: [Box<dyn Reader>; _] = [
            Box::new(clock::ClockReader::open(context)?),
            Box::new(cpu_times::CpuTimesReader::default()),
            Box::new(cpu_waits::add_cpu_waits),
            Box::new(energy::EnergyReader::open(&energy::SOCKET, context)),
            Box::new(energy::EnergyReader::open(&energy::CORE, context)),
            Box::new(cpufreq::CpuFreqReader::default()),
            Box::new(interrupts::add_irq_totals),
        ];
        readers.timed.splice(..0, counters);
        readers.timed.push(Box::new(uncore::UncoreReader::default()));
        readers.untimed.push(Box::new(uncore::ProcessFillsReader::default()));
        readers.all().for_each(|reader| reader.on_hotplug(context));
        Ok(readers)
    }

    /// Only the readers whose data makes sense without a second sample.
    pub fn of_files(context: &ReadContext<'_>) -> Self {
        let mut readers = Self::default();
        if context.wants(DataKind::Memory) {
            readers.timed.push(Box::new(memory::add_node_memory));
            readers.timed.push(Box::new(activity::add_memory_activity));
            readers.timed.push(Box::new(load::add_load));
        }
        if context.wants(DataKind::Temperatures) {
            readers.timed.push(Box::new(thermal::TemperatureReader::find(context.sysfs)));
        }
        if context.wants(DataKind::Processes) {
            readers.untimed.push(Box::new(processes::ProcessReader::new(context)));
            readers.untimed.push(Box::new(memory_limits::MemoryLimitReader::default()));
        }
        readers.untimed.push(Box::new(interrupts::IrqReader::default()));
        readers.untimed.push(Box::new(devices::DeviceReader::default()));
        readers.untimed.push(Box::new(platform::PlatformReader::default()));
        readers.untimed.push(Box::new(tuning::TuningReader::default()));
        readers
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Box<dyn Reader>> {
        self.timed.iter_mut().chain(&mut self.untimed)
    }

    /// Runs the timed readers on a `blank` sample.
    pub fn sweep(&mut self, context: &ReadContext<'_>, blank: impl Fn() -> Sample) -> Sample {
        self.stall_retry.sweep(|| {
            let mut sample = blank();
            if context.access.is_some() {
                let online = context.topology.online().iter();
                sample.cpus = online.map(|cpu| CpuSample { cpu, ..CpuSample::default() }).collect();
            }
            self.timed.iter_mut().for_each(|reader| reader.read(context, &mut sample));
            if context.access.is_some() {
                sample.scanned_ns = now_ns();
            }
            sample
        })
    }

    /// Runs the untimed readers.
    pub fn complete(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        self.untimed.iter_mut().for_each(|reader| reader.read(context, sample));
    }

    pub fn sources(&mut self, context: &ReadContext<'_>) -> MetricSources {
        let mut sources = MetricSources::default();
        self.all().for_each(|reader| reader.report_status(context, &mut sources));
        sources
    }
}
