//! The events that each processor opens, and what is said where a source fails.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::UncoreReader;
use crate::collect::access::*;
use crate::collect::reader::{ReadContext, Reader};
use crate::collect::request::{CounterChoice, CounterOptions, DataKind, Request};
use crate::ids::{CpuId, CpuSet};
use crate::sample::{MetricSources, Sample, Stamp};
use crate::sys::hsmp::HsmpQuery;
use crate::sysfs::SysFs;
use crate::testing::Sketch;

macro_rules! pmu_files {
    ($($path:literal = $text:literal),* $(,)?) => { &[$((concat!("sys/bus/event_source/devices/", $path), $text)),*] };
}

/// Remembers the events that were opened. Without `has_hsmp` there is no `/dev/hsmp`.
#[derive(Default)]
struct FakeAccess {
    opened: Mutex<Vec<PerfEvent>>,
    has_hsmp: bool,
    is_hsmp_busy: AtomicBool,
}

struct FakeGroup(usize);

impl HardwareCounterGroup for FakeGroup {
    fn mechanism(&self) -> &'static str {
        "perf"
    }

    fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<GroupValues>> {
        let read = |_| Ok(GroupValues { stamp: Stamp::default(), values: vec![0; self.0], waiting_ns: 0 });
        cpus.iter().map(read).collect()
    }

    fn explain(&self, error: &io::Error, _: &SysFs) -> SourceError {
        SourceError::new(error.to_string(), None)
    }
}

impl CounterAccess for FakeAccess {
    fn perf(&self, events: Vec<PerfEvent>) -> Box<dyn HardwareCounterGroup> {
        self.opened.lock().unwrap().extend(&events);
        Box::new(FakeGroup(events.len()))
    }

    fn hsmp(&self, _: u16, _: HsmpQuery) -> io::Result<[u32; 2]> {
        if !self.has_hsmp {
            return Err(io::ErrorKind::NotFound.into());
        }
        if self.is_hsmp_busy.load(Ordering::Relaxed) {
            Err(io::Error::from_raw_os_error(libc::EBUSY))
        } else {
            Ok([7; 2])
        }
    }

    fn thread_perf(&self, _: Vec<PerfEvent>) -> Box<dyn ThreadCounterGroup> {
        unreachable!("the uncore has no threads")
    }

    fn msr(&self, _: Vec<Register>) -> Box<dyn HardwareCounterGroup> {
        unreachable!("the uncore is read by perf")
    }

    fn rdpru(&self, _: &CpuSet) -> Option<Box<dyn HardwareCounterGroup>> {
        None
    }

    fn file(&self, _: &str) -> CachedFile {
        unreachable!("the uncore keeps no file open")
    }
}

fn read(reader: &mut UncoreReader, sketch: &Sketch, access: &FakeAccess) -> MetricSources {
    let (sysfs, topology) = (&sketch.sysfs(), Arc::new(sketch.topology()));
    let options = &CounterOptions { counters: CounterChoice::All, ..CounterOptions::default() };
    let request = &Request::only([DataKind::Traffic, DataKind::Fills, DataKind::Limits]);
    let context = ReadContext { sysfs, access: Some(access), topology: &topology, options, request };
    reader.read(&context, &mut Sample::blank(Arc::default(), Arc::clone(&topology)));
    let mut sources = MetricSources::default();
    reader.report_status(&context, &mut sources);
    sources
}

