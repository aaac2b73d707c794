//! The files of `/proc` that have a parser of ours.

use std::sync::{Arc, LazyLock};

use epyctop::internals::collect::process::{MappedFiles, maps, numa_maps, qemu};
use epyctop::internals::collect::readers::cpu_times;
use epyctop::internals::collect::readers::interrupts::table::IrqTable;
use epyctop::internals::collect::readers::interrupts::{self, IrqReader};
use epyctop::internals::model::Figures;
use epyctop::internals::sample::{CpuSample, Sample};
use epyctop::internals::sysfs::SysFs;

use super::{archive, outputs};

pub static MACHINE: LazyLock<Sample> = LazyLock::new(archive::small_machine);

const INTERRUPTS: &str = "      CPU0  CPU1  CPU3\n  1:  4  0  4294967295  IR-IO-APIC  1-edge  i8042\n  \
    3:  1  8  0  PCI-MSI 0-edge  nvme0q7, eth0-TxRx-3\nLOC:  9  9  9  Local timer interrupts\nERR:  0\n";

const STAT: &str = "cpu  9 0 9 900 9 0 9 1 0 0\ncpu0 100 20 3 4000 500 6 7 8 90 10\ncpu3 1 2 3 4\nintr 13 0 4 0 9\n\
    #cpu0 150 20 9 4040 490 6 7 8 90 10\ncpu3 18446744073709551615 2 3 4\nintr 20 0 4294967299 0 1\n";

pub fn numa_maps_seeds() -> Vec<Vec<u8>> {
    let lines = [
        "7f00 bind=static:0-1 file=/dev/hugepages/a huge dirty=1 N1=1 kernelpagesize_kB=1048576\n",
        "5500 prefer (many):0-1 heap anon=3 dirty=3 N0=2 N1=1 kernelpagesize_kB=4\n",
        "7f80 weighted interleave:0 file=/usr/lib/libc.so.6 anon=2 mapped=8 mapmax=90 N0=8 kernelpagesize_kB=4\n",
        "7f90 default file=/SYSV0052e2c1\\040(deleted) mapmax=4 N3=18446744073709551615 kernelpagesize_kB=4\n",
        "200000-600000 rw-s 00000000 00:10 8   /SYSV0052e2c2 (deleted)\n3000-4000 ---p 00000000 00:00 0  [heap]\n",
        "kvm\0-name\0guest=db,,2\0-m\0size=1.5G\0-smp\x008,threads=2\0-numa\0node\0",
    ];
    vec![lines.concat().into()]
}

/// With the other files of a process: `maps`, and a guest's command line.
pub fn numa_maps(input: &[u8]) -> bool {
    let files = MappedFiles { memory_folders: vec!["/run/".into()], has_hugetlb: true, ..MappedFiles::default() };
    let (placement, text) = (numa_maps::parse(input, &files).unwrap().0, String::from_utf8_lossy(input));
    for pages in placement.nodes.values().copied().chain([placement.sum(|_| true)]) {
        assert!(pages.shared <= pages.own && pages.own <= pages.total() && pages.gigantic <= pages.huge, "{pages:?}");
    }
    assert!(maps::parse(&text, &files).iter().all(|region| !region.range.is_empty()));
    let names = [placement.policy, numa_maps::policy_of(&text), qemu::parse(&text).name];
    assert!(names.iter().flatten().all(|name| !name.contains(char::is_control)));
    !placement.nodes.is_empty()
}

pub fn interrupts_seeds() -> Vec<Vec<u8>> {
    vec![INTERRUPTS.into()]
}

pub fn interrupts(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let table = IrqTable::new(&text);
    assert!(table.rows().flat_map(|row| row.counts).all(|(cpu, count)| count > 0 && table.cpus.contains(&cpu)));
    let Some(interrupts) = interrupts::captured(&SysFs::of([("proc/interrupts", input)])) else { return false };
    let lines = interrupts.lines.len();
    assert!(interrupts.lines.iter().all(|line| interrupts.get(line.id).is_some_and(|(found, _)| found == line)));
    let mut sample = MACHINE.clone();
    sample.system.interrupts = Some(interrupts);
    let figures = Figures::between(None, &Arc::new(sample));
    assert_eq!(figures.irq_groups().iter().map(|group| group.lines.len()).sum::<usize>(), lines);
    true
}

pub fn stat_seeds() -> Vec<Vec<u8>> {
    vec![STAT.into()]
}

/// `#` parts the readings of consecutive seconds.
pub fn stat(input: &[u8]) -> bool {
    let (text, mut irqs) = (String::from_utf8_lossy(input), IrqReader::default());
    let sample = |(second, stat): (u64, &str)| {
        assert!(cpu_times::steal_permille(stat).is_none_or(|permille| permille <= 1000));
        let mut sample = Sample { at_ns: second * 1_000_000_000, ..MACHINE.clone() };
        sample.cpus = sample.topology.online().iter().map(|cpu| CpuSample { cpu, ..CpuSample::default() }).collect();
        cpu_times::add_rows(stat, sample.at_ns, &mut sample);
        let files = SysFs::of([("proc/interrupts", INTERRUPTS), ("proc/stat", stat)]);
        sample.system.interrupts = irqs.read_live(&files, false);
        assert!(sample.system.interrupts.iter().all(|read| read.counts.fired.len() == read.lines.len()));
        Arc::new(sample)
    };
    let figures = Figures::over((0..4).zip(text.split('#')).map(sample)).unwrap();
    outputs::assert_possible(&figures);
    !figures.columns().is_empty() && figures.intervals > 0
}
