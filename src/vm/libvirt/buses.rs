//! Attaches each passed-through device to the guest's node that it is near. A guest learns a device's node from the
//! expander bus above it.

use std::collections::BTreeMap;

use roxmltree::Node;

use super::element::{Element, element, find, merged, updated};
use super::error::DomainError;
use super::existing::{attribute, devices, number, passed_devices};
use super::limits::machine;
use crate::vm::{GuestOptions, GuestPlan};

const SLOTS: usize = 32;
/// Bus numbers below this are left to the root bus and its ports.
const LOWEST_BUS_NUMBER: u32 = 64;

fn is_expander(controller: &Node<'_, '_>) -> bool {
    controller.attribute("model").is_some_and(|model| model.ends_with("expander-bus"))
}

fn controllers<'a, 'input>(root: Node<'a, 'input>) -> impl Iterator<Item = Node<'a, 'input>> {
    devices(root, "controller").filter(|controller| controller.attribute("type") == Some("pci"))
}

pub fn has_expanders(root: Node<'_, '_>) -> bool {
    controllers(root).any(|controller| is_expander(&controller))
}

fn bus_of(device: Node<'_, '_>) -> Option<u32> {
    attribute(find(device, &["address"]).filter(|address| address.attribute("type") == Some("pci"))?, "bus")
}

fn address(bus: u32, slot: usize) -> Element {
    let address =
        updated("address").without_attributes(&["multifunction"]).with("type", "pci").with("domain", "0x0000");
    address.with("bus", format!("{bus:#04x}")).with("slot", format!("{slot:#04x}")).with("function", "0x0")
}

fn controller(index: u32, model: &str) -> Element {
    element("controller").added().with("type", "pci").with("index", index).with("model", model)
}

/// The children to merge into `<devices>`. An expander that is there already is used again.
pub fn attachments(
    root: Node<'_, '_>,
    plan: &GuestPlan,
    options: &GuestOptions,
    cautions: &mut Vec<String>,
) -> Result<Vec<Element>, DomainError> {
    let by_index = BTreeMap::from_iter(controllers(root).filter_map(|it| Some((attribute(it, "index")?, it))));
    let expander_above = |device| {
        let mut buses =
            std::iter::successors(bus_of(device), |&bus| bus_of(*by_index.get(&bus)?).filter(|&above| above < bus));
        buses.find(|bus| by_index.get(bus).is_some_and(is_expander))
    };
    let (mut cell_of_expander, mut unattached) = (BTreeMap::new(), BTreeMap::<usize, Vec<Node<'_, '_>>>::new());
    for (device, host_address) in passed_devices(root).filter(|_| plan.cells.len() > 1) {
        let Some(cell) = options.device_nodes.get(&host_address).and_then(|&node| plan.cell_on(node)) else { continue };
        if expander_above(device).is_none_or(|index| *cell_of_expander.entry(index).or_insert(cell) != cell) {
            unattached.entry(cell).or_default().push(device);
        }
    }

    let (mut changes, mut bus_number) = (Vec::new(), 255);
    for expander in controllers(root).filter(is_expander) {
        let present =
            find(expander, &["target", "node"]).and_then(|node| number(node.text()?)).map(|cell| cell as usize);
        let wanted = attribute(expander, "index").and_then(|index| cell_of_expander.get(&index).copied());
        if let Some(cell) = wanted.or(present.map(|cell| cell.min(plan.cells.len() - 1))) {
            let target = merged("target", [updated("node").text(cell)]);
            changes.push(merged("controller", [target]).in_place_of(expander));
        }
        bus_number =
            find(expander, &["target"]).and_then(|target| attribute(target, "busNr")).unwrap_or(255).min(bus_number);
    }
    let named_buses = find(root, &["devices"]).into_iter().flat_map(|devices| devices.children()).filter_map(bus_of);
    let mut index =
        by_index.keys().copied().chain(named_buses).max().unwrap_or(0).min(255).max(controllers(root).count() as u32);
    let is_q35 = machine(root).contains("q35");
    let model = if is_q35 { "pcie-expander-bus" } else { "pci-expander-bus" };
    for (cell, group) in unattached.iter().flat_map(|(cell, all)| all.chunks(SLOTS).map(move |group| (cell, group))) {
        // The expander and each of its ports take one bus number.
        bus_number = bus_number.saturating_sub(group.len() as u32 + 1);
        index += 1;
        let expander = index;
        if bus_number < LOWEST_BUS_NUMBER || expander as usize + group.len() > 255 {
            return Err(DomainError::NoBusLeft);
        }
        let target = element("target").with("busNr", bus_number).children([element("node").text(cell)]);
        changes.push(controller(expander, model).children([target]));
        for (slot, &device) in group.iter().enumerate() {
            let mut place = address(expander, slot);
            if is_q35 {
                index += 1;
                changes.push(controller(index, "pcie-root-port").children([place]));
                place = address(index, 0);
            }
            let name = if device.has_tag_name("hostdev") { "hostdev" } else { "interface" };
            changes.push(merged(name, [place]).in_place_of(device));
        }
    }
    if !unattached.is_empty() {
        cautions.push("its devices get new PCI addresses in the guest, which may rename its network interfaces".into());
    }
    Ok(changes)
}
