//! Which interrupts the kernel manages. Linux 6.12 makes their masks read-only. Before that only a write would tell.

use crate::ids::CpuSet;
use crate::sample::Irq;

/// These drivers ask for `PCI_IRQ_AFFINITY`, for all but a few vectors of their own.
const SPREADING_DRIVERS: [&str; 13] = [
    "aacraid",
    "be2iscsi",
    "csiostor",
    "fnic",
    "hisi_sas_v3_hw",
    "hpsa",
    "lpfc",
    "megaraid_sas",
    "mpi3mr",
    "mpt3sas",
    "pm80xx",
    "qla2xxx",
    "smartpqi",
];

/// The kernel gives each managed vector a share of the CPUs, and leaves the others with all of them.
pub fn is_likely(line: &Irq, driver: &str, online: &CpuSet) -> bool {
    let has_a_share = line.allowed.as_ref().is_some_and(|allowed| !online.is_subset(allowed));
    match driver {
        // Queue 0 is for administration. A drive with one vector has both queues on it, and can be moved.
        "nvme" => !line.name.split(", ").any(|handler| handler.ends_with("q0")),
        "virtio-pci" => line.name.contains("-req.") || line.name.ends_with("-request"),
        _ => has_a_share && SPREADING_DRIVERS.contains(&driver),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cpus;

    #[test]
    fn queues_of_storage_are_managed_and_those_of_a_network_card_are_not() {
        for (driver, name, mask, is_managed) in [
            ("nvme", "nvme0q10", "0-15", true),
            ("nvme", "nvme0q0", "3", false),
            ("nvme", "nvme0q0, nvme0q1", "0-15", false),
            ("virtio-pci", "virtio2-req.0", "0-3", true),
            ("virtio-pci", "virtio2-request", "0-3", true),
            ("virtio-pci", "virtio0-requests", "0-15", false),
            ("virtio-pci", "virtio1-input.0", "0-3", false),
            ("megaraid_sas", "megasas0-msix4", "4-5", true),
            ("megaraid_sas", "megasas0-msix0", "0-15", false),
            ("mlx5_core", "mlx5_comp4@pci:0000:41:00.0", "4", false),
        ] {
            let line = Irq { name: name.into(), allowed: Some(cpus(mask)), ..Irq::default() };
            assert_eq!(is_likely(&line, driver, &cpus("0-15")), is_managed, "{name}");
        }
    }
}