/// The configs are put together by hand from perf's `amdzen6` files. 0xc0 is `dram_io_far` and `alt_mem`.
#[test]
fn zen_6_opens_perfs_events_and_none_of_the_fabric() {
    let extra = pmu_files![
        "cpu/type" = "4",
        "cpu/format/event" = "config:0-7,32-35",
        "cpu/format/umask" = "config:8-15",
        "amd_l3/type" = "11",
        "amd_l3/cpumask" = "0,4,8,12",
        "amd_l3/format/event" = "config:0-7",
        "amd_l3/format/umask" = "config:8-15",
        "amd_l3/format/enallslices" = "config:46",
        "amd_l3/format/enallcores" = "config:47",
        "amd_l3/format/sliceid" = "config:48-50",
        "amd_l3/format/threadmask" = "config:56-57",
        "amd_df/type" = "12",
        "amd_df/cpumask" = "0,8",
        "amd_df/format/event" = "config:0-7,32-37",
        "amd_df/format/umask" = "config:8-15,24-27",
        "amd_umc_0/type" = "13",
        "amd_umc_0/cpumask" = "0",
        "amd_umc_0/format/event" = "config:0-7",
        "amd_umc_0/format/rdwrmask" = "config:8-9",
    ];
    for model in [0x50, 0x5f, 0x90, 0xc1] {
        let access = FakeAccess::default();
        read(&mut UncoreReader::default(), &Sketch { family: 0x1a, model, extra, ..Sketch::default() }, &access);
        let opened = Vec::from_iter(access.opened.lock().unwrap().iter().map(|event| (event.pmu_type, event.config)));
        let l3 = [0xff04, 0x104, 0x0303_c000_0000_3fac, 0x0303_c000_0000_3fad].map(|config| (11, config));
        assert_eq!(opened, [&l3[..], &[(13, 0x10a), (13, 0x20a), (4, 0x0844), (4, 0xc044)]].concat(), "{model:#x}");
    }
}

#[test]
fn naples_has_no_dram_figure_unless_every_die_has_a_reader() {
    let by_die = pmu_files![
        "amd_df/type" = "12",
        "amd_df/format/event" = "config:0-7,32-35,59-60",
        "amd_df/format/umask" = "config:8-15",
        "amd_df/cpumask" = "0,4,8,12",
    ];
    let by_package = [&by_die[..3], pmu_files!["amd_df/cpumask" = "0,8"]].concat().leak();
    let dram = |extra| {
        let naples = Sketch { family: 0x17, model: 1, l3s_per_die: 1, extra, ..Sketch::default() };
        read(&mut UncoreReader::default(), &naples, &FakeAccess::default()).dram
    };
    assert_eq!(dram(&by_die[..]).used.as_deref(), Some("amd_df"));
    let status = dram(by_package);
    assert_eq!((status.used, status.reason.as_deref()), (None, Some("this kernel's amd_df reads only 2 of 4 dies")));
}

#[test]
fn the_hsmp_remedy_names_the_module_that_takes_the_machine() {
    let acpi = &[("sys/devices/platform/AMDI0097:00/modalias", "acpi:AMDI0097:")][..];
    for (family, model, extra, module) in [
        (0x19, 0x11, &[][..], "amd_hsmp"),
        (0x1a, 0x02, &[], "amd_hsmp"),
        (0x1a, 0x02, acpi, "hsmp_acpi"),
        (0x1a, 0x11, &[], "hsmp_acpi"),
        (0x1a, 0x50, &[], "hsmp_acpi"),
    ] {
        let sketch = Sketch { family, model, extra, ..Sketch::default() };
        let remedy = read(&mut UncoreReader::default(), &sketch, &FakeAccess::default()).limits.remedy.unwrap();
        assert!(remedy.starts_with(&format!("run modprobe {module}")), "{model:#x}: {remedy}");
    }
}

#[test]
fn busy_firmware_is_asked_again_and_the_bios_is_not_blamed() {
    let (mut reader, access) = (UncoreReader::default(), FakeAccess { has_hsmp: true, ..FakeAccess::default() });
    for is_busy in [true, false, true, false] {
        access.is_hsmp_busy.store(is_busy, Ordering::Relaxed);
        let status = read(&mut reader, &Sketch::default(), &access).limits;
        assert_eq!((status.used.is_none(), status.remedy), (is_busy, None));
        assert_eq!(status.reason.is_some_and(|reason| reason.contains("firmware is busy")), is_busy);
    }
}
