//! Interrupts. Their counts come from one line of `/proc/stat` with every sample, and their descriptions, which are expensive, less often.

mod devices;
mod managed;
pub mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::table::IrqTable;
use crate::collect::DataKind;
use crate::collect::access::CachedReading;
use crate::collect::reader::{ReadContext, Reader};
use crate::ids::{CpuId, CpuSet, HIGHEST_ID, IrqId};
use crate::sample::{Counter, CounterValue, Interrupts, Irq, IrqCounts, Sample, Stamp};
use crate::sys::clock::now_ns;
use crate::sysfs::SysFs;

/// How many of the busiest lines have their masks read again with each sample.
const MAX_REFRESHED_MASKS: usize = 128;

#[derive(Default)]
pub struct IrqReader {
    lines: CachedReading<Vec<Irq>>,
    /// The latest counts, indexed by interrupt number.
    totals: Vec<u32>,
}

impl IrqReader {
    pub fn read_live(&mut self, sysfs: &SysFs, irqbalance_runs: bool) -> Option<Interrupts> {
        let lines = self.lines.get(|| describe(sysfs).into_iter().map(|(line, _)| line).collect());
        let totals = totals(&sysfs.text("proc/stat")?);
        let read_ns = now_ns();
        let total = |totals: &[u32], line: &Irq| totals.get(line.id.0 as usize).copied();
        let gain = |line: &Irq| Some(total(&totals, line)?.wrapping_sub(total(&self.totals, line)?));
        let mut fired: Vec<(u32, usize)> =
            lines.iter().enumerate().filter_map(|(index, line)| Some((gain(line)?, index))).collect();
        fired.sort_unstable();
        for &(_, index) in fired.iter().rev().take(MAX_REFRESHED_MASKS).filter(|&&(gain, _)| gain > 0) {
            let moved = with_masks(lines[index].clone(), sysfs);
            if moved != lines[index] {
                Arc::make_mut(lines)[index] = moved;
            }
        }
        let fired = lines.iter().map(|line| total(&totals, line)).collect::<Option<Vec<u32>>>();
        self.totals = totals;
        let counts = IrqCounts { read_ns, fired: fired?, irqbalance_runs };
        (!lines.is_empty()).then(|| Interrupts { lines: Arc::clone(lines), counts })
    }
}

impl Reader for IrqReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        if context.wants(DataKind::Interrupts) && sample.system.interrupts.is_none() {
            let irqbalance_runs = sample.processes.iter().any(|process| &*process.name == "irqbalance");
            sample.system.interrupts = match context.access {
                Some(_) => self.read_live(context.sysfs, irqbalance_runs),
                None => captured(context.sysfs),
            };
        }
    }

    fn on_hotplug(&mut self, _: &ReadContext<'_>) {
        self.lines.forget();
    }

    fn on_own_change(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        if let Some(Interrupts { lines, .. }) = &mut sample.system.interrupts {
            *lines = Arc::new(lines.iter().map(|line| with_masks(line.clone(), context.sysfs)).collect());
            *self.lines.get(Vec::new) = Arc::clone(lines);
        }
    }
}

/// Adds up each CPU's column of `/proc/interrupts`.
pub fn add_irq_totals(context: &ReadContext<'_>, sample: &mut Sample) {
    if !context.wants(DataKind::IrqTotals) {
        return;
    }
    let text = context.sysfs.text("proc/interrupts").unwrap_or_default();
    let table = IrqTable::new(&text);
    let mut sums: BTreeMap<CpuId, u32> = table.cpus.iter().map(|&cpu| (cpu, 0)).collect();
    for (cpu, count) in table.rows().flat_map(|row| row.counts) {
        sums.entry(cpu).and_modify(|sum| *sum = sum.wrapping_add(count));
    }
    let stamp = Stamp { at_ns: sample.at_ns, epoch: 0 };
    for (cpu, sum) in sums {
        sample.counts.push(Counter::Irqs.into(), CounterValue { cpu, stamp, value: sum.into(), estimates: 0 });
    }
}

/// The interrupts of a sysroot, whose counts come from `/proc/interrupts`.
pub fn captured(sysfs: &SysFs) -> Option<Interrupts> {
    let (lines, fired): (Vec<Irq>, Vec<u32>) = describe(sysfs).into_iter().unzip();
    let counts = IrqCounts { fired, ..IrqCounts::default() };
    (!lines.is_empty()).then(|| Interrupts { lines: Arc::new(lines), counts })
}

