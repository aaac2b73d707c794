//! The keys that put a plan into a Proxmox guest. A size that the plan does not change stays as written.

use super::{MAX_CELLS, MAX_HUGE_PAGE_NODE, MIN_MIB, ProxmoxConfig, ProxmoxError};
use crate::sample::Encryption;
use crate::vm::{GuestOptions, GuestPlan, GuestTopology, HugePages, address_bits_for};

/// A key and its new value, or None to remove it.
pub type Assignment = (String, Option<String>);

fn set(key: &str, value: impl ToString) -> Assignment {
    (key.to_owned(), Some(value.to_string()))
}

impl ProxmoxConfig {
    pub(super) fn assignments(
        &self,
        plan: &GuestPlan,
        options: &GuestOptions,
        cautions: &mut Vec<String>,
    ) -> Result<Vec<Assignment>, ProxmoxError> {
        if let Some(flag) = self.arguments.memory_flag {
            return Err(ProxmoxError::Overridden(flag));
        }
        let mut assignments = self.vcpus(plan, options, cautions)?;
        assignments.push(set("affinity", &plan.cpus() | &plan.emulator));
        assignments.extend(self.memory(plan)?);
        assignments.extend(self.huge_pages(plan, options, cautions)?);
        assignments.extend(self.cells(plan, cautions)?);
        if let Some(encryption) = options.encryption.filter(|&wanted| self.needs.encryption != Some(wanted)) {
            let kind = match encryption {
                Encryption::Sev => "std",
                Encryption::SevEs => "es",
                Encryption::SevSnp => "snp",
            };
            assignments.extend([set("amd-sev", format!("type={kind},no-debug=1")), set("bios", "ovmf")]);
            cautions.push("an encrypted guest needs UEFI; its disk must be able to boot that way".to_owned());
        }
        if plan.cells.len() > 1 && !options.device_nodes.is_empty() {
            cautions.push("Proxmox cannot tell the guest which of its nodes a device is on".to_owned());
        }
        if self.sections.iter().any(|line| line.trim().eq_ignore_ascii_case("[pending]")) {
            cautions.push("the pending changes were kept, and override the plan at the next start".to_owned());
        }
        Ok(assignments)
    }

    fn vcpus(
        &self,
        plan: &GuestPlan,
        options: &GuestOptions,
        cautions: &mut Vec<String>,
    ) -> Result<Vec<Assignment>, ProxmoxError> {
        let keeps_count = self.needs.vcpus == Some(plan.pins.len() as u32);
        if keeps_count && self.get("vcpus").and_then(|it| it.parse().ok()).is_some_and(|it: usize| it < plan.pins.len())
        {
            cautions.push("a vCPU that is plugged in later shares the emulator's CPUs until the next start".to_owned());
        }
        // `-smp` may rely on these keys for what it leaves out.
        if self.arguments.has_smp() {
            return if keeps_count { Ok(Vec::new()) } else { Err(ProxmoxError::Overridden("-smp")) };
        }
        let sockets = plan.layout.sockets;
        let cores = plan.pins.len() / plan.layout.sockets;
        let has_iommu = self.get("machine").is_some_and(|machine| machine.contains("viommu=intel"));
        let is_encrypted = options.encryption.or(self.needs.encryption).is_some();
        if (GuestTopology { sockets, dies: 1, cores, threads: 1 }).needs_iommu() && (is_encrypted || !has_iommu) {
            return Err(ProxmoxError::NeedsIommu);
        }
        let mut assignments = vec![set("sockets", sockets), set("cores", cores)];
        if !keeps_count {
            assignments.push(("vcpus".to_owned(), None));
        }
        Ok(assignments)
    }

    fn memory(&self, plan: &GuestPlan) -> Result<Vec<Assignment>, ProxmoxError> {
        let mib = plan.bytes() >> 20;
        if mib < MIN_MIB {
            return Err(ProxmoxError::TooSmall);
        }
        if self.needs.bytes == Some(plan.bytes()) {
            return Ok(Vec::new());
        }
        let mut assignments = vec![set("memory", mib)];
        // Proxmox refuses a lower bound above the size.
        if self.get("balloon").and_then(|least| least.parse().ok()) > Some(mib) {
            assignments.push(set("balloon", mib));
        }
        let cpu = self.get("cpu").unwrap_or("kvm64");
        if address_bits_for(plan.bytes()).is_some() && !cpu.contains("phys-bits=") {
            assignments.push(set("cpu", format!("{cpu},phys-bits=host")));
        }
        Ok(assignments)
    }

    /// Without `keephugepages`, Proxmox resets the host's pool after each start, to the plain count on the boot line.
    fn huge_pages(
        &self,
        plan: &GuestPlan,
        options: &GuestOptions,
        cautions: &mut Vec<String>,
    ) -> Result<Vec<Assignment>, ProxmoxError> {
        let Some(page_bytes) = plan.page_bytes else { return Ok(Vec::new()) };
        if plan.cells.iter().any(|cell| cell.node > MAX_HUGE_PAGE_NODE) {
            return Err(ProxmoxError::HighNode);
        }
        if options.hugepages {
            return Ok(vec![set("hugepages", page_bytes >> 20), set("keephugepages", 1)]);
        }
        if !matches!(self.get("keephugepages"), Some("1" | "on" | "yes" | "true")) {
            cautions.push(
                "without keephugepages: 1, each start resets the host's pool to the boot line's plain count".into(),
            );
        }
        let has_whole_gib = plan.cells.iter().any(|cell| cell.bytes.is_multiple_of(1 << 30));
        if self.needs.pages == Some(HugePages::LargestThatFits) && page_bytes < 1 << 30 && has_whole_gib {
            cautions
                .push("under hugepages: any, a node of whole GiB takes pages of 1 GiB; set hugepages: 2".to_owned());
        }
        Ok(Vec::new())
    }

    /// Proxmox refuses `numaN` beside memory hotplug. On one node, ordinary pages follow the pinned vCPUs anyway.
    fn cells(&self, plan: &GuestPlan, cautions: &mut Vec<String>) -> Result<Vec<Assignment>, ProxmoxError> {
        if plan.cells.len() > MAX_CELLS {
            return Err(ProxmoxError::TooManyCells(plan.cells.len()));
        }
        let mut cells = &plan.cells[..];
        if self.get("hotplug").is_some_and(|features| features.contains("memory")) {
            if cells.len() > 1 || plan.page_bytes.is_some() {
                return Err(ProxmoxError::Hotplug);
            }
            cautions.push("its memory hotplug was kept, so its memory follows its vCPUs but is not bound".to_owned());
            cells = &[];
        }
        let numa = |index: usize| {
            let cell = cells.get(index).map(|cell| {
                let vcpus = cell.vcpus.to_string().replace(',', ";");
                format!("cpus={vcpus},hostnodes={},memory={},policy=bind", cell.node, cell.bytes >> 20)
            });
            (format!("numa{index}"), cell)
        };
        Ok([set("numa", 1)].into_iter().chain((0..MAX_CELLS).map(numa)).collect())
    }
}
