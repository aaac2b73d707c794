//! Finds the nodes of the devices that a guest is to be near.

use std::collections::BTreeMap;

use crate::collect::readers::devices::iommu_neighbours;
use crate::ids::NodeId;
use crate::sample::{Sample, full_pci_address};
use crate::sysfs::SysFs;
use crate::text::{excerpt, shorten};
use crate::topology::locality::{LocalityError, device_cpus};

const MAX_CANDIDATES: usize = 24;
const MAX_NAME_CELLS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("there is no device '{typed}'; {candidates}")]
    Unknown { typed: String, candidates: String },
    #[error(transparent)]
    Locality(#[from] LocalityError),
}

#[derive(Debug, Default)]
pub struct DevicePlaces {
    /// The node that supplies memory to each device, by the name that it was given by.
    pub nodes: BTreeMap<String, NodeId>,
    pub notes: Vec<String>,
}

/// The `near` devices must exist. Those that are `passed` in the guest's configuration may be missing from a capture,
/// or be created when the guest starts, so each that is not found gets a warning.
pub fn locate_devices(
    near: &[String],
    passed: &[String],
    sample: &Sample,
    files: Option<&SysFs>,
    is_live: bool,
) -> Result<DevicePlaces, DeviceError> {
    let system = &sample.system;
    let topology = &sample.topology;
    let mut places = DevicePlaces::default();
    for (name, is_required) in near.iter().map(|name| (name, true)).chain(passed.iter().map(|name| (name, false))) {
        let typed = name.trim().trim_start_matches("dev:");
        let address = full_pci_address(typed).or_else(|| full_pci_address(&format!("{typed}.0")));
        let device = address.as_deref().unwrap_or(typed);
        let own = system.device_at(device);
        let known = own.filter(|_| !is_live || address.is_none());
        let nodes = match (device_cpus(device, &system.device_cpus(), files), known) {
            (Ok(cpus), _) => topology.nodes_of(&cpus),
            (Err(_), Some(device)) => device.node.into_iter().collect(),
            (Err(_), None) if !is_required => {
                places.notes.push(format!(
                    "warning: cannot locate its device {}, so the plan ignores it; --near or --on chooses the place",
                    shorten(typed, MAX_NAME_CELLS)
                ));
                continue;
            }
            (Err(LocalityError::NoDevice(_)), None) => {
                return Err(DeviceError::Unknown { typed: excerpt(typed), candidates: candidates(sample) });
            }
            (Err(error), None) => return Err(error.into()),
        };
        let node = own.and_then(|device| device.node).or(nodes.first().filter(|_| nodes.len() == 1));
        match node.and_then(|node| topology.memory_node_for(node)) {
            Some(node) => {
                places.notes.push(format!("device {typed} is on node {node}"));
                places.nodes.insert(name.clone(), node);
            }
            None => places
                .notes
                .push(format!("warning: the firmware names no node for device {typed}, so the plan ignores it")),
        }
        let address = address.or_else(|| Some(own.filter(|_| near.contains(name))?.address.to_string()));
        let mut others =
            files.zip(address).map(|(files, address)| iommu_neighbours(files, &address)).unwrap_or_default();
        others.retain(|other| !passed.iter().any(|own| own == other || other.split('.').next() == Some(own)));
        if !others.is_empty() {
            places.notes.push(format!(
                "warning: the IOMMU group of {typed} also holds {}; the guest starts only if the host gives those up too",
                others.join(", ")
            ));
        }
    }
    Ok(places)
}

fn candidates(sample: &Sample) -> String {
    let devices = sample.system.devices().iter().filter(|device| !device.is_unused_controller());
    let mut names = Vec::from_iter(devices.map(|device| match device.names.first() {
        Some(name) => format!("{name} ({} {})", device.kind().label(), device.address),
        None => format!("{} ({})", device.address, device.kind().label()),
    }));
    if names.len() > MAX_CANDIDATES {
        names.splice(MAX_CANDIDATES.., ["and more in a snapshot".to_owned()]);
    }
    if names.is_empty() {
        "this machine shows no devices".to_owned()
    } else {
        format!("the devices are {}", names.join(", "))
    }
}
