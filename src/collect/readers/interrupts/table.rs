//! The parser of `/proc/interrupts`, which has a column for each online CPU and can be 17 MB long.

use crate::ids::{CpuId, IrqId};

pub struct IrqTable<'a> {
    pub cpus: Vec<CpuId>,
    body: &'a str,
}

#[derive(Debug, PartialEq, Eq)]
pub struct IrqRow<'a> {
    /// None for the processor's own, such as `LOC`.
    pub irq: Option<IrqId>,
    /// Without the CPUs on which it never fired.
    pub counts: Vec<(CpuId, u32)>,
    /// The chip, the trigger and the handlers.
    description: &'a str,
}

impl<'a> IrqTable<'a> {
    pub fn new(text: &'a str) -> Self {
        let (header, body) = text.split_once('\n').unwrap_or((text, ""));
        let cpus = header.split_ascii_whitespace().map_while(|name| name.strip_prefix("CPU")?.parse().ok());
        Self { cpus: cpus.map(CpuId).collect(), body }
    }

    /// Leaves out `ERR` and `MIS`, which have one count for the whole machine.
    pub fn rows(&self) -> impl Iterator<Item = IrqRow<'a>> {
        self.body.lines().filter_map(|line| {
            let (label, mut rest) = line.split_once(':').filter(|(label, _)| !matches!(label.trim(), "ERR" | "MIS"))?;
            let mut counts = Vec::new();
            for &cpu in &self.cpus {
                rest = rest.trim_ascii_start();
                let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
                let count = if digits == "0" { 0 } else { digits.parse().ok()? };
                if count > 0 {
                    counts.push((cpu, count));
                }
                rest = after;
            }
            Some(IrqRow { irq: label.trim().parse().ok().map(IrqId), counts, description: rest.trim() })
        })
    }
}

impl IrqRow<'_> {
    /// The handlers follow the trigger, which x86 writes as `5-edge` and others as `Level`. Before Linux 4.1 it is part of
    /// the chip's name, as in `PCI-MSI-edge`.
    pub fn handlers(&self) -> &str {
        let is_trigger =
            |word: &&str| matches!(word.rsplit('-').next(), Some("edge" | "fasteoi" | "level" | "Edge" | "Level"));
        let before = self.description.split(' ').find(is_trigger).or(self.description.split(' ').next());
        before.and_then(|word| self.description.split_once(word)).map_or("", |(_, handlers)| handlers.trim())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn columns_belong_to_the_cpus_of_the_header() {
        let text = "     CPU0  CPU2 CPU10\n  9:  0  4294967295  7  IR-IO-APIC    9-fasteoi   acpi, PCIe PME\n\
                    LOC:  1  0  0   Local timer interrupts\nERR:  5\n 11:  3  0  0  GICv3  27 Level  arch_timer\n\
                    12:  0  0  0  PCI-MSI-edge  eth0\n 13:  0  0  0  IO-APIC  13-edge\n";
        let table = IrqTable::new(text);
        let rows: Vec<IrqRow<'_>> = table.rows().collect();
        assert_eq!((rows[0].irq, &rows[0].counts[..]), (Some(IrqId(9)), &[(CpuId(2), u32::MAX), (CpuId(10), 7)][..]));
        assert_eq!((rows[1].irq, &rows[1].counts[..]), (None, &[(CpuId(0), 1)][..]));
        let numbered = rows.iter().filter(|row| row.irq.is_some());
        assert_eq!(numbered.map(IrqRow::handlers).collect::<Vec<_>>(), ["acpi, PCIe PME", "arch_timer", "eth0", ""]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn counts_survive_any_width_and_any_name(
            counts in prop::collection::vec(any::<u32>(), 1..9), width in 1..13usize, name in "[ -~é]{0,12}",
        ) {
            let header: String = (0..counts.len()).map(|cpu| format!(" CPU{cpu}")).collect();
            let cells: String = counts.iter().map(|count| format!(" {count:width$}")).collect();
            let text = format!("{header}\n 7:{cells}  PCI-MSI 1-edge {name}\n");
            let row = IrqTable::new(&text).rows().next().unwrap();
            prop_assert_eq!(row.handlers(), name.trim());
            let fired = (0..).map(CpuId).zip(counts).filter(|&(_, count)| count > 0);
            prop_assert_eq!(row.counts, fired.collect::<Vec<_>>());
        }
    }
}
