//! The fallback from perf to the MSRs, to RDPRU and to `/proc`, on counters that a test controls.

use std::io;
use std::sync::Arc;

use crate::collect::access::*;
use crate::collect::reader::ReadContext;
use crate::collect::reader_set::Readers;
use crate::collect::request::{ClockSourceChoice, CounterOptions, Request};
use crate::ids::{CpuId, CpuSet};
use crate::sample::{Sample, Stamp};
use crate::sys::hsmp::HsmpQuery;
use crate::sysfs::SysFs;
use crate::testing::Sketch;
use crate::topology::Topology;

#[derive(Clone, Copy, PartialEq)]
enum Behaviour {
    Counts,
    Frozen,
    Denied,
}

/// How perf, the MSRs and RDPRU behave.
struct FakeAccess([Behaviour; 3]);

struct FakeGroup {
    mechanism: &'static str,
    behaviour: Behaviour,
    value: u64,
}

impl HardwareCounterGroup for FakeGroup {
    fn mechanism(&self) -> &'static str {
        self.mechanism
    }

    fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<GroupValues>> {
        self.value += u64::from(self.behaviour == Behaviour::Counts);
        let read = |_| match self.behaviour {
            Behaviour::Denied => Err(io::ErrorKind::PermissionDenied.into()),
            _ => Ok(GroupValues { stamp: Stamp::default(), values: vec![self.value; 3], waiting_ns: 0 }),
        };
        cpus.iter().map(read).collect()
    }

    fn explain(&self, _: &io::Error, _: &SysFs) -> SourceError {
        SourceError::new(format!("{} is denied", self.mechanism), None)
    }
}

impl CounterAccess for FakeAccess {
    fn perf(&self, _: Vec<PerfEvent>) -> Box<dyn HardwareCounterGroup> {
        Box::new(FakeGroup { mechanism: "perf", behaviour: self.0[0], value: 0 })
    }

    fn thread_perf(&self, _: Vec<PerfEvent>) -> Box<dyn ThreadCounterGroup> {
        unreachable!("no test asks for fills")
    }

    fn hsmp(&self, _: u16, _: HsmpQuery) -> io::Result<[u32; 2]> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn msr(&self, _: Vec<Register>) -> Box<dyn HardwareCounterGroup> {
        Box::new(FakeGroup { mechanism: "msr", behaviour: self.0[1], value: 0 })
    }

    fn rdpru(&self, _: &CpuSet) -> Option<Box<dyn HardwareCounterGroup>> {
        let group = FakeGroup { mechanism: "rdpru", behaviour: self.0[2], value: 0 };
        if group.behaviour == Behaviour::Counts { Some(Box::new(group)) } else { None }
    }

    fn file(&self, _: &str) -> CachedFile {
        CachedFile::new("", &DescriptorBudget::new(0, 0))
    }
}

/// The clock's status, and how many CPUs got a clock and how many got ticks.
fn outcome(behaviours: [Behaviour; 3], options: CounterOptions) -> String {
    let extra = &[
        ("proc/stat", "cpu0 1 0 0 9\ncpu1 1 0 0 9"),
        ("sys/bus/event_source/devices/msr/type", "9"),
        ("sys/bus/event_source/devices/msr/format/event", "config:0-63"),
        ("sys/bus/event_source/devices/msr/events/tsc", "event=0"),
        ("sys/bus/event_source/devices/msr/events/aperf", "event=1"),
        ("sys/bus/event_source/devices/msr/events/mperf", "event=2"),
    ];
    let sketch = Sketch { extra, ..Sketch::default() };
    let mut inventory = sketch.topology().inventory().clone();
    inventory.processor.flags = ["aperfmperf".into(), "rdpru".into()].into();
    let topology = Arc::new(Topology::new(inventory));
    let (sysfs, access, request) = (&sketch.sysfs(), &FakeAccess(behaviours), &Request::default());
    let context = ReadContext { sysfs, access: Some(access), topology: &topology, options: &options, request };
    let mut readers = match Readers::open(&context) {
        Ok(readers) => readers,
        Err(error) => return format!("error: {error}"),
    };
    let sample = readers.sweep(&context, || Sample::blank(Arc::default(), Arc::clone(&topology)));
    let clocks = sample.cpus.iter().filter(|cpu| cpu.clock.is_some()).count();
    let ticks = sample.cpus.iter().filter(|cpu| cpu.ticks.is_some()).count();
    format!("{} ({clocks}, {ticks})", readers.sources(&context).clock.describe())
}

#[test]
fn the_clock_falls_back_in_order_and_says_why() {
    use Behaviour::*;
    let auto = |behaviours| outcome(behaviours, CounterOptions::default());
    assert_eq!(auto([Counts, Counts, Counts]), "perf (32, 2)");
    assert_eq!(auto([Denied, Counts, Counts]), "msr: perf is denied (32, 2)");
    assert_eq!(auto([Frozen, Counts, Counts]), "msr: APERF and MPERF do not count (32, 2)");
    assert_eq!(auto([Denied, Denied, Counts]), "rdpru: perf is denied, and msr is denied (32, 2)");
    assert_eq!(auto([Denied, Denied, Denied]), "proc: perf is denied, and msr is denied (0, 2)");
}

#[test]
fn the_options_limit_the_choice_and_the_cpus() {
    use Behaviour::*;
    let with = |options| outcome([Counts, Denied, Counts], options);
    let none = CounterOptions::default;
    assert_eq!(with(CounterOptions { clock: ClockSourceChoice::Msr, ..none() }), "error: msr is denied");
    let expected = "rdpru: --no-perf was given, and msr is denied (32, 2)";
    assert_eq!(with(CounterOptions { no_perf: true, ..none() }), expected);
    let expected = "perf: CPU 0 left undisturbed on proc; add --skip-cpus none (31, 2)";
    assert_eq!(with(CounterOptions { skipped: CpuSet::single(CpuId(0)), ..none() }), expected);
}
