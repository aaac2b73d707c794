//! The guest's NUMA cells, and the host's nodes that they are bound to.

use roxmltree::Node;

use super::buses;
use super::element::{Element, element, find, merged, own_attributes, updated};
use super::existing::{self, devices, number};
use super::sizes::keeps_memory;
use crate::vm::{GuestNode, GuestPlan};

/// What a plan decides of a cell.
const PLANNED: [&str; 4] = ["id", "cpus", "memory", "unit"];

pub fn numatune(plan: &GuestPlan) -> Element {
    let memnode = |(id, cell): (usize, &GuestNode)| {
        element("memnode").with("cellid", id).with("mode", "strict").with("nodeset", cell.node)
    };
    let memory =
        updated("memory").without_attributes(&["placement"]).with("mode", "strict").with("nodeset", plan.nodes());
    let numatune = element("numatune").merging_without(&["memnode"]).children([memory]);
    // A guest on one node may have no cells for `memnode` to refer to.
    if plan.cells.len() > 1 { numatune.children(plan.cells.iter().enumerate().map(memnode)) } else { numatune }
}

/// None if the guest needs no cells. Existing ones keep their other settings, and new ones take those of the first:
/// vhost-user and virtiofs, for example, need all memory to be shared.
pub fn numa(root: Node<'_, '_>, plan: &GuestPlan) -> Option<Element> {
    let has_settings = find(root, &["cpu", "numa"]).is_some_and(|numa| numa.descendants().any(is_setting));
    if plan.cells.len() == 1 && !has_settings && find(root, &["maxMemory"]).is_none() && !buses::has_expanders(root) {
        return None;
    }
    let old = existing::cells(root);
    // A plan is in whole MiB, and libvirt takes the guest's size from its cells.
    let rounded_up = match existing::boot_bytes(root) {
        Some(bytes) if keeps_memory(root, plan) => plan.bytes() - bytes,
        _ => 0,
    };
    let cell = |(id, planned): (usize, &GuestNode)| {
        let mut cell = updated("cell").with("id", id).with("cpus", &planned.vcpus);
        let bytes = planned.bytes - if id == 0 { rounded_up } else { 0 };
        if old.get(id).copied().and_then(existing::cell_bytes) != Some(bytes) {
            cell = cell.with("memory", bytes.div_ceil(1024)).with("unit", "KiB");
        }
        let sibling = |(id, value)| element("sibling").with("id", id).with("value", value);
        cell = match &planned.distances[..] {
            [] | [_] => cell.merging_without(&["distances"]),
            distances => cell.children([element("distances").children(distances.iter().enumerate().map(sibling))]),
        };
        if let Some(&old) = old.get(id) {
            return cell.in_place_of(old);
        }
        let inherited = old.first().into_iter().flat_map(|&first| own_attributes(first));
        let inherited = inherited.filter(|attribute| !PLANNED.contains(&attribute.name()));
        inherited.fold(cell.added(), |cell, attribute| cell.with(attribute.name(), attribute.value()))
    };
    let surplus = old.iter().skip(plan.cells.len()).map(|&old| element("cell").removing(old));
    Some(merged("numa", plan.cells.iter().enumerate().map(cell).chain(surplus)))
}

/// Whether a part of `<numa>` holds something that a plan does not decide.
fn is_setting(node: Node<'_, '_>) -> bool {
    match node.tag_name().name() {
        "cell" => node.attributes().any(|attribute| !PLANNED.contains(&attribute.name())),
        "numa" => node.attributes().len() > 0,
        "distances" | "sibling" => false,
        _ => !node.is_text(),
    }
}

/// Moves a memory device whose cell no longer exists.
pub fn memory_device_nodes(root: Node<'_, '_>, plan: &GuestPlan) -> Vec<Element> {
    let cell = |device| number(find(device, &["target", "node"])?.text()?);
    let stranded =
        devices(root, "memory").filter(|&device| cell(device).is_some_and(|cell| cell as usize >= plan.cells.len()));
    stranded.map(|device| merged("memory", [merged("target", [updated("node").text(0)])]).in_place_of(device)).collect()
}