/// Each interrupt that has a handler, and its count.
fn describe(sysfs: &SysFs) -> Vec<(Irq, u32)> {
    let text = sysfs.text("proc/interrupts").unwrap_or_default();
    let devices = devices::by_irq(sysfs);
    let table = IrqTable::new(&text);
    let lines = table.rows().take(HIGHEST_ID as usize).filter(|row| !row.handlers().is_empty()).filter_map(|row| {
        let id = row.irq?;
        let line = Irq {
            id,
            name: row.handlers().into(),
            device: devices.get(&id).map(|(device, _)| device.clone()),
            allowed: None,
            lands_on: row.counts.iter().map(|&(cpu, _)| cpu).collect(),
            is_managed: sysfs.is_read_only(&mask_path(id)),
        };
        Some((with_masks(line, sysfs), row.counts.iter().fold(0, |sum: u32, &(_, count)| sum.wrapping_add(count))))
    });
    let mut lines: Vec<(Irq, u32)> = lines.collect();
    lines.sort_by_key(|(line, _)| line.id);
    lines.dedup_by_key(|(line, _)| line.id);
    // One mask that is read-only shows a kernel that marks them all.
    if !lines.iter().any(|(line, _)| line.is_managed) {
        let online = table.cpus.iter().copied().collect();
        for (line, _) in &mut lines {
            line.is_managed =
                devices.get(&line.id).is_some_and(|(_, driver)| managed::is_likely(line, driver, &online));
        }
    }
    lines
}

pub fn mask_path(irq: IrqId) -> String {
    format!("proc/irq/{irq}/smp_affinity_list")
}

/// None until the interrupt has been started.
fn effective_cpus(sysfs: &SysFs, irq: IrqId) -> Option<CpuSet> {
    sysfs.parse::<CpuSet>(&format!("proc/irq/{irq}/effective_affinity_list")).filter(|cpus| !cpus.is_empty())
}

fn with_masks(line: Irq, sysfs: &SysFs) -> Irq {
    let lands_on = effective_cpus(sysfs, line.id).unwrap_or(line.lands_on);
    Irq { allowed: sysfs.parse(&mask_path(line.id)), lands_on, ..line }
}

/// The `intr` line has the sum of all, and then a count for each number from 0.
fn totals(stat: &str) -> Vec<u32> {
    let line = stat.lines().find_map(|line| line.strip_prefix("intr ")).unwrap_or_default();
    line.split(' ').skip(1).map_while(|count| count.parse::<u64>().ok()).map(|count| count as u32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::NodeId;
    use crate::sample::Device;
    use crate::testing::cpus;

    #[test]
    fn a_line_gets_its_device_its_masks_and_its_count() {
        let device = "sys/bus/pci/devices/0000:41:00.0";
        let sysfs = SysFs::of([
            (
                "proc/interrupts".to_owned(),
                "CPU0 CPU1\n1: 4 0 IO-APIC 1-edge i8042\n3: 1 8 PCI-MSI 0-edge virtio2-req.0",
            ),
            ("proc/stat".to_owned(), "cpu 1 2\nintr 13 0 4 0 9\nctxt 5"),
            ("proc/irq/3/smp_affinity_list".to_owned(), "0-1"),
            ("proc/irq/3/effective_affinity_list".to_owned(), "1"),
            (format!("{device}/driver"), "-> ../drivers/virtio-pci"),
            (format!("{device}/numa_node"), "1"),
            (format!("{device}/msi_irqs/3"), "msix"),
            (format!("{device}/virtio2/block/vda/size"), "8"),
        ]);
        let live = IrqReader::default().read_live(&sysfs, false).unwrap();
        let (disk, keyboard) = (live.get(IrqId(3)).unwrap(), live.get(IrqId(1)).unwrap());
        assert_eq!(
            disk.0.device,
            Some(Device { name: "vda".into(), address: "0000:41:00.0".into(), node: Some(NodeId(1)) })
        );
        assert_eq!((&disk.0.allowed, &disk.0.lands_on, disk.1), (&Some(cpus("0-1")), &cpus("1"), 9));
        assert_eq!((&keyboard.0.device, &keyboard.0.lands_on, keyboard.1), (&None, &cpus("0"), 4));
        assert_eq!(captured(&sysfs).unwrap().counts.fired, [4, 9]);
    }
}
