//! A guest's plan for Proxmox VE: a `qm set` command or a merged `VMID.conf`, and a hook script for the vCPUs' pins.
//! The keys and their formats are those of qemu-server's schema.

mod assignments;
pub mod script;

use std::cmp::Ordering;

use crate::ids::NodeId;
use crate::sample::{Encryption, full_pci_address};
use crate::text::excerpt;
use crate::vm::{DUMP_COMMAND, GuestConfig, GuestNeeds, GuestOptions, GuestPlan, HugePages, QemuArguments};

const MAX_CELLS: usize = 8;
const DEFAULT_MIB: u64 = 512;
const MIN_MIB: u64 = 16;
/// With huge pages, Proxmox takes only one digit for `hostnodes`.
pub const MAX_HUGE_PAGE_NODE: NodeId = NodeId(9);
pub const NO_TOPOLOGY: &str = "Proxmox shows the guest no SMT siblings and no L3s, though its vCPUs are pinned by them";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProxmoxError {
    #[error("line {0} is neither XML nor KEY: VALUE; give the output of {DUMP_COMMAND}, or a VMID.conf")]
    NotAConfig(usize),
    #[error("it has no settings; give the output of {DUMP_COMMAND}, or a VMID.conf")]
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
    #[error("its args has a quote that is not closed")]
    OpenQuote,
    #[error("its args has {0}, which would override the plan; edit or remove that")]
    Overridden(&'static str),
    #[error("Proxmox takes huge pages only from nodes 0-{MAX_HUGE_PAGE_NODE}; choose among those with --on")]
    HighNode,
    #[error("this plan binds the memory, which Proxmox refuses beside memory hotplug; remove memory from its hotplug")]
    Hotplug,
}

/// A `VMID.conf`. Only its first section is changed; the others hold snapshots and pending changes.
#[derive(Default)]
pub struct ProxmoxConfig {
    current: Vec<String>,
    sections: Vec<String>,
    pub arguments: QemuArguments,
    pub needs: GuestNeeds,
}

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
        // Spaces at the end of a line stay: in the notes, which are Markdown, they break the line.
        let lines = text.trim_start().lines().map(|line| line.trim_end_matches('\r').to_owned());
        let mut current = Vec::from_iter(lines);
        current.truncate(current.iter().rposition(|line| !line.trim().is_empty()).map_or(0, |last| last + 1));
        let sections =
            current.split_off(current.iter().position(|line| line.starts_with('[')).unwrap_or(current.len()));
        let is_valid = |line: &String| {
            line.trim().is_empty() || line.trim_start().starts_with('#') || key_and_value(line).is_some()
        };
        if let Some(index) = current.iter().position(|line| !is_valid(line)) {
            return Err(ProxmoxError::NotAConfig(index + 1));
        }
        let mut config = Self { current, sections, ..Self::default() };
        if config.settings().next().is_none() {
            return Err(ProxmoxError::Empty);
        }
        if config.get("rootfs").is_some() {
            return Err(ProxmoxError::Container);
        }
        let words = shlex::split(config.get("args").unwrap_or_default()).ok_or(ProxmoxError::OpenQuote)?;
        config.arguments = QemuArguments::parse(&words);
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
        let hosts = self.pci_devices().filter_map(|value| property(value, "host")).flat_map(|hosts| hosts.split(';'));
        // An address without a function passes all functions of the device.
        let address = |host: &str| {
            let of_device = || Some(full_pci_address(&format!("{host}.0"))?.strip_suffix(".0")?.to_owned());
            full_pci_address(host).or_else(of_device).unwrap_or_else(|| host.to_owned())
        };
        // The file does not tell the address of a mapped device.
        let items = self.pci_devices().flat_map(|value| value.split(','));
        let mapped = items.filter(|item| item.starts_with("mapping=")).map(String::from);
        let vcpus = number("sockets")?.unwrap_or(1).saturating_mul(number("cores")?.unwrap_or(1));
        Ok(GuestNeeds {
            name: self.get("name").map(String::from),
            vcpus: Some(self.arguments.vcpus(vcpus)),
            bytes: Some(number("memory")?.map_or(DEFAULT_MIB, u64::from) << 20),
            pages: self.get("hugepages").map(|size| match size {
                "any" => HugePages::LargestThatFits,
                "1024" => HugePages::Bytes(1 << 30),
                _ => HugePages::Bytes(2 << 20),
            }),
            encryption: self.get("amd-sev").map(|value| match property(value, "type") {
                Some("es") => Encryption::SevEs,
                Some("snp") => Encryption::SevSnp,
                _ => Encryption::Sev,
            }),
            devices: hosts.map(address).chain(mapped).chain(self.arguments.devices.iter().cloned()).collect(),
            slice: None,
        })
    }

    /// The file with the plan in it. Its lines end as Proxmox writes them.
    pub fn with(&self, plan: &GuestPlan, options: &GuestOptions) -> Result<GuestConfig, ProxmoxError> {
        let mut lines = self.current.clone();
        let mut changes = Vec::new();
        let mut cautions = Vec::new();
        for (key, value) in self.assignments(plan, options, &mut cautions)? {
            changes.push(match (self.get(&key), &value) {
                (None, Some(new)) => format!("added {key}: {new}"),
                (Some(old), None) => format!("removed {key}: {old}"),
                (Some(old), Some(new)) if old != new => format!("changed {key} from {old} to {new}"),
                _ => continue,
            });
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
        let text = lines.iter().chain(&self.sections).flat_map(|line| [line, "\n"]).collect();
        Ok(GuestConfig { text, changes, cautions })
    }
}
