//! libvirt domains that a plan is merged into.

use std::sync::LazyLock;

use epyctop::internals::report::libvirt::Domain;
use epyctop::internals::vm::{self, GuestPlan, GuestRequest, GuestTopology, PlanningHost};

use super::archive;

/// Within one node; over two, with huge pages; and so wide that it needs an IOMMU.
static PLANS: LazyLock<[GuestPlan; 3]> = LazyLock::new(|| {
    let machine = archive::small_machine();
    let site = PlanningHost { topology: &machine.topology, memory: &machine.memory, running_guests: Vec::new() };
    let plan = |vcpus, hugepages| {
        let request = GuestRequest { vcpus, bytes: 2 << 30, count: 1, reserved_cores: 0, hugepages };
        vm::plan(request, &site).unwrap().remove(0)
    };
    let wide = GuestTopology { sockets: 2, dies: 16, cores: 8, threads: 2 };
    [plan(2, false), plan(4, true), GuestPlan { layout: wide, ..plan(4, false) }]
});

pub fn seeds() -> Vec<Vec<u8>> {
    let domain = include_str!("../seeds/domain.xml");
    let odd = ["<domain/>", "<domain>\n\r</domain>", " \u{feff}<domain/>"];
    [domain, &domain.replace('\n', "\r\n")].into_iter().chain(odd).map(Vec::from).collect()
}

pub fn run(input: &[u8]) -> bool {
    let plan = &PLANS[input.len() % PLANS.len()];
    let merge = |xml: &str| Domain::parse(xml).and_then(|domain| domain.with(plan)).map(|merged| merged.xml);
    let Ok(merged) = merge(&String::from_utf8_lossy(input)) else { return false };
    let document = roxmltree::Document::parse(&merged).unwrap_or_else(|error| panic!("{error} in {merged}"));
    let children = |parent: roxmltree::Node<'_, '_>, name| {
        parent.children().filter(|child| child.has_tag_name(name) && child.tag_name().namespace().is_none()).count()
    };
    assert!(["vcpu", "memory", "cputune", "cpu"].iter().all(|name| children(document.root_element(), *name) > 0));
    assert!(document.descendants().any(|node| children(node, "vcpupin") == plan.pins.len()), "{merged}");
    assert_eq!(merge(&merged).as_ref(), Ok(&merged), "a second merge must change nothing");
    true
}
