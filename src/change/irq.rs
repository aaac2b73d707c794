//! Moves interrupts: a plan, which is pure, then the writes, what the kernel made of them, and the way back.

use std::fs::File;
use std::io::{self, Write};

use super::IrqRequest;
use crate::collect::readers::interrupts::mask_path;
use crate::ids::{CpuSet, IrqId};
use crate::model::Figures;
use crate::sample::Irq;
use crate::sysfs::SysFs;
use crate::text::count;

/// Why a managed interrupt stays where it is.
pub const MANAGED: &str = "the kernel manages it, and fires each queue's interrupt on the CPUs that use that queue; \
                           move the workload instead";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IrqPlan {
    pub cpus: CpuSet,
    /// Those of the request that can be moved.
    pub lines: Vec<Irq>,
    pub warnings: Vec<String>,
    pub refusal: Option<String>,
}

impl IrqPlan {
    pub fn make(request: &IrqRequest, figures: &Figures) -> Self {
        let asked = figures.irqs().iter().filter(|line| request.irqs.contains(&line.id)).cloned();
        let (managed, lines): (Vec<Irq>, Vec<Irq>) = asked.partition(|line| line.is_managed);
        let refusal =
            lines.is_empty().then(|| if managed.is_empty() { "the interrupt is gone" } else { MANAGED }.to_owned());
        let (topology, cpus) = (figures.topology(), &request.cpus);
        let is_balanced = figures.sample.system.irqbalance_runs();
        let home = lines.iter().find_map(|line| topology.node(line.device.as_ref()?.node?));
        let reserved = cpus & &topology.reserved();
        let guests = figures.guests();
        let warnings = [
            lines.first().filter(|_| is_balanced).map(|line| {
                format!(
                    "irqbalance runs, and may undo this within 10 s; stop it, or start it with --banirq={}",
                    line.id
                )
            }),
            (home.filter(|home| !cpus.is_subset(&home.cpus)))
                .map(|home| format!("its device is on node {}, and CPU {} is not", home.id, cpus - &home.cpus)),
            (!reserved.is_empty()).then(|| format!("CPU {reserved} is reserved for other work")),
            (guests.iter().find(|guest| guest.confined_to.intersects(cpus)))
                .map(|guest| format!("guest {} is pinned to CPU {}", guest.name(), &guest.confined_to & cpus)),
            (!managed.is_empty() && refusal.is_none())
                .then(|| format!("{} will stay", count(managed.len(), "kernel-managed interrupt"))),
        ];
        Self { cpus: cpus.clone(), lines, warnings: warnings.into_iter().flatten().collect(), refusal }
    }
}

/// One interrupt that was given another mask.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IrqMove {
    pub irq: IrqId,
    pub old: CpuSet,
    /// As read back.
    pub new: CpuSet,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IrqReport {
    pub moved: Vec<IrqMove>,
    pub refused: Vec<(IrqId, String)>,
}

impl IrqReport {
    fn of(results: impl Iterator<Item = (IrqId, Result<IrqMove, String>)>) -> Self {
        let mut report = Self::default();
        for (irq, result) in results {
            match result {
                Ok(moved) => report.moved.push(moved),
                Err(reason) => report.refused.push((irq, reason)),
            }
        }
        report
    }

    /// `IRQ 41 from CPU 0-15 to 12-13`.
    pub fn summary(&self) -> String {
        let irqs: crate::ids::IdSet<IrqId> = self.moved.iter().map(|moved| moved.irq).collect();
        let old = CpuSet::union_of(self.moved.iter().map(|moved| &moved.old));
        let new = CpuSet::union_of(self.moved.iter().map(|moved| &moved.new));
        format!("IRQ {irqs} from CPU {old} to {new}")
    }
}

pub fn route(plan: &IrqPlan) -> IrqReport {
    IrqReport::of(plan.lines.iter().map(|line| {
        let result = mask(line.id).and_then(|old| match is_still(line) {
            true => set_mask(line.id, old, &plan.cpus),
            false => Err("its number has gone to another device".to_owned()),
        });
        (line.id, result)
    }))
}

/// Leaves a mask alone that somebody else has set since.
pub fn restore(moved: &[IrqMove]) -> IrqReport {
    IrqReport::of(moved.iter().map(|IrqMove { irq, old, new }| {
        let result = mask(*irq).and_then(|present| match present == *new {
            true => set_mask(*irq, present, old),
            false => Err(format!("something else has moved it to CPU {present} since")),
        });
        (*irq, result)
    }))
}

/// A driver that is reloaded frees its numbers, and another may take them.
fn is_still(line: &Irq) -> bool {
    let handlers = SysFs::live().text(&format!("sys/kernel/irq/{}/actions", line.id));
    handlers.is_none_or(|handlers| handlers.split(',').next() == line.name.split(',').next())
}

fn mask(irq: IrqId) -> Result<CpuSet, String> {
    SysFs::live().parse(&mask_path(irq)).ok_or_else(|| "it is gone".to_owned())
}

fn set_mask(irq: IrqId, old: CpuSet, cpus: &CpuSet) -> Result<IrqMove, String> {
    let mut file =
        File::options().write(true).open(format!("/{}", mask_path(irq))).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => "not permitted; run as root".to_owned(),
            _ => error.to_string(),
        })?;
    file.write_all(cpus.to_string().as_bytes()).map_err(|error| match error.raw_os_error() {
        // The first before Linux 6.12, and the second since.
        Some(libc::EIO | libc::EPERM) => MANAGED.to_owned(),
        Some(libc::EINVAL) => "none of these CPUs is online".to_owned(),
        Some(libc::ENOSPC) => "these CPUs have no free vector; choose more".to_owned(),
        Some(libc::EBUSY) => "its last move waits for it to fire; try again later".to_owned(),
        _ => error.to_string(),
    })?;
    Ok(IrqMove { irq, old, new: mask(irq)? })
}
