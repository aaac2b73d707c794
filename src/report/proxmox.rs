//! A guest's plan for Proxmox VE: a `qm set` command or a merged `VMID.conf`, and a hook script for the vCPUs' pins.
//! The keys and their formats are those of qemu-server's schema.

use std::cmp::Ordering;

use crate::sample::{Encryption, full_pci_address};
use crate::text::{excerpt, shell_word};
use crate::vm::{GuestConfig, GuestNeeds, GuestOptions, GuestPlan, GuestTopology, address_bits_for};

const MAX_CELLS: usize = 8;
const DEFAULT_MIB: u64 = 512;
const MIN_MIB: u64 = 16;
const SNIPPETS: &str = "/var/lib/vz/snippets";
pub const NO_TOPOLOGY: &str = "Proxmox shows the guest no SMT siblings and no L3s, though its vCPUs are pinned by them";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProxmoxError {
    #[error("line {0} is neither XML nor KEY: VALUE; give the output of virsh dumpxml --inactive, or a VMID.conf")]
    NotAConfig(usize),
    #[error("it has no settings; give the output of virsh dumpxml --inactive, or a VMID.conf")]
    Empty,
    #[error("it is the configuration of a container, which has no vCPUs to plan; use epyctop pin")]
    Container,
    #[error("its {0} is '{1}', which is no number above 0")]
    NotANumber(&'static str, String),
    #[error("the plan has {0} nodes, and Proxmox allows a guest {MAX_CELLS}; lower --vcpus or --memory")]
    TooManyCells(usize),
    #[error("Proxmox needs at least {MIN_MIB} MiB; raise --memory")]
    TooSmall,
    #[error(
        "this many vCPUs need machine: q35,viommu=intel and no encryption; set that and use --into, or lower --vcpus"
    )]
    NeedsIommu,
}

/// A `VMID.conf`. Only its first section is changed; the others hold snapshots and pending changes.
#[derive(Default)]
pub struct ProxmoxConfig {
    current: Vec<String>,
    sections: Vec<String>,
    pub needs: GuestNeeds,
}

/// A key and its new value, or None to remove it.
type Assignment = (String, Option<String>);

fn key_and_value(line: &str) -> Option<(&str, &str)> {
    let is_key = |key: &str| key.starts_with(|first: char| first.is_ascii_lowercase()) && !key.contains(' ');
    line.split_once(':').map(|(key, value)| (key.trim(), value.trim())).filter(|(key, _)| is_key(key))
}

/// From `value,key=value`, where the first may omit its key.
fn property<'a>(value: &'a str, key: &str) -> Option<&'a str> {
    value
        .split(',')
        .find_map(|item| item.split_once('=').map_or(Some(item), |(own, value)| (own == key).then_some(value)))
}

impl ProxmoxConfig {
    pub fn parse(text: &str) -> Result<Self, ProxmoxError> {
        let mut current = Vec::from_iter(text.trim().lines().map(|line| line.trim_end().to_owned()));
        let sections =
            current.split_off(current.iter().position(|line| line.starts_with('[')).unwrap_or(current.len()));
        let is_valid =
            |line: &String| line.is_empty() || line.trim_start().starts_with('#') || key_and_value(line).is_some();
        if let Some(index) = current.iter().position(|line| !is_valid(line)) {
            return Err(ProxmoxError::NotAConfig(index + 1));
        }
        let mut config = Self { current, sections, needs: GuestNeeds::default() };
        if config.settings().next().is_none() {
            return Err(ProxmoxError::Empty);
        }
        if config.get("rootfs").is_some() {
            return Err(ProxmoxError::Container);
        }
        config.needs = config.read_needs()?;
        Ok(config)
    }

    fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.current.iter().filter_map(|line| key_and_value(line))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.settings().filter(|&(own, _)| own == key).last().map(|(_, value)| value)
    }

    fn pci_devices(&self) -> impl Iterator<Item = &str> {
        self.settings().filter(|(key, _)| key.starts_with("hostpci")).map(|(_, value)| value)
    }

    fn read_needs(&self) -> Result<GuestNeeds, ProxmoxError> {
        let number = |key: &'static str| {
            let Some(value) = self.get(key).and_then(|value| property(value, "current")) else { return Ok(None) };
            let number = value.parse::<u32>().ok().filter(|&it| it > 0);
            number.map(Some).ok_or_else(|| ProxmoxError::NotANumber(key, excerpt(value)))
        };
        let hosts = self.pci_devices().filter_map(|value| property(value, "host"));
        // An address without a function passes all functions of the device.
        let address = |host: &str| full_pci_address(host).or_else(|| full_pci_address(&format!("{host}.0")));
        Ok(GuestNeeds {
            name: self.get("name").map(String::from),
            vcpus: Some(number("sockets")?.unwrap_or(1).saturating_mul(number("cores")?.unwrap_or(1))),
            bytes: Some(number("memory")?.map_or(DEFAULT_MIB, u64::from) << 20),
            page_bytes: self.get("hugepages").map(|size| if size == "1024" { 1 << 30 } else { 2 << 20 }),
            encryption: self.get("amd-sev").map(|value| match property(value, "type") {
                Some("es") => Encryption::SevEs,
                Some("snp") => Encryption::SevSnp,
                _ => Encryption::Sev,
            }),
            devices: hosts.flat_map(|hosts| hosts.split(';')).filter_map(address).collect(),
        })
    }

    fn assignments(
        &self,
        plan: &GuestPlan,
        options: &GuestOptions,
        cautions: &mut Vec<String>,
    ) -> Result<Vec<Assignment>, ProxmoxError> {
        let (sockets, cores) = (plan.layout.sockets, plan.pins.len() / plan.layout.sockets);
        let has_iommu = self.get("machine").is_some_and(|machine| machine.contains("viommu=intel"));
        let is_encrypted = options.encryption.or(self.needs.encryption).is_some();
        if plan.cells.len() > MAX_CELLS {
            return Err(ProxmoxError::TooManyCells(plan.cells.len()));
        }
        if plan.bytes() >> 20 < MIN_MIB {
            return Err(ProxmoxError::TooSmall);
        }
        if (GuestTopology { sockets, dies: 1, cores, threads: 1 }).needs_iommu() && (is_encrypted || !has_iommu) {
            return Err(ProxmoxError::NeedsIommu);
        }
        let mut assignments: Vec<Assignment> = vec![("vcpus".to_owned(), None)];
        let mut set = |key: &str, value: &dyn ToString| assignments.push((key.to_owned(), Some(value.to_string())));
        set("sockets", &sockets);
        set("cores", &cores);
        set("affinity", &(&plan.cpus() | &plan.emulator));
        set("memory", &(plan.bytes() >> 20));
        set("balloon", &0);
        set("numa", &1);
        let cpu = self.get("cpu").unwrap_or("host");
        let needs_bits = address_bits_for(plan.bytes()).is_some() && !cpu.contains("phys-bits=");
        set("cpu", &format!("{cpu}{}", if needs_bits { ",phys-bits=host" } else { "" }));
        if let Some(bytes) = plan.page_bytes.filter(|&bytes| self.needs.page_bytes != Some(bytes)) {
            set("hugepages", &(bytes >> 20));
        }
        if let Some(hotplug) = self.get("hotplug").filter(|features| features.contains("memory")) {
            let others = Vec::from_iter(hotplug.split(',').filter(|feature| feature.trim() != "memory")).join(",");
            set("hotplug", &if others.is_empty() { "0" } else { &others });
            cautions
                .push("memory hotplug was turned off, since Proxmox refuses it beside a bound NUMA node".to_owned());
        }
        if let Some(encryption) = options.encryption.filter(|&wanted| self.needs.encryption != Some(wanted)) {
            let kind = match encryption {
                Encryption::Sev => "std",
                Encryption::SevEs => "es",
                Encryption::SevSnp => "snp",
            };
            set("amd-sev", &format!("type={kind},no-debug=1"));
            set("bios", &"ovmf");
            cautions.push("an encrypted guest needs UEFI; its disk must be able to boot that way".to_owned());
        }
        assignments.extend((0..MAX_CELLS).map(|index| {
            let cell = plan.cells.get(index).map(|cell| {
                let vcpus = cell.vcpus.to_string().replace(',', ";");
                format!("cpus={vcpus},hostnodes={},memory={},policy=bind", cell.node, cell.bytes >> 20)
            });
            (format!("numa{index}"), cell)
        }));
        if plan.cells.len() > 1 && !options.device_nodes.is_empty() {
            cautions.push("Proxmox cannot tell the guest which of its nodes a device is on".to_owned());
        }
        if self.pci_devices().any(|value| value.contains("mapping=")) {
            cautions.push("a mapped device has no address in this file; name it with --near".to_owned());
        }
        if self.sections.iter().any(|line| line.eq_ignore_ascii_case("[pending]")) {
            cautions.push("the pending changes were kept, and override the plan at the next start".to_owned());
        }
        Ok(assignments)
    }

    /// The file with the plan in it. Its lines end as Proxmox writes them.
    pub fn with(&self, plan: &GuestPlan, options: &GuestOptions) -> Result<GuestConfig, ProxmoxError> {
        let (mut lines, mut cautions) = (self.current.clone(), Vec::new());
        for (key, value) in self.assignments(plan, options, &mut cautions)? {
            let order = |line: &String| key_and_value(line).map(|(own, _)| own.cmp(key.as_str()));
            // Proxmox keeps its keys in alphabetical order.
            let own = lines.iter().position(|line| order(line) == Some(Ordering::Equal));
            let after_smaller = lines.iter().rposition(|line| order(line) == Some(Ordering::Less)).map(|at| at + 1);
            let first = lines.iter().position(|line| order(line).is_some());
            let at = own.or(after_smaller).or(first).unwrap_or(lines.len());
            lines.retain(|line| order(line) != Some(Ordering::Equal));
            let at = at.min(lines.len());
            lines.splice(at..at, value.map(|value| format!("{key}: {value}")));
        }
        Ok(GuestConfig { text: lines.iter().chain(&self.sections).flat_map(|line| [line, "\n"]).collect(), cautions })
    }

    /// The commands that install the hook script. `vmid` is a word of the shell.
    pub fn hook_commands(&self, plan: &GuestPlan, vmid: &str) -> String {
        let attach = match self.get("hookscript").filter(|script| !script.contains("epyctop-")) {
            Some(_) => {
                "# This guest has a hook script already. Call the new one from it, with the same arguments.".to_owned()
            }
            None => format!("qm set {vmid} --hookscript local:snippets/epyctop-{vmid}.sh"),
        };
        format!("{}{attach}\n", install_hook(plan, vmid))
    }
}

