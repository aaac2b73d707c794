//! Test cases for the rules on interrupts.

use super::RuleTest;
use crate::ids::IrqId;
use crate::sample::Irq;
use crate::testing::cpus;

const BAN_CPU_8: &str =
    "echo IRQBALANCE_BANNED_CPULIST=8 | tee -a /etc/[ds]*/irqbalance && systemctl restart irqbalance";

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "irq-remote",
        setup: |h| h.irqs[0].0.lands_on = cpus("3"),
        fires: ["note", "eth0 is on node 1, but 5000 interrupts/s", "echo 8-15,24-31 > /proc/irq/40/smp_affinity_list"],
        variants: &[],
        silent_when: &[
            |h| h.irqs[0].0.device.as_mut().unwrap().node = None,
            |h| h.irqs = (0..32).map(|number| (Irq { id: IrqId(number), ..h.irqs[0].0.clone() }, 5000)).collect(),
            |h| h.irqs[0].0.is_managed = true,
            |h| h.irqs[0].0.name = "vfio-msix[3](0000:41:00.0)".into(),
            |h| h.inventory.nohz_full = cpus("8-15,24-31"),
            |h| h.irqs[0].1 = 900,
        ],
    },
    RuleTest {
        rule: "irqbalance",
        setup: |h| {
            h.irqbalance_runs = true;
            h.guest("web", &["8"]);
        },
        fires: ["note", "IRQ 40 (eth0-0) fires 5000/s on CPU 8, which runs a pinned vCPU", BAN_CPU_8],
        variants: &[(|h| h.inventory.nohz_full = cpus("8"), ["note", "reserved", BAN_CPU_8])],
        silent_when: &[|h| h.procs.clear(), |h| h.irqbalance_runs = false, |h| h.irqs[0].0.name = "vfio-msi[0]".into()],
    },
];
