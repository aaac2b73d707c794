//! The elements for a guest's number of vCPUs and its memory. A size that the plan does not change stays as written.

use roxmltree::Node;

use super::element::{Element, element, find, merged, updated};
use super::existing::{self, attribute};
use crate::text::size;
use crate::vm::{GuestPlan, address_bits_for};

const GIB: u64 = 1 << 30;

fn kib(name: &'static str, bytes: u64) -> Element {
    updated(name).with("unit", "KiB").text(bytes.div_ceil(1024))
}

pub fn keeps_vcpus(root: Node<'_, '_>, plan: &GuestPlan) -> bool {
    existing::vcpus(root) == Some(plan.pins.len() as u32)
}

pub fn keeps_memory(root: Node<'_, '_>, plan: &GuestPlan) -> bool {
    existing::planned_bytes(root) == Some(plan.bytes())
}

pub fn vcpu(root: Node<'_, '_>, plan: &GuestPlan) -> Element {
    let stale: &[_] = if keeps_vcpus(root, plan) { &["cpuset"] } else { &["cpuset", "current"] };
    updated("vcpu").without_attributes(stale).with("placement", "static").text(plan.pins.len())
}

/// The children of `<domain>` for the memory, and the `<maxphysaddr>` that its `<cpu>` then needs.
pub fn memory(root: Node<'_, '_>, plan: &GuestPlan, cautions: &mut Vec<String>) -> (Vec<Element>, Option<Element>) {
    let plugged = existing::plugged_bytes(root);
    let total = plan.bytes().saturating_add(plugged);
    if keeps_memory(root, plan) {
        // Without its cells, a domain that gave its size only there would have none.
        return (Vec::from_iter(find(root, &["memory"]).is_none().then(|| kib("memory", total))), None);
    }
    if plugged > 0 {
        cautions
            .push(format!("its memory devices were kept; their {} come on top of the planned memory", size(plugged)));
    }
    let (max_memory, max_bytes) = max_memory(root, total, cautions);
    let sizes = [kib("memory", total), kib("currentMemory", total)];
    let elements = max_memory.into_iter().chain(sizes).chain(limits(root, total, cautions)).collect();
    (elements, address_bits(root, max_bytes))
}

/// A raised `<maxMemory>` if the present one leaves no room, and the most memory that the guest can then have.
fn max_memory(root: Node<'_, '_>, total: u64, cautions: &mut Vec<String>) -> (Option<Element>, u64) {
    let Some(old) = find(root, &["maxMemory"]) else { return (None, total) };
    if let Some(bytes) = existing::bytes(old).filter(|&bytes| bytes > total) {
        return (None, bytes);
    }
    let bytes = total.saturating_mul(2);
    cautions.push(format!("<maxMemory> left no room, and was raised to {}", size(bytes)));
    (Some(kib("maxMemory", bytes)), bytes)
}

/// QEMU is killed if it passes a hard limit, and needs some memory of its own.
fn limits(root: Node<'_, '_>, total: u64, cautions: &mut Vec<String>) -> Option<Element> {
    let limit = |name| existing::bytes(find(root, &["memtune", name])?);
    let is_enough = |&bytes: &u64| bytes >= total.saturating_add(GIB / 4 + total / 256);
    let wanted = limit("hard_limit").filter(is_enough).unwrap_or(total.saturating_add(GIB + total / 32));
    let mut raised = Vec::new();
    for name in ["hard_limit", "swap_hard_limit"] {
        if limit(name).is_some_and(|bytes| !is_enough(&bytes) || bytes < wanted) {
            cautions.push(format!("<{name}> was too small for the guest, and was raised to {}", size(wanted)));
            raised.push(kib(name, wanted));
        }
    }
    (!raised.is_empty()).then(|| merged("memtune", raised))
}

fn address_bits(root: Node<'_, '_>, max_bytes: u64) -> Option<Element> {
    let bits = address_bits_for(max_bytes)?;
    let is_enough = |old: Node<'_, '_>| match old.attribute("mode") {
        Some("passthrough") => attribute(old, "limit").is_none_or(|limit| limit >= bits),
        _ => attribute(old, "bits") >= Some(bits),
    };
    (!find(root, &["cpu", "maxphysaddr"]).is_some_and(is_enough))
        .then(|| element("maxphysaddr").with("mode", "emulate").with("bits", bits))
}