/// A script that installs the hook and sets the plan, for a guest that exists.
pub fn commands(plan: &GuestPlan, options: &GuestOptions, vmid: &str) -> Result<GuestConfig, ProxmoxError> {
    let mut cautions = Vec::new();
    let assignments = ProxmoxConfig::default().assignments(plan, options, &mut cautions)?;
    let flags =
        assignments.iter().filter_map(|(key, value)| Some(format!(" \\\n  --{key} {}", shell_word(value.as_ref()?))));
    let removed =
        Vec::from_iter(assignments.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| &**key)).join(",");
    let text = format!(
        "{}qm set {vmid}{} \\\n  --hookscript local:snippets/epyctop-{vmid}.sh \\\n  --delete {removed}\n",
        install_hook(plan, vmid),
        String::from_iter(flags)
    );
    Ok(GuestConfig { text, cautions })
}

fn install_hook(plan: &GuestPlan, vmid: &str) -> String {
    let pins = Vec::from_iter(plan.pins.iter().map(ToString::to_string)).join(" ");
    let (emulator, path) = (&plan.emulator, format!("{SNIPPETS}/epyctop-{vmid}.sh"));
    format!(
        r#"mkdir -p {SNIPPETS}
cat >{path} <<'HOOK'
#!/bin/bash
# Written by epyctop plan vm. It pins each vCPU to one CPU, and QEMU's other threads to the emulator's CPUs.
[[ $2 == post-start ]] || exit 0
pins=({pins})
pid=$(<"/var/run/qemu-server/$1.pid") || exit
for task in /proc/"$pid"/task/*; do
    cpus={emulator}
    [[ $(<"$task/comm") =~ ^CPU\ ([0-9]+)/ ]] && cpus=${{pins[BASH_REMATCH[1]]:-$cpus}} found=1
    taskset -pc "$cpus" "${{task##*/}}" >/dev/null || [[ ! -e $task ]] || failed=1
done
[[ $found && ! $failed ]] || {{ echo "$0: could not pin the vCPUs of guest $1" >&2; exit 1; }}
HOOK
chmod +x {path}
"#
    )
}
